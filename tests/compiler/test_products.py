"""Matrix products and convolutions as generated code.

Operands are small whole numbers, so every order of summation gives exactly the same result.
"""

import itertools
import math
from unittest import mock

import numpy as np
import pytest

import xpgrad as xg
from tests.compiler import plans
from tests.helpers import compiled
from xpgrad import xp
from xpgrad.compiler.kernel import LibraryCall
from xpgrad.compiler.llvm import schedule
from xpgrad.compiler.llvm.tiled import Tiled
from xpgrad.compiler.llvm.tiling import Packing
from xpgrad.nn import functional as F

FLOATS = [np.float32, np.float64]


def whole(rng, shape, dtype):
    return rng.integers(-3, 4, shape).astype(dtype)


@pytest.fixture
def always_tiled():
    with mock.patch.object(schedule, "_LOOPS_MUST_GAIN", math.inf), plans.compiling_afresh():
        yield


def tiled_steps(f, *args):
    plans.spoil_scratch_memory()
    found, plan = plans.planned(f, *args)
    assert not plans.steps_of(plan, LibraryCall)
    plans.assert_in_bounds(plan)
    return found, [step for step in plans.steps_of(plan, Tiled) if step.layout.header.packing != Packing.ONLY]


VIEWS = {
    "plain": (lambda a, b: (a, b), lambda x: x),
    "transposed": (lambda a, b: (b, a), lambda x: x.T),
    "spaced": (lambda a, b: (a + 1, 2 * b), lambda x: x[1:, ::2]),
    "reversed": (lambda a, b: (a, b), lambda x: x[::-1, ::-1]),
    "repeated": (lambda a, b: (1, b), None),
}


def operand(rng, view, rows, columns, dtype):
    stored, read = VIEWS[view]
    return whole(rng, stored(rows, columns), dtype), read or (lambda x: xp.broadcast_to(x, (rows, columns)))


def check_random_products(seed, dtype, count):
    rng, pairs = np.random.default_rng(seed), []
    while len(pairs) < count:
        m, k, n = (int(rng.integers(2, rng.choice([12, 70, 700]))) for _ in range(3))
        if 1 << 15 < m * k * n < 1 << 24:
            views = rng.choice(list(VIEWS), 2, p=[0.35, 0.35, 0.1, 0.1, 0.1])
            pairs.append((operand(rng, views[0], m, k, dtype), operand(rng, views[1], k, n, dtype)))

    def f(arrays):
        return [left(x) @ right(y) for (x, y), ((_, left), (_, right)) in zip(arrays, pairs)]

    arrays = [(x, y) for (x, _), (y, _) in pairs]
    found, steps = tiled_steps(f, arrays)
    assert len(steps) == count
    for one, (x, left), (y, right) in zip(found, *zip(*pairs)):
        np.testing.assert_array_equal(one, np.matmul(left(x), right(y)), strict=True)
    return steps


@pytest.mark.parametrize("dtype", FLOATS)
def test_products_of_every_shape_and_layout(dtype, always_tiled):
    steps = check_random_products(0, dtype, 150)
    for choice in ("packs_left", "turns_result", "packing"):
        assert len({getattr(step.layout.header, choice) for step in steps}) == 2


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("size", "registers"), [(16, 16), (16, 32), (64, 32)])
def test_the_tiles_of_other_processors(dtype, size, registers, always_tiled):
    with plans.vectors_of(size), mock.patch.object(plans.machine.Processor, "registers", registers):
        (tile,) = {step.tile for step in check_random_products(size, dtype, 30)}
    assert tile.lanes * tile.itemsize == size and (tile.rows + 1) * tile.vectors < registers


