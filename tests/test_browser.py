"""Every widget, driven in Chromium against Voila on loopback. Run with `pytest -m book`."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import pytest
from notebooks import ROOT

import selectlit as sl
from benchmarks.cold_start import wait_for_background
from selectlit.engine.base.background import BACKGROUND_VARIABLE

pytestmark = pytest.mark.book

CALLS = {
    "eight_models": "",
    "one_more_regressor": "",
    "structural_break": "",
    "confounder": "",
    "explorer": "sl.datasets.penguins(), 'body_mass_g'",
}
SOURCES = {name: f"sl.widgets.{name}({arguments})" for name, arguments in CALLS.items()}
SOURCES["cold_start_and_interrupts"] = """
import os
print("kernel", os.getpid())
noise = sl.datasets.simulate(n=200, p=120, coef=())  # No exhaustive search of this will end
sl.widgets.explorer(noise, time_limit=600)
"""


def notebook(source):
    cell = {"cell_type": "code", "id": "a", "metadata": {}, "outputs": [], "execution_count": None}
    kernel = {"name": "python3", "display_name": "python3", "language": "python"}
    return {
        "cells": [cell | {"source": source}],
        "metadata": {"kernelspec": kernel},
        "nbformat": 4,
        "nbformat_minor": 5,
    }


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="module")
def voila(tmp_path_factory):
    """The address of a server that has a notebook for each widget, and nothing compiled."""
    folder = tmp_path_factory.mktemp("widgets")
    for name, call in SOURCES.items():
        source = f"import selectlit as sl\n{call}"
        (folder / f"{name}.ipynb").write_text(json.dumps(notebook(source)))
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    options = ["--no-browser", "--Voila.ip=127.0.0.1", f"--port={port}"]
    environment = os.environ | {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": str(folder / "cache")}
    environment[BACKGROUND_VARIABLE] = "1"  # As for a user: the search can stop during compilation
    server = subprocess.Popen([sys.executable, "-m", "voila", folder, *options], env=environment)
    try:
        deadline = time.monotonic() + 60
        while not listening(port):
            assert server.poll() is None and time.monotonic() < deadline, "Voila did not start"
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait()
        wait_for_background(folder / "cache", cancel=True)


class Widget:
    def __init__(self, page):
        self.page, self.picture = page, page.locator(".selectlit-live img")
        self.text = page.locator(".selectlit-live .widget-html-content")

    def button(self, name):
        return self.page.get_by_role("button", name=name)

    def control(self, label):
        caption = self.page.locator("label").get_by_text(label, exact=True)
        return self.page.locator(".widget-inline-hbox").filter(has=caption)

    def slide(self, label, key="ArrowRight"):
        self.control(label).locator(".noUi-handle").press(key)

    def pick(self, label, option):
        self.control(label).locator("select").select_option(label=option)

    def type(self, label, text):
        self.control(label).locator("input").fill(text)
        self.page.keyboard.press("Enter")

    def says(self, words):
        self.text.get_by_text(words).first.wait_for()

    @contextmanager
    def redrawn(self):
        """Fails unless both the picture and the text change."""
        from playwright.sync_api import expect

        picture, text = self.picture.screenshot(), self.text.text_content()
        source = self.picture.get_attribute("src")
        yield
        expect(self.text).not_to_have_text(text, timeout=30_000)
        expect(self.picture).not_to_have_attribute("src", source, timeout=30_000)
        self.page.locator(".selectlit-working").wait_for(state="detached")
        self.picture.evaluate("image => image.decode()")
        assert self.picture.screenshot() != picture


@pytest.fixture
def widget(request, browser, voila):
    """The widget that the test is named after, in a page that can reach only its server."""
    page = browser.new_page(viewport={"width": 1000, "height": 1100})
    page.route(lambda url: not url.startswith((voila, "blob:")), lambda route: route.abort())
    page.goto(f"{voila}/voila/render/{request.node.name.removeprefix('test_')}.ipynb")
    opened = Widget(page)
    opened.picture.wait_for(timeout=90_000)
    yield opened
    page.close()


def test_every_widget_is_driven():
    assert set(sl.widgets.__all__) == set(CALLS)
    assert all(f"test_{name}" in globals() for name in CALLS)


def test_eight_models(widget):
    with widget.redrawn():
        widget.slide("step")
    widget.says("C is the best along its path")
    with widget.redrawn():
        widget.pick("search", "backward")
    widget.says("A + B is the best along its path")
    widget.pick("search", "forward")
    widget.pick("criterion", "adj_r2")
    handle = widget.control("step").locator(".noUi-handle")
    widget.control("step").locator('[aria-valuemax="3.0"]').wait_for()
    for _ in range(2):
        with widget.redrawn():
            widget.slide("step")
    widget.says("It stops")
    assert handle.get_attribute("aria-valuenow") == "3.0"
    with widget.redrawn():  # The path under BIC* has one step, so the slider's value is clamped
        widget.pick("criterion", "bic")
    widget.says("C is the best along its path")
    assert handle.get_attribute("aria-valuenow") == "1.0"
    with widget.redrawn():
        widget.pick("search", "backward")
    with widget.redrawn():
        widget.type("A+B+C", "40")
    widget.says("A + B + C is the best")
    widget.type("A+B+C", "61")
    widget.says("Adding a term cannot raise the SSE")
    widget.type("n", "4")
    widget.says("n must be at least 5")


def test_one_more_regressor(widget):
    widget.says("F = 3.273")
    with widget.redrawn():
        widget.slide("n")
    widget.says("F = 4.182")  # (5 / 1) / (55 / 46)
    for label in ["k", "q", "fall in SSE"]:
        with widget.redrawn():
            widget.slide(label)


def test_structural_break(widget):
    for label in ["break", "% held out"]:
        with widget.redrawn():
            widget.slide(label)
    widget.says("The last 24 are held out")
    widget.control("% held out").locator(".widget-readout").fill("25%")
    widget.page.keyboard.press("Enter")
    widget.says("The last 20 are held out")


def test_confounder(widget):
    widget.says("double selection")
    for label in ["γ: x on d", "n"]:
        with widget.redrawn():
            widget.slide(label)
    for _ in range(10):  # Faster than it draws
        widget.slide("β: x on y")
    widget.says("500 rows, in which d = 0.95 x + 0.4 v, and y = 0.5 d + 0.75 x")


def test_explorer(widget):
    with widget.redrawn():
        widget.pick("forced", "island")
    widget.says("include=['island']")
    with widget.redrawn():
        widget.pick("search", "exhaustive")
    widget.says("best of all eligible models")
    widget.text.locator("pre").click()
    assert "sl.select(problem" in widget.page.evaluate("getSelection().toString()")
    widget.pick("response", "island")
    widget.says("cannot be a forced term")
    assert widget.picture.is_hidden()


def test_cold_start_and_interrupts(widget):
    page, stopped = widget.page, widget.page.get_by_text("Stopped.")
    kernel = int(page.get_by_text("kernel ").first.text_content().split()[1])

    def is_searching():
        page.get_by_text("Searching:").wait_for()
        widget.button("Stop").wait_for()
        widget.picture.wait_for(state="hidden")
        assert widget.text.is_hidden()

    widget.pick("criterion", "aic")
    widget.pick("search", "exhaustive")
    is_searching()
    widget.button("Stop").click()
    stopped.wait_for()
    assert widget.picture.is_hidden() and "Chosen" not in widget.text.text_content()

    widget.button("Run again").click()
    is_searching()
    os.kill(kernel, signal.SIGINT)
    stopped.wait_for()
    assert widget.picture.is_hidden() and "Chosen" not in widget.text.text_content()

    for criterion in ["aicc", "hq", "bic"]:  # Each would take ten minutes, if they queued
        widget.pick("criterion", criterion)
        is_searching()
    widget.pick("max size", "2")
    widget.says("search='exhaustive', criterion='bic', max_size=2")
    widget.says("best of all eligible models")
    assert widget.picture.is_visible()
