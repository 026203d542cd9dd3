# Reference values for test_sampled_linear.py. To remake them, from this folder:
#   python test_sampled_linear.py | Rscript sampled_linear.R > sampled_linear.csv
suppressMessages(library(survival))
d <- read.csv(file("stdin"))
d$missing <- as.numeric(is.na(d$b))
d$b[is.na(d$b)] <- 0
d$one <- 1
fit <- coxph(
  Surv(one, case) ~ a + b + missing + c + factor(g) + a:c + offset(offset) + strata(event),
  data = d, cluster = cluster, ties = "breslow", control = coxph.control(eps = 1e-11, toler.chol = 1e-13)
)
cat("# survival", format(packageVersion("survival")), "\n")
write.csv(
  data.frame(estimate = coef(fit), se = sqrt(diag(fit$naive.var)), cluster_se = sqrt(diag(fit$var)), log_likelihood = fit$loglik[2]),
  quote = FALSE
)
