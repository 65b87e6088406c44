"""Mixtures of g-priors, Akaike weights, signs and intervals, against BAS and quadrature."""

import pickle
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import selectlit as sl

DATA = Path(__file__).with_name("data")
SWISS = pd.read_csv(DATA / "swiss.csv")
MIXTURES = ["hyper-g", "zellner-siow"]


def by_quadrature(x, y, prior, new):
    "For each model and g: the mask, the weight, and the t laws of the slopes and a new response."
    (n, p), centred, g = x.shape, x - x.mean(axis=0), np.exp(np.arange(-20, 70, 0.1))
    density = stats.invgamma(0.5, scale=n / 2).logpdf(g)
    density = np.log(0.5 * (1 + g) ** -1.5) if prior == "hyper-g" else density
    delta, sst, parts = g / (1 + g), n * y.var(), []
    for mask in map(np.array, product([False, True], repeat=p)):
        inverse = np.linalg.pinv(centred * mask) * mask[:, None]
        b, row = inverse @ (y - y.mean()), new - x.mean(axis=0)
        sse = np.sum((y - y.mean() - centred @ b) ** 2)
        q = sse + (sst - sse) / (1 + g)
        weight = density + np.log(g) - mask.sum() / 2 * np.log1p(g) - (n - 1) / 2 * np.log(q)
        centres = np.column_stack([np.outer(delta, b), y.mean() + delta * (row @ b)])
        squares = np.outer(delta, (np.vstack([inverse, row @ inverse]) ** 2).sum(axis=1))
        squares[:, -1] += 1 + 1 / n
        scales = np.sqrt(squares * q[:, None] / (n - 1))
        parts.append((np.tile(mask, (len(g), 1)), weight, centres, scales))
    masks, weights, centres, scales = map(np.concatenate, zip(*parts))
    weights = np.exp(weights - weights.max())
    return masks, weights / weights.sum(), centres, scales


@pytest.mark.parametrize("prior", [*MIXTURES, "aic", "bic"])
def test_swiss_agrees_with_bas(prior):
    bas = pd.read_csv(DATA / "swiss_bas.csv").query("prior == @prior").set_index("term")
    table = sl.posterior(sl.Regression(SWISS, "Fertility"), prior).table.loc[bas.index]
    assert_allclose(table[["inclusion", "coefficient"]], bas[["inclusion", "mean"]], atol=1e-4)
    if prior not in MIXTURES:  # For mixtures BAS gives other sds than quadrature does
        assert_allclose(table.sd, bas.sd, atol=1e-4)


@pytest.mark.parametrize("prior", MIXTURES)
@pytest.mark.parametrize(("n", "noise"), [(47, 0), (6, 1), (12, 1e-6), (30, 50), (20_000, 30)])
def test_everything_agrees_with_quadrature(prior, n, noise):
    rng = np.random.default_rng(n)
    x = rng.normal(size=(n, 4)) + rng.normal(size=(n, 1))
    y = x[:, :2] @ [1, -0.5] + noise * rng.normal(size=n)
    if not noise:
        x, y = SWISS.to_numpy()[:, 1:], SWISS.Fertility.to_numpy()
    masks, w, centres, scales = by_quadrature(x, y, prior, 2 * x[0])
    belief = sl.posterior(sl.Regression(x, y), prior)
    mean = w @ centres
    sd = np.sqrt(w @ (scales**2 * (n - 1) / (n - 3) + (centres - mean) ** 2))
    assert_allclose(belief.joint_inclusion, (masks.T * w) @ masks, atol=1e-5)
    assert_allclose((belief.coef[1:] - mean[:-1]) / sd[:-1], 0, atol=1e-4)
    assert_allclose(belief.coef_sd[1:], sd[:-1], rtol=1e-4)

    def below(values):
        return w @ stats.t.cdf((values - centres) / np.where(scales, scales, 1e-200), n - 1)

    assert_allclose(belief.signs.negative[1:], below(-1e-150)[:-1], atol=1e-4)
    limits = pd.concat([belief.intervals(0.9)[1:], belief.predict(2 * x[:1], 0.9)])
    for values, chance in [(limits.lower.to_numpy(), 0.05), (limits.upper.to_numpy(), 0.95)]:
        assert (below(values - 1e-150) < chance + 2e-4).all()
        assert (below(values + 1e-150) > chance - 2e-4).all()
    density = belief.density("x1", 4000)
    assert_allclose(np.trapezoid(density, density.index), belief.inclusion.x1, atol=2e-3)


