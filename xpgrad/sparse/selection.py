"""`matrix[key]`, with NumPy's rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.indexing import checked_indices, index_array
from xpgrad.core.values import BOOL, Value, dtype_of, placement
from xpgrad.errors import IndexingError
from xpgrad.sparse.entries import Entries, transposed
from xpgrad.sparse.pattern import HostIndices, Pattern, on_host, pairs, picked


def _positions(item: Any, size: int) -> HostIndices | range:
    """What one item of a key selects. A slice stays a range, since an axis may be too long for an array."""
    if isinstance(item, slice):
        if item.step == 0:
            raise IndexingError("A slice's step cannot be 0.")
        return range(size)[item]
    value = index_array(item, NUMPY)
    if dtype_of(value) != BOOL:
        return on_host(checked_indices(value, size, placement(value) or NUMPY))
    if tuple(value.shape) != (size,):
        raise IndexingError(f"A mask of shape {tuple(value.shape)} does not fit an axis of size {size}.")
    return np.flatnonzero(on_host(value))


def _rows(matrix: Entries, chosen: HostIndices | range) -> Entries:
    pattern, values = matrix.sorted()
    if isinstance(chosen, range):
        places, between = np.divmod(pattern.rows - chosen.start, chosen.step)
        kept = np.flatnonzero((between == 0) & (places >= 0) & (places < len(chosen)))
        rows, height = places[kept], len(chosen)
    else:
        (rows, kept), height = pairs(chosen.reshape(-1), pattern.rows), chosen.size
    return Entries(Pattern((height, pattern.shape[1]), rows, pattern.cols[kept]), picked(values, kept))


def _elements(matrix: Entries, rows: HostIndices, cols: HostIndices) -> Value:
    try:
        keys = np.asarray(rows * matrix.pattern.shape[1] + cols)
    except ValueError:
        raise IndexingError(f"Index arrays of shapes {rows.shape} and {cols.shape} do not fit.") from None
    pattern, values = matrix.sorted()
    found, entries = pairs(keys.reshape(-1), pattern.keys)
    sources = np.full(keys.size, pattern.count)
    sources[found] = entries
    padded = ops.concat(values, ops.zeros((1,), dtype_of(values), matrix.backend), axis=0)
    return picked(padded, sources.reshape(keys.shape))


def _is_submatrix(rows: HostIndices | range, cols: HostIndices | range) -> bool:
    if not isinstance(rows, range) and not isinstance(cols, range):
        return rows.shape[1:] == (1,) and cols.ndim > 0 and cols.shape[:-1] in ((), (1,))
    ranks = [1 if isinstance(part, range) else part.ndim for part in (rows, cols)]
    if max(ranks) > 1:
        raise IndexingError("Beside a slice, an index array of a sparse matrix must have one dimension.")
    return min(ranks) == 1


def selected(matrix: Entries, key: Any) -> Entries | Value:
    """A submatrix, or the dense elements that the key picks one by one."""
    items = (*key, slice(None))[: max(len(key), 2)] if isinstance(key, tuple) else (key, slice(None))
    if len(items) != 2 or any(item is None or item is ... for item in items):
        raise IndexingError("Index a sparse matrix with one or two slices, integers, index arrays or masks.")
    rows, cols = map(_positions, items, matrix.pattern.shape)
    if _is_submatrix(rows, cols):
        return transposed(_rows(transposed(_rows(matrix, rows)), cols))
    return _elements(matrix, np.asarray(rows, np.int64), np.asarray(cols, np.int64))
