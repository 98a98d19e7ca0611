"""Working ahead in one thread, which ends with the loop."""

from __future__ import annotations

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")
_NAME = "xpgrad-prefetch"


def prefetched(work: Callable[[T], Any], tasks: Iterator[T], depth: int) -> Generator[Any, None, None]:
    """`map(work, tasks)`, up to `depth` results ahead. An error is raised in its turn."""
    if not depth:
        for task in tasks:
            yield work(task)
        return
    pool, process, waits = ThreadPoolExecutor(1, _NAME), os.getpid(), True
    ahead: deque[tuple[T, Future[Any] | None]] = deque()

    def submitted(task: T) -> tuple[T, Future[Any] | None]:
        try:
            return task, pool.submit(work, task) if os.getpid() == process else None
        except RuntimeError:  # No thread can start once the main one has ended.
            return task, None

    try:
        while True:
            ahead.extend(map(submitted, itertools.islice(tasks, depth + 1 - len(ahead))))
            if not ahead:
                return
            task, future = ahead.popleft()
            # A forked child has no worker, and must not touch a lock that the worker held.
            yield work(task) if future is None or os.getpid() != process else future.result()
    except KeyboardInterrupt:
        waits = False  # The read in progress may be what the user tired of.
        raise
    finally:
        # The collector may close this generator in the worker itself.
        if os.getpid() == process:
            pool.shutdown(
                waits and not threading.current_thread().name.startswith(_NAME), cancel_futures=True
            )
        # An error's traceback holds this frame, which must not hold the error.
        future = None
        ahead.clear()
