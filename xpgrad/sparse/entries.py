"""Sparse arithmetic on values. `Matrix` is the face that users see."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.handle import Handle
from xpgrad.core.operands import promote, unbox
from xpgrad.core.primitives.segments import totals
from xpgrad.core.primitives.sparse import product, times
from xpgrad.core.values import BOOL, Value, dtype_of, join, placement
from xpgrad.errors import ShapeError
from xpgrad.sparse.pattern import Pattern, pairs, picked


class Entries(NamedTuple):
    pattern: Pattern
    values: Value

    @property
    def backend(self) -> Backend:
        return placement(self.values) or NUMPY

    @property
    def indices(self) -> tuple[Value, Value]:
        return self.pattern.on(self.backend)

    def sorted(self) -> Entries:
        return self if self.pattern.is_sorted else Entries(*self.pattern.sorted(self.values))


def promoted(matrix: Entries, other: Any, *, inexact: bool = False) -> tuple[Entries, Value]:
    """A matrix and a user's array or number, in one dtype."""
    values, value = promote(Handle(matrix.values), other, inexact=inexact)[0]
    join([placement(values), placement(value)], "A sparse operation")
    return Entries(matrix.pattern, values), value


def _alike(left: Entries, right: Entries) -> tuple[Entries, Entries]:
    left, values = promoted(left, Handle(right.values))
    return left, Entries(right.pattern, values)


def _misfit(name: str, *shapes: Any) -> ShapeError:
    return ShapeError(f"{name}: shapes {' and '.join(str(tuple(shape)) for shape in shapes)} do not fit.")


def added(left: Entries, right: Entries) -> Entries:
    if left.pattern.shape != right.pattern.shape:
        raise _misfit("A sum of sparse matrices", left.pattern.shape, right.pattern.shape)
    left, right = _alike(left, right)
    if left.pattern == right.pattern:
        add = ops.logical_or if dtype_of(left.values) == BOOL else ops.add
        return Entries(left.pattern, add(left.values, right.values))
    values = ops.concat(left.values, right.values, axis=0)
    return Entries(left.pattern.joined(right.pattern, left.backend), values)


def subtracted(left: Entries, right: Entries) -> Entries:
    left, right = _alike(left, right)
    return added(left, Entries(right.pattern, unbox(xp.negative(Handle(right.values)))))


def sampled(matrix: Entries, dense: Value) -> Value:
    """The element of `dense` at each entry. It broadcasts to the matrix's shape."""
    shape = (1,) * (2 - len(dense.shape)) + tuple(dense.shape)
    if len(shape) > 2 or any(own not in (1, size) for own, size in zip(shape, matrix.pattern.shape)):
        raise _misfit("Scaling a sparse matrix", matrix.pattern.shape, dense.shape)
    if shape == (1, 1):
        return ops.reshaped(dense, ())
    rows, cols = matrix.indices
    positions = cols if shape[0] == 1 else rows if shape[1] == 1 else _flat(rows, cols, shape[1])
    return ops.take(ops.reshaped(dense, (shape[0] * shape[1],)), positions)


def _flat(rows: Value, cols: Value, width: int) -> Value:
    return ops.add(ops.multiply(rows, width), cols)


def multiplied(left: Entries, right: Entries) -> Entries:
    """The elementwise product."""
    if left.pattern.shape != right.pattern.shape:
        raise _misfit("An elementwise product of sparse matrices", left.pattern.shape, right.pattern.shape)
    left, right = _alike(left.sorted(), right.sorted())
    first, second = pairs(left.pattern.keys, right.pattern.keys)
    pattern = Pattern(left.pattern.shape, left.pattern.rows[first], left.pattern.cols[first], is_sorted=True)
    return Entries(pattern, times(picked(left.values, first), picked(right.values, second)))


def composed(left: Entries, right: Entries) -> Entries:
    """The matrix product."""
    if left.pattern.shape[1] != right.pattern.shape[0]:
        raise _misfit("matmul", left.pattern.shape, right.pattern.shape)
    left, right = _alike(left.sorted(), right.sorted())
    first, second = pairs(left.pattern.cols, right.pattern.rows)
    shape = left.pattern.shape[0], right.pattern.shape[1]
    pattern = Pattern(shape, left.pattern.rows[first], right.pattern.cols[second])
    return Entries(pattern, times(picked(left.values, first), picked(right.values, second))).sorted()


def kronecker(left: Entries, right: Entries) -> Entries:
    left, right = _alike(left.sorted(), right.sorted())
    outer, inner = left.pattern, right.pattern
    rows = np.add.outer(outer.rows * inner.shape[0], inner.rows).reshape(-1)
    cols = np.add.outer(outer.cols * inner.shape[1], inner.cols).reshape(-1)
    values = times(ops.reshaped(left.values, (outer.count, 1)), right.values)
    shape = outer.shape[0] * inner.shape[0], outer.shape[1] * inner.shape[1]
    return Entries(Pattern(shape, rows, cols), ops.reshaped(values, rows.shape))


def applied(matrix: Entries, dense: Value, *, from_right: bool) -> Value:
    """`matrix @ dense`, or `dense @ matrix`. `dense` may be a vector, a matrix or a stack of matrices."""
    shape, order = matrix.pattern.shape, -1 if from_right else 1
    axis = max(len(dense.shape) - (1 if from_right else 2), 0)
    (size, inner), (rows, cols) = shape[::order], matrix.indices[::order]
    if not dense.shape or dense.shape[axis] != inner:
        raise _misfit("matmul", *[shape, dense.shape][::order])
    # A float16 total would stop growing at 2048.
    dtype = dtype_of(dense)
    working = np.dtype("float32") if dtype == np.float16 else dtype
    values, moved = ops.convert(matrix.values, working), ops.move_axis(ops.convert(dense, working), axis, 0)
    return ops.convert(ops.move_axis(product(values, rows, cols, moved, size), 0, axis), dtype)


def densified(matrix: Entries) -> Value:
    height, width = matrix.pattern.shape
    return ops.reshaped(totals(matrix.values, _flat(*matrix.indices, width), height * width), (height, width))


def diagonal(matrix: Entries, offset: int) -> Value:
    (height, width), (rows, cols) = matrix.pattern.shape, matrix.indices
    length = max(min(height + min(offset, 0), width - max(offset, 0)), 0)
    if length == 0:
        return ops.slice_axis(matrix.values, 0, range(0))
    # The other entries go to one more place, which is then dropped.
    on_it = ops.equal(ops.subtract(cols, rows), offset)
    places = ops.where(on_it, rows if offset >= 0 else cols, dtype_of(rows).type(length))
    return ops.slice_axis(totals(matrix.values, places, length + 1), 0, range(length))


def transposed(matrix: Entries) -> Entries:
    return Entries(matrix.pattern.transposed, matrix.values)
