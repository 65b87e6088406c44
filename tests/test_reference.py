"""Every public name has a description and an executed example in the reference."""

import pytest
from notebooks import NBS, cells, directive

import selectlit as sl
from tools.reference import ENTRY, describe, parameters

PUBLIC = {*sl.__all__, "SubsetRegressor", "SubsetClassifier"} - {"datasets", "plots", "widgets"} | {
    f"{module}.{name}"
    for module in ("datasets", "plots", "widgets")
    for name in getattr(sl, module).__all__
}


def examples():
    """For each name that has a heading, the code cells between it and the next prose."""
    found, current = {}, []
    for path in sorted(NBS.glob("api/*.ipynb")):
        for cell in cells(path, kind=None):
            if cell["cell_type"] == "markdown":
                names = ENTRY.findall(cell["source"])
                current = found.setdefault(names[-1], []) if names else []
            else:
                current.append(cell)
    return found


EXAMPLES = examples()


@pytest.mark.parametrize("name", sorted(PUBLIC | set(EXAMPLES)))
def test_name_has_a_description_and_an_example(name):
    assert name in EXAMPLES, f"Add the heading ### `sl.{name}` and an example to nbs/api."
    assert describe(name).split("```")[-1].split("|")[0].strip(), f"{name} has no docstring."
    used = f"sl.{name}" if name in PUBLIC else "." + name.split(".")[-1]
    assert any(
        used in cell["source"] and cell["outputs"] and not directive(cell, "eval: *false")
        for cell in EXAMPLES[name]
    )


def test_description_comes_from_the_code():
    assert "| `noise` | Standard deviation of the error |" in describe("datasets.simulate")
    assert describe("bic") == sl.bic.__doc__


@pytest.mark.parametrize("name", sorted(EXAMPLES))
def test_every_argument_is_described(name):
    assert [text for text, about in parameters(name) if not about] == []


def test_quoted_values_are_code_and_what_select_supplies_is_no_argument():
    assert '`"gaussian"`' in describe("Regression")
    assert parameters("forward") == parameters("press") == []
    assert [text for text, _ in parameters("greedy")] == ["score", "model", "*kinds"]
