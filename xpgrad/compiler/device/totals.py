"""The running results of a kernel's reductions, and the second pass of those that groups share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.compiler.device import element_ops
from xpgrad.compiler.device.elements import Point
from xpgrad.compiler.device.grid import Grid
from xpgrad.compiler.device.ir import Position, Reg
from xpgrad.compiler.kernel import Buffer, Expressions, Index, Kernel, Statement


def _identity(combine: str | None, dtype: DType) -> Any:
    if combine in ("add", "multiply"):
        return combine == "multiply"
    if dtype.kind == "b":
        return combine == "minimum"
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return high if combine == "minimum" else low


class Totals:
    """A variable for each statement that reduces."""

    def __init__(self, grid: Grid, kernel: Kernel) -> None:
        self._b, self._elements, self._statements = grid.b, grid.elements, kernel.statements
        self.running = [
            (s, grid.b.variable(grid.b.constant(_identity(s.combine, s.value.dtype), s.value.dtype)))
            for s in kernel.statements
            if s.reduces
        ]

    def add(self, statement: Statement, variable: Reg, term: Reg) -> None:
        b = self._b
        b.set(variable, element_ops.apply(b, str(statement.combine), [b.get(variable), term], term.dtype))

    def visit(self, point: Point, *, atomic: bool = False) -> None:
        """Everything that the kernel does at one point."""
        known = self._elements.evaluate(self._statements, point)
        for statement, variable in self.running:
            self.add(statement, variable, known[statement.value][0])
        for statement in self._statements:
            if not statement.reduces:
                self._elements.perform(statement, point, known, atomic=atomic)

    def store(self, point: Point, part: Position = 0, parts: int = 1) -> None:
        for s, variable in self.running:
            distance = self._elements.distance(s.index, point, {}) + part * (s.buffer.size // parts)
            self._elements.store(s.buffer, s.index, distance, (self._b.get(variable),))


def in_two_passes(kernel: Kernel, parts: int) -> tuple[Kernel, Kernel]:
    """The kernel with room for `parts` results of each reduction, end to end; and one that merges them."""
    kept = [axis for axis in range(len(kernel.extents)) if axis not in kernel.reduce]
    first, second, expressions = [], [], Expressions()
    for s in kernel.statements:
        if s.reduces:
            room = Buffer(parts * s.buffer.size, s.buffer.dtype)
            strides = [s.index.strides[axis] for axis in kept]
            part = expressions.load(room, Index(s.index.offset, (*strides, s.buffer.size)))
            second.append(
                s._replace(index=Index(s.index.offset, (*strides, 0)), value=part, nodes=s.nodes[-1:])
            )
            s = s._replace(buffer=room)
        first.append(s)
    extents = (*(kernel.extents[axis] for axis in kept), parts)
    return Kernel(kernel.extents, first, kernel.reduce), Kernel(extents, second, (len(kept),))
