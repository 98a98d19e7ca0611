"""Every public function against NumPy: values, derivatives, batching and compilation."""

import itertools

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.cases import (
    CASES,
    CREATION,
    DIFFERENTIABLE,
    DTYPES,
    ONLY_ON_HANDLES,
    REFERENCE,
    SHAPED_BY_DATA,
    draw_case,
)
from tests.ad.checks import (
    assert_matches,
    for_examples,
    inner,
    is_inexact,
    is_single,
    numeric_grad,
    numeric_jvp,
    parts,
)
from tests.helpers import compiled
from xpgrad import xp
from xpgrad.core.primitive import PRIMITIVES

ENGINES = ("tape", "forward", "finite_diff")
# These take or give no array data; tests/core/test_ops.py has them.
INSPECTION = {
    "__array_namespace_info__",
    "broadcast_shapes",
    "can_cast",
    "finfo",
    "iinfo",
    "isdtype",
    "result_type",
}


def floats(name):
    return name[0] in "fc"


def precision(*arrays):
    return 1e-5 if is_single(*arrays) else 1e-12


def run(name, f, *arrays):
    if name in ONLY_ON_HANDLES:
        return xg.vjp(lambda: f(xp, *map(xp.asarray, arrays)))[0]
    return f(xp, *arrays)


class Problem:
    """A case as a function of its floating-point arrays alone, giving its floating-point results."""

    def __init__(self, draw, name, backend, dtypes=floats):
        self.f, self.arrays, source = draw_case(draw, name, dtypes)
        self.moved = xg.to(self.arrays, backend)
        self.point = list(filter(is_inexact, self.arrays))
        results = parts(self.f(REFERENCE, *self.arrays))
        self.kept = list(map(is_inexact, results))
        self.outputs = list(filter(is_inexact, results))
        self.direction = [source.array(x.shape, dtype=x.dtype) for x in self.point]
        self.weights = [source.array(np.shape(y), dtype=y.dtype) for y in self.outputs]
        self.single = is_single(*self.point, *self.outputs)

    def _call(self, namespace, arrays, point):
        point = iter(point)
        given = [next(point) if is_inexact(a) else namespace.asarray(b) for a, b in zip(self.arrays, arrays)]
        return [y for y, keep in zip(parts(self.f(namespace, *given)), self.kept) if keep]

    def function(self, *point):
        return self._call(xp, self.moved, point)

    def reference(self, *point):
        return self._call(REFERENCE, self.arrays, point)


def like(values, models):
    return [np.asarray(value, model.dtype) for value, model in zip(values, models, strict=True)]


def rounds(name, problem):
    """Whether the function itself rounds to single precision, so that differences need a long step."""
    return name in ("astype", "asarray") and is_single(*problem.outputs)


def check_values(draw, name, backend, dtypes=lambda name: True):
    f, arrays, _ = draw_case(draw, name, dtypes)
    expected = f(REFERENCE, *arrays)
    moved = xg.to(arrays, backend)
    with xg.use_backend(backend if name in CREATION | ONLY_ON_HANDLES else "numpy"):
        found = run(name, f, *moved)
    assert_matches(found, expected, precision(*arrays, *parts(expected)), backend)
    assert_matches(moved, arrays, 0)


def check_derivatives(draw, name, backend, engines=ENGINES, dtypes=floats):
    p = Problem(draw, name, backend, dtypes)
    step = 0.1 if rounds(name, p) else 1e-6
    pushed = like(numeric_jvp(p.reference, p.point, p.direction, step), p.outputs)
    pulled = like(numeric_grad(lambda *x: inner(p.reference(*x), p.weights), *p.point, step=step), p.point)
    point, direction, weights = xg.to((p.point, p.direction, p.weights), backend)
    for engine in engines:
        tolerance = 1e-4 if p.single else 1e-6
        outputs, tangents = xg.jvp(p.function, point, direction, engine=engine)
        assert_matches(outputs, p.outputs, tolerance, backend)
        assert_matches(tangents, pushed, tolerance, backend)
        gradients = xg.vjp(p.function, *point, engine=engine)[1](weights)
        assert_matches(gradients, pulled, tolerance, backend)
        if engine == "tape":
            from_tape = inner(gradients, direction)
        elif engine == "forward":
            bound = 1e-4 if p.single else 1e-11
            assert inner(tangents, weights) == pytest.approx(from_tape, rel=bound, abs=bound)


@pytest.mark.parametrize("name", CASES)
def test_values_are_numpys(name, backend):
    for_examples(backend, lambda draw: check_values(draw, name, backend))


