"""Sparse Jacobians and long loops: how their cost grows, and bundle adjustment beside JAX."""

import json
import sys
import tracemalloc
from collections.abc import Callable
from functools import partial
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import bundle
from benchmarks.studies import Limit, Study, module_jobs

_LIMITS = (
    Limit("5-point stencil, first call on 300 x 300 cells, in seconds", "stencil 300 s", None, 5.0),
    Limit("5-point stencil, first call on 600 x 600 / 300 x 300", "stencil 600 s", "stencil 300 s", 5.0),
    Limit("Bundle adjustment under `jit` / hand-batched `jax.jit`", "bundle jit s", "bundle jax s", 1.5),
    Limit("Bundle adjustment, eager / hand-batched `jax.jit`", "bundle eager s", "bundle jax s", 1.5),
    Limit("Python loop's gradient, 100,000 / 10,000 steps: time", "loop 100000 s", "loop 10000 s", 12.0),
    Limit("The same: memory", "loop 100000 bytes", "loop 10000 bytes", 12.0),
    Limit(
        "10,000-step `scan`, checkpointed / plain: memory", "scan checkpointed bytes", "scan plain bytes", 0.1
    ),
)


def _seconds(run: Callable[[], Any]) -> float:
    start = perf_counter()
    run()
    return perf_counter() - start


def _steady_seconds(run: Callable[[], Any]) -> float:
    return median([_seconds(run) for _ in range(33)][3:])


def _peak_bytes(run: Callable[[], Any]) -> int:
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _require_close(found: Any, expected: Any) -> None:
    if not abs(found - expected).max() <= 1e-9 * abs(expected).max():
        raise ArithmeticError("the derivative is not the expected one")


def stencil(side: int) -> dict[str, float]:
    """The first call detects the pattern, colours it and evaluates it."""
    from scipy import sparse

    import xpgrad as xg

    def residual(u: Any) -> Any:
        wide = np.pad(u, 1)
        return wide[2:, 1:-1] + wide[:-2, 1:-1] + wide[1:-1, 2:] + wide[1:-1, :-2] - 4 * u + u**3

    jacobian, u = xg.jacobian(residual, sparsity="auto"), np.random.default_rng(0).random((side, side))
    jacobian(u[:40, :40])
    found: list[Any] = []
    seconds = _seconds(lambda: found.append(jacobian(u)))
    line = sparse.diags_array([1.0, -2.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    _require_close(found[0], sparse.kronsum(line, line) + sparse.diags_array(3 * u.ravel() ** 2))
    return {f"stencil {side} s": seconds}


def adjustment() -> dict[str, float]:
    """JAX gives only the dense block of each observation, in the faster of its two modes."""
    import jax

    import xpgrad as xg

    jax.config.update("jax_enable_x64", True)
    scene = bundle.scene()

    def residuals(cameras: Any, points: Any) -> Any:
        return bundle.projected(xg.xp, cameras[scene.camera_of], points[scene.point_of]) - scene.seen

    def by_hand(mode: Any, cameras: Any, points: Any, camera_of: Any, point_of: Any) -> Any:
        one = mode(partial(bundle.projected, jax.numpy), (0, 1))
        return jax.vmap(one)(cameras[camera_of], points[point_of])

    eager, placed = xg.jacobian(residuals, (0, 1), sparsity="auto"), list(map(jax.numpy.asarray, scene[:4]))
    peers = [jax.jit(partial(by_hand, mode)) for mode in (jax.jacfwd, jax.jacrev)]
    times = [_steady_seconds(lambda peer=peer: jax.block_until_ready(peer(*placed))) for peer in peers]
    jitted = xg.jit(eager)
    figures = {"bundle jax s": min(times), "bundle jit first call s": _seconds(partial(jitted, *scene[:2]))}
    for name, jacobian in ("jit", jitted), ("eager", eager):
        run = partial(jacobian, scene.cameras, scene.points)
        figures[f"bundle {name} s"] = _steady_seconds(run)
        for found, expected in zip(run(), peers[0](*placed)):
            _require_close(found.data, np.ravel(expected))
    return figures


def loop(steps: int) -> dict[str, float]:
    import xpgrad as xg

    def final(x: Any, count: int) -> Any:
        for _ in range(count):
            x = x - 1e-5 * x * x
        return xg.xp.sum(x)

    gradient, start = xg.grad(final), np.ones(4)
    x, slope = start, start
    for _ in range(steps):
        x, slope = x - 1e-5 * x * x, slope * (1 - 2e-5 * x)
    run = partial(gradient, start, steps)
    _require_close(run(), slope)
    seconds = median(_seconds(run) for _ in range(5))
    return {f"loop {steps} s": seconds, f"loop {steps} bytes": _peak_bytes(run)}


def scan() -> dict[str, float]:
    import xpgrad as xg

    def final(x: Any, checkpoint: bool) -> Any:
        return xg.scan(lambda c, _: (xg.xp.sin(c), None), x, length=10_000, checkpoint=checkpoint)[0].sum()

    plain, checkpointed = (partial(xg.grad(final), np.ones(500), flag) for flag in (False, True))
    _require_close(checkpointed(), plain())
    return {"scan plain bytes": _peak_bytes(plain), "scan checkpointed bytes": _peak_bytes(checkpointed)}


_JOBS = {"stencil 300": partial(stencil, 300), "stencil 600": partial(stencil, 600)}
_JOBS |= {"loop 10000": partial(loop, 10_000), "loop 100000": partial(loop, 100_000)}
_JOBS |= {"bundle": adjustment, "scan": scan}

STUDY = Study("jacobians", module_jobs("benchmarks.jacobians", _JOBS), _LIMITS)

if __name__ == "__main__":
    print(json.dumps(_JOBS[sys.argv[1]]()))
