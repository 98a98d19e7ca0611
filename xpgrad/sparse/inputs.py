"""Checking the indices and the foreign sparse matrices that users pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.indexing import checked_indices, index_array
from xpgrad.core.operands import as_shape, plain
from xpgrad.core.primitives.segments import totals
from xpgrad.core.values import Tracer, Value, dtype_of, placement
from xpgrad.errors import IndexingError, ShapeError
from xpgrad.sparse.entries import Entries
from xpgrad.sparse.pattern import Pattern, on_host


def matrix_shape(shape: Any) -> tuple[int, int]:
    sizes = as_shape(shape)
    if len(sizes) != 2:
        raise ShapeError(f"A sparse matrix has two dimensions, not the shape {sizes}.")
    return sizes[0], sizes[1]


def index_vector(indices: Any, what: str) -> Value:
    value = index_array(indices, NUMPY)
    if len(value.shape) != 1:
        raise ShapeError(f"The {what} of a sparse matrix must be 1-d, not of shape {tuple(value.shape)}.")
    if value.shape[0] == 0:
        return np.zeros(0, np.int64)
    if dtype_of(value).kind not in "iu":
        raise IndexingError(f"The {what} of a sparse matrix must be integers, not {dtype_of(value)}.")
    return value


def extent(indices: Value) -> int:
    """The least size of an axis that has `indices`."""
    if indices.shape[0] == 0:
        raise ShapeError("A sparse matrix with no entries needs shape=.")
    return max(int(on_host(ops.reduce_max(indices, axes=(0,)))[0]) + 1, 0)


def in_range(indices: Value, size: int, what: str) -> Value:
    """A copy of `indices`, checked. As in SciPy, a negative one is an error."""
    backend = placement(indices) or NUMPY
    if type(indices) is np.ndarray:
        for index in (int(indices.min()), int(indices.max())) if indices.size else ():
            if not 0 <= index < size:
                raise IndexingError(f"The {what} index {index} is out of range for {size} {what}s.")
        return indices.astype(np.int64)
    wide = ops.convert(indices, backend.default_dtype("i"))
    return checked_indices(ops.where(ops.less(wide, 0), ops.subtract(wide, size), wide), size, backend)


def expanded(pointers: Value, count: int) -> Value:
    """The row of each of `count` entries, from CSR's `indptr`."""
    backend, size = placement(pointers) or NUMPY, pointers.shape[0] - 1
    pointers = ops.convert(pointers, backend.default_dtype("i"))
    ends = ops.slice_axis(pointers, 0, range(1, size + 1))
    faults = ops.concat(
        ops.not_equal(ops.slice_axis(pointers, 0, range(1)), 0),
        ops.not_equal(ops.slice_axis(pointers, 0, range(size, size + 1)), count),
        ops.less(ends, ops.slice_axis(pointers, 0, range(size))),
        axis=0,
    )
    broken = ops.reduce_sum(faults, axes=(0,))
    if not isinstance(broken, Tracer) and bool(broken[0]):
        raise IndexingError(f"indptr must rise from 0 to the number of entries, which is {count}.")
    if type(pointers) is np.ndarray:
        return np.repeat(np.arange(size), np.diff(pointers))
    ones = ops.spread(dtype_of(ends).type(1), ends.shape, backend)
    steps = totals(ones, ops.minimum(ops.maximum(ends, 0), count), count + 1)
    rows = ops.running_sum(ops.slice_axis(steps, 0, range(count)), axis=0)
    # Traced pointers that are wrong give rows that are out of range, which raises when the code runs.
    return ops.where(broken, dtype_of(rows).type(size), rows)


def is_foreign_sparse(x: object) -> bool:
    """Whether `x` is a matrix of `scipy.sparse` or of `cupyx.scipy.sparse`, without importing either."""
    packages = ("scipy.sparse", "cupyx.scipy.sparse")
    return hasattr(x, "tocoo") and any(kind.__module__.startswith(packages) for kind in type(x).__mro__)


def foreign_entries(matrix: Any, backend: Backend) -> Entries:
    """A copy of a foreign matrix's entries. SciPy's are host data, and go to `backend`."""
    shape, coo = matrix_shape(matrix.shape), matrix.tocoo()
    rows, cols = in_range(coo.row, shape[0], "row"), in_range(coo.col, shape[1], "column")
    values = plain(coo.data)
    values = backend.from_numpy(values) if type(values) is np.ndarray else values.copy()
    return Entries(Pattern(shape, rows, cols), values)
