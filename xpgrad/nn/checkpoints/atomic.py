"""Replacing a file all at once, even if the process is killed or the power fails."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def _opened(path: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _claimed(directory: str) -> Iterator[bool]:
    """Lock a directory, and say whether that worked. The system unlocks it when its process dies."""
    if sys.platform == "win32":
        yield False
        return
    import fcntl

    with _opened(directory) as descriptor:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            is_ours = True
        except OSError:
            is_ours = False
        yield is_ours


def _sweep(parent: str, prefix: str) -> None:
    """Remove what killed saves left. A live one locks its directory before it puts anything there."""
    with suppress(OSError):
        for path in [os.path.join(parent, name) for name in os.listdir(parent) if name.startswith(prefix)]:
            with suppress(OSError):
                if os.listdir(path):
                    with _claimed(path) as is_abandoned:
                        if is_abandoned:
                            shutil.rmtree(path)


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """A new path to write to. If the block succeeds, that file takes the place of `path`."""
    path = os.path.realpath(path)
    parent, name = os.path.split(path)
    # A checksum rather than the name, which may be as long as names can be.
    prefix = f".xpgrad-saving-{zlib.crc32(os.fsencode(name)):08x}-"
    _sweep(parent, prefix)
    directory = tempfile.mkdtemp(prefix=prefix, dir=parent)
    try:
        with _claimed(directory):
            draft = os.path.join(directory, "draft")
            # Made here first, to learn the permissions that a new file gets.
            with open(draft, "xb"):
                mode = os.stat(path if os.path.exists(path) else draft).st_mode & 0o777
            yield draft
            with _opened(draft, os.O_RDWR) as descriptor:
                with suppress(OSError):  # Some file systems have no permissions.
                    os.chmod(draft, mode)
                os.fsync(descriptor)
            os.replace(draft, path)
    finally:
        shutil.rmtree(directory, ignore_errors=True)
    # Not every system can flush a directory.
    with suppress(OSError), _opened(parent) as descriptor:
        os.fsync(descriptor)
