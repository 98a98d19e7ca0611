"""What is particular to the torch and jax engines. The conformance suite covers what all engines do.

JAX compiles each op for each shape that it meets, so its cases keep to a few shapes.
"""

import ast
import itertools
import math
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close, compiled, run_python
from xpgrad import nn, xp
from xpgrad.ad import registry
from xpgrad.core.operands import box, unbox
from xpgrad.core.primitive import PRIMITIVES, Primitive
from xpgrad.core.rules import Partial
from xpgrad.core.values import spec_of
from xpgrad.errors import ConversionError, LeakedHandleError, UnsupportedError

X, T = np.array([0.3, -0.7, 1.1]), np.array([1.0, 2.0, -0.5])
NAMES = ["tape", "forward", "finite_diff", "torch", "jax"]


@pytest.fixture(params=["torch", "jax"])
def outside(request):
    return request.param


def wave(x):
    return xp.sum(x * xp.sin(x))


def slope(x):
    return np.sin(x) + x * np.cos(x)


def assert_slope(f, x, expected, engine, wrap=lambda f: f):
    assert_close(wrap(xg.grad(f, engine=engine))(x), expected, atol=1e-14)
    assert_close(wrap(lambda x: xg.jvp(f, (x,), (T,), engine=engine)[1])(x), expected @ T, atol=1e-14)


def test_neither_library_loads_until_it_is_asked_for():
    code = """
        import sys, xpgrad as xg, xpgrad.testing
        xg.grad(lambda x: x * x)(1.0)
        print([name for name in sys.modules if name.startswith(("torch", "jax", "xpgrad.ad.outside"))])
    """
    assert run_python(code).strip() == "[]"


def test_a_missing_library_names_its_extra(outside, monkeypatch):
    monkeypatch.setitem(sys.modules, outside, None)
    monkeypatch.delitem(sys.modules, f"xpgrad.ad.outside.{outside}_engine", raising=False)
    monkeypatch.delitem(registry._engines, outside, raising=False)
    with pytest.raises(ImportError, match=rf"pip install 'xpgrad\[{outside}\]'") as raised:
        xg.grad(wave, engine=outside)
    assert isinstance(raised.value, xg.XpgradError)


def test_each_takes_nothing_from_xpgrad_but_the_public_backend(outside):
    tree = ast.parse((Path(xg.__file__).parent / "ad" / "outside" / f"{outside}_engine.py").read_text())
    imports = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, (ast.Import, ast.ImportFrom))]
    assert [line for line in imports if "xpgrad" in line] == ["from xpgrad.backends.base import Backend"]


def test_no_rule_of_ours_computes_the_derivative(outside, monkeypatch):
    for name in ("sin", "multiply"):
        wrong = [Partial(lambda t: t, "xy")] * len(PRIMITIVES[name].partials)
        monkeypatch.setattr(PRIMITIVES[name], "partials", wrong)
    assert not np.allclose(xg.grad(wave)(X), slope(X))
    assert_slope(wave, X, slope(X), outside)


def test_results_are_the_callers_kind_of_array(outside, backend):
    x = xg.to(X, backend)
    found = xg.grad(wave, engine=outside)(x)
    assert type(found) is type(x) and found.dtype == x.dtype and xg.backend_of(found) is xg.backend_of(x)
    assert_close(found, slope(X), rtol=1e-14)


def test_the_libraries_settings_neither_change_nor_matter():
    import jax
    import torch

    before = jax.config.jax_enable_x64
    assert_close(xg.grad(wave, engine="jax")(X), slope(X), rtol=1e-14)
    assert jax.config.jax_enable_x64 == before
    for setting in (torch.no_grad, torch.inference_mode):
        with setting():
            assert_close(xg.grad(wave, engine="torch")(X), slope(X), rtol=1e-14)
    assert not {"torch", "jax"} & set(xg.available_backends())


