"""What every later release owes to programs and files of the first. Never regenerate a fixture."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest

import xpgrad as xg
from tests import public_api
from tests.fixtures import run
from tests.helpers import assert_close, host
from xpgrad import nn, xp
from xpgrad.deprecation import deprecated
from xpgrad.testing.matrix import files

FIXTURES = Path(__file__).with_name("fixtures")
VALUES = json.loads((FIXTURES / "values-1.json").read_text())


def test_no_public_name_signature_or_flag_is_broken_or_unrecorded():
    old, new = json.loads(public_api.SNAPSHOT.read_text()), public_api.current()
    assert public_api.breaks(old, new) == []
    assert new == old, "Run `python -m tests.public_api`. What it records is public for good."


@pytest.mark.parametrize(
    ("function", "is_kept"),
    [
        (lambda x, y=1, *, k=2: 0, True),
        (lambda x=0, y=1, z=3, *more, k=2, j=4: 0, True),
        (lambda x, y=1, k=2: 0, True),
        (lambda a, y=1, *, k=2: 0, False),
        (lambda x, /, y=1, *, k=2: 0, False),
        (lambda x, y=2, *, k=2: 0, False),
        (lambda x, y, *, k=2: 0, False),
        (lambda x, *, y=1, k=2: 0, False),
        (lambda x, z=0, y=1, *, k=2: 0, False),
        (lambda x, y=1: 0, False),
        (lambda x, y=1, *, k=2, j: 0, False),
    ],
)
def test_the_snapshot_tells_a_break_from_an_addition(function, is_kept):
    old, new = map(public_api.signature_of, (lambda x, y=1, *, k=2: 0, function))
    assert public_api.breaks({"f": old, "gone": None}, {"f": new}) == ["f", "gone"][is_kept:]


def test_a_version_1_checkpoint_opens_whole_and_its_run_goes_on():
    state = xg.load(FIXTURES / "checkpoint-1.safetensors", like=run.new_state())
    assert repr(xg.load(FIXTURES / "checkpoint-1.safetensors")["plain"]) == repr(run.PLAIN)
    assert_close(state["model"].eval()(np.eye(3)), VALUES["output"], rtol=1e-12)
    state["model"].train()
    assert_close(
        run.trained(state, 4)["model"][3].weight.value, VALUES["weight after 4 more steps"], rtol=1e-7
    )


def test_an_exported_model_keeps_its_parameters():
    model = xg.onnx.load(FIXTURES / "model-1.onnx")
    assert [name for name, _ in model.named_buffers()] == ["1.running_mean", "1.running_var"]
    assert_close(model(np.eye(3)), VALUES["output"], rtol=1e-9)


def test_a_version_1_matrix_opens_whole():
    matrix = files.read(FIXTURES / "matrix-1.json")
    assert [(own.backend, own.label, own.absent) for own in matrix.runs] == [
        ("numpy", "laptop", ""),
        ("cupy", "server", ""),
        ("dpnp", "laptop", "dpnp is not installed."),
    ]
    assert (matrix.title, matrix.runs[0].environment) == ("mylib", {"numpy": "2.4.6", "device": "cpu"})
    assert matrix.runs[0].rows["norm"]["tape", "compiled"] == (
        "failed",
        0.5,
        "the slope is wrong",
        "import mylib\n",
    )
    assert sorted(matrix.counts().elements()) == [
        "compiled only",
        "failed",
        "not run",
        "passed",
        "unsupported",
    ]


def test_the_generators_first_values(backend):
    with xg.use_backend(backend):
        generator = xg.random.Generator(2026)
        draws = {
            "bits": generator.bits(3),
            "uniform": generator.uniform(3),
            "uniform float32": generator.uniform(3, dtype=xp.float32),
            "integers": generator.integers(3, low=-5, high=1000),
            "bernoulli": generator.bernoulli(8, p=0.3),
            "permutation": generator.permutation(8),
        }
        assert_close(generator.normal(3), VALUES["normal"], rtol=1e-14)
    assert {name: host(x).tolist() for name, x in draws.items()} == {name: VALUES[name] for name in draws}


def test_a_loaders_order():
    few, many = (
        nn.data.DataLoader(np.arange(n), size, shuffle=True, seed=1) for n, size in ((8, 3), (100_000, 4))
    )
    assert (np.concatenate(list(few)).tolist(), next(iter(many)).tolist()) == (
        VALUES["order"],
        VALUES["order of many"],
    )


def test_what_is_deprecated_warns_at_the_callers_line_and_works(recwarn):
    old = deprecated(since="0.2", use="new")(lambda x: x + 1)
    partly = deprecated(since="0.2", use="axis", argument="dim")(lambda axis=0, dim=None: dim or axis)
    assert (old(1), partly(axis=3), partly(dim=4)) == (2, 3, 4)
    places = [(own.category, own.filename, own.lineno + 1) for own in recwarn]
    assert places == [(DeprecationWarning, __file__, sys._getframe().f_lineno - 1)] * 2
    assert str(recwarn[1].message).endswith(
        "'dim' is deprecated since xpgrad 0.2, and keeps working. Use axis."
    )
