"""What a device's memory holds, and what to do when it is full."""

from __future__ import annotations

import gc
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from xpgrad.errors import OutOfMemoryError

if TYPE_CHECKING:
    from xpgrad.backends.base import Backend

T = TypeVar("T")


def in_units(count: float) -> str:
    unit = next((unit for unit in (4, 3, 2, 1) if count >= 1024**unit), 0)
    return f"{count / 1024**unit:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[unit]}"


@dataclass(frozen=True, kw_only=True)
class MemoryStats:
    """Bytes on one device; None where its backend cannot tell.

    `live` is held by arrays, `pooled` is kept for reuse, and `peak` is the most that was seen live.
    """

    live: int | None = None
    pooled: int | None = None
    peak: int | None = None

    def __str__(self) -> str:
        counts = vars(self).items()
        return ", ".join(f"{name} {'unknown' if n is None else in_units(n)}" for name, n in counts)


class Cache(NamedTuple):
    """Memory that xpgrad keeps on `backend` between calls."""

    backend: Backend
    size: Callable[[], int]
    release: Callable[[], None]


caches: list[Cache] = []


def stats(backend: Backend) -> MemoryStats:
    own, kept = backend.memory_stats(), sum(cache.size() for cache in caches if cache.backend is backend)
    return MemoryStats(live=own.live, pooled=(own.pooled or 0) + kept, peak=own.peak)


def release(backend: Backend) -> None:
    for cache in caches:
        if cache.backend is backend:
            cache.release()
    gc.collect()
    backend.release_memory()


def exhausted(backend: Backend, asked: str) -> OutOfMemoryError:
    return OutOfMemoryError(
        f"Backend '{backend}' is out of memory, even with every cache and pool released: {asked}. "
        f"Held now: {stats(backend)}. Use a smaller batch, or xg.checkpoint."
    )


def tried_again(backend: Backend, attempt: Callable[[], T], asked: str) -> T:
    """The second try of something that ran out of memory and changed nothing.

    Call it outside the `except` block, whose traceback holds the first try's arrays.
    """
    release(backend)
    try:
        return attempt()
    except Exception as error:
        if not backend.is_out_of_memory(error):
            raise
    release(backend)
    raise exhausted(backend, asked)
