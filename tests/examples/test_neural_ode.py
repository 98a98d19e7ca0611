"""The neural ODE example follows new paths for ten times as long as it was trained on."""

import numpy as np

from examples import neural_ode
from tests.examples.support import figures
from tests.helpers import assert_close
from xpgrad import xp


def test_the_solver_gives_the_exact_paths_for_the_true_field():
    model, truth = neural_ode.NeuralODE(), neural_ode.true_paths(np.array([0.3, 1.8]), 1, neural_ode.LONG)
    model.field = lambda y: (
        y * (1 - xp.sum(y**2, axis=1, keepdims=True)) / 2 + y @ np.float32([[0, 1], [-1, 0]])
    )
    assert_close(model(truth[0], neural_ode.LONG), truth[1:], rtol=0, atol=1e-4)


def test_it_learns_the_limit_cycle(tmp_path, capsys):
    neural_ode.main(["--steps=250", f"--output={tmp_path}"])
    assert figures(capsys.readouterr().out, "true paths")[0] < 0.1  # The cycle's radius is 1.
    assert sorted(path.name for path in tmp_path.iterdir()) == ["ode.safetensors", "paths.png"]