def test_kinks_are_the_librarys_own():
    zeros = np.zeros(3)
    for engine, of_abs, of_norm in (("torch", 0.0, 0.0), ("jax", 1.0, math.nan)):
        assert_close(xg.grad(lambda x: xp.sum(xp.abs(x)), engine=engine)(zeros), np.full(3, of_abs))
        assert_close(xg.grad(xp.linalg.vector_norm, engine=engine)(zeros), np.full(3, of_norm))
    for engine, at_bound in ("torch", 1.0), ("jax", 0.5), ("tape", 0.5):
        clipped = xg.grad(lambda x: xp.sum(xp.clip(x, 0, 2)), engine=engine)
        assert_close(clipped(np.arange(3.0)), [at_bound, 1, at_bound])
    with np.errstate(invalid="ignore"):
        found = xg.grad(lambda x: xp.sum(xp.where(x > 0, xp.sqrt(x), 0)), engine="torch")(X)
    assert np.isnan(found).tolist() == [False, True, False]


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(NAMES, NAMES)))
def test_a_pair_gives_the_hessian_unless_the_outer_cannot_see_in(outer, inner):
    def f(x):
        return wave(x) + xp.sum(x) * xp.sum(x * x)

    expected = np.diag(2 * np.cos(X) - X * np.sin(X) + 2 * X.sum()) + 2 * (X + X[:, None])
    operators = [
        (lambda: xg.hessian(f, engine=(outer, inner))(X), expected),
        (lambda: xg.hvp(f, (X,), (T,), engine=(outer, inner)), expected @ T),
    ]
    for operator, wanted in operators:
        if inner in ("torch", "jax") and outer not in (inner, "finite_diff"):
            with pytest.raises(UnsupportedError, match=f"'{inner}' is used inside another derivative"):
                operator()
        else:
            assert_close(operator(), wanted, rtol=1e-6 if "finite_diff" in (outer, inner) else 1e-13)


@pytest.mark.parametrize("modes", ["ff", "fr", "rf", "rr"])
def test_perturbations_are_not_confused(outside, modes):
    def d(mode, f, x):
        if mode == "f":
            return xg.jvp(f, (x,), (1.0,), engine=outside)[1]
        return xg.grad(f, engine=outside)(x)

    outer, inner = modes
    assert d(outer, lambda x: x * d(inner, lambda y: x + y, 1.0), 1.0) == 1
    assert d(outer, lambda x: x * d(inner, lambda y: x + y, x), 1.0) == 1
    assert d(outer, lambda x: x * d(inner, lambda y: x * y, 2.0), 3.0) == 6
    assert d(outer, lambda x: d(inner, lambda y: x * x, x), 3.0) == 0


def test_jit_sees_one_node_and_runs_it_on_new_numbers(outside):
    from xpgrad.core.bodies import record_call

    def f(x):
        return xg.scan(lambda total, _: (total + wave(x), None), 0.0, None, length=2)[0] + wave(x)

    graph = record_call(xg.grad(f, engine=outside), [X], {}, "a test").graph
    names = [node.primitive.name for node in graph.nodes]
    assert names.count("outside_derivative") == 1 and "cos" not in names
    gradient = compiled(xg.grad(f, engine=outside))
    for x in (X, T):
        assert_close(gradient(x), 3 * slope(x))
    assert gradient.stats.traces == 1


def test_branches_closures_and_batches_under_jit_and_vmap():
    def gradient(x, scale):
        return xg.grad(lambda x: scale * wave(x) if x[0] > 0 else xp.sum(x), engine="torch")(x)

    fast = compiled(gradient)
    assert_close(fast(X, np.array(2.0)), 2 * slope(X))
    assert_close(fast(-X, np.array(2.0)), np.ones(3))
    assert_close(xg.vmap(gradient, (None, 0))(X, T), T[:, None] * slope(X))
    assert xg.vmap(gradient, (None, 0))(X, T[:0]).shape == (0, 3)
    stack = np.arange(12.0).reshape(2, 2, 3)
    assert_close(compiled(xg.vmap(xg.vmap(xg.grad(wave, engine="torch"))))(stack), slope(stack))


@xg.custom_vjp
def on_host(x):
    return xg.callback(np.sin, x, out_like=x)


on_host.defvjp(
    lambda x: (on_host(x), x), lambda x, g: (xg.callback(lambda x, g: 2 * g * np.cos(x), x, g, out_like=x),)
)
doubled = xg.custom_jvp(xp.sin)
doubled.defjvps(lambda t, out, x: 2 * xp.cos(x) * t)
WRAPPERS = {
    "plain": lambda f: f,
    "checkpoint": xg.checkpoint,
    "cond": lambda f: lambda x: xg.cond(x[0] > 0, f, lambda x: x, x),
    "scan": lambda f: lambda x: xg.scan(lambda _, item: (None, f(item)), None, x, reverse=True)[1],
    "vmap": xg.vmap,
}


@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
@pytest.mark.parametrize("inside", WRAPPERS)
@pytest.mark.parametrize("rule", [on_host, doubled], ids=["host vjp", "jvp"])
def test_rules_are_honoured_wherever_they_stand(rule, inside, wrap):
    def f(x):
        y = x * x
        return xp.sum(WRAPPERS[inside](rule)(y) * y)

    assert_slope(f, X, 2 * X * (np.sin(X**2) + 2 * np.cos(X**2) * X**2), "torch", wrap)


@pytest.mark.parametrize("inside", WRAPPERS)
def test_second_derivatives_go_through_rules(inside):
    found = xg.hessian(lambda x: xp.sum(WRAPPERS[inside](doubled)(x) ** 2), engine="torch")(X)
    assert_close(found, np.diag(8 * np.cos(X) ** 2 - 4 * np.sin(X) ** 2))


