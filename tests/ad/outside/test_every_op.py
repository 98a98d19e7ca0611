"""Each op under the outside engines, against differences of NumPy and SciPy; and where they must refuse."""

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import assert_matches, inner, numeric_jvp
from tests.ad.problems import Problem, like
from tests.helpers import assert_close
from xpgrad import xp
from xpgrad.core import primitives as ops
from xpgrad.core.operands import box, unbox
from xpgrad.errors import UnsupportedError
from xpgrad.nn import functional as F
from xpgrad.testing.op_cases import CASES

pytestmark = pytest.mark.filterwarnings("ignore::xpgrad.DegenerateSpectrumWarning")

# The fixed example of qr is a complete one of a tall matrix.
REFUSED = {name for name, case in CASES.items() if case.needs == "special"} | {"linalg.qr"}
A = np.array([[2.0, 0.5, -1.0], [0.25, 3.0, 0.75], [1.0, -0.5, 4.0]])
E = np.cos(np.arange(9.0)).reshape(3, 3)


def assert_both_modes(call, engine):
    p = Problem(call)
    f, pushed = p.function("numpy"), like(numeric_jvp(p.reference, p.point, p.direction, p.step), p.outputs)
    tangents = xg.jvp(f, p.point, p.direction, engine=engine)[1]
    assert_matches(tangents, pushed, p.tolerance)
    p.assert_adjoint(tangents, p.weights, xg.vjp(f, *p.point, engine=engine)[1](p.weights), p.direction)
    return inner(tangents, p.weights)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.differentiable])
def test_every_op_under_torch(name):
    for dtype in sorted({"float64", "complex128"} & set(CASES[name].dtypes)):
        if name in REFUSED:
            with pytest.raises(UnsupportedError, match=r"'torch' cannot differentiate.*another engine"):
                assert_both_modes(CASES[name].example(dtype), "torch")
        else:
            assert_both_modes(CASES[name].example(dtype), "torch")


@pytest.mark.parametrize(
    ("name", "dtype"), [("fft.rfft", "float64"), ("special.erf", "float64"), ("matmul", "complex128")]
)
def test_some_ops_under_jax(name, dtype):
    assert_both_modes(CASES[name].example(dtype), "jax")


FACTORS = {
    "eigh": lambda xp, a: xp.linalg.eigh(a)[1],
    "eig": lambda xp, a: xp.real(xp.linalg.eig(a)[1] * (1 + 2j)),
    "svd": lambda xp, a: xp.linalg.svd(a)[2],
    "qr": lambda xp, a: xp.linalg.qr(a)[1],
}


@pytest.mark.parametrize("name", FACTORS)
def test_factors_keep_the_backends_signs_and_order(name, monkeypatch):
    from array_api_compat.torch import linalg

    usual = getattr(linalg, name)

    def otherwise(x, **options):
        found = usual(x, **options)
        if name == "eig":
            return found[0].flip(-1), -found[1].flip(-1)
        return tuple(part if part.ndim == 1 else -part for part in found)

    monkeypatch.setattr(linalg, name, otherwise)
    expected = numeric_jvp(lambda a: FACTORS[name](np, a), [A + E], [E])[0]
    assert_close(
        xg.jvp(lambda a: FACTORS[name](xp, a), (A + E,), (E,), engine="torch")[1], expected, 1e-6, 1e-9
    )


def test_repeated_values_are_refused_only_where_vectors_are_differentiated():
    eye = np.eye(3)
    for f in (lambda a: xp.linalg.eigh(a)[1], xp.linalg.pinv):
        with pytest.raises(UnsupportedError, match="repeated"):
            xg.jvp(f, (eye,), (E,), engine="torch")
    with pytest.raises(UnsupportedError, match="repeated"):
        xg.hessian(lambda a: xp.real(xp.sum(xp.linalg.eigvals(a) ** 3)), engine="torch")(eye + 1e-16 * E)
    assert_close(xg.grad(lambda a: xp.sum(xp.linalg.eigh(a)[0] ** 2), engine="torch")(eye), 2 * eye)
    assert_close(xg.jvp(xg.linalg.sqrtmh, (eye,), (E,), engine="torch")[1], (E + E.T) / 4)


def test_a_formula_whose_shortcut_would_lose_the_slope_is_refused():
    assert_close(xg.grad(xg.special.rgamma, engine="torch")(1.0), np.euler_gamma)
    with pytest.raises(UnsupportedError, match=r"special\.rgamma.*no accurate slope"):
        xg.grad(xg.special.rgamma, engine="torch")(-2.0)
    with pytest.raises(UnsupportedError, match="no accurate slope"):
        xg.hessian(xg.special.sinc, engine="torch")(0.0)


@pytest.mark.parametrize("mode", ["tape", "forward"])
def test_torch_differentiates_the_ops_that_our_rules_use(mode):
    def f(a):
        b = xp.zeros((3, 3))
        b[[0, 1, 1], [2, 0, 1]] = xp.tanh(xg.linalg.expm(a / 4))[[0, 0, 0], [1, 1, 2]]
        return xp.sum(xp.cumulative_prod(a + b, axis=0)) + xp.std(a) + xp.sum(xg.special.erf(b))

    expected = numeric_jvp(xg.grad(f), [A], [E])[0]
    assert_close(xg.hvp(f, (A,), (E,), engine=("torch", mode)), expected, rtol=1e-6)


def test_single_elements_are_read_written_and_added_to():
    rows, columns = np.array([0, 2, 2]), np.array([1, 0, 0])

    def f(a):
        a = unbox(a)
        part = ops.square(ops.pick(a, rows, columns))
        added = ops.put_add(a, part, rows, columns)
        return box(ops.put(added, ops.slice_axis(part, 0, range(2)), columns[:2], rows[:2]))

    assert_close(xg.jvp(f, (A,), (E,), engine="torch")[1], numeric_jvp(f, [A], [E])[0], rtol=1e-7)


CONVOLUTIONS = {
    "1-d": (lambda x, w: F.conv1d(x, w, padding=3), (2, 2, 4), (3, 2, 2)),
    "2-d": (lambda x, w: F.conv2d(x, w, None, (2, 1), (1, 0), (1, 2), 2), (2, 4, 6, 5), (6, 2, 3, 2)),
    "transposed": (lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, (1, 0), 2), (2, 4, 3, 2), (4, 3, 2, 3)),
}


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions_and_their_derivatives(name):
    convolve, *shapes = CONVOLUTIONS[name]
    random = np.random.default_rng(0)
    point, direction = ([random.normal(size=shape) for shape in shapes] for _ in range(2))

    def loss(x, w):
        return xp.sum(xp.sin(convolve(x, w)))

    expected = xg.hvp(loss, point, direction, engine=("finite_diff", "tape"))
    for engine in "torch", ("torch", "tape"):
        for found, wanted in zip(xg.hvp(loss, point, direction, engine=engine), expected):
            assert_close(found, wanted, rtol=1e-6, atol=1e-6)
