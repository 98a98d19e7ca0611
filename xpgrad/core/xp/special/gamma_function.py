"""The gamma function, its logarithmic derivatives and the zeta functions."""

from __future__ import annotations

import functools
import math
from fractions import Fraction
from math import inf, nan

from xpgrad.backends.base import Array
from xpgrad.core import primitives as ops
from xpgrad.core.values import dtype_of
from xpgrad.core.xp.special.jets import Jet, choose, piecewise
from xpgrad.core.xp.special.records import Special, no_derivative, special

# The asymptotic series are good to double precision from here on.
LARGE = 10
_SHIFTS = range(LARGE - 1, -1, -1)
LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# A double holds the factorials below this exactly, and a product finds them.
_EXACT = 24
_EULER = 0.5772156649015329
# Digamma's positive root, as a number that single precision holds and a remainder.
_ROOT, _ROOT_REST = 1.4616321325302124, 1.2438149938918909e-08


@functools.cache
def _bernoulli(n: int) -> Fraction:
    return (
        -sum((math.comb(n + 1, k) * _bernoulli(k) for k in range(n)), Fraction()) / (n + 1)
        if n
        else Fraction(1)
    )


STIRLING = [float(_bernoulli(2 * k) / (2 * k * (2 * k - 1))) for k in range(1, 10)]
_DIGAMMA_TAIL = [float(_bernoulli(2 * k) / (2 * k)) for k in range(1, 10)]
_EULER_MACLAURIN = [float(_bernoulli(2 * k) / math.factorial(2 * k)) for k in range(1, 11)]


def _zeta_number(s: int, q: float) -> float:
    w = q + 30
    tail = [
        c * math.prod(range(s, s + 2 * k + 1)) * w ** (-s - 2 * k - 1) for k, c in enumerate(_EULER_MACLAURIN)
    ]
    return math.fsum([*[(q + k) ** -s for k in range(30)], w ** (1 - s) / (s - 1), w**-s / 2, *tail])


_LOG_GAMMA_ABOUT_TWO = [0.0, 1 - _EULER, *[(-1) ** k * _zeta_number(k, 2) / k for k in range(2, 28)]]
_DIGAMMA_ABOUT_ROOT = [0.0, *[(-1) ** k * _zeta_number(k, _ROOT + _ROOT_REST) for k in range(2, 22)]]


def is_pole(x: Jet) -> Array:
    return (x <= 0) & x.is_whole()


def stirling_remainder(x: Jet) -> Jet:
    inverse = 1 / x
    return inverse * (inverse * inverse).polynomial(STIRLING)


def log_gamma_1p(x: Jet) -> Jet:
    """log gamma(1 + x), for |x| <= 1/2."""
    return x.polynomial(_LOG_GAMMA_ABOUT_TWO) - x.log1p()


def _about_two(x: Jet) -> tuple[Jet, Jet, Jet]:
    """For 0 <= x < _EXACT, gamma(x) as exp(series) * above / below."""
    nearest, one = x.constant(x.xp.round(x.value)), x.constant(1)
    steps = x.row(range(1, _EXACT - 1))
    above = x.constant(
        x.xp.prod(x.xp.where(nearest.column() > steps + 1, (x.column() - steps).value, 1.0), axis=1)
    )
    below = choose(nearest > 1, one, choose(nearest > 0, x, x * (x + 1)))
    return (x - nearest).polynomial(_LOG_GAMMA_ABOUT_TWO), above, below


@special(lambda t, x: ops.multiply(t, digamma(x)))
def gammaln(x: Jet) -> Jet:
    def small(x: Jet) -> Jet:
        series, above, below = _about_two(x)
        return series + (above.log() - below.log())

    return piecewise(
        [x],
        (~x.xp.isfinite(x.value), lambda x: x),
        (is_pole(x), inf),
        (x >= LARGE, lambda x: (x - 0.5) * (x.log() - 1) + (stirling_remainder(x) + (LOG_ROOT_TWO_PI - 0.5))),
        (x > 0, small),
        otherwise=lambda x: -(abs(x.sinpi()) / math.pi).log() - gammaln.at(1 - x),
    )


