"""Arithmetic, logic, casts and activations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from xpgrad.backends.base import DType
from xpgrad.core import xp
from xpgrad.core.custom import stop_gradient
from xpgrad.nn import functional as F
from xpgrad.onnx.ops.table import Context, Known, available, cast, dtype, op


def _unary(name: str, function: Callable[[Any], Any]) -> None:
    op(name)(lambda x: function(x))


def _binary(name: str, function: Callable[[Any, Any], Any], **traits: Any) -> None:
    @op(name, **traits)
    def binary(a: Any, b: Any, *, broadcast: int = 0, axis: int | None = None) -> Any:
        # Before opset 7, `b` could be lined up with any axis of `a`.
        if broadcast and axis is not None:
            b = xp.reshape(b, (*b.shape, *(1,) * (a.ndim - b.ndim - axis % a.ndim)))
        return function(a, b)


def _divide(a: Any, b: Any) -> Any:
    if dtype(a).kind == "f":
        return xp.divide(a, b)
    return xp.floor_divide(xp.subtract(a, _truncated_remainder(a, b)), b)


def _truncated_remainder(a: Any, b: Any) -> Any:
    if dtype(a).kind == "f":
        return xp.copysign(xp.remainder(xp.abs(a), xp.abs(b)), a)
    rest = xp.remainder(a, b)
    differs = xp.logical_and(xp.not_equal(rest, 0), xp.not_equal(xp.less(a, 0), xp.less(b, 0)))
    return xp.where(differs, xp.subtract(rest, b), rest)


def _power(x: Any, y: Any) -> Any:
    if dtype(x).kind == "f":
        return xp.pow(x, cast(y, dtype(x)))
    if dtype(y).kind == "f":
        return cast(xp.pow(xp.astype(x, y.dtype), y), dtype(x))
    y = cast(y, dtype(x))
    # A negative power is a fraction, which rounds to 0 unless the base is 1 or -1.
    return xp.where(xp.logical_and(xp.less(y, 0), xp.not_equal(xp.abs(x), 1)), 0, xp.pow(x, xp.abs(y)))


for _name in "Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Expm1 Floor IsNaN Log Log1p".split():  # noqa: SIM905
    _unary(_name, getattr(xp, _name.lower()))
for _name in "Reciprocal Round Sign Sin Sinh Sqrt Tan Tanh".split():  # noqa: SIM905
    _unary(_name, getattr(xp, _name.lower()))
_unary("BitwiseNot", xp.bitwise_invert)
_unary("Erf", lambda x: cast(xp.special.erf(x), dtype(x)))
_unary("HardSwish", F.hardswish)
_unary("Mish", F.mish)
_unary("Neg", xp.negative)
_unary("Not", xp.logical_not)
_unary("Relu", F.relu)
_unary("Sigmoid", F.sigmoid)
_unary("Softplus", lambda x: xp.logaddexp(x, 0.0))
_unary("Softsign", F.softsign)
_unary("StopGradient", stop_gradient)
for _name, _function in {
    **{"Add": xp.add, "Sub": xp.subtract, "Mul": xp.multiply, "Div": _divide, "Equal": xp.equal},
    **{
        "Greater": xp.greater,
        "GreaterOrEqual": xp.greater_equal,
        "Less": xp.less,
        "LessOrEqual": xp.less_equal,
    },
    **{"And": xp.logical_and, "Or": xp.logical_or, "Xor": xp.logical_xor},
    **{"BitwiseAnd": xp.bitwise_and, "BitwiseOr": xp.bitwise_or, "BitwiseXor": xp.bitwise_xor},
}.items():
    _binary(_name, _function)
_binary("Pow", _power, settings="b")

op("Sum")(lambda *xs: functools.reduce(xp.add, xs))
op("Mean")(lambda *xs: xp.divide(functools.reduce(xp.add, xs), len(xs)))
op("Max")(lambda *xs: functools.reduce(xp.maximum, xs))
op("Min")(lambda *xs: functools.reduce(xp.minimum, xs))
op("Where")(lambda condition, x, y: xp.where(condition, x, y))
op("Mod")(lambda a, b, fmod=0: _truncated_remainder(a, b) if fmod else xp.remainder(a, b))
op("Cast")(lambda x, *, to: cast(x, to))
op("Elu")(lambda x, *, alpha: F.elu(x, alpha))
op("Celu")(lambda x, *, alpha: F.celu(x, alpha))
op("Selu")(lambda x, *, alpha, gamma: xp.multiply(F.elu(x, alpha), gamma))
op("Gelu", choices={"approximate": ("none", "tanh")})(lambda x, *, approximate: F.gelu(x, approximate))
op("LeakyRelu")(lambda x, *, alpha: F.leaky_relu(x, alpha))
op("ThresholdedRelu")(lambda x, *, alpha: F.threshold(x, alpha, 0.0))
op("HardSigmoid")(lambda x, *, alpha, beta: F.hardtanh(x * alpha + beta, 0.0, 1.0))


@op("CastLike", takes_anything=True)
def _cast_like(x: Any, like: Any) -> Any:
    to: DType = dtype(like)
    return Known(x.array.astype(available(to))) if type(x) is Known else cast(x, to)


@op("BitShift", choices={"direction": ("LEFT", "RIGHT")})
def _shift(x: Any, y: Any, *, direction: str) -> Any:
    bits = 8 * dtype(x).itemsize
    fits = xp.logical_and(xp.greater_equal(y, 0), xp.less(y, bits))
    shift = xp.bitwise_left_shift if direction == "LEFT" else xp.bitwise_right_shift
    shifted = shift(x, xp.where(fits, y, bits - 1))
    return shifted if direction == "RIGHT" and dtype(x).kind == "i" else xp.where(fits, shifted, 0)


@op("IsInf")
def _is_inf(x: Any, *, detect_negative: int, detect_positive: int) -> Any:
    return xp.logical_and(
        xp.isinf(x), xp.where(xp.less(x, 0), bool(detect_negative), xp.asarray(bool(detect_positive)))
    )


@op("Clip", settings="min max")
def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """At a bound the slope is 0, as in `hardtanh`, which is what exporters write as Clip."""
    if min is not None:
        x = xp.where(xp.less_equal(x, min), min, x)
    return x if max is None else xp.where(xp.greater_equal(x, max), max, x)


@op("PRelu")
def _prelu(x: Any, slope: Any, *, context: Context) -> Any:
    if context.step.opset < 7 and slope.ndim == 1 and x.ndim > 2:
        slope = xp.reshape(slope, (-1, *(1,) * (x.ndim - 2)))
    return xp.where(xp.greater(x, 0), x, xp.multiply(x, slope))


@op("Shrink")
def _shrink(x: Any, *, bias: float, lambd: float) -> Any:
    moved = xp.where(xp.less(x, -lambd), xp.add(x, bias), xp.subtract(x, bias))
    return cast(xp.where(xp.greater(xp.abs(x), lambd), moved, 0), dtype(x))
