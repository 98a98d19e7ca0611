import numpy as np
import pytest

from benchmarks import workloads
from benchmarks.compare import find_mismatch

VALUE = np.array(2.0, np.float32)
GRADIENT = np.array([1.0, -3.0, 0.0], np.float32)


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
        ([VALUE], "0 gradients, expected 1"),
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
