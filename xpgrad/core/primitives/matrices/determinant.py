"""The determinant, with derivatives of every order at every rank."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import Primitive
from xpgrad.core.primitives.matrices.algebra import (
    as_column,
    beside,
    columns,
    dagger,
    diagonal_matrix,
    dot,
    epsilon,
    identity,
    is_complex,
    last_axes,
    only,
    rows,
    times,
    unless,
)
from xpgrad.core.primitives.matrices.orders import orders_wanted, vanishing
from xpgrad.core.primitives.matrices.svd import svd
from xpgrad.core.rules import Smooth
from xpgrad.core.values import Spec, Value, dtype_of, placement, spec_of

# Up to this size the cofactors are written out.
_SMALL = 3


def _balance(x: Value) -> Value:
    """Weights that even out the rows and columns and keep the determinant. An SVD loses the small ones."""
    sizes, weights = ops.absolute(ops.stop_gradient(x)), []
    for axis in last_axes(x, 2)[::-1]:
        peaks = ops.reduce_max(sizes, axes=(axis,))
        is_present = ops.less(0, peaks)
        logarithms = ops.log(unless(ops.logical_not(is_present), peaks, 1))
        count = ops.reduce_sum(ops.convert(is_present, dtype_of(sizes)), axes=last_axes(x, 2))
        mean = ops.divide(ops.reduce_sum(logarithms, axes=last_axes(x, 2)), ops.maximum(count, 1))
        weights.append(ops.exp(only(is_present, ops.subtract(mean, logarithms))))
        sizes = ops.multiply(sizes, weights[-1])
    return ops.convert(ops.multiply(*weights), dtype_of(x))


def _cofactors_by_svd(backend: Backend, x: Value) -> Value:
    xp, weights = backend.xp, _balance(x)
    u, s, vh = xp.linalg.svd(x * weights)
    own = xp.eye(s.shape[-1], dtype=xp.bool, device=backend.device)
    # Adding logarithms keeps partial products in range.
    logarithms = xp.where(own, xp.zeros_like(s[..., None, :]), xp.log(s)[..., None, :])
    others = xp.astype(xp.exp(xp.sum(logarithms, axis=-1)), x.dtype)
    adjoint = backend.matmul(u * others[..., None, :], vh)
    phase = xp.linalg.slogdet(backend.matmul(u, vh))[0][..., None, None]
    return weights * phase * (xp.conj(adjoint) if is_complex(x) else adjoint)


def _cofactors(backend: Backend, x: Value, det: Value) -> Value:
    """`det * inv(x).T` where that is accurate, and by the SVD elsewhere."""
    xp, size = backend.xp, x.shape[-1]
    det, eye = xp.asarray(det)[..., None, None], xp.eye(size, dtype=x.dtype, device=backend.device)
    with np.errstate(all="ignore"):
        is_regular = xp.isfinite(det) & (xp.abs(det) >= float(np.finfo(dtype_of(x)).tiny))
        try:
            inverse = xp.linalg.inv(x if xp.all(is_regular) else backend.where(is_regular, x, eye)).mT
        except ValueError:
            inverse = xp.full_like(x, xp.nan)
        # The determinant's condition number under relative changes of the elements.
        condition = xp.sum(xp.abs(x * inverse), axis=(-2, -1), keepdims=True)
        is_accurate = is_regular & (condition < size * max(epsilon(x) ** (-1 / 3), 10 * size))
        if xp.all(is_accurate):
            return det * inverse
        is_finite = xp.all(xp.isfinite(x), axis=(-2, -1), keepdims=True)
        slow = _cofactors_by_svd(backend, backend.where(is_finite, x, eye))
        slow = backend.where(is_finite, slow, xp.full_like(x, xp.nan))
        return backend.where(is_accurate, det * inverse, slow)


# It has no derivative: `determinant` does not use it where one is wanted.
_large_cofactors: Primitive = Primitive(
    "cofactors",
    impl=_cofactors,
    shape=lambda x, det: spec_of(x),
    batch=lambda args, batched, size: _large_cofactors(*args),
)


def _small_cofactors(x: Value) -> Value:
    size, (down, across) = x.shape[-1], last_axes(x, 2)
    if size < 2:
        return ops.spread(dtype_of(x).type(1), x.shape, placement(x))
    if size == 2:
        signs = ops.subtract(ops.multiply(identity(x), 2), 1)
        return ops.multiply(ops.flipped(ops.flipped(x, down), across), signs)
    by_rows = [ops.roll(x, shift=shift, axis=down) for shift in (-1, 1)]
    a, b, c, d = (ops.roll(part, shift=shift, axis=across) for part in by_rows for shift in (-1, 1))
    return ops.subtract(ops.multiply(a, d), ops.multiply(b, c))


def _sloped(t: Value, x: Value, out: Value) -> Value:
    return ops.multiply(t, _small_cofactors(x) if x.shape[-1] <= _SMALL else _large_cofactors(x, out))


_det: Smooth = Smooth(
    "det",
    impl=lambda backend, x: backend.xp.linalg.det(x),
    shape=lambda x: Spec(tuple(x.shape[:-2]), dtype_of(x)),
    batch=lambda args, batched, size: _det(*args),
    push=[
        lambda t, x, out: ops.reshaped(ops.reduce_sum(_sloped(t, x, out), axes=last_axes(x, 2)), out.shape)
    ],
    pull=[lambda t, x, out: _sloped(as_column(as_column(t)), x, out)],
)


def _by_minors(x: Value) -> Value:
    if x.shape[-1] <= _SMALL:
        return _det(x)
    terms: list[Any] = []
    for column in range(x.shape[-1]):
        minor = beside(columns(rows(x, 1), 0, column), columns(rows(x, 1), column + 1))
        element = ops.reshaped(columns(rows(x, 0, 1), column, column + 1), x.shape[:-2])
        terms.append(ops.multiply(ops.negative(element) if column % 2 else element, _by_minors(minor)))
    return functools.reduce(ops.add, terms)


def _expansion(x: Value, orders: int) -> Value:
    """The determinant in the basis of the singular vectors, right to `orders` orders.

    The `orders` smallest singular values are never divided by. If another is zero, so are these derivatives.
    """
    cut, stack = x.shape[-1] - orders, tuple(x.shape[:-2])
    x = ops.multiply(x, _balance(x))
    values, u, v = svd(ops.stop_gradient(x), full=False)
    change = vanishing(dot(dagger(u), x, v))
    large, small = (
        ops.convert(part, dtype_of(x)) for part in (columns(values, 0, cut), columns(values, cut))
    )
    top = ops.divide(rows(change, 0, cut), as_column(unless(ops.equal(large, 0), large, 1)))
    leading = ops.add(columns(top, 0, cut), identity(columns(top, 0, cut)))
    bottom = rows(change, cut)
    coupling = dot(columns(bottom, 0, cut), ops.solve(leading, columns(top, cut)))
    complement = ops.subtract(ops.add(diagonal_matrix(small), columns(bottom, cut)), coupling)
    sign, logarithm = ops.slogdet(leading)
    volume = ops.reshaped(ops.reduce_prod(large, axes=last_axes(large, 1)), stack)
    scale = ops.multiply(volume, ops.slogdet(dot(u, dagger(v)))[0])
    return ops.multiply(ops.multiply(times(sign, ops.exp(logarithm)), _by_minors(complement)), scale)


def determinant(x: Value) -> Value:
    size, orders = x.shape[-1], orders_wanted(x)
    if size <= _SMALL or orders < 2 or 0 in x.shape:
        return _det(x)
    smooth = _by_minors(x) if size <= orders else _expansion(x, orders)
    return ops.differentiated_as(smooth, _det(ops.stop_gradient(x)))
