"""A matrix as JSON, with one case to a line so that changes read well in a diff."""

from __future__ import annotations

import json
import sys
from typing import Any, TypeVar

from xpgrad.testing.matrix.results import Cell, Column, Matrix, Run
from xpgrad.testing.report import STATUSES

FORMAT, VERSION = "xpgrad-matrix", 1

T = TypeVar("T")
_KINDS: dict[type, str] = {dict: "an object", list: "a list", str: "a string"}


class FormatError(Exception):
    """The message completes a sentence that starts with the file's name."""


def _dump(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _entry(cell: Cell | None) -> list[Any] | None:
    if cell is None:
        return None
    error = None if cell.error is None else float(f"{cell.error:.0e}") or 0
    return [cell.status, error, cell.reason, cell.reproducer][
        : 4 if cell.reproducer else 2 + bool(cell.reason)
    ]


def _run_text(run: Run) -> str:
    columns = run.columns
    head = {"backend": run.backend, "label": run.label, "environment": run.environment}
    fields = {**head, **({"absent": run.absent} if run.absent else {}), "columns": columns}
    rows = [
        f"\n{_dump(case)}:{_dump([_entry(row.get(c)) for c in columns])}" for case, row in run.rows.items()
    ]
    return f'{_dump(fields)[:-1]},"cases":{{{",".join(rows)}\n}}}}'


def render(matrix: Matrix) -> str:
    head = _dump({"format": FORMAT, "version": VERSION, "title": matrix.title})[:-1]
    return head + ',"runs":[\n' + ",\n".join(map(_run_text, matrix.runs)) + "\n]}\n"


def _damaged(problem: str) -> FormatError:
    return FormatError(f"is damaged: {problem}. Restore it, or generate it again")


def _expect(kind: type[T], value: object, what: str) -> T:
    if not isinstance(value, kind):
        raise _damaged(f"{what} {'is missing' if value is None else f'must be {_KINDS[kind]}'}")
    return value


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise _damaged(f"the key {key!r} appears twice in one object")
        found[key] = value
    return found


def _cell(entry: object, what: str) -> Cell:
    parts = _expect(list, entry, what)
    if not 1 <= len(parts) <= len(Cell._fields):
        raise _damaged(f"{what} must be [status, error, reason, reproducer]")
    cell = Cell(*parts)
    if cell.status not in STATUSES:
        raise _damaged(f"{what} has the status {cell.status!r}, not one of {', '.join(STATUSES)}")
    if cell.error is not None and not (
        type(cell.error) in (int, float) and 0 <= cell.error <= sys.float_info.max
    ):
        raise _damaged(f"{what} has the error {cell.error!r}, not a number of 0 or more")
    _expect(str, cell.reason, f"the reason in {what}")
    _expect(str, cell.reproducer, f"the reproducer in {what}")
    return cell


def _columns(entries: object, where: str) -> list[Column]:
    columns = []
    for pair in _expect(list, entries, f"'columns' of {where}"):
        if not (isinstance(pair, list) and [type(part) for part in pair] == [str, str]):
            raise _damaged(f"a column of {where} must be [engine, mode]")
        columns.append(Column(*pair))
    if len(set(columns)) < len(columns):
        raise _damaged(f"{where} has the same column twice")
    return columns


def _run(entry: object, where: str) -> Run:
    fields = _expect(dict, entry, where)
    backend, label = (_expect(str, fields.get(key), f"{key!r} of {where}") for key in ("backend", "label"))
    environment = _expect(dict, fields.get("environment"), f"'environment' of {where}")
    for key, fact in environment.items():
        _expect(str, fact, f"{key!r} in the environment of {where}")
    run = Run(
        backend, label, environment, absent=_expect(str, fields.get("absent", ""), f"'absent' of {where}")
    )
    columns = _columns(fields.get("columns"), where)
    for case, cells in _expect(dict, fields.get("cases"), f"'cases' of {where}").items():
        place = f"case {case!r} of {where}"
        if len(_expect(list, cells, place)) != len(columns):
            raise _damaged(f"{place} has {len(cells)} cells for {len(columns)} columns")
        run.rows[case] = {
            c: _cell(cell, f"a cell of {place}") for c, cell in zip(columns, cells) if cell is not None
        }
    if run.absent and run.rows:
        raise _damaged(f"{where} is marked absent, but has cases")
    return run


def parse(content: bytes) -> Matrix:
    """Takes UTF-8, -16 or -32, with or without a byte-order mark. Raises `FormatError`."""
    remedy = "Give a file that `xpgrad matrix -o FILE.json` or `pytest --xpgrad-check` wrote"
    try:
        data = json.loads(content, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        if not content.strip():
            raise FormatError(f"is empty. {remedy}") from None
        if b"\n<<<<<<< " in b"\n" + content:
            raise _damaged("it holds the markers of a merge conflict") from None
        if FORMAT.encode() in content:
            raise _damaged(f"its JSON is cut short or malformed ({error})") from None
        raise FormatError(f"is not JSON ({error}). {remedy}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise FormatError(f"is JSON, but not an xpgrad matrix. {remedy}")
    version = data.get("version")
    if type(version) not in (int, float) or not version >= VERSION:  # type: ignore[operator]
        raise _damaged(f"its format version is {version!r}")
    if version != VERSION:
        raise FormatError(f"has format version {version}, and this xpgrad reads {VERSION}. Upgrade xpgrad")
    runs = _expect(list, data.get("runs"), "'runs'")
    title = _expect(str, data.get("title"), "'title'")
    return Matrix(title, [_run(run, f"run {number}") for number, run in enumerate(runs, 1)])
