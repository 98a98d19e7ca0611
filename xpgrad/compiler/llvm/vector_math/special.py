"""The error function, the normal distribution function and log gamma. Float32 is worked out in float64."""

from __future__ import annotations

import math

from xpgrad.compiler.llvm.vector_math import coefficients as fits
from xpgrad.compiler.llvm.vector_math.exponentials import LOG2_E, bounded_exp, wide_exp2
from xpgrad.compiler.llvm.vector_math.lanes import (
    Lanes,
    Ratio,
    exact_sum,
    mul_add,
    polynomial,
    rational,
    where,
)
from xpgrad.compiler.llvm.vector_math.linking import mended_by_c
from xpgrad.compiler.llvm.vector_math.logarithms import log_in_parts, split

_ROOT_HALF = math.sqrt(0.5)
# The ends of the fits. Beyond them erf has rounded to 1, and erfc to 0.
_SINGLE_ERF_LIMIT, _SINGLE_ERFC_LIMIT, _DOUBLE_ERFC_LIMIT, _DOUBLE_NDTR_LIMIT = 4.0, 10.5, 27.5, 39.0
# erfc is 1 - erf for as long as that is over a half, and erf has its own series for longer.
_ERFC_CENTRE, _ERF_CENTRE = 0.47, 0.75


def _wide_erfc(x: Lanes) -> Lanes:
    size = abs(x).at_most(_SINGLE_ERFC_LIMIT)
    tail = wide_exp2(size * size * -LOG2_E) * rational(size, fits.WIDE_ERFC)
    return where(x < 0, 2 - tail, tail)


def _central_erf(x: Lanes) -> Lanes:
    return mul_add(x, polynomial(x * x, fits.ERF), x)


def _tail(size: Lanes, scale: float, log_divisor: tuple[float, float], fit: Ratio) -> Lanes:
    """exp(-scale size^2 - log_divisor) / (size + fit(size))."""
    divisor, loss = exact_sum(size, rational(size, fit))
    # Rounding the square would cost size^2 units in the last place.
    coarse = size + 2.0**32 - 2.0**32
    extra = mul_add((coarse - size) * scale, coarse + size, -log_divisor[1]) - loss / divisor
    return bounded_exp(mul_add(coarse * -scale, coarse, -log_divisor[0]), extra=extra) / divisor


def _erfc_tail(size: Lanes) -> Lanes:
    return _tail(size.at_most(_DOUBLE_ERFC_LIMIT), 1, fits.LOG_ROOT_PI, fits.ERFC)


def erf(x: Lanes) -> Lanes:
    if x.is_single:
        wide = x.within(_SINGLE_ERF_LIMIT).widened()
        return (wide * rational(wide * wide, fits.WIDE_ERF)).narrowed()
    size = abs(x)
    return where(size < _ERF_CENTRE, _central_erf(x), (1 - _erfc_tail(size)).with_sign_of(x))


def erfc(x: Lanes) -> Lanes:
    if x.is_single:
        return _wide_erfc(x.widened()).narrowed()
    size = abs(x)
    tail = _erfc_tail(size)
    return where(size < _ERFC_CENTRE, 1 - _central_erf(x), where(x < 0, 2 - tail, tail))


def ndtr(x: Lanes) -> Lanes:
    if x.is_single:
        return (_wide_erfc(x.widened() * -_ROOT_HALF) * 0.5).narrowed()
    # The tail has a fit of its own, since rounding an argument for erfc would cost x^2 units.
    size = abs(x).at_most(_DOUBLE_NDTR_LIMIT)
    tail = _tail(size, 0.5, fits.LOG_ROOT_TWO_PI, fits.NDTR)
    centre = mul_add(_central_erf(x * _ROOT_HALF), 0.5, 0.5)
    return where(size < _ERFC_CENTRE / _ROOT_HALF, centre, where(x > 0, 1 - tail, tail))


def _positive_gammaln(x: Lanes) -> Lanes:
    whole, rest = log_in_parts(*split(x))
    # Below a half, by way of gamma(x + 1) = x gamma(x). The factors carry the zeros at 1 and 2.
    small = x < 0.5
    t = where(small, x, x - 1)
    factors = where(x < 1, mul_add(t, t, -t), t * (x - 2))
    divisor = mul_add(t, rational(where(small, x + 1, x), fits.GAMMALN), fits.GAMMALN_AT_ONE)
    # Adding 0 makes the zero at 1 positive.
    near = factors / divisor + where(small, -(whole + rest), 0)
    inverse = 1 / x
    constant = fits.LOG_ROOT_TWO_PI[0] - 0.5 + fits.LOG_ROOT_TWO_PI[1]
    remainder = mul_add(inverse, polynomial(inverse * inverse, fits.STIRLING), constant)
    return where(x < 3, near, mul_add(x - 0.5, whole - 1 + rest, remainder))


def gammaln(x: Lanes) -> Lanes:
    # At -inf SciPy's is -inf, and C's is +inf.
    finite = abs(x) < math.inf
    result = where(finite, _positive_gammaln(x.widened()).narrowed(x.element), x)
    # The reflection formula would lose every digit near the zeros on the left.
    return mended_by_c("lgamma", x, (x <= 0) & finite, result)
