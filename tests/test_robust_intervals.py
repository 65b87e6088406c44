"""Conditional intervals under heteroskedasticity, against statsmodels and by simulation."""

import numpy as np
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats

import selectlit as sl
from selectlit.engine.results import steps

ERROR_SCALES = {
    "equal": lambda x: np.ones(len(x)),
    "exponential": lambda x: np.exp(0.8 * x[:, 0]),
    "contrast": lambda x: 0.1 + abs(x[:, 0] - x[:, 1]),
    "small_group": lambda x: 1 + 3 * (x[:, 0] > 1),
}


def simulate_problem(kind, t_ratio, row_count, column_count, rng):
    "A problem with two true columns and errors of variance one on average; its design and mean."
    x = rng.normal(size=(row_count, column_count)) + 0.4 * rng.normal(size=(row_count, 1))
    scale, mean = ERROR_SCALES[kind](x), x[:, :2].sum(axis=1) * t_ratio / np.sqrt(row_count)
    y = mean + rng.normal(size=row_count) * scale / np.sqrt(np.mean(scale**2))
    return sl.Regression(x, y), x, mean


def is_covered(table, x, mean, mask):
    "For each slope of the chosen model, whether its interval contains its expected value."
    expected = np.linalg.lstsq(np.c_[np.ones(len(x)), x[:, mask]], mean)[0]
    return list((table.lower < expected) & (expected < table.upper))[1:]


@pytest.mark.parametrize(
    ("kind", "t_ratio", "search"),
    [
        ("equal", 3, "forward"),
        ("exponential", 10, "exhaustive"),
        ("contrast", 3, "exhaustive"),
        ("small_group", 3, "stepwise"),
    ],
)
def test_default_intervals_cover(kind, t_ratio, search):
    rng, covered = np.random.default_rng(0), []
    for _ in range(150):
        problem, x, mean = simulate_problem(kind, t_ratio, 200, 3, rng)
        result = sl.select(problem, search, "bic")
        covered += is_covered(result.intervals(), x, mean, result.chosen.mask)
    assert 0.92 <= np.mean(covered) <= 0.98


def test_the_step_converges_to_the_true_covariance_times_eta():
    problem, x, _ = simulate_problem("contrast", 0, 40_000, 3, np.random.default_rng(0))
    fit, centred = problem.fit(["x0"]), x - x.mean(axis=0)
    estimator = steps.build_sandwich(problem, fit, "robust", problem.variance)
    _, direction = steps.iter_robust_directions(problem, fit, estimator)
    variances = ERROR_SCALES["contrast"](x) ** 2
    eta, variances = centred[:, 0] / np.sum(centred[:, 0] ** 2), variances / variances.mean()
    se = np.sqrt(variances @ eta**2)
    columns = problem.factor.r[:, :-1] * problem.factor.scale[:-1]
    assert_allclose(direction.se, se, rtol=0.03)
    assert_allclose(direction.step @ columns / 200, variances * eta / se @ centred / 200, atol=0.06)


@pytest.fixture
def data():
    frame = sl.datasets.simulate(n=90, p=4, seed=1).eval("y = x0 + (y - x0) * abs(x0 - x1)")
    return frame.assign(w=np.resize([1, 2, 3], 90), firm=np.arange(90) // 9)


@pytest.mark.parametrize("errors", ["HC1", "HC3"])
def test_named_estimators_equal_statsmodels_when_nothing_is_selected(data, errors):
    problem = sl.Regression.from_formula("y ~ x0 + x1 + x2", data, weights="w")
    table = sl.select(problem, "forward", "bic", include=problem.terms).intervals(errors=errors)
    expected = smf.wls("y ~ x0 + x1 + x2", data, weights=data.w).fit(cov_type=errors, use_t=True)
    assert_allclose(table, expected.summary2().tables[1], rtol=1e-7)
    assert errors in table.attrs["note"]


@pytest.mark.parametrize("absorb", [None, "firm"])
def test_frequency_weights_equal_the_expanded_rows(data, absorb):
    formula, expanded = "y ~ x0 + x1 + x2 + x3", data.loc[data.index.repeat(data.w)]
    problems = [
        sl.Regression.from_formula(formula, data, "w", weight_type="frequency", absorb=absorb),
        sl.Regression.from_formula(formula, expanded.reset_index(drop=True), absorb=absorb),
    ]
    actual, expected = (sl.select(p, "exhaustive", "bic").intervals() for p in problems)
    assert_allclose(actual, expected, rtol=1e-6)


def test_the_header_marks_the_unconditional_columns(data):
    table = sl.select(sl.Regression(data, "y"), "forward", "bic").intervals().round(2)
    assert list(table) == ["coefficient", "se", "t", "p_value", "lower", "upper"]
    assert "se, t: unconditional" in repr(table) and "se, t: unconditional" in table.to_html()


def test_chunks_need_classical_errors(data):
    result = sl.select(sl.Regression.from_chunks([data], "y ~ x0 + x1"), "forward", "bic")
    with pytest.raises(ValueError, match='errors="classical"'):
        result.intervals()
    whole = sl.select(sl.Regression.from_formula("y ~ x0 + x1", data), "forward", "bic")
    assert_allclose(result.intervals(errors="classical"), whole.intervals(errors="classical"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"errors": "CR1"}, "CR1"), ({"errors": "HC3", "sigma": 1}, "only one")],
)
def test_invalid_errors_are_refused(data, settings, message):
    with pytest.raises(ValueError, match=message):
        sl.select(sl.Regression(data, "y"), "forward", "bic").intervals(**settings)


