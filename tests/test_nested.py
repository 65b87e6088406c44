"""Nested pairs, Leamer's factor and implied thresholds."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracle import CRITERIA, Fit, random_case
from scipy import stats

import selectlit as sl


def test_f_is_below_the_threshold_exactly_when_the_criterion_keeps_the_smaller_model():
    rng, count = np.random.default_rng(0), 5000
    q = rng.integers(1, 6, count)
    k = q + rng.integers(1, 12, count)
    n = k + np.ceil(10 ** rng.uniform(-0.3, 5, count)).astype(int)
    urss, f = 10 ** rng.uniform(-8, 8, count), rng.exponential(4, count)
    rrss = urss * (1 + f * q / (n - k))
    for name, score in CRITERIA.items():
        keeps = []
        for small, large, rows, coefficients, added in zip(rrss, urss, n, k.tolist(), q.tolist()):
            case = type("Case", (), {"width": 30, "variance": large / (rows - coefficients)})
            old, new = (
                score(Fit(case, (), sse, size - 1, rows, size))
                for sse, size in ((small, coefficients - added), (large, coefficients))
            )
            keeps.append(old <= new)
        assert 0.1 < np.mean(keeps) < 0.95
        assert ((f < sl.implied_f(name, n, k, q, candidates=30)) == keeps).all(), name


@pytest.mark.parametrize("seed", range(12))
def test_comparisons_agree_with_statsmodels_and_with_their_own_thresholds(seed):
    case = random_case(seed)
    problem, terms = sl.Regression(case.X, case.y, case.weights), list(case.X)
    small, large = terms[: seed % 4], terms[: 4 + seed % 3]
    found = sl.compare_nested(small, large, problem, errors="classical")
    weights = 1 if case.weights is None else case.weights
    old, new = (sm.WLS(case.y, case.design(model), weights).fit() for model in (small, large))
    np.testing.assert_allclose([found.f, found.p_value, found.q], new.compare_f_test(old))
    changes = found.table.change[["BIC*", "AIC*"]]
    np.testing.assert_allclose(changes, [new.bic - old.bic, new.aic - old.aic])
    assert ((found.f < found.table.threshold) == (found.table.keeps == "smaller")).all()


def test_f_tests_agree_with_r(each_reference):
    test = each_reference["anova"]
    found = sl.compare_nested(
        test["small"], test["large"], each_reference.problem, errors="classical"
    )
    assert (found.q, found.n - found.k) == (test["df_num"], test["df_den"])
    np.testing.assert_allclose([found.f, found.p_value], [test["f"], test["p_value"]], rtol=1e-8)


@pytest.fixture
def data():
    return sl.datasets.simulate(n=30, p=4)


def test_results_and_problems_can_be_compared(data):
    problem = sl.Regression(data, "y")
    expected = sl.compare_nested(["x0"], problem.terms, problem).f
    chosen = pickle.loads(pickle.dumps(sl.select(problem, "forward", "bic", max_size=1)))
    for smaller in (chosen, sl.Regression(data[["x0"]].to_numpy() * 3, data.y.to_numpy())):
        assert sl.compare_nested(smaller, problem).f == pytest.approx(expected)
    assert sl.compare_nested(sl.Regression.from_formula("y ~ 1 + x0", data), problem).q == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: sl.Regression(d[["x0"]][1:], d.y[1:]), "same rows"),
        (lambda d: sl.Regression(d[["x0"]], d.y * 2), "rows and response"),
        (lambda d: sl.Regression(d[["x0"]], d.y, np.arange(1, 31)), "weights"),
        (lambda d: sl.Regression(d[["x0"]] ** 2, d.y), "not nested"),
        (lambda d: sl.Regression(d[["x1", "x0"]], d.y), "same columns"),
        (lambda d: sl.Regression(d, "y"), "smaller model first"),
        (lambda d: sl.datasets.eight_models(), "different tables"),
        (lambda d: ["x0"], "need a problem"),
    ],
)
def test_pairs_that_cannot_be_compared_are_refused(data, change, message):
    with pytest.raises(ValueError, match=message):
        sl.compare_nested(change(data), sl.Regression(data[["x0", "x1"]], data.y))


def test_dependent_columns_count_by_rank_and_perfect_fits_give_no_nan(data):
    X = data[["x0", "x1", "x2"]].assign(copy=2 * data.x1)
    problem = sl.Regression(X, data.x0 + data.x1)
    found = sl.compare_nested(["x0"], ["x0", "x1", "copy"], problem)
    assert (found.q, found.f, found.p_value, found.urss) == (1, math.inf, 0, 0)
    assert set(found.table.keeps) == {"larger"}
    both = sl.compare_nested(["x0", "x1"], problem, problem)
    assert (both.f, both.p_value) == (0, 1) and set(both.table.keeps) == {"smaller"}
    assert pd.concat([found.table, both.table]).notna().all(axis=None)


def test_a_cross_validated_criterion_has_a_verdict_and_no_threshold(data):
    problem = sl.Regression(data, "y")
    row = sl.compare_nested(["x0"], ["x0", "x1"], problem, sl.press).table.iloc[0]
    fits = (sm.OLS(data.y, sm.add_constant(data[terms])).fit() for terms in (["x0"], ["x0", "x1"]))
    old, new = (fit.get_influence().ess_press for fit in fits)
    assert row.change == pytest.approx(new - old) and math.isnan(row.threshold)
    with pytest.raises(ValueError, match="more than SSE and size"):
        sl.implied_f(sl.kfold(5), 40, 4)


def test_ten_million_rows():
    n = 10**7
    assert sl.bayes_factor(2, 1, n, log=True) == pytest.approx((n * math.log(2) - math.log(n)) / 2)
    assert sl.bayes_factor(1 + 2e-6, 1, n) == pytest.approx(math.exp(10) / n**0.5, rel=1e-4)
    assert sl.posterior_odds(2, 1, n) == math.inf
    assert sl.implied_f("bic", n, 4) == pytest.approx((n - 4) * math.expm1(math.log(n) / n), 1e-8)


def test_a_users_criterion_may_take_n_as_one_number():
    def mine(fits):
        return fits.n * np.log(fits.sse) + fits.p * math.log(fits.n)

    n, q = np.array([[20], [400]]), [1, 2, 3]
    np.testing.assert_allclose(sl.implied_f(mine, n, 5, q), sl.implied_f("bic", n, 5, q))


def test_a_model_that_cannot_win_has_an_infinite_threshold():
    assert np.isinf(sl.implied_f("aicc", [5, 6, 7], 4)).tolist() == [True, True, False]
    assert sl.compare_sse(60, 1, n=5, k=4).table.keeps["AICc"] == "smaller"


@pytest.mark.parametrize("search", ["forward", "backward", "stepwise"])
def test_paths_show_the_classical_thresholds(search):
    problem = sl.Regression(sl.datasets.diabetes(), "progression")
    path = sl.select(problem, search, sl.alpha_to_enter(0.1)).path
    k, moves = np.maximum(path["size"], path["size"].shift())[1:] + 1, path[1:]
    np.testing.assert_allclose(moves.threshold, stats.f.isf(0.1, 1, problem.n - k), rtol=1e-8)
    assert len(moves) > 2 and ((moves.f > moves.threshold) == (moves.action == "add")).all()


def test_f_to_enter_one_is_adjusted_r2_under_exact_search():
    problem = sl.Regression(sl.datasets.diabetes(), "progression")
    ours, theirs = (
        sl.select(problem, "exhaustive", c, top=5) for c in (sl.f_to_enter(1), "adj_r2")
    )
    assert list(pickle.loads(pickle.dumps(ours)).ranking.terms) == list(theirs.ranking.terms)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sl.bayes_factor(55, 60, 40), "smaller model's SSE first"),
        (lambda: sl.bayes_factor(60, np.nan, 40), "urss"),
        (lambda: sl.posterior_odds(60, 55, 40, prior_odds=-1), "prior_odds"),
        (lambda: sl.implied_f("bic", 4, 4), "n must exceed k"),
        (lambda: sl.implied_f("bic", 40, 2, 3), "q cannot exceed k"),
        (lambda: sl.implied_f("ebic", 40, 4), "candidates="),
        (lambda: sl.implied_f(sl.cp(variance=2), 40, 4), "urss="),
        (lambda: sl.compare_sse(60, 55, 40, 4, q=0), "q must"),
        (lambda: sl.f_to_enter(-1), "f must"),
        (lambda: sl.alpha_to_enter(5), "between 0 and 1"),
    ],
)
def test_bad_numbers_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
