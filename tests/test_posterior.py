"""Posterior probabilities and averages, against brute force, R and each other."""

import itertools
import math
import pickle
import subprocess
import sys
import tracemalloc
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracle import Case, random_case
from scipy import special, stats

import selectlit as sl
from selectlit.engine.bayes import chains
from selectlit.engine.bayes import posterior as belief

MODEL_PRIORS = [
    ("uniform", lambda t, free: 0.0),
    (sl.bernoulli(0.2), lambda t, free: math.log(0.2**t * 0.8 ** (free - t))),
    (sl.beta_binomial(2, 3), lambda t, free: special.betaln(2 + t, 3 + free - t)),
]


def coefficients(case, fit, g, forced):
    """The mean and variance of every coefficient in one model, from the rows."""
    root = np.sqrt(np.ones(fit.n) if case.weights is None else case.weights)
    x, y = case.design(case.X) * root[:, None], np.asarray(case.y) * root
    owner = np.repeat(list(case.X), [block.shape[1] for block in case.blocks.values()])
    kept = [0]
    for term in sorted(fit.terms, key=lambda term: term not in forced):
        for j in 1 + np.flatnonzero(owner == term):
            kept += [j] * int(np.linalg.matrix_rank(x[:, [*kept, j]], 1e-8) > len(kept))
    inverse, (mean, variance) = np.linalg.pinv(x[:, kept]), np.zeros((2, x.shape[1]))
    mean[kept], variance[kept] = inverse @ y, np.square(inverse).sum(axis=1)
    if g is None:
        return mean, variance * fit.sse / (fit.n - fit.k)
    shrink, sst = g / (1 + g), case.fit(()).sse
    mean, variance = shrink * mean, shrink * variance
    mean[0] += (1 - shrink) * (root @ y) / (root @ root)
    variance[0] += (1 - shrink) / (root @ root)
    return mean, variance * (sst - shrink * (sst - fit.sse)) / (fit.n - 3)


def tangled(case, fit):
    """Which of a model's columns, the intercept first, the others can stand in for."""
    x = case.design(case.X)
    owner = np.repeat(list(case.X), [block.shape[1] for block in case.blocks.values()])
    held = np.append(True, np.isin(owner, fit.terms))
    others = held & ~np.eye(len(held), dtype=bool)
    return held & (np.linalg.matrix_rank(x * others[:, None], 1e-8) == fit.k)


def brute_force(case, g=None, log_prior=MODEL_PRIORS[0][1], include=(), max_size=None):
    fits = list(case.eligible(include, max_size))
    n, sst, forced = fits[0].n, case.fit(()).sse, fits[0].terms
    logs = [
        log_prior(len(f.terms) - len(forced), case.X.shape[1] - len(forced))
        + (
            -(n * math.log(f.sse) + f.p * math.log(n)) / 2
            if g is None
            else (n - f.k) / 2 * math.log(1 + g) - (n - 1) / 2 * math.log(1 + g * f.sse / sst)
        )
        for f in fits
    ]
    chance = special.softmax(logs)
    means, variances = np.array([coefficients(case, f, g, forced) for f in fits]).transpose(1, 0, 2)
    lost = np.where(chance @ [tangled(case, f) for f in fits] > 1e-9, np.nan, 0)
    return {
        "models": dict(zip((f.terms for f in fits), chance)),
        "inclusion": chance @ [[term in f.terms for term in case.X] for f in fits],
        "size": np.bincount([f.p for f in fits], chance),
        "one solution": chance @ means,
        "coef": lost + chance @ means,
        "sd": lost + np.sqrt(chance @ (variances + (means - chance @ means) ** 2)),
    }


