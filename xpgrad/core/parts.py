"""Where a view or a selection lies in the array that owns its elements.

A layout is a NumPy array with no memory. Its strides and offset count elements of the owner in C
order, so NumPy's own rules for views work out the position.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.scratch import Scratch
from xpgrad.core.values import Shape, Value

Layout: TypeAlias = "np.ndarray[Any, Any]"

_NOWHERE = np.empty(1, np.uint8)


def _c_strides(shape: Shape) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def whole_layout(shape: Shape) -> Layout:
    return np.lib.stride_tricks.as_strided(_NOWHERE, shape, _c_strides(shape))


def offset_of(layout: Layout) -> int:
    return int(layout.__array_interface__["data"][0] - _NOWHERE.__array_interface__["data"][0])


class Block(NamedTuple):
    """The region `at`, with its axes in `order`, reshaped to `shape`."""

    at: ops.Region
    order: Sequence[int]
    shape: Shape

    def read(self, scratch: Scratch) -> Value:
        value = scratch.read(ops.index, at=self.at)
        return ops.reshaped(ops.permuted(value, self.order) if self.order else value, self.shape)

    def write(self, scratch: Scratch, new: Value) -> None:
        sizes = ops.region_shape(self.at)
        if self.order:
            new = ops.reshaped(new, [sizes[axis] for axis in self.order])
            new = ops.permuted(new, ops.inverse_order(self.order))
        scratch.update(ops.index_update, ops.reshaped(new, sizes), at=self.at)


def block_of(layout: Layout, whole: Shape) -> Block | None:
    """None if the view runs across the owner's axes, as a part of a reshape may."""
    at: list[int | range] = [int(start) for start in np.unravel_index(offset_of(layout), whole)]
    strides, used = _c_strides(whole), []
    for size, stride in zip(layout.shape, layout.strides):
        if size == 1:
            continue
        for axis, (start, unit) in enumerate(zip(at, strides)):
            step = stride // unit
            if type(start) is int and stride % unit == 0 and 0 <= start + (size - 1) * step < whole[axis]:
                at[axis] = range(start, start + size * step, step)
                used.append(axis)
                break
        else:
            return None
    return Block(tuple(at), [sorted(used).index(axis) for axis in used], layout.shape)


class Points(NamedTuple):
    """The elements of an array of shape `whole` whose positions in C order are `ids`, on NumPy."""

    ids: np.ndarray[Any, Any]
    whole: Shape

    def read(self, scratch: Scratch) -> Value:
        coordinates = np.unravel_index(self.ids.reshape(-1), self.whole)
        return ops.reshaped(scratch.read(ops.pick, *coordinates), self.ids.shape)

    def write(self, scratch: Scratch, new: Value) -> None:
        # Where a position repeats the last write wins, and alone gets a derivative.
        ids, from_end = np.unique(self.ids.reshape(-1)[::-1], return_index=True)
        winners = ops.take(ops.reshaped(new, (self.ids.size,)), self.ids.size - 1 - from_end)
        scratch.update(ops.put, winners, *np.unravel_index(ids, self.whole))


def spanned(first: Any, layout: Layout, axes: Sequence[int]) -> np.ndarray[Any, Any]:
    """The positions reached from those in `first` along `axes` of `layout`, which become the last axes."""
    ids = np.asarray(first)
    for axis in axes:
        ids = ids[..., None] + np.arange(layout.shape[axis]) * layout.strides[axis]
    return ids


Part: TypeAlias = Block | Points
