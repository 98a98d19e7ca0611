"""Which backend new arrays are made on."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from xpgrad.backends import registry
from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.errors import ArgumentTypeError, BackendUnavailableError, XpgradError

_scoped: ContextVar[Backend | None] = ContextVar("xpgrad_backend", default=None)
_process_wide: Backend | None = None


def resolve(backend: str | Backend) -> Backend:
    """The backend that a name such as "dpnp", "CuPy:1" or "auto" stands for."""
    if isinstance(backend, Backend):
        return backend
    if not isinstance(backend, str):
        raise ArgumentTypeError(f"A backend is a name such as 'numpy' or 'cupy:1', not {backend!r}.")
    name, colon, suffix = (part.strip() for part in backend.lower().partition(":"))
    if name == "auto" and not colon:
        return _first_accelerator()
    found = registry.load(name)
    return found.with_suffix(suffix) if colon else found.on(found.device)


def _first_accelerator() -> Backend:
    for name in ("cupy", "dpnp:gpu"):
        try:
            return resolve(name)
        except BackendUnavailableError:
            continue
    return NUMPY


def get_backend() -> Backend:
    """The selected backend: from `use_backend`, else `set_backend`, else `XPGRAD_BACKEND`, else NumPy."""
    global _process_wide
    if (scoped := _scoped.get()) is not None:
        return scoped
    if _process_wide is None:
        name = os.environ.get("XPGRAD_BACKEND", "").strip() or "numpy"
        try:
            _process_wide = resolve(name)
        except XpgradError as error:
            raise type(error)(f"XPGRAD_BACKEND is set to {name!r}. {error.message}") from error
    return _process_wide


def set_backend(backend: str | Backend) -> None:
    """Select a backend for every thread. Inside `use_backend`, it lasts until that block ends."""
    global _process_wide
    if _scoped.get() is None:
        _process_wide = resolve(backend)
    else:
        _scoped.set(resolve(backend))


@contextmanager
def use_backend(backend: str | Backend) -> Iterator[Backend]:
    """Select a backend for a `with` block, in this thread or task alone."""
    chosen = resolve(backend)
    token = _scoped.set(chosen)
    try:
        yield chosen
    finally:
        _scoped.reset(token)


def synchronize() -> None:
    """Wait for the work queued on every device that has been used."""
    for library in registry.loaded():
        for backend in list(library._siblings.values()):
            backend.synchronize()
