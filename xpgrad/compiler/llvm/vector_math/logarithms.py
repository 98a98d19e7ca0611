"""Logarithms and inverse hyperbolic functions."""

from __future__ import annotations

import math

from xpgrad.compiler.llvm.vector_math import coefficients as fits
from xpgrad.compiler.llvm.vector_math.lanes import Lanes, Operand, mul_add, polynomial, where

# From here on, 1 is lost beside x^2 and beside x in a logarithm, yet x^2 does not overflow.
_LARGE = 2.0**60


def _split_normal(x: Lanes, doublings: Operand = 0) -> tuple[Lanes, Lanes]:
    bits, bias = x.form.fraction_bits, x.form.bias
    one = bias << bits
    root_half = one - round((2 - math.sqrt(2)) * 2**bits)
    moved = x.bits() + (one - root_half)
    # The exponent field becomes a float by way of the fraction of 2^bits.
    field = ((moved >> bits) | ((bias + bits) << bits)).as_float()
    return field - (2.0**bits + bias - doublings), ((moved & ((1 << bits) - 1)) + root_half).as_float()


def split(x: Lanes) -> tuple[Lanes, Lanes]:
    """`n` and `m`, with x = 2^n m for a positive finite `x`. `m` is always from sqrt(1/2) to sqrt(2)."""
    bits = x.form.fraction_bits
    subnormal = x < 2.0 ** (1 - x.form.bias)
    return _split_normal(where(subnormal, x * 2.0**bits, x), where(subnormal, x.like(-bits), 0))


def _log_near_one(m: Lanes) -> tuple[Lanes, Lanes]:
    """log(m) as an exact term and a smaller one."""
    # It is 2 atanh(s) with s = f / (2 + f), and 2s = f - sf.
    f = m - 1
    s = f / (m + 1)
    square = s * s
    return f, s * mul_add(square, polynomial(square, [2 * c for c in fits.ATANH[m.element]]), -f)


def log_in_parts(n: Lanes, m: Lanes, extra: Lanes | None = None) -> tuple[Lanes, Lanes]:
    """log(2^n m) + extra, as an exact multiple of nearly ln 2 and the rest."""
    high, low = fits.LN2[m.element]
    f, correction = _log_near_one(m)
    return n * high, f + (
        mul_add(n, low, correction) if extra is None else mul_add(n, low, extra) + correction
    )


def _with_ends(x: Lanes, result: Lanes) -> Lanes:
    # What does not depend on `result` is worked out beside it.
    end = where(x.equals(0), -math.inf, where(x < 0, math.nan, x))
    return where((x > 0) & (x < math.inf), result, end)


def log(x: Lanes) -> Lanes:
    whole, rest = log_in_parts(*split(x))
    return _with_ends(x, whole + rest)


def _log_near_one_times(m: Lanes, factor: float) -> Lanes:
    f, correction = _log_near_one(m)
    return mul_add(f, factor, correction * factor)


def log2(x: Lanes) -> Lanes:
    n, m = split(x)
    return _with_ends(x, n + _log_near_one_times(m, math.log2(math.e)))


def log10(x: Lanes) -> Lanes:
    n, m = split(x)
    high, low = fits.LOG10_2[x.element]
    return _with_ends(x, mul_add(n, high, mul_add(n, low, _log_near_one_times(m, math.log10(math.e)))))


def _log1p(x: Lanes, doublings: Operand = 0) -> Lanes:
    """log(2^doublings (1 + x)). It may lose the sign of a zero."""
    rounded = x + 1
    whole, rest = log_in_parts(*_split_normal(rounded, doublings), (x - (rounded - 1)) / rounded)
    return _with_ends(rounded, whole + rest)


def log1p(x: Lanes) -> Lanes:
    return where(x.equals(0), x, _log1p(x))


def _log_of_sum(x: Lanes, excess: Lanes) -> Lanes:
    """log(1 + excess), where that sum tends to 2x but `excess` may overflow."""
    large = x > _LARGE
    return _log1p(where(large, x, excess), where(large, x.like(1), 0))


def asinh(x: Lanes) -> Lanes:
    size, square = abs(x), x * x
    return _log_of_sum(size, size + square / ((square + 1).sqrt() + 1)).with_sign_of(x)


def acosh(x: Lanes) -> Lanes:
    above = where(x < 1, math.nan, x - 1)
    return _log_of_sum(x, above + mul_add(above, above, above + above).sqrt())


def atanh(x: Lanes) -> Lanes:
    size = abs(x)
    return (_log1p((size + size) / (1 - size)) * 0.5).with_sign_of(x)
