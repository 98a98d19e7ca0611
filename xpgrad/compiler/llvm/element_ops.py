"""One line of LLVM for each elementwise primitive, by the kind of its operands."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xpgrad.backends.base import DType
from xpgrad.compiler.kernel import has_arithmetic
from xpgrad.compiler.llvm.builder import Builder, Reg, element_type, float_literal
from xpgrad.compiler.llvm.vector_math import (
    exponentials,
    fixed_powers,
    logarithms,
    powers,
    special,
    stepwise,
    trigonometry,
)
from xpgrad.compiler.llvm.vector_math.linking import called, inlined

Emit = Callable[..., Reg]


class Op(NamedTuple):
    """`cost` is in instructions. With `per_lane`, it is paid for each lane."""

    emit: Emit
    cost: int = 1
    per_lane: bool = False


def _instruction(opcode: str, cost: int = 1) -> Op:
    return Op(lambda b, x, y: b.binary(opcode, x, y), cost)


def _comparison(predicate: str) -> Op:
    return Op(lambda b, x, y: b.compare(predicate, x, y))


def _intrinsic(name: str, cost: int = 1) -> Op:
    return Op(lambda b, *args: b.intrinsic(name, *args), cost)


def _extreme(predicate: str) -> Op:
    return Op(lambda b, x, y: b.select(b.compare(predicate, x, y), x, y))


def _float_extreme(predicate: str) -> Op:
    """A NaN on either side wins."""
    return Op(
        lambda b, x, y: b.select(b.binary("or", b.compare(predicate, x, y), b.compare("uno", x, 0)), x, y), 4
    )


def _bits(x: Reg) -> int:
    return int(x.element[1:])


def _shift(opcode: str) -> Op:
    """Shifting by the width or more gives 0, as in NumPy. In LLVM it is undefined."""
    return Op(lambda b, x, y: b.select(b.compare("ult", y, _bits(x)), b.binary(opcode, x, y), 0))


def _arithmetic_shift(b: Builder, x: Reg, y: Reg) -> Reg:
    return b.binary("ashr", x, b.select(b.compare("ult", y, _bits(x)), y, _bits(x) - 1))


def _unsigned_division(opcode: str) -> Op:
    """Dividing by 0 gives 0, as in NumPy. The processor would trap."""

    def emit(b: Builder, x: Reg, y: Reg) -> Reg:
        zero = b.compare("eq", y, 0)
        return b.select(zero, 0, b.binary(opcode, x, b.select(zero, 1, y)))

    return Op(emit, 20, per_lane=True)


def _floored_division(b: Builder, x: Reg, y: Reg) -> tuple[Reg, Reg]:
    zero, minus_one = b.compare("eq", y, 0), b.compare("eq", y, -1)
    safe = b.select(b.binary("or", zero, minus_one), 1, y)
    quotient, rest = b.binary("sdiv", x, safe), b.binary("srem", x, safe)
    too_high = b.binary("and", b.compare("ne", rest, 0), b.compare("slt", b.binary("xor", rest, y), 0))
    quotient = b.select(too_high, b.binary("sub", quotient, 1), quotient)
    quotient = b.select(minus_one, b.binary("mul", x, -1), b.select(zero, 0, quotient))
    return quotient, b.select(too_high, b.binary("add", rest, y), rest)


def _wrap_index(b: Builder, index: Reg, size: Reg) -> Reg:
    wrapped = b.select(b.compare("slt", index, 0), b.binary("add", index, size), index)
    b.fail_if(b.compare("uge", wrapped, size))
    return wrapped


def _float_sign(b: Builder, x: Reg) -> Reg:
    return b.select(b.compare("ogt", x, 0), 1, b.select(b.compare("olt", x, 0), -1, b.intrinsic("fabs", x)))


def _signbit(b: Builder, x: Reg) -> Reg:
    return b.compare("slt", b.cast("bitcast", x, "i32" if x.element == "float" else "i64"), 0)


def _float_power(b: Builder, x: Reg, y: Reg) -> Reg:
    exponent = float_literal(y)
    if exponent not in fixed_powers.EXPONENTS:
        return called(powers.power)(b, x, y)
    return (inlined if x.element == "float" else called)(fixed_powers.formula(exponent))(b, x)


_FLOAT = {
    "add": _instruction("fadd"),
    "subtract": _instruction("fsub"),
    "multiply": _instruction("fmul"),
    "divide": _instruction("fdiv", 8),
    "negative": Op(lambda b, x: b.emit(f"fneg {x}", x.element, x.lanes)),
    "sqrt": _intrinsic("sqrt", 10),
    "abs": _intrinsic("fabs"),
    "copysign": _intrinsic("copysign", 3),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "trunc": _intrinsic("trunc"),
    "round": _intrinsic("nearbyint"),
    "sign": Op(_float_sign, 5),
    "maximum": _float_extreme("ogt"),
    "minimum": _float_extreme("olt"),
    "remainder": Op(called(stepwise.remainder), 40, per_lane=True),
    "floor_divide": Op(called(stepwise.floor_divide), 45, per_lane=True),
    "nextafter": Op(inlined(stepwise.nextafter), 14),
    "special.gap": Op(lambda b, x, y: b.select(b.compare("oeq", x, y), 0, b.binary("fsub", x, y)), 3),
    "equal": _comparison("oeq"),
    "not_equal": _comparison("une"),
    "less": _comparison("olt"),
    "less_equal": _comparison("ole"),
    "isnan": Op(lambda b, x: b.compare("uno", x, 0)),
    "isinf": Op(lambda b, x: b.compare("oeq", b.intrinsic("fabs", x), math.inf)),
    "isfinite": Op(lambda b, x: b.compare("olt", b.intrinsic("fabs", x), math.inf)),
    "signbit": Op(_signbit),
}
_INTEGER = {
    "add": _instruction("add"),
    "subtract": _instruction("sub"),
    "multiply": _instruction("mul"),
    "negative": Op(lambda b, x: b.binary("sub", b.like(x, 0), x)),
    "pow": Op(called(stepwise.integer_power), 40),
    "bitwise_and": _instruction("and"),
    "bitwise_or": _instruction("or"),
    "bitwise_xor": _instruction("xor"),
    "bitwise_invert": Op(lambda b, x: b.binary("xor", x, -1)),
    "bitwise_left_shift": _shift("shl"),
    "equal": _comparison("eq"),
    "not_equal": _comparison("ne"),
}
_SIGNED = _INTEGER | {
    "abs": Op(lambda b, x: b.select(b.compare("slt", x, 0), b.binary("mul", x, -1), x)),
    "sign": Op(
        lambda b, x: b.select(b.compare("sgt", x, 0), 1, _arithmetic_shift(b, x, b.like(x, _bits(x) - 1)))
    ),
    "maximum": _extreme("sgt"),
    "minimum": _extreme("slt"),
    "less": _comparison("slt"),
    "less_equal": _comparison("sle"),
    "bitwise_right_shift": Op(_arithmetic_shift),
    "floor_divide": Op(lambda b, x, y: _floored_division(b, x, y)[0], 20, per_lane=True),
    "remainder": Op(lambda b, x, y: _floored_division(b, x, y)[1], 20, per_lane=True),
    "wrap_index": Op(_wrap_index, 3),
}
_UNSIGNED = _INTEGER | {
    "sign": Op(lambda b, x: b.cast("zext", b.compare("ne", x, 0), x.element)),
    "maximum": _extreme("ugt"),
    "minimum": _extreme("ult"),
    "less": _comparison("ult"),
    "less_equal": _comparison("ule"),
    "bitwise_right_shift": _shift("lshr"),
    "floor_divide": _unsigned_division("udiv"),
    "remainder": _unsigned_division("urem"),
}
_BOOLEAN = {
    "add": _instruction("or"),
    "multiply": _instruction("and"),
    "logical_or": _instruction("or"),
    "logical_and": _instruction("and"),
    "logical_xor": _instruction("xor"),
    "logical_not": Op(lambda b, x: b.binary("xor", x, 1)),
    "equal": _comparison("eq"),
    "not_equal": _comparison("ne"),
}
# The code for each, and its cost in float32 and in float64.
_TRANSCENDENTAL = {
    "exp": (inlined(exponentials.exp), 18, 24),
    "expm1": (called(exponentials.expm1), 28, 34),
    "sinh": (called(exponentials.sinh), 44, 54),
    "cosh": (called(exponentials.cosh), 34, 40),
    "tanh": (inlined(exponentials.tanh), 20, 28),
    "sech_squared": (inlined(exponentials.sech_squared), 22, 30),
    "logistic": (inlined(exponentials.logistic), 20, 28),
    "log": (inlined(logarithms.log), 36, 42),
    "log1p": (called(logarithms.log1p), 50, 56),
    "log2": (called(logarithms.log2), 44, 50),
    "log10": (called(logarithms.log10), 44, 50),
    "asinh": (called(logarithms.asinh), 76, 82),
    "acosh": (called(logarithms.acosh), 68, 74),
    "atanh": (called(logarithms.atanh), 62, 68),
    "sin": (called(trigonometry.sin), 46, 44),
    "cos": (called(trigonometry.cos), 46, 44),
    "tan": (called(trigonometry.tan), 54, 52),
    "asin": (called(trigonometry.asin), 36, 44),
    "acos": (called(trigonometry.acos), 40, 48),
    "atan": (called(trigonometry.atan), 46, 54),
    "atan2": (called(trigonometry.atan2), 52, 60),
    "pow": (_float_power, 130, 170),
    "hypot": (called(powers.hypot), 36, 36),
    "special.exp2": (called(exponentials.exp2), 26, 32),
    "special.exp10": (called(powers.exp10), 60, 80),
    "special.cbrt": (called(powers.cbrt), 60, 62),
    "special.erf": (called(special.erf), 60, 86),
    "special.erfc": (called(special.erfc), 80, 86),
    "special.ndtr": (called(special.ndtr), 84, 90),
    "special.gammaln": (called(special.gammaln), 200, 104),
}
_BY_KIND = {"i": _SIGNED, "u": _UNSIGNED, "b": _BOOLEAN}
_FLOAT_BY_SIZE = {
    4: _FLOAT | {name: Op(emit, cost) for name, (emit, cost, _) in _TRANSCENDENTAL.items()},
    8: _FLOAT | {name: Op(emit, cost) for name, (emit, _, cost) in _TRANSCENDENTAL.items()},
}
_WHERE = Op(lambda b, condition, x, y: b.select(condition, x, y))


def convert(b: Builder, x: Reg, source: DType, target: DType) -> Reg:
    element, grows = element_type(target), target.itemsize > source.itemsize or source.kind == "b"
    if source.kind == "f" and target.kind == "f":
        return b.cast("fpext" if grows else "fptrunc", x, element)
    if target.kind == "f":
        return b.cast("sitofp" if source.kind == "i" else "uitofp", x, element)
    if source.kind != "f":
        return b.cast(("sext" if source.kind == "i" else "zext") if grows else "trunc", x, element)
    # Through a wide signed integer, so that small negative numbers wrap as in NumPy.
    whole = b.cast("fptosi", x, "i32" if target.itemsize < 4 or target == "int32" else "i64")
    if target == "uint64":
        whole = b.select(b.compare("oge", x, 2.0**63), b.cast("fptoui", x, "i64"), whole)
    return b.cast("trunc", b.emit(f"freeze {whole}", whole.element, whole.lanes), element)


def find(name: str, operand: DType, result: DType) -> Op | None:
    if name == "where":
        return _WHERE
    if not has_arithmetic(operand) or not has_arithmetic(result):
        return None
    if name.startswith("to_"):
        return Op(lambda b, x: convert(b, x, operand, result))
    return (_FLOAT_BY_SIZE[operand.itemsize] if operand.kind == "f" else _BY_KIND[operand.kind]).get(name)


def cost(name: str, operand: DType, result: DType) -> int | None:
    op = find(name, operand, result)
    return None if op is None else op.cost


def apply(b: Builder, name: str, args: Sequence[Reg], operand: DType, result: DType) -> Reg:
    op, lanes = find(name, operand, result), max(arg.lanes for arg in args)
    assert op is not None
    return op.emit(b, *[b.splat(arg, lanes) for arg in args])
