"""The data on which exact search is timed. Each generator takes a seed and returns X and y."""

from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from selectlit.engine.base.arrays import Floats

Data = tuple[Floats, Floats]


def sparse(seed: int, n: int, p: int, true: int, coef: float = 0.3, sigma: float = 1.0) -> Data:
    "Independent normal columns, of which `true`, drawn at random, have the coefficient `coef`."
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((n, p))
    beta = np.zeros(p)
    beta[rng.choice(p, true, replace=False)] = coef
    return x, x @ beta + sigma * rng.standard_normal(n)


def independent(seed: int, p: int, sigma: float = 1.0, n: int = 1000) -> Data:
    "Independent normal columns, half of them with coefficient 1."
    return sparse(seed, n, p, p // 2, coef=1.0, sigma=sigma)


def correlated(seed: int, p: int = 60, n: int = 500, rho: float = 0.8) -> Data:
    "Neighbouring columns correlated `rho`; ten, drawn at random, have coefficient 1; R² is 0.5."
    rng = np.random.default_rng(seed)
    covariance = rho ** np.abs(np.subtract.outer(np.arange(p), np.arange(p)))
    x = rng.standard_normal((n, p)) @ np.linalg.cholesky(covariance).T
    beta = np.zeros(p)
    beta[rng.choice(p, 10, replace=False)] = 1.0
    return x, x @ beta + np.sqrt(beta @ covariance @ beta) * rng.standard_normal(n)


def growth(seed: int = 0) -> Data:
    "The 41 regressors of Fernández, Ley and Steel. The seed is not used."
    from selectlit import datasets

    frame = datasets.growth()
    return frame.drop(columns="y").to_numpy(float), frame["y"].to_numpy(float)


def diabetes(seed: int = 0) -> Data:
    "Ten standardised columns, their 45 products and nine squares. The seed is not used."
    from sklearn.datasets import load_diabetes

    x, y = load_diabetes(return_X_y=True)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    products = [x[:, i] * x[:, j] for i, j in combinations(range(10), 2)]
    squares = [x[:, i] ** 2 for i in range(10) if i != 1]  # column 1, sex, has two values
    return np.column_stack([x, *products, *squares]), y


def with_factors(seed: int, n: int = 1000) -> tuple[str, pd.DataFrame]:
    "A formula of 40 terms (20 numbers, 10 four-level factors, 10 interactions) and its data."
    rng = np.random.default_rng(seed)
    x, g = rng.standard_normal((20, n)), rng.integers(4, size=(10, n))
    y = 0.3 * (x[:8].sum(axis=0) + x[0] * x[1]) + rng.standard_normal(n)
    y += sum(rng.normal(0, 0.3, 4)[levels] for levels in g[:4]) + rng.normal(0, 0.3, 4)[g[0]] * x[2]
    columns: dict[str, Any] = {f"x{i}": x[i] for i in range(20)}
    columns |= {f"g{i}": pd.Categorical.from_codes(g[i], list("abcd")) for i in range(10)}
    pairs = "x0:x1 + x3:x10 + x11:x12 + x2:g0 + x4:g1 + x13:g5 + x14:g6 + g0:g1 + g2:g7 + g8:g9"
    return "y ~ " + " + ".join([*columns, pairs]), pd.DataFrame({"y": y, **columns})


class Case(NamedTuple):
    name: str
    job: str  # "bic", "aic", or "sizes" for the best model of each size
    make: Callable[[int], Data]
    seeds: tuple[int, ...] = (0, 1, 2)


# The ten cases whose geometric mean is the headline figure.
HEADLINE = [
    Case("independent, p = 40", "sizes", partial(independent, p=40)),
    Case("independent, p = 50", "sizes", partial(independent, p=50)),
    Case("independent, p = 100", "bic", partial(independent, p=100)),
    Case("independent, p = 100", "aic", partial(independent, p=100)),
    Case("independent, p = 200", "bic", partial(independent, p=200)),
    Case("correlated, p = 60", "bic", correlated),
    Case("correlated, p = 60", "aic", correlated),
    Case("growth data, p = 41", "bic", growth, (0,)),
    Case("growth data, p = 41", "sizes", growth, (0,)),
    Case("diabetes, p = 64", "bic", diabetes, (0,)),
]
NOISY = Case("independent, p = 100, σ = 5", "bic", partial(independent, p=100, sigma=5.0))
MANY_COLUMNS = Case("5000 × 500", "bic", partial(sparse, n=5000, p=500, true=50))
MANY_ROWS = Case("1,000,000 × 30", "bic", partial(independent, p=30, n=1_000_000))
