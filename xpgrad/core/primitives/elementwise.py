"""Elementwise primitives, under the standard's names. A partial reads as `t` times the slope."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.eager_kernels import SMALLEST, Composite
from xpgrad.core.masks import Masked
from xpgrad.core.rules import Binary, Elementwise, Unary, same, with_batch_axis
from xpgrad.core.values import BOOL, HOST_SCALARS, Value, dtype_of, may_have_derivative
from xpgrad.errors import ArgumentValueError, IndexingError


def _boolean(dtype: DType) -> DType:
    return BOOL


def real_dtype(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def _is_complex(x: Value) -> bool:
    return dtype_of(x).kind == "c"


def _replaced(x: Value, condition: Value, number: float) -> Value:
    return where(condition, dtype_of(x).type(number), x)


def _nonzero(x: Value) -> Value:
    return _replaced(x, equal(x, 0), 1)


def _from_kernel(op: Unary, x: Value) -> Value:
    """For an op that takes NumPy several passes. None unless `x` is large."""
    results = (
        Composite(op, rows=x.ndim).compiled([x]) if type(x) is np.ndarray and x.size >= SMALLEST else None
    )
    return results and results[0]


# Conversion and selection


@functools.cache
def _cast(dtype: DType) -> Unary:
    def impl(backend: Backend, x: Value) -> Value:
        return backend.xp.astype(x, backend.native_dtype(dtype))

    partial = same if dtype.kind in "fc" else None
    return Unary(
        f"to_{dtype}", partial, result=lambda _: dtype, impl=impl, on_numpy=lambda x: x.astype(dtype)
    )


def convert(x: Value, dtype: DType) -> Value:
    """`x` in `dtype`; from complex to real, its real part."""
    source = dtype_of(x)
    if source == dtype:
        return x
    if dtype.kind == "b":
        return not_equal(x, source.type(0))
    if source.kind == "c" and dtype.kind != "c":
        return convert(real(x), dtype)
    return _cast(dtype)(x)


def _host_scalar_kept(result: Value) -> Value:
    """A result made from host scalars must be one too."""
    return result[()] if type(result) is np.ndarray and not result.shape else result


where: Elementwise = Elementwise(
    "where",
    None,
    lambda t, c: Masked(t, c),
    lambda t, c: Masked(t, logical_not(c)),
    impl=lambda backend, *operands: _host_scalar_kept(backend.where(*operands)),
)
stop_gradient = Unary("stop_gradient", None, impl=lambda backend, x: x, on_numpy=same)

# `y`, with the derivatives of `x`, which has its shape: another way to compute the same numbers.
differentiated_as = Binary("differentiated_as", same, None, impl=lambda backend, x, y: backend.copy(y))
differentiated_as.batch = lambda args, batched, size: differentiated_as(*with_batch_axis(args, batched, size))


def out_of_range(index: int | None, size: int, where: str | None = None) -> IndexingError:
    which = "An index" if index is None else f"Index {index}"
    return IndexingError(f"{which} is out of range for an axis of size {size}.", where)


def _wrap_index(backend: Backend, ids: Value, size: Any) -> Value:
    xp, size = backend.xp, int(size)
    if 0 in ids.shape:
        return ids
    low, high = int(xp.min(ids)), int(xp.max(ids))
    if low < -size or high >= size:
        raise out_of_range(low if low < -size else high, size)
    return ids if low >= 0 else xp.remainder(ids, size)


# Checks indices and makes them non-negative, so that gathers and scatters need do neither.
wrap_index = Binary("wrap_index", None, None, impl=_wrap_index)
wrap_index.is_check = True

# Arithmetic

add: Binary = Binary("add", same, same)
subtract: Binary = Binary("subtract", same, lambda t: negative(t))
multiply: Binary = Binary("multiply", lambda t, y: multiply(t, y), lambda t, x: multiply(t, x))
# `t * out` first: `out / y` alone may overflow where `t` would bring it back, as in log(1 / y).
divide: Binary = Binary(
    "divide", lambda t, y: divide(t, y), lambda t, y, out: divide(multiply(t, out), negative(y))
)
negative: Unary = Unary("negative", lambda t: negative(t))
square: Unary = Unary("square", lambda t, x: multiply(t, add(x, x)))
sqrt: Unary = Unary("sqrt", lambda t, out: divide(t, add(out, out)))


def _floor_divide(backend: Backend, x: Value, y: Value) -> Value:
    """The quotient that goes with `remainder`, as in NumPy: 1 // 0.1 is 9, where floor(1 / 0.1) is 10."""
    xp = backend.xp
    quotient = xp.floor_divide(x, y)
    if backend is NUMPY or dtype_of(quotient).kind != "f":
        return quotient
    rest = xp.remainder(x, y)
    whole = xp.where(xp.isinf(rest), -xp.ones_like(rest), xp.round((x - rest) / y))
    return xp.where(xp.logical_or(whole == quotient, y == 0), quotient, whole)


