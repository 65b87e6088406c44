"""Cross-validated criteria against refits from the rows, and against R."""

import datetime
import math
import pickle
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from conftest import REFERENCE
from fold_oracle import cache_by_case, find_scored_pairs
from oracle import Case, random_case
from sklearn import model_selection as sk
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import LinearRegression

import selectlit as sl
from selectlit.engine.base.batch import Batch
from selectlit.engine.core.scorer import Scorer
from selectlit.engine.results.select import prepare
from selectlit.engine.validation import exact_search as held_out_search
from selectlit.engine.validation import fold_worker
from selectlit.engine.validation.plans import make_folds


def problem_of(case):
    return sl.Regression(case.X, case.y, case.weights, case.needs)


def weighted(case, terms):
    root = np.ones(len(case.y)) if case.weights is None else np.sqrt(case.weights)
    return case.design(terms) * root[:, None], np.asarray(case.y) * root


def refit(case, terms, train, test):
    """The training and test sums of squares; the latter infinite if a test row is out of reach."""
    x, y = weighted(case, terms)
    inverse = np.linalg.pinv(x[train], rcond=1e-10)
    errors = y - x @ (inverse @ y[train])
    blind = np.abs(x[test] - x[test] @ inverse @ x[train]).max(initial=0) > 1e-7
    return errors[train] @ errors[train], math.inf if blind else errors[test] @ errors[test]


def by_refits(pairs, within=0.0, out=1.0):
    get_pairs = cache_by_case(lambda case: find_scored_pairs(case, pairs))

    def score(fit):
        pieces = np.sum([refit(fit.case, fit.terms, *pair) for pair in get_pairs(fit.case)], axis=0)
        return within * pieces[0] + out * pieces[1]

    return score


def by_hat_matrix(power):
    @cache_by_case
    def get_scored_rows(case):
        pairs = find_scored_pairs(case, partition(np.arange(len(case.y))))
        return np.concatenate([test for _, test in pairs])

    def score(fit):
        (x, y), rows = weighted(fit.case, fit.terms), get_scored_rows(fit.case)
        hat = x @ np.linalg.pinv(x, rcond=1e-10)
        e, h = (y - hat @ y)[rows], hat.diagonal()[rows]
        return math.inf if h.max() > 1 - 1e-10 else np.sum(e**2 / (1 - h) ** power)

    return score


def partition(labels):
    return [(np.flatnonzero(labels != f), np.flatnonzero(labels == f)) for f in np.unique(labels)]


KINDS = ["press", "sssr", "labels", "repeated", "shuffled", "out", "both", "within"]
KINDS += ["expanding", "rolling"]


