"""Comparisons and independent references that the derivative tests share."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import xpgrad as xg
from tests.helpers import host

# How many times fewer examples a backend gets, since each of its ops costs more.
_SLOWDOWN = {"numpy": 1, "strict": 3}


def for_examples(backend, check, share=1.0):
    """Run `check(draw)` under Hypothesis."""
    count = settings().max_examples * share / _SLOWDOWN.get(backend, 7)

    @settings(max_examples=max(2, round(count)))
    @given(st.data())
    def run(data):
        check(data.draw)

    run()


def parts(result):
    return list(result) if isinstance(result, (tuple, list)) else [result]


def is_inexact(array):
    return np.asarray(array).dtype.kind in "fc"


def is_single(*arrays):
    return any(np.asarray(array).dtype.name in ("float32", "complex64") for array in arrays)


def assert_matches(found, expected, tolerance, backend=None):
    """Arrays, or sequences of them, against NumPy's: shape, dtype, value and, if given, backend."""
    for own, wanted in zip(parts(found), parts(expected), strict=True):
        if backend is not None:
            assert xg.backend_of(own) is xg.backend_of(xg.to(np.zeros(1, bool), backend))
        own, wanted = np.asarray(host(own)), np.asarray(wanted)
        assert (own.shape, own.dtype) == (wanted.shape, wanted.dtype)
        if is_inexact(wanted):
            np.testing.assert_allclose(own, wanted, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(own, wanted)


def widened(array):
    return np.asarray(array, np.result_type(array, np.float64))


def inner(first, second):
    """The real inner product of two sequences of arrays."""
    pairs = zip(host(parts(first)), host(parts(second)), strict=True)
    return sum(np.vdot(widened(a), widened(b)).real for a, b in pairs)


def numeric_jvp(f, point, direction, step=1e-5):
    """Central differences of a NumPy function in double precision, sharing nothing with xpgrad."""

    def at(t):
        return parts(f(*[np.asarray(widened(x) + t * widened(d)) for x, d in zip(point, direction)]))

    return [(widened(up) - widened(down)) / (2 * step) for up, down in zip(at(step), at(-step))]


def numeric_grad(f, *point, step=1e-5):
    """The gradient of a real NumPy function; for complex arguments, d/dx + i d/dy."""
    gradients = [np.zeros_like(widened(x)) for x in point]
    for number, gradient in enumerate(gradients):
        for place in np.ndindex(gradient.shape):
            for unit in (1, 1j) if gradient.dtype.kind == "c" else (1,):
                direction = [np.zeros_like(other) for other in gradients]
                direction[number][place] = unit
                gradient[place] += unit * numeric_jvp(f, point, direction, step)[0]
    return gradients


def hessian(f, x, outer, inner):
    """The Hessian of a function of a vector, as a NumPy array, by one pair of engines."""
    gradient = xg.grad(f, engine=inner)
    return np.stack(
        [host(xg.grad(lambda x, k=k: gradient(x)[k], engine=outer)(x)) for k in range(x.shape[0])]
    )
