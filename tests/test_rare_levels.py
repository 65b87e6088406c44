"""Rare levels, separation and constant responses in folds and draws, against brute force."""

import pickle
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from fold_oracle import find_scored_pairs
from numpy.testing import assert_allclose
from oracle import Case
from scipy.special import expit, xlogy
from sklearn.linear_model import LogisticRegression
from test_crossval import KINDS, assert_ranking, by_refits, criteria, partition, problem_of
from test_fold_kernel import walk

import selectlit as sl
from selectlit.engine.results.select import prepare

ROW_COUNT = 40


def make_rare_case(seed):
    """Six terms: a rare level, a dummy with a single 1, a rare cell, and by turns an identifier."""
    rng = np.random.default_rng(seed)
    level, rows = rng.choice(list("bc"), ROW_COUNT).astype(object), rng.permutation(ROW_COUNT)
    level[[rows[0], 37]] = "a", "z"  # The first is the baseline
    X = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)), columns=["t0", "t1", "t2"])
    X["level"] = pd.Categorical(level)
    X["dummy"] = 1.0 * (np.arange(ROW_COUNT) == rows[1])
    X["cell"] = 1.0 * (level == "c") * (np.arange(ROW_COUNT) != rows[level[rows] == "c"][-1])
    if seed % 3 == 2:
        X["t2"] = pd.Categorical(np.arange(ROW_COUNT).clip(10))
    y = X.t0 + 2 * (level == "c") + rng.normal(size=ROW_COUNT)
    y[rows[:2]] += rng.normal(0, 8, 2)  # The unscored rows carry much of the SSE
    weights = rng.uniform(0.2, 3, ROW_COUNT) if seed % 2 else None
    return Case(X, y.to_numpy(), weights, {"cell": ["level"]} if seed % 4 == 1 else {})


@pytest.mark.parametrize(("kind", "seed"), list(product(KINDS, range(3))))
def test_searches_equal_brute_force(kind, seed):
    case, (rule, oracle) = make_rare_case(seed + 3 * KINDS.index(kind)), criteria(kind, ROW_COUNT)
    scores = {fit.terms: oracle(fit) for fit in case.eligible()}
    problem, expected = problem_of(case), case.ranking(lambda fit: scores[fit.terms])
    result = sl.select(problem, "exhaustive", rule, top=4)
    assert_ranking(result.ranking, expected[:4])
    assert result.proven and np.isfinite(scores["level", "dummy", "cell"])
    path = sl.select(problem, "stepwise", rule).path
    assert list(path.terms) == case.greedy("stepwise", lambda fit: scores[fit.terms])
    assert sl.select(problem, "exhaustive", rule, time_limit=0).bound <= expected[0][1] * (1 + 1e-9)


@pytest.mark.parametrize("kernel", ["plain", "compiled"])
@pytest.mark.parametrize("kind", KINDS[:-1])
def test_every_lower_bound_holds_in_both_kernels(kind, kernel):
    for seed in range(2 if kernel == "plain" else 6):
        problem = problem_of(make_rare_case(seed + 3 * KINDS.index(kind)))
        assert list(walk(prepare(problem, criteria(kind, ROW_COUNT)[0], top=2), kernel=kernel))


def test_windows_with_an_unscored_row_are_still_pruned():
    frame = sl.datasets.simulate(n=300, p=24, coef=(1,) * 16).assign(pulse=np.arange(300) == 200)
    problem, rule = sl.Regression(frame, "y"), sl.kfold(sl.expanding(150, step=5))
    result = sl.select(problem, "exhaustive", rule)
    assert result.proven and result.score <= sl.select(problem, "exchange", rule).score * (1 + 1e-9)


