"""Plain `numpy` on handles: hard points, refusals, and what gives no array."""

import collections
import math

import numpy as np
import pytest
import scipy.special

import xpgrad as xg
from tests.ad.checks import assert_matches, hessian
from tests.helpers import assert_close, compiled
from tests.numpy.checks import inside
from xpgrad import nn
from xpgrad.errors import ConversionError, MutationError

X = np.array([0.5, 2.0, -1.0])
NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("f", "x", "expected"),
    [
        (lambda x: np.nansum(np.sqrt(x)), [4, -1], [0.25, 0]),
        (lambda x: np.nanmean(np.log(x)), [2, -1, 4], [0.25, 0, 0.125]),
        (lambda x: np.nanstd(x), [1, NAN, 1], [0, 0, 0]),
        (lambda x: np.nanmax(x), [3, NAN, 3], [0.5, 0, 0.5]),
        (lambda x: np.nanmedian(x), [5, NAN, 1], [0.5, 0, 0.5]),
        (lambda x: np.median(np.sqrt(x)), [0, 4, 9], [0, 0.25, 0]),
        (lambda x: np.quantile(np.array([1.0, 3, 7]), x[0]), [1], [8]),
        (lambda x: np.quantile(np.array([1.0, 3, 7]), x[0]), [0], [4]),
        (lambda x: np.divide(1, x, out=np.zeros_like(x), where=x != 0).sum(), [0, 2], [0, -0.25]),
        (lambda x: np.piecewise(x, [x > 0], [np.log, 0]).sum(), [0, -1, 2], [0, 0, 0.5]),
        (lambda x: np.nan_to_num(x / x * x).sum(), [0, 2], [0, 1]),
        (lambda x: np.fmax(np.sqrt(x), 1).sum(), [-1, 4], [0, 0.25]),
        (lambda x: np.fmod(x, 2).sum(), [0, -3], [1, 1]),
        (lambda x: np.interp(x, [0, 1, 1, 2], [0, 3, 5, 9]).sum(), [-INF, 0, 1, 2, INF], [0, 3, 4, 4, 0]),
        (lambda x: np.vander(x, 3).sum(), [0], [1]),
        (lambda x: np.linalg.norm(x), [0, 0], [0, 0]),
        (lambda x: np.linalg.cholesky(x.reshape(2, 2))[1, 0], [4, 99, 2, 5], [-0.125, 0, 0.5, 0]),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_derivatives_at_hard_points(f, x, expected, exact_engine):
    assert_close(xg.grad(f, engine=exact_engine)(np.array(x, float)), expected)


def test_sinc_is_smooth_at_zero():
    assert_close(hessian(lambda x: np.sinc(x).sum(), np.zeros(1), "tape", "forward"), [[-(np.pi**2) / 3]])


EXTREME = np.array([0.0, -0.0, 1e-300, -8.0, 2.0**52 - 0.5, 1 - 2.0**-53, 1.7e308, INF, -INF, NAN])


@pytest.mark.parametrize(
    "f",
    [
        np.frexp,
        np.modf,
        np.cbrt,
        np.nan_to_num,
        lambda x: np.spacing(x[2:7]),
        lambda x: np.nextafter(x[2:], 1),
        lambda x: (np.ldexp(x, 1030), np.ldexp(x, -1030)),
        lambda x: np.fmod(x, -3),
        lambda x: np.heaviside(x, 0.3),
        lambda x: np.isclose(x[:, None], x),
        lambda x: np.convolve(x[2:4], x[6:8]),
        lambda x: np.interp([-1, 0, 0.5, 1, 1.5, 2], [0, 1, 2], x[6:9]),
        lambda x: np.median(x[6:7].repeat(3)),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_extreme_values_are_numpys(f, backend):
    found, expected = inside(f, xg.to(EXTREME, backend)), f(EXTREME)
    for ours, theirs in zip(*[y if isinstance(y, tuple) else [y] for y in (found, expected)], strict=True):
        assert_close(ours, theirs, rtol=1e-15)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16"])
def test_small_dtypes_promote_as_in_numpy(dtype):
    def f(x):
        return np.sqrt(x), np.arctan2(x, 2), np.sum(x), np.mean(x), np.append(x, 1), np.float_power(x, 2)

    x = np.array([0, 1, 4], dtype)
    assert_matches(inside(f, x), f(x), 1e-3)


@pytest.mark.parametrize(("sizes", "mode"), [((300, 200), "same"), ((3, 400), "full"), ((400, 390), "valid")])
def test_long_convolutions_and_their_transposes(sizes, mode):
    a, v = (np.cos(np.arange(size) ** 2.0) for size in sizes)
    expected = np.convolve(a, v, mode)
    found, pullback = xg.vjp(lambda a, v: np.convolve(a, v, mode), a, v)
    assert_close(found, expected, atol=1e-12)
    units = [np.eye(size) for size in sizes]
    columns = [np.convolve(unit, v, mode) for unit in units[0]], [np.convolve(a, u, mode) for u in units[1]]
    for gradient, matrix in zip(pullback(expected), columns):
        assert_close(gradient, np.array(matrix) @ expected, atol=1e-10)


def test_questions_about_an_array_read_no_value():
    def f(x):
        y = x.reshape(1, 3)
        assert (np.shape(y), np.ndim(y), np.size(y), np.size(y, 0)) == ((1, 3), 2, 3, 1)
        assert (x.itemsize, x.nbytes, np.result_type(x, 1j), np.common_type(x)) == (
            8,
            24,
            complex,
            np.float64,
        )
        assert np.isrealobj(x) and np.iscomplexobj(1j * x) and not np.can_cast(x, "float32")
        assert (
            np.shares_memory(x, y) and not np.shares_memory(x[:1], x[1:]) and not np.may_share_memory(x, +x)
        )
        assert np.einsum_path("i,ji", x, y)[0] == ["einsum_path", (0, 1)]
        assert "float64[3]" in np.array_str(x) + np.array_repr(x)
        return x

    assert_close(xg.vmap(f)(X[None]), [X])
    assert inside(lambda x: (np.array2string(x), 2.0 in x, 3.0 in x), X) == (np.array2string(X), True, False)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda x: np.histogram2d(x, x), "numpy.histogram2d"),
        (lambda x: np.histogram(x, "auto"), "numpy.histogram with bins='auto'"),
        (lambda x: np.linalg.qr(x[:, None], "raw"), "numpy.linalg.qr with mode='raw'"),
        (lambda x: np.matmul(x, x, axes=[0, 0, ()]), "numpy.matmul with axes="),
        (lambda x: np.power.at(x, [0], 2), "numpy.power.at"),
        (lambda x: scipy.special.struve(1, x), "scipy.special.struve"),
        (np.frompyfunc(math.erf, 1, 1), "erf"),
    ],
)
def test_a_call_with_no_rule_is_named(call, name):
    with pytest.raises(ConversionError, match="custom_vjp") as caught:
        xg.grad(lambda x: call(x))(X)
    assert f"no rule for {name}" in str(caught.value) and __file__ in str(caught.value)


