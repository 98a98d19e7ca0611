"""Laying a kernel's loops over groups of threads. Nothing here depends on a warp's width."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import NamedTuple

import numpy as np

from xpgrad.compiler.device.elements import STATUS, Argument, Elements, Point
from xpgrad.compiler.device.ir import Builder, Function, Position, Reg
from xpgrad.compiler.kernel import Buffer, Index, Kernel
from xpgrad.core.graph import Node

# Every device that CuPy or dpnp supports takes a group of this many.
GROUP = 256
# Past this, each group takes several places, so that no count of threads passes 31 bits.
_MOST_GROUPS = 1 << 22
# Positions may overshoot an array by a tile or a stride of the grid.
_MOST_FOR_32_BITS = 1 << 30


def ceiling(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(count: int, most: int) -> int:
    """The least that is not below `count`, or else `most`."""
    return min(1 << max(count - 1, 0).bit_length(), most)


class Axes:
    """Some of a kernel's loops, run as one. The last varies fastest."""

    def __init__(self, loops: Sequence[tuple[int, int]]) -> None:
        self.loops = list(loops)
        self.size = math.prod(extent for _, extent in loops)

    @classmethod
    def of(cls, kernel: Kernel, axes: Iterable[int], guide: Index) -> Axes:
        """In the order in which `guide` walks memory, and joined wherever every index allows it."""
        indices = [e.index for e in kernel.expressions if e.index] + [s.index for s in kernel.statements]
        loops: list[tuple[int, int]] = []
        for axis in sorted(axes, key=lambda axis: -(abs(guide.strides[axis]) or math.inf)):
            extent = kernel.extents[axis]
            if loops and all(i.strides[loops[-1][0]] == i.strides[axis] * extent for i in indices):
                extent *= loops.pop()[1]
            loops.append((axis, extent))
        return cls(loops)

    def point(self, position: Position) -> Point:
        point: Point = {}
        for axis, extent in self.loops[:0:-1]:
            point[axis], position = position % extent, position // extent
        return {axis: position for axis, _ in self.loops[:1]} | dict(reversed(point.items()))


class Launch(NamedTuple):
    """One function on `groups` groups."""

    function: Function
    groups: int
    arguments: list[Argument]
    description: str
    nodes: list[Node]

    def buffers(self) -> set[Buffer]:
        return {argument.buffer for argument in self.arguments}

    @property
    def checks(self) -> bool:
        return STATUS in self.buffers()


class Grid:
    """A function being written for groups of `shape` threads, one group for each place in `counts`."""

    def __init__(self, kernel: Kernel, shape: tuple[int, int], counts: Sequence[int]) -> None:
        largest = max(math.prod(kernel.extents), *(buffer.size for buffer in kernel.buffers()))
        # An index is an offset and a sum of terms, and a complex number takes two places.
        self.b = Builder(np.dtype("int32" if 2 * largest < _MOST_FOR_32_BITS else "int64"), shape)
        self.elements = Elements(self.b)
        self._kernel, self._places = kernel, Axes(list(enumerate(counts)))

    @contextmanager
    def places(self) -> Iterator[list[Position]]:
        """A block that runs once for each place, with its coordinates."""
        b, count = self.b, self._places.size
        first: Position = b.group_number() if count > 1 else 0
        with b.loop(first, count, _MOST_GROUPS) if count > _MOST_GROUPS else nullcontext(first) as number:
            point = self._places.point(number)
            yield [point[axis] if extent > 1 else 0 for axis, extent in self._places.loops]

    def below(self, position: Position, size: int, step: int) -> Reg | None:
        """Whether a position is in range, where `size` is covered in whole steps. None if all are."""
        return None if size % step == 0 else self.b.op("lt", position, size)

    def launch(self, how: str = "") -> Launch:
        groups, kernel = min(self._places.size, _MOST_GROUPS), self._kernel
        return Launch(self.b.finish(), groups, self.elements.arguments, kernel.describe() + how, kernel.nodes)
