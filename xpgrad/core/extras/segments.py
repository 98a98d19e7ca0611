"""Reductions over the rows that share an id."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import indexing
from xpgrad.core import primitives as ops
from xpgrad.core.operands import array_value, as_ints, box_new
from xpgrad.core.primitives.segments import largest_of_segments, totals
from xpgrad.core.values import BOOL, Value, dtype_of, join, placement
from xpgrad.core.xp.manipulation import integer_indices
from xpgrad.errors import ArgumentTypeError, ShapeError


def _segments(name: str, values: Any, ids: Any, num_segments: Any) -> tuple[Value, Value, int]:
    """The rows, one checked id for each, and the number of segments."""
    rows, (count,) = array_value(values), as_ints([num_segments], "num_segments")
    if count < 0:
        raise ShapeError(f"{name}: num_segments cannot be negative; got {count}.")
    given = integer_indices(ids, rows)
    backend, rank = join([placement(rows), placement(given)], name) or NUMPY, len(given.shape)
    if tuple(given.shape) != tuple(rows.shape[:rank]):
        raise ShapeError(
            f"{name}: ids of shape {tuple(given.shape)} do not fit values of shape {tuple(rows.shape)}."
        )
    rows, given = (ops.spread(value, value.shape, backend) for value in (rows, given))
    positions = indexing.checked_indices(ops.reshaped(given, (math.prod(given.shape),)), count, backend)
    return ops.reshaped(rows, (*positions.shape, *rows.shape[rank:])), positions, count


def _wide_totals(rows: Value, ids: Value, count: int) -> Value:
    """A float16 total would stop growing at 2048."""
    return totals(ops.convert(rows, np.promote_types(dtype_of(rows), np.float32)), ids, count)


def segment_sum(values: Any, ids: Any, /, num_segments: int) -> Any:
    """Row `k` of the result is the sum of the rows of `values` whose id is `k`.

    Ids may repeat and come in any order. As in indexing, a negative one counts from the end, and one
    out of range raises.
    """
    rows, positions, count = _segments("segment_sum", values, ids, num_segments)
    if dtype_of(rows) == BOOL:
        rows = ops.convert(rows, dtype_of(positions))
    add_up = _wide_totals if dtype_of(rows).kind == "f" else totals
    return box_new(ops.convert(add_up(rows, positions, count), dtype_of(rows)))


def segment_mean(values: Any, ids: Any, /, num_segments: int) -> Any:
    """As `segment_sum`, with the mean of each segment. That of an empty one is 0."""
    rows, positions, count = _segments("segment_mean", values, ids, num_segments)
    backend = placement(rows) or NUMPY
    if dtype_of(rows).kind not in "fc":
        rows = ops.convert(rows, backend.default_dtype("f"))
    sums = _wide_totals(rows, positions, count)
    sizes = totals(ops.spread(dtype_of(positions).type(1), positions.shape, backend), positions, count)
    divisors = ops.reshaped(ops.maximum(sizes, 1), (count, *(1,) * (len(rows.shape) - 1)))
    return box_new(ops.convert(ops.divide(sums, ops.convert(divisors, dtype_of(sums))), dtype_of(rows)))


def segment_max(values: Any, ids: Any, /, num_segments: int) -> Any:
    """As `segment_sum`, with the maximum of each segment. That of an empty one is the dtype's lowest value.

    Ties share the derivative equally, and the other rows are discarded. A NaN wins.
    """
    rows, positions, count = _segments("segment_max", values, ids, num_segments)
    dtype = dtype_of(rows)
    if dtype.kind == "c":
        raise ArgumentTypeError(f"segment_max takes real numbers, not {dtype}. Use xp.abs or xp.real.")
    if dtype == BOOL:
        return box_new(totals(rows, positions, count))
    return box_new(largest_of_segments(rows, positions, count=count))
