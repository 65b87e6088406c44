"""The likelihood families through `sl`, against statsmodels, R's step and brute force."""

import pickle
import subprocess
import sys
from dataclasses import replace
from functools import cache
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from test_glm_kernels import KINDS, brute_force, every_mask, random_case

import selectlit as sl
from selectlit.engine.base.batch import Batch
from selectlit.engine.exact.solver import solve
from selectlit.engine.glm import fitting, routes
from selectlit.engine.results.select import prepare
from selectlit.engine.validation import refits
from selectlit.engine.validation.refits import Refits

DATA = Path(__file__).with_name("data")
ROWS = pd.read_csv(DATA / "step_rows.csv").assign(share=lambda d: d.wins / d.trials)
PATHS = pd.read_csv(DATA / "step_paths.csv")
FAMILY = dict.fromkeys(["answer", "rare", "share"], "binomial")
FAMILY |= {"count": "poisson", "spread": "quasipoisson"}
REGULAR = pytest.mark.parametrize("response", ["answer", "share", "count", "spread"])


def posed(response, terms="a + b + c + d + e + g + a:g + b:c", rows=ROWS, **options):
    offset = " + offset(np.log(years))" * (FAMILY[response] != "binomial")
    weights = "trials" if response == "share" else None
    options["weight_type"] = weights and "precision"  # R's n is the row count
    formula, family = f"{response} ~ {terms}{offset}", FAMILY[response]
    return sl.Regression.from_formula(formula, rows, weights, family=family, **options)


def peer(response, terms, rows=ROWS):
    """The statsmodels fit of one model."""
    rows = rows.assign(answer=(rows.answer == "yes") * 1.0)
    options = {"family": sm.families.Poisson(), "exposure": rows.years}
    if FAMILY[response] == "binomial":
        weights = rows.trials if response == "share" else None
        options = {"family": sm.families.Binomial(), "var_weights": weights}
    formula = f"{response} ~ {' + '.join(['1', *terms])}"
    return sm.GLM.from_formula(formula, rows, **options).fit(tol=1e-13)


@pytest.fixture(params=["batch", "general", "kernel"])
def route(request, monkeypatch):
    """Send small problems by each route in turn, whether or not the kernel is loaded."""
    monkeypatch.setattr(routes, "is_small", lambda *_: request.param != "kernel")
    if request.param == "general":
        monkeypatch.setattr(routes, "FEW_MODELS", 0)


@pytest.mark.parametrize(("case", "path"), [*PATHS.groupby(["response", "criterion", "direction"])])
def test_paths_are_those_of_step(case, path):
    response, criterion, direction = case
    problem = posed(response)
    steps = sl.select(problem, direction.replace("both", "stepwise"), criterion).scorer.path
    moves = [problem.names(a.mask ^ b.mask)[0] for a, b in pairwise(steps)]
    assert moves == [":".join(sorted(move[2:].split(":"))) for move in path.move[1:]]
    assert_allclose([step.loss for step in steps], path.deviance, rtol=1e-9)
    scale = problem.dispersion if response == "spread" else 1
    assert_allclose(np.diff([s.score for s in steps]) * scale, np.diff(path.score), atol=1e-6)
    if response != "spread":
        assert_allclose(steps[0].score + problem.constant + path.k.iloc[0], path.score.iloc[0])


@cache
def every_fit(response):
    problem = posed(response, "a + b + c + g + a:g + d")
    models = [problem.names(mask) for mask in every_mask(6)]
    models = [m for m in models if "a:g" not in m or {"a", "g"} <= set(m)]
    return problem, {model: peer(response, model) for model in models}


@REGULAR
@pytest.mark.parametrize("include", [(), ("d",)])
def test_the_top_five_and_each_size_are_those_of_statsmodels(response, include, route):
    problem, fits = every_fit(response)
    full = fits[problem.terms]
    scale = full.pearson_chi2 / full.df_resid if response == "spread" else 1
    fits = {model: fit for model, fit in fits.items() if set(include) <= set(model)}
    for criterion, price in {"aic": 2, "bic": np.log(len(ROWS))}.items():
        scores = {model: fit.deviance / scale + price * fit.df_model for model, fit in fits.items()}
        best = sorted(scores, key=scores.get)[:5]
        result = sl.select(problem, "exhaustive", criterion, include, top=5)
        assert result.proven and list(result.ranking.terms) == best
        assert_allclose(result.ranking.score, [scores[model] for model in best], rtol=1e-9)
    by_size = {fits[m].df_model: m for m in sorted(fits, key=lambda m: -fits[m].deviance)}
    assert sl.best_subsets(problem, include=include).terms.to_dict() == by_size


