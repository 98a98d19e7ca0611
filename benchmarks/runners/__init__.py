"""The libraries under test.

A runner is a module with ``OPS``, the operations that the array API standard lacks, and
``prepare(workload, threads) -> Step``, which places the data and must not run or compile the loss.
Only the worker process imports a runner.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.workloads import Array


@dataclass(frozen=True)
class Step:
    call: Callable[[], tuple[Array, Sequence[Array]]]  # returns once the value and gradients are ready
    to_numpy: Callable[[Array], NDArray[Any]] = np.asarray
    audit: Callable[[], None] = lambda: None  # raises if the calls so far did not run as advertised


@dataclass(frozen=True)
class Runner:
    name: str
    module: str
    library: str


RUNNERS = {
    runner.name: runner
    for runner in (
        Runner("xpgrad", "benchmarks.runners.xpgrad_eager", "xpgrad"),
        Runner("xpgrad.jit", "benchmarks.runners.xpgrad_jit", "xpgrad"),
        Runner("torch", "benchmarks.runners.torch_eager", "torch"),
        Runner("torch.compile", "benchmarks.runners.torch_compile", "torch"),
        Runner("jax.jit", "benchmarks.runners.jax_jit", "jax"),
        Runner("autograd", "benchmarks.runners.autograd_eager", "autograd"),
    )
}

# The first of these that runs a workload supplies the answer that every runner must match.
REFERENCE_PEERS = (RUNNERS["torch"], RUNNERS["jax.jit"], RUNNERS["autograd"])


def loop_scan(step: Callable[[Any, Array], Any], carry: Any, xs: Array) -> Any:
    """``ops.scan`` for the libraries whose users write a Python loop."""
    for x in xs:
        carry = step(carry, x)
    return carry
