# Fit mgcv::bam to one case and one control per event. Called by mgcv.py, as:
#   Rscript mgcv.R FOLDER EVENTS EFFECTS POINTS THREADS
# FOLDER/in.bin holds doubles: for each effect its cases, its controls, and the points at which to predict.
# FOLDER/out.bin gets the seconds of the fit call, and then each curve at its points.
suppressMessages(library(mgcv))
arguments <- commandArgs(trailingOnly = TRUE)
sizes <- as.integer(arguments[-1])
n <- sizes[1]
effects <- sizes[2]
points <- sizes[3]
input <- matrix(readBin(file.path(arguments[1], "in.bin"), "double", (2 * n + points) * effects), ncol = effects)
terms <- paste0("X", seq_len(effects))

fit_first <- function(rows) {
  data <- list(y = rep(1, rows), L = cbind(rep(1, rows), rep(-1, rows)))
  for (k in seq_len(effects)) data[[terms[k]]] <- cbind(input[seq_len(rows), k], input[n + seq_len(rows), k])
  smooths <- paste0("s(", terms, ", by = L, bs = 'cr', k = 40)", collapse = " + ")
  formula <- as.formula(paste("y ~ -1 +", smooths))
  seconds <- system.time(
    model <- bam(formula, family = binomial, data = data, discrete = TRUE, nthreads = sizes[4])
  )[["elapsed"]]
  list(model = model, seconds = seconds)
}

# A small fit first loads and compiles what bam needs.
warm <- data.frame(x = seq(0, 1, length.out = 500), y = rep(0:1, 250))
invisible(bam(y ~ s(x, bs = "cr"), family = binomial, data = warm, discrete = TRUE))
fit <- fit_first(n)
curves <- sapply(seq_len(effects), function(k) {
  smooth <- fit$model$smooth[[k]]
  at <- setNames(data.frame(input[2 * n + seq_len(points), k], 1), c(terms[k], "L"))
  PredictMat(smooth, at) %*% coef(fit$model)[smooth$first.para:smooth$last.para]
})
writeBin(c(fit$seconds, curves), file.path(arguments[1], "out.bin"))
