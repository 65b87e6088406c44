"""What the widgets show, without a browser."""

import html
import runpy
import threading

import ipywidgets as w
import numpy as np
import pandas as pd
import pytest
from markers import mark_lasso_families

import selectlit as sl
from selectlit.engine.base.progress import Progress
from selectlit.engine.base.text import facts_html
from selectlit.interface.live import Live


def ordinary(n=120):
    rng = np.random.default_rng(0)
    age, income = rng.normal(40, 10, n), rng.normal(size=n)
    columns = {
        "id": np.arange(n) + 1,
        "customerID": rng.choice(10**6, n, replace=False),
        "name": [f"person {j}" for j in range(n)],
        "joined": pd.date_range("2020", periods=n),
        "seen": pd.date_range("2021", periods=n).astype(str),
        "age": age,
        "income": np.where(rng.random(n) < 0.1, np.nan, income),
        "region": rng.choice(["north", "south", None], n, p=[0.5, 0.45, 0.05]),
        "town": rng.choice(["York", "york ", "Hull"], n),
        "bonus": np.where(rng.random(n) < 0.8, np.nan, rng.normal(size=n)),
        "empty": np.nan,
        "left": np.where(age + 8 * rng.normal(size=n) > 40, "yes", "no"),
    }
    return pd.DataFrame(columns)


def pasted(widget, scope):
    """Runs the code that is shown, and checks that it gives the result that is shown."""
    assert "<pre>" in widget.text.value, widget.text.value
    code = html.unescape(widget.text.value.split("<pre>")[1].split("</pre>")[0])
    before = dict(scope)
    exec(code, scope)
    assert all(scope[name] is value for name, value in before.items())
    result = scope[code.splitlines()[-1]]
    assert facts_html(result._facts(), result.coef.to_frame()) in widget.text.value
    return result


@pytest.mark.parametrize("last", ["left", "joined", "name", "empty"])
def test_explorer_opens_on_an_answer(last):
    staff = ordinary()
    staff.insert(0, "gone", 1 * (staff.left == "yes"))
    staff[last] = staff.pop(last)
    widget = sl.widgets.explorer(staff)
    result = pasted(widget, {"staff": staff})
    assert result.problem.terms == ("age", "income", "region") and "age" in result.terms
    assert (result.problem.response, result.problem.family) == ("left", "binomial")
    assert "bonus (many gaps)" in widget.text.value
    widget.controls["response"].value = "age"
    assert pasted(widget, {"staff": staff}).problem.family == "gaussian"


def test_explorer_takes_a_column_as_weights():
    table = sl.datasets.simulate(50, 2, coef=[1]).assign(count=np.arange(50) % 3 + 1)
    widget = sl.widgets.explorer(table, "y")
    widget.controls["weights"].value = "count"
    problem = pasted(widget, {"table": table}).problem
    assert (problem.terms, problem.sample_size) == (("x0", "x1"), table["count"].sum())
    widget.controls["weight_type"].value = "precision"
    assert pasted(widget, {"table": table}).problem.sample_size == 50


LABELS = {
    "dates": pd.date_range("2020", periods=3),
    "periods": pd.period_range("2020", periods=3, freq="Q"),
    "pairs": pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
    "floats": [0.5, np.nan, 2.0],
    "numbers": [2, 1, 0],
    "mixed": [True, "it's", 7],
}


@pytest.mark.parametrize("labels", LABELS)
def test_code_runs_whatever_the_labels(labels):
    table = sl.datasets.simulate(50, 2, coef=[1]).set_axis(LABELS[labels], axis=1)
    widget = sl.widgets.explorer(table)
    widget.controls["forced"].value = [widget.controls["forced"].options[1][1]]
    assert pasted(widget, {"table": table}).size == 2


@pytest.mark.parametrize("name", ["df", "problem", "result", "sl", "explored", "_mine"])
@pytest.mark.parametrize("passed", ["{}", "data={}.tail(40)"])
def test_code_runs_whatever_the_frame_is_called(name, passed, tmp_path):
    (script := tmp_path / "script.py").write_text(f"widget = explorer({passed.format(name)})")
    scope = {name: sl.datasets.simulate(50, 2, coef=[1])}
    widget = runpy.run_path(script, scope | {"explorer": sl.widgets.explorer})["widget"]
    assert pasted(widget, scope).n == (40 if "tail" in passed else 50)


FAMILIES = ["gaussian", "binomial", "poisson", "quasipoisson"]


@pytest.mark.parametrize("family", mark_lasso_families(*FAMILIES))
def test_explorer_offers_the_lasso(family):
    check_explorer_search("lasso", family)


@pytest.mark.parametrize("family", FAMILIES)
def test_explorer_offers_exhaustive_search(family):
    check_explorer_search("exhaustive", family)


def check_explorer_search(search, family):
    data = sl.datasets.simulate(80, 6, coef=[1]).assign(y=lambda d: 1 * (d.y > 0))
    widget = sl.widgets.explorer(data, family=family)
    widget.controls["search"].value = search
    result = pasted(widget, {"data": data})
    assert (result.search, result.problem.family) == (search, family) and widget.picture.value
    assert len(result.ranking) == (10 if search == "exhaustive" else 1)


def test_a_small_change_keeps_its_digits():
    widget = sl.widgets.one_more_regressor()
    widget.controls["n"].value, widget.controls["fall"].value = 10_000, 0.02
    change = 10_000 * np.log(1 - 0.0002) + 2  # In AIC*
    assert f">{change:.3g}<" in widget.text.value and ">-0<" not in widget.text.value


def test_an_interrupt_leaves_no_old_result():
    def draw(ax, x):
        if x:
            raise KeyboardInterrupt
        return "old result"

    widget = Live(draw, {"x": w.IntSlider()})
    with pytest.raises(KeyboardInterrupt):
        widget.controls["x"].value = 1
    assert "old result" not in widget.text.value and not widget.picture.value
    assert "Stopped" in widget.status.value
    assert "Stopped" in Live(draw, {"x": w.IntSlider(1)}).status.value


@pytest.mark.parametrize("reports", [True, False])
def test_an_abandoned_job_shows_nothing(reports):
    begun, release, finished = threading.Event(), threading.Event(), []

    def draw(ax, x):
        if x == 1:
            begun.set()
            release.wait(30)
            if reports:
                Progress("Slow").show(0.5)
        finished.append(x)
        return f"x is {x}"

    widget = Live(draw, {"x": w.IntSlider()})
    widget.controls["x"].set_state({"value": 1})  # As the browser does
    assert begun.wait(30)
    widget.controls["x"].value = 2
    release.set()
    for thread in threading.enumerate():
        if thread.name == "selectlit-live":
            thread.join()
    assert "x is 2" in widget.text.value and finished == ([0, 2] if reports else [0, 2, 1])


def test_a_finished_job_leaves_no_bar_in_a_notebook(monkeypatch):
    from tqdm import auto, notebook

    monkeypatch.setattr(auto, "tqdm", notebook.tqdm)
    with Progress("Searching", delay=0) as progress:
        progress.show(0.3)
    box = progress.bar.container
    assert box.comm is None and box.children[1].bar_style != "danger"


def test_explorer_offers_kfold():
    data = sl.datasets.simulate(50, 3, coef=[1])
    widget = sl.widgets.explorer(data)
    widget.controls["criterion"].value = "kfold"
    expected = sl.select(sl.Regression(data, "y"), "stepwise", sl.kfold(10))
    assert pasted(widget, {"data": data}).score == expected.score
