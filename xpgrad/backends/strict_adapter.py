"""array-api-strict: the standard and nothing more, with pretend devices."""

from __future__ import annotations

from typing import Any

import array_api_strict
import numpy as np

from xpgrad.backends.base import Array, Backend
from xpgrad.backends.deferral import defer_operators
from xpgrad.backends.numpy_adapter import NUMPY


class StrictBackend(Backend):
    def device_label(self, device: Any) -> str:
        return repr(device).split("'")[1].lower().removesuffix("_device")

    def device_key(self, device: Any) -> Any:
        return device

    def _memory(self, array: Array) -> np.ndarray[Any, Any]:
        # DLPack exposes the host memory behind every pretend device.
        return np.from_dlpack(array)

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        return np.array(self._memory(array), order="C")

    def read_only(self, array: Array) -> Array:
        return self.xp.asarray(NUMPY.read_only(self._memory(array)), device=self.device)

    def is_writable(self, array: Array) -> bool:
        return self._memory(array).flags.writeable

    def may_overlap(self, a: Array, b: Array) -> bool:
        return bool(np.may_share_memory(self._memory(a), self._memory(b)))

    def is_contiguous(self, array: Array) -> bool:
        return self._memory(array).flags.c_contiguous


def load() -> Backend:
    backend = StrictBackend("strict", array_api_strict)
    defer_operators(backend.array_type)
    return backend
