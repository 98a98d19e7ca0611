"""Convolutions, and products that no library takes, as a matrix product in tiles of shared memory.

Rows, columns and terms are each several loops, so no matrix of patches is ever built.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from xpgrad.compiler.device.grid import Axes, Grid, Launch, ceiling
from xpgrad.compiler.device.ir import Position, Reg
from xpgrad.compiler.device.reductions import reduction
from xpgrad.compiler.device.totals import in_two_passes
from xpgrad.compiler.kernel import Expr, Kernel

# A group is a square of threads with this side, and takes this many terms at a time.
_SIDE = 16
# With fewer rows or columns, or less work, too little is read twice to pay for the barriers.
_FEWEST_LINES, _LEAST_WORK = 8, 1 << 16
_ENOUGH_GROUPS, _SHORTEST_PART, _LONGEST_PART = 256, 256, 4096
_MOST_PARTIAL_RESULTS = 1 << 22


class _Factor:
    """One operand. `lines` are the result's rows or columns, along which only it varies."""

    def __init__(self, kernel: Kernel, load: Expr, other: Expr) -> None:
        own = [
            axis
            for axis, (mine, theirs) in enumerate(zip(load.index.strides, other.index.strides))
            if mine and not theirs and axis not in kernel.reduce
        ]
        self.load, self.axes = load, own
        self.lines = Axes.of(kernel, own, kernel.statements[0].index)
        self.per_thread = 4 if self.lines.size > 3 * _SIDE else 2 if self.lines.size > _SIDE else 1
        self.tile = self.per_thread * _SIDE
        # An odd pitch spreads the writes of neighbouring threads over the memory's banks.
        self.pitch = self.tile + 1

    def step_along(self, axes: Axes) -> float:
        return abs(self.load.index.strides[axes.loops[-1][0]]) or math.inf


def contraction(kernel: Kernel) -> list[Launch]:
    (statement,) = kernel.statements
    x, y = statement.value.args
    if any(load.op != "load" or load.index.gathers or load.buffer.on_host for load in (x, y)):
        return reduction(kernel)
    factors = [_Factor(kernel, x, y), _Factor(kernel, y, x)]
    is_thin = min(factor.lines.size for factor in factors) < _FEWEST_LINES
    if is_thin or math.prod(kernel.extents) < _LEAST_WORK or x.dtype.kind == "b":
        return reduction(kernel)
    # Neighbouring threads store neighbouring results.
    factors.sort(key=lambda factor: abs(statement.index.strides[factor.lines.loops[-1][0]]))
    terms, results = math.prod(kernel.extents[axis] for axis in kernel.reduce), statement.buffer.size
    groups = ceiling(results, factors[0].tile * factors[1].tile)
    wanted = max(min(_ENOUGH_GROUPS // groups, terms // _SHORTEST_PART), ceiling(terms, _LONGEST_PART))
    span = ceiling(terms, _SIDE * max(min(wanted, _MOST_PARTIAL_RESULTS // results), 1)) * _SIDE
    if (parts := ceiling(terms, span)) == 1:
        return [_tiled(kernel, factors, span)]
    first, second = in_two_passes(kernel, parts)
    return [_tiled(first, factors, span), *reduction(second)]


def _tiled(kernel: Kernel, factors: Sequence[_Factor], span: int) -> Launch:
    """Each group adds `span` terms to one tile. `factors` give its columns, then its rows."""
    (statement,), (across, down) = kernel.statements, factors
    rest = set(range(len(kernel.extents))) - {*kernel.reduce, *across.axes, *down.axes}
    stack = Axes.of(kernel, sorted(rest), statement.index)
    terms = Axes.of(kernel, kernel.reduce, max(factors, key=lambda f: f.load.buffer.size).load.index)
    parts, dtype = ceiling(terms.size, span), statement.value.dtype
    counts = [parts, stack.size, *(ceiling(factor.lines.size, factor.tile) for factor in (down, across))]
    grid = Grid(kernel, (_SIDE, _SIDE), counts)
    b, elements = grid.b, grid.elements
    with grid.places() as (part, layer, row_tile, column_tile):
        threads, starts = (b.thread(0), b.thread(1)), (column_tile * across.tile, row_tile * down.tile)
        base = stack.point(layer)
        stages = [
            _Stage(grid, factor, terms, threads, start, elements.distance(factor.load.index, base, {}))
            for factor, start in zip(factors, starts)
        ]
        cells = [(i, j) for j in range(down.per_thread) for i in range(across.per_thread)]
        sums = [b.variable(b.constant(0, dtype)) for _ in cells]
        with b.loop(0, span, _SIDE) as step:
            for stage in stages:
                stage.fill(part * span + step, span)
            b.barrier()
            with b.loop(0, _SIDE) as term:
                xs, ys = (stage.read(term, thread) for stage, thread in zip(stages, threads))
                for (i, j), total in zip(cells, sums):
                    if dtype.kind == "f":
                        b.set(total, b.call("fma", xs[i], ys[j], b.get(total)))
                    else:
                        b.set(total, b.op("add", b.op("mul", xs[i], ys[j]), b.get(total)))
            b.barrier()
        corner = elements.distance(statement.index, base, {}) + part * (statement.buffer.size // parts)
        columns, rows = (
            [
                (
                    grid.below(line := start + thread + k * _SIDE, f.lines.size, f.tile),
                    elements.distance(statement.index, f.lines.point(line), {}),
                )
                for k in range(f.per_thread)
            ]
            for f, start, thread in zip(factors, starts, threads)
        )
        for (i, j), total in zip(cells, sums):
            with b.when(columns[i][0], rows[j][0]):
                distance = corner + rows[j][1] + columns[i][1]
                elements.store(statement.buffer, statement.index, distance, (b.get(total),))
    return grid.launch(f", in tiles of {down.tile} x {across.tile}" + f" and {parts} parts" * (parts > 1))


class _Stage:
    """A factor's share of a tile, for some terms, in shared memory."""

    def __init__(
        self,
        grid: Grid,
        factor: _Factor,
        terms: Axes,
        threads: Sequence[Position],
        start: Position,
        base: Position,
    ) -> None:
        self.grid, self.factor, self.terms = grid, factor, terms
        b, lines = grid.b, factor.lines
        self.memory = b.shared(factor.load.dtype, _SIDE * factor.pitch)
        # Neighbouring threads fetch whichever of lines and terms are nearer in memory.
        self.line, self.term = threads[:: 1 if factor.step_along(lines) <= factor.step_along(terms) else -1]
        self.bases = []
        for k in range(factor.per_thread):
            line = start + self.line + k * _SIDE
            if (exists := grid.below(line, lines.size, factor.tile)) is not None:
                line = b.select(exists, line, 0)  # What it gives is never stored.
            self.bases.append(base + grid.elements.distance(factor.load.index, lines.point(line), {}))

    def fill(self, first: Position, span: int) -> None:
        b, elements, load = self.grid.b, self.grid.elements, self.factor.load
        term = first + self.term
        if (exists := self.grid.below(term, self.terms.size, span)) is not None:
            term = b.select(exists, term, 0)
        distance = elements.distance(load.index, self.terms.point(term), {})
        for k, base in enumerate(self.bases):
            (value,) = elements.load(load.buffer, load.index, base + distance)
            place = self.term * self.factor.pitch + self.line + k * _SIDE
            b.store(self.memory, place, value if exists is None else b.select(exists, value, 0))

    def read(self, term: Position, thread: Position) -> list[Reg]:
        start = term * self.factor.pitch + thread
        return [self.grid.b.load(self.memory, start + k * _SIDE) for k in range(self.factor.per_thread)]
