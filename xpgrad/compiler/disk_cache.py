"""Plain data kept between processes, in a folder that only this user can write to.

An entry is one file: a checksum of its key and content, then the content. Whatever goes wrong with a file,
reading it finds nothing and writing it does nothing.
"""

from __future__ import annotations

import hashlib
import marshal
import os
import stat
import sys
from contextlib import suppress
from typing import Any

from xpgrad.errors import ArgumentValueError

_DEFAULT_BYTES = 256 << 20
_UNITS = {"K": 1 << 10, "M": 1 << 20, "G": 1 << 30}
_KEY_LENGTH, _CHECKSUM_LENGTH = 32, 32
_ENTRY, _PARTIAL = ".xpgrad", ".xpgrad-partial"
# It has a byte for each block written, so a writer knows the total without listing the folder.
_TALLY = "tally.xpgrad-size"
_BLOCK = 4096
# Evicting down to this share of the limit makes the next listing a long way off.
_SHARE_KEPT = 0.8
# Not blocking matters if the name is a pipe's.
_FLAGS = getattr(os, "O_BINARY", 0) | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


def digest(*texts: str) -> str:
    return hashlib.sha256("\0".join(texts).encode(errors="backslashreplace")).hexdigest()[:_KEY_LENGTH]


def limit() -> int:
    """The most bytes that entries may take. 0 turns the cache off."""
    setting = os.environ.get("XPGRAD_CACHE_SIZE", "").strip()
    if not setting:
        return _DEFAULT_BYTES
    number = setting.upper().removesuffix("IB").removesuffix("B")
    unit = _UNITS.get(number[-1:], 1)
    number = (number if unit == 1 else number[:-1]).strip()
    if len(number) > 20 or not number.replace(".", "", 1).isdecimal():
        raise ArgumentValueError(
            f"XPGRAD_CACHE_SIZE must be a size such as 500M or 2G, or 0 for no disk cache; not {setting!r}."
        )
    return int(float(number) * unit)


def _default_root() -> str:
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA") or os.path.expanduser(r"~\AppData\Local")
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Caches")
    chosen = os.environ.get("XDG_CACHE_HOME", "")
    return chosen if os.path.isabs(chosen) else os.path.expanduser("~/.cache")


def folder() -> str | None:
    """Where entries go, or None if there is no place that could be private."""
    if chosen := os.environ.get("XPGRAD_CACHE_DIR"):
        root = os.path.expanduser(chosen)
    elif not os.path.isabs(root := os.path.join(_default_root(), "xpgrad")):
        return None  # The user has no home.
    if hasattr(os, "geteuid"):
        return os.path.join(root, f"compiled-{os.geteuid()}")
    # Python reports no owners on Windows, where a user's profile is closed to others.
    profile, inside = (os.path.normcase(os.path.realpath(path)) for path in (os.path.expanduser("~"), root))
    return os.path.join(root, "compiled") if (inside + os.sep).startswith(profile + os.sep) else None


def _is_private(status: os.stat_result, kind: int) -> bool:
    if stat.S_IFMT(status.st_mode) != kind:
        return False
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _private_folder(*, create: bool = False) -> str:
    if not limit() or (path := folder()) is None:
        raise FileNotFoundError
    if create:
        os.makedirs(path, 0o700, exist_ok=True)
    if not _is_private(os.lstat(path), stat.S_IFDIR):
        raise PermissionError
    return path


def _opener(path: str, flags: int) -> int:
    """Asks of the open file whose it is, since the name may be another's by then."""
    descriptor = os.open(path, flags | _FLAGS, 0o600)
    if not _is_private(os.fstat(descriptor), stat.S_IFREG):
        os.close(descriptor)
        raise PermissionError
    return descriptor


def _checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def touch(key: str) -> bool:
    """Mark an entry as just used. False if there is none."""
    try:
        os.utime(os.path.join(_private_folder(), key + _ENTRY))
    except OSError:
        return False
    return True


def read(key: str) -> Any:
    """What was written under `key`, or None."""
    try:
        with open(path := os.path.join(_private_folder(), key + _ENTRY), "rb", opener=_opener) as file:
            checksum, content = file.read(_CHECKSUM_LENGTH), file.read()
    except OSError:
        return None
    if checksum != _checksum(key, content):
        return None
    with suppress(OSError):
        os.utime(path)
    return marshal.loads(content)


def write(key: str, value: Any) -> None:
    """`key` is a `digest`. `value` is made of Python's own numbers, strings, bytes and containers."""
    if not (most := limit()):
        return
    content = marshal.dumps(value)
    if (blocks := _blocks(_CHECKSUM_LENGTH + len(content))) * _BLOCK > most:
        return
    with suppress(OSError):
        path = _private_folder(create=True)
        with open(os.path.join(path, _TALLY), "ab", buffering=0, opener=_opener) as tally:
            _replace(path, key, _checksum(key, content) + content)
            tally.write(bytes(blocks))
            # A tally that was empty may have been deleted, or left so by an eviction that was cut short.
            if not blocks < os.fstat(tally.fileno()).st_size <= most // _BLOCK:
                # Emptied first, so that another process's entry is either listed or added afterwards.
                tally.truncate(0)
                tally.write(bytes(_evict(path, most // _BLOCK)))


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


def _replace(path: str, key: str, data: bytes) -> None:
    partial = os.path.join(path, os.urandom(_KEY_LENGTH // 2).hex() + _PARTIAL)
    try:
        with open(partial, "xb", opener=_opener) as file:
            file.write(data)
        os.replace(partial, os.path.join(path, key + _ENTRY))
    except BaseException:
        with suppress(OSError):
            os.unlink(partial)
        raise


def _is_ours(name: str) -> bool:
    return name[_KEY_LENGTH:] in (_ENTRY, _PARTIAL) and not name[:_KEY_LENGTH].strip("0123456789abcdef")


def _evict(path: str, most_blocks: int) -> int:
    """Delete the entries that were used longest ago, if there are too many. Returns the blocks left."""
    entries = []
    for name in filter(_is_ours, os.listdir(path)):
        with suppress(OSError):
            status = os.lstat(file := os.path.join(path, name))
            entries.append((status.st_mtime_ns, _blocks(status.st_size), file))
    total = sum(blocks for _, blocks, _ in entries)
    if total > most_blocks:
        for _, blocks, file in sorted(entries):
            with suppress(OSError):
                os.unlink(file)
            if (total := total - blocks) <= _SHARE_KEPT * most_blocks:
                break
    return total