@special(lambda t, x: ops.multiply(t, digamma(x)))
def loggamma(x: Jet) -> Jet:
    return piecewise([x], (x < 0, nan), otherwise=gammaln.at)


def _gammasgn(x: Jet) -> Jet:
    xp = x.xp
    sign = xp.where(
        x < 0, 1 - 2 * xp.remainder(xp.floor(x.value), 2.0), xp.copysign(xp.ones_like(x.value), x.value)
    )
    return x.constant(xp.where(x.is_nan() | ((x < 0) & x.is_whole()), nan, sign))


gammasgn = special()(_gammasgn)


@special(lambda t, x, out: ops.multiply(t, ops.multiply(out, digamma(x))))
def gamma(x: Jet) -> Jet:
    def small(x: Jet) -> Jet:
        series, above, below = _about_two(x)
        return series.exp() * above / below

    def large(x: Jet) -> Jet:
        root = x.power(x / 2 - 0.25)
        return root * (-x).exp() * math.sqrt(2 * math.pi) * stirling_remainder(x).exp() * root

    return piecewise(
        [x],
        (x > (172 if x.space.dtype.itemsize == 8 else 36), inf),
        (x.is_nan() | ((x < 0) & x.is_whole()), nan),
        ((x >= 0) & (x < _EXACT), small),
        (x > 0, large),
        otherwise=lambda x: (-math.pi / x) / gamma.at(-x) / x.sinpi(),
    )


def _digamma_right(x: Jet) -> Jet:
    inverse = 1 / (x + LARGE)
    square = inverse * inverse
    total = (x + LARGE).log() - inverse / 2 - square * square.polynomial(_DIGAMMA_TAIL)
    return total - (1 / (x.column() + x.row(_SHIFTS))).row_sums()


def _digamma(x: Jet) -> Jet:
    def reflected(x: Jet) -> Jet:
        offset = x.value - x.xp.round(x.value)
        cotangent = x.xp.sin(math.pi * (0.5 - x.xp.abs(offset))) / x.xp.sin(math.pi * offset)
        return digamma.at(1 - x) - x.constant(math.pi * cotangent)

    return piecewise(
        [x],
        (abs(x - _ROOT) < 0.2, lambda x: (x - _ROOT - _ROOT_REST).polynomial(_DIGAMMA_ABOUT_ROOT)),
        (x.equals(0), lambda x: -1 / x),
        (is_pole(x), nan),
        (x < 0, reflected),
        otherwise=_digamma_right,
    )


digamma: Special = special(lambda t, x: ops.multiply(t, polygamma(dtype_of(x).type(1), x)), library="psi")(
    _digamma
)


def _euler_maclaurin(s: Jet, q: Jet) -> Jet:
    """The Hurwitz zeta function for q > 0 and s > -1."""
    w = q + LARGE
    inverse = 1 / (w * w)
    if s.terms or q.terms:
        series = s.constant(_EULER_MACLAURIN[-1])
        for k in range(len(_EULER_MACLAURIN) - 1, 0, -1):
            series = series * ((s + (2 * k - 1)) * (s + 2 * k) * inverse) + _EULER_MACLAURIN[k - 1]
    else:
        top = s.column() + s.row(range(2, 2 * len(_EULER_MACLAURIN), 2))
        products = s.constant(s.xp.cumulative_prod((top * (top - 1) * inverse.column()).value, axis=1))
        series = (products * s.row(_EULER_MACLAURIN[1:])).row_sums() + _EULER_MACLAURIN[0]
    leading = w.power(1 - s)
    tail = choose(leading.equals(0), s.constant(0), leading * (1 / (s - 1) + 0.5 / w + s * series * inverse))
    return tail + (q.column() + q.row(_SHIFTS)).power(-s.column()).row_sums()


