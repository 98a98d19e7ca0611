"""What xpgrad needs from an array library, with defaults written to the array API standard."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, cached_property
from typing import Any, TypeAlias

import numpy as np

from xpgrad.backends import scatter
from xpgrad.backends.memory import MemoryStats
from xpgrad.errors import BackendUnavailableError, UnsupportedError

Array: TypeAlias = Any
DType: TypeAlias = "np.dtype[Any]"


class Backend:
    """An array API namespace on one device.

    `Backend(name, namespace)` is a complete adapter for a conforming library. A subclass overrides
    the methods that its library does better, or differently from the standard.
    """

    # The package that has SciPy's functions for this library's arrays, if one does.
    scipy_package: str | None = None
    # "cuda" or "spirv", if `jit` can generate kernels for it.
    kernel_language: str | None = None

    def __init__(self, name: str, xp: Any, device: Any = None) -> None:
        self.name = name.lower()
        self.xp = xp
        self.device = xp.asarray(0).device if device is None else device
        self._siblings: dict[Hashable, Backend] = {self.device_key(self.device): self}

    def __repr__(self) -> str:
        return f"<xpgrad backend {self}>"

    def __str__(self) -> str:
        return f"{self.name}:{self.device_label(self.device)}"

    def __deepcopy__(self, memo: object) -> Backend:
        return self

    @property
    def version(self) -> str:
        return str(getattr(self.xp, "__version__", "unknown"))

    @cached_property
    def array_type(self) -> type:
        return type(self.xp.asarray(0))

    def scipy(self, module: str) -> Any:
        """This library's counterpart of a SciPy module such as "sparse.linalg", or None."""
        return None if self.scipy_package is None else _optional_module(f"{self.scipy_package}.{module}")

    # Devices

    def devices(self) -> list[Any]:
        return list(self.xp.__array_namespace_info__().devices())

    def device_label(self, device: Any) -> str:
        """The suffix that selects `device`."""
        return str(device).lower()

    def describe_device(self, device: Any) -> str:
        return self.device_label(device)

    def device_key(self, device: Any) -> Hashable:
        return self.device_label(device)

    def find_device(self, suffix: str) -> Any:
        """The device that a lower-case suffix names, or None."""
        for position, device in enumerate(self.devices()):
            if suffix in (self.device_label(device), str(position)):
                return device
        return None

    def with_suffix(self, suffix: str) -> Backend:
        device = self.find_device(suffix)
        if device is None:
            known = ", ".join(f"'{self.name}:{self.device_label(d)}'" for d in self.devices())
            raise BackendUnavailableError(
                f"Backend '{self.name}' has no device '{suffix}'. Use one of {known}."
            )
        return self.on(device)

    def on(self, device: Any) -> Backend:
        """This library on another device. Each device has one object, so `is` compares them."""
        key = self.device_key(device)
        found = self._siblings.get(key)
        if found is None:
            found = object.__new__(type(self))
            vars(found).update(vars(self), device=device)
            vars(found).pop("dtypes", None)
            found = self._siblings.setdefault(key, found)
        return found

    def of(self, array: Array) -> Backend:
        return self.on(array.device)

    def run(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """Call `function` with this device current."""
        return function(*args, **options)

    def synchronize(self) -> None:
        """Wait for the work queued on this device."""

    def reporting_transfers(self, *, forbidden: bool) -> AbstractContextManager[None]:
        """A block in which the transfers that the library makes by itself are noted, or refused."""
        return nullcontext()

    # Memory

    def memory_stats(self) -> MemoryStats:
        """What the library knows of this device's memory."""
        return MemoryStats()

    def release_memory(self) -> None:
        """Give back what the library keeps for reuse on this device."""

    def is_out_of_memory(self, error: Exception) -> bool:
        return isinstance(error, MemoryError)

    # Dtypes. Inside xpgrad every dtype is NumPy's.

    @cached_property
    def dtypes(self) -> dict[DType, Any]:
        """The library's own dtype for each one that this device supports."""
        supported = self.xp.__array_namespace_info__().dtypes(device=self.device)
        return {np.dtype(name): native for name, native in supported.items()}

    def native_dtype(self, dtype: DType) -> Any:
        try:
            return self.dtypes[dtype]
        except KeyError:
            known = ", ".join(map(str, self.dtypes))
            raise UnsupportedError(f"Backend '{self}' has no {dtype}. Convert to one of: {known}.") from None

    def numpy_dtype(self, native: Any) -> DType | None:
        """NumPy's name for one of the library's dtypes, or None if it is not one."""
        for dtype, own in self.dtypes.items():
            if type(own) is type(native) and own == native:
                return dtype
        return None

    def default_dtype(self, kind: str) -> DType:
        """The widest dtype of a NumPy kind ('f', 'c', 'i' or 'b') that this device has."""
        wide, narrow = _DEFAULTS[kind]
        return wide if wide in self.dtypes else narrow

    # Data

    def from_numpy(self, array: Any) -> Array:
        """A copy of a NumPy array or scalar on this device."""
        return self.xp.asarray(
            np.array(array, order="C"), dtype=self.native_dtype(array.dtype), device=self.device
        )

    def to_numpy(self, array: Array) -> np.ndarray[Any, Any]:
        """A copy on the host."""
        return np.array(np.from_dlpack(array, device="cpu"))

    def copy(self, array: Array) -> Array:
        return self.xp.asarray(array, copy=True)

    def read_only(self, array: Array) -> Array:
        """The same elements, with no way to change `array`: a locked view, else a copy."""
        return self.copy(array)

    def function(self, name: str) -> Callable[..., Array]:
        """One of the standard's functions, corrected where the library's differs from NumPy's."""
        return getattr(self.xp, name)  # type: ignore[no-any-return]

    def where(self, condition: Array, x: Array, y: Array) -> Array:
        return self.xp.where(condition, x, y)

    def matmul(self, x: Array, y: Array) -> Array:
        return self.xp.matmul(x, y)

    def may_overlap(self, a: Array, b: Array) -> bool:
        """False only if a write to `a` certainly leaves `b` alone."""
        return True

    def is_contiguous(self, array: Array) -> bool:
        """True only if `array` is certainly laid out in C order."""
        return False

    def is_writable(self, array: Array) -> bool:
        return True

    def scatter_add(self, target: Array, ids: Array, values: Array) -> None:
        """Add `values[k]` to `target[ids[k]]` in place. `ids` is 1-d, in range, and may repeat."""
        scatter.add(self.xp, target, ids, values)

    def replace_rows(self, target: Array, ids: Array, rows: Array) -> None:
        """`target[ids] = rows`, where `ids` is 1-d, in range, and does not repeat."""
        if 0 not in rows.shape:
            xp, writers = self.xp, self.last_writer(ids, target.shape[0])
            written = xp.reshape(writers >= 0, (-1,) + (1,) * (rows.ndim - 1))
            target[...] = self.where(written, xp.take(rows, xp.maximum(writers, 0), axis=0), target)

    def last_writer(self, ids: Array, size: int) -> Array:
        """For each of `size` positions, the last `k` with `ids[k]` equal to it, or -1."""
        return scatter.last_writer(self.xp, ids, size)


@cache
def _optional_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


_DEFAULTS: dict[str, tuple[DType, DType]] = {
    "f": (np.dtype("float64"), np.dtype("float32")),
    "c": (np.dtype("complex128"), np.dtype("complex64")),
    "i": (np.dtype("int64"), np.dtype("int32")),
    "b": (np.dtype("bool"), np.dtype("bool")),
}
