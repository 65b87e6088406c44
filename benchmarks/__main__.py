"""Run the benchmarks and print their tables as Markdown: `python -m benchmarks [TABLE ...]`."""

import os

# One thread on both sides. This must come before NumPy is imported, and R inherits it.
os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")

import argparse
import platform
import sys
from importlib import metadata

from benchmarks import (
    alone,
    averaging,
    cold_start,
    dependence,
    features,
    folds,
    hard,
    interfaces,
    likelihood,
    panels,
    races,
    shrinkage,
)
from benchmarks.timing import r_version
from selectlit.interface.precompile import get_kernel_calls

TABLES = {
    "exact": races.exact_search,
    "other": races.other_jobs,
    "likelihood": likelihood.likelihoods,
    "averaging": averaging.enumeration,
    "panels": panels.panels_and_intervals,
    "dependence": dependence.time_adjustment,
    "lasso": shrinkage.lasso_search,
    "hard": alone.hard_problems,
    "real": hard.real_data,
    "folds": folds.cross_validated,
    "threads": alone.threads,
    "first": cold_start.time_first_calls,
    "second": cold_start.time_two_scripts,
    "cold-limits": cold_start.time_cold_limits,
    "compile": cold_start.time_compilation,
    "memory": alone.memory,
    "interfaces": interfaces.every_interface,
    "features": features.every_feature,
}


def versions() -> str:
    installed = {dist.name: dist.version for dist in metadata.distributions()}
    found = {name: installed.get(name) for name in ("numpy", "numba", "pandas", "scikit-learn")}
    found |= {"R": r_version("stats")} | {
        p: r_version(p) for p in ("lmSubsets", "leaps", "BAS", "BranchGLM")
    }
    listed = ", ".join(f"{name} {version or 'not installed'}" for name, version in found.items())
    machine = f"{platform.machine()}, {os.cpu_count()} cores"
    return f"{machine}. Python {platform.python_version()}, {listed}."


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)}; by default all")
    parser.add_argument("--cap", type=float, default=120, help="seconds before R is stopped")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"no such table: {', '.join(unknown)}")
    print(versions())
    for loader, arguments in get_kernel_calls().values():  # The table "compile" times this
        loader.load(arguments)
    failed = False
    for table in (TABLES[name] for name in options.tables or TABLES):
        print(f"\n## {table.__doc__}\n")
        for number, row in enumerate(table(options.cap)):
            print(f"| {' | '.join(row)} |" + f"\n{'|---' * len(row)}|" * (number == 0), flush=True)
            failed |= any(cell.startswith("DIFFERENT") for cell in row)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
