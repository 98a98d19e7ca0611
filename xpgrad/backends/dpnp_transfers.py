"""Reporting the transfers that dpnp makes by itself, as for `float(x)`. It has no hook for them."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from xpgrad.backends import transfers

_READING_METHODS = (
    "__bool__",
    "__int__",
    "__float__",
    "__complex__",
    "__index__",
    "item",
    "asnumpy",
    "tolist",
    "__repr__",
    "__str__",
    "__format__",
)
_UPLOADING_FUNCTIONS = ("asarray", "array")
# Their results' sizes depend on the data, so they wait for it.
_SIZING_FUNCTIONS = ("nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values")


class Hooks:
    """They are in place only while some thread is watching, and act only in such a thread."""

    def __init__(self, dpnp: Any) -> None:
        self._lock, self._watchers = threading.Lock(), 0
        self._originals: list[tuple[Any, str, Any]] = []

        def reads(x: Any, *_: Any) -> tuple[str, int] | None:
            return (transfers.TO_HOST, x.nbytes) if isinstance(x, dpnp.ndarray) else None

        def uploads(x: Any, *_: Any) -> tuple[str, int] | None:
            return (transfers.TO_DEVICE, x.nbytes) if isinstance(x, np.ndarray) and x.ndim else None

        def masks(x: Any, key: Any, *_: Any) -> tuple[str, int] | None:
            parts = key if type(key) is tuple else (key,)
            has_mask = any(isinstance(part, dpnp.ndarray) and part.dtype == bool for part in parts)
            return (transfers.WAIT, 0) if has_mask else None

        self._places: list[tuple[Any, str, Callable[..., Any]]] = [
            *((dpnp.ndarray, name, reads) for name in _READING_METHODS),
            *((dpnp.ndarray, name, masks) for name in ("__getitem__", "__setitem__")),
            (dpnp, "asnumpy", reads),
            *((dpnp, name, uploads) for name in _UPLOADING_FUNCTIONS),
            *((dpnp, name, lambda *_: (transfers.WAIT, 0)) for name in _SIZING_FUNCTIONS),
        ]

    @contextmanager
    def installed(self) -> Iterator[None]:
        with self._lock:
            if not self._watchers:
                for owner, name, transfer_of in self._places:
                    if (original := getattr(owner, name, None)) is not None:
                        self._originals.append((owner, name, original))
                        setattr(owner, name, _reporting(original, transfer_of))
            self._watchers += 1
        try:
            yield
        finally:
            with self._lock:
                self._watchers -= 1
                while not self._watchers and self._originals:
                    setattr(*self._originals.pop())


def _reporting(original: Callable[..., Any], transfer_of: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def reporting(*args: Any, **options: Any) -> Any:
        if not args or (transfer := transfer_of(*args)) is None:
            return original(*args, **options)
        transfers.note("dpnp", *transfer)
        with transfers.noted():
            return original(*args, **options)

    return reporting