def make_houses(row_count=240, seed=0):
    """A strong factor whose level in row 200 occurs once, and a much stronger regressor."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"f": rng.choice(list("abc"), row_count), "x": rng.normal(size=row_count)})
    data["y"] = data.f.map({"a": -1, "b": 0, "c": 1}) + 100 * data.x + rng.normal(size=row_count)
    data.loc[200, ["f", "y"]] = "other", 5e3 * seed
    return data.assign(firm=np.arange(row_count) // 4, w=rng.integers(1, 4, row_count))


RULES = [sl.press, sl.sssr, sl.kfold(5), sl.kfold("loo", one_se=True), sl.holdout()]
RULES += [sl.kfold(3, repeats=2), sl.kfold(sl.expanding(step=20)), sl.kfold(sl.rolling(step=20))]


@pytest.mark.parametrize("rule", RULES, ids=str)
def test_one_rare_row_does_not_remove_the_factor(rule):
    problem = sl.Regression.from_formula("y ~ f + x", make_houses())
    for search in ("forward", "backward", "exchange", "exhaustive"):
        result = sl.select(problem, search, rule)
        assert result.terms == ("f", "x")
    for text in (result.report(), repr(pickle.loads(pickle.dumps(result)))):
        assert "omits 1 held-out row that the training rows cannot predict with f" in text


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ f * x", {}),
        ("y ~ f + bs(x, df=4)", {}),
        ("y ~ f + x", {"groups": "firm"}),
        ("y ~ f + x", {"weights": "w"}),
        ("y ~ f + x", {"absorb": "firm"}),
        ("y ~ f + x", {"absorb": "firm", "groups": "firm"}),
    ],
)
def test_the_factor_is_kept_in_every_design(formula, options):
    data = make_houses().assign(y=lambda d: (d.y - 99 * d.x).where(d.f != "other", 0.0))
    result = sl.select(
        sl.Regression.from_formula(formula, data, **options), "exhaustive", sl.kfold(5)
    )
    assert "f" in result.terms and result.proven


@pytest.mark.parametrize("rule", [sl.press, sl.kfold(np.arange(240) % 7)], ids=str)
def test_absorbed_effects_equal_a_forced_factor(rule):
    data = make_houses().assign(firm=lambda d: d.firm % 6)
    absorbed = sl.Regression.from_formula("y ~ f + x", data, absorb="firm")
    forced = sl.Regression.from_formula("y ~ f + x + C(firm)", data)
    expected = sl.select(forced, "exhaustive", rule, include=["C(firm)"], top=4).ranking.score
    assert_allclose(sl.select(absorbed, "exhaustive", rule, top=4).ranking.score, expected)


@pytest.mark.parametrize("rule", [sl.press, sl.kfold(5), sl.kfold("loo")], ids=str)
def test_frequency_weights_equal_the_expanded_rows(rule):
    data = make_houses(seed=1)[170:].assign(w=lambda d: d.w.where(d.f != "other", 1))
    weighted = sl.Regression.from_formula("y ~ f + x", data, "w", weight_type="frequency")
    expanded = sl.Regression.from_formula("y ~ f + x", data.loc[data.index.repeat(data.w)])
    actual, expected = (sl.select(p, "exhaustive", rule, top=4) for p in (weighted, expanded))
    assert_ranking(actual.ranking, list(zip(expected.ranking.terms, expected.ranking.score)))
    assert "omits 1 held-out observation" in actual.report()


def test_a_custom_family_omits_the_same_rows():
    class Refitted(sl.Regression):
        """Least squares through the extension points alone."""

        family, method, loss_name, perfect_loss = "refitted", "lstsq", "loss", 1e-9

        def losses(self, y, predictor):
            return np.square(y - predictor)

        def estimate(self, x, y, weights):
            return np.linalg.lstsq(x, y)[0]

        def misfit(self, loss):
            return self.n * np.log(loss / self.n)

    actual, expected = (
        sl.select(
            kind.from_formula("y ~ f + x", make_houses(seed=1)), "exhaustive", sl.kfold(3), top=4
        )
        for kind in (Refitted, sl.Regression)
    )
    assert_ranking(actual.ranking, list(zip(expected.ranking.terms, expected.ranking.score)))


def test_a_saved_result_keeps_the_note(tmp_path):
    result = sl.select(sl.Regression.from_formula("y ~ f + x", make_houses()), "forward", sl.press)
    result.save(tmp_path / "result.json")
    assert "omits 1 held-out row" in sl.load(tmp_path / "result.json").report()


def test_chunks_omit_the_same_row():
    data = make_houses(seed=1).assign(f=lambda d: pd.Categorical(d.f), fold=lambda d: d.firm % 4)
    streamed = sl.Regression.from_chunks([data[:99], data[99:]], "y ~ f + x", "w", folds="fold")
    whole = sl.Regression.from_formula("y ~ f + x", data, "w")
    actual, expected = (
        sl.select(p, "exhaustive", sl.kfold("fold"), top=4) for p in (streamed, whole)
    )
    assert_ranking(actual.ranking, list(zip(expected.ranking.terms, expected.ranking.score)))


def test_chunks_reject_a_factor_that_is_nested_in_the_folds():
    data = make_houses().assign(g=lambda d: pd.Categorical(d.firm % 8), fold=lambda d: d.firm % 4)
    streamed = sl.Regression.from_chunks([data], "y ~ g + x", folds="fold")
    assert sl.select(streamed, "forward", sl.kfold("fold")).why_not(["g"]).status == "unscorable"


@pytest.mark.parametrize("rule", [sl.press, sl.sssr, sl.kfold(5)], ids=str)
def test_a_factor_of_single_rows_never_wins_or_changes_a_score(rule):
    data = make_houses().assign(id=np.arange(240).clip(10))
    with_id, without = (sl.Regression.from_formula(f"y ~ f + x{t}", data) for t in (" + C(id)", ""))
    actual, expected = (sl.select(p, "exhaustive", rule, top=8) for p in (with_id, without))
    assert "No model with C(id) has a score" in actual.report()
    assert_ranking(actual.ranking, list(zip(expected.ranking.terms, expected.ranking.score)))


def test_many_rare_dummies_do_not_displace_the_factor():
    data = make_houses()
    X = data[["f", "x"]].join(pd.DataFrame(np.eye(240)[:, :130]).add_prefix("d"))
    actual, expected = (
        sl.select(sl.Regression(columns, data.y), "forward", sl.kfold(4))
        for columns in (X, X[["f", "x"]])
    )
    assert actual.terms == ("f", "x") and actual.score == pytest.approx(expected.score)


def test_wide_data_omit_only_the_rare_row():
    frame = sl.datasets.simulate(n=20, p=30, coef=(3, 3)).assign(once=1.0 * (np.arange(20) == 7))
    case, labels = Case(frame.drop(columns="y"), frame.y.to_numpy()), np.arange(20) % 4
    assert sum(len(test) for _, test in find_scored_pairs(case, partition(labels))) == 19
    result = sl.select(problem_of(case), "forward", sl.kfold(labels), include=["once"], max_size=3)
    assert result.score == pytest.approx(by_refits(partition(labels))(case.fit(result.terms)))


def test_instability_is_measured_on_the_scored_rows():
    data = make_houses(seed=1)
    tables = [
        sl.instability(
            sl.Regression.from_formula("y ~ f + x", rows), [["x"], ["f", "x"]], rows.index >= 180
        )
        for rows in (data, data.drop(200))
    ]
    pd.testing.assert_frame_equal(*tables)


MEANS = {"binomial": expit, "poisson": np.exp}


def fit_glm(family, x, y, weights, offset):
    """Coefficients by Newton's method with a bounded step."""
    b = np.zeros(x.shape[1])
    for _ in range(60):
        mean = MEANS[family](x @ b + offset)
        variance = mean * (1 - mean) if family == "binomial" else mean
        step = np.linalg.pinv(x.T * weights * variance @ x, 1e-14) @ x.T @ (weights * (y - mean))
        b += step / max(1, np.abs(x @ step).max() / 2)
    return b


