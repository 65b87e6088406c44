"""Intervals conditional on the choice, against brute force on the rows and against simulation."""

import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, special, stats

import selectlit as sl
from selectlit.engine.core.pool import Models
from selectlit.engine.exact import solver
from selectlit.engine.families.least_squares import LeastSquares
from selectlit.engine.results import exhaustive_gaps as selection_event
from selectlit.engine.results.intervals import conditional_intervals as intervals
from selectlit.engine.results.path_rivals import path_steps
from selectlit.engine.results.truncated_normal import between

N = 40
SEARCHES = ["exhaustive", "forward", "backward", "stepwise", "exchange"]
own = sl.criterion(floor="itself")
# For each: ours, the oracle's score of (sse, p, variance), and any F tests (enter, remove, levels)
RULES = {
    "bic": (sl.bic, lambda s, p, v: N * np.log(s) + p * np.log(N), None),
    "aic": (sl.aic, lambda s, p, v: N * np.log(s) + 2 * p, None),
    "cp": (sl.cp, lambda s, p, v: s / v + 2 * p, None),
    "sst": (own(lambda f: f.sse / (f.n - f.k) / f.sst - 1), lambda s, p, v: s / (N - 1 - p), None),
    "curved": (lambda f: np.sqrt(f.sse) + 0.2 * f.p, lambda s, p, v: np.sqrt(s) + 0.2 * p, None),
    "capped": (
        own(lambda f: np.where(f.p > 3, np.inf, f.sse + 2 * f.p)),
        lambda s, p, v: s + (2 * p if p <= 3 else np.inf),
        None,
    ),
    "f": (sl.f_to_enter(2.0, 1.5), None, (2.0, 1.5, False)),
    "alpha": (sl.alpha_to_enter(0.2, 0.3), None, (0.2, 0.3, True)),
}


