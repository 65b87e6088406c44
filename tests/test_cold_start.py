"""With no kernel cached, a time limit holds and the result is valid. Nothing here is timed."""

import itertools

import numpy as np
import pytest

import selectlit as sl
from selectlit.engine.base.compiling import KernelLoader, get_signature
from selectlit.engine.bayes import chains
from selectlit.engine.exact import solver
from selectlit.engine.glm import routes
from selectlit.engine.validation import exact_search
from selectlit.interface.precompile import get_kernel_calls


@pytest.fixture
def cold_cache(monkeypatch):
    """No kernel ever becomes available, and compiling one in the foreground fails the test."""
    monkeypatch.setattr(KernelLoader, "is_loaded", False)
    monkeypatch.setattr(KernelLoader, "try_load", lambda *_: False)
    for name in ("load", "__call__"):
        monkeypatch.setattr(KernelLoader, name, lambda *_: pytest.fail("Compiled in foreground."))


def make_problem(row_count, column_count, family="gaussian"):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(row_count, column_count)) + rng.normal(size=(row_count, 1))
    y = x[:, :5].sum(axis=1) + 4 * rng.normal(size=row_count)
    return sl.Regression(x, y if family == "gaussian" else 1.0 * (y > 0), family=family)


@pytest.mark.parametrize(
    ("shape", "family", "criterion"),
    [
        ((150, 60), "gaussian", "aic"),  # In lockstep
        ((150, 90), "gaussian", "aic"),  # Interpreted
        ((400, 330), "gaussian", "bic"),  # No fallback
        ((150, 50), "gaussian", "press"),
        ((150, 50), "gaussian", sl.kfold(5)),
        ((300, 40), "binomial", "aic"),
        ((800, 170), "binomial", "bic"),  # No fallback
    ],
)
def test_a_search_ends_at_its_time_limit(cold_cache, shape, family, criterion):
    problem = make_problem(*shape, family)
    result = sl.select(problem, "exhaustive", criterion, time_limit=0.3)
    greedy = sl.select(problem, "forward", criterion, max_size=8)
    assert not result.proven and "time limit" in result.report()
    assert -np.inf < result.bound < min(result.score, greedy.score)


@pytest.mark.parametrize("has_rules", [False, True])
def test_the_bound_of_an_interrupted_fallback_is_valid(cold_cache, has_rules):
    data = sl.datasets.simulate(n=60, p=22, correlation=0.5)
    problem = sl.Regression(data, "y", needs={"x1": "x0"} if has_rules else None)
    optimum = sl.select(problem, "exhaustive", "aic", time_limit=100)
    result = sl.select(problem, "exhaustive", "aic", top=50, time_limit=0)
    assert optimum.proven and not result.proven
    assert result.bound <= optimum.score <= result.score + 1e-9


@pytest.mark.parametrize("family", ["binomial", "poisson"])
@pytest.mark.parametrize("poll_count", [1, 3, 10**9])
def test_a_likelihood_is_searched_while_its_kernel_compiles(monkeypatch, family, poll_count):
    problem, polls = make_problem(200, 14, "binomial"), itertools.count()
    problem = sl.Regression(problem.sample.x, problem.sample.y, family=family)
    expected = sl.select(problem, "exhaustive", "aic", top=4)
    monkeypatch.setattr(KernelLoader, "is_loaded", False)
    monkeypatch.setattr(KernelLoader, "try_load", lambda *_: next(polls) >= poll_count)
    found = sl.select(problem, "exhaustive", "aic", top=4)
    assert found.proven and next(polls) > 1
    assert found.ranking.equals(expected.ranking)


def test_the_fallback_sampler_agrees_with_enumeration(cold_cache):
    problem = make_problem(60, 8)
    exact = sl.posterior(problem, method="enumeration")
    found = sl.posterior(problem, method="mcmc", sweeps=60, time_limit=100)
    assert found.proven and not found.cut_short
    assert (abs(found.inclusion - exact.inclusion) <= 4 * found.inclusion_error + 1e-3).all()


@pytest.mark.parametrize("time_limit", [0, 0.5])
def test_a_first_mcmc_run_says_that_it_was_cut_short(cold_cache, time_limit):
    found = sl.posterior(make_problem(150, 90), time_limit=time_limit)
    assert found.cut_short and not found.converged and "time limit" in found.report()
    assert found.inclusion.between(0, 1).all()


def test_mcmc_restarts_when_its_kernel_is_loaded(monkeypatch):
    problem, polls = make_problem(60, 8), itertools.count()
    expected = sl.posterior(problem, method="mcmc", sweeps=20, time_limit=100)
    monkeypatch.setattr(KernelLoader, "is_loaded", False)
    monkeypatch.setitem(vars(chains.advance), "try_load", lambda *_: next(polls) >= 5)
    found = sl.posterior(problem, method="mcmc", sweeps=20, time_limit=100)
    assert next(polls) == 6 and found.chain_inclusion.equals(expected.chain_inclusion)


def test_real_searches_use_the_signatures_of_the_compile_command(monkeypatch):
    monkeypatch.setattr(exact_search, "INTERPRETER_SECONDS", 0.0)
    monkeypatch.setattr(solver, "SMALL", 0)
    monkeypatch.setattr(routes, "is_small", lambda *_: False)
    data, calls = sl.datasets.penguins(), get_kernel_calls()
    formula = "bill_depth_mm ~ species * sex + flipper_length_mm"
    problem = sl.Regression.from_formula(formula, data, weights="bill_length_mm")
    for criterion in ("bic", "press", sl.kfold(3)):
        sl.select(problem, "exhaustive", criterion)
    sl.posterior(problem, method="mcmc", sweeps=5)
    counts = sl.Regression.from_formula("body_mass_g ~ species + sex", data, family="poisson")
    sl.select(counts, "exhaustive", "bic")
    loaders = [loader for loader, _ in calls.values()]
    assert {solver.LOADER, routes.LOADER, exact_search.LOADER, chains.advance} == set(loaders)
    for loader, arguments in calls.values():
        assert loader.dispatcher.signatures == [get_signature(arguments)]
