"""The largest of the rows that share an id, on the device that holds them."""

from __future__ import annotations

import numpy as np

from xpgrad.backends.base import Array, Backend
from xpgrad.backends.numpy_adapter import NUMPY


def segment_max(backend: Backend, rows: Array, ids: Array, count: int, lowest: float) -> Array:
    """`ids` is 1-d and in range. A segment with no rows gets `lowest`, and one with a NaN gets NaN."""
    xp = backend.xp
    largest = xp.full((count, *rows.shape[1:]), lowest, dtype=rows.dtype, device=backend.device)
    if 0 in rows.shape:
        return largest
    if backend is NUMPY:
        width = rows[0].size  # `maximum.at` is several times faster on one dimension.
        positions = ids if width == 1 else (ids[:, None] * width + np.arange(width)).reshape(-1)
        with np.errstate(invalid="ignore"):
            np.maximum.at(largest.reshape(-1), positions, rows.reshape(-1))
        return largest
    # Sort by id, then take running maxima within each id by doubling. Atomic maxima would lose a NaN.
    order, column = xp.argsort(ids), (-1,) + (1,) * (rows.ndim - 1)
    ids, running = xp.take(ids, order), xp.take(rows, order, axis=0)
    reach = 1
    while reach < ids.shape[0] and xp.any(same := ids[reach:] == ids[:-reach]):
        later, earlier = running[reach:, ...], running[:-reach, ...]
        running[reach:, ...] = backend.where(xp.reshape(same, column), xp.maximum(later, earlier), later)
        reach *= 2
    segments = xp.arange(count, dtype=ids.dtype, device=backend.device)
    last = xp.maximum(xp.searchsorted(ids, segments, side="right") - 1, 0)
    present = xp.reshape(xp.take(ids, last) == segments, column)
    return backend.where(present, xp.take(running, last, axis=0), largest)
