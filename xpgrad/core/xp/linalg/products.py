"""Products and diagonals."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.handle import Handle
from xpgrad.core.operands import array_value, as_axes, as_axis, as_ints, box, promote, unshared
from xpgrad.core.primitives.matrices.algebra import diagonal_of
from xpgrad.core.rules import broadcast_shapes
from xpgrad.core.values import BOOL, Value, dtype_of
from xpgrad.core.xp import statistics
from xpgrad.core.xp.linalg.arguments import as_integer, matrices, misfit
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError


def product(a: Value, b: Value) -> Value:
    if dtype_of(a) == BOOL:
        return ops.convert(product(*[ops.convert(value, np.dtype("float32")) for value in (a, b)]), BOOL)
    return ops.matrix_product(a, b)


def matmul(x1: Any, x2: Any, /) -> Any:
    """The matrix product. Leading axes broadcast, and a vector counts as a row or a column."""
    a, b = promote(x1, x2)[0]
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-min(2, len(b.shape))]:
        raise misfit("matmul", a, b)
    leading = broadcast_shapes("matmul", tuple(a.shape[:-2]), tuple(b.shape[:-2]))
    left = ops.reshaped(a, (1, *a.shape)) if len(a.shape) == 1 else a
    right = ops.reshaped(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    return box(ops.reshaped(product(left, right), (*leading, *a.shape[-2:-1], *columns)))


def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
    """The sum of products over a count of axes, or over one list of axes for each array."""
    a, b = promote(x1, x2)[0]
    if not isinstance(axes, (tuple, list)):
        (count,) = as_ints([axes], "axes")
        if count < 0:
            raise ArgumentValueError(f"tensordot cannot sum over {count} axes.")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ArgumentValueError(f"tensordot takes a count of axes, or one list for each array; not {axes}.")
    left, right = axes
    left, right = as_axes(left, len(a.shape)), as_axes(right, len(b.shape))
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise misfit("tensordot", a, b)
    a = ops.permuted(a, [*(axis for axis in range(len(a.shape)) if axis not in left), *left])
    b = ops.permuted(b, [*right, *(axis for axis in range(len(b.shape)) if axis not in right)])
    rows, inner, columns = (
        a.shape[: len(a.shape) - len(left)],
        math.prod(b.shape[: len(right)]),
        b.shape[len(right) :],
    )
    flat = product(ops.reshaped(a, (math.prod(rows), inner)), ops.reshaped(b, (inner, math.prod(columns))))
    return box(ops.reshaped(flat, (*rows, *columns)))


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The sum of `conj(x1) * x2` along `axis`."""
    a, b = (ops.move_axis(v, as_axis(axis, len(v.shape)), len(v.shape) - 1) for v in promote(x1, x2)[0])
    if a.shape[-1] != b.shape[-1]:
        raise misfit("vecdot", a, b)
    terms = ops.logical_and(a, b) if dtype_of(a) == BOOL else ops.multiply(ops.conjugate(a), b)
    axes = (len(terms.shape) - 1,)
    return statistics.finish(ops.reduce_sum(terms, axes=axes), axes, False)


def outer(x1: Any, x2: Any, /) -> Any:
    """The matrix of the products of two vectors' elements."""
    a, b = promote(x1, x2)[0]
    if len(a.shape) != 1 or len(b.shape) != 1:
        raise misfit("outer", a, b)
    times = ops.logical_and if dtype_of(a) == BOOL else ops.multiply
    return box(times(ops.reshaped(a, (*a.shape, 1)), b))


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    """The cross product of the vectors of three elements along `axis`. The other axes broadcast."""
    values, dtype = promote(x1, x2)
    if dtype == BOOL:
        raise ArgumentTypeError("cross takes numbers, not booleans.")
    a, b = (ops.move_axis(v, as_axis(axis, len(v.shape)), len(v.shape) - 1) for v in values)
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise ShapeError(f"cross takes vectors of 3 elements, not of {a.shape[-1]} and {b.shape[-1]}.")
    rank = len(broadcast_shapes("cross", tuple(a.shape), tuple(b.shape)))

    def turned(value: Value, shift: int) -> Value:
        return ops.roll(value, shift=shift, axis=len(value.shape) - 1)

    terms = ops.subtract(ops.multiply(a, turned(b, -1)), ops.multiply(turned(a, -1), b))
    return box(ops.move_axis(turned(terms, -1), rank - 1, as_axis(axis, rank)))


def diagonal(x: Any, /, *, offset: int = 0) -> Any:
    """A copy of each matrix's diagonal. A positive `offset` is above the main one."""
    return box(unshared(diagonal_of(matrices("diagonal", array_value(x)), as_integer(offset, "The offset"))))


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    """The sum of each matrix's diagonal. A positive `offset` is above the main one."""
    elements = diagonal_of(matrices("trace", array_value(x)), as_integer(offset, "The offset"))
    return statistics.sum(Handle(elements), axis=-1, dtype=dtype)
