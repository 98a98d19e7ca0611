"""Summing the cotangents of one value. Those of slices and gathers go into one buffer."""

from __future__ import annotations

from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.masks import Masked, Piece
from xpgrad.core.values import BOOL, Spec, Value, join, newest_trace, placement


class _Buffer:
    """A running total that is added to in place once it is an array made here."""

    __slots__ = ("owned", "value")

    def __init__(self, value: Value, *, owned: bool) -> None:
        self.value = value
        self.owned = owned

    def add(self, piece: Piece, extra: Value) -> None:
        operands = self.value, extra, *piece.indices
        if self.owned and newest_trace(operands) is None:
            backend = join(map(placement, operands), piece.add.name) or NUMPY
            operands = operands if backend is NUMPY else tuple(piece.add.place_scalars(backend, operands))
            backend.run(piece.add.in_place, backend, *operands, **piece.params)
        else:
            self.value, self.owned = piece.add(*operands, **piece.params), True


class Pieces:
    """A cotangent that pieces are being added to. `live` is None once every element is, or if nobody asks."""

    __slots__ = ("live", "total")

    def __init__(self, start: Any, spec: Spec, backend: Backend | None, keep_mask: bool) -> None:
        self.live = None
        if start is None:
            self.total = _Buffer(ops.zeros(*spec, backend), owned=True)
            if keep_mask:
                self.live = _Buffer(ops.zeros(spec.shape, BOOL, backend), owned=True)
        else:
            self.total = _Buffer(masks.dense(start), owned=False)
            if keep_mask and type(start) is Masked:
                self.live = _Buffer(masks.live_mask(start, start.value), owned=False)

    def add(self, piece: Piece) -> None:
        extra = masks.dense(piece.value)
        self.total.add(piece, extra)
        if self.live is not None:
            self.live.add(piece, masks.live_mask(piece.value, extra, placement(self.total.value)))

    def finished(self) -> Any:
        return self.total.value if self.live is None else Masked(self.total.value, self.live.value, True)
