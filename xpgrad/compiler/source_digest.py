"""A digest of the source that decides what is compiled, so that an edit never meets stale code."""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time
from collections.abc import Iterator

from xpgrad.compiler import disk_cache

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


@functools.lru_cache(maxsize=1)
def _stamps(*_when: int) -> list[tuple[int, ...]] | None:
    """What any change to each file would alter. None if one is gone, or has changed since xpgrad's import."""
    try:
        found = list(map(os.stat, _paths()))
    except OSError:
        return None
    since, now = sys.modules["xpgrad"]._IMPORTED_AT, time.time()
    if not found or any(since < status.st_mtime <= now for status in found):
        return None
    return [(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in found]


def _recent_stamps() -> list[tuple[int, ...]] | None:
    return _stamps(len(sys.modules), int(time.monotonic()))


def is_as_imported() -> bool:
    """False once a file has changed under this process, which may then hold some old and some new code."""
    return _recent_stamps() is not None


def _content_digest() -> str:
    total = hashlib.sha256()
    for path in _paths():
        with open(path, "rb", buffering=0) as file:
            total.update(path.removeprefix(_PACKAGE).encode() + b"\0" + file.read())
    return total.hexdigest()


@functools.cache
def source_digest() -> str | None:
    """None if the source is not there to read, as in a frozen program, or is not what was imported.

    It goes by content, so a reinstall keeps the cache. Files are read only if their stamps are new.
    """
    if (stamps := _recent_stamps()) is None:
        return None
    if (content := disk_cache.read(key := disk_cache.digest(repr(stamps), *_paths()))) is None:
        try:
            disk_cache.write(key, content := _content_digest())
        except OSError:
            return None
    return disk_cache.digest(sys.modules["xpgrad"].__version__, content)
