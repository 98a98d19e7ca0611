"""What a matrix holds, and how the matrices of several machines become one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from xpgrad.testing.report import COMPILED_ONLY, EAGER, FAILED, NOT_RUN, PASSED, UNSUPPORTED

# When one cell has several results, the first of these among them stands, so that none hides a fault.
PRECEDENCE = (FAILED, UNSUPPORTED, PASSED, COMPILED_ONLY, NOT_RUN)


class Column(NamedTuple):
    engine: str
    mode: str

    def __str__(self) -> str:
        return self.engine if self.mode == EAGER else f"{self.engine} {self.mode}"


class Cell(NamedTuple):
    """`error` is relative to the largest value or derivative. `reproducer` is a script."""

    status: str
    error: float | None = None
    reason: str = ""
    reproducer: str = ""

    @property
    def summary(self) -> str:
        return self.status if self.error is None else f"{self.status} ({short_number(self.error)})"


Row = dict[Column, Cell]


def short_number(error: float) -> str:
    return f"{error:.0e}".replace("e-0", "e-").replace("e+0", "e+") if error else "0"


def worst(cells: Iterable[Cell]) -> Cell:
    return min(cells, key=lambda cell: (PRECEDENCE.index(cell.status), -(cell.error or 0)))


@dataclass
class Run:
    """One backend on one machine. `absent` says why it has no rows."""

    backend: str
    label: str
    environment: dict[str, str]
    rows: dict[str, Row] = field(default_factory=dict)
    absent: str = ""

    @property
    def columns(self) -> list[Column]:
        return list(dict.fromkeys(column for row in self.rows.values() for column in row))

    def cells(self) -> Iterator[tuple[str, Column, Cell]]:
        return ((case, column, cell) for case, row in self.rows.items() for column, cell in row.items())

    def counts(self) -> Counter[str]:
        return Counter(cell.status for _, _, cell in self.cells())


@dataclass
class Matrix:
    title: str
    runs: list[Run]

    @property
    def cases(self) -> list[str]:
        return list(dict.fromkeys(case for run in self.runs for case in run.rows))

    def counts(self) -> Counter[str]:
        return sum((run.counts() for run in self.runs), Counter())

    def named_runs(self) -> list[tuple[str, Run]]:
        """Each run under a name of its own: the backend's, with the machine's if there are several."""
        several = len({run.label for run in self.runs}) > 1
        seen: Counter[str] = Counter()
        named = []
        for run in self.runs:
            name = f"{run.backend} on {run.label}" if several else run.backend
            seen[name] += 1
            named.append((name if seen[name] == 1 else f"{name} #{seen[name]}", run))
        return named


def merge(matrices: Sequence[Matrix]) -> Matrix:
    """Every run, side by side. Runs that differ in nothing but their cells are joined."""
    runs: dict[object, Run] = {}
    for run in (run for matrix in matrices for run in matrix.runs):
        key = run.backend, run.label, frozenset(run.environment.items()), run.absent
        joined = runs.setdefault(key, replace(run, rows={}))
        for case, column, cell in run.cells():
            row = joined.rows.setdefault(case, {})
            row[column] = worst([row.get(column, cell), cell])
    shown = {run.backend for run in runs.values() if not run.absent}
    kept = []
    for run in runs.values():
        # That a machine lacks a backend is worth saying once, and only if no other has it.
        if not run.absent or run.backend not in shown:
            kept.append(run)
            shown.add(run.backend)
    return Matrix(", ".join(dict.fromkeys(matrix.title for matrix in matrices)), kept)
