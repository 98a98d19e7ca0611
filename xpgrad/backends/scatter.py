"""Scatters for libraries that have none, built from sorting so that the data stays on the device."""

from __future__ import annotations

from typing import Any


def _last_of_each(xp: Any, sorted_ids: Any, size: int) -> tuple[Any, Any]:
    positions = xp.arange(size, dtype=sorted_ids.dtype, device=sorted_ids.device)
    last = xp.maximum(xp.searchsorted(sorted_ids, positions, side="right") - 1, 0)
    return last, xp.take(sorted_ids, last) == positions


def add(xp: Any, target: Any, ids: Any, values: Any) -> None:
    if 0 in values.shape:
        return
    order = xp.argsort(ids, stable=True)
    ids, sums = xp.take(ids, order), xp.take(values, order, axis=0)
    column = (-1,) + (1,) * (values.ndim - 1)
    # Doubling within runs of one id. Differences of a running total would be shorter, but would
    # spread a NaN, and the rounding of a large value, to other rows.
    reach = 1
    while reach < ids.shape[0] and xp.any(same := ids[reach:] == ids[:-reach]):
        later = sums[reach:, ...]
        sums[reach:, ...] = xp.where(xp.reshape(same, column), later + sums[:-reach, ...], later)
        reach *= 2
    last, present = _last_of_each(xp, ids, target.shape[0])
    target[...] = xp.where(xp.reshape(present, column), target + xp.take(sums, last, axis=0), target)


def last_writer(xp: Any, ids: Any, size: int) -> Any:
    if ids.shape[0] == 0 or size == 0:
        return xp.full((size,), -1, dtype=ids.dtype, device=ids.device)
    order = xp.argsort(ids, stable=True)
    last, present = _last_of_each(xp, xp.take(ids, order), size)
    return xp.astype(xp.where(present, xp.take(order, last), -1), ids.dtype)