def test_a_complex_rule_follows_our_convention():
    turned = xg.custom_vjp(lambda z: z)
    turned.defvjp(lambda z: (z, None), lambda _, g: (1j * g,))
    z = X + 1j * T
    assert_close(xg.grad(lambda z: xp.sum(xp.abs(turned(z)) ** 2), engine="torch")(z), 2j * z)


def test_a_root_is_differentiated_implicitly():
    def root(a):
        return xp.sum(xg.custom_root(lambda x: x * x - a, np.ones(3), lambda f, x: xp.sqrt(x - f(x))))

    assert_slope(root, X**2, 0.5 / np.abs(X), "torch")


def test_plain_numpy_dropout_and_writes_in_a_loop():
    def filled(x):
        out = xp.zeros(40)
        for k in range(40):
            out[k] = np.cos(x[k % 3]) * (out[k - 1] + 1)
        out[::-2] *= 2
        return np.dot(out, out)

    assert_slope(filled, X, xg.grad(filled)(X), "torch")
    assert_close(xg.hessian(filled, engine=("torch", "tape"))(X), xg.hessian(filled)(X))
    model, found = nn.Sequential(nn.Linear(3, 8), nn.Dropout(0.5), nn.Tanh()), []
    for engine in ("tape", "torch"):
        xg.seed(1)
        found.append(xg.grad(lambda m: xp.sum(m(X[None])), engine=engine)(model)["0.weight"])
    assert (found[0] == 0).any() and found[0].any()
    assert_close(*found)


def test_a_large_captured_array_may_be_reused_as_a_buffer():
    buffer = np.ones(200_000)

    def f(x):
        first = xp.mean(xp.sin(x + buffer))
        buffer[:] = 2
        return first + xp.mean(xp.sin(x + buffer))

    assert_close(xg.grad(f, engine="torch")(0.0), np.cos(1) + np.cos(2))


def test_losing_the_derivative_raises():
    kept = []
    for f in (lambda x: math.sin(x[0]), lambda x: np.asarray(x).sum(), lambda x: xg.callback(np.sum, x)):
        with pytest.raises(ConversionError, match="derivative"):
            xg.grad(f, engine="torch")(X)
    xg.grad(lambda x: kept.append(2 * x) or xp.sum(x), engine="torch")(X)
    with pytest.raises(LeakedHandleError):
        kept[0] + 1


def test_threads_share_an_engine(outside):
    def push(x):
        return xg.jvp(wave, (x,), (T,), engine=outside)[1]

    points = [X + k for k in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(np.array(list(pool.map(push, points))), [slope(x) @ T for x in points])


def new_op(impl):
    primitive = Primitive("planted", impl=impl, shape=spec_of, batch=None)
    primitive.differentiable = True
    del PRIMITIVES["planted"]
    return lambda x: xp.sum(box(primitive(unbox(x))))


def test_a_new_primitive_needs_only_its_impl(outside):
    def impl(backend, x):
        result = backend.xp.zeros(x.shape, device=backend.device)
        result[::-1] += x * backend.xp.arange(3) / 3
        result[x > 1] = 0
        return result * x

    assert_close(xg.grad(new_op(impl), engine=outside)(X), np.array([2 * X[2], 2 * X[1], 2 * X[0]]) / 3)


def through_a_view(backend, x):
    result = backend.xp.zeros_like(x)
    backend.xp.reshape(result, (3, 1))[:, 0] = x
    return result


@pytest.mark.parametrize(
    "impl",
    [
        lambda backend, x: backend.from_numpy(backend.to_numpy(x)),
        lambda _, x: x * float(x[0]),
        through_a_view,
    ],
)
def test_an_impl_that_would_lose_the_derivative_is_refused(impl):
    with pytest.raises(UnsupportedError, match=r"'torch' cannot differentiate planted.*test_outside_engines"):
        xg.grad(new_op(impl), engine="torch")(X)


@pytest.mark.parametrize("mode", ["jvp", "vjp"])
def test_anyone_can_write_such_an_engine_with_one_mode(mode):
    from xpgrad.ad.outside.torch_engine import TorchBackend, TorchEngine

    mine = type("Mine", (), {"backend": TorchBackend(), mode: getattr(TorchEngine(), mode)})()
    assert_slope(wave, X, slope(X), mine)
    with pytest.raises(UnsupportedError, match="'Mine' is used inside"):
        xg.hessian(wave, engine=mine)(X)
    mine.backend = "torch"
    with pytest.raises(TypeError, match=r"backend is an xg\.Backend"):
        xg.grad(wave, engine=mine)
