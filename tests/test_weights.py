"""Frequency weights against the expanded rows, sampling weights, and the sample size."""

from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from scipy.stats import binom
from sklearn import clone, config_context
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import selectlit as sl
from selectlit.engine.results import fresh_rows
from selectlit.engine.validation import criteria as fold_criteria

FAMILIES = ["gaussian", "binomial", "trials", "poisson", "quasipoisson"]
STRUCTURES = {
    "independent": {},
    "groups": {"groups": "firm"},
    "time": {"time": "year"},
    "absorbed": {"absorb": "firm"},
    "panel": {"absorb": ["firm", "year"], "groups": "firm"},
}
CASES = pytest.mark.parametrize(
    ("family", "structure"),
    [(family, "independent") for family in FAMILIES]
    + [("gaussian", name) for name in list(STRUCTURES)[1:]]
    + [("trials", "groups"), ("trials", "time")],
)


def make_table(family, row_count=72):
    "A frequency table. For trials, `y` is a proportion."
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("abc"))
    table["g"], table["w"] = rng.choice(list("uvw"), row_count), rng.integers(1, 6, row_count)
    table["firm"], table["year"] = np.divmod(np.arange(row_count), 6)
    table["fold"] = table.firm % 2
    predictor = 0.7 * table.a + 0.15 * table.b
    if family == "gaussian":
        return table.assign(y=predictor + rng.normal(size=row_count))
    if family.endswith("poisson"):
        return table.assign(y=rng.poisson(np.exp(predictor)))
    trials = table.w if family == "trials" else 1
    return table.assign(y=rng.binomial(trials, expit(predictor)) / trials)


def expand_table(table, family):
    "One row for each observation; within a row of trials, the successes come first."
    rows = table.loc[table.index.repeat(table.w)]
    if family == "trials":
        rows = rows.assign(y=1.0 * (rows.groupby(level=0).cumcount() < (rows.y * rows.w).round()))
    return rows.reset_index(drop=True)


def make_problems(family, structure="independent", formula="y ~ a + b + c + g", row_count=72):
    "The problem on a frequency table, and the problem on its expanded rows."
    table = make_table(family, row_count)
    options = {"family": family.replace("trials", "binomial"), **STRUCTURES[structure]}
    return (
        sl.Regression.from_formula(formula, table, "w", weight_type="frequency", **options),
        sl.Regression.from_formula(formula, expand_table(table, family), **options),
    )


def assert_same_selection(problems, search, criterion, top=4):
    actual, expected = (sl.select(problem, search, criterion, top=top) for problem in problems)
    assert actual.terms == expected.terms and actual.proven == expected.proven
    assert list(actual.ranking.terms) == list(expected.ranking.terms)
    columns = actual.ranking.columns.difference(["terms", "deviance"])
    assert_allclose(actual.ranking[columns], expected.ranking[columns], rtol=1e-7, atol=1e-7)
    assert_allclose(actual.path.threshold, expected.path.threshold, rtol=1e-6)


@CASES
def test_criteria_equal_those_of_expanded_rows(family, structure):
    problems = make_problems(family, structure)
    assert problems[0].sample_size == problems[1].sample_size and problems[0].n == 72
    criteria = ["bic", "aicc", "hq", "ebic"]
    if family == "gaussian":
        criteria += ["adj_r2", "cp", "sp", "pc"]
        assert_same_selection(problems, "stepwise", sl.alpha_to_enter(0.1), top=1)
        assert_same_selection(problems, "lasso", "bic")
    for criterion in criteria:
        assert_same_selection(problems, "exhaustive", criterion)
    assert_same_selection(problems, "stepwise", "bic")


@CASES
def test_folds_equal_those_of_expanded_rows(family, structure):
    problems = make_problems(family, structure, "y ~ a + g")
    criteria = [sl.kfold(3, seed=1, one_se=True)]
    if structure == "time":
        criteria += [sl.holdout(0.3)]
    else:
        criteria += [sl.kfold(2, repeats=2), sl.holdout(0.3, within=0.5, seed=2), sl.kfold("fold")]
    for criterion in criteria:
        assert_same_selection(problems, "exhaustive", criterion)


