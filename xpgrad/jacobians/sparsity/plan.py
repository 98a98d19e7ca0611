"""A coloured pattern, cut into blocks: which directions to take, and where each entry is in their results."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.values import Shape, Value
from xpgrad.jacobians.sparsity.colouring import Colouring, colour, count_of
from xpgrad.jacobians.sparsity.matrices import BlockPattern
from xpgrad.jacobians.sparsity.patterns import offsets_of
from xpgrad.jacobians.sparsity.sets import Ints
from xpgrad.sparse.pattern import Pattern, placed


class Indices:
    """Host integers, sent to each device once."""

    def __init__(self, host: Ints) -> None:
        self.host = host
        self._placed: dict[Backend, Value] = {}

    def on(self, backend: Backend | None) -> Value:
        backend = backend or NUMPY
        if backend not in self._placed:
            self._placed[backend] = placed(self.host, backend)
        return self._placed[backend]


class Seeds(NamedTuple):
    """The colours of one mode, with the shapes of its arrays. An array that has none is None."""

    passes: int
    colours: list[Indices | None]


class Source(NamedTuple):
    """Entries that are at `positions` in one flattened result of a mode's stacked passes."""

    reverse: bool
    result: int
    positions: Indices


class Block(NamedTuple):
    """`order` sorts the entries of several `sources`, laid end to end."""

    pattern: BlockPattern
    sources: list[Source]
    order: Indices | None


class Plan(NamedTuple):
    forward: Seeds
    reverse: Seeds
    blocks: list[list[Block]]
    uses_symmetry: bool

    @property
    def passes(self) -> int:
        return self.forward.passes + self.reverse.passes


def _seeds(colours: Ints, shapes: tuple[Shape, ...]) -> Seeds:
    parts = np.split(colours, offsets_of(shapes)[1:-1])
    return Seeds(
        count_of(colours),
        [Indices(part.reshape(shape)) if count_of(part) else None for part, shape in zip(parts, shapes)],
    )


def _block(
    pattern: Pattern, colouring: Colouring, chosen: Ints, spans: tuple[range, range], place: Shape
) -> Block:
    whole = pattern.rows[chosen], pattern.cols[chosen]
    own = [indices - span.start for indices, span in zip(whole, spans)]
    sources, order = [], []
    for reverse, mirrored in itertools.product((False, True), repeat=2):
        mine = np.flatnonzero(
            (colouring.in_reverse[chosen] == reverse) & (colouring.mirrored[chosen] == mirrored)
        )
        if len(mine):
            # The axis of the block that the results lie along. The other has the colours.
            axis, colours = int(reverse != mirrored), colouring.of_rows if reverse else colouring.of_columns
            positions = colours[whole[1 - axis][mine]] * len(spans[axis]) + own[axis][mine]
            sources.append(Source(reverse, place[axis], Indices(positions)))
            order.append(mine)
    sorting = Indices(np.argsort(np.concatenate(order))) if len(order) > 1 else None
    return Block(BlockPattern((len(spans[0]), len(spans[1])), *own, is_sorted=True), sources, sorting)


@functools.lru_cache(maxsize=8)
def plan_for(
    pattern: Pattern,
    outputs: tuple[Shape, ...],
    primals: tuple[Shape, ...],
    *,
    forward: bool,
    reverse: bool,
    symmetric: bool,
) -> Plan:
    colouring = colour(pattern, forward=forward, reverse=reverse, symmetric=symmetric)
    tops, lefts = offsets_of(outputs), offsets_of(primals)
    blocks = []
    for i, (top, bottom) in enumerate(itertools.pairwise(tops)):
        band = np.arange(*np.searchsorted(pattern.rows, [top, bottom]))
        cols = pattern.cols[band]
        blocks.append(
            [
                _block(
                    pattern,
                    colouring,
                    band[(cols >= left) & (cols < right)],
                    (range(top, bottom), range(left, right)),
                    (i, j),
                )
                for j, (left, right) in enumerate(itertools.pairwise(lefts))
            ]
        )
    seeds = _seeds(colouring.of_columns, primals), _seeds(colouring.of_rows, outputs)
    return Plan(*seeds, blocks, bool(colouring.mirrored.any()))