def compute_held_out_deviance(family, x, y, weights, offset, train, test):
    """One fold's deviance, with the smoothed fit for rows whose linear predictor diverges."""
    eta = x[test] @ fit_glm(family, x[train], y[train], weights[train], offset[train])
    if (diverges := np.abs(eta) > 15).any():
        own, w, shift = x[train], weights[train], offset[train]
        rate = (y[train] * w.sum() + 0.5) / (w.sum() + 1)
        prior_mean = MEANS[family](fit_glm(family, own[:, :1], rate, w, shift) + shift)
        leverages = w * np.diag(own @ np.linalg.pinv(own.T * w @ own, 1e-12) @ own.T)
        smoothed_y = (w * y[train] + leverages * prior_mean) / (w + leverages)
        eta[diverges] = x[test][diverges] @ fit_glm(family, own, smoothed_y, w + leverages, shift)
    mean, y = MEANS[family](eta + offset[test]), y[test]
    rest = xlogy(1 - y, (1 - y) / (1 - mean)) if family == "binomial" else mean - y
    return 2 * weights[test] @ (xlogy(y, y / mean) + rest)


def make_rare_events(family, seed, has_single_row):
    """A level of nine rows with one event, and optionally a level with one row."""
    rng, row_count = np.random.default_rng(seed), 150
    level = rng.choice(list("ab"), row_count)
    level[:9], level[9] = "c", "d" if has_single_row else "a"
    X = pd.DataFrame({"f": pd.Categorical(level), "u": rng.normal(size=row_count)})
    X["v"], offset = rng.normal(size=row_count), rng.uniform(-0.3, 0.3, row_count)
    mean = MEANS[family](1.5 * (level == "a") - 0.8 + 0.5 * X.u.to_numpy() + offset)
    y = 1.0 * (rng.random(row_count) < mean if family == "binomial" else rng.poisson(mean))
    y[:9] = np.arange(9) == 4
    return Case(X, y), rng.integers(1, 3, row_count) ** (seed % 2), offset


