"""Products, norms and linear systems."""

from __future__ import annotations

import math
import numbers
from typing import Any, NamedTuple

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.operands import as_axes, as_axis, as_ints, box, promote
from xpgrad.core.rules import broadcast_shapes
from xpgrad.core.values import BOOL, Shape, Value, dtype_of
from xpgrad.core.xp import statistics
from xpgrad.core.xp.manipulation import matrix_transpose
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError

__all__ = [
    "inv",
    "matmul",
    "matrix_transpose",
    "outer",
    "slogdet",
    "solve",
    "tensordot",
    "vecdot",
    "vector_norm",
]


def _misfit(name: str, *values: Value) -> ShapeError:
    return ShapeError(
        f"{name}: shapes {' and '.join(str(tuple(value.shape)) for value in values)} do not fit."
    )


def _product(a: Value, b: Value) -> Value:
    if dtype_of(a) == BOOL:
        return ops.convert(_product(*[ops.convert(value, np.dtype("float32")) for value in (a, b)]), BOOL)
    return ops.matrix_product(a, b)


def matmul(x1: Any, x2: Any, /) -> Any:
    a, b = promote(x1, x2)[0]
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-min(2, len(b.shape))]:
        raise _misfit("matmul", a, b)
    leading = broadcast_shapes("matmul", tuple(a.shape[:-2]), tuple(b.shape[:-2]))
    left = ops.reshaped(a, (1, *a.shape)) if len(a.shape) == 1 else a
    right = ops.reshaped(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    columns = b.shape[-1:] if len(b.shape) > 1 else ()
    return box(ops.reshaped(_product(left, right), (*leading, *a.shape[-2:-1], *columns)))


def tensordot(x1: Any, x2: Any, /, *, axes: Any = 2) -> Any:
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
        raise _misfit("tensordot", a, b)
    a = ops.permuted(a, [*(axis for axis in range(len(a.shape)) if axis not in left), *left])
    b = ops.permuted(b, [*right, *(axis for axis in range(len(b.shape)) if axis not in right)])
    rows, inner, columns = (
        a.shape[: len(a.shape) - len(left)],
        math.prod(b.shape[: len(right)]),
        b.shape[len(right) :],
    )
    product = _product(
        ops.reshaped(a, (math.prod(rows), inner)), ops.reshaped(b, (inner, math.prod(columns)))
    )
    return box(ops.reshaped(product, (*rows, *columns)))


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    a, b = (ops.move_axis(v, as_axis(axis, len(v.shape)), len(v.shape) - 1) for v in promote(x1, x2)[0])
    if a.shape[-1] != b.shape[-1]:
        raise _misfit("vecdot", a, b)
    terms = ops.logical_and(a, b) if dtype_of(a) == BOOL else ops.multiply(ops.conjugate(a), b)
    axes = (len(terms.shape) - 1,)
    return statistics.finish(ops.reduce_sum(terms, axes=axes), axes, False)


def outer(x1: Any, x2: Any, /) -> Any:
    a, b = promote(x1, x2)[0]
    if len(a.shape) != 1 or len(b.shape) != 1:
        raise _misfit("outer", a, b)
    times = ops.logical_and if dtype_of(a) == BOOL else ops.multiply
    return box(times(ops.reshaped(a, (*a.shape, 1)), b))


def _scale(sizes: Value, axes: Shape, order: float) -> Value:
    """What to divide by so that powers stay in range. It is 1 where they do, which costs no rounding."""
    number, limits = dtype_of(sizes).type, np.finfo(dtype_of(sizes))
    if 0 in sizes.shape:
        return number(1)
    leading = statistics.reduce(
        ops.reduce_max if order > 0 else ops.reduce_min, ops.stop_gradient(sizes), axes
    )
    bound = float(limits.max) ** (0.5 / max(abs(order), 1))
    small = ops.logical_and(ops.less(0, leading), ops.less(leading, 1 / bound))
    large = ops.logical_and(ops.less(bound, leading), ops.isfinite(leading))
    return ops.where(ops.logical_or(small, large), leading, number(1))


def _power_norm(value: Value, axes: Shape, order: float) -> Value:
    if order == 2:
        # Unscaled, as NumPy's is: finding a scale would add a pass to the norm that programs use most.
        return ops.norm_root(statistics.reduce(ops.reduce_sum, statistics.squared_size(value), axes))
    sizes = ops.absolute(value)
    number, scale = dtype_of(sizes).type, _scale(sizes, axes, order)
    # Selecting the zeros keeps their infinite slopes out: the derivative at a kink is 0.
    powers = ops.power(ops.divide(sizes, scale), number(order))
    powers = ops.where(ops.equal(sizes, 0), number(0 if order > 0 else math.inf), powers)
    norm = ops.power(statistics.reduce(ops.reduce_sum, powers, axes), number(1 / order))
    return ops.multiply(ops.where(ops.equal(norm, 0), number(0), norm), scale)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    if not isinstance(ord, numbers.Real):
        raise ArgumentTypeError(f"The order of a vector norm is a real number, not {ord!r}.")
    value = statistics.inexact(x)
    axes = statistics.sorted_axes(value, axis)
    if math.isfinite(ord) and ord not in (0, 1):
        return statistics.finish(_power_norm(value, axes, float(ord)), axes, keepdims)
    sizes = ops.absolute(value)
    # The largest of no sizes is 0, as their sum is.
    if ord == -math.inf or (ord == math.inf and 0 not in value.shape):
        return (statistics.max if ord > 0 else statistics.min)(box(sizes), axis=axes, keepdims=keepdims)
    terms = sizes if ord else ops.convert(ops.convert(sizes, BOOL), dtype_of(sizes))
    return statistics.finish(statistics.reduce(ops.reduce_sum, terms, axes), axes, keepdims)


def _square(name: str, matrix: Value) -> Value:
    if len(matrix.shape) < 2 or matrix.shape[-1] != matrix.shape[-2]:
        raise ShapeError(f"{name} takes square matrices, not shape {tuple(matrix.shape)}.")
    return matrix


def solve(x1: Any, x2: Any, /) -> Any:
    a, b = promote(x1, x2, inexact=True)[0]
    columns = ops.reshaped(b, (*b.shape, 1)) if len(b.shape) == 1 else b
    if not b.shape or _square("solve", a).shape[-1] != columns.shape[-2]:
        raise _misfit("solve", a, b)
    solution = ops.solve(a, columns)
    return box(ops.reshaped(solution, solution.shape[:-1]) if len(b.shape) == 1 else solution)


def inv(x: Any, /) -> Any:
    return box(ops.inverse(_square("inv", statistics.inexact(x))))


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def slogdet(x: Any, /) -> SlogdetResult:
    return SlogdetResult(*map(box, ops.slogdet(_square("slogdet", statistics.inexact(x)))))
