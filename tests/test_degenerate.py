"""Dependent columns, perfect fits and more candidates than rows."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from oracle import CRITERIA, Case

import selectlit as sl

SEARCHES = ["forward", "backward", "stepwise", "exchange", "exhaustive"]


@pytest.fixture
def noise():
    return pd.DataFrame(np.random.default_rng(1).normal(size=(60, 6)), columns=list("abcdey"))


@pytest.mark.parametrize("search", SEARCHES)
def test_a_doubled_column_counts_once(reference, search):
    cars = reference("mtcars").data
    X = pd.DataFrame({"a": cars.drat, "b": 2 * cars.drat, "wt": cars.wt, "one": 1.0})
    problem = sl.Regression(X, cars.mpg)
    assert sl.select(problem, search, sl.penalty(0.1)).terms == ("a", "wt")
    forced = sl.select(problem, search, "bic", include=["a", "b", "one"], max_size=2)
    theirs = smf.ols("mpg ~ drat + wt", cars).fit()
    assert forced.size == 2 and forced.sse == pytest.approx(theirs.ssr, rel=1e-12)
    assert list(forced.coef.dropna().index) == ["wt"]
    np.testing.assert_allclose(forced.predict(X), theirs.fittedvalues)


def test_outs_can_stand_in_for_two_columns(reference):
    ref = reference("hitters")
    data = ref.data.dropna().assign(Outs=lambda d: d.AtBat - d.Hits)
    X = data[["AtBat", "Hits", "Outs", "Walks", "CRBI", "Division", "PutOuts"]]
    result = sl.select(sl.Regression(X, data.Salary), "exhaustive", "bic", top=8)
    expected = Case(X, data.Salary.to_numpy()).ranking("bic")[:8]
    assert list(result.ranking.terms) == [terms for terms, _ in expected]
    assert result.sse == pytest.approx(ref["winners"]["bic"]["sse"], rel=1e-10)


@pytest.mark.parametrize("search", ["forward", "exchange", "exhaustive"])
def test_the_dependent_column_alone_may_win(noise, search):
    X = noise[["a", "b", "c"]].assign(gap=noise.a - noise.b)
    assert sl.select(sl.Regression(X, X.gap + 0.1 * noise.y), search, "bic").terms == ("gap",)


def test_an_empty_cell_costs_nothing_and_is_not_predicted(noise):
    data = noise.assign(g=list("uvw") * 20, h=list("pq") * 30).query("not (g == 'w' and h == 'q')")
    result = sl.select(sl.Regression.from_formula("y ~ g * h", data), "forward", "bic", "g:h")
    means = data.groupby(["g", "h"]).y.transform("mean")
    assert result.size == 4
    np.testing.assert_allclose(result.predict(data), means)
    with pytest.warns(UserWarning, match="empty cell"):
        assert result.predict(pd.DataFrame({"g": ["w"], "h": ["q"]})).isna().all()


@pytest.mark.parametrize("shift", [0, 1e9])
@pytest.mark.parametrize("search", SEARCHES)
def test_the_smallest_perfect_fit_wins(noise, search, shift):
    X, y = noise.drop(columns="y").assign(d=noise.d + shift), 3 * noise.b - 0.1 * noise.d + shift
    for criterion in [*(CRITERIA.keys() - {"cp"}), sl.cp(variance=1e-6)]:
        result = sl.select(sl.Regression(X, y), search, criterion, top=3)
        assert result.terms == ("b", "d") and result.exact and result.sse == 0
        assert np.isfinite(result.ranking[["sse", "score", "gap"]].to_numpy()).all()
    assert "exact" in str(result) and "exactly" in result.report()
    np.testing.assert_allclose(result.coef[["b", "d"]], [3, -0.1], rtol=1e-5)


def test_a_nearly_perfect_fit_is_not_called_exact(noise):
    y = noise.a + 1e-8 * (noise.b + 0.1 * noise.y)
    result = sl.select(sl.Regression(noise.drop(columns="y"), y), "forward", "bic")
    assert result.terms[:2] == ("a", "b") and not result.exact
    assert result.coef["b"] == pytest.approx(1e-8, rel=0.05)


def test_one_enormous_row_does_not_make_a_fit_perfect(noise):
    noise.loc[5, ["d", "y"]] = 999_999_999_999
    with pytest.raises(ValueError, match=r"'y'.* row 5"):
        sl.Regression(noise, "y")


def test_a_leverage_that_only_rounds_to_one_is_refused(noise):
    noise.loc[5, "b"] = 1e6
    problem = sl.Regression(noise.drop(columns="y"), noise.y + noise.b)
    with pytest.raises(ValueError, match=r"Row 5 .*'b'"):
        sl.select(problem, "exhaustive", "press")
    assert "b" in sl.select(problem, "exhaustive", sl.kfold(10)).terms


def test_cp_asks_for_a_variance(noise):
    with pytest.raises(ValueError, match=r"cp\(variance="):
        sl.select(sl.Regression(noise[["a", "b"]], 2 * noise.a + noise.b), "forward", "cp")


def test_copies_of_rows_do_not_hide_saturation():
    rng = np.random.default_rng(0)
    problem = sl.Regression(rng.normal(size=(12, 16)).repeat(2, 0), rng.normal(size=12).repeat(2))
    with pytest.raises(ValueError, match=r"12 distinct rows.*max_size"):
        sl.select(problem, "forward", "bic")
    layout = pd.DataFrame({"g": list("abc") * 8, "h": list("uv") * 12})
    levels = sl.Regression(layout, layout.g.map({"a": 1.0, "b": 4.0, "c": 2.0}).rename("y"))
    assert sl.select(levels, "forward", "bic").terms == ("g",)


def test_wide_data_need_max_size_and_then_work():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(100, 5000))
    problem = sl.Regression(x, 2 * x[:, [7, 70, 700]].sum(axis=1) + rng.normal(size=100))
    for criterion, cap in [("bic", None), ("bic", 99), ("press", None), (sl.kfold(5), None)]:
        with pytest.raises(ValueError, match=r"max_size.*ebic"):
            sl.select(problem, "forward", criterion, max_size=cap)
    with pytest.raises(ValueError, match="smaller start"):
        sl.select(problem, "backward", "ebic", max_size=10)
    with pytest.raises(ValueError, match="variance"):
        sl.select(problem, "forward", "cp", max_size=10)
    for search in ("forward", "exchange"):
        result = sl.select(problem, search, "ebic", max_size=10)
        assert result.terms == ("x7", "x70", "x700")
    assert "at most 10 columns" in result.report()
