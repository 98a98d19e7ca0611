"""A matrix as plain text."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from xpgrad.testing.matrix import wording
from xpgrad.testing.matrix.results import Matrix
from xpgrad.testing.matrix.wording import printable
from xpgrad.testing.report import FAILED, NOT_RUN, STATUSES, UNSUPPORTED

_MOST_LINES = 20


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return ["  ".join(text.ljust(width) for text, width in zip(row, widths)).rstrip() for row in rows]


def shortened(lines: Sequence[str]) -> list[str]:
    more = [f"... and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
    return [*map(printable, lines[:_MOST_LINES]), *more]


def _absences(matrix: Matrix) -> list[str]:
    return [printable(f"{NOT_RUN}: {name}: {run.absent}") for name, run in matrix.named_runs() if run.absent]


def overview(matrix: Matrix) -> list[str]:
    """The counts, and the first failures."""
    failures = [f"{f.status}: {f.case} on {f.places}: {f.reason}" for f in wording.findings(matrix, [FAILED])]
    return [*_table(wording.count_table(matrix)), *_absences(matrix), *shortened(failures)]


def in_full(matrix: Matrix, case: str) -> list[str]:
    """Every cell of one case, with every reason, and a reproducer."""
    columns = [column for run in matrix.runs for column in run.columns]
    engines, modes = (
        list(dict.fromkeys(part)) for part in ([c.engine for c in columns], [c.mode for c in columns])
    )
    table = [["backend", "mode", *engines]]
    for name, run in matrix.named_runs():
        for mode in modes if case in run.rows else ():
            cells = {column.engine: cell for column, cell in run.rows[case].items() if column.mode == mode}
            table.append(
                [name, mode, *(cells[engine].summary if engine in cells else "" for engine in engines)]
            )
    found = [finding for finding in wording.findings(matrix, STATUSES) if finding.reason]
    lines = [
        printable(case),
        *_table(table),
        *(printable(f"{f.status}: {f.places}: {f.reason}") for f in found),
    ]
    lines += _absences(matrix)
    for script in [f.reproducer for f in found if f.reproducer and f.status in (FAILED, UNSUPPORTED)][:1]:
        lines += ["To reproduce:", textwrap.indent(printable(script, keep="\n"), "    ")]
    return lines
