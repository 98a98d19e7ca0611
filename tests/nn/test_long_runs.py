"""A run survives being killed, and does not grow."""

import os
import signal
import subprocess
import sys

import pytest

import xpgrad as xg
from tests.nn import training_run


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.parametrize(
    ("mode", "faults"),
    # The second kill leaves the checkpoint of step 10, which is the last of an epoch.
    [("eager", ["step:5", "write:12", "rename:16"]), ("compiled", ["write:8"])],
)
def test_a_killed_run_ends_as_an_unbroken_one(tmp_path, mode, faults):
    (tmp_path / "broken").mkdir()
    path, unbroken = tmp_path / "broken" / "run", tmp_path / "unbroken"
    training_run.train(unbroken, mode)
    for fault in faults:
        done = subprocess.run([sys.executable, training_run.__file__, path, mode, fault], timeout=300)
        assert done.returncode == -signal.SIGKILL
        assert len(xg.load(path)["losses"]) == (int(fault.partition(":")[2]) - 1) // 2 * 2
    assert len(os.listdir(path.parent)) == 2
    xg.seed(2)
    training_run.train(path, mode)
    assert len(xg.load(path)["losses"]) == 20
    assert path.read_bytes() == unbroken.read_bytes()
    assert os.listdir(path.parent) == ["run"]
