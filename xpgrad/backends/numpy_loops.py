"""NumPy's results by quicker routes, where its own loops are short or branch on every element."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from typing import Any

import numpy as np

from xpgrad.backends.base import Array

# With fewer elements, choosing a route costs more than it saves.
LARGE = 4096
_NARROW = 4
# NumPy's own sum is not pairwise up to this length either.
_SHORT_SUM = 128
_FLOATS = (np.dtype("float32"), np.dtype("float64"))
# glibc's limit for a block that it will learn to keep is 32 MiB.
_LARGEST_KEPT = (32 << 20) - (1 << 16)


def _are_selectable(condition: Array, x: Array, y: Array) -> bool:
    if not (hasattr(x, "dtype") and hasattr(y, "dtype") and x.dtype == y.dtype and x.dtype in _FLOATS):
        return False
    # NumPy's result follows the layout of its operands.
    return condition.dtype == bool and any(
        a.ndim == condition.ndim and a.flags.c_contiguous for a in (condition, x, y)
    )


def where(condition: Array, x: Array, y: Array) -> Array:
    """Selects bits by arithmetic. `np.where` branches, which takes ten times as long if it cannot predict."""
    if type(condition) is not np.ndarray or condition.size < LARGE or not _are_selectable(condition, x, y):
        return np.where(condition, x, y)
    dtype, bits = x.dtype, f"u{x.itemsize}"
    x, y = x.view(bits), y.view(bits)
    if not x.shape and not x:
        condition, x, y = ~condition, y, x
    result = np.empty(np.broadcast(condition, x, y).shape, dtype)
    chosen = result.view(bits)
    if not y.shape and not y:
        np.multiply(x, condition, out=chosen)
    else:
        np.multiply(np.bitwise_xor(x, y, out=chosen) if x.shape or y.shape else x ^ y, condition, out=chosen)
        chosen ^= y
    return result


def _is_narrow(x: Array) -> bool:
    return bool(x.ndim == 2 and x.shape[1] <= _NARROW and x.strides[0] >= x.strides[1] >= 0)


def arithmetic(ufunc: Any, x: Array, y: Array) -> Array:
    """For two large arrays. Over a few columns that it cannot merge, NumPy starts a loop for every row."""
    is_merged = x.shape == y.shape and x.flags.c_contiguous and y.flags.c_contiguous
    wide, other = (x, y) if x.size >= y.size else (y, x)
    if is_merged or not _is_narrow(wide) or x.dtype != y.dtype or x.dtype not in _FLOATS:
        return ufunc(x, y)
    if other.shape not in (wide.shape, wide.shape[1:], (1, wide.shape[1]), (wide.shape[0], 1)):
        return ufunc(x, y)
    return ufunc(x, y, out=np.empty(wide.shape, x.dtype), order="F")


def increase(target: Array, extra: Array) -> None:
    """`target += extra`."""
    np.add(target, extra, out=target, order="F" if _is_narrow(target) else "K")


def sum_of_rows(x: Array, axes: tuple[int, ...]) -> Array | None:
    """The sum over short last axes, which stay. None for any other."""
    kept = x.ndim - len(axes)
    width = math.prod(x.shape[kept:])
    if (
        width > _SHORT_SUM
        or min(axes, default=0) != kept
        or x.dtype not in _FLOATS
        or not x.flags.c_contiguous
    ):
        return None
    totals = np.empty((*x.shape[:kept], *(1,) * len(axes)), x.dtype)
    np.einsum("ij->i", x.reshape(-1, width), out=totals.reshape(-1))
    return totals


@functools.cache
def keep_freed_memory() -> None:
    """Spares each step's arrays the page faults of new memory.

    glibc gives freed memory back to the system, beyond twice the largest block that it has seen freed.
    """
    if sys.platform == "linux":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(libc.malloc(_LARGEST_KEPT)))
