"""Jobs that no peer does, and costs other than time: threads and memory."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import selectlit as sl
from benchmarks import cases
from benchmarks.races import SEEDS, exact
from benchmarks.timing import Race, Row, duration, in_new_process, timed

LONG = [
    cases.Case("diabetes, p = 64", "sizes", cases.diabetes, (0,)),
    cases.Case("independent, p = 80", "sizes", partial(cases.independent, p=80), (0,)),
    cases.Case("correlated, p = 100", "aic", partial(cases.correlated, p=100), (1,)),
]


def threads(cap: float) -> Iterator[Row]:
    "Two threads against one"
    yield "data", "job", "two threads", "one thread", "ratio", "answers"
    for case in LONG:
        data = [case.make(seed) for seed in case.seeds]
        two, one = ([timed(partial(exact(case.job, t), *d), 3) for d in data] for t in (2, 1))
        job = "best of each size" if case.job == "sizes" else case.job.upper()
        yield case.name, job, *Race(two, one).cells()


def hard_problems(cap: float) -> Iterator[Row]:
    "Exact search on harder problems, with a limit of 10 s"
    yield "data", "criterion", "time, by seed", "proven"
    signal = partial(cases.sparse, n=500, p=30, true=10)
    noise = partial(cases.sparse, n=500, p=20, true=0)
    problems: list[tuple[str, Any, Any, Any]] = [
        ("5000 × 500, 50 true columns", cases.MANY_COLUMNS.make, sl.Regression, sl.bic),
        (
            "40 terms with factors and interactions",
            cases.with_factors,
            sl.Regression.from_formula,
            sl.bic,
        ),
    ]
    for name, make in [("500 × 30, ten true columns", signal), ("500 × 20, pure noise", noise)]:
        problems += [(name, make, sl.Regression, rule) for rule in (sl.press, sl.kfold(10))]
    problems += [
        ("correlated, p = 120", partial(cases.correlated, p=120), sl.Regression, sl.aic),
        ("500 × 40, pure noise", partial(noise, p=40), sl.Regression, sl.kfold(10)),
    ]

    def solve(build: Any, data: Any, rule: Any) -> sl.Selection:
        return sl.select(build(*data), "exhaustive", rule, time_limit=10, threads=1)

    for name, make, build, rule in problems:
        runs = [timed(partial(solve, build, make(seed), rule)) for seed in SEEDS]
        proven = f"{sum(run.answer.proven for run in runs)} of {len(runs)}"
        yield (
            name,
            runs[0].answer.criterion.name,
            ", ".join(duration(run.seconds) for run in runs),
            proven,
        )


MEASURED = """
import time, numpy as np, selectlit as sl
from benchmarks import cases
from benchmarks.timing import peak
sl.select(sl.Regression(*cases.independent(0, p=40, n=5000)), "exhaustive", "bic")
before = peak()
{data}
start = time.perf_counter()
{call}
print(time.perf_counter() - start, before, peak())
"""


def memory(cap: float) -> Iterator[Row]:
    "Peak memory"
    yield "job", "time", "data", "process before the data", "process at its peak"
    if sys.platform != "linux":
        yield "measured on Linux only", "", "", "", ""
        return
    search = "assert sl.select({}, 'exhaustive', 'bic').proven".format
    for name, size, data, call in [
        (
            "exact BIC, 1,000,000 × 30",
            31e6,
            "x, y = cases.MANY_ROWS.make(0)",
            search("sl.Regression(x, y)"),
        ),
        (
            "exact BIC, 50,000,000 × 20, generated in chunks",
            21 * 50e6,
            "chunks = (cases.sparse(seed, 250_000, 20, 20) for seed in range(200))",
            search("sl.Regression.from_chunks(chunks)"),
        ),
        (
            "posterior over 2^28 models",
            29 * 200,
            "x, y = cases.sparse(0, 200, 28, 5)",
            "assert sl.posterior(sl.Regression(x, y)).method == 'enumeration'",
        ),
    ]:
        seconds, *peaks = in_new_process(MEASURED.format(data=data, call=call))
        sizes = (f"{b / 1e6:,.{0 if b > 1e6 else 2}f} MB" for b in (8 * size, *peaks))
        yield name, duration(seconds), *sizes
