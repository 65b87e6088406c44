"""The lasso search beside the path that it stands on. Ours builds its problem from the arrays."""

import importlib.util
import math
from collections.abc import Iterator
from functools import partial

import numpy as np

import selectlit as sl
from benchmarks import cases
from benchmarks.races import race
from benchmarks.timing import Row, Timing, timed
from selectlit.engine.base.arrays import Floats

WIDE = partial(cases.sparse, n=200, p=10_000, true=10, coef=1.0)


def our_search(x: Floats, y: Floats, max_size: int) -> set[str]:
    return set(sl.select(sl.Regression(x, y), sl.lasso, sl.ebic, max_size=max_size).terms)


def library_path(x: Floats, y: Floats) -> Timing:
    "scikit-learn's default path, and the columns that it ever uses. Standardising is not timed."
    from sklearn.linear_model import lasso_path

    x, y = np.asfortranarray((x - x.mean(axis=0)) / x.std(axis=0)), y - y.mean()
    return timed(lambda: {f"x{j}" for j in np.flatnonzero(lasso_path(x, y)[1].any(axis=1))})


def lasso_search(cap: float = math.inf) -> Iterator[Row]:
    "The lasso search against scikit-learn's path alone; a ratio of 0.5 is twice its time"
    yield "job", "selectlit", "`lasso_path`", "ratio", "choice on its path"
    for most in (20, 50, 100) if importlib.util.find_spec("sklearn") else ():
        our_search(*WIDE(0), most)  # The first call imports the library
        found = race(WIDE, partial(our_search, max_size=most), library_path)
        yield f"EBIC, 200 × 10,000, max_size = {most}", *found._replace(same=set.issubset).cells()
