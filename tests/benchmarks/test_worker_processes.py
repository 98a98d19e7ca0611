import os

import pytest

from benchmarks.harness import run_job
from benchmarks.isolation import Settings, run_python
from benchmarks.results import Result, Status
from benchmarks.runners import Runner
from benchmarks.studies import Study, run_study

SETTINGS = Settings(threads=1, timeout=120, repeats=1)
ABSENT = Runner("absent", "absent_runner", "absent_library")

# The distance workload, differentiated by hand.
RUNNER_SOURCE = """
import os, time
import numpy as np
from benchmarks.runners import Step

OPS = None

def prepare(workload):
    x, y = workload.params
    def call():
        value = workload.loss(np, OPS, workload.params)
        slope = (x - y) / value
        {fault}
        return value, [slope, -slope]
    def audit():
        {audit}
    return Step(call, audit=audit)
"""


def run_workload(name, runners, settings, peers):
    *_, last = run_job(name, runners, settings, None, peers)
    return last


@pytest.fixture
def make_runner(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    def make(name, fault="pass", audit="pass"):
        module = f"{name.replace('.', '_')}_runner"
        (tmp_path / f"{module}.py").write_text(RUNNER_SOURCE.format(fault=fault, audit=audit))
        return Runner(name, module, "numpy")

    return make


def test_each_bad_runner_is_reported_and_the_run_goes_on(make_runner):
    right = make_runner("right")
    runners = [
        ABSENT,
        make_runner("wrong", fault="slope *= 1.01"),
        make_runner("crashing", fault="os._exit(7)"),
        make_runner("fallback", audit="raise RuntimeError('ran eagerly')"),
        right,
    ]
    reference, results = run_workload("distance", runners, SETTINGS, peers=[ABSENT, right])

    assert reference == "right"
    assert results["absent"] == Result(Status.NOT_RUN, "absent_library is not installed")
    assert (results["wrong"].status, results["wrong"].steady, results["wrong"].cold) == (
        "mismatch",
        None,
        None,
    )
    assert results["crashing"] == Result(Status.FAILED, "the process ended with status 7.")
    assert results["fallback"] == Result(Status.FAILED, "RuntimeError: ran eagerly")
    assert results["right"].status == Status.OK
    assert results["right"].steady > 0


def test_nothing_is_timed_when_every_peer_lacks_an_op(make_runner):
    runner = make_runner("plain")
    reference, results = run_workload("resblocks", [runner], SETTINGS, peers=[runner])
    assert reference is None
    assert results["plain"].status == Status.NOT_RUN
    assert "has no conv2d" in results["plain"].reason


def test_a_hung_process_is_given_up(make_runner):
    hung = make_runner("hung", fault="time.sleep(600)")
    _, results = run_workload("distance", [hung], Settings(1, 0.2, 1), peers=[hung])
    assert "no result within 0.2 s" in results["hung"].reason


def test_children_get_the_thread_count_and_an_empty_cache(tmp_path, monkeypatch):
    (tmp_path / "kernel").touch()
    monkeypatch.setenv("XPGRAD_CACHE_DIR", str(tmp_path))
    script = "import os; print(os.environ['XPGRAD_NUM_THREADS'], os.listdir(os.environ['XPGRAD_CACHE_DIR']))"
    assert run_python(["-c", script], threads=1, timeout=120) == (0, "1 []")


def test_the_warm_call_has_the_cold_one_s_cache_and_is_checked(make_runner):
    marker = "os.path.join(os.environ['XPGRAD_CACHE_DIR'], 'kernel')"
    stale = make_runner(
        "xpgrad.jit", fault=f"slope *= 1 + os.path.exists({marker})", audit=f"open({marker}, 'w').close()"
    )
    _, results = run_workload("distance", [stale], SETTINGS, peers=[make_runner("right")])
    assert results["xpgrad.jit"].status == Status.MISMATCH
    assert results["xpgrad.jit"].reason.startswith("with a warm disk cache, gradient 0 is off")


def test_a_study_keeps_the_figures_of_the_jobs_that_worked():
    jobs = {
        "fine": ["-c", """print('{"fine s": 2}')"""],
        "chatty": ["-c", "print('hello')"],
        "wrong": ["-c", "raise ArithmeticError('off by one')"],
    }
    first, _, last = run_study(Study("trial", jobs), SETTINGS)
    assert (first.figures, first.mismatch) == ({"fine s": 2}, False)
    assert (last.figures, last.mismatch) == ({"fine s": 2}, True)
    assert last.reasons == [
        "chatty failed. It printed no figures, but: hello",
        "wrong failed. ArithmeticError: off by one",
    ]
