"""What the incomplete gamma and beta functions share.

In log x, or logit x, both densities are log-concave. So a tail is the density times the integral of a
smooth, falling function, which one Gauss-Legendre rule gets right at any size of the parameters, and
whose derivatives in them are taken under the integral sign. The cost does not grow with them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from math import inf
from typing import Any

import numpy as np

from xpgrad.backends.base import Array
from xpgrad.core.xp.special.elementary import log1p_minus_x, log_of_ratio
from xpgrad.core.xp.special.gamma_function import (
    log_gamma_1p,
)
from xpgrad.core.xp.special.jets import Jet, choose, piecewise

_NODES = 36
# A lower tail falls off as exp(-a s). A recurrence raises `a` by this much, which keeps the interval short.
STEPS = 8
# Below this a lower tail is so close to 1 that only its power series gives the upper one.
TINY = 0.1


@functools.cache
def _legendre_rule() -> tuple[Any, Any]:
    """Nodes and weights on [0, 1]. Weights from a sum of squares are accurate even where small."""
    legendre = np.polynomial.legendre
    nodes = legendre.leggauss(_NODES)[0]
    squares = legendre.legvander(nodes, _NODES - 1) ** 2 @ (2 * np.arange(_NODES) + 1)
    return (1 + nodes) / 2, 1 / squares


def integral(drop: Callable[..., Jet], args: list[Jet], slope: Jet, curvature: Jet) -> Jet:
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


def deviance(a: Jet, x: Jet) -> Jet:
    """log(x^a exp(-x)), less its value at x = a."""
    return piecewise(
        [a, x],
        (abs(x - a) < a / 64, lambda a, x: a * log1p_minus_x((x - a) / a)),
        otherwise=lambda a, x: a * log_of_ratio(x, a) - (x - a),
    )


def expm1_minus_x(s: Jet) -> Jet:
    """Large shapes make the interval so short that the plain difference would be all rounding."""
    plain = s.expm1() - s
    if not s.xp.any(s.xp.abs(s.value[..., -1] if s.value.ndim > 1 else s.value) < 0.5):
        return plain
    series = s / 8 + 1
    for k in range(7, 2, -1):
        series = series * s / k + 1
    return choose(abs(s) < 0.02, series * s * s / 2, plain)


def log_tiny_tail(a: Jet, leading: Jet, ratio: Callable[[int], Jet], terms: int) -> Jet:
    """log(exp(leading) / gamma(1 + a) * (1 + a sum(ratio(1) ... ratio(n) / (a + n))))."""
    total = a.constant(0)
    for n in range(terms, 0, -1):
        total = (total + 1 / (a + n)) * ratio(n)
    return leading - log_gamma_1p(a) + (a * total).log1p()


def tail(is_wanted: Array, log_tail: Jet) -> Jet:
    """A tail where `is_wanted`, and its complement elsewhere."""
    return choose(is_wanted, log_tail.exp(), 0 - log_tail.expm1())
