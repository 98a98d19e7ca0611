"""Real pytest runs, which find the plugin by its entry point."""

import os
import subprocess
import sys
from importlib.metadata import entry_points

import pytest

from xpgrad.testing.matrix import files

LIBRARY = """
import numpy as np
from array_api_compat import array_namespace

def norm(x, *, xp=None, dtype=None):
    xp = xp or array_namespace(x)
    return xp.sqrt(xp.sum(_square(x), dtype=dtype))

def _square(x):
    return x * x

def numpy_only(x):
    return np.asarray(x) * 2

def untested(x): ...
"""
TESTS = """
import numpy as np, pytest
from mylib import norm, numpy_only

@pytest.mark.parametrize("size", [2, 3])
def test_norm(size):
    assert norm(np.ones(size), xp=np, dtype=np.float64) == size**0.5

def test_numpy_only():
    assert numpy_only(np.ones(1)) == 2
"""
UNRELATED = """
import sys

def test_modules():
    assert {"pytest_xpgrad", "xpgrad", "numpy"} & set(sys.modules) == {"pytest_xpgrad"}
"""
FIXTURES = """
import pytest, xpgrad as xg

def test_slope(xpgrad_backend, xpgrad_engine):
    x = xg.xp.asarray(3.0)
    assert xg.backend_of(x) is xpgrad_backend
    assert float(xg.grad(lambda x: x * x, engine=xpgrad_engine)(x)) == pytest.approx(6)

@pytest.mark.parametrize("xpgrad_backend", ["numpy:cpu", "numpy:gpu"], indirect=True)
def test_own_choice(xpgrad_backend):
    assert xpgrad_backend.name == "numpy"

def test_skipping(xpgrad_backend):
    if xpgrad_backend.name == "strict":
        pytest.skip("not here")
"""


@pytest.fixture
def run(tmp_path):
    def run(options, **modules):
        for name, text in modules.items():
            (tmp_path / f"{name}.py").write_text(text)
        # Other plugins would only add their start-up time.
        environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
        command = [sys.executable, "-m", "pytest", "-q", "-p", "xpgrad", *options.split()]
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    return run


def test_an_unrelated_run_imports_nothing(run):
    assert [entry.value for entry in entry_points(group="pytest11", name="xpgrad")] == ["pytest_xpgrad"]
    status, output = run("", test_other=UNRELATED)
    assert status == 0 and "xpgrad" not in output


def test_fixtures_need_no_option(run):
    status, output = run("--collect-only", test_it=FIXTURES)
    assert status == 0 and "test_slope[cupy-finite_diff]" in output


def test_fixtures_cover_each_backend_and_a_skip_cannot_pass_for_a_run(run):
    options = "--xpgrad-backends numpy,strict,strict:device1 --xpgrad-require numpy,strict:device1"
    status, output = run(f"{options} -p xdist -n 1 -k not(slope)or(not(device1))", test_it=FIXTURES)
    assert status == 1 and "8 passed, 3 skipped" in output
    assert "strict:device1 is required, but nothing ran on it" in output and "numpy is req" not in output


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("-o xpgrad_require=numpy:gpu", 4, "no device 'gpu'"),
        ("--xpgrad-check mylib --xpgrad-baseline mylib.py", 4, "mylib.py is not JSON"),
        ("--xpgrad-check mylob", 1, "no public Python function of 'mylob'"),
    ],
)
def test_bad_options(options, status, message, run, tmp_path):
    found, output = run(options, mylib=LIBRARY, test_it=TESTS)
    assert found == status and message in output and not list(tmp_path.glob("*.json"))


def test_a_librarys_own_tests_give_its_matrix_with_and_without_xdist(run, tmp_path):
    options = "--xpgrad-check=mylib --xpgrad-backends=strict --xpgrad-engines=tape -W error"
    status, output = run(options, mylib=LIBRARY, test_it=TESTS)
    assert status == 1 and "3 passed" in output and "failed: mylib.numpy_only on strict" in output
    matrix = files.read(tmp_path / "xpgrad-matrix.json")
    assert {name: {cell.status for cell in row.values()} for name, row in matrix.runs[0].rows.items()} == {
        "mylib.norm": {"passed"},
        "mylib.numpy_only": {"failed"},
        "mylib.untested": {"not run"},
    }
    again = "-p xdist -n 2 --xpgrad-require=strict --xpgrad-output=again.json"
    status, output = run(f"{options} {again} --xpgrad-baseline=xpgrad-matrix.json")
    assert status == 0 and files.read(tmp_path / "again.json") == matrix
