# Time survival::coxph and timereg::aalen on an expanded table, as: Rscript networks.R TABLE.csv
suppressMessages({
  library(survival)
  library(timereg)
})
table <- read.csv(commandArgs(TRUE)[1])
formula <- reformulate(setdiff(names(table), c("start", "stop", "case")), "Surv(start, stop, case)")
seconds <- system.time(fit <- coxph(formula, table, ties = "breslow"))[["elapsed"]]
cat("cox", seconds, sprintf("%.12g", coef(fit)), "\n")
seconds <- system.time(fit <- aalen(formula, table, robust = 0, n.sim = 0))[["elapsed"]]
cat("aalen", seconds, sprintf("%.12g", tail(fit$cum, 1)[-1]), "\n")
