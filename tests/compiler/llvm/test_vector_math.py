"""The error of the generated exp, log and tanh, in units in the last place."""

import contextlib
import decimal

import numpy as np
import pytest

from tests.compiler import plans
from tests.helpers import compiled
from xpgrad import xp

MOST_ULPS = {"exp": 1.5, "log": 1.5, "tanh": 4}

pytestmark = [
    pytest.mark.parametrize("name", MOST_ULPS),
    pytest.mark.parametrize("target", [contextlib.nullcontext, plans.baseline_processor]),
]


def test_float32_over_the_whole_range(name, target):
    x = np.arange(0, 2**32, 1021).astype(np.uint32).view(np.float32)
    with target():
        found = compiled(getattr(xp, name))(x)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.float64))
        rounded = exact.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(found[~finite], rounded[~finite])
    errors = np.abs(found[finite] - exact[finite]) / np.spacing(np.abs(rounded[finite]))
    assert errors.max() <= MOST_ULPS[name]


def exactly(name, x):
    if name == "tanh":
        grown = (2 * x).exp()
        return (grown - 1) / (grown + 1)
    return x.exp() if name == "exp" else x.ln()


def test_float64_against_fifty_digits(name, target):
    rng = np.random.default_rng(0)
    wide = {
        "exp": rng.uniform(-746, 709.7, 1000),
        "log": np.exp2(rng.uniform(-1074, 1023.9, 1000)),
        "tanh": np.exp2(rng.uniform(-60, 5, 1000)),
    }
    x = np.append(wide[name], rng.uniform(-1, 1, 2000) + (name == "log"))
    with target():
        found = compiled(getattr(xp, name))(x)
    with decimal.localcontext(prec=50):
        for argument, result in zip(x, found):
            exact = exactly(name, decimal.Decimal(argument))
            unit = decimal.Decimal(np.spacing(abs(float(exact))))
            assert abs(decimal.Decimal(result) - exact) / unit <= MOST_ULPS[name], argument
