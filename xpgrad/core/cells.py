"""State that transforms find by identity: cells, and the objects that hold them."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.aliasing import Origin
from xpgrad.core.frames import current_frame
from xpgrad.core.handle import ArrayLike, Handle, is_weak
from xpgrad.core.operands import array_value, cast, promote, unbox, unshared
from xpgrad.core.values import (
    HOST_SCALARS,
    PYTHON_SCALARS,
    Value,
    check_alive,
    concrete,
    is_inexact,
    placement,
    tick,
)


def without_derivative(value: Value) -> Value:
    if not is_inexact(value):
        return value
    value, frame = ops.stop_gradient(value), current_frame()
    return value if frame is None or frame.rerun is None else frame.rerun.hold(value)


class Cell(ArrayLike):
    """A replaceable array. Inside a transform its writes are held back until the call succeeds."""

    __slots__ = ("__weakref__", "_born", "_reads", "_stored")
    __hash__ = object.__hash__

    def __init__(self, value: Any) -> None:
        self._start(unshared(array_value(value)))

    def _start(self, value: Value) -> None:
        self._born, self._reads = tick(), 0
        self._stored = self._storable(value)
        if current_frame() is not None:
            self._write(value)

    @classmethod
    def _beside(cls, owner: Cell, value: Value) -> Self:
        """A cell with the plain `value`, as if it had been made along with `owner`."""
        cell = object.__new__(cls)
        cell._born, cell._reads, cell._stored = owner._born, 0, value
        return cell

    def _storable(self, value: Value) -> Value:
        return np.asarray(value) if type(value) in HOST_SCALARS else value

    def _read(self) -> Value:
        frame = current_frame()
        return check_alive(self._stored if frame is None else frame.read(self))

    def _write(self, value: Value) -> None:
        """Take `value`, which nothing else may change."""
        frame = current_frame()
        if frame is None:
            self._stored = self._storable(check_alive(value))
        else:
            frame.write(self, without_derivative(value))

    def _check_replacement(self, value: Value) -> None:
        """Raise if `value` cannot be this cell's."""

    @property
    def trainable(self) -> bool:
        return False

    @property
    def value(self) -> Any:
        """The current array. Neither xpgrad nor a later write to the cell changes it."""
        self._reads += 1
        if current_frame() is None:
            # Users may write to the array, as in `cell.value -= step`, so it must be theirs alone.
            if not self._is_unshared():
                self._stored = (placement(self._read()) or NUMPY).copy(self._stored)
            return self._stored
        reads = self._reads

        def write_through(value: Value) -> None:
            if self._reads == reads:
                self._write(value)

        return Handle(self._read(), Origin(contiguous=True, on_write=write_through))

    @value.setter
    def value(self, new: Any) -> None:
        if type(new) in PYTHON_SCALARS or is_weak(new):
            old = self._read()
            dtype = promote(Handle(old), new)[1]
            value = ops.spread(cast(new, dtype), tuple(old.shape), placement(old))
        else:
            value = unshared(unbox(new))
        self._check_replacement(value)
        self._reads += 1
        self._write(value)

    def _is_unshared(self) -> bool:
        if type(self._stored) is not np.ndarray or self._stored.base is not None:
            return False
        return sys.getrefcount(self._stored) <= _SOLE_OWNER_COUNT

    def _moved(self, backend: Backend | None) -> Self:
        """A copy on `backend`; with None, where it is."""
        copy = object.__new__(type(self))
        for kind in type(self).__mro__:
            for name in {*getattr(kind, "__slots__", ())} - {"__weakref__"}:
                setattr(copy, name, getattr(self, name))
        if hasattr(self, "__dict__"):
            vars(copy).update(vars(self))
        copy._start(self._transferred(backend))
        return copy

    def _transferred(self, backend: Backend | None) -> Value:
        return transfer(self._read(), backend)

    def __deepcopy__(self, memo: object) -> Self:
        return self._moved(None)

    def __setstate__(self, state: tuple[dict[str, Any] | None, dict[str, Any]]) -> None:
        for name, value in {**(state[0] or {}), **state[1], "_born": 0}.items():
            setattr(self, name, value)


class HostCell(Cell):
    """A scalar that stays on the host whatever the backend: a counter, a key or a learning rate."""

    __slots__ = ()

    def __init__(self, value: Value) -> None:
        self._start(value)

    def _storable(self, value: Value) -> Value:
        return value[()] if type(value) is np.ndarray else value

    def _transferred(self, backend: Backend | None) -> Value:
        return self._read()


def _count_for_sole_owner() -> int:
    probe = object.__new__(Cell)
    probe._stored = np.empty(0)
    return sys.getrefcount(probe._stored)


_SOLE_OWNER_COUNT = _count_for_sole_owner()


def transfer(value: Value, backend: Backend | None) -> Value:
    """A copy of `value` on `backend`; with None, where it is."""
    source = placement(value) or NUMPY
    if backend is None or backend is source:
        return unshared(value)
    return backend.from_numpy(source.to_numpy(concrete(value, np.ndarray)))


class Stateful:
    """An object whose attributes hold cells, directly or in containers: a module, optimiser or generator."""

    def _note_use(self) -> None:
        """Tell a running `jit` that the result depends on this object's plain attributes."""
        if (frame := current_frame()) is not None:
            frame.watch(self, "")


def children(node: object) -> Iterator[tuple[object, object]]:
    """The keyed parts of anything that can hold cells."""
    if isinstance(node, (Stateful, SimpleNamespace)):
        yield from vars(node).items()
    elif isinstance(node, dict):
        yield from node.items()
    elif isinstance(node, (list, tuple)):
        yield from enumerate(node)
    elif dataclasses.is_dataclass(node) and not isinstance(node, type):
        yield from ((field.name, getattr(node, field.name)) for field in dataclasses.fields(node))


def walk(node: object, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, object]]:
    """Every cell and stateful object in `node`, once, under the first dotted path that reaches it."""
    seen = set() if seen is None else seen
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, (Cell, Stateful)):
        yield path, node
    for key, child in children(node):
        if type(child) not in PYTHON_SCALARS and type(child) is not str:
            yield from walk(child, f"{path}.{key}" if path else str(key), seen)


def backend_of_state(node: object) -> Backend | None:
    """The backend of the first cell in `node` that has one."""
    for _, found in walk(node):
        if isinstance(found, Cell) and (backend := placement(found._stored)) is not None:
            return backend
    return None