def test_a_call_with_no_rule_works_on_what_has_no_derivative():
    def f(x, data):
        weights = scipy.special.struve(1, data)
        weights[0] = x[0]
        return np.dot(weights, x)

    assert_close(xg.grad(f)(X, X), [1, *scipy.special.struve(1, X[1:])])


def test_scipy_ufuncs_take_numpys_options(backend):
    def f(x):
        return np.sum(scipy.special.erf(x, out=np.ones_like(x), where=x > 0) + scipy.special.expit(x))

    expected = (X > 0) * 2 / np.sqrt(np.pi) * np.exp(-(X**2)) + 1 / (2 + 2 * np.cosh(X))
    assert_close(xg.grad(f)(xg.to(X, backend)), expected)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda x: np.sum(x, 1), IndexError),
        (lambda x: np.sum(x, out=x), ValueError),
        (lambda x: np.max(x, where=x > 0), ValueError),
        (lambda x: np.add(x, x, dtype=int), TypeError),
        (lambda x: np.add(x, 1j, out=x), TypeError),
        (lambda x: np.concatenate([x, x], dtype=int), TypeError),
        (lambda x: np.quantile(x, 1.5), ValueError),
        (lambda x: np.quantile(x, 0.5, method="cubic"), ValueError),
        (lambda x: np.pad(x, -1), ValueError),
        (lambda x: np.pad(x, 1, "edge", constant_values=1), ValueError),
        (lambda x: np.nanargmax(x * NAN), ValueError),
        (lambda x: np.cov(x, aweights=x), ValueError),
        (lambda x: np.split(x, 2), ValueError),
        (lambda x: np.delete(x, 3), IndexError),
        (lambda x: np.take(x, [3]), IndexError),
        (lambda x: np.choose([2], [x, x]), (ValueError, IndexError)),
        (lambda x: np.bincount([0, -1, 1], x), ValueError),
        (lambda x: np.convolve(x, x, "half"), ValueError),
        (lambda x: np.gradient(x, x[:2]), ValueError),
        (lambda x: np.linalg.norm(x, "fro"), ValueError),
        (lambda x: np.diag(x[:, None]).fill(0), ValueError),
    ],
)
def test_what_numpy_refuses_is_refused(call, error):
    with pytest.raises(error):
        call(X.copy())
    with pytest.raises(error) as caught:
        xg.grad(call)(X)
    assert isinstance(caught.value, xg.XpgradError)


