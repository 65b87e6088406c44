"""A wheel and a git URL each give a working package, away from the checkout and from nbdev."""

import os
import shutil
import subprocess
import sys
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from notebooks import ROOT
from packaging.requirements import Requirement

pytestmark = pytest.mark.skipif(os.name == "nt", reason="lends libraries by symbolic links")

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]

CHECK = """
import importlib.resources, importlib.util, sys
import selectlit as sl
assert sl.__file__.startswith(sys.prefix), sl.__file__
assert not any(importlib.util.find_spec(name) for name in ("nbdev", "fastcore", "sklearn", "tools"))
files = importlib.resources.files("selectlit")
assert files.joinpath("py.typed").is_file()
assert "Feldkircher" in files.joinpath("interface/data/NOTICE").read_text()
assert sl.datasets.growth().shape == (72, 42)
sl.plots.lattice(sl.select(sl.datasets.eight_models(), "forward", "bic"))
sl.widgets.eight_models()
"""


def call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def needed(requirements, found):
    """The installed distributions that these requirements bring in, directly or not."""
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            library = distribution(requirement.name)
            if library.name not in found:
                found[library.name] = library
                needed(library.requires or [], found)
    return found


@pytest.fixture
def python(tmp_path):
    """A new environment that holds links to the declared dependencies, and nothing else."""
    venv.create(tmp_path / "env", symlinks=True)
    site = next((tmp_path / "env").glob("lib/*/site-packages"))
    for library in needed(PROJECT["dependencies"], {}).values():
        for top in {file.parts[0] for file in library.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(Path(library.locate_file(top)))
    return tmp_path / "env/bin/python"


def install_and_run(python, source, cwd):
    call(sys.executable, "-m", "pip", "--python", python, "install", source, cwd=cwd)
    call(python, "-c", CHECK, cwd=cwd)
    printed = call(python, "-m", "selectlit", cwd=cwd)
    assert "forward" in printed and "exhaustive" in printed and "bmi" in printed


def test_wheel(python, tmp_path):
    call(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT, cwd=tmp_path)
    install_and_run(python, next(tmp_path.glob("selectlit-*.whl")), tmp_path)


@pytest.mark.skipif(not (shutil.which("git") and (ROOT / ".git").exists()), reason="needs git")
def test_git_url(python, tmp_path):
    install_and_run(python, f"git+{ROOT.as_uri()}", tmp_path)


@pytest.mark.parametrize("version, expected", [("3.14", True), ("3.15", False)])
def test_glum_is_required_only_where_it_has_wheels(version, expected):
    requirements = map(Requirement, PROJECT["optional-dependencies"]["lasso"])
    (glum,) = (requirement for requirement in requirements if requirement.name == "glum")
    assert glum.marker.evaluate({"python_version": version}) is expected
