"""All that one call does: its result, and its writes to arguments and cells, as a flat list of values."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import trees
from xpgrad.core.aliasing import Origin
from xpgrad.core.boundary import OVERLAP
from xpgrad.core.cells import Cell, Stateful, children
from xpgrad.core.handle import Handle, is_weak
from xpgrad.core.operands import is_plain_array, unbox
from xpgrad.core.values import Value, placement
from xpgrad.errors import MutationError


class _Recipe:
    """Rebuilds a tree that the function made, from the call's values and the caller's own leaves."""

    def __init__(self, tree: Any, values: list[Value], originals: dict[int, int]) -> None:
        self.leaves, self.structure = trees.flatten(tree)
        self.arrays: list[tuple[int, int]] = []
        self.numbers: list[tuple[int, int]] = []
        self.arguments: list[tuple[int, int]] = []
        self.objects: list[tuple[int, weakref.ref[Any]]] = []
        for place, leaf in enumerate(self.leaves):
            if id(leaf) in originals:
                self.arguments.append((place, originals[id(leaf)]))
            elif type(leaf) is Handle or (
                is_plain_array(leaf) and getattr(leaf.dtype, "kind", "f") in "biufc"
            ):
                (self.numbers if is_weak(leaf) else self.arrays).append((place, len(values)))
                values.append(unbox(leaf))
            elif isinstance(leaf, (Cell, Stateful)):
                self.objects.append((place, weakref.ref(leaf)))
            else:
                continue
            self.leaves[place] = None
        self.is_all_arrays = self.arrays == [(n, n) for n in range(len(self.leaves))]

    def build(self, values: Sequence[Value], arguments: Sequence[Any]) -> Any:
        if self.is_all_arrays:
            return self.structure.unflatten(values[: len(self.leaves)])
        leaves = self.leaves.copy()
        for place, number in self.arrays:
            leaves[place] = values[number]
        for place, number in self.numbers:
            leaves[place] = values[number].item()
        for place, number in self.arguments:
            leaves[place] = arguments[number]
        for place, reference in self.objects:
            leaves[place] = reference()
        return self.structure.unflatten(leaves)


def _refill(old: Any, new: Any) -> Any:
    """`new`, in the caller's own lists, dicts and dataclasses wherever it has the same kind."""
    if type(old) is not type(new) or old is new:
        return new
    parts = dict(children(old))
    merged = {key: _refill(parts[key], part) if key in parts else part for key, part in children(new)}
    if isinstance(old, list):
        old[:] = merged.values()
    elif isinstance(old, dict):
        old.clear()
        old.update(merged)
    elif dataclasses.is_dataclass(old) and not isinstance(old, Stateful):
        for name, part in merged.items():
            object.__setattr__(old, str(name), part)
    elif not isinstance(old, tuple) or list(map(id, old)) != list(map(id, merged.values())):
        return new
    return old


class Effects:
    """Made by running the function on the leaves `boxed`.

    `values` must be taken out, computed, and given to `apply`.
    """

    def __init__(self, f: Callable[..., Any], structure: trees.Structure, boxed: list[Any]) -> None:
        args, kwargs = given = structure.unflatten(boxed)
        self.returned = f(*args, **kwargs)
        self.values: list[Value] = []
        self.result = _Recipe(self.returned, self.values, {})
        self.containers = None
        after, after_structure = trees.flatten(given)
        if after_structure != structure or any(a is not b for a, b in zip(after, boxed)):
            # The function changed a list or dict that it was given.
            self.containers = _Recipe(
                given, self.values, {id(leaf): n for n, leaf in enumerate(boxed) if type(leaf) is Handle}
            )
        self.written: list[tuple[int, int]] = []
        for number, leaf in enumerate(boxed):
            link = leaf._link if type(leaf) is Handle else None
            if type(link) is Origin and link.version and link.spoiled != OVERLAP:
                self.written.append((number, len(self.values)))
                self.values.append(unbox(leaf))
        self.cells: list[tuple[weakref.ref[Cell], int]] = []
        self.switches: list[tuple[weakref.ref[Any], object, str]] = []

    def add_switches(self, switches: Iterable[tuple[object, object, str]]) -> None:
        self.switches = [(weakref.ref(holder), value, name) for holder, value, name in switches]

    def add_writes(self, writes: dict[Cell, Value]) -> None:
        for cell, value in writes.items():
            self.cells.append((weakref.ref(cell), len(self.values)))
            self.values.append(value)

    @property
    def only_returns_arrays(self) -> bool:
        return self.result.is_all_arrays and not (
            self.containers or self.written or self.cells or self.switches
        )

    def references(self) -> list[weakref.ref[Any]]:
        objects = self.result.objects + (self.containers.objects if self.containers else [])
        return [reference for _, reference in objects] + [reference for reference, _ in self.cells]

    def write_cells(self, values: Sequence[Value]) -> None:
        """Ctrl-C takes effect once all are written."""
        try:
            for reference, position in self.cells:
                if (cell := reference()) is not None and cell._stored is not values[position]:
                    cell._stored = cell._storable(values[position])
        except KeyboardInterrupt:
            self.write_cells(values)
            raise

    def apply(self, values: Sequence[Value], call: Any, leaves: Sequence[Any]) -> Any:
        """Commit the writes, all or none, and return the result."""
        if self.written:
            self._write_arguments(values, leaves)
        if self.cells:
            self.write_cells(values)
        return self.finish(values, call, leaves)

    def _write_arguments(self, values: Sequence[Value], leaves: Sequence[Any]) -> None:
        for number, _ in self.written:
            if not (placement(leaves[number]) or NUMPY).is_writable(leaves[number]):
                raise MutationError("The function writes to an argument that is read-only. Pass a copy.")
        for number, position in self.written:
            (placement(leaves[number]) or NUMPY).run(leaves[number].__setitem__, ..., values[position])

    def finish(self, values: Sequence[Value], call: Any, leaves: Sequence[Any]) -> Any:
        """What `apply` does once the arrays are written."""
        for reference, value, name in self.switches:
            if (holder := reference()) is not None:
                setattr(holder, name, value)
        if self.containers is not None:
            _refill(call, self.containers.build(values, leaves))
        return self.result.build(values, leaves)
