"""Whether a matrix is acceptable, by itself or against a baseline."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from xpgrad.testing.matrix import terminal
from xpgrad.testing.matrix.results import Cell, Column, Matrix, worst
from xpgrad.testing.matrix.selection import Selection
from xpgrad.testing.report import COMPILED_ONLY, FAILED, NOT_RUN, PASSED, UNSUPPORTED

# A cell regresses when it moves down this list. One that the baseline lacks counts as not run.
_BEST_FIRST = (PASSED, COMPILED_ONLY, NOT_RUN, UNSUPPORTED, FAILED)

_Cells = dict[tuple[str, Column], Cell]


class Verdict(NamedTuple):
    passed: bool
    lines: list[str]


def _rank(cell: Cell) -> int:
    return _BEST_FIRST.index(cell.status)


def _expected(baseline: Matrix, backend: str, label: str, selection: Selection) -> _Cells:
    """The baseline's cells from this machine, or else the best that any machine had."""
    runs = [run for run in baseline.runs if run.backend == backend and not run.absent]
    cells: _Cells = {}
    for run in [run for run in runs if run.label == label] or runs:
        for case, column, cell in run.cells():
            if selection.has_case(case) and selection.has_column(column):
                cells[case, column] = min(cells.get((case, column), cell), cell, key=_rank)
    return cells


def _found(matrix: Matrix) -> dict[tuple[str, str], _Cells]:
    """The cells of each backend and machine."""
    found: dict[tuple[str, str], _Cells] = {}
    for run in matrix.runs:
        for case, column, cell in run.cells():
            cells = found.setdefault((run.backend, run.label), {})
            cells[case, column] = worst([cells.get((case, column), cell), cell])
    return found


def _changes(name: str, before: _Cells, now: _Cells) -> Iterator[tuple[bool, str]]:
    """Whether each change is for the worse, and a line about it."""
    for (case, column), cell in {**before, **now}.items():
        old = before.get((case, column))
        if (case, column) not in now:
            cell = Cell(NOT_RUN, reason="it is not in this run")
        step = _rank(cell) - _rank(old or Cell(NOT_RUN))
        # No longer running a cell that failed is no progress.
        if step > 0 or (step < 0 and cell.status != NOT_RUN):
            was = f"was {old.status}" if old else "is new"
            yield step > 0, f"{case} on {name} ({column}) {was}, now {cell.status}: {cell.reason}"


def _lost_backends(matrix: Matrix, baseline: Matrix, selection: Selection) -> Iterator[str]:
    ran = {run.backend for run in matrix.runs if run.rows}
    reasons = {run.backend: run.absent for run in matrix.runs}
    for backend in dict.fromkeys(run.backend for run in baseline.runs if run.counts()[PASSED]):
        if selection.has_backend(backend) and backend not in ran:
            reason = reasons.get(backend) or "It is not in this run."
            yield f"{backend} did not run. {reason} To leave it out, name the backends that you want."


def judge(matrix: Matrix, baseline: Matrix | None, selection: Selection) -> Verdict:
    counts = matrix.counts()
    if baseline is None:
        if counts[FAILED]:
            return Verdict(False, [f"Failed cells: {counts[FAILED]}."])
        return Verdict(bool(counts[PASSED]), [] if counts[PASSED] else ["Nothing could be compared."])
    regressions = list(_lost_backends(matrix, baseline, selection))
    improved = shared = 0
    several = len({run.label for run in matrix.runs}) > 1
    for (backend, label), now in _found(matrix).items():
        before = _expected(baseline, backend, label, selection)
        shared += len(before.keys() & now.keys())
        for is_worse, line in _changes(f"{backend} on {label}" if several else backend, before, now):
            regressions += [line] * is_worse
            improved += not is_worse
    lines = terminal.shortened([f"regression: {line}" for line in regressions])
    lines.append(
        f"Against the baseline: {shared} cells compared, {len(regressions)} regressed, {improved} improved."
    )
    if not shared:
        lines.append(f"The baseline, of {baseline.title!r}, has no cell in common with this run.")
    elif not counts[PASSED]:
        lines.append("Nothing could be compared.")
    return Verdict(bool(shared and counts[PASSED]) and not regressions, lines)