class Case:
    "A random selection, and the same selection by brute force for any response on a line."

    def __init__(self, seed, search, rule):
        rng = np.random.default_rng([seed, SEARCHES.index(search), list(RULES).index(rule)])
        self.search, (self.rule, self.score, self.tests) = search, RULES[rule]
        x = rng.normal(size=(N, 4)) + rng.normal(size=(N, 1)) + rng.normal(size=4)
        self.data = data = pd.DataFrame(x, columns=list("abcd"))
        data["e"] = data.a + data.b if rng.random() < 0.4 else rng.normal(size=N)
        data["g"] = rng.permutation(np.resize(list("pqr"), N))
        self.terms = list(data)
        self.blocks = {t: data[[t]].to_numpy() for t in "abcde"}
        self.blocks["g"] = np.column_stack([data.g == "q", data.g == "r"]).astype(float)
        data["w"] = rng.uniform(0.3, 3, N) if rng.random() < 0.5 else 1.0
        self.root = np.sqrt(data.w.to_numpy())
        signal = x @ rng.choice([0, 0.3, 0.7], 4) + rng.choice([0, 0.8]) * (data.g == "q")
        data["y"] = signal + rng.normal(size=N) / self.root
        self.needs = {"d": ["c"]} if rng.random() < 0.4 else {}
        self.include = ["b"] if rng.random() < 0.3 else []
        self.cap = 3 if rng.random() < 0.3 and not self.tests else None
        self.start = ["a", "c", "g"] if rng.random() < 0.3 else None
        if search == "forward" and self.start:  # It could never leave a start that is too large
            self.start = ["a"]
        self.chunked, self.sigma = rng.random() < 0.3, 1.1 if rng.random() < 0.5 else None
        subsets = (s for k in range(7) for s in itertools.combinations(self.terms, k))
        self.hats = {s: (x := self.design(s)) @ np.linalg.pinv(x, 1e-10) for s in subsets}
        self.size = {s: round(hat.trace()) - 1 for s, hat in self.hats.items()}
        self.y, full = data.y.to_numpy() * self.root, tuple(self.terms)
        self.freedom = N - 1 - self.size[full]
        self.variance = np.sum((self.y - self.hats[full] @ self.y) ** 2) / self.freedom

    def design(self, model):
        return np.column_stack([np.ones(N), *map(self.blocks.get, model)]) * self.root[:, None]

    def select(self):
        formula, data = "y ~ " + " + ".join(self.terms), self.data
        if self.chunked:
            problem = sl.Regression.from_chunks([data[:25], data[25:]], formula, "w", self.needs)
        else:
            problem = sl.Regression.from_formula(formula, data, "w", self.needs)
        return sl.select(problem, self.search, self.rule, self.include, self.start, self.cap)

    def offers(self, here):
        "The allowed models that are one move away, as (model, terms out, terms in)."
        kinds = {"forward": [(0, 1)], "backward": [(1, 0)], "stepwise": [(0, 1), (1, 0)]}
        for model in self.hats:
            move = len({*here} - {*model}), len({*model} - {*here})
            needed = [*self.include, *(n for t in model for n in self.needs.get(t, []))]
            near = move in kinds.get(self.search, [(0, 1), (1, 0), (1, 1)])
            if self.search == "exchange" and move == (1, 1) and "d" not in here and self.needs:
                near = "d" not in model or "c" in here
            if (near or self.search == "exhaustive") and {*needed} <= {*model}:
                yield model, move

    def wins(self, sse, here, there):
        "Whether `there` follows `here`, or ties with what does."
        cap, p = self.cap or 99, self.size[here]
        offers = dict(self.offers(here))
        if self.tests:
            keys = {m: self.key(sse, here, m, move) for m, move in {here: 0, **offers}.items()}
            return keys[there] <= np.min(list(keys.values()), axis=0) + 1e-12
        models = [m for m in [here, *offers] if self.size[m] <= cap]
        drops = [m for m, move in offers.items() if move == (1, 0)]
        if drops and (p > cap or np.isinf(self.score(1.0, p, 1.0))):
            models = drops
        keys = {m: self.score(sse[m], self.size[m], self.variance) for m in models}
        if np.isinf(list(keys.values())).all():
            keys = {m: sse[m] for m in models}
        best = np.min(list(keys.values()), axis=0)
        return keys[there] <= best + 1e-12 * np.abs(best)

    def key(self, sse, here, model, move):
        "Failing terms leave, weakest first; then passing ones enter; then swaps that help."
        (enter, remove, levels), q = self.tests, self.size[model] - self.size[here]
        if q == 0 or move == (1, 1):
            return 200 + np.log(sse[model] / sse[here]) if q == 0 else 999 + 0 * sse[here]
        small, large = (here, model) if q > 0 else (model, here)
        spare = N - 1 - self.size[large]
        f = np.maximum(sse[small] / sse[large] - 1, 1e-30) * spare / abs(q)
        p = np.maximum(special.fdtrc(abs(q), spare, f), 1e-300)
        weakness, bar = np.log(p) / 20 if levels else -np.log(f), enter if q > 0 else remove
        passes = p < bar if levels else f > bar
        return np.where(passes, 100 + weakness, 999) if q > 0 else np.where(passes, 999, -weakness)

    def same(self, path, step, z):
        "For each z, whether the response y + z * step leads along the same path."
        e, d = ({m: v - hat @ v for m, hat in self.hats.items()} for v in (self.y, step))
        sse = {m: e[m] @ e[m] + 2 * z * (e[m] @ d[m]) + z * z * (d[m] @ d[m]) for m in e}
        moves = [] if self.search == "exhaustive" else list(itertools.pairwise(path))
        return np.all([self.wins(sse, *m) for m in [*moves, (path[-1], path[-1])]], axis=0)

    def row(self, path, eta):
        "The estimate, se, t, p-value and limits of the coefficient eta'y."
        sigma, length = self.sigma or np.sqrt(self.variance), np.linalg.norm(eta)
        b, se, step = eta @ self.y, sigma * length, sigma * eta / length
        z = np.sinh(np.linspace(-7, 7, 2001))
        inside = self.same(path, step, z)
        turns = np.flatnonzero(np.diff(inside))
        low, high = z[turns], z[turns + 1]
        for _ in range(4 * bool(len(turns))):
            z = np.linspace(low, high, 101)
            kept = (self.same(path, step, z[1:-1]) == inside[turns]).sum(axis=0)
            low, high = np.take_along_axis(z, np.array([kept, kept + 1]), axis=0)
        ends = np.r_[[-np.inf] * int(inside[0]), low, 0, 0, [np.inf] * int(inside[-1])]
        pieces = np.sort(ends).reshape(-1, 2)

        def normal_score(mean):
            flipped = np.where(pieces[:, :1] > mean, mean - pieces[:, ::-1], pieces - mean)
            small, large = special.log_ndtr(flipped).T
            mass = large + np.log1p(-np.exp(small - large))
            below, above = (np.logaddexp.reduce(mass[(pieces[:, 1] <= 0) == s]) for s in (1, 0))
            tail = min(below, above) - np.logaddexp(below, above)
            return special.ndtri_exp(tail) * np.sign(above - below)

        t = stats.norm() if self.sigma else stats.t(self.freedom)
        reach = [
            optimize.brentq(lambda m, c=c: normal_score(m) + c, -1e5, 1e5) for c in t.interval(0.9)
        ]
        return [b, se, b / se, 2 * t.sf(abs(normal_score(-b / se))), *(b + se * np.array(reach))]

    def check(self):
        result = self.select()
        table, path = intervals(result, 0.9, self.sigma, "classical"), list(result.path.terms)
        x = self.design(path[-1])
        etas = np.linalg.pinv(x, 1e-10)
        known = np.isclose((etas @ x).diagonal(), 1)
        assert table[~known].isna().all(axis=None)
        expected = [self.row(path, eta) for eta in etas[known]]
        np.testing.assert_allclose(table[known], expected, rtol=1e-4, atol=1e-7)


