"""Lags on one common sample."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import TimeSeriesSplit
from statsmodels.discrete.discrete_model import Logit
from statsmodels.tsa.ar_model import AutoReg, ar_select_order

import selectlit as sl
from selectlit.engine.data.folds import Split
from selectlit.engine.validation.plans import make_folds

N = 30
VALUES = np.random.default_rng(0).normal(size=(N + 1, 2))
MONTHS = pd.date_range("2020-01-01", periods=N + 1, freq="MS")
CLOCKS = {
    "rows": pd.RangeIndex(N + 1),
    "censuses": pd.Index(range(1700, 2010, 10), name="year"),
    "decimal years": pd.Index(1990 + np.arange(N + 1) / 4, name="year"),
    "months": MONTHS,
    "mid-months": MONTHS + pd.Timedelta(days=14),
    "quarter ends": pd.date_range("2020", periods=N + 1, freq="QE"),
    "weekdays": pd.bdate_range("2024", periods=N + 1),
    "days across a change of clocks": pd.date_range("2024-03-20", periods=N + 1, tz="CET"),
    "periods": pd.period_range("2020Q1", periods=N + 1, freq="Q"),
}


def series(index):
    return pd.DataFrame(VALUES[:N], index[:N], ["y", "z"])


def assert_right_lags(problem):
    assert problem.terms == ("y_lag1", "y_lag2", "z_lag1", "z_lag2")
    one, two = VALUES[1 : N - 1], VALUES[: N - 2]
    assert_array_equal(problem.sample.x.T, [one[:, 0], two[:, 0], one[:, 1], two[:, 1]])
    assert_array_equal(problem.sample.y, VALUES[2:N, 0])


def test_inflation_has_the_order_and_the_forecast_of_statsmodels():
    inflation = sl.datasets.macro()["infl"]
    result = sl.select(sl.lagged(inflation, lags=8, nested=True), "exhaustive", "bic")
    values = inflation.dropna().to_numpy()
    assert ar_select_order(values, 8, "bic").ar_lags == [1, 2, 3]
    assert result.terms == tuple(f"infl_lag{k}" for k in (1, 2, 3))
    theirs = AutoReg(values, 3, hold_back=8).fit()
    assert_allclose(result.coef, theirs.params)
    assert_allclose(result.predict(sl.lag_table(inflation).tail(1)), theirs.forecast(1))


@pytest.mark.parametrize("clock", CLOCKS)
def test_every_kind_of_clock(clock):
    data = series(CLOCKS[clock])
    assert_right_lags(sl.lagged(data, "y", 2))
    shuffled = data.rename_axis("t").reset_index().sample(frac=1, random_state=0)
    assert_right_lags(sl.lagged(shuffled, "y", 2, time="t"))
    assert sl.lag_table(data).index[-1] == CLOCKS[clock][-1]
    with pytest.raises(ValueError, match="gap between"):
        sl.lagged(data.drop(data.index[7 : 12 if clock == "weekdays" else 8]), "y", 2)
    with pytest.raises(ValueError, match="repeated"):
        sl.lagged(pd.concat([data, data]), "y", 2)


def test_a_column_of_dates_is_the_clock_even_when_the_newest_come_first():
    data = series(MONTHS)[::-1].reset_index(names="day")
    for frame in (data, data.assign(day=data.day.dt.date), pl.from_pandas(data)):
        assert_right_lags(sl.lagged(frame, "y", 2))
    for kind in (str, "timestamp[us][pyarrow]", "date32[pyarrow]"):
        typed = data.astype({"day": kind})
        for frame in (typed, typed.set_index("day")):
            assert_right_lags(sl.lagged(frame, "y", 2))
            assert sl.lag_table(frame).index[-1] == MONTHS[-1]
    with pytest.raises(ValueError, match="to_datetime"):
        sl.lagged(data.assign(day=data.day.dt.strftime("%d/%m/%Y")), "y", {"y": 2})


def test_an_absent_period_costs_the_rows_that_would_use_it():
    problem = sl.lagged(series(MONTHS).drop(MONTHS[7]).asfreq("MS")["y"], lags=2)
    assert problem.sample.index.equals(MONTHS[2:N].drop(MONTHS[7:10]))


def test_the_candidates_are_those_asked_for():
    data = series(MONTHS).assign(season=np.resize(["wet", "dry"], N))
    problem = sl.lagged(data, "y", {"y": [12, 1], "z": 1}, nested=True, same_period="season")
    assert problem.terms == ("y_lag1", "y_lag12", "z_lag1", "season")
    assert problem.needs == {"y_lag12": ("y_lag1",)} and problem.n == N - 12


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lags": [0, 1]}, "same_period"),
        ({"lags": [1, 4], "horizon": 2}, "from 2 to 29"),
        ({"horizon": 0}, "horizon"),
        ({"groups": "zz"}, "Did you mean 'z'"),
        ({"lags": -1}, "whole numbers"),
        ({"lags": 1.5}, "whole numbers"),
        ({"lags": 10**9}, "from 1 to 29"),
        ({"lags": {"zz": 1}}, "Did you mean 'z'"),
        ({"same_period": ["y"]}, "response"),
        ({"response": None}, "which of the columns"),
        ({"response": "yy"}, "Did you mean 'y'"),
        ({"data": series(CLOCKS["rows"])[::-1]}, "not sorted"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ValueError, match=message):
        sl.lagged(**{"data": series(MONTHS), "response": "y", **arguments})


def test_holidays_are_no_gaps():
    days = pd.bdate_range("2024-12-02", periods=N + 2).drop(["2024-12-25", "2025-01-01"])
    assert_right_lags(sl.lagged(series(days), "y", 2))
    assert sl.lag_table(series(days)).index[-1] == days[-1] + pd.offsets.BDay()


@pytest.fixture
def panel():
    rng = np.random.default_rng(1)
    index = pd.MultiIndex.from_product([list("abcd"), range(1990, 2020)], names=["firm", "year"])
    return pd.DataFrame(rng.normal(size=(120, 2)), index, ["y", "z"])


@pytest.mark.parametrize("horizon", [1, 3])
def test_no_lag_crosses_units_or_holes(panel, horizon):
    panel.iloc[[0, 1, 40, 77, 119]] = np.nan
    shifts = {
        f"{name}_lag{k}": panel[name].groupby("firm").shift(k)
        for name in "yz"
        for k in (horizon, horizon + 1)
    }
    wanted = panel[["y"]].assign(**shifts).dropna()
    shuffled = panel.dropna().sample(frac=1, random_state=0)
    for data in (shuffled, shuffled.reset_index()):
        how = {"time": "year", "groups": "firm", "horizon": horizon}
        problem = sl.lagged(data, "y", 2, **how)
        assert problem.terms == tuple(shifts) and problem.n == len(wanted)
        assert_array_equal(problem.sample.x, wanted.loc[problem.sample.index, list(shifts)])
        assert str(problem.structure).startswith("in groups by firm and ordered in time by year")
        table = sl.lag_table(data, 2, **how)
        assert table.loc[("b", 2019 + horizon), f"z_lag{horizon}"] == panel.z["b", 2019]


@pytest.mark.parametrize(
    "cv", [4, sl.expanding(10), sl.rolling(8), TimeSeriesSplit(3), Split(0.25), Split("2012")]
)
def test_every_forecast_keeps_the_gap_of_its_horizon(panel, cv):
    problem = sl.lagged(panel, "y", 2, groups="firm", horizon=3)
    for own in (problem, problem.take(np.arange(problem.n - 8))):
        years = own.sample.index.get_level_values("year")
        assert {years[b].min() - years[a].max() for a, b in make_folds(own, cv)} == {3}


@pytest.mark.parametrize("clock", ["months", "periods", "rows"])
def test_trends_and_seasons_reach_the_next_periods(clock):
    t = np.arange(N + 1)
    known = {"trend": t, "square": t**2 / 7, "wave": np.sin(t * np.pi / 6), "odd": t % 2 == 1}
    whole = pd.DataFrame(known, CLOCKS[clock]).assign(season=np.resize(list("abcd"), N + 1))
    whole = whole.assign(y=VALUES[:, 0], z=VALUES[:, 1])
    past, how = whole[:-2], {"lags": {"y": 1}, "horizon": 2}
    problem = sl.lagged(past, "y", same_period=[*known, "season", "z"], **how)
    table, fit = sl.lag_table(past, **how).tail(2), problem.fit(["y_lag2", *known, "season"])
    assert_allclose(fit.predict(table), fit.predict(whole.assign(y_lag2=whole.y.shift(2)))[-2:])
    with pytest.raises(ValueError, match="needs 'z' in the period that it predicts"):
        problem.fit(["z"]).predict(table)


def test_names_are_not_lagged():
    problem = sl.lagged(series(MONTHS).assign(note=[f"n{i}" for i in range(N)]), "y", 2)
    assert_right_lags(problem)
    assert "note (identifiers)" in problem.remarks[0]


def test_lags_of_a_yes_or_no(panel):
    data = panel.assign(y=np.where(panel.y > 0, "up", "down"))
    problem = sl.lagged(data, "y", 1, groups="firm", family="binomial")
    before = data.groupby("firm").shift().dropna()
    x = np.column_stack([np.ones(len(before)), before.y == "up", before.z])
    theirs = Logit((data.y[before.index] == "up").to_numpy(), x).fit(disp=0)
    assert_allclose(problem.fit(problem.terms).coef, theirs.params, rtol=1e-6)
    assert_allclose(
        problem.residuals(problem.terms)[before.index], theirs.resid_response, rtol=1e-6
    )
    assert problem.remarks[0] == "The event is y = up."