@pytest.mark.parametrize("prior", [*MIXTURES, "aicc"])
def test_the_chains_agree_with_enumeration(prior):
    formula = "bill_depth_mm ~ species + island + sex * flipper_length_mm + bill_length_mm"
    problem = sl.Regression.from_formula(formula, sl.datasets.penguins()[::8])
    exact, drawn = (
        sl.posterior(problem, prior, method=m, sweeps=2048) for m in ("enumeration", "mcmc")
    )
    assert drawn.converged
    assert ((drawn.inclusion - exact.inclusion).abs() < 4 * drawn.inclusion_error + 1e-4).all()
    assert_allclose(drawn.joint_inclusion, exact.joint_inclusion, atol=0.03)
    assert_allclose(drawn.signs, exact.signs, atol=0.02)
    assert_allclose(drawn.coef_sd, exact.coef_sd, rtol=0.05)


def test_intervals_cover_when_the_truth_is_drawn_from_the_prior():
    rng, n, new, slopes = np.random.default_rng(0), 15, [], []
    for _ in range(500):
        x, held = rng.normal(size=(n + 4, 3)), rng.random(3) < 0.5
        g, beta = n / rng.chisquare(1), np.zeros(3)
        inverse = np.linalg.pinv((x[:n] - x[:n].mean(axis=0))[:, held])
        beta[held] = np.sqrt(g) * inverse @ rng.normal(size=n)
        y = x @ beta + rng.normal(size=n + 4)
        belief = sl.posterior(sl.Regression(x[:n], y[:n]), "zellner-siow")
        ranges, limits = belief.predict(x[n:], 0.9), belief.intervals(0.9)[1:]
        new += list((ranges.lower <= y[n:]) & (y[n:] <= ranges.upper))
        slopes += list((limits.lower <= beta) & (beta <= limits.upper))
    assert 0.87 < np.mean(new) < 0.93
    assert 0.87 < np.mean(slopes) < 0.94  # Three errors; an interval that ends at zero holds more


def test_a_thinned_ensemble_stands_for_the_whole(monkeypatch):
    data = sl.datasets.simulate(n=40, p=12)
    whole = sl.posterior(sl.Regression(data, "y"), "aic")
    signs, ranges = whole.signs, whole.predict(data[:5], 0.95)
    monkeypatch.setattr("selectlit.engine.bayes.posterior.MEMBERS", 1024)
    part = sl.posterior(sl.Regression(data, "y"), "aic")
    assert len(part.predictor().ensemble.weights) <= 1024
    assert_allclose(part.signs, signs, atol=0.01)
    assert_allclose(part.predict(data[:5], 0.95), ranges, atol=0.03)


def test_weights_and_offsets_of_new_rows():
    data = sl.datasets.simulate(n=30, p=2, coef=(1,))
    data = data.assign(w=np.linspace(1, 9, 30), o=np.arange(30.0))
    problem = sl.Regression.from_formula("y ~ x0 + x1 + offset(o)", data, weights="w")
    belief, x = sl.posterior(problem, "bic", ["x0", "x1"]), sm.add_constant(data[["x0", "x1"]])
    fit = sm.WLS(data.y - data.o, x, data.w).fit()
    usual = fit.get_prediction(x, weights=data.w).conf_int(obs=True) + data[["o"]].to_numpy()
    found = belief.predict(data, 0.95, weights="w")
    assert_allclose(found[["lower", "upper"]], usual, atol=1e-5)
    assert_allclose(belief.intervals()[["lower", "upper"]], fit.conf_int(), atol=1e-5)
    stored = pickle.loads(pickle.dumps(belief.predictor()))
    pd.testing.assert_frame_equal(stored.predict(data, 0.95, data.w), found)
    assert belief.predict(data.assign(x0=np.nan), 0.95, 1).isna().all(axis=None)
    with pytest.raises(ValueError, match="its own weight"):
        belief.predict(data, 0.95)
    with pytest.raises(ValueError, match="between 0 and 1"):
        belief.predict(data, 95, weights=1)


@pytest.mark.parametrize("name", ["aic", "aicc"])
def test_akaike_weights_follow_the_criterion_and_are_never_called_probabilities(name):
    problem = sl.Regression(SWISS[:9], "Fertility")
    belief = sl.posterior(problem, name, top=32)
    weights = np.exp(-sl.select(problem, "exhaustive", name, top=32).ranking.gap / 2)
    assert_allclose(belief.ranking.weight, weights / weights.sum(), atol=1e-12)
    shown = [belief, belief._repr_html_(), belief.report(), belief.ranking, belief.size]
    assert "probab" not in " ".join(map(str, [*shown, belief.table, belief.signs])).lower()


