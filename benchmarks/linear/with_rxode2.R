# The workload's values in rxode2. The one argument is the folder in which with_rxode2.py left its request.

library(rxode2)
setRxThreads(1)

folder <- commandArgs(trailingOnly = TRUE)[1]
request <- jsonlite::read_json(file.path(folder, "request.json"), simplifyVector = TRUE)

read_by_subject <- function(name) {
  path <- file.path(folder, name)
  matrix(readBin(path, "double", file.size(path) / 8), nrow = request$subjects, byrow = TRUE)
}
parameters <- setNames(as.data.frame(read_by_subject("parameters.bin")), request$varying)
times <- read_by_subject("times.bin")

# `~` keeps the amounts out of the output.
equations <- with(request, sprintf("
  d/dt(depot) ~ -%1$.17g * depot
  d/dt(central) ~ absorbed * depot - lost * central + %2$.17g * peripheral
  d/dt(peripheral) ~ distributed * central - %2$.17g * peripheral
  d/dt(m_central) ~ first_pass * depot + formed * central - m_lost * m_central + %3$.17g * m_peripheral
  d/dt(m_peripheral) ~ m_distributed * m_central - %3$.17g * m_peripheral
  parent = central / V2
  metabolite = m_central / V2M
", KA, QS / V3S, QM / V3M))

# Inside the model, these would be worked out again at every stage of every step.
rate_constants <- function(varying) with(c(request, varying), {
  extraction <- CL / (QH + CL)
  cbind(
    V2, V2M,
    absorbed = (1 - extraction) * KA, lost = (QH * extraction + QS) / V2, distributed = QS / V2,
    first_pass = FM * extraction * KA, formed = FM * extraction * QH / V2,
    m_lost = (CLM + QM) / V2M, m_distributed = QM / V2M
  )
})

# Subjects who share their times can share one subject's records.
records <- function(members) with(request, {
  own <- times[if (shared_times) 1 else members, , drop = FALSE]
  is_dose <- rep(c(1L, integer(ncol(own))), nrow(own))
  data.frame(
    id = rep(seq_len(nrow(own)), each = ncol(own) + 1), time = as.vector(rbind(0, t(own))), cmt = 1L,
    evid = is_dose, amt = DOSE * is_dose, ii = INTERVAL * is_dose, addl = (N_DOSES - 1L) * is_dose
  )
})

now <- function() as.numeric(Sys.time())
cpu_time <- function() sum(proc.time()[c("user.self", "sys.self")])

start <- now()
model <- rxode2(equations)
everyone <- seq_len(request$subjects)
chunks <- lapply(split(everyone, (everyone - 1) %/% request$chunk), function(members) {
  # Given a plain table, rxSolve translates it on every call.
  events <- if (request$tuned) etTrans(records(members), model) else records(members)
  list(varying = parameters[members, ], events = events)
})

# dop853 takes half the time of liblsoda or lsoda here. It restarts at each dose; steps of 8 h meet the
# tolerance and divide a day evenly, so with that first step none is spent on finding a step size.
solve_chunk <- function(chunk) {
  rxSolve(
    model, rate_constants(chunk$varying), chunk$events,
    method = "dop853", rtol = request$RTOL, atol = request$ATOL, hini = if (request$tuned) 8 else 0,
    cores = 1, addCov = FALSE, returnType = "matrix", nDisplayProgress = .Machine$integer.max
  )
}

# The rule of ../timing.py.
ready <- now()
values <- lapply(chunks, solve_chunk)
warm <- now()
cpu <- cpu_time()
repeats <- numeric()
while (length(repeats) == 0 || now() - warm < request$seconds) {
  before <- now()
  values <- lapply(chunks, solve_chunk)
  repeats <- c(repeats, now() - before)
}
cpu_share <- (cpu_time() - cpu) / (now() - warm)

writeBin(c(ready - start, warm - ready, cpu_share, repeats), file.path(folder, "timing.bin"))
values <- do.call(rbind, values)[, c("parent", "metabolite")]
writeBin(as.vector(t(values)), file.path(folder, "values.bin"))
