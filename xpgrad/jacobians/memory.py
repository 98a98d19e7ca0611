"""How much a device holds, and what follows from that: refusals, and the default chunk."""

from __future__ import annotations

import functools
import os
from contextlib import suppress
from pathlib import Path

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.scratch import is_staging
from xpgrad.errors import TooLargeError

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# For a system that does not say.
_ASSUMED_BYTES = 1 << 37
# What the tangents of one chunk may take. Compiled code fuses most of them away, so it is allowed more.
_EAGER_CHUNK_BYTES, _STAGED_CHUNK_BYTES = 1 << 28, 1 << 30


def _host_capacity() -> int:
    limits = []
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min((limit for limit in limits if limit > 0), default=_ASSUMED_BYTES)


@functools.cache
def capacity(backend: Backend | None) -> int:
    """The bytes of memory that a device has in all."""
    device = (backend or NUMPY).device
    if hasattr(device, "mem_info"):
        return int(device.mem_info[1])
    return int(getattr(getattr(device, "sycl_device", device), "global_mem_size", 0)) or _host_capacity()


def _shown(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB", "TB"):
        if size < 1000:
            return f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} PB"


def require_room(size: int, backend: Backend | None, what: str, remedy: str) -> None:
    """Refuse `size` bytes unless they fit beside the working copy that they are made from."""
    if 2 * size > capacity(backend):
        raise TooLargeError(
            f"{what} would take {_shown(size)}, and as much again to make; '{backend or NUMPY}' has "
            f"{_shown(capacity(backend))} of memory. {remedy}"
        )


def fitting_chunk(bytes_per_direction: int, backend: Backend | None) -> int:
    budget = min(_STAGED_CHUNK_BYTES if is_staging() else _EAGER_CHUNK_BYTES, capacity(backend) // 8)
    return max(1, budget // max(bytes_per_direction, 1))
