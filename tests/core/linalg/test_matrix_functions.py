"""The exponential, and functions of a Hermitian matrix."""

import functools

import mpmath
import numpy as np
import pytest
import scipy.linalg

import xpgrad as xg
from tests.core.linalg.references import (
    FIRST,
    SECOND,
    THIRD,
    assert_derivatives,
    random,
    weighed,
    with_eigenvalues,
)
from tests.helpers import assert_close, compiled
from xpgrad import linalg, xp

pytestmark = pytest.mark.filterwarnings("error")

# Ours, and the scalar function as NumPy and as mpmath compute it.
FUNCTIONS = {
    "sqrt": (linalg.sqrtmh, np.sqrt, mpmath.sqrt),
    "invsqrt": (linalg.invsqrtmh, lambda w: w**-0.5, lambda w: w**-0.5),
    "log": (linalg.logmh, np.log, mpmath.log),
    "exp": (linalg.expmh, np.exp, mpmath.exp),
    "pow": (lambda a: linalg.powmh(a, 2.5), lambda w: w**2.5, lambda w: w**2.5),
    "tanh": (lambda a: linalg.funmh(a, xp.tanh), np.tanh, mpmath.tanh),
    "unitary": (lambda a: linalg.funmh(a, lambda w: xp.exp(1j * w)), lambda w: np.exp(1j * w), mpmath.expj),
}
functions = pytest.mark.parametrize("name", FUNCTIONS)


def by_eigh(a, scalar):
    values, vectors = np.linalg.eigh((a + a.conj().T) / 2)
    return (vectors * scalar(values)) @ vectors.conj().T


def loss(name):
    ours, scalar, _ = FUNCTIONS[name]
    return lambda xp, a: weighed(xp, by_eigh(a, scalar) if xp is np else ours(a))


@functions
@pytest.mark.parametrize(("values", "kind"), [([1, 1, 1, 2], "f"), ([1, 1 + 1e-9, 2, 2], "c")], ids=str)
def test_derivatives_at_repeated_eigenvalues(name, values, kind):
    assert_derivatives(
        loss(name), with_eigenvalues(values, kind), FIRST + SECOND[1:3] + THIRD[:1], tolerance=3e-6
    )


@pytest.mark.parametrize("name", ["sqrt", "log", "exp", "tanh"])
@pytest.mark.parametrize(("dtype", "first", "second"), [("f8", 3e-12, 1e-8), ("f4", 3e-5, 2e-3)])
def test_no_gap_costs_accuracy(name, dtype, first, second):
    ours, _, scalar = FUNCTIONS[name]
    gaps = np.logspace(-16, 0, 49)
    points = np.stack([np.ones_like(gaps), 1 + gaps, 1 + 3 * gaps], axis=-1).astype(dtype)
    a = points[:, None, :] * np.eye(3, dtype=dtype)
    chain = np.broadcast_to(np.eye(3, k=1, dtype=dtype) + np.eye(3, k=-1, dtype=dtype), a.shape)

    def slope(a):
        return xg.jvp(ours, (a,), (chain,))[1]

    @functools.cache
    def difference(*x):
        if x[0] == x[-1]:
            return mpmath.taylor(scalar, x[0], len(x) - 1)[-1]
        return (difference(*x[1:]) - difference(*x[:-1])) / (x[-1] - x[0])

    slopes, curvatures = xg.jvp(slope, (a,), (chain,))
    with mpmath.workdps(60):
        exact = [list(map(mpmath.mpf, row.tolist())) for row in points]
        assert_close(slopes[:, 0, 1], [float(difference(*x[:2])) for x in exact], rtol=first)
        assert_close(curvatures[:, 0, 2], [2 * float(difference(*x)) for x in exact], rtol=second)


@pytest.mark.parametrize(
    ("func", "values", "slope"),
    [
        (lambda w: xp.exp(w) - 1, [1e-17, 2e-17, 1], 1),
        (lambda w: xp.maximum(w, 0), [-1e-9, 3e-9, 1], 0.75),
        (lambda w: w > 1, [1 - 2**-30, 1 + 2**-30, 2], 2**29),
        (xp.sqrt, [1e-200, 4e-200, 1], 1e100 / 3),
        (xp.log, [1e-200, 1e-200, 1], 1e200),
        (xp.sinh, [-1, 1, 100], np.sinh(1)),
    ],
)
def test_functions_that_cancel_bend_jump_or_overflow(func, values, slope):
    tangent = xg.jvp(
        lambda a: linalg.funmh(a, func), (np.diag(np.array(values, float)),), (np.ones((3, 3)),)
    )[1]
    assert_close(tangent[0, 1], slope, rtol=1e-12)


@pytest.mark.parametrize("form", ["closure", "power"])
def test_the_function_may_depend_on_what_is_differentiated(form):
    def f(xp, a):
        t = a[0, 1] + a[1, 1] / 2
        if xp is np:
            return weighed(xp, by_eigh(a, lambda w: w**t))
        return weighed(xp, linalg.powmh(a, t) if form == "power" else linalg.funmh(a, lambda w: w**t))

    assert_derivatives(f, 2 * np.eye(3), FIRST + SECOND)


