"""The book keeps to the markup that both JupyterLab and the site can show."""

import ast
import json
import re

import pytest
from notebooks import BOOK, CHAPTERS, ROOT, cells, directive, title

from tools import markup

QUARTO = re.compile(r"(?m)^:::|\{#[\w-]+\}|@(?:eq|fig|sec|tbl)-")
DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef, ast.Assign, ast.AnnAssign)


def code_faults(cell, after):
    source = cell["source"]
    if directive(cell, r"(?!default_exp|export|eval)\S.*"):
        yield "a directive that JupyterLab shows and does not obey"
    folded, body = markup.FOLD.match(source), ast.parse(source).body
    if directive(cell, "exporti?") and not (folded or markup.only_imports(source)):
        yield "machinery that is not folded"
    silent = not (cell["outputs"] or folded or directive(cell, "eval: *false"))
    if silent and not all(isinstance(line, DEFINITIONS) for line in body):
        yield "a cell in view that neither shows anything nor only defines"
    figures = sum("image/png" in output.get("data", {}) for output in cell["outputs"])
    if figures != bool(markup.CAPTION.match(after)):
        yield "not one figure followed by its caption and alternative text"


def faults(path):
    found, every = [], cells(path, kind=None)
    prose = [cell["source"] for cell in every if cell["cell_type"] == "markdown"]
    tags = markup.TAG.findall("\n".join(prose))
    figures = [match[1] for match in map(markup.CAPTION.match, prose) if match]
    if markup.tidied(path) != json.loads(path.read_text(encoding="utf-8")):
        found.append(f"stale numbers or metadata: run python -m tools.markup {path.name}")
    for cell, after in zip(every, [*(cell["source"] for cell in every[1:]), ""]):
        text = cell["source"]
        if cell["cell_type"] == "code":
            found += [f"{fault}: {text[:70]!r}" for fault in code_faults(cell, after)]
            continue
        found += [f"Quarto's syntax: {raw}" for raw in QUARTO.findall(text)]
        cited = markup.EQUATION.findall(" ".join(m[0] for m in markup.EQUATIONS.finditer(text)))
        found += [f"no such equation: {n}" for n in cited if n not in tags]
        found += [f"no such figure: {n}" for n in markup.FIGURE.findall(text) if n not in figures]
        if text != markup.SOLUTION and re.search(rf"(?m)^{markup.SOLUTION}|\n### Exercise", text):
            found.append(f"a heading that needs a new cell: {text[:70]!r}")
    return found


@pytest.mark.parametrize("path", BOOK, ids=title)
def test_page_keeps_to_the_markup(path):
    assert not (found := faults(path)), "\n".join(found)


@pytest.mark.parametrize("path", CHAPTERS, ids=title)
def test_chapter_is_listed_and_has_exercises_to_set(path):
    for contents in ("_quarto.yml", "nbs/index.ipynb"):
        assert path.name in (ROOT / contents).read_text(encoding="utf-8")
    exercises = markup.EXERCISE.split("\n".join(c["source"] for c in cells(path, "markdown")))[1:]
    assert len(exercises) >= 3 and not any(markup.SOLUTION in text for text in exercises[-3:])


def test_numbers_follow_the_order_and_references_follow_the_numbers():
    before = [
        r"$$a \tag{3.new}$$ $$b \tag{3.1}$$ Equations (3.1) and (3.new), but 7 (3.1).",
        "**Figure 3.2.** As Figure 3.2.\n<!-- alt: A line. -->",
        "### Exercise 9",
    ]
    assert markup.numbered(before, "3.") == [
        r"$$a \tag{3.1}$$ $$b \tag{3.2}$$ Equations (3.2) and (3.1), but 7 (3.1).",
        "**Figure 3.1.** As Figure 3.1.\n<!-- alt: A line. -->",
        "### Exercise 1",
    ]
    with pytest.raises(ValueError, match="used twice"):
        markup.numbered([r"$$a \tag{1}$$", r"$$b \tag{1}$$"], "")


@pytest.mark.parametrize(
    "kind, source, fault",
    [
        ("markdown", "::: {.callout-tip}", "Quarto's syntax"),
        ("markdown", "See equation (4).", "no such equation"),
        ("markdown", "See Figure 4.", "no such figure"),
        ("markdown", r"$$a \tag{2}$$", "stale"),
        ("markdown", "#### Solution", "stale"),
        ("markdown", "#### Solution\nTwo.", "a heading"),
        ("code", "# Check\nassert True", "stale"),
        ("code", "assert True", "a cell in view"),
        ("code", "#| code-fold: true\na = 1", "a directive"),
        ("code", "#| export\na = 1", "machinery"),
        ("figure", "draw()", "not one figure"),
    ],
)
def test_faults_are_found(tmp_path, kind, source, fault):
    cell = {
        "cell_type": kind.replace("figure", "code"),
        "metadata": {},
        "source": source.splitlines(keepends=True),
        "outputs": [{"data": {"image/png": ""}}] * (kind == "figure"),
    }
    (path := tmp_path / "page.ipynb").write_text(json.dumps({"cells": [cell]}))
    (found,) = faults(path)
    assert found.startswith(fault)
