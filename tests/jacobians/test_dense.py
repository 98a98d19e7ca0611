"""Dense Jacobians: shapes, engines, conventions, state and memory."""

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close, compiled, with_peak_bytes
from tests.jacobians.engines import ENGINES, Pushing, tolerance
from xpgrad import nn, xp
from xpgrad.errors import TooLargeError

A = np.array([[1.0, 2.0, 0.5], [-1.0, 0.0, 3.0]])
X = np.array([0.3, -0.7, 1.1])
CHUNKS = pytest.mark.parametrize("chunk", [None, 1, 2])


def layer(x, a):
    return xp.tanh(a @ x)


def layer_jacobian(x, a):
    return a / np.cosh(a @ x)[:, None] ** 2


@pytest.mark.parametrize("name", ENGINES)
@CHUNKS
def test_every_engine_gives_the_jacobian(name, chunk):
    jacobian = xg.jacobian(layer, (0, 1), engine=ENGINES[name], chunk_size=chunk)
    for by_x, by_a in jacobian(X, A), compiled(jacobian)(X, A):
        assert_close(by_x, layer_jacobian(X, A), atol=tolerance(name))
        assert_close(by_a, np.diag(np.cosh(A @ X) ** -2)[:, :, None] * X, atol=tolerance(name))


@pytest.mark.parametrize("name", ["secant", "jvp", "vjp"])
def test_an_engine_with_one_mode_gets_every_first_order_operator(name):
    engine, expected, close = ENGINES[name], layer_jacobian(X, A), {"atol": tolerance(name)}
    value, gradient = xg.value_and_grad(lambda x: layer(x, A)[1], engine=engine)(X)
    assert_close(value, np.tanh(A @ X)[1])
    assert_close(gradient, expected[1], **close)
    assert_close(xg.jvp(lambda x: layer(x, A), (X,), (2 * X,), engine=engine)[1], expected @ (2 * X), **close)
    assert_close(xg.vjp(layer, X, A, engine=engine)[1](X[:2])[0], X[:2] @ expected, **close)


@EAGER_AND_COMPILED
def test_the_result_stays_on_its_backend_in_single_precision(backend, exact_engine, wrap):
    x, a = xg.to((X.astype(np.float32), A.astype(np.float32)), backend)
    found = wrap(xg.jacobian(layer, engine=exact_engine, chunk_size=2))(x, a)
    assert xg.backend_of(found) is xg.backend_of(x) and found.dtype == x.dtype
    assert_close(found, layer_jacobian(X, A), rtol=1e-5)


def test_a_block_has_its_arguments_precision_in_both_modes(exact_engine):
    assert xg.jacobian(layer, engine=exact_engine)(X.astype(np.float32), A).dtype == np.float32


def test_the_tree_is_the_results_with_a_gradient_at_each_leaf(exact_engine):
    def f(p, scale, *, shift):
        return {"y": p["w"] * p["b"] * scale + shift, "rest": [xp.argmax(p["w"]), None, 2.0 * scale]}

    found = xg.jacobian(f, (0, 1), engine=exact_engine)({"w": A, "b": 2.0}, 3.0, shift=1.0)
    assert_close(found["y"][0]["w"], 6 * np.eye(6).reshape(2, 3, 2, 3))
    assert_close(found["y"][0]["b"], 3 * A)
    assert_close(found["y"][1], 2 * A)
    assert_close(found["rest"][0][0]["w"], np.zeros((2, 3)))
    assert found["rest"][1] is None
    assert_close(found["rest"][2][1], 2.0)


@pytest.mark.parametrize(("inner", "outer"), [((0,), (2,)), ((2,), (0, 3)), ((), ()), ((1,), (1, 1))])
def test_empty_and_scalar_shapes(inner, outer, engine):
    def f(x, other):
        return xp.sum(x) * xp.ones(outer), other

    found = xg.jacobian(f, (0, 1), engine=engine)(np.ones(inner), np.ones(2))
    assert_close(found[0][0], np.ones(outer + inner), rtol=1e-8)
    assert_close(found[1][0], np.zeros((2, *inner)))


def test_a_module_becomes_a_dict(exact_engine):
    model, x = nn.Linear(3, 2), X.astype(np.float32)
    found = xg.jacobian(lambda m: m(x), engine=exact_engine)(model)
    assert_close(found["bias"], np.eye(2))
    assert_close(found["weight"], np.eye(2)[:, :, None] * x)


