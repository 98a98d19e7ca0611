"""Times the gradient of a loop that fills an array, at two lengths, to show that it is linear."""

import json
import sys
from time import perf_counter
from typing import Any

from benchmarks.studies import Limit, Study, module_jobs

SHORT, LONG = 20_000, 200_000
_DECAY = 0.999

STUDY = Study(
    "fill",
    module_jobs("benchmarks.filling", [str(SHORT), str(LONG)]),
    (Limit(f"Gradient of filling {LONG:,} / {SHORT:,} entries in turn", f"{LONG} s", f"{SHORT} s", 12.0),),
)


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


if __name__ == "__main__":
    print(json.dumps({f"{sys.argv[1]} s": seconds_for(int(sys.argv[1]))}))
