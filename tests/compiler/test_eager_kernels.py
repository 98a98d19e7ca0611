"""Large eager calls on kernels, against NumPy alone, which other tests hold to references."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import xpgrad as xg
from xpgrad import xp
from xpgrad.compiler import eager
from xpgrad.core import eager_kernels
from xpgrad.nn import functional as F
from xpgrad.nn import optim


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@pytest.fixture
def built(monkeypatch):
    """What each request for a kernel gave."""
    kernels = []

    def build(*args):
        kernels.append(eager.build_kernel(*args))
        return kernels[-1]

    monkeypatch.delenv("XPGRAD_EAGER_KERNELS", raising=False)
    monkeypatch.setattr(eager_kernels, "build_kernel", build)
    monkeypatch.setattr(eager_kernels, "_nanoseconds_on_numpy", {})
    eager_kernels._kernel.cache_clear()
    yield kernels
    eager_kernels._kernel.cache_clear()


def on_numpy(f, *args):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XPGRAD_EAGER_KERNELS", "0")
        return f(*args)


def with_gradients(f):
    def both(*args):
        out, pull = xg.vjp(f, *args)
        return [out, *pull(normal(*out.shape, seed=9).astype(out.dtype))]

    return both


def assert_close(found, expected, tolerance):
    for a, b in zip(found, expected, strict=True):
        assert a.shape == b.shape
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b[np.isfinite(b)]).max())


def recurrence(w, start, xs, rate=0.3, reverse=False):
    def step(h, x):
        h = xp.tanh(h @ w + x) * rate + h * 0.5
        return h, xp.sum(h, axis=0)

    last, ys = xg.scan(step, start, xs, reverse=reverse)
    return xp.concat([last, ys])


KEEP = normal(2, 1, 1, 101, seed=5) > -1
CASES = {
    "gelu": (lambda x: F.gelu(x, "tanh"), [(3, 7001)]),
    "transposed silu": (lambda x: F.silu(x.T), [(130, 131)]),
    "softplus": (lambda x: F.softplus(x, 2, 1.5), [(17000,)]),
    "tanh of sigmoid": (lambda x: xp.tanh(F.sigmoid(x)), [(17000,)]),
    "softmax": (lambda x: F.softmax(x, 1), [(211, 10, 16)]),
    "cross entropy": (lambda x: F.cross_entropy(x, np.arange(701) % 50, reduction="none"), [(701, 50)]),
    "layer norm": (lambda x, w: F.layer_norm(x, (67,), w), [(5, 111, 67), (67,)]),
    "batch norm": (lambda x, w, b: F.batch_norm(x, None, None, w, b, True), [(32, 6, 28, 28), (6,), (6,)]),
    "causal attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=True),
        [(2, 8, 90, 8), (2, 8, 101, 8), (2, 1, 101, 4)],
    ),
    "masked attention": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, KEEP),
        [(2, 8, 90, 8), (2, 8, 101, 8), (2, 8, 101, 8)],
    ),
    "convolution": (lambda x, w: F.conv2d(x, w, padding=1, groups=2), [(4, 8, 32, 28), (6, 4, 3, 3)]),
    "strided convolutions": (
        lambda x, w: F.conv_transpose1d(F.conv1d(x, w, None, 3, 2, 2), w, None, 2, 1),
        [(8, 16, 1024), (16, 16, 5)],
    ),
    "scan": (lambda w, *rest: recurrence(w / 8, *rest), [(64, 64), (128, 64), (74, 128, 64)]),
    "reverse scan": (lambda w, *rest: recurrence(w / 4, *rest, reverse=True), [(4, 4), (3, 4), (265, 3, 4)]),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_match_numpy_in_float64(name, built):
    f, shapes = CASES[name]
    args = [normal(*shape, seed=n) for n, shape in enumerate(shapes)]
    expected = on_numpy(with_gradients(f), *[x.astype(np.float64) for x in args])
    assert not built
    found = with_gradients(f)(*args)
    assert len(built) >= 2 and all(built)
    assert all(x.dtype == np.float32 for x in found)
    assert_close(found, expected, 5e-6)
    assert_close(with_gradients(f)(*args), found, 0)


IDS = np.random.default_rng(0).integers(-50, 50, 20000)
EXACT = {
    "gather": (lambda x: x[IDS], normal(50, 3)),
    "segment sum": (lambda x: xg.segment_sum(x, IDS, 50), normal(20000, 5)),
    "max pool": (lambda x: F.max_pool2d(x, 3, 2, 1), normal(2, 9, 31, 32).round()),
    "dropout": (lambda x: (xg.seed(1), F.dropout(x))[1], normal(7, 3001)),
}


@pytest.mark.parametrize("name", EXACT)
def test_kernels_that_wait_for_repeated_calls_change_no_bit(name, built, monkeypatch):
    f, x = EXACT[name]
    first = with_gradients(f)(x)
    assert not built
    monkeypatch.setattr(eager_kernels, "_COMPILE_NANOSECONDS", 0)
    assert_close(with_gradients(f)(x), first, 0)
    assert built and all(built)


@pytest.mark.parametrize("amsgrad", [False, True])
def test_adam_on_a_kernel_changes_no_bit(amsgrad, built, monkeypatch):
    def trained():
        w, adam = normal(130, 131), optim.AdamW(0.1, amsgrad=amsgrad)
        for step in range(1, 4):
            w = adam.update(w, normal(130, 131, seed=step))
        return [w]

    monkeypatch.setattr(eager_kernels, "_COMPILE_NANOSECONDS", 0)
    assert_close(trained(), on_numpy(trained), 0)
    assert len(built) == 1 and all(built)


def test_what_is_discarded_contributes_nothing_through_a_kernel(built):
    x = normal(600, 64)
    rows = np.arange(600)[:, None] % 3 > 0
    x = np.where(rows, np.abs(x) + 1, -1).astype(np.float32)

    def loss(x):
        with np.errstate(invalid="ignore"):
            return xp.sum(xp.where(rows, F.silu(F.layer_norm(xp.sqrt(x), (64,))), 0) * normal(64))

    found = xg.grad(loss)(x)
    assert len(built) == 4 and not found[::3].any()
    assert_close([found], [on_numpy(xg.grad(loss), x)], 5e-6)


def test_other_transforms_go_through_a_kernels_ops(built):
    x, t = normal(17000, dtype=np.float64), normal(17000, seed=1, dtype=np.float64)
    s = 1 / (1 + np.exp(-x))
    slope, curvature = s * (1 + x * (1 - s)), s * (1 - s) * (2 + x * (1 - 2 * s))
    gradient = xg.grad(lambda x: xp.sum(F.silu(x)))
    pull = xg.vjp(F.silu, x)[1]
    found = [
        xg.jvp(F.silu, (x,), (t,))[1],
        xg.vmap(pull)(np.stack([x, t]))[0][1],
        xg.grad(lambda c: xp.sum(pull(c)[0] * t))(x),
        xg.jit(pull)(t)[0],
        xg.grad(lambda x: xp.sum(gradient(x) * t))(x),
        xg.jvp(gradient, (x,), (t,))[1],
    ]
    assert_close(found, [slope * t] * 4 + [curvature * t] * 2, 1e-14)


def test_detect_nans_names_the_op_inside(built):
    x = normal(600, 64)
    x[7] = 1
    with pytest.raises(FloatingPointError) as raised, xg.detect_nans(), np.errstate(divide="ignore"):
        xg.vjp(lambda x: F.layer_norm(x, (64,), eps=0.0), x)
    assert raised.value.op == "multiply" and not built


def test_changing_sizes_and_numbers_need_few_kernels(built):
    for rows in range(520, 1020, 7):
        F.layer_norm(normal(rows, 64), (64,), eps=1e-5 * rows)
    assert len(built) == 1
    for length in range(400, 420):
        recurrence(normal(4, 4), normal(3, 4), normal(length, 3, 4), rate=length / 1000)
    assert len(built) == 4
    for length in range(113, 129):
        F.scaled_dot_product_attention(*[normal(12, length, 4)] * 3)
        F.softmax(normal(400, length))
        xg.segment_sum(normal(20000 + length), np.arange(20000 + length) % 9, 9)
    assert len(built) == 7


def test_a_long_scan_names_a_bad_index_and_its_line(built):
    table, ids = normal(5), np.arange(2000) % 5
    ids[1500] = 7
    with pytest.raises(IndexError, match=r"Index 7 is out of range .*test_eager_kernels.py"):
        xg.scan(lambda total, i: (total + xp.asarray(table)[i], None), np.float32(0), ids)
    assert built and all(built)


def test_a_long_scan_calls_back_once_a_step(built):
    seen = []

    def step(total, x):
        return total + xg.callback(lambda x: seen.append(1) or x, x, out_like=x), None

    assert xg.scan(step, np.float64(0), np.ones(800))[0] == len(seen) == 800


def test_unsupported_dtypes_and_a_broken_llvmlite_mean_numpy(built, monkeypatch):
    turns = np.exp(1j * normal(2000, dtype=np.float64))
    np.testing.assert_allclose(xg.scan(lambda z, w: (z * w, None), np.complex128(1), turns)[0], turns.prod())

    def fail(graph):
        raise OSError("cannot load libllvmlite")

    monkeypatch.setattr(eager, "executable_for", fail)
    f, x = with_gradients(F.silu), normal(17000)
    assert_close(f(x), on_numpy(f, x), 0)
    assert built and not any(built)


def test_a_wrong_setting_is_refused(monkeypatch):
    monkeypatch.setenv("XPGRAD_EAGER_KERNELS", "off")
    with pytest.raises(ValueError, match="XPGRAD_EAGER_KERNELS must be 0 or 1"):
        F.silu(normal(17000))


def test_threads_share_kernels():
    f, inputs = with_gradients(F.silu), [normal(40000, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        for x, found in zip(inputs, pool.map(f, inputs)):
            assert_close(found, f(x), 0)


_FRESH = """
import os, sys, numpy as np, xpgrad as xg
from xpgrad.nn import functional as F
x, w = np.ones((2, 3, 8, 8)), np.ones((4, 3, 3, 3))
xg.grad(lambda w: F.softmax(F.gelu(F.max_pool2d(F.conv2d(x, w), 2)), 1).sum())(w)
xg.grad(lambda c: xg.scan(lambda c, x: (c * x, None), c, np.ones(50))[0])(1.0)
assert not any(name.startswith(("llvmlite", "xpgrad.compiler")) for name in sys.modules)
large = np.linspace(-3, 3, 1 << 20)
before = F.silu(large)
assert "xpgrad.compiler.eager" in sys.modules
if hasattr(os, "fork"):
    if (child := os.fork()) == 0:
        os._exit(not np.array_equal(F.silu(large), before))
    assert os.waitpid(child, 0)[1] == 0
"""


def test_small_programs_load_no_compiler_and_kernels_survive_fork():
    environment = {**os.environ, "XPGRAD_EAGER_KERNELS": "1", "XPGRAD_NUM_THREADS": "2"}
    subprocess.run([sys.executable, "-c", _FRESH], check=True, env=environment, timeout=120)
