"""Kernels in which no thread waits for another: maps, scatters and short reductions."""

from __future__ import annotations

from xpgrad.compiler.device.grid import GROUP, Axes, Grid, Launch, ceiling, power_of_two
from xpgrad.compiler.device.totals import Totals
from xpgrad.compiler.kernel import Index, Kernel

# Neighbouring threads take at least this many neighbouring elements, where there are as many.
_RUN = 16


def _width(count: int) -> int:
    """The widest row of threads that leaves few of them idle."""
    if count <= 32:
        return power_of_two(count, 32)
    return next((width for width in (GROUP, 128, 64) if ceiling(count, width) * width <= 1.1 * count), 32)


def independent(kernel: Kernel, guide: Index, inner: tuple[int, ...] = (), *, atomic: bool = False) -> Launch:
    """Each thread runs the axes `inner` in order, at one point of the others."""
    loops = Axes.of(kernel, [a for a in range(len(kernel.extents)) if a not in inner], guide).loops
    cut = next((cut for cut in reversed(range(len(loops))) if Axes(loops[cut:]).size >= _RUN), 0)
    rows, columns, within = Axes(loops[:cut]), Axes(loops[cut:]), Axes.of(kernel, inner, guide)
    width = _width(columns.size)
    height = power_of_two(rows.size, GROUP // width)
    grid = Grid(kernel, (width, height), [ceiling(rows.size, height), ceiling(columns.size, width)])
    b = grid.b
    with grid.places() as (down, across):
        row, column = down * height + b.thread(1), across * width + b.thread(0)
        with b.when(grid.below(row, rows.size, height), grid.below(column, columns.size, width)):
            point, totals = rows.point(row) | columns.point(column), Totals(grid, kernel)
            with b.loop(0, within.size) as position:
                totals.visit(point | within.point(position), atomic=atomic)
            totals.store(point)
    return grid.launch(", by atomic additions" if atomic else "")
