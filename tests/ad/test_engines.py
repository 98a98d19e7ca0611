"""Other people's engines, and what is particular to `finite_diff` and `tape`."""

import gc
import weakref

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import assert_matches
from tests.helpers import assert_close, compiled
from xpgrad import xp
from xpgrad.ad import registry


class OnlyJvp:
    name = "secant"

    def jvp(self, f, primals, tangents):
        up, down = (f(*[x + step * t for x, t in zip(primals, tangents)]) for step in (1e-6, -1e-6))
        return f(*primals), tuple((a - b) / 2e-6 for a, b in zip(up, down))


class BatchingJvp:
    name, batches = "batching", True

    def jvp(self, f, primals, tangents):
        return xg.jvp(f, primals, tangents)


class OnlyVjp:
    name = "pulling"

    def vjp(self, f, primals):
        return xg.vjp(f, *primals)


class NestingVjp(OnlyVjp):
    nests = True


@pytest.mark.parametrize("kind", [OnlyJvp, BatchingJvp, OnlyVjp, NestingVjp])
def test_an_engine_with_one_mode_gets_the_other(kind, backend):
    def f(x, z):
        return x * z, xp.sum(x**2)

    x, z, dx, dz, w = (
        np.array([1.0, -2.0]),
        np.array(2 + 1j),
        np.array([3.0, 1.0]),
        np.array(1j),
        np.array([1j, 2]),
    )
    point, direction, weights = xg.to(((x, z), (dx, dz), (w, np.array(5.0))), backend)
    pushed = xg.jvp(f, point, direction, engine=kind())[1]
    assert_matches(pushed, [dx * z + x * dz, 2 * x @ dx], 1e-8, backend)
    pulled = xg.vjp(f, *point, engine=kind())[1](weights)
    assert_matches(pulled, [(w * z.conj()).real + 10 * x, x @ w], 1e-8, backend)


def test_a_registered_engine_is_found_by_name(monkeypatch):
    monkeypatch.setattr(registry, "_engines", dict(registry._engines))
    xg.register_engine(OnlyJvp())
    assert_close(xg.grad(xp.sin, engine="Secant")(1.0), np.cos(1), rtol=1e-8)
    impostor = OnlyJvp()
    impostor.name = "tape"
    with pytest.raises(ValueError, match="other than tape"):
        xg.register_engine(impostor)


@pytest.mark.parametrize(("derivatives", "message"), [((), "0 derivatives"), ((np.ones(1),), "shape")])
def test_derivatives_that_do_not_fit_are_refused(derivatives, message):
    class Pushes:
        def jvp(self, f, primals, tangents):
            return f(*primals), derivatives

    class Pulls:
        def vjp(self, f, primals):
            return f(*primals), lambda cotangents: derivatives

    x = np.ones(2)
    for engine in (Pushes(), Pulls()):
        with pytest.raises(ValueError, match=message):
            xg.jvp(xp.sin, (x,), (x,), engine=engine)
        with pytest.raises(ValueError, match=message):
            xg.vjp(xp.sin, x, engine=engine)[1](x)


def test_forward_gradients_span_several_batches_of_directions():
    x, y = np.linspace(0, 1, 300), np.linspace(1, 2, 250)
    found = xg.grad(lambda x, y: xp.sum(xp.sin(x)) * xp.sum(y), (0, 1), engine="forward")(x, y)
    assert_matches(found, [np.cos(x) * y.sum(), np.full(250, np.sin(x).sum())], 1e-12)


def held_in_a_scan(x):
    return xg.scan(lambda c, x: (c + x * xg.stop_gradient(x), None), 0.0, x)[0]


@pytest.mark.parametrize(
    "f",
    [
        lambda x: xp.sum(x * xg.stop_gradient(x)),
        lambda x: xp.sum(x * xg.stop_gradient({"x": [x]})["x"][0]),
        lambda x: xp.sum(xg.vmap(lambda x: x * xg.stop_gradient(x))(x)),
        lambda x: xp.sum(x * xg.grad(lambda y: xp.sum(y * xg.stop_gradient(x)))(x)),
        lambda x: xg.jit(lambda x: xp.sum(x * xg.stop_gradient(x)))(x),
        held_in_a_scan,
    ],
)
def test_stop_gradient_values_are_held_fixed(f, engine):
    x = np.array([2.0, -3.0])
    assert_close(xg.grad(f, engine=engine)(x), x, rtol=1e-8)


