"""The standard's elementwise functions: promote the operands, check their kind, call a primitive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import aliasing
from xpgrad.core import primitives as ops
from xpgrad.core.handle import Handle, is_weak
from xpgrad.core.operands import as_dtype, box, box_new, cast, promote, unbox, unshared
from xpgrad.core.primitives import magnitudes, spacing
from xpgrad.core.rules import Elementwise
from xpgrad.core.values import BOOL, HOST_SCALARS, PYTHON_SCALARS, Tracer, Value, dtype_of, placement
from xpgrad.core.xp import integers
from xpgrad.core.xp.complex_parts import ImaginaryPart, RealPart
from xpgrad.errors import ArgumentTypeError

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


_COMPARISONS = {"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"}


class Operation(NamedTuple):
    """`on_values` takes values of one dtype in `domain`. `on_booleans` replaces it for those."""

    name: str
    on_values: Callable[..., Value]
    domain: Domain
    on_booleans: Callable[..., Value] | None

    def compute(self, *operands: Any) -> Value:
        if self.name in _COMPARISONS and integers.have_no_common_dtype(*operands):
            return integers.compare_exactly(self.on_values, *operands)
        values, dtype = promote(*operands, inexact=self.domain.inexact)
        if dtype.kind not in self.domain.kinds:
            raise ArgumentTypeError(f"{self.name} takes {self.domain.name}, not {dtype}.")
        result = (self.on_booleans if dtype.kind == "b" and self.on_booleans else self.on_values)(*values)
        return unshared(result) if result is values[0] else result


OPERATIONS: dict[Callable[..., Any], Operation] = {}


def _published(function: Callable[..., Any], operation: Operation) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = operation.name
    function.__doc__ = f"The array API standard's `{operation.name}`."
    OPERATIONS[function] = operation
    return function


def _unary(
    name: str,
    on_values: Callable[..., Value],
    domain: Domain,
    on_booleans: Callable[..., Value] | None = None,
) -> Callable[..., Any]:
    operation = Operation(name, on_values, domain, on_booleans)
    primitive = on_values if isinstance(on_values, Elementwise) and "f" in domain.kinds else None

    def function(x: Any, /) -> Any:
        # A traced float needs no promotion, and is most of what eager derivatives see.
        if type(x) is Handle and isinstance(value := x._value, Tracer) and primitive is not None:
            trace, dtype = value.trace, value.dtype
            if (dtype is FLOAT64 or dtype is FLOAT32) and trace.alive and trace.direct:
                return Handle(trace.unary(primitive, value))
        return box(operation.compute(x))

    return _published(function, operation)


def _binary(
    name: str,
    on_values: Callable[..., Value],
    domain: Domain,
    on_booleans: Callable[..., Value] | None = None,
) -> Callable[..., Any]:
    operation = Operation(name, on_values, domain, on_booleans)

    def function(x1: Any, x2: Any, /) -> Any:
        return box(operation.compute(x1, x2))

    return _published(function, operation)


def _is(kinds: str, x: Value) -> bool:
    return dtype_of(x).kind in kinds


def _unless(kinds: str, function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """`function`, except that it leaves values of `kinds` as they are."""
    return lambda x: x if _is(kinds, x) else function(x)


def _logical(function: Callable[..., Value]) -> Callable[..., Value]:
    return lambda *values: function(*[ops.convert(value, BOOL) for value in values])


def _power(x: Value, y: Value) -> Value:
    if _is("i", y):
        y = ops.natural_exponent(y)
    if type(y) in HOST_SCALARS and y == 2:
        return magnitudes.square(x)
    if type(y) in HOST_SCALARS and y == 0.5:
        return ops.sqrt(x)
    return ops.power(x, y)


def _sign(x: Value) -> Value:
    if not _is("c", x):
        return ops.sign(x)
    return ops.where(ops.equal(x, 0), dtype_of(x).type(0), ops.direction(x))


def _never_for_integers(test: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: test(x) if _is("fc", x) else ops.not_equal(x, x)


def _false_then_true(x: Value, y: Value) -> Value:
    return ops.logical_and(ops.logical_not(x), y)


abs = _unary("abs", _unless("bu", magnitudes.absolute), ANY)
acos = _unary("acos", ops.acos, INEXACT)
acosh = _unary("acosh", ops.acosh, INEXACT)
add = _binary("add", ops.add, ANY, ops.logical_or)
asin = _unary("asin", ops.asin, INEXACT)
asinh = _unary("asinh", ops.asinh, INEXACT)
atan = _unary("atan", ops.atan, INEXACT)
atan2 = _binary("atan2", ops.atan2, REAL_FLOAT)
atanh = _unary("atanh", ops.atanh, INEXACT)
bitwise_and = _binary("bitwise_and", ops.bitwise_and, BITS, ops.logical_and)
bitwise_invert = _unary("bitwise_invert", ops.bitwise_invert, BITS, ops.logical_not)
bitwise_left_shift = _binary("bitwise_left_shift", ops.shift_left, INTEGERS)
bitwise_or = _binary("bitwise_or", ops.bitwise_or, BITS, ops.logical_or)
bitwise_right_shift = _binary("bitwise_right_shift", ops.shift_right, INTEGERS)
bitwise_xor = _binary("bitwise_xor", ops.bitwise_xor, BITS, ops.logical_xor)
ceil = _unary("ceil", _unless("biu", ops.ceil), ORDERED)
conj = _unary("conj", ops.conjugate, ANY)
copysign = _binary("copysign", ops.copysign, REAL_FLOAT)
cos = _unary("cos", ops.cos, INEXACT)
cosh = _unary("cosh", ops.cosh, INEXACT)
divide = _binary("divide", ops.divide, INEXACT)
equal = _binary("equal", ops.equal, ANY)
exp = _unary("exp", ops.exp, INEXACT)
expm1 = _unary("expm1", ops.expm1, INEXACT)
floor = _unary("floor", _unless("biu", ops.floor), ORDERED)
floor_divide = _binary("floor_divide", ops.floor_divide, REAL)
greater = _binary("greater", lambda x, y: ops.less(y, x), ORDERED, lambda x, y: _false_then_true(y, x))
greater_equal = _binary(
    "greater_equal",
    lambda x, y: ops.less_equal(y, x),
    ORDERED,
    lambda x, y: ops.logical_not(_false_then_true(x, y)),
)
hypot = _binary("hypot", magnitudes.hypot, REAL_FLOAT)
isfinite = _unary("isfinite", lambda x: ops.isfinite(x) if _is("fc", x) else ops.equal(x, x), ANY)
isinf = _unary("isinf", _never_for_integers(ops.isinf), ANY)
isnan = _unary("isnan", _never_for_integers(ops.isnan), ANY)
less = _binary("less", ops.less, ORDERED, _false_then_true)
less_equal = _binary(
    "less_equal", ops.less_equal, ORDERED, lambda x, y: ops.logical_not(_false_then_true(y, x))
)
log = _unary("log", ops.log, INEXACT)
log1p = _unary("log1p", ops.log1p, INEXACT)
log2 = _unary("log2", ops.log2, INEXACT)
log10 = _unary("log10", ops.log10, INEXACT)
logaddexp = _binary("logaddexp", ops.logaddexp, REAL_FLOAT)
logical_and = _binary("logical_and", _logical(ops.logical_and), ANY)
logical_not = _unary("logical_not", _logical(ops.logical_not), ANY)
logical_or = _binary("logical_or", _logical(ops.logical_or), ANY)
logical_xor = _binary("logical_xor", _logical(ops.logical_xor), ANY)
maximum = _binary("maximum", ops.maximum, ORDERED, ops.logical_or)
minimum = _binary("minimum", ops.minimum, ORDERED, ops.logical_and)
multiply = _binary("multiply", ops.multiply, ANY, ops.logical_and)
negative = _unary("negative", ops.negative, NUMBERS)
nextafter = _binary("nextafter", spacing.nextafter, REAL_FLOAT)
not_equal = _binary("not_equal", ops.not_equal, ANY)
positive = _unary("positive", lambda x: x, NUMBERS)
pow = _binary("pow", _power, NUMBERS)
reciprocal = _unary("reciprocal", lambda x: ops.divide(1, x), INEXACT)
remainder = _binary("remainder", ops.remainder, REAL)
round = _unary("round", _unless("biu", ops.round_even), ANY)
sign = _unary("sign", _sign, NUMBERS)
signbit = _unary("signbit", ops.signbit, REAL_FLOAT)
sin = _unary("sin", ops.sin, INEXACT)
sinh = _unary("sinh", ops.sinh, INEXACT)
sqrt = _unary("sqrt", ops.sqrt, INEXACT)
square = _unary("square", magnitudes.square, NUMBERS)
subtract = _binary("subtract", ops.subtract, NUMBERS)
tan = _unary("tan", ops.tan, INEXACT)
tanh = _unary("tanh", ops.tanh, INEXACT)
trunc = _unary("trunc", _unless("biu", ops.trunc), ORDERED)

logistic = _unary("logistic", ops.logistic, REAL_FLOAT)


def _part(x: Any, step: aliasing.Step) -> Any:
    if type(x) is Handle and not aliasing.is_scalar(x):
        return aliasing.view(x, step)
    return box(step.read(unbox(x)))


def real(x: Any, /) -> Any:
    """The real part. Of a complex handle it is a view."""
    if _is("c", unbox(x)):
        return _part(x, RealPart())
    return x if type(x) is Handle else box(unshared(unbox(x)))


def imag(x: Any, /) -> Any:
    """The imaginary part. Of a complex handle it is a view."""
    value = unbox(x)
    return _part(x, ImaginaryPart()) if _is("c", value) else box(ops.zeros_like(value))


def where(condition: Any, x1: Any, x2: Any, /) -> Any:
    """`x1` where `condition` holds, else `x2`. What is not chosen adds exactly 0 to every derivative."""
    mask = cast(condition, BOOL)
    choices, dtype = promote(x1, x2)
    if type(choices[0]) in HOST_SCALARS and dtype not in (backend := placement(mask) or NUMPY).dtypes:
        choices = [ops.convert(choice, backend.default_dtype(dtype.kind)) for choice in choices]
    result = ops.where(mask, *choices)
    return box_new(result, contiguous=aliasing.results_are_contiguous())


_CLIP_BELOW = Operation("clip", ops.clip_below, ORDERED, ops.logical_or)
_CLIP_ABOVE = Operation("clip", ops.clip_above, ORDERED, ops.logical_and)


def clip(x: Any, /, min: Any = None, max: Any = None) -> Any:
    """`x` held between two bounds. An element equal to a bound shares the derivative with it.

    The result has the dtype of `x`, unless a bound is of a higher kind: a float bound on integers.
    """
    if type(x) in PYTHON_SCALARS or is_weak(x):
        x = Handle(promote(x, *[bound for bound in (min, max) if bound is not None])[0][0])
    result, dtype = x, as_dtype(x.dtype if hasattr(x, "dtype") else unbox(x).dtype)
    for bound, limit, side in ((min, _CLIP_BELOW, -1), (max, _CLIP_ABOVE, 1)):
        if bound is not None and not (integers.is_beyond(bound, result) and bound * side > 0):
            result = box(limit.compute(result, integers.nearest_in(bound, dtype)))
    if result is x:
        return box(unshared(unbox(x)))
    return box(cast(result, dtype)) if dtype.kind == "f" and dtype_of(result) != dtype else result
