"""How a compiled gradient's time grows with ten times the data, and with ten times the depth."""

import json
import sys
from collections.abc import Callable
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks.compare import find_mismatch
from benchmarks.runners import name_outputs
from benchmarks.studies import Limit, Study, module_jobs
from benchmarks.worker import time_calls
from benchmarks.workloads import Array, Namespace, Workload, normal


def elementwise(rng: np.random.Generator, entries: int, depth: int) -> Workload:
    def loss(xp: Namespace, ops: Namespace, params: list[Array]) -> Array:
        y = x = params[0]
        for _ in range(depth):
            y = 0.5 * xp.tanh(y) * x + x
        return xp.mean(y * y)

    return Workload(loss, [normal(rng, entries, scale=0.3)])


def residual(rng: np.random.Generator, rows: int, depth: int) -> Workload:
    def loss(xp: Namespace, ops: Namespace, params: list[Array], x: Array) -> Array:
        for w, b in zip(params[::2], params[1::2]):
            x = x + xp.tanh(x @ w + b)
        return xp.mean(x * x)

    params = [normal(rng, *shape, scale=0.01) for shape in [(64, 64), (64,)] * depth]
    return Workload(loss, params, (normal(rng, rows, 64),))


def graph(rng: np.random.Generator, edges: int, depth: int) -> Workload:
    nodes = edges // 10

    def loss(xp: Namespace, ops: Namespace, params: list[Array], source: Array, target: Array) -> Array:
        (x,) = params
        for _ in range(depth):
            x = x + 0.01 * ops.segment_sum(xp.tanh(x[source]), target, nodes)
        return xp.mean(x * x)

    return Workload(loss, [normal(rng, nodes, 8)], tuple(rng.integers(nodes, size=(2, edges))))


def recurrent(rng: np.random.Generator, rows: int, depth: int) -> Workload:
    def loss(xp: Namespace, ops: Namespace, params: list[Array], xs: Array) -> Array:
        last = ops.scan(lambda h, x: xp.tanh(h @ params[0] + x), xp.zeros_like(xs[0, ...]), xs)
        return xp.mean(last * last)

    return Workload(loss, [normal(rng, 32, 32, scale=0.15)], (normal(rng, depth, rows, 32),))


# The program, what it is, and the (size, depth) from which its data and its depth grow.
_PROGRAMS: tuple[tuple[Callable[..., Workload], str, tuple[int, int], tuple[int, int]], ...] = (
    (elementwise, "Unrolled elementwise chain, {:,} entries, {:,} links", (400_000, 4), (1_000, 50)),
    (residual, "Residual MLP, {:,} rows, {:,} layers", (4_000, 4), (32, 10)),
    (graph, "Gather and scatter, {:,} edges, {:,} rounds", (100_000, 2), (1_000, 10)),
    (recurrent, "RNN by `scan`, {:,} rows, {:,} steps", (500, 20), (4, 1_000)),
)
# What grows, in which program, and the jobs before and after.
GROWTHS = [
    (what, title.format(*start), *(f"{program.__name__} {size} {depth}" for size, depth in (start, end)))
    for program, title, wide, deep in _PROGRAMS
    for what, start, end in (
        ("data", wide, (10 * wide[0], wide[1])),
        ("depth", deep, (deep[0], 10 * deep[1])),
    )
]
STUDY = Study(
    "scaling",
    module_jobs("benchmarks.scaling", [job for growth in GROWTHS for job in growth[2:]]),
    tuple(
        Limit(f"{title}: 10 x the {what}", f"{large} first call s", f"{small} first call s", 12.0)
        for what, title, small, large in GROWTHS
    ),
    repeats=1,
)


def measure(job: str) -> dict[str, float]:
    import xpgrad as xg
    from benchmarks.runners import xpgrad_eager, xpgrad_jit

    name, size, depth = job.split()
    programs = {program.__name__: program for program, *_ in _PROGRAMS}
    workload = programs[name](np.random.default_rng(0), int(size), int(depth))
    # Loading the compiler is a fixed cost, which would pull the ratio towards 1.
    xg.jit(lambda x: x + x)(np.ones(3))
    step = xpgrad_jit.prepare(workload)
    start = perf_counter()
    outputs = step.call()
    first = perf_counter() - start
    steady = median(time_calls(step.call, 0.1, 3))
    step.audit()
    if mismatch := find_mismatch(name_outputs(outputs), name_outputs(xpgrad_eager.prepare(workload).call())):
        raise ArithmeticError(f"beside eager mode, {mismatch}")
    return {f"{job} first call s": first, f"{job} step s": steady}


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
