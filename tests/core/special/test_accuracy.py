"""Every elementwise special function against mpmath: values and derivatives, by relative error."""

import numpy as np
import pytest

import xpgrad as xg
from tests.core.special.references import (
    FIXED,
    FROM_LIBRARY,
    PORTABLE,
    REFERENCES,
    expected,
    orders_of,
    points,
)
from tests.helpers import assert_close, compiled
from xpgrad import special, xp

# By the order of the derivative.
DOUBLE = (2e-13, 1e-12, 1e-11, 1e-10)
SINGLE = (1e-4, 3e-4)
# Differences in mpmath leave this much of a derivative that is 0.
NOISE = 1e-30
# These take seconds each on a device, and use no op there that the others do not.
BUILT_ON_OTHERS = [
    *["betaincc", "betaincinv", "betainccinv", "gammaincc", "gammainccinv", "beta", "binom", "poch"],
    *["gammaincinv", "erfcinv", "loggamma", "multigammaln", "kl_div", "xlog1py", "i1", "i0e", "boxcox1p"],
    *["inv_boxcox1p"],
    *[name for name in PORTABLE if "dtr" in name and "ndtr" not in name],
]


def function(name):
    if name == "multigammaln":
        return lambda a, d: special.multigammaln(a, 3)
    return getattr(special, name)


def by_tape(f, position):
    return xg.grad(lambda *args: xp.sum(f(*args)), position)


def by_forward(f, position):
    def slope(*args):
        def of_one(x):
            return f(*args[:position], x, *args[position + 1 :])

        return xg.jvp(of_one, (args[position],), (xp.ones_like(args[position]),), engine="forward")[1]

    return slope


def derivative(name, orders, modes):
    f = function(name)
    for position, mode in zip([k for k, count in enumerate(orders) for _ in range(count)], modes):
        f = mode(f, position)
    return f


def check(name, backend, total, modes, dtype="float64"):
    args = xg.to(points(name, dtype), backend)
    tolerance = (DOUBLE if dtype == "float64" else SINGLE)[total]
    for orders in orders_of(name, total):
        found = derivative(name, orders, modes)(*args)
        assert found.dtype == args[0].dtype and xg.backend_of(found) is xg.backend_of(args[0])
        assert_close(found, expected(name, orders), rtol=tolerance, atol=NOISE)


def test_every_public_function_has_a_reference():
    elsewhere = {"logsumexp", "softmax", "log_softmax"}
    assert (special.psi, special.jn) == (special.digamma, special.jv)
    assert set(special.__all__) == {*REFERENCES, *elsewhere, "psi", "jn"}


def check_value_and_gradient(name, backend):
    args = xg.to(points(name), backend)
    moving = tuple(k for k in range(len(args)) if k != FIXED.get(name))

    def total(*args):
        values = function(name)(*args)
        return xp.sum(values), values

    gradients, values = xg.grad(total, moving, has_aux=True)(*args)
    assert xg.backend_of(values) is xg.backend_of(args[0])
    assert_close(values, expected(name, (0,) * len(args)), rtol=DOUBLE[0], atol=NOISE)
    for gradient, orders in zip(gradients, orders_of(name, 1)[::-1], strict=True):
        assert_close(gradient, expected(name, orders), rtol=DOUBLE[1], atol=NOISE)


@pytest.mark.parametrize("name", sorted(set(PORTABLE) - set(BUILT_ON_OTHERS)))
@pytest.mark.sweep(one_in=3)
def test_values_and_gradients(name, backend):
    check_value_and_gradient(name, backend)


@pytest.mark.parametrize("name", BUILT_ON_OTHERS)
@pytest.mark.parametrize("library", ["numpy", "strict"])
def test_values_and_gradients_of_functions_built_on_those(name, library):
    check_value_and_gradient(name, library)


@pytest.mark.parametrize("name", REFERENCES)
def test_higher_derivatives_in_both_modes(name):
    check(name, "numpy", 1, [by_forward])
    check(name, "numpy", 2, [by_tape, by_forward])
    check(name, "numpy", 2, [by_forward, by_tape])
    if len(points(name)) == 1 and name in PORTABLE:
        check(name, "numpy", 3, [by_tape] * 3)


@pytest.mark.parametrize("name", ["log_ndtr", "rgamma", "i1e", "boxcox"])
def test_second_derivatives_without_scipy(name, other_backend):
    check(name, other_backend, 2, [by_tape, by_forward])


@pytest.mark.parametrize("name", ["log_ndtr", "i1", "sinc", "rgamma"])
def test_sixth_derivatives(name):
    found = derivative(name, (6,), [by_forward] * 6)(*points(name))
    assert_close(found, expected(name, (6,)), rtol=1e-8, atol=NOISE)


@pytest.mark.parametrize("name", PORTABLE)
@pytest.mark.parametrize("device", ["numpy", "strict:no_float64"])
@pytest.mark.sweep(one_in=3)
def test_single_precision(name, device):
    check(name, device, 0, [], "float32")
    check(name, device, 1, [by_tape], "float32")


@pytest.mark.parametrize("name", FROM_LIBRARY)
def test_a_function_with_no_formula_needs_the_backends_own(name):
    check(name, "numpy", 0, [])
    with pytest.raises(NotImplementedError, match=f"'strict:cpu' has no special function {name}"):
        check(name, "strict", 0, [])


@pytest.mark.parametrize("name", REFERENCES)
def test_compiled_batched_and_in_a_loop(name):
    args, orders = points(name), orders_of(name, 1)[0]
    slope = derivative(name, orders, [by_tape])

    def run(*args):
        looped = xg.scan(lambda carry, point: (carry, slope(*point)), 0.0, args)[1]
        return function(name)(*args), xg.vmap(slope)(*args), looped

    values, batched, looped = compiled(run)(*args)
    assert_close(values, expected(name, (0,) * len(args)), rtol=DOUBLE[0], atol=NOISE)
    assert_close(batched, expected(name, orders), rtol=DOUBLE[1], atol=NOISE)
    assert_close(looped, expected(name, orders), rtol=DOUBLE[1], atol=NOISE)


@pytest.mark.parametrize("name", ["erfc", "gammaln", "digamma", "i0e", "exprel"])
def test_long_arrays_are_as_accurate_as_short_ones(name):
    # Long enough for Horner's rule, and for more than one chunk.
    (x,) = points(name)
    count = 20_000 // len(x)
    found = function(name)(xg.to(np.tile(x, count), "strict"))
    assert_close(found, np.tile(expected(name, (0,)), count), rtol=DOUBLE[0])
    found = derivative(name, (1,), [by_tape])(np.tile(x, count))
    assert_close(found, np.tile(expected(name, (1,)), count), rtol=DOUBLE[1])
