"""A matrix as one HTML page that needs no other file. Without scripts it lacks only its filters."""

from __future__ import annotations

import html
import itertools
from collections.abc import Iterable, Sequence
from importlib import resources
from string import Template

from xpgrad.testing.matrix import wording
from xpgrad.testing.matrix.results import Cell, Column, Matrix, Run, short_number
from xpgrad.testing.report import COMPILED_ONLY, FAILED, NOT_RUN, PASSED, STATUSES, UNSUPPORTED

_MARKS = {PASSED: "✓", FAILED: "✗", UNSUPPORTED: "⊘", COMPILED_ONLY: "◐", NOT_RUN: "·"}
_NOT_IN_RUN = Cell(NOT_RUN, reason="This run did not include it.")


def _text(text: str) -> str:
    return html.escape(wording.printable(text, keep="\n"))


def _style(status: str) -> str:
    return status.split()[0]


def _options(values: Iterable[str]) -> str:
    return "".join(
        f'<option value="{_text(value)}">{_text(value)}</option>' for value in dict.fromkeys(values)
    )


def _cell(cell: Cell) -> str:
    shown = _MARKS[cell.status] if cell.status != PASSED or cell.error is None else short_number(cell.error)
    title = f"{cell.summary}: {cell.reason}" if cell.reason else cell.summary
    script = f' data-script="{_text(cell.reproducer)}"' if cell.reproducer else ""
    return f'<td class="{_style(cell.status)}" title="{_text(title)}"{script}>{shown}</td>'


def _heading(columns: Sequence[tuple[str, Run, Column]]) -> str:
    """Three rows. A heading spans `data-count` columns from `data-first`; the script narrows it."""
    rows = []
    for depth in (1, 2, 3):
        cells, first = [], 0
        for key, group in itertools.groupby(columns, lambda c: (c[0], *c[2])[:depth]):  # noqa: B023
            count = len(list(group))
            facts = "".join(
                f' data-{name}="{_text(part)}"' for name, part in zip(("run", "engine", "mode"), key)
            )
            span = f'colspan="{count}" data-first="{first}" data-count="{count}"'
            cells.append(f'<th scope="col" {span}{facts}>{_text(key[-1])}</th>')
            first += count
        corner = '<th scope="col" rowspan="3" class="case">case</th>' if depth == 1 else ""
        rows.append(f"<tr>{corner}{''.join(cells)}</tr>")
    return "\n".join(rows)


def _summary(matrix: Matrix) -> str:
    heading, *rows = wording.count_table(matrix)
    lines = ["<tr>" + "".join(f'<th scope="col">{name}</th>' for name in [*heading, "environment"]) + "</tr>"]
    for (name, *counts), (_, facts) in zip(rows, wording.environments(matrix)):
        styles = [_style(status) if count not in ("", "0") else "" for status, count in zip(STATUSES, counts)]
        cells = "".join(f'<td class="{style}">{count}</td>' for style, count in zip(styles, counts))
        lines.append(
            f'<tr><th scope="row">{_text(name)}</th>{cells}<td class="facts">{_text(facts)}</td></tr>'
        )
    return "\n".join(lines)


def _findings(matrix: Matrix) -> str:
    found = wording.findings(matrix, [FAILED, UNSUPPORTED])
    items = "\n".join(
        f'<li><span class="{_style(f.status)}">{f.status}</span> <b>{_text(f.case)}</b> on {_text(f.places)}'
        f"<br>{_text(f.reason)}</li>"
        for f in found
    )
    title = f"Why cells failed or are unsupported ({len(found)})"
    return f"<details><summary>{title}</summary><ul>{items}</ul></details>" if found else ""


def render(matrix: Matrix) -> str:
    columns = [(name, run, column) for name, run in matrix.named_runs() for column in run.columns]
    rows = [
        f'<tr><th scope="row" class="case">{_text(case)}</th>'
        + "".join(_cell(run.rows.get(case, {}).get(column, _NOT_IN_RUN)) for _, run, column in columns)
        + "</tr>"
        for case in matrix.cases
    ]
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return Template(template).substitute(
        title=_text(matrix.title),
        summary=_summary(matrix),
        findings=_findings(matrix),
        legend=" ".join(
            f'<span class="{_style(s)}">{"1e-9" if s == PASSED else _MARKS[s]} {s}</span>' for s in STATUSES
        ),
        statuses="".join(f'<option value="{_style(status)}">{status}</option>' for status in STATUSES),
        runs=_options(name for name, _, _ in columns),
        engines=_options(column.engine for _, _, column in columns),
        modes=_options(column.mode for _, _, column in columns),
        heading=_heading(columns),
        rows="\n".join(rows),
    )
