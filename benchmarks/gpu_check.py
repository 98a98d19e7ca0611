"""Everything that needs a GPU: the op matrix, the device tests, random programs and the workloads.

It uses no network. The results are one matrix file, which ``xpgrad matrix`` merges with others.
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from benchmarks import devices
from benchmarks.isolation import ROOT, usable_processors
from xpgrad.testing.matrix import environment, files
from xpgrad.testing.matrix.results import Cell, Column, Matrix, Row, Run
from xpgrad.testing.report import COMPILED, EAGER, FAILED, PASSED, VALUES


def _python(*arguments: object) -> bool:
    print(f"\n== python {' '.join(map(str, arguments))}", flush=True)
    return subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT).returncode == 0


def _row(passed: bool, reason: str) -> Row:
    return {Column(VALUES, COMPILED): Cell(PASSED) if passed else Cell(FAILED, reason=reason)}


def workload_rows(timings: devices.Timings) -> dict[str, Row]:
    """A peer that cannot run is no fault of xpgrad's, so peers appear only in the reasons."""
    rows: dict[str, Row] = {}
    for name, row in timings.items():
        peers = [
            f"{runner} {f'{own.seconds * 1e3:.3g} ms' if own.seconds else f'did not run ({own.reason})'}"
            for runner, own in row.items()
            if runner in devices.PEERS
        ]
        rows[f"workload {name}"] = {
            Column("tape", mode): Cell(PASSED, reason="; ".join([f"{own.seconds * 1e3:.3g} ms", *peers]))
            if own.seconds
            else Cell(FAILED, reason=own.reason)
            for runner, mode in zip(devices.OURS, (EAGER, COMPILED))
            if (own := row.get(runner))
        }
    return rows


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    devices.add_options(parser, [*devices.OURS, *devices.PEERS])
    add = parser.add_argument
    add("--programs", type=int, default=2000, help="how many random programs (default: %(default)s)")
    add("--cases", nargs="+", default=[], metavar="PATTERN", help="only these ops of the matrix")
    add("-o", "--output", type=Path, default=ROOT / "build" / "gpu-check.json", help="a .json file")
    options = parser.parse_args(argv)
    backend = devices.checked_backend(parser, options.backend)
    options.output.parent.mkdir(exist_ok=True)
    files.check_outputs([options.output], None)
    card = environment.of_backend(backend)["device"].partition("(")[2].removesuffix(")")
    with tempfile.TemporaryDirectory() as folder:
        path, cases = Path(folder, "ops.json"), [part for own in options.cases for part in ("--cases", own)]
        passed = _python(
            "-m", "xpgrad", "matrix", "--backends", options.backend, "--label", card, "-o", path, *cases
        )
        run = files.read(path).runs[0] if path.exists() else Run(backend.name, card, {})

    def record(rows: dict[str, Row]) -> None:
        run.rows |= rows
        files.write(Matrix("xpgrad", [run]), options.output)

    record({})
    tests = _python("-m", "pytest", "-q", "tests/compiler/device", "-k", f"[{backend.name}")
    record({"device tests": _row(tests, "a test in tests/compiler/device failed")})
    seeds, jobs = f"0:{options.programs}", min(usable_processors(), 8)
    programs = _python(
        "-m", "tests.compiler.fuzz", "--backend", options.backend, "--seeds", seeds, "--jobs", jobs
    )
    record({f"{options.programs} random programs": _row(programs, "the failing programs are in .fuzz")})
    timings, findings, met = devices.measure(options)
    run.environment |= environment.versions(["torch", "jax"]) | findings
    record(workload_rows(timings))
    passed = passed and not run.counts()[FAILED]
    print(f"\n{card}: results {'right' if passed else 'WRONG'}, speed targets {'met' if met else 'NOT met'}.")
    print(f"To merge: xpgrad matrix compat-matrix/results.json {options.output} -o merged.json")
    return int(not (passed and met))


if __name__ == "__main__":
    sys.exit(main())
