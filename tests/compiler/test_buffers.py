"""Memory is reused, updates are in place, and nothing that is still needed is overwritten."""

import itertools

import numpy as np
import pytest

import xpgrad as xg
from tests.compiler import plans
from tests.helpers import assert_close, compiled
from xpgrad import xp
from xpgrad.compiler import buffers
from xpgrad.compiler.kernel import Buffer, LibraryCall, Repeat, Strided

X = np.random.default_rng(0).normal(size=(40, 50))


def elements_written(plan):
    return sum(np.prod(kernel.extents) * len(kernel.statements) for kernel in plans.steps_of(plan))


def test_a_long_chain_needs_two_buffers():
    def f(x):
        for _ in range(30):
            x = xp.cumulative_sum(x, axis=0) / 20
        return x

    found, plan = plans.planned(f, X)
    assert buffers.place(plan.steps)[1] == 2 * X.nbytes
    assert_close(found, f(X))


def test_updates_are_in_place():
    def f(x):
        y = x * 2
        for row in range(10):
            y[row, :3] = x[row, :3]
            y[row + 1, 5] += 1
        return y

    found, plan = plans.planned(f, X)
    assert elements_written(plan) < X.size + 100
    assert buffers.place(plan.steps)[1] < X.nbytes
    assert_close(found, f(X))


def test_an_update_that_reads_its_own_array_is_in_place():
    def f(x):
        y = x * 2
        for row in range(1, 10):
            y[row] = y[row] + y[row - 1]
        return y

    found, plan = plans.planned(f, X)
    assert elements_written(plan) < 2 * X.size
    assert_close(found, f(X))


def test_the_gradient_of_updates_is_in_place():
    def loss(x):
        y = x * 2
        for row in range(1, 20):
            y[row] = y[row - 1] ** 2 / 4
        return xp.sum(y**2)

    found, plan = plans.planned(xg.grad(loss), X / 4)
    # `y`, its cotangent, the mask of what was overwritten, and the result.
    assert sum(np.prod(kernel.extents) == X.size for kernel in plans.steps_of(plan)) <= 4
    assert_close(found, xg.grad(loss)(X / 4))


@pytest.mark.parametrize("length", [1, 2, 3])
def test_a_carry_is_updated_in_place(length):
    def f(x):
        def step(carry, _):
            changed, passed = carry
            changed = xp.asarray(changed, copy=True)
            changed[0] = changed[0] * changed[1] + passed[2]
            return (changed, passed), None

        return xg.scan(step, (x, x + 1), None, length=length)[0]

    found, plan = plans.planned(f, X)
    (loop,) = plans.steps_of(plan, Repeat)
    assert elements_written(plan._replace(steps=loop.body)) <= 2 * len(X[0])
    expected = X.copy()
    for _ in range(length):
        expected[0] = expected[0] * X[1] + (X[2] + 1)
    assert_close(found[0], expected)
    assert_close(found[1], X + 1)


def test_an_update_keeps_a_value_that_is_needed_later():
    def f(x):
        old = xp.cumulative_sum(x, axis=1)
        new = xp.asarray(old, copy=True)
        new[1:] = old[:-1]
        new[:, ::-1] += new
        return new - old

    assert_close(compiled(f)(X), f(X))


def test_results_share_no_memory_with_anything():
    f = compiled(lambda x: (y := x + 1, xg.stop_gradient(y) * 1, x * 1))
    arrays = [X, *f(X), *f(X)]
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))


@pytest.mark.parametrize("seed", range(10))
def test_buffers_that_are_alive_together_never_overlap(seed):
    rng = np.random.default_rng(seed)
    spans = {Buffer(int(rng.integers(300)), X.dtype): sorted(rng.integers(0, 40, 2)) for _ in range(60)}
    steps = [
        LibraryCall(None, [Strided(buffer, 0, (), ()) for buffer, ends in spans.items() if now in ends], [])
        for now in range(40)
    ]
    offsets, total = buffers.place(steps)
    for now in range(40):
        uses = np.zeros(total, int)
        for buffer in (buffer for buffer, (first, last) in spans.items() if first <= now <= last):
            assert offsets[buffer] % buffers.ALIGNMENT == 0 and offsets[buffer] + 8 * buffer.size <= total
            uses[offsets[buffer] : offsets[buffer] + 8 * buffer.size] += 1
        assert uses.max() <= 1
    assert total < sum(8 * buffer.size for buffer in spans)
