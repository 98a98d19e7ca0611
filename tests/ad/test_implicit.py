"""Roots and fixed points whose derivatives are known in closed form."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close
from xpgrad import nn, xp
from xpgrad.ad.linear_solvers import MOST_DENSE


def bisect(f, guess):
    """It has no useful derivative of its own."""

    def halve(bounds, _):
        middle = (bounds[0] + bounds[1]) / 2
        above = f(middle) > 0
        return (xp.where(above, bounds[0], middle), xp.where(above, middle, bounds[1])), None

    return xg.scan(halve, (guess * 0, guess * 10), length=56)[0][0]


def by_scipy(f, guess):
    return scipy.optimize.fsolve(f, guess, xtol=1e-13)


def iterate(f, guess):
    return xg.scan(lambda x, _: (f(x), None), guess, length=80)[0]


CUBE_ROOTS = {
    "traced": lambda a: xg.custom_root(lambda x: x**3 - a, 1.0, bisect),
    "on the host": lambda a: xg.custom_root(lambda x: x**3 - a, 1.0, by_scipy, on_host=True),
    "own linear solver": lambda a: xg.custom_root(lambda x: x**3 - a, 1, bisect, lambda g, y: y / g(1.0)),
    "fixed point": lambda a: xg.custom_fixed_point(lambda x: xp.sqrt(a / x), 1.0, iterate),
}


@EAGER_AND_COMPILED
@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_on_every_backend_and_batched(name, wrap, exact_engine, backend):
    a = np.array([8.0, 2.0])
    value, slope = wrap(xg.vmap(xg.value_and_grad(CUBE_ROOTS[name], engine=exact_engine)))(xg.to(a, backend))
    assert_close(value, np.cbrt(a))
    assert_close(slope, np.cbrt(a) / a / 3)


@pytest.mark.parametrize("name", CUBE_ROOTS)
@pytest.mark.parametrize("outer", ["tape", "forward"])
def test_to_third_order(name, outer, exact_engine):
    third = xg.grad(xg.grad(xg.grad(CUBE_ROOTS[name], engine=outer), engine=exact_engine), engine=outer)
    assert_close(third(8.0), 10 / 27 * 8 ** (-8 / 3))


@pytest.mark.parametrize("name", CUBE_ROOTS)
def test_differences_solve_again_and_a_loop_may_hold_a_root(name):
    assert_close(xg.grad(CUBE_ROOTS[name], engine="finite_diff")(8.0), 1 / 12, 1e-7)
    twice = xg.grad(lambda a: xg.scan(lambda c, _: (CUBE_ROOTS[name](c), None), a, length=2)[0])
    assert_close(twice(512.0), 2 / 512 / 9)


def test_an_outside_solver_needs_no_option_in_eager_mode(exact_engine):
    assert_close(
        xg.grad(lambda a: xg.custom_root(lambda x: x**3 - a, 1.0, by_scipy), engine=exact_engine)(8.0), 1 / 12
    )


@EAGER_AND_COMPILED
def test_a_tree_of_unknowns_with_a_complex_part(wrap, exact_engine):
    # z = c + conj(z) / 2 and t = |z|^2 give t = 4 Re(c)^2 + 4 Im(c)^2 / 9.
    def size(c):
        def step(x):
            return {"z": c + xp.conj(x["z"]) / 2, "t": xp.abs(x["z"]) ** 2}

        return xg.custom_fixed_point(step, {"z": 1j, "t": 0.0}, iterate)["t"]

    assert_close(wrap(xg.grad(size, engine=exact_engine))(np.array(1 + 3j)), 8 + 8j / 3)


@EAGER_AND_COMPILED
def test_an_equilibrium_layer_has_the_gradient_of_its_unrolled_solver(wrap):
    layer, x = nn.Linear(3, 3), np.ones(3, np.float32)

    def loss(layer, solution):
        return xp.sum(solution(lambda h: xp.tanh(layer(h) / 2 + x), xp.zeros_like(x)))

    expected = xg.grad(loss)(layer, iterate)
    found = wrap(xg.grad(loss))(layer, lambda f, guess: xg.custom_fixed_point(f, guess, iterate))
    for name in expected:
        assert found[name].dtype == np.float32
        assert_close(found[name], expected[name], 1e-4, 1e-7)


@EAGER_AND_COMPILED
def test_many_unknowns_are_solved_for_without_a_matrix(wrap):
    size = 50 * MOST_DENSE
    shift = scipy.sparse.eye_array(size, k=-1) + scipy.sparse.eye_array(size, k=size - 1)

    def first(source, share):
        return xg.custom_fixed_point(lambda u: share * xp.roll(u, 1) + source, xp.zeros(size), iterate)[0]

    unit = np.arange(size) == 0
    expected = scipy.sparse.linalg.spsolve((scipy.sparse.eye_array(size) - shift / 2).T.tocsc(), unit * 1.0)
    assert_close(wrap(xg.grad(first))(np.ones(size), 0.5), expected, 1e-10, 1e-13)


@pytest.mark.parametrize("size", [2, MOST_DENSE + 1])
def test_a_singular_jacobian_raises(size):
    def f(a):
        return xp.sum(xg.custom_root(lambda x: x * x - a, xp.zeros(size), lambda f, x: x))

    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        xg.grad(f)(0.0)


@pytest.mark.parametrize(
    ("f", "solve", "message"),
    [
        (xp.sum, bisect, "but the initial guess is"),
        (xp.sin, lambda f, x: x[:1], "The solver's result is"),
        (lambda x: x if x[0] > 0 else -x, bisect, "cannot become a Python bool"),
        (lambda x: nn.Dropout()(x), bisect, "draw random numbers"),
        (xp.sin, None, "then a solver"),
    ],
)
def test_misuse_is_explained(f, solve, message):
    with pytest.raises(xg.XpgradError, match=message):
        xg.custom_root(f, np.ones(2), solve)
