"""Real processes that crash, hang and make noise."""

import os
import sys
from functools import partial

import pytest

import xpgrad as xg
from xpgrad.testing.matrix import runner
from xpgrad.testing.matrix.selection import Selection
from xpgrad.testing.matrix.sources import module_cases

CASES = """
import os, sys, time
import numpy as np
import xpgrad as xg

def on_strict(act):
    def f(x):
        if xg.backend_of(x).name == "strict":
            act()
        return x * 2
    return f, np.ones(2)

def abort():
    if sys.platform != "win32":
        import resource
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()

def sleep():
    time.sleep(1000)

def spoil():
    type(xg.get_backend()).from_numpy = None
    raise RuntimeError("illegal address")

CASES = {
    "aborts": on_strict(abort),
    "prints": on_strict(lambda: (os.write(1, b"noise"), print("more", end=""), sys.stdin.read())),
    "exits": on_strict(lambda: sys.exit("giving up")),
    "spoils": on_strict(spoil),
    "fine": on_strict(int),
    "hangs": on_strict(sleep),
    "last": on_strict(int),
}
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(text, backends, patterns=(), **options):
        (path := tmp_path / f"{tmp_path.name}.py").write_text(text)
        selection = Selection(backends, ("values",), ("eager",), patterns)
        found = runner.run_matrix("cases", partial(module_cases, str(path)), selection, **options)
        return {own.backend: {case: cell for case, _, cell in own.cells()} for own in found.runs}

    return run


def test_a_crash_marks_its_own_cells_and_the_run_goes_on(run, tmp_path):
    found = run(CASES, ("strict", "numpy"), ("aborts", "prints", "exits", "spoils", "fine"))
    assert [cell.status for cell in found["numpy"].values()] == ["passed"] * 5
    cells = found["strict"]
    assert [cell.status for cell in cells.values()] == ["failed", "passed", "failed", "failed", "passed"]
    assert cells["aborts"].reason.startswith("crashed") and "illegal address" in cells["spoils"].reason
    assert "giving up" in cells["exits"].reason
    if os.name == "posix":
        assert f"SIGABRT, in abort at {tmp_path.name}.py:" in cells["aborts"].reason


@pytest.mark.parametrize(("patience", "then"), [(3, "passed"), (1, "not run")])
def test_a_hang_is_cut_short_and_located(patience, then, run, monkeypatch):
    ask = runner.Process.ask
    # Only the hang gets a short limit, so that a busy machine cannot fail the rest.
    monkeypatch.setattr(
        runner.Process, "ask", lambda self, what, s: ask(self, what, 2 if what == "hangs" else s)
    )
    monkeypatch.setattr(runner, "_MOST_HANGS_IN_A_ROW", patience)
    cells = run(CASES, ("strict",), ("hangs", "last"))["strict"]
    assert cells["hangs"].status == "failed" and cells["hangs"].reason.startswith(
        "hung: no answer in 2 s, in "
    )
    assert cells["last"].status == then


def test_a_backend_that_dies_as_it_loads_fails_its_cells(run, tmp_path):
    (info := tmp_path / "dying-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: dying\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[xpgrad.backends]\ndying = dying:load\n")
    (tmp_path / "dying.py").write_text("import os\nos._exit(7)\n")
    found = run(CASES, ("dying", "numpy"), ("fine",))
    assert found["dying"]["fine"][::2] == (
        "failed",
        "While starting, it crashed: the process exited with status 7",
    )
    assert found["numpy"]["fine"].status == "passed"


def test_a_backend_that_was_named_must_be_there(run):
    with pytest.raises(xg.XpgradError, match="no device 'gpu9'"):
        run(CASES, ("strict:gpu9",))