@pytest.mark.parametrize("structure", ["independent", "absorbed"])
@pytest.mark.parametrize("criterion", ["press", "sssr", sl.kfold("loo", one_se=True)])
def test_leave_one_out_omits_one_observation(structure, criterion):
    assert_same_selection(make_problems("gaussian", structure), "exhaustive", criterion)


def test_splitters_and_likelihoods_leave_out_observations():
    problems = make_problems("trials", formula="y ~ a", row_count=9)
    assert_same_selection(problems, "forward", sl.kfold("loo"))
    assert_same_selection(problems, "forward", sl.kfold(KFold(3, shuffle=True, random_state=0)))


def test_predicted_residuals_omit_one_observation():
    actual, expected = map(sl.predicted_residuals, make_problems("gaussian"))
    assert_allclose(actual.repeat(make_table("gaussian").w), expected)


@CASES
def test_standard_errors_equal_those_of_expanded_rows(family, structure):
    problems = make_problems(family, structure)
    clustered = ["CR1", "CR2"] if "groups" in STRUCTURES[structure] else []
    for errors in ["robust", "classical", "HC1", "HC3", *clustered]:
        options = {"errors": errors, "include": ["a", "g"], "test": 0.7}
        actual, expected = (sl.select_then_test(p, "forward", "bic", **options) for p in problems)
        assert_allclose(actual.table, expected.table, rtol=1e-6)
        assert_allclose(actual.tests, expected.tests, rtol=1e-6)
        assert actual.observation_count == len(expected.rows)
    actual, expected = (sl.compare_nested(["a"], ["a", "g"], problem) for problem in problems)
    assert_allclose([actual.n, actual.p_value], [expected.n, expected.p_value], rtol=1e-6)
    assert_allclose(actual.table.iloc[:, :2], expected.table.iloc[:, :2], rtol=1e-6)
    if family == "gaussian":
        actual, expected = (sl.double_selection(p, "b", "forward", "bic") for p in problems)
        assert_allclose(actual.table, expected.table, rtol=1e-6)


@CASES
def test_resampling_equals_that_of_expanded_rows(family, structure):
    problems = make_problems(family, structure)
    rivals = {"ols": LinearRegression()} if family == "gaussian" else None
    actual, expected = (sl.assess(p, "forward", sl.kfold(2), 3, rivals=rivals) for p in problems)
    assert actual.choices == expected.choices
    assert_allclose(actual.errors, expected.errors, rtol=1e-6, atol=1e-9)
    for subsample in (None, 0.6):
        actual, expected = (
            sl.bootstrap(problem, "forward", "aic", 5, subsample=subsample) for problem in problems
        )
        assert actual.choices == expected.choices


def test_copies_of_an_observation_are_left_out_together():
    problems = make_problems("gaussian")
    actual, expected = (sl.bootstrap(problem, "forward", "press", 12) for problem in problems)
    assert actual.choices == expected.choices


