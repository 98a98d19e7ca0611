"""The worker threads. Most tests need a fresh process, since a pool is made once."""

import os
import sys

import pytest

from tests.helpers import run_python
from xpgrad.compiler.llvm import processors
from xpgrad.compiler.llvm.processors import thread_count

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")

SET_UP = """
import hashlib, os, signal, threading, time
import numpy as np
import xpgrad as xg
from xpgrad import xp

def f(x):
    return xp.sum(xp.tanh(x)), xp.sum(x * x, axis=0), xp.exp(x) / xp.max(x, axis=1, keepdims=True)

x = np.random.default_rng(0).normal(size=(3001, 67))
jitted = xg.jit(f)
first = jitted(x)
assert jitted.stats.eager_calls == 0
for found, expected in zip(first, f(x)):
    np.testing.assert_allclose(found, expected, rtol=1e-11)

from xpgrad.compiler.llvm.pool import pool
assert pool().started

def same_again():
    return all(np.array_equal(a, b) for a, b in zip(jitted(x), first))

def compile_another(factor):
    np.testing.assert_allclose(xg.jit(lambda x: xp.exp(x * factor))(x), np.exp(x * factor), rtol=1e-14)

def in_a_child(check):
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1]
"""


def run_with_threads(count, code):
    env = {**os.environ, "XPGRAD_NUM_THREADS": str(count), "OPENBLAS_NUM_THREADS": "1"}
    return run_python(f"import textwrap\n{SET_UP}\nexec(textwrap.dedent({code!r}))", env, timeout=120)


def test_results_do_not_depend_on_the_number_of_threads():
    code = "print(hashlib.sha256(b''.join(a.tobytes() for _ in range(20) for a in jitted(x))).hexdigest())"
    assert len({run_with_threads(count, code) for count in (1, 2, 5)}) == 1


