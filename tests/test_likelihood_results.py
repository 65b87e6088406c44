"""What is said of logistic and count models, against statsmodels, R's formulas and plain loops."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn import linear_model, metrics, neighbors, pipeline, preprocessing

import selectlit as sl

KINDS = ["binomial", "trials", "poisson", "quasipoisson"]


def case(kind, seed=0, n=300, **roles):
    "A problem, its data, and a function that fits its terms in statsmodels."
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.normal(size=(n, 3)), columns=list("abc"))
    d["g"], d["o"] = rng.choice(list("uvw"), n), rng.normal(0, 0.3, n)
    d["w"] = rng.integers(1, 6, n) if kind == "trials" else 1
    eta = 0.8 * d.a - 0.5 * d.b + 0.7 * (d.g == "w") + d.o
    if counts := kind.endswith("poisson"):
        d["y"] = rng.poisson(np.exp(eta) * (rng.gamma(2, 0.5, n) if kind != "poisson" else 1))
    else:
        d["y"] = rng.binomial(d.w, special.expit(eta)) / d.w
    d["yes"], d["no"] = d.y * d.w, (1 - d.y) * d.w
    family, weights = ("binomial", "w") if kind == "trials" else (kind, None)
    formula = "y ~ a + b + c + g + offset(o)"
    roles["weight_type"] = weights and "precision"  # As in statsmodels, a row is one observation
    problem = sl.Regression.from_formula(formula, d, weights, family=family, **roles)

    def oracle(terms, rows=d):
        formula = f"{'y' if counts else 'yes + no'} ~ {' + '.join(terms) or 1}"
        family = sm.families.Poisson() if counts else sm.families.Binomial()
        model = smf.glm(formula, rows, family=family, offset=rows.o)
        quasi = kind == "quasipoisson"
        return model.fit(tol=1e-13, scale="X2" if quasi else None, use_t=quasi)

    return problem, d, oracle


@pytest.mark.parametrize("kind", KINDS)
def test_criteria_and_path(kind):
    problem, _, oracle = case(kind)
    scale, n = oracle(problem.terms).scale, problem.n
    for rule, price in [("bic", np.log(n)), ("aic", 2), ("hq", 2 * np.log(np.log(n)))]:
        path = sl.select(problem, "forward", rule).path
        misfit = np.array([oracle(terms).deviance for terms in path.terms]) / scale
        assert_allclose(path.score, misfit + price * path["size"], rtol=1e-7)
        assert_allclose(path.lr[1:], -np.diff(misfit), rtol=1e-6)
        assert_allclose(path.threshold[1:], price * np.diff(path["size"]), rtol=1e-7)
    best = sl.select(problem, "exhaustive", "aicc")
    m = best.size + 1 + (kind == "quasipoisson")
    expected = oracle(best.terms).deviance / scale + 2 * best.size + 2 * m * (m + 1) / (n - m - 1)
    assert_allclose(best.score, expected, rtol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_nested_pairs(kind):
    problem, _, oracle = case(kind)
    small, large = oracle("ab"), oracle("abg")
    fall, pair = (
        small.deviance - large.deviance,
        sl.compare_nested(["a", "b"], list("abg"), problem, errors="classical"),
    )
    f_test = stats.f.sf(fall / 2 / large.scale, 2, large.df_resid)
    expected = f_test if kind == "quasipoisson" else stats.chi2.sf(fall, 2)
    assert_allclose(pair.p_value, expected, rtol=1e-6)
    assert ((pair.lr > pair.table.threshold) == (pair.table.keeps == "larger")).all()
    twin = case(kind)[0]
    other = sl.select(twin, "forward", "bic", include=list("abg"), max_size=4)
    assert_allclose(
        sl.compare_nested(["a", "b"], other, problem, errors="classical").p_value,
        expected,
        rtol=1e-6,
    )


def test_nested_pairs_in_groups_or_of_other_families():
    problem, d, _ = case("poisson", groups=np.arange(300) // 5)
    assert "clustered" in sl.compare_nested(["a"], ["a", "c"], problem).test
    with pytest.raises(ValueError, match="different families"):
        sl.compare_nested(sl.Regression.from_formula("y ~ a", d), problem)
    with pytest.raises(ValueError, match="different offsets"):
        sl.compare_nested(sl.Regression.from_formula("y ~ a", d, family="poisson"), problem)


@pytest.mark.parametrize("kind", KINDS)
def test_hand_over_and_conversions(kind):
    problem, d, oracle = case(kind)
    result = sl.select(problem, "exhaustive", "aic")
    theirs, ours = oracle(result.terms), result.to_statsmodels(cov_type="nonrobust")
    assert_allclose(ours.pvalues, theirs.pvalues[ours.params.index], rtol=1e-4)
    expected, ours = theirs.predict(d[:9], offset=d.o[:9]), result.to_statsmodels()
    assert_allclose(result.predict(d[:9]), expected, rtol=1e-7)
    assert_allclose(result.predict(d[:9].drop(columns="o"), offset=d.o[:9]), expected, rtol=1e-7)
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(d[:9]), expected, rtol=1e-7)
    assert_allclose(ours.get_prediction(d[:9]).summary_frame()["mean"], expected, rtol=1e-7)
    assert "HC3" in str(ours.summary())
    assert_allclose(result.fitted_values, theirs.fittedvalues, rtol=1e-7)
    assert_allclose(result.residuals, d.y - theirs.fittedvalues, atol=1e-7)
    expected = [np.nan] * 2 if kind == "quasipoisson" else [theirs.bic_llf, theirs.aic]
    assert_allclose(sl.conversions(result).loc["statsmodels"], expected)


def test_least_squares_hands_over_its_offset():
    d = case("poisson")[1]
    result = sl.select(sl.Regression.from_formula("y ~ a + offset(o)", d), "forward", "bic")
    fit, expected = result.to_statsmodels(), smf.ols("I(y - o) ~ a", d).fit().fittedvalues + d.o
    for found in [fit.predict(d), fit.predict(), fit.get_prediction(d).predicted_mean]:
        assert_allclose(found, expected)


@pytest.mark.parametrize("kind", KINDS)
def test_split_tests(kind):
    problem, d, oracle = case(kind, n=600)
    split = sl.select_then_test(problem, "forward", "aic", errors="classical")
    rows = d.loc[split.rows]
    theirs, order = oracle(split.selection.terms, rows), split.table.index
    assert_allclose(split.table.p_value, theirs.pvalues[order], rtol=1e-4)
    assert_allclose(split.table[["lower", "upper"]], theirs.conf_int().loc[order], rtol=1e-5)
    terms = theirs.wald_test_terms(scalar=True).table.pvalue.astype(float)
    assert_allclose(split.tests.p_value, terms[split.tests.index], rtol=1e-4)
    x = theirs.model.exog * np.sqrt(theirs.model.weights)[:, None]
    inverse = np.linalg.pinv(x)
    hc3 = np.linalg.norm(
        inverse * np.array(theirs.resid_pearson / (1 - np.diag(x @ inverse))), axis=1
    )
    robust = sl.select_then_test(problem, "forward", "aic").table.se
    assert_allclose(robust[theirs.params.index], hc3, rtol=1e-5)
    handed = split.selection.to_statsmodels(rows, weights="w" if kind == "trials" else None)
    assert_allclose(handed.bse, robust, rtol=1e-5)


@pytest.mark.parametrize("kind", ["binomial", "quasipoisson"])
def test_robust_intervals_cover(kind):
    "The counts are overdispersed, and the Poisson family is told nothing of it."
    truth, covered = pd.Series({"a": 0.8, "b": -0.5, "c": 0.0}), []
    for seed in range(200):
        d = case(kind, seed, n=500)[1]
        family, formula = kind.removeprefix("quasi"), "y ~ a + b + c + g + offset(o)"
        problem = sl.Regression.from_formula(formula, d, family=family)
        table = sl.select_then_test(problem, "forward", "aic", include=list("abg")).table
        table = table.join(truth.rename("truth"), how="inner")
        covered += list(table.truth.between(table.lower, table.upper))
    assert 0.92 < np.mean(covered) < 0.98


def test_separation_is_said_and_prints_no_runaway():
    d = case("binomial", n=600)[1].assign(y=lambda d: d.y * (d.g != "v"))
    problem = sl.Regression.from_formula("y ~ a + g", d, family="binomial")
    result, split = (
        sl.select(problem, "forward", "bic"),
        sl.select_then_test(problem, "forward", "bic"),
    )
    assert "separation" in repr(result) and "separation" in result.report()
    assert "rows tested: Partial separation" in split.report() and len(split.rows) == 300
    assert split.table.loc["g[T.v]"].isna().all() and split.table.abs().coefficient.max() < 3
    with pytest.raises(ValueError, match="separated"):
        result.to_statsmodels()
    whole = sl.Regression(d[["a", "b"]], d.a > 0, family="binomial")
    assert_allclose(sl.select(whole, "forward", "bic").path.threshold[1], np.log(600))
    with pytest.raises(ValueError, match="completely separated"):
        sl.select_then_test(whole, "forward", "bic")


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_speaks_of_least_squares(kind):
    problem = case(kind)[0]
    result = sl.select(problem, "exhaustive", "ebic", top=3)
    checks = [
        sl.select(problem, "stepwise", sl.kfold(3)),
        sl.select(problem, "backward", sl.penalty(3)),
        sl.assess(problem, "forward", "bic", cv=3),
        sl.bootstrap(problem, "forward", "aicc", draws=3),
        sl.select_then_test(problem, "forward", "hq", errors="classical"),
    ]
    said = [result, result.why_not("c"), result.path, sl.compare_nested([], "a", problem), *checks]
    text = " ".join([*map(repr, said), *(check.report() for check in [result, *checks])]).lower()
    assert "offset" in text and not any(w in text for w in [" sse", "(sse", "square", "equal var"])


def test_yes_no_assessment_against_a_loop():
    d, labels = case("trials")[1], np.arange(300) % 4
    problem = sl.Regression.from_formula("y ~ a + b + c", d, "w", family="binomial")
    rival = linear_model.LogisticRegression(alpha=1e-14, tol=1e-10)
    errors = sl.assess(problem, "forward", "bic", labels, rivals={"logit": rival}).errors
    assert not hasattr(rival, "coef_")
    assert_allclose(errors.loc["logit"], errors.loc["full model"], rtol=1e-3)
    sums = []
    for fold in range(4):
        test, family = d[labels == fold], sm.families.Binomial()
        risk = smf.glm("yes + no ~ a + b + c", d[labels != fold], family=family).fit().predict(test)
        y, both = np.repeat([1, 0], 75), np.tile(risk, 2)
        weights, pairs = np.r_[test.yes, test.no], test.yes.sum() * test.no.sum()
        auc = metrics.roc_auc_score(y, both, sample_weight=weights)
        deviance = sm.families.Binomial().deviance(y, both, var_weights=weights)
        sums.append([deviance, weights @ (y - both) ** 2, auc * pairs, pairs])
    total = np.sum(sums, axis=0)
    found = errors.loc["full model", ["deviance", "brier", "auc"]]
    assert_allclose(found, total[:3] / [d.w.sum(), d.w.sum(), total[3]], rtol=1e-6)
    assert errors.auc["null model"] == pytest.approx(0.5)


def test_paired_differences_of_a_weighted_rival():
    d, labels = sl.datasets.simulate(n=80, p=4), np.arange(80) % 5
    x, y, w = d.drop(columns="y").to_numpy(), d.y.to_numpy(), np.arange(1.0, 81)
    ridge = pipeline.make_pipeline(preprocessing.FunctionTransformer(), linear_model.Ridge(500))
    check = sl.assess(sl.Regression(x, y, w), "forward", "bic", labels, rivals={"ridge": ridge})
    gaps = []
    for test in labels == np.arange(5)[:, None]:
        train = x[~test], y[~test], w[~test]
        fits = (
            linear_model.Ridge(500).fit(*train),
            sl.select(sl.Regression(*train), "forward", "bic"),
        )
        theirs, ours = (np.mean(w[test] * (y[test] - fit.predict(x[test])) ** 2) for fit in fits)
        gaps.append(theirs - ours)
    found = check.errors.loc["ridge", ["difference", "difference_se"]]
    assert_allclose(found, [np.mean(gaps), stats.sem(gaps)])


@pytest.mark.parametrize(
    "kind, rival, message",
    [
        ("poisson", linear_model.PoissonRegressor(), "offset"),
        ("binomial", linear_model.Ridge(), "probabilities"),
        ("poisson", linear_model.LogisticRegression(), "classifier"),
        ("poisson", linear_model.Ridge, "brackets"),
        ("weights", neighbors.KNeighborsRegressor(), "weights"),
    ],
)
def test_rivals_refuse_by_name(kind, rival, message):
    weighted = sl.Regression(sl.datasets.simulate(), "y", np.arange(1, 101))
    problem = weighted if kind == "weights" else case(kind)[0]
    with pytest.raises(ValueError, match=f"'mine'.*{message}"):
        sl.assess(problem, "forward", "bic", rivals={"mine": rival})


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_an_average_is_assessed(family):
    d, labels, sums, held = case("poisson")[1], np.arange(300) % 3, [], []

    def posed(rows):
        return sl.Regression.from_formula("y ~ a + c + g + offset(o)", rows, family=family)

    check = sl.assess(posed(d), sl.posterior, "bic", labels, max_size=3)
    for fold in range(3):
        belief, test = sl.posterior(posed(d[labels != fold]), "bic", max_size=3), d[labels == fold]
        kind = sm.families.Poisson() if family == "poisson" else sm.families.Gaussian()
        sums.append(kind.deviance(test.y, belief.predict(test)))
        held.append(belief.inclusion)
    assert_allclose(check.errors.loc["averaged"].iloc[0], sum(sums) / 300)
    assert_allclose(check.frequency, np.mean(held, axis=0))
    assert "averaging was repeated" in check.report() and "mean inclusion" in repr(check)


def test_a_binding_limit_is_said():
    problem = case("poisson")[0]
    for size, binding in [(1, True), (3, True), (5, False), (None, False)]:
        result = sl.select(problem, "exhaustive", "bic", max_size=size, include="a")
        assert ("binding" in repr(result)) == ("binding" in result.report()) == binding
    d = sl.datasets.simulate(coef=(1,))
    assert "binding" not in repr(sl.select(sl.Regression(d, "y"), "forward", "bic", max_size=5))
    d["g"] = pd.qcut(d.x0, 4, labels=list("pqrs"))
    result = sl.select(sl.Regression(d[["g", "x1"]], d.y), "forward", "bic", max_size=2)
    assert result.size < 2 and "binding" in repr(result)


def test_conditional_intervals_refuse_other_families():
    with pytest.raises(ValueError, match="select_then_test"):
        sl.select(case("binomial")[0], "forward", "bic").intervals()


@pytest.mark.parametrize("kind", KINDS)
def test_the_intercept_alone_is_handed_over(kind):
    problem, _, oracle = case(kind)
    result = sl.select(problem, "forward", "bic", max_size=0)
    assert_allclose(result.to_statsmodels().params, oracle(()).params)


def test_instability_is_drawn_in_deviances():
    problem, _, oracle = case("poisson")
    ax = sl.plots.instability(problem, [["a"]])
    assert "deviance" in ax.get_xlabel() and "SSE" not in str(ax.get_legend().texts)
    assert_allclose(ax.containers[0][0].get_width(), oracle("a").deviance)


def test_an_unseen_level_can_be_omitted():
    problem, d, oracle = case("poisson")
    result, new = sl.select(problem, "forward", "bic", include="g"), d[:3].assign(g="new")
    expected = oracle([term for term in result.terms if term != "g"]).fittedvalues[:3]
    assert_allclose(result.predict(new, unseen="omit"), expected, rtol=1e-7)


def test_terms_that_need_each_other_keep_their_names():
    d, needs = case("binomial")[1], {"a": "c", "c": "a"}
    problem = sl.Regression.from_formula("y ~ a + b + c", d, needs=needs, family="binomial")
    result = sl.select(problem, "forward", "bic")
    assert {"a", "c"} <= set(result.terms) and {"a", "c"} <= set(result.data)
    assert_allclose(result.to_statsmodels(d).params, result.coef)
    check = sl.assess(problem, "forward", "bic", 3)
    assert 0 < check.frequency["a + c"] == np.mean(["c" in terms for terms in check.choices])
    assert sl.select_then_test(problem, "forward", sl.penalty(0)).tests["columns"]["a + c"] == 2
