"""Criteria, F rules and posteriors allow for groups, time and sampling weights."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter
from scipy.special import expit

import selectlit as sl
from selectlit.engine.families.adjustment import adjust_problem

NOISE = [f"x{j}" for j in range(8)]


def draw_ar1(rng, shape, rho):
    """Stationary AR(1) series of unit variance along the first axis."""
    innovations = rng.normal(size=shape)
    innovations[1:] *= np.sqrt(1 - rho**2)
    return lfilter([1], [1, -rho], innovations, axis=0)


def make_frame(values, effect, **roles):
    """Columns: the error, a true regressor, then eight noise columns."""
    data = pd.DataFrame(values, columns=["y", "true", *NOISE])
    return data.assign(y=data.y + effect * data.true, **roles)


def make_clusters(rng, group_count, size, effect=1.5, between=1.0):
    firm = np.repeat(np.arange(group_count), size)
    shared = rng.normal(size=(group_count, 10)) * np.r_[between, np.ones(9)]
    return make_frame(shared[firm] + rng.normal(size=(len(firm), 10)), effect, firm=firm)


def make_panel(rng, rho=0.0, shock=0.0, effect=1.0, shape=(20, 40)):
    values = draw_ar1(rng, (*shape, 10), rho) + shock * rng.normal(size=(shape[0], 1, 10))
    year, firm = np.indices(shape).reshape(2, -1)
    return make_frame(values.reshape(-1, 10), effect, firm=firm, year=year)


def make_series(rng):
    return make_frame(draw_ar1(rng, (150, 10), 0.8), 1.5, year=np.arange(150))


def make_two_way(rng):
    data = make_panel(rng, shock=1.0, effect=1.5)
    data.iloc[:, :10] += rng.normal(size=(40, 10))[data.firm]
    return data


def make_binary(rng, data):
    return data.assign(y=rng.random(len(data)) < expit(data.y))


def make_counts(rng, data):
    return data.assign(y=rng.poisson(np.exp(0.4 * data.y)))


def make_survey(rng):
    return make_frame(rng.normal(size=(500, 10)), 1.5, w=1000 * rng.lognormal(0, 0.8, 500))


def make_case_control(rng):
    population = make_frame(rng.normal(size=(20_000, 10)), 0)
    is_case = rng.random(20_000) < expit(-4.5 + population.true)
    chance = np.where(is_case, 1, 0.02)
    return population.assign(y=is_case, w=1 / chance)[rng.random(20_000) < chance]


def make_varying_slopes(rng):
    data = make_clusters(rng, 30, 20, between=0)
    data.iloc[:, 2:10] = rng.normal(size=(600, 8))
    slopes = rng.normal(size=(30, 3))[data.firm]
    return data.assign(y=data.y + np.vecdot(slopes, data[NOISE[:3]].to_numpy()))


FIRM, PANEL = {"groups": "firm"}, {"groups": "firm", "time": "year"}
SAMPLING, LOGISTIC = {"weights": "w", "weight_type": "sampling"}, {"family": "binomial"}
DESIGNS = {
    "independent": (lambda rng: make_clusters(rng, 40, 10, between=0), FIRM),
    "15 clusters": (lambda rng: make_clusters(rng, 15, 20), FIRM),
    "40 clusters": (lambda rng: make_clusters(rng, 40, 10), FIRM),
    "150 clusters": (lambda rng: make_clusters(rng, 150, 10), FIRM),
    "panel": (lambda rng: make_panel(rng, 0.8), PANEL | {"absorb": "firm"}),
    "panel without a time": (
        lambda rng: make_panel(rng, 0.8).drop(columns="year").sample(frac=1, random_state=0),
        FIRM | {"absorb": "firm"},
    ),
    "series": (make_series, {"time": "year"}),
    "period shocks": (lambda rng: make_panel(rng, shock=1.0, effect=1.5), PANEL),
    "two-way": (make_two_way, {"groups": ["firm", "year"]}),
    "group and period effects": (make_two_way, PANEL),
    "varying slopes": (make_varying_slopes, FIRM),
    "logistic clusters": (
        lambda rng: make_binary(rng, make_clusters(rng, 40, 20)),
        FIRM | LOGISTIC,
    ),
    "Poisson clusters": (
        lambda rng: make_counts(rng, make_clusters(rng, 40, 20)),
        FIRM | {"family": "poisson"},
    ),
    "sampling weights": (make_survey, SAMPLING),
    "logistic survey": (lambda rng: make_binary(rng, make_survey(rng)), SAMPLING | LOGISTIC),
    "case-control": (make_case_control, SAMPLING | LOGISTIC),
}


def make_problem(design, seed=0, **options):
    make_data, roles = DESIGNS[design]
    return sl.Regression(make_data(np.random.default_rng(seed)), "y", **roles | options)


def get_noise_rate(selections):
    return np.mean([np.isin(NOISE, terms) for terms in selections])


@pytest.mark.parametrize("design", DESIGNS)
def test_noise_is_rejected_and_a_strong_column_is_found(design):
    problems = [make_problem(design, seed) for seed in range(40)]
    selections = [sl.select(problem, "exhaustive", "bic").terms for problem in problems]
    assert get_noise_rate(selections) <= 0.06
    assert np.mean(["true" in terms for terms in selections]) >= 0.95
    if problems[0].squared:
        rule = sl.alpha_to_enter(0.05)
        assert (
            0.01 <= get_noise_rate(sl.select(p, "stepwise", rule).terms for p in problems) <= 0.09
        )


def test_the_textbook_criterion_fails_where_the_adjusted_one_holds():
    problems = (make_problem("15 clusters", seed, adjust_dependence=False) for seed in range(20))
    assert (
        get_noise_rate(sl.select(problem, "exhaustive", "bic").terms for problem in problems) > 0.2
    )


def test_independent_errors_give_the_textbook_result():
    adjusted_count = 0
    for seed in range(60):
        data = make_clusters(np.random.default_rng(seed), 40, 10, between=0)
        result = sl.select(sl.Regression(data, "y", groups="firm"), "forward", "bic")
        expected = sl.select(sl.Regression(data.drop(columns="firm"), "y"), "forward", "bic")
        adjusted_count += bool(result.adjustment)
        if not result.adjustment:
            pd.testing.assert_frame_equal(result.path, expected.path, check_exact=True)
            assert "show no dependence" in result.report()
    assert adjusted_count <= 6


@pytest.mark.parametrize("design", ["panel", "logistic clusters", "series"])
def test_adjust_dependence_false_gives_the_textbook_result(design):
    problem = make_problem(design, adjust_dependence=False)
    make_data, roles = DESIGNS[design]
    data = make_data(np.random.default_rng(0))
    plain = sl.Regression(
        data[["true", *NOISE]],
        data.y,
        family=roles.get("family"),
        absorb=data.firm if "absorb" in roles else None,
    )
    result = sl.select(problem, "exhaustive", "bic")
    assert result.score == sl.select(plain, "exhaustive", "bic").score and not result.adjustment
    assert_allclose(sl.posterior(problem).inclusion, sl.posterior(plain).inclusion)
    assert "adjust_dependence=False" in result.report()


def test_adjusted_sse_is_the_wald_statistic_under_the_anova_covariance():
    """With balanced groups and group-level columns, the working covariance has a closed form."""
    rng, firm = np.random.default_rng(0), np.repeat(np.arange(400), 5)
    means = rng.normal(size=(400, 3))
    y = 0.2 * means[firm, 0] + rng.normal(size=400)[firm] + rng.normal(size=2000)
    problem = sl.Regression(means[firm], y, groups=firm)
    between = sm.OLS(y.reshape(400, 5).mean(axis=1), sm.add_constant(means)).fit()
    wald = between.wald_test(np.eye(4)[[1, 3]], scalar=True, use_f=False).statistic
    masks = np.array([problem.mask(["x1"]), problem.mask(problem.terms)])
    restricted, full = adjust_problem(problem).measure(masks)[0]
    assert_allclose((restricted / full - 1) * 1996, wald, rtol=0.1)
    assert_allclose(full, sm.OLS(y, sm.add_constant(means[firm])).fit().ssr)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_sampling_weights_give_the_design_based_wald_statistic(family):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(20_000, 2)), rng.lognormal(0, 0.7, 20_000)
    y = 0.1 * x[:, 0] + rng.logistic(size=20_000) * (1 + (family == "gaussian") * x[:, 0] ** 2)
    y = y if family == "gaussian" else 1.0 * (y > 0)
    problem = sl.Regression(x, y, weights, family=family, weight_type="sampling")
    theirs = sm.GLM(
        y, sm.add_constant(x), getattr(sm.families, family.title())(), var_weights=weights
    )
    statistic = sl.compare_nested(["x1"], ["x0", "x1"], problem).criterion_statistic
    assert_allclose(statistic, theirs.fit(cov_type="HC0").tvalues[1] ** 2, rtol=0.05)


@pytest.mark.parametrize("design", ["40 clusters", "logistic clusters", "logistic survey"])
def test_every_search_ranks_by_the_same_adjusted_score(design, take_route):
    problem = make_problem(design)
    masks = np.array(list(np.ndindex(*[2] * 9)), bool)
    loss, size = adjust_problem(problem).measure(masks)
    misfit = problem.n * np.log(loss / problem.n) if problem.squared else loss
    expected = np.sort(misfit + 0.5 * size)[:5]
    for route in ("numpy", "kernel", "general"):
        take_route(route)
        result = sl.select(problem, "exhaustive", sl.penalty(0.5), top=5)
        assert result.proven
        assert_allclose(result.ranking.score, expected)
    for search in ("forward", "backward", "stepwise", "exchange"):
        greedy = sl.select(problem, search, sl.penalty(0.5))
        (index,) = np.flatnonzero((masks == problem.mask(greedy.terms)).all(axis=1))
        assert_allclose(greedy.score, misfit[index] + 0.5 * size[index])


@pytest.mark.parametrize("design", ["40 clusters", "logistic clusters"])
def test_coefficients_and_losses_are_those_of_the_fit_to_the_rows(design, tmp_path):
    problem = make_problem(design)
    result = sl.select(problem, "exhaustive", "bic", top=3)
    x = sm.add_constant(result.data[list(result.terms)])
    family = sm.families.Gaussian() if problem.squared else sm.families.Binomial()
    expected = sm.GLM(problem.sample.y, x, family).fit()
    assert result.problem is problem
    assert_allclose(result.coef, expected.params)
    assert_allclose([result.loss, result.ranking[problem.loss_name.lower()][0]], expected.deviance)
    assert result.adjustment == "dependence within 40 groups by firm"
    assert result.adjustment in result.report() and result.adjustment in repr(result)
    result.save(tmp_path / "model.json")
    for copy in (sl.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(result))):
        assert (copy.adjustment, copy.loss) == (result.adjustment, result.loss)
        pd.testing.assert_frame_equal(copy.ranking, result.ranking)


@pytest.mark.parametrize("design", ["panel", "two-way", "logistic survey", "varying slopes"])
def test_row_order_and_units_change_nothing(design):
    make_data, roles = DESIGNS[design]
    data = make_data(np.random.default_rng(0))
    changed = data.assign(x0=1e6 * data.x0 + 1e8).sample(frac=1, random_state=1)
    changed = changed.assign(w=changed.w / 77) if "w" in data else changed
    results = [sl.select(sl.Regression(d, "y", **roles), "forward", "aic") for d in (data, changed)]
    assert results[0].adjustment and results[0].terms == results[1].terms
    assert_allclose(results[0].path.score, results[1].path.score, rtol=1e-6)


@pytest.mark.parametrize("roles", [FIRM, PANEL, {"time": "year", "absorb": "firm"}])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_frequency_weights_give_the_adjustment_of_the_expanded_rows(family, roles):
    rng = np.random.default_rng(0)
    data = make_panel(rng, 0.7, 0.5, shape=(10, 15)).assign(w=rng.integers(1, 5, 150))
    if family == "binomial":
        data, roles = make_binary(rng, data), {k: v for k, v in roles.items() if k != "absorb"}
    expanded = data.loc[data.index.repeat(data.w)].reset_index(drop=True)
    formula, options = "y ~ true + x0 + x1 + x2", roles | {"family": family}
    table = sl.Regression.from_formula(formula, data, "w", weight_type="frequency", **options)
    problems = table, sl.Regression.from_formula(formula, expanded, **options)
    actual, expected = (sl.select(problem, "exhaustive", "bic", top=9) for problem in problems)
    assert actual.adjustment and actual.adjustment == expected.adjustment
    assert_allclose(actual.ranking.score, expected.ranking.score, rtol=1e-6)
    actual, expected = (sl.bootstrap(problem, "forward", "aic", draws=5) for problem in problems)
    assert actual.choices == expected.choices


@pytest.mark.parametrize("horizon", [1, 4])
def test_lags_of_the_response_keep_their_persistence(horizon):
    """The errors of a one-step forecast are independent, and those of a longer one overlap."""
    results = []
    for seed in range(30):
        series = pd.DataFrame(
            draw_ar1(np.random.default_rng(seed), (200, 3), 0.9), columns=[*"yab"]
        )
        results.append(sl.select(sl.lagged(series, "y", 4, horizon=horizon), "stepwise", "bic"))
    assert np.mean([bool(result.adjustment) for result in results]) == pytest.approx(
        float(horizon > 1), abs=0.1
    )
    assert np.mean([any(term[0] == "y" for term in result.terms) for result in results]) >= 0.9
    assert np.mean([sum(term[0] != "y" for term in result.terms) / 8 for result in results]) <= 0.05


def test_a_column_that_separates_the_response_is_selected():
    rng = np.random.default_rng(0)
    data = make_binary(rng, make_clusters(rng, 40, 20)).assign(immune=rng.random(800) < 0.1)
    data["y"] &= ~data.immune
    result = sl.select(sl.Regression(data, "y", **FIRM | LOGISTIC), "exhaustive", "bic")
    assert result.adjustment and result.terms == ("true", "immune")


def test_a_factor_of_the_groups_is_a_fixed_effect():
    data = make_clusters(np.random.default_rng(0), 15, 20)
    problem = sl.Regression.from_formula("y ~ true + x0 + C(firm)", data, groups="firm")
    assert sl.select(problem, "exhaustive", "bic").terms == ("true", "C(firm)")


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize("width, within", [(30, 0.0), (250, 0.5)], ids=["group-level", "wide"])
def test_a_pilot_model_replaces_a_full_model_that_leaves_no_residual(family, width, within):
    sizes = {True: [], False: []}
    for seed in range(6):
        rng, firm = np.random.default_rng(seed), np.repeat(np.arange(20), 10)
        x = rng.normal(size=(20, width))[firm] + within * rng.normal(size=(200, width))
        x[:, 0] = rng.normal(size=200)
        y = 2 * x[:, 0] + 2 * rng.normal(size=20)[firm] + rng.normal(size=200)
        y = y if family == "gaussian" else y > 0
        for adjust in sizes:
            problem = sl.Regression(x, y, groups=firm, family=family, adjust_dependence=adjust)
            result = sl.select(problem, "forward", "ebic", max_size=8)
            assert "x0" in result.terms
            sizes[adjust].append(result.size - 1)
    assert np.mean(sizes[True]) <= 0.5 < 1.5 <= np.mean(sizes[False])


def test_wide_data_without_a_time_get_a_design_effect():
    sizes, firm = [], np.repeat(np.arange(20), 10)
    for seed in range(6):
        values = draw_ar1(np.random.default_rng(seed), (10, 20, 301), 0.95)
        values = values.transpose(1, 0, 2).reshape(200, 301)
        problem = sl.Regression(
            values[:, 1:], values @ (np.arange(301) < 2), groups=firm, absorb=firm
        )
        result = sl.select(problem, "forward", "ebic", max_size=8)
        assert "x0" in result.terms
        sizes.append(result.size - 1)
    assert np.mean(sizes) <= 0.5


def test_a_family_without_a_covariance_is_refused_only_under_dependence():
    class Absolute(sl.Regression):
        def losses(self, y, predictor):
            return np.abs(y - predictor)

        def estimate(self, x, y, weights):
            return np.linalg.lstsq(x, y)[0]

    problems = [
        Absolute(make_clusters(np.random.default_rng(0), 15, 20, between=between), "y", **FIRM)
        for between in (0, 1)
    ]
    assert not sl.select(problems[0], "forward", "bic").adjustment
    with pytest.raises(ValueError, match=r"cannot be adjusted.*kfold"):
        sl.select(problems[1], "forward", "bic")
    assert "true" in sl.select(problems[1], "forward", sl.kfold(3)).terms


def test_a_posterior_is_calibrated_and_its_intervals_cover():
    confident, covered = [], []
    for seed in range(60):
        posterior = sl.posterior(make_problem("15 clusters", seed), "bic")
        confident.append(posterior.inclusion[NOISE].max() > 0.95)
        limits = posterior.intervals().loc[["Intercept", "true"]]
        covered.append((limits.lower < [0, 1.5]) & (limits.upper > [0, 1.5]))
    assert np.mean(confident) <= 0.1 and np.mean(covered, axis=0).min() >= 0.9


@pytest.mark.parametrize("design", ["40 clusters", "logistic clusters"])
def test_an_adjusted_posterior_samples_averages_refits_and_is_saved(design, tmp_path):
    problem = make_problem(design)
    exact, sampled = sl.posterior(problem), sl.posterior(problem, method="mcmc", tolerance=0.02)
    assert_allclose(sampled.inclusion, exact.inclusion, atol=0.06)
    only = sl.posterior(problem, include=["true"], max_size=1)
    assert_allclose(only.coef[["Intercept", "true"]], problem.fit(["true"]).coef)
    clustered = sl.select(problem, "forward", "bic", max_size=1).to_statsmodels().bse
    assert_allclose(only.coef_sd[["Intercept", "true"]], clustered, rtol=0.3)
    exact.save(tmp_path / "posterior.json")
    loaded = sl.load(tmp_path / "posterior.json")
    assert loaded.adjustment == exact.adjustment and exact.adjustment in exact.report()
    assert_allclose(loaded.intervals(), exact.intervals())


def test_compare_nested_agrees_with_the_search_and_labels_its_statistics():
    problem = make_problem("15 clusters")
    comparison = sl.compare_nested(["true"], ["true", "x0"], problem, criteria=["bic"])
    result = sl.select(problem, "exhaustive", "bic")
    gaps = [result.why_not(terms).gap for terms in (["true"], ["true", "x0"])]
    assert_allclose(comparison.table.change["BIC*"], gaps[1] - gaps[0])
    data = problem.sample.source
    theirs = sm.OLS(data.y, sm.add_constant(data[["true", "x0"]]))
    theirs = theirs.fit(cov_type="cluster", cov_kwds={"groups": data.firm})
    assert_allclose(comparison.f, theirs.tvalues["x0"] ** 2)
    assert comparison.df < 15 and comparison.adjustment in repr(comparison)


@pytest.mark.parametrize("design", ["independent", "series", "two-way", "sampling weights"])
def test_a_table_has_the_figures_that_give_its_p_values(design):
    table = sl.double_selection(make_problem(design), "x0", "forward", "bic").table
    t = table.coefficient / table.get("se_cr2", table.se)
    assert_allclose(table.p_value, 2 * stats.t.sf(abs(t), table.df))


@pytest.mark.parametrize("design", ["period shocks", "two-way"])
def test_intervals_cover_under_common_shocks(design):
    tables = [
        sl.double_selection(make_problem(design, seed), "x0", "forward", "bic").table
        for seed in range(100)
    ]
    assert np.mean([table.lower.x0 < 0 < table.upper.x0 for table in tables]) >= 0.92


def test_two_way_errors_are_those_of_statsmodels():
    data = make_two_way(np.random.default_rng(0))
    problem = sl.Regression.from_formula("y ~ true + x0", data, groups=["year", "firm"])
    theirs = sm.OLS(data.y, sm.add_constant(data[["true", "x0"]]))
    expected = theirs.fit(
        cov_type="cluster", cov_kwds={"groups": data[["firm", "year"]].to_numpy()}
    )
    result = sl.select(problem, "forward", "bic", include=["true", "x0"])
    assert_allclose(result.to_statsmodels().bse, expected.bse)
    table = sl.double_selection(problem, "x0", "forward", "bic", include=["true"]).table
    assert_allclose(table.se.x0, expected.bse["x0"])


@pytest.mark.parametrize("design", ["period shocks", "two-way"])
def test_the_test_rows_share_no_group_or_shock_with_the_rows_that_chose(design):
    make_data, roles = DESIGNS[design]
    data = make_data(np.random.default_rng(0))
    result = sl.select_then_test(sl.Regression(data, "y", **roles), "forward", "bic")
    choosing, testing = data.loc[result.selection.data.index], data.loc[result.rows]
    assert not set(choosing.firm) & set(testing.firm) and not set(choosing.year) & set(testing.year)


def test_two_way_folds_test_each_row_once_on_other_groups():
    from selectlit.engine.validation.plans import make_folds

    problem = make_problem("two-way")
    data, folds = problem.sample.source, make_folds(problem, 10)
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(800))
    for train, test in folds:
        assert not any(
            np.isin(data[name][test], data[name][train]).any() for name in ("firm", "year")
        )
    assert "true" in sl.select(problem, "exhaustive", sl.kfold(4)).terms
    assert np.isfinite(sl.assess(problem, "forward", "bic", cv=4).errors.mse).all()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda p: sl.bootstrap(p, "forward", "bic"), "one grouping"),
        (lambda p: sl.assess(p, "forward", "bic", cv="loo"), "two-way folds"),
        (lambda p: sl.assess(p, "forward", "bic", cv="firm"), "parts the groups by year"),
        (lambda p: p.told(groups=["firm", "year", "x0"]), "3 groupings"),
        (lambda p: sl.posterior(p.told(groups=np.zeros(800))), "only one group"),
        (lambda p: make_problem("series", adjust_dependence="no"), "True or False"),
        (lambda p: sl.select(make_problem("series"), "forward", "press"), "kfold"),
    ],
)
def test_what_cannot_allow_for_the_dependence_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(make_problem("two-way"))


def test_an_estimator_adjusts_for_its_groups_unless_told_not_to():
    data = make_clusters(np.random.default_rng(0), 15, 20)
    for adjust in (True, False):
        estimator = sl.SubsetRegressor(adjust_dependence=adjust)
        estimator.fit(data[["true", *NOISE]], data.y, groups=data.firm)
        expected = sl.select(
            make_problem("15 clusters", adjust_dependence=adjust), "exhaustive", "bic"
        )
        assert estimator.terms_ == expected.terms and bool(estimator.result_.adjustment) == adjust


@pytest.mark.parametrize("rho", [0.0, 0.1])
def test_a_long_series_is_adjusted_only_if_it_is_autocorrelated(rho):
    values = draw_ar1(np.random.default_rng(0), (20_000, 3), rho)
    problem = sl.Regression(values[:, 1:], values[:, 0], time=np.arange(20_000))
    assert bool(sl.select(problem, "forward", "bic").adjustment) == bool(rho)
