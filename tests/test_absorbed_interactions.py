"""Interactions as absorbed factors, and interactions whose lower terms are absorbed."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import selectlit as sl

ROW_COUNT = 480


@pytest.fixture
def panel():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["x", "z", "y"])
    data["firm"], data["year"] = np.arange(ROW_COUNT) // 6, 2001 + np.arange(ROW_COUNT) % 6
    data["industry"] = np.array(["steel", "oil", "retail", "bank"])[data.firm % 4]
    data["region"] = np.where(data.firm < 40, "north", "south")
    data["y"] += data.x + data.year % 3 * (data.firm % 4)
    return data


def fit_dummies(formula, data):
    "Return the coefficients, fitted values and rank of a regression that may be rank-deficient."
    model = smf.ols(formula, data)
    coefficients, _, rank, _ = np.linalg.lstsq(model.exog, model.endog, rcond=1e-10)
    return coefficients, model.exog @ coefficients, rank


def select_bic(problem):
    return sl.select(problem, "exhaustive", "bic")


@pytest.mark.parametrize(
    ("absorb", "dummies"),
    [
        ("industry:year", "C(industry):C(year)"),
        (["firm", "industry : year"], "C(firm) + C(industry):C(year)"),
        ("region:industry:year", "C(region):C(industry):C(year)"),
        (["industry:year", "region:year"], "C(industry):C(year) + C(region):C(year)"),
    ],
)
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, lambda d: d.set_index("year")])
def test_absorbed_interaction_matches_dummies(panel, absorb, dummies, convert, tmp_path):
    result = select_bic(sl.Regression.from_formula("y ~ x + z", convert(panel), absorb=absorb))
    coefficients, expected, rank = fit_dummies(f"y ~ {dummies} + x", panel)
    assert_allclose(result.coef, coefficients[-1:])
    assert result.problem.base == rank - 1
    assert_allclose(fit_dummies(result.formula, result.data)[1], expected)
    result.save(tmp_path / "model.json")
    for model in (result, sl.load(tmp_path / "model.json")):
        for rows in (panel, panel.astype({"year": float}), panel.astype({"year": str})):
            assert_allclose(model.predict(rows[::-7]), expected[::-7])


def test_absorbed_interaction_matches_combined_column_in_folds(panel):
    panel = panel.drop(columns=["firm", "region"])
    combined = panel[["x", "z", "y"]].assign(cell=panel.industry + panel.year.astype(str))
    expected = sl.Regression(combined, "y", absorb="cell")
    for problem in (
        sl.Regression(panel, "y", absorb="industry:year"),
        sl.Regression.from_formula("y ~ .", panel, absorb="industry:year"),
    ):
        assert problem.terms == ("x", "z") and not problem.design.aside
        for criterion in (sl.kfold(5), "press"):
            scores = [sl.select(p, "exhaustive", criterion).score for p in (problem, expected)]
            assert_allclose(*scores)
        assert_allclose(
            *(sl.assess(p, "forward", "bic", cv=3).errors.mse for p in (problem, expected))
        )


def test_absorbed_interaction_with_missing_and_unseen_levels(panel):
    data = panel[(panel.industry != "oil") | (panel.year > 2001)].copy()
    data.loc[[0, 1], "industry"], data.loc[2, "year"] = None, np.nan
    result = select_bic(sl.Regression.from_formula("y ~ x", data, absorb="industry:year"))
    assert result.dropped == {"missing industry:year": 3}
    assert result.predict(data[:4]).isna().tolist() == [True, True, True, False]
    with pytest.warns(UserWarning, match="unseen level 'oil:2001'"):
        assert result.predict(panel[6:8]).isna().tolist() == [True, False]
    assert result.predict(panel[6:8], unseen="omit").notna().all()


def test_colons_in_labels_and_column_names(panel):
    data = panel.assign(
        a=np.where(panel.firm < 40, "p:q", "p"), b=np.where(panel.firm < 40, "r", "q:r")
    )
    assert sl.Regression.from_formula("y ~ x", data, absorb="a:b").base == 2
    literal = data.assign(**{"a:b": data.industry})
    assert sl.Regression.from_formula("y ~ x", literal, absorb="a:b").base == 4


@pytest.mark.parametrize(
    ("absorb", "message"),
    [
        ("industry:yaer", "no column 'yaer'. Did you mean 'year'"),
        ("industry:", "no column ''"),
        ("industry^year", "with a colon"),
        ("firm + year", "as a list"),
    ],
)
def test_invalid_absorb_is_rejected(panel, absorb, message):
    with pytest.raises(ValueError, match=message):
        sl.Regression.from_formula("y ~ x", panel, absorb=absorb)


def test_lagged_absorbs_interaction(panel):
    data = panel[["y", "firm", "year", "industry"]]
    problem = sl.lagged(data, "y", 1, time="year", groups="firm", absorb="industry:year")
    rows = data.assign(lag=data.groupby("firm").y.shift()).dropna()
    expected = smf.ols("y ~ lag + C(industry):C(year)", rows).fit().params.lag
    assert problem.fit(problem.terms).coef.to_dict() == pytest.approx({"y_lag1": expected})


@pytest.mark.parametrize("dtype", [int, bool, "category"])
@pytest.mark.parametrize(
    ("term", "reference_year"),
    [
        ("C(year):treated", 2001),
        ("treated:C(year)", 2001),
        ("C(year, contr.treatment(base=2003)):treated", 2003),
    ],
)
def test_event_study_is_coded_against_reference_year(panel, term, reference_year, dtype):
    data = panel.assign(treated=(panel.firm < 30).astype(int).astype(dtype))
    problem = sl.Regression.from_formula(f"y ~ {term}", data, absorb=["firm", "year"])
    means = panel.groupby([panel.firm < 30, "year"]).y.mean()
    difference = means[True] - means[False]
    expected = (difference - difference[reference_year]).drop(reference_year)
    assert_allclose(problem.fit(problem.terms).coef, expected)


def test_slopes_by_level_keep_every_level_if_the_slope_is_not_absorbed(panel):
    problem = sl.Regression.from_formula("y ~ C(year):x", panel, absorb=["firm", "year"])
    expected = smf.ols("y ~ C(year):x + C(firm) + C(year)", panel).fit().params[-6:]
    assert_allclose(problem.fit(problem.terms).coef, expected)


def test_group_trends_are_coded_against_reference_group(panel):
    problem = sl.Regression.from_formula("y ~ industry:year", panel, absorb=["firm", "year"])
    slopes = panel.groupby("industry").apply(lambda rows: np.polyfit(rows.year, rows.y, 1)[0])
    assert_allclose(problem.fit(problem.terms).coef, (slopes - slopes["bank"])[1:])


def test_empty_model_is_named_after_absorbed_effects(panel, tmp_path):
    data = panel.assign(y=panel.y - panel.x)
    problem = sl.Regression.from_formula("y ~ x + z", data, absorb="industry:year")
    result, posterior = select_bic(problem), sl.posterior(problem)
    result.save(tmp_path / "model.json")
    assert result.terms == ()
    outputs = [
        result,
        result._repr_html_(),
        result.why_not(["x"]),
        sl.load(tmp_path / "model.json"),
        sl.select(problem, "exhaustive", "bic", top=3),
        posterior,
        posterior.report(),
        sl.compare_nested([], ["x"], problem),
        sl.double_selection(problem, "x", "forward", "bic"),
        sl.plots.term_map(result).get_yticklabels(),
    ]
    for output in map(str, outputs):
        assert "(absorbed effects only)" in output and "intercept only" not in output
    for check in (sl.bootstrap, sl.assess, sl.select_then_test):
        assert "intercept only" not in str(check(problem, "forward", "bic"))