@pytest.mark.parametrize("name", ["sqrt", "tanh"])
def test_in_loops_compiled_and_on_devices(name, backend):
    def looped(ns, a):
        return (
            loss(name)(np, a)
            if ns is np
            else xg.scan(lambda _, m: (None, loss(name)(xp, m)), None, a[None])[1][0]
        )

    a = with_eigenvalues([1, 1, 2])
    assert_derivatives(loss(name), a, [("tape",)], backend=backend, wrap=compiled)
    if backend == "numpy":
        assert_derivatives(looped, a, [("tape",), ("tape", "tape"), ("forward", "tape")])


def test_one_matrix_may_meet_a_batch_of_functions():
    a, powers = with_eigenvalues([1, 1, 2]), np.array([0.5, 2])
    found = xg.vmap(lambda p: xg.grad(lambda a: linalg.trace(linalg.powmh(a, p)))(a))(powers)
    assert_close(found, [p * by_eigh(a, lambda w, p=p: w ** (p - 1)) for p in powers])


def test_the_domains_of_powers_and_logarithms():
    indefinite, singular = with_eigenvalues([-2, 1, 3]), np.diag([0.0, 4])
    assert_close(linalg.powmh(indefinite, -2), np.linalg.matrix_power(indefinite, -2))
    assert_close(linalg.sqrtmh(np.diag([-1e-17, 4])), np.diag([0, 2]), atol=1e-8)
    assert_close(xg.grad(lambda a: xp.sum(linalg.powmh(a, 2)))(singular), [[0, 4], [4, 8]])
    assert_close(xg.jvp(linalg.sqrtmh, (singular,), (singular,))[0], np.diag([0, 2]))
    for f, a in [(linalg.sqrtmh, indefinite), (linalg.logmh, singular), (linalg.invsqrtmh, singular)]:
        with pytest.raises(np.linalg.LinAlgError, match="multiple of the identity"):
            compiled(f)(a)
    with pytest.raises(xg.XpgradError, match="not elementwise"):
        linalg.funmh(singular, xp.sum)
    with pytest.raises(AttributeError, match="sqrtmh"):
        linalg.sqrtm(singular)


EXPONENTS = {
    "zero": np.zeros((3, 3)),
    "tiny": random((3, 3)) * 1e-9,
    "large": random((3, 3)) * 60,
    "complex": random((3, 3), "c") * 5,
    "rotation": np.array([[0, -300.0, 0], [300, 0, 0], [0, 0, 0]]),
    "nilpotent": np.triu(np.full((3, 3), 1e9), 1),
    "far from normal": np.array([[1, 1e12, 0], [0, -1, 0], [0, 0, 2]]),
    "stiff": np.array([[-1e12, 1, 0], [0, 1, 1], [0, 0, -50]]),
}


@functools.cache
def exact_exponentials():
    with mpmath.workdps(60):
        return [
            np.array(mpmath.expm(mpmath.matrix(a.tolist())).tolist(), complex) for a in EXPONENTS.values()
        ]


def test_expm_at_any_norm(backend):
    stack = np.stack(list(EXPONENTS.values()))
    found = xg.to(linalg.expm(xg.to(stack, backend)), "numpy")
    for name, own, exact in zip(EXPONENTS, found, exact_exponentials()):
        # One rounding of an angle of 300 moves its cosine by this much.
        assert_close(own, exact, rtol=1e-12, atol=300 * np.finfo(float).eps if name == "rotation" else 0)


@pytest.mark.parametrize("name", ["zero", "large", "complex", "nilpotent", "far from normal"])
def test_the_slope_of_expm_at_any_norm(name):
    a, e = EXPONENTS[name], random((3, 3), seed=3).astype(EXPONENTS[name].dtype)
    with mpmath.workdps(80):
        block = mpmath.expm(mpmath.matrix(np.block([[a, e], [0 * a, a]]).tolist()))
    expected = np.array(block.tolist(), complex)[:3, 3:]
    assert_close(xg.jvp(linalg.expm, (a,), (e * 1e100,))[1] / 1e100, expected, rtol=1e-11)


@pytest.mark.parametrize("a", [np.eye(3, k=1) + np.eye(3), random((3, 3), "c")], ids=["defective", "complex"])
def test_higher_derivatives_of_expm(a):
    def f(xp, a):
        return weighed(xp, (scipy.linalg if xp is np else linalg).expm(a))

    assert_derivatives(f, a, FIRST + SECOND + THIRD)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_matrix_that_is_not_finite_spoils_only_its_own_exponential(backend):
    found = xg.to(linalg.expm(xg.to(np.array([[[np.nan]], [[np.inf]], [[9.0]]]), backend)), "numpy")
    assert not np.isfinite(found[:2]).any()
    assert_close(found[2], [[np.exp(9)]])
