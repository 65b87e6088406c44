"""The posterior by enumeration beside BAS. Every timed call builds its problem from the frame."""

import math
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import selectlit as sl
from benchmarks import cases
from benchmarks.timing import Race, Row, Timing, r_version, timed


def frame(x: Any, y: Any) -> pd.DataFrame:
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def designs() -> Iterator[tuple[str, str, pd.DataFrame, str]]:
    "A name, a formula, the data, and the prior as BAS spells it."
    yield "hyper-g, 200 × 20", "y ~ .", frame(*cases.sparse(0, 200, 20, 5)), "hyper-g"
    for p in (16, 19, 22):
        yield f"BIC, 150 × {p}", "y ~ .", frame(*cases.sparse(0, 150, p, 5)), "BIC"
    close = frame(*cases.correlated(0, p=19, n=150, rho=0.99))
    yield "BIC, 150 × 19, correlated 0.99", "y ~ .", close, "BIC"
    data, rng = frame(*cases.sparse(0, 150, 14, 5)), np.random.default_rng(0)
    factors = {name: rng.choice(list("abc"), 150) for name in "fgh"}
    yield "BIC, 17 terms, 3 of them factors", "y ~ .", data.assign(**factors), "BIC"
    yield "BIC, 18 terms, 4 of them products", "y ~ . + x0:x1 + x0:x2 + x3:x4 + x5:x6", data, "BIC"


def in_bas(formula: str, data: pd.DataFrame, prior: str, cap: float) -> Timing:
    "One run of BAS. Its answer is the inclusion probability of each column."
    if not r_version("BAS"):
        return Timing(math.nan)
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(path := Path(folder, "data.csv"), index=False)
        command = ["Rscript", str(Path(__file__).with_suffix(".R")), str(path), formula, prior]
        try:
            printed = subprocess.check_output(command, text=True, timeout=cap + 3)
        except subprocess.TimeoutExpired:
            return Timing(cap, finished=False)
    seconds, *inclusion = map(float, printed.split())
    return Timing(seconds, inclusion)


def inclusion(formula: str, data: pd.DataFrame, prior: str) -> Any:
    plain = formula == "y ~ ."
    problem = sl.Regression(data, "y") if plain else sl.Regression.from_formula(formula, data)
    return np.repeat(sl.posterior(problem, prior).inclusion.to_numpy(), problem.widths)


def close(ours: Any, theirs: Any) -> bool:
    return bool(np.allclose(ours, theirs, rtol=0, atol=1e-4))


def enumeration(cap: float) -> Iterator[Row]:
    "The posterior by enumeration, against BAS"
    yield "job", "selectlit", "BAS", "ratio", "answers"
    for name, *job in designs():
        ours, theirs = timed(partial(inclusion, *job)), in_bas(*job, min(cap, 45))
        yield name, *Race([ours], [theirs], close).cells()
