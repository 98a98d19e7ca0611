"""Where a sparse matrix has entries.

Arithmetic takes entries as they come: in any order, repeated, on a device or traced. A sorted pattern is
structure, as a shape is. It lives on the host, and two with the same entries are equal.
"""

from __future__ import annotations

import zlib
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.values import Value, concrete, dtype_of, placement
from xpgrad.errors import ConversionError, ShapeError

HostIndices: TypeAlias = "np.ndarray[Any, Any]"


def on_host(indices: Value) -> HostIndices:
    """The integers or booleans in `indices`. Under `jit` this is a guard."""
    try:
        plain = concrete(indices, int)
    except ConversionError:
        raise ConversionError(
            "This needs to know where the sparse matrix has entries, and its indices may differ between the "
            "examples of a vmap or the steps of a scan. Make the indices outside and give shape=, or keep "
            "to @, +, scaling and solve."
        ) from None
    found = (placement(plain) or NUMPY).to_numpy(plain)
    return found if found.dtype == bool else found.astype(np.int64, copy=False)


def placed(indices: Value, backend: Backend) -> Value:
    """Host indices on `backend`. Any others stay as they are."""
    if backend is NUMPY or type(indices) is not np.ndarray:
        return indices
    return backend.from_numpy(indices.astype(backend.default_dtype("i")))


def picked(values: Value, positions: HostIndices) -> Value:
    return ops.take(values, placed(positions, placement(values) or NUMPY))


def pairs(keys: HostIndices, sorted_keys: HostIndices) -> tuple[HostIndices, HostIndices]:
    """The positions, in each, of every pair of equal keys."""
    starts = np.searchsorted(sorted_keys, keys, "left")
    counts = np.searchsorted(sorted_keys, keys, "right") - starts
    first = np.repeat(np.arange(len(keys)), counts)
    return first, np.arange(len(first)) + (starts - (np.cumsum(counts) - counts))[first]


class Pattern:
    """Immutable. `rows` and `cols` are in range. If `is_sorted`, they go row by row and never repeat."""

    def __init__(self, shape: tuple[int, int], rows: Value, cols: Value, *, is_sorted: bool = False) -> None:
        if shape[0] * shape[1] >= 2**63:
            raise ShapeError(f"A sparse matrix has fewer than 2**63 positions; the shape is {shape}.")
        self.shape, self.rows, self.cols, self.is_sorted = shape, rows, cols, is_sorted
        self.count: int = rows.shape[0]
        self._placed: dict[Backend, tuple[Value, Value]] = {}

    def __repr__(self) -> str:
        # The checksum shows, in an error about trees, that two patterns differ.
        checksum = f", pattern {zlib.crc32(self.keys.tobytes()):08x}" if self.is_sorted else ""
        return f"{self.count} entries of {self.shape}{checksum}"

    def __reduce__(self) -> tuple[Any, ...]:
        return _sorted_pattern, (self.shape, self.keys)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Pattern)
            and self.is_sorted
            and other.is_sorted
            and self.shape == other.shape
            and np.array_equal(self.keys, other.keys)
        )

    def __hash__(self) -> int:
        return hash((self.shape, self.count))

    def on(self, backend: Backend | None) -> tuple[Value, Value]:
        backend = backend or NUMPY
        if backend not in self._placed:
            self._placed[backend] = placed(self.rows, backend), placed(self.cols, backend)
        return self._placed[backend]

    def joined(self, other: Pattern, backend: Backend | None) -> Pattern:
        """The entries of this, then those of `other`."""
        parts = [(self.rows, self.cols), (other.rows, other.cols)]
        if not all(type(indices) is np.ndarray for part in parts for indices in part):
            parts = [self.on(backend), other.on(backend)]
        return Pattern(self.shape, *(ops.concat(*indices, axis=0) for indices in zip(*parts)))

    @cached_property
    def transposed(self) -> Pattern:
        return Pattern((self.shape[1], self.shape[0]), self.cols, self.rows)

    @cached_property
    def keys(self) -> HostIndices:
        """Each entry's position in the flattened matrix."""
        return np.asarray(on_host(self.rows) * self.shape[1] + on_host(self.cols))

    @cached_property
    def _sorting(self) -> tuple[Pattern, HostIndices]:
        keys, destinations = np.unique(self.keys, return_inverse=True)
        return _sorted_pattern(self.shape, keys), destinations

    def sorted(self, values: Value) -> tuple[Pattern, Value]:
        """The sorted pattern, and `values` in its order with repeats summed."""
        (pattern, destinations), backend = self._sorting, placement(values) or NUMPY
        # Plain zeros: made by an op, they would tie the result to whatever loop body is running.
        dtype = backend.native_dtype(dtype_of(values))
        zeros = backend.run(backend.xp.zeros, pattern.count, dtype=dtype, device=backend.device)
        return pattern, ops.scatter_add(zeros, values, placed(destinations, backend))


def _sorted_pattern(shape: tuple[int, int], keys: HostIndices) -> Pattern:
    return Pattern(shape, *np.divmod(keys, max(shape[1], 1)), is_sorted=True)
