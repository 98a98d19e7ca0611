"""What adapters for accelerator runtimes share."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.backends import transfers
from xpgrad.backends.base import Array, Backend
from xpgrad.errors import BackendUnavailableError


class DeviceBackend(Backend):
    """A library with NumPy's dtypes and flags, on a runtime that does not survive `fork`."""

    def __init__(self, name: str, xp: Any, device: Any) -> None:
        super().__init__(name, xp, device)
        self._process = os.getpid()
        transfers.libraries.append(self)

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

    def upload(self, array: np.ndarray[Any, Any]) -> Array:
        raise NotImplementedError

    def download(self, array: Array) -> np.ndarray[Any, Any]:
        raise NotImplementedError

    def from_numpy(self, array: Any) -> Array:
        if not array.shape:  # A number travels with the launch that writes it.
            return self.run(
                self.xp.full, (), array.item(), dtype=self.native_dtype(array.dtype), device=self.device
            )
        transfers.note(self, transfers.TO_DEVICE, array.nbytes)
        with transfers.noted():
            return self.run(self.upload, array)

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        transfers.note(self, transfers.TO_HOST, array.nbytes)
        with transfers.noted():
            found: np.ndarray[Any, Any] = self.run(self.download, array)
        return found

    def is_contiguous(self, array: Array) -> bool:
        return bool(array.flags.c_contiguous)

    def replace_rows(self, target: Array, ids: Array, rows: Array) -> None:
        if 0 not in rows.shape:
            target[ids] = rows