PAIRS = [(s, r) for s in SEARCHES[1:] for r in RULES]


@pytest.mark.parametrize(("search", "rule"), PAIRS)
def test_greedy_paths_equal_brute_force(search, rule):
    for seed in range(2):
        Case(seed, search, rule).check()


@pytest.mark.parametrize("route", ["NUMPY", "KERNEL"])
@pytest.mark.parametrize("rule", [name for name, rule in RULES.items() if rule[1]])
def test_exhaustive_search_equals_brute_force(rule, route, monkeypatch):
    monkeypatch.setattr(LeastSquares, "route", lambda *_: getattr(solver, route))
    for seed in range(4):
        monkeypatch.setattr(
            selection_event, "CROWD", [4, 100][seed % 2]
        )  # The first forces windows to split
        Case(seed, "exhaustive", rule).check()


@pytest.mark.parametrize(
    ("search", "rule"), [*PAIRS[::3], *(("exhaustive", r) for r in RULES if RULES[r][1])]
)
def test_gaps_along_a_step_outside_the_chosen_span_equal_brute_force(search, rule, monkeypatch):
    monkeypatch.setattr(selection_event, "CROWD", 4)
    for seed in range(3):
        case, rng = Case(seed, search, rule), np.random.default_rng(seed)
        result, x = case.select(), case.design(case.terms)
        slopes = rng.normal(size=x.shape[1] - 1) * np.where(
            rng.random(x.shape[1] - 1) < 0.3, 1, 0.1
        )
        slopes, factor = slopes / np.sqrt(N), result.problem.factor
        step = factor.r[:, :-1] * factor.scale[:-1] @ slopes
        if search == "exhaustive":
            gaps = selection_event.exhaustive_gaps(result, step, -20, 20)
        else:
            gaps = np.vstack([own for one in path_steps(result) for own in one.gaps(step)])
        z = np.linspace(-20, 20, 800)
        expected = case.same(list(result.path.terms), x[:, 1:] @ slopes, z)
        in_gap = ((gaps[:, :1] < z) & (z < gaps[:, 1:])).any(axis=0)
        np.testing.assert_array_equal(~in_gap, expected)


