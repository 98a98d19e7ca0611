"""The examples use only the standard on their arrays, so another backend gives NumPy's results."""

import importlib

import pytest

import xpgrad as xg
from tests.helpers import assert_close

OPTIONS = {
    "char_lstm": "--steps 2 --width 4 --characters 3",
    "graph_laplacian": "--steps 2 --nodes 40 --hops 2",
    "neural_ode": "--steps 2 --width 4 --paths 4",
    "super_resolution_gan": "--steps 2 --width 2",
}


@pytest.mark.parametrize("name", OPTIONS)
def test_a_few_steps_on_the_strict_backend_give_the_same_weights(name, tmp_path, monkeypatch):
    example, saved = importlib.import_module(f"examples.{name}"), []
    monkeypatch.setattr(xg, "save", lambda path, tree: saved.append(tree))
    for backend in ("numpy", "strict"):
        example.main([*OPTIONS[name].split(), f"--backend={backend}", f"--output={tmp_path}"])
    expected, found = (next(iter(tree.values())) if isinstance(tree, dict) else tree for tree in saved)
    for key, value in found.state_dict().items():
        assert xg.backend_of(value).name == "strict"
        assert_close(value, expected.state_dict()[key], rtol=0, atol=1e-4)
