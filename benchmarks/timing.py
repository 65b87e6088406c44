"""How a call is timed, here and in R, and how two timings are set side by side."""

import functools
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from selectlit.engine.base.arrays import Floats

Row = Sequence[str]


class Timing(NamedTuple):
    seconds: float  # NaN if the peer is not installed
    answer: Any = None
    finished: bool = True  # If not, `seconds` is the cap at which it was stopped


def timed(call: Callable[[], Any], budget: float = 1.0, least: int = 1) -> Timing:
    "The median wall time of `call`, run for `budget` seconds, but from `least` to 200 times."
    times: list[float] = []
    while len(times) < least or (sum(times) < budget and len(times) < 200):
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
    return Timing(statistics.median(times), answer)


@functools.cache
def r_version(package: str) -> str | None:
    "The installed version of an R package, if R and the package are there."
    if not shutil.which("Rscript"):
        return None
    code = f'cat(format(packageVersion("{package}")))'
    return subprocess.run(["Rscript", "-e", code], capture_output=True, text=True).stdout or None


def in_r(job: str, x: Floats, y: Floats, cap: float) -> Timing:
    "Time a job of peers.R by the same rule as `timed`. Its answer is a list of tuples of words."
    if not r_version(job.split()[0]):
        return Timing(math.nan)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data")
        path.write_bytes(x.tobytes(order="F") + y.tobytes())
        command = ["Rscript", Path(__file__).with_name("peers.R"), job, path, *x.shape]
        try:  # The extra seconds are R's to start and read the data in
            printed = subprocess.check_output(list(map(str, command)), text=True, timeout=cap + 3)
        except subprocess.TimeoutExpired:
            return Timing(cap, finished=False)
    seconds, *lines = printed.splitlines()
    return Timing(float(seconds), [tuple(line.split()) for line in lines])


def in_new_process(code: str, **environment: str) -> list[float]:
    "The numbers that `code` prints in a fresh interpreter."
    command = [sys.executable, "-c", code]
    printed = subprocess.check_output(command, text=True, env=os.environ | environment)
    return [float(word) for word in printed.split()]


def duration(seconds: float) -> str:
    "Three digits of a time, with its unit."
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def geometric_mean(values: Iterable[float]) -> float:
    return math.exp(statistics.fmean(map(math.log, values)))


def times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 10 else f"{ratio:.1f}×"


class Race(NamedTuple):
    "Our timings and a peer's on the same data, a pair for each seed."

    ours: Sequence[Timing]
    theirs: Sequence[Timing]
    same: Callable[[Any, Any], bool] = lambda ours, theirs: bool(ours == theirs)

    @property
    def ratios(self) -> list[float]:
        return [theirs.seconds / ours.seconds for ours, theirs in zip(self.ours, self.theirs)]

    @property
    def over(self) -> str:
        "Marks figures that are lower bounds, because the peer was stopped."
        return "" if all(timing.finished for timing in self.theirs) else "over "

    def cells(self) -> Row:
        "Our time, the peer's, their ratio with its range over seeds, and the answers' agreement."
        ours, theirs = (
            geometric_mean(t.seconds for t in side) for side in (self.ours, self.theirs)
        )
        if math.isnan(theirs):
            return duration(ours), "not installed", "", ""
        ratio = self.over + times(theirs / ours)
        if len(self.ours) > 1:
            ratio += f" ({times(min(self.ratios))} to {times(max(self.ratios))})"
        pairs = [(a.answer, b.answer) for a, b in zip(self.ours, self.theirs) if b.finished]
        agree = "same" if all(self.same(*pair) for pair in pairs) else "DIFFERENT"
        if self.over:
            agree = f"{agree} in the {len(pairs)} finished" if pairs else "peer stopped"
        return duration(ours), self.over + duration(theirs), ratio, agree


def peak() -> int:
    "The most memory that this process has held, in bytes. Linux only."
    status = Path("/proc/self/status").read_text()  # getrusage would count the parent's peak too
    return 1024 * int(status.split("VmHWM:")[1].split()[0])
