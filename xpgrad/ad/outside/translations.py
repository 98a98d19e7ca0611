"""The ops whose `impl` is not the way to differentiate them. Any other op runs its `impl` on the mirror.

Here the library has the op itself, with its own behaviour at kinks; or the `impl` needs NumPy, SciPy or
views.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.ad.outside import convolutions
from xpgrad.ad.outside.mirror import Mirror
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import Primitive
from xpgrad.core.primitives.matrices.algebra import hermitian_from_lower
from xpgrad.core.primitives.sparse import product
from xpgrad.core.values import Shape, Value

# A sparse system is solved as a dense one, of at most this many unknowns.
_MOST_UNKNOWNS = 4096


def _power(backend: Mirror, x: Value, y: Value) -> Value:
    is_whole = not y.varies and not y.shape and y.raw.imag == 0 and y.raw.real in range(-64, 65)
    return x ** (int(y.raw.real) if is_whole else y)


def _norm_root(backend: Mirror, x: Value) -> Value:
    xp = backend.xp
    return xp.where(x == 0, 0, xp.sqrt(xp.where(x == 0, 1, x)))


def _logistic(backend: Mirror, x: Value) -> Value:
    xp = backend.xp
    # The exponential of a large number would leave NaN in the slope.
    is_left = xp.real(x) < 0
    small = xp.exp(xp.where(is_left, x, -x))
    return xp.where(is_left, small, 1) / (1 + small)


def _dispersion(name: str) -> Callable[..., Value]:
    def reduce(backend: Mirror, x: Value, *, axes: Shape, count: float) -> Value:
        size = math.prod(x.shape[axis] for axis in axes)
        if not axes:
            return 0 * backend.xp.real(x)
        scale = (size / count) ** (0.5 if name == "std" else 1)
        return getattr(backend.xp, name)(x, axis=axes, keepdims=True) * scale

    return reduce


def _put_add(backend: Mirror, x: Value, extra: Value, *coordinates: Value) -> Value:
    positions = np.arange(x.size).reshape(x.shape)[..., *(own.raw for own in coordinates)]
    total = ops.scatter_add(ops.reshaped(x, (x.size,)), extra, backend.from_numpy(positions))
    return ops.reshaped(total, x.shape)


def _exponential(backend: Mirror, a: Value, *directions: Value) -> Value:
    """A derivative along `e` is the upper right block of the exponential of [[a, e], [0, a]]."""
    xp, size = backend.xp, a.shape[-1]

    def blocks(diagonal: Value, corner: Value) -> Value:
        below = xp.concat([xp.zeros_like(diagonal), diagonal], axis=-1)
        return xp.concat([xp.concat([diagonal, corner], axis=-1), below], axis=-2)

    a, *rest = xp.broadcast_arrays(a, *directions)
    while rest:
        a, rest = blocks(a, rest[0]), [blocks(e, xp.zeros_like(e)) for e in rest[1:]]
    expm = getattr(backend.scipy("linalg"), "expm", None)
    if expm is None:
        raise NotImplementedError("its backend has no scipy('linalg').expm")
    return expm(a)[..., :size, -size:]


def _sparse_solve(
    backend: Mirror, b: Value, values: Value, rows: Value, cols: Value, ticket: Value, *, transposed: bool
) -> Value:
    xp, size = backend.xp, b.shape[0]
    if size > _MOST_UNKNOWNS:
        raise NotImplementedError(f"it solves sparse systems densely, up to {_MOST_UNKNOWNS} unknowns")
    ids = xp.astype(rows, xp.int64) * size + cols
    matrix = xp.reshape(ops.scatter_add(xp.zeros(size * size, dtype=b.dtype), values, ids), (size, size))
    return ops.solve(matrix.mT if transposed else matrix, b)


_TRANSLATIONS: dict[str, Callable[..., Any]] = {
    "pow": _power,
    "norm_root": _norm_root,
    "logistic": _logistic,
    "sech_squared": lambda backend, x: 4 * _logistic(backend, 2 * x) * _logistic(backend, -2 * x),
    "variance": _dispersion("var"),
    "standard_deviation": _dispersion("std"),
    "length": lambda backend, x, *, axes: backend.xp.linalg.vector_norm(x, axis=axes, keepdims=True),
    "special.gap": lambda backend, x, peak: x - peak,
    "put_add": _put_add,
    "clip_below": lambda backend, x, bound: backend.xp.clip(x + backend.xp.zeros_like(bound), bound, None),
    "clip_above": lambda backend, x, bound: backend.xp.clip(x + backend.xp.zeros_like(bound), None, bound),
    "conv": convolutions.features,
    "conv_transpose": convolutions.image,
    "conv_kernel": convolutions.kernel,
    # Libraries read one triangle, but differentiate as if they had read both.
    "cholesky": lambda backend, x: [backend.xp.linalg.cholesky(hermitian_from_lower(x))],
    "expm": _exponential,
    "sparse_product": lambda backend, x, values, rows, cols, *, height: product(
        values, rows, cols, x, height
    ),
    "sparse_solve": _sparse_solve,
}


def find(backend: Mirror, primitive: Primitive) -> Callable[..., Any] | None:
    """What to call in place of `primitive.impl`, if anything."""
    family, _, name = primitive.name.partition(".")
    if family == "special" and (own := getattr(backend.scipy("special"), name, None)) is not None:
        return lambda backend, *args: own(*args)
    return _TRANSLATIONS.get(primitive.name)