@pytest.mark.parametrize(
    "shapes",
    [
        ((5, 3, 17, 40), (3, 40, 33)),
        ((7, 1, 30, 20), (1, 4, 20, 50)),
        ((30, 50), (6, 50, 19)),
        ((4000, 3, 3), (4000, 3, 3)),
        ((1, 600), (600, 400)),
        ((400, 600), (600, 1)),
        ((1, 70_000), (70_000, 1)),
        ((300, 1), (1, 300)),
        ((20, 30_001), (30_001, 24)),
        ((2, 9, 9000), (2, 9000, 17)),
        ((300, 0), (0, 300)),
        ((0, 300), (300, 300)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_stacks_vectors_and_long_sums(shapes, dtype):
    x, y = (whole(np.random.default_rng(1), shape, dtype) for shape in shapes)
    np.testing.assert_array_equal(tiled_steps(xp.matmul, x, y)[0], x @ y, strict=True)


def test_a_long_sum_is_shared_between_threads_and_stays_accurate():
    x, y = np.random.default_rng(0).random((2, 200_000, 16), np.float32)
    found, (step,) = tiled_steps(lambda x, y: x.T @ y, x, y)
    assert step.layout.header.terms_parts > 1 and step.chunks > 1
    np.testing.assert_allclose(found, x.T.astype(float) @ y.astype(float), rtol=1e-6)


def test_an_infinity_reaches_only_its_own_row_and_column(always_tiled):
    x, y = np.ones((43, 50), np.float32), np.ones((50, 37), np.float32)
    x[-1, -1], y[-1, -1] = np.inf, np.nan
    expected = np.full((43, 37), 50, np.float32)
    expected[-1], expected[:, -1] = np.inf, np.nan
    np.testing.assert_array_equal(tiled_steps(xp.matmul, x, y)[0], expected)


def test_the_largest_products_go_to_blas_if_it_can_read_them():
    x = whole(np.random.default_rng(0), (90, 80), np.float32)
    with mock.patch.multiple(schedule, _LEAST_FOR_BLAS=1, _LEAST_FOR_APPLE=1):
        found, plan = plans.planned(lambda x: (x[10:].T @ x[:80, 5:], x[:, ::-1] @ x.T), x)
    assert [type(step) is LibraryCall for step in (plan.steps[0], plan.steps[-1])] == [True, False]
    np.testing.assert_array_equal(found[0], x[10:].T @ x[:80, 5:])
    np.testing.assert_array_equal(found[1], x[:, ::-1] @ x.T)


def test_new_shapes_need_no_new_code():
    with plans.compiling_afresh():
        product = compiled(xp.matmul)
        product(np.ones((64, 64)), np.ones((64, 64)))
        with mock.patch.object(plans.machine, "Code", side_effect=AssertionError):
            assert product(np.ones((91, 77)), np.ones((77, 130)))[-1, -1] == 77


def by_definition(x, w, t, stride, padding, dilation, groups):
    """The features, and the gradients of their product with `t`, tap by tap."""
    padded = np.pad(x, [(0, 0), (0, 0), *[(p, p) for p in padding]])
    out, dx, dw = np.zeros_like(t), np.zeros_like(padded), np.zeros_like(w)
    features, channels = w.shape[0] // groups, w.shape[1]
    for group, tap in itertools.product(range(groups), np.ndindex(w.shape[2:])):
        f, c = (slice(group * size, (group + 1) * size) for size in (features, channels))
        spans = zip(tap, dilation, stride, t.shape[2:])
        met = (slice(None), c, *[slice(k * d, k * d + (n - 1) * s + 1, s) for k, d, s, n in spans])
        weight, own = w[(f, slice(None), *tap)], t[:, f]
        out[:, f] += np.einsum("nc...,fc->nf...", padded[met], weight)
        dx[met] += np.einsum("nf...,fc->nc...", own, weight)
        dw[(f, slice(None), *tap)] = np.tensordot(own, padded[met], [[0, *range(2, x.ndim)]] * 2)
    return out, dx[(..., *[slice(p, p + size) for p, size in zip(padding, x.shape[2:])])], dw


def check_random_convolution(seed):
    rng = np.random.default_rng(seed)
    rank, groups, dtype = 1 + seed % 3, int(rng.choice([1, 1, 2, 5])), FLOATS[seed % 2]
    taps, stride, dilation, padding = (
        tuple(rng.integers(low, high, rank).tolist()) for low, high in ((1, 5), (1, 4), (1, 3), (0, 5))
    )
    reach = [(k - 1) * d + 1 for k, d in zip(taps, dilation)]
    sizes = [max(r - 2 * p, 1) + int(rng.integers(0, [90, 26, 7][rank - 1])) for r, p in zip(reach, padding)]
    windows = [(size + 2 * p - r) // s + 1 for size, p, r, s in zip(sizes, padding, reach, stride)]
    n, c, f = (int(rng.choice(options)) for options in ([1, 3], [1, 3, 18], [1, 6, 21]))
    shapes = (n, groups * c, *sizes), (groups * f, c, *taps), (n, groups * f, *windows)
    x, w, t = (whole(rng, shape, dtype) for shape in shapes)

    def all_three(x, w, t):
        conv = [F.conv1d, F.conv2d, F.conv3d][rank - 1]
        out, pull = xg.vjp(lambda x, w: conv(x, w, None, stride, padding, dilation, groups), x, w)
        return out, *pull(t)

    found, _ = tiled_steps(all_three, x, w, t)
    for one, expected in zip(found, by_definition(x, w, t, stride, padding, dilation, groups), strict=True):
        np.testing.assert_array_equal(one, expected, strict=True)


@pytest.mark.parametrize("seed", range(24))
def test_tiled_convolutions_and_their_gradients(seed, always_tiled):
    check_random_convolution(seed)


@pytest.mark.parametrize("seed", range(100, 112))
def test_convolutions_by_whichever_code_is_cheaper(seed):
    check_random_convolution(seed)
