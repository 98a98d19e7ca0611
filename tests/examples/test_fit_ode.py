"""The ODE example recovers the parameters that made its data."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from tests.helpers import assert_close

SCRIPT = str(Path(__file__).parents[2] / "examples" / "fit_ode.py")


def test_exact_counts_give_the_true_parameters():
    example = SimpleNamespace(**runpy.run_path(SCRIPT))
    fitted, _ = example.fit(example.observe(noise=0))
    for name, truth in example.TRUTH.items():
        assert_close(fitted[name], truth, rtol=1e-6)


def test_noisy_counts_give_them_within_the_stated_errors(capsys):
    example = SimpleNamespace(**runpy.run_path(SCRIPT, run_name="__main__"))
    for name, truth in example.TRUTH.items():
        assert np.all(abs(example.fitted[name] - truth) < 3 * example.errors[name])
        assert np.all(example.errors[name] < 0.05 * truth)
    assert capsys.readouterr().out.count("truly") == 5
