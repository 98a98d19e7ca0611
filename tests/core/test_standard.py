"""Corners of the standard: integer ranges, data exchange, and where a backend differs from NumPy."""

import array
import operator

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import assert_matches, hessian
from tests.helpers import assert_close, compiled
from xpgrad import xp

NAN = np.nan
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def inside(f):
    """`f` on handles, inside a transform."""
    return lambda *arrays: xg.vjp(lambda: f(*map(xp.asarray, arrays)))[0]


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_integers_compare_with_numbers_that_they_cannot_hold(dtype, backend):
    def f(x):
        numbers = (-1, 300, 2**63, -(2**70))
        return [y for compare in COMPARISONS for n in numbers for y in (compare(x, n), compare(n, x))]

    x = np.array([0, 44, 255], dtype)
    for run in (inside(f), compiled(f)):
        assert_matches(run(xg.to(x, backend)), f(x), 0, backend)


def test_signed_and_unsigned_integers_compare_exactly(backend):
    def f(x, y):
        return [z for compare in COMPARISONS for z in (compare(x, y), compare(y, x))]

    x, y = np.array([[-1], [2**62], [2**62 + 1]]), np.array([0, 2**62 + 1, 2**64 - 1], np.uint64)
    for run in (inside(f), compiled(f)):
        assert_matches(run(*xg.to((x, y), backend)), f(x, y), 0, backend)


def test_clip_keeps_the_dtype_of_what_it_clips(backend):
    small, single = np.array([0, 9, 200], np.uint8), np.array([0, 9, 200], np.float32)
    small, single, wide, double = xg.to((small, single, np.array([-5, 10, 300]), np.array(5.0)), backend)
    assert_matches(xp.clip(small, -1, 1000), np.array([0, 9, 200], np.uint8), 0, backend)
    assert_matches(xp.clip(small, wide), np.array([0, 10, 255], np.uint8), 0, backend)
    assert_matches(xp.clip(single, max=double), np.array([0, 5, 5], np.float32), 0, backend)
    assert_matches(xp.clip(10.0, max=single), np.array([0, 9, 10], np.float32), 0, backend)
    # Rounding a float bound would give a number outside the range.
    assert_matches(xp.clip(small, 0.5, 9.5), np.array([0.5, 9, 9.5]), 0, backend)


def test_divmod_from_either_side(backend):
    def f(x):
        return [*divmod(x, 2), *divmod(-7, x)]

    x = np.array([-3.5, 2.0])
    assert_matches(inside(f)(xg.to(x, backend)), f(x), 0, backend)
    assert_matches(
        xg.jvp(f, (x,), (np.ones(2),))[1], np.array([[0.0, 0], [1, 1], [0, 0], [-2, 4]]).tolist(), 0
    )


def test_a_captured_array_defers_divmod_to_a_handle(backend):
    captured = xg.to(np.array([7.0, 8.0]), backend)
    assert_close(xg.grad(lambda x: xp.sum(divmod(captured, x)[1]))(captured / 2.5), [-2, -2])


def test_an_integer_scalar_repeats_a_list_as_numpys_does():
    def f(x):
        count = xp.count_nonzero(x)
        assert ([0.5] * count, count * (1,)) == ([0.5, 0.5], (1, 1))
        return xp.asarray(count) * [0.5]

    assert_close(inside(f)(np.ones(2)), [1.0])


def test_a_diagonal_may_lie_far_outside_the_matrix():
    ones, zeros = np.ones((2, 3)), np.zeros((2, 3))
    for k in (2**63 - 1, 2**70):
        found = [f(ones, k=sign * k) for f in (xp.tril, xp.triu) for sign in (1, -1)]
        assert_matches([xp.eye(2, 3, k=k), *found], [zeros, ones, zeros, zeros, ones], 0)


def test_a_mask_of_length_zero_fits_any_axis():
    x = np.ones((2, 3))
    assert inside(operator.getitem)(x, np.zeros(0, bool)).shape == (0, 3)


def test_a_choice_between_numbers_needs_no_float64():
    mask = xg.to(np.array([True, False]), "strict:no_float64")
    assert_matches(xp.where(mask, 1.0, 0), np.float32([1, 0]), 0, "strict:no_float64")


def test_a_range_may_lie_beyond_int64():
    found = xp.arange(1, 2**64 - 1, 2**63, dtype=xp.uint64)
    assert_matches(found, np.array([1, 2**63 + 1], np.uint64), 0)


def test_a_running_total_of_a_scalar_has_one_element():
    assert_matches(xp.cumulative_sum(np.array(2.0), include_initial=True), np.array([0, 2.0]), 0)


def test_nextafter_moves_by_one_step(backend):
    x = np.array([1, 0, -np.inf, NAN, 5], np.float32)
    for f in (xp.nextafter, compiled(xp.nextafter)):
        assert_matches(f(xg.to(x, backend), 5.0), np.nextafter(x, np.float32(5)), 0, backend)


def test_the_first_nan_is_the_extreme(backend):
    x = np.array([[1, NAN, 3, NAN], [NAN, 2, NAN, NAN], [4, 0, 4, 0]])
    for name in ("argmax", "argmin"):
        for axis in (None, 0, 1):
            assert_matches(getattr(xp, name)(xg.to(x, backend), axis=axis), getattr(np, name)(x, axis), 0)