def scenario(seed):
    """A case, the settings for `posterior` and the right answers."""
    rng = np.random.default_rng([seed, 1])
    case = random_case(seed, terms=6, n=30, dependent=seed % 3 == 0)
    include = list(rng.choice(list(case.X), rng.integers(2)))
    least = next(case.eligible(include)).p
    max_size = None if rng.random() < 0.5 else least + int(rng.integers(1, 4))
    prior, g = [("bic", None), ("g", 30), ("benchmark", max(30, case.width**2)), (2.5, 2.5)][
        seed % 4
    ]
    model_prior, log_prior = MODEL_PRIORS[rng.integers(3)]
    problem = sl.Regression(case.X, case.y, case.weights, case.needs)
    settings = {
        "prior": prior,
        "include": include,
        "model_prior": model_prior,
        "max_size": max_size,
    }
    return case, problem, settings, brute_force(case, g, log_prior, include, max_size)


def assert_exact(found, right):
    close = {"rtol": 1e-8, "atol": 1e-10}
    np.testing.assert_allclose(found.inclusion, right["inclusion"], **close)
    np.testing.assert_allclose(found.size[: len(right["size"])], right["size"], **close)
    np.testing.assert_allclose(found.coef, right["coef"], **close)
    np.testing.assert_allclose(found.coef_sd, right["sd"], **close)
    assert found.unidentified == tuple(found.coef.index[np.isnan(right["coef"])])
    ranking, best = found.ranking, sorted(right["models"].values(), reverse=True)[:10]
    np.testing.assert_allclose(ranking.probability, best, **close)
    np.testing.assert_allclose([right["models"][terms] for terms in ranking.terms], best, **close)


@pytest.mark.parametrize("seed", range(36))
def test_every_way_of_enumerating_equals_brute_force(seed, monkeypatch):
    case, problem, settings, right = scenario(seed)
    cost, small = belief.forecast, 64 if seed % 2 else 2**18
    monkeypatch.setattr("selectlit.engine.linear.subset_tree.STACK_ENTRIES", small)
    monkeypatch.setattr("selectlit.engine.bayes.moments.STACK_ENTRIES", small)
    for dear in ({"climb": 1e9}, {"tree": 1e9, "moments": 1e12}):
        monkeypatch.setattr(belief, "forecast", lambda w, dear=dear: cost(w)._replace(**dear))
        found = sl.posterior(problem, **settings)
        assert_exact(found, right)
        assert found._found.models == len(right["models"])
    np.testing.assert_allclose(found.predict(case.X), case.design(case.X) @ right["one solution"])


def test_inclusion_agrees_with_r(each_reference):
    for prior, key in (("bic", "inclusion_bic"), ("g", "inclusion_gprior")):
        if (right := each_reference[key]) is None:
            pytest.skip("R did not enumerate this set")
        found = sl.posterior(each_reference.problem, prior)
        expected = pd.Series(right["probability"])[list(found.problem.terms)]
        np.testing.assert_allclose(found.inclusion, expected, rtol=1e-8)
        assert set(found.ranking.terms[0]) == set(right["best_terms"])
        assert found.ranking.probability[0] == pytest.approx(right["best_probability"], rel=1e-8)


def test_the_length_of_the_ranking_changes_no_probability():
    problem = sl.Regression(sl.datasets.simulate(p=8), "y")
    one, every = (sl.posterior(problem, "bic", top=top) for top in (1, 1000))
    assert one.ranking.probability[0] == every.ranking.probability[0] < 0.6
    assert len(every.ranking) == 256 and every.ranking.probability.sum() == pytest.approx(1)
    assert (one.inclusion == every.inclusion).all() and (one.coef == every.coef).all()


@pytest.mark.parametrize("method", ["enumeration", "mcmc"])
def test_scales_and_shifts_change_nothing(method):
    data = (sl.datasets.simulate(p=6) * 1024).round() / 1024
    moved = data.assign(x0=data.x0 * 1e12, x1=data.x1 + 1e9, x3=data.x3 * 1e-12)
    old, new = (sl.posterior(sl.Regression(d, "y"), "g", method=method) for d in (data, moved))
    np.testing.assert_allclose(new.inclusion, old.inclusion, atol=1e-9)
    np.testing.assert_allclose(new.coef_sd[1:] * [1e12, 1, 1, 1e-12, 1, 1], old.coef_sd[1:])
    np.testing.assert_allclose(new.predict(moved), old.predict(data), atol=1e-9)


