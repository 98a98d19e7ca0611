"""Ratios of gamma functions, which stay accurate when one argument dwarfs the other."""

from __future__ import annotations

import math
from math import inf, nan

from xpgrad.backends.base import Array
from xpgrad.core.xp.special.elementary import log1p_minus_x
from xpgrad.core.xp.special.gamma_function import (
    LARGE,
    STIRLING,
    gamma_of,
    gammasgn,
    is_pole,
    log_gamma_of,
    rgamma_of,
)
from xpgrad.core.xp.special.jets import Jet, choose, piecewise
from xpgrad.core.xp.special.records import Special, special

# Beyond this ratio of the arguments, a difference of log gammas loses too many digits.
_LOPSIDED = 16


def _large_log_rising(x: Jet, m: Jet) -> Jet:
    # Stirling's series at x + m less that at x, with the difference of the remainders in factored form.
    ratio, log = m / x, x.log()
    growth, powers = ratio.log1p(), x.row(range(-1, -2 * len(STIRLING), -2))
    remainder = (log.column() * powers).exp() * (growth.column() * powers).expm1() * x.row(STIRLING)
    return x * log1p_minus_x(ratio) + (m - 0.5) * growth + m * log + remainder.row_sums()


def log_rising(x: Jet, m: Jet) -> Jet:
    """log gamma(x + m) - log gamma(x), where both arguments are positive."""

    def shifted(x: Jet, m: Jet) -> Jet:
        return (
            _large_log_rising(x + LARGE, m)
            - (m.column() / (x.column() + x.row(range(LARGE)))).log1p().row_sums()
        )

    return piecewise(
        [x, m],
        (abs(m) * _LOPSIDED > x, lambda x, m: log_gamma_of(x + m) - log_gamma_of(x)),
        (x > LARGE, _large_log_rising),
        otherwise=shifted,
    )


def _at_poles(a: Jet, b: Jet) -> Jet:
    """The beta function where `a` is a pole. That of a + b cancels it if b is a positive integer."""

    def cancelled(a: Jet, b: Jet) -> Jet:
        if b.terms:
            return piecewise([a, b], otherwise=nan)
        return _beta(1 - a - b, b) * b.constant(1 - 2 * b.xp.remainder(b.value, 2.0))

    return piecewise([a, b], (b.is_whole() & (b > 0) & (a + b < 1) & (a > -inf), cancelled), otherwise=inf)


def log_beta(a: Jet, b: Jet) -> Jet:
    def direct(a: Jet, b: Jet) -> Jet:
        return log_gamma_of(a) + log_gamma_of(b) - log_gamma_of(a + b)

    def lopsided(a: Jet, b: Jet) -> Jet:
        return log_gamma_of(a) - log_rising(b, a)

    return piecewise(
        [a, b],
        (is_pole(a), lambda a, b: abs(_at_poles(a, b)).log()),
        (is_pole(b), lambda a, b: abs(_at_poles(b, a)).log()),
        (a.equals(inf) ^ b.equals(inf), lambda a, b: choose(a * b > 0, -abs(a * b), abs(a * b))),
        (b > _LOPSIDED * abs(a), lopsided),
        (a > _LOPSIDED * abs(b), lambda a, b: lopsided(b, a)),
        otherwise=direct,
    )


def _beta(a: Jet, b: Jet) -> Jet:
    def signed(a: Jet, b: Jet) -> Jet:
        return log_beta(a, b).exp() * (gammasgn.at(a) * gammasgn.at(b) * gammasgn.at(a + b))

    return piecewise(
        [a, b],
        ((a > 0) & (b > 0), lambda a, b: log_beta(a, b).exp()),
        (is_pole(a), _at_poles),
        (is_pole(b), lambda a, b: _at_poles(b, a)),
        (is_pole(a + b), lambda a, b: gamma_of(a) * gamma_of(b) * rgamma_of(a + b)),
        otherwise=signed,
    )


def _is_lopsided(a: Jet, b: Jet) -> Array:
    return ((a > _LOPSIDED * abs(b)) & (a > 100)) | ((b > _LOPSIDED * abs(a)) & (b > 100))


# SciPy subtracts log gammas until the arguments differ a million times over.
betaln = Special(
    "betaln", log_beta, arity=2, library="betaln", mend=lambda a, b: _is_lopsided(a, b) | (a + b > 1e30)
)
beta = special(mend=_is_lopsided)(_beta)


def _whole_where(condition: Array, x: Jet) -> Jet:
    return x.with_value(x.xp.where(condition, x.xp.round(x.value), x.value))


@special(mend=lambda z, m: (z > 100) & (z + m > 100) & ~m.is_whole())
def poch(z: Jet, m: Jet) -> Jet:
    def mirrored(z: Jet, m: Jet) -> Jet:
        # Reflection of both gammas. For a whole m the sines cancel, even at their zeros.
        sign = m.constant(1 - 2 * m.xp.remainder(m.value, 2.0))
        sines = choose(m.is_whole() & (not m.terms), sign, z.sinpi() / (z + m).sinpi())
        return sines * log_rising(1 - z - m, m).exp()

    result = piecewise(
        [z, m],
        (m.equals(0) & (not m.terms), 1.0),
        (z.equals(inf), lambda z, m: z.power(m)),
        ((z > 0) & (z + m > 0), lambda z, m: log_rising(z, m).exp()),
        (is_pole(z + m) & ~is_pole(z) & (m > -inf), inf),
        (is_pole(z) & ~is_pole(z + m) & ~m.is_nan() & (not z.terms), 0.0),
        ((z <= 0) & (z + m <= 0), mirrored),
        (z <= 0, lambda z, m: z.sinpi() / math.pi * (log_gamma_of(1 - z) + log_gamma_of(z + m)).exp()),
        otherwise=lambda z, m: (-log_gamma_of(1 - z - m) - log_gamma_of(z)).exp() * math.pi / (z + m).sinpi(),
    )
    return _whole_where(z.is_whole() & m.is_whole() & (m > 0), result)


@special(
    mend=lambda n, k: _is_lopsided(n - k, k) & ~(k.is_whole() & ((k < 20) | (n.is_whole() & (n - k < 20))))
)
def binom(n: Jet, k: Jet) -> Jet:
    def reflected(n: Jet, k: Jet) -> Jet:
        return k.sinpi() / -math.pi * _beta(n + 1, -k)

    result = piecewise(
        [n, k],
        (is_pole(n + 1), nan),
        (k.equals(0) & ~n.is_nan() & (not k.terms), 1.0),
        (k.equals(-inf) & ~n.is_nan(), 0.0),
        (n.equals(inf) & (k > 0) & (k < inf), inf),
        ((k > -1) & (n - k > -1), lambda n, k: (-log_beta(k + 1, n - k + 1)).exp() / (n + 1)),
        (k <= -1, reflected),
        otherwise=lambda n, k: reflected(n, n - k),
    )
    return _whole_where(n.is_whole() & k.is_whole(), result)
