"""Stepwise regression by F tests, against a loop that refits every model."""

import numpy as np
import pandas as pd
import pytest
from oracle import random_case
from scipy import stats

import selectlit as sl


def textbook_path(case, enter, remove, levels, start):
    def test(small, large):
        a, b = case.fit(small), case.fit(large)
        f = (a.sse - b.sse) / (b.p - a.p) / (b.sse / (b.n - b.k))
        return stats.f.sf(f, b.p - a.p, b.n - b.k) if levels else -f

    path, sign = [set(start)], 1 if levels else -1
    while True:
        here = path[-1]
        needed = {other for term in here for other in case.needs.get(term, ())}
        ready = [t for t in case.X if t not in here and here >= set(case.needs.get(t, ()))]
        weakest = max(((test(here - {t}, here), t) for t in here - needed), default=(-np.inf,))
        strongest = min(((test(here, here | {t}), t) for t in ready), default=(np.inf,))
        if weakest[0] > sign * remove:
            path.append(here - {weakest[1]})
        elif strongest[0] < sign * enter:
            path.append(here | {strongest[1]})
        else:
            return path


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize(("enter", "remove"), [(0.05, 0.05), (0.05, 0.3), (4, 1)])
def test_paths_are_the_textbooks(seed, enter, remove):
    case, rule = random_case(seed), sl.alpha_to_enter if enter < 1 else sl.f_to_enter
    problem = sl.Regression(case.X, case.y, case.weights, case.needs)
    for start in ((), problem.terms):
        result = sl.select(problem, "stepwise", rule(enter, remove), start=start)
        assert list(map(set, result.path.terms)) == textbook_path(
            case, enter, remove, enter < 1, start
        )
        moves = result.path[1:]
        assert ((moves.f > moves.threshold) == (moves.action == "add")).all()


def test_a_significant_factor_enters_and_no_score_claims_to_rank_it():
    g = np.repeat(list("abcdef"), 10)
    data = pd.DataFrame({"g": g, "y": np.random.default_rng(24).normal(size=60) + 1.3 * (g == "a")})
    problem, rule = sl.Regression(data, "y"), sl.alpha_to_enter(0.05)
    result = sl.select(problem, "forward", rule)
    assert result.terms == ("g",) and "path of F tests" in result.report()
    assert result.why_not([]).status == "passed over"
    assert sl.compare_nested([], ["g"], problem, rule).table.keeps.item() == "larger"
    assert sl.implied_alpha(rule, 60, k=6, q=5) == pytest.approx(0.05)
    for call in (
        lambda: sl.select(problem, "exhaustive", rule),
        lambda: sl.select(problem, "forward", rule, top=2),
        lambda: sl.best_subsets(problem, rule),
    ):
        with pytest.raises(ValueError, match="columns of g are tested jointly"):
            call()
    assert sl.select(problem, "exhaustive", rule, include="g").proven
    with pytest.raises(ValueError, match="different levels"):
        sl.select(problem, "exhaustive", sl.f_to_enter(4, 2), include="g")