floor_divide = Binary("floor_divide", None, None, impl=_floor_divide, on_numpy=np.floor_divide)
remainder = Binary("remainder", same, lambda t, x, y: multiply(t, negative(floor_divide(x, y))))


def _by_norm_root(t: Value, out: Value) -> Value:
    # Where the sum of squares overflowed the slope is lost, and must not pass for 0.
    twice = _replaced(add(out, out), equal(out, math.inf), math.nan)
    return divide(t, _replaced(twice, equal(out, 0), math.inf))


# The root in a norm or a standard deviation, whose derivative at 0 is 0.
norm_root: Unary = Unary(
    "norm_root",
    _by_norm_root,
    impl=lambda backend, x: backend.xp.sqrt(x),
    on_numpy=np.sqrt,
)


def _power_by_base(t: Value, x: Value, y: Value) -> Value:
    if type(y) in HOST_SCALARS and y == 0:
        return multiply(t, y)
    if type(y) not in HOST_SCALARS:
        # Where y is 0 the slope is 0 whatever x is, but its own derivative by y is 1 / x.
        flat = equal(y, 0)
        x = _replaced(x, logical_and(equal(x, 0), flat) if may_have_derivative(y) else flat, 1)
    return multiply(t, multiply(y, power(x, subtract(y, 1))))


power: Binary = Binary("pow", _power_by_base, lambda t, x, out: multiply(t, multiply(out, log(_nonzero(x)))))


def _natural(backend: Backend, exponent: Value) -> Value:
    if backend.xp.any(exponent < 0):
        raise ArgumentValueError(
            "An integer to a negative power is not an integer. Convert it to a float first."
        )
    return exponent if type(exponent) in HOST_SCALARS else backend.copy(exponent)


# Checks an integer exponent, since only some backends would refuse a negative one.
natural_exponent = Unary("natural_exponent", None, impl=_natural)

# Kinks and steps


def _share(t: Value, beaten: Value, tied: Value) -> Masked:
    return Masked(where(tied, multiply(t, 0.5), t), logical_not(beaten))


maximum = Binary(
    "maximum",
    lambda t, x, y: _share(t, less(x, y), equal(x, y)),
    lambda t, x, y: _share(t, less(y, x), equal(x, y)),
)
minimum = Binary(
    "minimum",
    lambda t, x, y: _share(t, less(y, x), equal(x, y)),
    lambda t, x, y: _share(t, less(x, y), equal(x, y)),
)


def _renamed(name: str, op: Binary) -> Binary:
    rules = [partial.rule for partial in op.partials if partial is not None]
    return Binary(name, *rules, impl=op.impl, on_numpy=op.on_numpy)


# Another library's engine gives these the kinks of its `clip`, which may differ from those of its `maximum`.
clip_below, clip_above = _renamed("clip_below", maximum), _renamed("clip_above", minimum)


