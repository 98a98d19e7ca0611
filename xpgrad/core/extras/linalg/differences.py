"""Divided differences of a function at sorted points, however close they are.

Each is found both as a quotient, which cancels at close points, and from Taylor series, which hold only
there. The series is used where it lies within the quotient's rounding error, so no scale is assumed.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from xpgrad.core import primitives as ops
from xpgrad.core.primitives.matrices.algebra import epsilon, largest, only, times, unless
from xpgrad.core.values import Value, dtype_of, placement

# A difference of order k uses Taylor coefficients up to k + EXTRA_TERMS. Even, so that the errors of the
# series at the two ends have opposite signs.
EXTRA_TERMS = 2
_ROUNDINGS = 4


def _along(x: Value, axis: int, count: int) -> Value:
    """The last axis of `x` as number `axis` of `count` last axes."""
    return ops.reshaped(x, (*x.shape[:-1], *(1,) * axis, x.shape[-1], *(1,) * (count - 1 - axis)))


def _size(x: Value) -> Value:
    return ops.absolute(ops.stop_gradient(x))


def _series(coefficients: Sequence[Value], points: Sequence[Value], centre: int) -> Value:
    """The difference at `points`, from the Taylor series at the one numbered `centre`."""
    count, offsets = len(points), [ops.subtract(x, points[centre]) for x in points if x is not points[centre]]
    # The sums of all products of one more offset at each turn, among the first so many offsets.
    sums: list[Value] = [dtype_of(points[0]).type(1)] * len(offsets)
    total = _along(coefficients[count - 1], centre, count)
    for coefficient in coefficients[count : count + EXTRA_TERMS]:
        sums = list(itertools.accumulate(map(ops.multiply, offsets, sums), ops.add))
        term = times(_along(coefficient, centre, count), sums[-1])
        total = ops.add(total, only(ops.isfinite(term), term))
    return total


def _symmetric(table: Value, count: int) -> Value:
    """The whole table, from its elements at indices that do not fall."""
    positions, first = ops.arange(table.shape[-1], placement(table)), len(table.shape) - count
    for axis in (axis for end in range(1, count) for axis in reversed(range(end))):
        in_order = ops.less_equal(_along(positions, axis, count), _along(positions, axis + 1, count))
        table = ops.where(in_order, table, ops.move_axis(table, first + axis, first + axis + 1))
    return table


def _ends(table: Value, count: int) -> tuple[Value, Value]:
    """A table of `count - 1` points, at all but the first and at all but the last of `count`."""
    first = len(table.shape) - count + 1
    return (
        ops.reshaped(table, (*table.shape[:first], 1, *table.shape[first:])),
        ops.reshaped(table, (*table.shape, 1)),
    )


def divided_differences(points: Value, coefficients: Sequence[Value], orders: int) -> Iterator[Value]:
    """`f[x_i, x_j]`, `f[x_i, x_j, x_k]` and so on. `coefficients[k]` is the k-th derivative over k!."""
    eps, table = epsilon(points), coefficients[0]
    swing = _size(times(coefficients[1], points))
    error = ops.multiply(ops.add(_size(table), only(ops.isfinite(swing), swing)), _ROUNDINGS * eps)
    # What cancellation inside the function itself, as in exp(x) - 1, may have lost.
    slack, reach = (ops.multiply(largest(x, 1), math.sqrt(eps)) for x in (table, points))
    for count in range(2, orders + 2):
        spread = [_along(points, axis, count) for axis in range(count)]
        width = ops.subtract(spread[-1], spread[0])
        is_point = ops.less_equal(width, 0)
        divisor = unless(is_point, width, 1)
        quotient = ops.divide(ops.subtract(*_ends(table, count)), ops.convert(divisor, dtype_of(table)))
        error = ops.divide(ops.add(*_ends(error, count)), divisor)
        ends = [ops.multiply(_series(coefficients, spread, centre), 0.5) for centre in (0, count - 1)]
        series, doubt = ops.add(*ends), _size(ops.subtract(*ends))
        distance = _size(ops.subtract(series, quotient))
        is_noise = functools.reduce(
            ops.logical_and,
            [
                ops.less(width, _along(reach, 0, count)),
                ops.less(ops.multiply(doubt, 8), distance),
                ops.less(ops.multiply(distance, ops.power(divisor, count - 1)), _along(slack, 0, count)),
            ],
        )
        is_close = ops.logical_or(ops.logical_or(is_point, is_noise), ops.less(distance, error))
        table = ops.where(is_close, series, quotient)
        of_series = ops.add(ops.minimum(doubt, error), ops.multiply(_size(series), _ROUNDINGS * eps))
        error = ops.where(is_close, of_series, error)
        yield _symmetric(table, count)
