"""`var` and `std` at the ends of the range, on constant data and with nothing to divide by."""

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close, compiled
from xpgrad import xp

# Its mean is 3 and its variance 14 / 4.
DATA = np.array([1.0, 2.0, 3.0, 6.0])
DISTANCES, STD = DATA - 3, np.sqrt(3.5)
CENTRING = np.eye(4) - 1 / 4
SCALES = [(np.float64, s) for s in (1e-300, 1e-200, 1e-155, 1.0, 1e200, 2.5e307)]
SCALES += [(np.float32, s) for s in (1e-35, 1e-22, 1e25, 5e37)]


def tolerance(dtype):
    return 30 * np.finfo(dtype).eps


@pytest.mark.parametrize(("dtype", "scale"), SCALES)
def test_values_and_slopes_are_right_wherever_they_are_representable(dtype, scale, backend):
    x, close = xg.to((DATA * scale).astype(dtype), backend), tolerance(dtype)
    direction = xg.to(np.array([0, 0, 0, 1], dtype), backend)

    def everything(x, direction):
        slopes = [xg.grad(f)(x) for f in (xp.std, xp.var)]
        return xp.std(x), *slopes, *[xg.jvp(f, (x,), (direction,))[1] for f in (xp.std, xp.var)]

    for f in (everything, compiled(everything)):
        std, std_slope, var_slope, std_change, var_change = f(x, direction)
        assert_close(std, STD * scale, close)
        assert_close(std_slope, DISTANCES / (4 * STD), close, close)
        assert_close(var_slope, DISTANCES / 2 * scale, close, close * scale)
        assert_close(std_change, 3 / (4 * STD), close)
        assert_close(var_change, 1.5 * scale, close)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
@pytest.mark.parametrize("outer", ["tape", "forward"])
@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning")
def test_curvatures_far_from_one(scale, outer, exact_engine):
    def curvature(f, direction):
        gradient = xg.grad(f, engine=exact_engine)
        return xg.grad(lambda x: xp.sum(gradient(x) * direction), engine=outer)(DATA * scale)

    direction = np.array([1.0, 0, -2, 0])
    hessian = (CENTRING - np.outer(DISTANCES, DISTANCES) / 14) / (4 * STD)
    assert_close(curvature(xp.std, direction), hessian @ direction / scale, 1e-13)
    assert_close(curvature(xp.var, direction * scale), CENTRING @ direction * scale / 2, 1e-13)


def test_a_variance_is_representable_though_the_sum_of_squares_is_not(backend):
    x = xg.to(np.tile([1e154, -1e154], 8), backend)
    for f in (xp.var, compiled(xp.var)):
        assert_close(f(x), 1e308, 1e-15)


def test_each_row_has_its_own_scale(backend):
    scales = np.array([1e-200, 1, 0, 1e200])
    x = xg.to(np.outer(scales, DATA), backend)
    assert_close(xp.std(x, axis=1), STD * scales, 1e-15)
    assert_close(xg.vmap(xg.grad(xp.std))(x), np.outer(scales > 0, DISTANCES / (4 * STD)), 1e-14, 1e-15)


def test_complex_data_whose_parts_differ_in_size(backend):
    x = xg.to(1e200 + 1e-200j * DATA, backend)
    assert_close(xp.std(x), STD * 1e-200, 1e-15)
    assert_close(xg.grad(xp.std)(x), 1j * DISTANCES / (4 * STD), 1e-14, 1e-15)


@pytest.mark.parametrize("constant", [0.1, np.float32(0.7), 1.7e308, 0.1 + 0.7j])
def test_constant_data_has_no_spread_and_no_slope(constant, backend, exact_engine):
    x = xg.to(np.full(3, constant), backend)
    for f in (xp.std, xp.var):
        both = xg.value_and_grad(f, engine=exact_engine)
        for value, slope in (both(x), compiled(both)(x)):
            assert_close(value, 0)
            assert_close(slope, np.zeros(3))
    assert_close(xg.jvp(xg.grad(xp.std, engine=exact_engine), (x,), (x,))[1], np.zeros(3))


def test_the_variance_curves_on_constant_data(exact_engine):
    gradient = xg.grad(xp.var, engine=exact_engine)
    assert_close(xg.jvp(gradient, (np.full(4, 0.1),), (np.eye(4)[0],))[1], CENTRING[0] / 2)


def test_a_discarded_row_of_nans_contributes_nothing(exact_engine):
    x = np.array([DATA, [np.nan, 1, np.inf, 0]])
    found = xg.grad(lambda x: xp.std(x, axis=1)[0], engine=exact_engine)(x)
    assert_close(found, [DISTANCES / (4 * STD), np.zeros(4)], 1e-15)


@pytest.mark.parametrize("f", [xp.var, xp.std])
def test_with_nothing_to_divide_by_the_result_is_nan(f, backend):
    x = xg.to(np.array([[1.0, 2.0]]), backend)
    assert_close(f(x, correction=2), np.nan)
    assert_close(f(x[:, :0], axis=1), [np.nan])
    assert_close(f(x[:0, :], axis=1), np.zeros(0))
    assert_close(f(x, axis=()), np.zeros((1, 2)))


def test_half_precision_does_not_overflow_on_the_way():
    x = np.array([300, -300] * 4, np.float16)
    value, slope = xg.value_and_grad(xp.std)(x)
    assert (value.dtype, slope.dtype) == (np.float16, np.float16)
    assert_close(value, 300)
    assert_close(slope, np.sign(x) / 8)
