"""Powers and roots. pow and cbrt err by little over half a unit, so a representable result is exact."""

from __future__ import annotations

import math

from xpgrad.compiler.llvm.vector_math import coefficients as fits
from xpgrad.compiler.llvm.vector_math.exponentials import LOG2_E, two_factors, wide_exp2
from xpgrad.compiler.llvm.vector_math.lanes import (
    Lanes,
    exact_sum,
    mul_add,
    nearest_integer,
    polynomial,
    power_of_two,
    where,
)
from xpgrad.compiler.llvm.vector_math.linking import pair_from_table
from xpgrad.compiler.llvm.vector_math.logarithms import split

# Any base but 1 overflows or underflows at this power, which is even, as infinity is taken to be.
_HUGE_EXPONENT = 2.0**70
_FIRST_LOG_ROW = 91


def _single_power(x: Lanes, y: Lanes) -> Lanes:
    n, m = split(x)
    m = m.widened()
    s = (m - 1) / (m + 1)
    log2 = mul_add(s, polynomial(s * s, [2 * LOG2_E * c for c in (1, *fits.WIDE_ATANH)]), n.widened())
    return wide_exp2((y.widened() * log2).within(200)).narrowed()


def _long_log(x: Lanes) -> tuple[Lanes, Lanes]:
    """log(x) to about 68 bits, as its first 26 and the rest."""
    n, m = split(x)
    # m j / 128 = 1 + r, exactly.
    j, row = nearest_integer(128 / m, offset=-_FIRST_LOG_ROW)
    inverse, m_high = j * (1 / 128), m.leading(26)
    r = mul_add(m - m_high, inverse, mul_add(m_high, inverse, -1))
    table_high, table_low = pair_from_table("logs", fits.LOG_TABLE, row & 127)
    ln2_high, ln2_low = fits.LN2["double"]
    # Taylor's series of log(1 + r), keeping what its first two terms lose to rounding.
    r_high = r.leading(26)
    total, first_loss = exact_sum(mul_add(n, ln2_high, table_high), r)
    total, second_loss = exact_sum(total, r_high * r_high * -0.5)
    tail = r * r * r * polynomial(r, [(-1) ** (k + 1) / k for k in range(3, 10)])
    low = mul_add((r - r_high) * -0.5, r + r_high, mul_add(n, ln2_low, table_low)) + (
        first_loss + second_loss
    )
    low = low + tail
    high = (total + low).leading(26)
    return high, (total - high) + low


def _long_exp(high: Lanes, low: Lanes) -> Lanes:
    """exp(high + low), where `low` is tiny unless the result is out of range."""
    high = high.within(760)
    n, steps = nearest_integer(high, 64 * LOG2_E, 64 * 2 * high.form.bias)
    ln2_high, ln2_low = fits.LN2["double"]
    r = mul_add(n, -ln2_high / 64, high) + mul_add(n, -ln2_low / 64, low.within(2.0**-10))
    table_high, table_low = pair_from_table("powers", fits.EXP2_TABLE, steps & 63)
    p = mul_add(r * r, polynomial(r, [1 / math.factorial(k) for k in range(2, 7)]), r)
    first, second = two_factors(steps >> 6)
    return (table_high + mul_add(p, table_high, mul_add(p, table_low, table_low))) * first * second


def _double_power(x: Lanes, y: Lanes) -> Lanes:
    log_high, log_low = _long_log(x)
    y_high = y.leading(26)
    return _long_exp(y_high * log_high, mul_add(y, log_low, (y - y_high) * log_high))


def _is_integer(size: Lanes) -> Lanes:
    whole = 2.0**size.form.fraction_bits
    return (size >= whole) | (size + whole - whole).equals(size)


def power(x: Lanes, y: Lanes) -> Lanes:
    size, y = abs(x), y.within(_HUGE_EXPONENT)
    result = (_single_power if x.is_single else _double_power)(size, y)
    zero, infinite, integer = size.equals(0), size.equals(math.inf), _is_integer(abs(y))
    result = where(zero | infinite, where(zero ^ (y > 0), x.like(math.inf), 0), result)
    result = where(integer & ~_is_integer(abs(y) * 0.5), result.with_sign_of(x), result)
    undefined = x.either_is_nan(y) | ((x < 0) & ~(infinite | integer))
    return where(x.equals(1) | y.equals(0), 1, where(undefined, math.nan, result))


def exp10(x: Lanes) -> Lanes:
    return power(x.like(10), x)


def cbrt(x: Lanes) -> Lanes:
    size = abs(x)
    n, m = split(size)
    thirds, field = nearest_integer(n, 1 / 3, x.form.bias)
    spare = mul_add(thirds, -3, n)
    up, down = spare > 0, spare < 0
    cube = m * where(up, 2, where(down, x.like(0.5), 1))
    guess = polynomial(m, fits.CBRT[x.element]) * where(
        up, 2 ** (1 / 3), where(down, x.like(0.5 ** (1 / 3)), 1)
    )
    # With so few bits the guess has an exact cube, and the binomial series gives the rest.
    guess = guess.leading((x.form.fraction_bits + 1) // 3)
    guessed_cube = guess * guess * guess
    excess = (cube - guessed_cube) / guessed_cube
    root = mul_add(guess * excess, polynomial(excess, (1 / 3, -1 / 9, 5 / 81, -10 / 243)), guess)
    return where((size > 0) & (size < math.inf), (root * power_of_two(field)).with_sign_of(x), x)


def hypot(x: Lanes, y: Lanes) -> Lanes:
    x, y = abs(x), abs(y)
    swap = x < y
    big, small = where(swap, y, x), where(swap, x, y)
    # Scaled so that the larger square is far from both ends of the range.
    edge, factor = 2.0 ** (x.form.bias // 3), 2.0 ** (3 * x.form.bias // 4)
    huge, tiny = big > edge, big < 1 / edge
    scale, back = (where(huge, 1 / k, where(tiny, x.like(k), 1)) for k in (factor, 1 / factor))
    big, small = big * scale, small * scale
    length = mul_add(big, big, small * small).sqrt() * back
    return where(x.equals(math.inf) | y.equals(math.inf), math.inf, length)
