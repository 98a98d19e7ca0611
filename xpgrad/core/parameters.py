"""The differentiable leaves of a tree, in which a module stands for its trainable cells."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from xpgrad.core import trees
from xpgrad.core.cells import Cell, Stateful, walk
from xpgrad.errors import StructureError


class Slot(NamedTuple):
    """An array, number or cell. `key` is its path within a module, and None for a leaf of the tree."""

    source: Any
    leaf: int
    key: str | None


class ParameterTree:
    """A tied cell has one slot, under the first path that reaches it. A frozen one in a module has none."""

    def __init__(self, tree: Any) -> None:
        self.leaves, self.structure = trees.flatten(tree)
        self.slots: list[Slot] = []
        seen: set[int] = set()
        for number, leaf in enumerate(self.leaves):
            if isinstance(leaf, Stateful):
                for key, found in walk(leaf, "", seen):
                    if isinstance(found, Stateful):
                        found._note_use()
                    elif isinstance(found, Cell) and found.trainable:
                        self.slots.append(Slot(found, number, key))
            elif not isinstance(leaf, Cell):
                self.slots.append(Slot(leaf, number, None))
            elif id(leaf) not in seen:
                seen.add(id(leaf))
                self.slots.append(Slot(leaf, number, None))
        if len({slot[1:] for slot in self.slots}) < len(self.slots):
            raise StructureError(
                "Two parameters of a module have one path. Rename a key that has a dot in it."
            )

    def paths(self) -> list[str]:
        prefixes = trees.paths(self.structure)
        return [".".join(filter(None, (prefixes[slot.leaf], slot.key))) for slot in self.slots]

    def arrange(self, entries: Sequence[Any]) -> Any:
        """One entry per slot, in the form of a gradient: a module becomes a dict keyed by path."""
        leaves: list[Any] = [{} if isinstance(leaf, Stateful) else None for leaf in self.leaves]
        for slot, entry in zip(self.slots, entries, strict=True):
            if slot.key is None:
                leaves[slot.leaf] = entry
            else:
                leaves[slot.leaf][slot.key] = entry
        return self.structure.unflatten(leaves)

    def gather(self, gradient: Any, what: str) -> Iterator[Any]:
        """The inverse of `arrange`, with None for a module's keys that are left out."""
        parts = trees.flatten_like(self.structure, gradient, what)
        for leaf, part in zip(self.leaves, parts):
            if isinstance(leaf, Stateful):
                known = [key for key, found in walk(leaf) if isinstance(found, Cell)]
                if not isinstance(part, Mapping):
                    raise StructureError(f"{what} for a module must be a dict with keys among {known}.")
                if unknown := sorted(map(str, part.keys() - set(known))):
                    raise StructureError(f"{what} has the keys {unknown}, but the module has {known}.")
        for slot in self.slots:
            yield parts[slot.leaf] if slot.key is None else parts[slot.leaf].get(slot.key)

    def replaced(self, entries: Sequence[Any]) -> Any:
        """The tree with new arrays. Cells and modules stay as they are."""
        leaves = list(self.leaves)
        for slot, entry in zip(self.slots, entries, strict=True):
            if not isinstance(slot.source, Cell):
                leaves[slot.leaf] = entry
        return self.structure.unflatten(leaves)
