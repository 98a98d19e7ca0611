"""The workloads that speed and memory are judged on: shapes, data and maths.

The timed job is the value and gradient of ``loss(xp, ops, params, *data)`` with respect to ``params``.
``xp`` is an array API namespace. ``ops`` holds what the standard lacks, in the form that
the library under test does best: ``conv2d(x, w)`` (NCHW, stride 1, same padding),
``attention(q, k, v)`` (causal), ``layer_norm(x)``, ``gelu(x)`` (tanh form), ``sigmoid(x)``,
``cross_entropy(logits, labels)``, ``segment_sum(values, ids, n)`` and ``scan(step, carry, xs)``
(returns the last carry).
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike, NDArray

# These belong to whichever library is under test.
Array: TypeAlias = Any
Namespace: TypeAlias = Any


@dataclass(frozen=True)
class Workload:
    loss: Callable[..., Array]
    params: list[NDArray[Any]]
    data: tuple[NDArray[Any], ...] = ()
    needs: tuple[str, ...] = ()  # the members of ``ops`` that ``loss`` calls


def normal(rng: Generator, *shape: int, scale: float = 1.0, dtype: DTypeLike = np.float32) -> NDArray[Any]:
    return (rng.standard_normal(shape) * scale).astype(dtype)


def chain(rng: Generator) -> Workload:
    """1,000 operations on 4 numbers: the cost per operation and nothing else."""

    def loss(xp: Namespace, ops: Namespace, params: list[Array]) -> Array:
        (x,) = params
        y = x
        for _ in range(250):
            y = xp.cos(y) * x + y * 0.5
        return xp.sum(y)

    return Workload(loss, [normal(rng, 4, scale=0.3, dtype=np.float64)])


def distance(rng: Generator) -> Workload:
    """The distance between two 128 x 128 arrays."""

    def loss(xp: Namespace, ops: Namespace, params: list[Array]) -> Array:
        x, y = params
        return xp.sqrt(xp.sum((x - y) ** 2))

    return Workload(loss, [normal(rng, 128, 128), normal(rng, 128, 128)])


def stiffness(rng: Generator) -> Workload:
    """A point-cloud regulariser: gather 4 neighbours of 50,000 points, slice, take norms."""
    n = 50_000
    steps = rng.integers(1, 64, (n, 4))
    steps[:, 0] = 0
    neighbours = (np.arange(n)[:, None] + steps) % n

    def loss(xp: Namespace, ops: Namespace, params: list[Array], neighbours: Array) -> Array:
        near = params[0][neighbours]
        edges = (near[:, 0, :] - near[:, k, :] for k in (1, 2, 3))
        return xp.sum(sum(xp.linalg.vector_norm(e, axis=1) for e in edges))

    return Workload(loss, [normal(rng, n, 3)], (neighbours,))


def mixture(rng: Generator) -> Workload:
    """Log-likelihood of a diagonal Gaussian mixture: 10,000 points, 25 components, 16 dimensions."""

    def loss(xp: Namespace, ops: Namespace, params: list[Array], x: Array) -> Array:
        logits, means, log_scales = params
        z = (x[:, None, :] - means) * xp.exp(-log_scales)
        terms = logits - xp.sum(log_scales, axis=1) - 0.5 * xp.sum(z * z, axis=2)
        top = xp.max(terms, axis=1, keepdims=True)
        return -xp.mean(top[:, 0] + xp.log(xp.sum(xp.exp(terms - top), axis=1)))

    params = [
        normal(rng, 25, dtype=np.float64),
        normal(rng, 25, 16, dtype=np.float64),
        normal(rng, 25, 16, scale=0.1, dtype=np.float64),
    ]
    return Workload(loss, params, (normal(rng, 10_000, 16, dtype=np.float64),))


def diffusion(rng: Generator) -> Workload:
    """50 explicit steps of a reaction-diffusion equation on a periodic 256 x 256 grid."""

    def loss(xp: Namespace, ops: Namespace, params: list[Array], times: Array) -> Array:
        start, rate = params

        def step(u: Array, _: Array) -> Array:
            around = sum(xp.roll(u, s, axis=a) for s in (1, -1) for a in (0, 1))
            return u + 0.1 * (around - 4 * u) + 0.05 * rate * xp.tanh(u)

        return xp.mean(ops.scan(step, start, times) ** 2)

    return Workload(
        loss, [normal(rng, 256, 256), normal(rng, 256, 256)], (np.zeros(50, np.float32),), needs=("scan",)
    )


def mlp(rng: Generator) -> Workload:
    """A 604-400-300-197-197-197-110-20 classifier, batch 128."""
    widths = [604, 400, 300, 197, 197, 197, 110, 20]
    params = []
    for a, b in pairwise(widths):
        params += [normal(rng, a, b, scale=a**-0.5), normal(rng, b, scale=0.1)]

    def loss(xp: Namespace, ops: Namespace, params: list[Array], x: Array, labels: Array) -> Array:
        for w, b in zip(params[:-2:2], params[1:-2:2], strict=True):
            x = xp.tanh(x @ w + b)
        return ops.cross_entropy(x @ params[-2] + params[-1], labels)

    return Workload(loss, params, (normal(rng, 128, 604), rng.integers(0, 20, 128)), needs=("cross_entropy",))


def lstm(rng: Generator) -> Workload:
    """An LSTM written from its gates: 64 steps, batch 32, 128 units."""

    def loss(xp: Namespace, ops: Namespace, params: list[Array], xs: Array, zero: Array) -> Array:
        wx, wh, b = params

        def step(state: tuple[Array, Array], x: Array) -> tuple[Array, Array]:
            h, c = state
            z = x @ wx + h @ wh + b
            i, f, o = (ops.sigmoid(z[:, k * 128 : (k + 1) * 128]) for k in range(3))
            c = f * c + i * xp.tanh(z[:, 384:])
            return o * xp.tanh(c), c

        return xp.mean(ops.scan(step, (zero, zero), xs)[0] ** 2)

    params = [
        normal(rng, 64, 512, scale=0.1),
        normal(rng, 128, 512, scale=0.1),
        normal(rng, 512, scale=0.1),
    ]
    return Workload(
        loss, params, (normal(rng, 64, 32, 64), np.zeros((32, 128), np.float32)), needs=("scan", "sigmoid")
    )


def transformer(rng: Generator) -> Workload:
    """Two causal transformer blocks: batch 8, 128 tokens, width 128, 4 heads."""
    shapes = [(128, 384), (128, 128), (128, 512), (512, 128)] * 2

    def loss(xp: Namespace, ops: Namespace, params: list[Array], x: Array) -> Array:
        for qkv, out, up, down in (params[:4], params[4:]):
            heads = xp.reshape(ops.layer_norm(x) @ qkv, (8, 128, 3, 4, 32))
            heads = xp.permute_dims(heads, (2, 0, 3, 1, 4))
            mixed = ops.attention(heads[0, ...], heads[1, ...], heads[2, ...])
            x = x + xp.reshape(xp.permute_dims(mixed, (0, 2, 1, 3)), (8, 128, 128)) @ out
            x = x + ops.gelu(ops.layer_norm(x) @ up) @ down
        return xp.mean(x * x)

    return Workload(
        loss,
        [normal(rng, *s, scale=s[0] ** -0.5) for s in shapes],
        (normal(rng, 8, 128, 128),),
        needs=("attention", "gelu", "layer_norm"),
    )


def conv(rng: Generator) -> Workload:
    """One 3 x 3 convolution, 64 to 64 channels, 256 x 256; gradients of image and kernel."""

    def loss(xp: Namespace, ops: Namespace, params: list[Array]) -> Array:
        return xp.mean(ops.conv2d(*params) ** 2)

    return Workload(
        loss, [normal(rng, 1, 64, 256, 256), normal(rng, 64, 64, 3, 3, scale=0.04)], needs=("conv2d",)
    )


def resblocks(rng: Generator) -> Workload:
    """15 residual blocks of two convolutions on a 2 x 2 image: the time to the first gradient."""

    def loss(xp: Namespace, ops: Namespace, params: list[Array], image: Array) -> Array:
        x = image
        for k in range(0, 60, 4):
            w1, b1, w2, b2 = params[k : k + 4]
            x = x + ops.conv2d(ops.conv2d(x, w1) + b1, w2) + b2
        return xp.sum(xp.mean(x + image, axis=(2, 3)))

    params = [normal(rng, *s, scale=0.1) for s in [(4, 4, 3, 3), (4, 1, 1)] * 30]
    return Workload(loss, params, (normal(rng, 1, 4, 2, 2),), needs=("conv2d",))


def laplacian(rng: Generator) -> Workload:
    """Four graph-Laplacian layers: 20,000 nodes, 200,000 edges, 32 features."""
    n = 20_000
    source, target = rng.integers(0, n, (2, 200_000))

    def loss(
        xp: Namespace, ops: Namespace, params: list[Array], x: Array, source: Array, target: Array
    ) -> Array:
        for w in params:
            flow = ops.segment_sum(x[source] - x[target], source, n)
            x = x - 0.1 * xp.tanh(flow @ w)
        return xp.mean(x * x)

    params = [normal(rng, 32, 32, scale=0.05) for _ in range(4)]
    return Workload(loss, params, (normal(rng, n, 32), source, target), needs=("segment_sum",))


_ALL = (chain, distance, stiffness, mixture, diffusion, mlp, lstm, transformer, conv, resblocks, laplacian)
BUILDERS = {builder.__name__: builder for builder in _ALL}


def build(name: str) -> Workload:
    """Build a workload from its own generator, so its data does not depend on what else was built."""
    return BUILDERS[name](np.random.default_rng(0))
