"""What a function reaches through closures, globals, attributes and containers, and the names it uses."""

from __future__ import annotations

import functools
import itertools
import operator
import sys
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from xpgrad.core.cells import Cell, Stateful, Wrapper
from xpgrad.core.values import HOST_SCALARS, PYTHON_SCALARS

# The search stops after this many objects, and this many items of one container.
_MOST_OBJECTS = 50_000
_MOST_ITEMS = 10_000
_LIBRARIES = sys.stdlib_module_names | {"numpy", "xpgrad"}
# Their objects may hold a user's numbers. Their globals hold no cell, and are slow to search.
_NUMERICAL = {
    "array_api_compat",
    "array_api_strict",
    "cupy",
    "cupyx",
    "dpctl",
    "dpnp",
    "jax",
    "scipy",
    "sklearn",
    "torch",
}
# Code that uses one of these may read any attribute.
_REFLECTION = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"}
# Special methods run unnamed, but a traced function has no use for these.
_SETTING_UP = {
    "__init__",
    "__post_init__",
    "__new__",
    "__repr__",
    "__str__",
    "__eq__",
    "__dataclass_fields__",
}

ATOMS = PYTHON_SCALARS | HOST_SCALARS | {str, bytes, type(None), range}

_ENDS = ATOMS | {np.ndarray}

Getter = Callable[[Any, Any], Any]


class Link(NamedTuple):
    """`getter(holder, key)` was `child`. `holder` is an id."""

    holder: int
    getter: Getter
    key: Any
    child: Any

    @property
    def is_variable(self) -> bool:
        return self.getter is closed_over or self.getter is global_variable


def closed_over(function: FunctionType, position: int) -> Any:
    return function.__closure__[position].cell_contents  # type: ignore[index]


def global_variable(function: FunctionType, name: str) -> Any:
    return function.__globals__[name]


def own_attribute(holder: object, name: str) -> Any:
    return vars(holder)[name]


def class_of(holder: object, _: None) -> type:
    return type(holder)


def ancestor(kind: type, position: int) -> type:
    return kind.__mro__[position]


def names_in(code: CodeType) -> set[str]:
    inner = [names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*inner)


def is_users(module: object) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES or module == "__main__"


def _has_users_globals(module: object) -> bool:
    return is_users(module) and str(module).partition(".")[0] not in _NUMERICAL


def slot_names(kind: type) -> list[str]:
    bases = [base for base in kind.__mro__[:-1] if is_users(base.__module__)]
    return [name for base in bases for name, part in vars(base).items() if type(part) is MemberDescriptorType]


def _holding_objects(parts: Iterable[tuple[Any, Any]]) -> list[Any]:
    """The keys of the parts that may lead somewhere."""
    return [key for key, part in parts if type(part) not in _ENDS]


class Reach:
    """`found` has every object by id, and `links` every way from one to another, in the order of a search."""

    def __init__(self, roots: Sequence[object]) -> None:
        self.found = {id(root): root for root in roots}
        self.links: list[Link] = []
        self._names = {"forward"}
        self._reflects = False
        # Classes and Python modules, with the members that no code has named yet.
        self._unnamed: list[tuple[object, set[str]]] = []
        self._slots: dict[type, list[str]] = {}
        self._pending = deque(roots)
        while self._pending and len(self.found) < _MOST_OBJECTS:
            node = self._pending.popleft()
            self._follow(node, list(self._keys(node)))
            if not self._pending:
                for holder, members in self._unnamed:
                    named = sorted(filter(self.may_read, members))
                    members.difference_update(named)
                    self._follow(holder, [(own_attribute, name) for name in named])

    def may_read(self, name: str) -> bool:
        """Whether the code that was found could read an attribute of this name."""
        return name in self._names or self._reflects or (name.startswith("__") and name not in _SETTING_UP)

    def leading_to(self, targets: Collection[int]) -> set[int]:
        holders = defaultdict(list)
        for link in self.links:
            holders[id(link.child)].append(link.holder)
        relevant, pending = set(targets), list(targets)
        while pending:
            for holder in holders[pending.pop()]:
                if holder not in relevant:
                    relevant.add(holder)
                    pending.append(holder)
        return relevant

    def _follow(self, node: object, keys: Sequence[tuple[Getter, Any]]) -> None:
        for getter, key in keys:
            try:
                child = getter(node, key)
            except (AttributeError, LookupError, ValueError):
                continue
            if child is None and getter in (closed_over, global_variable):
                self.links.append(Link(id(node), getter, key, child))
            elif type(child) not in ATOMS and not issubclass(type(child), np.ndarray):
                self.links.append(Link(id(node), getter, key, child))
                if id(child) not in self.found:
                    self.found[id(child)] = child
                    self._pending.append(child)

    def _keys(self, node: Any) -> Iterator[tuple[Getter, Any]]:
        if isinstance(node, Wrapper):
            yield getattr, "__wrapped__"
        elif isinstance(node, FunctionType):
            self._names |= (names := names_in(node.__code__))
            yield from ((closed_over, position) for position in range(len(node.__closure__ or ())))
            yield from ((getattr, name) for name in ("__defaults__", "__kwdefaults__"))
            self._reflects |= is_users(module := node.__globals__.get("__name__")) and bool(
                names & _REFLECTION
            )
            if _has_users_globals(module):
                yield from ((global_variable, name) for name in sorted(names))
        elif isinstance(node, (MethodType, functools.partial, property, staticmethod, classmethod)):
            yield from (
                (getattr, name) for name in ("__self__", "__func__", "func", "args", "keywords", "fget")
            )
        elif isinstance(node, ModuleType):
            if _has_users_globals(node.__name__):
                self._unnamed.append((node, {name for name in vars(node) if not name.startswith("__")}))
        elif isinstance(node, type):
            if is_users(node.__module__) or issubclass(node, Stateful):
                self._unnamed.append((node, set(vars(node))))
            yield from ((ancestor, position) for position in range(1, len(node.__mro__) - 1))
        elif not isinstance(node, Cell):
            if (kind := type(node)) in (dict, list, tuple):
                parts = itertools.islice(node.items() if kind is dict else enumerate(node), _MOST_ITEMS)
                yield from zip(itertools.repeat(operator.getitem), _holding_objects(parts))
                return
            if isinstance(node, (dict, list, tuple, deque)):
                keys = node if isinstance(node, dict) else range(len(node))
                yield from ((operator.getitem, key) for key in itertools.islice(keys, _MOST_ITEMS))
            own = _holding_objects(getattr(node, "__dict__", {}).items())
            yield from zip(itertools.repeat(own_attribute), own)
            if kind not in self._slots:
                self._slots[kind] = slot_names(kind)
            yield from zip(itertools.repeat(getattr), self._slots[kind])
            yield class_of, None
