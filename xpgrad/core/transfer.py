"""Asking where data is, and moving it."""

from __future__ import annotations

import copy
import dataclasses
from types import MethodType, SimpleNamespace
from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import resolve
from xpgrad.core import trees
from xpgrad.core.boundary import backend_among
from xpgrad.core.cells import Cell, Stateful, children, transfer
from xpgrad.core.operands import box_new, is_array, unbox
from xpgrad.core.values import HOST_SCALARS, join
from xpgrad.errors import ArgumentTypeError


def backend_of(x: Any) -> Backend:
    """The backend and device that hold an array, or all the arrays of a tree or module."""
    leaves = trees.flatten(x)[0]
    found = join((backend_among([leaf]) for leaf in leaves), "backend_of")
    if found is None and not any(map(is_array, leaves)):
        raise ArgumentTypeError(f"This {type(x).__name__} holds no array of a registered backend.")
    return found or NUMPY


def to(tree: Any, backend: str | Backend) -> Any:
    """A copy of `tree` with its arrays, modules and optimisers on `backend`. What was shared stays shared."""
    return _Mover(resolve(backend)).moved(tree, inside_state=False)


class _Mover:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.done: dict[int, Any] = {}

    def moved(self, node: Any, *, inside_state: bool) -> Any:
        if id(node) not in self.done:
            self.done[id(node)] = self._copy(node, inside_state or isinstance(node, Stateful))
        return self.done[id(node)]

    def _copy(self, node: Any, inside_state: bool) -> Any:
        if isinstance(node, Cell):
            return node._moved(self.backend)
        if is_array(node):
            if inside_state and type(node) in HOST_SCALARS:
                return node
            return box_new(transfer(unbox(node), self.backend))
        if isinstance(node, MethodType) and isinstance(node.__self__, Stateful):
            return MethodType(node.__func__, self.moved(node.__self__, inside_state=True))
        if isinstance(node, tuple):
            parts = [self.moved(part, inside_state=inside_state) for part in node]
            return type(node)(*parts) if hasattr(node, "_fields") else type(node)(parts)
        keyed = isinstance(node, (list, dict))
        if (
            not keyed
            and not isinstance(node, (Stateful, SimpleNamespace))
            and not dataclasses.is_dataclass(type(node))
        ):
            return node
        result = self.done[id(node)] = copy.copy(node)
        assign: Any = type(result).__setitem__ if keyed else object.__setattr__
        for key, child in list(children(node)):
            assign(result, key, self.moved(child, inside_state=inside_state))
        return result
