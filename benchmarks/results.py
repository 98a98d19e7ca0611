"""What is recorded of one runner on one job."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import median
from typing import TypeAlias

MEASURES = ("steady", "cold", "warm", "memory")


class Status(StrEnum):
    OK = "ok"
    NOT_RUN = "not run"
    TIMED_OUT = "timed out"
    FAILED = "failed"
    MISMATCH = "mismatch"


@dataclass(frozen=True)
class Result:
    """One runner on one job: figures in seconds and bytes, or the reason there are none."""

    status: str
    reason: str = ""
    steady: float | None = None
    cold: float | None = None
    warm: float | None = None  # the first call of a later process, with the disk cache of the cold one
    memory: float | None = None
    processes: int = 1


Results: TypeAlias = dict[str, dict[str, Result]]  # by job, then by runner


def combine(samples: Sequence[Result]) -> Result:
    """The median of each figure over several processes. One bad process spoils them all."""
    for sample in samples:
        if sample.status != Status.OK:
            return sample

    def middle(measure: str) -> float | None:
        figures = [getattr(sample, measure) for sample in samples]
        return None if None in figures else median(figures)

    return Result(Status.OK, "", *map(middle, MEASURES), len(samples))
