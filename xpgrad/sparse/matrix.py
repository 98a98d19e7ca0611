"""The sparse matrix that users hold."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, Self

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.backends.deferral import TakesOperators
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core import trees, xp
from xpgrad.core.extras.segments import segment_sum
from xpgrad.core.frames import current_frame
from xpgrad.core.handle import ArrayLike, Handle
from xpgrad.core.operands import as_axes, as_dtype, as_ints, box, box_new, cast, is_array, unbox, unshared
from xpgrad.core.primitives.sparse import times
from xpgrad.core.values import BOOL, Value, concrete, dtype_of
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError, UnsupportedError
from xpgrad.sparse import entries as sparse
from xpgrad.sparse.entries import Entries
from xpgrad.sparse.inputs import foreign_entries, is_foreign_sparse
from xpgrad.sparse.pattern import Pattern, placed
from xpgrad.sparse.selection import selected


def is_sparse(x: object) -> bool:
    return isinstance(x, Matrix) or is_foreign_sparse(x)


def entries_of(matrix: Any, backend: Backend) -> Entries:
    """The entries of a `Matrix`, or of a SciPy matrix on `backend`."""
    if isinstance(matrix, Matrix):
        return matrix._entries()
    if is_foreign_sparse(matrix):
        return foreign_entries(matrix, backend)
    raise ArgumentTypeError(
        f"Expected a sparse matrix of xg.sparse or scipy.sparse, got {type(matrix).__name__}."
    )


def _is_dense(x: object) -> bool:
    return isinstance(x, (ArrayLike, int, float, complex, list, tuple)) or is_array(x)


# A dataclass, so that `xg.to` and modules see its parts.
@dataclasses.dataclass(init=False, repr=False, eq=False)
class _Fields:
    __slots__ = ()
    data: Any
    _pattern: Pattern


class Matrix(_Fields, TakesOperators):
    """A sparse matrix, made by `coo_array` and its like. Its operators are those of SciPy's sparse arrays.

    It is a tree whose one leaf is `data`, so its gradient is a `Matrix` with the same entries.
    """

    __slots__ = ("__weakref__", "_data", "_pattern")
    __array_ufunc__ = None
    __iter__ = None
    ndim = 2

    def __init__(self, entries: Entries) -> None:
        # In a transform, sorting waits until it is needed: it may cost more than the product, or a guard.
        # Repeated booleans cannot wait, since they add by `or` only until they are promoted.
        can_wait = current_frame() is not None and dtype_of(entries.values) != BOOL
        self._pattern, values = entries if can_wait else entries.sorted()
        self._data = box_new(values)

    def _entries(self) -> Entries:
        values = unbox(self._data)
        if tuple(values.shape) != (self._pattern.count,):
            raise ShapeError(
                f"This sparse matrix has {self._pattern.count} entries, but data of shape "
                f"{tuple(values.shape)}. If it is a batch of matrices, use it under xg.vmap."
            )
        return Entries(self._pattern, values)

    def _sorted_pattern(self) -> Pattern:
        if not self._pattern.is_sorted:
            self._pattern, values = self._entries().sorted()
            self._data = box_new(values)
        return self._pattern

    @property
    def data(self) -> Any:
        """The values of the entries, row by row and with repeats summed. Writing to it changes the matrix."""
        self._sorted_pattern()
        return self._data

    @data.setter
    def data(self, values: Any) -> None:
        self._sorted_pattern()
        self._data = values

    def _coordinates(self, axis: int) -> Any:
        pattern = self._sorted_pattern()
        backend = Entries(pattern, unbox(self._data)).backend
        return box_new(unshared(placed((pattern.rows, pattern.cols)[axis], backend)))

    @property
    def row(self) -> Any:
        """The row of each element of `data`."""
        return self._coordinates(0)

    @property
    def col(self) -> Any:
        """The column of each element of `data`."""
        return self._coordinates(1)

    @property
    def shape(self) -> tuple[int, int]:
        return self._pattern.shape

    @property
    def dtype(self) -> DType:
        return dtype_of(self._data)

    @property
    def nnz(self) -> int:
        """The number of entries, those that hold a zero included."""
        return self._sorted_pattern().count

    def __repr__(self) -> str:
        return f"<xg.sparse.Matrix: {self._pattern}, {getattr(self._data, 'dtype', self._data)}>"

    def _with(self, change: Callable[[Value], Value], *, linear: bool = True) -> Matrix:
        pattern, values = self._entries() if linear else self._entries().sorted()
        changed = change(values)
        return Matrix(Entries(pattern, unshared(values) if changed is values else changed))

    # Conversion

    def copy(self) -> Matrix:
        """A matrix with its own `data`."""
        return self._with(lambda values: values)

    def astype(self, dtype: Any) -> Matrix:
        """A copy with values of `dtype`."""
        return self._with(lambda values: cast(Handle(values), as_dtype(dtype)), linear=False)

    def tocsr(self) -> Self:
        """This matrix: there is one format. `tocsc` and `tocoo` are the same."""
        return self

    tocsc = tocoo = tocsr

    def toarray(self) -> Any:
        """The dense matrix."""
        return box_new(sparse.densified(self._entries()))

    def to_scipy(self) -> Any:
        """A copy on the host, as a `scipy.sparse.csr_array`. Values that carry a derivative raise."""
        module, matrix = NUMPY.scipy("sparse"), self._entries().sorted()
        if module is None:
            raise UnsupportedError("to_scipy needs SciPy. Install it with `pip install xpgrad[scipy]`.")
        values = matrix.backend.to_numpy(concrete(matrix.values, np.ndarray))
        return module.csr_array((values, (matrix.pattern.rows, matrix.pattern.cols)), shape=self.shape)

    def _as_plain_operand(self) -> NoReturn:
        raise ArgumentTypeError("A sparse matrix cannot be written into an array. Use its toarray().")

    def __bool__(self) -> NoReturn:
        raise ArgumentValueError("A sparse matrix is neither true nor false. Test its nnz or its data.")

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in (np.shape, np.ndim) and not kwargs:
            return getattr(self, function.__name__)
        if function in (np.sum, np.transpose) and args and args[0] is self:
            return getattr(self, function.__name__)(*args[1:], **kwargs)
        raise ArgumentTypeError(
            f"{function.__module__}.{function.__name__} does not take a sparse matrix. Use @, "
            "xg.sparse.solve, or the matrix's methods, such as toarray()."
        )

    # Parts

    def transpose(self) -> Matrix:
        """The transpose, with its own `data`. `T` is the same."""
        return Matrix(sparse.transposed(self._entries()))

    T = property(transpose)

    def conj(self) -> Matrix:
        """The complex conjugate of each entry."""
        return self._with(ops.conjugate)

    def diagonal(self, k: int = 0) -> Any:
        """The `k`th diagonal above the main one, as a dense vector."""
        return box_new(unshared(sparse.diagonal(self._entries(), *as_ints([k], "k"))))

    def sum(self, axis: Any = None) -> Any:
        """The total, or the dense vector of totals along `axis`."""
        axes, matrix = as_axes(axis, 2), self._entries()
        if not axes:
            raise ArgumentValueError("The sum of a sparse matrix is over one axis or both.")
        if self.dtype.kind in "biu":
            # Widened, as in any sum.
            matrix = Entries(matrix.pattern, unbox(xp.sum(Handle(matrix.values), axis=())))
        if len(axes) == 2:
            return xp.sum(Handle(matrix.values))
        kept = 1 - axes[0]
        return segment_sum(Handle(matrix.values), Handle(matrix.indices[kept]), self.shape[kept])

    def __getitem__(self, key: Any) -> Any:
        part = selected(self._entries(), key)
        return Matrix(part) if isinstance(part, Entries) else box(part)

    def __setitem__(self, key: Any, source: Any) -> NoReturn:
        raise UnsupportedError(
            "A sparse matrix has no item assignment. Write to its data, add another matrix, or select rows."
        )

    # Arithmetic

    def __eq__(self, other: object) -> bool:
        # Comparing by identity would pass for SciPy's elementwise answer.
        if is_sparse(other) or _is_dense(other):
            raise UnsupportedError("Sparse matrices cannot be compared. Compare their data or toarray().")
        return NotImplemented

    __hash__ = object.__hash__

    def _combined(self, other: Any, function: Callable[..., Entries], *, reflected: bool = False) -> Matrix:
        own = self._entries()
        return Matrix(function(*[own, entries_of(other, own.backend)][:: -1 if reflected else 1]))

    def _product(self, other: Any, *, reflected: bool) -> Any:
        if is_sparse(other):
            return self._combined(other, sparse.composed, reflected=reflected)
        if not _is_dense(other):
            return NotImplemented
        return box(sparse.applied(*sparse.promoted(self._entries(), other), from_right=reflected))

    def __matmul__(self, other: Any) -> Any:
        return self._product(other, reflected=False)

    def __rmatmul__(self, other: Any) -> Any:
        return self._product(other, reflected=True)

    def dot(self, other: Any) -> Any:
        """`self @ other`."""
        return self @ other

    def multiply(self, other: Any) -> Matrix:
        """The elementwise product with a sparse matrix, or with an array that broadcasts to this one."""
        if is_sparse(other):
            return self._combined(other, sparse.multiplied)
        matrix, dense = sparse.promoted(self._entries(), other)
        return Matrix(Entries(matrix.pattern, times(matrix.values, sparse.sampled(matrix, dense))))

    def __mul__(self, other: Any) -> Any:
        if is_foreign_sparse(other) and hasattr(other, "getH"):
            raise ArgumentTypeError(
                f"* is a matrix product for a {type(other).__name__}, and elementwise for xg.sparse. "
                "Say which with @ or multiply()."
            )
        return self.multiply(other) if is_sparse(other) or _is_dense(other) else NotImplemented

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Any:
        if not _is_dense(other):
            return NotImplemented
        matrix, dense = sparse.promoted(self._entries(), other, inexact=True)
        return Matrix(Entries(matrix.pattern, ops.divide(matrix.values, sparse.sampled(matrix, dense))))

    # As in SciPy, scaling by a number is done in place, and the other operators make a new matrix.

    def __imul__(self, other: Any) -> Any:
        if not _is_dense(other) or unbox(other).shape:
            return self * other
        self._data *= other
        return self

    def __itruediv__(self, other: Any) -> Any:
        if not _is_dense(other) or unbox(other).shape:
            return self / other
        self._data /= other
        return self

    def __neg__(self) -> Matrix:
        return self._with(lambda values: unbox(xp.negative(Handle(values))))

    def __abs__(self) -> Matrix:
        return self._with(lambda values: unbox(xp.abs(Handle(values))), linear=False)

    def _sum_with(self, other: Any, *, subtract: bool, reflected: bool) -> Any:
        if is_sparse(other):
            return self._combined(other, sparse.subtracted if subtract else sparse.added, reflected=reflected)
        if not _is_dense(other):
            return NotImplemented
        if type(other) in (int, float) and other == 0:  # Python's `sum` starts from 0.
            return -self if subtract and reflected else self.copy()
        if (shape := tuple(unbox(other).shape)) != self.shape:
            raise ShapeError(
                f"A sum with an array of shape {shape} would fill a sparse matrix of shape {self.shape}. "
                "Add xg.sparse.diags(...) to change its diagonal, or use toarray()."
            )
        return (xp.subtract if subtract else xp.add)(*[self.toarray(), other][:: -1 if reflected else 1])

    def __add__(self, other: Any) -> Any:
        return self._sum_with(other, subtract=False, reflected=False)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self._sum_with(other, subtract=True, reflected=False)

    def __rsub__(self, other: Any) -> Any:
        return self._sum_with(other, subtract=True, reflected=True)


def _rebuild(pattern: Pattern, leaves: Iterable[Any]) -> Matrix:
    matrix = object.__new__(Matrix)
    matrix._pattern, (matrix._data,) = pattern, leaves
    return matrix


trees.register(Matrix, lambda matrix: ([matrix.data], matrix._pattern, ("data",)), _rebuild)