@REGULAR
def test_coefficients_predictions_and_the_working_problem(response):
    problem, terms = every_fit(response)[0], ("a", "b", "c")
    ours, theirs, working = problem.fit(terms), peer(response, terms), problem.linearised(terms)
    assert_allclose(ours.coef, theirs.params, rtol=1e-8)
    assert_allclose(ours.predict(ROWS), theirs.mu, rtol=1e-8)
    again = working.fit(terms)
    assert_allclose(again.coef, theirs.params, rtol=1e-8)
    assert_allclose(again.loadings @ again.loadings.T, theirs.cov_params(), rtol=1e-5)
    assert_allclose(working.measure(working.mask(terms)[None])[0], theirs.pearson_chi2)


def problem_of(case):
    """A random case, with its columns gathered into terms."""
    options = {"family": case.family.name, "offset": case.offset, "weight_type": "precision"}
    plain = sl.Regression(case.x, case.y, case.weights, **options)
    owned = [tuple(own) for own in np.split(np.array(plain.terms), case.widths.cumsum()[:-1])]
    terms = tuple(str(own[0]) for own in owned)
    needs = {terms[t]: [terms[b] for a, b in case.rules if a == t] for t, _ in case.rules}
    design = replace(plain.design, terms=terms, columns=tuple(owned))
    return plain.from_sample(replace(plain.sample, design=design), needs)


@pytest.mark.parametrize(("seed", "kind"), list(product(range(4), KINDS)))
def test_pruned_search_equals_brute_force(seed, kind, route):
    case, _, deviance, rank = brute_force(seed, kind)
    problem = problem_of(case)
    forced, small = problem.names(case.forced), rank <= problem.room
    deviance, rank = deviance[small], rank[small]
    settings = {"include": forced, "max_size": problem.room, "threads": 2}
    for price, top in [(np.log(problem.n), 1), (2.0, 5)]:
        result = sl.select(problem, "exhaustive", sl.penalty(price), top=top, **settings)
        assert result.proven
        assert_allclose(result.ranking.score, np.sort(deviance + price * rank)[:top], rtol=1e-9)
    table = sl.best_subsets(problem, **settings)
    assert_allclose(table.deviance, pd.Series(deviance).groupby(rank).min(), 1e-9, 1e-12)


@pytest.mark.parametrize("effort", [0.0, 0.002, 0.02])
def test_a_search_that_is_cut_short_repeats_and_keeps_a_true_bound(effort):
    problem = problem_of(random_case(2, terms=40))
    best = sl.select(problem, "exhaustive", "aic", time_limit=600, threads=2)
    first, second = (prepare(problem, "aic", effort=effort) for _ in range(2))
    solve(first), solve(second)
    assert best.proven and not first.proof.proven and first.proof == second.proof
    assert first.proof.bound <= best.score <= first.best()[0].score * (1 + 1e-9)


