"""The fresh process in which one runner does one workload: ``python -m benchmarks.worker JOB_JSON``."""

import importlib
import importlib.util
import json
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import memory, workloads
from benchmarks.compare import find_mismatch
from benchmarks.results import Result, Status
from benchmarks.runners import Step

WARM_CALLS = 2
WARM_SECONDS = 0.1
STEADY_SECONDS = 0.5
MIN_STEADY_CALLS = 5


@dataclass(frozen=True)
class Job:
    module: str
    library: str
    workload: str
    threads: int
    reference_path: str
    result_path: str
    makes_reference: bool = False


def time_calls(call: Callable[[], object], seconds: float, min_calls: int) -> list[float]:
    durations: list[float] = []
    deadline = perf_counter() + seconds
    while len(durations) < min_calls or perf_counter() < deadline:
        start = perf_counter()
        call()
        durations.append(perf_counter() - start)
    return durations


def as_numpy(step: Step, outputs: tuple[Any, Any]) -> list[NDArray[Any]]:
    return list(step.read(outputs).values())


def measure(step: Step, reference_path: str) -> Result:
    memory.reset_peak()
    peak_before = memory.peak_bytes()
    start = perf_counter()
    first = step.call()
    cold = perf_counter() - start
    # Read before the comparison, whose arrays are not the runner's.
    peak_after = memory.peak_bytes()
    growth = None if peak_before is None or peak_after is None else peak_after - peak_before

    with np.load(reference_path) as archive:
        reference = [archive[f"arr_{position}"] for position in range(len(archive))]
    mismatch = find_mismatch(as_numpy(step, first), reference)
    # Later calls can take another path than the first, which traced and compiled.
    mismatch = mismatch or find_mismatch(as_numpy(step, step.call()), reference)
    if mismatch:
        return Result(Status.MISMATCH, mismatch)
    del first, reference

    time_calls(step.call, WARM_SECONDS, WARM_CALLS)
    steady = median(time_calls(step.call, STEADY_SECONDS, MIN_STEADY_CALLS))
    step.audit()
    return Result(Status.OK, steady=steady, cold=cold, memory=growth)


def run(job: Job) -> Result:
    if importlib.util.find_spec(job.library) is None:
        return Result(Status.NOT_RUN, f"{job.library} is not installed")
    runner = importlib.import_module(job.module)
    workload = workloads.build(job.workload)
    if missing := [name for name in workload.needs if not hasattr(runner.OPS, name)]:
        return Result(Status.NOT_RUN, f"the runner has no {', '.join(missing)}")
    step = runner.prepare(workload)
    if job.makes_reference:
        np.savez(job.reference_path, *as_numpy(step, step.call()))
        return Result(Status.OK)
    return measure(step, job.reference_path)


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
