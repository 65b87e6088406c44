# Times BAS's enumeration. Usage: Rscript averaging.R CSV FORMULA PRIOR
# Prints the seconds, then the inclusion probability of each column.
arguments <- commandArgs(trailingOnly = TRUE)
data <- read.csv(arguments[1], stringsAsFactors = TRUE)
formula <- as.formula(arguments[2])
whole <- any(sapply(data, is.factor)) || grepl(":", arguments[2])
invisible(loadNamespace("BAS"))
seconds <- system.time(fit <- BAS::bas.lm(
  formula, data, prior = arguments[3], alpha = if (arguments[3] == "hyper-g") 3,
  modelprior = BAS::uniform(), n.models = 2^(ncol(model.matrix(formula, data)) - 1),
  method = if (whole) "BAS" else "deterministic", force.heredity = whole
))[["elapsed"]]
cat(seconds, sprintf("%.12f", fit$probne0[-1]), "\n")
