"""The error function and the normal distribution."""

from __future__ import annotations

import math
from math import inf, nan

from xpgrad.core import primitives as ops
from xpgrad.core.values import Value
from xpgrad.core.xp.special.jets import Jet, choose, piecewise
from xpgrad.core.xp.special.records import replaced, special

_ERF_SLOPE = 2 / math.sqrt(math.pi)
_ROOT_HALF = math.sqrt(0.5)
_ROOT_TWO_PI = math.sqrt(2 * math.pi)
_ERF_OVER_X = [_ERF_SLOPE * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(13)]
# (1 + 2x) erfcx(x) in powers of (x - 4) / (x + 4), interpolated at 25 Chebyshev points.
_SCALED_TAIL = (
    1.2329951186255526,
    -0.13962111684056228,
    0.015379652102619974,
    0.06809705425466839,
    -0.10103906603631811,
    0.09373283499911264,
    -0.06633036581186058,
    0.037167515526338006,
    -0.01619773406293477,
    0.005031970069102256,
    -0.0007577732435942576,
    -0.0001992571524726518,
    0.00015062142608651945,
    -2.43977311430233e-05,
    -1.1221135665965925e-05,
    5.7065782992407495e-06,
    2.917342557309264e-07,
    -8.210647933297437e-07,
    7.771943241083768e-08,
    1.063181759381889e-07,
    -2.072580248816041e-08,
    -1.2338731403801544e-08,
    3.232397344499727e-09,
    9.297625263715285e-10,
    -2.7641202337200077e-10,
)
# exp(-x^2) has long underflowed here.
_FAR = 64.0


def _bell(x: Value, scale: float) -> Value:
    """exp(-scale x^2), whose derivatives at infinity are 0."""
    return ops.exp(ops.multiply(ops.square(replaced(x, ops.isinf(x), _FAR)), -scale))


def _exp_of_square(x: Jet, scale: float) -> Jet:
    """exp(scale x^2). Rounding the square would cost x^2 units in the last place."""
    x = x.clipped(-_FAR, _FAR)
    coarse = x.constant(x.xp.round(x.value * 64) / 64)
    return (coarse * coarse * scale).exp() * ((x - coarse) * (x + coarse) * scale).exp()


def _right_erfcx(x: Jet) -> Jet:
    return (1 - 8 / (x + 4)).polynomial(_SCALED_TAIL) / 2 / (x + 0.5)


def _small_erf(x: Jet) -> Jet:
    return x * (x * x).polynomial(_ERF_OVER_X)


def _right_erfc(x: Jet) -> Jet:
    return _right_erfcx(x) * _exp_of_square(x, -1)


@special(lambda t, x: ops.multiply(t, ops.multiply(_bell(x, 1), _ERF_SLOPE)))
def erf(x: Jet) -> Jet:
    def large(x: Jet) -> Jet:
        return x.constant(x.xp.copysign((1 - _right_erfc(abs(x))).value, x.value))

    return piecewise([x], (abs(x) < 0.5, _small_erf), otherwise=large)


@special(lambda t, x: ops.multiply(t, ops.multiply(_bell(x, 1), -_ERF_SLOPE)))
def erfc(x: Jet) -> Jet:
    tail = _right_erfc(abs(x))
    return choose(abs(x) < 0.5, 1 - _small_erf(x), choose(x < 0, 2 - tail, tail))


def _erfcx_by_equation(x: Jet) -> Jet:
    """The series that y' = 2xy - 2 / sqrt(pi) gives. It cancels for large x."""
    series = [erfcx.at(x).value]
    series.append(2 * x.value * series[0] - _ERF_SLOPE)
    for k in range(2, sum(x.space.orders) + 1):
        series.append((x.value * series[-1] + series[-2]) * (2 / k))
    return x.compose(series.__getitem__)


