"""dpnp: SYCL devices, the CPU among them."""

from __future__ import annotations

import gc
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any

import numpy as np

from xpgrad.backends import opencl_loader
from xpgrad.backends.base import Array, Backend, DType
from xpgrad.backends.deferral import defer_operators
from xpgrad.backends.device import DeviceBackend
from xpgrad.backends.dpnp_transfers import Hooks
from xpgrad.backends.memory import MemoryStats


class DpnpBackend(DeviceBackend):
    """`device` is dpnp's device object. It holds a queue, and arrays on two queues do not mix."""

    scipy_package = "dpnp.scipy"
    kernel_language = "spirv"

    def __init__(self, dpnp: Any, dpctl: Any) -> None:
        self._dpctl, self._hooks = dpctl, Hooks(dpnp)
        super().__init__("dpnp", dpnp, dpnp.empty(0).device)

    def _open(self, sycl_device: Any) -> Any:
        return self.xp.empty(0, device=sycl_device).device

    def devices(self) -> list[Any]:
        return [self._open(device) for device in self._dpctl.get_devices()]

    def device_label(self, device: Any) -> str:
        return str(device.sycl_device.filter_string)

    def describe_device(self, device: Any) -> str:
        return f"{self.device_label(device)} ({device.sycl_device.name.strip()})"

    def device_key(self, device: Any) -> Any:
        return device.sycl_queue

    def find_device(self, suffix: str) -> Any:
        try:
            return self._open(self._dpctl.SyclDevice(suffix))
        except (self._dpctl.SyclDeviceCreationError, ValueError):
            return None

    def synchronize(self) -> None:
        self.run(self.device.sycl_queue.wait)

    @cached_property
    def dtypes(self) -> dict[DType, Any]:
        names = list(self.xp.__array_namespace_info__().dtypes(device=self.device))
        if self.device.sycl_device.has_aspect_fp16:
            names.append("float16")
        return {np.dtype(name): np.dtype(name) for name in names}

    def upload(self, array: np.ndarray[Any, Any]) -> Array:
        return Backend.from_numpy(self, array)

    def download(self, array: Array) -> np.ndarray[Any, Any]:
        return np.array(self.xp.asnumpy(array), order="C", copy=None)

    def reporting_transfers(self, *, forbidden: bool) -> AbstractContextManager[None]:
        return self._hooks.installed()

    def memory_stats(self) -> MemoryStats:
        """dpnp counts nothing, so its arrays are found among Python's objects."""
        queue, kind = self.device.sycl_queue, self.xp.ndarray
        arrays = [x.get_array() for x in gc.get_objects() if type(x) is kind and hasattr(x, "_array_obj")]
        blocks = {x.usm_data._pointer: x.usm_data.nbytes for x in arrays if x.sycl_queue == queue}
        return MemoryStats(live=sum(blocks.values()))

    def release_memory(self) -> None:
        self.synchronize()  # Queued work keeps its arrays.

    def is_out_of_memory(self, error: Exception) -> bool:
        # A routine that fails to get scratch memory raises RuntimeError.
        is_scratch = isinstance(error, RuntimeError) and "Unable to allocate" in str(error)
        return is_scratch or isinstance(error, (MemoryError, self._dpctl.memory.USMAllocationError))

    def copy(self, array: Array) -> Array:
        return self.run(self.xp.copy, array, order="C")

    def read_only(self, array: Array) -> Array:
        copy = self.copy(array)
        copy.flags.writable = False
        return copy

    def function(self, name: str) -> Callable[..., Array]:
        own = getattr(self.xp, name)
        return partial(_CORRECTIONS[name], self, own) if name in _CORRECTIONS else own

    def where(self, condition: Array, x: Array, y: Array) -> Array:
        # In its default order, dpnp 0.20 leaves the result unwritten when the operands are reversed views.
        return self.xp.where(condition, x, y, order="C")

    def matmul(self, x: Array, y: Array) -> Array:
        # It takes `x.T @ x` for a special product, which it has only in single and double precision.
        if x.dtype.char not in "fdFD" and self.may_overlap(x, y):
            y = self.copy(y)
        # It hands a broadcast's stride of 0 to MKL, which refuses it.
        return self.xp.matmul(*[self.copy(array) if 0 in array.strides else array for array in (x, y)])

    def may_overlap(self, a: Array, b: Array) -> bool:
        # `usm_data` is the whole allocation, whatever a view's offset.
        first, second = (array.get_array().usm_data for array in (a, b))
        return bool(
            first._pointer < second._pointer + second.nbytes
            and second._pointer < first._pointer + first.nbytes
        )

    def is_writable(self, array: Array) -> bool:
        return bool(array.flags.writable)


def _first_nan(backend: Backend, find: Callable[..., Array], x: Array, **options: Any) -> Array:
    """Among several NaNs, dpnp's argmax and argmin may pick any."""
    if x.dtype.kind != "f":
        return find(x, **options)
    xp, missing = backend.xp, backend.xp.isnan(x)
    first = xp.argmax(xp.astype(missing, xp.uint8), **options)
    return backend.where(xp.any(missing, **options), first, find(x, **options))


def _power(backend: Backend, power: Callable[..., Array], x: Array, y: Array) -> Array:
    """dpnp takes a complex power through the logarithm, which makes 0 ** 0 NaN."""
    result = power(x, y)
    if result.dtype.kind != "c":
        return result
    return backend.where(backend.xp.asarray(y == 0, device=backend.device), 1, result)


_CORRECTIONS: dict[str, Callable[..., Array]] = {
    "argmax": _first_nan,
    "argmin": _first_nan,
    "pow": _power,
}


def _keep_compiled_kernels() -> None:
    """SYCL compiles each of dpnp's kernels on first use, for seconds in all, unless it may cache them."""
    if "SYCL_CACHE_PERSISTENT" not in os.environ:
        os.environ["SYCL_CACHE_PERSISTENT"] = "1"
        if cache := os.environ.get("XPGRAD_CACHE_DIR"):
            os.environ.setdefault("SYCL_CACHE_DIR", os.path.join(cache, "sycl"))


def load() -> Backend:
    opencl_loader.register_from_metadata()
    _keep_compiled_kernels()
    import dpctl
    import dpnp

    if not dpctl.get_devices():
        raise RuntimeError(
            "no SYCL device was found; install a GPU driver, or the CPU runtime with "
            "`pip install intel-opencl-rt`, and import xpgrad before the first dpnp call"
        )
    backend = DpnpBackend(dpnp, dpctl)
    defer_operators(backend.array_type)
    return backend
