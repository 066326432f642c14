# Warfarin's VPC in nlmixr2. The one argument is the folder in which report.py left its request.

library(nlmixr2)
rxode2::setRxThreads(1)

folder <- commandArgs(trailingOnly = TRUE)[1]
request <- jsonlite::read_json(file.path(folder, "request.json"), simplifyVector = TRUE)

# linCmt() is nlmixr2's closed form, as pysciml's solution is exact.
warfarin <- eval(bquote(function() {
  ini({
    log_ka <- .(log(request$KA))
    log_cl <- .(log(request$CL))
    log_v <- .(log(request$V))
    eta_ka ~ .(request$`iiv_sd(KA)`^2)
    eta_cl ~ .(request$`iiv_sd(CL)`^2)
    eta_v ~ .(request$`iiv_sd(V)`^2)
    additive <- .(request$`additive_sd(conc)`)
    proportional <- .(request$`proportional_sd(conc)`)
  })
  model({
    ka <- exp(log_ka + eta_ka)
    cl <- exp(log_cl + eta_cl)
    v <- exp(log_v + eta_v)
    linCmt() ~ add(additive) + prop(proportional) + combined2()
  })
}))

records <- read.csv(request$records)[c("ID", "TIME", "AMT", "DV", "EVID")]
setup <- system.time(fit <- nlmixr2(warfarin, records, est = "posthoc"))

# With vpcdb, the numbers come back and nothing is drawn.
check <- function() {
  vpcPlot(fit, n = request$replicates, bins = request$edges, ci = c(0.025, 0.975), vpcdb = TRUE)
}
first <- system.time(result <- check())
repeats <- NULL
while (is.null(repeats) || sum(repeats[, "elapsed"]) < request$seconds) {
  repeats <- rbind(repeats, system.time(check()))
}

jsonlite::write_json(
  list(
    version = format(packageVersion("nlmixr2")),
    timing = list(
      setup = setup[["elapsed"]], first = first[["elapsed"]], repeats = I(unname(repeats[, "elapsed"])),
      cpu_share = sum(repeats[, c("user.self", "sys.self")]) / sum(repeats[, "elapsed"])
    ),
    medians = as.matrix(result$vpc_dat[c("q5.med", "q50.med", "q95.med")])
  ),
  file.path(folder, "result.json"), auto_unbox = TRUE, digits = NA
)
