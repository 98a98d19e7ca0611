"""Starts fresh interpreters under equal conditions: the same processors, threads and empty caches."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

THREAD_VARIABLES = (
    "XPGRAD_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "TORCHINDUCTOR_COMPILE_THREADS",
    "PJRT_NPROC",  # sizes XLA's thread pools
)
# Inductor keeps precompiled headers under the temporary directory, whatever its cache directory is.
CACHE_VARIABLES = ("XPGRAD_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "TMPDIR")


@dataclass(frozen=True)
class Settings:
    threads: int
    timeout: float
    repeats: int


def usable_processors() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def _pinned(threads: int) -> Iterator[None]:
    """Children started inside inherit ``threads`` processors, where the system has affinity."""
    if not hasattr(os, "sched_setaffinity"):
        yield
        return
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:threads])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _environment(threads: int, caches: Path) -> dict[str, str]:
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(threads))
    # Compiling Python source is no part of an import or a first call in an installed package.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    environment.pop("XPGRAD_CACHE_SIZE", None)  # 0 would make every warm call a cold one
    for variable in CACHE_VARIABLES:
        (caches / variable).mkdir(parents=True, exist_ok=True)
        environment[variable] = str(caches / variable)
    return environment


def _stop(process: subprocess.Popen[bytes]) -> None:
    """End a child with the compilers it started, which would slow whatever is timed next."""
    if sys.platform == "win32":
        process.kill()
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run_python(
    arguments: Sequence[str], *, threads: int, timeout: float, caches: Path | None = None
) -> tuple[int, str]:
    """Return the exit status and last line of output, or raise ``subprocess.TimeoutExpired``.

    The disk caches are empty, unless an earlier process was given the same ``caches`` folder.
    """
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        log_path = Path(scratch, "log")
        with log_path.open("wb") as log, _pinned(threads):
            process = subprocess.Popen(
                [sys.executable, *arguments],
                cwd=ROOT,
                env=_environment(threads, caches or Path(scratch)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        try:
            status = process.wait(timeout)
        finally:
            _stop(process)
        return status, log_path.read_text(errors="replace").strip().rpartition("\n")[2]
