"""Runs one workload on every runner, each time in a fresh process."""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmarks.isolation import run_python
from benchmarks.results import Result, Status, combine
from benchmarks.runners import REFERENCE_PEERS, Runner
from benchmarks.worker import Job

CHEAP_COLD_SECONDS = 2.0


@dataclass(frozen=True)
class Settings:
    threads: int
    timeout: float
    repeats: int


def run_worker(
    runner: Runner, workload: str, settings: Settings, reference: Path, *, makes_reference: bool = False
) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        result_path = Path(scratch, "result.json")
        job = Job(
            runner.module,
            runner.library,
            workload,
            settings.threads,
            str(reference),
            str(result_path),
            makes_reference,
        )
        arguments = ["-m", "benchmarks.worker", json.dumps(asdict(job))]
        try:
            status, last_line = run_python(arguments, threads=settings.threads, timeout=settings.timeout)
        except subprocess.TimeoutExpired:
            return Result(Status.TIMED_OUT, f"no result within {settings.timeout:g} s (see --timeout)")
        if status != 0 or not result_path.exists():
            return Result(Status.FAILED, f"the process ended with status {status}. {last_line}".strip())
        return Result(**json.loads(result_path.read_text()))


def _worth_repeating(samples: Sequence[Result]) -> bool:
    if any(sample.status != Status.OK for sample in samples):
        return False
    return not samples or any(
        sample.cold is not None and sample.cold < CHEAP_COLD_SECONDS for sample in samples
    )


def run_workload(
    workload: str, runners: Sequence[Runner], settings: Settings, peers: Sequence[Runner] = REFERENCE_PEERS
) -> tuple[str | None, dict[str, Result]]:
    """Return the name of the peer that supplied the reference answer, and each runner's result."""
    with tempfile.TemporaryDirectory() as scratch:
        reference = Path(scratch, "reference.npz")
        refusals = []
        for peer in peers:
            outcome = run_worker(peer, workload, settings, reference, makes_reference=True)
            if outcome.status == Status.OK:
                break
            refusals.append(f"{peer.name}: {outcome.reason}")
        else:
            unchecked = Result(Status.NOT_RUN, f"no peer to compare gradients with ({'; '.join(refusals)})")
            return None, {runner.name: unchecked for runner in runners}

        samples: dict[str, list[Result]] = {runner.name: [] for runner in runners}
        # Runners take turns, so that a slow spell on the machine falls on them all.
        for _ in range(settings.repeats):
            for runner in runners:
                if _worth_repeating(samples[runner.name]):
                    samples[runner.name].append(run_worker(runner, workload, settings, reference))
        return peer.name, {name: combine(results) for name, results in samples.items()}
