"""The family written out in CONTRIBUTING.md gets everything, with no edit elsewhere."""

import re
from functools import cache
from itertools import combinations

import numpy as np
import pytest
from notebooks import ROOT
from numpy.testing import assert_allclose
from oracle import random_case
from sklearn.linear_model import QuantileRegressor

import selectlit as sl

TEXT = (ROOT / "CONTRIBUTING.md").read_text(encoding="utf-8").partition("## Adding a family")[2]
CODE = re.search(r"```python\n(.*?)```", TEXT, re.S)[1]
DATA = sl.datasets.simulate(n=60, p=5, correlation=0.6, seed=3)
MODELS = [terms for size in range(6) for terms in combinations(DATA.columns[:-1], size)]


@pytest.fixture(scope="module")
def problem():
    exec(CODE, {})
    return sl.Regression(DATA, "y", family="median")


def deviation(terms, train=DATA, test=DATA):
    x, new = (rows[[*terms]].assign(zero=0.0) for rows in (train, test))
    return (test.y - QuantileRegressor(alpha=0).fit(x, train.y).predict(new)).abs().sum()


@cache
def bic(terms):
    return 120 * np.log(deviation(terms) / 60) + len(terms) * np.log(60)


@pytest.mark.parametrize("search", ["forward", "backward", "stepwise", "exchange", "exhaustive"])
def test_every_search(problem, search):
    result = sl.select(problem, search, "bic")
    assert result.terms == min(MODELS, key=bic) and result.proven == (search == "exhaustive")
    assert_allclose(result.score, bic(result.terms))
    assert_allclose((DATA.y - result.predict(DATA)).abs().sum(), deviation(result.terms))
    assert_allclose(result.why_not(["x4"]).gap, bic(("x4",)) - result.score)
    assert_allclose(result.path.deviation, list(map(deviation, result.path.terms)))


def test_exact_search_prunes(problem, monkeypatch):
    wide = sl.Regression(sl.datasets.simulate(n=80, p=12, coef=(2, 2, 2)), "y", family="median")
    fits, estimate = [], type(wide).estimate
    monkeypatch.setattr(type(wide), "estimate", lambda *a: fits.append(1) or estimate(*a))
    assert sl.select(wide, "exhaustive", "bic").proven and len(fits) < 2**12 / 10
    ranking = sl.select(problem, "exhaustive", "bic", top=5).ranking
    assert list(ranking.terms) == sorted(MODELS, key=bic)[:5]


@pytest.mark.parametrize("seed", range(20))
def test_the_general_search_equals_brute_force(take_route, seed):
    take_route("general")
    case = random_case(seed, dependent=seed % 2)
    problem = sl.Regression(case.X, case.y, case.weights, case.needs)
    cap = None if seed % 3 else 4
    ranking = sl.select(problem, "exhaustive", "aic", top=5, max_size=cap).ranking
    assert list(ranking.terms) == [terms for terms, _ in case.ranking("aic", max_size=cap)[:5]]
    take_route("numpy")
    expected = sl.best_subsets(problem, top=2)
    take_route("general")
    assert list(sl.best_subsets(problem, top=2).terms) == list(expected.terms)


def test_what_is_said_is_true(problem):
    results = [sl.select(problem, "forward", rule) for rule in ("bic", sl.kfold(3))]
    results += [sl.assess(problem, "forward", "bic", cv=3), sl.posterior(problem)]
    for result in results:
        assert "least absolute deviations" in result.report()
        assert not re.search(r"SSE|\bm?sse\b|square", result.report() + repr(result))
    assert "deviation" in sl.model_table(results[:2]).index


def test_held_out_loss(problem):
    labels = np.arange(60) % 3

    def held_out(terms):
        return sum(deviation(terms, DATA[labels != f], DATA[labels == f]) for f in range(3))

    result = sl.select(problem, "exhaustive", sl.kfold(labels))
    assert result.proven and result.terms == min(MODELS, key=held_out)
    errors = sl.assess(problem, "forward", "bic", cv=labels).errors
    assert_allclose(errors.deviation["full model"], held_out(problem.terms) / 60)


def test_held_out_loss_is_drawn_under_its_own_name(problem):
    check = sl.assess(problem, "forward", "bic", cv=3)
    ax = sl.plots.honest_error(check)
    assert "deviation" in ax.get_xlabel()
    assert ax.lines[-1].get_xdata()[0] == check.errors.deviation["reselected"]


def test_bic_weights(problem):
    weights = np.exp(-np.array(list(map(bic, MODELS))) / 2)
    held = np.array([[term in model for term in problem.terms] for model in MODELS])
    assert_allclose(sl.posterior(problem, "bic").inclusion, weights @ held / weights.sum())


@pytest.mark.parametrize(
    "call",
    [
        lambda p: sl.select(p, "exhaustive", "cp"),
        lambda p: sl.select(p, "forward", "adj_r2"),
        lambda p: sl.best_subsets(p, "pc"),
        lambda p: sl.select(p, "forward", "press"),
        lambda p: sl.select(p, "forward", sl.f_to_enter()),
        lambda p: sl.select(p, "forward", "bic").to_statsmodels(),
        lambda p: sl.posterior(p, "g"),
        lambda p: sl.posterior(p).coef,
        lambda p: sl.compare_nested([], ["x0"], p),
        lambda p: sl.select_then_test(p, "forward", "bic"),
    ],
)
def test_what_needs_least_squares_says_so(problem, call):
    with pytest.raises(ValueError, match="least absolute deviations"):
        call(problem)
