"""Fixtures: a browser, and R's and NIST's results where their folder stands beside the project."""

import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import selectlit as sl
from selectlit.engine.base.background import BACKGROUND_VARIABLE
from selectlit.engine.base.compiling import KernelLoader
from selectlit.engine.exact import kernel_worker, lockstep, solver
from selectlit.engine.families.least_squares import LeastSquares

REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference"
LONG = kernel_worker.LONG
os.environ[BACKGROUND_VARIABLE] = "0"  # So that no test leaves a process behind
DATA_SETS = ["cement", "credit", "datafls", "hitters", "longley", "mtcars"]


def load_without_time_limit(loader, arguments, timer):
    """Replaces `try_load`, so that a test's result does not depend on the state of the cache."""
    if not loader.is_loaded:
        start_time = timer._now()
        loader.load(arguments)
        timer.deadline += timer._now() - start_time
    return True


@pytest.fixture(autouse=True)
def _routes_do_not_depend_on_earlier_tests(monkeypatch):
    monkeypatch.setattr(solver, "kernel_is_loaded", lambda: False)
    monkeypatch.setattr(KernelLoader, "try_load", load_without_time_limit)


@pytest.fixture
def take_route(monkeypatch):
    """Sends every least-squares search down the route of this name: numpy, kernel or general;
    cuts, which is the kernel as it is once a search has proved long;
    or lockstep or interpreted, which are the kernel's while it is being compiled."""

    def take(name):
        route = getattr(solver, name.upper(), solver.KERNEL)
        monkeypatch.setattr(LeastSquares, "route", lambda *_: route)
        if route is solver.KERNEL:
            try_load = load_without_time_limit if name in ("kernel", "cuts") else lambda *_: False
            monkeypatch.setattr(KernelLoader, "try_load", try_load)
            monkeypatch.setattr(kernel_worker, "LONG", 0 if name == "cuts" else LONG)
            monkeypatch.setattr(kernel_worker, "FEWEST", 0)
            monkeypatch.setattr(lockstep, "MOST", 0 if name == "interpreted" else 64)

    return take


class Reference:
    """One data set (`data`), and the results recorded for it (by key)."""

    def __init__(self, name):
        if not REFERENCE.is_dir():
            pytest.skip("the reference results are not in ../shared/reference")
        path = REFERENCE / f"{name}.json"
        self.name, self.results = name, json.loads(path.read_text())
        if "csv" in self.results:
            self.data = pd.read_csv(
                path.with_name(self["csv"]),
                keep_default_na=False,
                na_values=[""],
            ).astype(dict.fromkeys(self.results.get("factors", ()), "category"))

    def __getitem__(self, key):
        return self.results[key]

    @property
    def problem(self):
        return sl.Regression(self.data[self["terms"]], self.data[self["response"]])


@pytest.fixture
def reference():
    """Loads a set by name: `reference("hitters")`, `reference("nist/filip")`."""
    return Reference


@pytest.fixture(params=DATA_SETS)
def each_reference(request):
    return Reference(request.param)


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "Put chromium on the PATH, or its path in the variable CHROMIUM."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)
