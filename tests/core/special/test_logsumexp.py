"""`logsumexp`, `softmax` and `log_softmax` with weights, signs and infinities."""

import itertools
import math
from math import inf, nan

import numpy as np
import pytest
import scipy.special

import xpgrad as xg
from tests.helpers import assert_close, compiled
from xpgrad import special, xp

PAIRS = np.array(list(itertools.product([-inf, -1.0, 0.0, 80.0, inf, nan], repeat=2)))


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_infinities_give_scipys_values(name, backend):
    with np.errstate(all="ignore"):
        wanted = getattr(scipy.special, name)(PAIRS, axis=1)
    f = getattr(special, name)
    # SciPy's log_softmax rounds -exp(-80) to 0.
    for run in (lambda x: f(x, axis=1), compiled(lambda x: f(x, axis=1))):
        assert_close(run(xg.to(PAIRS, backend)), wanted, atol=1e-34)


@pytest.mark.parametrize("weights", [[2.0, 0.5], [1.0, -1.0], [-2.0, 1.0]])
@pytest.mark.parametrize("return_sign", [False, True])
def test_weights_and_signs(weights, return_sign, backend):
    with np.errstate(all="ignore"):
        wanted = scipy.special.logsumexp(PAIRS, 1, np.array(weights), True, return_sign)
    a, b = xg.to((PAIRS, np.array(weights)), backend)
    found = xg.to(special.logsumexp(a, 1, b, True, return_sign), "numpy")
    assert_close(np.asarray(found), np.asarray(wanted))


def test_weighted_terms_do_not_overflow():
    a = np.array([[800, 800], [800, inf], [801, 800]])
    size, sign = special.logsumexp(a, axis=1, b=[1, -1], return_sign=True)
    assert_close(size, [-inf, inf, 800 + math.log(math.e - 1)])
    assert_close(sign, [0, -1, 1])


def test_a_zero_weight_removes_its_term_and_keeps_its_slope(exact_engine):
    a, b = np.array([1.0, 2.0, 1e4, inf]), np.array([1.0, 0, 0, 0])
    value, slopes = xg.value_and_grad(lambda a, b: special.logsumexp(a, b=b), (0, 1), engine=exact_engine)(
        a, b
    )
    assert_close(value, 1.0)
    assert_close(np.array(slopes), [[1, 0, 0, 0], [1, math.e, inf, inf]])


@pytest.mark.filterwarnings("ignore:invalid value encountered in reduce")  # The test's own inf - inf.
def test_gradients_with_infinite_terms(backend, exact_engine):
    x = xg.to(np.array([[-inf, -inf], [-inf, 3], [inf, 3], [inf, inf]]), backend)
    gradient = xg.grad(lambda x: xp.sum(special.logsumexp(x, axis=1)), engine=exact_engine)
    for f in (gradient, compiled(gradient)):
        assert_close(f(x), [[0.5, 0.5], [0, 1], [1, 0], [0.5, 0.5]])


def test_a_masked_term_leaves_the_hessian_of_the_others():
    gradient = xg.grad(special.logsumexp)
    found = xg.jvp(gradient, (np.array([0.0, 0.0, -inf]),), (np.array([1.0, 0.0, 1.0]),))[1]
    assert_close(found, [0.25, -0.25, 0])


def test_results_close_to_zero_keep_their_digits():
    x = np.array([0.0, -40.0])
    assert_close(special.logsumexp(x), math.exp(-40))
    assert_close(special.log_softmax(x), [-math.exp(-40), -40])


def test_empty_and_scalar_arguments(backend):
    empty = xg.to(np.empty((0, 2)), backend)
    assert_close(special.logsumexp(empty, axis=0), [-inf, -inf])
    assert_close(special.logsumexp(empty, axis=1), np.empty(0))
    assert special.softmax(empty, 0).shape == special.log_softmax(empty, 0).shape == (0, 2)
    scalar = xg.to(np.array(3.0), backend)
    assert_close(special.logsumexp(scalar, b=2), 3 + math.log(2))
    assert_close(special.softmax(scalar), 1.0)


def test_a_complex_sum_has_a_direction():
    z = np.array([1 + 3j, 802 + 4j, 801 - 1j])
    size, sign = special.logsumexp(z, return_sign=True)
    total = np.sum(np.exp(z - 800))
    assert_close(size, 800 + math.log(abs(total)))
    assert_close(sign, total / abs(total))
