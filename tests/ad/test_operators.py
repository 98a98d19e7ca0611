"""`grad`, `value_and_grad`, `jvp` and `vjp`: arguments, nesting, the complex convention and errors."""

import dataclasses
import itertools
from collections import namedtuple

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import assert_matches
from tests.helpers import assert_close, compiled
from xpgrad import xp

ENGINES = ["tape", "forward", "finite_diff"]
OPERATORS = {
    "grad": lambda f, engine: xg.grad(f, engine=engine),
    "value_and_grad": lambda f, engine: lambda x: xg.value_and_grad(f, engine=engine)(x)[1],
    "jvp": lambda f, engine: lambda x: xg.jvp(f, (x,), (1.0,), engine=engine)[1],
    "vjp": lambda f, engine: lambda x: xg.vjp(f, x, engine=engine)[1](1.0)[0],
}


def wave(x):
    return xp.sin(x) * xp.exp(x)


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(ENGINES, repeat=2)))
def test_any_operator_nests_in_any_other(outer, inner):
    tolerance = 1e-5 if "finite_diff" in (outer, inner) else 1e-13
    for first, second in itertools.product(OPERATORS.values(), repeat=2):
        assert_close(second(first(wave, inner), outer)(0.7), 2 * np.cos(0.7) * np.exp(0.7), rtol=tolerance)


@pytest.mark.parametrize("engines", list(itertools.product(ENGINES[:2], repeat=3)))
def test_third_order(engines, backend):
    f = wave
    for engine in engines:
        f = xg.grad(f, engine=engine)
    assert_close(f(xg.to(np.array(0.7), backend)), 2 * (np.cos(0.7) - np.sin(0.7)) * np.exp(0.7))


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(ENGINES, repeat=2)))
def test_perturbations_are_not_confused(outer, inner):
    def slope(f, x):
        return xg.grad(f, engine=inner)(x)

    for f, expected in [
        (lambda x: x * slope(lambda y: x + y, 1.0), 1),
        (lambda x: x * slope(lambda y: x * y, x), 6),
        (lambda x: x * slope(lambda y: x * x, x), 0),
        (lambda x: xg.value_and_grad(lambda y: x * x, engine=inner)(x)[0], 6),
        (lambda x: xg.grad(lambda y: (y, x * y), has_aux=True, engine=inner)(x)[1], 6),
    ]:
        assert_close(xg.grad(f, engine=outer)(3.0), expected, rtol=1e-5, atol=1e-5)


def test_a_pullback_outlives_its_call_and_can_be_reused_batched_and_differentiated(engine):
    x = np.array([0.5, 2.0])
    value, pullback = xg.vjp(lambda x: xp.exp(x) * x, x, engine=engine)
    slopes = np.exp(x) * (x + 1)
    x[:], value[:] = 0, 0
    for _ in range(2):
        assert_close(pullback(np.ones(2))[0], slopes, rtol=1e-8)
    assert_close(xg.vmap(pullback)(np.eye(2))[0], np.diag(slopes), rtol=1e-8)
    assert_close(xg.grad(lambda w: xp.sum(pullback(w)[0]))(np.ones(2)), slopes, rtol=1e-8)
    assert_close(compiled(pullback)(np.ones(2))[0], slopes, rtol=1e-8)


Pair = namedtuple("Pair", "left right")


@dataclasses.dataclass
class Layer:
    weight: object
    bias: object = None


def test_gradients_have_the_structure_of_their_argument(engine):
    tree = {"b": [np.array([1.0, 2.0]), Pair(3.0, np.float32(4))], "a": Layer(np.ones((1, 1)))}

    def f(tree):
        vector, pair = tree["b"]
        return xp.sum(vector) * pair.left + 5 * pair.right

    found = xg.grad(f, engine=engine)(tree)
    assert list(found) == ["b", "a"] and type(found["b"][1]) is Pair and found["a"].bias is None
    leaves = [found["b"][0], *found["b"][1], found["a"].weight]
    assert_matches(leaves, [np.full(2, 3.0), 3.0, np.float32(5), np.zeros((1, 1))], 1e-7)


