import re
import sys

import numpy as np
import pytest

import xpgrad as xg
from tests.conftest import require
from xpgrad.cli import main


def test_backends_lists_each_one_or_its_reason(capsys):
    assert main(["backends"]) == 0
    sections = {part.split()[0]: part for part in re.split(r"\n(?=\S)", capsys.readouterr().out)}
    assert list(sections)[:4] == ["numpy", "cupy", "dpnp", "strict"]
    assert np.__version__ in sections["numpy"]
    for name, text in sections.items():
        expected = (
            ["devices:", "float32"] if name in xg.available_backends() else ["unavailable", "pip install"]
        )
        assert all(word in text for word in expected)


@pytest.mark.parametrize("name", ["numpy", "dpnp", "cupy"])
def test_the_demo_learns_and_cross_checks(name, capsys):
    assert main(["demo", "--backend", require(name).upper()]) == 0
    output = capsys.readouterr().out
    assert f"on {name}" in output and "1438 to train on, 359 held out" in output
    assert float(re.search(r"accuracy: ([\d.]+)%", output)[1]) >= 96
    assert " 0 eager calls" in output and "generated kernels" in output
    # Three engines eagerly, and the two exact ones compiled.
    assert output.count("passed") == 5 * len(xg.available_backends())


def test_an_unknown_backend_is_one_line(capsys):
    assert main(["demo", "--backend", "[red]gpu"]) == 1
    assert capsys.readouterr().err.startswith("xpgrad: Unknown backend '[red]gpu'. Use one of 'numpy'")


def test_the_demo_names_its_extra(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    assert main(["demo"]) == 1
    assert "pip install scikit-learn" in capsys.readouterr().err
