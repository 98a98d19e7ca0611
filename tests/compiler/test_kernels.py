"""What generated kernels must get right beyond the reach of the random programs."""

import contextlib
import sys

import numpy as np
import pytest

import xpgrad as xg
from tests.compiler import plans
from tests.helpers import assert_close, compiled, run_python
from xpgrad import xp

SCHEDULES = [contextlib.nullcontext, plans.tiny_chunks, lambda: plans.vectors_of(64)]


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint8", "int64", "uint64", "float16", "float32", "complex64"]
)
def test_reductions_of_every_kind_of_dtype(dtype, schedule):
    x = np.random.default_rng(0).choice([-1, -1, 1, 1, 1], (67, 13)).astype(dtype)
    x[3, 4] = x[:, 5] = 0
    names = ["sum", "prod", "any", "all"] + ["max", "min"] * (x.dtype.kind != "c")
    cases = [(name, axis) for name in names for axis in (None, 0, 1)]
    with schedule():
        results = compiled(lambda x: [getattr(xp, name)(x, axis=axis) for name, axis in cases])(x)
    for (name, axis), found in zip(cases, results, strict=True):
        np.testing.assert_array_equal(found, getattr(np, name)(x, axis=axis), name, strict=True)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_nan_anywhere_wins_max_and_min(schedule):
    with schedule():
        f = compiled(lambda x: (xp.max(x), xp.min(x)))
        for position in range(131):
            x = np.arange(131, dtype=np.float32)
            x[position] = np.nan
            assert np.isnan(f(x)).all()
        assert f(np.full(131, -np.inf, np.float32)) == (-np.inf, -np.inf)
        assert f(np.full(131, np.inf, np.float32)) == (np.inf, np.inf)


def test_max_of_nothing_raises():
    with pytest.raises(ValueError):
        xg.jit(lambda x: xp.max(x, axis=0))(np.ones((0, 3)))


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_a_product_overflows_only_where_numpy_does(schedule):
    factors = np.float32([[2.0**40, 2.0**-40] * 500, [2.0**-40, 2.0**40] * 500])
    with schedule():
        assert_close(compiled(lambda x: xp.prod(x, axis=1))(factors), [1, 1], rtol=0)


@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_001,), None), ((500_000, 3), 0), ((3, 500_000), 1), ((40, 60, 500), (0, 2))]
)
def test_long_float32_sums_are_right_to_the_last_place(shape, axis):
    x = np.random.default_rng(0).uniform(0.1, 0.1001, shape).astype(np.float32)
    found = compiled(lambda x: xp.sum(x, axis=axis))(x)
    assert found.dtype == np.float32
    assert_close(found, x.sum(axis, np.float64), rtol=np.finfo(np.float32).eps)


def in_a_loop(x, ids):
    return xg.scan(lambda total, one: (total + xp.asarray(x)[one], None), x[0], ids)[0]


def assigned(x, ids):
    x = x * 2
    x[ids] = 1
    return x


INDEXING = {
    "gather": lambda x, ids: x[ids],
    "gather and sum": lambda x, ids: xp.sum(x[ids] ** 2),
    "gather from a broadcast": lambda x, ids: xp.broadcast_to(x[0], x.shape)[ids],
    "gather from a constant": lambda x, ids: xp.ones(x.shape)[ids],
    "gradient of a gather": lambda x, ids: xg.grad(lambda x: xp.sum(x[ids]))(x),
    "assignment": assigned,
    "loop": in_a_loop,
}


@pytest.mark.parametrize("name", INDEXING)
@pytest.mark.parametrize(("rows", "count"), [(1, 5), (7, 37), (7, 1001)])
def test_an_index_out_of_range_raises_from_generated_code(name, rows, count):
    x, good = np.arange(rows * 3.0).reshape(rows, 3), np.arange(count) % rows - rows
    f = compiled(INDEXING[name])
    with plans.tiny_chunks() if count > 1000 else contextlib.nullcontext():
        f(x, good)
    for position, bad in [(0, rows), (count // 2, -rows - 1), (-1, 2**62), (-1, -(2**63))]:
        ids = good.copy()
        ids[position] = bad
        with pytest.raises(IndexError, match="out of range"):
            f(x, ids)
    assert_close(f(x, good), INDEXING[name](x, good))
    assert f.stats.traces == 1


def test_an_error_in_a_library_call_stops_a_native_loop():
    f = compiled(lambda ms: xg.scan(lambda v, m: (xp.linalg.solve(m, v), None), xp.ones((2, 1)), ms)[0])
    matrices = np.stack([2 * np.eye(2)] * 3)
    assert_close(f(matrices), [[0.125], [0.125]])
    with pytest.raises(np.linalg.LinAlgError):
        f(matrices * np.array([1, 0, 1])[:, None, None])
    assert_close(f(matrices / 4), [[8], [8]])


def unaligned(x):
    shifted = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    shifted[...] = x
    return shifted


@pytest.mark.parametrize(
    "layout", [np.asfortranarray, np.flip, unaligned, lambda x: np.broadcast_to(x[0], x.shape)]
)
def test_inputs_in_any_layout(layout):
    x = layout(np.arange(3600.0).reshape(60, 60))
    assert_close(compiled(lambda x: x @ x.T + 2 * x)(x), x @ x.T + 2 * x)


@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_inputs_in_the_other_byte_order(dtype):
    x = np.arange(20).astype(np.dtype(dtype).newbyteorder())
    assert_close(compiled(lambda x: x * 2 + x[::-1])(x), np.arange(20) + 19, rtol=0)


@pytest.mark.skipif(sys.platform == "win32", reason="it needs mprotect")
def test_vector_tails_read_nothing_beyond_an_array():
    code = """
        import ctypes, mmap
        import numpy as np, xpgrad as xg
        from xpgrad import xp

        memory = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), np.uint8).reshape(3, -1)
        for forbidden in memory[::2]:
            address, size = ctypes.c_void_p(forbidden.ctypes.data), ctypes.c_size_t(forbidden.size)
            assert ctypes.CDLL(None).mprotect(address, size, 0) == 0
        memory[1] = 1

        def f(arrays):
            return [(x * x[0], xp.sum(x, axis=1), xp.max(x, axis=0), xp.flip(x) + x) for x in arrays]

        jitted = xg.jit(f)
        for page in map(memory[1].view, ["bool", "int16", "int32", "float32", "float64"]):
            for ends in (lambda size: page[:size], lambda size: page[-size:]):
                jitted([ends(2 * width).reshape(2, width) for width in (3, 5, 7, 11, 23)])
        print(jitted.stats.eager_calls)
    """
    assert run_python(code) == "0\n"


def test_booleans_stored_as_other_bytes_than_0_and_1():
    x = np.arange(40, dtype=np.uint8).view(bool)
    assert compiled(lambda x: xp.sum(x))(x) == 39
