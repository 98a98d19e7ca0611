"""Runs one workload or application on every runner, each time in a fresh process."""

import json
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from time import perf_counter

from benchmarks.isolation import Settings, run_python
from benchmarks.results import Result, Status, combine
from benchmarks.runners import REFERENCE_PEERS, Runner
from benchmarks.worker import Extent, Job

REPEAT_SECONDS = 8.0  # a runner gets no further process once it has had this long
STEADY_SECONDS = 0.3
# Inductor does not get through these 1,000 operations in 90 s, and its overhead on the smallest workload is
# several times the whole of JAX's step here. So waiting could not change which peer is the best.
SHORT_TIMEOUTS = {("chain", "torch.compile"): 20.0}


@dataclass(frozen=True)
class _Trial:
    name: str
    settings: Settings
    references: Path
    inductor_caches: Path

    def process(
        self, runner: Runner, extent: Extent, caches: Path | None = None, seconds: float = STEADY_SECONDS
    ) -> Result:
        timeout = self.settings.timeout
        timeout = min(timeout, SHORT_TIMEOUTS.get((self.name, runner.name), timeout))
        with tempfile.TemporaryDirectory() as scratch:
            result_path = Path(scratch, "result.json")
            job = Job(asdict(runner), self.name, extent, seconds, str(self.references), str(result_path))
            arguments = ["-m", "benchmarks.worker", json.dumps(asdict(job))]
            try:
                status, last_line = run_python(
                    arguments, threads=self.settings.threads, timeout=timeout, caches=caches
                )
            except subprocess.TimeoutExpired:
                return Result(Status.TIMED_OUT, f"no result within {timeout:g} s")
            if status != 0 or not result_path.exists():
                return Result(Status.FAILED, f"the process ended with status {status}. {last_line}".strip())
            return Result(**json.loads(result_path.read_text()))

    def sample(self, runner: Runner) -> Result:
        if runner.name == "torch.compile":
            # No target concerns its first call, so it keeps its precompiled headers from job to job. A second
            # process would not be cold, so its only one is timed for as long as all of another runner's.
            seconds = STEADY_SECONDS * self.settings.repeats
            result = self.process(runner, Extent.EVERYTHING, self.inductor_caches, seconds)
            if result.status != Status.OK:  # it may have left half a file
                shutil.rmtree(self.inductor_caches, ignore_errors=True)
            return result
        if runner.name != "xpgrad.jit":
            return self.process(runner, Extent.EVERYTHING)
        with tempfile.TemporaryDirectory() as caches:
            cold = self.process(runner, Extent.EVERYTHING, Path(caches))
            if cold.status != Status.OK:
                return cold
            warm = self.process(runner, Extent.FIRST_CALL, Path(caches))
        if warm.status != Status.OK:
            return replace(warm, reason=f"with a warm disk cache, {warm.reason}")
        return replace(cold, warm=warm.cold)


def run_job(
    name: str,
    runners: Sequence[Runner],
    settings: Settings,
    inductor_caches: Path,
    peers: Sequence[Runner] = REFERENCE_PEERS,
) -> Iterator[tuple[str | None, dict[str, Result]]]:
    """After each sample, yield the peer that supplied the reference answers and the results so far."""
    with tempfile.TemporaryDirectory() as references:
        trial = _Trial(name, settings, Path(references), inductor_caches)
        samples: dict[str, list[Result]] = {runner.name: [] for runner in runners}
        spent = dict.fromkeys(samples, 0.0)

        def take(runner: Runner) -> Result:
            start = perf_counter()
            samples[runner.name].append(trial.sample(runner))
            spent[runner.name] += perf_counter() - start
            return samples[runner.name][-1]

        def so_far() -> dict[str, Result]:
            return {runner: combine(own) for runner, own in samples.items() if own}

        refusals = []
        for peer in peers:
            outcome = take(peer) if peer in runners else trial.process(peer, Extent.ANSWERS)
            if outcome.status == Status.OK:
                break
            refusals.append(f"{peer.name}: {outcome.reason}")
            for answers in trial.references.iterdir():
                answers.unlink()
        else:
            unchecked = Result(Status.NOT_RUN, f"no peer to compare results with ({'; '.join(refusals)})")
            yield None, dict.fromkeys(samples, unchecked)
            return
        yield peer.name, so_far()

        # Runners take turns, so that a slow spell on the machine falls on them all.
        for turn in range(settings.repeats):
            for runner in runners:
                own = samples[runner.name]
                finished = own and (
                    runner.name == "torch.compile"
                    or own[-1].status != Status.OK
                    or spent[runner.name] > REPEAT_SECONDS
                )
                if len(own) <= turn and not finished:
                    take(runner)
                    yield peer.name, so_far()
