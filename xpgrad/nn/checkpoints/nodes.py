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

    def tree(self) -> Node:
        """The root, once every node has been seen to be well formed."""
        try:
            self._check(tree := (self.file.content or {})["tree"])
        except (LookupError, TypeError, ValueError, StopIteration, RecursionError) as error:
            raise self.file.damaged(f"its description is malformed ({error!r})") from error
        return tree

    def _check(self, node: Node) -> None:
        kind = kind_of(node)
        if kind in ("array", "scalar"):
            if node[kind] not in (self.file.content or {})["tensors"]:
                raise KeyError(node[kind])
        elif kind in ("state", "list", "tuple"):
            for part in [node[kind]] if kind == "state" else node[kind]:
                self._check(part)
        elif kind == "dict":
            for key, part in node[kind]:
                hash(self.plain(key))
                self._check(part)
        else:
            self.plain(node)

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
        return {"float": float, "bytes": bytes.fromhex}[kind](node[kind])
