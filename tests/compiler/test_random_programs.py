"""The first seeds of `make fuzz`, and proof that it would notice a fault."""

import dataclasses
import os
import time
from unittest import mock

import numpy as np
import pytest

import xpgrad as xg
from tests.compiler import fuzz, trials
from tests.helpers import assert_close, compiled
from xpgrad import xp
from xpgrad.compiler import lower
from xpgrad.core import aliasing
from xpgrad.core import primitives as ops
from xpgrad.core.primitives import elementwise


@pytest.mark.parametrize("seed", range(6 * len(trials.KINDS)))
def test_programs_follow_numpy(seed):
    assert (report := trials.report_of(seed)) is None, report


def test_programs_follow_numpy_on_other_backends(other_backend):
    # One seed of each kind, or on a device a value, a batch and a gradient.
    for seed in range(len(trials.KINDS)) if other_backend == "strict" else (0, 7, 16):
        assert (report := trials.report_of(seed, other_backend)) is None, report


def forwards_only(within):
    def faulty(domain, at, point):
        return within(domain, [r[::-1] if isinstance(r, range) and r.step < 0 else r for r in at], point)

    return faulty


FAULTS = {
    "a kernel reads a reversed slice forwards": lambda: mock.patch.object(
        lower._Domain, "within", forwards_only(lower._Domain.within)
    ),
    "a write through a transpose is lost": lambda: mock.patch.object(
        aliasing.Permute, "write", lambda self, parent, new: parent
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_reported_as_a_short_script_that_fails_only_with_it(fault):
    with FAULTS[fault]():
        reports = ((seed, trials.report_of(seed)) for seed in range(200))
        seed, report = next((seed, report) for seed, report in reports if report)
        with pytest.raises(AssertionError):
            exec(report, {})
    exec(report, {})
    assert report.count(" = ") < trials.trial_of(seed)[1].script().count(" = ")


@pytest.mark.parametrize("check", ["reverse_mode", "forward_mode", "batched_gradients"])
def test_a_wrong_slope_is_noticed_though_both_modes_share_it(check):
    trial = trials.Trial(True, check, "host", "numpy")
    program = trials.smooth_program(0, examples=3)
    program = dataclasses.replace(program, lines=("v0 = xp.sin(x0)",), outputs=("v0",))
    assert trial.failure(program) is None

    cos = elementwise.cos
    with mock.patch.object(elementwise, "cos", lambda x: ops.multiply(cos(x), 1.001)):
        assert isinstance(trial.failure(program), AssertionError)


def unreliable(seed, backend):
    if seed == 1:
        os._exit(11)
    if seed == 3:
        time.sleep(600)
    return "# wrong\n" if seed == 4 else None


def test_the_fuzzer_outlives_a_crash_and_a_hang(tmp_path, capsys):
    assert fuzz.main(["--seeds", "0:6", "--patience", "3", "--failures", str(tmp_path)], unreliable) == 1
    assert capsys.readouterr().out.endswith("Seeds 0:6 on numpy: failed: [1, 3, 4]\n")
    crash, hang, wrong = (path.read_text() for path in sorted(tmp_path.iterdir()))
    assert trials.trial_of(1)[1].source in crash and "exit code 11" in crash
    assert "no answer" in hang and wrong == "# wrong\n"


def test_the_fuzzer_takes_a_range_of_seeds_and_several_processes(tmp_path, capsys):
    assert fuzz.main(["--seeds", "5:8", "--jobs", "2", "--failures", str(tmp_path)], unreliable) == 0
    assert capsys.readouterr().out == "Seeds 5:8 on numpy: clean\n"


@pytest.mark.parametrize("arguments", ["--seeds 9:3", "--seeds x", "--jobs 0", "--backend nowhere"])
def test_the_fuzzer_refuses_to_run_nothing(arguments):
    with pytest.raises(SystemExit, match="2"):
        fuzz.main(arguments.split())


def test_a_loop_that_is_left_with_nothing_but_a_check_compiles():
    def f(x, ids):
        def step(_, i):
            xp.take(x, i)
            return None, None

        xg.scan(step, None, ids)
        return xp.sum(x**3)

    x, curvature = np.array([0.5, -1.0]), compiled(xg.grad(lambda x, ids: xp.sum(xg.grad(f)(x, ids))))
    assert_close(curvature(x, np.array([0, 1])), 6 * x)
    with pytest.raises(IndexError, match="out of range for an axis"):
        curvature(x, np.array([0, 2]))
