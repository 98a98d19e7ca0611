"""Backends by name and by array type. An adapter is imported when it is first asked for."""

from __future__ import annotations

import importlib
import sys
import threading
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, BackendUnavailableError, XpgradError


class _BuiltIn(NamedTuple):
    library: str
    install: str


_BUILT_IN = {
    "numpy": _BuiltIn("numpy", "`pip install numpy`"),
    "cupy": _BuiltIn(
        "cupy", "`pip install cupy-cuda13x` (or cupy-cuda12x) for NVIDIA, `pip install cupy-rocm-7-0` for AMD"
    ),
    "dpnp": _BuiltIn("dpnp", "`pip install dpnp` (x86-64 Linux and Windows)"),
    "strict": _BuiltIn("array_api_strict", "`pip install array-api-strict`"),
}

_lock = threading.RLock()
_loaded: dict[str, Backend] = {"numpy": NUMPY}
_failures: dict[str, str] = {}
_by_type: dict[type, Backend | None] = {np.ndarray: NUMPY}


def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name.lower(): entry for entry in entry_points(group="xpgrad.backends")}


def backend_names() -> list[str]:
    """Every backend that can be asked for, whether or not it works here."""
    return list(dict.fromkeys([*_BUILT_IN, *_loaded, *_entry_points()]))


def register_backend(backend: Backend) -> None:
    """Make `backend` selectable by name, and the owner of its library's arrays."""
    if not isinstance(backend, Backend):
        raise ArgumentTypeError(f"Expected xpgrad.Backend(name, namespace), got {type(backend).__name__}.")
    name = backend.name
    with _lock:
        if not name or ":" in name or name == "auto" or name in _BUILT_IN:
            raise ArgumentValueError(f"A backend cannot be called {name!r}. Choose a new name with no colon.")
        _add(name, backend)


def _add(name: str, backend: Backend) -> None:
    _loaded[name] = backend
    _failures.pop(name, None)
    for unowned in [kind for kind, owner in _by_type.items() if owner is None or owner.name == name]:
        del _by_type[unowned]
    _by_type.setdefault(backend.array_type, backend)


def claim(kind: type, backend: Backend) -> None:
    """Make `backend` the owner of an internal array type, without making it selectable."""
    _by_type[kind] = backend


def _import(name: str) -> Backend:
    if name in _BUILT_IN:
        found = importlib.import_module(f"xpgrad.backends.{name}_adapter").load
    elif entry := _entry_points().get(name):
        found = entry.load()
    else:
        known = ", ".join(map(repr, backend_names()))
        raise ArgumentValueError(f"Unknown backend {name!r}. Use one of {known}, or 'auto'.")
    backend: Backend = found if isinstance(found, Backend) else found()
    return backend


def _explain(name: str, error: Exception) -> str:
    known = _BUILT_IN.get(name)
    if known and isinstance(error, ModuleNotFoundError) and error.name in (known.library, "dpctl"):
        return f"{known.library} is not installed. Install it with {known.install}."
    reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
    return f"{reason}. The library comes from {known.install}." if known else f"{reason}."


def load(name: str) -> Backend:
    """The backend called `name`, on its default device."""
    if name in _loaded:
        return _loaded[name]
    with _lock:
        cause = None
        if name not in _loaded and name not in _failures:
            try:
                _add(name, _import(name))
            except XpgradError:
                raise
            except Exception as error:  # A broken driver can raise anything.
                _failures[name], cause = _explain(name, error), error
        if name in _failures:
            raise BackendUnavailableError(f"Backend '{name}' is unavailable: {_failures[name]}") from cause
        return _loaded[name]


def available_backends() -> tuple[str, ...]:
    """The names of the backends that load and have a device here."""
    working = []
    for name in backend_names():
        try:
            load(name)
        except BackendUnavailableError:
            continue
        working.append(name)
    return tuple(working)


def load_imported() -> None:
    """Load the adapters of libraries that the user has imported, so their operators defer to handles."""
    for name, known in _BUILT_IN.items():
        if known.library in sys.modules and name not in _loaded and name not in _failures and name != "cupy":
            try:
                load(name)
            except BackendUnavailableError:
                continue


def loaded() -> list[Backend]:
    return list(_loaded.values())


def owner(kind: type) -> Backend | None:
    """The backend whose arrays have type `kind`, on its default device."""
    try:
        return _by_type[kind]
    except KeyError:
        pass
    libraries = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if hasattr(kind, "__dlpack__") and "xpgrad" not in libraries:
        built_in = [name for name, known in _BUILT_IN.items() if known.library in libraries]
        for name in built_in or _entry_points():
            try:
                load(name)
            except BackendUnavailableError:
                if built_in:
                    raise
    found = next((backend for backend in loaded() if issubclass(kind, backend.array_type)), None)
    _by_type[kind] = found
    return found
