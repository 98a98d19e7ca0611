"""The libraries under test.

A runner is a module with ``OPS``, the operations that the array API standard lacks, and
``prepare(workload) -> Step``, which places the data and must not run or compile the loss.
Only the worker process imports a runner.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.workloads import Array


def name_outputs(
    outputs: tuple[Array, Sequence[Array]], to_numpy: Callable[[Array], NDArray[Any]] = np.asarray
) -> dict[str, NDArray[Any]]:
    value, gradients = outputs
    return {"value": to_numpy(value)} | {f"gradient {k}": to_numpy(g) for k, g in enumerate(gradients)}


@dataclass(frozen=True)
class Step:
    call: Callable[[], Any]  # returns once its results are ready
    read: Callable[[Any], dict[str, NDArray[Any]]] = name_outputs  # what to compare, from the latest call's
    audit: Callable[[], None] = lambda: None  # raises if the calls so far did not run as advertised


@dataclass(frozen=True)
class Runner:
    name: str
    module: str
    library: str
    compiled: bool = False


RUNNERS = {
    runner.name: runner
    for runner in (
        Runner("xpgrad", "benchmarks.runners.xpgrad_eager", "xpgrad"),
        Runner("xpgrad.jit", "benchmarks.runners.xpgrad_jit", "xpgrad", compiled=True),
        Runner("torch", "benchmarks.runners.torch_eager", "torch"),
        Runner("torch.compile", "benchmarks.runners.torch_compile", "torch", compiled=True),
        Runner("jax.jit", "benchmarks.runners.jax_jit", "jax", compiled=True),
        Runner("autograd", "benchmarks.runners.autograd_eager", "autograd"),
    )
}

# The first of these that runs a workload supplies the answer that every runner must match.
REFERENCE_PEERS = (RUNNERS["torch"], RUNNERS["jax.jit"], RUNNERS["autograd"])
PEERS = ("jax.jit", "torch.compile", "torch")  # those that the targets are set against


def loop_scan(step: Callable[[Any, Array], Any], carry: Any, xs: Array) -> Any:
    """``ops.scan`` for the libraries whose users write a Python loop."""
    for x in xs:
        carry = step(carry, x)
    return carry
