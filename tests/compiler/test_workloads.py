"""The benchmark workloads, compiled, against their eager gradients."""

import numpy as np
import pytest

from benchmarks import workloads
from benchmarks.runners.xpgrad_eager import differentiate
from tests.helpers import assert_close, compiled


@pytest.mark.parametrize(
    "name", ["chain", "distance", "stiffness", "mixture", "diffusion", "mlp", "lstm", "laplacian"]
)
def test_value_and_gradient(name):
    workload = workloads.build(name)
    step = differentiate(workload)
    value, gradients = compiled(step)(workload.params, *workload.data)
    # In float64, so that the reference's own rounding does not count.
    wide = [x.astype(np.float64) if x.dtype.kind == "f" else x for x in (*workload.params, *workload.data)]
    exact, exact_gradients = step(wide[: len(gradients)], *wide[len(gradients) :])
    tolerance = 1e-5 if value.dtype == np.float32 else 1e-12
    assert_close(value, exact, rtol=tolerance)
    for found, expected, parameter in zip(gradients, exact_gradients, workload.params, strict=True):
        assert found.dtype == parameter.dtype
        assert_close(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())