def exact_fit(x, y):
    """Coefficients, their unscaled variances and the SSE, in rational arithmetic."""
    k = x.shape[1]
    a = np.hstack([x.T @ x, (x.T @ y)[:, None], np.eye(k, dtype=int).astype(object)])
    for j in range(k):
        a[j] = a[j] / a[j, j]
        a = a - np.outer(a[:, j] * (np.arange(k) != j), a[j])
    return a[:, k], a[:, k + 1 :].diagonal(), y @ (y - x @ a[:, k])


def test_nearly_collinear_columns_keep_their_digits():
    data = sl.datasets.simulate(n=20, p=4)
    data["x3"] = data.x2 + 1e-8 * data.x3
    rational = np.vectorize(Fraction)(data.assign(one=1.0)[["one", *data]].to_numpy())
    means, variances, logs = np.zeros((16, 5)), np.zeros((16, 5)), []
    for i, mask in enumerate(itertools.product([True], *[[False, True]] * 4)):
        kept = np.flatnonzero(mask)
        means[i, kept], unscaled, sse = exact_fit(rational[:, kept], rational[:, -1])
        variances[i, kept] = unscaled * sse / (20 - len(kept))
        logs.append(-10 * math.log(sse) - len(kept) / 2 * math.log(20))
    chance, found = special.softmax(logs), sl.posterior(sl.Regression(data, "y"), "bic")
    sd = np.sqrt(chance @ (variances + (means - chance @ means) ** 2))
    np.testing.assert_allclose(found.coef, chance @ means, rtol=1e-5)
    np.testing.assert_allclose(found.coef_sd, sd, rtol=1e-5)


@pytest.mark.parametrize("method", ["enumeration", "mcmc"])
def test_a_perfect_fit_favours_the_smallest_exact_model(method):
    X = sl.datasets.simulate(p=5).drop(columns="y")
    found = sl.posterior(sl.Regression(X, 1 + 2 * X.x1 - X.x3), "bic", method=method)
    np.testing.assert_allclose(found.inclusion, [1 / 11, 1, 1 / 11, 1, 1 / 11])  # Odds of 1 to √n
    np.testing.assert_allclose(found.coef, [1, 0, 2, 0, -1, 0], atol=1e-12)
    np.testing.assert_allclose(found.coef_sd, 0, atol=1e-12)
    assert found.ranking.terms[0] == ("x1", "x3") and "exact fit" in repr(found)


def test_copies_tie_in_term_order_and_rows_that_break_them_get_nan():
    data = sl.datasets.simulate(p=2, coef=(1,)).assign(copy=lambda d: 2 * d.x0, constant=1.0)
    found = sl.posterior(sl.Regression(data, "y"), "bic", top=3)
    assert list(found.ranking.terms) == [("x0",), ("copy",), ("x0", "copy")]
    np.testing.assert_allclose(found.inclusion[["x0", "copy", "constant"]], [2 / 3, 2 / 3, 1 / 2])
    backwards = sl.posterior(sl.Regression(data.iloc[:, ::-1], "y"), "bic")
    np.testing.assert_allclose(backwards.predict(data), found.predict(data.iloc[:, ::-1]))
    with pytest.warns(UserWarning, match="'copy' was constant or followed"):
        assert found.predict(data.assign(copy=0.0)).isna().all()


@pytest.mark.parametrize("method", ["enumeration", "mcmc"])
@pytest.mark.parametrize(("n", "p"), [(60, 4), (12, 14)])
def test_unidentified_coefficients_are_nan_and_named_in_any_order(method, n, p):
    data = sl.datasets.simulate(n=n, p=p, coef=(2, 2, 2)).assign(total=lambda d: d.x0 + d.x1 + 1)
    first, second = (
        sl.posterior(sl.Regression(d, "y"), max_size=3, method=method, top=1)
        for d in (data, data.iloc[:, ::-1])
    )
    assert set(first.unidentified) == set(second.unidentified) == {"Intercept", "x0", "x1", "total"}
    assert "for Intercept, x0, x1" in repr(first) and "for Intercept, x0, x1" in first.report()
    close = {"atol": 1e-9 if method == "enumeration" else 0.1}
    np.testing.assert_allclose(first.table, second.table.loc[first.table.index], **close)
    np.testing.assert_allclose(first.predict(data), second.predict(data), **close)
    assert first.predict(data).notna().all()
    with pytest.warns(UserWarning, match="cannot be predicted"):
        assert first.predict(data.assign(total=0.0)).isna().all()


