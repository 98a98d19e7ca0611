"""What a run records, and the ratios taken from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import median
from typing import TypeAlias

MEASURES = ("steady", "cold", "memory")
PAIRS = (
    ("xpgrad.jit", "jax.jit"),
    ("xpgrad.jit", "torch.compile"),
    ("xpgrad.jit", "torch"),
    ("xpgrad", "torch"),
    ("xpgrad", "autograd"),
)
MEMORY_FLOOR = 2**20  # smaller growth is allocator noise, and may be zero


class Status(StrEnum):
    OK = "ok"
    NOT_RUN = "not run"
    TIMED_OUT = "timed out"
    FAILED = "failed"
    MISMATCH = "mismatch"


@dataclass(frozen=True)
class Result:
    """One runner on one workload: figures in seconds and bytes, or the reason there are none."""

    status: str
    reason: str = ""
    steady: float | None = None
    cold: float | None = None
    memory: float | None = None
    processes: int = 1


Results: TypeAlias = dict[str, dict[str, Result]]  # by workload, then by runner


def combine(samples: Sequence[Result]) -> Result:
    """The median of each figure over several processes. One bad process spoils them all."""
    for sample in samples:
        if sample.status != Status.OK:
            return sample

    def middle(measure: str) -> float | None:
        figures = [getattr(sample, measure) for sample in samples]
        return None if None in figures else median(figures)

    return Result(Status.OK, "", middle("steady"), middle("cold"), middle("memory"), len(samples))


def ratio(ours: Result, peer: Result, measure: str) -> float | None:
    """Our figure over the peer's, so below 1 is better. None if either is missing."""
    numerator: float | None = getattr(ours, measure)
    denominator: float | None = getattr(peer, measure)
    if numerator is None or denominator is None:
        return None
    if measure == "memory":
        return max(numerator, MEMORY_FLOOR) / max(denominator, MEMORY_FLOOR)
    return numerator / denominator


def pair_ratios(by_runner: dict[str, Result]) -> dict[str, dict[str, float | None]]:
    """Every measure's ratio, for each pair of runners that were both timed on a workload."""
    timed = {name: result for name, result in by_runner.items() if result.status == Status.OK}
    return {
        f"{ours} / {peer}": {measure: ratio(timed[ours], timed[peer], measure) for measure in MEASURES}
        for ours, peer in PAIRS
        if ours in timed and peer in timed
    }
