"""Each elementwise primitive in device instructions, with NumPy's results at the edges."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.compiler.device.ir import Builder, Reg

HALF, SINGLE = np.dtype("float16"), np.dtype("float32")


class Op(NamedTuple):
    """`cost` is roughly in instructions."""

    emit: Callable[..., Reg]
    cost: int = 1


def unsigned(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _instructions(**names: str) -> dict[str, Op]:
    return {name: Op(lambda b, *args, own=own: b.op(own, *args)) for name, own in names.items()}


def _function(name: str, cost: int = 1) -> Op:
    return Op(lambda b, *args: b.call(name, *args), cost)


def _width(x: Reg) -> int:
    return 8 * x.dtype.itemsize


def _is_within(b: Builder, x: Reg, limit: Any) -> Reg:
    """`0 <= x < limit`."""
    own = unsigned(x.dtype)
    return b.op("lt", b.convert(x, own), b.convert(limit, own) if type(limit) is Reg else limit)


def _shift(name: str) -> Op:
    def emit(b: Builder, x: Reg, y: Reg) -> Reg:
        fits = _is_within(b, y, _width(x))
        shifted = b.op(name, x, b.select(fits, y, _width(x) - 1))
        return shifted if name == "shr" and x.dtype.kind == "i" else b.select(fits, shifted, 0)

    return Op(emit)


def _unsigned_division(name: str) -> Op:
    def emit(b: Builder, x: Reg, y: Reg) -> Reg:
        zero = b.op("eq", y, 0)
        return b.select(zero, 0, b.op(name, x, b.select(zero, 1, y)))

    return Op(emit, 20)


def _floored_division(b: Builder, x: Reg, y: Reg) -> tuple[Reg, Reg]:
    zero, minus_one = b.op("eq", y, 0), b.op("eq", y, -1)
    safe = b.select(b.op("or", zero, minus_one), 1, y)
    quotient, rest = b.op("div", x, safe), b.op("rem", x, safe)
    too_high = b.op("and", b.op("ne", rest, 0), b.op("lt", b.op("xor", rest, y), 0))
    quotient = b.select(too_high, b.op("sub", quotient, 1), quotient)
    quotient = b.select(minus_one, b.op("sub", 0, x), b.select(zero, 0, quotient))
    return quotient, b.select(too_high, b.op("add", rest, y), rest)


def _integer_power(b: Builder, x: Reg, y: Reg) -> Reg:
    result, base, exponent = b.variable(b.constant(1, x.dtype)), b.variable(x), b.variable(y)
    with b.loop(0, _width(x)):
        so_far, square, bits = b.get(result), b.get(base), b.get(exponent)
        b.set(result, b.select(b.op("eq", b.op("and", bits, 1), 0), so_far, b.op("mul", so_far, square)))
        b.set(base, b.op("mul", square, square))
        b.set(exponent, b.op("shr", bits, 1))
    return b.get(result)


def wrapped_index(b: Builder, index: Reg, size: Reg) -> tuple[Reg, Reg]:
    """The position that an index means, and whether there is one."""
    wrapped = b.select(b.op("lt", index, 0), b.op("add", index, size), index)
    return wrapped, _is_within(b, wrapped, size)


def _safe_index(b: Builder, index: Reg, size: Reg) -> Reg:
    """A bad index reads row 0. A kernel of its own reports it, and the call's results are dropped."""
    wrapped, exists = wrapped_index(b, index, size)
    return b.select(exists, wrapped, 0)


def _is_nan(b: Builder, x: Reg) -> Reg:
    return b.op("ne", x, x)


def _truncated_remainder(b: Builder, x: Reg, y: Reg) -> tuple[Reg, Reg]:
    """C's fmod, and where its sign is not the divisor's."""
    rest = b.call("fmod", x, y)
    return rest, b.select(b.op("lt", y, 0), b.op("lt", 0, rest), b.op("lt", rest, 0))


def _remainder(b: Builder, x: Reg, y: Reg) -> Reg:
    rest, opposed = _truncated_remainder(b, x, y)
    return b.select(opposed, b.op("add", rest, y), b.call("copysign", rest, y))


def _floor_divide(b: Builder, x: Reg, y: Reg) -> Reg:
    rest, opposed = _truncated_remainder(b, x, y)
    nearly = b.op("div", b.op("sub", x, rest), y)
    nearly = b.select(opposed, b.op("sub", nearly, 1), nearly)
    below, plain = b.call("floor", nearly), b.op("div", x, y)
    whole = b.select(b.op("lt", 0.5, b.op("sub", nearly, below)), b.op("add", below, 1), below)
    whole = b.select(b.op("eq", nearly, 0), b.call("copysign", 0, plain), whole)
    return b.select(b.op("eq", y, 0), plain, whole)


def _sech_squared(b: Builder, x: Reg) -> Reg:
    decay = b.call("exp", b.op("neg", b.call("fabs", x)))
    sech = b.op("div", b.op("add", decay, decay), b.op("add", b.op("mul", decay, decay), 1))
    return b.op("mul", sech, sech)


def _sign(b: Builder, x: Reg, otherwise: Reg) -> Reg:
    return b.select(b.op("lt", 0, x), 1, b.select(b.op("lt", x, 0), -1, otherwise))


