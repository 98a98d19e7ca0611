"""The summaries that the terminal, Markdown and HTML share."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from xpgrad.testing.matrix.results import PRECEDENCE, Column, Matrix, Row, worst
from xpgrad.testing.report import STATUSES


def printable(text: str, keep: str = "") -> str:
    """Control characters and lone surrogates as their escapes: XML forbids them, and terminals obey them."""
    return "".join(c if c.isprintable() or c in keep else repr(c)[1:-1] for c in text)


def count_table(matrix: Matrix) -> list[list[str]]:
    """A heading, and how many cells of each status each run has."""
    table = [["backend", *STATUSES]]
    for name, run in matrix.named_runs():
        counts = run.counts()
        table.append([name, *(["", "", "", "", "all"] if run.absent else [str(counts[s]) for s in STATUSES])])
    return table


def environments(matrix: Matrix) -> list[tuple[str, str]]:
    """What each run ran on, or why it did not."""
    return [
        (name, run.absent or "; ".join(f"{key} {fact}" for key, fact in run.environment.items()))
        for name, run in matrix.named_runs()
    ]


def column_names(columns: Sequence[Column], among: Collection[Column]) -> str:
    """Short for a set of columns. An engine's name alone means all its modes."""
    if len(columns) == len(among) > 1:
        return "all"
    partial = {column.engine for column in among if column not in columns}
    return ", ".join(dict.fromkeys(" ".join(c) if c.engine in partial else c.engine for c in columns))


def row_summary(row: Row) -> str:
    groups = [[column for column in row if row[column].status == status] for status in PRECEDENCE]
    parts = [(worst(map(row.__getitem__, group)).summary, group) for group in groups if group]
    if len(parts) == 1:
        return parts[0][0]
    return "; ".join(f"{summary}: {column_names(group, row)}" for summary, group in parts)


class Finding(NamedTuple):
    """The cells of one case that share a status and a reason."""

    case: str
    status: str
    places: str
    reason: str
    reproducer: str


def findings(matrix: Matrix, statuses: Collection[str]) -> list[Finding]:
    found = []
    named = matrix.named_runs()
    for case in matrix.cases:
        groups: dict[tuple[str, str], dict[str, list[Column]]] = {}
        scripts: dict[tuple[str, str], str] = {}
        rows = {name: run.rows.get(case, {}) for name, run in named}
        for name, row in rows.items():
            for column, cell in row.items():
                if cell.status in statuses:
                    key = cell.status, cell.reason
                    groups.setdefault(key, {}).setdefault(name, []).append(column)
                    scripts[key] = scripts.get(key) or cell.reproducer
        for key, places in groups.items():
            runs: dict[str, list[str]] = {}
            for name, columns in places.items():
                runs.setdefault(column_names(columns, rows[name]), []).append(name)
            text = "; ".join(f"{', '.join(names)} ({columns})" for columns, names in runs.items())
            found.append(Finding(case, key[0], text, key[1], scripts[key]))
    return sorted(found, key=lambda finding: PRECEDENCE.index(finding.status))
