"""What each of NumPy's ufuncs computes. `ufunc_methods` adds their options and methods."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.handle import Handle
from xpgrad.core.numpy_rules.arguments import array, converted, floating, operand, shaped, widened
from xpgrad.core.numpy_rules.table import Rule, register, rule
from xpgrad.core.operands import promote, unbox
from xpgrad.errors import ArgumentTypeError, ShapeError

# NumPy has every one of the standard's under the standard's name.
_STANDARD = """
    abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_invert bitwise_left_shift bitwise_or
    bitwise_right_shift bitwise_xor ceil conj copysign cos cosh divide equal exp expm1 floor floor_divide
    greater greater_equal hypot isfinite isinf isnan less less_equal log log1p log2 log10 logaddexp
    logical_and logical_not logical_or logical_xor matmul maximum minimum multiply negative nextafter
    not_equal positive pow remainder sign signbit sin sinh sqrt square subtract tan tanh trunc
"""
for _name in _STANDARD.split():
    register(_name, getattr(xp, _name))

_LN2 = math.log(2)

register("rint", xp.round)
register("fabs", xp.abs)
register("deg2rad radians", lambda x: xp.multiply(x, math.pi / 180))
register("rad2deg degrees", lambda x: xp.multiply(x, 180 / math.pi))
register("exp2", lambda x: xp.pow(2.0, x))
register("cbrt", lambda x: xp.special.cbrt(x))
register("logaddexp2", lambda x, y: xp.logaddexp(xp.multiply(x, _LN2), xp.multiply(y, _LN2)) / _LN2)
register("divmod", lambda x, y: (xp.floor_divide(x, y), xp.remainder(x, y)))
register("float_power", lambda x, y: xp.pow(widened(array(x), xp.float64), operand(y)))
register("vecdot", lambda x, y: xp.vecdot(array(x), array(y)))


def _alike(*operands: Any) -> list[Any]:
    return [array(Handle(value)) for value in promote(*operands)[0]]


def _detached(x: Any) -> Any:
    return Handle(ops.stop_gradient(unbox(x)))


@rule("reciprocal")
def reciprocal(x: Any) -> Any:
    if x.dtype.kind in "fc":
        return xp.reciprocal(x)
    return xp.where(xp.abs(x) == 1, x, 0)[()]


def _ignoring_nan(choose: Rule) -> Rule:
    def function(x: Any, y: Any) -> Any:
        x, y = _alike(x, y)
        return xp.where(xp.isnan(y), x, xp.where(xp.isnan(x), y, choose(x, y)))[()]

    return function


register("fmax", _ignoring_nan(xp.maximum))
register("fmin", _ignoring_nan(xp.minimum))


@rule("fmod")
def fmod(x: Any, y: Any) -> Any:
    x, y = _alike(x, y)
    if x.dtype.kind != "f":
        rest = x % y
        return xp.where((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)[()]
    negative = xp.signbit(x)
    rest = xp.where(negative, -x, x) % xp.abs(y)
    return xp.where(negative, -rest, rest)[()]


@rule("modf")
def modf(x: Any) -> Any:
    whole = xp.trunc(x)
    return xp.where(xp.isinf(x), 0, x) - xp.where(xp.isinf(x), 0, whole), whole


@rule("heaviside")
def heaviside(x: Any, at_zero: Any) -> Any:
    x, at_zero = _alike(x, at_zero)
    return xp.where(x == 0, at_zero, (xp.sign(x) + 1) / 2)[()]


@rule("ldexp")
def ldexp(x: Any, exponent: Any) -> Any:
    x, exponent = floating(x), array(exponent)
    if exponent.dtype.kind not in "biu":
        raise ArgumentTypeError(f"ldexp takes an integer exponent, not {exponent.dtype}.")
    # In thirds, since a power of 2 can be out of range where the result is not.
    limit = 3 * (xp.finfo(x.dtype).maxexp - 3)
    whole = xp.clip(converted(exponent, x.dtype), -limit, limit)
    third = xp.trunc(whole / 3)
    return x * 2.0 ** (whole - 2 * third) * 2.0**third * 2.0**third


@rule("frexp")
def frexp(x: Any) -> Any:
    ordinary = xp.isfinite(x) & (x != 0)
    size = xp.where(ordinary, xp.abs(_detached(x)), 0.5)
    guess = converted(xp.floor(xp.log2(size)), xp.int32) + 1
    # The logarithm is rounded, so next to a power of 2 the guess can be one off.
    scaled = ldexp(size, -guess)
    exponent = guess + converted(scaled >= 1, xp.int32) - converted(scaled < 0.5, xp.int32)
    return ldexp(x, -exponent), exponent


@rule("spacing")
def spacing(x: Any) -> Any:
    x = _detached(x)
    return xp.nextafter(x, xp.where(x < 0, -math.inf, xp.full_like(x, math.inf))) - x


def _integers(name: str, *operands: Any) -> list[Any]:
    alike = _alike(*operands)
    if alike[0].dtype.kind not in "iu":
        raise ArgumentTypeError(f"{name} takes integers, not {alike[0].dtype}.")
    return [xp.abs(x) for x in alike]


@rule("gcd")
def gcd(x: Any, y: Any) -> Any:
    x, y = _integers("gcd", x, y)
    # Euclid's algorithm takes at most 1.45 steps for each bit.
    for _ in range(12 * x.dtype.itemsize + 1):
        x, y = xp.where(y == 0, x, y), x % xp.maximum(y, 1)
    return x[()]


@rule("lcm")
def lcm(x: Any, y: Any) -> Any:
    x, y = _integers("lcm", x, y)
    return x // xp.maximum(gcd(x, y), 1) * y


@rule("bitwise_count")
def bitwise_count(x: Any) -> Any:
    (x,) = _integers("bitwise_count", x)
    return converted(sum((x >> bit) & 1 for bit in range(8 * x.dtype.itemsize)), np.uint8)


def _dropping(axis: int, product: Callable[[Any, Any], Any]) -> Rule:
    def function(x: Any, y: Any) -> Any:
        x, y = array(x), array(y)
        matrix, vector = (x, y) if axis == -1 else (y, x)
        if matrix.ndim < 2 or not vector.ndim:
            raise ShapeError(f"Expected a matrix and a vector, not shapes {matrix.shape} and {vector.shape}.")
        result = product(x, y)
        return shaped(result, [size for n, size in enumerate(result.shape) if n != result.ndim + axis])

    return function


register("matvec", _dropping(-1, lambda matrix, vector: matrix @ vector[..., None]))
register("vecmat", _dropping(-2, lambda vector, matrix: xp.conj(vector)[..., None, :] @ matrix))
