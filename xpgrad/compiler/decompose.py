"""Ops that generated kernels compute by way of simpler ones."""

from __future__ import annotations

import math

import numpy as np

from xpgrad.compiler import convolutions, loop_motion
from xpgrad.compiler.kernel import has_arithmetic
from xpgrad.compiler.simplify import Decompositions
from xpgrad.core import primitives as ops
from xpgrad.core.loop import scan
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


def _divide(x: Value, y: Value) -> Value | None:
    """The reciprocal of a power of two is exact, and so the product is the quotient to the bit."""
    is_power = (
        type(y) in (np.float32, np.float64) and 2.0**-100 < abs(y) < 2.0**100 and abs(math.frexp(y)[0]) == 0.5
    )
    return ops.multiply(x, 1 / y) if is_power else None


def _logaddexp(x: Value, y: Value) -> Value | None:
    if not has_arithmetic(dtype_of(x)):
        return None
    gap = ops.where(ops.equal(x, y), dtype_of(x).type(0), ops.absolute(ops.subtract(x, y)))
    return ops.add(ops.maximum(x, y), ops.log1p(ops.exp(ops.negative(gap))))


FOR_KERNELS: Decompositions = {
    ops.matmul: _matmul,
    sliding.conv: convolutions.features,
    sliding.conv_transpose: convolutions.image,
    sliding.conv_kernel: convolutions.kernel,
    scan: loop_motion.with_less_inside,
    ops.divide: _divide,
    ops.power: _power,
    ops.logaddexp: _logaddexp,
    **{op: op.in_steps for op in (dispersion.variance, dispersion.standard_deviation)},
    ops.norm_root: ops.sqrt,
    ops.clip_below: ops.maximum,
    ops.clip_above: ops.minimum,
    ops.square: lambda x: ops.multiply(x, x),
}
