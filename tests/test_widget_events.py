"""Every widget finishes its job after state changes as a browser sends them."""

import html
import threading

import ipywidgets as w
import numpy as np
import pytest

import selectlit as sl
from selectlit.engine.base.progress import Progress
from selectlit.interface.live import Live

TIMEOUT = 120


def send_value(control, value):
    """Sets `value` by the message that a browser would send."""
    if isinstance(control, w.SelectMultiple):
        control.set_state({"index": [get_values(control).index(item) for item in value]})
    elif hasattr(control, "options"):
        control.set_state({"index": get_values(control).index(value)})
    else:
        to_json = control.trait_metadata("value", "to_json", lambda value, _: value)
        control.set_state({"value": to_json(value, control)})


def get_values(control):
    return [option[1] if isinstance(option, tuple) else option for option in control.options]


def join_workers():
    while workers := [t for t in threading.enumerate() if t.name == "selectlit-live"]:
        workers[0].join(TIMEOUT)
        assert not workers[0].is_alive()


def change_controls(widget, **values):
    """Sends each of `values`, and asserts that its job finishes."""
    for name, value in values.items():
        send_value(widget.controls[name], value)
        join_workers()
        assert widget.status.value == ""


def sample_value(control, rng):
    if isinstance(control, w.SelectMultiple):
        return [value for value in get_values(control) if rng.random() < 0.5]
    if hasattr(control, "options"):
        return get_values(control)[rng.integers(len(control.options))]
    if hasattr(control, "max"):
        return (control.min, control.max)[int(control.value == control.min)]
    return control.value + int(rng.choice([-2, 2]))


@pytest.mark.parametrize("name", sl.widgets.__all__)
def test_the_last_state_is_drawn_after_a_burst_of_changes(name):
    arguments = [sl.datasets.simulate(50, 3, coef=[1])] if name == "explorer" else []
    widget, rng = getattr(sl.widgets, name)(*arguments), np.random.default_rng(0)
    for _ in range(3):
        for control_name in rng.permutation(list(widget.controls)):
            control = widget.controls[control_name]
            value = sample_value(control, rng)
            send_value(control, "stepwise" if value == "lasso" else value)  # It may need glum
        join_workers()
        assert widget.status.value == ""
        displayed = widget.text.value, widget.picture.value
        widget._begin(threaded=False)
        assert displayed == (widget.text.value, widget.picture.value)


@pytest.mark.parametrize(
    "change",
    [
        {"criterion": "bic"},
        {"search": "backward"},
        {"search": "exhaustive"},
        {"n": 5},
    ],
)
def test_a_shorter_path_clamps_the_step_and_finishes(change):
    widget = sl.widgets.eight_models()
    change_controls(widget, criterion="adj_r2", moves=3)
    step = widget.controls["moves"]
    assert step.value == 3
    change_controls(widget, **change)
    assert step.value == step.max < 3
    assert "It stops" in widget.text.value and widget.picture.value


def test_a_control_set_inside_draw_does_not_hang():
    slider = w.IntSlider()

    def draw(ax, x):
        slider.value = min(x, 5)
        Progress("Drawing").show(0.5)
        return f"x is {x}"

    change_controls(widget := Live(draw, {"x": slider}), x=9)
    assert "x is 5" in widget.text.value


def test_a_widget_linked_to_an_updated_control_finishes():
    follower = sl.widgets.eight_models()
    widget = sl.widgets.eight_models()
    change_controls(widget, criterion="adj_r2", moves=3)
    widget.controls["moves"].observe(
        lambda change: setattr(follower.controls["moves"], "value", change.new), "value"
    )
    change_controls(widget, criterion="bic")
    assert follower.status.value == "" and "C is the best" in follower.text.value


def test_a_superseded_job_does_not_update_controls():
    started, release = threading.Event(), threading.Event()

    def draw(ax, x):
        if x == 1:
            started.set()
            release.wait(TIMEOUT)
        return f"x is {x}", {"x": {"max": 10 + x}}

    widget = Live(draw, {"x": (slider := w.IntSlider())})
    send_value(slider, 1)
    assert started.wait(TIMEOUT)
    slider.value = 2
    release.set()
    join_workers()
    assert slider.max == 12 and "x is 2" in widget.text.value


def test_a_job_that_raises_a_base_exception_is_stopped():
    def draw(ax, x):
        if x:
            raise SystemExit
        return "x is 0"

    widget = Live(draw, {"x": w.IntSlider()})
    with pytest.raises(SystemExit):
        widget.controls["x"].value = 1
    assert "Stopped" in widget.status.value


def test_the_lattice_names_the_box_and_reports_a_perfect_fit():
    widget = sl.widgets.eight_models()
    change_controls(widget, none=-1)
    assert "box 'none' must be at least 0, not -1" in html.unescape(widget.text.value)
    change_controls(widget, none=100, search="exhaustive", moves=1)
    assert "fits perfectly" not in widget.text.value
    change_controls(widget, **{"A+B+C": 0})
    assert "fits perfectly" in widget.text.value


def test_the_explorer_names_its_own_remedy():
    data = sl.datasets.simulate(50, 2, coef=[1]).assign(sparse=[1, 2, 4] + [np.nan] * 47)
    widget = sl.widgets.explorer(data, "y")
    change_controls(widget, candidates=["x0", "sparse"])
    assert "sparse" in widget.text.value and "Unmark these columns" in widget.text.value
    assert "data.drop" not in widget.text.value


@pytest.mark.parametrize("time_limit, expected", [(0, True), (None, False)])
def test_the_explorer_reports_a_time_limit(time_limit, expected):
    widget = sl.widgets.explorer(sl.datasets.simulate(50, 4), time_limit=time_limit)
    assert ("another run or machine" in widget.text.value) is expected
