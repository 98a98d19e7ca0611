"""Summing the cotangents of one value. Those of slices, gathers and writes share one buffer."""

from __future__ import annotations

from typing import Any, NamedTuple

from xpgrad.backends.base import Backend
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.masks import Masked, Piece
from xpgrad.core.scratch import Scratch
from xpgrad.core.values import BOOL, ON_HOST, Params, Shape, Spec, Value, dtype_of


class Write(NamedTuple):
    """What the tape keeps of an update. The cotangent of its result goes on as that of the array written to."""

    update: ops.Update
    shape: Shape
    indices: tuple[Value, ...]
    params: Params


class Pieces:
    """A cotangent that is worked on part by part. `live` is None while all are, or if nobody asks."""

    __slots__ = ("backend", "live", "total")

    def __init__(self, start: Any, spec: Spec, backend: Backend | None, keep_mask: bool) -> None:
        self.backend = backend
        self.live = None
        if start is None:
            self.total = Scratch(ops.zeros(*spec, backend), owned=True)
            if keep_mask:
                self.live = Scratch(ops.zeros(spec.shape, BOOL, backend), owned=True)
        else:
            self.total = Scratch(masks.dense(start))
            if keep_mask and type(start) is Masked:
                self.live = Scratch(masks.live_mask(start, start.value))

    def add(self, piece: Piece) -> None:
        extra = masks.dense(piece.value)
        self.total.update(piece.add, extra, *piece.indices, **piece.params)
        if self.live is not None:
            live = masks.live_mask(piece.value, extra, self.backend)
            self.live.update(piece.add, live, *piece.indices, **piece.params)

    def part(self, write: Write) -> Any:
        """The cotangent of what was written."""
        value = self.total.read(write.update.reader, *write.indices, **write.params)
        if self.live is None:
            return value
        live = self.live.read(write.update.reader, *write.indices, **write.params)
        return value if type(live) in ON_HOST and live.all() else Masked(value, live, True)

    def discard(self, write: Write, *, keep_mask: bool) -> None:
        """Take out the part that was overwritten."""
        whole = self.total.value
        if self.live is None and keep_mask:
            self.live = Scratch(ops.spread(BOOL.type(True), tuple(whole.shape), self.backend), owned=True)
        self.live = self.live if keep_mask else None
        for scratch, dtype in (self.total, dtype_of(whole)), (self.live, BOOL):
            if scratch is not None:
                zeros = ops.zeros(write.shape, dtype, self.backend)
                scratch.update(write.update, zeros, *write.indices, **write.params)

    def finished(self) -> Any:
        return self.total.value if self.live is None else Masked(self.total.value, self.live.value, True)
