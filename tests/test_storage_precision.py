"""Rank respects the precision in which each column was stored, and keeps real information."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import selectlit as sl

ROW_COUNT = 240
CONVERTERS = {
    "pandas": lambda data: data,
    "nullable": lambda data: data.astype({"total": "Float32"}),
    "pandas_arrow": lambda data: data.astype({"total": "float32[pyarrow]"}),
    "widened": lambda data: data.astype(float),
    "csv": lambda data: pd.read_csv(io.StringIO(data.to_csv(index=False, float_format="%.15g"))),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "records": lambda data: data.to_records(index=False),
}


@pytest.fixture
def data():
    "Double-precision rows in which `total` is `a + b`."
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["a", "b", "x"])
    frame["a"] += 300
    return frame.assign(total=frame.a + frame.b, y=frame.b + frame.x + rng.normal(size=ROW_COUNT))


@pytest.fixture
def panel():
    "Double-precision rows in which `age` is the sum of a firm effect and a year effect."
    rng, (firm, year) = np.random.default_rng(0), np.divmod(np.arange(ROW_COUNT), 6)
    age, x = 2010 + year - rng.uniform(1950, 2000, 40)[firm], rng.normal(size=ROW_COUNT)
    columns = {"firm": firm, "year": year, "age": age, "x": x, "shifted": age + x}
    return pd.DataFrame(columns).assign(y=x + rng.normal(size=ROW_COUNT))


def store_float32(frame, *names):
    return frame.astype(dict.fromkeys(names, "float32"))


def assert_same_fit(actual, expected, rtol=1e-3):
    assert (actual.terms, actual.rank) == (expected.terms, expected.rank)
    assert_allclose(actual.fit(actual.terms).coef, expected.fit(expected.terms).coef, rtol=rtol)


@pytest.mark.parametrize("container", CONVERTERS)
def test_dependence_is_found_in_every_container(data, container):
    stored = CONVERTERS[container](store_float32(data, "total"))
    problem = sl.Regression(stored, "y")
    assert_same_fit(problem, sl.Regression(data, "y"))
    assert problem.fit(problem.terms).coef.isna().tolist() == [False, True, True, False, True]


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_dependence_is_found_in_arrays(data, dtype, scale):
    X = np.column_stack([data.a - 300, data.b, data.x, data.total - 300])
    X *= scale if dtype == "float32" else 1
    stored = X.astype(dtype)
    copy, weights = stored.copy(), np.linspace(1, 50, ROW_COUNT)
    assert_same_fit(sl.Regression(stored, data.y, weights), sl.Regression(X, data.y, weights), 1e-2)
    assert np.array_equal(stored, copy)


@pytest.mark.parametrize("family", ["binomial", "poisson", "quasipoisson"])
def test_dependence_is_found_in_every_family(data, family):
    data["y"] = 1 * (data.y > 0)
    frames = store_float32(data, "a", "b", "total"), data
    assert_same_fit(*(sl.Regression(frame, "y", family=family) for frame in frames))


@pytest.mark.parametrize(
    "terms",
    [
        "scale(a) + I(b / 10) + center(total) + x",
        "(a + b + total):x + x",
        "poly(a, 2) + b + total + x",
        "a + I(a - a.mean() > 0) + np.floor(a) + b + I(total - total.mean()) + x",
        "log(u) + log(v) + log(ratio) + x",
    ],
)
def test_dependence_is_found_through_expressions(data, terms):
    data = data.assign(u=np.exp(data.b), v=data.a - 290, ratio=lambda frame: frame.u / frame.v)
    frames = store_float32(data, "a", "b", "total", "u", "v", "ratio"), data
    actual, expected = (sl.Regression.from_formula(f"y ~ {terms}", frame) for frame in frames)
    assert expected.rank == len(expected.design.names) - 1
    assert_same_fit(actual, expected, 1e-2)


def test_several_dependences_leave_other_coefficients_identified(data):
    data = data.assign(difference=data.a - data.b, twice=2 * data.total, one=data.a / data.a)
    stored = store_float32(data, "total", "difference", "twice")
    stored["one"] = (data.a / data.total).astype("float32") + (data.b / data.total).astype(
        "float32"
    )
    assert stored.one.nunique() > 1
    assert_same_fit(sl.Regression(stored, "y"), sl.Regression(data, "y"))


@pytest.mark.parametrize(
    "terms", ["age + x", "age + I(age**2) + x", "shifted + x", "age:C(year > 2) + x"]
)
def test_dependence_is_found_with_absorbed_effects(panel, terms):
    actual, expected = (
        sl.Regression.from_formula(f"y ~ {terms}", frame, absorb=["firm", "year"])
        for frame in (store_float32(panel, "age", "shifted"), panel)
    )
    assert_same_fit(actual, expected)
    assert actual.design.aside == expected.design.aside
    predicted = actual.fit(actual.terms).predict(store_float32(panel, "age", "shifted"))
    assert_allclose(predicted, expected.fitted_values(expected.terms), atol=1e-4)


def test_dependence_is_found_with_dummies(panel):
    formula, frames = (
        "y ~ age + I(age**2) + x + C(firm) + C(year)",
        [store_float32(panel, "age"), panel],
    )
    assert_same_fit(*(sl.Regression.from_formula(formula, frame) for frame in frames))


@pytest.mark.parametrize("terms", [".", "(a + b + total):x + x"])
def test_dependence_is_found_in_chunks(data, terms):
    actual, expected = (
        sl.Regression.from_chunks([frame[:3], frame[3:90], frame[90:]], f"y ~ {terms}", folds=3)
        for frame in (store_float32(data, "a", "total"), data)
    )
    assert_same_fit(actual, expected)
    results = [sl.select(p, "forward", sl.kfold(3), include=p.terms) for p in (actual, expected)]
    assert results[0].score == pytest.approx(results[1].score, rel=1e-4)


@pytest.mark.parametrize("criterion", ["bic", "press", sl.kfold(5)])
def test_scores_match_double_precision(data, criterion):
    problems = [sl.Regression(frame, "y") for frame in (store_float32(data, "total"), data)]
    actual, expected = (sl.select(p, "exhaustive", criterion, include=p.terms) for p in problems)
    assert actual.score == pytest.approx(expected.score, rel=1e-5)


def test_new_rows_are_predicted_unless_they_break_the_dependence(data, tmp_path):
    stored = store_float32(data, "a", "total")
    problem = sl.Regression(stored[:40], "y")
    result = sl.select(problem, "forward", "bic", include=problem.terms)
    expected = sl.Regression(data[:40], "y").fit(problem.terms).predict(data)
    result.save(tmp_path / "model.json")
    for model in (result, sl.load(tmp_path / "model.json")):
        assert_allclose(model.predict(stored), expected, atol=1e-3)
        with pytest.warns(UserWarning, match="cannot be predicted"):
            assert model.predict(stored.assign(total=stored.total + 0.01)).isna().all()
    assert sl.posterior(problem).predict(stored).notna().all()
    assert len(result.to_statsmodels(stored[40:]).params) == 4


def test_other_entry_points_see_the_dependence(data):
    stored = store_float32(data, "a", "b", "total", "x")
    X = stored.drop(columns="y").to_numpy()
    coefficients = sl.SubsetRegressor(include=["x0", "x1", "x3"]).fit(X, data.y).coded_coef_
    assert np.isnan(coefficients).tolist() == [True, True, False, True]
    small, large = (sl.Regression.from_formula(f, stored) for f in ("y ~ total + b", "y ~ ."))
    assert sl.compare_nested(small, large).q == 1
    assert sl.lagged(stored, "y", dict.fromkeys(["a", "b", "total"], 1)).rank == 2


@pytest.mark.parametrize(
    ("terms", "make_columns"),
    [
        ("u + v", lambda z: (z[0], z[0] + 2e-6 * z[1])),
        ("u + v", lambda z: (1e6 + z[0], 1e6 + z[1])),
        ("u + v", lambda z: (u := np.rint(1.5e7 + 1e5 * z[0]), u + (z[1] > 0))),
        ("u + v", lambda z: np.where(np.arange(ROW_COUNT) == 0, 999999999, z)),
        ("u + I(u**2) + I(u**3)", lambda z: 2000 + 5 * z),
        ("poly(u, 3, raw=True) + u:v + I(u**2):v + v", lambda z: 40.7 + 0.05 * z),
        ("u + v + I(1 * (u == 2.5)) + np.ceil(v)", lambda z: np.rint(2 * z + 5) / 2),
        ("u + bs(v, df=4) + sqrt(u - v + 0)", lambda z: (np.maximum(*z), z[1])),
    ],
)
def test_real_information_is_kept(terms, make_columns):
    rng = np.random.default_rng(0)
    u, v = np.float32(make_columns(rng.normal(size=(2, ROW_COUNT))))
    stored = pd.DataFrame({"u": u, "v": v, "y": rng.normal(size=ROW_COUNT)})
    problem = sl.Regression.from_formula(f"y ~ {terms}", stored)
    assert problem.rank == len(problem.design.names)
    assert np.array_equal(problem.sample.x, problem.design.matrix(stored, problem.terms)[0])


def test_double_precision_columns_keep_their_tolerance_beside_float32(data):
    data["total"] += 1e-8 * np.random.default_rng(1).normal(size=ROW_COUNT)
    assert sl.Regression(store_float32(data, "x"), "y").rank == 4
