"""Bessel functions. Only I0 and I1 have formulas here; the rest need the backend's own."""

from __future__ import annotations

import math
from collections.abc import Callable

from xpgrad.core import primitives as ops
from xpgrad.core.rules import Rule
from xpgrad.core.values import Value, dtype_of
from xpgrad.core.xp.special.jets import Jet, piecewise
from xpgrad.core.xp.special.records import Special, no_derivative, special


def _series(order: int, x: Jet) -> Jet:
    # In powers of (x / 16)^2, so that single precision holds the coefficients.
    count = 14 + sum(x.space.orders) + int(1.3 * float(x.xp.max(x.xp.abs(x.value))))
    terms = [64**k / (math.factorial(k) * math.factorial(k + order)) for k in range(count)]
    total = (x * x / 256).polynomial(terms)
    return total * x / 2 if order else total


def _asymptotic(order: int, x: Jet) -> Jet:
    """exp(-x) I(x) for large positive x."""
    terms = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, 32 if x.space.dtype.itemsize == 8 else 14):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    return (1 / x).polynomial(terms) * x.power(x.constant(-0.5))


def _by_size(order: int, x: Jet, small: Callable[[Jet], Jet], large: Callable[[Jet], Jet]) -> Jet:
    """An even or odd function, from its forms for positive x."""

    def right(x: Jet) -> Jet:
        return piecewise([x], (x < (22 if x.space.dtype.itemsize == 8 else 10), small), otherwise=large)

    def left(x: Jet) -> Jet:
        return -right(-x) if order else right(-x)

    def signed(x: Jet) -> Jet:
        return right(abs(x)) * x.constant(x.xp.sign(x.value)) if order else right(abs(x))

    # The scaled functions have a kink at 0, where the two sides share equally.
    return piecewise([x], (x.equals(0), lambda x: (left(x) + right(x)) / 2), otherwise=signed)


def _plain(order: int, x: Jet) -> Jet:
    return _by_size(
        order, x, lambda x: _series(order, x), lambda x: (x / 2).exp() * _asymptotic(order, x) * (x / 2).exp()
    )


def _scaled(order: int, x: Jet) -> Jet:
    return _by_size(order, x, lambda x: _series(order, x) * (-x).exp(), lambda x: _asymptotic(order, x))


@special()
def i1(x: Jet) -> Jet:
    return _plain(1, x)


@special(slopes={0: i1})
def i0(x: Jet) -> Jet:
    return _plain(0, x)


@special()
def i0e(x: Jet) -> Jet:
    return _scaled(0, x)


@special()
def i1e(x: Jet) -> Jet:
    return _scaled(1, x)


def _of_any_order(
    name: str, below: float, above: float, own: Callable[[Value], Value] | None = None
) -> Special:
    """A function whose slope is a sum of its neighbours in order, and `own(x)` times itself."""

    def partial(t: Value, x: Value, y: Value, out: Value) -> Value:
        lower, higher = record(ops.subtract(x, 1), y), record(ops.add(x, 1), y)
        slope = ops.add(ops.multiply(lower, below), ops.multiply(higher, above))
        return ops.multiply(t, slope if own is None else ops.add(slope, ops.multiply(own(y), out)))

    record = Special(name, None, arity=2, library=name, rules=[no_derivative(name, "order"), partial])
    return record


jv = _of_any_order("jv", 0.5, -0.5)
yv = _of_any_order("yv", 0.5, -0.5)
iv = _of_any_order("iv", 0.5, 0.5)
kv = _of_any_order("kv", -0.5, -0.5)
ive = _of_any_order("ive", 0.5, 0.5, lambda x: ops.negative(ops.sign(x)))
kve = _of_any_order("kve", -0.5, -0.5, lambda x: dtype_of(x).type(1))
_whole_yn = _of_any_order("yn", 0.5, -0.5)


def yn(n: Value, x: Value) -> Value:
    return _whole_yn(ops.trunc(n), x)


def _fixed_order(name: str, partial: Rule) -> Special:
    return Special(name, None, arity=1, library=name, rules=[partial])


def _less_over(first: Value, second: Value, x: Value) -> Value:
    return ops.subtract(first, ops.divide(second, x))


j0: Special = _fixed_order("j0", lambda t, x: ops.multiply(t, ops.negative(j1(x))))
j1: Special = _fixed_order(
    "j1", lambda t, x: ops.multiply(t, ops.divide(ops.subtract(j0(x), jv(dtype_of(x).type(2), x)), 2))
)
y0: Special = _fixed_order("y0", lambda t, x: ops.multiply(t, ops.negative(y1(x))))
y1: Special = _fixed_order("y1", lambda t, x, out: ops.multiply(t, _less_over(y0(x), out, x)))
k0: Special = _fixed_order("k0", lambda t, x: ops.multiply(t, ops.negative(k1(x))))
k1: Special = _fixed_order("k1", lambda t, x, out: ops.multiply(t, _less_over(ops.negative(k0(x)), out, x)))
k0e: Special = _fixed_order("k0e", lambda t, x, out: ops.multiply(t, ops.subtract(out, k1e(x))))
k1e: Special = _fixed_order(
    "k1e", lambda t, x, out: ops.multiply(t, _less_over(ops.subtract(out, k0e(x)), out, x))
)
