"""MCMC on posteriors with separated modes, against enumeration."""

import itertools
import time
from functools import partial

import numpy as np
import pandas as pd
import pytest

import selectlit as sl
from selectlit.engine.bayes import chains, modes


def parts(rng, total, k, spread=30):
    """`k` large columns that add up to `total`. No fewer of them say anything about it."""
    z = spread * rng.normal(size=(len(total), k))
    return z - z.mean(axis=1, keepdims=True) + total[:, None] / k


KINDS = ["rivals", "three rivals", "two pairs of rivals", "or nothing", "factor", "needs", "copies"]


def multimodal(seed):
    """Columns, a response, rules and settings whose posterior has modes with valleys between."""
    rng, kind, n = np.random.default_rng([seed, 10]), KINDS[seed % len(KINDS)], 200
    signal, other, noise = rng.normal(size=(3, n))
    k, needs, extra = int(rng.integers(3, 6)), {}, {}
    if kind == "three rivals":
        groups = [parts(rng, signal, size) for size in (k, k, k + 1)]
    elif kind == "two pairs of rivals":
        groups = [parts(rng, total, 3) for total in (signal, signal, other, other)]
        signal = signal + other
    elif kind == "or nothing":  # The group barely pays its price
        groups, signal = [parts(rng, signal, k + 2)], 0.09 * (k + 2) ** 0.5 * signal
    elif kind == "factor":
        extra["g"] = pd.Categorical(levels := rng.integers(k + 1, size=n))
        signal = np.linspace(-1.5, 1.5, k + 1)[levels]
        groups = [parts(rng, signal, k), parts(rng, signal, 2)]
    elif kind == "needs":  # One column does the work of the group, but needs useless ones
        groups = [np.c_[rng.normal(size=(n, k - 1)), signal], parts(rng, signal, k)]
        needs = {f"x{j + 1}": f"x{j}" for j in range(k - 1)}
    else:
        groups = [parts(rng, signal, size) for size in (k + 1, k + 1 + rng.integers(2))]
        if kind == "copies":
            extra["copy"] = 2 * groups[0][:, 0]
    x = np.hstack(groups)
    X = pd.DataFrame(np.c_[x, rng.normal(size=(n, 18 - x.shape[1]))]).add_prefix("x")
    model_priors = ["uniform", "beta_binomial", sl.bernoulli(0.1), sl.bernoulli(0.7)]
    settings = {
        "prior": ["bic", "g", "benchmark"][rng.integers(3)],
        "model_prior": model_priors[rng.integers(4)],
        "include": [[], ["x17"], ["x0"]][rng.integers(3)],
        "max_size": [None, k + 3][rng.integers(2)],
    }
    return X.assign(**extra), signal + 0.5 * noise, needs, settings


@pytest.mark.parametrize("seed", range(21))
def test_chains_agree_with_enumeration_in_any_column_order(seed):
    X, y, needs, settings = multimodal(seed)
    exact = sl.posterior(sl.Regression(X, y, needs=needs), **settings, method="enumeration")
    for order in (X.columns[::-1], np.random.default_rng(seed).permutation(X.columns)):
        problem = sl.Regression(X[order], y, needs=needs)
        found = sl.posterior(problem, **settings, method="mcmc", tolerance=0.008)
        gaps = (found.inclusion - exact.inclusion).abs()[order]
        assert found.converged and found.proven
        assert (gaps <= 5 * found.inclusion_error + 0.002).all()
        best = exact.ranking.iloc[0]
        assert found.probability(found.ranking.terms[0]) == pytest.approx(best.probability, rel=0.1)


def two_groups():
    rng = np.random.default_rng(1)
    signal = rng.normal(size=200)
    X = np.c_[parts(rng, signal, 10), parts(rng, signal, 12), rng.normal(size=(200, 8))]
    return X, signal + 0.5 * rng.normal(size=200)


@pytest.mark.parametrize("step", [1, -1])
def test_the_lighter_of_two_large_groups_does_not_win(step):
    X, y = two_groups()
    found = sl.posterior(sl.Regression(X[:, ::step], y))
    assert found.method == "mcmc" and found.converged and found.proven
    assert found.inclusion.iloc[::step].iloc[:10].min() > 0.97
    assert "missing" not in repr(found) + found.report()


def test_a_triple_among_hundreds_is_found_and_the_lack_of_proof_is_told():
    rng = np.random.default_rng(0)
    signal = rng.normal(size=100)
    X = np.c_[rng.normal(size=(100, 297)), parts(rng, signal, 3, 100)]
    problem = sl.Regression(X, signal + 0.5 * rng.normal(size=100))
    found = sl.posterior(problem, max_size=5, model_prior="beta_binomial")
    assert found.converged and found.inclusion.iloc[-3:].min() > 0.99 and not found.proven
    for text in (repr(found), found.report(), found._repr_html_()):
        assert "a mode may be missing" in text


def test_chains_that_agree_are_not_converged_if_a_known_model_contradicts_them(monkeypatch):
    def blinkered(weigh, *_):
        seen = modes.survey(weigh)
        return seen._replace(peaks=seen.peaks[1:2])

    monkeypatch.setattr(chains, "survey", blinkered)
    monkeypatch.setattr(chains, "SCOUTS", 0)
    monkeypatch.setattr(chains, "WORK", 2**29)
    with pytest.warns(UserWarning, match="contradicts"):
        found = sl.posterior(sl.Regression(*two_groups()))
    assert found.inclusion_error.max() <= found.tolerance and found.inclusion.x0 < 0.5
    assert not found.converged and "not converged" in found.report()


def test_an_unfinished_search_gives_the_same_answer_however_slow_the_computer(monkeypatch):
    monkeypatch.setattr(modes, "EFFORT", 0.05)
    problem = sl.Regression(sl.datasets.simulate(n=100, p=150), "y")
    quick = sl.posterior(problem, max_size=8, sweeps=20)
    hours = itertools.count(step=3600.0)
    monkeypatch.setattr(time, "monotonic", lambda: next(hours))
    slow = sl.posterior(problem, max_size=8, sweeps=20)
    assert not quick.proven and slow.inclusion.equals(quick.inclusion)


@pytest.mark.parametrize("seed", range(len(KINDS)))
@pytest.mark.parametrize("route", ["numpy", "lockstep"])
def test_a_seed_gives_the_same_answer_before_the_search_is_compiled(
    seed, route, monkeypatch, take_route
):
    X, y, needs, settings = multimodal(seed)
    run = partial(
        sl.posterior, sl.Regression(X, y, needs=needs), **settings, method="mcmc", sweeps=20
    )
    monkeypatch.setattr(modes, "kernel_is_loaded", lambda: True)
    compiled = run()
    take_route(route)
    monkeypatch.setattr(modes, "kernel_is_loaded", lambda: False)
    monkeypatch.setattr(modes, "KERNEL", "is not to be used")
    for clock in ("monotonic", "thread_time"):
        monkeypatch.setattr(time, clock, lambda: 0.0)
    assert run().chain_inclusion.equals(compiled.chain_inclusion)
