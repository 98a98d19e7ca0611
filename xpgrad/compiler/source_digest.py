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
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        # An editor's lock file ends like the file that it locks.
        if entry.name.endswith(".py") and not entry.name.startswith("."):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _files(entry.path)


@functools.cache
def _paths() -> list[str]:
    return [path for layer in _LAYERS for path in _files(os.path.join(_PACKAGE, layer))]


def is_as_imported() -> bool:
    """False once a file has changed under this process, which may then hold some old and some new code."""
    since, now = sys.modules["xpgrad"]._IMPORTED_AT, time.time()
    try:
        return not any(since < os.stat(path).st_mtime <= now for path in _paths())
    except OSError:
        return False


@functools.cache
def source_digest() -> str | None:
    """None if the source is not there to read, as in a frozen program, or is not what was imported."""
    total = hashlib.sha256(sys.modules["xpgrad"].__version__.encode())
    try:
        for path in _paths():
            with open(path, "rb", buffering=0) as file:
                total.update(path.removeprefix(_PACKAGE).encode() + b"\0" + file.read())
    except OSError:
        return None
    return total.hexdigest() if _paths() and is_as_imported() else None
