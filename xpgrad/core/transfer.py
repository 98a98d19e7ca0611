"""Asking where data is, and moving it."""

from __future__ import annotations

import copy
import dataclasses
import functools
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import resolve
from xpgrad.core import trees
from xpgrad.core.boundary import backend_among
from xpgrad.core.cells import Cell, Stateful, Wrapper, children, transfer, unwrapped, walk
from xpgrad.core.operands import box_new, is_array, refuse_foreign_array, unbox
from xpgrad.core.values import HOST_SCALARS, join
from xpgrad.errors import ArgumentTypeError, TooDeepError


def backend_of(x: Any) -> Backend:
    """The backend and device that hold an array, or all the arrays of a tree or module."""
    leaves = trees.flatten(x)[0]
    found = join((backend_among([leaf]) for leaf in leaves), "backend_of")
    if found is None and not any(map(is_array, leaves)):
        raise ArgumentTypeError(f"This {type(x).__name__} holds no array of a registered backend.")
    return found or NUMPY


def to(tree: Any, backend: str | Backend) -> Any:
    """A copy of `tree` with its arrays, modules and optimisers on `backend`. What was shared stays shared."""
    try:
        return _Mover(tree, resolve(backend)).moved(tree, inside_state=False)
    except RecursionError:
        raise TooDeepError from None


def detached(module: Stateful) -> Any:
    """A copy of `module` whose parameters carry no derivative. It shares the other cells."""
    mover = _Mover(module, None)
    for _, found in walk(module):
        if isinstance(found, Cell) and not found.trainable:
            mover.done[id(found)] = found
    return mover.moved(module, inside_state=True)


def _content(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


class _Mover:
    def __init__(self, tree: Any, backend: Backend | None) -> None:
        self.backend = backend
        self.state = {id(found) for _, found in walk(tree)}
        self.done: dict[int, Any] = {}

    def _closes_over_state(self, node: object, seen: set[int]) -> bool:
        if not isinstance(node, FunctionType) or id(node) in seen:
            return id(unwrapped(node)) in self.state or (
                unwrapped(node) is not node and self._closes_over_state(unwrapped(node), seen)
            )
        seen.add(id(node))
        return any(self._closes_over_state(_content(cell), seen) for cell in node.__closure__ or ())

    def _rebound(self, node: Any) -> Any:
        """A callable that uses the copies of the modules that `node` uses."""
        if isinstance(node, Wrapper):
            return type(node)(self.moved(node.__wrapped__, inside_state=True))  # type: ignore[call-arg]
        if isinstance(node, MethodType):
            return MethodType(node.__func__, self.moved(node.__self__, inside_state=True))
        if isinstance(node, functools.partial):
            return functools.partial(self.moved(node.func, inside_state=True), *node.args, **node.keywords)
        old = node.__closure__
        new = [CellType() if self._closes_over_state(_content(cell), set()) else cell for cell in old]
        result = FunctionType(node.__code__, node.__globals__, node.__name__, node.__defaults__, tuple(new))
        result.__kwdefaults__, self.done[id(node)] = node.__kwdefaults__, result
        for before, after in zip(old, new):
            if after is not before:
                after.cell_contents = self.moved(before.cell_contents, inside_state=True)
        return result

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
        refuse_foreign_array(node)
        if isinstance(node, (FunctionType, MethodType, Wrapper, functools.partial)):
            return self._rebound(node) if self._closes_over_state(node, set()) else node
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
