"""Tests that a Python object is still what a trace saw.

When in doubt a test fails, and `jit` traces again.
"""

from __future__ import annotations

import dataclasses
import itertools
import weakref
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import MethodType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler.reach import ATOMS, is_users, slot_names
from xpgrad.core.cells import Stateful, Wrapper
from xpgrad.core.handle import ArrayLike
from xpgrad.core.operands import COPY_LIMIT_BYTES, is_plain_array
from xpgrad.core.values import placement

Test: TypeAlias = Callable[[Any], bool]

# Deeper objects, and longer containers, are known by identity alone.
_DEEPEST = 6
_MOST_ITEMS = 1000
_ABSENT = object()


def _anything(_: object) -> bool:
    return True


def _all_of(tests: Sequence[Test], parts: Callable[[Any], Sequence[Any]], first: Test) -> Test:
    def test(now: Any) -> bool:
        if not first(now) or len(found := parts(now)) != len(tests):
            return False
        return all(own(part) for own, part in zip(tests, found))

    return test


def _items(container: Any) -> Sequence[Any]:
    if isinstance(container, slice):
        return container.start, container.stop, container.step
    return list(itertools.chain(*container.items()) if isinstance(container, Mapping) else container)


def _contents(array: Any) -> object:
    return type(array), array.shape, array.dtype, (placement(array) or NUMPY).to_numpy(array).tobytes()


def _fields(value: Any) -> list[Any]:
    return [getattr(value, field.name, _ABSENT) for field in dataclasses.fields(value)]


class Sameness:
    """Builds tests. `references` gathers the objects that they hold weakly: once one is gone, none can pass.

    `reads` says which attributes matter. With `contents`, small arrays are compared element by element,
    not by identity. With `only_arrays`, nothing else is compared.
    """

    def __init__(self, reads: Callable[[str], bool], *, contents: bool, only_arrays: bool = False) -> None:
        self.references: list[weakref.ref[Any]] = []
        self._reads, self._contents, self._only_arrays = reads, contents, only_arrays
        self._open: set[int] = set()

    def identity(self, value: object) -> Test:
        try:
            self.references.append(reference := weakref.ref(value))
        except TypeError:
            return lambda now: now is value
        return lambda now: now is reference() and now is not None

    def of(self, value: Any) -> Test:
        kind = type(value)
        if kind not in ATOMS and is_plain_array(value):
            size = np.prod(value.shape) * getattr(value.dtype, "itemsize", 8)
            if not self._contents or size > COPY_LIMIT_BYTES:
                return self.identity(value)
            seen = _contents(value)
            return lambda now: type(now) is kind and _contents(now) == seen
        if kind not in ATOMS and id(value) not in self._open and len(self._open) < _DEEPEST:
            self._open.add(id(value))
            test = self._by_parts(value)
            self._open.remove(id(value))
            if test is not None:
                return test
        if self._only_arrays:
            return _anything
        if kind in ATOMS:
            text = repr(value)  # It tells -0.0 from 0.0, and finds NaN equal to itself.
            return lambda now: now is value or (type(now) is kind and repr(now) == text)
        return self.identity(value)

    def attributes(self, holder: object, first: Test = _anything) -> Test:
        """A test of the attributes that the code names, and of those that hold code or state."""
        own = getattr(holder, "__dict__", {})
        names = [name for name in (*own, *slot_names(type(holder))) if self._matters(name, own.get(name))]
        tests = [(name, self.of(getattr(holder, name, _ABSENT))) for name in names]
        count = None if self._only_arrays or not hasattr(holder, "__dict__") else len(own)

        def test(now: Any) -> bool:
            if not first(now) or (count is not None and len(vars(now)) != count):
                return False
            for name, same in tests:  # noqa: SIM110 (a generator would double the cost of each compiled call)
                if not same(getattr(now, name, _ABSENT)):
                    return False
            return True

        return test

    def _matters(self, name: str, value: object) -> bool:
        # A module's mode is watched where it is read.
        return name != "_training" and (self._reads(name) or callable(value) or isinstance(value, ArrayLike))

    def _by_parts(self, value: Any) -> Test | None:
        kind = type(value)

        def same_kind(now: Any) -> bool:
            return type(now) is kind

        if isinstance(value, (ArrayLike, Stateful, Wrapper, type)):
            return None
        if kind is MethodType:
            tests = [self.identity(value.__self__), self.identity(value.__func__)]
            return (
                _anything
                if self._only_arrays
                else _all_of(tests, lambda now: (now.__self__, now.__func__), same_kind)
            )
        if isinstance(value, (Mapping, list, tuple, set, frozenset, deque, slice)):
            if not isinstance(value, slice) and len(value) > _MOST_ITEMS:
                return None
            tests = list(map(self.of, _items(value)))
            if self._only_arrays and all(test is _anything for test in tests):
                return _anything
            return _all_of(tests, _items, same_kind)
        if kind is SimpleNamespace or kind.__module__ == "argparse":
            return self.attributes(value, same_kind)
        if is_users(kind.__module__):
            # Its class may keep state that is in no attribute.
            return self.attributes(value, _anything if self._only_arrays else self.identity(value))
        if dataclasses.is_dataclass(kind):
            tests = list(map(self.of, _fields(value)))
            return _all_of(tests, _fields, same_kind if self._only_arrays else self.identity(value))
        return None
