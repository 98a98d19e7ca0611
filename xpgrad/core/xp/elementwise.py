"""The standard's elementwise functions: promote the operands, check their kind, call a primitive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpgrad.core import aliasing
from xpgrad.core import primitives as ops
from xpgrad.core.handle import Handle
from xpgrad.core.operands import box, box_new, cast, promote, unbox, unshared
from xpgrad.core.rules import Elementwise
from xpgrad.core.values import BOOL, HOST_SCALARS, Value, dtype_of
from xpgrad.errors import ArgumentTypeError, ArgumentValueError

FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")


class Domain(NamedTuple):
    """The NumPy kinds that a function takes, after integers have become floats if `inexact`."""

    kinds: str
    name: str
    inexact: bool = False


ANY = Domain("biufc", "numbers")
NUMBERS = Domain("iufc", "numbers other than booleans")
ORDERED = Domain("biuf", "real numbers")
REAL = Domain("iuf", "real numbers other than booleans")
INEXACT = Domain("fc", "numbers", inexact=True)
REAL_FLOAT = Domain("f", "real numbers", inexact=True)
BITS = Domain("biu", "integers or booleans")
INTEGERS = Domain("iu", "integers")


class Function:
    """`on_values` takes values of one dtype in `domain`. `on_booleans` replaces it for those."""

    def __init__(
        self,
        name: str,
        on_values: Callable[..., Value],
        domain: Domain,
        on_booleans: Callable[..., Value] | None = None,
    ) -> None:
        self.__name__ = self.__qualname__ = name
        self.__doc__ = f"The array API standard's `{name}`."
        self.on_values = on_values.call if isinstance(on_values, Elementwise) else on_values
        self.domain = domain
        self.on_booleans = on_booleans

    def __repr__(self) -> str:
        return f"<function xp.{self.__name__}>"

    def __reduce__(self) -> str:
        return self.__name__

    def compute(self, *operands: Any) -> Value:
        values, dtype = promote(*operands, inexact=self.domain.inexact)
        if dtype.kind not in self.domain.kinds:
            raise ArgumentTypeError(f"{self.__name__} takes {self.domain.name}, not {dtype}.")
        result = (self.on_booleans if dtype.kind == "b" and self.on_booleans else self.on_values)(*values)
        return unshared(result) if result is values[0] else result


class UnaryFunction(Function):
    def __call__(self, x: Any, /) -> Any:
        if type(x) is Handle and (value := x._value) is not None:
            dtype = value.dtype
            if (dtype is FLOAT64 or dtype is FLOAT32) and "f" in self.domain.kinds:
                return Handle(self.on_values(value))
        return box(self.compute(x))


class BinaryFunction(Function):
    def __call__(self, x1: Any, x2: Any, /) -> Any:
        return box(self.compute(x1, x2))


def _is(kinds: str, x: Value) -> bool:
    return dtype_of(x).kind in kinds


def _unless(kinds: str, function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """`function`, except that it leaves values of `kinds` as they are."""
    return lambda x: x if _is(kinds, x) else function(x)


def _logical(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *values: function(*[ops.convert(value, BOOL) for value in values])


def _power(x: Value, y: Value) -> Value:
    if _is("i", y) and type(y) in HOST_SCALARS and y < 0:
        raise ArgumentValueError(
            "An integer to a negative power is not an integer. Convert it to a float first."
        )
    if type(y) in HOST_SCALARS and y == 2:
        return ops.square(x)
    if type(y) in HOST_SCALARS and y == 0.5:
        return ops.sqrt(x)
    return ops.power(x, y)


def _never_for_integers(test: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: test(x) if _is("fc", x) else ops.not_equal(x, x)


def _false_then_true(x: Value, y: Value) -> Value:
    return ops.logical_and(ops.logical_not(x), y)


abs = UnaryFunction("abs", _unless("bu", ops.absolute), ANY)
acos = UnaryFunction("acos", ops.acos, INEXACT)
acosh = UnaryFunction("acosh", ops.acosh, INEXACT)
add = BinaryFunction("add", ops.add, ANY, ops.logical_or)
asin = UnaryFunction("asin", ops.asin, INEXACT)
asinh = UnaryFunction("asinh", ops.asinh, INEXACT)
atan = UnaryFunction("atan", ops.atan, INEXACT)
atan2 = BinaryFunction("atan2", ops.atan2, REAL_FLOAT)
atanh = UnaryFunction("atanh", ops.atanh, INEXACT)
bitwise_and = BinaryFunction("bitwise_and", ops.bitwise_and, BITS, ops.logical_and)
bitwise_invert = UnaryFunction("bitwise_invert", ops.bitwise_invert, BITS, ops.logical_not)
bitwise_left_shift = BinaryFunction("bitwise_left_shift", ops.shift_left, INTEGERS)
bitwise_or = BinaryFunction("bitwise_or", ops.bitwise_or, BITS, ops.logical_or)
bitwise_right_shift = BinaryFunction("bitwise_right_shift", ops.shift_right, INTEGERS)
bitwise_xor = BinaryFunction("bitwise_xor", ops.bitwise_xor, BITS, ops.logical_xor)
ceil = UnaryFunction("ceil", _unless("biu", ops.ceil), ORDERED)
conj = UnaryFunction("conj", ops.conjugate, ANY)
copysign = BinaryFunction("copysign", ops.copysign, REAL_FLOAT)
cos = UnaryFunction("cos", ops.cos, INEXACT)
cosh = UnaryFunction("cosh", ops.cosh, INEXACT)
divide = BinaryFunction("divide", ops.divide, INEXACT)
equal = BinaryFunction("equal", ops.equal, ANY)
exp = UnaryFunction("exp", ops.exp, INEXACT)
expm1 = UnaryFunction("expm1", ops.expm1, INEXACT)
floor = UnaryFunction("floor", _unless("biu", ops.floor), ORDERED)
floor_divide = BinaryFunction("floor_divide", ops.floor_divide, REAL)
greater = BinaryFunction("greater", lambda x, y: ops.less(y, x), ORDERED, lambda x, y: _false_then_true(y, x))
greater_equal = BinaryFunction(
    "greater_equal",
    lambda x, y: ops.less_equal(y, x),
    ORDERED,
    lambda x, y: ops.logical_not(_false_then_true(x, y)),
)
hypot = BinaryFunction("hypot", ops.hypot, REAL_FLOAT)
isfinite = UnaryFunction("isfinite", lambda x: ops.isfinite(x) if _is("fc", x) else ops.equal(x, x), ANY)
isinf = UnaryFunction("isinf", _never_for_integers(ops.isinf), ANY)
isnan = UnaryFunction("isnan", _never_for_integers(ops.isnan), ANY)
less = BinaryFunction("less", ops.less, ORDERED, _false_then_true)
less_equal = BinaryFunction(
    "less_equal", ops.less_equal, ORDERED, lambda x, y: ops.logical_not(_false_then_true(y, x))
)
log = UnaryFunction("log", ops.log, INEXACT)
log1p = UnaryFunction("log1p", ops.log1p, INEXACT)
log2 = UnaryFunction("log2", ops.log2, INEXACT)
log10 = UnaryFunction("log10", ops.log10, INEXACT)
logaddexp = BinaryFunction("logaddexp", ops.logaddexp, REAL_FLOAT)
logical_and = BinaryFunction("logical_and", _logical(ops.logical_and), ANY)
logical_not = UnaryFunction("logical_not", _logical(ops.logical_not), ANY)
logical_or = BinaryFunction("logical_or", _logical(ops.logical_or), ANY)
logical_xor = BinaryFunction("logical_xor", _logical(ops.logical_xor), ANY)
maximum = BinaryFunction("maximum", ops.maximum, ORDERED, ops.logical_or)
minimum = BinaryFunction("minimum", ops.minimum, ORDERED, ops.logical_and)
multiply = BinaryFunction("multiply", ops.multiply, ANY, ops.logical_and)
negative = UnaryFunction("negative", ops.negative, NUMBERS)
not_equal = BinaryFunction("not_equal", ops.not_equal, ANY)
positive = UnaryFunction("positive", lambda x: x, NUMBERS)
pow = BinaryFunction("pow", _power, NUMBERS)
reciprocal = UnaryFunction("reciprocal", lambda x: ops.divide(1, x), INEXACT)
remainder = BinaryFunction("remainder", ops.remainder, REAL)
round = UnaryFunction("round", _unless("biu", ops.round_even), ANY)
sign = UnaryFunction("sign", ops.direction, NUMBERS)
signbit = UnaryFunction("signbit", ops.signbit, REAL_FLOAT)
sin = UnaryFunction("sin", ops.sin, INEXACT)
sinh = UnaryFunction("sinh", ops.sinh, INEXACT)
sqrt = UnaryFunction("sqrt", ops.sqrt, INEXACT)
square = UnaryFunction("square", ops.square, NUMBERS)
subtract = BinaryFunction("subtract", ops.subtract, NUMBERS)
tan = UnaryFunction("tan", ops.tan, INEXACT)
tanh = UnaryFunction("tanh", ops.tanh, INEXACT)
trunc = UnaryFunction("trunc", _unless("biu", ops.trunc), ORDERED)

logistic = UnaryFunction("logistic", ops.logistic, REAL_FLOAT)


def _part(x: Any, read: Callable[[Value], Value], what: str) -> Any:
    if type(x) is Handle and not aliasing.is_scalar(x):
        return aliasing.view(x, aliasing.ReadOnly(read, what))
    return box(read(unbox(x)))


def real(x: Any, /) -> Any:
    if _is("c", unbox(x)):
        return _part(x, ops.real, "real")
    return x if type(x) is Handle else box(unshared(unbox(x)))


def imag(x: Any, /) -> Any:
    value = unbox(x)
    return _part(x, ops.imag, "imag") if _is("c", value) else box(ops.zeros_like(value))


def where(condition: Any, x1: Any, x2: Any, /) -> Any:
    result = ops.where(cast(condition, BOOL), *promote(x1, x2)[0])
    return box_new(result, contiguous=aliasing.results_are_contiguous())


def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    result = box(unshared(unbox(x))) if min is None and max is None else x
    result = result if min is None else maximum(result, min)
    return result if max is None else minimum(result, max)
