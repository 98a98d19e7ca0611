"""The speed targets, each an upper limit on a ratio within one run."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import geometric_mean

from benchmarks import filling, import_time, jacobians, scaling, shapes
from benchmarks.applications import APPLICATIONS
from benchmarks.harness import SHORT_TIMEOUTS
from benchmarks.record import Run
from benchmarks.results import Result, Results, Status
from benchmarks.runners import PEERS
from benchmarks.studies import Findings
from benchmarks.workloads import BUILDERS

STUDIES = {module.STUDY.name: module.STUDY for module in (scaling, shapes, import_time, filling, jacobians)}
MEMORY_THRESHOLD = 50 * 2**20
_LEAST_MEMORY = 2**20  # smaller growth is allocator noise, and may be zero


@dataclass(frozen=True)
class Comparison:
    """One of xpgrad's figures over the lowest that some peers have."""

    subject: str
    ours: str
    measure: str
    peers: tuple[str, ...]
    peer_measure: str

    def best_peer(self, by_runner: dict[str, Result]) -> tuple[float, str] | None:
        figures = [(_figure(by_runner, peer, self.peer_measure), peer) for peer in self.peers]
        return min(((figure, peer) for figure, peer in figures if figure is not None), default=None)

    def applies(self, by_runner: dict[str, Result]) -> bool:
        best = self.best_peer(by_runner)
        return self.measure != "memory" or best is None or best[0] > MEMORY_THRESHOLD

    def ratio(self, by_runner: dict[str, Result]) -> float | None:
        ours, best = _figure(by_runner, self.ours, self.measure), self.best_peer(by_runner)
        if ours is None or best is None or not self.applies(by_runner):
            return None
        return (max(ours, _LEAST_MEMORY) if self.measure == "memory" else ours) / best[0]


def _figure(by_runner: dict[str, Result], runner: str, measure: str) -> float | None:
    return getattr(by_runner[runner], measure) if runner in by_runner else None


STEP = Comparison("Compiled step / best peer", "xpgrad.jit", "steady", PEERS, "steady")
COLD = Comparison("Cold first call / `jax.jit`", "xpgrad.jit", "cold", ("jax.jit",), "cold")
WARM = Comparison("First call, warm disk cache / `jax.jit`", "xpgrad.jit", "warm", ("jax.jit",), "cold")
EAGER = Comparison("Eager step / PyTorch eager", "xpgrad", "steady", ("torch",), "steady")
MEMORY = Comparison("Compiled memory / leanest peer", "xpgrad.jit", "memory", PEERS, "memory")
_FIRST_EAGER = Comparison("First eager call / `jax.jit`", "xpgrad", "cold", ("jax.jit",), "cold")

# The limits on the geometric mean and on every workload.
MEANS = {STEP: (0.5, 1.0), COLD: (0.25, 1.0), WARM: (0.1, 0.5), EAGER: (1.0, 2.0), MEMORY: (0.8, 1.2)}
_SINGLES = (("chain", EAGER, 0.5), ("resblocks", _FIRST_EAGER, 0.1))


@dataclass(frozen=True)
class Verdict:
    subject: str
    ratio: float | None
    limit: float
    note: str = ""
    complete: bool = True  # False if a missing figure might have made the ratio worse

    @property
    def outcome(self) -> str:
        if self.ratio is None:
            return "not measured"
        if self.ratio > self.limit:
            return "missed"
        return "met" if self.complete else "incomplete"


def _gaps(comparison: Comparison, jobs: Iterable[str], results: Results) -> tuple[str, bool]:
    """Which figures are missing, and whether the comparison is complete in spite of that."""
    needed = {comparison.ours: comparison.measure} | dict.fromkeys(comparison.peers, comparison.peer_measure)
    gaps: dict[str, list[str]] = {}
    complete = True
    for job in jobs:
        if not results.get(job):
            gaps.setdefault("not run", []).append(job)
            complete = False
            continue
        for runner, measure in needed.items():
            if _figure(results[job], runner, measure) is None:
                status = results[job].get(runner, Result(Status.NOT_RUN)).status
                gaps.setdefault(f"{runner} {'gave no figure' if status == Status.OK else status}", []).append(
                    job
                )
                complete &= status == Status.TIMED_OUT and (job, runner) in SHORT_TIMEOUTS
    return "; ".join(f"{gap}: {', '.join(affected)}" for gap, affected in gaps.items()), complete


def workload_ratios(comparison: Comparison, results: Results) -> dict[str, float]:
    ratios = {name: comparison.ratio(results.get(name, {})) for name in BUILDERS}
    return {name: ratio for name, ratio in ratios.items() if ratio is not None}


def _single(job: str, comparison: Comparison, limit: float, results: Results) -> Verdict:
    subject = f"{comparison.subject}: {APPLICATIONS.get(job, f'`{job}`')}"
    return Verdict(subject, comparison.ratio(results[job]), limit, *_gaps(comparison, [job], results))


def judge_workloads(results: Results) -> list[Verdict]:
    if results.keys().isdisjoint(BUILDERS):
        return []
    verdicts = []
    for comparison, (mean_limit, cap) in MEANS.items():
        ratios = workload_ratios(comparison, results)
        gaps, complete = _gaps(comparison, BUILDERS, results)
        mean = geometric_mean(ratios.values()) if ratios else None
        verdicts.append(
            Verdict(f"{comparison.subject}: mean of {len(ratios)}", mean, mean_limit, gaps, complete)
        )
        over = ", ".join(name for name, ratio in ratios.items() if ratio > cap)
        worst = max(ratios.values(), default=None)
        verdicts.append(
            Verdict(f"{comparison.subject}: worst", worst, cap, over and f"over: {over}", complete)
        )
    return verdicts + [_single(*single, results) for single in _SINGLES if single[0] in results]


def judge_applications(results: Results) -> list[Verdict]:
    return [_single(name, STEP, 1.0, results) for name in APPLICATIONS if name in results]


def judge_study(name: str, findings: Findings) -> list[Verdict]:
    return [
        Verdict(limit.subject, findings.ratio(limit.above, limit.below), limit.most)
        for limit in STUDIES[name].limits
    ]


def judge(run: Run) -> list[Verdict]:
    """A verdict on every target that the run was asked to touch."""
    verdicts = judge_workloads(run.results) + judge_applications(run.results)
    return verdicts + [verdict for study in run.studies.items() for verdict in judge_study(*study)]
