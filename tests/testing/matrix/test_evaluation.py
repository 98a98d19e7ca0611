import numpy as np
import pytest

import xpgrad as xg
from xpgrad import nn, xp
from xpgrad.backends.selection import resolve
from xpgrad.testing import Case
from xpgrad.testing.matrix.evaluation import check_row
from xpgrad.testing.matrix.selection import Selection

X = np.array([0.3, -1.2, 2.0])


def cells(*cases, backend="strict", order=1):
    """The eager cells of the values and the tape."""
    columns = Selection(engines=("values", "tape"), modes=("eager",)).columns
    return list(check_row(cases, resolve(backend), columns, order).values())


def statuses(*cases, **options):
    return [cell.status for cell in cells(*cases, **options)]


@xg.custom_vjp
def wrong_in_second(x, y):
    return x * y


wrong_in_second.defvjp(lambda x, y: (x * y, (x, y)), lambda kept, g: (g * kept[1], -g * kept[0]))


def test_every_float_argument_is_differentiated_by_default():
    assert statuses(Case(wrong_in_second, X, X + 1)) == ["passed", "failed"]
    assert statuses(Case(wrong_in_second, X, X + 1, argnums=0)) == ["passed", "passed"]
    assert statuses(Case(lambda i, p: xp.take(p["x"], i), np.array([0, 0]), {"x": X})) == ["passed", "passed"]
    assert statuses(Case(lambda m: m(xp.ones(2, dtype=xp.float32)), nn.Linear(2, 1)))[1] == "passed"


@pytest.mark.parametrize("case", [Case(xp.argsort, X), Case(xp.abs, np.arange(3)), Case(xp.sin, X, order=0)])
def test_a_derivative_that_was_not_compared_has_not_passed(case):
    assert statuses(case) == ["passed", "not run"]


def test_values_are_checked_on_the_backends_own_arrays():
    def delegating(x):
        return x * 2 if isinstance(x, np.ndarray) else x * 3

    assert statuses(Case(delegating, X, order=0))[0] == "failed"
    assert statuses(Case(lambda x: x.sum(), X))[0] == "failed"


@pytest.mark.parametrize(
    ("reference", "reason"),
    [
        (np.sin, ""),
        (lambda x: np.sin(x) * (1 + 1e-7), "value[0] is 0.2955"),
        (lambda x: np.where(x > 1, np.nan, np.sin(x)), "value[2]"),
        (lambda x: np.sin(x).astype("float32"), "the reference gives float32[3]"),
    ],
)
def test_a_reference_shows_a_fault_that_all_backends_share(reference, reason):
    cell = cells(Case(xp.sin, X, reference=reference), order=0)[0]
    assert cell.status == ("failed" if reason else "passed") and reason in cell.reason


def test_one_bad_call_fails_its_row_and_is_named():
    cell = cells(Case(xp.multiply, X, X), Case(wrong_in_second, X, X + 1), Case(xp.abs, np.arange(2)))[1]
    assert cell.status == "failed" and cell.reason.endswith("[1 of 2 calls, such as call 2]")


def test_a_reference_that_is_all_noise_gives_no_pass():
    cell = cells(Case(lambda x: x + 7e16, np.array([1e-191])))[1]
    assert cell.status == "not run" or cell.error < 1e-6


def test_a_dtype_that_the_device_lacks():
    double, single = Case(xp.sin, X), Case(xp.sin, X.astype("float32"))
    assert cells(double, backend="strict:no_float64")[0][::2] == ("unsupported", "the device has no float64")
    assert cells(double, single, backend="strict:no_float64")[0][::2] == (
        "passed",
        "1 of 2 calls could be compared",
    )


def test_a_case_refuses_what_is_no_call():
    with pytest.raises(TypeError, match="needs a function"):
        Case(X)
    with pytest.raises(ValueError, match="order"):
        Case(xp.sin, X, order=-1)