def criteria(kind, n):
    """A criterion, and the same rule by brute force."""
    rows = np.arange(n)
    if kind in ("press", "sssr"):
        return getattr(sl, kind), by_hat_matrix(2 if kind == "press" else 1)
    if kind == "labels":
        return sl.kfold(rows % 3), by_refits(partition(rows % 3))
    if kind == "repeated":
        cv = sk.RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)
        return sl.kfold(cv), by_refits(list(cv.split(rows)), out=0.5)
    if kind == "shuffled":
        cv = sk.ShuffleSplit(2, test_size=0.4, random_state=0)
        return sl.kfold(cv), by_refits(list(cv.split(rows)))
    if kind == "expanding":
        pairs = [(rows[:t], rows[t : t + 6]) for t in range(20, n, 6)]
        return sl.kfold(sl.expanding(20, step=6)), by_refits(pairs)
    if kind == "rolling":
        pairs = [(rows[t - 20 : t], rows[t + 1 : t + 8]) for t in range(20, n - 1, 7)]
        return sl.kfold(sl.rolling(20, step=7, gap=1)), by_refits(pairs)
    weights = {"out": (0, 1), "both": (1, 2), "within": (3, 0.5)}[kind]
    pair = rows[: n // 2], rows[n // 2 :]
    return sl.holdout(0.5, *weights), by_refits([pair], *weights)


def varied_case(seed):
    case = random_case(seed, terms=6 + seed % 2, dependent=seed % 3 == 0)
    if seed % 4 == 1:  # A level with one row
        case.X["t0"] = pd.Categorical(np.where(np.arange(40) == 35, "z", np.tile(["a", "b"], 20)))
    return Case(case.X, case.y, case.weights, case.needs)


def assert_ranking(table, expected):
    assert list(table.terms) == [terms for terms, _ in expected]
    np.testing.assert_allclose(table.score, [score for _, score in expected], rtol=1e-8)


@pytest.fixture
def cold_start(monkeypatch):
    """The tree must find every winner itself, and report after each node."""
    monkeypatch.setattr(held_out_search, "head_start", lambda score: None)
    monkeypatch.setattr(fold_worker, "SLICE", 1.0)


@pytest.mark.parametrize("seed", range(60))
def test_exhaustive_equals_brute_force(seed, cold_start):
    case, (rule, oracle) = varied_case(seed // 3), criteria(KINDS[seed % 10], 40)
    limits = {"include": ["t3"] * (seed % 7 == 0), "max_size": 7 if seed % 7 == 0 else None}
    limits["max_size"] = 3 if seed % 7 == 1 else limits["max_size"]
    problem, expected = problem_of(case), case.ranking(oracle, **limits)
    for top in (1, 6):
        result = sl.select(problem, "exhaustive", rule, top=top, **limits)
        assert_ranking(result.ranking, expected[:top])
        assert result.proven
    sizes = sorted({case.fit(terms).p for terms, _ in expected})
    each = [pair for p in sizes for pair in [e for e in expected if case.fit(e[0]).p == p][:2]]
    assert_ranking(sl.best_subsets(problem, rule, top=2, **limits), each)


@pytest.mark.parametrize("seed", range(40))
def test_greedy_paths_equal_brute_force(seed):
    case = random_case(seed, terms=6, dependent=seed % 3 == 0)
    search = ["forward", "backward", "stepwise", "exchange"][seed // 10]
    rule, oracle = criteria(KINDS[seed % 10], 40)
    path = sl.select(problem_of(case), search, rule).path
    assert list(path.terms) == case.greedy(search, oracle)
    np.testing.assert_allclose(path.score, [oracle(case.fit(t)) for t in path.terms], rtol=1e-8)


def test_reference_winners_and_fold_errors(each_reference):
    problem, cv = each_reference.problem, each_reference["cv"]
    for name in ("press", "sssr"):
        if winner := each_reference["winners"][name]:
            result = sl.select(problem, "exhaustive", name)
            assert result.proven and list(result.terms) == winner["terms"]
            assert result.score == pytest.approx(winner[name], rel=1e-8)
    score = sl.select(problem, "forward", sl.kfold(cv["folds"]), max_size=0).criterion
    for model in cv["models"]:
        masks = problem.mask(model["terms"])[None]
        fits = sl.Fits(*problem.measure(masks), problem, Batch(masks))
        assert score(fits)[0] == pytest.approx(model["sse"] or math.inf, rel=1e-8)
        if model["sse"]:
            np.testing.assert_allclose(fits.fold_errors(cv["folds"])[0], model["fold_sse"], 1e-8)
    for model in each_reference["best_by_size"]:
        if model["press"]:
            errors = sl.predicted_residuals(problem, model["terms"])
            assert errors @ errors == pytest.approx(model["press"], rel=1e-8)


def test_forward_picks_what_scikit_learn_picks():
    frame = sl.datasets.simulate(n=100, p=8, correlation=0.5)
    X, y, cv = frame.drop(columns="y"), frame.y, sk.KFold(5, shuffle=True, random_state=0)
    theirs = SequentialFeatureSelector(
        LinearRegression(), tol=1e-12, cv=cv, scoring="neg_mean_squared_error"
    ).fit(X.to_numpy(), y)
    ours = sl.select(sl.Regression(X, y), "forward", sl.kfold(cv))
    assert list(ours.terms) == list(X.columns[theirs.support_])


@pytest.mark.parametrize("seed", range(8))
def test_one_standard_error_rule(seed, cold_start):
    case, pairs = random_case(seed, terms=6), partition(np.arange(40) % 5)
    ranking, problem = case.ranking(by_refits(pairs)), problem_of(case)
    errors = [refit(case, ranking[0][0], *pair)[1] for pair in pairs]
    reach = ranking[0][1] + np.std(errors, ddof=1) * np.sqrt(5)
    expected = min((t for t, s in ranking if s <= reach), key=lambda terms: case.fit(terms).p)
    rule = sl.kfold(np.arange(40) % 5, one_se=True)
    result = sl.select(problem, "exhaustive", rule)
    assert result.terms == expected and result.proven == (expected == ranking[0][0])
    assert result.why_not(ranking[0][0]).status in ("chosen", "passed over")
    plain = sl.best_subsets(problem, sl.kfold(np.arange(40) % 5))
    assert list(sl.best_subsets(problem, rule).terms) == list(plain.terms)


@pytest.mark.parametrize("kind", KINDS)
def test_shifts_and_scales_change_nothing(kind):
    frame = sl.datasets.simulate(n=40, p=6, correlation=0.5).eval("twin = 2 * x0\nsum = x1 + x2")
    moved = frame.assign(twin=frame.twin + 1e9, x1=frame.x1 * 1e12, x3=frame.x3 + 1e9)
    rule = criteria(kind, 40)[0]
    for search in ("backward", "exhaustive"):
        a, b = (sl.select(sl.Regression(f, "y"), search, rule, top=3) for f in (frame, moved))
        assert list(a.ranking.terms) == list(b.ranking.terms)
        np.testing.assert_allclose(a.ranking.score, b.ranking.score, rtol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shift", [0, 1e9])
def test_the_smallest_exact_model_wins(kind, shift):
    X = sl.datasets.simulate(n=60, p=14).drop(columns="y")
    problem = sl.Regression(X + shift, 0.3 * X.x2 - X.x5 + shift)
    for search in ("backward", "stepwise", "exhaustive"):
        result = sl.select(problem, search, criteria(kind, 60)[0])
        assert result.terms == ("x2", "x5") and result.exact


@pytest.mark.parametrize("kind", ["press", "labels", "out"])
def test_wide_data(kind):
    frame = sl.datasets.simulate(n=12, p=16, coef=(3, 3))
    case, (rule, oracle) = Case(frame.drop(columns="y"), frame.y), criteria(kind, 12)
    fits = [case.fit(t) for size in range(3) for t in combinations(case.X, size)]
    result = sl.select(problem_of(case), "exhaustive", rule, max_size=2, top=4)
    assert_ranking(result.ranking, case.order(fits, oracle)[:4])
    assert math.isfinite(sl.select(problem_of(case), "stepwise", rule, max_size=8).score)


def test_filip(reference):
    data = pd.read_csv(REFERENCE / "nist" / "filip.csv") if reference("nist/filip") else None
    problem = sl.Regression(np.column_stack([data.x**d for d in range(1, 11)]), data.y)
    every = np.array(list(product([False, True], repeat=10)))
    for rule in (sl.press, sl.kfold(5)):
        scores = np.sort(prepare(problem, rule).many(every).scores)
        found = sl.select(problem, "exhaustive", rule, top=5).ranking.score
        np.testing.assert_allclose(found, scores[:5], rtol=1e-6)


@pytest.mark.parametrize(
    "rule, words",
    [
        (sl.press, "row 0 has leverage 1"),
        (sl.kfold(np.arange(40) % 4), "in fold"),
        (sl.holdout(), "held out"),
    ],
)
def test_a_factor_that_cannot_predict_most_rows_cannot_win(rule, words):
    level = np.arange(40)
    level[20:30] = level[20:30] // 2 + 100  # Five levels of two rows, and 30 of one
    frame = sl.datasets.simulate(n=40, p=3).assign(g=pd.Categorical(level))
    frame.loc[20:29, "y"] += 50.0 * (level[20:30] - 100)
    problem = sl.Regression(frame[["x0", "g", "y"]], "y")
    assert "g" in sl.select(problem, "exhaustive", "bic").terms
    for search in ("forward", "backward", "exchange", "exhaustive"):
        result = sl.select(problem, search, rule)
        said = result.why_not(["x0", "g"])
        assert "g" not in result.terms and said.status == "unscorable"
        assert "with g," in said and words in said
        with pytest.raises(ValueError, match="can score"):
            sl.select(problem, search, rule, include=["g"])


@pytest.mark.parametrize("folds", [4, "batch"])
def test_chunks_give_the_answer_in_memory(folds):
    frame = sl.datasets.simulate(n=120, p=5).assign(batch=np.arange(120) % 4, w=np.arange(120) + 1)
    frame, formula = frame.assign(x1=frame.x1 + 1e6), "y ~ x0 + x1 + x2 + x3 + x4"
    chunks = [frame[i : i + 50] for i in range(0, 120, 50)]
    streamed = sl.Regression.from_chunks(chunks, formula, "w", folds="batch")
    whole = sl.Regression.from_formula(formula, frame, "w")
    a = sl.select(streamed, "exhaustive", sl.kfold(folds, one_se=True), top=5)
    b = sl.select(whole, "exhaustive", sl.kfold("batch", one_se=True), top=5)
    pd.testing.assert_frame_equal(a.ranking, b.ranking, rtol=1e-7)
    assert a.terms == b.terms
    for rule in (sl.press, sl.holdout(), sl.kfold("loo"), sl.kfold(sl.expanding())):
        with pytest.raises(ValueError, match="needs single rows"):
            sl.select(streamed, "forward", rule)
    with pytest.raises(ValueError, match="folds=10"):
        sl.select(streamed, "forward", sl.kfold(10))


@pytest.mark.parametrize("kind", ["press", "loo", "labels", "mask"])
def test_a_bound_criterion_follows_rows_into_a_bootstrap_sample(kind):
    frame = sl.datasets.simulate(n=40, p=3)
    frame.loc[[3, 9], "x1"] = np.nan
    labels, used = np.arange(40) % 4, frame.dropna().index.to_numpy()
    rows = np.random.default_rng(0).integers(38, size=38)
    drawn = used[rows]
    rule, pairs = {
        "press": (sl.press, partition(drawn)),
        "loo": (sl.kfold("loo"), partition(drawn)),
        "labels": (sl.kfold(labels), partition(labels[drawn])),
        "mask": (sl.holdout(labels == 0), partition(labels[drawn])[:1]),
    }[kind]
    problem = sl.Regression(frame, "y")
    rule = sl.select(problem, "forward", rule).criterion
    problem, rule = pickle.loads(pickle.dumps((problem.take(rows), rule)))
    case = Case(frame.loc[drawn].drop(columns="y"), frame.y[drawn].to_numpy())
    result = sl.select(problem, "exhaustive", rule, top=3)
    assert_ranking(result.ranking, case.ranking(by_refits(pairs))[:3])


def test_criteria_with_labels_work_inside_assess_and_the_bootstrap():
    frame = sl.datasets.simulate(n=60, p=4, coef=(2,)).assign(firm=np.arange(60) // 5)
    frame.index = pd.date_range("2020-01-01", periods=60)
    problem = sl.Regression.from_formula("y ~ x0 + x1 + x2 + x3", frame)
    rules = [sl.kfold("firm"), sl.kfold(3, groups=frame.firm), sl.holdout("2020-02-10")]
    for rule in [*rules, sl.holdout(frame.firm > 8), sl.kfold(sl.expanding(step=5))]:
        assert sl.assess(problem, "forward", rule, cv=3, time=False).frequency["x0"] == 1
        assert sl.bootstrap(problem, "forward", rule, 4, time=False).frequency["x0"] == 1


CLOCKS = {
    "index": lambda f, days: f.set_axis(days),
    "periods": lambda f, days: f.set_axis(days.to_period("D")),
    "zone": lambda f, days: f.set_axis(days.tz_localize("Asia/Tokyo")),
    "text index": lambda f, days: f.set_axis(days.strftime("%Y-%m-%d")),
    "panel": lambda f, days: f.set_axis(pd.MultiIndex.from_arrays([[0] * 40, days])),
    "column": lambda f, days: f.assign(day=days),
    "text": lambda f, days: f.assign(day=days.strftime("%Y-%m-%d")),
    "objects": lambda f, days: f.assign(day=days.date),
}


@pytest.mark.parametrize(
    "date",
    [
        "2020Q2",
        "2020-04",
        pd.Period("2020-04"),
        pd.Timestamp("2020-04-01", tz="UTC"),
        np.datetime64("2020-04-01"),
        datetime.date(2020, 4, 1),
    ],
)
def test_a_date_begins_the_prediction_part(date):
    frame = sl.datasets.simulate(n=100).set_axis(pd.date_range("2020", periods=100))
    rule = sl.holdout(date).bind(sl.Regression(frame, "y"))
    assert list(rule.held_out[0][1]) == list(range(91, 100)) and "2020-04-01" in rule.about


@pytest.mark.parametrize("clock", CLOCKS)
def test_ordered_splits_never_train_on_the_future(clock):
    days = pd.date_range("2020-01-01", periods=20).repeat(2)
    frame, shuffle = (
        CLOCKS[clock](sl.datasets.simulate(n=40, p=2, coef=(1, 1)), days),
        np.arange(40) * 7 % 40,
    )
    tidy, mixed = (
        sl.Regression.from_formula("y ~ x0 + x1", f) for f in (frame, frame.iloc[shuffle])
    )
    ways = sl.expanding("2020-01-11"), sl.rolling(5, 2, 1), sk.TimeSeriesSplit(3)
    for cv in ways:
        for train, test in make_folds(mixed, cv):
            assert days[shuffle[train]].max() < days[shuffle[test]].min()
    for rule in (*map(sl.kfold, ways), sl.holdout("2020-01-15"), sl.holdout(0.3)):
        a, b = (sl.select(problem, "exhaustive", rule).score for problem in (tidy, mixed))
        assert a == pytest.approx(b, rel=1e-10)


@pytest.mark.parametrize(
    "cv",
    [
        sk.LeaveOneOut(),
        sk.KFold(3),
        sk.ShuffleSplit(3, train_size=9, test_size=4, random_state=0),
        sk.LeavePOut(2),
        sk.PredefinedSplit(np.arange(20) % 3 - 1),
    ],
)
def test_splitters_are_recorded_as_they_are(cv):
    problem = sl.Regression(sl.datasets.simulate(n=20, p=2, coef=(1, 1)), "y")
    theirs = list(cv.split(np.arange(20)))
    for given in (cv, theirs):
        folds = make_folds(problem, given)
        assert [tuple(map(list, pair)) for pair in folds] == [tuple(map(sorted, p)) for p in theirs]
        assert folds.repeats == isinstance(cv, sk.LeaveOneOut | sk.KFold)


@pytest.mark.parametrize("seed", range(4))
def test_residuals_of_one_model(seed):
    case = random_case(seed, terms=6, n=120, dependent=seed % 2)
    problem, (x, y) = problem_of(case), weighted(case, case.X)
    recursive = sl.recursive_residuals(problem)
    assert recursive.isna().sum() == case.fit(case.X).k
    assert (recursive**2).sum() == pytest.approx(case.fit(case.X).sse)
    pulls = x[90] @ np.linalg.pinv(x[:90], rcond=1e-10)
    assert recursive[90] == pytest.approx((y[90] - pulls @ y[:90]) / np.sqrt(1 + pulls @ pulls))
    errors = [refit(case, case.X, *pair)[1] for pair in partition(np.arange(120))]
    weights = 1 if case.weights is None else case.weights
    np.testing.assert_allclose(weights * sl.predicted_residuals(problem) ** 2, errors, rtol=1e-7)


def test_own_criteria_get_residuals_in_bounded_batches():
    case, largest = random_case(3, terms=9, n=5000), []

    def own_press(fits):
        errors = fits.residuals / (1 - fits.leverages)
        largest.append(errors.size)
        return errors**2 @ fits.weights

    for search in ("exchange", "exhaustive"):
        a, b = (sl.select(problem_of(case), search, c, top=4) for c in (own_press, sl.press))
        assert_ranking(a.ranking, list(zip(b.ranking.terms, b.ranking.score)))
    assert max(largest) <= 2**21


def test_results_pickle_and_keep_their_folds():
    problem = sl.Regression(sl.datasets.simulate(), "y")
    unseeded = sl.kfold(sk.KFold(5, shuffle=True), one_se=True)
    for rule in (sl.press, sl.sssr, unseeded, sl.holdout(0.3, 1, seed=2)):
        result = sl.select(problem, "stepwise", rule)
        back = pickle.loads(pickle.dumps(result))
        assert (back.report(), repr(back)) == (result.report(), repr(result))
        assert back.why_not(["x7"]).gap == pytest.approx(result.why_not(["x7"]).gap)
    assert pickle.loads(pickle.dumps(sl.press)) is sl.press


@pytest.mark.parametrize("slices", [0, 3, 12])
@pytest.mark.parametrize("rule", [sl.press, sl.kfold(5), sl.holdout()])
def test_a_search_cut_short_gives_a_true_bound(slices, rule, monkeypatch, cold_start):
    problem = sl.Regression(sl.datasets.simulate(p=12, correlation=0.8), "y")
    best, turns = sl.select(problem, "exhaustive", rule).score, iter(range(slices))

    def running(self, *_):
        if next(turns, None) is None:
            self.timer.deadline = 0.0
        return not self.timer.expired()

    monkeypatch.setattr(Scorer, "running", running)
    result = sl.select(problem, "exhaustive", rule, time_limit=60)
    assert (
        not result.proven and result.bound <= best * (1 + 1e-12) and "time limit" in result.report()
    )


@pytest.mark.parametrize(
    "make, words",
    [
        (lambda: sl.kfold(1), "at least 2"),
        (lambda: sl.kfold(2.5), "whole number"),
        (lambda: sl.kfold(101), "from 100 rows"),
        (lambda: sl.kfold([0, 1, 0]), "3 entries for 100 rows"),
        (lambda: sl.kfold(np.zeros(100)), "all the same"),
        (lambda: sl.kfold("fold"), "no column 'fold'"),
        (lambda: sl.kfold("loo", repeats=2), "Only random folds"),
        (lambda: sl.kfold(sl.expanding), "Call it"),
        (lambda: sl.kfold(sl.expanding(100)), "nothing to predict"),
        (lambda: sl.kfold(sl.rolling()), "may have to score .* time_limit"),
        (lambda: sl.kfold(sk.TimeSeriesSplit(3), groups=np.arange(100) % 9), "parts the groups"),
        (lambda: sl.holdout("test"), "no column 'test'"),
        (lambda: sl.kfold(sl.expanding(99), one_se=True), "at least two folds"),
        (lambda: sl.holdout(1.5), "between 0 and 1"),
        (lambda: sl.holdout("2020-01-01"), "no dates"),
        (lambda: sl.holdout(np.arange(100)), "True for rows to predict"),
        (lambda: sl.holdout(np.zeros(100, bool)), "no row to predict"),
        (lambda: sl.holdout("50"), "no dates"),
        (lambda: sl.holdout("02/01/2020", time=pd.date_range("2020", periods=100)), "year first"),
        (lambda: sl.holdout(seed=1.5), "seed must be"),
        (lambda: sl.holdout(within="a"), "within from 0 up"),
        (lambda: sl.holdout(out=0), "out above 0"),
    ],
)
def test_refusals(make, words):
    problem = sl.Regression(sl.datasets.simulate(p=40), "y")
    with pytest.raises(ValueError, match=words):
        sl.select(problem, "exhaustive", make())


def test_a_table_of_sses_is_refused():
    for rule in (sl.press, sl.kfold(), sl.holdout()):
        with pytest.raises(ValueError, match="needs a Regression"):
            sl.select(sl.datasets.eight_models(), "forward", rule)
