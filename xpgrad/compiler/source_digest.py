"""A digest of the source that decides what is compiled, so that an edit never meets stale code."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time
from collections.abc import Iterator

_PACKAGE = os.path.dirname(os.path.dirname(__file__))
_LAYERS = ("backends", "core", "compiler")


def _files(folder: str) -> Iterator[str]:
    for name in sorted(os.listdir(folder)):
        # An editor's lock file ends like the file that it locks.
        if name.endswith(".py") and not name.startswith("."):
            yield folder + os.sep + name
        elif name.isidentifier() and name != "__pycache__" and os.path.isdir(folder + os.sep + name):
            yield from _files(folder + os.sep + name)


@functools.cache
def _paths() -> list[str]:
    return [path for layer in _LAYERS for path in _files(os.path.join(_PACKAGE, layer))]


def _is_edited(status: os.stat_result) -> bool:
    return bool(sys.modules["xpgrad"]._IMPORTED_AT < status.st_mtime <= time.time())


@functools.lru_cache(maxsize=1)
def _is_as_imported(*_when: int) -> bool:
    try:
        return not any(_is_edited(os.stat(path)) for path in _paths())
    except OSError:
        return False


def is_as_imported() -> bool:
    """False once a file has changed under this process, which may then hold some old and some new code."""
    return _is_as_imported(len(sys.modules), int(time.monotonic()))


@functools.cache
def source_digest() -> str | None:
    """None if the source is not there to read, as in a frozen program, or is not what was imported."""
    total = hashlib.sha256(sys.modules["xpgrad"].__version__.encode())
    try:
        for path in _paths():
            # File objects would double the time that this takes.
            file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
            try:
                total.update(path.removeprefix(_PACKAGE).encode() + b"\0")
                total.update(os.read(file, os.fstat(file).st_size))
                if _is_edited(os.fstat(file)):
                    return None
            finally:
                os.close(file)
    except OSError:
        return None
    return total.hexdigest() if _paths() else None