def test_a_criterion_adjusted_for_sampling_weights_is_refused(data):
    problem = sl.Regression.from_formula("y ~ x0 + x1", data, "w", weight_type="sampling")
    with pytest.raises(ValueError, match=r"adjusted for.*select_then_test"):
        sl.select(problem, "forward", "bic").intervals()


def simulate_overdispersed_counts(rng):
    "A Poisson problem with the slopes 0 and 0.5, whose variance is that of a negative binomial."
    x = rng.normal(size=(200, 2))
    counts = rng.poisson(np.exp(1 + 0.5 * x[:, 1]) * rng.gamma(2, 0.5, 200))
    return sl.Regression(x, counts, family="poisson")


@pytest.mark.parametrize("kind", ["equal", "exponential", "overdispersed"])
def test_compare_nested_keeps_its_level(kind):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(200):
        if kind == "overdispersed":
            problem = simulate_overdispersed_counts(rng)
        else:
            problem = simulate_problem(kind, 0, 200, 2, rng)[0]
        p_values.append(sl.compare_nested(["x1"], ["x0", "x1"], problem, "bic").p_value)
    assert 0.01 <= np.mean(np.less(p_values, 0.05)) <= 0.08


def test_compare_nested_equals_the_wald_test_of_statsmodels(data):
    problem = sl.Regression.from_formula("y ~ x0 + x1 + x2", data)
    actual = sl.compare_nested(["x0"], problem, problem, errors="HC3")
    fit = smf.ols("y ~ x0 + x1 + x2", data).fit(cov_type="HC3")
    expected = fit.f_test("x1 = 0, x2 = 0")
    assert_allclose([actual.f, actual.p_value], [expected.fvalue, expected.pvalue])


def test_compare_nested_is_classical_in_a_very_small_sample(data):
    problem = sl.Regression.from_formula("y ~ x0 + x1 + x2", data[:8])
    assert sl.compare_nested(["x0"], problem, problem).test == "the classical F test"


@pytest.mark.parametrize("kind", ["equal", "exponential", "overdispersed"])
def test_default_credible_intervals_cover_a_strong_effect(kind):
    rng, covered = np.random.default_rng(0), []
    for _ in range(120):
        if kind == "overdispersed":
            problem, term = simulate_overdispersed_counts(rng), "x1"
        else:
            problem, term = simulate_problem(kind, 0.5 * np.sqrt(200), 200, 2, rng)[0], "x0"
        row = sl.posterior(problem).intervals().loc[term]
        covered.append(row.lower < 0.5 < row.upper)
    assert np.mean(covered) >= 0.9


def test_the_posterior_of_one_model_has_the_larger_standard_error(data, tmp_path):
    problem = sl.Regression.from_formula("y ~ x0 + x1", data)
    actual, fit = sl.posterior(problem, include=problem.terms), smf.ols("y ~ x0 + x1", data).fit()
    expected = np.maximum(fit.bse, fit.HC3_se)
    assert_allclose(actual.coef_sd, expected)
    intervals, critical = actual.intervals(), stats.t(fit.df_resid).ppf(0.975)
    assert_allclose(intervals.upper - intervals.lower, 2 * critical * expected, rtol=1e-5)
    actual.save(tmp_path / "posterior.json")
    assert_allclose(sl.load(tmp_path / "posterior.json").intervals(), actual.intervals())
