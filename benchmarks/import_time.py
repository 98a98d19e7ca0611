"""Times ``import xpgrad`` beside ``import numpy``."""

import subprocess
from dataclasses import dataclass
from statistics import median

from benchmarks.harness import Settings
from benchmarks.isolation import run_python

ROUNDS = 11
# Interpreter start-up is left out: it would pull the ratio towards 1.
_SCRIPT = "from time import perf_counter as now; start = now(); import {}; print(now() - start)"


@dataclass(frozen=True)
class ImportTimes:
    """Median seconds, or the reason there are none."""

    xpgrad: float | None = None
    numpy: float | None = None
    reason: str = ""


def time_imports(settings: Settings) -> ImportTimes:
    seconds: dict[str, list[float]] = {"xpgrad": [], "numpy": []}
    for _ in range(1 + ROUNDS):
        for library, samples in seconds.items():
            arguments = ["-c", _SCRIPT.format(library)]
            try:
                status, last_line = run_python(arguments, threads=settings.threads, timeout=settings.timeout)
            except subprocess.TimeoutExpired:
                return ImportTimes(reason=f"import {library} took over {settings.timeout:g} s")
            if status != 0:
                return ImportTimes(reason=f"import {library} failed. {last_line}")
            samples.append(float(last_line))
    # The first round only fills the bytecode cache.
    return ImportTimes(median(seconds["xpgrad"][1:]), median(seconds["numpy"][1:]))
