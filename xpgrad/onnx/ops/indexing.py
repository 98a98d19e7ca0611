"""Gathers, scatters, sorting and selection."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.extras.segments import segment_max
from xpgrad.core.frames import ambient_backend
from xpgrad.core.operands import box, unbox
from xpgrad.onnx.ops.shapes import part
from xpgrad.onnx.ops.table import axis_of, cast, dtype, on_host, one, op, placed

_INDEX = np.dtype("int64")
_REDUCTIONS = {"reduction": ("none", "add", "max", "min")}


def _checked(ids: Any, size: int) -> Any:
    return box(ops.wrap_index(unbox(cast(ids, _INDEX)), np.int64(size)))


def _along(size: int, axis: int, rank: int) -> Any:
    return xp.reshape(box(ops.arange(size, ambient_backend())), (size, *(1,) * (rank - axis - 1)))


@op("Gather")
def _gather(x: Any, ids: Any, *, axis: int) -> Any:
    axis = axis_of(axis, x.ndim)
    taken = xp.take(x, xp.reshape(ids, (-1,)), axis=axis)
    return xp.reshape(taken, (*x.shape[:axis], *ids.shape, *x.shape[axis + 1 :]))


def _element_positions(shape: tuple[int, ...], ids: Any, axis: int) -> Any:
    """Where, in a flat array of `shape`, each of `ids` points."""
    axis, flat = axis_of(axis, len(shape)), 0
    for own, (size, count) in enumerate(zip(shape, ids.shape, strict=True)):
        if own != axis and count > size:
            raise ValueError(f"Indices of shape {ids.shape} do not fit data of shape {shape}.")
        flat = flat * size + (_checked(ids, size) if own == axis else _along(count, own, len(shape)))
    return xp.reshape(flat, (-1,))


def _row_positions(shape: tuple[int, ...], ids: Any, batch_dims: int = 0) -> tuple[Any, tuple[int, ...]]:
    """The row that each tuple of `ids` means, and the shape of a row."""
    depth, flat = batch_dims + ids.shape[-1], xp.zeros(ids.shape[:-1], dtype=xp.int64)
    for axis, size in enumerate(shape[:depth]):
        own = (
            _along(size, axis, ids.ndim - 1)
            if axis < batch_dims
            else _checked(ids[..., axis - batch_dims], size)
        )
        flat = flat * size + own
    return xp.reshape(flat, (-1,)), shape[depth:]


def _as_rows(x: Any, row: tuple[int, ...]) -> Any:
    return xp.reshape(x, (math.prod(x.shape[: x.ndim - len(row)]), *row))


@op("GatherElements")
def _gather_elements(x: Any, ids: Any, *, axis: int) -> Any:
    return xp.reshape(xp.take(xp.reshape(x, (-1,)), _element_positions(x.shape, ids, axis)), ids.shape)


@op("GatherND")
def _gather_rows(x: Any, ids: Any, *, batch_dims: int = 0) -> Any:
    positions, row = _row_positions(x.shape, ids, batch_dims)
    return xp.reshape(xp.take(_as_rows(x, row), positions, axis=0), (*ids.shape[:-1], *row))


def _scattered(x: Any, positions: Any, new: Any, row: tuple[int, ...], reduction: str) -> Any:
    old, new = _as_rows(x, row), _as_rows(cast(new, dtype(x)), row)
    if new.shape[0] != positions.shape[0]:
        raise ValueError(f"There are {positions.shape[0]} indices for {new.shape[0]} updates.")
    if reduction in ("max", "min"):
        flip: Any = (
            (lambda y: y)
            if reduction == "max"
            else xp.negative
            if dtype(x).kind == "f"
            else xp.bitwise_invert
        )
        result = flip(xp.maximum(flip(old), segment_max(flip(new), positions, old.shape[0])))
    else:
        scatter: Any = ops.scatter_add if reduction == "add" else ops.scatter_set
        result = box(scatter(unbox(old), unbox(new), unbox(positions)))
    return xp.reshape(result, x.shape)


@op("Scatter ScatterElements", choices=_REDUCTIONS)
def _scatter_elements(x: Any, ids: Any, new: Any, *, axis: int, reduction: str = "none") -> Any:
    return _scattered(x, _element_positions(x.shape, ids, axis), new, (), reduction)


@op("ScatterND", choices=_REDUCTIONS)
def _scatter_rows(x: Any, ids: Any, new: Any, *, reduction: str = "none") -> Any:
    positions, row = _row_positions(x.shape, ids)
    return _scattered(x, positions, new, row, reduction)


@op("TensorScatter", choices={"mode": ("linear", "circular")})
def _write_to_cache(cache: Any, new: Any, starts: Any = None, *, mode: str, axis: int) -> Any:
    axis = axis_of(axis, cache.ndim)
    ids = _along(new.shape[axis], axis, cache.ndim)
    ids = ids if starts is None else ids + xp.reshape(starts, (-1, *(1,) * (cache.ndim - 1)))
    ids = xp.remainder(ids, cache.shape[axis]) if mode == "circular" else ids
    return _scatter_elements(cache, xp.broadcast_to(ids, new.shape), new, axis=axis)


@op("OneHot", static="depth", settings="values")
def _one_hot(ids: Any, depth: Any, values: Any, *, axis: int) -> Any:
    depth, ids, axis = int(one(depth)), cast(ids, _INDEX), axis_of(axis, ids.ndim + 1)
    ids = xp.expand_dims(xp.where(xp.less(ids, 0), xp.add(ids, depth), ids), axis=axis)
    return xp.where(xp.equal(ids, _along(depth, axis, ids.ndim)), values[1], values[0])


@op("TopK", static="k")
def _top(x: Any, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> Any:
    if not 0 <= (count := int(one(k))) <= x.shape[axis := axis_of(axis, x.ndim)]:
        raise ValueError(f"There are not {count} elements in an axis of {x.shape[axis]}.")
    order = part(xp.argsort(x, axis=axis, descending=bool(largest), stable=True), axis, range(count))
    return xp.take_along_axis(x, order, axis=axis), cast(order, _INDEX)


@op("ReverseSequence")
def _reverse_sequences(x: Any, lengths: Any, *, batch_axis: int, time_axis: int) -> Any:
    times = _along(x.shape[time_axis], time_axis, x.ndim)
    lengths = xp.reshape(cast(lengths, _INDEX), (-1, *(1,) * (x.ndim - batch_axis - 1)))
    sources = xp.where(xp.less(times, lengths), lengths - 1 - times, times)
    return xp.take_along_axis(x, xp.broadcast_to(sources, x.shape), axis=time_axis)


@op("NonZero")
def _nonzero(x: Any) -> Any:
    return cast(xp.stack(xp.nonzero(x if x.ndim else xp.reshape(x, (1,)))), _INDEX)


@op("Compress")
def _compress(x: Any, condition: Any, *, axis: int | None = None) -> Any:
    return xp.take(xp.reshape(x, (-1,)) if axis is None else x, xp.nonzero(condition)[0], axis=axis or 0)


@op("Unique")
def _unique(x: Any, *, sorted: int, axis: int | None = None) -> Any:
    """The results' sizes depend on the values, so those are read on the host."""
    x, axis = (xp.reshape(x, (-1,)), 0) if axis is None else (x, axis_of(axis, x.ndim))
    _, firsts, inverse, counts = np.unique(on_host(x), True, True, True, axis)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    tables = [
        placed(own.astype(_INDEX))
        for own in (firsts[order], np.argsort(order)[inverse.ravel()], counts[order])
    ]
    return xp.take(x, tables[0], axis=axis), *tables
