"""The public ways to watch a device: its transfers and its memory."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from xpgrad.backends import memory, registry, transfers
from xpgrad.backends.base import Backend
from xpgrad.backends.selection import get_backend, resolve


@contextmanager
def transfer_guard() -> Iterator[None]:
    """A block in which an implicit transfer between host and device, or a wait for one, is an error.

    `xg.to`, `xg.synchronize`, checkpoints, data loaders and `jit`'s tracing are explicit, and allowed.
    It holds for this thread or task alone.
    """
    registry.load_imported()
    with transfers.forbidding():
        yield


def memory_stats(backend: str | Backend | None = None) -> memory.MemoryStats:
    """The bytes that are live, pooled and at their peak on `backend`, by default the selected one."""
    return memory.stats(get_backend() if backend is None else resolve(backend))