def test_argnums_and_keywords(engine):
    def f(a, count, b, *, scale):
        return scale * a * b**count

    assert_close(xg.grad(f, 2, engine=engine)(2.0, 3, 5.0, scale=10), 1500, rtol=1e-8)
    assert_matches(xg.grad(f, (-1, 0), engine=engine)(2.0, 3, 5.0, scale=10), [1500.0, 1250.0], 1e-8)
    assert type(xg.grad(f, [0], engine=engine)(2.0, 3, 5.0, scale=10)) is tuple


def test_aux_comes_back_plain_and_from_the_point_itself(engine):
    def f(x):
        return xp.sum(x * x), {"twice": 2 * x, "label": "fit", "largest": xp.argmax(x)}

    (loss, aux), gradient = xg.value_and_grad(f, has_aux=True, engine=engine)(np.array([1.0, 3.0]))
    assert type(aux["twice"]) is np.ndarray and aux["twice"].tolist() == [2, 6]
    assert (loss, aux["label"], aux["largest"]) == (10, "fit", 1)
    assert_close(gradient, [2, 6], rtol=1e-8)


def test_results_may_be_trees_with_integers_and_constants(engine):
    def f(x):
        return {"square": x * x, "again": [x, x], "count": xp.sum(x > 0), "constant": 2.0}

    x = np.array([1.0, -3.0])
    tangent = xg.jvp(f, (x,), (np.ones(2),), engine=engine)[1]
    assert_matches([tangent["square"], tangent["count"], tangent["constant"]], [2 * x, 0, 0.0], 1e-8)
    cotangent = {"square": np.ones(2), "again": [np.ones(2), None], "count": None, "constant": 1.0}
    assert_close(xg.vjp(f, x, engine=engine)[1](cotangent)[0], 2 * x + 1, rtol=1e-8)


def test_results_share_no_memory_with_arguments_or_each_other(engine):
    x, t = np.ones(2), np.ones(2)
    arrays = [x, t, *xg.jvp(lambda x: x, (x,), (t,), engine=engine)]
    arrays += xg.vjp(lambda a, b: a + b, x, x, engine=engine)[1](t)
    assert not any(np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2))
    assert all(array.flags.writeable for array in arrays)


def test_python_control_flow_follows_the_point(engine):
    def f(x):
        while x < 10:
            x = x * x
        return x

    assert_close(xg.grad(f, engine=engine)(2.0), 32, rtol=1e-8)


@xg.custom_vjp
def squared_size(z):
    return xp.real(z * xp.conj(z))


squared_size.defvjp(lambda z: (squared_size(z), z), lambda z, g: (2 * z * g,))


@pytest.mark.parametrize(
    "f",
    [
        lambda z: xp.sum(xp.abs(z) ** 2),
        lambda z: xp.sum(xp.real(z) ** 2 + xp.imag(z) ** 2),
        lambda z: xp.real(xp.vecdot(z, z)),
        lambda z: xp.sum(squared_size(z * 1j)),
        lambda z: xg.scan(lambda total, z: (total + squared_size(z), None), 0.0, z)[0],
        lambda z: xp.sum(xp.abs(xg.scan(lambda z, _: (z * 1j, None), z, length=3)[0]) ** 2),
    ],
)
def test_the_gradient_of_a_squared_size_is_twice_the_number(f, engine, backend):
    z = np.array([1 + 2j, -3 + 0.5j])
    assert_close(xg.grad(f, engine=engine)(xg.to(z, backend)), 2 * z, rtol=1e-8)


def test_a_holomorphic_function_pushes_by_its_derivative_and_pulls_by_the_conjugate(engine):
    z, t = 0.5 + 1j, 2 - 1j
    assert_close(xg.jvp(xp.sin, (z,), (t,), engine=engine)[1], np.cos(z) * t, rtol=1e-8)
    assert_close(xg.vjp(xp.sin, z, engine=engine)[1](t)[0], np.conj(np.cos(z)) * t, rtol=1e-8)


