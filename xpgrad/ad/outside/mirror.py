"""A library's arrays as a backend on which any primitive's `impl` can run, and be differentiated.

An `impl` expects NumPy's dtypes, indexing and promotion, and writes in place. A library that follows
derivatives has few of these, so a `Mirrored` array provides them with the standard's pure functions. What
has no derivative stays in NumPy, so the library need not have every dtype, nor any function on integers.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from xpgrad.backends import registry
from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY

_ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "bitwise_left_shift",
    "rshift": "bitwise_right_shift",
}
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
# Their last two operands are given one dtype, by NumPy's rules.
_PROMOTING = {*_ARITHMETIC.values(), "atan2", "copysign", "hypot", "logaddexp", "maximum", "minimum", "where"}
# Their results have no derivative, whatever they are given.
_CONSTANT = {
    *_COMPARISONS.values(),
    *("all", "any", "argmax", "argmin", "argsort", "count_nonzero", "nonzero", "searchsorted"),
    *("isfinite", "isinf", "isnan", "signbit", "ceil", "floor", "floor_divide", "round", "trunc"),
    *("empty_like", "full_like", "ones_like", "zeros_like", "can_cast", "result_type"),
}
# In NumPy these may give a view, and a write to it would reach its base.
_VIEWS = {
    *("broadcast_to", "diagonal", "expand_dims", "flip", "imag", "matrix_transpose", "moveaxis"),
    *("permute_dims", "real", "reshape", "squeeze"),
}
_NUMBERS = bool, int, float, complex, np.generic


class Mirrored:
    """A box around a library's array, or around NumPy's if the value has no derivative."""

    __slots__ = ("backend", "is_view", "part_of", "raw")
    __array_ufunc__ = None

    def __init__(self, raw: Any, backend: Mirror, *, is_view: bool = False) -> None:
        self.raw, self.backend, self.is_view = raw, backend, is_view
        self.part_of: tuple[Mirrored, Any] | None = None

    @property
    def varies(self) -> bool:
        return not isinstance(self.raw, np.ndarray)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.raw.shape)

    @property
    def dtype(self) -> DType:
        return self.backend.names[self.raw.dtype] if self.varies else self.raw.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> Any:
        return self.backend.device

    @property
    def mT(self) -> Any:
        return self.backend.xp.matrix_transpose(self)

    T = mT

    def values(self) -> np.ndarray[Any, Any]:
        """The numbers, without their derivative."""
        return self.backend.library.to_numpy(self.raw) if self.varies else self.raw

    def native(self) -> Any:
        return self.raw if self.varies else self.backend.library.from_numpy(self.raw)

    def __array__(self, *_: Any, **__: Any) -> np.ndarray[Any, Any]:
        if self.varies:
            raise TypeError("it takes its operand to the host, which would lose the derivative")
        return np.array(self.raw)

    def __float__(self) -> float:
        return float(self.__array__())

    def __bool__(self) -> bool:
        return bool(self.values())

    def __int__(self) -> int:
        return int(self.values())

    def __index__(self) -> int:
        return self.__array__().__index__()

    def __getitem__(self, key: Any) -> Mirrored:
        xp, entries = self.backend.xp, _entries(key)
        is_basic = not any(isinstance(entry, (np.ndarray, list)) for entry in entries)
        if not self.varies:
            raw = np.asarray(self.raw[entries])
        elif is_basic and all(
            entry.step is None or entry.step > 0 for entry in entries if type(entry) is slice
        ):
            raw = self.raw[entries]
        else:
            raw = _gathered(xp, self, np.arange(self.size).reshape(self.shape)[entries]).raw
        part = Mirrored(raw, self.backend)
        part.part_of = (self, key) if is_basic else None
        return part

    def __setitem__(self, key: Any, new: Any) -> None:
        xp, entries = self.backend.xp, _entries(key)
        if type(new) is Mirrored and new.part_of and new.part_of[0] is self and new.part_of[1] is key:
            return  # The end of `x[key] += y`, which has been written through already.
        new = xp.asarray(new, dtype=self.dtype)
        if not self.varies and not new.varies:
            raw = np.array(self.raw)
            raw[entries] = new.raw
            return self._become(raw)
        sources = np.full(self.shape, -1)
        sources[entries] = np.arange(new.size).reshape(new.shape)
        if (sources >= 0).any():
            self._become(xp.where(sources >= 0, _gathered(xp, new, np.maximum(sources, 0)), self).raw)

    def _become(self, raw: Any) -> None:
        if self.is_view:
            raise TypeError("it writes to an array that may be a view of another")
        if self.part_of is not None:
            self.part_of[0][self.part_of[1]] = Mirrored(raw, self.backend)
        self.raw = raw


def _entries(key: Any) -> tuple[Any, ...]:
    entries = key if isinstance(key, tuple) else (key,)
    return tuple(entry.raw if type(entry) is Mirrored else entry for entry in entries)


def _gathered(xp: Any, x: Mirrored, positions: Any) -> Any:
    if not positions.size:
        return xp.zeros(positions.shape, dtype=x.dtype)
    return xp.reshape(xp.take(xp.reshape(x, (x.size,)), positions.reshape(-1), axis=0), positions.shape)


def _operators(name: str) -> list[Callable[..., Any]]:
    def direct(x: Mirrored, *others: Any) -> Any:
        return getattr(x.backend.xp, name)(x, *others)

    def reflected(x: Mirrored, y: Any) -> Any:
        return getattr(x.backend.xp, name)(y, x)

    def in_place(x: Mirrored, y: Any) -> Mirrored:
        x._become(x.backend.xp.astype(direct(x, y), x.dtype).raw)
        return x

    return [direct, reflected, in_place]


for _symbol, _name in {
    **_ARITHMETIC,
    **_COMPARISONS,
    "neg": "negative",
    "abs": "abs",
    "invert": "invert",
}.items():
    for _prefix, _method in zip(("", "r", "i") if _symbol in _ARITHMETIC else ("",), _operators(_name)):
        setattr(Mirrored, f"__{_prefix}{_symbol}__", _method)


def _mapped(function: Callable[[Any], Any], item: Any) -> Any:
    if not isinstance(item, (tuple, list)):
        return function(item)
    parts = [_mapped(function, part) for part in item]
    return type(item)(*parts) if hasattr(item, "_fields") else tuple(parts)


def _varies(item: Any) -> bool:
    if isinstance(item, (tuple, list)):
        return any(map(_varies, item))
    return type(item) is Mirrored and item.varies


def _on_host(item: Any) -> Any:
    return item.values() if type(item) is Mirrored else item


class _Namespace:
    """The library's functions on `Mirrored` arrays. Where nothing varies they are any `host`'s."""

    def __init__(self, backend: Mirror, native: Any, host: Any) -> None:
        self._backend, self._native, self._host = backend, native, host

    def __getattr__(self, name: str) -> Any:
        model = getattr(self._native if self._host is None else self._host, name)
        if isinstance(model, ModuleType):
            found: Any = _Namespace(self._backend, getattr(self._native, name), model)
        elif isinstance(model, type) and issubclass(model, np.generic):
            found = np.dtype(model)
        else:
            found = partial(self._call, name) if callable(model) else model
        vars(self)[name] = found
        return found

    def _call(self, name: str, /, *args: Any, **options: Any) -> Any:
        backend = self._backend
        options.pop("device", None)
        if name in ("asarray", "astype") and type(args[0]) is Mirrored:
            return backend.converted(args[0], args[1] if len(args) > 1 else options.get("dtype"))
        if self._host is not None and (name in _CONSTANT or not _varies([args, *options.values()])):
            function, take = getattr(self._host, name), _on_host
        else:
            function, take = getattr(self._native, name), backend.native
            # A library differentiates a whole power without the logarithm, and so at 0 too.
            if name in _PROMOTING and not (name == "pow" and type(args[1]) is int):
                args = (*args[:-2], *backend.promoted(*args[-2:]))
        found = function(*_mapped(take, args), **{key: _mapped(take, own) for key, own in options.items()})
        return _mapped(partial(backend.boxed, is_view=name in _VIEWS), found)


class Mirror(Backend):
    """The backend of `Mirrored` arrays over `library`. Nobody can select it."""

    def __init__(self, library: Backend) -> None:
        self.library = library
        super().__init__(f"engine:{library.name}", _Namespace(self, library.xp, np), "cpu")
        self.dtypes = NUMPY.dtypes
        self.names = {native: dtype for dtype, native in library.dtypes.items()}
        registry.claim(Mirrored, self)

    def __str__(self) -> str:
        return self.library.name

    def of(self, array: Mirrored) -> Backend:
        return array.backend

    def scipy(self, module: str) -> Any:
        found = self.library.scipy(module)
        return None if found is None else _Namespace(self, found, None)

    def from_numpy(self, array: Any) -> Mirrored:
        return Mirrored(np.asarray(array), self)

    def to_numpy(self, array: Mirrored) -> np.ndarray[Any, Any]:
        return array.__array__()

    def copy(self, array: Mirrored) -> Mirrored:
        return Mirrored(array.raw, self)

    def is_contiguous(self, array: Mirrored) -> bool:
        return True

    def converted(self, x: Mirrored, dtype: Any) -> Mirrored:
        if dtype is None or x.dtype == dtype:
            return self.copy(x)
        if not x.varies or np.dtype(dtype).kind not in "fc":
            return self.from_numpy(x.values().astype(dtype))
        return Mirrored(self.library.xp.astype(x.raw, self.library.native_dtype(np.dtype(dtype))), self)

    def promoted(self, *operands: Any) -> list[Mirrored]:
        dtype = np.result_type(*(x if isinstance(x, _NUMBERS) else x.dtype for x in operands))
        return [self.xp.asarray(x, dtype=dtype) for x in operands]

    def native(self, item: Any) -> Any:
        """An argument as the library takes it."""
        if type(item) is Mirrored:
            return item.native()
        if isinstance(item, np.ndarray):
            return self.library.from_numpy(item)
        if isinstance(item, np.generic):
            return item.item()
        return self.library.native_dtype(item) if isinstance(item, np.dtype) else item

    def boxed(self, item: Any, *, is_view: bool = False) -> Any:
        """A result of NumPy or of the library."""
        if isinstance(item, (np.ndarray, np.generic)):
            return Mirrored(np.asarray(item), self, is_view=is_view)
        if isinstance(item, np.dtype) or not hasattr(item, "shape"):
            return item
        found = Mirrored(item, self, is_view=is_view)
        return found if found.dtype.kind in "fc" else self.from_numpy(found.values())