def direction(x: Value) -> Value:
    """`x / |x|`, and 0 at 0. A complex one turns smoothly, so it cannot be the step function `sign`."""
    if not _is_complex(x):
        return sign(x)
    x = multiply(x, _unit_scale(x))
    return divide(x, convert(_nonzero(absolute(x)), dtype_of(x)))


def _scale_to_unit(backend: Backend, x: Value) -> Value:
    xp, limits = backend.xp, np.finfo(dtype_of(x))
    size = xp.maximum(xp.abs(xp.real(x)), xp.abs(xp.imag(x)))
    one, factor = xp.ones_like(size), 2.0 ** (limits.maxexp // 2)
    scale = backend.where(size > factor, one / factor, backend.where(size < 1 / factor, one * factor, one))
    return _host_scalar_kept(xp.astype(scale, x.dtype))


# A power of two that keeps the size of a complex number, and its reciprocal, in range.
_unit_scale = Unary("unit_scale", None, impl=_scale_to_unit)


absolute: Unary = Unary(
    "abs", lambda t, x: multiply(convert(t, dtype_of(x)), conjugate(direction(x))), result=real_dtype
)
copysign: Binary = Binary("copysign", lambda t, x, out: multiply(t, multiply(sign(x), sign(out))), None)
sign: Unary = Unary("sign", None)
floor = Unary("floor", None)
ceil = Unary("ceil", None)
trunc = Unary("trunc", None)
round_even = Unary("round", None)

# Complex numbers. `real`, `imag` and `conj` take only those.


def conjugate(x: Value) -> Value:
    return conj(x) if _is_complex(x) else x


def _imag_partial(t: Value) -> Value:
    if _is_complex(t):
        return imag(t)
    return multiply(convert(t, np.result_type(dtype_of(t), np.complex64)), -1j)


real: Unary = Unary("real", same, result=real_dtype)
imag: Unary = Unary("imag", _imag_partial, result=real_dtype)
conj: Unary = Unary("conj", lambda t: conj(t))

# Exponentials and logarithms

exp: Unary = Unary("exp", lambda t, out: multiply(t, out))
expm1 = Unary("expm1", lambda t, x: multiply(t, exp(x)))
log: Unary = Unary("log", lambda t, x: divide(t, x))
log1p = Unary("log1p", lambda t, x: divide(t, add(x, 1)))
log2 = Unary("log2", lambda t, x: divide(divide(t, math.log(2)), x))
log10 = Unary("log10", lambda t, x: divide(divide(t, math.log(10)), x))


def _logistic(backend: Backend, x: Value) -> Value:
    if (found := _from_kernel(logistic, x)) is not None:
        return found
    with np.errstate(over="ignore"):
        return 1 / (1 + backend.xp.exp(-x))


logistic: Unary = Unary(
    "logistic", lambda t, x, out: multiply(t, multiply(out, logistic(negative(x)))), impl=_logistic
)


def _weight(x: Value, y: Value) -> Value:
    return logistic(_replaced(subtract(x, y), logical_and(equal(x, y), isinf(x)), 0))


logaddexp = Binary(
    "logaddexp", lambda t, x, y: multiply(t, _weight(x, y)), lambda t, x, y: multiply(t, _weight(y, x))
)

# Trigonometry


def _one_minus_square(x: Value) -> Value:
    return multiply(subtract(1, x), add(x, 1))


def _root_of_one_minus_square(x: Value) -> Value:
    if not _is_complex(x):
        return sqrt(_one_minus_square(x))
    # `x + 1` and `1 - x` would lose the sign of a zero imaginary part, which picks the side of a cut.
    return multiply(sqrt(negative(subtract(x, 1))), sqrt(subtract(x, -1)))


def _root_of_one_plus_square(x: Value) -> Value:
    if not _is_complex(x):
        return hypot(x, dtype_of(x).type(1))
    # Unlike the root itself, this does not overflow, and is on the same side of a cut as asinh.
    return cosh(asinh(x))


def _over_square(numerator: Value, radius: Value) -> Value:
    radius = _nonzero(radius)
    return divide(divide(numerator, radius), radius)


def _sech_squared(backend: Backend, x: Value) -> Value:
    if not _is_complex(x):
        return _sech_squared_on_numpy(x) if backend is NUMPY else backend.xp.square(1 / backend.xp.cosh(x))
    # An infinite complex cosh has no reciprocal.
    xp = backend.xp
    decay = xp.exp(-2 * backend.where(xp.real(x) < 0, -x, x))
    return 4 * decay / xp.square(1 + decay)


def _sech_squared_on_numpy(x: Value) -> Value:
    if x.dtype.kind == "c":
        return _sech_squared(NUMPY, x)
    if (found := _from_kernel(sech_squared, x)) is not None:
        return found
    if x.size < 256 or x.dtype != np.float32:
        return np.square(np.reciprocal(np.cosh(x)))
    # NumPy has vector code for exp, but none for cosh.
    decay = np.exp(-np.abs(x))
    return np.square((decay + decay) / (np.square(decay) + 1))


sin: Unary = Unary("sin", lambda t, x: multiply(t, cos(x)))
cos: Unary = Unary("cos", lambda t, x: multiply(t, negative(sin(x))))
tan = Unary("tan", lambda t, out: multiply(t, add(square(out), 1)))
asin = Unary("asin", lambda t, x: divide(t, _root_of_one_minus_square(x)))
acos = Unary("acos", lambda t, x: divide(t, negative(_root_of_one_minus_square(x))))
atan = Unary("atan", lambda t, x: divide(t, add(square(x), 1)))
sinh: Unary = Unary("sinh", lambda t, x: multiply(t, cosh(x)))
cosh: Unary = Unary("cosh", lambda t, x: multiply(t, sinh(x)))
# 1 - tanh^2 would cancel to 0 in the tails.
tanh: Unary = Unary("tanh", lambda t, x: multiply(t, sech_squared(x)))
sech_squared: Unary = Unary(
    "sech_squared",
    lambda t, x, out: multiply(t, multiply(out, multiply(tanh(x), -2))),
    impl=_sech_squared,
    on_numpy=_sech_squared_on_numpy,
)
asinh: Unary = Unary("asinh", lambda t, x: divide(t, _root_of_one_plus_square(x)))
acosh = Unary("acosh", lambda t, x: divide(t, multiply(sqrt(subtract(x, 1)), sqrt(subtract(x, -1)))))
atanh = Unary("atanh", lambda t, x: divide(t, _one_minus_square(x)))
hypot: Binary = Binary(
    "hypot",
    lambda t, x, out: multiply(t, divide(x, _nonzero(out))),
    lambda t, y, out: multiply(t, divide(y, _nonzero(out))),
)
atan2 = Binary(
    "atan2",
    lambda t, x, y: multiply(t, _over_square(y, hypot(x, y))),
    lambda t, x, y: multiply(t, _over_square(negative(x), hypot(x, y))),
)

# Tests, logic and bits

equal: Binary = Binary("equal", None, None, result=_boolean)
not_equal = Binary("not_equal", None, None, result=_boolean)
less: Binary = Binary("less", None, None, result=_boolean)
less_equal = Binary("less_equal", None, None, result=_boolean)
isnan = Unary("isnan", None, result=_boolean)
isinf = Unary("isinf", None, result=_boolean)
isfinite = Unary("isfinite", None, result=_boolean)
signbit = Unary("signbit", None, result=_boolean)
logical_and = Binary("logical_and", None, None)
logical_or = Binary("logical_or", None, None)
logical_xor = Binary("logical_xor", None, None)
logical_not: Unary = Unary("logical_not", None)
bitwise_and = Binary("bitwise_and", None, None)
bitwise_or = Binary("bitwise_or", None, None)
bitwise_xor = Binary("bitwise_xor", None, None)
bitwise_invert = Unary("bitwise_invert", None)
shift_left = Binary("bitwise_left_shift", None, None)
shift_right = Binary("bitwise_right_shift", None, None)
