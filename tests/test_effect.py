"""Double selection equals its three steps done by hand, and its intervals cover."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import selectlit as sl

XS = ["x0", "x1", "x2", "x3"]


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(150, 4)), columns=XS)
    data["t"] = 0.9 * data.x0 + 0.4 * rng.normal(size=150)
    data["arm"] = np.array([*"abc"])[np.argmax([0 * data.x0, 2 * data.x2, 2 * data.x3], axis=0)]
    data["w"], data["g"] = rng.uniform(0.5, 2, 150), rng.integers(25, size=150)
    data["o"] = 3 * data.x3
    return data.assign(y=0.5 * data.t - 0.45 * data.x0 + data.x1 + rng.normal(size=150))


def pose(data, terms="t", **options):
    return sl.Regression.from_formula(f"y ~ {terms} + x0 + x1 + x2 + x3", data, **options)


def fit(y, data, terms, weights=1.0, **options):
    return sm.WLS(y, sm.add_constant(data[list(terms)]), weights).fit(**options)


def best(y, data, weights=1.0):
    models = [m for p in range(5) for m in combinations(XS, p)]
    return set(min(models, key=lambda m: fit(y, data, m, weights).bic))


@pytest.mark.parametrize("errors, kind", [("robust", "HC3"), ("classical", "nonrobust")])
def test_weights_and_offset_agree_with_brute_force_and_statsmodels(data, errors, kind):
    problem = pose(data.assign(y=data.y + data.o), weights="w", offset="o")
    result = sl.double_selection(problem, "t", "exhaustive", "bic", errors=errors)
    for name in "yt":
        assert set(result.selections[name].terms) == best(data[name], data, data.w)
    assert result.controls == ("x0", "x1") and list(result.table.index) == ["t"]
    scaled = sm.add_constant(data[["t", "x0", "x1"]]).mul(data.w**0.5, axis=0)
    peer = sm.OLS(data.y * data.w**0.5, scaled).fit(cov_type=kind)
    assert_allclose(result.table.loc["t", ["coefficient", "se"]], [peer.params.t, peer.bse.t])
    assert "offset" in result.report() and "select_then_test" in result.report()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)


@pytest.mark.parametrize("dummies", [False, True])
def test_clustered_errors_are_cr2(data, dummies):
    problem = pose(data, "t + C(g)" if dummies else "t", groups=data.g, weights="w")
    usual, result = (
        sl.double_selection(
            problem, "t", "forward", "bic", errors=errors, include=["C(g)"] * dummies
        )
        for errors in ("robust", "CR2")
    )
    assert_allclose(*(own.table[["p_value", "lower", "upper"]] for own in (usual, result)))
    level = pd.get_dummies(data.g) if dummies else np.ones(150)
    x = np.column_stack([data[["t", *(c for c in result.controls if c in XS)]], level])
    x, y = x * data.w.to_numpy()[:, None] ** 0.5, (data.y * data.w**0.5).to_numpy()
    a, rest, variance = np.linalg.pinv(x)[0], np.eye(150) - x @ np.linalg.pinv(x), 0
    for rows in data.groupby("g").indices.values():
        values, vectors = np.linalg.eigh(rest[np.ix_(rows, rows)])
        kept = vectors[:, values > 1e-9]
        variance += (a[rows] @ (kept / values[values > 1e-9] ** 0.5) @ kept.T @ rest[rows] @ y) ** 2
    assert_allclose(result.table.loc["t", ["coefficient", "se"]], [a @ y, variance**0.5])


def test_a_factor_gets_controls_for_each_column_and_a_joint_test(data):
    result = sl.double_selection(pose(data, "arm"), "arm", "exhaustive", "bic", errors="classical")
    coded = data.assign(b=1.0 * (data.arm == "b"), c=1.0 * (data.arm == "c"))
    assert set(result.controls) == set().union(*(best(coded[name], data) for name in "ybc"))
    peer = fit(data.y, coded, ["b", "c", *result.controls])
    assert_allclose(result.table[["lower", "upper"]], peer.conf_int().loc[["b", "c"]])
    assert_allclose(result.test.p_value, peer.f_test("b = 0, c = 0").pvalue)


def test_what_the_treatment_needs_is_forced_and_what_needs_it_is_free(data):
    problem = pose(data, "t + t:x2 + x1:x3", needs={"x1": "t"})
    result = sl.double_selection(problem, ["t", "x2:t"], "stepwise", "bic", include=["t", "x1:x3"])
    assert list(result.table.index) == ["t", "t:x2"]
    for chosen in result.selections.values():
        assert {"x1", "x2", "x3", "x1:x3"} <= set(chosen.terms)


@pytest.mark.parametrize("search", ["backward", "exchange", "exhaustive"])
@pytest.mark.parametrize(
    "criterion", ["cp", sl.kfold("loo"), sl.kfold(5), sl.f_to_enter(4)], ids=str
)
@pytest.mark.parametrize("role", ["groups", "time"])
def test_each_selection_is_that_of_its_own_problem(data, search, criterion, role):
    result = sl.double_selection(pose(data, **{role: "g"}), "t", search, criterion)
    for name in "yt":
        own = sl.Regression(data[XS], data[name], **{role: data.g})
        assert_allclose(result.selections[name].score, sl.select(own, search, criterion).score)
    assert result.errors.startswith({"groups": "clustered", "time": "HAC"}[role])


def test_groups_named_by_the_criterion_cluster_the_errors(data):
    result = sl.double_selection(pose(data), "t", "forward", sl.kfold(5, groups="g"))
    assert result.errors.startswith("clustered by g")


@pytest.mark.parametrize(
    "terms, treatment, criterion, message",
    [
        ("t + t:x0", "t", "bic", "cannot be a control: t:x0"),
        ("t + np.exp(t)", "t", "bic", "cannot be a control: np.exp"),
        ("t", "tt", "bic", "Did you mean 't'"),
        ("t", [], "bic", "at least one term"),
        ("t", ["t", *XS], "bic", "candidate control"),
        ("o", "o", "bic", "effect of o cannot be estimated"),
        ("t", "t", sl.cp(variance=1), "Leave out the variance"),
    ],
)
def test_refusals(data, terms, treatment, criterion, message):
    with pytest.raises(ValueError, match=message):
        sl.double_selection(pose(data, terms), treatment, "forward", criterion)


def test_other_families_are_refused(data):
    problem = pose(data.assign(y=data.y > 0), family="binomial")
    with pytest.raises(ValueError, match="for least squares"):
        sl.double_selection(problem, "t", "forward", "bic")


def simulated(design, rng):
    n, p = {"wide": (100, 150), "groups": (400, 15)}.get(design, (200, 15))
    z, groups = rng.normal(size=(n, p + 2)), None
    if design == "groups":  # The treatment and the controls vary only between 40 groups
        groups = np.arange(n) // 10
        z = z[groups]
        z[:, -1] = (z[:, -1] + rng.normal(size=n)) / 2**0.5
    signal = design != "noise"
    t = signal * 0.9 * z[:, 0] + 0.4 * z[:, -2]
    y = 0.5 * t + signal * (0.35 * z[:, 0] + z[:, 1]) + z[:, -1]
    return sl.Regression(np.column_stack([t, z[:, :p]]), y, groups=groups)


@pytest.mark.parametrize("design", ["confounded", "noise", "groups", "wide"])
def test_coverage(design):
    rng, covered = np.random.default_rng(0), []
    options = {"criterion": "ebic", "max_size": 15} if design == "wide" else {"criterion": "bic"}
    for _ in range(600):
        row = sl.double_selection(simulated(design, rng), "x0", "forward", **options).table.iloc[0]
        covered.append(row.lower < 0.5 < row.upper)
    assert 0.93 <= np.mean(covered) <= 0.97
