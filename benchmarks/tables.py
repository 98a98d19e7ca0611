"""A run as tables and notes, by section, for the terminal and for the manual."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from benchmarks import floors, scaling, targets
from benchmarks.applications import APPLICATIONS
from benchmarks.record import Run
from benchmarks.results import Result, Results, Status
from benchmarks.runners import RUNNERS
from benchmarks.studies import Findings
from benchmarks.targets import Verdict
from benchmarks.workloads import BUILDERS


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]


Section: TypeAlias = list[Table | str]


def _rounded(number: float) -> str:
    return f"{number:.3g}" if number < 999.5 else f"{number:,.0f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{_rounded(seconds)} s"


def _mebibytes(size: float | None) -> str:
    return "-" if size is None else f"{size / 2**20:,.0f} MiB"


def times(ratio: float | None) -> str:
    if ratio is None:
        return "-"
    return f"{ratio:.2g}" if ratio < 0.1 else f"{ratio:.2f}" if ratio < 10 else _rounded(ratio)


def _verdicts(verdicts: Iterable[Verdict]) -> Table:
    rows = [
        (
            v.subject,
            "-" if v.ratio is None else _rounded(v.ratio),
            f"{v.limit:g}",
            f"{v.outcome} ({v.note})" if v.note else v.outcome,
        )
        for v in verdicts
    ]
    return Table(("Target", "Measured", "At most", "Outcome"), rows)


def _problems(results: Results) -> list[str]:
    affected = defaultdict(list)
    for job, by_runner in results.items():
        for runner, result in by_runner.items():
            if result.status != Status.OK:
                affected[runner, f"{result.status}, {result.reason.rstrip('.')}"].append(f"`{job}`")
    return [f"`{runner}` on {', '.join(jobs)}: {why}." for (runner, why), jobs in affected.items()]


def _by_runner(results: Results, title: str, measure: str) -> Table:
    def cell(result: Result, measure: str) -> str:
        if result.status != Status.OK:
            return result.status
        return (_mebibytes if measure == "memory" else duration)(getattr(result, measure))

    columns = {
        f"`{name}`": (name, measure) for name in RUNNERS if any(name in own for own in results.values())
    }
    if measure == "cold":
        columns["`xpgrad.jit`, warm cache"] = ("xpgrad.jit", "warm")
    rows = [
        [
            f"`{job}`",
            *(cell(own.get(name, Result(Status.NOT_RUN)), figure) for name, figure in columns.values()),
        ]
        for job, own in results.items()
    ]
    return Table((title, *columns), rows)


def _ratios(results: Results) -> Table:
    rows = []
    for name in filter(results.__contains__, BUILDERS):
        best = targets.STEP.best_peer(results[name])
        ratios = [times(comparison.ratio(results[name])) for comparison in targets.MEANS]
        rows.append([f"`{name}`", f"`{best[1]}`" if best else "-", *ratios])
    return Table(("Workload", "Best peer", "Step", "Cold call", "Warm call", "Eager step", "Memory"), rows)


def _floors(run: Run) -> Section:
    machine = run.machine.figures
    if not machine:
        return list(run.machine.reasons)
    rows = []
    for name in filter(run.results.__contains__, BUILDERS):
        work, ours = floors.WORK[name], run.results[name].get("xpgrad.jit", Result(Status.NOT_RUN)).steady
        floor, best = work.floor(machine), targets.STEP.best_peer(run.results[name])
        rows.append(
            (
                f"`{name}`",
                _rounded(work.operations / 1e6),
                _rounded(work.bytes / 1e3),
                duration(floor),
                "arithmetic" if floor == work.arithmetic_seconds(machine) else "reading",
                times(ours and ours / floor),
                times(best[0] / floor if best else None),
            )
        )
    single, double = (machine[floors.peak_figure(dtype)] / 1e9 for dtype in ("float32", "float64"))
    rates = [machine[floors.bandwidth_figure(size)] / 1e9 for size in floors.WORKING_SETS]
    return [
        f"The measured peak is {single:.0f} GFLOP/s in float32 and {double:.0f} in float64. "
        f"Reading runs at {rates[-1]:.0f} GB/s from memory, and up to {max(rates):.0f} from cache.",
        Table(("Workload", "MFLOP", "kB read", "Floor", "Set by", "Step / floor", "Best peer / floor"), rows),
    ]


def _scaling(findings: Findings) -> Table:
    rows = [
        (
            title,
            what,
            duration(findings.figures.get(f"{small} first call s")),
            times(verdict.ratio),
            verdict.outcome,
            times(findings.ratio(f"{large} step s", f"{small} step s")),
        )
        for (what, title, small, large), verdict in zip(
            scaling.GROWTHS, targets.judge_study("scaling", findings), strict=True
        )
    ]
    return Table(("From", "10 x the", "First call", "Grows by", "Outcome", "A later step grows by"), rows)


def _shapes(findings: Findings) -> Section:
    figures = findings.figures
    if not {"jit s", "eager s"} <= figures.keys():
        return []
    note = (
        f"`jit` took {duration(figures['jit s'])}, with {figures['compiles']:.0f} compiles and "
        f"{figures['eager calls']:.0f} calls run eagerly; eager mode took {duration(figures['eager s'])}."
    )
    if "jit end bytes" in figures:
        ours, eager = (
            figures[f"{mode} end bytes"] - figures[f"{mode} start bytes"] for mode in ("jit", "eager")
        )
        note += f" Peak memory grew by {_mebibytes(ours)} and {_mebibytes(eager)}."
    return [note]


def sections(run: Run) -> dict[str, Section]:
    """Only those that the run has something for."""
    found: dict[str, Section] = {}
    if workloads := {name: run.results[name] for name in BUILDERS if name in run.results}:
        found["targets"] = [
            f"Measured on {run.settings.threads} threads of: {run.system}.",
            _verdicts(targets.judge_workloads(workloads)),
        ]
        found["workloads"] = [
            _ratios(workloads),
            _by_runner(workloads, "Step", "steady"),
            _by_runner(workloads, "First call", "cold"),
            _by_runner(workloads, "Memory", "memory"),
            *_problems(workloads),
        ]
        found["floors"] = _floors(run)
    if applications := {name: run.results[name] for name in APPLICATIONS if name in run.results}:
        found["applications"] = [
            _verdicts(targets.judge_applications(applications)),
            _by_runner(applications, "Step", "steady"),
            _by_runner(applications, "First call", "cold"),
            *_problems(applications),
        ]
    for name, findings in run.studies.items():
        table = _scaling(findings) if name == "scaling" else _verdicts(targets.judge_study(name, findings))
        found[name] = [table, *(_shapes(findings) if name == "shapes" else []), *findings.reasons]
    return found
