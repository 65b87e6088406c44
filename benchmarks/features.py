"""Families, panels, inference, averaging and saving, as the rows, columns and levels grow."""

import tempfile
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import selectlit as sl
from benchmarks.interfaces import Call
from benchmarks.timing import Row, duration, timed

HAS_GLUM = find_spec("glum") is not None
SHAPES = {  # Rows, numeric columns, and levels of the factor
    "200 rows": (200, 6, 4),
    "5,000 rows": (5_000, 6, 4),
    "ten times the rows": (50_000, 6, 4),
    "the columns": (5_000, 60, 4),
    "the levels": (5_000, 6, 40),
}

LIMIT = 5  # Seconds, for the jobs whose time can grow exponentially


def firms(n: int, columns: int, levels: int) -> pd.DataFrame:
    "A panel of ten years, with correlated columns, a text factor and three kinds of response."
    rng, firm = np.random.default_rng(11), np.arange(n) // 10
    x = rng.normal(size=(n, columns)) + 0.5 * rng.normal(size=(n, 1))
    g, signal = rng.integers(levels, size=n), x[:, :3] @ [0.5, -0.4, 0.3]
    return (
        pd.DataFrame(x)
        .add_prefix("x")
        .assign(g=[f"kind {j}" for j in g], firm=firm, year=2000 + np.arange(n) % 10)
        .assign(y=signal + g % 2 + rng.normal(size=n // 10)[firm] + rng.normal(size=n))
        .assign(yes=rng.logistic(size=n) < signal + g % 2, count=rng.poisson(np.exp(signal)))
    )


def calls(data: pd.DataFrame, file: Path) -> dict[str, Call]:
    x, right = data.filter(regex="^[xg]"), "~ . - firm - year"
    plain, numbers = sl.Regression(x, data["y"]), x.drop(columns="g").to_numpy()
    yes = sl.Regression(x, data["yes"], family="binomial")
    panel = data.drop(columns=["yes", "count"])
    grouped = sl.Regression(x, data["y"], groups=data["firm"])

    def exact(problem: sl.Regression) -> Any:
        return sl.select(problem, "exhaustive", "bic", time_limit=LIMIT)

    def absorbed() -> sl.Regression:
        return sl.Regression(panel, "y", absorb=["firm", "year"], groups="firm")

    best, counts = cache(lambda: exact(plain)), data.drop(columns=["y", "yes"])
    belief = cache(lambda: sl.posterior(plain, "hyper-g"))
    lags = panel.drop(columns="g")
    return {
        "exact logistic, arrays": lambda: exact(
            sl.Regression(numbers, data["yes"].to_numpy(), family="binomial")
        ),
        "exact logistic, frame": lambda: exact(sl.Regression(x, data["yes"], family="binomial")),
        "exact Poisson, formula": lambda: exact(
            sl.Regression.from_formula(f"count {right}", counts, family="poisson")
        ),
        "`SubsetClassifier`": lambda: sl.SubsetClassifier(time_limit=LIMIT).fit(x, data["yes"]),
        "logistic `forward` by 5-fold deviance": lambda: sl.select(yes, "forward", sl.kfold(5)),
        "logistic `assess`, `stepwise`": lambda: sl.assess(yes, "stepwise", "bic"),
        "logistic `posterior`": lambda: sl.posterior(yes, time_limit=LIMIT),
        "`lasso`": lambda: sl.select(plain, "lasso", "bic"),
        # glum has no wheel for Python 3.15.
        **({"logistic `lasso`": lambda: sl.select(yes, "lasso", "bic")} if HAS_GLUM else {}),
        "exact BIC, two absorbed factors": lambda: exact(absorbed()),
        "`forward` by PRESS, absorbed": lambda: sl.select(
            sl.Regression(panel, "y", absorb=["firm", "year"]), "forward", "press"
        ),
        "`double_selection`, absorbed": lambda: sl.double_selection(
            absorbed(), "x0", "exhaustive", "bic"
        ),
        "`select_then_test`, clustered": lambda: sl.select_then_test(grouped, "stepwise", "bic"),
        "`intervals`": lambda: best().intervals(),
        "`lagged` panel, `assess`": lambda: sl.assess(
            sl.lagged(lags, "y", 2, time="year", groups="firm"), "stepwise", "bic"
        ),
        "hyper-g `posterior`": lambda: sl.posterior(plain, "hyper-g"),
        "its predictive intervals, 100 rows": lambda: belief().predict(x[:100], interval=0.95),
        "`save`, `load` and `predict`": lambda: (best().save(file), sl.load(file).predict(x)),
    }


def every_feature(cap: float) -> Iterator[Row]:
    "Every feature, as the rows, columns and levels grow"
    yield "call", *SHAPES
    with tempfile.TemporaryDirectory() as folder:
        by_shape = [calls(firms(*shape), Path(folder, "model.json")) for shape in SHAPES.values()]
        for name in by_shape[0]:
            by_shape[0][name]()  # Load and compile before timing
            yield name, *(duration(timed(each[name], 0.1).seconds) for each in by_shape)