def _erfcx_by_fraction(x: Jet) -> Jet:
    """Laplace's continued fraction, to a depth that serves from x = 2.5."""
    rest = x
    for k in range(46 + 4 * sum(x.space.orders), 0, -1):
        rest = x + (k / 2) / rest
    return (_ERF_SLOPE / 2) / rest


def _erfcx(x: Jet) -> Jet:
    if x.terms:
        return piecewise([x], (x > 2.5, _erfcx_by_fraction), otherwise=_erfcx_by_equation)
    right = _right_erfcx(abs(x))
    return choose(x.equals(0), x + 1, choose(x < 0, 2 * _exp_of_square(x, 1) - right, right))


erfcx = special()(_erfcx)


def _central_inverse(y: Jet) -> Jet:
    x = y / _ERF_SLOPE
    for _ in range(5):
        x = x - (_small_erf(x) - y) * (x * x).exp() / _ERF_SLOPE
    return x


def _tail_inverse(y: Jet) -> Jet:
    """Newton's method on log erfc, which is concave, from the right."""
    log = y.log()
    x = (-log).sqrt()
    for _ in range(6):
        scaled = _right_erfcx(x)
        x = x + (scaled.log() - x * x - log) * scaled / _ERF_SLOPE
    return choose(y.equals(0), y.constant(inf), x)


@special(lambda t, out: ops.multiply(t, ops.divide(ops.exp(ops.square(out)), _ERF_SLOPE)))
def erfinv(y: Jet) -> Jet:
    size = piecewise([abs(y)], (abs(y) < 0.5, _central_inverse), otherwise=lambda y: _tail_inverse(1 - y))
    return y.constant(y.xp.copysign(size.value, y.value))


@special(lambda t, out: ops.multiply(t, ops.divide(ops.exp(ops.square(out)), -_ERF_SLOPE)))
def erfcinv(y: Jet) -> Jet:
    return piecewise(
        [y],
        ((y < 0) | (y > 2), nan),
        (y <= 0.5, _tail_inverse),
        (y >= 1.5, lambda y: -_tail_inverse(2 - y)),
        otherwise=lambda y: _central_inverse(1 - y),
    )


def normal_density(x: Jet) -> Jet:
    x = x.clipped(-_FAR, _FAR)
    return (x * x / -2).exp() / _ROOT_TWO_PI


@special(lambda t, x: ops.multiply(t, ops.divide(_bell(x, 0.5), _ROOT_TWO_PI)))
def ndtr(x: Jet) -> Jet:
    return erfc.at(x * -_ROOT_HALF) / 2


@special(lambda t, out: ops.multiply(t, ops.multiply(ops.exp(ops.divide(ops.square(out), 2)), _ROOT_TWO_PI)))
def ndtri(p: Jet) -> Jet:
    return 0 - erfcinv.at(2 * p) / _ROOT_HALF


@special(library=False)
def _log_ndtr_slope(x: Jet) -> Jet:
    """The density over the distribution function."""
    if not x.terms:
        return (2 / _ROOT_TWO_PI) / erfcx.at(x * -_ROOT_HALF)

    def left(x: Jet) -> Jet:
        # Laplace's fraction again, with its leading -x apart so that the rest keeps its digits.
        rest = size = -x
        for k in range(46 + 4 * sum(x.space.orders), 0, -1):
            rest = size + k / rest
        return rest

    def right(x: Jet) -> Jet:
        density = normal_density(x)
        series = [ndtr.at(x).value, density.value, *[term / (k + 1) for (k,), term in density.terms.items()]]
        return density / x.compose(series.__getitem__)

    return piecewise([x], (x < -3.5, left), otherwise=right)


@special(slopes={0: _log_ndtr_slope})
def log_ndtr(x: Jet) -> Jet:
    return piecewise(
        [x],
        (x < 0, lambda x: (erfcx.at(x * -_ROOT_HALF) / 2).log() - x * (x / 2)),
        otherwise=lambda x: (-ndtr.at(-x)).log1p(),
    )
