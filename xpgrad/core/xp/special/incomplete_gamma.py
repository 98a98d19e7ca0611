"""The incomplete gamma functions, and their density."""

from __future__ import annotations

from math import inf, nan

from xpgrad.backends.base import Array
from xpgrad.core.xp.special.gamma_function import (
    LARGE,
    LOG_ROOT_TWO_PI,
    log_gamma_1p,
    log_gamma_of,
    rgamma_of,
    stirling_remainder,
)
from xpgrad.core.xp.special.jets import Jet, piecewise
from xpgrad.core.xp.special.records import special
from xpgrad.core.xp.special.tails import STEPS, TINY, deviance, expm1_minus_x, integral, log_tiny_tail, tail


def log_gamma_weight(a: Jet, x: Jet) -> Jet:
    """The log of the density of log x."""
    return piecewise(
        [a, x],
        (a < LARGE, lambda a, x: a * x.log() - x - log_gamma_of(a)),
        otherwise=lambda a, x: deviance(a, x) + (a.log() / 2 - LOG_ROOT_TWO_PI - stirling_remainder(a)),
    )


def _upper_over_weight(a: Jet, x: Jet) -> Jet:
    return integral(lambda s, gap, x: gap * s + x * expm1_minus_x(s), [x - a, x], x - a, x)


def log_gamma_tail(a: Jet, x: Jet) -> tuple[Array, Jet]:
    """Which tail is computed directly (true for the lower), and its logarithm."""

    def lower(a: Jet, x: Jet) -> Jet:
        gap = a - x + STEPS
        total = integral(lambda s, gap, x: gap * s + x * expm1_minus_x(-s), [gap, x], gap, x)
        for k in reversed(range(STEPS)):
            total = (x * total + 1) / (a + k)
        return log_gamma_weight(a, x) + total.log()

    is_lower = x - a < 1
    return is_lower, piecewise(
        [a, x],
        (~is_lower, lambda a, x: log_gamma_weight(a, x) + _upper_over_weight(a, x).log()),
        (a < TINY, lambda a, x: log_tiny_tail(a, a * x.log(), lambda n: x / -n, 20)),
        otherwise=lower,
    )


def _incomplete_gamma(a: Jet, x: Jet, *, lower: bool) -> Jet:
    def inside(a: Jet, x: Jet) -> Jet:
        is_lower, log_tail = log_gamma_tail(a, x)
        return tail(is_lower if lower else ~is_lower, log_tail)

    def vanishing(a: Jet, x: Jet) -> Jet:
        # The upper tail is a multiple of `a`, whose logarithm would not do as `a` goes to 0.
        upper = a * (a * x.log() - x - log_gamma_1p(a)).exp() * _upper_over_weight(a, x)
        return 1 - upper if lower else upper

    return piecewise(
        [a, x],
        ((a >= 0) & (a < TINY) & (x >= 1) & (x < inf), vanishing),
        ((a >= 0) & (a < inf) & (x > 0) & (x < inf), inside),
        ((a > 0) & (x >= 0) & (x < inf), float(not lower)),
        ((a >= 0) & (a < inf) & x.equals(inf), float(lower)),
        otherwise=nan,
    )


def _gamma_density(a: Jet, x: Jet) -> Jet:
    def by_power(a: Jet, x: Jet) -> Jet:
        x = x.clipped(0, 1e3)
        return x.power(a - 1) * (-x).exp() * rgamma_of(a)

    return piecewise(
        [a, x],
        (~((a >= 0) & (x >= 0)), nan),
        (a.equals(inf) | x.equals(inf), 0.0),
        ((a < LARGE) | x.equals(0), by_power),
        otherwise=lambda a, x: (log_gamma_weight(a, x) - x.log()).exp(),
    )


gamma_density = special(library=False)(_gamma_density)


@special(library=False)
def _gammaincc_slope(a: Jet, x: Jet) -> Jet:
    return -_gamma_density(a, x)


def _is_far_below(a: Jet, x: Jet) -> Array:
    """Where SciPy's series stops before it has converged."""
    return (a > 1e4) & (a - x > 4 * a.sqrt())


@special(slopes={1: gamma_density}, mend=_is_far_below)
def gammainc(a: Jet, x: Jet) -> Jet:
    return _incomplete_gamma(a, x, lower=True)


@special(slopes={1: _gammaincc_slope}, mend=_is_far_below)
def gammaincc(a: Jet, x: Jet) -> Jet:
    return _incomplete_gamma(a, x, lower=False)
