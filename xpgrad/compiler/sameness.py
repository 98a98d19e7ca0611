"""Checks that a Python object is still what a trace saw.

When in doubt a check fails, and `jit` traces again.
"""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import MethodType, SimpleNamespace
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler.assumptions import apply, has_length, has_type, is_same_atom
from xpgrad.compiler.checks import Checks
from xpgrad.compiler.reach import ATOMS, is_users, own_attribute, slot_names
from xpgrad.core.cells import Stateful, Wrapper
from xpgrad.core.handle import ArrayLike
from xpgrad.core.operands import COPY_LIMIT_BYTES, is_plain_array
from xpgrad.core.values import placement

# Deeper objects, and longer containers, are known by identity alone.
_DEEPEST = 6
_MOST_ITEMS = 1000
_ABSENT = object()


def attribute_if_any(holder: object, name: str) -> Any:
    return getattr(holder, name, _ABSENT)


def _items(container: Any) -> Sequence[Any]:
    if isinstance(container, slice):
        return container.start, container.stop, container.step
    return list(itertools.chain(*container.items()) if isinstance(container, Mapping) else container)


def _contents(array: Any) -> object:
    return type(array), array.shape, array.dtype, (placement(array) or NUMPY).to_numpy(array).tobytes()


def has_contents(now: Any, seen: Any) -> bool:
    return type(now) is seen[0] and bool(_contents(now) == seen)


class Sameness:
    """Adds to `checks` that what is at a place is as some value is now.

    `reads` says which attributes matter. With `contents`, small arrays are compared element by element,
    not by identity. With `only_arrays`, nothing else is compared.
    """

    def __init__(
        self, checks: Checks, reads: Callable[[str], bool], *, contents: bool, only_arrays: bool = False
    ) -> None:
        self._checks, self._reads, self._contents, self._only_arrays = checks, reads, contents, only_arrays
        self._open: set[int] = set()

    def of(self, value: Any, place: int) -> None:
        kind, checks = type(value), self._checks
        if kind not in ATOMS and is_plain_array(value):
            size = np.prod(value.shape) * getattr(value.dtype, "itemsize", 8)
            if not self._contents or size > COPY_LIMIT_BYTES:
                checks.require_identity(place, value)
            else:
                checks.require(place, has_contents, _contents(value))
            return
        if kind not in ATOMS and id(value) not in self._open and len(self._open) < _DEEPEST:
            self._open.add(id(value))
            is_done = self._by_parts(value, place)
            self._open.remove(id(value))
            if is_done:
                return
        if self._only_arrays:
            return
        if kind in ATOMS:
            checks.require(place, is_same_atom, value)
        else:
            checks.require_identity(place, value)

    def attributes(self, holder: object, place: int) -> None:
        """Those that the code names, and those that hold code or state."""
        own, checks = getattr(holder, "__dict__", {}), self._checks
        if not self._only_arrays and hasattr(holder, "__dict__"):
            checks.require(checks.follow(place, getattr, "__dict__"), has_length, len(own))
        for name in (*own, *slot_names(type(holder))):
            if self._matters(name, own.get(name)):
                is_plain = name in own and not hasattr(type(holder), name) and not self._only_arrays
                self._part(holder, place, own_attribute if is_plain else attribute_if_any, name)

    def _part(self, holder: Any, place: int, getter: Callable[[Any, Any], Any], key: Any) -> None:
        part = getter(holder, key)
        if not self._only_arrays or type(part) not in ATOMS:
            self.of(part, self._checks.follow(place, getter, key))

    def _matters(self, name: str, value: object) -> bool:
        # A module's mode is watched where it is read.
        return name != "_training" and (self._reads(name) or callable(value) or isinstance(value, ArrayLike))

    def _container(self, value: Any, place: int) -> None:
        kind, checks = type(value), self._checks
        before = len(checks.rows)
        checks.require(place, has_type, kind)
        if kind is dict and all(type(key) is str for key in value):
            checks.require(checks.follow(place, apply, tuple), operator.eq, tuple(value))
            keys: Sequence[Any] = list(value)
        else:
            if kind not in (list, tuple):
                value, place = _items(value), checks.follow(place, apply, _items)
            checks.require(place, has_length, len(value))
            keys = range(len(value))
        tests = checks.count_tests(before)
        for key in keys:
            self._part(value, place, operator.getitem, key)
        if self._only_arrays and checks.count_tests(before) == tests:
            checks.drop_from(before)

    def _by_parts(self, value: Any, place: int) -> bool:
        """Whether `value` is of a kind that can be checked so."""
        kind, checks = type(value), self._checks
        if isinstance(value, (ArrayLike, Stateful, Wrapper, type)):
            return False
        if kind is MethodType:
            if not self._only_arrays:
                checks.require(place, has_type, kind)
                for name in ("__self__", "__func__"):
                    checks.require_identity(checks.follow(place, getattr, name), getattr(value, name))
        elif isinstance(value, (Mapping, list, tuple, set, frozenset, deque, slice)):
            if not isinstance(value, slice) and len(value) > _MOST_ITEMS:
                return False
            self._container(value, place)
        elif kind is SimpleNamespace or kind.__module__ == "argparse":
            checks.require(place, has_type, kind)
            self.attributes(value, place)
        elif is_users(kind.__module__):
            # Its class may keep state that is in no attribute.
            if not self._only_arrays:
                checks.require_identity(place, value)
            self.attributes(value, place)
        elif dataclasses.is_dataclass(kind):
            if self._only_arrays:
                checks.require(place, has_type, kind)
            else:
                checks.require_identity(place, value)
            for field in dataclasses.fields(value):
                self._part(value, place, attribute_if_any, field.name)
        else:
            return False
        return True
