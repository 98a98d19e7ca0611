"""Handles: the mutable arrays that users' code sees inside a transform."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xpgrad.advice import FOR_ARRAYS, Absent
from xpgrad.backends import transfers
from xpgrad.backends.base import DType
from xpgrad.backends.deferral import TakesOperators
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.values import Shape, Tracer, Value, concrete, dtype_of, placement, spec_of, tick
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError, XpgradError


class ArrayLike(TakesOperators):
    """What handles and cells share. `xp.methods` adds the operators and the methods that call `xp`."""

    __slots__ = ()
    __array_priority__ = 1000.0
    __getitem__: Callable[..., Any]
    round: Callable[[], Any]

    def _read(self) -> Value:
        raise NotImplementedError

    def _described(self) -> Value:
        """A value with the right shape, dtype and backend."""
        return self._read()

    @property
    def shape(self) -> Shape:
        return tuple(self._described().shape)

    @property
    def dtype(self) -> DType:
        return dtype_of(self._described())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def device(self) -> Any:
        return (placement(self._described()) or NUMPY).device

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("A 0-d array has no length and cannot be iterated over.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def _scalar(self, kind: type) -> Any:
        value = self._read()
        if self.size != 1:
            raise ShapeError(
                f"Only one element can become a Python {kind.__name__}; the shape is {self.shape}."
            )
        if kind in (int, float) and self.dtype.kind == "c":
            raise ArgumentTypeError(f"A complex number cannot become a Python {kind.__name__}. Use xp.real.")
        return kind(concrete(ops.reshaped(value, ()), kind))

    def __bool__(self) -> bool:
        return self._scalar(bool)  # type: ignore[no-any-return]

    def __int__(self) -> int:
        return self._scalar(int)  # type: ignore[no-any-return]

    def __float__(self) -> float:
        return self._scalar(float)  # type: ignore[no-any-return]

    def __complex__(self) -> complex:
        return self._scalar(complex)  # type: ignore[no-any-return]

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise ArgumentTypeError(f"Only an integer scalar is an index, not {spec_of(self._described())}.")
        return int(self)

    def item(self, *position: Any) -> Any:
        if not position:
            return self._scalar(_python_type(self.dtype))
        key = position[0] if len(position) == 1 else position
        return self[
            key if isinstance(key, tuple) else np.unravel_index(range(self.size)[key], self.shape)
        ].item()

    def __round__(self, digits: int | None = None) -> Any:
        return int(self.round()) if digits is None else round(float(self), digits)

    def tolist(self) -> Any:
        value = concrete(self._read(), np.ndarray)
        return (placement(value) or NUMPY).to_numpy(value).tolist()

    def _as_plain_operand(self) -> Value:
        value = concrete(self._read(), np.ndarray)
        return (placement(value) or NUMPY).read_only(value)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(self._as_plain_operand(), dtype=dtype, copy=copy)

    def __dlpack__(
        self,
        /,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: bool | None = None,
    ) -> Any:
        value = self._as_plain_operand()
        if copy is None and (max_version is None or max_version[0] < 1):
            copy = True  # Before 1.0, DLPack cannot mark memory as read-only.
        return value.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)

    def __dlpack_device__(self) -> Any:
        return self._as_plain_operand().__dlpack_device__()

    def to_device(self, device: Any, /, *, stream: Any = None) -> Any:
        if device != self.device:
            raise ArgumentValueError("Move data between devices with xg.to, outside transforms.")
        return self

    def _shown(self) -> Any:
        """The numbers on the host where they exist, else their description. Never raises or guards."""
        try:
            value = described = self._read()
        except XpgradError:
            return f"<unreadable {spec_of(self._described())}>"
        while isinstance(value, Tracer) and value.trace.differentiates:
            value = value.primal
        if isinstance(value, Tracer):
            return f"<{spec_of(described)} in {value.trace.label}>"
        with transfers.explicit():
            return (placement(value) or NUMPY).to_numpy(value)

    def __str__(self) -> str:
        return str(self._shown())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self}, dtype={self.dtype})"

    def __format__(self, specification: str) -> str:
        shown = self._shown()
        return shown if isinstance(shown, str) else format(shown, specification)


class Link:
    """How a handle relates to others. `aliasing` has the kinds."""

    __slots__ = ()

    def read(self, handle: Handle) -> Value:
        raise NotImplementedError

    def described(self) -> Value:
        raise NotImplementedError


class Weak(Link):
    """A Python scalar whose value is not known yet. It takes the dtype of the array that it meets."""

    __slots__ = ("value",)

    def __init__(self, value: Value) -> None:
        self.value = value

    def read(self, handle: Handle) -> Value:
        return self.value

    def described(self) -> Value:
        return self.value


class Handle(ArrayLike):
    """A box around a value. A write never changes a value that was read, so never what a rule kept.

    `_value` is None where `_link` must be asked instead. A 0-d handle with no link is a scalar, as
    the result of a NumPy reduction is: `+=` rebinds it rather than writing to it.
    """

    __slots__ = ("__weakref__", "_born", "_link", "_value")

    def __init__(self, value: Value, link: Link | None = None) -> None:
        self._value = value
        self._link = link
        self._born = tick()

    def _read(self) -> Value:
        return self._link.read(self) if self._value is None else self._value  # type: ignore[union-attr]

    def _described(self) -> Value:
        return self._link.described() if self._value is None else self._value  # type: ignore[union-attr]

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # So that `isinstance(rate, float)` takes the same path once `jit` has made `rate` an input.
        return _python_type(self.dtype) if type(self._link) is Weak else Handle

    def _shown(self) -> Any:
        # Text made from a number may decide what the function does, so under `jit` it needs a guard.
        value = self._described()
        if type(self._link) is Weak and (not isinstance(value, Tracer) or value.trace.outermost):
            return self.item()
        return super()._shown()

    def __hash__(self) -> int:
        if type(self._link) is not Weak and (self._link is not None or self.shape):
            raise ArgumentTypeError("An array cannot be a key or a member of a set.")
        return hash(self.item())

    def is_integer(self) -> bool:
        return float(self).is_integer()


def _python_type(dtype: DType) -> type:
    return {"b": bool, "f": float, "c": complex}.get(dtype.kind, int)


def weak(value: Value) -> Handle:
    return Handle(None, Weak(value))


def is_weak(x: object) -> bool:
    return type(x) is Handle and type(x._link) is Weak


for _name, _advice in FOR_ARRAYS.items():
    setattr(ArrayLike, _name, _absent := Absent(_advice))
    _absent.message = f"An array has no {_name!r}. {_advice}"
