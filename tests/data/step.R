# What R's step does on glm. From this folder: Rscript step.R
# It writes the data to step_rows.csv, and each path to step_paths.csv.
set.seed(1)
n <- 160
shared <- rnorm(n)
d <- as.data.frame(round(replicate(5, rnorm(n) + shared), 2))
names(d) <- letters[1:5]
d$g <- sample(c("u", "v", "w"), n, TRUE)
d$trials <- sample(1:8, n, TRUE)
d$years <- round(runif(n, 0.5, 3), 1)
eta <- with(d, 0.6 * a - 0.5 * b + 0.2 * c + 0.7 * (g == "v") - 0.4 * a * (g == "w"))
d$answer <- ifelse(runif(n) < plogis(eta), "yes", "no")
d$wins <- rbinom(n, d$trials, plogis(eta))
d$count <- rpois(n, d$years * exp(eta / 2))
d$spread <- rnbinom(n, mu = d$years * exp(eta / 2 + 1), size = 2)
d$rare <- as.numeric(d$answer == "yes" & d$g != "w")
write.csv(d, "step_rows.csv", row.names = FALSE, quote = FALSE)
d <- transform(d, answer = factor(answer), share = wins / trials)

scope <- ~ a + b + c + d + e + g + a:g + b:c
control <- glm.control(1e-13, 100)
null <- list(
  answer = glm(answer ~ 1, binomial, d, control = control),
  rare = glm(rare ~ 1, binomial, d, control = control),
  share = glm(share ~ 1, binomial, d, weights = trials, control = control),
  count = glm(count ~ 1, poisson, d, offset = log(years), control = control),
  spread = glm(spread ~ 1, poisson, d, offset = log(years), control = control)
)
paths <- NULL
for (response in names(null)) for (criterion in c("aic", "bic")) {
  full <- update(null[[response]], scope)
  k <- if (criterion == "aic") 2 else log(nobs(full))
  # step refuses quasipoisson. Pricing a column at k times the dispersion is the same rule.
  if (response == "spread") k <- k * sum(residuals(full, "pearson")^2) / df.residual(full)
  for (direction in c("forward", "backward", "both")) {
    start <- if (direction == "backward") full else null[[response]]
    path <- step(start, list(lower = ~1, upper = scope), direction = direction, k = k, trace = 0)
    paths <- rbind(paths, data.frame(
      response, criterion, direction, move = as.character(path$anova$Step),
      deviance = path$anova[["Resid. Dev"]], score = path$anova$AIC, k
    ))
  }
}
write.csv(paths, "step_paths.csv", row.names = FALSE, quote = FALSE)
