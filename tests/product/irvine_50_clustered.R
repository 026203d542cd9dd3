# Reference values for test_defaults_hold.py, from a table that R expands itself. To remake them, from this folder:
#   Rscript irvine_50_clustered.R ../../../shared/data/irvine-50 > irvine_50_clustered.csv
suppressMessages(library(survival))
folder <- commandArgs(TRUE)[1]
events <- read.csv(file.path(folder, "events.csv"))
ids <- read.csv(file.path(folder, "nodes.csv"))$id
y <- matrix(0, length(ids), length(ids))
sets <- list()
for (k in order(events$time)) {
  s <- match(events$sender[k], ids)
  r <- match(events$receiver[k], ids)
  open <- which(y == 0 & row(y) != col(y), arr.ind = TRUE)
  if (events$time[k] >= 1083877564) {
    sets[[length(sets) + 1]] <- cbind(
      event = k, sender = open[, 1], receiver = open[, 2], case = open[, 1] == s & open[, 2] == r,
      sender_outdegree = rowSums(y)[open[, 1]], receiver_indegree = colSums(y)[open[, 2]],
      reciprocity = t(y)[open], transitivity = (y %*% y)[open]
    )
  }
  y[s, r] <- 1
}
d <- as.data.frame(do.call(rbind, sets))
d$pair <- 100 * pmin(d$sender, d$receiver) + pmax(d$sender, d$receiver)
errors <- sapply(c("sender", "receiver", "pair"), function(name) {
  fit <- coxph(
    Surv(rep(1, nrow(d)), case) ~ sender_outdegree + receiver_indegree + reciprocity + transitivity + strata(event),
    data = d, cluster = d[[name]], ties = "breslow", control = coxph.control(eps = 1e-11, toler.chol = 1e-13)
  )
  setNames(sqrt(diag(fit$var)), names(coef(fit)))
})
cat("# survival", format(packageVersion("survival")), "on data of Panzarasa, Opsahl and Carley 2009\n")
write.csv(data.frame(term = rownames(errors), errors), quote = FALSE, row.names = FALSE)