@EAGER_AND_COMPILED
def test_per_example_gradients_of_a_module(backend, exact_engine, wrap):
    model, xs = nn.Linear(3, 2), np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    ys = xs @ model.weight.value.T + model.bias.value
    each = xg.vmap(xg.grad(lambda m, x: xp.sum(m(x) ** 2), engine=exact_engine), in_axes=(None, 0))
    found = wrap(each)(*xg.to((model, xs), backend))
    assert_close(found["bias"], 2 * ys, atol=1e-5)
    assert_close(found["weight"], 2 * ys[:, :, None] * xs[:, None], atol=1e-5)


@EAGER_AND_COMPILED
@CHUNKS
def test_it_composes_with_vmap_grad_and_scan(exact_engine, chunk, wrap):
    jacobian, xs = xg.jacobian(xp.sin, engine=exact_engine, chunk_size=chunk), np.stack([X, 2 * X])

    def uses(xs):
        each = xg.scan(lambda _, x: (None, jacobian(x)), None, xs)[1]
        return xg.vmap(jacobian)(xs), each, xg.grad(lambda x: xp.sum(jacobian(x) ** 2))(xs[0])

    mapped, scanned, gradient = wrap(uses)(xs)
    for found in mapped, scanned:
        assert_close(found, np.cos(xs)[:, :, None] * np.eye(3))
    assert_close(gradient, -np.sin(2 * X))


@EAGER_AND_COMPILED
@CHUNKS
def test_an_infinite_slope_leaves_the_other_entries_alone(exact_engine, chunk, wrap):
    jacobian = xg.jacobian(lambda x: xp.sqrt(x) + xp.roll(x, 1), engine=exact_engine, chunk_size=chunk)
    assert_close(wrap(jacobian)(np.array([0.0, 1, 4])), [[np.inf, 0, 1], [1, 0.5, 0], [0, 1, 0.25]])


@pytest.mark.parametrize("name", ["tape", "forward", "finite_diff", "jvp", "vjp"])
def test_complex_derivatives(name):
    z, close = np.array([1 + 2j, -0.5j]), {"atol": tolerance(name)}

    def jacobian(f, x):
        return xg.jacobian(f, engine=ENGINES[name], chunk_size=3)(x)

    assert_close(
        jacobian(lambda z: xp.exp(z) * z[0], z),
        np.diag(np.exp(z) * z[0]) + np.outer(np.exp(z), [1, 0]),
        **close,
    )
    assert_close(jacobian(lambda z: xp.abs(z) ** 2, z), np.diag(2 * z), **close)
    assert_close(jacobian(lambda x: xp.exp(1j * x), X), np.diag(1j * np.exp(1j * X)), **close)


@EAGER_AND_COMPILED
@pytest.mark.parametrize("f", [xp.conj, lambda z: z + 1e-3 * xp.abs(z)])
def test_a_function_that_is_not_holomorphic_is_refused(f, exact_engine, wrap):
    with pytest.raises(ValueError, match="not holomorphic"):
        wrap(xg.jacobian(f, engine=exact_engine))(np.array([1 + 2j, 3j]))


@pytest.mark.parametrize(("inputs", "outputs"), [(2, 30), (30, 2)])
def test_the_cheaper_mode_is_chosen(inputs, outputs):
    passes = []

    @xg.custom_vjp
    def watched(x):
        return x

    watched.defvjp(lambda x: (x, None), lambda _, g: (passes.append(1) or g,))
    matrix = np.arange(60.0).reshape(outputs, inputs)
    assert_close(xg.jacobian(lambda x: matrix @ watched(x), chunk_size=1)(np.ones(inputs)), matrix)
    assert len(passes) == 2


def test_rules_that_wrap_plain_code_get_the_mode_that_they_have():
    @xg.custom_vjp
    def pulled(x):
        return np.sin(np.asarray(x))

    @xg.custom_jvp
    def pushed(x):
        return np.sin(np.asarray(x))

    pulled.defvjp(lambda x: (pulled(x), x), lambda x, g: (np.cos(np.asarray(x)) * np.asarray(g),))
    pushed.defjvp(lambda x, t: (pushed(*x), np.cos(np.asarray(*x)) * np.asarray(*t)))
    for sparsity in None, "auto":
        for f, expected in (pulled, np.diag(np.cos(X))), (lambda x: pushed(x)[:1], [[np.cos(X[0]), 0, 0]]):
            found = xg.jacobian(f, sparsity=sparsity)(X)
            assert_close(found.toarray() if sparsity else found, expected)


