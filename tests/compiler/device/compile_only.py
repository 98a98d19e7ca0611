"""Compiles the kernels of every op and workload for GPUs, with none present, and records that in a matrix."""

import argparse
import sys
from pathlib import Path

from tests.compiler.device import corpus, toolchains
from xpgrad.compiler.device import cuda
from xpgrad.testing.matrix import environment, files
from xpgrad.testing.matrix.results import Cell, Column, Matrix, Run
from xpgrad.testing.report import COMPILED, COMPILED_ONLY, NOT_RUN, VALUES

TARGETS = {
    "CUDA": (toolchains.compile_cuda, "NVRTC", toolchains.nvrtc_version, ("sm_75", "sm_90", "sm_120")),
    "ROCm": (toolchains.compile_hip, "hipRTC", toolchains.hiprtc_version, ("gfx90a", "gfx1100")),
}
_AT_ONCE = 100


def compiled_run(target, entries):
    """Raises at the first kernel that does not compile."""
    compile_for, compiler, version, architectures = TARGETS[target]
    made = {name: make() for name, make in entries.items()}
    functions = corpus.distinct(function for own in made.values() for function in own)
    for architecture in architectures:
        for start in range(0, len(functions), _AT_ONCE):
            batch = functions[start : start + _AT_ONCE]
            code = compile_for(cuda.render(batch), architecture)
            assert all(function.name.encode() in code for function in batch)
        print(f"{len(functions)} kernels compile for {architecture}. None was run.")
    cells = Cell(NOT_RUN, reason="it has only library calls"), Cell(COMPILED_ONLY, reason="compiled, not run")
    facts = {compiler: version(), "targets": ", ".join(architectures), "device": "none"}
    rows = {name: {Column(VALUES, COMPILED): cells[bool(own)]} for name, own in made.items()}
    return Run("cupy", f"{target}: compiled, not run", facts | environment.versions(["xpgrad"]), rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("-o", "--output", type=Path, help="a .json file, which `xpgrad matrix` merges")
    options = parser.parse_args()
    try:
        TARGETS[options.target][2]()
    except (OSError, ImportError) as error:
        return f"{TARGETS[options.target][1]} does not load: {error}. docs/devices.md says how to install it."
    run = compiled_run(options.target, corpus.entries())
    if options.output:
        files.write(Matrix("xpgrad", [run]), options.output)
    return 0


if __name__ == "__main__":
    sys.exit(main())