_right_zeta = Special("right_zeta", _euler_maclaurin, arity=2, library="zeta")


def _zeta(s: Jet, q: Jet) -> Jet:
    def right(s: Jet, q: Jet) -> Jet:
        return _euler_maclaurin(s, q) if s.terms or q.terms else _right_zeta.at(s, q)

    def reflected(s: Jet, q: Jet) -> Jet:
        # The sum over all integers has period 1. Libraries add term by term, however negative q is.
        offset = q - q.constant(q.xp.round(q.value))
        sign, size = s.constant(1 - 2 * s.xp.remainder(s.value, 2.0)), abs(offset)
        near, far = right(s, size), right(s, 1 - size)
        return choose(offset > 0, near + sign * far, far + sign * near) - sign * right(s, 1 - q)

    return piecewise(
        [s, q],
        ((s > 1) & (q > 0), right),
        (s.equals(1), inf),
        (s < 1, nan),
        (is_pole(q), inf),
        (s.is_whole() & (q < 0) & (not s.terms), reflected),
        otherwise=nan,
    )


zeta: Special = special(
    None,
    lambda t, x, y: ops.multiply(t, ops.multiply(ops.negative(x), zeta(ops.add(x, 1), y))),
    library=False,
)(_zeta)


def _polygamma(n: Jet, x: Jet) -> Jet:
    def by_zeta(n: Jet, x: Jet) -> Jet:
        return n.constant(2 * n.xp.remainder(n.value, 2.0) - 1) * gamma.at(n + 1) * _zeta(n + 1, x)

    return piecewise(
        [n, x], ((n > 0) & n.is_whole(), by_zeta), (n.equals(0), lambda n, x: digamma.at(x)), otherwise=nan
    )


polygamma: Special = special(
    no_derivative("polygamma", "order"),
    lambda t, x, y: ops.multiply(t, polygamma(ops.add(x, 1), y)),
    library=False,
)(_polygamma)


def _log_gamma_terms(x: Jet, value: Array) -> Jet:
    def coefficient(k: int) -> Array:
        if k < 2:
            return digamma.at(x).value if k else value
        return _zeta(x.constant(k), x.fixed).value * ((-1) ** k / k)

    return x.compose(coefficient)


def log_gamma_of(x: Jet) -> Jet:
    """log |gamma(x)|, with its series."""
    return _log_gamma_terms(x, gammaln.at(x).value)


def gamma_of(x: Jet) -> Jet:
    return _log_gamma_terms(x, x.constant(0).value).exp() * gamma.at(x) if x.terms else gamma.at(x)


def rgamma_of(x: Jet) -> Jet:
    def right(x: Jet) -> Jet:
        x = x.clipped(0, 200)
        return (-_log_gamma_terms(x, x.constant(0).value)).exp() / gamma.at(x)

    return piecewise(
        [x],
        (x >= 0.5, right),
        (x > -0.5, lambda x: x * right(x + 1)),
        (is_pole(x) & (not x.terms), 0.0),
        otherwise=lambda x: x.sinpi() / -math.pi * x * gamma_of(-x),
    )


rgamma = Special("rgamma", rgamma_of, arity=1, library="rgamma")


@special(library=False)
def riemann_zeta(s: Jet) -> Jet:
    def reflected(s: Jet) -> Jet:
        size = (log_gamma_of(1 - s) + (s - 1) * math.log(2 * math.pi)).exp()
        return 2 * (s / 2).sinpi() * size * _euler_maclaurin(1 - s, s.constant(1))

    return piecewise(
        [s],
        (s > 1, lambda s: _zeta(s.clipped(1, 2000), s.constant(1))),
        (s.equals(1), inf),
        (s > -0.25, lambda s: _euler_maclaurin(s, s.constant(1))),
        ((s / 2).is_whole() & (s > -inf) & (not s.terms), 0.0),
        otherwise=reflected,
    )
