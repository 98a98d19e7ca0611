"""A matrix as GitHub-flavoured Markdown."""

from __future__ import annotations

import re
from collections.abc import Sequence

from xpgrad.testing.matrix import wording
from xpgrad.testing.matrix.results import PRECEDENCE, Matrix
from xpgrad.testing.report import NOT_RUN, PASSED

# An underscore inside a word starts no emphasis, and most names have one.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def _text(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", wording.printable(text)).translate(_ENTITIES)


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_text, row))} |" for row in rows]
    return "\n".join([lines[0], "|" + "---|" * len(rows[0]), *lines[1:]])


def _reasons(matrix: Matrix, status: str) -> list[str]:
    cases: dict[tuple[str, str], list[str]] = {}
    for finding in wording.findings(matrix, [status]):
        cases.setdefault((finding.places, finding.reason), []).append(finding.case)
    rows = [[", ".join(names), *key] for key, names in cases.items()]
    return [f"## {status.capitalize()}", _table([["cases", "where", "why"], *rows])] if rows else []


def render(matrix: Matrix) -> str:
    ran = [(name, run) for name, run in matrix.named_runs() if not run.absent]
    rows = [
        [case, *(wording.row_summary(run.rows.get(case, {})) or NOT_RUN for _, run in ran)]
        for case in matrix.cases
    ]
    columns = dict.fromkeys(str(column) for _, run in ran for column in run.columns)
    parts = [
        f"# Compatibility of {_text(matrix.title)}",
        _table(wording.count_table(matrix)),
        _table([("backend", "environment"), *wording.environments(matrix)]),
        *(part for status in PRECEDENCE if status != PASSED for part in _reasons(matrix, status)),
        "## Cases",
        f"Each entry covers: {_text(', '.join(columns))}. The number is the largest relative error.",
        _table([["case", *(name for name, _ in ran)], *rows]),
    ]
    return "\n\n".join(parts) + "\n"