@EAGER_AND_COMPILED
@pytest.mark.parametrize("sparsity", [None, "auto"])
def test_writes_happen_once_and_draws_are_shared(engine, sparsity, wrap):
    calls, generator = nn.Buffer(np.zeros(())), xg.random.Generator(1)

    def f(x):
        calls.value += 1
        noise = generator.normal((3,))
        return x * noise, noise

    jacobian = wrap(xg.jacobian(f, has_aux=True, engine=engine, sparsity=sparsity, chunk_size=2))
    expected = xg.random.Generator(1)
    for count in 1, 2:
        found, noise = jacobian(X)
        assert_close(noise, expected.normal((3,)))
        assert_close(found.toarray() if sparsity else found, np.diag(noise), rtol=1e-8)
        assert calls.value == count


def test_python_may_branch_on_a_loops_result_in_compiled_chunks():
    def f(x):
        total = xg.scan(lambda c, x: (c + x, None), 0.0, x)[0]
        return x * total if total > 0 else -x

    jacobian = compiled(xg.jacobian(f, chunk_size=1))
    assert_close(jacobian(X), X.sum() * np.eye(3) + X[:, None])
    assert_close(jacobian(-X), -np.eye(3))


def test_compiled_chunks_are_a_loop():
    engine = Pushing(batches=True)
    x = np.linspace(0, 1, 50)
    assert_close(compiled(xg.jacobian(xp.sin, engine=engine, chunk_size=3))(x), np.diag(np.cos(x)))
    assert engine.passes == 1


def pairwise(x):
    return xp.sum(xp.sin(x[:, None] * x), axis=1)


def pairwise_jacobian(x):
    slopes = np.cos(np.outer(x, x))
    return slopes * x[:, None] + np.diag(slopes @ x)


def test_chunk_size_bounds_memory(exact_engine):
    x = np.linspace(0, 1, 100)
    found, peak = with_peak_bytes(xg.jacobian(pairwise, engine=exact_engine, chunk_size=2), x)
    assert_close(found, pairwise_jacobian(x))
    assert peak < 100**3 * 8 / 4


def test_the_default_chunk_follows_the_intermediates(exact_engine, monkeypatch):
    monkeypatch.setattr("xpgrad.jacobians.memory._EAGER_CHUNK_BYTES", 2_000_000)
    x = np.linspace(0, 1, 100)
    found, peak = with_peak_bytes(xg.jacobian(pairwise, engine=exact_engine), x)
    assert_close(found, pairwise_jacobian(x))
    assert peak < 2_500_000


@EAGER_AND_COMPILED
def test_a_result_that_cannot_fit_is_refused(wrap):
    x = np.ones(1_000_000)
    with pytest.raises(TooLargeError, match=r"1,000,000 x 1,000,000 .* 8\.0 TB.*sparsity="):
        wrap(xg.jacobian(xp.sin))(x)
    with pytest.raises(MemoryError, match=r"Hessian .* 8\.0 TB"):
        wrap(xg.hessian(lambda x: xp.sum(x**3)))(x)
    with pytest.raises(MemoryError, match=r"10 examples.* 800\.0 GB"):
        wrap(xg.vmap(xg.jacobian(xp.sin)))(x.reshape(10, -1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chunk_size": 0}, "at least 1"),
        ({"chunk_size": 2.5}, "integer"),
        ({"sparsity": "yes"}, "auto"),
        ({"sparsity": True}, "auto"),
        ({"engine": ("tape", "tape")}, "An engine is"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(xg.XpgradError, match=message):
        xg.jacobian(xp.sin, **options)


@pytest.mark.parametrize("sparsity", [None, "auto"])
def test_errors_point_at_the_users_line(sparsity):
    with pytest.raises(xg.XpgradError, match=r"must return a pair.*test_dense\.py"):
        xg.jacobian(xp.sin, has_aux=True, sparsity=sparsity)(X)


def test_results_share_no_memory():
    first, second = xg.jacobian(lambda x: (x, x))(X)
    first += 1
    assert_close(second, np.eye(3))


@pytest.mark.parametrize("sparsity", [None, "auto"])
def test_each_evaluation_may_lift_a_captured_array_and_write_to_it(engine, sparsity):
    workspace = np.ones(3)

    def f(x):
        lifted = xp.asarray(workspace)
        lifted[1:] = x
        return lifted**2

    found = xg.jacobian(f, engine=engine, sparsity=sparsity, chunk_size=1)(np.array([2.0, 3.0]))
    assert_close(found.toarray() if sparsity else found, [[0, 0], [4, 0], [0, 6]], atol=1e-6)
    assert workspace.tolist() == [1, 1, 1]
