"""State that transforms find by identity: cells, and the objects that hold them."""

from __future__ import annotations

import dataclasses
import functools
import opcode
import sys
from collections.abc import Iterator, Mapping
from types import FrameType, MethodType, SimpleNamespace
from typing import Any, Self

import numpy as np

from xpgrad.backends import transfers
from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import resolve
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
from xpgrad.errors import MutationError, TooDeepError

_COPY, _CACHE = opcode.opmap["COPY"], opcode.opmap["CACHE"]


def without_derivative(value: Value) -> Value:
    if not is_inexact(value):
        return value
    value, frame = ops.stop_gradient(value), current_frame()
    return value if frame is None or frame.rerun is None else frame.rerun.hold(value)


class Cell(ArrayLike):
    """A replaceable array. Inside a transform its writes are held back until the call succeeds."""

    __slots__ = ("__weakref__", "_born", "_stored")
    __hash__ = object.__hash__
    # As in PyTorch, a module lists its parameters, then its buffers, then what is inside its other parts.
    _rank = 0

    def __init__(self, value: Any) -> None:
        self._start(unshared(array_value(value)))

    def _start(self, value: Value) -> None:
        self._born = tick()
        self._stored = self._storable(value)
        if current_frame() is not None:
            self._write(value)

    @classmethod
    def _beside(cls, owner: Cell, value: Value) -> Self:
        """A cell with the plain `value`, as if it had been made along with `owner`."""
        cell = object.__new__(cls)
        cell._born, cell._stored = owner._born, value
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
        """The current array, read-only so that it never changes. `cell.value += x` assigns a new one."""
        value, writable = self._read(), is_augmented_assignment(sys._getframe(1))
        if current_frame() is not None:
            return Handle(value, Origin(contiguous=True, on_write=None if writable else refuse_write))
        backend = placement(value) or NUMPY
        return backend.copy(value) if writable else backend.read_only(value)

    @value.setter
    def value(self, new: Any) -> None:
        if type(new) in PYTHON_SCALARS or is_weak(new):
            old = self._read()
            dtype = promote(Handle(old), new)[1]
            value = ops.spread(cast(new, dtype), tuple(old.shape), placement(old))
        else:
            value = unshared(unbox(new))
        self._check_replacement(value)
        self._write(value)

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

    def __getstate__(self) -> tuple[dict[str, Any], str | None]:
        """Not every backend's arrays can be pickled, so they travel as NumPy's, with the backend's name."""
        parts: Any = super().__getstate__()
        attributes, backend = {**(parts[0] or {}), **parts[1]}, placement(self._stored)
        if backend is None or backend is NUMPY:
            return attributes, None
        return attributes | {"_stored": backend.to_numpy(self._stored)}, str(backend)

    def __setstate__(self, state: tuple[dict[str, Any], str | None]) -> None:
        for name, value in {**state[0], "_born": 0}.items():
            setattr(self, name, value)
        if state[1] is not None:
            self._stored = resolve(state[1]).from_numpy(self._stored)


class HostCell(Cell):
    """A scalar that stays on the host whatever the backend: a counter, a key or a learning rate."""

    __slots__ = ()

    def __init__(self, value: Value) -> None:
        self._start(value)

    def _storable(self, value: Value) -> Value:
        return value[()] if type(value) is np.ndarray else value

    def _transferred(self, backend: Backend | None) -> Value:
        return self._read()


def write_all(writes: Mapping[Cell, Value]) -> None:
    """Ctrl-C takes effect once all are made."""
    try:
        for cell, value in writes.items():
            cell._write(value)
    except KeyboardInterrupt:
        write_all(writes)
        raise


def is_augmented_assignment(caller: FrameType) -> bool:
    """Whether the caller is reading for `cell.value += x` or `cell[i] += x`, which copy their operands first.

    An array that is read for that is stored straight back, so it may be a writable copy.
    """
    code, position = caller.f_code.co_code, caller.f_lasti
    while code[position] == _CACHE:  # Once the interpreter inlines the read, it stands past the instruction.
        position -= 2
    position -= 2
    while position > 0 and code[position] == opcode.EXTENDED_ARG:
        position -= 2
    return position >= 0 and code[position] == _COPY


def refuse_write(_: Value) -> None:
    raise MutationError(
        "An array read from a cell is read-only. Write to the cell: cell[i] = x, or cell.value = x."
    )


def transfer(value: Value, backend: Backend | None) -> Value:
    """A copy of `value` on `backend`; with None, where it is."""
    source = placement(value) or NUMPY
    if backend is None or backend is source:
        return unshared(value)
    with transfers.explicit():
        return backend.from_numpy(source.to_numpy(concrete(value, np.ndarray)))


class Stateful:
    """An object whose attributes hold cells, directly or in containers: a module, optimiser or generator."""

    def _note_use(self) -> None:
        """Tell a running `jit` that the result depends on this object's plain attributes."""
        if (frame := current_frame()) is not None:
            frame.watch(self, "")


class Wrapper:
    """A callable that computes what `__wrapped__` does. `type(wrapper)(f)` wraps another in the same way."""

    __wrapped__: Any


def unwrapped(node: object) -> object:
    """The module behind a compiled module, a partial one or one of its methods; else `node`."""
    while isinstance(node, (Wrapper, functools.partial, MethodType)):
        if isinstance(node, MethodType):
            node = node.__self__
        else:
            node = node.__wrapped__ if isinstance(node, Wrapper) else node.func
    return node


def _rank(item: tuple[str, object]) -> int:
    return item[1]._rank if isinstance(item[1], Cell) else 2


def children(node: object) -> Iterator[tuple[object, object]]:
    """The keyed parts of anything that can hold cells."""
    if isinstance(node, (Stateful, SimpleNamespace)):
        yield from sorted(vars(node).items(), key=_rank)
    elif isinstance(node, dict):
        yield from node.items()
    elif isinstance(node, (list, tuple)):
        yield from enumerate(node)
    elif dataclasses.is_dataclass(node) and not isinstance(node, type):
        fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
        yield from (fields | getattr(node, "__dict__", {})).items()


def walk(node: object, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, object]]:
    """Every cell and stateful object in `node`, once, under the first dotted path that reaches it."""
    seen, node = set() if seen is None else seen, unwrapped(node)
    if id(node) in seen:
        return
    seen.add(id(node))
    if isinstance(node, (Cell, Stateful)):
        yield path, node
    try:
        for key, child in children(node):
            if type(child) not in PYTHON_SCALARS and type(child) is not str:
                yield from walk(child, f"{path}.{key}" if path else str(key), seen)
    except RecursionError:
        raise TooDeepError from None


def backend_of_state(node: object) -> Backend | None:
    """The backend of the first cell in `node` that has one."""
    for _, found in walk(node):
        if isinstance(found, Cell) and (backend := placement(found._stored)) is not None:
            return backend
    return None
