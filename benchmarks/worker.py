"""The fresh process in which one runner does one job: ``python -m benchmarks.worker JOB_JSON``."""

import importlib
import importlib.util
import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks import memory, workloads
from benchmarks.applications import APPLICATIONS
from benchmarks.compare import find_mismatch
from benchmarks.results import Result, Status
from benchmarks.runners import Runner, Step

WARM_CALLS = 2
WARM_SECONDS = 0.1
MIN_STEADY_CALLS = 5


class Extent(StrEnum):
    FIRST_CALL = "first call"
    ANSWERS = "answers"  # both calls that are compared, and no more
    EVERYTHING = "everything"


@dataclass(frozen=True)
class Job:
    runner: dict[str, Any]
    name: str
    extent: str
    steady_seconds: float
    references: str  # a folder, which the first process to finish fills with its answers
    result_path: str


def time_calls(call: Callable[[], object], seconds: float, min_calls: int) -> list[float]:
    durations: list[float] = []
    deadline = perf_counter() + seconds
    while len(durations) < min_calls or perf_counter() < deadline:
        start = perf_counter()
        call()
        durations.append(perf_counter() - start)
    return durations


def _check(step: Step, outputs: Any, reference: Path) -> str | None:
    answers = step.read(outputs)
    if not reference.exists():
        np.savez(reference, **answers)
    with np.load(reference) as expected:
        return find_mismatch(answers, expected)


def measure(step: Step, job: Job) -> Result:
    memory.reset_peak()
    peak_before = memory.peak_bytes()
    start = perf_counter()
    first = step.call()
    cold = perf_counter() - start
    # Read before the comparison, whose arrays are not the runner's.
    peak_after = memory.peak_bytes()
    growth = None if peak_before is None or peak_after is None else peak_after - peak_before

    mismatch = _check(step, first, Path(job.references, "first.npz"))
    del first
    # Later calls can take another path than the first, which traced and compiled.
    if not mismatch and job.extent != Extent.FIRST_CALL:
        mismatch = _check(step, step.call(), Path(job.references, "second.npz"))
    if mismatch:
        return Result(Status.MISMATCH, mismatch)

    steady = None
    if job.extent == Extent.EVERYTHING:
        time_calls(step.call, WARM_SECONDS, WARM_CALLS)
        steady = median(time_calls(step.call, job.steady_seconds, MIN_STEADY_CALLS))
    step.audit()
    return Result(Status.OK, steady=steady, cold=cold, memory=growth)


def run(job: Job) -> Result:
    runner = Runner(**job.runner)
    if importlib.util.find_spec(runner.library) is None:
        return Result(Status.NOT_RUN, f"{runner.library} is not installed")
    if job.name in APPLICATIONS:
        programs = f"benchmarks.applications.in_{runner.library}"
        if importlib.util.find_spec(programs) is None:
            return Result(Status.NOT_RUN, f"it is not written in {runner.library}")
        return measure(getattr(importlib.import_module(programs), job.name)(runner.compiled), job)
    module, workload = importlib.import_module(runner.module), workloads.build(job.name)
    if missing := [name for name in workload.needs if not hasattr(module.OPS, name)]:
        return Result(Status.NOT_RUN, f"the runner has no {', '.join(missing)}")
    return measure(module.prepare(workload), job)


def main() -> None:
    job = Job(**json.loads(sys.argv[1]))
    try:
        result = run(job)
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        result = Result(Status.FAILED, f"{type(error).__name__}: {first_line}")
    Path(job.result_path).write_text(json.dumps(asdict(result)))


if __name__ == "__main__":
    main()
