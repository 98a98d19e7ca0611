"""Ops that generated kernels compute by way of simpler ones."""

from __future__ import annotations

import math

from xpgrad.compiler import convolutions
from xpgrad.compiler.kernel import has_arithmetic
from xpgrad.compiler.simplify import Decompositions
from xpgrad.core import primitives as ops
from xpgrad.core.primitives import dispersion, sliding
from xpgrad.core.values import HOST_SCALARS, Value, dtype_of

# Up to this many multiplications, a fused loop beats a tiled product.
_SMALL_PRODUCT = 1 << 15


def _matmul(x: Value, y: Value) -> Value | None:
    shape = ops.matmul.shape(x, y).shape
    if not has_arithmetic(dtype_of(x)) or math.prod(shape) * x.shape[-1] > _SMALL_PRODUCT:
        return None
    terms = ops.multiply(ops.reshaped(x, (*x.shape, 1)), ops.reshaped(y, (*y.shape[:-2], 1, *y.shape[-2:])))
    return ops.reshaped(ops.reduce_sum(terms, axes=(len(terms.shape) - 2,)), shape)


def _power(x: Value, y: Value) -> Value | None:
    if type(y) not in HOST_SCALARS or not has_arithmetic(y.dtype) or y not in (-1, 1, 2, 3, 4):
        return None
    if y == -1:
        return ops.divide(1, x) if y.dtype.kind == "f" else None
    result = x
    for _ in range(int(y) - 1):
        result = ops.multiply(result, x)
    return result


def _roll(x: Value, *, shift: int, axis: int) -> Value:
    size = x.shape[axis]
    if size == 0 or shift % size == 0:
        return x
    cut = size - shift % size
    return ops.concat(
        ops.slice_axis(x, axis, range(cut, size)), ops.slice_axis(x, axis, range(cut)), axis=axis
    )


def _logaddexp(x: Value, y: Value) -> Value | None:
    if not has_arithmetic(dtype_of(x)):
        return None
    gap = ops.where(ops.equal(x, y), dtype_of(x).type(0), ops.absolute(ops.subtract(x, y)))
    return ops.add(ops.maximum(x, y), ops.log1p(ops.exp(ops.negative(gap))))


def _sech_squared(x: Value) -> Value | None:
    if not has_arithmetic(dtype_of(x)):
        return None
    decay = ops.exp(ops.multiply(ops.absolute(x), -2))
    return ops.divide(ops.multiply(decay, 4), ops.square(ops.add(decay, 1)))


FOR_KERNELS: Decompositions = {
    ops.matmul: _matmul,
    sliding.conv: convolutions.features,
    sliding.conv_transpose: convolutions.image,
    sliding.conv_kernel: convolutions.kernel,
    ops.power: _power,
    ops.roll: _roll,
    ops.logaddexp: _logaddexp,
    ops.logistic: lambda x: ops.divide(1, ops.add(ops.exp(ops.negative(x)), 1)),
    ops.sech_squared: _sech_squared,
    **{op: op.in_steps for op in (dispersion.variance, dispersion.standard_deviation)},
    ops.norm_root: ops.sqrt,
    ops.clip_below: ops.maximum,
    ops.clip_above: ops.minimum,
    ops.square: lambda x: ops.multiply(x, x),
}
