"""CuPy, on CUDA or ROCm, through array-api-compat."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any

import cupy
import cupyx
import numpy as np

from xpgrad.backends import transfers
from xpgrad.backends.base import Array, Backend, DType
from xpgrad.backends.device import DeviceBackend
from xpgrad.backends.memory import MemoryStats
from xpgrad.errors import raised_at

# What `add.at` takes on both CUDA and ROCm.
_ATOMIC = {np.dtype(name) for name in ("int32", "uint32", "uint64", "float32", "float64")}
# The most that has been seen live on each device.
_peaks: dict[int, int] = {}


class CuPyBackend(DeviceBackend):
    scipy_package = "cupyx.scipy"
    kernel_language = "cuda"

    @property
    def version(self) -> str:
        return f"{cupy.__version__} ({'ROCm' if cupy.cuda.runtime.is_hip else 'CUDA'})"

    @cached_property
    def array_type(self) -> type:
        return cupy.ndarray  # type: ignore[no-any-return]

    def devices(self) -> list[Any]:
        return [cupy.cuda.Device(number) for number in range(cupy.cuda.runtime.getDeviceCount())]

    def device_label(self, device: Any) -> str:
        return str(device.id)

    def describe_device(self, device: Any) -> str:
        return f"{device.id} ({cupy.cuda.runtime.getDeviceProperties(device.id)['name'].decode()})"

    def run(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        self._refuse_forked_child()
        # A new object each time: a `Device` remembers what to restore, so threads cannot share one.
        # By default CuPy ignores a failed factorisation, and returns whatever cuSOLVER left behind.
        with cupy.cuda.Device(self.device.id), cupyx.errstate(linalg="raise"):
            return function(*args, **options)

    def synchronize(self) -> None:
        with transfers.noted():
            self.run(lambda: cupy.cuda.runtime.deviceSynchronize())

    @cached_property
    def dtypes(self) -> dict[DType, Any]:
        names = [*np.__array_namespace_info__().dtypes(), "float16"]
        return {np.dtype(name): np.dtype(name) for name in names}

    def upload(self, array: np.ndarray[Any, Any]) -> Array:
        return cupy.array(np.asarray(array), order="C")

    def download(self, array: Array) -> np.ndarray[Any, Any]:
        return np.asarray(cupy.asnumpy(array))

    @contextmanager
    def reporting_transfers(self, *, forbidden: bool) -> Iterator[None]:
        """CuPy can refuse to wait for a device, but cannot say when it does."""
        with ExitStack() as stack:
            if hasattr(cupyx, "allow_synchronize"):
                with warnings.catch_warnings(action="ignore", category=UserWarning):
                    stack.enter_context(cupyx.allow_synchronize(not forbidden))
            try:
                yield
            except getattr(cupyx, "DeviceSynchronized", ()) as error:
                raise transfers.refusal(self.name, transfers.WAIT, where=raised_at(error)) from error

    def memory_stats(self) -> MemoryStats:
        pool, number = cupy.get_default_memory_pool(), self.device.id
        live, pooled = self.run(lambda: (pool.used_bytes(), pool.free_bytes()))
        _peaks[number] = max(_peaks.get(number, 0), live)
        return MemoryStats(live=live, pooled=pooled, peak=_peaks[number])

    def release_memory(self) -> None:
        self.run(lambda: cupy.fft.config.get_plan_cache().clear())
        self.run(lambda: cupy.get_default_memory_pool().free_all_blocks())

    def copy(self, array: Array) -> Array:
        return self.run(array.copy, order="C")

    def may_overlap(self, a: Array, b: Array) -> bool:
        return bool(cupy.may_share_memory(a, b))

    def scatter_add(self, target: Array, ids: Array, values: Array) -> None:
        if target.dtype in _ATOMIC:
            cupy.add.at(target, ids, values)
            return
        if target.dtype.kind == "c":
            parts = [(target.real, values.real), (target.imag, values.imag)]
            wide = target.real.dtype
        else:
            parts = [(target, values)]
            # Integers wrap alike at any width, signed or not.
            wide = np.dtype("float32" if target.dtype.kind == "f" else "uint64")
        for part, added in parts:
            total = part.astype(wide, order="C")
            cupy.add.at(total, ids, added.astype(wide))
            part[...] = total.astype(part.dtype)

    def last_writer(self, ids: Array, size: int) -> Array:
        # `maximum.at` takes no int64, so count from 1 in uint64.
        writers = cupy.zeros(size, dtype=cupy.uint64)
        cupy.maximum.at(writers, ids, cupy.arange(1, ids.shape[0] + 1, dtype=cupy.uint64))
        return writers.astype(ids.dtype) - 1


def load() -> Backend:
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise RuntimeError(f"no GPU was found ({error}); install a CUDA or ROCm driver") from error
    if count == 0:
        raise RuntimeError("no GPU was found; install a CUDA or ROCm driver")
    import array_api_compat.cupy

    return CuPyBackend("cupy", array_api_compat.cupy, cupy.cuda.Device())