def test_a_traced_quantile_out_of_range_raises():
    f = compiled(lambda x, q: np.quantile(x, q))
    assert_close(f(X, np.array(0.75)), 1.25)
    with pytest.raises(xg.XpgradError):
        f(X, np.array(1.01))


def test_jit_refuses_unfit_values_as_the_function_does():
    f = xg.jit(np.nanargmax)
    assert f(X) == 1
    with pytest.raises(ValueError, match="nothing but NaN"):
        f(X * NAN)


@pytest.mark.parametrize("stray", [2, -1])
def test_a_batch_of_counts_has_the_least_length_and_loses_nothing(stray):
    f = xg.vmap(lambda ids: np.bincount(ids, X, minlength=2))
    assert_close(f(np.array([[0, 1, 0], [1, 1, 1]])), [[-0.5, 2], [0, 1.5]])
    with pytest.raises(IndexError):
        f(np.array([[0, 1, stray]]))


def test_item_takes_a_flat_index_or_one_for_each_axis():
    found = inside(lambda a: (a.T.item(1), a.item(1, 0), a.item((0, 2)), a[:1, 1].item()), np.eye(2, 3) + X)
    assert found == (0.5, 0.5, -1, 2)


def test_other_containers_count_as_arrays():
    class Column:
        def __array__(self, dtype=None, copy=None):
            return X

    assert_close(xg.grad(lambda x: np.dot(Column(), x) + np.dot(x, collections.deque(x)))(X), 3 * X)


def test_an_unknown_layout_raises_rather_than_guessing():
    with pytest.raises(MutationError, match="layout"):
        inside(lambda x: (x.T + 1).ravel("K"), np.ones((2, 3)))


def test_eigenvalues_turn_complex_under_jit_when_they_must():
    f = compiled(lambda a: np.sort(np.linalg.eigvals(a)))
    for a in (np.diag([2.0, 1.0]), np.array([[0.0, -1], [1, 0]])):
        assert_matches(f(a), np.sort(np.linalg.eigvals(a)), 1e-12)


def test_cells_outside_transforms_give_plain_arrays(backend):
    cell = nn.Buffer(xg.to(X, backend))
    assert_matches(
        [np.median(cell), np.pad(cell, 1), cell.cumsum()], [0.5, np.pad(X, 1), X.cumsum()], 0, backend
    )
    np.clip(cell, 0, 1, out=cell)
    assert_close(cell.value, [0.5, 1, 0])


@pytest.mark.parametrize("f", [np.arcsin, np.arccos, np.arccosh, np.arcsinh])
def test_on_a_branch_cut_the_derivative_is_that_of_the_side_that_gave_the_value(f, exact_engine):
    cuts = np.array([complex(x, zero) for x in (2, -2, 1e200) for zero in (0.0, -0.0)])
    if f is np.arcsinh:
        cuts = np.array([complex(z.imag, z.real) for z in cuts])
    # Scaling the parts keeps the signs of their zeros.
    above, below = (f((cuts.view(float) * scale).view(complex)) for scale in (1 + 1e-6, 1 - 1e-6))
    gradient = xg.grad(lambda z: np.sum(f(z).real + f(z).imag), engine=exact_engine)(cuts)
    slope = (above - below) / 2e-6
    assert_close((gradient.conj() * cuts).real, slope.real + slope.imag, rtol=1e-6)