@pytest.mark.parametrize("search", ["exhaustive", "stepwise"])
@pytest.mark.parametrize(("slope", "runs"), [(0.0, 500), (0.25, 200)])
def test_coverage(search, slope, runs):
    rng, covered, usual = np.random.default_rng(1), [], []
    x = (rng.normal(size=(60, 8)) + rng.normal(size=(60, 1))) / np.sqrt(2)
    mean = slope * x[:, :3].sum(axis=1)
    for _ in range(runs):
        result = sl.select(sl.Regression(x, mean + rng.normal(size=60)), search, "aic")
        design = np.column_stack([np.ones(60), x[:, result.chosen.mask]])
        table = intervals(result, errors="classical")[1:]
        truth = np.linalg.lstsq(design, mean)[0][1:]
        covered += list((table.lower < truth) & (truth < table.upper))
        usual += list(abs(table.coefficient - truth) < 2 * table.se)
    assert np.mean(usual) < 0.93 < np.mean(covered) < 0.97


def test_the_growth_data_choose_the_same_model_exactly_on_the_pieces():
    growth, rng = sl.datasets.growth(), np.random.default_rng(0)
    result = sl.select(sl.Regression(growth, "y"), "exhaustive", "bic")
    x, factor = growth[list(result.terms)], result.problem.factor
    x, r = (x - x.mean()) / factor.scale[:-1][result.chosen.mask], factor.r[:, :-1]
    for j in [0, 6, 13, 21]:
        direction = np.linalg.inv(x.T @ x)[j]
        direction *= np.sqrt(result.problem.variance / direction[j])
        gaps = selection_event.exhaustive_gaps(
            result, r[:, result.chosen.mask] @ direction, -30, 30
        )
        ends = between(gaps).ravel()
        ends = ends[abs(ends) < 29]
        for z in [*(ends - 1e-6), *(ends + 1e-6), *rng.uniform(-30, 30, 6)]:
            moved = sl.Regression(growth.assign(y=growth.y + z * (x @ direction)), "y")
            same = sl.select(moved, "exhaustive", "bic").terms == result.terms
            assert same != ((gaps[:, 0] < z) & (z < gaps[:, 1])).any()


@pytest.fixture
def data():
    return sl.datasets.simulate(n=60, p=5, seed=2)


@pytest.mark.parametrize("search", SEARCHES)
def test_with_nothing_to_choose_they_are_the_usual_intervals(data, search):
    result = sl.select(
        sl.Regression(data, "y"), search, "bic", include=list(data.drop(columns="y"))
    )
    expected = smf.ols(result.formula, data).fit().summary2().tables[1]
    np.testing.assert_allclose(intervals(result, errors="classical"), expected, rtol=1e-7)


@pytest.mark.parametrize("search", ["exhaustive", "exchange"])
def test_units_do_not_matter_and_the_result_is_untouched(data, search):
    result = sl.select(sl.Regression(data, "y"), search, "aic")
    before, table = pickle.dumps(result.problem.factor), intervals(result)
    assert pickle.dumps(result.problem.factor) == before
    scaled = data.assign(y=data.y * 1e-40, x0=data.x0 * 1e30 + 1e33)
    again = intervals(sl.select(sl.Regression(scaled, "y"), search, "aic"))
    np.testing.assert_allclose(again.p_value[1:], table.p_value[1:], rtol=1e-6)
    np.testing.assert_allclose(again.lower.x1 * 1e40, table.lower.x1, rtol=1e-6)


