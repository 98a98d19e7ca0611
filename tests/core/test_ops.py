"""What the random cases in tests/ad do not reach: special values, promotion, inspection and bad input."""

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import assert_matches
from tests.helpers import assert_close, compiled
from xpgrad import xp

SPECIAL = np.array([np.nan, -np.inf, -2.5, -1, -0.0, 0, 0.5, 1, 1.5, np.inf])
UNARY = """abs acos acosh asin asinh atan atanh ceil cos cosh exp expm1 floor isfinite isinf isnan log log1p
log2 log10 negative reciprocal round sign signbit sin sinh sqrt square tan tanh trunc
max min argmax argmin sum prod cumulative_sum sort any all count_nonzero"""
BINARY = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal logaddexp
maximum minimum multiply not_equal pow remainder subtract"""


@pytest.mark.parametrize("name", [*UNARY.split(), *BINARY.split()])
@pytest.mark.sweep(one_in=3)
def test_nans_infinities_and_zeros(name, backend):
    args = [SPECIAL[:, None], SPECIAL] if name in BINARY.split() else [np.roll(SPECIAL, 3)]
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*args)
        for f in (getattr(xp, name), compiled(getattr(xp, name))):
            assert_matches(f(*xg.to(args, backend)), expected, 1e-14, backend)


def test_selection_among_reversed_views(backend):
    x = np.arange(-8.0, 8).reshape(4, 4)
    condition, values = (xp.flip(xg.to(part, backend), axis=1) for part in (x > 0, x))
    assert_matches(xp.where(condition, values, 0.0), np.maximum(x, 0)[:, ::-1], 0, backend)


def test_the_floor_quotient_goes_with_the_remainder(backend):
    x, y = xg.to((np.array([1.0, -1.0]), np.array(0.1)), backend)
    for f in (xp.floor_divide, compiled(xp.floor_divide)):
        assert_matches([f(x, y), xp.floor_divide(x, 0.1)], [np.array([9.0, -10.0])] * 2, 0, backend)
    assert_close(xp.floor_divide(1.0, y), 9)
    assert_close(xg.jvp(lambda y: x % y, (y,), (1.0,))[1], [-9, 10])


@pytest.mark.parametrize("x", [[1e-200, 1e200, 1e200, 1e-200], [0, 1e200, 1e200], [1e200, 1e-200, 1e-200]])
@pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
def test_a_running_product_leaves_the_range_only_where_numpys_does(x):
    x = np.array(x)
    for f in (xp.cumulative_prod, compiled(xp.cumulative_prod), lambda x: xg.vjp(xp.cumulative_prod, x)[0]):
        assert_close(f(x), np.cumprod(x))


@pytest.mark.parametrize("name", ["sin", "sqrt", "exp", "mean", "std", "reciprocal"])
def test_integers_become_the_default_float(name, backend):
    x = np.array([1, 4], np.int8)
    assert_matches(getattr(xp, name)(xg.to(x, backend)), getattr(np, name)(x.astype(float)), 1e-14, backend)


def test_sums_widen_small_integers_and_take_a_dtype(backend):
    x = np.full(3, 100, np.int8)
    moved = xg.to(x, backend)
    for name in ("sum", "prod", "cumulative_sum", "cumulative_prod"):
        for dtype in (None, np.float32):
            assert_matches(
                getattr(xp, name)(moved, dtype=dtype), getattr(np, name)(x, dtype=dtype), 0, backend
            )


@pytest.mark.parametrize("dtype", [None, np.int64, np.float32])
@pytest.mark.parametrize("ends", [(-3, 4.5), (np.array(-3.0), 4.5), (np.array([-3.0, 0, 1]), np.array(4.5))])
def test_linspace_takes_numbers_arrays_and_handles(ends, dtype):
    def f(*ends):
        return xp.linspace(*ends, 3, dtype=dtype)

    assert_matches([f(*ends), compiled(f)(*ends)], [np.linspace(*ends, 3, dtype=dtype)] * 2, 1e-15)


def test_arange_takes_arrays_as_bounds(backend):
    assert_matches(xp.arange(xg.to(np.array(3), backend)), np.arange(3), 0)


def test_lists_serve_as_operands_and_indices(backend):
    x = xg.to(np.array([1.0, 2.0]), backend)
    found = xp.take(x, [1]), xp.take_along_axis(x, [1, 0]), xg.segment_sum(x, (1, 1), 2), xp.take(x, [])
    assert_matches(found, [np.array(part, float) for part in ([2], [2, 1], [0, 3], [])], 0, backend)
    assert_close(xp.linalg.outer([1, 2], [3]), [[3], [6]])


def test_norms_of_nothing_are_zero():
    for order in (0, 1, 2, 3, np.inf):
        assert_close(xp.linalg.vector_norm(np.ones((2, 0)), axis=1, ord=order), [0, 0])


def test_inspection(backend):
    single = xg.to(np.ones(1, np.float32), backend)
    assert xp.result_type(single, 1.0, xp.int8) == xp.float32
    assert xp.result_type(single.dtype, 1j) == xp.complex64
    assert xp.can_cast(single, xp.float64) and not xp.can_cast(xp.float64, single.dtype)
    assert xp.finfo(single).eps == 2.0**-23 and xp.iinfo(xp.int8).max == 127
    assert xp.isdtype(single.dtype, ("integral", "real floating")) and not xp.isdtype(
        single.dtype, "integral"
    )
    assert xp.broadcast_shapes((2, 1), (3,), ()) == (2, 3)


def test_namespace_info_follows_the_device_and_the_transform():
    info = xp.__array_namespace_info__()
    with xg.use_backend("strict:no_float64"):
        assert info.default_dtypes()["real floating"] == xp.float32 and "float64" not in info.dtypes()
    assert info.capabilities()["boolean indexing"]
    assert not xg.vmap(lambda x: info.capabilities()["boolean indexing"], out_axes=None)(np.ones(1))


M = np.ones((2, 3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: xp.add(x, x.T), "cannot be broadcast"),
        (lambda x: xp.where(x > 0, x, x.T), "cannot be broadcast"),
        (lambda x: xp.maximum(x, 1j), "takes real numbers"),
        (lambda x: xp.bitwise_and(x, 1), "integers or booleans"),
        (lambda x: xp.pow(xp.astype(x, xp.int64), -1), "negative power"),
        (lambda x: xp.sum(x, axis=2), "out of range"),
        (lambda x: xp.sum(x, axis=(0, -2)), "twice"),
        (lambda x: xp.max(x[:0, :], axis=0), "no elements"),
        (lambda x: xp.argmin(x[:0, :]), "no elements"),
        (lambda x: xp.cumulative_sum(x), "Give an axis"),
        (lambda x: xp.reshape(x, (4, -1)), "Cannot reshape"),
        (lambda x: xp.permute_dims(x, (0,)), "not a permutation"),
        (lambda x: xp.squeeze(x, axis=0), "size 1"),
        (lambda x: xp.broadcast_to(x, (3,)), "Cannot broadcast"),
        (lambda x: xp.concat([x, x.T]), "differ off axis"),
        (lambda x: xp.stack([x, x.T]), "one shape"),
        (lambda x: xp.roll(x, (1, 2, 3), axis=(0, 1)), "one shift"),
        (lambda x: xp.take(x, [True, False], axis=0), "must be integers"),
        (lambda x: xp.take_along_axis(x, [0]), "2 dimensions"),
        (lambda x: xg.segment_sum(x, [0, 0, 0], 1), "do not fit"),
        (lambda x: xp.matmul(x, x), "do not fit"),
        (lambda x: xp.tensordot(x, x, axes=-1), "cannot sum over -1"),
        (lambda x: xp.tensordot(x, x, axes=1), "do not fit"),
        (lambda x: xp.linalg.outer(x, x), "do not fit"),
        (lambda x: xp.linalg.vector_norm(x, ord="fro"), "real number"),
        (lambda x: xp.linalg.inv(x), "square"),
        (lambda x: xp.linalg.inv(x[:, :2]), "singular"),
        (lambda x: xp.astype(x * 1j, xp.float64), "imaginary"),
        (lambda x: xp.zeros(-1), "negative sizes"),
        (lambda x: xp.arange(0, 1, 0), "step"),
        (lambda x: xp.arange(np.inf), "finite"),
        (lambda x: xp.linspace(0, 1j, 2, dtype=xp.float32), "imaginary"),
    ],
)
def test_bad_input_is_explained(call, message, backend):
    x = xg.to(M, backend)
    for run in (lambda: xg.vjp(call, x), lambda: xg.jit(call)(x)):
        with pytest.raises(xg.XpgradError, match=message):
            run()


def test_an_integer_array_to_a_negative_power_raises(backend):
    x, powers = xg.to((np.array([2, 3]), np.array([1, -1])), backend)
    for f in (xp.pow, compiled(xp.pow)):
        with pytest.raises(ValueError, match="negative"):
            f(x, powers)
