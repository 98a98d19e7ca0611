"""Hessians, their products, and derivatives within derivatives."""

import itertools

import numpy as np
import pytest
from scipy.optimize import rosen_hess

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close
from tests.jacobians.engines import ENGINES, Opaque, tolerance
from xpgrad import nn, xp

X, V = np.array([0.3, -0.7, 1.1]), np.array([1.0, 2.0, -1.0])
OPAQUE = ("secant", "jvp", "vjp")
NESTING = [name for name in ENGINES if name not in OPAQUE]


def rosenbrock(x):
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(ENGINES, NESTING)))
def test_every_pair_gives_the_same_hessian(outer, inner):
    pair, close = (ENGINES[outer], ENGINES[inner]), {"atol": 1e4 * tolerance(outer, inner)}
    assert_close(xg.hessian(rosenbrock, engine=pair)(X), rosen_hess(X), **close)
    assert_close(xg.hessian(rosenbrock, engine=pair, sparsity="auto")(X).toarray(), rosen_hess(X), **close)
    assert_close(xg.hvp(rosenbrock, (X,), (V,), engine=pair), rosen_hess(X) @ V, **close)


@pytest.mark.parametrize("inner", [Opaque(), *map(ENGINES.get, OPAQUE)], ids=["opaque", *OPAQUE])
def test_an_engine_that_does_not_nest_raises_inside_any_derivative(engine, inner):
    gradient = xg.grad(rosenbrock, engine=inner)
    attempts = [
        lambda: xg.hessian(rosenbrock, engine=(engine, inner))(X),
        lambda: xg.hessian(rosenbrock, engine=inner)(X),
        lambda: xg.hvp(rosenbrock, (X,), (V,), engine=(engine, inner)),
        lambda: xg.jacobian(gradient, engine=engine)(X),
        lambda: xg.jvp(xg.jit(gradient), (X,), (V,), engine=engine),
        lambda: xg.grad(lambda x: xg.jvp(rosenbrock, (x,), (V,), engine=inner)[1], engine=engine)(X),
        lambda: xg.grad(lambda a: xg.jacobian(lambda y: a * y, engine=inner)(1.0), engine=engine)(2.0),
    ]
    for attempt in attempts:
        with pytest.raises(NotImplementedError, match="cannot see into it"):
            attempt()


def test_an_opaque_pullback_refuses_a_cotangent_with_a_derivative(exact_engine):
    pullback = xg.vjp(rosenbrock, X, engine=Opaque())[1]
    with pytest.raises(NotImplementedError, match="cannot see into it"):
        xg.grad(lambda w: xp.sum(*pullback(w)), engine=exact_engine)(1.0)


def by_jvp(f, engine):
    return lambda x: xg.jvp(f, (x,), (1.0,), engine=engine)[1]


OPERATORS = {
    "grad": lambda f, engine: xg.grad(f, engine=engine),
    "jvp": by_jvp,
    "jacobian": lambda f, engine: xg.jacobian(f, engine=engine),
}
MODES = list(itertools.product(OPERATORS, ["tape", "forward"]))


@pytest.mark.parametrize(
    ("first", "second"), list(itertools.product([*MODES, ("grad", "finite_diff")], repeat=2))
)
def test_perturbations_are_not_confused(first, second):
    def outer(f):
        return OPERATORS[first[0]](f, first[1])

    def inner(f):
        return OPERATORS[second[0]](f, second[1])

    cases = [
        (lambda x: x * inner(lambda y: x + y)(1.0), 1),
        (lambda x: x * inner(lambda y: x * y)(2.0), 6),
        (lambda x: inner(lambda y: x * y * y)(x), 12),
        (lambda x: x * inner(lambda y: x)(x), 0),
        (lambda x: inner(lambda y: y * inner(lambda z: x * y * z)(y))(x), 12),
    ]
    for f, expected in cases[: 4 if "finite_diff" in second else 5]:
        assert_close(outer(f)(3.0), expected, atol=1e-5)


