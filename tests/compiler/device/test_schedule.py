"""Each way of laying loops over threads, at sizes that do not fill its groups."""

from unittest import mock

import numpy as np
import pytest

import xpgrad as xg
from benchmarks import workloads
from benchmarks.runners.xpgrad_eager import differentiate
from tests.compiler import plans
from tests.compiler.device import corpus
from tests.helpers import assert_close
from xpgrad import xp
from xpgrad.compiler import buffers
from xpgrad.compiler.device import grid
from xpgrad.compiler.device.ir import walk
from xpgrad.compiler.device.schedule import Traits
from xpgrad.compiler.kernel import LibraryCall
from xpgrad.nn import functional as F

RNG = np.random.default_rng(0)
REDUCTIONS = [
    ((70_001,), None),
    ((3, 5000), 1),
    ((301, 37), 1),
    ((9001, 3), 0),
    ((41, 70), 0),
    ((35, 33_000), 0),
    ((50, 7, 23), (0, 2)),
    ((5, 40, 3), 1),
]


def whole_numbers(*shape, dtype="float32"):
    """Their sums and products are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(dtype)


def assert_equal(found, expected):
    for own, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(own, wanted, strict=True)


def test_reductions(on_device):
    def f(xp, *arrays):
        return [
            result
            for x, (_, axis) in zip(arrays, REDUCTIONS)
            for result in (xp.sum(x, axis=axis), xp.max(x * 2, axis=axis), xp.all(x > -3, axis=axis), x + 1)
        ]

    arrays = [whole_numbers(*shape) for shape, _ in REDUCTIONS]
    arrays[1][2, 4321] = np.nan
    assert_equal(on_device(lambda *arrays: f(xp, *arrays), *arrays), f(np, *arrays))


def test_a_long_float32_sum_keeps_its_digits_with_no_float64(on_device):
    x = np.full((1 << 21, 2), 0.1, np.float32)
    total, columns = on_device(lambda x: (xp.sum(x), xp.sum(x * 2, axis=0)), x)
    assert_close([total, *columns], np.full(3, x.size * float(x[0, 0])), rtol=2e-6)


def test_float16_accumulates_in_float32(on_device):
    def f(x, ids):
        image = xp.reshape(x, (1, 5000, 1))
        sums = xp.sum(x), x @ x, xg.segment_sum(x, ids, 1)[0], F.conv1d(image, image)[0, 0, 0]
        return *sums, xp.cumulative_sum(x)[-1], xp.mean(x * 100), xp.var(xp.cumulative_sum(x) % 2 * 100)

    # In float16, 2048 + 1 is 2048.
    *sums, mean, variance = on_device(f, np.ones(5000, np.float16), np.zeros(5000, int))
    assert_equal([*sums, mean], np.float16([5000] * 5 + [100]))
    assert_close(variance, np.var(np.float16(np.arange(1, 5001)).astype(float) % 2 * 100), rtol=1e-3)


def test_views_rolls_and_gathers(on_device):
    def f(xp, x, z, ids):
        moved = xp.permute_dims(x, (2, 0, 1))[::-2, 1:, ::3] + 1
        joined = xp.concat([z[::-1], z[:2]])
        return moved, xp.roll(x, (2, -5), axis=(0, 2)), xp.take(x, ids, axis=1), joined, xp.take(z, ids)

    args = whole_numbers(7, 19, 131), whole_numbers(19) * (1 + 2j), np.array([18, -19, 3, 3])
    assert_equal(on_device(lambda *args: f(xp, *args), *args), f(np, *args))


@pytest.mark.parametrize("rows", [50, 3001])
def test_scatters(on_device, rows):
    ids = RNG.integers(0, 7, rows)
    parts = [whole_numbers(rows, 5, dtype=dtype) for dtype in ("float32", "float64", "int8", "int64")]
    expected = [np.zeros((7, 5), part.dtype) for part in parts]
    for total, part in zip(expected, parts):
        np.add.at(total, ids, part)
    assert_equal(
        on_device(lambda parts, ids: [xg.segment_sum(x, ids, 7) for x in parts], parts, ids), expected
    )


def test_a_device_with_no_wide_atomics_scatters_in_order():
    def has_atomics(dtype, traits):
        launches = corpus.launches_of(
            lambda x, ids: xg.segment_sum(x, ids, 3), np.ones(999, dtype), np.zeros(999, int), traits=traits
        )
        return any(step.op == "atomic_add" for launch in launches for step in walk(launch.function.body))

    narrow = Traits(has_wide_atomics=False, library_products=0)
    assert has_atomics("float64", corpus.GPU) and has_atomics("float32", narrow)
    assert not has_atomics("float64", narrow)


def test_products(on_device):
    def f(a, b, stack, tall, whole):
        return a @ b, b.T @ a.T, stack @ stack.mT, tall.T @ tall, whole @ whole.T, a @ b[:, 0]

    args = [whole_numbers(*shape) for shape in ((67, 130), (130, 21), (3, 33, 70), (5003, 9))]
    args.append(whole_numbers(40, 77, dtype="int32"))
    assert_equal(on_device(f, *args), f(*args))


def test_a_large_product_goes_to_the_library():
    (step,) = corpus.plan_of(lambda x: x @ x.T, np.ones((64, 64))).steps
    assert type(step) is LibraryCall


@pytest.mark.parametrize(
    ("channels", "options"), [(12, {"padding": 1}), (12, {"stride": 2, "dilation": 2}), (1, {"groups": 12})]
)
def test_convolutions_and_their_gradients(on_device, channels, options):
    def f(x, w):
        y, pullback = xg.vjp(lambda x, w: F.conv2d(x, w, **options), x, w)
        return y, *pullback(y)

    args = whole_numbers(3, 12, 17, 15), whole_numbers(24, channels, 3, 2)
    assert_equal(on_device(f, *args), f(*args))


def test_loops_and_branches(on_device):
    def f(x, xs):
        def loss(x):
            carry, ys = xg.scan(lambda c, row: (xp.tanh(c) * row, c[0]), xg.checkpoint(xp.sin)(x), xs)
            return xp.sum(xg.cond(xp.sum(carry) > 0, lambda c: c * 2, xp.cos, carry)) + xp.sum(ys)

        count, grown = xg.while_loop(lambda s: xp.max(s[1]) < 50, lambda s: (s[0] + 1, s[1] * 2), (0, x * x))
        return *xg.value_and_grad(loss)(x), count, grown

    args = RNG.normal(size=5), RNG.normal(size=(7, 5))
    for found, expected in zip(on_device(f, *args), f(*args), strict=True):
        assert_close(found, expected)


def test_random_bits_are_numpys(on_device):
    def draws(x):
        generator = xg.random.Generator(7)
        rows = xg.scan(lambda c, _: (c, generator.uniform((300,), low=-2, high=5.1, dtype=x.dtype)), x, x)[1]
        return rows, generator.integers((99,), high=1000), generator.bits((5,))

    x = np.ones(3, np.float32)
    assert_equal(on_device(draws, x), draws(x))


@pytest.mark.parametrize("index", [5, -6, 2**40])
def test_a_bad_index_raises_and_touches_nothing(on_device, index):
    def f(x, ids):
        return xg.grad(lambda x: xp.sum(x[ids] ** 2))(x)

    with pytest.raises(IndexError, match=f"Index {index} is out of range for an axis of size 5"):
        on_device(f, np.ones((5, 3)), np.array([0, index] * 50))
    assert_close(on_device(f, np.ones((5, 3)), np.array([0, -1] * 50))[:, 0], [100, 0, 0, 0, 100])


def test_64_bit_positions_and_a_grid_that_is_too_small(on_device):
    def f(xp, x, whole, ids):
        return xp.roll(x, 3, axis=1) * 2, xp.sum(x, axis=1), xp.take(x, ids, axis=0), whole @ whole.T

    args = whole_numbers(150, 301), whole_numbers(150, 20, dtype="int64"), np.array([149, 0])
    with plans.forgetting(), mock.patch.multiple(grid, _MOST_FOR_32_BITS=0, _MOST_GROUPS=4):
        assert_equal(on_device(lambda *args: f(xp, *args), *args), f(np, *args))


@pytest.mark.parametrize(("side", "bits"), [(1000, 32), (50_000, 64)])
def test_positions_are_as_wide_as_the_arrays_need(side, bits):
    (launch,) = corpus.launches_of(lambda x: x[:, None] + x, np.ones(side, np.int8))
    sums = [step.result for step in walk(launch.function.body) if step.op == "index_add"]
    assert {8 * reg.dtype.itemsize for reg in sums} == {bits}
    assert launch.groups * grid.GROUP < 2**31


def test_slices_of_one_array_share_a_kernel():
    assert len(corpus.functions_of(lambda x: [xp.sum(x[k]) for k in range(20)], np.ones((20, 99)))) == 1


def test_convolution_and_attention_need_bounded_memory():
    def temporaries(f, *shapes):
        args = [np.broadcast_to(np.float32(0), shape) for shape in shapes]
        step = xg.grad(lambda args: xp.sum(f(*args) ** 2))
        return buffers.place(corpus.plan_of(step, args).steps)[1]

    image, heads = (8, 64, 256, 256), (4, 8, 8192, 64)
    # The result, its cotangent and two padded copies. A matrix of patches alone would be 9 images,
    # and the scores 128 times the queries.
    assert temporaries(lambda x, w: F.conv2d(x, w, padding=1), image, (64, 64, 3, 3)) < 4.1 * 4 * np.prod(
        image
    )
    with mock.patch("xpgrad.nn.functional.attention._BLOCK_ON_HOST", 1 << 24):
        assert temporaries(F.scaled_dot_product_attention, heads, heads, heads) < 10 * 4 * np.prod(heads)


@pytest.mark.parametrize("name", workloads.BUILDERS)
def test_workloads(on_device, name, request):
    workload = workloads.build(name)
    if name == "conv" and "stand-in" in request.node.name:
        workload.params[0] = workload.params[0][..., :16, :24].copy()  # It runs one thread at a time.
    step = differentiate(workload)
    value, gradients = on_device(step, workload.params, *workload.data)
    exact, exact_gradients = xg.jit(step)(workload.params, *workload.data)
    tolerance = 1e-5 if value.dtype == np.float32 else 1e-12
    assert_close(value, exact, rtol=tolerance)
    for found, expected in zip(gradients, exact_gradients, strict=True):
        assert found.dtype == expected.dtype
        assert_close(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.mark.parametrize("wrap", [lambda f: f, xg.jit], ids=["eager", "compiled"])
def test_float16_totals_pass_2048_eagerly_and_on_numpy_too(backend, wrap):
    def f(x, ids):
        totals = xp.sum(x, axis=0), xp.cumulative_sum(x, axis=0)[-1], xg.segment_sum(x, ids, 1)[0]
        return *totals, xg.grad(lambda table: xp.sum(table[ids]))(x)[0], xp.matmul(x.T, x)[0]

    if backend == "strict":
        pytest.skip("array-api-strict has no float16")
    found = wrap(f)(*xg.to((np.ones((5000, 2), np.float16), np.zeros(5000, int)), backend))
    assert_equal(xg.to(found, "numpy"), np.full((5, 2), 5000, np.float16))


@pytest.mark.parametrize("dtype", ["bool", "int32", "int64"])
def test_a_matrix_meets_its_own_transpose(backend, dtype):
    x = np.arange(6).reshape(3, 2).astype(dtype)
    moved = xg.to(x, backend)
    assert xg.to(xp.matmul(moved.T, moved), "numpy").tolist() == (x.T @ x).tolist()
