"""Putting back the Python objects that a trace changed, when no call is to be made.

A function that sets itself up on its first call must still do so on its first real one.
"""

from __future__ import annotations

import dataclasses
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from xpgrad.compiler.reach import Reach, is_users, names_in, slot_names
from xpgrad.core.cells import Cell, Stateful, Wrapper
from xpgrad.core.operands import COPY_LIMIT_BYTES

_ABSENT = object()
_CONTAINERS = (dict, list, set, deque)
_PASSAGES = (tuple, FunctionType, MethodType, ModuleType, partial, property, staticmethod, classmethod, type)
# Small arrays are copied, the arguments' first, up to this many bytes in all.
_MOST_BYTES = 64 << 20
# A function that puts something back, or an array that may be changed in place.
Kept: TypeAlias = Any


def _is_users_object(node: object) -> bool:
    return (
        isinstance(node, (Stateful, Cell, SimpleNamespace))
        or dataclasses.is_dataclass(type(node))
        or is_users(type(node).__module__)
    )


def _owned(roots: Sequence[object]) -> Iterator[object]:
    """What the roots reach, but not inside a library's objects, such as a queue that other threads fill."""
    reach, children = Reach(roots), defaultdict(list)
    for link in reach.links:
        children[link.holder].append(link.child)
    pending, seen = list(roots), set[int]()
    while pending:
        node = pending.pop()
        if id(node) not in seen and (
            isinstance(node, (*_CONTAINERS, *_PASSAGES, Wrapper)) or _is_users_object(node)
        ):
            seen.add(id(node))
            pending += children[id(node)]
            yield node


def _parts(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _kept_container(container: Any) -> Iterator[Kept]:
    before, is_dict = _parts(container), isinstance(container, dict)
    contents = dict(container) if is_dict else before

    def restore() -> None:
        if len(now := _parts(container)) != len(before) or any(map(operator.is_not, now, before)):
            container.clear()
            (container.update if isinstance(container, (dict, set)) else container.extend)(contents)

    yield restore
    yield from (part for part in before if type(part) is np.ndarray)


def _kept_variable(
    read: Callable[[], object], write: Callable[[object], object], remove: Callable[[], object]
) -> Iterator[Kept]:
    def current() -> object:
        try:
            return read()
        except (AttributeError, KeyError, ValueError):
            return _ABSENT

    def restore() -> None:
        if current() is not before:
            remove() if before is _ABSENT else write(before)

    if type(before := current()) is np.ndarray:
        yield before
    yield restore


def _kept_attribute(holder: object, name: str) -> Iterator[Kept]:
    actions = object.__getattribute__, object.__setattr__, object.__delattr__
    return _kept_variable(*(partial(action, holder, name) for action in actions))


def _kept(node: Any) -> Iterator[Kept]:
    if isinstance(node, _CONTAINERS):
        yield from _kept_container(node)
    if isinstance(node, FunctionType) and is_users(node.__globals__.get("__name__")):
        for cell in node.__closure__ or ():
            yield from _kept_attribute(cell, "cell_contents")
        for name in names_in(node.__code__):
            actions = operator.getitem, operator.setitem, operator.delitem
            yield from _kept_variable(*(partial(action, node.__globals__, name) for action in actions))
    elif isinstance(node, Cell):
        # A trace holds back its writes to a cell's array.
        for name in {slot for kind in type(node).__mro__ for slot in getattr(kind, "__slots__", ())}:
            if name not in ("_stored", "__weakref__"):
                yield from _kept_attribute(node, name)
    elif _is_users_object(node) and not isinstance(node, type):
        if hasattr(node, "__dict__"):
            yield from _kept_container(vars(node))
        for name in slot_names(type(node)):
            yield from _kept_attribute(node, name)


@contextmanager
def undone(roots: Sequence[object]) -> Iterator[None]:
    """A block after which the variables, attributes and containers that `roots` reach are as before."""
    restorers, copies, room = [], [], _MOST_BYTES
    for kept in (kept for node in _owned(roots) for kept in _kept(node)):
        if type(kept) is not np.ndarray:
            restorers.append(kept)
        elif kept.flags.writeable and kept.nbytes <= min(COPY_LIMIT_BYTES, room):
            copies.append((kept, kept.copy()))
            room -= kept.nbytes
    try:
        yield
    finally:
        for restore in restorers:
            restore()
        for array, before in copies:
            if array.shape == before.shape and array.tobytes() != before.tobytes():
                array[...] = before
