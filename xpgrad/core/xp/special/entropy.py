"""Terms of entropies, in which 0 log 0 is 0."""

from __future__ import annotations

from math import inf, nan

from xpgrad.core import primitives as ops
from xpgrad.core.values import Value, dtype_of
from xpgrad.core.xp.special.elementary import log1p, log1p_minus_x, log_of_ratio
from xpgrad.core.xp.special.jets import Jet, piecewise
from xpgrad.core.xp.special.records import replaced, special


def _beyond(y: Value, edge: float) -> Value:
    """Where a logarithm that is singular at `edge` is not finite, though `y` is a number."""
    return ops.logical_or(
        ops.equal(y, edge) if dtype_of(y).kind == "c" else ops.less_equal(y, edge), ops.isinf(y)
    )


def xlogy(x: Value, y: Value) -> Value:
    void = ops.logical_and(ops.equal(x, 0), _beyond(y, 0))
    # Adding 0 turns -0 into 0.
    return ops.add(ops.multiply(x, ops.log(replaced(y, void, 1))), 0)


def xlog1py(x: Value, y: Value) -> Value:
    void = ops.logical_and(ops.equal(x, 0), _beyond(y, -1))
    return ops.add(ops.multiply(x, log1p(replaced(y, void, 0))), 0)


@special(lambda t, x: ops.multiply(t, ops.subtract(-1, ops.log(x))))
def entr(x: Jet) -> Jet:
    return piecewise([x], (x < 0, -inf), (x.equals(0), 0.0), otherwise=lambda x: -x * x.log())


@special(lambda t, x: ops.divide(t, x), lambda t, y: ops.divide(t, ops.negative(y)), library=False)
def _log_ratio(x: Jet, y: Jet) -> Jet:
    return piecewise([x, y], ((x < 0) | (y < 0), nan), otherwise=log_of_ratio)


def _both_zero(x: Value, y: Value) -> Value:
    return ops.logical_and(ops.equal(x, 0), ops.equal(y, 0))


def _by_first(t: Value, x: Value, y: Value, offset: int) -> Value:
    slope = _log_ratio(x, y)
    return ops.multiply(t, replaced(ops.add(slope, offset) if offset else slope, _both_zero(x, y), 0))


def _kl_by_second(t: Value, x: Value, y: Value) -> Value:
    y = replaced(y, _both_zero(x, y), 1)
    ratio = ops.divide(x, y)
    close = ops.less(ops.absolute(ops.subtract(ratio, 1)), 0.5)
    return ops.multiply(t, ops.where(close, ops.divide(ops.subtract(y, x), y), ops.subtract(1, ratio)))


@special(
    lambda t, x, y: _by_first(t, x, y, 1),
    lambda t, x, y: ops.multiply(t, ops.negative(ops.divide(x, replaced(y, _both_zero(x, y), 1)))),
)
def rel_entr(x: Jet, y: Jet) -> Jet:
    return piecewise(
        [x, y],
        ((x > 0) & (y > 0), lambda x, y: x * log_of_ratio(x, y)),
        (x.is_nan() | y.is_nan(), nan),
        (x.equals(0) & (y >= 0), 0.0),
        otherwise=inf,
    )


@special(lambda t, x, y: _by_first(t, x, y, 0), _kl_by_second, mend=lambda x, y: abs(y - x) < x / 8)
def kl_div(x: Jet, y: Jet) -> Jet:
    return piecewise(
        [x, y],
        (abs(y - x) < x / 4, lambda x, y: 0 - x * log1p_minus_x((y - x) / x)),
        ((x > 0) & (y > 0), lambda x, y: x * log_of_ratio(x, y) - x + y),
        (x.is_nan() | y.is_nan(), nan),
        (x.equals(0) & (y >= 0), lambda x, y: y),
        otherwise=inf,
    )
