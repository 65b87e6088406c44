"""Data with several faults at once end in the brute-force answer, or in a named refusal."""

import pickle
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from oracle import CRITERIA, Case, random_case

import selectlit as sl


@dataclass
class Trial:
    """What the user has (`dirty`), what it means (`clean`), and what must be refused."""

    clean: pd.DataFrame
    dirty: pd.DataFrame
    rng: np.random.Generator
    lost: set = field(default_factory=set)
    refusals: list = field(default_factory=list)

    def rows(self):
        return self.rng.choice(len(self.clean), 2, replace=False)

    def both(self, column, values):
        self.clean[column] = self.dirty[column] = values


def scaled(t, c):
    t.dirty[c] *= 1e12


def shifted(t, c):
    t.both(c, (t.clean[c] * 1024).round() / 1024)  # So that the shift loses no digit
    t.dirty[c] += 1e9


def constant(t, c):
    t.both(c, 0.1)


def doubled(t, c):
    t.both(f"twice {c}", 2 * t.clean[c])


def boolean(t, c):
    t.clean[c] = 1.0 * (t.clean[c] > 0)
    t.dirty[c] = t.clean[c].astype(bool)


def gaps(t, c):
    t.dirty[c] = t.dirty[c].astype(t.rng.choice(["float64", "Float64", "double[pyarrow]"]))
    t.dirty.loc[rows := t.rows(), c] = None
    t.lost |= set(rows)


def text_with_gaps(t, c):
    t.dirty[c] = t.dirty[c].map(repr)
    t.dirty.loc[rows := t.rows(), c] = ["n/a", " "]
    t.lost |= set(rows)


def empty_column(t, c):
    t.dirty[f"Unnamed: {c}"] = np.nan


def names(t, c):
    t.dirty[f"name {c}"] = [f"case {i}x" for i in t.dirty.index]


def dates(t, c):
    t.dirty[f"day {c}"] = pd.date_range("2020", periods=len(t.dirty))


def one_level(t, c):
    t.clean[c], t.dirty[c] = 0.0, "only"


def refused(spoil, cause):
    def fault(t, c):
        t.dirty[c] = spoil(t.dirty[c], t)
        t.refusals.append(f"(?=.*'{c}')(?=.*{cause})")

    return fault


HARMLESS = [scaled, shifted, constant, doubled, boolean, gaps, text_with_gaps, empty_column]
HARMLESS += [one_level, names, dates]
FATAL = [
    refused(lambda v, t: v.mask(v > v.median(), np.inf), "infinite"),
    refused(lambda v, t: v.map(lambda x: f"{x:.1f}".replace(".", ",")), "looks like numbers"),
    refused(lambda v, t: v.map(lambda x: f"{x:.0%}"), "looks like numbers"),
    refused(lambda v, t: np.resize(["Yes", "yes ", "no"], len(v)), "case or spaces"),
    refused(lambda v, t: t.clean.y, "among the candidates"),
]


def spoiled(seed):
    rng, case = np.random.default_rng(seed), random_case(seed, terms=6, n=48)
    clean = case.X.assign(y=case.y, w=1.0 if case.weights is None else case.weights)
    trial = Trial(clean, clean.copy(), rng)
    for column in case.X.select_dtypes(float):
        if rng.random() < 0.7:
            rng.choice(FATAL if rng.random() < 0.1 else HARMLESS)(trial, column)
    for column, value in [("y", np.nan), ("w", 0.0), ("w", np.nan)]:
        if rng.random() < 0.3:
            trial.dirty.loc[rows := trial.rows(), column] = value
            trial.lost |= set(rows)
    for column, value, cause in [("y", 2.0, "'y' is constant"), ("w", -1.0, "negative weights")]:
        if rng.random() < 0.03:
            trial.dirty[column] = value
            trial.refusals.append(cause)
    if rng.random() < 0.3:
        trial.dirty = trial.dirty.reindex(range(len(clean) + 2))
    return trial, case.needs


@pytest.mark.parametrize("seed", range(150))
def test_mixed_faults(seed):
    trial, needs = spoiled(seed)
    rng, before = trial.rng, trial.dirty.copy()
    data = pl.from_pandas(trial.dirty) if rng.random() < 0.25 else trial.dirty
    criterion = rng.choice(sorted(CRITERIA))

    def run():
        if seed % 2:
            problem = sl.Regression.from_formula("y ~ .", data, "w", needs)
        else:
            X = data[[name for name in data.columns if name not in ("y", "w")]]
            problem = sl.Regression(X, data["y"], data["w"], needs)
        return sl.select(problem, "exhaustive", str(criterion))

    if trial.refusals:
        with pytest.raises(ValueError, match="|".join(trial.refusals)):
            run()
    else:
        used = trial.clean.drop(index=list(trial.lost))
        case = Case(used.drop(columns=["y", "w"]), used.y.to_numpy(), used.w.to_numpy(), needs)
        result, terms = pickle.loads(pickle.dumps(run())), case.ranking(criterion)[0][0]
        assert (result.terms, result.size, result.n) == (terms, case.fit(terms).p, len(used))
        assert result.problem.dropped_count == len(data) - len(used)
        errors = used.y - np.asarray(result.predict(data))[used.index]
        assert_allclose([result.sse, used.w @ errors**2], case.fit(terms).sse, rtol=1e-8)
    pd.testing.assert_frame_equal(trial.dirty, before)
