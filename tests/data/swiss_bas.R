# Writes swiss.csv and swiss_bas.csv. Run in this folder: Rscript swiss_bas.R (made with BAS 2.0.2).
write.csv(swiss, "swiss.csv", row.names = FALSE)
priors <- list("hyper-g" = list("hyper-g", 3), "zellner-siow" = list("JZS", 1),
               aic = list("AIC", NULL), bic = list("BIC", NULL))
rows <- lapply(names(priors), function(name) {
  fit <- BAS::bas.lm(Fertility ~ ., swiss, prior = priors[[name]][[1]], alpha = priors[[name]][[2]],
                     modelprior = BAS::uniform(), method = "deterministic")
  b <- coef(fit)
  data.frame(prior = name, term = b$namesx, inclusion = b$probne0, mean = b$postmean, sd = b$postsd)[-1, ]
})
write.csv(do.call(rbind, rows), "swiss_bas.csv", row.names = FALSE)
