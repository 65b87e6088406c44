"""Checks on a whole selection: honest errors, frequencies and split-sample tests."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracle import Case, random_case

import selectlit as sl


def test_hitters_leave_one_out(reference):
    errors = sl.assess(reference("hitters").problem, "exhaustive", "bic", cv="loo").errors
    assert list(errors.mse.round()[:3]) == [129_803, 107_943, 118_040]


@pytest.mark.parametrize("seed", range(6))
def test_errors_equal_refits_from_the_rows(seed):
    case, labels = random_case(seed, terms=5, n=60), np.arange(60) % 4
    weights = np.ones(60) if case.weights is None else case.weights
    once, sums, choices = case.ranking("aic")[0][0], np.zeros((4, 4)), []
    for fold in range(4):
        test = labels == fold
        train = Case(case.X[~test], case.y[~test], weights[~test], case.needs)
        choices.append(train.ranking("aic")[0][0])
        for j, terms in enumerate([choices[-1], once, tuple(case.X), ()]):
            fit = sm.WLS(train.y, train.design(terms), train.weights).fit()
            sums[fold, j] = (
                weights[test] @ (case.y[test] - fit.predict(case.design(terms)[test])) ** 2
            )
    problem = sl.Regression(case.X, case.y, case.weights, case.needs)
    result = sl.assess(problem, "exhaustive", "aic", cv=labels)
    assert list(result.choices) == choices
    np.testing.assert_allclose(result.errors.mse, sums.sum(axis=0) / 60)
    np.testing.assert_allclose(result.errors.se, (sums / 15).std(axis=0, ddof=1) / 2)
    assert list(result.frequency) == [np.mean([t in c for c in choices]) for t in case.X]


@pytest.mark.parametrize("criterion", ["bic", "cp", "press", sl.kfold(5)], ids=str)
def test_held_out_responses_cannot_change_a_folds_model(criterion):
    data, labels = sl.datasets.simulate(n=80, p=6), np.arange(80) % 4
    before = sl.assess(sl.Regression(data, "y"), "exhaustive", criterion, cv=labels)
    data.loc[labels == 2, "y"] += 30 * data.x5
    after = sl.assess(sl.Regression(data, "y"), "exhaustive", criterion, cv=labels)
    assert after.choices[2] == before.choices[2] and "x5" not in after.choices[2]
    assert all("x5" in after.choices[fold] for fold in (0, 1, 3))


def test_the_future_cannot_change_an_earlier_origin():
    data = sl.datasets.simulate(n=80, p=6)
    before = sl.assess(sl.Regression(data, "y"), "forward", "bic", cv=sl.expanding(40))
    data.loc[70:, "y"] += 30 * data.x5
    after = sl.assess(sl.Regression(data, "y"), "forward", "bic", cv=sl.expanding(40))
    assert after.choices[:31] == before.choices[:31] and after.choices != before.choices
    np.testing.assert_array_equal(
        [f[0] for f in after.losses[:30]], [f[0] for f in before.losses[:30]]
    )


def test_any_number_of_workers_gives_the_same_numbers():
    problem = sl.Regression(sl.datasets.simulate(n=60, p=6), "y")
    inner = sl.kfold(3, groups=np.arange(60) // 3)
    one, two = (sl.assess(problem, "forward", inner, repeats=2, n_jobs=n) for n in (1, 2))
    pd.testing.assert_frame_equal(one.errors, two.errors, check_exact=True)
    one, two = (sl.bootstrap(problem, "forward", inner, 20, n_jobs=n) for n in (1, 2))
    assert one.choices == two.choices != sl.bootstrap(problem, "forward", inner, 20, 1).choices


def test_a_level_that_training_never_saw_is_predicted_without_its_term():
    data = sl.datasets.simulate(n=40, p=3).assign(g=["rare"] + ["a", "b", "c"] * 13)
    problem = sl.Regression.from_formula("y ~ x0 * g", data)
    result = sl.assess(problem, "forward", "bic", cv="loo", include=["x0", "g"], max_size=4)
    rest = data[1:]
    guess = np.polyval(np.polyfit(rest.x0, rest.y, 1), data.x0[0])
    np.testing.assert_allclose(result.losses[0][:3, 0], (data.y[0] - guess) ** 2)
    assert result.stand_ins == (1, 1, 1, 0) and "without that term" in result.report()


def test_wide_data_have_no_full_model():
    problem = sl.Regression(sl.datasets.simulate(n=30, p=50), "y")
    errors = sl.assess(problem, "forward", "ebic", cv=3, max_size=3).errors
    assert list(errors.mse.isna()) == [False, False, True, False]


def test_a_split_keeps_groups_whole_or_follows_time():
    data = sl.datasets.simulate(n=100, p=3).assign(year=np.arange(100)[::-1] // 10 + 2000)
    problem = sl.Regression.from_formula("y ~ x0 + x1 + x2", data)
    grouped = sl.select_then_test(problem, "forward", "bic", groups="year")
    assert list(data.year[grouped.rows].value_counts()) == [10] * 5
    late = sl.select_then_test(problem, "forward", "bic", test="2006", time="year")
    assert set(data.year[late.rows]) == {2006, 2007, 2008, 2009}


def test_a_bootstrap_sample_may_not_be_saturated():
    problem = sl.Regression(sl.datasets.simulate(n=40, p=30), "y")
    with pytest.raises(ValueError, match=r"distinct rows.*max_size"):
        sl.bootstrap(problem, "forward", "bic", draws=5)
    assert max(map(len, sl.bootstrap(problem, "forward", "aic", 20, max_size=5).choices)) == 5


def test_split_tests_are_those_of_the_other_rows():
    data = sl.datasets.simulate(n=200, p=6)
    weights = pd.Series(np.random.default_rng(0).uniform(0.5, 2, 200))
    problem = sl.Regression(data, "y", weights)
    split = sl.select_then_test(problem, "forward", "bic", level=0.9, errors="classical")
    first, second = data.drop(split.rows), data.loc[split.rows]
    chosen = sl.select(sl.Regression(first, "y", weights[first.index]), "forward", "bic")
    assert split.selection.terms == chosen.terms and len(first) == len(second) == 100
    theirs = sm.WLS(second.y, sm.add_constant(second[[*chosen.terms]]), weights[split.rows]).fit()
    expected = [
        theirs.params,
        theirs.bse,
        theirs.tvalues,
        theirs.pvalues,
        *theirs.conf_int(0.1).T.values,
        np.full(4, theirs.df_resid),
    ]
    np.testing.assert_allclose(split.table.T, expected)


def test_a_coefficient_that_the_test_rows_do_not_determine_is_blank():
    data = sl.datasets.simulate(n=60, p=3).assign(g=list("abc") * 10 + list("bc") * 15)
    split = sl.select_then_test(
        sl.Regression(data, "y"), "forward", "bic", test=data.index >= 30, include=["g", "x0"]
    )
    blank = split.table.coefficient.isna()
    assert blank[["Intercept", "g[T.b]", "g[T.c]"]].all() and not blank["x0"]
    assert split.tests.loc["g", "columns"] == 1


@pytest.mark.parametrize("check", [sl.assess, sl.select_then_test, sl.bootstrap])
def test_checks_pickle_escape_and_need_rows(check):
    data = sl.datasets.simulate(n=50, p=3).rename(columns={"x0": "<b>"})
    result = pickle.loads(pickle.dumps(check(sl.Regression(data, "y"), "forward", "bic")))
    assert "&lt;b&gt;" in result._repr_html_() and "<b>" not in result._repr_html_()
    assert result.report().startswith(result.selection.report())
    with pytest.raises(ValueError, match="needs a Regression"):
        check(sl.datasets.eight_models(), "forward", "bic")


@pytest.mark.parametrize("backend", ["threading", "multiprocessing", "sequential"])
def test_every_backend_gives_the_same_numbers(backend):
    """In a process of its own, since forking one that has threads is unsafe."""
    code = f"""
import joblib, selectlit as sl
problem = sl.Regression.from_formula("y ~ x0 + I(center(x1)**2)", sl.datasets.simulate())
def run(n):
    drawn = sl.bootstrap(problem, "forward", sl.kfold(3), 6, n_jobs=n)
    return sl.assess(problem, "forward", "bic", cv=4, n_jobs=n).mse, drawn.choices
alone = run(1)
with joblib.parallel_config(backend="{backend}"):
    assert run(2) == alone
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=120)
