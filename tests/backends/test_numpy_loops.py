"""The quicker routes give what NumPy's own do."""

import itertools

import numpy as np
import pytest

from xpgrad.backends import numpy_loops

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_where_keeps_every_bit(dtype):
    values = np.array([0.0, -0.0, np.nan, -np.inf, 1e-42, 3.5], dtype)
    full = RNG.choice(values, (2, 70, 70))
    operands = [*values[:3], np.array(0, dtype), full, full[0], full[:, ::-1, :1], full.mT]
    for condition in RNG.random((70, 70)) < 0.5, (RNG.random((70, 70)) < 0.5).T:
        for x, y in itertools.product(operands, repeat=2):
            found, expected = numpy_loops.where(condition, x, y), np.where(condition, x, y)
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            assert found.tobytes() == expected.tobytes()


def test_arithmetic_on_few_columns():
    points = RNG.random((3000, 4, 3))
    operands = [points[:, 1], points[::-1, 0], points[:, 0, :1], points[0, 0], points[:, 2].copy("F")]
    for x, y in itertools.product(operands, repeat=2):
        np.testing.assert_array_equal(numpy_loops.arithmetic(np.divide, x, y), x / y, strict=True)
    expected = points.copy()
    expected[:, 1] += points[:, 0]
    numpy_loops.increase(points[:, 1], points[:, 0])
    np.testing.assert_array_equal(points, expected)


def test_sums_of_short_rows():
    x = RNG.random((500, 4, 30)).astype(np.float32)
    for axes in (2,), (1, 2):
        exact = x.sum(axes, np.float64, keepdims=True)
        np.testing.assert_allclose(numpy_loops.sum_of_rows(x, axes), exact, rtol=3e-7)
    assert all(numpy_loops.sum_of_rows(x, axes) is None for axes in [(0,), (1,), (0, 2)])