def test_a_single_split_has_the_standard_error_of_expanded_rows():
    table = make_table("trials")
    splits = [
        [(np.flatnonzero(rows.year < 4), np.flatnonzero(rows.year >= 4))]
        for rows in (table, expand_table(table, "trials"))
    ]
    actual, expected = (
        sl.assess(problem, "forward", "bic", cv)
        for problem, cv in zip(make_problems("trials"), splits)
    )
    assert_allclose(actual.errors, expected.errors, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("family", FAMILIES)
def test_posteriors_equal_those_of_expanded_rows(family):
    problems, new_rows = make_problems(family), make_table(family).head(3)
    for prior in ["bic", "aicc", *(["g", "hyper-g"] if family == "gaussian" else [])]:
        actual, expected = (sl.posterior(problem, prior) for problem in problems)
        assert_allclose(actual.table, expected.table, rtol=1e-6)
    if family == "gaussian":
        assert_allclose(actual.predict(new_rows, 0.9), expected.predict(new_rows, 0.9), rtol=1e-6)


def test_conditional_intervals_equal_those_of_expanded_rows():
    actual, expected = (sl.select(p, "forward", "bic") for p in make_problems("gaussian"))
    assert_allclose(actual.intervals(), expected.intervals(), rtol=1e-5)
    assert_allclose(sl.conversions(actual), sl.conversions(expected))


def test_knots_are_those_of_expanded_rows():
    problems = make_problems("gaussian", formula="y ~ bs(a, df=5) + scale(b) + C(g) + poly(c, 2)")
    assert_allclose(*(problem.fit(problem.terms).coef for problem in problems), rtol=1e-7)
    assert_same_selection(problems, "forward", sl.kfold(3))
    with pytest.warns(UserWarning, match="cannot be predicted"):
        problems[0].fit(problems[0].terms).predict(make_table("gaussian").assign(a=99.0))


@pytest.mark.parametrize("max_entries", [2**23, 0], ids=["expanded", "compact"])
@pytest.mark.parametrize(
    ("family", "structure"), [*((f, "independent") for f in FAMILIES), ("gaussian", "groups")]
)
def test_statsmodels_fits_equal_those_of_expanded_rows(family, structure, max_entries, monkeypatch):
    monkeypatch.setattr(fresh_rows, "MAX_EXPANDED_ENTRIES", max_entries)
    problems = make_problems(family, structure, "y ~ a + g + offset(c)")
    table = make_table(family)
    fresh = {"rows": table[:40], "weights": "w"}, {"rows": expand_table(table[:40], family)}
    results = [sl.select(problem, "forward", "bic", include=["a", "g"]) for problem in problems]
    for options in ({}, {"cov_type": "nonrobust"}):
        for rows in (({}, {}), fresh):
            actual, expected = (r.to_statsmodels(**own, **options) for r, own in zip(results, rows))
            assert actual.df_resid == expected.df_resid
            assert_allclose([actual.params, actual.bse], [expected.params, expected.bse], rtol=1e-6)
            assert_allclose(actual.predict(table), expected.predict(table), rtol=1e-6)
    options = {"cov_type": "cluster", "cov_kwds": {"groups": "firm"}}
    if max_entries:
        assert_allclose(*(result.to_statsmodels(**options).bse for result in results), rtol=1e-6)
    else:
        with pytest.raises(ValueError, match="a row for each of the 221 observations"):
            results[0].to_statsmodels(**options)


@pytest.mark.parametrize("structure", ["independent", "absorbed"])
def test_press_needs_no_expansion(structure, monkeypatch):
    monkeypatch.setattr(fold_criteria, "MAX_PRESS_ROWS", 0)
    problems = make_problems("gaussian", structure)
    assert_same_selection(problems, "exhaustive", "press")
    actual, expected = (sl.bootstrap(problem, "forward", "press", 6) for problem in problems)
    assert actual.choices == expected.choices


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_billion_observations(family):
    "`a` has a small effect and the others have none, so that rounding would change the choice."
    rng = np.random.default_rng(0)
    cells = pd.DataFrame(list(product([0.0, 1.0], repeat=3)), columns=list("abc"))
    successes = rng.binomial(125_000_000, 0.3 + 0.0005 * cells.a)
    table = pd.concat(
        [cells.assign(y=1, w=successes), cells.assign(y=0, w=125_000_000 - successes)],
        ignore_index=True,
    )
    problem = sl.Regression(table, "y", "w", family=family, weight_type="frequency")
    result = sl.select(problem, "exhaustive", "bic")
    assert problem.sample_size == 10**9 and result.terms == ("a",)
    for criterion in [sl.kfold(5, repeats=3), *["press"] * (family == "gaussian")]:
        score = sl.select(problem, "exhaustive", criterion, include="a", max_size=1).score
        optimism = 4 * (0.21 if family == "gaussian" else 1)  # Twice the coefficients' variance
        assert 0.1 * optimism < score - result.loss < 3 * optimism
    assert sl.bootstrap(problem, "forward", "bic", 5).choices == (("a",),) * 5
    errors = sl.assess(problem, "forward", "bic", 3).errors
    assert_allclose(errors.iloc[0, 0], result.loss / 10**9, rtol=1e-7)
    split = sl.select_then_test(problem, "forward", "bic")
    assert_allclose(split.observation_count, 5e8, rtol=1e-3)
    assert_allclose(split.table.se["a"], np.sqrt(2) * result.to_statsmodels().bse["a"], rtol=1e-3)
    with pytest.raises(ValueError, match=r"Leave-one-out needs .* 1,000,000,000 observations"):
        sl.select(problem, "forward", sl.kfold("loo"))


def test_chunks_take_frequency_weights():
    table, expanded = make_table("gaussian"), make_problems("gaussian", formula="y ~ a + b + c")[1]
    arguments = [table[:30], table[30:]], "y ~ a + b + c", "w"
    problem = sl.Regression.from_chunks(*arguments, folds="firm", weight_type="frequency")
    assert (problem.n, problem.sample_size) == (72, 221)
    for criterion in ("bic", sl.kfold("firm", one_se=True)):
        assert_same_selection([problem, expanded], "exhaustive", criterion)
    problem = sl.Regression.from_chunks(*arguments, folds=3, weight_type="frequency")
    assert (problem.n, problem.sample_size) == (72, 221)
    assert sum(part.n for part in problem.parts.values()) > 72
    assert_same_selection([problem, expanded], "exhaustive", "bic")
    with pytest.raises(ValueError, match='weight_type="sampling" needs single rows'):
        sl.Regression.from_chunks(*arguments, weight_type="sampling")


@pytest.mark.parametrize("weight_type", ["precision", "frequency", "sampling"])
def test_a_saved_result_keeps_the_weight_type(weight_type, tmp_path):
    table = make_table("gaussian")
    problem = sl.Regression.from_formula("y ~ a + b", table, "w", weight_type=weight_type)
    for result in (sl.select(problem, "forward", "bic"), sl.posterior(problem)):
        result.save(tmp_path / "result.json")
        loaded = sl.load(tmp_path / "result.json")
        assert loaded.problem.weight_type == weight_type and loaded.report() == result.report()
        assert loaded.problem.sample_size == (221 if weight_type == "frequency" else 72)
    if weight_type == "frequency":
        assert_allclose(loaded.predict(table, 0.9), result.predict(table, 0.9))


@pytest.mark.parametrize("family", FAMILIES)
def test_sampling_weights_do_not_depend_on_their_scale(family):
    table = make_table(family)
    options = {"family": family.replace("trials", "binomial"), "weight_type": "sampling"}
    problems = [
        sl.Regression.from_formula("y ~ a + b + g", table, table.w * scale, **options)
        for scale in (1e-3, 750)
    ]
    assert problems[0].sample_size == 72
    for criterion in ("bic", sl.kfold(3)):
        assert_same_selection(problems, "exhaustive", criterion)
    assert_allclose(*(sl.posterior(problem).inclusion for problem in problems), rtol=1e-6)
    comparisons = [sl.compare_nested(["a"], ["a", "b"], problem) for problem in problems]
    assert_allclose(*(comparison.p_value for comparison in comparisons), rtol=1e-6)
    assert "Wald" in comparisons[0].test


@pytest.mark.parametrize("family", ["binomial", "poisson", "quasipoisson"])
def test_weights_on_a_discrete_response_need_a_type(family):
    with pytest.raises(ValueError, match=r"weight_type.*frequency.*sampling.*precision"):
        sl.Regression.from_formula("y ~ a", make_table(family), "w", family=family)


@pytest.mark.parametrize(
    ("family", "expected"), [("gaussian", "precision"), ("binomial", "frequency")]
)
def test_default_weight_types(family, expected):
    problem = sl.Regression.from_formula("y ~ a", make_table("trials"), "w", family=family)
    assert problem.weight_type == problem.take(np.arange(30)).weight_type == expected


@pytest.mark.parametrize(
    ("weights", "weight_type", "message"),
    [
        ([1, 2.5, 1, 1], "frequency", "must be integers, and the weight of row 1 is 2.5"),
        ([1, 1e-9, 1, 1], "frequency", "must be integers"),
        ([1e16] * 4, "frequency", "sum to 4e"),
        ([1, 2, 1, 1], "counts", "weight_type"),
        (None, "sampling", "without weights"),
    ],
)
def test_invalid_weights_are_rejected(weights, weight_type, message):
    with pytest.raises(ValueError, match=message):
        sl.Regression([[1.0], [2], [4], [3]], [1, 3, 2, 7], weights, weight_type=weight_type)


def test_two_periods_equal_first_differences():
    values = np.random.default_rng(0).normal(size=(60, 4))
    differences = (values[1::2] - values[::2]) / np.sqrt(2)
    problem = sl.Regression(values[:, 1:], values[:, 0], absorb=np.arange(60) // 2)
    (sse,) = np.linalg.lstsq(differences[:, 1:], differences[:, 0])[1]
    result = sl.select(problem, "forward", "bic", include=problem.terms)
    assert problem.sample_size == 31  # The 30 differences have no intercept
    assert_allclose(result.score, 31 * np.log(sse / 31) + 3 * np.log(31))


def test_singleton_levels_change_no_score():
    table = make_table("gaussian")
    padded = pd.concat([table, table.assign(firm=100 + table.index)], ignore_index=True)
    problems = [
        sl.Regression.from_formula("y ~ a + b + g", t, absorb="firm") for t in (padded, table)
    ]
    for criterion in ("bic", "aicc", "cp", "pc"):
        assert_same_selection(problems, "exhaustive", criterion)
    assert_allclose(*(sl.posterior(problem).table for problem in problems), rtol=1e-7)


def test_conversions_round_binomial_weights_as_r_does():
    table = make_table("binomial").assign(w=lambda table: table.w * 0.7)
    problem = sl.Regression.from_formula(
        "y ~ a", table, "w", family="binomial", weight_type="precision"
    )
    result = sl.select(problem, "forward", "aic")
    risk, printed = result.fitted_values, sl.conversions(result).AIC
    in_r = binom.logpmf((table.w * table.y).round(), table.w.round(), risk).sum()
    assert_allclose(printed[["R BIC, AIC", "R step, extractAIC"]], 4 - 2 * in_r)
    assert_allclose(printed["statsmodels"], 4 - 2 * table.w @ binom.logpmf(table.y, 1, risk))


@pytest.mark.parametrize(
    "estimator", [sl.SubsetClassifier(), sl.SubsetRegressor(), sl.SubsetRegressor(family="poisson")]
)
def test_estimators_do_not_depend_on_the_scale_of_sample_weight(estimator):
    table = make_table("binomial", 240)
    fits = [clone(estimator).fit(table[[*"abc"]], table.y, table.w * c) for c in (1e-3, 1, 1e3)]
    assert [fit.terms_ for fit in fits] == [fits[1].terms_] * 3 and fits[1].support_[0]
    assert not fits[1].support_[2]


def test_a_poisson_estimator_does_not_depend_on_the_unit_of_a_rate():
    table, estimator = make_table("poisson"), sl.SubsetRegressor(family="poisson")
    fits = [clone(estimator).fit(table[[*"abc"]], table.y * unit) for unit in (0.001, 1000.1)]
    assert fits[0].terms_ == fits[1].terms_ == ("a",)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_transform_ignores_missing_values_in_unselected_columns(convert):
    table = make_table("gaussian")
    features = table[["a", "c"]]
    estimator = sl.SubsetRegressor(max_size=1).fit(convert(features), table.y)
    assert_allclose(estimator.transform(convert(features.assign(c=np.nan))), features[["a"]])
    with pytest.raises(ValueError, match="NaN"):
        estimator.transform(convert(features.assign(a=np.nan)))


@pytest.mark.parametrize("routing", [False, True])
def test_meta_estimators_get_the_weights_as_rivals(routing):
    pipeline = make_pipeline(StandardScaler(), LinearRegression())
    rivals = {"pipeline": pipeline, "grid": GridSearchCV(LinearRegression(), {"tol": [1e-6]}, cv=2)}
    problem = sl.Regression.from_formula("y ~ a + b", make_table("gaussian"), "w")
    with config_context(enable_metadata_routing=routing):
        errors = sl.assess(problem, "forward", "bic", 3, rivals=rivals).errors.mse
    assert_allclose(errors[list(rivals)], errors["full model"])
