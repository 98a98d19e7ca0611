"""Presents a run as tables and as JSON."""

import os
import platform
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from benchmarks.filling import LONG, SHORT, FillTimes
from benchmarks.harness import Settings
from benchmarks.import_time import ImportTimes
from benchmarks.jacobians import JacobianFigures
from benchmarks.results import Results, Status, pair_ratios
from benchmarks.targets import Verdict

_HEADINGS = ("steady", "cold call", "peak memory")
_COLOURS = {"met": "green", "missed": "red", "not measured": "yellow"}


@dataclass(frozen=True)
class Run:
    settings: Settings
    results: Results
    references: dict[str, str | None]  # the peer that each workload was checked against
    imports: ImportTimes | None
    verdicts: list[Verdict]
    filling: FillTimes | None = None
    jacobians: JacobianFigures | None = None


def describe_system() -> dict[str, str]:
    system = {
        "system": f"{platform.system()} {platform.machine()}, {os.cpu_count()} processors",
        "python": platform.python_version(),
    }
    for library in ("xpgrad", "numpy", "torch", "jax", "autograd"):
        with suppress(metadata.PackageNotFoundError):
            system[library] = metadata.version(library)
    return system


def as_json(run: Run) -> dict[str, Any]:
    """Figures are in seconds and bytes."""
    return asdict(run) | {
        "system": describe_system(),
        "ratios": {workload: pair_ratios(by_runner) for workload, by_runner in run.results.items()},
        "verdicts": [asdict(verdict) | {"outcome": verdict.outcome} for verdict in run.verdicts],
    }


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    for unit, scale in (("us", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.2f} s"


def _ratio(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}" if ratio >= 0.1 else f"{ratio:.2g}"


def _table(title: str, labels: tuple[str, ...], figures: tuple[str, ...] = ()) -> Table:
    columns = [Column(label, overflow="fold") for label in labels]
    columns += [Column(heading, justify="right") for heading in figures]
    return Table(*columns, title=title, title_justify="left", box=box.HORIZONTALS)


def _figures_table(results: Results) -> Table:
    table = _table("Value and gradient", ("workload", "runner"), _HEADINGS)
    for workload, by_runner in results.items():
        for row, (runner, result) in enumerate(by_runner.items()):
            steady = _duration(result.steady) if result.status == Status.OK else result.status
            memory = "-" if result.memory is None else f"{result.memory / 2**20:.1f} MiB"
            table.add_row("" if row else workload, runner, steady, _duration(result.cold), memory)
        table.add_section()
    return table


def _ratios_table(results: Results) -> Table:
    table = _table("Ratios (below 1: xpgrad needs less)", ("workload", "ratio"), _HEADINGS)
    table.caption = "Memory under 1 MiB counts as 1 MiB."
    for workload, by_runner in results.items():
        for row, (pair, ratios) in enumerate(pair_ratios(by_runner).items()):
            table.add_row("" if row else workload, pair, *map(_ratio, ratios.values()))
        table.add_section()
    return table


def _problems_table(results: Results) -> Table:
    affected = defaultdict(list)
    for workload, by_runner in results.items():
        for runner, result in by_runner.items():
            if result.status != Status.OK:
                affected[runner, f"{result.status}: {result.reason}"].append(workload)
    table = _table("Not timed", ("runner", "workloads", "reason"))
    for (runner, reason), workloads in affected.items():
        table.add_row(runner, ", ".join(workloads), Text(reason))
    return table


def _targets_table(verdicts: list[Verdict]) -> Table:
    table = _table("Targets", ("target", "ratio"), ("measured", "at most", "outcome"))
    for verdict in verdicts:
        outcome = Text(verdict.outcome, style=_COLOURS[verdict.outcome])
        table.add_row(verdict.subject, verdict.pair, _ratio(verdict.ratio), _ratio(verdict.limit), outcome)
    return table


def show(run: Run, console: Console) -> None:
    notes = [", ".join(f"{name} {version}" for name, version in describe_system().items())]
    notes.append(f"Threads for each runner: {run.settings.threads}")
    if peers := sorted({peer for peer in run.references.values() if peer}):
        notes.append(f"Values and gradients checked against: {', '.join(peers)}")
    if imports := run.imports:
        times = f"import xpgrad {_duration(imports.xpgrad)}, import numpy {_duration(imports.numpy)}"
        notes.append(imports.reason or times)
    if filling := run.filling:
        times = f"{SHORT:,} entries {_duration(filling.short)}, {LONG:,} entries {_duration(filling.long)}"
        notes.append(filling.reason or f"Gradient of filling {times}")
    if jacobians := run.jacobians:
        for name, figure in jacobians.figures.items():
            label, _, unit = name.rpartition(" ")
            notes.append(f"{label}: {_duration(figure) if unit == 's' else f'{figure / 2**20:.1f} MiB'}")
        notes += jacobians.reasons
    console.print(Text("\n".join(notes)))
    tables = (_figures_table(run.results), _ratios_table(run.results), _problems_table(run.results))
    for table in (*tables, _targets_table(run.verdicts)):
        if table.row_count:
            console.print()
            console.print(table)