def test_a_complex_number_to_the_power_zero_is_one(backend):
    x = xg.to(np.array([0j, 2j]), backend)
    assert_close(xp.pow(x, 0), [1, 1])
    assert_close(xp.pow(x, xp.zeros_like(x)), [1, 1])
    assert_close(xg.jvp(lambda x: x**1, (x,), (xp.ones_like(x),))[1], [1, 1])


def test_the_sign_of_a_complex_zero_is_positive_zero():
    found = xp.sign(np.array([complex(-0.0, -0.0), 3 - 4j]))
    assert_close(found, [0, 0.6 - 0.8j])
    assert not np.signbit(found[:1].view(float)).any()


def test_float_limits_are_python_floats():
    limits = xp.finfo(xp.complex64)
    assert {type(getattr(limits, name)) for name in ("eps", "max", "min", "smallest_normal", "tiny")} == {
        float
    }
    assert (limits.bits, limits.dtype, limits.smallest_normal) == (32, xp.float32, 2.0**-126)
    with pytest.raises(xg.XpgradError, match="iinfo is for integers"):
        xp.finfo(xp.int8)


def test_a_handle_knows_which_revisions_it_serves():
    def f(x):
        assert x.__array_namespace__(api_version="2023.12") is xp
        with pytest.raises(ValueError, match=r"not '2099\.12'"):
            x.__array_namespace__(api_version="2099.12")
        return x

    xg.grad(f)(1.0)


def test_asarray_reads_buffers_and_containers():
    class Column:
        def __array__(self, dtype=None, copy=None):
            return np.array([1, 2], np.int16)

    buffer = array.array("f", [1, 2])
    assert_matches([xp.asarray(buffer), xp.asarray(Column())], [np.float32([1, 2]), np.int16([1, 2])], 0)
    xp.asarray(buffer, copy=False)[0] = 5
    assert buffer[0] == 5
    with pytest.raises(ValueError, match="copy=False"):
        xp.asarray([1, 2], copy=False)


class Foreign:
    """Another library's array."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_shares_memory_unless_a_copy_is_asked_for():
    x = np.zeros(2)
    for source in (x, Foreign(x)):
        shared = [np.shares_memory(xp.from_dlpack(source, copy=copy), x) for copy in (None, False, True)]
        assert shared == [True, True, False]
    with pytest.raises(AttributeError, match="does not export DLPack"):
        xp.from_dlpack([1.0])


def test_dlpack_moves_data_only_when_asked(other_backend):
    x = np.array([1.0, 2.0])
    moved = xg.to(x, other_backend)
    with xg.use_backend(other_backend):
        assert_matches(xp.from_dlpack(x), x, 0, "numpy")
    assert_matches(xp.from_dlpack(Foreign(x), device=moved.device), x, 0, other_backend)
    assert_matches(xp.from_dlpack(Foreign(moved), device="cpu"), x, 0, "numpy")
    # array-api-strict says that its memory is the host's.
    assert_matches(
        xp.from_dlpack(Foreign(moved)), x, 0, "numpy" if other_backend == "strict" else other_backend
    )
    with pytest.raises(BufferError, match="copy=False"):
        xp.from_dlpack(x, device=moved.device, copy=False)


def test_a_handle_exports_to_consumers_of_the_first_dlpack():
    def f(x):
        assert "dltensor" in repr(xp.ones(2).__dlpack__())
        return x

    xg.grad(f)(1.0)


@pytest.mark.parametrize("outer", ["tape", "forward"])
def test_sorting_ties_keeps_the_curvature_of_a_symmetric_function(outer, exact_engine, backend):
    x = np.array([2.0, 1, 2])
    found = hessian(
        lambda x: xp.sum(xp.sort(x, descending=True) ** 3), xg.to(x, backend), outer, exact_engine
    )
    assert_close(found, np.diag(6 * x))


def test_a_nan_sorts_last_and_can_be_dropped(exact_engine, backend):
    x = xg.to(np.array([NAN, 3.0, 1.0]), backend)
    assert_close(xp.sort(x, descending=True), [NAN, 3, 1])
    assert_close(hessian(lambda x: xp.sum(xp.sort(x**2)[:2]), x, "tape", exact_engine), np.diag([0, 2, 2]))


@pytest.mark.parametrize("outer", ["tape", "forward"])
def test_products_with_zeros_and_a_dropped_nan_to_second_order(outer, exact_engine):
    # a + ab + abc, and abc.
    def running(x):
        return xp.sum(xp.cumulative_prod(x)[:3])

    x = np.array([0, 3, 0, NAN])
    expected = np.array([[0, 1, 3, 0], [1, 0, 0, 0], [3, 0, 0, 0], [0, 0, 0, 0]])
    assert_close(xg.grad(running, engine=exact_engine)(x), [4, 0, 0, 0])
    assert_close(hessian(running, x, outer, exact_engine), expected)
    rows = hessian(lambda x: xp.prod(xp.reshape(x, (2, 2)), axis=1)[0], x, outer, exact_engine)
    assert_close(rows, np.pad([[0, 1], [1, 0]], (0, 2)))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.complex64])
def test_the_gradient_of_a_long_mean_keeps_its_dtype(dtype):
    x = np.ones(2**17, dtype)
    assert_matches(xg.grad(lambda x: xp.real(xp.mean(x)))(x), np.full(2**17, 2.0**-17, dtype), 0)


def test_results_do_not_alias_their_arguments():
    x = np.array([1.0, 2.0])
    results = [xp.diff(x, n=0), xp.repeat(x, 1), *xp.meshgrid(x), xp.clip(x), xp.unique_values(x)]
    assert not any(np.shares_memory(y, x) or not y.flags.writeable for y in results)
