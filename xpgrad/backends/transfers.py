"""Noticing when data crosses between a device and the host, or the host waits for a device."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from xpgrad.errors import TransferError, user_line

if TYPE_CHECKING:
    from xpgrad.backends.base import Backend

TO_HOST, TO_DEVICE, WAIT = "to the host", "to the device", "wait"


@dataclass(frozen=True, kw_only=True)
class Transfer:
    """`kind` is "to the host", "to the device" or "wait". `where` is the user's line, as "file:line"."""

    kind: str
    bytes: int
    where: str


class _Watch(NamedTuple):
    """`log` gathers the transfers. `line` is to blame for them, if the running one is not."""

    forbids: bool = False
    log: list[Transfer] | None = None
    line: str = ""


_UNWATCHED = _Watch()
_watch: ContextVar[_Watch] = ContextVar("xpgrad_transfers", default=_UNWATCHED)
# The libraries that can report transfers which do not go through their adapter.
libraries: list[Backend] = []


def is_watched() -> bool:
    return _watch.get() is not _UNWATCHED


def refusal(backend: object, kind: str, size: int = 0, *, where: str = "") -> TransferError:
    what = {
        TO_HOST: f"copies {size:,} bytes from '{backend}' to the host",
        TO_DEVICE: f"copies {size:,} bytes from the host to '{backend}'",
        WAIT: f"makes the host wait for '{backend}'",
    }[kind]
    return TransferError(
        f"This {what}, which xg.transfer_guard forbids. Keep the value on the device, choosing with "
        "xp.where instead of a branch; or move it on purpose with xg.to.",
        _watch.get().line or where or None,
    )


def note(backend: object, kind: str, size: int) -> None:
    """Call this before a transfer."""
    watch = _watch.get()
    if watch.forbids:
        raise refusal(backend, kind, size)
    if watch.log is not None:
        watch.log.append(Transfer(kind=kind, bytes=size, where=watch.line or user_line()))


@contextmanager
def _watching(watch: _Watch) -> Iterator[None]:
    token = _watch.set(watch)
    try:
        with ExitStack() as stack:
            for library in list(libraries):
                stack.enter_context(library.reporting_transfers(forbidden=watch.forbids))
            yield
    finally:
        _watch.reset(token)


@contextmanager
def _changed(**changes: Any) -> Iterator[None]:
    if is_watched():
        with _watching(_watch.get()._replace(**changes)):
            yield
    else:
        yield


def explicit() -> Any:
    """A block whose transfers the user asked for, or that happen once."""
    return _changed(forbids=False)


def noted() -> Any:
    """A block that makes a transfer which has been noted."""
    return _changed(forbids=False, log=None)


def charged_to(line: str) -> Any:
    return _changed(line=line)


@contextmanager
def logging(log: list[Transfer]) -> Iterator[None]:
    with _watching(_watch.get()._replace(log=log)):
        yield


def forbidding() -> Any:
    return _watching(_watch.get()._replace(forbids=True))
