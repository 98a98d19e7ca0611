"""Inverses of the distribution functions. Their derivatives come from the implicit function theorem."""

from __future__ import annotations

import math
from collections.abc import Callable
from math import inf, nan

import numpy as np

from xpgrad.backends.base import Array
from xpgrad.core import primitives as ops
from xpgrad.core.rules import Rule
from xpgrad.core.values import Value
from xpgrad.core.xp.special.distributions import fdtr, log_far_student_scale, stdtr
from xpgrad.core.xp.special.error_function import ndtri
from xpgrad.core.xp.special.incomplete_beta import betainc, betaincc, log_beta_tail, log_beta_weight
from xpgrad.core.xp.special.incomplete_gamma import gammainc, gammaincc, log_gamma_tail, log_gamma_weight
from xpgrad.core.xp.special.jets import Jet, choose, piecewise
from xpgrad.core.xp.special.records import Special, replaced, special

# Enough for bisection alone to finish. Newton's method takes about six.
_MOST_STEPS = 80


def _inverse_rules(forward: Special, arity: int) -> list[Rule]:
    """The partials of the inverse of `forward` in its last argument."""

    def slope(position: int, *args: Value) -> Value:
        return forward.derivative(*[int(k == position) for k in range(arity)])(*args)

    def by_parameter(t: Value, position: int, *args: Value) -> Value:
        change, density = slope(position, *args), slope(arity - 1, *args)
        # At an end of the support the quantile stays put.
        at_end = ops.logical_and(ops.equal(change, 0), ops.equal(density, 0))
        return ops.multiply(t, ops.negative(ops.divide(change, replaced(density, at_end, 1))))

    if arity == 2:
        return [
            lambda t, x, out: by_parameter(t, 0, x, out),
            lambda t, x, out: ops.divide(t, slope(1, x, out)),
        ]
    return [
        lambda t, x, y, out: by_parameter(t, 0, x, y, out),
        lambda t, x, y, out: by_parameter(t, 1, x, y, out),
        lambda t, x, y, out: ops.divide(t, slope(2, x, y, out)),
    ]


def _solve(tails: Callable[[Jet], tuple[Array, Jet, Jet]], start: Jet, p: Jet, q: Jet) -> Jet:
    """The point with tails `p` below and `q` above. `tails` gives a side, its log tail and the log density.

    This is Newton's method on log(-log) of the smaller tail, which is close to linear, within a bracket.
    """
    xp, limits = p.xp, np.finfo(p.space.dtype)
    wants_lower, eps = p < q, float(limits.eps)
    sign = choose(wants_lower, p.constant(1), p.constant(-1))
    target = (-choose(wants_lower, p, q).log()).log()
    least, most = math.log(limits.smallest_normal), math.log(limits.max) - 1
    low, high, u = p.constant(least), p.constant(most), start.clipped(least, most)
    active = xp.ones_like(wants_lower)
    for _ in range(_MOST_STEPS):
        is_lower, direct, log_density = tails(u)
        other = choose(direct < -1, (-direct.exp()).log1p(), (-direct.expm1()).log())
        log_tail = choose(is_lower == wants_lower, direct, other)
        miss = (-log_tail).log() - target
        is_left = miss * sign > 0
        low, high = choose(is_left, u, low), choose(is_left, high, u)
        newton = u - sign * miss * log_tail * (log_tail - log_density).exp()
        newton = newton.clipped(least, most)
        # Far out, the slope is a small difference of two huge logarithms.
        is_inside = (newton >= low) & (newton <= high) & (miss < 6)
        moved = choose(is_inside, newton, (low + high) / 2)
        settled = (is_inside & (abs(miss) < eps**0.6)) | (abs(moved - u) <= (abs(u) + 1) * eps)
        u, active = choose(active, moved, u), active & ~settled
        if not xp.any(active):
            break
    return choose(u < least + 0.01, p.constant(-inf), choose(u > most - 0.01, p.constant(inf), u))