def test_many_callers_at_once():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        solver = xg.jit(lambda a, b: xp.linalg.solve(a * 2, b) + 1)

        def caller(number):
            compile_another(number / 8)
            for _ in range(30):
                assert same_again()
                try:
                    assert solver(np.eye(2) * number, np.ones((2, 1)))[0, 0] == 0.5 / number + 1
                except np.linalg.LinAlgError:
                    assert number == 0
            return number

        print(sum(ThreadPoolExecutor(8).map(caller, range(8))))
    """
    assert run_with_threads(3, code) == "28\n"


@needs_fork
def test_a_forked_child_starts_its_own_workers():
    code = """
        def check():
            assert not pool().started
            compile_another(0.5)
            return same_again() and pool().started and in_a_child(same_again) == 0

        print(in_a_child(check), same_again())
    """
    assert run_with_threads(3, code) == "0 True\n"


@needs_fork
def test_forking_while_other_threads_run_and_compile():
    code = """
        import itertools
        done, factors = threading.Event(), itertools.count(2)

        def keep(work):
            while not done.is_set():
                work()

        for work in (same_again, lambda: compile_another(1 / next(factors))):
            threading.Thread(target=keep, args=[work]).start()
        print({in_a_child(lambda: compile_another(3.0) or same_again()) for _ in range(12)})
        done.set()
    """
    assert run_with_threads(3, code) == "{0}\n"


def test_exit_is_clean_while_a_daemon_thread_runs_kernels():
    code = """
        running = threading.Event()

        def forever():
            while jitted(x):
                running.set()

        threading.Thread(target=forever, daemon=True).start()
        print(running.wait())
    """
    assert run_with_threads(3, code) == "True\n"


def test_idle_workers_sleep():
    code = """
        time.sleep(0.3)
        before = time.process_time()
        time.sleep(0.5)
        print(time.process_time() - before)
        assert same_again()
    """
    assert float(run_with_threads(3, code)) < 0.05


@pytest.mark.skipif(sys.platform != "linux", reason="it reads each thread's time from /proc")
def test_sleeping_workers_wake_to_take_chunks():
    code = """
        def workers_ticks():
            others = set(os.listdir("/proc/self/task")) - {str(os.getpid())}
            return sum(int(open(f"/proc/self/task/{tid}/stat").read().split()[13]) for tid in others)

        time.sleep(0.3)
        before, deadline = workers_ticks(), time.monotonic() + 60
        while workers_ticks() < before + 3 and time.monotonic() < deadline:
            assert same_again()
        print(workers_ticks() - before)
    """
    assert int(run_with_threads(3, code)) >= 3


@pytest.mark.parametrize("setting", ["0", "-1", "two", "1.5", "100000"])
def test_a_bad_thread_count_is_refused(setting, monkeypatch):
    monkeypatch.setenv("XPGRAD_NUM_THREADS", setting)
    with pytest.raises(ValueError, match="XPGRAD_NUM_THREADS must be a whole number"):
        thread_count()


def test_every_chunk_runs_once_when_threads_outnumber_processors():
    code = """
        def step(c, _):
            return (c[0] + 1, c[1] + xp.sum(xp.tanh(c[0]))), None

        loop = xg.jit(lambda x: xg.scan(step, (x, xp.zeros(())), length=100)[0])
        for size in (20_000, 70_000):
            for _ in range(5):
                last, total = loop(np.full(size, 50.0))
                assert (last == 150).all() and total == 100 * size
                time.sleep(0.002)
        print(pool().threads)
    """
    assert run_with_threads(17, code) == "17\n"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
@needs_fork
def test_a_child_follows_its_own_affinity():
    code = """
        def check():
            del os.environ["XPGRAD_NUM_THREADS"]
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            return same_again() and pool().threads == 1

        print(in_a_child(check), pool().threads)
    """
    assert run_with_threads(3, code) == "0 3\n"


V1 = "cgroup cgroup rw,cpu,cpuacct"
V2 = "cgroup2 cgroup2 rw"


def version_1(group, quota):
    return {f"{group}/cpu.cfs_quota_us": f"{quota}\n", f"{group}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("system", "root", "membership", "files", "expected"),
    [
        (V2, "/", "0::/", {"cpu.max": "250000 100000\n"}, 3),
        (V2, "/", "0::/", {"cpu.max": "max 100000\n"}, None),
        (V2, "/", "0::/a/b:c", {"a/cpu.max": "200000 100000", "a/b:c/cpu.max": "400000 100000"}, 2),
        (V2, "/", "0::/a", {"a/cpu.max": "1000 100000", "b/cpu.max": "max 100000"}, 1),
        (V2, "/", "0::/a", {"a/cpu.max": "nonsense", "b/cpu.max": "100000 100000"}, None),
        (V1, "/", "3:cpuset:/b\n2:cpu,cpuacct:/a", version_1("a", 400000) | version_1("b", 100000), 4),
        (V1, "/docker/1f", "2:cpu,cpuacct:/docker/1f", version_1(".", 150000), 2),
        (V1, "/", "2:cpu,cpuacct:/", version_1(".", -1), None),
        ("cgroup cgroup rw,cpuset", "/", "2:cpu:/", version_1(".", 100000), None),
    ],
)
def test_container_quotas(tmp_path, system, root, membership, files, expected):
    mount = tmp_path / "control groups"
    for name, text in files.items():
        (mount / name).parent.mkdir(parents=True, exist_ok=True)
        (mount / name).write_text(text)
    escaped = mount.as_posix().replace(" ", r"\040")
    (tmp_path / "mountinfo").write_text(
        f"1 0 0:1 / / rw - ext4 /dev/a rw\n2 1 0:2 {root} {escaped} rw - {system}\n"
    )
    (tmp_path / "cgroup").write_text(membership + "\n")
    assert processors.quota(str(tmp_path)) == expected


def test_the_default_follows_the_quota_and_the_setting_overrides_it(tmp_path, monkeypatch):
    assert processors.quota(str(tmp_path)) is None
    monkeypatch.setattr(processors, "quota", lambda: 1)
    monkeypatch.delenv("XPGRAD_NUM_THREADS", raising=False)
    assert thread_count() == 1
    monkeypatch.setenv("XPGRAD_NUM_THREADS", " 3 ")
    assert thread_count() == 3
