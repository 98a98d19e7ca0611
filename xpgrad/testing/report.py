"""What a gradient check found, as text, HTML and JSON."""

from __future__ import annotations

import dataclasses
import html
import json
import math
import textwrap
from dataclasses import dataclass
from typing import Any

from xpgrad.errors import ArgumentValueError, XpgradError

PASSED, FAILED, UNSUPPORTED, COMPILED_ONLY, NOT_RUN = STATUSES = (
    "passed",
    "failed",
    "unsupported",
    "compiled only",
    "not run",
)
EAGER, COMPILED = MODES = "eager", "compiled"
# In place of an engine's name, where values alone were compared.
VALUES = "values"

_COLOURS = {PASSED: "#1a7f37", FAILED: "#cf222e"}


@dataclass(frozen=True)
class Culprit:
    """The first op that goes wrong when the function is replayed op by op.

    `where` is the user's file and line, `part` says what is wrong ("value", "derivative" and so on),
    `element` describes the worst element, and `reproducer` is a script that shows the fault on that op alone.
    """

    op: str
    where: str
    part: str
    element: str
    reproducer: str = ""

    def __str__(self) -> str:
        place = f" at {self.where}" if self.where else ""
        return f"The {self.part} of {self.op}{place} is the first to go wrong: {self.element}"


@dataclass(frozen=True)
class Outcome:
    """One backend, engine and mode ("eager" or "compiled").

    `status` is "passed", "failed", "unsupported", "compiled only" or "not run". `error` is the largest
    difference from the reference, relative to the largest value or derivative of its order. A report
    passes only if its `required` outcomes do: those that were asked for by name.
    """

    backend: str
    engine: str
    mode: str
    status: str
    error: float | None = None
    reason: str = ""
    culprit: Culprit | None = None
    required: bool = False

    def __post_init__(self) -> None:
        if self.status not in STATUSES:
            raise ArgumentValueError(f"A status is one of {', '.join(STATUSES)}; not {self.status!r}.")
        if self.error is not None:  # JSON has no NaN.
            object.__setattr__(self, "error", float(self.error) if math.isfinite(self.error) else None)

    @property
    def _summary(self) -> str:
        return self.status if self.error is None else f"{self.status} ({self.error:.0e})"


def _one_line(text: str) -> str:
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@dataclass(frozen=True, repr=False)
class Report:
    """An outcome for each backend, engine and mode. `str` gives a table, as does a notebook."""

    outcomes: tuple[Outcome, ...]
    name: str = ""

    @property
    def passed(self) -> bool:
        """Whether something was compared, nothing failed, and all that was required passed."""
        statuses = {outcome.status for outcome in self.outcomes}
        is_complete = all(outcome.status == PASSED for outcome in self.outcomes if outcome.required)
        return PASSED in statuses and FAILED not in statuses and is_complete

    def __bool__(self) -> bool:
        return self.passed

    def to_json(self) -> str:
        return json.dumps({"passed": self.passed, **dataclasses.asdict(self)}, indent=1, allow_nan=False)

    @classmethod
    def from_json(cls, text: str) -> Report:
        try:
            data = json.loads(text)
            entries = [
                {**entry, "culprit": entry.get("culprit") and Culprit(**entry["culprit"])}
                for entry in data["outcomes"]
            ]
            return cls(tuple(Outcome(**entry) for entry in entries), data["name"])
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ArgumentValueError(f"This is not the JSON that Report.to_json writes: {error!r}") from None

    def _grid(self) -> tuple[list[str], dict[tuple[str, str], list[Outcome | None]]]:
        engines = list(dict.fromkeys(outcome.engine for outcome in self.outcomes))
        rows: dict[tuple[str, str], list[Outcome | None]] = {}
        for outcome in self.outcomes:
            row = rows.setdefault((outcome.backend, outcome.mode), [None] * len(engines))
            row[engines.index(outcome.engine)] = outcome
        for backend, mode in list(rows):
            if (backend, EAGER) in rows and mode != EAGER and self._is_absent(backend):
                rows = {(backend, "") if key == (backend, EAGER) else key: own for key, own in rows.items()}
                del rows[backend, mode]
        return ["backend", "mode", *engines], rows

    def _is_absent(self, backend: str) -> bool:
        return all(outcome.status == NOT_RUN for outcome in self.outcomes if outcome.backend == backend)

    def _rows(self) -> list[list[str]]:
        header, rows = self._grid()
        body = [[*names, *(cell._summary if cell else "" for cell in row)] for names, row in rows.items()]
        return [list(map(_one_line, row)) for row in (header, *body)]

    def _notes(self) -> list[str]:
        """Each reason once, with the cells that share it, and then each culprit once."""
        shared: dict[tuple[str, str], list[Outcome]] = {}
        culprits: dict[tuple[str, ...], Culprit] = {}
        for outcome in self.outcomes:
            if outcome.reason:
                shared.setdefault((outcome.backend, outcome.reason), []).append(outcome)
            if found := outcome.culprit:
                culprits.setdefault((found.op, found.where, found.part), found)
        notes = [
            _one_line(f"{backend} ({self._cells(group)}): {reason}")
            for (backend, reason), group in shared.items()
        ]
        for found in culprits.values():
            script = "\nTo reproduce:\n" + textwrap.indent(found.reproducer, "    ")
            notes.append(_one_line(str(found)) + (script if found.reproducer else ""))
        return notes

    def _cells(self, group: list[Outcome]) -> str:
        if len(group) > 2 and len(group) == sum(o.backend == group[0].backend for o in self.outcomes):
            return "all"
        return ", ".join(o.engine if o.mode == EAGER else f"{o.engine} {o.mode}" for o in group)

    def __str__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(text.ljust(width) for text, width in zip(row, widths)).rstrip() for row in rows]
        return "\n".join([*([_one_line(self.name)] if self.name else []), *lines, *self._notes()])

    __repr__ = __str__

    def to_html(self) -> str:
        """A fragment with no scripts, for a notebook or a page."""

        def cell(outcome: Outcome | None) -> str:
            if outcome is None:
                return "<td></td>"
            colour = _COLOURS.get(outcome.status, "gray")
            return f'<td style="color:{colour}" title="{html.escape(outcome.reason)}">{outcome._summary}</td>'

        def headings(names: Any) -> str:
            return "".join(f"<th>{html.escape(name)}</th>" for name in names)

        header, rows = self._grid()
        body = "".join(f"<tr>{headings(names)}{''.join(map(cell, row))}</tr>" for names, row in rows.items())
        notes = "".join(f'<pre style="white-space:pre-wrap">{html.escape(n)}</pre>' for n in self._notes())
        caption = f"<caption>{html.escape(self.name)}</caption>"
        return f"<div><table>{caption}<tr>{headings(header)}</tr>{body}</table>{notes}</div>"

    def _repr_html_(self) -> str:
        return self.to_html()


class GradientCheckError(XpgradError, AssertionError):
    """A gradient check did not pass. `report` has every outcome."""

    def __init__(self, report: Report) -> None:
        statuses = {outcome.status for outcome in report.outcomes}
        if FAILED in statuses:
            headline = "The gradient check failed"
        else:
            headline = (
                "Part of the check could not run" if PASSED in statuses else "Nothing could be compared"
            )
        super().__init__(f"{headline}: {report}", "")
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.report,)