def _gamma_quantile(a: Jet, p: Jet, q: Jet) -> Jet:
    def inside(a: Jet, p: Jet, q: Jet) -> Jet:
        return _solve(
            lambda u: (*log_gamma_tail(a, u.exp()), log_gamma_weight(a, u.exp())), a.log(), p, q
        ).exp()

    return piecewise(
        [a, p, q],
        (~((a >= 0) & (p >= 0) & (q >= 0)), nan),
        (p.equals(0), 0.0),
        (q.equals(0), inf),
        ((a > 0) & (a < inf), inside),
        otherwise=nan,
    )


def _expit(u: Jet) -> Jet:
    return 1 / ((-u).exp() + 1)


def _beta_quantile_logit(a: Jet, b: Jet, p: Jet, q: Jet) -> Jet:
    def inside(a: Jet, b: Jet, p: Jet, q: Jet) -> Jet:
        def tails(u: Jet) -> tuple[Array, Jet, Jet]:
            args = a, b, _expit(u), _expit(-u)
            return *log_beta_tail(*args), log_beta_weight(*args)

        return _solve(tails, a.log() - b.log(), p, q)

    return piecewise(
        [a, b, p, q],
        (~((a > 0) & (b > 0) & (p >= 0) & (q >= 0)), nan),
        (p.equals(0), -inf),
        (q.equals(0), inf),
        (a + b < inf, inside),
        otherwise=nan,
    )


@special(*_inverse_rules(gammainc, 2), mend=lambda a, p: (a > 1e4) & (p < 1e-4))
def gammaincinv(a: Jet, p: Jet) -> Jet:
    return _gamma_quantile(a, p, 1 - p)


@special(*_inverse_rules(gammaincc, 2), mend=lambda a, q: (a > 1e4) & (q > 1 - 1e-4))
def gammainccinv(a: Jet, q: Jet) -> Jet:
    return _gamma_quantile(a, 1 - q, q)


def _is_extreme(*args: Jet) -> Array:
    """Where SciPy may give NaN, a clipped quantile or, for `stdtrit` at 0, the wrong sign."""
    return args[-1] < 1e-15


@special(*_inverse_rules(betainc, 3), mend=_is_extreme)
def betaincinv(a: Jet, b: Jet, p: Jet) -> Jet:
    return _expit(_beta_quantile_logit(a, b, p, 1 - p))


@special(*_inverse_rules(betaincc, 3), mend=_is_extreme)
def betainccinv(a: Jet, b: Jet, q: Jet) -> Jet:
    return _expit(_beta_quantile_logit(a, b, 1 - q, q))


def chdtri(v: Value, p: Value) -> Value:
    return ops.multiply(gammainccinv(ops.multiply(v, 0.5), p), 2)


@special(*_inverse_rules(fdtr, 3), mend=_is_extreme)
def fdtri(dfn: Jet, dfd: Jet, p: Jet) -> Jet:
    quantile = _beta_quantile_logit(dfn / 2, dfd / 2, p, 1 - p).exp() * (dfd / dfn)
    return choose(dfn + dfd < inf, quantile, p.constant(nan))


@special(*_inverse_rules(stdtr, 2), mend=lambda df, p: _is_extreme(p) | (df < 0.2))
def stdtrit(df: Jet, p: Jet) -> Jet:
    def near(df: Jet, beyond: Jet, log_far: Jet) -> Jet:
        logit = _beta_quantile_logit(df / 2, df.constant(0.5), 2 * beyond, 1 - 2 * beyond)
        return (logit / -2).exp() * df.sqrt()

    def finite(df: Jet, p: Jet) -> Jet:
        beyond = choose(p < 0.5, p, 1 - p)
        log_far = (log_far_student_scale(df) - beyond.log()) / df
        size = piecewise(
            [df, beyond, log_far], (log_far > df.log() / 2 + 21, lambda *args: args[2].exp()), otherwise=near
        )
        return choose(p < 0.5, -size, size)

    return piecewise([df, p], (df.equals(inf), lambda df, p: ndtri.at(p)), otherwise=finite)