@pytest.mark.parametrize("name", [name for name in CASES if name not in CREATION | ONLY_ON_HANDLES])
def test_operands_may_be_reversed_views(name, backend):
    def check(draw):
        f, arrays, _ = draw_case(draw, name)
        expected = f(REFERENCE, *arrays)
        views = [xp.flip(xg.to(np.array(np.flip(x)), backend)) for x in arrays]
        assert_matches(f(xp, *views), expected, precision(*arrays, *parts(expected)), backend)

    for_examples(backend, check, share=0.3)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_all_engines_agree_with_differences_of_numpy(name, backend):
    for_examples(backend, lambda draw: check_derivatives(draw, name, backend), share=0.6)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_second_derivatives_agree_with_differences_of_the_first(name):
    def check(draw):
        p = Problem(draw, name, "numpy", lambda name: name in ("float64", "complex128"))

        def loss(*point):
            # Nonlinear, so that the rules of linear ops are differentiated too.
            terms = [xp.sum(xp.sin(xp.real(y * w) / 8)) for y, w in zip(p.function(*point), p.weights)]
            return sum(terms, start=0.0)

        numbers = tuple(range(len(p.point)))
        expected = numeric_jvp(xg.grad(loss, numbers), p.point, p.direction, 1e-6)
        for first in ("tape", "forward"):
            gradient = xg.grad(loss, numbers, engine=first)
            assert_matches(xg.jvp(gradient, p.point, p.direction)[1], expected, 1e-6)
            assert_matches(xg.vjp(gradient, *p.point)[1](p.direction), expected, 1e-6)

    for_examples("numpy", check, share=0.3)


def check_batching(draw, name, backend):
    f, arrays, source = draw_case(draw, name)
    size = source.size(1)
    axes = [source.pick(0, None, -1) for _ in arrays]
    axes[0] = 0 if set(axes) == {None} else axes[0]

    def variant(x):
        # Close floats keep a matrix regular and an argument in its domain.
        if is_inexact(x):
            return np.asarray(x * source.rng.uniform(0.9, 1, x.shape), x.dtype)
        return source.rng.permutation(x.ravel()).reshape(x.shape)

    examples = [[x if axis is None else variant(x) for x, axis in zip(arrays, axes)] for _ in range(size)]
    stacked = [xs[0] if axis is None else np.stack(xs, axis) for xs, axis in zip(zip(*examples), axes)]
    expected = [np.stack(ys) for ys in zip(*[parts(f(REFERENCE, *example)) for example in examples])]
    found = xg.vmap(lambda *xs: f(xp, *xs), tuple(axes))(*xg.to(stacked, backend))
    assert_matches(found, expected, precision(*arrays, *expected), backend)


@pytest.mark.parametrize("name", [name for name in CASES if name not in CREATION | SHAPED_BY_DATA])
def test_vmap_is_a_python_loop(name, backend):
    for_examples(backend, lambda draw: check_batching(draw, name, backend), share=0.6)


@pytest.mark.parametrize("name", CASES)
def test_jit_changes_no_value(name, backend):
    def check(draw):
        f, arrays, _ = draw_case(draw, name)
        expected = f(REFERENCE, *arrays)
        with xg.use_backend(backend):
            found = compiled(lambda *xs: f(xp, *xs))(*xg.to(arrays, backend))
        assert_matches(found, expected, precision(*arrays, *parts(expected)), backend)

    for_examples(backend, check, share=0.3)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_jit_changes_no_derivative(name):
    def check(draw):
        p = Problem(draw, name, "numpy")

        def both(point, direction, weights):
            return [*xg.jvp(p.function, point, direction)[1], *xg.vjp(p.function, *point)[1](weights)]

        given = p.point, p.direction, p.weights
        assert_matches(compiled(both)(*given), both(*given), 1e-4 if p.single else 1e-11)

    for_examples("numpy", check, share=0.2)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("device", ["strict:device1", "strict:no_float64"])
def test_results_stay_on_their_device_and_in_single_precision(name, device):
    def single(name):
        return name in ("float32", "complex64")

    def check(draw):
        check_values(draw, name, device, single)
        check_derivatives(draw, name, device, ("tape", "forward"), single)

    for_examples("strict", check, share=0.3)


def test_every_public_function_has_a_case():
    public = {name for name in xp.__all__ if callable(getattr(xp, name))} - INSPECTION
    public |= {f"linalg.{name}" for name in xp.linalg.__all__} | {"segment_sum"}
    assert public == set(CASES) - ONLY_ON_HANDLES


def test_every_primitive_is_reached_by_a_case(monkeypatch):
    reached = set()

    def noting(name, rule):
        return lambda *args, **params: (reached.add(name), rule(*args, **params))[1]

    # Staging asks for the shape of every op, so a traced gradient shows what a case is made of.
    for name, primitive in PRIMITIVES.items():
        monkeypatch.setattr(primitive, "shape", noting(name, primitive.shape))

    def stage(name, dtype):
        f, arrays, _ = draw_case(None, name, lambda other: other == dtype)
        floating = list(map(is_inexact, arrays))

        def differentiated(*arrays):
            def of_floats(*point):
                point = iter(point)
                return f(xp, *[next(point) if flag else x for x, flag in zip(arrays, floating)])

            outputs, pullback = xg.vjp(of_floats, *itertools.compress(arrays, floating))
            return outputs, pullback(outputs)

        compiled(differentiated)(*arrays)

    for name, (kinds, _) in CASES.items():
        for kind in set(kinds) & set("fci"):
            stage(name, DTYPES[kind][0])
    # Control flow has files of its own, and a cast is made for each dtype on first use.
    elsewhere = {"scan", "custom_call", "stop_gradient"}
    assert {name for name in PRIMITIVES if not name.startswith("to_")} - reached == elsewhere
