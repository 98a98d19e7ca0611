"""The notation in which rules for matrices are written."""

from __future__ import annotations

import functools
import math

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.core import primitives as ops
from xpgrad.core.values import Value, dtype_of, placement


def is_complex(x: Value) -> bool:
    return dtype_of(x).kind == "c"


def complex_dtype(dtype: DType) -> DType:
    return np.promote_types(dtype, np.complex64)


def epsilon(x: Value) -> float:
    return float(np.finfo(dtype_of(x)).eps)


def real_part(x: Value) -> Value:
    return ops.real(x) if is_complex(x) else x


def imaginary_part(x: Value) -> Value:
    """`1j * imag(x)`, for a complex `x`."""
    return ops.multiply(ops.subtract(x, ops.conj(x)), 0.5)


def dagger(x: Value) -> Value:
    return ops.transposed(ops.conjugate(x))


def dot(*factors: Value) -> Value:
    return functools.reduce(ops.matmul, factors)


def plus_dagger(x: Value) -> Value:
    return ops.add(x, dagger(x))


def minus_dagger(x: Value) -> Value:
    return ops.subtract(x, dagger(x))


def times(x: Value, factor: Value) -> Value:
    """`x * factor`, where `factor` may be real and `x` complex."""
    return ops.multiply(x, ops.convert(factor, dtype_of(x)))


def only(condition: Value, x: Value) -> Value:
    return ops.where(condition, x, dtype_of(x).type(0))


def unless(condition: Value, x: Value, number: float = 0) -> Value:
    return ops.where(condition, dtype_of(x).type(number), x)


def over(x: Value, divisor: Value, dropped: Value) -> Value:
    """`x / divisor`, and 0 where `dropped`."""
    return unless(dropped, ops.divide(x, ops.convert(unless(dropped, divisor, 1), dtype_of(x))))


def as_row(x: Value) -> Value:
    return ops.reshaped(x, (*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Value) -> Value:
    return ops.reshaped(x, (*x.shape, 1))


def last_axes(x: Value, count: int) -> tuple[int, ...]:
    return tuple(range(len(x.shape) - count, len(x.shape)))


def columns(x: Value, start: int, stop: int | None = None) -> Value:
    return ops.slice_axis(x, len(x.shape) - 1, range(x.shape[-1])[start:stop])


def rows(x: Value, start: int, stop: int | None = None) -> Value:
    return ops.slice_axis(x, len(x.shape) - 2, range(x.shape[-2])[start:stop])


def beside(*parts: Value) -> Value:
    return ops.concat(*parts, axis=len(parts[0].shape) - 1)


def padded(x: Value, width: int) -> Value:
    """`x` with columns of zeros after its own."""
    missing = width - x.shape[-1]
    return beside(x, ops.zeros((*x.shape[:-1], missing), dtype_of(x), placement(x))) if missing else x


def column_sums(x: Value) -> Value:
    """One row."""
    return ops.reduce_sum(x, axes=(len(x.shape) - 2,))


def column_dots(x: Value, y: Value) -> Value:
    """The diagonal of `x^H y`, as a row."""
    return column_sums(ops.multiply(ops.conjugate(x), y))


def from_row(x: Value) -> Value:
    return ops.reshaped(x, (*x.shape[:-2], x.shape[-1]))


def on_diagonal(like: Value) -> Value:
    return ops.diagonal_mask(like.shape[-2], like.shape[-1], 0, placement(like))


def under_diagonal(like: Value) -> Value:
    row, column = (ops.arange(size, placement(like)) for size in like.shape[-2:])
    return ops.less(column, as_column(row))


def identity(like: Value) -> Value:
    return ops.convert(on_diagonal(like), dtype_of(like))


def upper_triangle(x: Value) -> Value:
    return unless(under_diagonal(x), x)


def lower_triangle(x: Value) -> Value:
    return unless(ops.transposed(under_diagonal(ops.transposed(x))), x)


def diagonal_of(x: Value, offset: int = 0) -> Value:
    height, width = x.shape[-2:]
    count = max(min(height + min(offset, 0), width - max(offset, 0)), 0)
    start = max(offset, -offset * width) if count else 0
    flat = ops.reshaped(x, (*x.shape[:-2], height * width))
    return ops.slice_axis(flat, len(x.shape) - 2, range(start, start + count * (width + 1), width + 1))


def diagonal_matrix(entries: Value) -> Value:
    size = entries.shape[-1]
    return only(ops.diagonal_mask(size, size, 0, placement(entries)), as_row(entries))


def hermitian_from_lower(x: Value) -> Value:
    """The Hermitian matrix that LAPACK reads from the lower triangle of `x`."""
    diagonal = ops.convert(real_part(x), dtype_of(x))
    return ops.where(under_diagonal(x), x, ops.where(on_diagonal(x), diagonal, dagger(x)))


def fold_to_lower(g: Value) -> Value:
    """The adjoint of `hermitian_from_lower`."""
    diagonal = only(on_diagonal(g), ops.convert(real_part(g), dtype_of(g)))
    return ops.where(under_diagonal(g), plus_dagger(g), diagonal)


def largest(x: Value, count: int) -> Value:
    """The greatest modulus over the last `count` axes, which stay with size 1. It has no derivative."""
    return ops.reduce_max(ops.absolute(ops.stop_gradient(x)), axes=last_axes(x, count))


def gaps(values: Value) -> Value:
    """`values[j] - values[i]` at `[i, j]`."""
    return ops.subtract(as_row(values), as_column(values))


def resolution(values: Value) -> Value:
    """How close two of these eigenvalues or singular values are if they are equal up to rounding."""
    eps = epsilon(values)
    return ops.multiply(largest(values, 1), max(eps**0.75, 8 * math.sqrt(values.shape[-1]) * eps))


def repeated(values: Value) -> Value:
    """Whether `values[i]` and `values[j]` are equal up to rounding, at `[i, j]`."""
    return ops.less_equal(ops.absolute(gaps(ops.stop_gradient(values))), as_column(resolution(values)))


def pairs(related: Value) -> Value:
    """A relation between values, less that of each to itself."""
    return ops.logical_and(related, ops.logical_not(on_diagonal(related)))
