"""A discarded value contributes exactly 0, and only a discarded one does."""

import itertools

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import hessian
from tests.helpers import assert_close, compiled, host
from xpgrad import xp

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")

# Each function is sqrt(x[2]) + sqrt(x[3]) plus a constant. The other roots are NaN or infinitely steep.
X = np.array([-1.0, 0.0, 4.0, 16.0])
GRADIENT = np.array([0, 0, 1 / 4, 1 / 8])
HESSIAN = np.diag([0, 0, -1 / 32, -1 / 256])
KEPT = [False, False, True, True]


def overwritten(x, key):
    y = xp.sqrt(x)
    y[key] = 0
    return xp.sum(y)


def filled(x):
    y = xp.zeros_like(x)
    y[2:] = x[2:]
    return xp.sum(xp.sqrt(y))


def scanned(x, body, init=0.0):
    return xg.scan(body, init, x)


DISCARDING = {
    "where": lambda x: xp.sum(xp.where(x > 1, xp.sqrt(x), 0)),
    "where, other branch": lambda x: xp.sum(xp.where(x < 1, 3, xp.sqrt(x))),
    "where before": lambda x: xp.sum(xp.sqrt(xp.where(x > 1, x, 0))),
    "nested where": lambda x: xp.sum(xp.where(x > -0.5, xp.where(x == 0, 1, xp.sqrt(x)), 0)),
    "two uses": lambda x: (lambda y: xp.sum(xp.where(x == 4, y, 0)) + y[3])(xp.sqrt(x)),
    "long chain": lambda x: xp.sum(xp.where(x > 1, xp.exp(xp.log(x) * 0.5), 0)),
    "slice": lambda x: xp.sum(xp.sqrt(x)[2:]),
    "integers": lambda x: (lambda y: y[2] + y[-1])(xp.sqrt(x)),
    "gather": lambda x: xp.sum(xp.sqrt(x)[[3, 2, 2, 3]]) / 2,
    "mask": lambda x: xp.sum(xp.sqrt(x)[xp.asarray(KEPT)]),
    "slice write": lambda x: overwritten(x, slice(2)),
    "index write": lambda x: overwritten(x, [1, 0, 1]),
    "mask write": lambda x: overwritten(x, x < 1),
    "buffer": filled,
    "row sum": lambda x: xp.sum(xp.reshape(xp.sqrt(x), (2, 2)), axis=1)[1],
    "row mean": lambda x: 2 * xp.mean(xp.reshape(xp.sqrt(x), (2, 2)), axis=1)[1],
    "row prod": lambda x: xp.log(xp.prod(xp.exp(xp.reshape(xp.sqrt(x), (2, 2))), axis=1))[1],
    "row max and min": lambda x: (lambda y: xp.max(y, axis=1) + xp.min(y, axis=1))(
        xp.reshape(xp.sqrt(x), (2, 2))
    )[1],
    "maximum": lambda x: xp.sum(xp.sqrt(xp.maximum(x - 1, 0) + xp.astype(x > 1, x.dtype))),
    "broadcast": lambda x: xp.sum((xp.sqrt(x)[:, None] * xp.ones(3))[2:]) / 3,
    "broadcast_to": lambda x: xp.sum(xp.broadcast_to(xp.sqrt(x), (2, 4))[1, 2:]),
    "rearranged": lambda x: xp.sum(xp.roll(xp.flip(xp.concat([xp.sqrt(x), x])), -4)[:2]),
    "triangle": lambda x: xp.sum(xp.triu(xp.sqrt(x)[None, :], k=2)),
    "running sum": lambda x: xp.cumulative_sum(xp.flip(xp.sqrt(x)))[1],
    "running product": lambda x: xp.log(xp.cumulative_prod(xp.exp(xp.flip(xp.sqrt(x))))[1]),
    "segment": lambda x: xg.segment_sum(xp.sqrt(x), [0, 0, 1, 1], 2)[1],
    "complex": lambda x: xp.sum(xp.real(xp.sqrt(x) + 2j)[2:]),
    "in a scan": lambda x: scanned(x, lambda c, x: (c + xp.where(x > 1, xp.sqrt(x), 0), None))[0],
    "before a scan": lambda x: scanned(xp.sqrt(x), lambda c, y: (c + xp.where(y > 1, y, 0), None))[0],
    "after a scan": lambda x: xp.sum(scanned(x, lambda c, x: (c, xp.sqrt(x)))[1][2:]),
    "later steps": lambda x: scanned(xp.flip(x), lambda c, x: (c + xp.sqrt(x),) * 2)[1][1],
    "dropped carry": lambda x: scanned(x, lambda c, x: ((c[1], xp.sqrt(x)), c[1] + xp.sqrt(x)), (0.0, 0.0))[
        1
    ][3],
    "captured by a scan": lambda x: (lambda y: scanned(xp.arange(2, 4), lambda c, k: (c + y[k], None))[0])(
        xp.sqrt(x)
    ),
    "in a vmap": lambda x: xp.sum(xg.vmap(lambda x: xp.where(x > 1, xp.sqrt(x), 0))(x)),
    "after a vmap": lambda x: xp.sum(xg.vmap(xp.sqrt)(x)[2:]),
    "shared by a vmap": lambda x: xp.sum(xg.vmap(lambda y, k: y[k], (None, 0))(xp.sqrt(x), xp.arange(2, 4))),
}
each_function = pytest.mark.parametrize("f", DISCARDING.values(), ids=DISCARDING)


