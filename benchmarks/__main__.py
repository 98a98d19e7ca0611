"""The command line: ``python -m benchmarks``."""

import argparse
import compileall
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.console import Console

from benchmarks import report
from benchmarks.applications import APPLICATIONS
from benchmarks.harness import SHORT_TIMEOUTS, run_job
from benchmarks.isolation import ROOT, Settings, usable_processors
from benchmarks.record import Run, describe_system
from benchmarks.runners import PEERS, RUNNERS, Runner
from benchmarks.studies import Findings, Study, run_study
from benchmarks.targets import STUDIES, judge
from benchmarks.workloads import BUILDERS

_NAMES = [*BUILDERS, *APPLICATIONS, *STUDIES]
_OURS = ("xpgrad", "xpgrad.jit")
_MACHINE = Study("machine", {"measuring the machine": ["-m", "benchmarks.machine"]}, repeats=1)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    processors = usable_processors()
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Time xpgrad beside its peers. A wrong result always gives exit status 1.",
    )
    add = parser.add_argument
    add(
        "--workloads",
        nargs="+",
        choices=_NAMES,
        default=[name for name in _NAMES if name != "jacobians"],
        metavar="NAME",
        help=f"any of {', '.join(_NAMES)} (default: all but jacobians)",
    )
    add(
        "--runners",
        nargs="+",
        choices=RUNNERS,
        default=[*_OURS, *PEERS],
        metavar="NAME",
        help=f"any of {', '.join(RUNNERS)} (default: all but autograd)",
    )
    add("--threads", type=int, default=processors, help="threads for every runner (default: %(default)s)")
    add("--timeout", type=float, default=240, help="seconds allowed for one process (default: %(default)s)")
    add("--repeats", type=int, default=3, help="the most fresh processes for a figure (default: %(default)s)")
    add("--json", type=Path, metavar="PATH", help="where the results go (default: a new file in build/)")
    judging = parser.add_mutually_exclusive_group().add_argument
    judging("--check", action="store_true", help="exit with status 1 unless every target is met")
    judging(
        "--peers-from",
        type=Path,
        metavar="PATH",
        help="for tuning: time only xpgrad, and take the peers' figures from an earlier run's file",
    )
    options = parser.parse_args(argv)
    if not 1 <= options.threads <= processors:
        parser.error(f"--threads must be from 1 to {processors}, the number of usable processors")
    if options.repeats < 1 or not options.timeout > 0:
        parser.error("--repeats and --timeout must be positive")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error("--json must name a file in an existing directory")
    if options.peers_from:
        if options.json and options.json.resolve() == options.peers_from.resolve():
            parser.error("--json would overwrite the file of --peers-from")
        try:
            options.earlier = Run.load(options.peers_from)
        except ValueError as error:
            parser.error(f"--peers-from: {error}")
        if options.earlier.settings.threads != options.threads:
            parser.error(f"--peers-from names a run with --threads {options.earlier.settings.threads}")
        options.runners = [name for name in options.runners if name in _OURS]
    return options


def exit_status(run: Run, *, check: bool) -> int:
    unmet = run.peers_from is not None or any(verdict.outcome != "met" for verdict in judge(run))
    return int(run.mismatch or (check and unmet))


def plan(options: argparse.Namespace) -> Run:
    """A run with an empty place for each job, so that any it does not reach shows as not measured."""
    run = Run(Settings(options.threads, options.timeout, options.repeats), describe_system())
    run.results = {name: {} for name in options.workloads if name not in STUDIES}
    run.studies = {name: Findings() for name in options.workloads if name in STUDIES}
    if options.peers_from:
        run.peers_from, run.machine = str(options.peers_from), options.earlier.machine
        for name, by_runner in run.results.items():
            earlier = options.earlier.results.get(name, {})
            by_runner |= {runner: result for runner, result in earlier.items() if runner not in _OURS}
    return run


def _raise_peaks(run: Run) -> None:
    (found,) = run_study(_MACHINE, run.settings)
    before = run.machine.figures
    higher = {name: max(rate, before.get(name, 0)) for name, rate in found.figures.items()}
    run.machine = Findings(before | higher, found.reasons)


def measure(run: Run, runners: Sequence[Runner]) -> Iterator[None]:
    """Fill in the run, and yield whenever it has gained a figure."""
    # A job with a short timeout goes last, so that none of it is spent on Inductor's headers.
    hurried = {job for job, _ in SHORT_TIMEOUTS}
    names, start = [*sorted(run.results, key=hurried.__contains__), *run.studies], time.monotonic()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as inductor_caches:
        for number, name in enumerate(names):
            # Plain lines: an animated bar would take processor time from the runners.
            print(f"[{number + 1}/{len(names)}, {time.monotonic() - start:.0f} s] {name}", file=sys.stderr)
            if name in STUDIES:
                for findings in run_study(STUDIES[name], run.settings):
                    run.studies[name] = findings
                    yield
                continue
            # Several times in a run: a slow spell would lower the peaks, and flatter every distance.
            if name in BUILDERS and not run.peers_from and (number % 3 == 0 or not run.machine.figures):
                _raise_peaks(run)
            for peer, results in run_job(name, runners, run.settings, Path(inductor_caches)):
                run.references[name] = peer
                run.results[name] |= results
                yield


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    run = plan(options)
    path = options.json or ROOT / "build" / time.strftime("bench-%Y%m%d-%H%M%S.json")
    path.parent.mkdir(exist_ok=True)
    print(f"Results go to {path}", file=sys.stderr)
    # Compiling Python source is no part of a first call in an installed package.
    compileall.compile_dir(ROOT / "xpgrad", quiet=2)
    try:
        for _ in measure(run, [runner for name, runner in RUNNERS.items() if name in options.runners]):
            run.save(path)
    except KeyboardInterrupt:
        print(f"Interrupted. {path} has every figure so far.", file=sys.stderr)
        return 130
    finally:
        report.show(run, Console())
    return exit_status(run, check=options.check)


if __name__ == "__main__":
    # So that the running child is stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(main())
