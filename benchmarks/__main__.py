"""The command line: ``python -m benchmarks``."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

from rich.console import Console

from benchmarks import report
from benchmarks.filling import FILL, time_filling
from benchmarks.harness import CHEAP_COLD_SECONDS, Settings, run_workload
from benchmarks.import_time import time_imports
from benchmarks.isolation import usable_processors
from benchmarks.jacobians import JACOBIANS, measure_jacobians
from benchmarks.results import Results, Status
from benchmarks.runners import RUNNERS
from benchmarks.targets import judge
from benchmarks.workloads import BUILDERS


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    processors = usable_processors()
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time xpgrad beside its peers. A mismatched gradient always gives exit status 1.",
    )
    add = parser.add_argument
    add(
        "--workloads",
        nargs="+",
        choices=[FILL, *BUILDERS, JACOBIANS],
        default=[FILL, *BUILDERS],
        metavar="NAME",
        help=f"any of {FILL}, {', '.join(BUILDERS)}, {JACOBIANS} (default: the first {1 + len(BUILDERS)})",
    )
    add(
        "--runners",
        nargs="+",
        choices=RUNNERS,
        default=list(RUNNERS),
        metavar="NAME",
        help=f"any of {', '.join(RUNNERS)} (default: all)",
    )
    add("--threads", type=int, default=processors, help="threads for every runner (default: %(default)s)")
    add("--timeout", type=float, default=90, help="seconds allowed for one process (default: %(default)s)")
    add(
        "--repeats",
        type=int,
        default=3,
        help=f"fresh processes for a runner whose cold call is under {CHEAP_COLD_SECONDS:g} s (default: 3)",
    )
    add("--json", type=Path, metavar="PATH", help="also write the results here, in seconds and bytes")
    add("--check", action="store_true", help="exit with status 1 if a target is missed or not measured")
    options = parser.parse_args(argv)
    if not 1 <= options.threads <= processors:
        parser.error(f"--threads must be from 1 to {processors}, the number of usable processors")
    if options.repeats < 1 or not options.timeout > 0:
        parser.error("--repeats and --timeout must be positive")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error("--json must name a file in an existing directory")
    return options


def exit_status(run: report.Run, *, check: bool) -> int:
    statuses = {result.status for by_runner in run.results.values() for result in by_runner.values()}
    unmet = any(verdict.outcome != "met" for verdict in run.verdicts)
    return int(Status.MISMATCH in statuses or (check and unmet))


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    settings = Settings(options.threads, options.timeout, options.repeats)
    runners = [runner for name, runner in RUNNERS.items() if name in options.runners]
    workloads = [name for name in dict.fromkeys(options.workloads) if name in BUILDERS]

    results: Results = {}
    references: dict[str, str | None] = {}
    for number, workload in enumerate(workloads, 1):
        # Plain lines: an animated bar would take processor time from the runners.
        print(f"[{number}/{len(workloads)}] {workload}", file=sys.stderr)
        references[workload], results[workload] = run_workload(workload, runners, settings)
    imports = time_imports(settings) if any(runner.library == "xpgrad" for runner in runners) else None

    filling = time_filling(settings) if FILL in options.workloads and "xpgrad" in options.runners else None

    jacobians = measure_jacobians(settings) if JACOBIANS in options.workloads else None

    verdicts = judge(results, imports, filling) + (jacobians.verdicts() if jacobians else [])
    run = report.Run(settings, results, references, imports, verdicts, filling, jacobians)
    report.show(run, Console())
    if options.json:
        options.json.write_text(json.dumps(report.as_json(run), indent=2) + "\n")
    return exit_status(run, check=options.check)


if __name__ == "__main__":
    sys.exit(main())
