"""The registration example: its gradient is right, and it finds the true matches."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from scipy.spatial import KDTree

import xpgrad as xg
from tests.ad.checks import numeric_grad
from tests.helpers import assert_close, compiled

SCRIPT = str(Path(__file__).parents[2] / "examples" / "register_points.py")


def test_the_gradient_matches_differences_of_a_search_through_all_pairs():
    example = SimpleNamespace(**runpy.run_path(SCRIPT))
    source = example.sheet(4)
    targets, neighbours = example.bent(source)[::-1], KDTree(source).query(source, k=4)[1]

    def energy(shifts):
        squares = np.sum(((source + shifts)[:, None] - targets) ** 2, axis=2)
        edges = np.linalg.norm(shifts[:, None] - shifts[neighbours[:, 1:]], axis=2)
        return squares.min(axis=1).sum() / 2 + example.STIFFNESS * edges.sum()

    gradient, query = compiled(xg.grad(example.energy)), KDTree(targets).query
    for shifts in np.random.default_rng(0).normal(0, 0.3, (2, *source.shape)):
        assert_close(
            gradient(shifts, source, neighbours, targets, query), *numeric_grad(energy, shifts), 0, 1e-8
        )
    assert gradient.stats.traces == 1


def test_the_script_finds_the_true_matches(capsys):
    runpy.run_path(SCRIPT, run_name="__main__")
    before, after = map(float, re.findall(r"match (\S+)", capsys.readouterr().out))
    assert before > 0.1 and after < 0.005
