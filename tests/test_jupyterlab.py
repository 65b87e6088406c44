"""The book as JupyterLab shows it, in Chromium on loopback. Run with `pytest -m book`."""

import json
import os
import shutil
import subprocess
import sys
import time

import pytest
from notebooks import BOOK, title

pytestmark = pytest.mark.book

DAMAGE = {
    "raw markup: :::": '::: {.callout-tip title="Solution"}',
    "raw markup: {#eq": "$$a = b$$ {#eq-a}",
    "raw markup: @eq": "See @eq-a.",
    r"raw markup: \tag": r"$$a = b$$ \tag{1}",
    "not rendered": r"$\frac{1}{2}^^$",
    "a solution in view": "#### Solution",
}
SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},  # Cells out of sight are drawn too.
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}

# Opens a notebook, and waits until its prose is drawn and its formulas are set.
OPEN = r"""async name => {
    await jupyterapp.restored;
    jupyterapp.shell.currentWidget?.dispose();
    const panel = await jupyterapp.commands.execute("docmanager:open", {
        path: name, kernelPreference: {shouldStart: false, canStart: false},
    });
    await panel.context.ready;
    await panel.revealed;
    const prose = panel.content.widgets.filter(cell => cell.model.type === "markdown");
    const hasMath = cell => /\$[^$]+\$/.test(cell.model.sharedModel.source.replace(/`.*?`/g, ""));
    const drawn = cell => cell.isHidden
        || cell.node.querySelector(hasMath(cell) ? "mjx-container" : ".jp-RenderedMarkdown > *");
    for (let i = 0; i < 600 && !prose.every(drawn); i++) await new Promise(r => setTimeout(r, 100));
    return prose.filter(cell => !drawn(cell)).map(cell => cell.model.sharedModel.source);
}"""
INSPECT = r"""() => {
    const found = [];
    let solving = false;
    for (const cell of jupyterapp.shell.currentWidget.content.widgets) {
        const source = cell.model.sharedModel.source, inView = cell.node.checkVisibility();
        if (cell.model.type === "markdown" && source.startsWith("#")) solving = false;
        if (solving && inView) found.push(`a solution in view: ${source}`);
        if (source === "#### Solution") solving = true;
        if (/^# (Check|Code that)/.test(source) && !cell.inputHidden)
            found.push(`not folded: ${source}`);
        const prose = cell.node.querySelector(".jp-RenderedMarkdown")?.cloneNode(true);
        if (!prose || !inView) continue;
        if (prose.querySelector("mjx-merror, merror")) found.push(`not rendered: ${source}`);
        const numbers = prose.querySelectorAll("mjx-labels").length;
        if (numbers < source.split("\\tag{").length - 1) found.push(`not numbered: ${source}`);
        prose.querySelectorAll("mjx-container, code").forEach(x => x.remove());
        const raw = prose.textContent
            .match(/:::|\{[#.]\w+|@(eq|fig)|\$\$|\\[a-zA-Z]{2,}|<!--|\*\*/g);
        found.push(...(raw ?? []).map(text => `raw markup: ${text}`));
    }
    return found;
}"""


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    """A page of JupyterLab, with default settings, on a copy of the book."""
    home, folder = tmp_path_factory.mktemp("jupyter"), tmp_path_factory.mktemp("book")
    for path in BOOK:
        shutil.copy(path, folder)
    damaged = [
        {"cell_type": "markdown", "metadata": {}, "source": source}
        for source in [*DAMAGE.values(), "The answer."]
    ]
    notebook = {"cells": damaged, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}
    (folder / "damaged.ipynb").write_text(json.dumps(notebook))
    for name, settings in SETTINGS.items():
        file = home / f"lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True)
        file.write_text(json.dumps(settings))
    places = {f"JUPYTER_{kind}_DIR": str(home) for kind in ("CONFIG", "DATA", "RUNTIME")}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    options += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    command = [sys.executable, "-m", "jupyterlab", folder, *options]
    server = subprocess.Popen(command, env=os.environ | places)
    try:
        deadline = time.monotonic() + 120
        while not any(home.glob("jpserver-*-open.html")):
            assert server.poll() is None and time.monotonic() < deadline, "JupyterLab did not start"
            time.sleep(0.1)
        about = json.loads(next(home.glob("jpserver-*.json")).read_text())
        with browser.new_page(viewport={"width": 1280, "height": 1000}) as page:
            page.route(lambda url: not url.startswith(about["url"]), lambda route: route.abort())
            page.goto(f"{about['url']}lab?token={about['token']}", timeout=120_000)
            page.locator(".jp-Launcher").wait_for(timeout=120_000)
            yield page
    finally:
        server.terminate()
        server.wait()


def faults(lab, name):
    return [f"not drawn: {source}" for source in lab.evaluate(OPEN, name)] + lab.evaluate(INSPECT)


def test_the_book_shows_no_markup_and_no_solution(lab):
    found = [f"{title(path)}: {fault}" for path in BOOK for fault in faults(lab, path.name)]
    assert not found, "\n".join(found)


def test_a_solution_opens_by_keyboard(lab):
    lab.evaluate(OPEN, "03_criteria.ipynb")
    shown = lab.locator(".jp-Cell:visible")
    before = shown.count()
    lab.get_by_role("heading", name="Exercise 1").first.click()
    lab.keyboard.press("ArrowDown")
    lab.keyboard.press("ArrowRight")
    shown.nth(before).wait_for()


def test_faults_are_found(lab):
    found = faults(lab, "damaged.ipynb")
    assert [fault for fault in DAMAGE if not any(x.startswith(fault) for x in found)] == []