AWKWARD = {
    "pole": (lambda x: 1 / x, 1e-8, -1e16),
    "edge of the domain": (xp.log, 1e-7, 1e7),
    "tiny root": (xp.sqrt, 1e-10, 0.5e5),
    "tiny but harmless": (xp.exp, 1e-12, 1.0),
    "huge power": (lambda x: x**3, 1e9, 3e18),
    "huge logarithm": (xp.log, 1e12, 1e-12),
    "huge angle": (xp.sin, 1e6, np.cos(1e6)),
    "fast wave": (lambda x: xp.sin(1e4 * x), 1.0, 1e4 * np.cos(1e4)),
    "large offset": (lambda x: 1e5 + xp.sin(x), 1.0, np.cos(1)),
    "beside a kink": (xp.abs, 1e-6, 1.0),
}


@pytest.mark.parametrize(("f", "x", "slope"), AWKWARD.values(), ids=AWKWARD)
@pytest.mark.parametrize("wrap", [lambda f: f, xg.vmap, compiled], ids=["eager", "vmap", "jit"])
def test_differences_adapt_their_step(f, x, slope, wrap):
    gradient = xg.grad(lambda x: xp.sum(f(x)), engine="finite_diff")
    assert_close(wrap(gradient)(np.array([x])), [slope], rtol=1e-5)


def test_differences_treat_each_scale_on_its_own():
    x = np.array([1e-6, 1.0, 1e6])
    assert_close(xg.grad(lambda x: xp.sum(xp.log(x)), engine="finite_diff")(x), 1 / x, rtol=1e-5)


@pytest.mark.parametrize("device", ["numpy", "strict:no_float64"])
def test_differences_lengthen_their_step_in_single_precision(device):
    x = np.array([0.3, 2.0], np.float32)
    found = xg.grad(lambda x: xp.sum(xp.sin(xp.astype(x, xp.float32))), engine="finite_diff")(
        xg.to(x, device)
    )
    assert_matches(found, np.cos(x), 1e-4, device)


def test_differences_refuse_a_result_whose_shape_changes():
    with pytest.raises(NotImplementedError, match="shape changes"):
        xg.jvp(lambda x: x[x > 0], (np.zeros(1),), (np.ones(1),), engine="finite_diff")


@xg.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, x), lambda x, g: (2 * g,))


def assorted(x):
    y = xp.exp(x)
    y[0] = xp.max(y[[1, 1]])
    y = xg.scan(lambda c, x: (c * x, c), xp.sum(y), doubled(y))[1]
    return y @ xg.vmap(xp.sin)(xp.where(y > 1, y, x))


@pytest.mark.parametrize("order", [1, 2])
def test_no_array_waits_for_the_garbage_collector(exact_engine, order):
    gradient = xg.grad(assorted, engine=exact_engine)
    call = gradient if order == 1 else xg.grad(lambda x: xp.sum(gradient(x)))
    call(np.ones(3))
    gc.collect()
    gc.disable()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        call(np.ones(3))
        gc.collect()
        held = [part for part in gc.get_referents(*gc.garbage) if isinstance(part, np.ndarray)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
    assert not held


def test_the_tape_keeps_only_what_its_rules_name():
    watched = {}

    def f(x):
        for name, function in (("exp", xp.exp), ("sin", xp.sin)):
            operand = x + 1
            watched[name] = weakref.ref(operand._read().primal)
            x = function(operand)
        return x

    pullback = xg.vjp(f, np.ones(3))[1]
    assert watched["exp"]() is None and watched["sin"]() is not None
    del pullback
    assert watched["sin"]() is None


def test_a_long_chain_needs_no_recursion(exact_engine):
    def f(x):
        for _ in range(100_000):
            x = x * 1.00001
        return x

    slope = xg.grad(f)(1.0) if exact_engine == "tape" else xg.jvp(f, (1.0,), (1.0,))[1]
    assert_close(slope, 1.00001**100_000)


def test_a_value_from_next_to_the_point_cannot_be_used_afterwards():
    kept = []
    xg.grad(lambda x: kept.append(2 * x) or x, engine="finite_diff")(1.0)
    assert float(kept[0]) == 2
    for nearby in kept[1:]:
        with pytest.raises(RuntimeError, match="has ended"):
            float(nearby)


def test_an_engine_may_take_complex_steps():
    class ComplexStep:
        name = "complex_step"

        def jvp(self, f, primals, tangents):
            outputs = f(*[x + 1e-30j * t for x, t in zip(primals, tangents)])
            return tuple(map(xp.real, outputs)), tuple(xp.imag(y) * 1e30 for y in outputs)

    x = np.array([0.5, 2.0])
    assert_close(xg.grad(lambda x: xp.sum(xp.sin(x)), engine=ComplexStep())(x), np.cos(x))
    with pytest.raises(TypeError, match="real floating-point loss"):
        xg.grad(lambda x: xp.sum(1j * x), engine=ComplexStep())(x)
