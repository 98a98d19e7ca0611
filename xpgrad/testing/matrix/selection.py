"""Which cells a run was asked for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from xpgrad.errors import ArgumentValueError
from xpgrad.testing.matrix.results import Column, Matrix
from xpgrad.testing.report import COMPILED, MODES, VALUES

DEFAULT_ENGINES = (VALUES, "tape", "forward", "finite_diff")


def split_names(texts: list[str] | None) -> tuple[str, ...]:
    """The names in an option that may be repeated, and may hold several with commas."""
    names = (name.strip().lower() for text in texts or () for name in text.split(","))
    return tuple(dict.fromkeys(filter(None, names)))


@dataclass(frozen=True)
class Selection:
    """An empty field leaves nothing out."""

    backends: tuple[str, ...] = ()
    engines: tuple[str, ...] = ()
    modes: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for mode in set(self.modes) - set(MODES):
            raise ArgumentValueError(f"Unknown mode {mode!r}. Use {' or '.join(MODES)}.")

    @property
    def columns(self) -> list[Column]:
        """The columns to run. Finite differences only call the function, so they have no compiled form."""
        modes = [mode for mode in MODES if mode in (self.modes or MODES)]
        columns = [Column(engine, mode) for engine in self.engines or DEFAULT_ENGINES for mode in modes]
        return [column for column in columns if column != ("finite_diff", COMPILED)]

    def has_case(self, name: str) -> bool:
        return not self.patterns or any(name == p or fnmatchcase(name, p) for p in self.patterns)

    def has_backend(self, name: str) -> bool:
        return not self.backends or name in self.backends

    def has_column(self, column: Column) -> bool:
        return column.engine in (self.engines or column[:1]) and column.mode in (self.modes or MODES)

    def part_of(self, matrix: Matrix) -> Matrix:
        runs = []
        for run in (run for run in matrix.runs if self.has_backend(run.backend)):
            runs.append(replace(run, rows={}))
            for case, column, cell in run.cells():
                if self.has_case(case) and self.has_column(column):
                    runs[-1].rows.setdefault(case, {})[column] = cell
        return Matrix(matrix.title, runs)
