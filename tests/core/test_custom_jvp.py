"""`custom_jvp`, and rules of either kind that run host code. Most are wrong on purpose, to show their use."""

import numpy as np
import pytest
import scipy.special

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close
from xpgrad import xp

X = np.array([0.5, -1.5, 2.0])


def with_rule(function, rule, **options):
    custom = xg.custom_jvp(function, **options)
    custom.defjvp(rule)
    return custom


# The value is x y. The rule claims the slopes x^2 y and 3.
product = with_rule(lambda x, y: x * y, lambda p, t: (product(*p), t[0] * p[0] ** 2 * p[1] + 3 * t[1]))
by_terms = xg.custom_jvp(lambda x, y: x * y)
by_terms.defjvps(lambda t, out, x, y: t * x * out, lambda t, out, x, y: 3 * t)

USES = {
    "plain": lambda x, y: xp.sum(product(x, y)),
    "by terms": lambda x, y: xp.sum(by_terms(x, y=y)),
    "vmap": lambda x, y: xp.sum(xg.vmap(product, (0, None))(x, y)),
    "scan": lambda x, y: xg.scan(lambda c, x: (c + product(x, y), None), 0.0, x)[0],
    "vmap of cond": lambda x, y: xp.sum(xg.vmap(lambda v: xg.cond(v < 9, product, xp.add, v, y))(x)),
    "checkpoint": lambda x, y: xp.sum(xg.checkpoint(product)(x, y)),
}


@EAGER_AND_COMPILED
@pytest.mark.parametrize("use", USES)
def test_the_rule_is_used(use, wrap, exact_engine, backend):
    found = wrap(xg.grad(USES[use], (0, 1), engine=exact_engine))(*xg.to((X, np.array(2.0)), backend))
    assert_close(found[0], 2 * X**2)
    assert_close(found[1], 9)


@pytest.mark.parametrize("use", USES)
def test_the_rule_is_differentiated_again_and_differences_ignore_it(use, engine, exact_engine):
    def first(x):
        return xp.sum(xg.grad(USES[use], engine=exact_engine)(x, 2.0))

    if use != "by terms":
        assert_close(xg.grad(first, engine=engine)(X), 4 * X, 1e-7)
    assert_close(xg.grad(USES[use], engine="finite_diff")(X, 2.0), [2, 2, 2], 1e-7)


def test_trees_fixed_arguments_and_integer_results(exact_engine):
    def rule(power, primals, tangents):
        (tree, label), (d_tree, d_label) = primals, tangents
        assert (label, d_label) == ("text", None)
        return raised(power, tree, label), {"value": power * d_tree["x"] + d_tree["number"], "place": None}

    raised = with_rule(
        lambda power, tree, label: {"value": tree["x"] ** power, "place": xp.argmax(tree["x"])},
        rule,
        nondiff_argnums=(0,),
    )
    gradient = xg.grad(
        lambda x: xp.sum(raised(4, {"x": x, "number": 2.5}, "text")["value"]), engine=exact_engine
    )
    assert_close(gradient(X), [4, 4, 4])


LINEAR = {
    "fft": lambda t: xp.real(xp.fft.ifft(xp.fft.fft(t) * 2)),
    "solve": lambda t: xp.linalg.solve(xp.eye(3) / 2, t),
    "convolve": lambda t: np.convolve(t, [2.0]),
    "sparse": lambda t: xg.sparse.solve(xg.sparse.eye(3), 2 * xg.sparse.eye(3) @ t),
    "einsum": lambda t: xg.einsum("ij,j", 2 * xp.eye(3), t),
    "jvp": lambda t: xg.jvp(xp.square, (xp.ones(3),), (t,))[1],
}


@pytest.mark.parametrize("name", LINEAR)
def test_any_linear_op_can_be_transposed(name):
    f = with_rule(lambda x: x, lambda p, t: (p[0], LINEAR[name](t[0])))
    assert_close(xg.vjp(f, X)[1](X)[0], 2 * X)


MATRIX = np.array([[1, 2j, 0], [3, -1, 1j]])


def host_code(run):
    """Two spellings of `expm1(MATRIX @ x)` whose values and rules are all NumPy's."""

    def value(x):
        return run(lambda x: scipy.special.expm1(MATRIX @ x), x)

    def slope(x):
        return np.exp(MATRIX @ x)[:, None] * MATRIX

    pushing = with_rule(value, lambda p, t: (value(*p), run(lambda x, t: slope(x) @ t, *p, *t)))
    pulling = xg.custom_vjp(value)
    pulling.defvjp(lambda x: (value(x), x), lambda x, g: (run(lambda x, g: slope(x).conj().T @ g, x, g),))
    return {"jvp": pushing, "vjp": pulling}


def loss_of(f):
    return lambda z: xp.sum(xp.abs(f(z)) ** 2)


