"""Drawing calls of an op, and the properties that each must have on a backend."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings

import xpgrad as xg
from tests.ad.checks import assert_matches, inner, is_inexact, is_single, numeric_grad, numeric_jvp, parts
from tests.helpers import compiled
from xpgrad import xp
from xpgrad.testing.op_cases import CASES
from xpgrad.testing.strategies import op_calls

ENGINES = ("tape", "forward", "finite_diff")


def for_calls(name, dtypes, share, check):
    """`check(call)` on a share of the profile's number of examples. The first is the fixed one."""
    count = round(settings().max_examples * share)
    dtypes = [dtype for dtype in CASES[name].dtypes if dtypes is None or dtype in dtypes]
    if count <= 1:
        check(CASES[name].example(dtypes[0]))
        return

    @settings(max_examples=count, phases=[Phase.generate, Phase.shrink])
    @given(op_calls(name, dtypes))
    def drawn(call):
        check(call)

    drawn()


def tolerance_for(call, *results):
    """A formula in single precision loses more than one op does."""
    if is_single(*call.arrays, *results):
        return 1e-4 if call.name.startswith("special.") else 1e-5
    return 1e-12


def assert_value(call, backend):
    case, moved = CASES[call.name], xg.to(call.arrays, backend)
    expected = parts(call.reference(*call.arrays))
    with xg.use_backend(backend if case.creates or case.on_handles_only else "numpy"):
        assert_matches(call.value(*moved), expected, tolerance_for(call, *expected), backend)
    assert_matches(moved, call.arrays, 0)


def assert_takes_reversed_views(call, backend):
    expected = parts(call.reference(*call.arrays))
    views = [xp.flip(xg.to(np.array(np.flip(x)), backend)) for x in call.arrays]
    assert_matches(call.function(*views), expected, tolerance_for(call, *expected), backend)


def assert_jit_changes_nothing(call, backend):
    expected = parts(call.reference(*call.arrays))
    with xg.use_backend(backend):
        found = compiled(lambda *arrays: call.function(*arrays))(*xg.to(call.arrays, backend))
    assert_matches(found, expected, tolerance_for(call, *expected), backend)


def assert_vmap_is_a_loop(call, backend):
    source = call.source
    size, axes = source.size(1), [source.pick(0, None, -1) for _ in call.arrays]
    axes[0] = 0 if set(axes) == {None} else axes[0]

    def variant(x):
        # Close floats keep a matrix regular and an argument in its domain.
        if is_inexact(x):
            return np.asarray(x * source.rng.uniform(0.9, 1, x.shape), x.dtype)
        return source.rng.permutation(x.ravel()).reshape(x.shape)

    rows = [[x if axis is None else variant(x) for x, axis in zip(call.arrays, axes)] for _ in range(size)]
    stacked = [xs[0] if axis is None else np.stack(xs, axis) for xs, axis in zip(zip(*rows), axes)]
    expected = [np.stack(ys) for ys in zip(*[parts(call.reference(*row)) for row in rows])]
    found = xg.vmap(call.function, tuple(axes))(*xg.to(stacked, backend))
    assert_matches(found, expected, tolerance_for(call, *expected), backend)


def like(values, models):
    return [np.asarray(value, model.dtype) for value, model in zip(values, models, strict=True)]


class Problem:
    """A call as a function of its floating-point arrays alone, giving its floating-point results."""

    def __init__(self, call):
        self.call = call
        self.point = [call.arrays[place] for place in call.argnums]
        self.outputs = self.reference(*self.point)
        self.direction, self.weights = self.random_like(self.point), self.random_like(self.outputs)
        self.single = is_single(*self.point, *self.outputs)
        self.tolerance = 1e-4 if self.single else 1e-6
        # Differences need a long step where the function itself rounds to single precision.
        self.step = 0.1 if call.name in ("astype", "asarray") and is_single(*self.outputs) else 1e-6

    def random_like(self, arrays):
        return [self.call.source.array(np.shape(x), dtype=x.dtype) for x in arrays]

    def reference(self, *point):
        given = dict(enumerate(self.call.arrays)) | dict(zip(self.call.argnums, point))
        return list(filter(is_inexact, parts(self.call.reference(*given.values()))))

    def function(self, backend):
        call = self.call
        fixed = {place: xg.to(x, backend) for place, x in enumerate(call.arrays) if place not in call.argnums}

        def function(*point):
            given = {place: xp.asarray(x) for place, x in fixed.items()} | dict(zip(call.argnums, point))
            return call.inexact(*[given[place] for place in sorted(given)])

        return function

    def assert_adjoint(self, tangents, weights, gradients, direction):
        bound = 1e-4 if self.single else 1e-11
        assert inner(tangents, weights) == pytest.approx(inner(gradients, direction), rel=bound, abs=bound)


