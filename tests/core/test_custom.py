"""`custom_vjp`. Most rules here are wrong on purpose, so that a result shows whether one was used."""

import itertools

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import assert_matches
from tests.helpers import assert_close, compiled
from xpgrad import xp

X = np.array([0.5, -1.5, 2.0])


def with_rules(function, fwd, bwd, **options):
    custom = xg.custom_vjp(function, **options)
    custom.defvjp(fwd, bwd)
    return custom


# The value is x y. The rule claims the slopes x^2 y and 3.
product = with_rules(
    lambda x, y: x * y,
    lambda x, y: (product(x, y), (x * xp.ones_like(x), y)),
    lambda kept, g: (g * kept[0] ** 2 * kept[1], 3 * xp.sum(g)),
)

USES = {
    "plain": lambda x, y: xp.sum(product(x, y)),
    "keywords": lambda x, y: xp.sum(product(y=y, x=x)),
    "vmap": lambda x, y: xp.sum(xg.vmap(product, (0, None))(x, y)),
    "jit": lambda x, y: xp.sum(xg.jit(product)(x, y)),
    "scan": lambda x, y: xg.scan(lambda c, x: (c + product(x, y), None), 0.0, x)[0],
    "captured by a scan": lambda x, y: xp.sum(xg.scan(lambda c, _: (c, product(x, y)), None, length=1)[1]),
    "vmap in scan": lambda x, y: xp.sum(
        xg.scan(lambda c, x: (c, xg.vmap(product, (0, None))(x, y)), None, x[None, :])[1]
    ),
    "scan in vmap": lambda x, y: xp.sum(
        xg.vmap(lambda x: xg.scan(lambda c, x: (c, product(x, y)), None, x)[1])(x[:, None])
    ),
}
each_use = pytest.mark.parametrize("f", USES.values(), ids=USES)


@each_use
def test_the_rule_is_used(f, exact_engine, backend):
    run = xg.value_and_grad(f, (0, 1), engine=exact_engine)
    for call in (run, compiled(run)):
        value, gradients = call(*xg.to((X, np.array(2.0)), backend))
        assert_matches([value, *gradients], [2 * X.sum(), 2 * X**2, 9.0], 1e-14, backend)


@each_use
def test_the_rule_is_used_for_each_example(f, exact_engine):
    found = xg.vmap(xg.grad(f, (0, 1), engine=exact_engine), (None, 0))(X, np.array([2.0, 5.0]))
    assert_matches(found, [np.outer([2, 5], X**2), np.full(2, 9.0)], 1e-14)


@each_use
def test_differences_ignore_the_rule(f):
    assert_matches(xg.grad(f, (0, 1), engine="finite_diff")(X, 2.0), [np.full(3, 2.0), X.sum()], 1e-8)


@each_use
def test_second_order_differentiates_the_rule(f):
    for outer, inner in itertools.product(["tape", "forward", "finite_diff"], ["tape", "forward"]):
        gradient = xg.grad(f, engine=inner)
        found = xg.grad(lambda x, y, g=gradient: xp.sum(g(x, y)), (0, 1), engine=outer)(X, 2.0)
        assert_matches(found, [4 * X, X @ X], 1e-8)


def test_a_result_kept_as_a_residual_is_differentiated_by_the_rule_again(exact_engine):
    growth = with_rules(xp.exp, lambda x: (growth(x),) * 2, lambda y, g: (2 * y * g,))
    f = growth
    for order in range(1, 4):
        f = xg.grad(f, engine=exact_engine)
        assert_close(f(0.3), 2**order * np.exp(0.3))


def test_trees_integers_and_none(exact_engine):
    def function(tree, ids):
        return {"picked": tree["x"][ids], "count": xp.sum(ids)}, tree["y"]

    def bwd(kept, g):
        return {"x": 2 * xg.segment_sum(g[0]["picked"], kept["ids"], kept["size"]), "y": None}, None

    pick = with_rules(function, lambda tree, ids: (function(tree, ids), {"ids": ids, "size": 3}), bwd)

    def f(tree):
        first, second = pick(tree, np.array([2, 2, 0]))
        return xp.sum(first["picked"]) * first["count"] + second

    found = xg.grad(f, engine=exact_engine)({"x": X, "y": 1.0})
    assert_matches([found["x"], found["y"]], [np.array([8.0, 0, 16]), 0.0], 0)


