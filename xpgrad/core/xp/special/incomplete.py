"""The incomplete gamma and beta functions.

In log x, or logit x, both densities are log-concave. So a tail is the density times the integral of a
smooth, falling function, which one Gauss-Legendre rule gets right at any size of the parameters, and
whose derivatives in them are taken under the integral sign. The cost does not grow with them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from math import inf, nan
from typing import Any

import numpy as np

from xpgrad.backends.base import Array
from xpgrad.core.xp.special.elementary import log_of_ratio
from xpgrad.core.xp.special.gamma_function import (
    LARGE,
    LOG_ROOT_TWO_PI,
    log_gamma_1p,
    log_gamma_of,
    rgamma_of,
    stirling_remainder,
)
from xpgrad.core.xp.special.gamma_ratios import log_beta, log_rising
from xpgrad.core.xp.special.jets import Jet, choose, piecewise
from xpgrad.core.xp.special.records import special

_NODES = 36
# A lower tail falls off as exp(-a s). A recurrence raises `a` by this much, which keeps the interval short.
_STEPS = 8
# Below this a lower tail is so close to 1 that only its power series gives the upper one.
_TINY = 0.1


@functools.cache
def _legendre_rule() -> tuple[Any, Any]:
    """Nodes and weights on [0, 1]. Weights from a sum of squares are accurate even where small."""
    legendre = np.polynomial.legendre
    nodes = legendre.leggauss(_NODES)[0]
    squares = legendre.legvander(nodes, _NODES - 1) ** 2 @ (2 * np.arange(_NODES) + 1)
    return (1 + nodes) / 2, 1 / squares


def _integral(drop: Callable[..., Jet], args: list[Jet], slope: Jet, curvature: Jet) -> Jet:
    """Of exp(-drop(s, *args)) over s > 0. `drop` is convex, and leaves 0 with that slope and curvature."""
    space, xp, fixed = slope.space, slope.xp, [arg.fixed for arg in args]
    depth = 4 + 2 * sum(space.orders) - math.log(np.finfo(space.dtype).eps)
    end = slope.constant(
        2 * depth / (slope.value + xp.hypot(slope.value, math.sqrt(2 * depth) * xp.sqrt(curvature.value)))
    )
    for _ in range(3):
        # The secant method on log drop against log s.
        here, further = drop(end, *fixed), drop(end * math.exp(0.125), *fixed)
        end = end * ((depth / here).log() / (further / here).log().clipped(0.125, inf) / 8).exp()
    nodes, weights = map(end.row, _legendre_rule())
    integrand = (-drop(end.column() * nodes, *[arg.column() for arg in args])).exp()
    return (integrand * weights).row_sums() * end


def _deviance(a: Jet, x: Jet) -> Jet:
    """log(x^a exp(-x)), less its value at x = a."""
    return a * log_of_ratio(x, a) - (x - a)


def _log_tiny_tail(a: Jet, leading: Jet, ratio: Callable[[int], Jet], terms: int) -> Jet:
    """log(exp(leading) / gamma(1 + a) * (1 + a sum(ratio(1) ... ratio(n) / (a + n))))."""
    total = a.constant(0)
    for n in range(terms, 0, -1):
        total = (total + 1 / (a + n)) * ratio(n)
    return leading - log_gamma_1p(a) + (a * total).log1p()


def tail(is_wanted: Array, log_tail: Jet) -> Jet:
    """A tail where `is_wanted`, and its complement elsewhere."""
    return choose(is_wanted, log_tail.exp(), 0 - log_tail.expm1())


def log_gamma_weight(a: Jet, x: Jet) -> Jet:
    """The log of the density of log x."""
    return piecewise(
        [a, x],
        (a < LARGE, lambda a, x: a * x.log() - x - log_gamma_of(a)),
        otherwise=lambda a, x: _deviance(a, x) + (a.log() / 2 - LOG_ROOT_TWO_PI - stirling_remainder(a)),
    )


def _upper_over_weight(a: Jet, x: Jet) -> Jet:
    return _integral(lambda s, gap, x: gap * s + x * (s.expm1() - s), [x - a, x], x - a, x)


def log_gamma_tail(a: Jet, x: Jet) -> tuple[Array, Jet]:
    """Which tail is computed directly (true for the lower), and its logarithm."""

    def lower(a: Jet, x: Jet) -> Jet:
        raised = a + _STEPS
        total = _integral(lambda s, gap, x: gap * s + x * ((-s).expm1() + s), [raised - x, x], raised - x, x)
        for k in reversed(range(_STEPS)):
            total = (x * total + 1) / (a + k)
        return log_gamma_weight(a, x) + total.log()

    is_lower = x - a < 1
    return is_lower, piecewise(
        [a, x],
        (~is_lower, lambda a, x: log_gamma_weight(a, x) + _upper_over_weight(a, x).log()),
        (a < _TINY, lambda a, x: _log_tiny_tail(a, a * x.log(), lambda n: x / -n, 20)),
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
        ((a >= 0) & (a < _TINY) & (x >= 1) & (x < inf), vanishing),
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


# The beta functions take both x and y = 1 - x, since callers may know the smaller one better.


def _log_share(x: Jet, y: Jet) -> Jet:
    return choose(x < 0.5, x.log(), (-y).log1p())


def log_beta_weight(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
    """The log of the density of logit x."""

    def large(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
        c = a + b
        remainders = stirling_remainder(c) - stirling_remainder(a) - stirling_remainder(b)
        return (
            _deviance(a, c * x)
            + _deviance(b, c * y)
            + (remainders - (1 / a + 1 / b).log() / 2 - LOG_ROOT_TWO_PI)
        )

    return piecewise(
        [a, b, x, y],
        ((a >= LARGE) & (b >= LARGE), large),
        otherwise=lambda a, b, x, y: a * _log_share(x, y) + b * _log_share(y, x) - log_beta(a, b),
    )


def _log_lower_beta(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
    def near_zero(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
        return _integral(
            lambda s, a, c, x: a * s + c * (x * (-s).expm1()).log1p(),
            [a, a + b, x],
            a * y - b * x,
            (a + b) * x * y,
        )

    def near_one(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
        return _integral(
            lambda s, b, c, y: c * (y * s.expm1()).log1p() - b * s,
            [b, a + b, y],
            a * y - b * x,
            (a + b) * x * y,
        )

    total = piecewise([a + _STEPS, b, x, y], (x < 0.5, near_zero), otherwise=near_one)
    for k in reversed(range(_STEPS)):
        total = (x * (a + b + k) * total + 1) / (a + k)
    return log_beta_weight(a, b, x, y) + total.log()


def _beta_terms(x: Jet) -> int:
    """The terms fall as x^n, or as 1 / n! if b is large."""
    return 24 + int(64 * float(x.xp.max(x.value)))


def log_beta_tail(a: Jet, b: Jet, x: Jet, y: Jet) -> tuple[Array, Jet]:
    """Which tail is computed directly (true for the lower), and its logarithm."""

    def tiny(a: Jet, b: Jet, x: Jet, y: Jet) -> Jet:
        return _log_tiny_tail(a, a * x.log() + log_rising(b, a), lambda n: (n - b) * x / n, _beta_terms(x))

    is_lower = x * (b + 1) <= y * (a + 1)
    args = [choose(is_lower, *pair) for pair in ((a, b), (b, a), (x, y), (y, x))]
    return is_lower, piecewise(args, (args[0] < _TINY, tiny), otherwise=_log_lower_beta)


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