def test_dependent_columns_that_no_probable_model_holds_together_keep_their_coefficients():
    data = sl.datasets.simulate(p=3).assign(total=lambda d: d.x0 + d.x1)
    for settings in ({"max_size": 1}, {"model_prior": sl.bernoulli(1e-14)}):
        found = sl.posterior(sl.Regression(data, "y"), **settings)
        assert found.unidentified == () and found.coef.notna().all()


def scribble(value, seen):
    """Overwrite every array that can be reached from `value` by public names and will allow it."""
    if id(value) in seen or isinstance(value, str | type) or callable(value):
        return
    seen[id(value)] = value
    if isinstance(value, np.ndarray):
        inner = []
        if value.flags.writeable:
            value[...] = 0
    elif isinstance(value, pd.Index):
        inner, value.name = [np.asarray(value)], "changed"
    elif isinstance(value, pd.Series | pd.DataFrame):
        inner = [value.to_numpy(), *value.axes]
        value.iloc[:] = value.iloc[::-1].to_numpy()
    elif isinstance(value, dict | list | tuple):
        inner = list(value.values() if isinstance(value, dict) else value)
    else:
        ours = type(value).__module__.startswith("selectlit")
        inner = [getattr(value, name) for name in dir(value) if ours and name[0] != "_"]
    for part in inner:
        scribble(part, seen)


@pytest.mark.parametrize("method", ["enumeration", "mcmc"])
@pytest.mark.parametrize("pickled", [False, True])
def test_a_posterior_cannot_be_changed_through_its_arrays(method, pickled):
    data = sl.datasets.simulate(p=4)
    found, right = (sl.posterior(sl.Regression(data, "y"), method=method) for _ in range(2))
    found = pickle.loads(pickle.dumps(found)) if pickled else found
    scribble(found, {})
    assert repr(found) == repr(right) and found.probability("x0") == right.probability("x0")
    pd.testing.assert_frame_equal(found.table, right.table)
    pd.testing.assert_frame_equal(found.ranking, right.ranking)
    pd.testing.assert_series_equal(found.predict(data), right.predict(data))


def test_wide_data_need_a_limit_on_size_and_are_then_exact():
    data = sl.datasets.simulate(n=10, p=14, coef=(3,))
    X, problem = data.drop(columns="y"), sl.Regression(data, "y")
    with pytest.raises(ValueError, match="Set max_size"):
        sl.posterior(problem)
    found = sl.posterior(problem, "bic", max_size=2)
    right = brute_force(Case(X, data.y), max_size=2)
    assert_exact(found, right)
    np.testing.assert_allclose(found.predict(X + 1), right["coef"][0] + (X + 1) @ right["coef"][1:])


def test_more_terms_than_a_code_has_bits():
    data = sl.datasets.simulate(n=200, p=70, coef=(0.2, 0.2))
    chain = {f"x{j + 1}": f"x{j}" for j in range(69)}
    problem = sl.Regression(data, "y", needs=chain)
    sse = np.array([problem.measure(np.arange(70)[None] < p)[0][0] for p in range(71)])
    chance = special.softmax(-100 * np.log(sse) - np.arange(71) / 2 * np.log(200))
    found = sl.posterior(problem, "bic")
    np.testing.assert_allclose(found.inclusion, chance[::-1].cumsum()[::-1][1:], rtol=1e-8)
    slopes = [problem.fit(problem.terms[:p]).slopes[0] for p in range(1, 71)]
    assert found.coef.x0 == pytest.approx(chance[1:] @ slopes)


