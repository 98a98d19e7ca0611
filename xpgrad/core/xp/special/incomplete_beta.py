"""The incomplete beta functions, and their density.

The formulas take both x and y = 1 - x, since a caller may know the smaller one better.
"""

from __future__ import annotations

from math import inf, nan

from xpgrad.backends.base import Array
from xpgrad.core.xp.special.gamma_function import (
    LARGE,
    LOG_ROOT_TWO_PI,
    stirling_remainder,
)
from xpgrad.core.xp.special.gamma_ratios import log_beta, log_rising
from xpgrad.core.xp.special.jets import Jet, choose, piecewise
from xpgrad.core.xp.special.records import special
from xpgrad.core.xp.special.tails import STEPS, TINY, deviance, expm1_minus_x, integral, log_tiny_tail, tail


def _log_share(x: Jet, y: Jet) -> Jet:
    return choose(x < 0.5, x.log(), (-y).log1p())


def log_beta_weight(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
    """The log of the density of logit x."""

    def large(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
        c = a + b
        remainders = stirling_remainder(c) - stirling_remainder(a) - stirling_remainder(b)
        return (
            deviance(a, c * x)
            + deviance(b, c * y)
            + (remainders - (1 / a + 1 / b).log() / 2 - LOG_ROOT_TWO_PI)
        )

    return piecewise(
        [a, b, x, y],
        ((a >= LARGE) & (b >= LARGE), large),
        otherwise=lambda a, b, x, y: a * _log_share(x, y) + b * _log_share(y, x) - log_beta(a, b),
    )


def _log_lower_beta(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
    def near_zero(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
        return integral(
            lambda s, a, c, x: a * s + c * (x * (-s).expm1()).log1p(),
            [a, a + b, x],
            a * y - b * x,
            (a + b) * x * y,
        )

    def near_one(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
        return integral(
            lambda s, b, c, y: c * (y * s.expm1()).log1p() - b * s,
            [b, a + b, y],
            a * y - b * x,
            (a + b) * x * y,
        )

    def narrow(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
        # The two above, with the terms that would cancel taken out. The interval is shorter than 0.02.
        def drop(s: Jet, slope: Jet, c: Jet, share: Jet, sign: Jet) -> Jet:
            u = share * (sign * s).expm1()
            series = 1 / 8 - u / 9
            for k in range(7, 1, -1):
                series = 1 / k - u * series
            return slope * s + c * (share * expm1_minus_x(sign * s) - u * u * series)

        slope, sign = a * y - b * x, choose(x < 0.5, x.constant(-1), x.constant(1))
        return integral(drop, [slope, a + b, choose(x < 0.5, x, y), sign], slope, (a + b) * x * y)

    total = piecewise(
        [a + STEPS, b, x, y], ((a + b) * x * y > 1e6, narrow), (x < 0.5, near_zero), otherwise=near_one
    )
    for k in reversed(range(STEPS)):
        total = (x * (a + b + k) * total + 1) / (a + k)
    return log_beta_weight(a, b, x, y) + total.log()


def _beta_terms(x: Jet) -> int:
    """The terms fall as x^n, or as 1 / n! if b is large."""
    return 24 + int(64 * float(x.xp.max(x.value)))


def log_beta_tail(a: Jet, b: Jet, x: Jet, y: Jet) -> tuple[Array, Jet]:
    """Which tail is computed directly (true for the lower), and its logarithm."""

    def tiny(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
        return log_tiny_tail(a, a * x.log() + log_rising(b, a), lambda n: (n - b) * x / n, _beta_terms(x))

    is_lower = x * (b + 1) <= y * (a + 1)
    args = [choose(is_lower, *pair) for pair in ((a, b), (b, a), (x, y), (y, x))]
    return is_lower, piecewise(args, (args[0] < TINY, tiny), otherwise=_log_lower_beta)


def incomplete_beta(a: Jet, b: Jet, x: Jet, y: Jet, *, lower: bool) -> Jet:
    def inside(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
        is_lower, log_tail = log_beta_tail(a, b, x, y)
        return tail(is_lower if lower else ~is_lower, log_tail)

    at_zero, at_one = a.equals(0) | b.equals(inf), b.equals(0) | a.equals(inf)
    return piecewise(
        [a, b, x, y],
        (~((a >= 0) & (b >= 0) & (x >= 0) & (y >= 0)) | (at_zero & at_one), nan),
        (x.equals(0), float(not lower)),
        (((a.equals(0) & bool(a.terms)) | (b.equals(0) & bool(b.terms))) & (y > 0), nan),
        (y.equals(0) | at_zero, float(lower)),
        (at_one, float(not lower)),
        otherwise=inside,
    )


def beta_density_of(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
    def one_power(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
        # In two halves, lest 1 / beta(a, b) overflow before it meets the power.
        half = (((b - 1) * _log_share(y, x) - log_beta(a, b)) / 2).exp()
        return x.power(a - 1) * half * half

    return piecewise(
        [a, b, x, y],
        (~((a >= 0) & (b >= 0) & (x >= 0) & (y >= 0)), nan),
        ((a + b).equals(inf), 0.0),
        (
            (a < LARGE) & (b < LARGE),
            lambda a, b, x, y: x.power(a - 1) * y.power(b - 1) * (-log_beta(a, b)).exp(),
        ),
        ((a < LARGE) | (x.equals(0) & (a < 2 * LARGE)), one_power),
        ((b < LARGE) | (y.equals(0) & (b < 2 * LARGE)), lambda a, b, x, y: one_power(b, a, y, x)),
        ((x * y).equals(0), 0.0),
        otherwise=lambda a, b, x, y: (log_beta_weight(a, b, x, y) - x.log() - y.log()).exp(),
    )


@special(library=False)
def beta_density(a: Jet, b: Jet, x: Jet) -> Jet:
    return beta_density_of(a, b, x, 1 - x)


@special(library=False)
def _betaincc_slope(a: Jet, b: Jet, x: Jet) -> Jet:
    return -beta_density_of(a, b, x, 1 - x)


@special(slopes={2: beta_density})
def betainc(a: Jet, b: Jet, x: Jet) -> Jet:
    return incomplete_beta(a, b, x, 1 - x, lower=True)


@special(slopes={2: _betaincc_slope})
def betaincc(a: Jet, b: Jet, x: Jet) -> Jet:
    return incomplete_beta(a, b, x, 1 - x, lower=False)
