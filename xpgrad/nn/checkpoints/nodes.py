"""Reading the nodes of a file's description."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from xpgrad.nn.checkpoints.file import File, HostArray

# A JSON value: a plain one, or an object whose first key says what it is.
Node: TypeAlias = Any


def kind_of(node: Node) -> str:
    return next(iter(node)) if isinstance(node, dict) else "value"


def without_state(node: Node) -> Node:
    """An object's state is the tree that its `state_dict` gives."""
    return node["state"] if kind_of(node) == "state" else node


class Reader:
    def __init__(self, file: File) -> None:
        self.file = file

    def array(self, node: Node) -> HostArray:
        array = self.file.tensor(node[kind_of(node)])
        return array.view(np.complex128)[..., 0] if node.get("complex") else array

    def parts(self, node: Node) -> dict[Any, Node] | None:
        """A container's nodes by key."""
        kind = kind_of(node := without_state(node))
        if kind in ("list", "tuple"):
            return dict(enumerate(node[kind]))
        return {self.plain(key): part for key, part in node[kind]} if kind == "dict" else None

    def plain(self, node: Node, place: Callable[[HostArray], Any] = np.asarray) -> Any:
        """The node as dicts, lists, tuples and values, with `place` applied to its arrays."""
        kind = kind_of(node := without_state(node))
        if kind == "value":
            return node
        if kind in ("array", "scalar"):
            return place(self.array(node)) if kind == "array" else self.array(node)[()]
        if kind in ("list", "tuple"):
            return (list if kind == "list" else tuple)(self.plain(part, place) for part in node[kind])
        if kind == "dict":
            return {self.plain(key): self.plain(part, place) for key, part in node[kind]}
        if kind == "complex":
            return complex(*map(self.plain, node[kind]))
        if kind in ("float", "bytes"):
            return float(node[kind]) if kind == "float" else bytes.fromhex(node[kind])
        raise self.file.damaged(f"it has a node of the unknown kind {kind!r}")
