"""Absorbed effects, against the same factors as forced dummies, and against other programs."""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import null_space

import selectlit as sl
from selectlit.engine.linear import absorbing

TERMS = ["a", "b", "c", "d", "g"]
FORMULA = "y ~ a + b + c + d + g"


def panel(seed=0, firms=24, years=10, apart=False):
    "Unbalanced. If `apart`, half of the firms have years of their own."
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firms * years), years)
    data = pd.DataFrame({"firm": firm, "period": year, "year": year + apart * 50 * (firm % 2)})
    data["shop"] = rng.choice(list("pqrs"), len(data))
    data["sector"], data["g"] = firm // 6, rng.choice(list("uvw"), len(data))
    for name in "abcde":
        data[name] = rng.normal(size=len(data)) + rng.normal(size=firms)[firm] + np.sin(year)
    data["w"], data["o"] = rng.uniform(0.3, 3, len(data)), rng.normal(size=len(data))
    data["y"] = data.a + 0.2 * data.b + data.e + data.o + firm % 5 + np.cos(data.year)
    data["fold"] = (firm // 2 + year) % 4
    return data[(rng.random(len(data)) < 0.85) | (year < 4)].reset_index(drop=True)


def both(data, absorb, **options):
    dummies = [f"C({name})" for name in absorb]
    ours = sl.Regression.from_formula(FORMULA, data, absorb=absorb, **options)
    return (
        ours,
        sl.Regression.from_formula(" + ".join([FORMULA, *dummies]), data, **options),
        dummies,
    )


LAYOUTS = {
    "one": (["firm"], {}, {}),
    "two, weighted": (["year", "firm"], {}, {"weights": "w", "offset": "o"}),
    "disconnected": (["firm", "year"], {"apart": True}, {}),
    "four, one nested": (["firm", "year", "shop", "sector"], {"apart": True}, {"weights": "w"}),
}
CRITERIA = ["adj_r2", "sp", "press", "sssr", sl.kfold("fold"), sl.kfold("loo")]


def project_out_effects(problem):
    "The problem on orthonormal contrasts of the effects, with one more row for an intercept."
    raw = problem.sample.raw
    root = np.sqrt(raw.weight)[:, None]
    dummies = np.hstack([np.eye(codes.max() + 1)[codes] for codes in raw.levels.T])
    contrasts = null_space((dummies * root).T).T
    basis = null_space(np.ones((1, len(contrasts) + 1))) @ contrasts
    rows = basis @ (np.column_stack([raw.x, raw.y]) * root)
    design = replace(raw.design, absorbed=())
    return problem.from_sample(
        replace(sl.Regression(rows[:, :-1], rows[:, -1]).sample, design=design)
    )


def same_scores(ours, theirs, dummies, criterion):
    one = sl.select(ours, "exhaustive", criterion, top=6)
    two = sl.select(theirs, "exhaustive", criterion, top=6, include=dummies)
    assert one.proven
    assert [(*terms, *dummies) for terms in one.ranking.terms] == list(two.ranking.terms)
    assert_allclose(one.ranking.score, two.ranking.score, rtol=1e-9)
    assert ours.spare(one.size) == theirs.spare(two.size)
    return one, two


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_criterion_scores_as_with_dummies(layout):
    absorb, shape, options = LAYOUTS[layout]
    ours, theirs, dummies = both(data := panel(**shape), absorb, **options)
    for criterion in [*CRITERIA, sl.holdout(data.fold == 0, within=0.5)]:
        one, two = same_scores(ours, theirs, dummies, criterion)
    for criterion in ["bic", "aic", "aicc", "hq", "ebic", "cp", "pc"]:
        same_scores(ours, project_out_effects(ours), [], criterion)
    assert_allclose(one.coef, two.coef[one.coef.index])
    assert_allclose(one.fitted_values, two.fitted_values)
    assert_allclose(one.residuals, two.residuals, atol=1e-10)
    new = data.assign(a=data.b, b=data.c).iloc[::3]
    assert_allclose(pickle.loads(pickle.dumps(one)).predict(new), two.predict(new))
    assert_allclose(sl.predicted_residuals(one), sl.predicted_residuals(two))


def test_windows_absorb_on_the_past_alone():
    ours, theirs, dummies = both(panel(), ["firm", "shop"], time="period", weights="w")
    for windows in (sl.expanding(5), sl.rolling(7)):
        same_scores(ours, theirs, dummies, sl.kfold(windows))


@pytest.mark.parametrize("search", ["forward", "backward", "stepwise", "exchange"])
def test_greedy_paths_have_the_same_f_ratios(search):
    ours, theirs, dummies = both(panel(), ["firm", "year"])
    contrasts = project_out_effects(ours), []
    oracles = {"bic": contrasts, "aicc": contrasts, "press": (theirs, dummies)}
    for criterion, (oracle, include) in oracles.items():
        one = sl.select(ours, search, criterion)
        two = sl.select(oracle, search, criterion, include=include)
        assert list(one.path.term) == list(two.path.term)
        assert_allclose(one.path[["f", "threshold"]], two.path[["f", "threshold"]], rtol=1e-7)


@pytest.mark.parametrize("layout", list(LAYOUTS)[1:])
def test_many_levels_in_several_factors(layout, monkeypatch):
    monkeypatch.setattr(absorbing, "DENSE", 2)
    absorb, shape, options = LAYOUTS[layout]
    ours, theirs, dummies = both(data := panel(**shape), absorb, **options)
    one, two = same_scores(ours, theirs, dummies, sl.kfold("fold"))
    assert_allclose(one.predict(data), two.predict(data))
    with pytest.raises(ValueError, match="needs leverages"):
        sl.select(ours, "forward", "press")


def test_age_period_and_cohort_lose_a_trend(monkeypatch):
    data = panel().assign(age=lambda d: d.year - d.firm)
    for limit in (3000, 2):
        monkeypatch.setattr(absorbing, "DENSE", limit)
        ours, theirs, _ = both(data, ["firm", "year", "age"])
        assert ours.spare(ours.rank) == theirs.spare(theirs.rank)


def test_singletons_fit_exactly_and_count_for_nothing_when_held_out():
    data = panel()
    more = pd.concat([data, data.head(3).assign(firm=[90, 91, 92])], ignore_index=True)
    ours, theirs, dummies = both(more, ["firm", "year"])
    one, _ = same_scores(ours, theirs, dummies, "sp")
    assert "alone in their level (3)" in one.report()
    assert sl.predicted_residuals(one).isna().sum() == 3
    for criterion in ("press", "sssr", sl.kfold("fold")):
        same_scores(ours, both(data, ["firm", "year"])[1], dummies, criterion)


def test_whole_firms_held_out_are_judged_within():
    data = panel().assign(part=lambda d: d.firm % 3)
    problem = sl.Regression.from_formula("y ~ a + b + c", data, "w", absorb=["firm", "year"])

    def error(terms):
        total, x = 0.0, np.hstack([data[list(terms)], np.eye(10)[data.year], np.eye(24)[data.firm]])
        x, y = x * np.sqrt(data[["w"]].to_numpy()), (data.y * np.sqrt(data.w)).to_numpy()
        for test in (data.part == part for part in range(3)):
            e = y[test] - x[test] @ np.linalg.lstsq(x[~test], y[~test], rcond=1e-10)[0]
            total += np.square(e - x[test, -24:] @ np.linalg.lstsq(x[test, -24:], e)[0]).sum()
        return total

    errors = sorted(error(terms) for k in range(4) for terms in itertools.combinations("abc", k))
    result = sl.select(problem, "exhaustive", sl.kfold("part"), top=3)
    assert_allclose(result.ranking.score, errors[:3])
    assert "estimated from the rows held out" in result.report()
    checked = sl.assess(problem, "forward", "bic", cv="part")
    assert_allclose(checked.errors.mse["full model"] * len(data), error("abc"))


def test_an_absorbed_candidate_is_named_and_its_interaction_stays():
    data = panel().assign(size=lambda d: 1e6 + np.sqrt(d.firm) + 0.1 * d.year)
    problem = sl.Regression.from_formula("y ~ size * a + b", data, absorb=["firm", "year"])
    assert problem.terms == ("a", "b", "size:a")
    result = sl.select(problem, "backward", "aic")
    assert "size (nothing beyond the absorbed effects)" in result.report()
    with pytest.raises(ValueError, match="absorbed effects"):
        sl.select(problem, "forward", "bic", include="size")
    assert_allclose(result.predict(data), result.fitted_values)


def test_unseen_levels_are_treated_as_with_dummies():
    ours, theirs, dummies = both(data := panel(apart=True), ["firm", "year"])
    one, two = same_scores(ours, theirs, dummies, "sp")
    new = data.head(6).assign(firm=[0, 99, 0, 99, np.nan, 1], year=[1, 1, 77, 77, 1, 1])
    with pytest.warns(UserWarning, match="4 rows of 6 cannot be predicted.*unseen level 99"):
        assert one.predict(new).notna().tolist() == [True] + [False] * 5
    assert_allclose(one.predict(new[:5], unseen="omit"), two.predict(new[:5], unseen="omit"))


def test_every_way_of_giving_factors():
    data = panel()
    x, names = data[["a", "b"]], ["firm", "year"]
    expected = sl.Regression(data[["a", "b", *names]], data.y, absorb=names).fit(x.columns).coef
    text = data.firm.astype(str).tolist()
    for given in (data[names], data[names].to_numpy(), [text, data.year.astype("category")]):
        assert_allclose(sl.Regression(x, data.y, absorb=given).fit(x.columns).coef, expected)
    indexed = data.set_index(names)
    fit = sl.Regression.from_formula("y ~ a + b", indexed, absorb=names).fit(x.columns)
    assert_allclose(fit.coef, expected)
    assert fit.predict(indexed).notna().all()
    assert sl.Regression(x, data.y, absorb=text).base == 24
    gaps = sl.Regression(x, data.y, absorb=data.firm.mask(data.firm == 0))
    assert gaps.dropped == {"missing firm": (data.firm == 0).sum()}
    tied = sl.Regression.from_formula(FORMULA, data, needs={"a": "c", "c": "a"}, absorb=names)
    assert_allclose(tied.fit(TERMS).predict(data), both(data, names)[0].fitted_values(TERMS))


def test_what_is_said_of_a_result():
    smf = pytest.importorskip("statsmodels.formula.api")
    ours, theirs, dummies = both(panel(), ["firm", "year"], weights="w")
    one, two = same_scores(ours, theirs, dummies, "sp")
    assert_allclose(sl.conversions(one)[1:], sl.conversions(two)[1:])
    fit = smf.wls(one.formula, one.data, weights=one.data["(weights)"]).fit()
    assert_allclose(fit.fittedvalues, one.fitted_values)
    assert_allclose(one.why_not(["c"]).gap, two.why_not(["c", *dummies]).gap)
    assert "intercept" not in one.report() and "firm (24 levels)" in str(one)
    one, two = (
        sl.select(ours, "forward", "cp"),
        sl.select(theirs, "forward", "cp", include=dummies),
    )
    intervals = one.intervals(errors="classical")
    assert_allclose(intervals, two.intervals(errors="classical").loc[intervals.index], rtol=1e-6)
    robust = [result.intervals(errors="HC3").loc[intervals.index] for result in (one, two)]
    assert_allclose(robust[0].se, robust[1].se, rtol=1e-6)
    table = sl.model_table({"Chosen": one, "Conditional": intervals})
    assert table.loc["Absorbed effects"].tolist() == ["firm, year"] * 2
    assert table.loc["Rows"].tolist() == [ours.n] * 2
    assert table.loc["a (uncertainty)", "Conditional"].left == intervals.lower["a"]
    assert "conditional on the choice" in table.to_markdown()


def test_nested_comparisons():
    ours, theirs, dummies = both(data := panel(), ["firm", "year"])
    expected = sl.compare_nested(["a", *dummies], ["a", "g", *dummies], theirs, errors="classical")
    apart = [
        sl.Regression.from_formula(f, data, absorb=["firm", "year"]) for f in ("y ~ a", "y ~ a + g")
    ]
    for pair in ((["a"], ["a", "g"], ours), apart):
        found = sl.compare_nested(*pair, errors="classical")
        assert found.n - found.k == expected.n - expected.k
        assert_allclose([found.f, found.p_value], [expected.f, expected.p_value])
        contrasts = sl.compare_nested(["a"], ["a", "g"], project_out_effects(ours))
        assert_allclose(found.table.iloc[:, :2], contrasts.table.iloc[:, :2])
    scores = sl.select(ours, "exhaustive", "ebic")
    change = sl.compare_nested(["a"], ["a", "g"], ours, "ebic").table.change.item()
    assert_allclose(change, scores.why_not(["a", "g"]).gap - scores.why_not(["a"]).gap)
    with pytest.raises(ValueError, match="absorb different effects"):
        sl.compare_nested(sl.Regression.from_formula("y ~ a", data, absorb="firm"), apart[1])


def test_posteriors():
    ours, theirs, dummies = both(data := panel(), ["firm", "year"], weights="w")
    for prior in ("aicc", "bic"):
        one, two = sl.posterior(ours, prior), sl.posterior(project_out_effects(ours), prior)
        assert_allclose(one.table, two.table.loc[one.table.index], rtol=1e-7)
        assert_allclose(one.intervals(), two.intervals().loc[one.table.index], atol=1e-7)
    ranking = sl.posterior(ours, "bic", top=32).ranking
    predictions = [theirs.fitted_values([*terms, *dummies]) for terms in ranking.terms]
    assert_allclose(one.predict(data), ranking.probability.to_numpy() @ np.array(predictions))
    with pytest.warns(UserWarning, match="unseen level"):
        assert one.predict(data.assign(firm=99)).isna().all()


def test_a_g_prior_is_flat_on_the_effects():
    "It is then the usual one for as many rows as the effects leave, and one more for a mean."
    data = panel()
    rest = null_space(np.hstack([np.eye(24)[data.firm], np.eye(10)[data.year]]).T).T
    rows = null_space(np.ones((1, len(rest) + 1))) @ rest @ data[[*"abcd", "y"]].to_numpy()
    ours = sl.Regression(data[[*"abcd"]], data.y, absorb=data[["firm", "year"]])
    for prior in (50, "hyper-g"):
        one, two = (sl.posterior(p, prior) for p in (ours, sl.Regression(rows[:, :4], rows[:, 4])))
        assert_allclose(one.table, two.table[1:], rtol=1e-7)


def test_resampling_agrees_with_dummies():
    from sklearn.linear_model import LinearRegression

    ours, theirs, dummies = both(panel(), ["firm", "year"], weights="w")
    rivals = {"ols": LinearRegression()}
    one = sl.assess(ours, "stepwise", "cp", cv="fold", rivals=rivals)
    two = sl.assess(theirs, "stepwise", "cp", cv="fold", rivals=rivals, include=dummies)
    assert_allclose(one.errors.drop("null model"), two.errors.drop("null model"), atol=1e-9)
    data, total = panel(), 0.0
    for _, test in data.groupby("fold"):
        trained = both(data.drop(test.index), ["firm", "year"], weights="w")[0]
        total += test.w @ (test.y - sl.posterior(trained, "bic").predict(test)) ** 2
    assert_allclose(sl.assess(ours, sl.posterior, "bic", cv="fold").mse, total / len(data))
    one = sl.bootstrap(ours, "forward", "cp", 15)
    two = sl.bootstrap(theirs, "forward", "cp", 15, include=dummies)
    assert_allclose(one.frequency, two.frequency[TERMS])
    for errors in ("classical", "HC1"):
        one = sl.select_then_test(ours, "forward", "cp", errors=errors)
        two = sl.select_then_test(theirs, "forward", "cp", errors=errors, include=dummies)
        assert_allclose(one.table, two.table.loc[one.table.index], rtol=1e-7)


@pytest.mark.parametrize("groups", ["firm", "year", "sector", "fold"])
def test_double_selection_and_its_errors_agree_with_dummies(groups):
    ours, theirs, dummies = both(data := panel(), ["firm", "year"], weights="w", groups=groups)
    for errors in ("CR2", "HC3"):
        one = sl.double_selection(ours, "a", "exhaustive", "aic", errors=errors)
        two = sl.double_selection(theirs, "a", "exhaustive", "aic", errors=errors, include=dummies)
        assert (*one.controls, *dummies) == two.controls
        assert_allclose(one.table, two.table, rtol=1e-6)
    assert data.equals(panel())


def test_lags_in_a_panel():
    data = panel()[["firm", "year", "y", "a", "sector"]]
    options = {"time": "year", "groups": "firm"}
    problem = sl.lagged(data, "y", 1, absorb=["firm", "year", "sector"], **options)
    assert problem.terms == ("y_lag1", "a_lag1")
    rows = sl.lag_table(data, 1, **options).dropna()
    theirs = sl.Regression.from_formula(
        "y ~ y_lag1 + a_lag1 + C(firm) + C(year)", rows.reset_index(drop=True)
    )
    assert_allclose(problem.fit(problem.terms).predict(rows), theirs.fitted_values(theirs.terms))


def test_refusals():
    data = panel()
    problem = both(data, ["firm", "year"])[0]
    result, belief = sl.select(problem, "lasso", "bic"), sl.posterior(problem)
    assert "a" in result.terms
    for call in (
        result.to_statsmodels,
        lambda: sl.recursive_residuals(result),
        lambda: belief.predict(data, interval=0.9),
        lambda: belief.predict(data.assign(firm=99), unseen="omit"),
        lambda: sl.Regression(data[["a"]], data.y > 2, family="binomial", absorb=data.firm),
        lambda: sl.Regression(data[["a"]], data.y, absorb=data.index.to_numpy()),
        lambda: sl.Regression(data[["sector"]], data.y, absorb=data.firm),
        lambda: sl.Regression(data[["a"]], data.y, absorb=data.firm[:5]),
        lambda: sl.Regression.from_chunks([data], FORMULA, absorb="firm"),
    ):
        with pytest.raises((ValueError, TypeError), match=r"(?i)absorb"):
            call()
    with pytest.raises(ValueError, match="no groups"):
        sl.model_table(problem, errors="CR1")


def test_absorbed_lags_are_needed_by_nothing():
    data = panel()[["firm", "year", "y"]].assign(rate=lambda d: np.cos(d.year))
    problem = sl.lagged(data, "y", 2, nested=True, time="year", groups="firm", absorb="year")
    assert problem.needs == {"y_lag2": ("y_lag1",)} and len(problem.terms) == 2


@pytest.mark.parametrize("seed", range(1, 4))
def test_exact_search_on_folds_that_break_the_links_between_levels(seed):
    rng = np.random.default_rng(seed)
    x, absorb = rng.normal(size=(70, 7)), rng.integers([20, 14, 3], size=(70, 3))[:, : 2 + seed % 2]
    problem = sl.Regression(x, 0.5 * x[:, 0] + rng.normal(size=70), absorb=absorb)
    models = [terms for k in range(8) for terms in itertools.combinations(problem.terms, k)]
    result = sl.select(problem, "exhaustive", sl.kfold(3))
    assert min(result.why_not(terms).gap for terms in models) == 0
    trained, test = problem.split(np.arange(45), np.arange(45, 70))
    backwards = problem.take(np.arange(70)[::-1])
    relabelled = sl.Regression(x[::-1], backwards.sample.raw.y, absorb=absorb[::-1, ::-1])
    assert_allclose(
        relabelled.split(69 - np.arange(45), 69 - np.arange(45, 70))[1].y, test.y, atol=1e-9
    )
    assert trained.base < problem.base


def test_a_model_of_the_effects_alone():
    data = panel()
    problem = sl.Regression.from_formula("y ~ c + d", data, absorb="firm", groups="firm")
    result = sl.select(problem, "forward", "bic", max_size=0)
    assert result.coef.empty and "chose the absorbed effects alone" in result.report()
    assert_allclose(result.predict(data), data.groupby("firm").y.transform("mean"))
    assert sl.select_then_test(problem, "forward", "bic", max_size=0).table.empty


def test_transforms_are_learned_again_beside_the_effects():
    data, formula = panel(), "y ~ a + ns(b, df=3)"
    ours = sl.Regression.from_formula(formula, data, absorb="firm")
    theirs = sl.Regression.from_formula(f"{formula} + C(firm)", data)
    same_scores(ours, theirs, ["C(firm)"], sl.kfold("fold"))
