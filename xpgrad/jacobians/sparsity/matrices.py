"""A sparse block as the caller gets it: the array library's own matrix where it has one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import trees
from xpgrad.core.frames import current_frame
from xpgrad.core.operands import is_plain_array
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.jacobians.sparsity.sets import Ints
from xpgrad.sparse.matrix import Matrix
from xpgrad.sparse.pattern import Pattern


class BlockPattern(Pattern):
    @classmethod
    def empty(cls, output: Value, primal: Value) -> BlockPattern:
        none = np.zeros(0, np.int64)
        return cls((math.prod(output.shape), math.prod(primal.shape)), none, none, is_sorted=True)

    @cached_property
    def compressed(self) -> tuple[Ints, Ints]:
        """CSR's `indices` and `indptr`."""
        dtype = np.int32 if max(*self.shape, self.count) < 2**31 else np.int64
        return self.cols.astype(dtype), np.searchsorted(self.rows, np.arange(self.shape[0] + 1)).astype(dtype)


# By result, then by argument.
SparseBlocks: TypeAlias = list[list[tuple[BlockPattern, Value]]]


class _Derivative(Matrix):
    """It becomes the library's own as it leaves the last transform, so `jit(f)` gives what `f` does."""

    __slots__ = ()


def _native(pattern: BlockPattern, values: Any) -> Any:
    backend = placement(values) or NUMPY
    module = backend.scipy("sparse")
    kind = getattr(module, "csr_array", None) or getattr(module, "csr_matrix", None)
    if kind is None or dtype_of(values).char not in "fdFD":
        return None
    # Copies, since a method such as `eliminate_zeros` changes them in place.
    return backend.run(kind, (values, *map(backend.from_numpy, pattern.compressed)), shape=pattern.shape)


def matrix(pattern: BlockPattern, leaves: Iterable[Any]) -> Any:
    (values,) = leaves
    is_final = current_frame() is None and is_plain_array(values) and values.shape == (pattern.count,)
    if is_final and (native := _native(pattern, values)) is not None:
        return native
    # Where there is no other to become, it is a plain `Matrix` from then on.
    made = object.__new__(Matrix if current_frame() is None else _Derivative)
    made._pattern, made._data = pattern, values
    return made


trees.register(_Derivative, lambda made: ([made.data], made._pattern, ("data",)), matrix)
