"""Time limits, interruption, threads and refusals of exact search."""

import subprocess
import sys
import threading
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest

import selectlit as sl
from selectlit.engine.base import progress, timer
from selectlit.engine.base.compiling import KernelLoader, can_compile
from selectlit.engine.exact import kernel_worker, solver, workers
from selectlit.engine.exact.solver import solve
from selectlit.engine.results.select import prepare
from selectlit.engine.validation import exact_search


@pytest.fixture(scope="module")
def growth():
    return sl.Regression(sl.datasets.growth(), "y")


@pytest.fixture
def short_slices(monkeypatch):
    monkeypatch.setattr(kernel_worker, "SLICE", 5e4)
    monkeypatch.setattr(workers, "ALONE", 0.0)


def tick(monkeypatch):
    """Each look at the clock takes a second, so a time limit counts slices."""
    clock = SimpleNamespace(monotonic=count().__next__)
    for module in (timer, workers):
        monkeypatch.setattr(module, "time", clock)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("ticks", [0, 10, 25, 40])
def test_the_bound_at_a_time_limit_is_valid(monkeypatch, growth, short_slices, ticks, threads):
    optimum = sl.select(growth, "exhaustive", "bic")
    tick(monkeypatch)
    # The best 200 take far more slices than this, however the threads happen to be scheduled.
    result = sl.select(growth, "exhaustive", "bic", top=200, threads=threads, time_limit=ticks)
    assert not result.proven and "time limit" in result.report()
    assert -np.inf < result.proof.bound <= optimum.score <= result.score


@pytest.mark.parametrize("rule", ["bic", "press"])
def test_effort_is_counted_and_not_timed(monkeypatch, growth, rule):
    def run():
        score = prepare(growth, rule, top=100, threads=2, effort=0.1, each_size=True)

        solve(score)
        return score.proof, score.timer.spent, [entry.score for entry in score.best()]

    proof, spent, scores = first = run()
    assert not proof.proven and 0.1 < spent < 0.2 and -np.inf < proof.bound <= min(scores)
    assert proof.bound <= sl.select(growth, "exchange", rule).score
    tick(monkeypatch)
    assert run() == first


def test_no_time_at_all_still_gives_a_model_and_a_bound(growth):
    result = sl.select(growth, "exhaustive", "bic", time_limit=0)
    assert not result.proven
    assert result.proof.bound < result.score <= sl.select(growth, "forward", "bic").score
    assert not sl.best_subsets(growth, time_limit=0)["proven"].any()


def test_time_limits_without_the_kernel():
    rng = np.random.default_rng(0)
    problem = sl.Regression(rng.normal(size=(50, 18)), rng.normal(size=50))
    pruned = sl.select(problem, "exhaustive", "aic", top=5000, time_limit=0)
    assert not pruned.proven
    assert -np.inf < pruned.proof.bound <= sl.select(problem, "exhaustive", "aic").score
    listed = sl.select(problem, "exhaustive", lambda fits: fits.sse, time_limit=0)
    assert not listed.proven and listed.proof.bound == -np.inf


def test_threads_give_the_same_answer_to_the_last_bit(growth, short_slices):
    one, *others = (sl.select(growth, "exhaustive", "aic", top=10, threads=t) for t in (1, 2, 5))
    assert all(other.ranking.equals(one.ranking) for other in others)


def test_progress_rises_to_one(monkeypatch, take_route, growth, short_slices):
    shown = []

    def show(bar, done, note=""):
        if bar.due < np.inf:
            shown.append(done)

    take_route("kernel")
    monkeypatch.setattr(progress.Progress, "show", show)
    sl.select(growth, "exhaustive", "bic", top=10, threads=1)
    assert len(shown) > 10 and (np.diff(shown) > -1e-12).all() and shown[-1] == 1


def test_an_interrupt_leaves_no_thread_searching(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(170, 150))  # Far too hard to finish
    before, calls = set(threading.enumerate()), count()

    def show(*_):
        if next(calls) == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(progress.Progress, "show", show)
    with pytest.raises(KeyboardInterrupt):
        sl.best_subsets(sl.Regression(x, rng.normal(size=170)), threads=2)
    for thread in set(threading.enumerate()) - before:
        thread.join(20)
        assert not thread.is_alive()


def test_a_huge_enumeration_is_refused():
    x = np.random.default_rng(0).normal(size=(100, 61))
    with pytest.raises(ValueError, match=r"2\^60 models.*no floor.*max_size"):
        sl.select(sl.Regression(x[:, 1:], x[:, 0]), "exhaustive", lambda fits: fits.sse)


def test_twenty_terms_do_not_load_the_compiler():
    code = """
import sys, numpy as np, selectlit as sl
x = np.random.default_rng(0).normal(size=(50, 21))
assert sl.select(sl.Regression(x[:, 1:], x[:, 0]), "exhaustive", "bic").proven
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_many_small_searches_request_the_kernel_but_do_not_wait_for_it(monkeypatch):
    timers, problem = [], sl.Regression(sl.datasets.diabetes(), "progression")
    monkeypatch.setattr(KernelLoader, "try_load", lambda _, arguments, timer: timers.append(timer))
    monkeypatch.setattr(solver.LOADER, "fallback_seconds", 0.0)
    monkeypatch.setattr(solver.time, "thread_time", count().__next__)
    sl.select(problem, "exhaustive", "bic")
    assert not timers
    sl.select(problem, "exhaustive", "bic")
    assert [can_compile(timer) for timer in timers] == [False]


@pytest.mark.parametrize("time_limit", [None, 60])
@pytest.mark.parametrize(
    ("family", "rule"),
    [("gaussian", "aic"), ("gaussian", "press"), ("gaussian", sl.kfold(5)), ("binomial", "aic")],
)
def test_all_that_only_a_long_search_does_leaves_its_answer(
    family, rule, time_limit, monkeypatch, short_slices, take_route
):
    data = sl.datasets.simulate(n=120, p=13, coef=[0.3] * 6, correlation=0.6)
    data["y"] = data.y > 0 if family == "binomial" else data.y
    problem = sl.Regression(data, "y", family=family)
    every = prepare(problem, rule).fit(np.arange(2**13)[:, None] >> np.arange(13) & 1 == 1)
    walks, wander = [], workers.wander
    monkeypatch.setattr(workers, "wander", lambda *given: walks.append(wander(*given)))
    monkeypatch.setattr(workers, "FIRST_WANDER", 1e-9)
    monkeypatch.setattr(workers.Tree, "alone", lambda tree: True)
    monkeypatch.setattr(exact_search, "slices", lambda tree, until: iter(()))
    take_route("cuts")
    result = sl.select(problem, "exhaustive", rule, top=3, threads=2, time_limit=time_limit)
    assert walks and result.proven
    np.testing.assert_allclose(result.ranking.score, np.sort(every.scores)[:3], rtol=1e-8)