@each_function
def test_first_order(f, exact_engine, backend):
    x, ones = xg.to((X, np.ones(4)), backend)
    assert_close(xg.grad(f, engine=exact_engine)(x), GRADIENT)
    assert_close(xg.jvp(f, (x,), (ones,), engine=exact_engine)[1], GRADIENT.sum())


@each_function
def test_second_order(f):
    for outer, inner in itertools.product(["tape", "forward"], repeat=2):
        found = hessian(f, X, outer, inner)
        assert_close(found[2:, 2:], HESSIAN[2:, 2:], atol=1e-15)
        assert not found[:2].any() and not found[:, :2].any()


@each_function
def test_batched_and_compiled(f, exact_engine):
    found = compiled(xg.vmap(xg.grad(f, engine=exact_engine)))(np.stack([X, X]))
    assert_close(found, [GRADIENT, GRADIENT])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: xp.cos(xp.sqrt(x)),
        lambda x: xp.sqrt(x * x),
        lambda x: xp.sqrt(x) * 0,
        lambda x: xp.where(x == 0, xp.cos(xp.sqrt(x)), 1),
        lambda x: xg.scan(lambda c, _: (xp.cos(c), None), xp.sqrt(x), length=1)[0],
    ],
)
def test_a_computed_zero_times_an_infinite_slope_is_nan(f, exact_engine):
    gradient = xg.grad(f, engine=exact_engine)
    assert np.isnan(gradient(np.array(0.0))) and np.isnan(compiled(gradient)(np.array(0.0)))


def test_an_infinite_slope_stays_in_its_own_element(exact_engine):
    assert_close(xg.grad(lambda x: xp.sum(xp.sqrt(x)), engine=exact_engine)(X[1:]), [np.inf, 1 / 4, 1 / 8])


def test_a_cotangent_that_happens_to_be_zero_still_has_a_derivative(exact_engine):
    assert_close(hessian(lambda x: xp.sum(xp.sin(x) ** 2), np.zeros(1), "tape", exact_engine), [[2.0]])


KINKS = {
    "abs": (xp.abs, [0, -2], [0, -1]),
    "complex abs": (lambda x: xp.abs(x * (3 + 4j)), [0, -2], [0, -5]),
    "hypot": (lambda x: xp.hypot(x[0], x[1]), [0, 0], [0, 0]),
    "std": (xp.std, [3, 3, 3], [0, 0, 0]),
    "max": (xp.max, [5, 1, 5, 5], [1 / 3, 0, 1 / 3, 1 / 3]),
    "min": (xp.min, [1, 1, 5], [0.5, 0.5, 0]),
    "infinite max": (xp.max, [np.inf, 1, np.inf], [0.5, 0, 0.5]),
    "maximum": (lambda x: xp.maximum(x[0], x[1]), [2, 2], [0.5, 0.5]),
    "minimum": (lambda x: xp.minimum(x, 2), [1, 2, 3], [1, 0.5, 0]),
    "clip": (lambda x: xp.clip(x, 0, 1), [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0]),
    "logaddexp": (lambda x: xp.logaddexp(x[0], x[1]), [-np.inf, -np.inf], [0.5, 0.5]),
    "power of zero": (lambda x: x[0] ** x[1], [0, 2], [0, 0]),
    "zeroth power": (lambda x: x**0, [0, 2, 1e-320, np.nan], [0, 0, 0, 0]),
    "half norm on an axis": (lambda x: xp.linalg.vector_norm(x, ord=0.5), [0, 4], [0, 1]),
    **{
        f"norm {order}": (lambda x, order=order: xp.linalg.vector_norm(x, ord=order), [0, 0], [0, 0])
        for order in (2, 1, 3, 1.5, 0.5, -1, np.inf)
    },
}


@pytest.mark.parametrize(("f", "x", "expected"), KINKS.values(), ids=KINKS)
def test_kinks_give_zero_and_ties_share(f, x, expected, exact_engine, backend):
    gradient, x = xg.grad(lambda x: xp.sum(f(x)), engine=exact_engine), xg.to(np.array(x, float), backend)
    assert_close(gradient(x), expected)
    assert_close(compiled(gradient)(x), expected)


@pytest.mark.parametrize("order", [3, 1.5, -2])
@pytest.mark.parametrize(("dtype", "scale"), [("f8", 1e-200), ("f8", 1e200), ("f4", 1e-30), ("f4", 1e30)])
def test_norms_of_other_orders_keep_their_range(order, dtype, scale, exact_engine, backend):
    x = np.array([3.0, 4.0])
    norm = np.sum(x**order) ** (1 / order)
    run = xg.value_and_grad(lambda x: xp.linalg.vector_norm(x, ord=order), engine=exact_engine)
    value, gradient = run(xg.to((x * scale).astype(dtype), backend))
    assert_close(value, norm * scale, rtol=1e-6)
    assert_close(gradient, (x / norm) ** (order - 1), rtol=1e-6)


def test_more_ties_than_float16_can_count():
    assert_close(xg.grad(xp.max)(np.ones(2**17, np.float16)), np.full(2**17, 2.0**-17))


def test_a_nan_maximum_has_no_finite_gradient(exact_engine, backend):
    assert np.isnan(host(xg.grad(xp.max, engine=exact_engine)(xg.to(np.array([1, np.nan]), backend)))).all()
