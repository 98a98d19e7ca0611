"""What adapters for accelerator runtimes share."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from xpgrad.backends.base import Array, Backend
from xpgrad.errors import BackendUnavailableError


class DeviceBackend(Backend):
    """A library with NumPy's dtypes and flags, on a runtime that does not survive `fork`."""

    def __init__(self, name: str, xp: Any, device: Any) -> None:
        super().__init__(name, xp, device)
        self._process = os.getpid()

    def _refuse_forked_child(self) -> None:
        if os.getpid() != self._process:
            raise BackendUnavailableError(
                f"Backend '{self.name}' was started before this process was forked, and cannot run in it. "
                "Use multiprocessing's 'spawn' start method."
            )

    def run(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        self._refuse_forked_child()
        return function(*args, **options)

    def on(self, device: Any) -> Backend:
        self._refuse_forked_child()
        return super().on(device)

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous)

    def replace_rows(self, target: Array, ids: Array, rows: Array) -> None:
        if 0 not in rows.shape:
            target[ids] = rows
