"""Dtypes and inspection. Inside xpgrad every dtype is NumPy's; any backend's is accepted."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.backends import registry
from xpgrad.backends.base import Backend, DType
from xpgrad.backends.selection import resolve
from xpgrad.core.frames import ambient_backend, current_frame
from xpgrad.core.handle import is_weak
from xpgrad.core.operands import as_dtype
from xpgrad.core.values import PYTHON_SCALARS
from xpgrad.errors import ArgumentValueError


def _dtype_in(x: Any) -> DType:
    return as_dtype(x.dtype if hasattr(x, "shape") and not isinstance(x, (type, np.dtype)) else x)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that NumPy's promotion gives these arrays, dtypes and Python numbers."""

    def operand(x: Any) -> Any:
        if is_weak(x):
            return x.dtype.type(0).item()
        return x if type(x) in PYTHON_SCALARS else _dtype_in(x)

    return np.result_type(*map(operand, arrays_and_dtypes))


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion may turn `from_`, a dtype or an array, into the dtype `to`."""
    return np.can_cast(_dtype_in(from_), as_dtype(to))


class FloatInfo:
    """NumPy's `finfo`, with Python floats as the standard asks."""

    def __init__(self, dtype: DType) -> None:
        self._dtype = dtype

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(np.finfo(self._dtype), name)
        return float(found) if isinstance(found, np.floating) else found

    def __repr__(self) -> str:
        return repr(np.finfo(self._dtype))


def _of_kind(type: Any, kinds: str, name: str, other: str) -> DType:
    dtype = _dtype_in(type)
    if dtype.kind not in kinds:
        raise ArgumentValueError(f"{name} does not describe {dtype}; {other}.")
    return dtype


def finfo(type: Any, /) -> Any:
    """The limits of a floating dtype, or of an array's."""
    return FloatInfo(_of_kind(type, "fc", "finfo", "iinfo is for integers"))


def iinfo(type: Any, /) -> Any:
    """The limits of an integer dtype, or of an array's."""
    return np.iinfo(_of_kind(type, "iu", "iinfo", "finfo is for floats"))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is of `kind`: a dtype, a name such as "real floating", or a tuple of them."""
    kinds = kind if isinstance(kind, tuple) else (kind,)
    return np.isdtype(as_dtype(dtype), tuple(k if isinstance(k, str) else as_dtype(k) for k in kinds))


def backend_for(device: Any, default: Backend | None = None) -> Backend:
    """The backend that a `device=` argument stands for."""
    backend = default or ambient_backend()
    if device is None:
        return backend
    if isinstance(device, Backend):
        return device
    for library in (backend, *registry.loaded()):
        if type(device) is type(library.device) and (not isinstance(device, str) or device == library.device):
            return library.on(device)
    if isinstance(device, str):
        return resolve(device)
    raise ArgumentValueError(f"{device!r} is not a device of any backend. Pass an array's .device.")


class NamespaceInfo:
    def capabilities(self) -> dict[str, Any]:
        frame = current_frame()
        shapes_are_free = frame is None or not frame.static_shapes
        return {
            "boolean indexing": shapes_are_free,
            "data-dependent shapes": shapes_are_free,
            "max dimensions": 32,
        }

    def default_device(self) -> Any:
        return ambient_backend().device

    def devices(self) -> tuple[Any, ...]:
        return tuple(ambient_backend().devices())

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        kinds = {"real floating": "f", "complex floating": "c", "integral": "i", "indexing": "i"}
        return {name: backend_for(device).default_dtype(kind) for name, kind in kinds.items()}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        standard = [dtype for dtype in backend_for(device).dtypes if dtype != np.float16]
        return {dtype.name: dtype for dtype in standard if kind is None or isdtype(dtype, kind)}
