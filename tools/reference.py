"""The reference's entries and its index, read from the code so that they cannot go out of date."""

import ast
import inspect
import json
import re
import textwrap
from functools import reduce
from pathlib import Path
from typing import Any

import selectlit as sl

ENTRY = re.compile(r"(?m)^### `sl\.([\w.]+)`$")
API = Path(__file__).resolve().parents[1] / "nbs" / "api"


def _markdown(text: str) -> str:
    "Prose from the code. A quoted value or a LaTeX command is code, and keeps its straight quotes."
    code = r"""`[^`]*`|((?:\w+=)?"[^"`]*"|(?<!\S)\\\w+)"""
    return re.sub(code, lambda m: f"`{m[1]}`" if m[1] else m[0], text)


def _find(name: str) -> Any:
    return reduce(getattr, name.split("."), sl)


def _function(thing: Any) -> Any:
    "The function of ours that a user's call runs, if there is one."
    call = thing.__init__ if inspect.isclass(thing) else inspect.unwrap(thing)
    ours = inspect.isroutine(call) and getattr(call, "__module__", "").startswith("selectlit")
    return call if ours and inspect.getfile(call).endswith(".py") else None


def parameters(name: str) -> list[tuple[str, str]]:
    "Each parameter that a user gives, with its default as written, and its comment."
    thing = _find(name)
    if not (function := _function(thing)):
        return []
    source = textwrap.dedent(inspect.getsource(function))
    (tree,), lines = ast.parse(source).body, source.splitlines()
    assert isinstance(tree, ast.FunctionDef)
    given = tree.args
    defaults = dict(zip(given.args[::-1], given.defaults[::-1])) | dict(
        zip(given.kwonlyargs, given.kw_defaults)
    )
    stars = {given.vararg: "*", given.kwarg: "**"}
    supplied = {"self", "cls"}
    if isinstance(thing, sl.Search | sl.Criterion):
        supplied = {"space", "score", "fits", "e", "h"}  # `select` gives these.
    found = []
    for arg in filter(None, [*given.args, given.vararg, *given.kwonlyargs, given.kwarg]):
        default = defaults.get(arg)
        comment = lines[((default or arg).end_lineno or 1) - 1].partition("  # ")[2]
        text = stars.get(arg, "") + arg.arg + (f"={ast.unparse(default)}" if default else "")
        if arg.arg not in supplied:
            found.append((text, "" if comment.startswith("type:") else _markdown(comment)))
    return found


def describe(name: str) -> str:
    """The Markdown that describes a public name, such as `plots.lattice`.

    Annotations would bury the parameters, so each has only its default and the comment beside it.
    """
    thing, given = _find(name), parameters(name)
    parts = [_markdown(inspect.getdoc(thing) or "")]
    if given or (_function(thing) and not isinstance(thing, sl.Search | sl.Criterion)):
        signature = f"{name}({', '.join(text for text, _ in given)})"
        wrapped = textwrap.fill(signature, 80, subsequent_indent="    ", break_on_hyphens=False)
        parts.insert(0, f"```{{.python .signature}}\n{wrapped}\n```")
    if rows := [f"| `{text.partition('=')[0]}` | {about} |" for text, about in given]:
        parts.append("\n".join(["| parameter | meaning |", "|---|---|", *rows]))
    return "\n\n".join(parts)


def entries() -> dict[str, str]:
    "For each name that has an entry, its notebook."
    return {
        name: path.name
        for path in API.glob("*.ipynb")
        for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]
        for name in ENTRY.findall("".join(cell["source"]))
    }


def index() -> str:
    "A table of every name, with the first line of its description. The site's search reads it."
    rows = ["| name | what it is |", "|---|---|"]
    for name, page in sorted(entries().items(), key=lambda item: (item[0].lower(), item[0])):
        summary = (inspect.getdoc(_find(name)) or "").partition("\n")[0]
        rows.append(f"| [`{name}`]({page}#{name}){{.name}} | {_markdown(summary)} |")
    return "\n".join(rows)
