"""Primitives that ONNX lacks, in terms of those that it has."""

from __future__ import annotations

import math
from typing import Any

from xpgrad.compiler.decompose import FOR_KERNELS
from xpgrad.compiler.simplify import Decompositions
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import PRIMITIVES, Primitive
from xpgrad.core.primitives import dispersion
from xpgrad.core.values import Tracer, Value, dtype_of, spec_of
from xpgrad.core.xp import special  # noqa: F401

# One of ONNX's own ops, in place of the primitives that make it up.
layer = Primitive("layer", impl=NotImplemented, shape=lambda *args, spec, **_: spec, batch=NotImplemented)
del PRIMITIVES[layer.name]


def held(x: Value) -> Value:
    """`stop_gradient` in a form that simplifying keeps, so that a loaded model can honour it."""
    return layer(x, spec=spec_of(x), op="StopGradient", attributes=()) if isinstance(x, Tracer) else x


def _number(like: Value, number: float) -> Value:
    return dtype_of(like).type(number)


def _is_negative(x: Value) -> Value:
    """The sign bit, except of a NaN."""
    return ops.logical_or(ops.less(x, 0), ops.less(ops.divide(1, x), 0))


def _with_sign(x: Value, sign: Value) -> Value:
    size = ops.absolute(x)
    return ops.where(_is_negative(sign), ops.negative(size), size)


def _corrected(x: Value, plain: Value, ratio: Value, is_tiny: Value, is_near: Value) -> Value:
    """Near 0, `plain` times a ratio that undoes the rounding of 1 + x (Kahan's way), with its own slope."""
    exact = ops.where(is_tiny, x, ops.where(is_near, ops.multiply(plain, ratio), plain))
    return ops.where(is_near, ops.add(plain, held(ops.subtract(exact, plain))), plain)


def _log1p(x: Value) -> Value:
    rounded = ops.add(x, 1)
    ratio = ops.divide(x, ops.subtract(rounded, 1))
    return _corrected(x, ops.log(rounded), ratio, ops.equal(rounded, 1), ops.less(ops.absolute(x), 0.5))


def _expm1(x: Value) -> Value:
    power = ops.exp(x)
    ratio = ops.divide(x, ops.log(power))
    return _corrected(x, ops.subtract(power, 1), ratio, ops.equal(power, 1), ops.less(ops.absolute(x), 0.5))


def _atan2(y: Value, x: Value) -> Value:
    both_zero = ops.logical_and(ops.equal(x, 0), ops.equal(y, 0))
    is_steep = ops.less(ops.absolute(x), ops.absolute(y))
    below = ops.where(is_steep, y, ops.where(both_zero, _number(x, 1), x))
    angle = ops.atan(ops.divide(ops.where(is_steep, x, y), below))
    half_turn = _with_sign(_number(x, math.pi), y)
    flat = ops.where(_is_negative(x), ops.add(angle, half_turn), angle)
    return ops.where(is_steep, ops.subtract(ops.multiply(half_turn, 0.5), angle), flat)


def _hypot(x: Value, y: Value) -> Value:
    size = held(ops.maximum(ops.absolute(x), ops.absolute(y)))
    scale = ops.where(ops.logical_or(ops.equal(size, 0), ops.isinf(size)), _number(x, 1), size)
    return ops.multiply(ops.sqrt(ops.add(*[ops.square(ops.divide(own, scale)) for own in (x, y)])), scale)


def _floor_divide(x: Value, y: Value) -> Value:
    if dtype_of(x).kind != "f":
        return None
    return ops.round_even(ops.divide(ops.subtract(x, ops.remainder(x, y)), y))


def _sech_squared(x: Value) -> Value:
    """Without Sigmoid, whose tail runtimes round to 0."""
    power = ops.exp(ops.multiply(ops.where(ops.less(x, 0), x, ops.negative(x)), 2))
    return ops.divide(ops.multiply(power, 4), ops.square(ops.add(power, 1)))


def _erf(x: Value) -> Value:
    return PRIMITIVES["special.erf"](x)


_BY_NAME: dict[str, Any] = {
    "log1p": _log1p,
    "expm1": _expm1,
    "log2": lambda x: ops.multiply(ops.log(x), 1 / math.log(2)),
    "log10": lambda x: ops.multiply(ops.log(x), 1 / math.log(10)),
    "atan2": _atan2,
    "hypot": _hypot,
    "copysign": _with_sign,
    "signbit": _is_negative,
    "trunc": lambda x: ops.where(ops.less(x, 0), ops.ceil(x), ops.floor(x)),
    "floor_divide": _floor_divide,
    "isinf": lambda x: ops.equal(ops.absolute(x), math.inf),
    "isfinite": lambda x: ops.less(ops.absolute(x), math.inf),
    "not_equal": lambda x, y: ops.logical_not(ops.equal(x, y)),
    "sech_squared": _sech_squared,
    "natural_exponent": lambda x: x,
    "special.erfc": lambda x: ops.subtract(1, _erf(x)),
    "special.ndtr": lambda x: ops.multiply(ops.add(_erf(ops.multiply(x, math.sqrt(0.5))), 1), 0.5),
    "special.exp2": lambda x: ops.power(2, x),
    "special.exp10": lambda x: ops.power(10, x),
    "special.gap": lambda x, y: ops.where(ops.equal(x, y), _number(x, 0), ops.subtract(x, y)),
}
_AS_FOR_KERNELS = (
    ops.logaddexp,
    ops.clip_below,
    ops.clip_above,
    ops.square,
    dispersion.variance,
    dispersion.standard_deviation,
)
FOR_EXPORT: Decompositions = {
    **{PRIMITIVES[name]: rule for name, rule in _BY_NAME.items()},
    **{primitive: FOR_KERNELS[primitive] for primitive in _AS_FOR_KERNELS},
    # At 0 a norm's slope is 0, and a root's is not.
    ops.norm_root: lambda x: ops.where(ops.equal(x, 0), _number(x, 0), ops.sqrt(x)),
}
