"""Sparse LU factorisation, by a backend's counterpart of `scipy.sparse.linalg.splu`."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.backends.base import Array, Backend
from xpgrad.errors import ArgumentValueError, SingularMatrixError, UnsupportedError

# A matrix is singular if changing its entries by this many roundings would make it exactly so.
_ROUNDINGS = 8
_GOLDEN_RATIO = 1.618033988749895
_SINGULAR = (
    "The sparse matrix is singular, at least in {}, so the system has no single solution. "
    "Look for an empty row or a missing boundary condition."
)


def solver_of(backend: Backend) -> Any:
    """The backend's `splu`."""
    splu = getattr(backend.scipy("sparse.linalg"), "splu", None)
    if splu is not None:
        return splu
    if backend.name in ("numpy", "cupy"):
        raise UnsupportedError("A sparse solve needs SciPy. Install it with `pip install xpgrad[scipy]`.")
    raise UnsupportedError(
        f"Backend '{backend}' has no sparse solver. Move the problem with xg.to(..., 'numpy'), "
        "or write an iterative method with `@`, which works on every backend."
    )


class Factors:
    """The factors of the square matrix with these entries, which may repeat."""

    def __init__(self, backend: Backend, values: Array, rows: Array, cols: Array, size: int) -> None:
        splu, self._xp, self._size = solver_of(backend), backend.xp, size
        self._entries = [backend.copy(part) for part in (values, rows, cols)]
        if size == 0:
            return
        if not self._xp.all(self._xp.isfinite(values)):
            raise ArgumentValueError("The sparse matrix has a NaN or infinite entry, so it cannot be solved.")
        values, rows, cols = self._entries
        matrix = backend.scipy("sparse").coo_matrix((values, (rows, cols)), shape=(size, size)).tocsc()
        try:
            self._lu = splu(matrix)
        except RuntimeError as error:
            if "singular" not in str(error):
                raise
            raise SingularMatrixError(_SINGULAR.format(values.dtype)) from error
        with np.errstate(all="ignore"):
            if self._finds_null_vector(matrix):
                raise SingularMatrixError(_SINGULAR.format(values.dtype))

    def _finds_null_vector(self, matrix: Any) -> bool:
        """Whether one step of inverse iteration proves the matrix singular to within rounding.

        SuperLU objects only to a pivot that is exactly 0, which rounding seldom leaves. The proof is
        Oettli and Prager's, entry by entry, so a matrix that is merely badly scaled never meets it.
        """
        xp, sizes, eps = self._xp, abs(matrix), float(np.finfo(matrix.dtype).eps)
        weights = 1 + xp.arange(self._size) * _GOLDEN_RATIO % 1
        row_sizes = sizes @ xp.ones(self._size, dtype=sizes.dtype)
        probe = self._lu.solve((row_sizes * weights).astype(matrix.dtype))
        largest = float(xp.max(xp.abs(probe)))
        if not 0.01 / eps < largest < np.inf:
            return False
        # Drop the parts of the matrix that have nothing to do with the singular one.
        null = xp.where(xp.abs(probe) > largest * eps**0.75, probe / largest, 0)
        return bool(xp.all(xp.abs(matrix @ null) <= _ROUNDINGS * eps * (sizes @ xp.abs(null))))

    def are_of(self, values: Array, rows: Array, cols: Array, size: int) -> bool:
        return size == self._size and all(
            own.shape == given.shape and own.dtype == given.dtype and self._xp.all(own == given)
            for own, given in zip(self._entries, (values, rows, cols))
        )

    def solve(self, columns: Array, *, transposed: bool) -> Array:
        if 0 in columns.shape:
            return self._xp.zeros_like(columns)
        return self._lu.solve(columns, trans="T" if transposed else "N")
