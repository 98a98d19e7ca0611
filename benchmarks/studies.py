"""Measurements other than a race between runners. Each job is a fresh process that prints its figures."""

import json
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from statistics import median
from time import perf_counter

from benchmarks.isolation import Settings, run_python

REPEAT_SECONDS = 5.0  # a job gets no further process once it has had this long


@dataclass(frozen=True)
class Limit:
    """The most that one figure may be, over another or by itself."""

    subject: str
    above: str
    below: str | None
    most: float


@dataclass(frozen=True)
class Study:
    name: str
    jobs: Mapping[str, list[str]]  # Python's arguments, for a program whose last line is a JSON object
    limits: tuple[Limit, ...] = ()
    repeats: int | None = None  # in place of the run's, however long they take


@dataclass(frozen=True)
class Findings:
    """Medians, by a name that ends in the unit; and why any are missing."""

    figures: dict[str, float] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)
    mismatch: bool = False

    def ratio(self, above: str, below: str | None) -> float | None:
        top, bottom = self.figures.get(above), self.figures.get(below) if below else 1
        return top / bottom if top is not None and bottom else None


def module_jobs(module: str, names: Iterable[str]) -> dict[str, list[str]]:
    return {name: ["-m", module, name] for name in names}


def run_study(study: Study, settings: Settings) -> Iterator[Findings]:
    """Yield the findings so far after each process. A job reports a wrong answer by ``ArithmeticError``."""
    samples: dict[str, list[dict[str, float]]] = {job: [] for job in study.jobs}
    spent = dict.fromkeys(study.jobs, 0.0)
    failed: dict[str, str] = {}
    for job in list(study.jobs) * (study.repeats or settings.repeats):
        if job in failed or (study.repeats is None and spent[job] > REPEAT_SECONDS):
            continue
        start = perf_counter()
        try:
            status, line = run_python(study.jobs[job], threads=settings.threads, timeout=settings.timeout)
            if status == 0:
                samples[job].append(json.loads(line))
            else:
                failed[job] = line or f"The process ended with status {status}"
        except subprocess.TimeoutExpired:
            failed[job] = f"It took over {settings.timeout:g} s"
        except json.JSONDecodeError:
            failed[job] = f"It printed no figures, but: {line}"
        spent[job] += perf_counter() - start
        sound = [own for name, own in samples.items() if own and name not in failed]
        yield Findings(
            {figure: median(sample[figure] for sample in own) for own in sound for figure in own[0]},
            [f"{name} failed. {reason}" for name, reason in failed.items()],
            any(reason.startswith("ArithmeticError") for reason in failed.values()),
        )
