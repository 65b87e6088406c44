"""The methods of a `to_statsmodels` result agree with those of a native statsmodels fit."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats import diagnostic

import selectlit as sl

ROW_COUNT = 120
TERMS = "g + x + z + x:z"  # In patsy's order, so that the coefficients pair by position
GLM_KINDS = ["binomial", "trials", "poisson", "offset", "quasipoisson"]


def make_data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["x", "z", "y"])
    data["g"], data["w"] = rng.choice(list("abc"), ROW_COUNT), rng.integers(1, 9, ROW_COUNT)
    data["y"] += data.x + (data.g == "b")
    data["event"], data["share"] = 1 * (data.y > 0), rng.binomial(data.w, 0.4) / data.w
    data["count"] = rng.poisson(data.w * np.exp(0.3 * data.y))
    return data


DATA = make_data()


def convert_full_model(formula, data=DATA, cov_type="nonrobust", **options):
    problem = sl.Regression.from_formula(formula, data, **options)
    result = sl.select(problem, "forward", "bic", include=problem.terms)
    return result.to_statsmodels(**({"cov_type": cov_type} if cov_type else {}))


def fit_pair(kind, cov_type="nonrobust"):
    "Return the converted fit, after a pickle round trip, and the native classical fit."
    binomial, poisson = sm.families.Binomial(), sm.families.Poisson()
    match kind:
        case "ols":
            formula, options = f"y ~ {TERMS}", {}
            native = smf.ols(formula, DATA).fit()
        case "wls":
            formula, options = f"y ~ {TERMS}", {"weights": "w"}
            native = smf.wls(formula, DATA, weights=DATA.w).fit()
        case "binomial":
            formula, options = f"event ~ {TERMS}", {"family": kind}
            native = smf.glm(formula, DATA, family=binomial).fit(tol=1e-12)
        case "trials":
            formula, options = f"share ~ {TERMS}", {"family": "binomial", "weights": "w"}
            trials = DATA.loc[DATA.index.repeat(DATA.w)]
            trials["share"] = 1 * (
                trials.groupby(level=0).cumcount() < round(trials.share * trials.w)
            )
            native = smf.glm(formula, trials.reset_index(), family=binomial).fit(tol=1e-12)
        case "offset":
            formula, options = f"count ~ {TERMS} + offset(log(w))", {"family": "poisson"}
            model = smf.glm(f"count ~ {TERMS}", DATA, family=poisson, offset=np.log(DATA.w))
            native = model.fit(tol=1e-12)
        case _:
            formula, options, is_quasi = f"count ~ {TERMS}", {"family": kind}, kind != "poisson"
            model = smf.glm(formula, DATA, family=poisson)
            native = model.fit(tol=1e-12, scale="X2" if is_quasi else None, use_t=is_quasi)
    converted = convert_full_model(formula, cov_type=cov_type, **options)
    return pickle.loads(pickle.dumps(converted)), native


COMMON_METHODS = {
    "summary2": lambda fit: fit.summary2().tables[1],
    "likelihood": lambda fit: [fit.llf, fit.aic, fit.df_model, fit.df_resid, fit.scale],
    "t_test": lambda fit: fit.t_test("x = z").pvalue,
    "f_test": lambda fit: fit.f_test("g[T.b] = 0, g[T.c] = 0").pvalue,
    "wald_test_terms": lambda fit: fit.wald_test_terms(scalar=True).table.loc[["g", "x:z"]],
    "t_test_pairwise": lambda fit: fit.t_test_pairwise("g").result_frame.loc[["b-a", "c-b"]],
    "predict": lambda fit: fit.predict(),
    "refit": lambda fit: fit.model.fit().params,
}
LINEAR_METHODS = {
    **{
        f"anova_{typ}": lambda fit, typ=typ: sm.stats.anova_lm(fit, typ=typ).loc[["g", "x", "x:z"]]
        for typ in (2, 3)
    },
    "anova_robust": lambda fit: sm.stats.anova_lm(fit, typ=2, robust="hc3"),
    "get_prediction": lambda fit: fit.get_prediction().summary_frame(),
    "get_robustcov_results": lambda fit: fit.get_robustcov_results("HC1").bse,
    "breusch_godfrey": lambda fit: diagnostic.acorr_breusch_godfrey(fit, 2)[:2],
    "condition_number": lambda fit: fit.condition_number,
}
OLS_METHODS = {
    "outlier_test": lambda fit: fit.outlier_test(),
    "get_influence": lambda fit: fit.get_influence().summary_frame(),
    "linear_reset": lambda fit: diagnostic.linear_reset(fit, 2).pvalue,
    "compare_f_test": lambda fit: fit.compare_f_test(smf.ols("y ~ x", DATA).fit()),
}
GLM_METHODS = {
    "deviance": lambda fit: [fit.deviance, fit.null_deviance, fit.pseudo_rsquared()],
    "residuals": lambda fit: [fit.resid_deviance, fit.resid_pearson, fit.resid_response],
    "get_influence": lambda fit: fit.get_influence().cooks_distance[0],
    "linear_predictor": lambda fit: fit.predict(which="linear"),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kind", ["ols", "wls", *GLM_KINDS])
def test_methods_match_native_fit(kind):
    converted, native = fit_pair(kind)
    methods = COMMON_METHODS | (GLM_METHODS if kind in GLM_KINDS else LINEAR_METHODS)
    if kind == "ols":
        methods |= OLS_METHODS
    if kind in ("binomial", "poisson"):
        methods["get_margeff"] = lambda fit: fit.get_margeff().summary_frame()
        methods["get_distribution"] = lambda fit: fit.get_distribution().mean()
    for name, method in methods.items():
        actual, expected = (np.asarray(method(fit), float) for fit in (converted, native))
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    "options", [{}, {"which": "mean"}, {"which": "linear"}, {"which": "mean", "average": True}]
)
@pytest.mark.parametrize("rows", [None, DATA])
def test_get_prediction_includes_offset(rows, options):
    converted, native = fit_pair("offset")
    expected = native.get_prediction(DATA, offset=np.log(DATA.w).to_numpy(), **options)
    actual = converted.get_prediction(rows, **options)
    assert_allclose(actual.summary_frame(), expected.summary_frame(), rtol=1e-5)
    assert_allclose(converted.get_distribution(rows).mean(), native.fittedvalues)


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3", None])
@pytest.mark.parametrize("kind", GLM_KINDS)
def test_glm_hc_errors_match_working_regression(kind, cov_type):
    converted, native = fit_pair(kind, cov_type)
    root_weights = np.sqrt(native.model.weights)
    working = sm.OLS(np.asarray(native.resid_pearson), native.model.exog * root_weights[:, None])
    assert_allclose(converted.bse, working.fit(cov_type=cov_type or "HC3").bse, rtol=1e-5)
    assert converted.cov_type == (cov_type or "HC3")


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3"])
def test_hc_errors_with_frequency_weights_match_expanded_rows(cov_type):
    converted = convert_full_model("y ~ x", DATA, cov_type, weights="w", weight_type="frequency")
    expanded = DATA.loc[DATA.index.repeat(DATA.w)]
    assert_allclose(converted.bse, smf.ols("y ~ x", expanded).fit(cov_type=cov_type).bse)


def test_glm_hc3_matches_default_with_singleton_level():
    data = DATA.assign(g=DATA.g.mask(DATA.index == DATA["count"].idxmax(), "d"))
    fits = [convert_full_model("count ~ g", data, kind, family="poisson") for kind in ("HC3", None)]
    assert_allclose(fits[0].bse, fits[1].bse, rtol=1e-6)


@pytest.mark.parametrize("kind", ["ols", "wls"])
def test_sequential_anova_matches_nested_fits(kind):
    weights = DATA.w if kind == "wls" else 1.0
    nested = ["1", "g", "g + x", "g + x + z", TERMS]
    sse = [smf.wls(f"y ~ {terms}", DATA, weights=weights).fit().ssr for terms in nested]
    assert_allclose(sm.stats.anova_lm(fit_pair(kind)[0]).sum_sq, [*-np.diff(sse), sse[-1]])


def test_anova_uses_default_robust_covariance():
    table = sm.stats.anova_lm(fit_pair("ols", None)[0], typ=2)
    assert_allclose(table.F, sm.stats.anova_lm(fit_pair("ols")[1], typ=2, robust="hc3").F)


def test_anova_handles_aliased_columns_bundles_and_unparsable_names():
    data = DATA[["y", "x", "z", "g"]].assign(is_b=DATA.g == "b", twice=2 * DATA.x)
    data = data[["y", "x", "twice", "z", "is_b", "g"]].rename(columns={"z": "a: (b"})
    problem = sl.Regression(data, "y", needs={"x": ["a: (b"], "a: (b": ["x"]})
    result = sl.select(problem, "forward", "bic", include=problem.terms)
    table = sm.stats.anova_lm(result.to_statsmodels(cov_type="nonrobust"))
    expected = sm.stats.anova_lm(
        smf.ols("y ~ x + z + I(1 * (g == 'b')) + I(1 * (g == 'c'))", DATA).fit()
    )
    assert list(table.index) == ["x", "a: (b", "is_b", "g", "Residual"]
    assert_allclose(table, expected)


def test_pairwise_tests_do_not_depend_on_contrasts():
    converted = convert_full_model("y ~ x + C(g, contr.sum)")
    actual = converted.t_test_pairwise("C(g, contr.sum)").result_frame
    assert_allclose(actual.t, smf.ols("y ~ x + g", DATA).fit().t_test_pairwise("g").result_frame.t)
