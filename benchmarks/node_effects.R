# Fit mgcv::bam with random sender and receiver effects to exported rows with one control. Called by node_effects.py.
# It prints the seconds of the fit call, the two slopes and the two variances.
suppressMessages(library(mgcv))
rows <- read.csv(commandArgs(trailingOnly = TRUE)[1], check.names = FALSE)
both <- function(name) cbind(rows[rows$case == 1, name], rows[rows$case == 0, name])
difference <- function(name) drop(both(name) %*% c(1, -1))
as_levels <- function(name) structure(factor(both(name)), dim = dim(both(name)))
n <- nrow(rows) / 2
data <- list(
  y = rep(1, n), L = cbind(rep(1, n), rep(-1, n)), S = as_levels("sender"), R = as_levels("receiver"),
  x = difference("receiver.x"), triad = difference("log1p(transitivity)")
)
seconds <- system.time(
  model <- bam(
    y ~ -1 + x + triad + s(S, by = L, bs = "re") + s(R, by = L, bs = "re"),
    family = binomial, data = data, nthreads = 2
  )
)[["elapsed"]]
cat(seconds, coef(model)[1:2], sapply(model$smooth, function(own) own$S.scale) / model$sp)