def test_a_small_problem_does_not_load_the_compiler():
    code = """
import sys, numpy as np, selectlit as sl
x = np.random.default_rng(0).normal(size=(500, 11))
problem = sl.Regression(x[:, 1:], x[:, 0] > x[:, 1], family="binomial")
result = sl.select(problem, "exhaustive", "bic")
assert result.proven and result.terms == ("x0",) and "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_way_to_write_yes_or_no_is_the_same_problem():
    yes, x = ROWS.answer == "yes", ROWS[["a", "b"]]
    ways = yes, yes * 1, ROWS.answer, ROWS.answer.astype("category")
    fits = [sl.Regression(x, y, family="binomial").fit(["a", "b"]) for y in ways]
    assert_allclose([fit.coef for fit in fits], [peer("answer", "ab").params] * 4)
    single = ROWS.loc[ROWS.index.repeat(ROWS.trials)]
    won = single.groupby(level=0).cumcount() < single.wins
    apart = sl.Regression(single[["a", "b"]].to_numpy(), won.to_numpy(), family="binomial")
    assert_allclose(apart.fit(apart.terms).coef, posed("share").fit(["a", "b"]).coef)


@pytest.mark.parametrize(
    ("family", "y", "weights", "message"),
    [
        ("binomial", [0, 1, 2, 1], None, "is 2 in row 2"),
        ("binomial", [0, 1, -1, 1], None, "is -1 in row 2"),
        ("binomial", [0, 0.5, 1, 1], None, "0.5 in row 1.*whole number of successes"),
        ("binomial", [0, 0.5, 1, 1], [2, 3, 2, 2], "whole number of successes"),
        ("binomial", list("abca"), None, "two"),
        ("binomial", [1, 1, 1, 1], None, "constant"),
        ("binomial", [0, 0, 0, 0], None, "constant"),
        ("poisson", [0, 1.5, 2, 1], None, "1.5 in row 1.*whole counts"),
        ("poisson", [0, 0, 0, 0], None, "constant"),
        ("poisson", [3, 3, 3, 3], None, "constant"),
        ("quasipoisson", [0, -1, 2, 1], None, "from 0 up"),
    ],
)
def test_other_responses_are_refused_by_name(family, y, weights, message):
    rows = pd.DataFrame({"x": [1.0, 2, 4, 3], "outcome": y})
    with pytest.raises(ValueError, match=f"(?s)(?=.*outcome).*{message}"):
        sl.Regression(rows, "outcome", weights, family=family)


@pytest.mark.parametrize("criterion", [sl.cp, sl.adj_r2, sl.pc, sl.sp, sl.press, sl.sssr])
@pytest.mark.parametrize("search", ["forward", "exhaustive"])
def test_a_criterion_that_needs_an_sse_says_so(search, criterion):
    with pytest.raises(ValueError, match="needs a sum of squared errors"):
        sl.select(posed("count"), search, criterion)


def test_dispersion_is_stated():
    problem = sl.Regression(
        ROWS[["a", "b"]], ROWS.spread, offset=np.log(ROWS.years), family="poisson"
    )
    fit, (note,) = peer("spread", "ab"), problem.notes(problem.mask(["a", "b"]))
    assert f"{fit.pearson_chi2 / fit.df_resid:.3g}" in note and "quasipoisson" in note
    assert "quasipoisson" not in posed("count").notes(posed("count").mask(["a", "b", "g"]))[0]


@pytest.mark.parametrize("search", ["backward", "exhaustive"])
def test_a_table_of_counts_may_be_saturated(search):
    cells = pd.DataFrame({"a": list("uuvv"), "b": list("stst"), "count": [90, 10, 15, 85]})
    problem = sl.Regression.from_formula("count ~ a * b", cells, family="poisson")
    result = sl.select(problem, search, "aic")
    assert result.terms == ("a", "b", "a:b") and result.score == pytest.approx(6)


def test_separation_is_chosen_said_and_predicted(route):
    rows = ROWS.assign(rare=(ROWS.a + ROWS.d > 0.005) * 1)
    complete = sl.select(posed("rare", rows=rows), "exhaustive", "bic")
    assert complete.terms == ("a", "d") and complete.proven and complete.coef.isna().all()
    assert_array_equal(complete.predict(rows), rows.rare)
    assert "Complete separation" in complete.problem.notes(complete.chosen.mask)[0]
    problem, seen = posed("rare"), ROWS.g != "w"
    fit, rest = problem.fit(["a", "g"]), peer("rare", "ag", ROWS[seen])
    assert_allclose(fit.coef, [*rest.params.iloc[[0, 2, 1]], np.nan])
    assert_allclose(fit.predict(ROWS), rest.fittedvalues.reindex(ROWS.index, fill_value=0))
    assert f"Partial separation: {(~seen).sum()} rows" in problem.notes(problem.mask(["a", "g"]))[0]
    assert problem.linearised(("a", "g")).n == seen.sum()
    assert_array_equal(pickle.loads(pickle.dumps(problem)).fit(["a", "g"]).coef, fit.coef)


def test_a_fit_that_does_not_converge_neither_prunes_nor_wins_silently(monkeypatch, route):
    rows = ROWS.assign(rare=(ROWS.a + ROWS.d > 0.005) * 1)
    monkeypatch.setattr(fitting, "STEPS", 2)
    problem = posed("rare", "a + b + c + d", rows)
    result = sl.select(problem, "exhaustive", "bic")
    assert not result.proven and result.scorer.proof.bound <= 2 * np.log(len(rows)) + 1e-9
    assert "did not converge" in problem.notes(result.chosen.mask)[0]


def held_out(response, terms, folds):
    """Each fold's deviance, by statsmodels."""
    for train, test in folds:
        fit, rows = peer(response, terms, ROWS.iloc[train]), ROWS.iloc[test]
        counts = FAMILY[response] != "binomial"
        mu = fit.predict(rows, **{"exposure": rows.years} if counts else {}).to_numpy()
        y = (rows.answer == "yes") * 1.0 if response == "answer" else rows[response]
        yield fit.family.deviance(y.to_numpy(), mu, rows.trials if response == "share" else 1)


