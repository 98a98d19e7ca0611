"""Times the gradient of a loop that fills an array, at two lengths, to show that it is linear."""

import subprocess
import sys
from dataclasses import dataclass
from statistics import median
from time import perf_counter
from typing import Any

from benchmarks.harness import Settings
from benchmarks.isolation import run_python

FILL = "fill"
SHORT, LONG = 20_000, 200_000
_DECAY = 0.999


@dataclass(frozen=True)
class FillTimes:
    """Median seconds, or the reason there are none."""

    short: float | None = None
    long: float | None = None
    reason: str = ""


def seconds_for(length: int) -> float:
    import xpgrad as xg

    def total(source: Any, count: int) -> Any:
        u = xg.xp.zeros(count)
        u[0] = source
        for k in range(1, count):
            u[k] = _DECAY * u[k - 1] + source
        return xg.xp.sum(u)

    gradient = xg.grad(total)
    gradient(1.0, 100)
    start = perf_counter()
    found = gradient(1.0, length)
    seconds = perf_counter() - start
    expected = (length - _DECAY * (1 - _DECAY**length) / (1 - _DECAY)) / (1 - _DECAY)
    if abs(found - expected) > 1e-9 * expected:
        raise ArithmeticError(f"the gradient is {found}, not {expected}")
    return seconds


def time_filling(settings: Settings) -> FillTimes:
    seconds: dict[int, list[float]] = {SHORT: [], LONG: []}
    for length in (SHORT, LONG) * settings.repeats:
        arguments = ["-m", "benchmarks.filling", str(length)]
        try:
            status, last_line = run_python(arguments, threads=settings.threads, timeout=settings.timeout)
        except subprocess.TimeoutExpired:
            return FillTimes(reason=f"Filling {length:,} entries took over {settings.timeout:g} s")
        if status != 0:
            return FillTimes(reason=f"Filling {length:,} entries failed. {last_line}")
        seconds[length].append(float(last_line))
    return FillTimes(median(seconds[SHORT]), median(seconds[LONG]))


if __name__ == "__main__":
    print(seconds_for(int(sys.argv[1])))