@EAGER_AND_COMPILED
def test_hessians_and_products_on_every_backend(backend, wrap):
    x, v = xg.to((X, V), backend)
    assert_close(wrap(xg.hessian(rosenbrock, chunk_size=2))(x), rosen_hess(X))
    assert_close(wrap(lambda x, v: xg.hvp(rosenbrock, (x,), (v,)))(x, v), rosen_hess(X) @ V)


@EAGER_AND_COMPILED
def test_they_batch(wrap):
    xs = np.stack([X, V])
    assert_close(wrap(xg.vmap(xg.hessian(rosenbrock)))(xs), list(map(rosen_hess, xs)))
    assert_close(wrap(xg.vmap(lambda v: xg.hvp(rosenbrock, (X,), (v,))))(xs), xs @ rosen_hess(X))


def test_several_primals_have_a_product_each():
    by_x, by_s = xg.hvp(lambda x, s: s * xp.sum(x**2), (X, 3.0), (V, 1.0))
    assert_close(by_x, 6 * V + 2 * X)
    assert_close(by_s, 2 * X @ V)


def test_trees_and_results_that_are_not_scalars(exact_engine):
    def f(p, s):
        return [p["x"] ** 2 * s, xp.argmax(p["x"])], "aux"

    (found, constant), aux = xg.hessian(f, (0, 1), has_aux=True, engine=exact_engine)({"x": X}, 2.0)
    assert aux == "aux"
    assert_close(found[0]["x"][0]["x"], 4 * np.eye(3)[:, None] * np.eye(3))
    assert_close(found[0]["x"][1], np.diag(2 * X))
    assert_close(found[1][0]["x"], np.diag(2 * X))
    assert_close(found[1][1], np.zeros(3))
    assert_close(constant[0]["x"][0]["x"], np.zeros((3, 3)))


def test_a_module_and_its_state(exact_engine):
    model, x, calls = nn.Linear(3, 2), X.astype(np.float32), nn.Buffer(np.zeros(()))

    def loss(m):
        calls.value += 1
        return xp.sum(m(x) ** 2)

    found = xg.hessian(loss, engine=exact_engine)(model)
    assert_close(found["bias"]["weight"], 2 * np.eye(2)[:, :, None] * x)
    product = xg.hvp(loss, (model,), ({"bias": np.ones(2)},), engine=exact_engine)
    assert_close(product["weight"], [2 * x, 2 * x])
    assert calls.value == 2


def test_complex_second_derivatives(exact_engine):
    z, v = np.array([1 + 2j, -1j]), np.array([2 - 1j, 1 + 1j])

    def quartic(z):
        return xp.sum(xp.abs(z) ** 4)

    assert_close(xg.hvp(quartic, (z,), (v,), engine=exact_engine), 8 * abs(z) ** 2 * v + 4 * z**2 * v.conj())
    assert_close(xg.hessian(lambda z: xp.sum(z**3), engine=exact_engine)(z), np.diag(6 * z))
    with pytest.raises(ValueError, match="not holomorphic"):
        xg.hessian(quartic, engine=exact_engine)(z)


@pytest.mark.parametrize("pair", list(itertools.product(["tape", "forward"], repeat=2)))
def test_an_infinite_curvature_leaves_the_other_entries_alone(pair):
    with np.errstate(divide="ignore"):
        found = xg.hessian(lambda x: xp.sum(x**1.5), engine=pair)(np.array([0.0, 4.0]))
    assert_close(found, [[np.inf, 0], [0, 0.375]])


def test_bad_calls_say_what_to_do():
    with pytest.raises(TypeError, match="tuple of primals"):
        xg.hvp(rosenbrock, X, V)
    with pytest.raises(ValueError, match="scalar"):
        xg.hvp(xp.sin, (X,), (V,))
    with pytest.raises(ValueError, match=r"\(outer, inner\)"):
        xg.hessian(rosenbrock, engine=("tape",) * 3)
