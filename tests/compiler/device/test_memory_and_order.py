"""A device's memory under compiled steps, and the order of their launches."""

import threading
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import xpgrad as xg
from tests.compiler import plans
from tests.conftest import require
from tests.helpers import assert_close, compiled, host, turns_on
from xpgrad import nn, xp
from xpgrad.backends import memory
from xpgrad.backends.selection import resolve
from xpgrad.compiler.device.executable import runtime_for
from xpgrad.errors import OutOfMemoryError
from xpgrad.nn import optim

MIB = 1 << 20


def with_a_temporary(x):
    return xp.sum(xp.cumulative_sum(x + 1))


def test_stats_follow_arrays_and_scratch_memory_is_reused(device):
    memory.release(backend := resolve(device))
    before, x = xg.memory_stats(device), xg.to(np.ones(MIB, np.float32), device)
    assert xg.memory_stats(device).live - before.live == 4 * MIB
    step, seen = compiled(with_a_temporary), []
    for _ in range(4):
        step(x)
        xg.synchronize()
        seen.append(xg.memory_stats(backend))
    assert seen[1] == seen[3] and seen[3].pooled >= 8 * MIB
    del x
    memory.release(backend)
    assert xg.memory_stats(device).live == before.live and xg.memory_stats(device).pooled < MIB


def test_stats_on_numpy():
    import tracemalloc

    assert xg.memory_stats("numpy").live is None
    compiled(with_a_temporary)(np.ones(MIB))
    assert xg.memory_stats().pooled >= 16 * MIB
    tracemalloc.start()
    try:
        np.ones(MIB)
        stats = xg.memory_stats()
    finally:
        tracemalloc.stop()
    assert stats.live < MIB and stats.peak >= 8 * MIB


def test_running_out_once_is_not_seen(device):
    x, step = xg.to(np.ones(9), device), compiled(with_a_temporary)
    step(x)
    runtime, released = runtime_for(resolve(device)), []
    empty = runtime.empty

    def full_until_released(*args):
        if not released:
            raise MemoryError
        return empty(*args)

    cache = memory.Cache(resolve(device), lambda: 0, lambda: released.append(1))
    with (
        mock.patch.object(runtime, "empty", full_until_released),
        mock.patch.object(memory, "caches", [cache]),
    ):
        assert_close(step(x), 90)
    assert released == [1]


@pytest.mark.parametrize("backend_name", ["numpy", "dpnp", "cupy"])
def test_running_out_says_what_was_asked_and_leaves_the_model(backend_name):
    backend = require(backend_name)
    model, optimiser = xg.to(nn.Linear(1, 1), backend), optim.Adam()

    @xg.jit
    def step(x):
        optimiser.update(model, xg.grad(lambda m: xp.sum(m(x)))(model))
        return xp.sum(xp.cumulative_sum(x * x.mT, axis=0))

    small, huge = (xg.to(np.ones((rows, 1), np.float32), backend) for rows in (2, 1 << 22))
    step(small)
    before = host((model.state_dict(), optimiser.state_dict()))
    with pytest.raises(OutOfMemoryError, match=r"asks for 128 TiB of temporaries.*Held now: live.*pooled"):
        step(huge)
    np.testing.assert_equal(host((model.state_dict(), optimiser.state_dict())), before)
    assert_close(step(small), 6)


def test_running_out_without_jit(device):
    x = xg.to(np.ones((1 << 22, 1), np.float32), device)
    with pytest.raises(MemoryError, match="multiply asks for 64 TiB"):
        xp.multiply(x, x.mT)


def test_launches_wait_for_dpnp_and_dpnp_waits_for_them():
    """The CPU device would hide a missing dependency, so the events themselves are looked at."""
    x = xg.to(np.ones(8), backend := require("dpnp"))
    runtime, log = runtime_for(resolve(backend)), []
    with plans.forgetting():
        (step := compiled(lambda x: xp.cumulative_sum(x / xp.sum(x)) + 1))(x)

    class Queue:
        def __getattr__(self, name):
            return getattr(x.sycl_queue, name)

        def submit_async(self, kernel, arguments, grid, group, after):
            event = x.sycl_queue.submit_async(kernel, arguments, grid, group, [])
            event.wait()
            log.append(("launch", after, event))
            return event

        def _submit_keep_args_alive(self, kept, after):
            log.append(("keep", after, kept))

    class Order:
        submitted_events = "dpnp's work"

        def add_event_pair(self, _, event):
            log.append(("tell dpnp", event, None))

    begin = runtime.begin

    def spied(size):
        stream = begin(size)
        stream._queue, stream._order = Queue(), Order()
        return stream

    with mock.patch.object(runtime, "begin", spied):
        step(x)
    first, second, told, third, told_again, keep, _ = log
    assert first[:2] == third[:2] == ("launch", "dpnp's work") and second[1][0] is first[2]
    assert told[1] is second[2] and told_again[1] is third[2]
    assert any(type(own) is tuple and own[0] is x.get_array().usm_data for own in keep[2])


def test_views_are_read_where_they_lie_and_results_are_never_reused(device):
    whole = np.arange(24.0).reshape(4, 6)
    x, step = xg.to(whole, device), compiled(lambda x: x * 2 + xp.sum(x))
    keys = [np.s_[1], np.s_[3], np.s_[2, ::-1], np.s_[1:3], np.s_[:2, 1::2], np.s_[2, 2, ...], np.s_[:0]]
    for key, found in zip(keys, [step(x[key]) for key in keys]):
        assert_close(found, whole[key] * 2 + whole[key].sum())


def test_threads_share_a_compiled_step(device):
    step, start = compiled(lambda x, ids: with_a_temporary(x[ids])), threading.Barrier(4)
    ids = xg.to(np.arange(100), device)
    step(xg.to(np.ones(100), device), ids)

    turn = turns_on(device)

    def total(number, shift=0):
        with turn:
            result = step(xg.to(np.full(100, float(number)), device), ids + shift)
        with turn:  # Meanwhile another thread may take the scratch memory of the unfinished step.
            return float(result)

    def work(number):
        start.wait()
        if number == 3:
            with pytest.raises(IndexError):
                total(number, 1)
        return [total(number) for _ in range(20)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[5050.0 * (n + 1)] * 20 for n in range(4)]
