"""Direct solves. Every derivative reuses the factorisation of the solve that it belongs to."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.sparse_lu import solver_of
from xpgrad.core import primitives as ops
from xpgrad.core.frames import ambient_backend
from xpgrad.core.operands import array_value, box, unshared
from xpgrad.core.primitives.sparse_solve import factorise, sparse_solve
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from xpgrad.sparse.entries import Entries, promoted
from xpgrad.sparse.matrix import entries_of, is_sparse


def _working_dtype(matrix: DType, result: DType) -> DType:
    """A real matrix stays real, and has the result's precision, or at least single."""
    return np.promote_types(result if matrix.kind == "c" else ops.real_dtype(result), np.float32)


def _with_right_side(matrix: Entries, b: Any) -> Value:
    """`b`, checked, in the dtype of the solution."""
    if is_sparse(b):
        raise ArgumentTypeError("The right-hand side of a sparse solve is dense. Use its toarray().")
    value = promoted(matrix, b, inexact=True)[1]
    if not value.shape or value.shape[max(len(value.shape) - 2, 0)] != matrix.pattern.shape[0]:
        raise ShapeError(f"solve: shapes {matrix.pattern.shape} and {tuple(value.shape)} do not fit.")
    return value


class Factorization:
    """The LU factors of a sparse matrix, made by `splu`. They are freed with this object."""

    def __init__(self, matrix: Entries, result: DType) -> None:
        self.shape = height, width = matrix.pattern.shape
        if height != width:
            raise ShapeError(f"A sparse solve takes a square matrix, not shape {self.shape}.")
        solver_of(matrix.backend)
        self._matrix = matrix
        self._values = ops.convert(matrix.values, _working_dtype(dtype_of(matrix.values), result))
        (self._ticket,) = factorise(self._values, *self._matrix.indices, size=height)

    def _columns_solved(self, columns: Value, *, transposed: bool) -> Value:
        dtype, width = dtype_of(columns), columns.shape[1]
        if dtype.kind == "c" and dtype_of(self._values).kind != "c":
            both = ops.concat(ops.real(columns), ops.imag(columns), axis=1)
            parts = ops.convert(self._columns_solved(both, transposed=transposed), dtype)
            real, imaginary = (ops.slice_axis(parts, 1, range(k * width, (k + 1) * width)) for k in (0, 1))
            return ops.add(real, ops.multiply(imaginary, 1j))
        operands = ops.convert(columns, dtype_of(self._values)), self._values, *self._matrix.indices
        return ops.convert(sparse_solve(*operands, self._ticket, transposed=transposed), dtype)

    def _solved(self, b: Value, trans: str) -> Any:
        axis = max(len(b.shape) - 2, 0)
        moved = ops.move_axis(ops.conjugate(b) if trans == "H" else b, axis, 0)
        columns = ops.reshaped(moved, (moved.shape[0], math.prod(moved.shape[1:])))
        x = ops.reshaped(self._columns_solved(columns, transposed=trans != "N"), moved.shape)
        return box(ops.move_axis(ops.conjugate(x) if trans == "H" else x, 0, axis))

    def solve(self, b: Any, /, trans: str = "N") -> Any:
        """The `x` with `A @ x == b`; with `trans` "T" or "H", for the transpose or conjugate transpose.

        A `b` of more precision than the factors has the matrix factorised again in that precision.
        """
        if trans not in ("N", "T", "H"):
            raise ArgumentValueError(f"trans must be 'N', 'T' or 'H', not {trans!r}.")
        value, own = _with_right_side(self._matrix, b), dtype_of(self._values)
        is_enough = np.can_cast(_working_dtype(own, dtype_of(value)), own)
        return (self if is_enough else Factorization(self._matrix, dtype_of(value)))._solved(value, trans)


def splu(a: Any, /) -> Factorization:
    """Factorise a square sparse matrix once, for many solves. Derivatives reach its values through them."""
    pattern, values = matrix = entries_of(a, ambient_backend())
    dtype = dtype_of(values) if dtype_of(values).kind in "fc" else matrix.backend.default_dtype("f")
    return Factorization(Entries(pattern, unshared(values)), dtype)


def solve(a: Any, b: Any, /) -> Any:
    """The `x` with `a @ x == b`, for a square matrix of `xg.sparse` or `scipy.sparse`.

    `b` is a vector, a matrix or a stack of matrices. A singular matrix raises `np.linalg.LinAlgError`.
    """
    matrix = entries_of(a, NUMPY if is_sparse(b) else placement(array_value(b)) or NUMPY)
    value = _with_right_side(matrix, b)
    return Factorization(matrix, dtype_of(value))._solved(value, "N")
