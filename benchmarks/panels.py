"""Absorbed effects beside pyfixest, and the time that conditional intervals take."""

import importlib.util
import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

import selectlit as sl
from benchmarks.timing import Race, Row, Timing, duration, in_new_process, timed

NAMES = [f"x{j}" for j in range(30)]


def firms_and_years(firms: int = 100_000) -> pd.DataFrame:
    "Ten rows for each firm, in years drawn at random; five of the candidates matter."
    rng, firm = np.random.default_rng(0), np.arange(10 * firms) // 10
    year, quality = rng.integers(10, size=len(firm)), rng.normal(size=firms)[firm]
    x = rng.normal(size=(len(NAMES), len(firm)))
    x += quality + year / 10
    y = x[:5].sum(axis=0) + quality + np.sin(year) + rng.normal(size=len(firm))
    data = pd.DataFrame(x.T, columns=NAMES, copy=False)
    data["y"], data["firm"], data["year"] = y, firm, year
    return data


def exact_bic(data: pd.DataFrame) -> sl.Selection:
    problem = sl.Regression.from_formula("y ~ .", data, absorb=["firm", "year"])
    result = sl.select(problem, "exhaustive", "bic", threads=1)
    assert result.proven
    return result


def one_fit(data: pd.DataFrame) -> Timing:
    if not importlib.util.find_spec("pyfixest"):
        return Timing(math.nan)
    from pyfixest import feols

    formula = f"y ~ {' + '.join(NAMES)} | firm + year"
    feols(formula, data.head(1000), vcov="iid")  # Whatever it compiles is not timed
    return timed(lambda: feols(formula, data, vcov="iid").coef())


MEMORY = """
from benchmarks.panels import exact_bic, firms_and_years
from benchmarks.timing import peak
exact_bic(firms_and_years(100))
before, data = peak(), firms_and_years()
exact_bic(data)
print((peak() - before) / data.memory_usage().sum())
"""


def panels_and_intervals(cap: float) -> Iterator[Row]:
    "Absorbed effects and conditional intervals"
    yield "job", "selectlit", "pyfixest, the full model once", "ratio", "slopes", "peak memory"
    (memory,), data = in_new_process(MEMORY), firms_and_years()
    exact_bic(data.head(1000))
    race = Race(
        [timed(lambda: exact_bic(data))],
        [one_fit(data)],
        lambda ours, theirs: np.allclose(ours.problem.fit(NAMES).coef, theirs, atol=1e-7),
    )
    job = "exact BIC, 1,000,000 × 30, absorbing 100,000 firms and 10 years"
    yield job, *race.cells(), f"{memory:.1f}× the data, which is included"
    growth = sl.datasets.growth()
    result = sl.select(sl.Regression.from_formula("y ~ .", growth), "exhaustive", "bic")
    job = f"conditional intervals for the growth data's {len(result.terms)} terms"
    yield job, duration(timed(result.intervals).seconds), "", "", "", ""
