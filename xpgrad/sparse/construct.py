"""Making sparse matrices. Repeated entries are summed, and an entry that holds 0 is still an entry."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.frames import ambient_backend
from xpgrad.core.operands import array_value, as_dtype, as_ints, cast, promote, together, unbox
from xpgrad.core.values import BOOL, Value, may_have_derivative, placement
from xpgrad.core.xp.dtypes import backend_for
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ConversionError, ShapeError
from xpgrad.sparse.entries import Entries, kronecker
from xpgrad.sparse.inputs import expanded, extent, in_range, index_vector, is_foreign_sparse, matrix_shape
from xpgrad.sparse.matrix import Matrix, entries_of, is_sparse
from xpgrad.sparse.pattern import Pattern, on_host, picked


def _values(data: Any, dtype: Any) -> Value:
    return array_value(data) if dtype is None else cast(data, as_dtype(dtype))


def _from_coordinates(values: Value, rows: Value, cols: Value, shape: Any) -> Entries:
    if not tuple(values.shape) == tuple(rows.shape) == tuple(cols.shape):
        shapes = ", ".join(str(tuple(part.shape)) for part in (values, rows, cols))
        raise ShapeError(f"Values, rows and columns must be 1-d and of one length; got shapes {shapes}.")
    shape = (extent(rows), extent(cols)) if shape is None else matrix_shape(shape)
    return Entries(
        Pattern(shape, in_range(rows, shape[0], "row"), in_range(cols, shape[1], "column")), values
    )


def _from_compressed(values: Value, indices: Any, pointers: Any, shape: Any, axis: int) -> Entries:
    """`pointers` go along `axis`."""
    minor, starts = index_vector(indices, "indices"), index_vector(pointers, "indptr")
    size, order = starts.shape[0] - 1, -1 if axis else 1
    shape = (max(size, 0), extent(minor))[::order] if shape is None else matrix_shape(shape)
    if shape[axis] != size:
        raise ShapeError(f"For shape {shape}, indptr must have {shape[axis] + 1} elements, not {size + 1}.")
    rows, cols = (expanded(starts, minor.shape[0]), minor)[::order]
    return _from_coordinates(values, rows, cols, shape)


def _from_dense(dense: Value) -> Entries:
    if may_have_derivative(dense):
        raise ConversionError(
            "The elements of this array that happen to be 0 would lose their derivatives. "
            "Say where the entries are: coo_array((x[rows, cols], (rows, cols)), shape=x.shape)."
        )
    shape = matrix_shape(dense.shape)
    flat = ops.reshaped(dense, (shape[0] * shape[1],))
    positions = np.flatnonzero(on_host(ops.convert(flat, BOOL)))
    return Entries(Pattern(shape, *np.divmod(positions, max(shape[1], 1))), picked(flat, positions))


def _is_shape(source: Any) -> bool:
    return isinstance(source, tuple) and all(isinstance(size, (int, np.integer)) for size in source)


def _made(source: Any, shape: Any, dtype: Any, axis: int | None) -> Matrix:
    if isinstance(source, tuple) and not _is_shape(source):
        values = _values(source[0], dtype)
        if len(source) == 3 and axis is not None:
            return Matrix(_from_compressed(values, source[1], source[2], shape, axis))
        if len(source) != 2 or not hasattr(source[1], "__len__") or len(source[1]) != 2:
            raise ArgumentTypeError(
                "Give (values, (rows, cols)), or to csr_array and csc_array (values, indices, indptr)."
            )
        pair = source[1] if isinstance(source[1], (tuple, list)) else xp.unstack(source[1])
        rows, cols = index_vector(pair[0], "rows"), index_vector(pair[1], "columns")
        return Matrix(_from_coordinates(values, rows, cols, shape))
    if _is_shape(source):
        none = np.zeros(0, np.int64)
        entries = Entries(Pattern(matrix_shape(source), none, none), unbox(xp.zeros(0, dtype=dtype)))
    else:
        entries = entries_of(source, ambient_backend()) if is_sparse(source) else _from_dense(unbox(source))
    if shape is not None and matrix_shape(shape) != entries.pattern.shape:
        raise ShapeError(f"shape={shape} was given for a matrix of shape {entries.pattern.shape}.")
    return Matrix(entries).copy() if dtype is None else Matrix(entries).astype(dtype)


def coo_array(source: Any, /, shape: Any = None, *, dtype: Any = None) -> Matrix:
    """A matrix from `(values, (rows, cols))`, from any sparse matrix, from a constant array or from a shape.

    It lives where its values do. Indices may also be lists or NumPy arrays, whatever that backend is.
    """
    return _made(source, shape, dtype, None)


def csr_array(source: Any, /, shape: Any = None, *, dtype: Any = None) -> Matrix:
    """As `coo_array`, and also from compressed rows: `(values, indices, indptr)`."""
    return _made(source, shape, dtype, 0)


def csc_array(source: Any, /, shape: Any = None, *, dtype: Any = None) -> Matrix:
    """As `coo_array`, and also from compressed columns: `(values, indices, indptr)`."""
    return _made(source, shape, dtype, 1)


def from_scipy(matrix: Any, /, *, device: Any = None) -> Matrix:
    """A copy of a `scipy.sparse` matrix of any format. It goes where new arrays go, or to `device`."""
    if not is_foreign_sparse(matrix):
        raise ArgumentTypeError(f"from_scipy takes a scipy.sparse matrix, not a {type(matrix).__name__}.")
    return Matrix(entries_of(matrix, backend_for(device)))


def _diagonal_positions(shape: tuple[int, int], offset: int) -> tuple[Any, Any]:
    steps = np.arange(min(shape[0] + min(offset, 0), shape[1] - max(offset, 0)))
    return steps - min(offset, 0), steps + max(offset, 0)


def _diagonal_values(value: Value, length: int, offset: int) -> Value:
    if len(value.shape) > 1 or (value.shape and 1 != value.shape[0] < length):
        raise ShapeError(
            f"Diagonal {offset} has {length} elements, and was given shape {tuple(value.shape)}."
        )
    if value.shape and value.shape[0] >= length:
        return ops.slice_axis(value, 0, range(length))
    return ops.spread(value, (length,), placement(value))


def diags(
    diagonals: Any, /, offsets: Any = 0, shape: Any = None, *, format: str | None = None, dtype: Any = None
) -> Matrix:
    """A matrix with `diagonals[i]` on the diagonal `offsets[i]` above the main one.

    With one offset, `diagonals` is that diagonal. A number fills a diagonal, and as in SciPy one that is too
    long is cut. Without `shape` the matrix is the square that fits the first diagonal.
    """
    places = as_ints(offsets, "offsets")
    given = diagonals if np.ndim(offsets) else [diagonals]
    given = given if isinstance(given, (list, tuple)) else xp.unstack(given)
    if len(given) != len(places) or not places:
        raise ArgumentValueError(
            f"diags needs one offset for each diagonal; got {len(places)} for {len(given)}."
        )
    parts = promote(*given)[0] if dtype is None else [cast(part, as_dtype(dtype)) for part in given]
    parts = together(parts, "diags", ambient_backend())
    if shape is None and not parts[0].shape:
        raise ShapeError("diags needs shape= when the first diagonal is a number.")
    shape = matrix_shape((parts[0].shape[0] + abs(places[0]),) * 2 if shape is None else shape)
    if outside := [offset for offset in places if not -shape[0] <= offset <= shape[1]]:
        raise ShapeError(f"A matrix of shape {shape} has no diagonal {outside[0]}.")
    rows, cols = zip(*(_diagonal_positions(shape, offset) for offset in places))
    values = ops.concat(*map(_diagonal_values, parts, map(len, rows), places), axis=0)
    return Matrix(Entries(Pattern(shape, np.concatenate(rows), np.concatenate(cols)), values))


def eye(
    m: int,
    n: int | None = None,
    /,
    *,
    k: int = 0,
    format: str | None = None,
    dtype: Any = None,
    device: Any = None,
) -> Matrix:
    """An `m` by `n` matrix with ones on the `k`th diagonal."""
    shape = matrix_shape((m, m if n is None else n))
    pattern = Pattern(shape, *_diagonal_positions(shape, *as_ints([k], "k")), is_sorted=True)
    return Matrix(Entries(pattern, unbox(xp.ones(pattern.count, dtype=dtype, device=device))))


def kron(a: Any, b: Any, /, *, format: str | None = None) -> Matrix:
    """The Kronecker product of two sparse matrices."""
    own = [part._entries().backend for part in (a, b) if isinstance(part, Matrix)]
    backend = own[0] if own else ambient_backend()
    return Matrix(kronecker(entries_of(a, backend), entries_of(b, backend)))
