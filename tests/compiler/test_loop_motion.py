"""Products inside a scan: which are kept, moved out or packed ahead. The reference is the unrolled loop."""

import numpy as np
import optree
import pytest

import xpgrad as xg
from tests.compiler import plans
from tests.helpers import assert_close, compiled
from xpgrad import xp
from xpgrad.compiler.kernel import Repeat
from xpgrad.compiler.llvm.tiled import Tiled

RNG = np.random.default_rng(0)
PARAMS = [RNG.normal(size=shape) * 0.1 for shape in [(50, 70), (70, 70), (70,)]]


def assert_trees_close(found, expected):
    for one, other in zip(optree.tree_leaves(found), optree.tree_leaves(expected), strict=True):
        assert_close(one, other, rtol=0, atol=1e-12 * np.abs(other).max())


def unrolled(step, carry, xs, reverse):
    ys = []
    for t in range(len(xs))[:: -1 if reverse else 1]:
        carry, y = step(carry, xs[t])
        ys.append(y)
    return carry, xp.stack(ys[:: -1 if reverse else 1])


def scanned(step, carry, xs, reverse):
    return xg.scan(step, carry, xs, reverse=reverse)


def loss(run, reverse=False):
    def f(params, xs):
        def step(h, x):
            h = xp.tanh(x @ params[0] + h @ params[1] + params[2])
            return h, h[..., :3]

        last, ys = run(step, xp.zeros((*xs.shape[1:-1], 70)), xs, reverse)
        return xp.sum(last**2) + xp.sum(xp.sin(ys[1:]))

    return f


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("shape", [(5, 50), (5, 13, 50), (1, 13, 50), (3, 80, 50), (4, 2, 7, 50)])
def test_a_recurrence_has_the_gradient_of_its_unrolled_loop(shape, reverse):
    xs = RNG.normal(size=shape)
    expected = xg.grad(loss(unrolled, reverse), (0, 1))(PARAMS, xs)
    gradient = xg.grad(loss(scanned, reverse), (0, 1))
    assert_trees_close(gradient(PARAMS, xs), expected)
    assert_trees_close(compiled(gradient)(PARAMS, xs), expected)


def test_only_the_recurrent_product_stays_in_each_loop_and_is_packed_before_it():
    _, plan = plans.planned(xg.grad(loss(scanned)), PARAMS, RNG.normal(size=(6, 16, 50)))
    for loop in plans.steps_of(plan, Repeat):
        (product,) = [step for step in loop.body if isinstance(step, Tiled)]
        assert product.layout.packs_ahead


@pytest.mark.parametrize("engines", [("tape", "tape"), ("forward", "tape")])
def test_kept_products_have_their_own_derivatives(engines):
    xs = RNG.normal(size=(4, 3, 50))
    found, expected = (
        xg.hvp(lambda params, run=run: loss(run)(params, xs), (PARAMS,), (PARAMS,), engine=engines)
        for run in (scanned, unrolled)
    )
    assert_trees_close(found, expected)


def test_a_weight_that_an_outer_loop_changes_is_packed_again():
    def f(w, h):
        def outer(w, _):
            last = xg.scan(lambda h, _: (xp.tanh(h @ w), None), h, np.zeros(4))[0]
            return w * 0.5, last

        return xg.scan(outer, w, np.zeros(3))[1]

    h = RNG.normal(size=(16, 70))
    assert_close(compiled(f)(PARAMS[1], h), f(PARAMS[1], h), rtol=1e-11)


def test_a_loop_whose_whole_carry_is_settled_still_stacks_its_outputs():
    def f(x):
        def step(carry, _):
            return (xp.full(2, 3.0), xp.full(2, 4.0)), xp.full(2, 5.0)

        return xg.scan(step, (x, x), None, length=3)

    assert_trees_close(compiled(f)(np.ones(2)), [np.full(2, 3.0), np.full(2, 4.0), np.full((3, 2), 5.0)])


def test_a_loop_left_with_only_a_host_scalar_counts_on():
    def f(x):
        def step(carry, _):
            return (xp.full(2, 3.0), carry[1] + 1), carry[1] + 1

        return xg.scan(step, (x, np.float64(0)), None, length=3)

    assert_trees_close(compiled(f)(np.ones(2)), [np.full(2, 3.0), np.array(3.0), np.array([1.0, 2.0, 3.0])])
