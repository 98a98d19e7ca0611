"""Circular functions and their inverses."""

from __future__ import annotations

import math

from xpgrad.compiler.llvm.vector_math import coefficients as fits
from xpgrad.compiler.llvm.vector_math.lanes import (
    Lanes,
    mul_add,
    nearest_integer,
    odd_series,
    polynomial,
    where,
)
from xpgrad.compiler.llvm.vector_math.linking import mended_by_c

# Up to here, the parts of pi / 2 reduce even the floats nearest its multiples to full precision.
REDUCTION_LIMIT = 2.0**22


def _reduced(size: Lanes, offset: int = 0) -> tuple[Lanes, Lanes]:
    """A register that ends in `n + offset`, and `r`, with size = n pi / 2 + r."""
    r, parts = size.widened(), fits.HALF_PI
    n, quadrant = nearest_integer(r, 2 / math.pi, offset)
    for part in (parts[0], sum(parts[1:])) if size.is_single else parts:
        r = mul_add(n, -part, r)
    return quadrant.cast("trunc", size.form.integer), r.narrowed(size.element)


def _shifted_sin(size: Lanes, quarter_turns: int) -> Lanes:
    quadrant, r = _reduced(size, quarter_turns)
    square, top = r * r, r.form.width - 1
    cosine = mul_add(square, polynomial(square, (-0.5, *fits.COS[r.element])), 1)
    sine = odd_series(r, square, fits.SIN[r.element])
    return where(quadrant << top < 0, cosine, sine).negated_by(quadrant << (top - 1))


def sin(x: Lanes) -> Lanes:
    size = abs(x)
    return mended_by_c("sin", x, size > REDUCTION_LIMIT, _shifted_sin(size, 0).negated_by(x.bits()))


def cos(x: Lanes) -> Lanes:
    size = abs(x)
    return mended_by_c("cos", x, size > REDUCTION_LIMIT, _shifted_sin(size, 1))


def tan(x: Lanes) -> Lanes:
    size = abs(x)
    quadrant, r = _reduced(size)
    t = odd_series(r, r * r, fits.TAN[r.element])
    result = where(quadrant << (x.form.width - 1) < 0, -1 / t, t).negated_by(x.bits())
    return mended_by_c("tan", x, size > REDUCTION_LIMIT, result)


def _small_asin(size: Lanes) -> tuple[Lanes, Lanes]:
    """Where `size` is over a half; and half its acos there, or else its asin."""
    steep = size > 0.5
    square = where(steep, mul_add(size, -0.5, 0.5), size * size)
    return steep, odd_series(where(steep, square.sqrt(), size), square, fits.ASIN[size.element])


def asin(x: Lanes) -> Lanes:
    steep, angle = _small_asin(abs(x))
    return where(steep, mul_add(angle, -2, math.pi / 2), angle).with_sign_of(x)


def acos(x: Lanes) -> Lanes:
    steep, angle = _small_asin(abs(x))
    twice = angle + angle
    return where(steep, where(x < 0, math.pi - twice, twice), math.pi / 2 - angle.with_sign_of(x))


def _angle(rise: Lanes, run: Lanes) -> tuple[Lanes, Lanes]:
    """The angle of a point in the first quadrant: a number of eighths of a turn, and the rest."""
    steep = rise > run
    small, big = where(steep, run, rise), where(steep, rise, run)
    diagonal = (small + small > big) | small.equals(math.inf)
    # Halving keeps the sum in range, but would round a subnormal.
    scale = where(big > 1, big.like(0.5), 1)
    scaled = big * scale
    top = where(diagonal, mul_add(small, scale, -scaled), small)
    slope = where(small.equals(big), 0, top / where(diagonal, mul_add(small, scale, scaled), big))
    rest = odd_series(slope, slope * slope, fits.ATAN[slope.element])
    return where(diagonal, 1, where(steep, big.like(2), 0)), where(steep, -rest, rest)


def atan(x: Lanes) -> Lanes:
    eighths, rest = _angle(abs(x), x.like(1))
    return mul_add(eighths, math.pi / 4, rest).with_sign_of(x)


def atan2(y: Lanes, x: Lanes) -> Lanes:
    eighths, rest = _angle(abs(y), abs(x))
    left = x.has_sign_bit()
    return mul_add(where(left, 4 - eighths, eighths), math.pi / 4, where(left, -rest, rest)).with_sign_of(y)
