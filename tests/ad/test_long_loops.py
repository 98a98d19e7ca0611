"""The tape of a Python loop grows in proportion to its steps."""

import tracemalloc

import xpgrad as xg
from tests.helpers import assert_close


def test_memory_is_linear_in_the_steps():
    def power(x, steps):
        for _ in range(steps):
            x = x * 1.00001
        return x

    gradient, peaks = xg.grad(power), []
    gradient(1.0, 1)
    for steps in 10_000, 100_000:
        tracemalloc.start()
        try:
            assert_close(gradient(1.0, steps), 1.00001**steps)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 12 * peaks[0] and peaks[1] < 500 * 100_000
