"""Groups and time are said once, and every fold, resample and standard error inherits them."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from sklearn.model_selection import KFold

import selectlit as sl

formula = sl.Regression.from_formula


def panel(firms=12, years=10, seed=0):
    """Saved firm by firm."""
    data = sl.datasets.simulate(n=firms * years, p=3, seed=seed)
    return data.assign(firm=data.index // years, year=2000 + data.index % years)


def clustered(rng, sizes):
    g = np.repeat(np.arange(len(sizes)), sizes)
    data = rng.normal(size=(len(sizes), 4))[g] + 0.5 * rng.normal(size=(len(g), 4))
    return sl.Regression(data[:, 1:], data[:, 0], groups=g)


def unequal(rng):
    x = np.c_[rng.lognormal(size=200), rng.normal(size=200), rng.random(200) < 0.15]
    return sl.Regression(x, rng.normal(size=200) * (x[:, 0] + np.abs(x[:, 1]) + 3 * x[:, 2]))


def persistent(rng, rho, n):
    data = lfilter([1], [1, -rho], rng.normal(size=(n + 50, 4)), axis=0)[50:]
    return sl.Regression(data[:, 1:], data[:, 0], time=np.arange(n))


WORLDS = {
    "equal groups": lambda rng: clustered(rng, [8] * 40),
    "unequal groups": lambda rng: clustered(rng, rng.geometric(0.1, 40)),
    "unequal variances": unequal,
    "autocorrelation 0.5": lambda rng: persistent(rng, 0.5, 120),
    "autocorrelation 0.8": lambda rng: persistent(rng, 0.8, 300),
}


@pytest.mark.parametrize("world", WORLDS)
def test_intervals_cover_where_classical_ones_do_not(world):
    rng, covered = np.random.default_rng(0), {"robust": [], "classical": []}
    for _ in range(300):
        problem = WORLDS[world](rng)
        for errors, hits in covered.items():
            split = sl.select_then_test(
                problem, "forward", "aic", errors=errors, include=["x0", "x2"]
            )
            hits += list((split.table.lower * split.table.upper)[1:] < 0)
    assert 0.92 <= np.mean(covered["robust"]) <= 0.98 and np.mean(covered["classical"]) < 0.9


@pytest.mark.parametrize("groups", [None, "firm"])
def test_errors_and_wald_tests_are_those_of_statsmodels(groups):
    data = panel(40).assign(g=list("abcd") * 100, w=np.random.default_rng(0).uniform(1, 3, 400))
    problem = formula("y ~ g + x0", data, "w", groups=groups)
    split = sl.select_then_test(problem, "forward", "bic", include=problem.terms)
    rows = data.loc[split.rows]
    kind = {"cov_type": "cluster", "cov_kwds": {"groups": rows.firm}}
    theirs = smf.wls("y ~ g + x0", rows, weights=rows.w).fit(
        **(kind if groups else {"cov_type": "HC3"})
    )
    assert_allclose(split.table.se, theirs.bse)
    assert_allclose(split.tests.f["g"], theirs.f_test(np.eye(5)[1:4]).fvalue)
    assert ("clustered by firm (20 groups" if groups else "HC3") in split.report()
    assert ("taken as they stand" in split.report()) == (groups is None)


def test_a_role_is_no_candidate_unless_it_is_written():
    for problem in (
        formula("y ~ .", panel(), groups="firm", time="year"),
        sl.Regression(panel(), "y", groups="firm", time="year"),
    ):
        assert problem.terms == ("x0", "x1", "x2")
        assert "in groups by firm and ordered in time by year" in repr(problem)
    assert "year" in formula("y ~ x0 + year", panel(), time="year").terms
    with pytest.raises(ValueError, match="no column 'frim'"):
        formula("y ~ x0", panel(), groups="frim")


def test_groups_count_wherever_they_are_named():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(30), 8)
    X = rng.normal(size=(30, 20))[g] + 0.1 * rng.normal(size=(240, 20))
    y = rng.normal(size=30)[g] + 0.3 * rng.normal(size=240)
    for check in (sl.assess, sl.select_then_test, lambda *a, **k: sl.bootstrap(*a, 5, **k)):
        said = [
            check(
                pickle.loads(pickle.dumps(sl.Regression(X, y, groups=g))), "forward", sl.kfold(5)
            ),
            check(sl.Regression(X, y), "forward", sl.kfold(5, groups=g)),
            check(sl.Regression(X, y), "forward", sl.kfold(5), groups=g),
        ]
        assert len({repr(result) for result in said}) == 1
    mse = sl.assess(sl.Regression(X, y, groups=g), "forward", sl.kfold(5)).errors.mse
    assert mse["reselected"] > mse["null model"]


@pytest.mark.parametrize(
    "rule", [sl.kfold(4), sl.kfold("loo"), sl.holdout(), sl.holdout(seed=1), sl.kfold("firm")]
)
def test_a_criterion_keeps_the_problems_groups_whole(rule):
    data = panel().sample(frac=1, random_state=0)
    result = sl.select(formula("y ~ x0 + x1", data, groups="firm"), "forward", rule)
    for train, test in result.criterion.held_out:
        assert not set(data.firm.iloc[train]) & set(data.firm.iloc[test])


@pytest.mark.parametrize("rule", [sl.press, sl.sssr, sl.kfold(KFold(7)), sl.kfold("year")], ids=str)
def test_what_would_part_the_groups_is_refused(rule):
    with pytest.raises(ValueError, match="groups by firm"):
        sl.select(formula("y ~ x0 + x1", panel(), groups="firm"), "forward", rule)


def timed():
    data = sl.datasets.simulate(n=80, p=3)
    dates = pd.date_range("2000", periods=80, freq="MS")
    return {
        "named": lambda d: formula("y ~ .", d.assign(t=d.index)[::-1], time="t"),
        "index": lambda d: sl.Regression(d.set_axis(dates)[::-1], "y"),
        "text": lambda d: formula("y ~ x0 + x1 + x2", d.assign(day=dates.astype(str))[::-1]),
        "lagged": lambda d: sl.lagged(d, "y", 0, same_period=["x0", "x1", "x2"]),
    }, data


@pytest.mark.parametrize("how", timed()[0])
def test_by_default_the_future_cannot_change_the_past(how):
    make, data = timed()[0][how], timed()[1]
    changed = data.assign(y=data.y + 30 * data.x2 * (data.index >= 72))
    before, after = (sl.assess(make(d), "forward", sl.kfold(3)) for d in (data, changed))
    assert "expanding" in before.report() and len(before.losses) == 10
    assert_allclose(np.hstack(before.losses[:8])[0], np.hstack(after.losses[:8])[0])
    before, after = (sl.select_then_test(make(d), "forward", "bic") for d in (data, changed))
    assert before.selection.score == after.selection.score and "HAC" in after.report()


def test_dates_can_be_declared_no_time():
    data = sl.datasets.simulate(n=60, p=3)
    dated = sl.Regression(data.set_axis(pd.date_range("2000", periods=60)), "y", time=False)
    assert (
        sl.assess(dated, "forward", "bic").mse
        == sl.assess(sl.Regression(data, "y"), "forward", "bic").mse
    )


def test_folds_against_the_time_say_so():
    problem = formula("y ~ x0", panel(), time="year")
    assert "not in time order" in sl.assess(problem, "forward", "bic", cv="firm").report()


def test_a_time_series_is_resampled_in_blocks():
    seen = []

    def spy(space, score):
        seen.append(np.bincount(space.problem.sample.index, minlength=100))
        return ()

    sl.bootstrap(sl.Regression(sl.datasets.simulate(), "y", time=np.arange(100)), spy, "bic", 30)
    changes = [np.count_nonzero(copies != np.roll(copies, 1)) for copies in seen[1:]]
    assert min(changes) > 0 and max(changes) <= 10 and all(c.sum() == 100 for c in seen)


def test_blocks_find_less_in_persistent_noise_than_rows_do():
    rng, found = np.random.default_rng(0), []
    for _ in range(8):
        problem = persistent(rng, 0.9, 200)
        problem.structure = replace(problem.structure, adjust_dependence=False)
        shares = [
            sl.bootstrap(problem, "forward", "bic", 25, time=t).frequency for t in (None, False)
        ]
        found.append([(share * (1 - share)).mean() for share in shares])
    in_blocks, by_rows = np.mean(found, axis=0)
    assert in_blocks > 1.5 * by_rows  # Single rows make the choice look firmer than it is


@pytest.mark.parametrize("rule", [sl.holdout(0.2), sl.kfold(sl.expanding())], ids=str)
def test_one_rule_reads_time(rule):
    with pytest.raises(ValueError, match="time='year'"):
        sl.select(formula("y ~ x0", panel()), "forward", rule)
    result = sl.select(formula("y ~ x0", panel(), groups="firm", time="year"), "forward", rule)
    for train, test in result.criterion.held_out:
        assert panel().year[train].max() < panel().year[test].min()
    unknown = sl.select(formula("y ~ x0", panel().drop(columns="year")), "forward", rule)
    assert "taken as they stand" in repr(unknown) and "taken as they stand" in unknown.report()


@pytest.mark.parametrize(
    ("freq", "date", "first"),
    [
        ("Q-MAR", "2015Q1", "2015Q1"),
        ("Q-MAR", "2015", "2015Q1"),
        ("Q-NOV", "2015 Q3", "2015Q3"),
        ("Q-MAR", "2015-05-20", "2016Q1"),
        ("Y-JUN", "2040", "2040"),
        ("M", "2003-02-15", "2003-02"),
        ("M", "2003Q2", "2003-04"),
    ],
)
def test_dates_are_read_in_the_index_s_frequency(freq, date, first):
    data = sl.datasets.simulate(n=80, p=3).set_axis(pd.period_range("2000", periods=80, freq=freq))
    split = sl.select_then_test(sl.Regression(data, "y"), "forward", "bic", test=date)
    assert str(split.rows[0]) == first


def test_a_nested_pair_is_tested_with_the_groups():
    rng = np.random.default_rng(0)
    pairs = [sl.compare_nested([], ["x0", "x1"], clustered(rng, [8] * 30)) for _ in range(200)]
    assert np.mean([pair.p_value < 0.05 for pair in pairs]) < 0.08 and "clustered" in repr(pairs[0])


LEARNED = "y ~ x1 + I(center(x0)**2)"


def test_each_fold_learns_the_formula_from_its_training_rows():
    data, labels = sl.datasets.simulate(n=60, p=3), np.arange(60) // 15
    data["y"] += data.x0**2
    total = 0
    for fold in range(4):
        train, test = data[labels != fold], data[labels == fold]
        total += ((test.y - smf.ols(LEARNED, train).fit().predict(test)) ** 2).sum()
    problem = formula(LEARNED, data)
    assert_allclose(
        sl.assess(problem, "forward", "bic", labels).errors.mse["full model"], total / 60
    )
    for search in ("backward", "exhaustive"):
        result = sl.select(problem, search, sl.kfold(labels), include=problem.terms[1:], top=2)
        assert_allclose(result.ranking.set_index("size").score[2], total)
    with pytest.raises(ValueError, match="Use kfold"):
        sl.select(problem, "forward", "press")


@pytest.mark.parametrize(
    "check",
    [
        lambda p: sl.assess(p, "forward", "bic"),
        lambda p: sl.bootstrap(p, "forward", "bic"),
        lambda p: sl.select_then_test(p, "forward", "bic"),
        lambda p: sl.select(p, "forward", sl.kfold(5)),
        lambda p: sl.select(p, "forward", "press"),
        lambda p: sl.instability(p, [p.terms], seed=0),
    ],
)
def test_a_transform_that_reads_other_rows_is_refused(check):
    with pytest.raises(ValueError, match="depends on the other rows"):
        check(formula('y ~ I(x0.groupby(firm).transform("mean"))', panel()))
