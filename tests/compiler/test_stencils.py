"""Rolls, the cotangents of slices, scatters and long sums: what they fuse into, and that it is exact."""

import math
from unittest import mock

import numpy as np
import pytest

import xpgrad as xg
from tests.compiler import plans
from tests.helpers import compiled
from xpgrad import xp
from xpgrad.compiler.llvm import loop_schedule

RNG = np.random.default_rng(0)


def whole(*shape, dtype=np.float32):
    return RNG.integers(-9, 10, shape).astype(dtype)


ROLLS = {
    "stencil": lambda xp, u: sum(xp.roll(u, s, axis=a) for s in (1, -1) for a in (0, 1)) - 4 * u,
    "far": lambda xp, u: xp.roll(u, 21, axis=1) + xp.roll(u, -1000, axis=1) * xp.roll(u, 0, axis=1),
    "twice": lambda xp, u: xp.roll(xp.roll(u, 3, axis=1) * u, (2, 5), axis=(0, 1)),
    "sliced": lambda xp, u: xp.roll(u[:, 1:], 2, axis=1)[::-1, 1:] + xp.roll(u, 1, axis=1)[2, 2:],
    "spaced": lambda xp, u: xp.roll(u[:, ::-1], 2, axis=1)[:, ::2] + xp.roll(u.T, 1, axis=0)[::2].T,
    "counted": lambda xp, u: xp.roll(xp.arange(u.shape[1], dtype=u.dtype), 2) * xp.roll(u[:, :1], 1, axis=0),
    "summed": lambda xp, u: xp.sum(xp.roll(u, -3, axis=1) * u, axis=1, dtype=u.dtype),
}


@pytest.mark.parametrize("name", ROLLS)
@pytest.mark.parametrize(("width", "dtype"), [(3, "float64"), (8, "float32"), (45, "float32"), (32, "int16")])
def test_rolls_are_read_where_they_lie(name, width, dtype):
    u = whole(5, width, dtype=dtype)
    found, plan = plans.planned(lambda u: ROLLS[name](xp, u), u)
    np.testing.assert_array_equal(found, ROLLS[name](np, u), strict=True)
    assert len(plan.steps) == 1 or name == "counted"  # A row that every row uses may be stored.


def test_a_roll_is_never_written_over_its_source():
    cell = xg.nn.Buffer(start := whole(100))
    step = compiled(lambda: cell.__setitem__(..., xp.roll(cell.value, 1) + 1))
    for _ in range(3):
        step()
    np.testing.assert_array_equal(cell.value, np.roll(start, 3) + 3)


@pytest.mark.parametrize(
    ("keys", "kernels"),
    [
        ([np.s_[:, :4], np.s_[:, 8:], np.s_[:, 4:8]], 1),
        ([np.s_[::2], np.s_[1::2], np.s_[::2]], 1),
        ([np.s_[1], np.s_[4], np.s_[1]], 3),
        ([np.s_[:, :8], np.s_[:, 4:]], 3),
        ([np.s_[::2], np.s_[::3]], 3),
        ([np.s_[:2], np.s_[1::-1]], 3),
    ],
)
def test_parts_that_do_not_overlap_are_each_written_once(keys, kernels):
    x, expected = whole(6, 12), np.zeros((6, 12), np.float32)
    for number, key in enumerate(keys, 1):
        expected[key] += 2 * number * x[key]
    plans.spoil_scratch_memory()
    found, plan = plans.planned(
        xg.grad(lambda x: sum(n * xp.sum(x[k] ** 2) for n, k in enumerate(keys, 1))), x
    )
    np.testing.assert_array_equal(found, expected)
    assert len(plan.steps) == kernels


def test_a_part_added_to_zeros_loses_its_negative_zero():
    found = compiled(xg.grad(lambda x, w: xp.sum(x[:2] * w) + xp.sum(x[2:] * w)))(np.ones(4), -np.zeros(2))
    assert not np.signbit(found).any()


def test_only_the_margins_of_a_large_padded_array_are_cleared():
    def padded(x):
        out = xp.zeros((3, 203, 200), dtype=x.dtype)
        out[:, 1:-2, 3:] = x
        return out[:, ::-1] + 1

    plans.spoil_scratch_memory()
    found, plan = plans.planned(padded, x := whole(3, 200, 197))
    np.testing.assert_array_equal(found, np.pad(x, [(0, 0), (1, 2), (3, 0)])[:, ::-1] + 1)
    assert sum(math.prod(kernel.extents) for kernel in plan.steps) == 2 * found.size


@pytest.mark.parametrize("threads", [2, 3])
def test_threads_share_a_scatter_by_rows_and_keep_numpys_order(threads):
    x, ids = RNG.normal(size=(101, 70)).astype(np.float32), RNG.integers(-101, 101, (2, 5000))
    ids[0, 1000:3000] = 7
    expected = np.zeros_like(x)
    np.add.at(expected, ids[0], x[ids[1]])
    f = xg.grad(lambda y, x, ids: xp.sum(y[ids[0]] * x[ids[1]]))
    with mock.patch.object(loop_schedule, "thread_count", lambda: threads):
        found, plan = plans.planned(f, x, x, ids)
    np.testing.assert_array_equal(found, expected)
    assert [(step.split, step.chunks) for step in plan.steps if step.serial] == [(0, threads)]


# Blocks of float32 are totalled in float64. Those of float64 have nothing wider, and a chunk has hundreds.
@pytest.mark.parametrize(("dtype", "roundings"), [(np.float32, 8), (np.float64, 100)])
@pytest.mark.parametrize(("shape", "axis"), [((1_000_003,), 0), ((200_001, 9), 0), ((3, 400_001), 1)])
def test_long_sums_stay_accurate(shape, axis, dtype, roundings):
    x = np.full(shape, 0.1, dtype)
    found = compiled(lambda x: xp.sum(x, axis=axis))(x)
    np.testing.assert_allclose(found, float(x.flat[0]) * shape[axis], roundings * np.finfo(dtype).eps)


def test_kernels_that_differ_in_sizes_and_constants_share_their_code():
    def f(arrays):
        return [xp.sum(xp.tanh(x + x[0]) * (0.3 / len(x)), axis=0) for x in arrays]

    arrays = [RNG.normal(size=shape) for shape in [(40, 37), (51, 64), (33, 100)]]
    with plans.compiling_afresh():
        found = (jitted := compiled(f))(arrays)
    assert jitted.stats.kernels == 1
    for one, x in zip(found, arrays):
        np.testing.assert_allclose(one, np.tanh(x + x[0]).sum(0) * 0.3 / len(x), atol=1e-15)


@pytest.mark.parametrize("size", [9, 37])
def test_an_update_in_place_touches_each_element_once(size):
    cell = xg.nn.Buffer(np.zeros(size))
    step = compiled(lambda: cell.__setitem__(..., cell.value + 1))
    for _ in range(3):
        step()
    np.testing.assert_array_equal(cell.value, np.full(size, 3.0))
