"""The lasso search, against paths and refits that are computed without the package."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from markers import mark_lasso_families, requires_glum
from numpy.testing import assert_allclose
from oracle import random_case
from sklearn.linear_model import lars_path

import selectlit as sl


def sample(seed, n=120, p=7):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + 0.6 * rng.normal(size=(n, 1))
    signal = x[:, :4] @ [0.9, -0.6, 0.4, 0.2]
    return rng, x * rng.lognormal(0, 2, p) + 5, signal


def standard(x, w):
    x = x - np.average(x, axis=0, weights=w)
    return x / np.sqrt(np.average(x**2, axis=0, weights=w))


def names(coef):
    return tuple(f"x{j}" for j in np.flatnonzero(np.abs(coef) > 1e-9))


def long_lived(supports):
    "The supports that last for three points of a grid that is twice as coarse as the search's."
    return {a for a, b, c in zip(supports, supports[1:], supports[2:]) if a == b == c}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("p", [7, 400])
def test_the_path_is_that_of_least_angle_regression(seed, p):
    rng, x, signal = sample(seed, p=p)
    w, offset = rng.uniform(0.2, 3, len(x)), rng.normal(size=len(x))
    y, root = signal + rng.normal(size=len(x)), np.sqrt(w)
    z = standard(x, w) * root[:, None]
    alphas, _, coef = lars_path(z, (y - np.average(y, weights=w)) * root, method="lasso")
    middles = (coef[:, 1:] + coef[:, :-1]).T[alphas[1:] < 0.9 * alphas[:-1]]
    expected = {names(b) for b in middles[:6] if len(names(b)) <= 7}
    problem = sl.Regression(x, y + offset, w, offset=offset)
    result = sl.select(problem, "lasso", "bic", max_size=7, top=3)
    assert expected and expected <= set(result.path.terms)

    def bic(terms):
        columns = np.c_[np.ones(len(x)), x[:, [int(t[1:]) for t in terms]]]
        return sm.WLS(y, columns, w).fit().bic

    assert list(result.ranking.terms) == sorted(set(result.path.terms), key=bic)[:3]
    assert result.path["size"].max() == 7 and not result.proven


@pytest.mark.parametrize(
    "family", mark_lasso_families("gaussian", "binomial", "poisson", "quasipoisson")
)
@pytest.mark.parametrize("seed", range(2))
def test_every_family_with_weights_an_offset_and_a_forced_term(family, seed):
    rng, x, signal = sample(seed, n=200, p=5)
    w, offset = rng.integers(1, 4, len(x)), rng.normal(size=len(x))
    theirs = getattr(sm.families, family.removeprefix("quasi").title())()
    mean = theirs.fitted(0.6 * signal + offset)
    draw = {"gaussian": rng.normal, "binomial": lambda m: rng.binomial(w, m) / w}
    y = draw.get(family, rng.poisson)(mean)
    z, copies = sm.add_constant(standard(x, w)), np.repeat(np.arange(len(x)), w)
    model = sm.GLM(y[copies], z[copies], theirs, offset=offset[copies])
    start = sm.GLM(y[copies], z[copies][:, [0, 5]], theirs, offset=offset[copies]).fit()
    top = np.abs(start.resid_response @ z[copies]).max() / len(copies)

    def support(alpha):
        "Minimise the penalised deviance over the positive and negative parts of the coefficients."
        from scipy.optimize import minimize

        price = alpha * np.tile([0, 1, 1, 1, 1, 0], 2)

        def objective(parts):
            mu = model.predict(parts[:6] - parts[6:], z[copies], offset=offset[copies])
            slope = (mu - y[copies]) @ z[copies] / len(copies)
            loss = theirs.deviance(y[copies], mu) / 2 / len(copies)
            return loss + price @ parts, np.r_[slope, -slope] + price

        parts = minimize(objective, np.zeros(12), jac=True, bounds=[(0, 9)] * 12, tol=1e-12).x
        return names(parts[1:6] - parts[7:])

    expected = long_lived([support(top * 0.86**k) for k in range(1, 25)])
    problem = sl.Regression(x, y, w, offset=offset, family=family, weight_type="frequency")
    result = sl.select(problem, sl.lasso, sl.aic, include="x4")
    assert len(expected) > 1 and expected <= set(result.path.terms)
    assert all("x4" in terms for terms in result.path.terms)
    assert result.score == pytest.approx(result.path.score.min())
    assert ("scikit-learn" if family == "gaussian" else "glum") in result.report()


@pytest.mark.parametrize("seed", range(25))
def test_only_eligible_models_are_proposed_and_the_best_of_them_wins(seed):
    case = random_case(seed)
    result = sl.select(sl.Regression(case.X, case.y, case.weights, case.needs), "lasso", "aic")
    ranked, proposed = [row[0] for row in case.ranking("aic")], set(result.path.terms)
    assert proposed <= set(ranked)
    assert result.terms == next(terms for terms in ranked if terms in proposed)


def with_factors(seed, n=240):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(n, 3)), columns=["a", "b", "c"])
    data["g"] = pd.Categorical(rng.choice(list("pqrs"), n, p=[0.1, 0.2, 0.3, 0.4]))
    data["h"] = pd.Categorical(rng.choice(list("uvw"), n))
    signal = 0.4 * data.a + 0.9 * (data.g == "p") + 0.5 * data.b * (data.h == "u")
    return data.assign(y=signal + rng.normal(size=n))


FORMULA = "y ~ a * c + I(a**2) + b * h + g * h"


@pytest.mark.parametrize("family", mark_lasso_families("gaussian", "binomial"))
@pytest.mark.parametrize("seed", range(4))
def test_reference_levels_contrasts_and_origins_do_not_matter(seed, family):
    data = with_factors(seed)
    data["y"] = data.y if family == "gaussian" else data.y > 0
    other = data.assign(
        g=data.g.cat.reorder_categories(list("rspq")),
        h=data.h.cat.reorder_categories(list("wuv")),
        a=3 * data.a + 10,
        b=data.b - 7,
    )
    paths = []
    for formula, rows in [
        (FORMULA, data),
        (FORMULA, other),
        (FORMULA.replace("g", "C(g, Sum)"), data),
    ]:
        result = sl.select(sl.Regression.from_formula(formula, rows, family=family), "lasso", "aic")
        paths.append(result.path.score)
    assert len(paths[0]) > 5
    assert_allclose(paths[1:], [paths[0]] * 2)


def test_terms_that_need_each_other_enter_together_whatever_the_reference_level():
    data, needs = with_factors(0), {"c": "g", "g": "c"}
    other = data.assign(g=data.g.cat.reorder_categories(list("rspq")))
    first, second = (
        sl.select(sl.Regression(rows, "y", needs=needs), "lasso", "aic").path
        for rows in (data, other)
    )
    assert all(("c" in terms) == ("g" in terms) for terms in first.terms)
    assert first["size"].max() == 8
    assert_allclose(first.score, second.score)


def test_chunks_give_the_same_path_as_rows():
    data = with_factors(0)
    whole = sl.Regression.from_formula(FORMULA, data)
    chunked = sl.Regression.from_chunks([data[:100], data[100:]], FORMULA)
    paths = [list(sl.select(p, "lasso", "bic").path.terms) for p in (whole, chunked)]
    assert paths[0] == paths[1]


@pytest.mark.parametrize(
    "criterion",
    ["aicc", "ebic", "cp", "adj_r2", "press", "sssr", sl.kfold(5), sl.holdout(0.3)],
    ids=str,
)
def test_any_criterion_chooses_among_the_same_proposals(criterion):
    problem = sl.Regression.from_formula("y ~ a + b + c + g + h", with_factors(1))
    everything = sl.select(problem, "exhaustive", criterion, top=32).ranking.terms
    proposed = set(sl.select(problem, "lasso", "bic").path.terms)
    best = next(terms for terms in everything if terms in proposed)
    assert sl.select(problem, "lasso", criterion).terms == best


def test_a_wide_factor_does_not_block_narrow_terms():
    data = with_factors(0)
    data["y"] += 5 * (data.g == "s") + 2 * data.a
    problem = sl.Regression.from_formula("y ~ .", data)
    assert sl.select(problem, "lasso", "bic", max_size=1).terms == ("a",)
    assert sl.select(problem, "lasso", "bic", max_size=0).terms == ()


def test_a_small_effect_beside_a_huge_one_and_useless_columns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 6))
    y = 1e4 * x[:, 0] + x[:, 3] + rng.normal(size=200)
    problem = sl.Regression(np.c_[x, np.ones(200), 2 * x[:, 0]], y)
    result = sl.select(problem, "lasso", "bic")
    assert result.path.terms[2] == ("x0", "x3")
    assert result.terms == sl.select(problem, "exhaustive", "bic").terms
    assert sl.select(problem, "lasso", "bic", include=problem.terms).terms == problem.terms


@requires_glum
def test_separation_with_more_columns_than_rows():
    x = np.random.default_rng(0).normal(size=(60, 200))
    problem = sl.Regression(x, x[:, 5] > 0, family="binomial")
    assert sl.select(problem, "lasso", "bic", max_size=5).terms == ("x5",)


def test_limits_starts_and_refusals():
    problem = sl.Regression.from_formula(FORMULA, with_factors(0))
    cut = sl.select(problem, "lasso", "bic", time_limit=0)
    assert "time limit" in cut.report() and len(cut.evaluated) < 4
    best = sl.select(problem, "exhaustive", "aic").terms
    assert sl.select(problem, "lasso", "aic", start=best).terms == best
    with pytest.raises(ValueError, match="lasso search needs a Regression"):
        sl.select(sl.datasets.eight_models(), "lasso", "bic")


def test_a_missing_library_is_named():
    code = """
import sys, pytest, selectlit as sl
sys.modules.update(sklearn=None, glum=None)
for family, package in [("gaussian", "scikit-learn"), ("poisson", "glum")]:
    problem = sl.Regression([1, 2, 3, 4], [1, 3, 2, 5], family=family)
    pytest.raises(ImportError, sl.select, problem, "lasso", "bic").match(f'install "{package}')
pytest.raises(ImportError, sl.select, problem, "lasso", "bic").match("Python 3.14.*'stepwise'")
"""
    subprocess.run([sys.executable, "-c", code], check=True)
