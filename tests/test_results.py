"""What a result says, and the settings that `select` refuses."""

import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
import statsmodels.api as sm
from sklearn.model_selection import KFold

import selectlit as sl


@pytest.fixture
def diabetes():
    return sl.Regression.from_formula("progression ~ .", sl.datasets.diabetes())


def test_winners_agree_with_r(each_reference):
    problem = each_reference.problem
    for name in ("bic", "aic", "adj_r2", "cp", "sp", "pc"):
        theirs, result = each_reference["winners"][name], sl.select(problem, "exhaustive", name)
        assert list(result.terms) == theirs["terms"] and result.proven
        assert result.sse == pytest.approx(theirs["sse"], rel=1e-8)
        np.testing.assert_allclose(result.coef, list(theirs["coef"].values()), rtol=1e-7)
        printed = sl.conversions(result).loc["R BIC, AIC"]
        np.testing.assert_allclose(printed, [theirs["bic"], theirs["aic"]], rtol=1e-10)
        if name not in ("bic", "aic"):
            shown = result.ranking.iloc[0].get(name, result.score)
            assert shown == pytest.approx(theirs[name], rel=1e-8)


def test_one_model_has_five_bics(reference):
    result = sl.select(reference("hitters").problem, "exhaustive", "bic")
    printed = [3060.28, 3065.85, 3812.21, 3817.79, -147.92]
    np.testing.assert_allclose(sl.conversions(result).BIC, printed, atol=0.005)
    assert result.dropped == {"missing Salary": 59}
    assert "59 for missing Salary" in result.report() and "missing Salary: 59" in str(result)


def test_weighted_fit_agrees_with_statsmodels():
    data = sl.datasets.simulate(seed=3)
    X, weights = data.drop(columns="y"), np.random.default_rng(0).uniform(0.1, 5, len(data))
    result = sl.select(sl.Regression(X, data.y, weights), "stepwise", "aic")
    theirs = sm.WLS(data.y, sm.add_constant(X[list(result.terms)]), weights).fit()
    np.testing.assert_allclose(result.coef, theirs.params)
    np.testing.assert_allclose(sl.conversions(result).loc["statsmodels"], [theirs.bic, theirs.aic])
    assert "weighted least squares" in result.report()


def test_why_not_tells_the_fates_apart(diabetes):
    greedy = sl.select(diabetes, "forward", "bic", include="sex", max_size=7)
    assert "lacks sex" in greedy.why_not(["bmi"])
    assert "more than max_size = 7" in greedy.why_not(diabetes.terms)
    assert greedy.why_not(greedy.terms).status == "chosen"
    lost = greedy.why_not(["sex", "bmi"])
    assert lost.status == "outscored"
    assert lost.gap == pytest.approx(greedy.path.score[1] - greedy.score)
    greedy, best = (sl.select(diabetes, search, "bic") for search in ("forward", "exhaustive"))
    missed = greedy.why_not(best.terms)
    assert missed.status == "never evaluated" and "better than" in missed
    assert missed.gap == pytest.approx(best.score - greedy.score)


def test_compare_gives_every_search_the_same_folds(diabetes):
    unseeded = sl.kfold(KFold(5, shuffle=True))
    grid = sl.compare(diabetes, ["forward", "exhaustive"], unseeded, include=diabetes.terms)
    assert grid.score.iloc[0] == pytest.approx(grid.score.iloc[1], rel=1e-10)


def test_why_not_names_a_bound():
    result = sl.select(
        sl.Regression.from_formula("y ~ .", sl.datasets.growth()), "exhaustive", "bic"
    )
    assert result.why_not(["Area", "Jewish"]).status == "ruled out"


def test_why_not_survives_a_gap_in_a_table():
    result = sl.select(sl.SSETable({"": 100, "A": 99, "B": 98}, n=40), "forward", "bic")
    assert result.why_not(["A", "B"]).status == "never evaluated"


