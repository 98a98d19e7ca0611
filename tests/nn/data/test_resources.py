"""Threads and mapped files."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import run_python
from xpgrad.nn.data import DataLoader, Ragged


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("xpgrad-prefetch")]


class Watched:
    def __init__(self, on_read):
        self.on_read = on_read

    def __len__(self):
        return 20

    def __getitem__(self, number):
        self.on_read(number)
        return number


def test_prefetching_runs_ahead_by_its_depth_and_ends_with_the_loop():
    read, ahead = [], threading.Event()
    loader = DataLoader(Watched(lambda n: (read.append(n), n == 2 and ahead.set())), prefetch=2)
    for _ in loader:
        assert ahead.wait(60) and len(workers()) == 1
        break
    assert read == [0, 1, 2] and not workers()
    assert len(list(loader)) == 20 and not workers()


def test_an_error_surfaces_in_its_turn():
    loader, seen = DataLoader(Watched(lambda n: 1 / (n - 3)), prefetch=4), []
    with pytest.raises(ZeroDivisionError):
        seen.extend(batch.item() for batch in loader)
    assert seen == [0, 1, 2] and loader.state_dict()["batch"] == 3 and not workers()


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_does_not_wait_for_a_slow_read():
    go_on, finished = threading.Event(), []

    def stall(number):
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        finished.append(go_on.wait(60))

    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(DataLoader(Watched(lambda n: n == 2 and stall(n)), prefetch=1))
    finally:
        signal.signal(signal.SIGINT, earlier)
    assert not finished
    go_on.set()
    for worker in workers():
        worker.join(60)
    assert not workers()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_carries_on_and_an_open_loop_does_not_block_exit():
    output = run_python(
        """
        import os, time
        from xpgrad.nn.data import DataLoader

        class Slow:
            def __len__(self): return 6
            def __getitem__(self, n): return time.sleep(0.02) or n

        batches, left_open = (iter(DataLoader(Slow(), prefetch=3)) for _ in range(2))
        next(batches), next(left_open)
        if child := os.fork():
            assert os.waitpid(child, 0)[1] == 0
        print([batch.item() for batch in batches], flush=True)
        """,
        timeout=120,
    )
    assert output.splitlines() == ["[1, 2, 3, 4, 5]"] * 2


def resident_mib(path):
    """What this process holds of one file."""
    lines = Path("/proc/self/smaps").read_text().splitlines()
    starts = [number for number, line in enumerate(lines) if line.endswith(str(path))]
    assert starts
    return sum(int(next(x for x in lines[n:] if x.startswith("Rss:")).split()[1]) for n in starts) / 1024


@pytest.fixture(scope="module")
def mapped_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("mapped") / "rows.npy"
    np.save(path, np.arange(2**23, dtype=np.int32).reshape(-1, 2**13))
    return path


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda rows: rows,
        lambda rows: np.asarray(rows)[::-1, ::2],
        lambda rows: Ragged.from_offsets(rows.reshape(-1), np.arange(len(rows) + 1) * rows.shape[1]),
    ],
    ids=["rows", "view", "ragged"],
)
def test_a_mapped_file_does_not_stay_resident(mapped_file, wrap):
    rows = np.load(mapped_file, mmap_mode="r")
    dataset = wrap(rows)
    batches = DataLoader((dataset, range(len(rows))), 128, shuffle=True)
    for batch, ids in batches:
        values, ids = (batch.values, ids) if isinstance(dataset, Ragged) else (batch, ids)
        first = len(rows) - 1 - ids if values.shape[1] < rows.shape[1] else ids
        assert type(values) is np.ndarray and np.array_equal(values[:, 0], first * rows.shape[1])
    assert resident_mib(mapped_file) <= 4
    rows.sum()
    assert resident_mib(mapped_file) >= 32


def test_changes_to_a_copy_on_write_map_are_kept(mapped_file):
    rows = np.load(mapped_file, mmap_mode="c")
    rows[:3, 0] = -1
    for _ in range(2):
        assert next(iter(DataLoader(rows, 3)))[:, 0].tolist() == [-1] * 3
