"""What a trace assumed about Python objects, in a form that is quick to check before each call.

The function reaches its cells and modules through closures, globals, attributes and containers. Every
link on the way is recorded, so rebinding any of them is seen. Objects are held weakly, so a compiled
function keeps no model alive.
"""

from __future__ import annotations

import functools
import itertools
import operator
import sys
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from xpgrad.core.cells import Cell
from xpgrad.core.values import HOST_SCALARS, PYTHON_SCALARS

# The search for links stops after this many objects, and this many items of one container.
_MOST_OBJECTS = 50_000
_MOST_ITEMS = 10_000
_PLAIN = PYTHON_SCALARS | HOST_SCALARS | {str, bytes, type(None), range}
_LIBRARIES = sys.stdlib_module_names | {"numpy", "xpgrad"}

Getter = Callable[[Any, Any], Any]
Link = tuple[Getter, Any, Any]


class Opaque:
    """A wrapper of which only `__wrapped__` matters to what it computes."""


def _closed_over(function: FunctionType, position: int) -> Any:
    return function.__closure__[position].cell_contents  # type: ignore[index]


def _global(function: FunctionType, name: str) -> Any:
    return function.__globals__[name]


def _own(holder: object, name: str) -> Any:
    return vars(holder)[name]


def _class_of(holder: object, position: int) -> type:
    return type(holder).__mro__[position]


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(
        *[_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)]
    )


def _is_users(module: object) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES or module == "__main__"


def _keys(node: Any, names: set[str]) -> Iterator[tuple[Getter, Any]]:
    if isinstance(node, Opaque):
        yield getattr, "__wrapped__"
    elif isinstance(node, FunctionType):
        yield from ((_closed_over, position) for position in range(len(node.__closure__ or ())))
        yield from ((getattr, name) for name in ("__defaults__", "__kwdefaults__"))
        if _is_users(node.__globals__.get("__name__")):
            names |= (own := _names(node.__code__))
            yield from ((_global, name) for name in sorted(own))
    elif isinstance(node, (MethodType, functools.partial, property, staticmethod, classmethod)):
        yield from ((getattr, name) for name in ("__self__", "__func__", "func", "args", "keywords", "fget"))
    elif isinstance(node, ModuleType):
        yield from ((_own, name) for name in sorted(names & vars(node).keys()) if _is_users(node.__name__))
    elif isinstance(node, type):
        yield from ((_own, name) for name in vars(node) if _is_users(node.__module__))
    elif not isinstance(node, Cell):
        if isinstance(node, (dict, list, tuple, deque)):
            keys = node if isinstance(node, dict) else range(len(node))
            yield from ((operator.getitem, key) for key in itertools.islice(keys, _MOST_ITEMS))
        yield from ((_own, name) for name in getattr(node, "__dict__", ()))
        for position, kind in enumerate(type(node).__mro__):
            if _is_users(kind.__module__):
                yield _class_of, position
                yield from (
                    (getattr, n) for n, member in vars(kind).items() if type(member) is MemberDescriptorType
                )


def _links(node: object, names: set[str]) -> Iterator[Link]:
    for getter, key in list(_keys(node, names)):
        try:
            child = getter(node, key)
        except (AttributeError, LookupError, ValueError):
            continue
        if type(child) not in _PLAIN and not isinstance(child, np.ndarray):
            yield getter, key, child


def _is_plain(value: object) -> bool:
    if type(value) in (tuple, list, dict, set, frozenset):
        items: Any = value.values() if isinstance(value, dict) else value
        return len(items) <= 64 and all(
            type(item) in _PLAIN or (type(item) is tuple and _is_plain(item)) for item in items
        )
    return type(value) in _PLAIN or isinstance(value, (Enum, np.dtype))


def _same_as(value: Any, references: list[weakref.ref[Any]]) -> Callable[[Any], bool]:
    """A test for "still this": by value if plain, by identity if a weak reference allows, else by form."""
    kind = type(value)
    if _is_plain(value) and value == value:
        copy = kind(value) if kind in (list, dict, set) else value
        return lambda now: now is copy or (type(now) is kind and _is_plain(now) and now == copy)
    if isinstance(value, (dict, list, tuple)):
        length = len(value)
        return lambda now: type(now) is kind and len(now) == length
    if kind is MethodType:
        return lambda now: type(now) is kind
    try:
        reference = weakref.ref(value)
    except TypeError:
        return lambda now: type(now) is kind
    references.append(reference)
    return lambda now: now is reference()


class _Check(NamedTuple):
    """Follow a link from an object found earlier, and test what is there.

    `twin` is where it was found before.
    """

    holder: int
    getter: Getter
    key: Any
    test: Callable[[Any], bool]
    twin: int | None = None


class Dependencies:
    """`reached` has the ids of all that the roots lead to, when there were any `targets` to look for."""

    def __init__(
        self,
        roots: Sequence[object],
        targets: Collection[object],
        watched: Collection[object],
        skipped: Collection[str],
    ) -> None:
        found = {id(root): root for root in roots}
        links: list[tuple[int, Link]] = []
        pending = deque(roots if targets or watched else ())
        names: set[str] = set()
        while pending and len(found) < _MOST_OBJECTS:
            node = pending.popleft()
            for link in _links(node, names):
                links.append((id(node), link))
                if id(child := link[2]) not in found:
                    found[id(child)] = child
                    pending.append(child)
        self.reached = set(found)
        self._checks: list[_Check] = []
        self._references: list[weakref.ref[Any]] = []
        # The first root is the function itself.
        self._root_tests = [_same_as(root, self._references) for root in roots[1:]]
        places = {id(root): place for place, root in enumerate(roots)}
        relevant = _leading_to({*map(id, targets), *map(id, watched)}, links)
        for holder, (getter, key, child) in links:
            if id(child) in relevant:
                twin = None if type(child) is MethodType else places.get(id(child))
                self._checks.append(
                    _Check(places[holder], getter, key, _same_as(child, self._references), twin)
                )
                places.setdefault(id(child), len(roots) + len(self._checks) - 1)
        for owner in (node for node in watched if id(node) in places and hasattr(node, "__dict__")):
            place, count = places[id(owner)], len(vars(owner))
            self._checks.append(_Check(place, lambda node, _: len(vars(node)), None, count.__eq__))
            for name, value in vars(owner).items():
                if name not in skipped and id(value) not in relevant:
                    self._checks.append(_Check(place, _own, name, _same_as(value, self._references)))

    def is_obsolete(self) -> bool:
        """Whether something that it needs is gone for good."""
        return any(reference() is None for reference in self._references)

    def hold(self, roots: list[object]) -> bool:
        if not self._checks and not self._root_tests:
            return True
        if not all(test(root) for test, root in zip(self._root_tests, roots[1:])):
            return False
        found = list(roots)
        try:
            for holder, getter, key, test, twin in self._checks:
                found.append(child := getter(found[holder], key))
                if not (test(child) if twin is None else child is found[twin]):
                    return False
        except (AttributeError, LookupError, ValueError, TypeError):
            return False
        return True


def _leading_to(targets: set[int], links: Sequence[tuple[int, Link]]) -> set[int]:
    holders = defaultdict(list)
    for holder, link in links:
        holders[id(link[2])].append(holder)
    relevant, pending = set(targets), list(targets)
    while pending:
        for holder in holders[pending.pop()]:
            if holder not in relevant:
                relevant.add(holder)
                pending.append(holder)
    return relevant
