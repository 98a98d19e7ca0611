"""Threads that run LLVM, which needs no GIL, while Python prepares the next function."""

from __future__ import annotations

import heapq
import itertools
import math
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

# Beyond this, Python cannot keep them supplied.
_MOST_HELPERS = 3
# A helper needs the GIL for a moment after each file and each module, and would wait 5 ms every time.
_SWITCH_SECONDS = 0.0002

_this_thread = threading.local()


class _Helper(threading.Thread):
    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__(name="xpgrad compiler")
        self.work = work
        self.finished = threading.Event()

    def run(self) -> None:
        _this_thread.helps = True
        try:
            self.work()
        finally:
            self.finished.set()


def is_helping() -> bool:
    """A helper acts under the locks of the thread that owns its workshop."""
    return hasattr(_this_thread, "helps")


class Workshop:
    """Jobs run in any order and on any thread. No helper outlives the `with` block, however that ends."""

    def __init__(self, threads: Callable[[], int]) -> None:
        self._threads = threads
        self._room: int | None = None
        self._jobs: list[tuple[float, int, Callable[[], object]]] = []
        self._arrivals = itertools.count()
        self._helpers: list[_Helper] = []
        self._errors: list[Exception] = []
        self._usual_switch = sys.getswitchinterval()

    def __enter__(self) -> Workshop:
        return self

    def __exit__(self, *_: Any) -> None:
        self._jobs.clear()
        if self._room:
            # Python rounds the interval down to microseconds.
            sys.setswitchinterval(self._usual_switch + 5e-7)
        self._wait()

    def leave(self, job: Callable[[], object], size: float) -> None:
        """For whichever thread is free, with no new one. The largest go first, so threads end together."""
        heapq.heappush(self._jobs, (-size, next(self._arrivals), job))

    def start(self, job: Callable[[], object], size: float = math.inf) -> None:
        self.leave(job, size)
        if self._room is None:
            self._room = min(self._threads() - 1, _MOST_HELPERS)
        self._helpers = [helper for helper in self._helpers if helper.is_alive()]
        if len(self._helpers) < self._room:
            sys.setswitchinterval(min(self._usual_switch, _SWITCH_SECONDS))
            self._helpers.append(helper := _Helper(self._work))
            with suppress(RuntimeError):  # The process may have no more threads, or is shutting down.
                helper.start()

    def finish(self) -> None:
        """Run every job that is left, and raise the first error of any."""
        self._work()
        self._wait()
        if self._errors:
            raise self._errors[0]

    def _work(self) -> None:
        while True:
            try:
                _, _, job = heapq.heappop(self._jobs)
            except IndexError:
                return
            try:
                job()
            except Exception as error:
                self._errors.append(error)

    def _wait(self) -> None:
        for helper in self._helpers:
            if helper.ident is not None:
                # Ctrl-C during a `join` marks the thread as ended though it runs on.
                helper.finished.wait()
                helper.join()