def test_nondiff_arguments_come_first_in_the_backward_rule(exact_engine):
    apply = with_rules(
        lambda f, x, k: f(x),
        lambda f, x, k: (f(x), x),
        lambda f, k, x, g: (k * f(x) * g,),
        nondiff_argnums=(0, -1),
    )
    assert_close(xg.grad(lambda x: apply(xp.sin, x, 3), engine=exact_engine)(0.5), 3 * np.sin(0.5))


def test_a_python_scalar_carry_stays_one_inside_the_function():
    def f(x):
        return xg.scan(lambda k, x: (k + 1.0, product(x, k)), 1.0, x)[1]

    assert_matches(f(X.astype(np.float32)), (X * [1, 2, 3]).astype(np.float32), 0)


def test_opaque_numpy_code(engine):
    opaque = with_rules(
        lambda x: np.sinc(np.asarray(x) / np.pi) * np.asarray(x),
        lambda x: (opaque(x), np.cos(np.asarray(x))),
        lambda slope, g: (slope * g,),
    )
    assert_close(xg.grad(lambda x: xp.sum(opaque(2 * x)), engine=engine)(X), 2 * np.cos(2 * X), rtol=1e-8)


def test_a_rule_may_take_a_derivative_itself(exact_engine):
    def inner(x):
        return xp.max(xp.tanh(x) / xp.linalg.vector_norm(x)) + xp.prod(xp.abs(x[1:]))

    again = with_rules(inner, lambda x: (inner(x), x), lambda x, g: xg.vjp(inner, x)[1](g))
    assert_close(xg.grad(again, engine=exact_engine)(X), xg.grad(inner, engine="finite_diff")(X), rtol=1e-8)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (lambda g: xp.clip(g, -1, 1), 1),
        (lambda g: g * g, 25),
        (lambda g: g + 1, 6),
        (lambda g: 2.0, 2),
        (lambda g: 1 / g, 0.2),
        (lambda g: xp.where(g == 0, 0, g), 5),
        (lambda g: np.asarray(g) ** 2, 25),
        (lambda g: np.sign(np.asarray(xg.stop_gradient(g))), 1),
    ],
)
def test_forward_mode_refuses_a_rule_that_it_cannot_transpose(rule, expected):
    identity = with_rules(lambda x: x, lambda x: (x, None), lambda _, g: (rule(g),))
    assert_close(xg.grad(lambda x: 5 * identity(x))(1.0), expected)
    with pytest.raises(NotImplementedError, match="use engine='tape'"):
        xg.jvp(identity, (1.0,), (1.0,))


def test_a_forward_rule_must_agree_with_a_staged_function(exact_engine):
    summing = with_rules(xp.sin, lambda x: (xp.sum(x), None), lambda _, g: (g * X,))
    with pytest.raises(ValueError, match="shapes and dtypes of the function"):
        xg.grad(
            lambda x: xp.sum(xg.scan(lambda c, _: (summing(c), None), x, length=2)[0]), engine=exact_engine
        )(X)


def closing_over(x):
    return with_rules(lambda y: x * y, lambda y: (x * y, None), lambda _, g: (g,))(x)


def writing(x):
    x[0] = 1
    return x, None


def keeping(x):
    return x, x


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (xg.custom_vjp(lambda x: x), "Call <lambda>.defvjp"),
        (with_rules(lambda x: x, lambda x: x, None), r"return \(output, residuals\)"),
        (with_rules(lambda x: x, keeping, lambda x, g: g), "must return a tuple"),
        (with_rules(lambda x: x, keeping, lambda x, g: (g, g)), "must return a tuple"),
        (with_rules(lambda x: x, keeping, lambda x, g: (g[:1],)), r"gave shape \(1,\)"),
        (with_rules(lambda x: x, writing, None), "cannot write to their arguments"),
        (with_rules(lambda x: x, keeping, None, nondiff_argnums=(1,)), "needs more than the 1"),
        (with_rules(lambda x, *, k=1: x, keeping, None), "keyword-only"),
        (closing_over, "Pass it as an argument"),
        (lambda x: xg.scan(lambda c, x: (c, closing_over(x)), None, x)[1], "Pass it as an argument"),
    ],
)
def test_a_bad_rule_is_explained(f, message, exact_engine):
    with pytest.raises(xg.XpgradError, match=message):
        xg.grad(lambda x: xp.sum(f(x)), engine=exact_engine)(X)
