"""The figures show the right things, legibly, whatever the terms are called."""

from itertools import combinations, pairwise

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import selectlit as sl
from selectlit.interface.style import GREY

mpl.use("agg")

NAMES = ["_a", "$x$", r"$\oops$", "<b>"]


@pytest.fixture(autouse=True)
def tidy():
    before = dict(mpl.rcParams)
    yield
    plt.close("all")
    assert dict(mpl.rcParams) == before


def problem_of(names, coef=None, n=120):
    coef = np.ones(len(names)) if coef is None else coef
    data = sl.datasets.simulate(n, len(names), coef).set_axis([*names, "y"], axis=1)
    return sl.Regression(data, "y")


def figures(problem, criterion=sl.bic):
    """Every figure, by name, for one problem."""
    result = sl.select(problem, "forward", criterion, top=20)
    check = sl.assess(problem, "forward", criterion, cv=3)
    models = [problem.terms[:size] for size in range(len(problem.terms) + 1)]
    belief = sl.posterior(problem, method="mcmc", sweeps=20)
    return {
        "coefficient": sl.plots.coefficient(belief, problem.terms[1]),
        "chains": sl.plots.chains(belief),
        "lattice": sl.plots.lattice(result),
        "score_by_size": sl.plots.score_by_size(problem, paths=result, max_size=2),
        "term_map": sl.plots.term_map(result),
        "implied_f": sl.plots.implied_f(criterion),
        "inclusion": sl.plots.inclusion(dict.fromkeys(NAMES, check)),
        "instability": sl.plots.instability(problem, models),
        "honest_error": sl.plots.honest_error(check),
    }


def texts(ax):
    ax.figure.canvas.draw()  # Raises if a name is read as mathematics and is not valid
    return [text for text in ax.figure.findobj(mpl.text.Text) if text.get_text()]


def test_names_stay_text():
    own = sl.criterion(r"_$\bad$", floor="itself")(lambda fits: sl.bic(fits))
    drawn = figures(problem_of(NAMES), own)
    assert set(drawn) == set(sl.plots.__all__)
    for ax in drawn.values():
        assert not any(text.get_parse_math() for text in texts(ax) if "$" in text.get_text()[1:-1])
    assert [text.get_text() for text in drawn["inclusion"].get_legend().texts] == NAMES
    assert {text.get_text() for text in drawn["term_map"].get_yticklabels()} == set(NAMES)
    assert drawn["implied_f"].get_legend().texts[0].get_text() == own.name


def test_forty_long_names_neither_overlap_nor_leave_the_figure():
    names = [f"a rather long name for the candidate numbered {j}" for j in range(40)]
    for name, ax in figures(problem_of(names, n=200)).items():
        ax.figure.canvas.draw()
        if name in ("term_map", "inclusion", "instability"):
            boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
            assert len(boxes) >= 40 and not any(a.overlaps(b) for a, b in pairwise(boxes)), name
        whole, room = ax.get_tightbbox(), ax.figure.bbox.padded(1)
        assert room.contains(*whole.min) and room.contains(*whole.max), name
        assert ax.bbox.width > 0.5 * room.width, name


@pytest.mark.parametrize("search", ["forward", "backward", "stepwise", "exchange", "exhaustive"])
def test_lattice_agrees_with_why_not(search):
    problem = problem_of(list("abcde"), coef=[1, 0, 0.5])
    result = sl.select(problem, search, "bic")
    ax = sl.plots.lattice(result)
    faint = {text.get_text().split()[0] for text in ax.texts if text.get_color() == GREY}
    models = [model for size in range(6) for model in combinations("abcde", size)]
    unseen = [model for model in models if result.why_not(model).status == "never evaluated"]
    assert faint == {"".join(model) or "none" for model in unseen}
    assert bool(faint) == (search != "exhaustive")


def test_lattice_of_an_incomplete_table():
    table = sl.SSETable({"": 100, "A": 99, "B": 99}, n=40)
    ax = sl.plots.lattice(sl.select(table, "forward", "bic"))
    assert "AB\nno SSE" in [text.get_text() for text in ax.texts]


def test_null_model_perfect_fit_and_forced_terms_are_drawn():
    noise = problem_of(list("ab"), coef=[])
    ax = sl.plots.term_map(sl.select(noise, "forward", sl.penalty(100)))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["(intercept only)"]
    assert len(sl.plots.lattice(sl.select(noise, "forward", "bic", include=["a", "b"])).texts) == 1
    exact = sl.Regression(sl.datasets.simulate(30, 7, coef=[2], noise=0), "y")
    ax = sl.plots.score_by_size(exact, paths=sl.select(exact, "forward", "bic"))
    assert "best of each size: lowest at 1" in [text.get_text() for text in texts(ax)]


def test_a_model_that_cannot_predict_is_named():
    data = sl.datasets.simulate(40, 1, [1]).assign(g=["a", "b"] * 16 + ["late"] * 8)
    ax = sl.plots.instability(sl.Regression(data, "y"), [["x0"], ["x0", "g"]])
    assert [text.get_text().strip() == "cannot predict" for text in ax.texts] == [False, True]


def test_whiskers_are_two_monte_carlo_errors():
    belief = sl.posterior(problem_of(list("abc"), [0.2]), method="mcmc", sweeps=50)
    ax = sl.plots.inclusion(belief)
    rows = [label.get_text() for label in ax.get_yticklabels()]
    widths = [np.ptp(line[:, 0]) for line in ax.containers[0].lines[2][0].get_segments()]
    np.testing.assert_allclose(widths, 4 * belief.inclusion_error[rows])


@pytest.mark.parametrize(
    "name", ["lattice", "term_map", "inclusion", "honest_error", "score_by_size"]
)
def test_the_wrong_kind_of_argument_is_refused(name):
    with pytest.raises(ValueError, match=r"Give|must be"):
        getattr(sl.plots, name)(pd.DataFrame({"x": [1.0]}))
    assert not plt.get_fignums()


def test_explorer_takes_polars_and_numbered_columns():
    polars = pytest.importorskip("polars")
    data = sl.datasets.simulate(200, 3, coef=[1])
    assert ">x0</td>" in sl.widgets.explorer(polars.from_pandas(data)).text.value
    widget = sl.widgets.explorer(data.set_axis(range(4), axis=1))
    widget.controls["forced"].value = [2]
    assert ">0 + 2</td>" in widget.text.value


def test_a_narrow_miss_can_be_seen_and_the_close_up_hides_nothing():
    problem = sl.Regression(sl.datasets.diabetes(), "progression")
    results = [sl.select(problem, s, "bic") for s in ["forward", "backward", "exhaustive"]]
    for ax in sl.plots.score_by_size(problem, ["bic", "aic"]), sl.plots.lattice(*results):
        ax.figure.canvas.draw()
        (inset,) = ax.child_axes
        points = np.concatenate([ax.transData.transform(line.get_xydata()) for line in ax.lines])
        assert ax.get_yscale() == "linear" and not inset.get_tightbbox().count_contains(points)
    heights = inset.transData.transform([(r.size, r.score) for r in results])[:, 1]
    assert np.ptp(heights) > 0.5 * ax.figure.dpi  # Half an inch