def test_results_outlive_their_process(tmp_path):
    def make():
        price, data = 5, sl.datasets.diabetes()

        def halved(values):
            return values / 2

        problem = sl.Regression.from_formula("progression ~ halved(bmi) + bp + age", data)
        return sl.select(problem, "forward", lambda f: f.n * np.log(f.sse) + price * f.p)

    result, path = make(), tmp_path / "result.pickle"
    path.write_bytes(pickle.dumps(result))
    code = (
        f"import pickle, selectlit as sl; r = pickle.load(open({str(path)!r}, 'rb'));"
        "print(r.why_not('age'), r.predict(sl.datasets.diabetes()).iloc[0])"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed == f"{result.why_not('age')} {result.predict(sl.datasets.diabetes()).iloc[0]}\n"
    assert pickle.loads(pickle.dumps(sl.bic)) is sl.bic


def test_results_cannot_be_changed(diabetes):
    result = sl.select(diabetes, "forward", "bic")
    table, score = result.ranking, result.score
    table.loc[0, "score"] = 0
    assert result.ranking.score[0] == score
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.terms = ()


def test_names_stay_text_in_html():
    data = sl.datasets.simulate(p=3).rename(columns={"x0": "<b>", "x1": "$x$"})
    result = sl.select(sl.Regression(data.drop(columns="y"), data.y), "forward", "bic", top=3)
    for shown in (result, result.report(), result.why_not(["<b>"])):
        markup = shown._repr_html_()
        assert "<b>" not in markup and "&lt;b&gt;" in markup and "mathjax_ignore" in markup


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"search": "foward"}, "Did you mean 'forward'"),
        ({"criterion": "bicc"}, "Did you mean 'bic'"),
        ({"search": sl.bic, "criterion": sl.forward}, "search first"),
        ({"criterion": "kfold"}, r"kfold\(10\)"),
        ({"criterion": sl.penalty}, r"penalty\(3\)"),
        ({"include": ["BMI"]}, "Did you mean 'bmi'"),
        ({"include": ["bmi", "bp"], "max_size": 1}, "more than max_size = 1"),
        ({"start": ["bmi", "bp"], "max_size": 1}, "has 2 columns, more than max_size"),
        ({"max_size": -1}, "max_size must be"),
        ({"max_size": 2.5}, "max_size must be"),
        ({"top": 0}, "top must be"),
        ({"time_limit": -1}, "time_limit must be"),
        ({"criterion": lambda fits: 1.0}, "one score for each"),
        ({"criterion": lambda fits: fits.sse * np.nan}, "NaN"),
        ({"search": lambda space, score: ["bp"], "include": "bmi"}, "lacks bmi"),
    ],
)
def test_bad_settings_are_named(diabetes, settings, message):
    with pytest.raises(ValueError, match=message):
        sl.select(diabetes, **{"search": "forward", "criterion": "bic", **settings})


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        ({"": 1, "A": -1}, {}, "'A' must be a number"),
        ({"A+B": 1, "B+A": 2}, {}, "two different"),
        ({"": 2, "A": 1}, {"n": 1.5}, "n must be"),
        ({"": 2, "A": 1}, {"columns": {"Z": 2}}, "columns must"),
        ({"A": 2, "B": 1}, {"needs": {"A": "B", "B": "A"}}, "circle"),
    ],
)
def test_bad_tables_are_named(table, settings, message):
    with pytest.raises(ValueError, match=message):
        sl.SSETable(table, **{"n": 10, **settings})


def test_importing_and_a_small_search_load_no_large_library():
    code = (
        "import sys, selectlit as sl; d = sl.datasets.simulate(p=20);"
        "sl.select(sl.Regression(d.drop(columns='y'), d.y), 'exhaustive', 'bic');"
        "print({'numba', 'scipy', 'formulaic', 'matplotlib', 'sklearn', 'joblib'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_an_unidentified_coefficient_is_nan_and_named():
    rng, person = np.random.default_rng(0), np.repeat(np.arange(6), 5)
    data = sl.datasets.simulate(n=30, p=3).assign(who=person, school=rng.integers(8, 18, 6)[person])
    for right in ("school + x0 + C(who)", "C(who) + x0 + school"):
        problem = sl.Regression.from_formula(f"y ~ {right}", data)
        result = sl.select(problem, "forward", "bic", include=problem.terms)
        assert np.isnan(result.coef["school"]) and np.isfinite(result.predict(data)).all()
        assert result.coef["x0"] == pytest.approx(problem.fit(["x0", "C(who)"]).coef["x0"])
        for text in (repr(result), result.report()):
            assert "school" in text.partition("cannot identify")[2]
        assert sl.model_table(result).loc["school"].item() == "unidentified"


@pytest.mark.parametrize("rule", [sl.kfold(5), sl.press, sl.holdout()], ids=str)
def test_a_winning_score_is_not_shown_as_a_test_error(rule):
    result = sl.select(sl.Regression(sl.datasets.simulate(), "y"), "forward", rule, top=2)
    assert "mse" not in repr(result)
    assert "no test error" in repr(result) and "no test error" in result.report()


def test_showing_a_result_does_not_factor_the_folds_again(monkeypatch):
    problem = sl.Regression(sl.datasets.simulate(), "y")
    result = sl.select(problem, "forward", sl.kfold(5), top=3)
    rebuilt = pickle.loads(pickle.dumps(result))
    expected = repr(rebuilt), rebuilt.why_not(["x9"])
    monkeypatch.setattr(type(result.criterion.score), "make", None)
    assert (repr(result), result.why_not(["x9"])) == expected


@pytest.mark.parametrize("search", ["forward", "exhaustive"])
def test_a_result_that_ran_out_of_time_still_scores_rivals(search):
    problem, rival = sl.Regression(sl.datasets.simulate(), "y"), ["x0", "x1", "x7"]
    result = sl.select(problem, search, sl.kfold(5), time_limit=0)
    alone = sl.select(problem, "forward", sl.kfold(5), include=rival, max_size=3)
    seen = len(result.evaluated)
    assert result.why_not(rival).gap == pytest.approx(alone.score - result.score)
    assert len(result.evaluated) == seen
