"""Matrices with chosen spectra, and mixed derivatives by two unrelated routes."""

import functools
import itertools
import math

import numpy as np

import xpgrad as xg
from tests.helpers import host
from xpgrad import xp

FIRST = [("tape",), ("forward",)]
SECOND = list(itertools.product(("tape", "forward"), repeat=2))
THIRD = [("tape", "forward", "tape"), ("forward", "tape", "forward")]


def random(shape, kind="f", seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if kind == "c" else 0)


def unitary(size, kind="f", seed=0):
    return np.linalg.qr(random((size, size), kind, seed + 50))[0]


def with_eigenvalues(values, kind="f"):
    q = unitary(len(values), kind)
    return (q * np.asarray(values, float)) @ q.conj().T


def with_singular_values(values, shape, kind="f"):
    u, v = (unitary(size, kind, seed)[:, : len(values)] for seed, size in enumerate(shape))
    return (u * np.asarray(values, float)) @ v.conj().T


def dagger(xp, x):
    return xp.conj(x.mT)


def weighed(xp, y):
    """A real number that depends on every element of `y`, and not linearly."""
    weights = random(y.shape, "c" if xp.isdtype(y.dtype, "complex floating") else "f", 7)
    total = xp.sum(xp.real(y * xp.asarray(weights, dtype=y.dtype)))
    return total + total * total / 16


def by_fitting(f, a, directions, radius=0.03):
    """The mixed derivative of a NumPy function, from polynomials fitted along sums of the directions."""
    order, total = len(directions), 0
    steps = np.cos(np.linspace(0, np.pi, 13))
    for signs in itertools.product((1, -1), repeat=order - 1):
        line = sum(sign * e for sign, e in zip((1, *signs), directions))
        fit = np.polynomial.polynomial.polyfit(steps, [f(np, a + radius * t * line) for t in steps], 10)
        total += math.prod(signs) * fit[order] / radius**order
    return total / 2 ** (order - 1)


def by_engines(f, engines, a, directions):
    """The same by nested derivatives, the innermost first."""
    g = functools.partial(f, xp)
    for engine, direction in zip(engines, directions):

        def g(a, inner=g, engine=engine, e=direction):
            if engine == "forward":
                return xg.jvp(inner, (a,), (e,))[1]
            return xp.sum(xp.real(xp.conj(xg.grad(inner)(a)) * e))

    return g(a)


def assert_derivatives(f, a, modes, *, backend="numpy", wrap=lambda f: f, radius=0.03, tolerance=1e-6):
    """`f(xp, a)` has, in each nesting of modes, the derivatives of `f(np, a)`."""
    directions = [random(a.shape, a.dtype.kind, seed).astype(a.dtype) / 2 for seed in (1, 2, 3)]
    wide = a.astype(np.promote_types(a.dtype, float))
    expected = functools.cache(lambda order: by_fitting(f, wide, directions[:order], radius))
    for engines in modes:
        found = wrap(functools.partial(by_engines, f, engines))(*xg.to((a, directions), backend))
        assert host(found).dtype == a.real.dtype
        np.testing.assert_allclose(
            host(found), expected(len(engines)), rtol=tolerance, atol=tolerance, err_msg=str(engines)
        )


def eigenspace(xp, a):
    """A function of the span of the first three eigenvectors."""
    vectors = xp.linalg.eigh(a)[1][:, :3]
    return weighed(xp, vectors @ dagger(xp, vectors))