@pytest.mark.parametrize(
    ("response", "criterion", "options"),
    [
        ("answer", sl.kfold(4), {}),
        ("share", sl.kfold(2, repeats=2), {}),
        ("count", sl.kfold(3), {"groups": "trials"}),
        ("spread", sl.holdout(0.3), {"time": np.arange(160)[::-1]}),
    ],
)
def test_held_out_deviance_is_that_of_statsmodels(response, criterion, options, route):
    problem = posed(response, "a + b + g", **options)
    result = sl.select(problem, "exhaustive", criterion, top=3)
    folds, models = result.criterion.held_out, map(problem.names, every_mask(3))
    scores = {m: sum(held_out(response, m, folds)) / (folds.repeats or 1) for m in models}
    best = sorted(scores, key=scores.get)[:3]
    assert result.proven and list(result.ranking.terms) == best
    assert_allclose(result.ranking.score, [scores[model] for model in best], rtol=1e-9)
    for train, test in folds:
        assert "groups" not in options or not set(ROWS.trials[train]) & set(ROWS.trials[test])
        assert "time" not in options or test.max() < train.min()


def test_the_one_se_rule_uses_the_folds_deviances():
    problem = posed("answer", "a + b + c + g")
    best, simple = (sl.select(problem, "exhaustive", sl.kfold(4, one_se=s)) for s in (False, True))
    errors = list(held_out("answer", best.terms, best.criterion.held_out))
    table = sl.best_subsets(problem, sl.kfold(4))
    within = table[table.score <= best.score + 2 * np.std(errors, ddof=1)]
    assert simple.terms == within.terms.iloc[0] != best.terms


@pytest.mark.parametrize("kept", [0, 2**28])
@pytest.mark.parametrize("response", ["rare", "count"])
def test_prepared_folds_agree_with_refits(response, kept, monkeypatch):
    monkeypatch.setattr(refits, "KEPT", kept)
    rows = ROWS.assign(once=np.arange(160) == 7, twin=ROWS.b * 2)
    problem = posed(response, "bs(a, df=4) + b + g + once + twin", rows)
    folds, batch = sl.kfold(3).bind(problem).held_out, Batch(every_mask(5))
    fast, slow = (
        problem.fold_loss(folds, 0, 1).both(batch),
        Refits(problem, folds, 0, 1).both(batch),
    )
    assert problem.recode and np.isinf(slow).any()  # These folds still hold out row 7
    assert_allclose(fast, slow, rtol=1e-9)


@pytest.mark.parametrize(("seed", "kind"), list(product(range(2), KINDS[:-1])))
def test_pruning_by_held_out_deviance_equals_brute_force(seed, kind, route):
    problem = problem_of(random_case(seed, kind, terms=6))
    every = prepare(problem, sl.kfold(3)).fit(every_mask(6)).scores
    result = sl.select(problem, "exhaustive", sl.kfold(3), top=3)
    assert_allclose(result.ranking.score, np.sort(every[np.isfinite(every)])[:3], rtol=1e-9)


@pytest.mark.parametrize("search", ["stepwise", "backward", "exchange"])
@pytest.mark.parametrize("response", ["answer", "share"])
def test_a_greedy_search_shows_deviances_and_never_floors(search, response):
    problem = posed(response, "a + b + c + d + g")
    result = sl.select(problem, search, "bic", top=2)
    for shown in result, pickle.loads(pickle.dumps(sl.select(problem, search, "bic", top=2))):
        for table in shown.path, shown.ranking, shown.evaluated:
            masks = np.array([problem.mask(terms) for terms in table.terms])
            assert_allclose(table.deviance, problem.measure(masks)[0], rtol=1e-9)
        assert list(shown.ranking.terms) == list(shown.evaluated.terms[:2])
    assert any((a.loss < b.loss).any() for a, b in zip(result.kept, result.record))
