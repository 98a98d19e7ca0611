"""The Euclidean norm, for numbers whose squares would overflow or underflow too."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.rules import Reduction
from xpgrad.core.staging import Staging
from xpgrad.core.values import Shape, Spec, Value, dtype_of, newest_trace, placement


@functools.cache
def _range(dtype: DType) -> tuple[float, float]:
    """A size beyond which (or whose reciprocal) numbers are rescaled, and the power of two that does it."""
    exponent = np.finfo(dtype).maxexp
    return 2.0 ** (exponent * 5 // 16), 2.0 ** (exponent * 11 // 16)


def _plain(x: Value, axes: Shape) -> Value:
    return ops.norm_root(ops.reduce_sum(ops.square(x), axes=axes))


def _rescaled(x: Value, axes: Shape) -> Value:
    if dtype_of(x) == np.float32 and placement(x) is NUMPY:
        # The square of every float32 is a float64, which saves the pass that finds a scale.
        return ops.convert(_plain(ops.convert(x, np.dtype("float64")), axes), dtype_of(x))
    (bound, factor), number = _range(dtype_of(x)), dtype_of(x).type
    size = ops.reduce_max(ops.absolute(ops.stop_gradient(x)), axes=axes)
    is_large, is_small = ops.less(bound, size), ops.less(size, 1 / bound)

    def scale(if_large: float) -> Value:
        return ops.where(is_large, number(if_large), ops.where(is_small, number(1 / if_large), number(1)))

    return ops.multiply(_plain(ops.multiply(x, scale(1 / factor)), axes), scale(factor))


def _length(backend: Backend, x: Value, *, axes: Shape) -> Value:
    xp, bound = backend.xp, _range(dtype_of(x))[0]
    with np.errstate(over="ignore", under="ignore"):
        found = xp.sqrt(ops.reduce_sum.impl(backend, x * x, axes=axes))
        is_safe = (found > 1 / bound) & (found < math.inf)
        if xp.all(is_safe):
            return found
        # Rows of zeros are common, and are no reason to start again.
        if not xp.any(xp.logical_not(is_safe) & (x != 0)):
            return found
        return _rescaled(x, axes)


def _slope(t: Value, x: Value, out: Value, axes: Shape) -> Value:
    # The slope at 0 is 0. Where the norm itself overflowed the slope is lost, and must not pass for 0.
    number = dtype_of(out).type
    divisor = ops.where(ops.equal(out, math.inf), number(math.nan), out)
    return ops.multiply(t, ops.divide(x, ops.where(ops.equal(out, 0), number(math.inf), divisor)))


class _Length(Reduction):
    def __call__(self, *args: Value, **params: Any) -> Value:
        # Recorded as simpler ops, so that it fuses with its neighbours.
        if isinstance(newest_trace(args), Staging):
            return _rescaled(*args, **params)
        return super().__call__(*args, **params)


# Of float32 or float64 arrays that are not empty.
length: Reduction = _Length(
    "length",
    impl=_length,
    shape=lambda x, *, axes: Spec(ops.reduced_shape(x.shape, axes), dtype_of(x)),
    batch=lambda args, batched, size, *, axes: length(args[0], axes=ops.after_batch(axes)),
    slope=_slope,
)
