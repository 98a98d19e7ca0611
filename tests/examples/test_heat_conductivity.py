"""The heat example: its gradient is right, and it finds the conductivity."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close, compiled

SCRIPT = str(Path(__file__).parents[2] / "examples" / "heat_conductivity.py")


@pytest.fixture(scope="module")
def heat():
    return SimpleNamespace(**runpy.run_path(SCRIPT))


def dense_temperatures(conductivity, heaters):
    """The same physics, cell by cell, with NumPy alone."""
    side = round(np.sqrt(len(conductivity)))
    k, matrix = conductivity.reshape(side, side), np.zeros((side,) * 4)
    for i, j in np.ndindex(side, side):
        for neighbour in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
            if 0 <= min(neighbour) <= max(neighbour) < side:
                face = 2 * k[i, j] * k[neighbour] / (k[i, j] + k[neighbour])
                matrix[i, j, i, j] += face
                matrix[i, j][neighbour] -= face
            else:
                matrix[i, j, i, j] += 2 * k[i, j]
    return np.linalg.solve(matrix.reshape(side**2, side**2), heaters)


def test_the_gradient_matches_differences_of_a_dense_model(heat):
    measured = dense_temperatures(heat.TRUE_CONDUCTIVITY, heat.HEATERS)
    point, *directions = np.random.default_rng(0).normal(0, 0.5, (5, heat.CELLS.size))

    def misfit(x):
        return np.sum((dense_temperatures(np.exp(x), heat.HEATERS) - measured) ** 2)

    slopes = [(misfit(point + 1e-5 * d) - misfit(point - 1e-5 * d)) / 2e-5 for d in directions]
    for gradient in (xg.grad(heat.misfit), compiled(xg.grad(heat.misfit))):
        assert_close(directions @ gradient(point, measured), slopes, rtol=1e-6)
    pushed = xg.jvp(lambda x: heat.misfit(x, measured), [point], [directions[0]])[1]
    assert_close(pushed, slopes[0], rtol=1e-6)


def test_the_script_recovers_the_conductivity(capsys):
    runpy.run_path(SCRIPT, run_name="__main__")
    before, after = re.findall(r"misfit (\S+), .* (\S+)%", capsys.readouterr().out)
    assert float(after[0]) < 1e-6 * float(before[0])
    assert float(before[1]) > 70 and float(after[1]) < 2