def assert_first_order(p, backend, both_ways=()):
    """The two modes against differences of the reference and each other. `both_ways` are engines for both."""
    pushed = like(numeric_jvp(p.reference, p.point, p.direction, p.step), p.outputs)
    pulled = like(numeric_grad(lambda *x: inner(p.reference(*x), p.weights), *p.point, step=p.step), p.point)
    f, (point, direction, weights) = p.function(backend), xg.to((p.point, p.direction, p.weights), backend)
    tangents, gradients = {}, {}
    for engine in both_ways or ["forward"]:
        outputs, tangents[engine] = xg.jvp(f, point, direction, engine=engine)
        assert_matches(outputs, p.outputs, p.tolerance, backend)
        assert_matches(tangents[engine], pushed, p.tolerance, backend)
    for engine in both_ways or ["tape"]:
        outputs, pullback = xg.vjp(f, *point, engine=engine)
        gradients[engine] = pullback(weights)
        assert_matches(outputs, p.outputs, p.tolerance, backend)
        assert_matches(gradients[engine], pulled, p.tolerance, backend)
    p.assert_adjoint(tangents["forward"], p.weights, gradients["tape"], p.direction)


def assert_jit_changes_no_derivative(p):
    f = p.function("numpy")

    def both(point, direction, weights):
        return [*xg.jvp(f, point, direction)[1], *xg.vjp(f, *point)[1](weights)]

    inputs = p.point, p.direction, p.weights
    assert_matches(compiled(both)(*inputs), both(*inputs), 1e-4 if p.single else 1e-11)


def assert_second_order(p, backend):
    """All four pairs of modes. Returns whether the function has any slope.

    The direction and the weights vary too, so that the rules of linear ops are differentiated. Forward mode
    is held to differences of the first derivative on NumPy, and reverse mode to the adjoint identity.
    """
    count = len(p.point)

    def pushforward(f):
        return lambda *args: xg.jvp(f, args[:count], args[count:], engine="forward")[1]

    def pullback(f):
        return lambda *args: list(xg.vjp(f, *args[:count], engine="tape")[1](list(args[count:])))

    found = []
    for derivative, vector in [(pushforward, p.direction), (pullback, p.weights)]:
        on_host, there = derivative(p.function("numpy")), derivative(p.function(backend))
        point = [*p.point, *vector]
        slopes = on_host(*point)
        direction, weights = p.random_like(point), p.random_like(slopes)
        expected = numeric_jvp(on_host, point, direction, 1e-6)
        moved = xg.to((point, direction, weights), backend)
        outputs, tangents = xg.jvp(there, moved[0], moved[1], engine="forward")
        gradients = xg.vjp(there, *moved[0], engine="tape")[1](moved[2])
        assert_matches(outputs, slopes, 1e-10, backend)
        assert_matches(tangents, expected, 1e-6, backend)
        assert [(x.shape, x.dtype, xg.backend_of(x)) for x in gradients] == [
            (x.shape, x.dtype, xg.backend_of(x)) for x in moved[0]
        ]
        p.assert_adjoint(tangents, weights, gradients, direction)
        found += expected
    return any(map(np.any, found))


def assert_hessian_products(p):
    """Second order by way of `grad`, where forward mode takes a batch of unit directions with their masks."""
    f = p.function("numpy")

    def loss(*point):
        terms = [xp.sum(xp.sin(xp.real(y * w) / 8)) for y, w in zip(f(*point), p.weights)]
        return sum(terms, start=xp.zeros(()))

    by_tape, by_forward = (xg.grad(loss, tuple(range(len(p.point))), engine=name) for name in ENGINES[:2])
    expected = numeric_jvp(by_tape, p.point, p.direction, 1e-6)
    for slope in (by_tape, by_forward):
        assert_matches(xg.jvp(slope, p.point, p.direction, engine="forward")[1], expected, 1e-6)
        assert_matches(xg.vjp(slope, *p.point, engine="tape")[1](p.direction), expected, 1e-6)
