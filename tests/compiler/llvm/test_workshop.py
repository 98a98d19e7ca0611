"""Compiling on several threads leaves the process as it was."""

import gc
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from tests.compiler import plans
from tests.helpers import assert_close, compiled
from xpgrad import xp
from xpgrad.compiler.llvm import assembler, batches, machine, portable
from xpgrad.compiler.llvm.workshop import Workshop
from xpgrad.nn import functional as F

is_direct = pytest.mark.skipif(not machine.is_direct(), reason="LLVM runs through its binding here")
X = np.linspace(0, 1, 60)


def many_kernels(x):
    return [xp.sum(xp.tanh(x[:size])) for size in range(20, 26)]


def state():
    return threading.enumerate(), sys.getswitchinterval(), gc.isenabled()


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setenv("XPGRAD_NUM_THREADS", "3")
    monkeypatch.setattr(batches.Batches, "_is_full", lambda self: bool(self._waiting))
    before = state()
    with plans.compiling_afresh():
        yield
    assert state() == before


def test_jobs_run_side_by_side():
    meeting = threading.Barrier(3, timeout=60)
    with Workshop(lambda: 3) as shop:
        shop.start(meeting.wait)
        shop.start(meeting.wait)
        shop.leave(meeting.wait, 1)
        shop.finish()
    assert not meeting.broken  # Jobs that ran in turn would time out at the barrier.


def test_an_error_in_a_helper_reaches_the_caller():
    with pytest.raises(ZeroDivisionError), Workshop(lambda: 2) as shop:
        shop.start(lambda: 1 / 0)
        shop.finish()


def test_an_interrupt_waits_for_the_running_job_and_drops_the_rest():
    began, done = threading.Event(), []
    with pytest.raises(KeyboardInterrupt), Workshop(lambda: 2) as shop:
        shop.start(lambda: (began.set(), time.sleep(0.05), done.append("running")))
        began.wait()
        for _ in range(1000):
            shop.leave(lambda: time.sleep(0.1), 2)
        shop.leave(lambda: done.append("waiting"), 1)
        raise KeyboardInterrupt
    assert done == ["running"]


@pytest.mark.parametrize("can_start", [True, False])
def test_kernels_compiled_apart_work_together(monkeypatch, can_start):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    if not can_start:
        monkeypatch.setattr(threading.Thread, "start", refuse)
    assert_close(np.array(compiled(many_kernels)(X)), [np.tanh(X[:size]).sum() for size in range(20, 26)])


def test_a_compile_that_was_interrupted_can_be_made_again(monkeypatch):
    calls, render = iter(range(4)), assembler.render

    def interrupted(step):
        if next(calls) == 3:
            raise KeyboardInterrupt
        return render(step)

    f = compiled(many_kernels)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(assembler, "render", interrupted)
        f(X)
    assert_close(f(X)[0], np.tanh(X[:20]).sum())


@is_direct
def test_the_library_and_its_binding_agree():
    text = "define float @f(float %x) nounwind {\n%y = fmul float %x, 1.5\nret float %y\n}"
    direct, host = machine.llvm(), portable.host()
    assert direct.host() == host
    for optimise in (True, False):
        assert direct.emit(text, host, optimise=optimise) == portable.emit(text, host, optimise=optimise)
    with pytest.raises(RuntimeError, match="parsing error"):
        direct.emit("define nonsense", host, optimise=True)


@is_direct
def test_llvm_is_not_resident_beside_a_large_step():
    def resident_kib():
        lines = Path("/proc/self/smaps").read_text().partition("libllvmlite.so")[2].splitlines()
        code = next(n for n, line in enumerate(lines) if " r-xp " in line)
        return int(next(line for line in lines[code:] if line.startswith("Rss:")).split()[1])

    compiled(xp.negative)(np.ones(1 << 21))
    compiled(xp.exp)(X)
    beside_small = resident_kib()
    assert compiled(xp.exp)(np.zeros(1 << 21)).min() == 1
    assert resident_kib() < beside_small / 4
    assert_close(compiled(xp.tanh)(X), np.tanh(X))


@pytest.mark.parametrize(
    ("f", "shapes", "is_early"),
    [
        (xp.matmul, [(40, 50), (50, 60)], True),
        (F.conv2d, [(2, 8, 9, 9), (32, 8, 3, 3)], True),
        (xp.matmul, [(1, 50), (50, 60)], False),
        (F.conv2d, [(2, 1, 9, 9), (2, 1, 3, 3)], False),
    ],
)
def test_only_a_wide_product_is_started_before_the_plan(monkeypatch, f, shapes, is_early):
    started, before_planning = [], []
    add, plan_for = batches.Batches.add, assembler.plan_for
    monkeypatch.setattr(batches.Batches, "add", lambda *a, **k: started.append(add(*a, **k)) or started[-1])
    monkeypatch.setattr(assembler, "plan_for", lambda *a: before_planning.extend(started) or plan_for(*a))
    result = compiled(f)(*map(np.ones, shapes))
    assert np.all(result == (50 if f is xp.matmul else np.prod(shapes[1][1:])))
    assert len(before_planning) == is_early
    assert set(before_planning) <= set(started[len(before_planning) :])
