"""What happens to arguments on the way into a transform, and to results and cell writes on the way out."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import aliasing, trees
from xpgrad.core.aliasing import Origin
from xpgrad.core.cells import Cell, Stateful, backend_of_state, write_all
from xpgrad.core.frames import Frame, current_frame
from xpgrad.core.handle import Handle, is_weak
from xpgrad.core.operands import is_array, is_plain_array, note_layout, plain, unbox, unshared
from xpgrad.core.values import HOST_SCALARS, Value, check_alive, placement

OVERLAP = (
    "This argument shares memory with another that the function has written to. Pass a copy of one of them."
)


def argument_value(x: Any) -> Value:
    """As `unbox`, but a plain array is borrowed: nothing outside runs until the call ends."""
    return plain(x) if is_plain_array(x) and current_frame() is None else unbox(x)


def backend_among(leaves: Iterable[Any]) -> Backend | None:
    """The backend of the first leaf that has one."""
    for leaf in leaves:
        if isinstance(leaf, (Stateful, Cell)):
            backend = backend_of_state(leaf)
        elif type(leaf) is Handle:
            backend = placement(leaf._described())
        else:
            backend = placement(leaf) if is_plain_array(leaf) else None
        if backend is not None:
            return backend
    return None


def may_overlap(a: Any, b: Any) -> bool:
    if type(a) is Handle or type(b) is Handle:
        return type(a) is type(b) and aliasing.root_of(a) is aliasing.root_of(b)
    backend = placement(a)
    return backend is not None and backend is placement(b) and backend.may_overlap(a, b)


class Arguments:
    """The handles that a function gets for its array arguments. Writing to one leaves the caller's alone."""

    def __init__(self, frame: Frame, *, borrow: bool) -> None:
        self.frame = frame
        self.borrow = borrow
        self._given: list[tuple[Any, weakref.ref[Handle]]] = []

    def box(self, source: Any, value: Value, *, alone: bool = False) -> Handle:
        """A new handle on `value`, which stands for the caller's `source`.

        With `alone`, it overlaps nothing.
        """
        if type(source) is np.ndarray and source.flags.c_contiguous:
            contiguous = True
        elif type(source) is Handle and not aliasing.is_scalar(source):
            link = source._link
            contiguous = (
                link.contiguous
                if type(link) is Origin
                else link is None and aliasing.results_are_contiguous()
            )
        elif is_plain_array(source):
            contiguous = note_layout(source, self.frame)
        else:
            return Handle(value)
        if alone:
            return Handle(value, Origin(contiguous=contiguous))
        on_write = partial(_spoil_overlapping, self._given, len(self._given), [])
        handle = Handle(value, Origin(contiguous=contiguous, on_write=on_write))
        self._given.append((source, weakref.ref(handle)))
        return handle

    def box_leaf(self, leaf: Any) -> Any:
        if type(leaf) in HOST_SCALARS or is_weak(leaf) or not is_array(leaf):
            return leaf
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind not in "biufc":
            return leaf
        return self.box(leaf, plain(leaf) if self.borrow and type(leaf) is not Handle else unbox(leaf))

    def box_tree(self, tree: Any) -> Any:
        leaves, structure = trees.flatten(tree)
        boxed = [self.box_leaf(leaf) for leaf in leaves]
        return tree if all(a is b for a, b in zip(leaves, boxed)) else structure.unflatten(boxed)


def _spoil_overlapping(
    given: list[tuple[Any, weakref.ref[Handle]]], written: int, done: list[bool], _: Value
) -> None:
    if not done:
        done.append(True)
        for number, (source, reference) in enumerate(given):
            if (
                number != written
                and (other := reference()) is not None
                and may_overlap(given[written][0], source)
            ):
                aliasing.spoil(other, OVERLAP)


class Results:
    """Hands values to the caller. Outside all transforms, each is an array that nothing else holds."""

    def __init__(self, held: Iterable[Value] = ()) -> None:
        self._held = {id(value): value for value in held}

    def own(self, value: Value) -> Value:
        if current_frame() is not None:
            return check_alive(value)
        if type(value) is np.ndarray:
            if value.base is None and value.flags.writeable and id(value) not in self._held:
                self._held[id(value)] = value
                return value
            return NUMPY.copy(value)
        return (placement(check_alive(value)) or NUMPY).copy(value)

    def give(self, value: Value) -> Any:
        value = self.own(value)
        return value if current_frame() is None else Handle(value)

    def commit(self, writes: Mapping[Cell, Value] | None) -> None:
        """Pass a finished transform's cell writes to the enclosing one, or to the cells."""
        # Copied, since a value may be an array that was borrowed from the caller.
        if writes:
            write_all({cell: unshared(check_alive(value)) for cell, value in writes.items()})


def map_arrays(tree: Any, take: Callable[[Value], Value]) -> Callable[[Results], Any]:
    """Read the handles in `tree` now, through `take`. The function returned rebuilds it for the caller."""
    leaves, structure = trees.flatten(tree)
    taken = {n: take(leaf._read()) for n, leaf in enumerate(leaves) if type(leaf) is Handle}
    others = [None if n in taken else leaf for n, leaf in enumerate(leaves)]
    return lambda results: structure.unflatten(
        [results.give(taken[n]) if n in taken else leaf for n, leaf in enumerate(others)]
    )
