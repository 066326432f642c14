# One job in rxode2 or nlmixr2, as jobs.py does it in pysciml. Arguments: JOB MODEL SECONDS.

arguments <- commandArgs(trailingOnly = TRUE)
job <- arguments[1]
suppressMessages(if (job %in% c("solve", "simulate")) library(rxode2) else library(nlmixr2))
rxode2::setRxThreads(1)

model <- switch(arguments[2],
  linear = function() {
    ini({
      log_cl <- log(6); log_v <- log(40); log_q <- log(9); log_vp <- log(90); log_ka <- log(1.2)
      eta_cl ~ 0.09; eta_v ~ 0.09; eta_ka ~ 0.09
      proportional <- 0.2
    })
    model({
      cl <- exp(log_cl + eta_cl) * (WT / 70)^0.75
      v <- exp(log_v + eta_v) * WT / 70
      q <- exp(log_q) * (WT / 70)^0.75
      vp <- exp(log_vp) * WT / 70
      ka <- exp(log_ka + eta_ka)
      linCmt() ~ prop(proportional)
    })
  },
  nonlinear = function() {
    ini({
      log_cl <- log(4); log_v <- log(50); log_ka <- log(1.2); log_slope <- log(0.4)
      eta_cl ~ 0.09; eta_v ~ 0.09; eta_ka ~ 0.09
      proportional <- 0.2
    })
    model({
      cl <- exp(log_cl + eta_cl) * (WT / 70)^0.75
      v <- exp(log_v + eta_v) * WT / 70
      ka <- exp(log_ka + eta_ka)
      slope <- exp(log_slope)
      enzyme(0) <- 1
      d/dt(depot) <- -ka * depot
      d/dt(central) <- ka * depot - cl * enzyme * central / v
      d/dt(enzyme) <- 0.02 * (1 + slope * central / v - enzyme)
      conc <- central / v
      conc ~ prop(proportional)
    })
  },
  stiff = function() {
    ini({
      log_cl <- log(8); log_v <- log(40); log_ka <- log(1.2); log_sites <- log(3)
      eta_cl ~ 0.09; eta_v ~ 0.09; eta_ka ~ 0.09
      proportional <- 0.2
    })
    model({
      cl <- exp(log_cl + eta_cl) * (WT / 70)^0.75
      v <- exp(log_v + eta_v) * WT / 70
      ka <- exp(log_ka + eta_ka)
      sites <- exp(log_sites)
      binding <- 200 * free * (sites - bound / v) - 300 * bound
      d/dt(depot) <- -ka * depot
      d/dt(free) <- ka * depot - cl * free / v - binding
      d/dt(bound) <- binding
      conc <- (free + bound) / v
      conc ~ prop(proportional)
    })
  }
)
method <- if (arguments[2] == "stiff") "lsoda" else "dop853"

records <- read.csv("pk.csv")[c("ID", "TIME", "EVID", "AMT", "II", "ADDL", "DV", "WT")]
records[c("AMT", "II", "ADDL")][is.na(records[c("AMT", "II", "ADDL")])] <- 0
parsed <- rxode2(model)
compiled <- if (job == "solve") parsed$simulationModel
values <- c(parsed$theta, eta_cl = 0, eta_v = 0, eta_ka = 0, rxerr.conc = 0, rxerr.rxLinCmt = 0)
if (job %in% c("vpc", "pcvpc")) fit <- nlmixr2(model, records, est = "posthoc")
run <- switch(job,
  solve = function() rxSolve(compiled, values, records, method = method, rtol = 1e-6, atol = 1e-9),
  simulate = function() rxSolve(parsed, records, nStud = 100, method = method, rtol = 1e-6, atol = 1e-9),
  focei = function() nlmixr2(model, records, est = "focei", control = foceiControl(print = 0)),
  saem = function() nlmixr2(model, records, est = "saem", control = saemControl(print = 0)),
  function() ggplot2::ggsave("a.png", vpcPlot(fit, n = 1000, pred_corr = job == "pcvpc"), width = 7.5, height = 5, dpi = 100)
)
invisible(run())
cat(sprintf('\n{"done": %.3f}\n', as.numeric(Sys.time())))
flush(stdout())
repeats <- NULL
while (is.null(repeats) || sum(repeats) < as.numeric(arguments[3])) {
  repeats <- c(repeats, system.time(run(), gcFirst = FALSE)[["elapsed"]])
}
cat(sprintf('\n{"repeats": [%s]}\n', paste(repeats, collapse = ", ")))
