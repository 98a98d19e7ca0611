"""Reductions. The order of each sum depends on shapes alone, so a result is the same on every call."""

from __future__ import annotations

import math

from xpgrad.compiler.device.grid import GROUP, Axes, Grid, Launch, ceiling, power_of_two
from xpgrad.compiler.device.ir import BYTE, Position
from xpgrad.compiler.device.loops import independent
from xpgrad.compiler.device.totals import Totals, in_two_passes
from xpgrad.compiler.kernel import Index, Kernel
from xpgrad.core.values import BOOL

_FEW_TERMS = 32
# With no float64 to total in, no thread adds more than this many terms in a row.
_LONGEST_RUN = 512
# Enough groups to fill a large GPU, and the fewest terms for a thread that are worth a second launch.
_ENOUGH_GROUPS, _WORTH_A_PASS = 512, 32
# How many threads' results one thread gathers between two barriers.
_FAN_IN = 16
# Of the 32 KiB or more that a group may share.
_MOST_SHARED_BYTES = 24 << 10


def _guide(kernel: Kernel) -> Index:
    """The index that meets most elements."""

    def met(index: Index) -> int:
        return math.prod(extent for extent, stride in zip(kernel.extents, index.strides) if stride)

    return max((access.index for access in kernel.accesses()), key=met)


def reduction(kernel: Kernel) -> list[Launch]:
    guide = _guide(kernel)
    kept = [axis for axis in range(len(kernel.extents)) if axis not in kernel.reduce]
    results, terms = (Axes.of(kernel, axes, guide).size for axes in (kept, kernel.reduce))
    along_rows = min(range(len(kernel.extents)), key=lambda a: abs(guide.strides[a]) or math.inf) not in kept
    if terms <= _FEW_TERMS or (not along_rows and terms <= _LONGEST_RUN and results >= GROUP * 128):
        return [independent(kernel, guide, kernel.reduce)]
    threads = GROUP
    while threads * sum(s.value.dtype.itemsize for s in kernel.statements if s.reduces) > _MOST_SHARED_BYTES:
        threads //= 2
    # Neighbouring threads read neighbouring elements, which belong to one result or to several.
    if along_rows:
        team = power_of_two(max(terms // 16, 16), threads)
        teams = power_of_two(results, threads // team)
    else:
        teams = power_of_two(results, 32)
        team = power_of_two(terms // 8, threads // teams)
    run = ceiling(terms, team)
    wanted = min(ceiling(_ENOUGH_GROUPS, ceiling(results, teams)), run // _WORTH_A_PASS)
    run = ceiling(run, max(wanted, ceiling(run, _LONGEST_RUN)))
    if (parts := ceiling(terms, run * team)) == 1:
        return [_by_teams(kernel, guide, along_rows, team, teams, run)]
    first, second = in_two_passes(kernel, parts)
    return [_by_teams(first, guide, along_rows, team, teams, run), *reduction(second)]


def _by_teams(kernel: Kernel, guide: Index, along_rows: bool, team: int, teams: int, run: int) -> Launch:
    """A group has `teams` teams of `team` threads. Each thread takes `run` terms of its team's result."""
    kept = [axis for axis in range(len(kernel.extents)) if axis not in kernel.reduce]
    results, terms = Axes.of(kernel, kept, guide), Axes.of(kernel, kernel.reduce, guide)
    parts = ceiling(terms.size, run * team)
    grid = Grid(kernel, (team, teams) if along_rows else (teams, team), [parts, ceiling(results.size, teams)])
    b = grid.b
    with grid.places() as (part, block):
        member, own = b.thread(int(not along_rows)), b.thread(int(along_rows))
        result, totals = block * teams + own, Totals(grid, kernel)
        exists, point = grid.below(result, results.size, teams), results.point(result)
        with b.when(exists), b.loop(0, run * team, team) as step:
            term = part * (run * team) + step + member
            with b.when(grid.below(term, terms.size, run * team)):
                totals.visit(point | terms.point(term))
        place = own * team + member if along_rows else member * teams + own
        _gather(grid, totals, member, team, place, 1 if along_rows else teams)
        with b.when(exists, b.op("eq", member, 0)):
            totals.store(point, part, parts)
    return grid.launch(f", in {parts} parts" if parts > 1 else "")


def _gather(grid: Grid, totals: Totals, member: Position, team: int, place: Position, apart: int) -> None:
    """Leave each team's results with its first member. Members are `apart` places from one another."""
    b = grid.b
    boards = [b.shared(BYTE if v.dtype == BOOL else v.dtype, math.prod(b.group)) for _, v in totals.running]
    while team > 1:
        with b.when(b.op("lt", member, team)):
            for board, (_, variable) in zip(boards, totals.running):
                b.store(board, place, b.convert(b.get(variable), board.dtype))
        b.barrier()
        fewer = max(team // _FAN_IN, 1)
        with b.when(b.op("lt", member, fewer)), b.loop(fewer, team, fewer) as other:
            for board, (statement, variable) in zip(boards, totals.running):
                totals.add(
                    statement, variable, b.convert(b.load(board, place + other * apart), variable.dtype)
                )
        b.barrier()
        team = fewer
