"""What a compiled program tells `explain` and `profile` about itself, whatever its target."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from xpgrad.core.graph import Graph, Node


class StepSummary(NamedTuple):
    """A "kernel", a "library" call, an op on the "host" or a "loop", inside `depth` loops.

    Native code has it in `words[start:end]`.
    `nodes` number those that it works out in `graph.all_nodes`, so that they hold for any equal graph.
    `kernel` is its number among the program's kernels, if it is one.
    """

    kind: str
    description: str
    depth: int
    start: int
    end: int
    nodes: tuple[int, ...]
    kernel: int | None = None
    chunks: int = 1


class BufferSummary(NamedTuple):
    """A temporary of `size` elements, `offset` bytes into the arena."""

    dtype: str
    size: int
    offset: int


def numbered(graph: Graph, numbers: Iterator[int]) -> Graph:
    """With each node's number in `all_nodes` for its line, which passes hand on to the nodes they make."""
    nodes = []
    for primitive, inputs, params, outputs, _ in graph.nodes:
        where = str(next(numbers))
        if "body" in params:
            params = {**params, "body": numbered(params["body"], numbers)}
        nodes.append(Node(primitive, inputs, params, outputs, where))
    return Graph(graph.inputs, nodes, graph.outputs)


def numbers_of(nodes: Iterable[Node]) -> tuple[int, ...]:
    return tuple(dict.fromkeys([int(node.where) for node in nodes if node.where]))
