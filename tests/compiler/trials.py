"""What each seed of the fuzzer stands for: a random program, a check, and a processor to compile for."""

import random
from typing import NamedTuple

from tests.compiler import plans
from xpgrad.testing.programs import exact_program, shrunk, smooth_program
from xpgrad.testing.programs.checks import Checks

# Each run of this many seeds has every check, on exact programs and then on smooth ones.
_EXACT = ["values"] * 7 + ["batches"] * 3 + ["reverse_mode"] * 2 + ["forward_mode", "batched_gradients"]
_SMOOTH = ["values", "batches", "reverse_mode", "forward_mode", "batched_gradients", "second_order"]
KINDS = [(False, check) for check in _EXACT] + [(True, check) for check in _SMOOTH]
TARGETS = {
    "host": plans.compiling_afresh,
    "tiny chunks": plans.tiny_chunks,
    "baseline": plans.baseline_processor,
    "64-byte vectors": lambda: plans.vectors_of(64),
}


class Trial(NamedTuple):
    smooth: bool
    check: str
    target: str
    backend: str

    def run(self, f, example):
        checks = Checks(f, example, self.smooth, self.backend, plans.spoil_scratch_memory)
        with TARGETS[self.target](), plans.recorded_plans() as recorded:
            getattr(checks, self.check)()
        for plan in recorded:
            plans.assert_in_bounds(plan)

    def failure(self, program):
        try:
            self.run(program.function, program.example)
        except Exception as error:
            return error
        return None

    def script(self, program):
        run = f"from tests.compiler.trials import Trial\n\n{self!r}.run(f, example)\n"
        return f"# {program.name}\n{program.script()}\n\n{run}"


def trial_of(seed, backend="numpy"):
    (smooth, check), rng = KINDS[seed % len(KINDS)], random.Random(f"trial {seed}")
    trial = Trial(smooth, check, rng.choice(list(TARGETS)), backend)
    batches = check.startswith("batch")
    if smooth:
        dtype, most = rng.choice(["float64", "float32"]), rng.choice([60, 60, 1000, 20_000])
        return trial, smooth_program(seed, dtype, most_elements=most, examples=2 + batches)
    return trial, exact_program(seed, batches=batches, differentiable=check not in ("values", "batches"))


def report_of(seed, backend="numpy"):
    """None if the seed runs clean. Otherwise a short program that fails in the same way, and its error."""
    trial, program = trial_of(seed, backend)
    if (first := trial.failure(program)) is None:
        return None
    program = shrunk(program, lambda part: type(trial.failure(part)) is type(first))
    error = trial.failure(program) or first
    lines = f"{type(error).__name__}: {error}".splitlines()
    return trial.script(program) + "".join(f"# {line}\n" for line in lines if line)