@pytest.mark.parametrize("route", ["NUMPY", "KERNEL"])
def test_more_columns_than_rows_need_sigma(route, monkeypatch):
    monkeypatch.setattr(LeastSquares, "route", lambda *_: getattr(solver, route))
    wide = sl.datasets.simulate(n=12, p=16, coef=[2, 1], seed=1)
    result = sl.select(sl.Regression(wide, "y"), "exhaustive", "bic", max_size=3)
    with pytest.raises(ValueError, match="sigma="):
        intervals(result)
    table = intervals(result, sigma=1.0)
    subsets = (s for k in range(4) for s in itertools.combinations(range(16), k))
    every = np.array([np.isin(range(16), s) for s in subsets])
    monkeypatch.setattr(
        selection_event, "rivals", lambda *_: (Models(every, *[every.sum(1)] * 3), True)
    )
    np.testing.assert_allclose(table, intervals(result, sigma=1.0), rtol=1e-6)


def test_an_estimate_that_ties_has_an_interval():
    x = np.tile([[1.0, 1], [1, -1], [-1, 1], [-1, -1]], (2, 1))
    y = x.sum(axis=1) + np.repeat([0.5, -0.5], 4)
    for search in ["exhaustive", "forward"]:
        row = intervals(sl.select(sl.Regression(x, y), search, "bic", max_size=1)).iloc[1]
        assert row.lower < 0 < row.upper and row.p_value > 0.99


def forward(space, score):
    "A user's search that borrows a built-in name."
    return ["x0"]


@pytest.mark.parametrize(
    ("told", "search", "rule", "settings", "cause"),
    [
        ({"groups": np.arange(60) // 3}, "forward", "bic", {}, "in groups"),
        ({"time": np.arange(60)}, "exhaustive", "bic", {}, "time=False"),
        ({}, "forward", "bic", {"time_limit": 0}, "cut short"),
        ({}, "exhaustive", "press", {}, "SSE and size alone"),
        ({}, "forward", sl.kfold(5), {}, "holds rows out"),
        ({}, forward, "bic", {}, "built-in searches"),
        ({}, "forward", lambda f: f.sse / f.sst + 0.02 * f.p, {}, "total sum of squares"),
        ({}, "forward", lambda f: f.sse + f.masks[:, 0], {}, "reads more"),
        ({}, "forward", lambda f: abs(f.sse - 70), {}, "does not rise"),
    ],
)
def test_refusals_name_the_alternative(data, told, search, rule, settings, cause):
    result = sl.select(sl.Regression(data, "y", **told), search, rule, **settings)
    with pytest.raises(ValueError, match=f"{cause}.*select_then_test"):
        intervals(result)


def test_an_unproven_search_is_refused():
    result = sl.select(sl.Regression(sl.datasets.growth(), "y"), "exhaustive", "bic", time_limit=0)
    with pytest.raises(ValueError, match="cut short"):
        intervals(result)


def test_another_family_and_an_exact_fit_are_refused(data):
    class Other(sl.Regression):
        def losses(self, y, predictor):
            return (y - predictor) ** 2

        def estimate(self, x, y, weights):
            return np.linalg.lstsq(x, y)[0]

    with pytest.raises(ValueError, match="need least squares"):
        intervals(sl.select(Other(data, "y"), "forward", "bic"))
    with pytest.raises(ValueError, match="every row exactly"):
        intervals(
            sl.select(sl.Regression(data.assign(y=data.x0 + data.x1), "y"), "forward", "bic"),
            sigma=1,
        )


@pytest.mark.parametrize("bad", [{"level": 95}, {"level": "a"}, {"sigma": 0}, {"sigma": np.nan}])
def test_bad_settings(data, bad):
    with pytest.raises(ValueError, match=f"{next(iter(bad))} must"):
        intervals(sl.select(sl.Regression(data, "y"), "forward", "bic"), **bad)
