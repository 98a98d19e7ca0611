"""Replacing a file all at once, even if the process is killed or the power fails."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def _opened(path: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _locked(directory: str, *, waiting: bool) -> Iterator[bool]:
    """Lock a directory, and say whether that worked. The system unlocks it when its process dies."""
    with ExitStack() as stack:
        is_ours = False
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                descriptor = stack.enter_context(_opened(directory))
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if waiting else fcntl.LOCK_NB))
                is_ours = True
        yield is_ours


def _sweep(parent: str, prefix: str) -> None:
    """Remove what killed saves left."""
    with suppress(OSError):
        for path in [os.path.join(parent, name) for name in os.listdir(parent) if name.startswith(prefix)]:
            with _locked(path, waiting=False) as is_abandoned:
                if is_abandoned:
                    shutil.rmtree(path, ignore_errors=True)


@contextmanager
def _own_directory(parent: str, prefix: str) -> Iterator[str]:
    while True:
        directory = tempfile.mkdtemp(prefix=prefix, dir=parent)
        with _locked(directory, waiting=True):
            # Another save may have swept it away before it was locked.
            if os.path.isdir(directory):
                try:
                    yield directory
                finally:
                    shutil.rmtree(directory, ignore_errors=True)
                return


@contextmanager
def replacing(path: str) -> Iterator[str]:
    """A new path to write to. If the block succeeds, that file takes the place of `path`."""
    path = os.path.realpath(path)
    parent, name = os.path.split(path)
    # A checksum rather than the name, which may be as long as names can be.
    prefix = f".xpgrad-saving-{zlib.crc32(os.fsencode(name)):08x}-"
    _sweep(parent, prefix)
    with _own_directory(parent, prefix) as directory:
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
    # Not every system can flush a directory.
    with suppress(OSError), _opened(parent) as descriptor:
        os.fsync(descriptor)