@pytest.mark.parametrize("method", ["enumeration", "mcmc"])
def test_a_problem_read_in_chunks_and_pickled_gives_the_same_answer(method):
    data = sl.datasets.simulate(p=5)
    chunks = sl.Regression.from_chunks([data[:40], data[40:]], "y ~ .")
    found = pickle.loads(
        pickle.dumps(sl.posterior(chunks, "bic", model_prior=sl.bernoulli(0.3), method=method))
    )
    right = sl.posterior(
        sl.Regression(data, "y"), "bic", model_prior=sl.bernoulli(0.3), method=method
    )
    pd.testing.assert_frame_equal(found.table, right.table)
    np.testing.assert_allclose(found.predict(data), right.predict(data))


def test_tables_of_sse():
    table = sl.SSETable({"": 100, "A": 80, "B": 96, "A+B": 60}, n=40, columns={"B": 2})
    weights = np.array([100, 80, 96, 60]) ** -20.0 * 40 ** (-np.array([0, 1, 2, 3]) / 2)
    np.testing.assert_allclose(sl.posterior(table, "bic").size, weights / weights.sum())
    with pytest.raises(ValueError, match="no data"):
        sl.posterior(table).coef.sum()
    singles = sl.SSETable({"": 100} | {f"t{j}": 90 for j in range(60)}, n=400)
    np.testing.assert_allclose(sl.posterior(singles, "bic", max_size=1).inclusion, 1 / 60)
    with pytest.raises(ValueError, match="no SSE for"):
        sl.posterior(singles)


@pytest.mark.parametrize("method", ["auto", "mcmc"])
def test_a_single_eligible_model_is_least_squares(method):
    problem = sl.Regression(sl.datasets.simulate(p=3), "y")
    for found, terms in [
        (sl.posterior(problem, include=problem.terms, method=method), problem.terms),
        (sl.posterior(problem, max_size=0, method=method), ()),
    ]:
        assert found.median_model == terms and found.probability(terms) == pytest.approx(1)
        assert found.probability(["x1"]) == 0
        np.testing.assert_allclose(found.coef[found.coef != 0], problem.fit(terms).coef)


def test_memory_does_not_grow_with_the_number_of_models():
    problem = sl.Regression(sl.datasets.simulate(n=200, p=22), "y")
    tracemalloc.start()
    found = sl.posterior(problem)
    assert found.coef.x0 == pytest.approx(1, abs=0.2) and found._found.models == 2**22
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 64e6  # Two numbers for each model would be more


