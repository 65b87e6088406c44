"""Finding the notebooks, and running one against the package that it exports."""

import importlib
import json
import os
import re
import symtable
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NBS = ROOT / "nbs"
NOTEBOOKS = sorted(path for path in NBS.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
BOOK = [path for path in NOTEBOOKS if path.parent == NBS]
CHAPTERS = [path for path in BOOK if path.name[0].isdigit()]


def title(path):
    return path.relative_to(NBS).with_suffix("").as_posix()


def cells(path, kind="code"):
    found = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [c | {"source": "".join(c["source"])} for c in found if kind in (None, c["cell_type"])]


def directive(cell, pattern):
    return re.search(rf"(?m)^#\| *{pattern} *$", cell["source"])


def target(path):
    """The dotted name that a notebook exports to, below the package, or None."""
    found = (directive(cell, r"default_exp:? +(\S+)") for cell in cells(path))
    return next((match[1] for match in found if match), None)


def shown(path):
    """The blocks of code on a notebook's page, which `test_site` holds the page to."""
    bare = (
        re.sub(r"\A(#\|.*\n?)*(# (Checks?|Code that)\b.*\n)?", "", c["source"]) for c in cells(path)
    )
    return [code.strip() for code in bare if code.strip()]


def bound_by(source):
    symbols = symtable.symtable(source, "cell", "exec").get_symbols()
    return [s.get_name() for s in symbols if s.is_assigned() or s.is_imported()]


def run(path):
    """Run a notebook in this process. Returns the first failure as text, or None.

    A notebook defines its own copy of what it exports. Each exported cell is replaced
    by the package's objects of the same names, so the examples test what users import.
    """
    from execnb.shell import CaptureShell

    name = target(path)
    module = name and importlib.import_module(f"selectlit.{name}".removesuffix(".__init__"))
    os.chdir(path.parent)
    shell = CaptureShell(path)
    for category in (DeprecationWarning, PendingDeprecationWarning, FutureWarning):
        warnings.filterwarnings("error", category=category, module="selectlit|__main__")
    for cell in cells(path):
        if directive(cell, "eval: *false"):
            continue
        if module and directive(cell, "export[is]?"):
            names = set(bound_by(cell["source"])) & set(vars(module))
            shell.user_ns.update({name: vars(module)[name] for name in names})
            continue
        outputs = shell.run(cell["source"])
        if shell.exc:
            trace = [line for output in outputs for line in output.get("traceback", [])]
            return "\n".join([cell["source"], "", *trace, repr(shell.exc)])
    return None
