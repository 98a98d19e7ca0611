from types import SimpleNamespace

import numpy as np
import pytest

from benchmarks import compare, filling, shapes, workloads
from benchmarks.runners import name_outputs

VALUE = np.array(2.0, np.float32)
GRADIENT = np.array([1.0, -3.0, 0.0], np.float32)


def find_mismatch(*sides):
    return compare.find_mismatch(*(name_outputs((value, gradients)) for value, *gradients in sides))


def test_rounding_is_accepted():
    assert find_mismatch([VALUE, GRADIENT + 1e-6], [VALUE, GRADIENT]) is None


@pytest.mark.parametrize(
    ("outputs", "complaint"),
    [
        ([VALUE, GRADIENT * 1.001], "gradient 0 is off"),
        ([VALUE + 0.01, GRADIENT], "value is off"),
        ([VALUE, GRADIENT * np.nan], "not finite"),
        ([VALUE, GRADIENT[None]], "shape"),
        ([VALUE, GRADIENT.astype(np.float64)], "float64"),
        ([VALUE], "gradient 0 is on one side only"),
    ],
)
def test_wrong_outputs_are_rejected(outputs, complaint):
    assert complaint in find_mismatch(outputs, [VALUE, GRADIENT])


def test_zeros_do_not_pass_for_a_tiny_gradient():
    assert "gradient 0 is off" in find_mismatch([VALUE, GRADIENT * 0], [VALUE, GRADIENT * 1e-12])


def test_float64_is_held_to_more_than_float32_accuracy():
    third = np.array(1 / 3)
    assert "value is off" in find_mismatch([third.astype(np.float32).astype(np.float64)], [third])


def test_workload_data_does_not_depend_on_earlier_builds():
    first = workloads.build("chain").params[0]
    workloads.build("distance")
    np.testing.assert_array_equal(workloads.build("chain").params[0], first)


def test_an_update_without_momentum_does_not_pass_for_rounding():
    start = {"w": np.ones(100, np.float32)}
    gradient = np.linspace(-1, 1, 100, dtype=np.float32)

    def moved(steps):
        return {f"{compare.CHANGE} w": (start["w"] - steps * 1e-3 * gradient) - start["w"]}

    assert compare.find_mismatch(moved(2.92), moved(2.9)) is None
    assert "change in w is off" in compare.find_mismatch(moved(2), moved(2.9))


def test_a_wrong_gradient_of_filling_is_never_timed(monkeypatch):
    assert filling.seconds_for(50) > 0
    monkeypatch.setattr("xpgrad.xp.sum", lambda u: u[-1])
    with pytest.raises(ArithmeticError):
        filling.seconds_for(50)


def test_wrong_results_on_changing_shapes_are_never_timed(monkeypatch):
    def faulty_jit(f):
        def doubled(*args):
            value, gradients = f(*args)
            return value, [2 * gradient for gradient in gradients]

        doubled.stats = SimpleNamespace(compiles=0, eager_calls=0)
        return doubled

    monkeypatch.setattr("xpgrad.jit", faulty_jit)
    with pytest.raises(ArithmeticError, match="gradient 0 is off"):
        shapes.measure("jit", [(1, 3), (2, 4)])
