"""The time that the adjustment for dependence adds to a search."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import selectlit as sl
from benchmarks.timing import Row, duration, timed

CASES = [  # Name, rows, columns, groups, and the arguments of `Regression` to use
    ("groups", 400, 8, 20, ["groups"]),
    ("one series", 400, 8, 20, ["time"]),
    ("logistic, groups", 2_000, 20, 100, ["groups", "family"]),
    ("sampling weights", 5_000, 30, 100, ["weights"]),
    ("groups", 5_000, 300, 100, ["groups"]),
    ("groups", 500, 5_000, 50, ["groups"]),
    ("groups", 1_000_000, 20, 50_000, ["groups"]),
    ("one series", 1_000_000, 20, 50_000, ["time"]),
    ("two absorbed factors, groups", 1_000_000, 20, 50_000, ["groups", "absorb"]),
]


def run_search(x: Any, y: Any, options: dict[str, Any], adjust_dependence: bool) -> sl.Selection:
    problem = sl.Regression(x, y, adjust_dependence=adjust_dependence, **options)
    return sl.select(problem, "forward", "ebic", max_size=20)


def time_adjustment(cap: float) -> Iterator[Row]:
    "Forward search under EBIC, with and without the adjustment for dependence"
    yield "data", "rows × columns", "textbook", "adjusted"
    for name, row_count, column_count, group_count, arguments in CASES:
        rng, (group, period) = (
            np.random.default_rng(0),
            np.divmod(np.arange(row_count), row_count // group_count),
        )
        values = rng.normal(size=(row_count, column_count + 1))
        values += rng.normal(size=(group_count, column_count + 1))[group]
        x, y = values[:, 1:].copy(), values[:, 0] + values[:, 1]
        available = {
            "groups": group,
            "time": np.arange(row_count),
            "family": "binomial",
            "weights": rng.lognormal(size=row_count),
            "absorb": [group, period],
        }
        options = {argument: available[argument] for argument in arguments}
        options |= {"weight_type": "sampling"} if "weights" in options else {}
        search = partial(run_search, x, y > 0 if "family" in options else y, options)
        times = (timed(partial(search, adjust), least=2).seconds for adjust in (False, True))
        yield name, f"{row_count:,} × {column_count:,}", *map(duration, times)
