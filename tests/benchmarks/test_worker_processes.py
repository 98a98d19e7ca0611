import os

import pytest

from benchmarks.harness import Settings, run_workload
from benchmarks.isolation import run_python
from benchmarks.results import Result, Status
from benchmarks.runners import Runner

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


@pytest.fixture
def make_runner(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    def make(name, fault="pass", audit="pass"):
        (tmp_path / f"{name}_runner.py").write_text(RUNNER_SOURCE.format(fault=fault, audit=audit))
        return Runner(name, f"{name}_runner", "numpy")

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
