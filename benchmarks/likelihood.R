# Times one peer on a likelihood: Rscript likelihood.R "PACKAGE FAMILY CRITERION" FILE N P
# It prints the median seconds of half a second's runs, and then the chosen columns.
arguments <- commandArgs(TRUE)
job <- strsplit(arguments[1], " ")[[1]]
n <- as.integer(arguments[3])
p <- as.integer(arguments[4])
d <- as.data.frame(matrix(readBin(arguments[2], "double", n * (p + 1)), n))
columns <- paste0("x", seq_len(p) - 1)
names(d) <- c(columns, "y")

if (job[1] == "BranchGLM") {
  library(BranchGLM)
  link <- if (job[2] == "poisson") "log" else "logit"
  run <- function() VariableSelection(
    y ~ ., data = d, family = job[2], link = link, metric = toupper(job[3]), showprogress = FALSE
  )
  chosen <- function(fit) rownames(coef(fit))[coef(fit)[, 1] != 0]
} else {
  k <- if (job[3] == "bic") log(n) else 2
  run <- function() step(glm(y ~ 1, job[2], d), reformulate(columns), k = k, trace = 0)
  chosen <- function(fit) names(coef(fit))
}

times <- c()
while (sum(times) < 0.5) times <- c(times, system.time(fit <- run(), gcFirst = FALSE)[["elapsed"]])
cat(median(times), "\n")
cat(intersect(columns, chosen(fit)), "\n")
