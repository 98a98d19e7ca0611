"""Summing the cotangents of one value. Those of slices, gathers and writes share one buffer."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.masks import Masked
from xpgrad.core.scratch import Scratch
from xpgrad.core.values import BOOL, Params, Shape, Value


class Place(NamedTuple):
    """What the tape keeps of a read or a write. `shape` is that of the array read, or of the part written."""

    update: ops.Update
    shape: Shape
    dtype: DType
    backend: Backend | None
    indices: tuple[Value, ...]
    params: Params


class Pieces:
    """A cotangent that is worked on part by part. `live` is None while all are, or if nobody asks."""

    __slots__ = ("live", "total")

    def __init__(self, start: Any, place: Place, *, keep_mask: bool) -> None:
        self.live = None
        if start is None:
            self.total = Scratch(ops.zeros(place.shape, place.dtype, place.backend), owned=True)
            if keep_mask:
                self.live = Scratch(ops.zeros(place.shape, BOOL, place.backend), owned=True)
        else:
            self.total = Scratch(masks.dense(start))
            if keep_mask and type(start) is Masked:
                self.live = Scratch(masks.live_mask(start, start.value))

    def add(self, read: Place, t: Any) -> None:
        extra = masks.dense(t)
        self.total.update(read.update, extra, *read.indices, **read.params)
        if self.live is not None:
            live = masks.live_mask(t, extra, read.backend)
            self.live.update(read.update, live, *read.indices, **read.params)

    def part(self, write: Place) -> Any:
        """The cotangent of what was written."""
        value = self.total.read(write.update.reader, *write.indices, **write.params)
        if self.live is None:
            return value
        live = self.live.read(write.update.reader, *write.indices, **write.params)
        all_live = live is np.True_ or (type(live) is np.ndarray and live.all())
        return value if all_live else Masked(value, live, True)

    def discard(self, write: Place, *, keep_mask: bool) -> None:
        """Take out the part that was overwritten."""
        if not keep_mask:
            self.live = None
        elif self.live is None:
            self.live = Scratch(
                ops.spread(np.True_, tuple(self.total.value.shape), write.backend), owned=True
            )
        for scratch, dtype in (self.total, write.dtype), (self.live, BOOL):
            if scratch is not None:
                zeros = ops.zeros(write.shape, dtype, write.backend)
                scratch.update(write.update, zeros, *write.indices, **write.params)

    def finished(self) -> Any:
        return self.total.value if self.live is None else Masked(self.total.value, self.live.value, True)
