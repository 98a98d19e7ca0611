"""NumPy, whose main namespace follows the standard closely enough to be used as it is."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from xpgrad.backends import numpy_loops
from xpgrad.backends.base import Array, Backend, DType
from xpgrad.backends.memory import MemoryStats

# Past this much work, `shares_memory` gives up and the arrays are taken to overlap.
_OVERLAP_EFFORT = 10_000


class NumPyBackend(Backend):
    scipy_package = "scipy"

    def __str__(self) -> str:
        return self.name

    @cached_property
    def dtypes(self) -> dict[DType, Any]:
        names = [*np.__array_namespace_info__().dtypes(), "float16"]
        return {np.dtype(name): np.dtype(name) for name in names}

    def of(self, array: Array) -> Backend:
        return self

    def memory_stats(self) -> MemoryStats:
        """Only `tracemalloc` counts NumPy's memory, and it counts Python's own objects too."""
        import tracemalloc

        if not tracemalloc.is_tracing():
            return MemoryStats()
        live, peak = tracemalloc.get_traced_memory()
        return MemoryStats(live=live, peak=peak)

    def from_numpy(self, array: Any) -> Array:
        return np.array(array, order="C")

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        return np.array(array, order="C")

    def copy(self, array: Array) -> Array:
        return np.array(array, order="C")

    def read_only(self, array: Array) -> Array:
        view = np.asarray(array).view()
        view.flags.writeable = False
        return view

    def where(self, condition: Array, x: Array, y: Array) -> Array:
        return numpy_loops.where(condition, x, y)

    def may_overlap(self, a: Array, b: Array) -> bool:
        try:
            return bool(np.shares_memory(a, b, max_work=_OVERLAP_EFFORT))  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous)

    def is_writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)

    def scatter_add(self, target: Array, ids: Array, values: Array) -> None:
        if target.ndim > 1 and target.size and target.flags.c_contiguous:
            # `add.at` is several times faster on one dimension.
            width = target[0].size
            ids = (ids[:, None] * width + np.arange(width)).reshape(-1)
            target, values = target.reshape(-1), values.reshape(-1)
        np.add.at(target, ids, values)

    def replace_rows(self, target: Array, ids: Array, rows: Array) -> None:
        target[ids] = rows

    def last_writer(self, ids: Array, size: int) -> Array:
        writers = np.full(size, -1, ids.dtype)
        np.maximum.at(writers, ids, np.arange(ids.shape[0], dtype=ids.dtype))
        return writers


NUMPY: Backend = NumPyBackend("numpy", np, "cpu")


def load() -> Backend:
    return NUMPY
