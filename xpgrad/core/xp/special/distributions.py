"""Distribution functions that rest on the incomplete gamma and beta functions."""

from __future__ import annotations

import math
from math import inf, nan

from xpgrad.core import primitives as ops
from xpgrad.core.values import Value
from xpgrad.core.xp.special.error_function import ndtr, normal_density
from xpgrad.core.xp.special.gamma_ratios import log_beta, log_rising
from xpgrad.core.xp.special.incomplete_beta import beta_density_of, incomplete_beta
from xpgrad.core.xp.special.incomplete_gamma import gammainc, gammaincc
from xpgrad.core.xp.special.jets import Jet, choose, piecewise
from xpgrad.core.xp.special.records import replaced, special


def chdtr(v: Value, x: Value) -> Value:
    return gammainc(ops.multiply(v, 0.5), ops.multiply(x, 0.5))


def chdtrc(v: Value, x: Value) -> Value:
    return gammaincc(ops.multiply(v, 0.5), ops.multiply(x, 0.5))


def _in_units(rate: Value, x: Value) -> Value:
    product = ops.multiply(rate, replaced(x, ops.less(x, 0), nan))
    # An infinite bound does not move with the rate.
    return ops.where(ops.isinf(product), ops.stop_gradient(product), product)


def gdtr(a: Value, b: Value, x: Value) -> Value:
    return gammainc(b, _in_units(a, x))


def gdtrc(a: Value, b: Value, x: Value) -> Value:
    return gammaincc(b, _in_units(a, x))


def _events(k: Value) -> Value:
    return ops.add(ops.floor(replaced(k, ops.less(k, 0), nan)), 1)


def pdtr(k: Value, m: Value) -> Value:
    return gammaincc(_events(k), m)


def pdtrc(k: Value, m: Value) -> Value:
    return gammainc(_events(k), m)


def _shares(first: Jet, second: Jet) -> tuple[Jet, Jet]:
    """Each over their sum. The larger comes from the smaller, so that no derivative cancels."""
    is_less = first < second
    ratio = choose(is_less, first, second) / choose(is_less, second, first)
    larger = 1 / (ratio + 1)
    smaller = (1 - larger).with_value((ratio.fixed * larger.fixed).value)
    flat = (first + second).equals(inf)
    return choose(is_less, smaller, larger).flat_where(flat), choose(is_less, larger, smaller).flat_where(
        flat
    )


@special(library=False)
def student_density(df: Jet, t: Jet) -> Jet:
    def finite(df: Jet, t: Jet) -> Jet:
        log_spread = piecewise(
            [df, t],
            (t * t <= df, lambda df, t: (t * t / df).log1p()),
            otherwise=lambda df, t: (df / t / t).log1p() + 2 * abs(t).log() - df.log(),
        )
        scale = log_rising(df / 2, df.constant(0.5)) - (df * math.pi).log() / 2
        return (scale - (df + 1) / 2 * log_spread).exp()

    return piecewise(
        [df, t], (df <= 0, nan), (df.equals(inf), lambda df, t: normal_density(t)), otherwise=finite
    )


def log_far_student_scale(df: Jet) -> Jet:
    """The log of one tail times |t|^df, as t grows."""
    return (df / 2 - 1) * df.log() - log_beta(df / 2, df.constant(0.5))


@special(slopes={1: student_density}, mend=lambda df, t: abs(t) > 1e100)
def stdtr(df: Jet, t: Jet) -> Jet:
    def finite(df: Jet, t: Jet) -> Jet:
        beyond = piecewise(
            [df, t],
            # The square of t may overflow here.
            (abs(t) > 1e9 * df.sqrt(), lambda df, t: (log_far_student_scale(df) - df * abs(t).log()).exp()),
            otherwise=lambda df, t: (
                incomplete_beta(df / 2, df.constant(0.5), *_shares(df, t * t), lower=True) / 2
            ),
        )
        return choose(t < 0, beyond, 1 - beyond)

    return piecewise([df, t], (df <= 0, nan), (df.equals(inf), lambda df, t: ndtr.at(t)), otherwise=finite)


def _f_density(dfn: Jet, dfd: Jet, x: Jet) -> Jet:
    share, rest = _shares(dfn * x, dfd)
    density = beta_density_of(dfn / 2, dfd / 2, share, rest) * rest * rest * (dfn / dfd)
    return choose(x.equals(inf), x.constant(0), density)


f_density = special(library=False)(_f_density)


@special(library=False)
def _fdtrc_slope(dfn: Jet, dfd: Jet, x: Jet) -> Jet:
    return -_f_density(dfn, dfd, x)


def _f_tail(dfn: Jet, dfd: Jet, x: Jet, *, lower: bool) -> Jet:
    return piecewise(
        [dfn, dfd, x],
        (~((dfn > 0) & (dfd > 0) & (x >= 0)), nan),
        (x.equals(inf), float(lower)),
        ((dfn + dfd).equals(inf), nan),
        otherwise=lambda dfn, dfd, x: incomplete_beta(dfn / 2, dfd / 2, *_shares(dfn * x, dfd), lower=lower),
    )


@special(slopes={2: f_density})
def fdtr(dfn: Jet, dfd: Jet, x: Jet) -> Jet:
    return _f_tail(dfn, dfd, x, lower=True)


@special(slopes={2: _fdtrc_slope})
def fdtrc(dfn: Jet, dfd: Jet, x: Jet) -> Jet:
    return _f_tail(dfn, dfd, x, lower=False)
