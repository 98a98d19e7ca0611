"""A language model's gradient on 500 batches that all differ in shape: the worst case for ``jit``."""

import json
import sys
import warnings
from collections.abc import Sequence
from itertools import product
from time import perf_counter

import numpy as np

from benchmarks import memory
from benchmarks.compare import find_mismatch
from benchmarks.runners import name_outputs
from benchmarks.studies import Limit, Study, module_jobs
from benchmarks.workloads import Array, Namespace, Workload, normal

SHAPES = list(product(range(1, 5), range(16, 141)))  # sequences and tokens
_WORDS, _WIDTH, _HEADS = 256, 64, 4
_CHECK_EVERY = 50

STUDY = Study(
    "shapes",
    module_jobs("benchmarks.shapes", ["jit", "eager"]),
    (
        Limit(f"{len(SHAPES)} shapes: total time under `jit` / eager", "jit s", "eager s", 1.2),
        Limit(
            "Peak resident size under `jit`, at the end / half way", "jit end bytes", "jit half bytes", 1.1
        ),
    ),
    repeats=5,  # A slow spell on the machine can last for the whole of one process.
)


def _loss(xp: Namespace, ops: Namespace, params: list[Array], tokens: Array, following: Array) -> Array:
    embedding, qkv, out, up, down = params
    x = embedding[tokens]
    heads = xp.reshape(ops.layer_norm(x) @ qkv, (*tokens.shape, 3, _HEADS, -1))
    heads = xp.permute_dims(heads, (2, 0, 3, 1, 4))
    mixed = ops.attention(heads[0, ...], heads[1, ...], heads[2, ...])
    x = x + xp.reshape(xp.permute_dims(mixed, (0, 2, 1, 3)), x.shape) @ out
    x = x + ops.gelu(ops.layer_norm(x) @ up) @ down
    logits = ops.layer_norm(x) @ embedding.T
    return ops.cross_entropy(xp.reshape(logits, (-1, _WORDS)), xp.reshape(following, (-1,)))


def measure(mode: str, shapes: Sequence[tuple[int, int]] = SHAPES) -> dict[str, float]:
    import xpgrad as xg
    from benchmarks.runners.xpgrad_eager import differentiate

    rng = np.random.default_rng(0)
    sizes = [(_WORDS, _WIDTH), *((_WIDTH, k * _WIDTH) for k in (3, 1, 4)), (4 * _WIDTH, _WIDTH)]
    params = [normal(rng, *size, scale=0.1) for size in sizes]
    batches = [tuple(rng.integers(_WORDS, size=(2, *shape))) for shape in rng.permutation(shapes)]
    eager = differentiate(Workload(_loss, params))
    step = xg.jit(eager) if mode == "jit" else eager

    memory.reset_peak()
    peaks, kept = {"start": memory.peak_bytes()}, []
    with warnings.catch_warnings(action="ignore", category=xg.EagerFallbackWarning):
        start = perf_counter()
        for number, batch in enumerate(batches):
            if number == len(batches) // 2:
                peaks["half"] = memory.peak_bytes()
            outputs = step(params, *batch)
            if number % _CHECK_EVERY == 0:
                kept.append((batch, outputs))
        figures = {f"{mode} s": perf_counter() - start}
    peaks["end"] = memory.peak_bytes()
    figures |= {f"{mode} {moment} bytes": peak for moment, peak in peaks.items() if peak is not None}

    if mode == "jit":
        figures |= {"compiles": step.stats.compiles, "eager calls": step.stats.eager_calls}
        for batch, outputs in kept:
            if mismatch := find_mismatch(name_outputs(outputs), name_outputs(eager(params, *batch))):
                raise ArithmeticError(f"beside eager mode, {mismatch}")
    return figures


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])))