@pytest.mark.parametrize("role", ["groups", "time"])
def test_unadjusted_dependent_rows_get_no_intervals(role):
    structure = {role: np.arange(47) // 2}
    with pytest.raises(ValueError, match="independent rows"):
        sl.posterior(sl.Regression(SWISS, "Fertility", **structure)).predict(SWISS, 0.9)
    belief = sl.posterior(sl.Regression(SWISS, "Fertility", adjust_dependence=False, **structure))
    asks = belief.intervals, lambda: belief.signs, lambda: belief.predict(SWISS, 0.9)
    for ask in [*asks, lambda: belief.density("Catholic")]:
        with pytest.raises(ValueError, match="independent rows"):
            ask()
    assert belief.predict(SWISS).notna().all()


@pytest.mark.parametrize("method", ["enumeration", "mcmc"])
def test_an_answer_that_is_cut_short_says_so(method):
    problem = sl.Regression(sl.datasets.simulate(n=60, p=18), "y")
    belief = sl.posterior(problem, "hyper-g", method=method, time_limit=0)
    assert belief.cut_short and not belief.converged
    assert "time limit" in repr(belief) and "time limit" in belief.report()
    assert "exact" not in repr(belief)
    assert belief.coef.notna().all()
    assert not sl.posterior(problem, method=method, time_limit=1000).cut_short


def outcomes(family, n=80, p=4):
    rng = np.random.default_rng(3)
    x, offset = rng.normal(size=(n, p)), rng.normal(size=n) / 3
    eta = 0.5 * x[:, 0] + 0.3 * x[:, 1] + offset
    y = rng.random(n) < 1 / (1 + np.exp(-eta)) if family == "binomial" else rng.poisson(np.exp(eta))
    return x, y * (3.0 if family == "quasipoisson" else 1.0), offset


@pytest.mark.parametrize("prior", ["bic", "aic"])
@pytest.mark.parametrize("family", ["binomial", "poisson", "quasipoisson"])
def test_other_families_agree_with_statsmodels(family, prior):
    (x, y, offset), quasi = outcomes(family), family == "quasipoisson"
    law = sm.families.Binomial() if family == "binomial" else sm.families.Poisson()
    masks = np.array([(True, *held) for held in product([False, True], repeat=4)])
    models = [sm.GLM(y, sm.add_constant(x)[:, mask], law, offset=offset) for mask in masks]
    fits = [model.fit(scale="X2" if quasi else None, tol=1e-12) for model in models]
    scores = np.array([fit.deviance / fits[-1].scale for fit in fits])
    w = np.exp(-(scores + masks.sum(axis=1) * (np.log(80) if prior == "bic" else 2)) / 2)
    w, (b, se) = w / w.sum(), np.zeros((2, *masks.shape))
    b[masks], se[masks] = np.hstack([(fit.params, fit.bse) for fit in fits])
    problem = sl.Regression(x, y, family=family, offset=offset)
    belief, sd = sl.posterior(problem, prior), np.sqrt(w @ (se**2 + (b - w @ b) ** 2))
    assert_allclose(belief.table.T, [w @ masks, w @ b, sd], atol=1e-6)
    assert_allclose(belief.ranking[belief.unit], np.sort(w)[::-1][:10], atol=1e-7)
    assert_allclose(belief.predict(x, offset=offset), w @ [fit.mu for fit in fits], atol=1e-6)
    assert ("probab" in repr(belief) + belief.report()) == (prior == "bic")
    with pytest.raises(ValueError, match="hyper-g"):
        sl.posterior(problem, "hyper-g")
    with pytest.raises(ValueError, match="least squares"):
        belief.predict(x, 0.9, offset=offset)


def test_separation_leaves_predictions_and_takes_the_coefficient():
    x, y, _ = outcomes("binomial")
    x[:, 3] = (np.arange(80) < 25) * y
    problem = sl.Regression(x, y, family="binomial")
    belief = sl.posterior(problem, top=16)
    each = [problem.fit(terms).predict(x) for terms in belief.ranking.terms]
    assert_allclose(belief.predict(x), belief.ranking.probability.to_numpy() @ each, atol=1e-9)
    assert belief.unidentified == ("x3",) and "separation" in repr(belief)
    assert belief.intervals().lower.isna().tolist() == [False] * 4 + [True]


def test_the_sampler_of_other_families_agrees_with_enumeration():
    x, y, _ = outcomes("poisson", p=7)
    problem = sl.Regression(x, y, family="poisson", needs={"x1": "x5", "x5": "x6"})
    exact, drawn = (sl.posterior(problem, max_size=4, method=m) for m in ("auto", "mcmc"))
    assert drawn.converged and exact.method == "enumeration"
    assert ((drawn.inclusion - exact.inclusion).abs() < 4 * drawn.inclusion_error + 1e-4).all()
    assert_allclose(drawn.coef, exact.coef, atol=0.02)


def test_an_unseen_level_gets_nan_or_is_left_out():
    data = sl.datasets.simulate(n=40, p=3).assign(f=list("ab") * 20)
    problem, rows = sl.Regression(data, "y"), data[:2].assign(f=["a", "new"])
    belief = sl.posterior(problem, top=16)
    with pytest.warns(UserWarning, match="1 row of 2"):
        assert belief.predict(rows, 0.9).lower.isna().tolist() == [False, True]
    each = [problem.fit(terms).predict(rows, unseen="omit") for terms in belief.ranking.terms]
    found = belief.predict(rows, 0.9, unseen="omit")
    assert_allclose(found.prediction, belief.ranking.probability.to_numpy() @ each)
    assert found.notna().all(axis=None)


@pytest.mark.parametrize("extra", ["", " + f + x0:x1 + f:x2", " + I(x0 - x1)", " + f + twin"])
def test_sweeping_the_last_columns_changes_nothing(extra, monkeypatch):
    data = sl.datasets.simulate(n=60, p=10).assign(f=list("abc") * 20, twin=list("aab") * 20)
    formula = "y ~ " + " + ".join(f"x{i}" for i in range(10)) + extra
    problem = sl.Regression.from_formula(formula, data)
    swept = sl.posterior(problem, include="x4", model_prior="beta_binomial")
    monkeypatch.setattr("selectlit.engine.bayes.enumeration.STEADY", 0)
    walked = sl.posterior(problem, include="x4", model_prior="beta_binomial")
    assert_allclose([*swept.inclusion, *swept.size], [*walked.inclusion, *walked.size], rtol=1e-10)
    assert list(swept.ranking.terms) == list(walked.ranking.terms)


@pytest.mark.parametrize("seed", range(24))
def test_any_design_is_enumerated_as_if_each_model_were_fitted(seed, monkeypatch):
    rng, n = np.random.default_rng([seed, 5]), 120
    X = pd.DataFrame(rng.normal(size=(n, 12))).add_prefix("x")
    y = X.x0 + 0.3 * X.x5 + rng.normal(size=n) * [1, 1, 1e-3][seed % 3]
    X["x1"] = X.x2 + [1, 1e-2, 1e-5, 0][seed % 4] * X.x1
    for name in rng.choice(X.columns[3:], rng.integers(5), replace=False):
        X[name] = pd.Categorical(rng.integers(rng.choice([3, 20]), size=n))
    order = rng.permutation(X.columns)
    needs = {order[i]: order[rng.integers(i)] for i in rng.integers(1, 12, rng.integers(5))}
    problem, include = sl.Regression(X, y, needs=needs), order[: rng.integers(2)]
    masks = np.array(list(product([False, True], repeat=12)))
    held = pd.DataFrame(masks, columns=X.columns)
    eligible = held[include].all(axis=1)
    for term, other in needs.items():
        eligible &= held[other] | ~held[term]
    sse, size = problem.measure(masks := masks[eligible])
    cap = [size.max(), size.min() + 5][rng.integers(2)]
    logs = -n / 2 * np.log(sse) - size / 2 * np.log(n) + masks.sum(axis=1) * np.log(0.3 / 0.7)
    w = np.exp(logs - logs[size <= cap].max(), where=size <= cap, out=np.zeros(len(logs)))
    monkeypatch.setattr("selectlit.engine.bayes.enumeration.BATCH", [2**9, 2**16][seed // 12])
    belief = sl.posterior(problem, "bic", include, sl.bernoulli(0.3), cap)
    assert f"{(size <= cap).sum():,} model" in belief.report()
    assert_allclose(belief.inclusion, w @ masks / w.sum(), rtol=1e-7, atol=1e-12)
    assert_allclose(belief.size, np.bincount(size, w)[: cap + 1] / w.sum(), atol=1e-8)
    assert_allclose(belief.ranking.probability[:3], np.sort(w)[::-1][:3] / w.sum(), atol=1e-8)