Z = np.array([[0.1 + 0.2j, -0.3, 0.2j], [0.3, 0.1j, 0]])
EXPECTED = [2 * MATRIX.conj().T @ (np.exp(MATRIX @ z).conj() * np.expm1(MATRIX @ z)) for z in Z]


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_a_rule_of_plain_numpy_serves_both_modes(kind, engine):
    f = host_code(lambda f, *args: xp.asarray(f(*map(np.asarray, args))))[kind]
    assert_close(xg.grad(loss_of(f), engine=engine)(Z[0]), EXPECTED[0], 1e-7)


@EAGER_AND_COMPILED
@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_a_rule_of_callbacks_survives_vmap_and_jit(kind, wrap, exact_engine, backend):
    loss, z = loss_of(host_code(xg.callback)[kind]), xg.to(Z, backend)
    assert_close(wrap(xg.vmap(xg.grad(loss, engine=exact_engine)))(z), EXPECTED)
    assert_close(wrap(xg.grad(lambda z: xp.sum(xg.vmap(loss)(z)), engine=exact_engine))(z), EXPECTED)


@pytest.mark.parametrize(
    "rule",
    [xp.square, lambda t: t + 1, lambda t: np.clip(np.asarray(t), -1, 1), lambda t: np.abs(np.asarray(t))],
)
def test_reverse_mode_refuses_a_rule_that_is_not_linear(rule):
    f = with_rule(lambda x: x, lambda p, t: (p[0], rule(t[0])))
    with pytest.raises(NotImplementedError, match="use engine='forward'"):
        xg.vjp(f, X)


CUBES = {
    "scan": lambda x: xg.scan(lambda c, _: (c * x, None), x, length=2)[0],
    "while_loop": lambda x: xg.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * x), (0, x))[1],
    "vmap of cond": xg.vmap(lambda x: xg.cond(x > 0, lambda: x**3, lambda: x * x * x)),
    "checkpoint": xg.checkpoint(lambda x: x**3),
}


@pytest.mark.parametrize("name", CUBES)
def test_a_rule_may_carry_values_and_tangents_through_one_loop(name):
    def rule(primals, tangents):
        y, t = xg.jvp(CUBES[name], primals, tangents)
        return xp.sin(y), t * xp.cos(y)

    f = with_rule(lambda x: xp.sin(x**3), rule)
    assert_close(xg.grad(lambda x: xp.sum(f(x)))(X), 3 * X**2 * np.cos(X**3))
    curvature = 6 * X * np.cos(X**3) - 9 * X**4 * np.sin(X**3)
    assert_close(xg.hessian(lambda x: xp.sum(f(x)))(X), np.diag(curvature))


def iterated(b):
    """Twice `b`. At 0 it stops after one step, whose slope is 1."""
    start = xp.zeros_like(b), xp.ones_like(b)
    return xg.while_loop(lambda s: xp.max(abs(s[1])) > 1e-14, lambda s: (s[0] / 2 + b, b - s[0] / 2), start)[
        0
    ]


@pytest.mark.parametrize("rule", [iterated, xg.checkpoint(xp.sin), xg.checkpoint(xg.checkpoint(xp.tanh))])
def test_a_loop_does_not_hide_that_a_rule_is_not_linear(rule):
    with pytest.raises(NotImplementedError, match="use engine='forward'"):
        xg.vjp(with_rule(lambda x: 2 * x, lambda p, t: (2 * p[0], rule(t[0]))), X)


def test_host_code_too_large_to_write_out_is_refused_at_once():
    f = with_rule(lambda x: x, lambda p, t: (p[0], np.asarray(t[0])))
    with pytest.raises(NotImplementedError, match="10,000,000,000 entries"):
        xg.vjp(f, np.ones(100_000))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (xg.custom_jvp(lambda x: x), "Call <lambda>.defjvp"),
        (with_rule(lambda x: x, lambda p, t: t[0]), r"return \(output, tangent\)"),
        (with_rule(lambda x: x, lambda p, t: (p[0], t[0][:2])), r"tangent of shape \(2,\)"),
        (lambda x: with_rule(lambda y: y, lambda p, t: (p[0] * x, t[0]))(x), "Pass it as an argument"),
        (lambda x: with_rule(lambda y: y, lambda p, t: (p[0], t[0] * x))(x), "Pass it as an argument"),
    ],
)
def test_a_bad_rule_is_explained(f, message, exact_engine):
    with pytest.raises(xg.XpgradError, match=message):
        xg.grad(lambda x: xp.sum(f(x)), engine=exact_engine)(X)


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
@pytest.mark.parametrize(
    "around", [xg.checkpoint, lambda f: lambda z: xg.cond(z[0] != 0, f, lambda z: z[1:], z)]
)
def test_a_rule_of_plain_numpy_works_in_an_eager_branch_or_checkpoint(kind, around, exact_engine):
    f = host_code(lambda f, *args: xp.asarray(f(*map(np.asarray, args))))[kind]
    assert_close(xg.grad(loss_of(around(f)), engine=exact_engine)(Z[0]), EXPECTED[0])
