"""Reductions over the rows that share an id."""

from __future__ import annotations

from typing import Any

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import indexing
from xpgrad.core import primitives as ops
from xpgrad.core.operands import array_value, as_shape, box_new
from xpgrad.core.values import dtype_of, placement
from xpgrad.core.xp.manipulation import integer_indices
from xpgrad.errors import ShapeError


def segment_sum(values: Any, ids: Any, /, num_segments: int) -> Any:
    """Row `k` of the result is the sum of the rows of `values` whose id is `k`.

    Ids may repeat and come in any order. As in indexing, a negative one counts from the end, and one
    out of range raises.
    """
    rows, (count,) = array_value(values), as_shape(num_segments)
    backend = placement(rows) or NUMPY
    positions = indexing.checked_indices(integer_indices(ids, rows), count, backend)
    if tuple(positions.shape) != tuple(rows.shape[: len(positions.shape)]):
        raise ShapeError(
            f"segment_sum: ids of shape {tuple(positions.shape)} do not fit values of shape "
            f"{tuple(rows.shape)}."
        )
    if dtype_of(rows).kind == "b":
        rows = ops.convert(rows, backend.default_dtype("i"))
    total = ops.zeros((count, *rows.shape[len(positions.shape) :]), dtype_of(rows), backend)
    return box_new(ops.scatter_add(total, rows, positions))
