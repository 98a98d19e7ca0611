"""What is checked of each expression. NumPy is the reference, and its differences are for derivatives."""

import os

import numpy as np

import xpgrad as xg
import xpgrad.numpy as xnp
from tests.ad.checks import assert_matches, inner, is_inexact, numeric_jvp
from tests.helpers import compiled
from tests.numpy.expressions import Expression
from xpgrad import xp


def share(lines, every):
    return lines if os.environ.get("HYPOTHESIS_PROFILE") == "long" else lines[::every]


def single(array):
    return array.astype({"f": "float32", "c": "complex64"}.get(array.dtype.kind, array.dtype))


def reference(f, arrays):
    with np.errstate(all="ignore"):
        return [np.array(y) for y in f(np, *[x.copy() for x in arrays])]


def inside(f, *arrays):
    """`f(*arrays)` in a transform that differentiates nothing."""
    return xg.grad(lambda zero, *xs: (0.0 * zero, f(*xs)), has_aux=True)(0.0, *arrays)[1]


def results(f):
    return lambda *arrays: [xp.asarray(y) for y in f(xnp, *arrays)]


def check_values(text, backend, prepare=lambda x: x, tolerance=1e-11):
    f = Expression(text)
    arrays = list(map(prepare, f.arrays))
    found = inside(results(f), *xg.to(arrays, backend))
    assert_matches(found, reference(f, arrays), tolerance, backend)


def check_single(text, backend):
    check_values(text, backend, single, 3e-5)


class Problem:
    """An expression as a function of its floating-point arrays, giving its floating-point results."""

    def __init__(self, text, backend):
        self.f, rng = Expression(text), np.random.default_rng(0)
        self.backend = backend
        self.point = list(filter(is_inexact, self.f.arrays))
        self.outputs = reference(self.f, self.f.arrays)
        self.kept = list(map(is_inexact, self.outputs))

        def like(x):
            draws = rng.uniform(-1, 1, (2, *x.shape))
            return np.asarray(draws[0] + 1j * draws[1] if x.dtype.kind == "c" else draws[0], x.dtype)

        self.direction = list(map(like, self.point))
        self.weights = [like(y) for y in self.outputs if is_inexact(y)]

    def _call(self, namespace, point, lift):
        point = iter(point)
        arrays = [next(point) if is_inexact(x) else lift(x) for x in self.f.arrays]
        outputs = [y for y, keep in zip(self.f(namespace, *arrays), self.kept, strict=True) if keep]
        return [namespace.where(namespace.isnan(y), 0, y) for y in outputs]

    def function(self, *point):
        return self._call(xnp, point, xp.asarray)

    def reference(self, *point):
        with np.errstate(all="ignore"):
            return self._call(np, [x.copy() for x in point], np.array)

    def is_differentiable(self):
        return bool(self.point and self.weights)


def check_derivatives(text, backend, wrap=lambda f: f):
    p = Problem(text, backend)
    if not p.is_differentiable():
        return

    def both(point, direction, weights):
        return xg.jvp(p.function, point, direction, engine="forward")[1], xg.vjp(p.function, *point)[1](
            weights
        )

    tangents, gradients = wrap(both)(*xg.to((p.point, p.direction, p.weights), backend))
    expected = numeric_jvp(p.reference, p.point, p.direction, 1e-6)
    assert_matches(tangents, expected, 1e-6, backend)
    np.testing.assert_allclose(inner(gradients, p.direction), inner(tangents, p.weights), 1e-10, 1e-11)


def check_second(text, backend):
    p = Problem(text, backend)
    if not p.is_differentiable():
        return

    def loss(namespace, function, point):
        # Nonlinear, so that the rules of linear ops are differentiated too.
        terms = [namespace.real(y * w) for y, w in zip(function(*point), p.weights)]
        return sum(namespace.sum(namespace.sin(term / scale)) for term, scale in zip(terms, scales))

    scales = [1 + np.abs(y).max(initial=0) for y in p.reference(*p.point)]
    gradient = xg.grad(lambda *point: loss(xnp, p.function, point), tuple(range(len(p.point))))
    step, moved = 1e-4, lambda t: [np.asarray(x + t * d) for x, d in zip(p.point, p.direction)]
    below, at, above = (loss(np, p.reference, moved(t)) for t in (-step, 0, step))
    forward, reverse = xg.jvp(gradient, p.point, p.direction)[1], xg.vjp(gradient, *p.point)[1](p.direction)
    assert_matches(forward, reverse, 1e-9)
    np.testing.assert_allclose(inner(forward, p.direction), (below - 2 * at + above) / step**2, 2e-4, 5e-6)


def check_compiled(texts, backend):
    """Several lines are one program, which halves the time to compile them."""
    lines = list(map(Expression, texts))
    program = compiled(lambda given: [results(f)(*arrays) for f, arrays in zip(lines, given)])
    found = program(xg.to([[x.copy() for x in f.arrays] for f in lines], backend))
    for text, f, outputs in zip(texts, lines, found, strict=True):
        try:
            assert_matches(outputs, reference(f, f.arrays), 1e-11, backend)
        except AssertionError as error:
            raise AssertionError(text) from error


def check_compiled_derivatives(text, backend):
    check_derivatives(text, backend, compiled)


def check_batched(text, backend):
    f = Expression(text)
    examples = [f.arrays, [np.asarray(0.9 * x) if is_inexact(x) else x[::-1] for x in f.arrays]]
    expected = [np.stack(ys) for ys in zip(*[reference(f, arrays) for arrays in examples])]
    found = xg.vmap(results(f))(*xg.to([np.stack(xs) for xs in zip(*examples)], backend))
    assert_matches(found, expected, 1e-11, backend)


def check_aliasing(text, backend):
    """A write to the arguments shows in the results, and one to the results in the arguments, as in NumPy."""
    f = Expression(text)

    def written(namespace, arrays, *, to_results):
        outputs = f(namespace, *arrays)
        for x in outputs if to_results else arrays:
            if isinstance(x, namespace.ndarray) and x.ndim:
                try:
                    x[...] = 1
                except ValueError as error:
                    assert "read-only" in str(error)
        return list(map(namespace.array, arrays if to_results else outputs))

    for to_results in (False, True):
        with np.errstate(all="ignore"):
            expected = written(np, [x.copy() for x in f.arrays], to_results=to_results)
        found = inside(lambda *xs, to=to_results: written(xnp, xs, to_results=to), *xg.to(f.arrays, backend))
        assert_matches(found, expected, 1e-11)