def test_enumeration_never_loads_the_compiler():
    code = (
        "import sys, selectlit as sl; "
        "sl.posterior(sl.Regression(sl.datasets.simulate(p=20), 'y')).coef; "
        "sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prior": "bench"}, "Did you mean 'benchmark'"),
        ({"prior": -1}, "prior"),
        ({"prior": sl.hq}, "prior"),
        ({"model_prior": sl.bernoulli}, r"bernoulli\(0.2\)"),
        ({"include": "x99"}, "Unknown term"),
        ({"include": ["x0", "x1"], "max_size": 1}, "max_size"),
        ({"method": "enumeration"}, 'method="mcmc"'),
        ({"method": "gibbs"}, "Unknown method"),
        ({"chains": 1}, "chains"),
        ({"tolerance": [0.1, 0.2]}, "one number"),
        ({"top": 0}, "top"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        sl.posterior(sl.Regression(sl.datasets.simulate(p=60), "y"), **settings)


@pytest.mark.parametrize("seed", range(18))
def test_chains_agree_with_brute_force_on_awkward_problems(seed):
    _, problem, settings, right = scenario(seed)
    found = sl.posterior(problem, **settings, method="mcmc", sweeps=1000)
    size, ranking = found.size[: len(right["size"])], found.ranking
    for estimate, error, truth, slack in [
        (found.inclusion, found.inclusion_error, right["inclusion"], 1e-3),
        (size, found.size_error[size.index], right["size"], 1e-3),
        (ranking.probability, ranking.error, [right["models"][t] for t in ranking.terms], 1e-3),
        (found.coef, found.table.error, right["coef"], 0.01 * right["sd"] + 1e-3),
    ]:
        close = abs(estimate - truth) <= 5 * error + slack
        assert (close | np.isnan(estimate) & np.isnan(truth)).all() and error.max() < 0.05
    np.testing.assert_allclose(found.coef_sd, right["sd"], rtol=0.1, atol=0.02)


@pytest.mark.parametrize("valley", ["a late lag", "weak main effects", "a factor or three columns"])
def test_chains_cross_deep_valleys(valley):
    rng = np.random.default_rng(0)
    X, noise = pd.DataFrame(rng.normal(size=(20_000, 12))).add_prefix("x"), rng.normal(size=20_000)
    cap = None
    if valley == "a late lag":
        needs = {f"x{j + 1}": f"x{j}" for j in range(11)}
        problem = sl.Regression(X, 0.07 * X.x7 + noise, needs=needs)
    elif valley == "weak main effects":
        data = X.assign(y=0.04 * X.x0 * X.x1 + noise)
        problem = sl.Regression.from_formula("y ~ (x0 + x1 + x2 + x3) ** 2", data)
    else:
        X["g"], cap = pd.Categorical(rng.integers(4, size=20_000)), 3
        problem = sl.Regression(X, 1.9 * (X.g == 1) + 0.5 * (X.x0 + X.x1 + X.x2) + noise)
    exact, found = (sl.posterior(problem, max_size=cap, method=m) for m in ("auto", "mcmc"))
    np.testing.assert_allclose(found.inclusion, exact.inclusion, atol=0.015)


def test_stated_errors_are_honest_at_twenty_terms():
    data = sl.datasets.simulate(n=100, p=20, coef=(0.5, 0.3, 0.3, 0.2), correlation=0.8)
    problem = sl.Regression(data, "y")
    exact = sl.posterior(problem, "g").inclusion
    runs = [sl.posterior(problem, "g", method="mcmc", seed=seed) for seed in range(6)]
    z = np.concatenate([(run.inclusion - exact) / run.inclusion_error for run in runs])
    assert abs(z).max() < stats.t.isf(1e-4, 15) and 0.7 < z.std() < 1.5
    assert all(run.inclusion_error.max() <= 0.004 for run in runs)
    again = sl.posterior(problem, "g", method="mcmc", seed=0)
    assert again.table.equals(runs[0].table) and again.ranking.equals(runs[0].ranking)
    assert not runs[1].inclusion.equals(runs[0].inclusion)


@pytest.mark.parametrize("prior", ["benchmark", "g"])
def test_the_growth_data_agree_with_a_long_run_of_bms(prior):
    bms = pd.read_csv(Path(__file__).parent / "data" / "growth_bms.csv", index_col="term")
    found = sl.posterior(sl.Regression(sl.datasets.growth(), "y"), prior)
    np.testing.assert_allclose(found.inclusion[bms.index], bms[prior], atol=0.02)
    assert found.method == "mcmc" and "MCMC" in repr(found) and "MCMC" in found.report()


def test_chains_that_miss_their_tolerance_say_so(monkeypatch):
    monkeypatch.setattr(chains, "WORK", 1)
    with pytest.warns(UserWarning, match="misses the tolerance"):
        found = sl.posterior(sl.Regression(sl.datasets.growth(), "y"))
    assert not found.converged and "misses the tolerance" in repr(found)


@pytest.mark.parametrize("role", ["groups", "time", None])
def test_it_says_when_it_treats_dependent_rows_as_independent(role):
    data = sl.datasets.simulate(n=40, p=3).assign(unit=np.arange(40) // 4)
    told = {role: "unit", "adjust_dependence": False} if role else {}
    found = sl.posterior(sl.Regression.from_formula("y ~ x0 + x1", data, **told))
    for text in (repr(found), found._repr_html_(), found.report()):
        words = " ".join(str(text).split())
        assert ("by unit, but the posterior treats them as independent" in words) == bool(role)
