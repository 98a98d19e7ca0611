"""What a tree may hold, as both saving and loading see it."""

from __future__ import annotations

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from xpgrad.core.cells import Stateful, Wrapper, children, unwrapped
from xpgrad.nn.resumable import Resumable


def bare(node: Any) -> Any:
    """A compiled module stands for the module."""
    inner = node
    while isinstance(inner, Wrapper):
        inner = inner.__wrapped__
    return inner if isinstance(inner, Stateful) else node


def is_object(node: Any) -> bool:
    """Whether it has state that is filled in place."""
    return isinstance(node, (Stateful, Resumable)) or (
        not isinstance(node, type) and all(hasattr(node, name) for name in ("state_dict", "load_state_dict"))
    )


def has_users_methods(node: Any) -> bool:
    """Whether a user's own `state_dict` or `load_state_dict` says what its state is."""
    methods = [getattr(node, name, None) for name in ("state_dict", "load_state_dict")]
    return any(m is not None and not str(getattr(m, "__module__", "")).startswith("xpgrad.") for m in methods)


def attached(node: Any, path: str = "", seen: set[int] | None = None) -> dict[str, Resumable]:
    """The optimisers, schedules and loaders that a module holds. Its state dict leaves them out."""
    found: dict[str, Resumable] = {}
    seen = {id(node)} if seen is None else seen
    for key, child in children(node):
        if id(child := unwrapped(child)) not in seen:
            seen.add(id(child))
            own = joined(path, key)
            found |= {own: child} if isinstance(child, Resumable) else attached(child, own, seen)
    return found


def taken_apart(node: Any) -> tuple[dict[Any, Any], Callable[[dict[Any, Any]], Any]] | None:
    """The parts of a container by key, and a function that builds another from such parts."""
    if isinstance(node, SimpleNamespace):
        return dict(vars(node)), lambda parts: type(node)(**parts)
    if isinstance(node, tuple) and hasattr(node, "_fields"):
        return dict(zip(node._fields, node)), lambda parts: type(node)(*parts.values())
    if isinstance(node, (list, tuple)):
        return dict(enumerate(node)), lambda parts: type(node)(parts.values())
    if isinstance(node, deque):
        return dict(enumerate(node)), lambda parts: deque(parts.values(), node.maxlen)
    if isinstance(node, Mapping):
        return dict(node), lambda parts: _refilled(node, parts)
    if dataclasses.is_dataclass(node) and not isinstance(node, type):
        fields = {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
        return fields | getattr(node, "__dict__", {}), lambda parts: _with_attributes(type(node), parts)
    return None


def _refilled(mapping: Any, parts: dict[Any, Any]) -> Any:
    if not isinstance(mapping, dict):
        return parts
    result = copy.copy(mapping)  # It keeps a defaultdict's factory.
    result.clear()
    for key, part in parts.items():
        result[key] = part
    return result


def _with_attributes(kind: type, parts: dict[str, Any]) -> Any:
    # `__init__` and `__post_init__` may convert what they are given.
    result: Any = object.__new__(kind)
    for name, part in parts.items():
        object.__setattr__(result, name, part)
    return result


def is_sequence(node: Any) -> bool:
    return isinstance(node, (list, tuple, deque)) and not hasattr(node, "_fields")


def joined(path: str, key: Any) -> str:
    return f"{path}.{key}" if path else str(key)