ONES = np.ones(2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda e: xg.grad(xp.sin, engine=e)(ONES), ValueError, r"shape \(2,\).*xp\.sum"),
        (lambda e: xg.grad(lambda x: (x, x), engine=e)(1.0), ValueError, "has_aux=True"),
        (lambda e: xg.grad(lambda x: None, engine=e)(1.0), ValueError, "returned None"),
        (lambda e: xg.grad(lambda x: x * 1j, engine=e)(1.0), TypeError, r"xp\.real"),
        (lambda e: xg.grad(xp.argmax, engine=e)(ONES), TypeError, "real floating-point loss"),
        (lambda e: xg.grad(xp.sin, engine=e)(3), TypeError, r"argument 0.*Convert it to a float"),
        (lambda e: xg.grad(len, engine=e)({"n": np.arange(2)}), TypeError, r"at 'n'.*int64"),
        (lambda e: xg.grad(xp.sin, has_aux=True, engine=e)(1.0), ValueError, r"pair \(loss, aux\)"),
        (lambda e: xg.grad(xp.sin, 1, engine=e)(1.0), ValueError, "argnums=1 needs more"),
        (lambda e: xg.grad(xp.add, (0, -2), engine=e)(1.0, 1.0), ValueError, "twice"),
        (lambda e: xg.grad(1.0, engine=e)(1.0), TypeError, "Expected a function"),
        (lambda e: xg.jvp(xp.sin, ONES, ONES, engine=e), TypeError, "tuple of primals"),
        (lambda e: xg.jvp(xp.sin, (ONES,), (1.0,), engine=e), ValueError, r"tangent has shape \(\)"),
        (lambda e: xg.jvp(xp.sin, (ONES,), (ONES, ONES), engine=e), ValueError, "structure"),
        (lambda e: xg.jvp(xp.sin, (ONES,), (ONES * 1j,), engine=e), TypeError, "imaginary"),
        (lambda e: xg.vjp(xp.sin, ONES, engine=e)[1](np.ones(3)), ValueError, r"cotangent has shape \(3,\)"),
        (lambda e: xg.jvp(xp.sin, (ONES,), (xg.to(ONES, "strict"),), engine=e), TypeError, r"xg\.to"),
        (lambda e: xg.grad(xp.sin, engine="tap"), ValueError, "Unknown engine 'tap'.*'tape'"),
        (lambda e: xg.grad(xp.sin, engine=3), TypeError, "object with jvp or vjp"),
    ],
)
def test_errors_say_what_to_do(call, error, message, engine):
    with pytest.raises(error, match=message) as caught:
        call(engine)
    assert caught.value.where.startswith(__file__)


TRANSFORMS = {
    "grad": lambda f: xg.grad(f)(ONES),
    "forward grad": lambda f: xg.grad(f, engine="forward")(ONES),
    "jvp": lambda f: xg.jvp(f, (ONES,), (ONES,)),
    "vjp": lambda f: xg.vjp(f, ONES),
    "vmap": lambda f: xg.vmap(f)(ONES),
    "scan": lambda f: xg.scan(lambda c, x: (c, f(x)), None, ONES),
    "jit": lambda f: compiled(f)(ONES),
}


@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize(
    "use",
    [
        lambda leaked: leaked * 2,
        lambda leaked: xp.sin(leaked),
        lambda leaked: xp.sum(leaked),
        lambda leaked: xg.grad(lambda y: xp.sum(y * leaked))(1.0),
        lambda leaked: xg.jvp(lambda y: leaked, (1.0,), (1.0,)),
        lambda leaked: xg.vmap(lambda y: leaked)(ONES),
        lambda leaked: xg.scan(lambda c, y: (c, leaked), None, ONES),
    ],
)
def test_a_leaked_handle_raises(transform, use):
    kept = []
    transform(lambda x: (kept.append(x * 2), xp.sum(x))[1])
    with pytest.raises(RuntimeError, match=r"has ended\. Return it"):
        use(kept[0])
