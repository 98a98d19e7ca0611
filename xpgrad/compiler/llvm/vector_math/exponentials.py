"""Exponential, logistic and hyperbolic functions. Each takes a multiple of ln 2 off its argument."""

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
# Beyond these, exp is 0 or infinite.
_EXP_LIMIT = {"float": 110.0, "double": 750.0}
_LAST_FINITE_EXP = {"float": 88.72283, "double": 709.782712893384}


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
    # At these bounds the result is infinite and -1, and half of 2^n is still in range.
    bounded = x.at_most((x.form.bias + 1.25) / LOG2_E).at_least(-40)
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


def _lift(x: Lanes) -> int:
    """Doublings that keep the smallest exponentials normal. Both sides of a quotient take them."""
    return x.form.fraction_bits + 16


def logistic(x: Lanes) -> Lanes:
    """All but the last step is the same for `-x`, so LLVM shares it with the slope's other factor."""
    size, lift = abs(x), _lift(x)
    # As in 1 / (1 + exp(-x)), which eager code uses, the result is 0 once that overflows.
    size = where(size > _LAST_FINITE_EXP[x.element], _EXP_LIMIT[x.element], size)
    field, p = _reduced(-size, x.form.bias + lift)
    scale = power_of_two(field)
    decay = mul_add(p, scale, scale)
    return where(x.has_sign_bit(), decay, 2.0**lift) / (decay + 2.0**lift)


def _tanh_terms(x: Lanes) -> tuple[Lanes, float, Lanes]:
    """For |x| = n ln(2) / 2 + r: tanh(r), and 1 and 2^-n lifted. tanh and its slope share these."""
    size, lift = abs(x).at_most(_EXP_LIMIT[x.element] / 2), _lift(x)
    minus_n, field = nearest_integer(size, -2 * LOG2_E, x.form.bias + lift)
    high, low = fits.LN2[x.element]
    r = mul_add(minus_n, low / 2, mul_add(minus_n, high / 2, size))
    square = r * r
    t = r * mul_add(square, polynomial(square, fits.TANH[x.element]), 1)
    return t, 2.0**lift, power_of_two(field)


def tanh(x: Lanes) -> Lanes:
    """By the addition formula, since tanh(n ln(2) / 2) = (1 - 2^-n) / (1 + 2^-n)."""
    t, one, scale = _tanh_terms(x)
    plus, minus = one + scale, one - scale
    return (mul_add(t, plus, minus) / mul_add(t, minus, plus)).negated_by(x.bits())


def sech_squared(x: Lanes) -> Lanes:
    t, one, scale = _tanh_terms(x)
    bottom, top = mul_add(t, one - scale, scale) + one, scale * (4 * one)
    return mul_add(t * t, -top, top) / (bottom * bottom)
