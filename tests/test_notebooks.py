"""The notebooks run, and they and the package's modules correspond one to one."""

import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from notebooks import CHAPTERS, NBS, NOTEBOOKS, ROOT, cells, run, shown, target, title


def in_new_process(path):
    if "forkserver" in multiprocessing.get_all_start_methods():
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["execnb.shell", "matplotlib.pyplot", "pandas"])
    else:
        context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, mp_context=context) as pool:
        return pool.submit(run, path).result()


@pytest.mark.parametrize("path", NOTEBOOKS, ids=title)
def test_examples_hold_for_the_package(path):
    if failure := in_new_process(path):
        pytest.fail(failure, pytrace=False)


def as_script(blocks, folder):
    """What goes wrong when code is pasted into a file in an empty folder, and run."""
    (folder / "copied.py").write_text("\n\n".join(blocks), encoding="utf-8")
    command = [sys.executable, "-X", "utf8", "copied.py"]
    environment = os.environ | {"MPLBACKEND": "agg"}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
    return done.stderr.decode() or "It crashed." if done.returncode else None


@pytest.mark.book
@pytest.mark.parametrize("path", [NBS / "index.ipynb", *CHAPTERS], ids=title)
def test_code_runs_when_copied_from_the_page(path, tmp_path):
    if failure := as_script(shown(path), tmp_path):
        pytest.fail(failure, pytrace=False)


def test_copied_code_that_lacks_its_imports_is_reported(tmp_path):
    assert as_script(["import math", "math.pi"], tmp_path) is None
    assert "NameError" in as_script(["math.pi"], tmp_path)


def test_a_failing_cell_is_reported(tmp_path):
    path = tmp_path / "wrong.ipynb"
    path.write_text('{"cells": [{"cell_type": "code", "source": ["assert 1 + 1 == 3"]}]}')
    assert "AssertionError" in in_new_process(path)


@pytest.mark.parametrize("category", ["DeprecationWarning", "FutureWarning"])
def test_a_deprecated_call_in_a_cell_is_reported(category, tmp_path):
    cell = {"cell_type": "code", "source": [f"import warnings; warnings.warn('old', {category})"]}
    (path := tmp_path / "deprecated.ipynb").write_text(json.dumps({"cells": [cell]}))
    assert f"{category}('old')" in in_new_process(path)


def test_every_module_has_one_notebook():
    package = ROOT / "selectlit"
    modules = [
        ".".join(path.relative_to(package).with_suffix("").parts)
        for path in package.rglob("*.py")
        if path.name != "_modidx.py" and (path.name != "__init__.py" or path.stat().st_size)
    ]
    assert sorted(modules) == sorted(filter(None, map(target, NOTEBOOKS)))


def test_no_error_or_warning_is_stored():
    assert not [
        (title(path), cell["source"])
        for path in NOTEBOOKS
        for cell in cells(path)
        for output in cell["outputs"]
        if output["output_type"] == "error" or output.get("name") == "stderr"
    ]
