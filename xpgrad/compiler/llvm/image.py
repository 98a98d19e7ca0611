"""Putting linked code into executable memory on Linux, with no help from LLVM."""

from __future__ import annotations

import ctypes
import functools
import mmap
import os
from collections.abc import Callable
from typing import Any, TypeAlias

# Code that runs at any address; the offset of each function; and where each outside address must go.
Image: TypeAlias = tuple[bytes, dict[str, int], dict[str, int]]

_MAP_FAILED = ctypes.c_void_p(-1).value


class Unlinkable(Exception):
    """The code needs more of a linker than there is here."""


@functools.cache
def libc() -> Any:
    library = ctypes.CDLL(None, use_errno=True)
    region: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    library.mmap.restype = ctypes.c_void_p
    library.mmap.argtypes = [*region, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    library.mprotect.argtypes = library.madvise.argtypes = [*region, ctypes.c_int]
    library.munmap.argtypes = region
    return library


def _address(name: str) -> bytes:
    try:
        return bytes(libc()[name])
    except AttributeError:
        raise Unlinkable(f"the process has no {name}") from None


def _failure() -> OSError:
    number = ctypes.get_errno()
    return OSError(number, f"Could not get memory for compiled code: {os.strerror(number)}")


def load(image: Image) -> tuple[dict[str, int], Callable[[], object]]:
    """The address of each function, and what frees them. The memory is never both writable and executable."""
    content, offsets, imports = image
    patched, size = bytearray(content), len(content)
    for name, offset in imports.items():
        patched[offset : offset + 8] = _address(name)
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    start = libc().mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
    if start == _MAP_FAILED:
        raise _failure()
    free = functools.partial(libc().munmap, start, size)
    ctypes.memmove(start, bytes(patched), size)
    if libc().mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
        error = _failure()
        free()
        raise error
    return {name: start + offset for name, offset in offsets.items()}, free
