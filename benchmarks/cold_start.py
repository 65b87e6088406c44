"""New processes on an empty kernel cache. Each table waits for its background process to end."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.timing import Row, duration, in_new_process
from selectlit.engine.base.background import BACKGROUND_VARIABLE, is_running

SCRIPT = """
import time
start_time = time.perf_counter()
import selectlit as sl
from benchmarks import cases
from selectlit.engine.exact.solver import kernel_is_loaded
import_seconds = time.perf_counter() - start_time
{setup}
start_time = time.perf_counter()
result = {call}
print(import_seconds, time.perf_counter() - start_time, int({flag}))
"""


def run_script(cache: str, setup: str, call: str, flag: str = "0") -> list[float]:
    "Return the seconds of the imports and of `call`, and the value of `flag`, in a new process."
    source = SCRIPT.format(setup=setup, call=call, flag=flag)
    return in_new_process(source, NUMBA_CACHE_DIR=cache, **{BACKGROUND_VARIABLE: "1"})


def wait_for_background(cache: str, cancel: bool = False) -> None:
    "Wait until the background process has ended. With `cancel`, its queued jobs are deleted."
    for directory in Path(cache).glob("selectlit-*"):
        for path in directory.glob("*.job") if cancel else ():
            path.unlink(missing_ok=True)
        while any(directory.glob("*.job")) or is_running(directory):
            time.sleep(0.2)


@contextmanager
def create_empty_cache() -> Iterator[str]:
    "Yield a temporary value for `NUMBA_CACHE_DIR`."
    with tempfile.TemporaryDirectory() as cache:
        try:
            yield cache
        finally:
            wait_for_background(cache, cancel=True)


def time_first_calls(cap: float) -> Iterator[Row]:
    "The first answer in a new process"
    yield "job", "imports", "after a fresh install", "in later processes"
    search = "sl.select(sl.Regression(x, y), 'exhaustive', {!r})".format
    for name, column_count, call in [
        ("exact BIC, 20 terms", 20, search("bic")),
        ("posterior, 20 terms", 20, "sl.posterior(sl.Regression(x, y))"),
        ("exact PRESS, 20 terms", 20, search("press")),
        ("exact BIC, 40 terms", 40, search("bic")),
        ("posterior by MCMC, 40 terms", 40, "sl.posterior(sl.Regression(x, y))"),
    ]:
        setup = f"x, y = cases.correlated(0, p={column_count})"
        with create_empty_cache() as cache:
            first = run_script(cache, setup, call)
            wait_for_background(cache)
            later = run_script(cache, setup, call)
        yield name, duration(later[0]), duration(first[1]), duration(later[1])


def time_two_scripts(cap: float) -> Iterator[Row]:
    "The README's example on an empty cache, and scripts a minute later"
    yield "script", "process", "exact search", "compiled kernel"
    growth = "problem = sl.Regression.from_formula('y ~ .', sl.datasets.growth())"
    diabetes = "problem = sl.Regression(*cases.diabetes(0))"
    call = "sl.select(problem, sl.exhaustive, sl.bic)"
    with create_empty_cache() as cache:
        for name, setup, delay_seconds in [
            ("growth, 41 terms, on an empty cache", growth, 0),
            ("the same, a minute later", growth, 60),
            ("diabetes, 64 terms, straight after", diabetes, 0),
        ]:
            time.sleep(delay_seconds)
            start_time = time.perf_counter()
            _, seconds, is_loaded = run_script(cache, setup, call, "kernel_is_loaded()")
            process_seconds = time.perf_counter() - start_time
            yield name, duration(process_seconds), duration(seconds), "yes" if is_loaded else "no"


def time_cold_limits(cap: float) -> Iterator[Row]:
    "Time limits on an empty cache"
    yield "job", "limit", "time", "finished"
    linear = "problem = sl.Regression(*cases.correlated(0, n={}, p={}))".format
    logistic = (
        "x, y = cases.correlated(0, n=1000, p=40)\n"
        "problem = sl.Regression(x, y > 0, family='binomial')"
    )
    search = "sl.select(problem, 'exhaustive', {}, time_limit=time_limit)".format
    sampling = "sl.posterior(problem, time_limit=time_limit)"
    for name, setup, call, time_limit in [
        ("AIC, 150 × 60", linear(150, 60), search("sl.aic"), 1),
        ("AIC, 150 × 90", linear(150, 90), search("sl.aic"), 3),
        ("BIC, 600 × 400", linear(600, 400), search("sl.bic"), 1),
        ("10-fold error, 150 × 50", linear(150, 50), search("sl.kfold(10)"), 1),
        ("logistic AIC, 1,000 × 40", logistic, search("sl.aic"), 1),
        ("MCMC, 150 × 60", linear(150, 60), sampling, 1),
    ]:
        flag = "not result.cut_short" if call == sampling else "result.proven"
        with create_empty_cache() as cache:
            _, seconds, done = run_script(cache, f"{setup}\n{time_limit = }", call, flag)
        yield name, duration(time_limit), duration(seconds), "yes" if done else "no"


def time_compilation(cap: float) -> Iterator[Row]:
    "Compiling each kernel, by `python -m selectlit compile`"
    yield "kernel", "time"
    command = [sys.executable, "-m", "selectlit", "compile"]
    with create_empty_cache() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        output = subprocess.check_output(command, text=True, env=environment)
    for line in output.splitlines()[1:]:
        yield line.split(": compiled in ")