_LIBRARY = "exp expm1 log log1p log2 log10 sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh"
_EQUALITY = _instructions(equal="eq", not_equal="ne")
_NUMBER = _EQUALITY | _instructions(add="add", subtract="sub", multiply="mul", less="lt", less_equal="le")
_FLOAT = {
    **_NUMBER,
    **_instructions(negative="neg"),
    **{name: _function(name, 20) for name in (*_LIBRARY.split(), "hypot")},
    **{f"special.{name}": _function(name, 40) for name in ("exp2", "exp10", "cbrt", "erf", "erfc")},
    **{name: _function(name) for name in ("floor", "ceil", "trunc", "copysign", "nextafter")},
    "divide": Op(lambda b, x, y: b.op("div", x, y), 8),
    "sqrt": _function("sqrt", 8),
    "pow": _function("pow", 80),
    "abs": _function("fabs"),
    "round": _function("rint"),
    "sign": Op(lambda b, x: _sign(b, x, b.call("fabs", x)), 5),
    # A NaN on either side wins.
    "maximum": Op(lambda b, x, y: b.select(b.op("or", b.op("lt", y, x), _is_nan(b, x)), x, y), 4),
    "minimum": Op(lambda b, x, y: b.select(b.op("or", b.op("lt", x, y), _is_nan(b, x)), x, y), 4),
    "remainder": Op(_remainder, 40),
    "floor_divide": Op(_floor_divide, 60),
    "logistic": Op(lambda b, x: b.op("div", 1, b.op("add", b.call("exp", b.op("neg", x)), 1)), 24),
    "sech_squared": Op(_sech_squared, 26),
    "special.ndtr": Op(lambda b, x: b.op("mul", b.call("erfc", b.op("mul", x, -math.sqrt(0.5))), 0.5), 42),
    "special.gap": Op(lambda b, x, y: b.select(b.op("eq", x, y), 0, b.op("sub", x, y)), 3),
    "isnan": Op(_is_nan),
    "isinf": Op(lambda b, x: b.op("eq", b.call("fabs", x), math.inf)),
    "isfinite": Op(lambda b, x: b.op("lt", b.call("fabs", x), math.inf)),
    "signbit": Op(lambda b, x: b.op("lt", b.bitcast(x, np.dtype(f"i{x.dtype.itemsize}")), 0)),
}
_INTEGER = {
    **_NUMBER,
    **_instructions(bitwise_and="and", bitwise_or="or", bitwise_xor="xor", bitwise_invert="not"),
    "negative": Op(lambda b, x: b.op("sub", 0, x)),
    "pow": Op(_integer_power, 100),
    "maximum": Op(lambda b, x, y: b.select(b.op("lt", y, x), x, y)),
    "minimum": Op(lambda b, x, y: b.select(b.op("lt", x, y), x, y)),
    "bitwise_left_shift": _shift("shl"),
    "bitwise_right_shift": _shift("shr"),
}
_SIGNED = _INTEGER | {
    "abs": Op(lambda b, x: b.select(b.op("lt", x, 0), b.op("sub", 0, x), x)),
    "sign": Op(lambda b, x: _sign(b, x, x)),
    "floor_divide": Op(lambda b, x, y: _floored_division(b, x, y)[0], 24),
    "remainder": Op(lambda b, x, y: _floored_division(b, x, y)[1], 24),
    "wrap_index": Op(_safe_index, 3),
}
_UNSIGNED = _INTEGER | {
    "sign": Op(lambda b, x: b.select(b.op("eq", x, 0), x, 1)),
    "floor_divide": _unsigned_division("div"),
    "remainder": _unsigned_division("rem"),
}
_BOOLEAN = {
    **_EQUALITY,
    **_instructions(add="or", maximum="or", logical_or="or", logical_xor="ne", logical_not="not"),
    **_instructions(multiply="and", minimum="and", logical_and="and"),
}
_BY_KIND: dict[str, dict[str, Op]] = {"f": _FLOAT, "i": _SIGNED, "u": _UNSIGNED, "b": _BOOLEAN, "c": {}}


def _widened(b: Builder, x: Reg) -> Reg:
    return b.convert(x, SINGLE) if x.dtype == HALF else x


def _convert(b: Builder, x: Reg, target: DType) -> Reg:
    x = _widened(b, x)
    if target == HALF and x.dtype.kind != "f":
        x = b.convert(x, SINGLE)  # An integer that this rounds is too large for float16 anyway.
    if x.dtype.kind != "f" or target.kind not in "iu":
        return b.convert(x, target)
    # Through a wide signed integer, so that small negative numbers wrap as in NumPy.
    whole = b.convert(b.convert(x, np.dtype("i4" if target.itemsize < 4 or target == "i4" else "i8")), target)
    return b.select(b.op("le", 2.0**63, x), b.convert(x, target), whole) if target == "u8" else whole


def _find(name: str, operand: DType, result: DType) -> Op | None:
    if name == "where":
        return Op(lambda b, condition, x, y: b.select(condition, x, y))
    if "c" in (operand.kind, result.kind) or (name == "nextafter" and operand == HALF):
        return None
    if name.startswith("to_"):
        return Op(lambda b, x: _convert(b, x, result))
    return _BY_KIND[operand.kind].get(name)


def cost(name: str, operand: DType, result: DType) -> int | None:
    op = _find(name, operand, result)
    return None if op is None else op.cost


def apply(b: Builder, name: str, args: Sequence[Reg], result: DType) -> Reg:
    """float16 is worked out in float32 and rounded after each op, as NumPy does."""
    op = _find(name, args[-1].dtype, result)
    assert op is not None
    value = op.emit(b, *(args if name == "where" else [_widened(b, arg) for arg in args]))
    return b.convert(value, HALF) if result == HALF else value
