"""Powers and logarithms, in forms that are accurate where the obvious ones cancel."""

from __future__ import annotations

import math
from math import inf, nan

from xpgrad.core import primitives as ops
from xpgrad.core.values import Value, dtype_of
from xpgrad.core.xp.special.jets import Jet, choose, piecewise
from xpgrad.core.xp.special.records import replaced, special

_EXPREL = [1 / math.factorial(k + 1) for k in range(30)]
_SINC = [(-(math.pi**2)) ** k / math.factorial(2 * k + 1) for k in range(18)]
_LOG1P_OVER_X = [(-1) ** k / (k + 1) for k in range(36)]


def log1p(x: Value) -> Value:
    result = ops.log1p(x)
    if dtype_of(x).kind != "c":
        return result
    # NumPy's complex log1p rounds 1 + x. The ratio undoes that.
    fixed = ops.stop_gradient(x)
    rounded = ops.subtract(ops.add(fixed, 1), 1)
    near = ops.multiply(ops.log(ops.add(fixed, 1)), ops.divide(fixed, rounded))
    near = ops.where(ops.equal(rounded, 0), fixed, near)
    return ops.differentiated_as(result, ops.where(ops.less(ops.absolute(fixed), 0.5), near, result))


def log1p_minus_x(x: Jet) -> Jet:
    return piecewise(
        [x],
        (abs(x) < 0.25, lambda x: x * x * x.polynomial(_LOG1P_OVER_X[1:])),
        otherwise=lambda x: x.log1p() - x,
    )


def log_of_ratio(x: Jet, y: Jet) -> Jet:
    xp, ratio = x.xp, x.value / y.value
    close = xp.log1p((x.value - y.value) / y.value)
    apart = x.log() - y.log()
    far = xp.where((ratio > 1e-30) & (ratio < 1e30), xp.log(ratio), apart.value)
    return apart.with_value(xp.where((ratio > 0.5) & (ratio < 2), close, far))


@special(lambda t, out: ops.divide(t, ops.multiply(ops.square(out), 3)))
def cbrt(x: Jet) -> Jet:
    root = x.constant(x.xp.copysign(x.xp.abs(x.value) ** (1 / 3), x.value))
    polished = root + (x / (root * root) - root) / 3
    return choose(x.xp.isfinite(polished.value), polished, root)


@special(lambda t, out: ops.multiply(t, ops.multiply(out, math.log(2))))
def exp2(x: Jet) -> Jet:
    return x.constant(2).power(x)


@special(lambda t, out: ops.multiply(t, ops.multiply(out, math.log(10))))
def exp10(x: Jet) -> Jet:
    return x.constant(10).power(x)


@special(lambda t, x: ops.multiply(t, ops.negative(ops.sin(x))))
def cosm1(x: Jet) -> Jet:
    return x.constant(-2 * x.xp.sin(x.value / 2) ** 2)


def _exprel(x: Jet) -> Jet:
    return piecewise(
        [x],
        (abs(x) < 2, lambda x: x.polynomial(_EXPREL)),
        (x.equals(inf), inf),
        (x > 50, lambda x: (x / 2).exp() / x * (x / 2).exp()),
        otherwise=lambda x: x.expm1() / x,
    )


exprel = special()(_exprel)


@special()
def sinc(x: Jet) -> Jet:
    return piecewise(
        [x], (abs(x) < 0.75, lambda x: (x * x).polynomial(_SINC)), otherwise=lambda x: x.sinpi() / x / math.pi
    )


def _boxcox_of_log(log: Jet, power: Jet) -> Jet:
    product = log * power
    return piecewise(
        [log, power],
        (abs(product) < 2, lambda log, power: log * _exprel(log * power)),
        (power.equals(0), lambda log, power: log),
        (product.equals(-inf), lambda log, power: -1 / power),
        otherwise=lambda log, power: (log * power).expm1() / power,
    )


@special(library=False)
def _boxcox_slope(x: Jet, power: Jet) -> Jet:
    return piecewise([x, power], (x < 0, nan), otherwise=lambda x, power: x.power(power - 1))


@special(library=False)
def _boxcox1p_slope(x: Jet, power: Jet) -> Jet:
    return piecewise(
        [x, power],
        (x < -1, nan),
        (abs(x) < 0.5, lambda x, power: (x.log1p() * (power - 1)).exp()),
        otherwise=lambda x, power: (x + 1).power(power - 1),
    )


@special(slopes={0: _boxcox_slope})
def boxcox(x: Jet, power: Jet) -> Jet:
    return _boxcox_of_log(x.log(), power)


@special(slopes={0: _boxcox1p_slope})
def boxcox1p(x: Jet, power: Jet) -> Jet:
    return _boxcox_of_log(x.log1p(), power)


def _log_of_inverse(y: Jet, power: Jet) -> Jet:
    return piecewise(
        [y, power],
        (abs(y * power) < 0.25, lambda y, power: y * (y * power).polynomial(_LOG1P_OVER_X)),
        (power.equals(0), lambda y, power: y),
        otherwise=lambda y, power: (y * power).log1p() / power,
    )


def _inverse_boxcox(y: Jet, power: Jet) -> Jet:
    return piecewise(
        [y, power],
        ((y * power).equals(-1), lambda y, power: (y * power + 1).power(1 / power)),
        otherwise=lambda y, power: _log_of_inverse(y, power).exp(),
    )


@special()
def inv_boxcox(y: Jet, power: Jet) -> Jet:
    return _inverse_boxcox(y, power)


@special()
def inv_boxcox1p(y: Jet, power: Jet) -> Jet:
    return _inverse_boxcox(y, power).with_value(_log_of_inverse(y.fixed, power.fixed).expm1().value)


def huber(delta: Value, r: Value) -> Value:
    size = ops.absolute(r)
    linear = ops.multiply(delta, ops.subtract(size, ops.multiply(delta, 0.5)))
    loss = ops.where(ops.less_equal(size, delta), ops.multiply(ops.multiply(r, 0.5), r), linear)
    return replaced(loss, ops.less(delta, 0), inf)


@special()
def pseudo_huber(delta: Jet, r: Jet) -> Jet:
    def quadratic(delta: Jet, r: Jet) -> Jet:
        ratio = r / delta
        return r * r / ((ratio * ratio + 1).sqrt() + 1)

    def linear(delta: Jet, r: Jet) -> Jet:
        ratio = delta / abs(r)
        return delta * abs(r) + delta * delta * (ratio / ((ratio * ratio + 1).sqrt() + 1) - 1)

    return piecewise(
        [delta, r],
        (delta < 0, inf),
        (delta.equals(0) & (r.equals(0) | ~r.xp.isfinite(r.value)), 0.0),
        (abs(r) <= delta, quadratic),
        otherwise=linear,
    )
