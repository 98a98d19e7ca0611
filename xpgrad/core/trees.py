"""Nested lists, tuples, dicts, namedtuples and dataclasses. None is an empty tree; a module is a leaf."""

from __future__ import annotations

import atexit
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from xpgrad.core.cells import Stateful
from xpgrad.core.interrupts import deferring_ctrl_c
from xpgrad.errors import StructureError, TooDeepError

# An `optree.PyTreeSpec`.
Structure: TypeAlias = Any

_NAMESPACE = "xpgrad"
_PLAIN = {bool, int, float, complex, str}
_lock = threading.Lock()
_leaf_types: set[type] = {np.ndarray}
_registered: set[type] = set()
_exiting = False
_SECONDS_TO_LEAVE = 0.05


@functools.cache
def _optree() -> Any:
    # Loaded on first use: it would be a third of the time that `import xpgrad` may add.
    with deferring_ctrl_c():  # Its extension would turn an interrupt into an ImportError.
        import optree

    # Dicts keep their order, since a function may depend on it.
    ordered = optree.dict_insertion_ordered(True, namespace=_NAMESPACE)
    ordered.__enter__()
    atexit.register(ordered.__exit__, None, None, None)
    atexit.register(_turn_daemons_away)
    return optree


def _turn_daemons_away() -> None:
    """optree drops the GIL as it flattens. Python ends a daemon thread there at exit, and C++ then aborts."""
    global _exiting
    _exiting = True
    if threading.active_count() > 1:
        time.sleep(_SECONDS_TO_LEAVE)


def _register_dataclass(kind: type) -> None:
    fields = tuple(field.name for field in dataclasses.fields(kind))

    def take_apart(node: Any) -> tuple[list[Any], Any, Any]:
        # An attribute that is no field is kept too: as structure if it is a plain value, else as a part.
        extra = {name: value for name, value in getattr(node, "__dict__", {}).items() if name not in fields}
        fixed = tuple((name, type(value), value) for name, value in extra.items() if type(value) in _PLAIN)
        names = (*fields, *(name for name, value in extra.items() if type(value) not in _PLAIN))
        return [getattr(node, name) for name in names], (names, fixed), names

    def rebuild(layout: Any, parts: Iterable[Any]) -> Any:
        # `__init__` and `__post_init__` may check or convert what they are given.
        node: Any = object.__new__(kind)
        for name, part in [*zip(layout[0], parts), *((name, value) for name, _, value in layout[1])]:
            object.__setattr__(node, name, part)
        return node

    register(kind, take_apart, rebuild)


def register(kind: type, take_apart: Callable[..., Any], rebuild: Callable[..., Any]) -> None:
    """Make `kind` a node: `take_apart(node)` gives (parts, layout, names) for `rebuild(layout, parts)`."""
    with _lock:
        if kind not in _registered:
            _optree().register_pytree_node(kind, take_apart, rebuild, namespace=_NAMESPACE)
            _registered.add(kind)


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    if _exiting and threading.current_thread().daemon:
        raise SystemExit
    try:
        leaves, structure = _optree().tree_flatten(tree, namespace=_NAMESPACE)
    except RecursionError:
        raise TooDeepError from None
    if _leaf_types.issuperset(map(type, leaves)):
        return leaves, structure
    for kind in set(map(type, leaves)) - _leaf_types:
        if dataclasses.is_dataclass(kind) and not issubclass(kind, Stateful):
            _register_dataclass(kind)
        else:
            _leaf_types.add(kind)
    return flatten(tree)


def flatten_like(structure: Structure, tree: Any, what: str) -> list[Any]:
    """The parts of `tree` at the leaves of `structure`.

    A list and a tuple stand for each other at the top.
    """
    if structure.type in (list, tuple) and type(tree) in (list, tuple):
        tree = structure.type(tree)
    try:
        return list(structure.flatten_up_to(tree))
    except ValueError:
        raise StructureError(
            f"{what} must have the structure {show(structure)}, not {show(flatten(tree)[1])}."
        ) from None


def spread_prefix(prefix: Any, structure: Structure, what: str) -> list[Any]:
    """One entry of `prefix` for each leaf of `structure`.

    An entry may be None, and covers a whole subtree.
    """
    if prefix is None or isinstance(prefix, (int, np.integer)):
        return [prefix] * structure.num_leaves
    level = structure.one_level()
    if level is None:
        raise StructureError(f"{what} must be an integer or None for an array, not {prefix!r}.")
    parts = flatten_like(level, prefix, what)
    return [
        entry
        for part, child in zip(parts, structure.children())
        for entry in spread_prefix(part, child, what)
    ]


def paths(structure: Structure) -> list[str]:
    return [".".join(map(str, path)) for path in structure.paths()]


def show(structure: Structure) -> str:
    return (
        str(structure)
        .removeprefix("PyTreeSpec(")
        .removesuffix(")")
        .removesuffix(f", namespace='{_NAMESPACE}'")
    )
