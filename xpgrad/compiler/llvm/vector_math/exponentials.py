"""Exponentials and hyperbolic functions. Each takes a multiple of ln 2 off its argument."""

from __future__ import annotations

import math

from xpgrad.compiler.llvm.vector_math import coefficients as fits
from xpgrad.compiler.llvm.vector_math.lanes import (
    Lanes,
    mul_add,
    nearest_integer,
    odd_series,
    polynomial,
    power_of_two,
    where,
)

LOG2_E = 1 / math.log(2)
# Beyond these, exp is 0 or infinite, and exp(-2x) is lost beside 1.
_EXP_LIMIT = {"float": 110.0, "double": 750.0}
_TANH_LIMIT = {"float": 10.0, "double": 20.0}


def two_factors(fields: Lanes) -> tuple[Lanes, Lanes]:
    """2^n, which may be out of range when a result is not. `fields` ends in `n` plus twice the bias."""
    half = fields >> 1
    return power_of_two(half), power_of_two(fields - half)


def _reduced(x: Lanes, offset: int, extra: Lanes | None = None) -> tuple[Lanes, Lanes]:
    """A register that ends in `n + offset`, and `p`, with exp(x + extra) = 2^n (1 + p)."""
    n, field = nearest_integer(x, LOG2_E, offset)
    high, low = fits.LN2[x.element]
    r = mul_add(n, -high, x)
    r = mul_add(n, -low, r) if extra is None else r + mul_add(n, -low, extra)
    return field, mul_add(r * r, polynomial(r, fits.EXP[x.element]), r)


def bounded_exp(x: Lanes, *, extra: Lanes | None = None, doublings: int = 0) -> Lanes:
    """2^doublings exp(x + extra), for a tiny `extra` and an `x` not far beyond the range of exp."""
    fields, p = _reduced(x, 2 * x.form.bias + doublings, extra)
    first, second = two_factors(fields)
    return mul_add(p, first, first) * second


def exp(x: Lanes) -> Lanes:
    return bounded_exp(x.within(_EXP_LIMIT[x.element]))


def exp2(x: Lanes) -> Lanes:
    x = x.within(_EXP_LIMIT[x.element] * LOG2_E)
    n, fields = nearest_integer(x, offset=2 * x.form.bias)
    r = x - n
    first, second = two_factors(fields)
    return mul_add(r, polynomial(r, fits.EXP2[x.element]), 1) * first * second


def wide_exp2(x: Lanes) -> Lanes:
    """For a float64 `x` within 1000 of 0, to a little more than the precision of float32."""
    n, field = nearest_integer(x, offset=x.form.bias)
    return polynomial(x - n, (1, *fits.WIDE_EXP2)) * power_of_two(field)


def expm1(x: Lanes) -> Lanes:
    # Half of 2^n is in range for as long as the result is, and at the upper bound the result overflows.
    bounded = x.at_most((x.form.bias + 1.25) / LOG2_E).at_least(-2 * _TANH_LIMIT[x.element])
    field, p = _reduced(bounded, x.form.bias - 1)
    half_scale = power_of_two(field)
    half = mul_add(p, half_scale, half_scale - 0.5)
    return where(abs(x) < 2.0**-60, x, half + half)


def _half_exp(size: Lanes) -> Lanes:
    return bounded_exp(size.at_most(_EXP_LIMIT[size.element]), doublings=-1)


def cosh(x: Lanes) -> Lanes:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def sinh(x: Lanes) -> Lanes:
    size = abs(x)
    half = _half_exp(size)
    return where(size < 1, odd_series(size, x * x, fits.SINH[x.element]), half - 0.25 / half).with_sign_of(x)


def tanh(x: Lanes) -> Lanes:
    """The addition formula, for x = n ln(2) / 2 + r. The first term's tanh is (2^n - 1) / (2^n + 1)."""
    x = x.within(_TANH_LIMIT[x.element])
    n, field = nearest_integer(x, 2 * LOG2_E, x.form.bias)
    # ln 2 needs no second part: as the error in r grows with n, the slope falls much faster.
    r = mul_add(n, -math.log(2) / 2, x)
    square = r * r
    t = r * mul_add(square, polynomial(square, fits.TANH[x.element]), 1)
    scale = power_of_two(field)
    # Negating 1 - 2^n gives -0 where n is 0, which keeps the sign of a zero.
    above, below = scale + 1, -(1 - scale)
    return mul_add(t, above, below) / mul_add(t, below, above)
