"""A time limit costs neither quality nor memory. Work is counted, never timed."""

import copy
import pickle
import tracemalloc
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from oracle import random_case

import selectlit as sl
from selectlit.engine.base import timer
from selectlit.engine.exact import head_start, kernel_worker, workers
from selectlit.engine.linear import updating as sweep
from selectlit.engine.results.select import prepare


@pytest.fixture
def work(monkeypatch):
    """A clock that moves only as searches count their work."""
    clock = SimpleNamespace(now=0.0)

    def spend(_, seconds):
        clock.now += seconds

    monkeypatch.setattr(timer, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(timer.Timer, "spend", spend)
    monkeypatch.setattr(workers, "ALONE", np.inf)
    return clock


def dearer(fits):
    return sl.bic(fits) + fits.masks[:, 0]


RULES = {
    "bic": sl.bic,
    "press": sl.press,
    "kfold": sl.kfold(5),
    "floor": sl.criterion(floor=sl.bic.score)(dearer),
    "no floor": dearer,
}


def tangled(terms, seed):
    """Correlated columns and three factors."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(150, terms - 3)) + 2 * rng.normal(size=(150, 1))
    codes = rng.integers(5, size=(3, 150))
    y = x @ rng.normal(size=terms - 3) / 3 + rng.normal(size=5)[codes].sum(axis=0)
    factors = {f"g{i}": pd.Categorical(code) for i, code in enumerate(codes)}
    return sl.Regression(
        pd.DataFrame(x).add_prefix("x").assign(**factors), y + rng.normal(size=150)
    )


def wide(columns, rows=40):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    return sl.Regression(x, 3 * x[:, :3].sum(axis=1) + rng.normal(size=rows))


def peak_megabytes(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("terms", [20, 60])
@pytest.mark.parametrize("name", RULES)
def test_the_time_that_exchange_takes_is_enough(work, name, terms, seed):
    problem, rule = tangled(min(terms, 24) if name == "no floor" else terms, seed), RULES[name]
    greedy = sl.select(problem, "exchange", rule, top=3, time_limit=1e9)
    limit = work.now
    result = sl.select(problem, "exhaustive", rule, top=3, time_limit=limit)
    assert result.score <= greedy.score + 1e-9 * abs(greedy.score)
    assert result.ranking["terms"].nunique() == 3
    if name == "bic":
        table = sl.best_subsets(problem, rule, time_limit=2 * limit)
        assert table["score"].min() <= greedy.score + 1e-9


@pytest.mark.parametrize("name", RULES)
def test_no_time_at_all_is_enough_for_the_start(work, name):
    problem = tangled(24, 0)
    greedy = sl.select(problem, "exchange", RULES[name])
    result = sl.select(problem, "exhaustive", RULES[name], start=greedy.terms, time_limit=0)
    assert not result.proven and result.score <= greedy.score + 1e-9 * abs(greedy.score)


@pytest.mark.parametrize("kernel", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_a_limit_that_is_not_reached_changes_nothing(take_route, seed, kernel):
    take_route("kernel" if kernel else "numpy")
    case = random_case(seed, terms=8, dependent=seed % 2)
    problem = sl.Regression(case.X, case.y, weights=case.weights, needs=case.needs)
    for rule in [*RULES.values(), sl.kfold(5, one_se=True)]:
        free, held = (
            sl.select(problem, "exhaustive", rule, top=1 + seed, time_limit=t) for t in (None, 1e9)
        )
        assert held.proof.proven and held.terms == free.terms
        pd.testing.assert_frame_equal(held.ranking, free.ranking)
    tables = (sl.best_subsets(problem, top=2, time_limit=t) for t in (None, 1e9))
    pd.testing.assert_frame_equal(*tables)


@pytest.mark.parametrize(
    ("time_limit", "load_seconds", "expected_left"), [(10, 2, 8), (1, 0.75, 0.5), (0.25, 2, 0.25)]
)
def test_loading_counts_but_leaves_time_to_search(work, time_limit, load_seconds, expected_left):
    clock = timer.Timer(time_limit)
    with clock.loading():
        work.now += load_seconds
    assert clock.left() == expected_left


@pytest.mark.parametrize("search", ["exhaustive", "exchange"])
@pytest.mark.parametrize("name", RULES)
def test_wide_data_keep_to_the_limit_in_little_memory(work, name, search):
    problem, listing = wide(10_000), (name, search) == ("no floor", "exhaustive")
    settings = {"max_size": 1 if listing else 4, "top": 2, "time_limit": 0.15}
    sl.select(sl.Regression(sl.datasets.growth(), "y"), "exhaustive", "bic")  # Loads the kernel
    work.now = 0.0
    result, peak = peak_megabytes(lambda: sl.select(problem, search, RULES[name], **settings))
    assert work.now < 0.5 and result.size >= 1
    assert peak < (160 if name == "kfold" else 95)  # A mask for each term would alone take 95
    assert peak_megabytes(lambda: (repr(result), result.report()))[1] < 95


def test_thousands_of_ties_take_little_memory():
    x = np.random.default_rng(0).normal(size=(30, 10_000))
    problem = sl.Regression(x, 2 * x[:, 7] + 1)
    result, peak = peak_megabytes(lambda: sl.select(problem, "forward", "bic", max_size=3, top=2))
    assert list(result.ranking["terms"]) == [("x7",), ("x0", "x7")] and peak < 30


def test_a_slow_criterion_is_stopped_within_a_step(work):
    def slow(fits):
        work.now += 0.002 * len(fits.sse)
        return sl.bic(fits)

    result = sl.select(wide(2000), "forward", slow, max_size=5, time_limit=0.5)
    assert work.now < 0.75 and result.size == 1


def test_a_step_that_would_overrun_is_not_begun(monkeypatch, work):
    problem = wide(800, rows=900)
    monkeypatch.setattr(kernel_worker, "run", None)
    result = sl.select(problem, "exhaustive", "bic", time_limit=0.02)
    assert {"x0", "x1", "x2"} <= set(result.terms) and -np.inf < result.bound < result.score


def test_the_fit_of_a_huge_model_is_given_up(monkeypatch, work):
    def slow(*args):
        work.now += 1
        return fit(*args)

    problem, fit = wide(40, rows=100), sweep.fit_columns
    monkeypatch.setattr(sweep, "fit_columns", slow)
    assert sl.select(problem, "backward", "press", time_limit=0.5).size == 0
    assert sl.select(problem, "backward", "press", start=problem.terms, time_limit=0.5).size == 40


def test_many_dependent_columns_are_fitted_in_blocks():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 200)), rng.normal(size=300)
    x[:, 100:150] = x[:, :100] @ rng.normal(size=(100, 50))
    problem, ones = sl.Regression(x, y), np.c_[np.ones(300), x]
    (sse,), (rank,) = problem.measure(np.ones((1, 200), bool))
    assert rank == 150
    assert sse == pytest.approx(np.sum((y - ones @ np.linalg.lstsq(ones, y)[0]) ** 2), rel=1e-11)


def test_a_long_record_is_ranked_in_order():
    score = prepare(tangled(13, 0), "bic")
    scored = score.many(np.arange(2**13)[:, None] >> np.arange(13) & 1 == 1)
    assert [entry.score for entry in score.leaders(2**13)] == sorted(scored.scores)


def arrays_in(value, seen):
    """Every array that attributes and containers lead to."""
    if isinstance(value, np.ndarray):
        yield value
    elif id(value) not in seen:
        seen[id(value)] = value
        if type(value).__module__.startswith("selectlit.") and hasattr(value, "__dict__"):
            value = vars(value)
        if isinstance(value, tuple | list | dict):
            for part in value.values() if isinstance(value, dict) else value:
                yield from arrays_in(part, seen)


@pytest.mark.parametrize(
    "route", [copy.copy, copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))]
)
@pytest.mark.parametrize("search", ["exchange", "exhaustive"])
@pytest.mark.parametrize("rule", ["bic", "press"])
def test_a_result_cannot_be_changed_through_its_arrays(route, search, rule):
    data = sl.datasets.diabetes().assign(w=2.0)
    formula = "progression ~ poly(age, 2) + scale(bmi) + C(sex) * ltg"
    problem = sl.Regression.from_formula(formula, data, weights="w")
    result = route(sl.select(problem, search, rule, top=3))
    found = list(arrays_in(result, {}))
    assert len(found) > 20 and not any(array.flags.writeable for array in found)


@pytest.mark.parametrize("floor", [None, "itself"])
@pytest.mark.parametrize("search", ["exchange", "exhaustive"])
def test_a_criterion_cannot_change_a_result(search, floor):
    def meddling(fits):
        scores = sl.bic(fits)
        for array in (fits.sse, fits.p, *([] if floor else [fits.masks])):
            if fits.batch is not None and array.flags.writeable:
                array[...] = 1
        return scores

    problem = tangled(8, 0)
    result = sl.select(problem, search, sl.criterion(floor=floor)(meddling), top=3)
    pd.testing.assert_frame_equal(result.ranking, sl.select(problem, search, "bic", top=3).ranking)


def test_the_users_own_arrays_stay_writable():
    x, y = np.random.default_rng(0).normal(size=(300_000, 8)), np.arange(300_000.0)
    sl.select(sl.Regression(x, y), "forward", "bic")
    assert x.flags.writeable and y.flags.writeable


@pytest.mark.parametrize("rule", [sl.bic, sl.criterion(floor=sl.bic.score)(sl.bic.score)])
@pytest.mark.parametrize(("time_limit", "alone", "runs"), [(4, 99, 1), (600, 99, 0), (600, 0, 1)])
def test_the_head_start_waits_only_if_time_is_ample(monkeypatch, rule, time_limit, alone, runs):
    scouted = Mock(wraps=head_start._scouted)
    monkeypatch.setattr(head_start, "_scouted", scouted)
    monkeypatch.setattr(workers, "ALONE", alone)
    problem = sl.Regression(sl.datasets.growth(), "y")
    sl.select(problem, "exhaustive", rule, start=problem.terms[:3], time_limit=time_limit)
    assert scouted.call_count == runs
