"""selectlit beside its peers. Every timed call builds its problem from the arrays."""

import importlib.util
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import selectlit as sl
from benchmarks import cases
from benchmarks.timing import Race, Row, Timing, geometric_mean, in_new_process, in_r, timed, times
from selectlit.engine.base.arrays import Floats

Job = Callable[[Floats, Floats], Any]
SEEDS = (0, 1, 2)
HITTERS = Path(__file__).resolve().parents[2] / "shared" / "reference" / "hitters.csv"


def winner(search: str, criterion: Any, threads: int = 1) -> Job:
    def job(x: Floats, y: Floats) -> list[tuple[str, ...]]:
        result = sl.select(sl.Regression(x, y), search, criterion, threads=threads)
        assert result.proven or search != "exhaustive"
        return [result.terms]

    return job


def exact(job: str, threads: int = 1) -> Job:
    if job != "sizes":
        return winner("exhaustive", job, threads)
    return lambda x, y: list(sl.best_subsets(sl.Regression(x, y), threads=threads).terms[1:])


def race(
    make: Callable[[int], cases.Data],
    ours: Job,
    theirs: Callable[[Floats, Floats], Timing],
    seeds: Sequence[int] = SEEDS,
) -> Race:
    pairs = [(timed(partial(ours, *data)), theirs(*data)) for data in map(make, seeds)]
    return Race([pair[0] for pair in pairs], [pair[1] for pair in pairs])


def exact_search(cap: float) -> Iterator[Row]:
    "Exact search against lmSubsets"
    yield "data", "job", "selectlit", "lmSubsets", "ratio", "answers"
    races = []
    for case in [*cases.HEADLINE, cases.NOISY._replace(seeds=(0,))]:
        peer = partial(in_r, f"lmSubsets {case.job}", cap=cap)
        races.append(race(case.make, exact(case.job), peer, case.seeds))
        job = "best of each size" if case.job == "sizes" else case.job.upper()
        yield case.name, job, *races[-1].cells()
        if len(races) == len(cases.HEADLINE):
            mean = geometric_mean(geometric_mean(each.ratios) for each in races)
            ratio = "" if math.isnan(mean) else max(each.over for each in races) + times(mean)
            yield "**geometric mean of the ten**", "", "", "", f"**{ratio}**" if ratio else "", ""


FOLDS = np.arange(1000) % 10


def sequential_selector(x: Floats, y: Floats) -> Timing:
    if not importlib.util.find_spec("sklearn"):
        return Timing(math.nan)
    from sklearn.feature_selection import SequentialFeatureSelector
    from sklearn.linear_model import LinearRegression
    from sklearn.model_selection import PredefinedSplit

    selector = SequentialFeatureSelector(
        LinearRegression(), tol=1e-12, scoring="neg_mean_squared_error", cv=PredefinedSplit(FOLDS)
    )
    return timed(lambda: [tuple(selector.fit(x, y).get_feature_names_out())])


def small(seed: int) -> cases.Data:
    "ISLR's Hitters if it stands beside the project, and otherwise data of its shape."
    if not HITTERS.exists():
        return cases.correlated(seed, p=19, n=263)
    data = pd.get_dummies(pd.read_csv(HITTERS).dropna(), drop_first=True)
    return data.drop(columns="Salary").to_numpy(float), data["Salary"].to_numpy(float)


WITHOUT_KERNEL = """
from benchmarks.races import exact, small, timed
x, y = small(0)
print(timed(lambda: exact("bic")(x, y)).seconds)
"""


def other_jobs(cap: float) -> Iterator[Row]:
    "The other jobs"
    yield "job", "peer", "selectlit", "peer's time", "ratio", "answers"

    def r(job: str) -> Callable[[Floats, Floats], Timing]:
        return partial(in_r, job, cap=cap)

    def inclusion(x: Floats, y: Floats) -> Any:
        return sl.posterior(sl.Regression(x, y), "bic").inclusion

    def close(ours: Any, theirs: Any) -> bool:
        return bool(np.allclose(ours, np.array(theirs[0], float), rtol=0, atol=1e-8))

    posterior = race(partial(cases.sparse, n=200, p=20, true=5), inclusion, r("BAS enumerate"))
    yield "posterior over 2^20 models, n = 200", "BAS", *posterior._replace(same=close).cells()

    def sparse(n: int, p: int, true: int) -> Callable[[int], cases.Data]:
        return partial(cases.sparse, n=n, p=p, true=true)

    forward, best = winner("forward", "bic"), exact("bic")
    by_folds, rows = winner("forward", sl.kfold(FOLDS)), cases.MANY_ROWS.make
    for name, peer, make, ours, theirs in [
        (
            "forward by 10-fold error, 1000 × 40",
            "scikit-learn",
            sparse(1000, 40, 10),
            by_folds,
            sequential_selector,
        ),
        ("forward by BIC, 5000 × 100", "`step`", sparse(5000, 100, 10), forward, r("stats step")),
        (
            "forward by BIC, 20,000 × 500",
            "leaps",
            sparse(20_000, 500, 50),
            forward,
            r("leaps forward"),
        ),
        ("exact BIC, 1,000,000 × 30", "lmSubsets", rows, best, r("lmSubsets bic")),
    ]:
        yield name, peer, *race(make, ours, theirs).cells()
    name = f"exact BIC, {'Hitters, ' * HITTERS.exists()}263 × 19, repeatedly"
    loaded = timed(partial(best, *small(0)))
    unloaded = loaded._replace(seconds=in_new_process(WITHOUT_KERNEL)[0])
    for job in ("leaps exhaustive", "lmSubsets bic"):
        peer_time = r(job)(*small(0))
        for state, our_time in {"kernel loaded": loaded, "NumPy only": unloaded}.items():
            yield f"{name}; {state}", job.split()[0], *Race([our_time], [peer_time]).cells()
