"""One entry of a Jacobian, from the slopes along a real and an imaginary direction."""

from __future__ import annotations

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.core import primitives as ops
from xpgrad.core.values import Value, dtype_of
from xpgrad.jacobians.checks import largest_finite, magnitude, unless
from xpgrad.jacobians.modes import Modes

_NOT_HOLOMORPHIC = (
    "A complex result is not holomorphic in a complex argument, so no one complex matrix is its derivative. "
    "Return xp.real and xp.imag of it, or take the argument's two parts as real arrays, or use xg.jvp, "
    "xg.vjp or xg.hvp."
)


def block_dtype(output: Value, primal: Value) -> DType:
    """The argument's precision, and complex if either is."""
    dtype = dtype_of(primal)
    return np.promote_types(dtype, np.complex64) if dtype_of(output).kind == "c" else dtype


def _imaginary(x: Value) -> Value:
    """`x` times i. An infinite `x` would leave NaN in the real part."""
    number = dtype_of(x).type
    product = ops.multiply(x, number(1j))
    for infinity in (np.inf, -np.inf):
        product = ops.where(ops.equal(x, number(infinity)), number(complex(0, infinity)), product)
    return product


def entries(
    along_real: Value, along_imaginary: Value | None, dtype: DType, modes: Modes, *, reverse: bool
) -> Value:
    """The two are results of a pushforward, or with `reverse` of a pullback; None if there is no such way."""
    own, slope = dtype_of(along_real), ops.convert(along_real, dtype)
    if along_imaginary is None:
        return slope
    with np.errstate(all="ignore"):
        if own.kind != "c":
            return ops.add(slope, _imaginary(ops.convert(along_imaginary, dtype)))
        # The Cauchy-Riemann equations: a quarter turn of the direction turns the slope by as much.
        gap = magnitude(ops.subtract(along_imaginary, ops.multiply(along_real, own.type(1j))))
        sizes, tolerance = magnitude(along_real), max(map(modes.tolerance, (own, dtype)))
        allowed = ops.multiply(ops.add(sizes, ops.multiply(largest_finite(sizes), tolerance)), tolerance)
        slope = unless(slope, ops.less(allowed, gap), message=_NOT_HOLOMORPHIC)
    return ops.conjugate(slope) if reverse else slope
