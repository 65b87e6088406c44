"""The book's markup, which JupyterLab shows as it stands. CONTRIBUTING.md describes it.

`python -m tools.markup NOTEBOOK...` numbers equations, figures and exercises in order, updates the
references to them, and stores the metadata by which JupyterLab folds code and hides solutions.
"""

import ast
import json
import re
import sys
from pathlib import Path
from typing import Any

LABEL = r"(\d[\w.-]*\w|\d)"  # Such as 3.1, or 3.new for one that has no number yet
TAG = re.compile(rf"\\tag\{{{LABEL}\}}")
EQUATION = re.compile(rf"(?<![\w\]])\({LABEL}\)")
EQUATIONS = re.compile(rf"[Ee]quations?\s+\({LABEL}\)(?:(?:,|\s+and|\s+to|\s+or)\s+\({LABEL}\))*")
CAPTION = re.compile(rf"\A\*\*Figure {LABEL}\.\*\* (.+?)\s*<!-- alt: (.+?) -->\Z", re.S)
FIGURE = re.compile(rf"(?<=Figure\s){LABEL}")
EXERCISE = re.compile(r"(?m)^### Exercise \w+")
SOLUTION = "#### Solution"
FOLD = re.compile(r"\A(?:#\|.*\n)*# ((?:Checks?|Code that)\b.*)\n")


def only_imports(source: str) -> bool:
    lines = ast.parse(re.sub(r"(?m)^[%!]", "#", source)).body
    return bool(lines) and all(isinstance(line, ast.Import | ast.ImportFrom) for line in lines)


def metadata(kind: str, source: str) -> dict[str, Any]:
    "What JupyterLab must be told about a cell."
    if kind == "markdown":
        return {"jp-MarkdownHeadingCollapsed": True} if source == SOLUTION else {}
    folded = FOLD.match(source) or re.match(r"#\| (hide|default_exp)\b", source)
    return {"jupyter": {"source_hidden": True}} if folded else {}


def numbered(prose: list[str], prefix: str) -> list[str]:
    "A notebook's Markdown cells, numbered in order. `prefix` is the chapter's, such as '3.'."

    def renamer(labels: list[str]) -> Any:
        if len(set(labels)) < len(labels):
            raise ValueError(f"A number is used twice in {labels}. Call a new one {prefix}new.")
        new = {label: f"{prefix}{i}" for i, label in enumerate(labels, 1)}
        return lambda match: match[0].replace(match[1], new.get(match[1], match[1]))

    equation = renamer([label for text in prose for label in TAG.findall(text)])
    figure = renamer([match[1] for match in map(CAPTION.match, prose) if match])
    exercises = iter(range(1, sys.maxsize))

    def renumber(text: str) -> str:
        text = EQUATIONS.sub(lambda match: EQUATION.sub(equation, match[0]), text)
        text = FIGURE.sub(figure, TAG.sub(equation, text))
        return EXERCISE.sub(lambda _: f"### Exercise {next(exercises)}", text)

    return [renumber(text) for text in prose]


def tidied(path: Path) -> dict[str, Any]:
    "The notebook, with its numbers and its metadata as they should be."
    notebook: dict[str, Any] = json.loads(path.read_text(encoding="utf-8"))
    prose = [cell for cell in notebook["cells"] if cell["cell_type"] == "markdown"]
    prefix = f"{int(path.name[:2])}." if path.name[:2].isdigit() else ""
    for cell, text in zip(prose, numbered(["".join(cell["source"]) for cell in prose], prefix)):
        cell["source"] = text.splitlines(keepends=True)
    for cell in notebook["cells"]:
        cell["metadata"] = metadata(cell["cell_type"], "".join(cell["source"]))
    return notebook


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        text = json.dumps(tidied(path), indent=1, sort_keys=True, ensure_ascii=False)
        path.write_text(text + "\n", encoding="utf-8")
