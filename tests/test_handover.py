"""The model handed over is the model chosen, and a formula means what it means in the field."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LinearRegression

import selectlit as sl
from selectlit.engine.formulas.model_frame import model_frame
from selectlit.engine.inference import wald as inference

N = 150


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.uniform(1, 3, (N, 5)), columns=["x", "z", "a b", "w", "gappy"])
    data["f"], data["h"] = random.random(N) < 0.5, random.choice(["p", "q"], N)
    levels = ["none", "lo", "mid", "hi"]
    data["g"] = pd.Categorical(random.choice(levels[1:], N), levels, ordered=True)
    data["k"], data["n"] = pd.Categorical(random.choice([8, 4, 6], N)), random.integers(1, 5, N)
    data["t"] = pd.date_range("2001", periods=N, freq="MS", tz="Europe/London")
    data["y"] = 9 + data.x * data.f + data.z**2 + (data.g == "mid") + random.normal(size=N)
    data["text"] = random.normal(size=N).round(2).astype(str)
    data.loc[::9, "gappy"], data.loc[4, "text"] = np.nan, "n/a"
    return data.set_axis([f"r{i}" for i in range(N)])


def everything(problem, but=()):
    terms = [term for term in problem.terms if term not in but]
    return sl.select(
        problem, "forward", "bic", include=terms, max_size=problem_size(problem, terms)
    )


def problem_size(problem, terms):
    fitted = problem.fit(terms)
    return len(fitted.columns) - len(fitted.aliased)


def fit(formula, data, weights=None):
    return everything(sl.Regression.from_formula(formula, data, weights), but=["gappy"])


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + `a b` + text + g + k + f",
        "log(y) ~ sqrt(x) + exp10(z) + {x * z} + t.dt.month + I((n * 1000)**7 / 1e24)",
        "y ~ scale(x) + scale(z, scale=False) + standardize(w) + center(`a b`)",
        "y ~ poly(x, 3) + poly(z, degree=2, raw=True) + poly(log(w), 2):h",
        "y ~ bs(x, df=5, extrapolation='extend') + cs(z, df=3, constraints='center')",
        "y ~ C(g, contr.sum) + C(k, contr.helmert(scale=True)) + C(n, contr.treatment(base=3))",
        "y ~ C(g, contr.poly) + C(k, contr.diff) + C(n, contrasts=contr.helmert)",
        "y ~ C(g, levels=['hi', 'lo', 'mid', 'none']) + C(n, levels=[4, 3, 2, 1])",
        "y ~ x:g + z:f + C(h, Treatment) + C(nullable)",
        "y ~ f/x + I(z > 2):w",
        "I(y > 13) ~ I(g >= 'mid') + x.clip(upper=2) + I(~f) + I((z + N)**2)",
    ],
)
def test_the_formula_gives_the_same_fit_on_its_data(data, formula, weights):
    data["nullable"] = data.n.astype("Int64")
    result = pickle.loads(pickle.dumps(fit(f"{formula} + gappy", data, weights)))
    rows = model_frame(result.problem.sample, result.terms)
    assert "gappy" not in rows and rows.index.isin(data.gappy.dropna().index).all()
    theirs = smf.wls(result.formula, rows, weights=rows["(weights)"] if weights else 1.0).fit()
    assert_allclose(theirs.fittedvalues, result.predict(data.loc[rows.index]), rtol=1e-7, atol=1e-9)
    assert_allclose(np.sort(theirs.params), np.sort(result.coef), rtol=1e-5)
    again = fit(result.formula, rows, weights and "(weights)")
    assert_allclose(again.coef, result.coef, rtol=1e-6)


def test_a_factor_of_numbers_stays_a_factor_in_the_formula(data):
    result = fit("y ~ k", data)
    assert_allclose(smf.ols(result.formula, data.astype({"k": int})).fit().ssr, result.sse)


@pytest.mark.parametrize(
    "right", ["f/x", "x:f", "f*x", "x + x:f", "f:h", "h/f", "f:I(z > 2)", "I(z > 2)/x", "x:f:g"]
)
@pytest.mark.parametrize("kind", [bool, "boolean", object])
def test_a_boolean_is_a_factor_in_an_interaction(data, right, kind):
    data["g"] = data.g.cat.remove_unused_categories()
    result, theirs = fit(f"y ~ {right}", data.astype({"f": kind})), smf.ols(f"y ~ {right}", data)
    assert_allclose(result.predict(data), theirs.fit().fittedvalues)
    assert len(result.coef) == theirs.exog.shape[1]


@pytest.mark.parametrize(
    ("lower", "power"),
    [
        *(("x", f"I({p})") for p in ["x**2", "x*x", "x**2.0 / 100", "(x - 5)**2", "center(x)**2"]),
        *(("x", p) for p in ["np.power(x, 2)", "np.square(x)", "pow(x, 2)", "x.pow(2)", "{x**3}"]),
        ("x + I(x**2)", "I(x * x**2)"),
        ("x + I(x**2)", "x:I(x**2)"),
        ("`a b`", "I(`a b`**2)"),
        ("log(x)", "I(np.log(x)**2)"),
        ("I(x + z)", "I((x + z)**2)"),
        ("x + z", "I(x * z)"),
        ("x + z + I(x**2) + x:z", "I(x**2 * z)"),
        ("x + g + I(x**2) + x:g", "I(x**2):g"),
        ("x + f", "I(x * f)"),
    ],
)
def test_a_power_needs_its_lower_powers(data, lower, power):
    others = "w + I(w**2) + sqrt(x) + I(x**0.5 + 1) + I(1 / x) + I(x / z)"
    needs = sl.Regression.from_formula(f"y ~ {others} + {lower} + {power}", data).design.needs
    wanted = sl.Regression.from_formula(f"y ~ {lower}", data).terms
    (term,) = sl.Regression.from_formula(f"y ~ {power}", data).terms
    assert sorted(needs[term]) == sorted(wanted)
    assert needs.keys() <= {term, *wanted, "I(w ** 2)"}


def test_the_choice_among_powers_does_not_depend_on_the_origin(data):
    data["y"] = (data.x - 2) ** 2 + data.z / 10
    problems = (
        sl.Regression.from_formula("y ~ x + I(x**2) + I(x**3)", data.assign(x=data.x + shift))
        for shift in (-2, 0, 10)
    )
    assert {sl.select(p, "exhaustive", "bic").terms for p in problems} == {("x", "I(x ** 2)")}


FORMS = {
    "pandas": lambda d: d,
    "polars": pl.from_pandas,
    "arrow": lambda d: pa.Table.from_pandas(d, preserve_index=False),
    "arrow types": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
}
TYPED = "y ~ I(g >= 'mid') + t.dt.month + I(h > 'p') + C(n) + I(n**40 / 1e24):x + I(~f)"
CHANGES = [
    lambda d: d.astype({"g": str, "n": float, "f": int}),
    lambda d: d.assign(g=pd.Categorical(d.g.astype(str)), t=d.t.dt.tz_convert("UTC")),
    lambda d: d.assign(h=pd.Categorical(d.h, ["q", "p"], ordered=True), n=d.n.astype("int8")),
    lambda d: d.assign(t=d.t.dt.tz_localize(None).dt.as_unit("ms"), n=d.n.astype(str)),
    lambda d: d.assign(t=d.t.map(pd.Timestamp.isoformat)),
]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("change", CHANGES)
def test_new_rows_and_later_chunks_get_the_first_types(data, form, change):
    data = data.drop(columns=["k", "text"])
    columns = [
        data.g >= "mid",
        data.t.dt.month,
        data.h == "q",
        data.n**40.0 / 1e24 * data.x,
        data.f,
    ]
    X = np.column_stack([*columns, np.eye(5)[data.n][:, 1:]]).astype(float)
    expected = X @ np.linalg.lstsq(X, data.y)[0]
    first = FORMS[form](data)
    if form == "polars":
        first = first.with_columns(pl.col("g").cast(str).cast(pl.Enum(list(data.g.cat.categories))))
    result = fit(TYPED, first)
    assert_allclose(result.predict(FORMS[form](change(data))), expected)
    streamed = sl.Regression.from_chunks([first[:90], FORMS[form](change(data)[90:])], TYPED)
    assert_allclose(everything(streamed).predict(data), expected)


@pytest.mark.parametrize(
    ("term", "new", "message"),
    [
        ("I(g >= 'mid')", {"g": "top"}, "unseen level 'top'"),
        ("t.dt.month", {"t": "01/02/2024"}, "'t' was of type"),
        ("t.dt.month", {"t": 2024}, "'t' was of type"),
        ("I(~f)", {"f": 2}, "true or false"),
        ("C(n)", {"n": 1.5}, "unseen level 1.5"),
    ],
)
def test_new_rows_that_cannot_take_the_first_type_are_refused(data, term, new, message):
    result = fit(f"y ~ {term}", data)
    if message.startswith("unseen"):
        with pytest.warns(UserWarning, match=message):
            assert np.isnan(result.predict(new)).all()
    else:
        with pytest.raises(ValueError, match=message):
            result.predict(new)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3"])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("kind", ["formula", "frame", "array"])
def test_statsmodels_predicts_by_name(data, kind, weights, cov_type):
    old, new = data[:100], data[100:104]
    w = old.w if weights else None
    if kind == "formula":
        right, rows = "center(x) * h + np.log(Q('a b'))", new[new.columns[::-1]]
        result = fit(f"y ~ {right}", old, weights)
    elif kind == "frame":
        right, rows = "h + Q('a b') + x", new[new.columns[::-1]]
        result = everything(sl.Regression(old[["h", "a b", "x"]], old.y, w))
    else:
        right, rows = "x + z", new[["x", "w", "z"]].to_numpy()
        result = everything(sl.Regression(old[["x", "w", "z"]].to_numpy(), old.y, w), but=["x1"])
    ours = pickle.loads(pickle.dumps(result.to_statsmodels(cov_type=cov_type)))
    theirs = smf.wls(f"y ~ {right}", old, weights=old.w if weights else 1.0).fit(cov_type=cov_type)
    assert_allclose(ours.predict(rows), theirs.predict(new))
    assert_allclose(ours.get_robustcov_results().predict(rows), theirs.predict(new))
    table = ours.get_prediction(rows, weights=new.w).summary_frame()
    assert_allclose(
        table, theirs.get_prediction(data[100:], weights=data.w[100:]).summary_frame()[:4]
    )
    assert_allclose(ours.get_prediction().summary_frame(), theirs.get_prediction().summary_frame())
    assert_allclose(ours.predict(ours.model.exog, transform=False), theirs.fittedvalues)
    if kind == "array":
        with pytest.raises(ValueError, match="transform=False"):
            ours.predict(ours.model.exog)
    else:
        assert table.index.equals(new.index) and ours.predict(rows).index.equals(new.index)
        assert_allclose(
            ours.get_prediction(
                pl.from_pandas(rows.drop(columns="k")), weights="w"
            ).summary_frame(),
            table,
        )
        assert ours.predict(rows.assign(x=np.nan)).isna().all()


def test_statsmodels_keeps_its_diagnostics_and_its_digits(data):
    data = data.drop(columns="t")
    ours = fit("y ~ x + z", data).to_statsmodels(cov_type="nonrobust")
    theirs = smf.ols("y ~ x + z", data).fit()
    assert_allclose(ours.predict(sm.add_constant(data[["x", "z"]].to_numpy())), theirs.predict())
    assert_allclose(ours.get_influence().cooks_distance, theirs.get_influence().cooks_distance)
    far = data.assign(x=data.x + 1e9)
    table = (
        fit("y ~ x + z", far)
        .to_statsmodels(cov_type="nonrobust")
        .get_prediction(far)
        .summary_frame()
    )
    assert_allclose(table, theirs.get_prediction(data).summary_frame(), rtol=1e-4)


def test_statsmodels_labels_what_dependent_columns_estimate(data):
    data = data.drop(columns="t")
    tied = data.assign(z=2 * data.x - 3)
    result, theirs = fit("y ~ x + z + w", tied), smf.ols("y ~ x + w", data).fit()
    ours = result.to_statsmodels(cov_type="nonrobust")
    assert list(ours.params.index) == ["Intercept - 3*z", "x + 2*z", "w"]
    assert_allclose(ours.conf_int(), theirs.conf_int())
    assert_allclose(ours.get_prediction(tied).conf_int(), theirs.get_prediction(data).conf_int())
    with pytest.raises(ValueError, match="cannot be predicted"):
        ours.predict(data)
    assert_allclose(result.to_statsmodels(data).params, smf.ols("y ~ x + z + w", data).fit().params)


@pytest.mark.parametrize("form", [pd.DataFrame, np.asarray, pl.from_pandas])
def test_the_estimator_pairs_rows_by_position(data, form):
    X, y = data[["x", "z"]], data.y.set_axis(data.index[::-1])
    weights = data.w.reset_index(drop=True)
    ours = sl.SubsetRegressor().fit(form(X), y, weights)
    assert_allclose(ours.coef_, LinearRegression().fit(X, y, weights).coef_)


def test_the_estimator_gives_the_results_coefficients(data):
    X = data[["x", "z", "w"]].assign(twice=2 * data.x)
    model = sl.SubsetRegressor(include=["x", "twice"]).fit(X, data.y)
    slope = smf.ols("y ~ x + z", data).fit().params.z
    assert_allclose(model.coded_coef_, [np.nan, slope, 0, np.nan])
    assert_allclose(model.predict(X), smf.ols("y ~ x + z", data).fit().fittedvalues)
    selector = SelectFromModel(model, threshold=1e-9).fit(X, data.y)
    assert list(selector.get_feature_names_out()) == ["x", "z", "twice"]


def test_statsmodels_inherits_groups_and_time(data):
    data["firm"] = np.arange(N) // 5
    old, new = data[:100], data[100:]
    grouped = everything(sl.Regression.from_formula("y ~ x", old, groups="firm"))
    timed = everything(
        sl.Regression.from_formula("y ~ x", old.sample(frac=1, random_state=0), time="t")
    )
    for given, rows in [(None, old), (new.sample(frac=1, random_state=0), new)]:
        model = smf.ols("y ~ x", rows)
        theirs = model.fit(cov_type="cluster", cov_kwds={"groups": rows.firm})
        ours = pickle.loads(pickle.dumps(grouped.to_statsmodels(given)))
        assert_allclose(ours.cov_params(), theirs.cov_params())
        assert_allclose(ours.get_prediction(new).se_mean, theirs.get_prediction(new).se_mean)
        assert "clustered by firm" in str(ours.summary())
        table = inference.Tests(sl.Regression.from_formula("y ~ x", rows), ("x",)).table()
        assert_allclose(timed.to_statsmodels(given).bse, table.se)
        assert (timed.to_statsmodels(given).conf_int()[1] >= table.upper - 1e-9).all()
        assert_allclose(timed.to_statsmodels(given, cov_type="nonrobust").bse, model.fit().bse)
    with pytest.raises(ValueError, match="fresh rows' groups"):
        grouped.to_statsmodels(new.drop(columns="firm"))


def test_an_expression_of_other_columns_may_fit_exactly(data):
    months = pl.from_pandas(data[["t"]].assign(y=data.t.dt.month))
    assert fit("y ~ t.dt.month", months).sse == 0


def test_a_level_in_colour_is_not_another_level(data):
    data.loc["r7", "h"] = "\x1b[1;31mp\x1b[0m"
    with pytest.raises(ValueError, match="easily missed"):
        fit("y ~ h", data)


@pytest.mark.parametrize("weights", [None, "w"])
def test_statsmodels_errors_are_robust_by_default(data, weights):
    data = data.drop(columns="t")
    result = fit("y ~ x + h", data[:100], weights)
    for rows, fresh in [(data[:100], {}), (data[60:], {"rows": data[60:], "weights": weights})]:
        ours = pickle.loads(pickle.dumps(result.to_statsmodels(**fresh)))
        model = smf.wls("y ~ x + h", rows, weights=rows.w if weights else 1.0)
        theirs = model.fit(cov_type="HC3", use_t=True)
        assert_allclose(np.sort(ours.conf_int(), axis=0), np.sort(theirs.conf_int(), axis=0))
        assert_allclose(ours.f_pvalue, theirs.f_pvalue)
        assert_allclose(ours.get_prediction().conf_int(), theirs.get_prediction().conf_int())
        assert "HC3" in str(ours.summary())
    assert "nonrobust" in str(result.to_statsmodels(cov_type="nonrobust").summary())


def test_default_errors_survive_a_distant_column_and_a_lone_row(data):
    data = data.drop(columns="t")
    theirs = smf.ols("y ~ x + z", data).fit(cov_type="HC3")
    far = fit("y ~ x + z", data.assign(x=data.x + 1e9)).to_statsmodels()
    assert_allclose(far.bse[1:], theirs.bse[1:], rtol=1e-4)
    lone = fit("y ~ x + z + d", data.assign(d=np.arange(N) == 5)).to_statsmodels()
    without = smf.ols("y ~ x + z", data.drop(index=data.index[5])).fit(cov_type="HC3")
    assert_allclose(lone.bse[["x", "z"]], without.bse[1:])
