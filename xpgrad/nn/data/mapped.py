"""Reading memory-mapped arrays without keeping their pages in this process."""

from __future__ import annotations

import contextlib
import itertools
import mmap
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import byte_bounds

HostArray: TypeAlias = "np.ndarray[Any, Any]"

# One read may bring in all the cached pages of an aligned block this large.
_BLOCK = 1 << 21
# A smaller file may as well stay.
_WORTH_RELEASING = 1 << 24


def _mapping(array: Any) -> mmap.mmap | None:
    """The large mapping behind `array`, if dropping its pages loses nothing."""
    is_shared = False
    while array is not None and not isinstance(array, mmap.mmap):
        is_shared |= isinstance(array, np.memmap) and array.mode in ("r", "r+", "w+")
        array = array.obj if isinstance(array, memoryview) else getattr(array, "base", None)
    if array is None or len(array) < _WORTH_RELEASING or not hasattr(mmap, "MADV_DONTNEED"):
        return None
    # A copy-on-write mapping holds its changes in those pages.
    return array if is_shared or memoryview(array).readonly else None


def release(array: Any) -> None:
    """Hand the pages around `array` back to the system's cache."""
    if (mapping := _mapping(array)) is None:
        return
    origin, (low, high) = byte_bounds(np.frombuffer(mapping, np.uint8))[0], byte_bounds(array)
    start, end = max(low - low % _BLOCK - origin, 0), min(high + -high % _BLOCK - origin, len(mapping))
    if start < end:
        with contextlib.suppress(OSError):  # Locked pages stay.
            mapping.madvise(mmap.MADV_DONTNEED, start, end - start)


def take_rows(array: HostArray, ids: HostArray) -> HostArray:
    """A copy of `array[ids]`. A mapped file is read in order, one block at a time."""
    if _mapping(array) is None:
        return np.ascontiguousarray(array[ids])
    rows, order = np.empty((len(ids), *array.shape[1:]), array.dtype), np.argsort(ids)
    ids, plain = ids[order], np.asarray(array)
    cuts = np.flatnonzero(np.diff(ids * abs(array.strides[0]) // _BLOCK)) + 1
    for start, end in itertools.pairwise([0, *cuts.tolist(), len(ids)]):
        rows[order[start:end]] = plain[ids[start:end]]
        release(array[ids[start] : ids[end - 1] + 1])
    return rows
