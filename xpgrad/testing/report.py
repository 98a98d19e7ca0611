"""What a gradient check found."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from xpgrad.errors import XpgradError

PASSED, FAILED, NOT_RUN = "passed", "failed", "not run"


@dataclass(frozen=True)
class Outcome:
    """One backend and engine. `status` is "passed", "failed" or "not run".

    `error` is the largest difference from the reference, relative to the largest derivative of its order.
    """

    backend: str
    engine: str
    status: str
    error: float | None = None
    reason: str = ""

    @property
    def summary(self) -> str:
        return self.status if self.error is None else f"{self.status} ({self.error:.0e})"


@dataclass(frozen=True)
class Report:
    """An outcome for each backend and engine. `str` gives them as a table."""

    outcomes: tuple[Outcome, ...]

    @property
    def passed(self) -> bool:
        """Whether nothing failed and something was compared."""
        statuses = {outcome.status for outcome in self.outcomes}
        return PASSED in statuses and FAILED not in statuses

    def __bool__(self) -> bool:
        return self.passed

    def _rows(self) -> list[list[str]]:
        rows: dict[str, list[str]] = {}
        for outcome in self.outcomes:
            rows.setdefault(outcome.backend, [outcome.backend]).append(outcome.summary)
        return [["backend", *dict.fromkeys(outcome.engine for outcome in self.outcomes)], *rows.values()]

    def _notes(self) -> list[str]:
        engines: dict[tuple[str, str], list[str]] = {}
        for outcome in self.outcomes:
            if outcome.reason:
                engines.setdefault((outcome.backend, outcome.reason), []).append(outcome.engine)
        return [f"{backend} ({', '.join(names)}): {reason}" for (backend, reason), names in engines.items()]

    def __str__(self) -> str:
        rows = self._rows()
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = ["  ".join(text.ljust(width) for text, width in zip(row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, *self._notes()])


class GradientCheckError(XpgradError, AssertionError):
    """A gradient check did not pass. `report` has every outcome."""

    def __init__(self, report: Report) -> None:
        failed = any(outcome.status == FAILED for outcome in report.outcomes)
        super().__init__(
            f"{'The gradient check failed' if failed else 'Nothing could be compared'}.\n{report}", ""
        )
        self.report = report

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.report,)
