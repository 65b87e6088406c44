"""From notebooks to pages: what this site does differently from nbdev's defaults.

`pyproject.toml` names `Page` under `doc_procs`, and switches off the steps that it replaces.
nbdev can import this file because an editable install puts the top folder on the path.
"""

import base64
import json
import re
from pathlib import Path
from typing import Any

from fastcore.nbio import mk_cell  # type: ignore[import-untyped]

from tools import markup, reference

OFFER = """<details class="run"><summary>Run this page</summary>
<p>In a clone of the repository, with Python 3.14 or later:</p>
<pre><code>pip install ".[book]"\njupyter lab nbs/{path}</code></pre>
<p>Or <a download="{name}" href="data:application/x-ipynb+json;base64,{data}">download its
notebook</a>, which runs wherever the package is so installed.</p></details>"""


def _raw(html: str) -> str:
    fence = "```" + max(re.findall("`+", html), key=len, default="")
    return f"{fence}{{=html}}\n{html}\n{fence}\n"


def _offer(path: Path) -> str:
    "How to run a page. Its notebook travels inside the link, without outputs, and so is small."
    notebook = json.loads(path.read_text(encoding="utf-8"))
    for cell in notebook["cells"]:
        cell.get("outputs", []).clear()
    data = base64.b64encode(json.dumps(notebook).encode()).decode()
    place = path.resolve().as_posix().rpartition("/nbs/")[2]
    return _raw(OFFER.format(path=place, name=path.name, data=data))


def _embed_html(output: dict[str, Any]) -> None:
    "Wrap HTML in Markdown. For bare HTML, Quarto loads require.js from afar, which disables KaTeX."
    data = output.get("data", {})
    if "text/html" in data:
        output["data"] = {"text/markdown": _raw("".join(data["text/html"]))}


def _set(cell: Any, **options: Any) -> None:
    "Give a code cell Quarto's options."
    lines = (
        f"#| {k.replace('_', '-')}: {json.dumps(v, ensure_ascii=False)}\n"
        for k, v in options.items()
    )
    cell.source = "".join(lines) + cell.source


def _anchor(kind: str, number: str) -> str:
    return f"{kind}-{number.replace('.', '-')}"


def _prose(text: str, figures: set[str]) -> str:
    "Link the references to equations and figures, and fill in the reference."

    def equation(match: re.Match[str]) -> str:
        tag = markup.TAG.search(match[0])
        return f"[]{{#{_anchor('equation', tag[1])}}}{match[0]}" if tag else match[0]

    def link(kind: str) -> Any:
        return lambda match: f"[{match[0]}](#{_anchor(kind, match[1])})"

    text = re.sub(r"(?s)\$\$.+?\$\$", equation, text)
    text = markup.EQUATIONS.sub(lambda m: markup.EQUATION.sub(link("equation"), m[0]), text)
    text = markup.FIGURE.sub(lambda m: link("figure")(m) if m[1] in figures else m[0], text)
    text = markup.EXERCISE.sub(r"\g<0> {.unlisted .exercise}", text)
    text = re.sub("<!-- index of names -->", lambda _: reference.index(), text)
    return reference.ENTRY.sub(
        lambda m: f"### {m[1]} {{#{m[1]}}}\n\n{reference.describe(m[1])}\n", text
    )


class Page:
    """An nbdev processor, which turns the markup of `tools.markup` into Quarto's.

    nbdev hides exported code, but these notebooks explain theirs, and a page's code must run when
    it is copied. So code is at most folded.
    """

    def __init__(self, nb: Any) -> None:
        self.nb = nb

    def __call__(self, cell: Any) -> None:
        for output in cell.get("outputs", []):
            _embed_html(output)
        if cell.cell_type != "code":
            return
        if "default_exp" in cell.directives_ and not cell.source.strip():
            del cell["source"]
        elif fold := markup.FOLD.match(cell.source):
            cell.source = cell.source.replace(f"# {fold[1]}\n", "", 1)
            _set(cell, code_fold=True, code_summary=fold[1])
        elif "hide" in cell.directives_:
            _set(cell, code_fold=True, code_summary="Code that the examples use")

    def end(self) -> None:
        given = [cell for cell in self.nb.cells if cell.get("source") is not None]
        figures = {match[1] for cell in given if (match := markup.CAPTION.match(cell.source))}
        close = _raw("</details>")
        cells: list[Any] = []
        solving = False
        for cell in given:
            cell.metadata = {}
            if cell.cell_type != "markdown":
                pass
            elif caption := markup.CAPTION.match(cell.source):
                number, text, alt = (" ".join(part.split()) for part in caption.groups())
                text = f"**Figure {number}.** {_prose(text, figures)}"
                _set(cells[-1], label=_anchor("figure", number), fig_cap=text, fig_alt=alt)
                continue
            elif cell.source == markup.SOLUTION:
                cell.source = _raw('<details class="solution"><summary>Solution</summary>')
                solving = True
            else:
                if solving and cell.source.startswith("#"):
                    cells.append(mk_cell(close, "markdown"))
                    solving = False
                cell.source = _prose(cell.source, figures)
            cells.append(cell)
        if solving:
            cells.append(mk_cell(close, "markdown"))
        cells.insert(1, mk_cell(_offer(Path(self.nb.path_)), "markdown"))
        self.nb.cells = cells
