"""Rules neither overflow nor cancel where the answer is representable."""

import math
from fractions import Fraction

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import hessian
from tests.helpers import EAGER_AND_COMPILED, assert_close
from xpgrad import xp

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")

SLOPES = {
    "asinh": (xp.asinh, 1e200, 1e-200),
    "acosh": (xp.acosh, 1e200, 1e-200),
    "log10": (xp.log10, 1e307, 1e-307 / np.log(10)),
    "expm1": (xp.expm1, -700.0, np.exp(-700)),
    "hypot": (lambda x: xp.hypot(x, 3e200), 4e200, 0.8),
    "atan2": (lambda x: xp.atan2(x, 3e-200), 4e-200, 0.12e200),
    "atan2 at the origin": (lambda x: xp.atan2(x, 2 * x), 0.0, 0.0),
    "reciprocal": (lambda x: 1e-200 / x, 1e-200, -1e200),
    "asin": (xp.asin, 1 - 2.0**-40, (2.0**-39 - 2.0**-80) ** -0.5),
    "tanh": (xp.tanh, -30.0, 4 * np.exp(-60)),
    "tanh far out": (xp.tanh, 1000.0, 0.0),
    "curvature of tanh": (xg.grad(xp.tanh), 30.0, -8 * np.exp(-60)),
    "curvature of tanh far out": (xg.grad(xp.tanh), -1000.0, 0.0),
    "curvature of tanh at 0": (xg.grad(xg.grad(xp.tanh)), 0.0, -2.0),
    "complex tanh": (lambda z: xp.real(xp.tanh(z)), 1000 + 1j, 0j),
    "size of a huge complex": (xp.abs, 1.2e308 + 1.6e308j, 0.6 + 0.8j),
    "size of a tiny complex": (xp.abs, 3 * 2.0**-1060 - 4j * 2.0**-1060, 0.6 - 0.8j),
    "curvature of a polynomial": (xg.grad(lambda x: xp.sum(x ** xp.arange(3.0))), 1e-200, 2.0),
}


@EAGER_AND_COMPILED
@pytest.mark.parametrize("name", SLOPES)
def test_elementwise_slopes(name, wrap, exact_engine, backend):
    f, x, slope = SLOPES[name]
    assert_close(wrap(xg.grad(f, engine=exact_engine))(xg.to(np.array(x), backend)), slope, rtol=1e-14)


@EAGER_AND_COMPILED
def test_a_cotangent_brings_a_quotients_slope_back_into_range(wrap):
    assert_close(wrap(xg.grad(lambda x: xp.log(1 / x)))(np.array(1e-200)), -1e200)


def test_the_mixed_derivative_of_a_power_at_exponent_0(exact_engine):
    def power(v):
        return v[0] ** v[1]

    def in_a_loop(v):
        return xg.scan(lambda _, row: (xg.grad(power)(row)[0], None), 0.0, v[None, :])[0]

    v = np.array([4.0, 0.0])
    assert_close(hessian(power, v, exact_engine, exact_engine), [[0, 0.25], [0.25, np.log(4) ** 2]])
    assert_close(xg.grad(in_a_loop, engine=exact_engine)(v), [0, 0.25])


@EAGER_AND_COMPILED
@pytest.mark.parametrize(
    ("factors", "dtype"),
    [
        ([1e-200, 1e200, 1e200, 1e-200], "float64"),
        ([1e-150, 1e-150, 1e200, 1e200], "float64"),
        ([1e200, 1e-200, 1e-200, 1e100, 1e100], "float64"),
        ([0, 1, 1e-100, 1e200, 1e200], "float64"),
        ([1e-15, -1e-15, 1e25, 1e25], "float32"),
        ([0.25] * 60 + [4] * 70, "float32"),
    ],
)
@pytest.mark.sweep(one_in=3)
def test_a_product_whose_stretches_are_out_of_range(factors, dtype, wrap, exact_engine, backend):
    x = np.array(factors, dtype)
    exact = [Fraction(float(factor)) for factor in x]
    others = [float(math.prod(exact[:k] + exact[k + 1 :])) for k in range(len(x))]
    found = wrap(xg.grad(xp.prod, engine=exact_engine))(xg.to(x, backend))
    assert_close(found, others, rtol=20 * np.finfo(dtype).eps)


def test_the_slope_of_tanh_keeps_its_tails_in_a_long_single_precision_array(exact_engine):
    x = np.append(np.linspace(-40, 40, 301), [3e38, -np.inf]).astype("f4")
    found = xg.grad(lambda x: xp.sum(xp.tanh(x)), engine=exact_engine)(x)
    assert found.dtype == np.float32
    assert_close(found, np.append(np.cosh(x[:-2].astype("f8")) ** -2, [0, 0]), 1e-6)
