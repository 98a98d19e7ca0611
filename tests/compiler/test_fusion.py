"""How much is worked out in one kernel, and how a plan grows."""

import numpy as np
import pytest

import xpgrad as xg
from tests.compiler import plans
from tests.helpers import assert_close, compiled
from xpgrad import xp
from xpgrad.compiler.kernel import LibraryCall, Repeat, Step, in_order
from xpgrad.compiler.llvm import machine
from xpgrad.compiler.llvm.tiled import Tiled

X, Y = np.random.default_rng(0).normal(size=(2, 12, 20))


def times_computed(plan, op):
    return sum(expr.op == op for kernel in plans.steps_of(plan) for expr in in_order(kernel.statements))


@pytest.mark.parametrize(
    ("f", "kernels"),
    [
        (lambda xp, x, y: xp.tanh(x * y + 1) - x, 1),
        (lambda xp, x, y: xp.sum(xp.exp(x - y) ** 2, axis=1), 1),
        (lambda xp, x, y: xp.sum(x.T[::-1, 1:] * xp.reshape(y, (20, 12))[:, :-1], axis=0), 1),
        (lambda xp, x, y: (xp.sum(x * y, axis=1), xp.max(x, axis=1), x + y), 1),
        (lambda xp, x, y: xp.sum(x[xp.asarray([3, 1, 1])] * y[0], axis=1), 1),
        (lambda xp, x, y: xp.exp(x - xp.max(x, axis=1, keepdims=True)), 2),
        (lambda xp, x, y: x @ y.T, 1),
    ],
)
def test_kernel_counts(f, kernels):
    found, plan = plans.planned(lambda x, y: f(xp, x, y), X, Y)
    assert len(plan.steps) == len(plans.steps_of(plan)) == kernels
    expected = f(np, X, Y)
    for one, other in zip(found, expected) if isinstance(found, tuple) else [(found, expected)]:
        assert_close(one, other)


def test_a_costly_value_is_not_repeated_along_a_broadcast():
    found, plan = plans.planned(lambda x: xp.exp(x[0]) * x, X)
    assert [kernel.extents for kernel in plans.steps_of(plan)] == [(20,), (12, 20)]
    assert_close(found, np.exp(X[0]) * X)


def test_a_costly_value_with_several_users_is_worked_out_once():
    def f(x):
        y = xp.exp(x)
        return xp.sum(y, axis=0), xp.sum(y, axis=1), y.T * 2

    assert times_computed(plans.planned(f, X)[1], "exp") == 1


def test_a_large_product_reads_views_where_they_lie():
    x = np.random.default_rng(0).normal(size=(90, 80))
    found, plan = plans.planned(lambda x: x[10:].T @ x[:80, 5:], x)
    assert [type(step) for step in plan.steps] == [Tiled]
    assert_close(found, x[10:].T @ x[:80, 5:])


def test_a_scan_and_its_gradient_are_one_native_loop_each():
    def loss(x, rates):
        return xp.sum(xg.scan(lambda u, rate: (xp.tanh(u) * rate, None), x, rates)[0])

    sizes = set()
    for length in (4, 400):
        rates = np.full(length, 1.1)
        found, plan = plans.planned(xg.grad(loss), X, rates)
        assert [loop.count for loop in plans.steps_of(plan, Repeat)] == [length, length]
        assert not plans.steps_of(plan, LibraryCall)
        assert_close(found, xg.grad(loss)(X, rates), rtol=1e-9)
        sizes.add(len(plans.steps_of(plan, Step)))
    assert len(sizes) == 1


def test_equal_kernels_compile_once():
    def layers(count):
        def f(x):
            for _ in range(count):
                x = x / xp.sum(x * x, axis=0) ** 0.5 + 1
            return x

        return f

    with plans.compiling_afresh():
        (shallow := compiled(layers(8)))(X)
        before = set(machine.kernels)
        (deep := compiled(layers(88)))(X)
        assert len(set(machine.kernels) - before) <= len(before) <= 20
        assert_close(shallow(X), layers(8)(X))
        assert_close(deep(X), layers(88)(X))


def doubled_and_mirrored(x):
    return (x + x[::-1]) * 0.5


def written(x):
    x = x * 1
    x[3] = x[2] + 1
    return x


@pytest.mark.parametrize(
    "step", [lambda x: x * 0.999 + 0.1, lambda x: x[::-1].T, doubled_and_mirrored, written]
)
def test_deep_graphs_make_small_kernels(step):
    def f(x):
        for _ in range(1100):
            x = step(x)
        return x

    found, plan = plans.planned(f, X)
    assert_close(found, f(X))
    assert max(len(in_order(kernel.statements)) for kernel in plans.steps_of(plan)) <= 200