@pytest.mark.parametrize(("family", "seed"), list(product(MEANS, range(4))))
def test_held_out_deviance_equals_brute_force(family, seed):
    case, weights, offset = make_rare_events(family, seed, has_single_row=seed > 1)
    labels = np.arange(len(case.y)) % 3
    pairs, options = (
        find_scored_pairs(case, partition(labels)),
        {"family": family, "offset": offset},
    )
    scores = {
        terms: sum(
            compute_held_out_deviance(family, case.design(terms), case.y, weights, offset, *pair)
            for pair in pairs
        )
        for size in range(4)
        for terms in combinations(case.X, size)
    }
    problem = sl.Regression(case.X, case.y, weights, weight_type="frequency", **options)
    result = sl.select(problem, "exhaustive", sl.kfold(labels), top=3)
    assert_ranking(result.ranking, sorted(scores.items(), key=lambda item: item[1])[:3])
    assert result.proven and "f" in result.terms
    smoothed_count = weights[:9][labels[:9] == labels[4]].sum()
    assert f"For {smoothed_count} held-out observations, a separated fold" in result.report()
    assert ("score omits" in result.report()) == (seed > 1)


@pytest.mark.parametrize("family", MEANS)
def test_assess_smooths_a_separated_fold(family):
    case, weights, offset = make_rare_events(family, 0, has_single_row=False)
    labels, x = np.arange(len(case.y)) % 3, case.design(case.X)
    problem = sl.Regression(case.X, case.y, family=family, offset=offset)
    expected = sum(
        compute_held_out_deviance(family, x, case.y, weights, offset, *pair)
        for pair in partition(labels)
    )
    result = sl.assess(problem, "forward", "bic", cv=labels)
    assert result.errors.deviance["full model"] == pytest.approx(expected / len(labels))
    assert "smoothed fit: 3 for reselected" in result.report()
    averaged = sl.assess(problem, sl.posterior, "bic", cv=labels).errors.deviance
    assert averaged["averaged"] == pytest.approx(averaged["full model"], rel=0.05)


def test_complete_separation_in_every_fold_gives_a_moderate_deviance():
    x = np.random.default_rng(0).normal(size=(40, 12))
    problem = sl.Regression(x, x[:, 0] + x[:, 1] > 0, family="binomial")
    assert sl.assess(problem, "forward", "bic", cv=4).errors.deviance.max() < 2
    assert sl.select(problem, "forward", sl.kfold(4)).terms[:2] == ("x0", "x1")


def make_single_event(family):
    """One event among 60 rows, at the largest value of x0."""
    x = np.random.default_rng(0).normal(size=(60, 3))
    return sl.Regression(x, 1.0 * (x[:, 0] == x[:, 0].max()), family=family)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_a_draw_without_events_chooses_the_forced_terms(family):
    problem = make_single_event(family)
    result = sl.bootstrap(problem, "forward", "aic", draws=12, include=["x2"])
    draws = [np.random.default_rng([0, number]).choice(60, 60) for number in range(12)]
    is_constant = [not problem.sample.y[rows].any() for rows in draws]
    assert [terms == ("x2",) for terms in result.choices] == is_constant and any(is_constant)
    assert f"in {sum(is_constant)} the response was constant" in result.report()


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("gaussian", 1.0),
        ("binomial", -2 * np.log(0.5 / 41) - 2 * 19 * np.log1p(-0.5 / 41)),
        ("poisson", 2 * (-np.log(0.5 / 41) - 1 + 20 * 0.5 / 41)),
    ],
)
def test_a_fold_without_events_predicts_by_the_intercept(family, expected):
    problem, labels = make_single_event(family), np.arange(60) % 3
    rivals = {"logistic": LogisticRegression()} if family == "binomial" else None
    result = sl.assess(problem, "forward", "bic", cv=labels, rivals=rivals)
    fold = labels[problem.sample.y.argmax()]
    assert_allclose(result.losses[fold].sum(axis=1), expected)
    assert result.choices[fold] == () and "in 1 the response was constant" in result.report()
    averaged = sl.assess(problem, sl.posterior, "bic", cv=labels)
    assert_allclose(averaged.losses[fold].sum(axis=1), expected)
    assert np.isfinite(averaged.errors.iloc[:, 0]).all()
    assert np.isfinite(
        sl.select(problem, "exhaustive", sl.kfold(labels), top=8).ranking.score
    ).all()


def test_resamples_survive_a_response_that_absorbed_effects_explain():
    rng, firm = np.random.default_rng(0), np.arange(60) // 6
    y = firm + 5.0 * (np.arange(60) == 0)
    problem = sl.Regression(rng.normal(size=(60, 2)), y, absorb=firm)
    assert "the response was constant" in sl.bootstrap(problem, "forward", "bic", draws=8).report()
    result = sl.assess(problem, "forward", "bic", cv=np.arange(60) % 3)
    assert_allclose(result.losses[0].sum(axis=1), 25.0)


def test_a_time_limit_admits_a_logistic_search_that_has_no_bound():
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=(200, 30)), np.arange(200) == 0])
    problem = sl.Regression(x, 2 * x[:, 0] + rng.logistic(size=200) > 0, family="binomial")
    result = sl.select(problem, "exhaustive", sl.kfold(3), time_limit=1)
    assert "x0" in result.terms and not result.proven
