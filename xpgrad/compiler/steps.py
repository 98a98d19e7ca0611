"""A variant's steps, in terms of the user's own ops and lines."""

from __future__ import annotations

import linecache
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from xpgrad.compiler.variant import Variant
from xpgrad.core.graph import Graph, Node

_MOST_OPS = 8
_PREFIXES = {"library": "library call ", "host": "host op "}


class Step(NamedTuple):
    """A "kernel", a "library" call, a "host" op, a "loop" or a backend's "op", inside `depth` loops.

    `words` are the part of a native program that it takes up.
    """

    kind: str
    description: str
    nodes: Sequence[Node]
    depth: int = 0
    words: range = range(0)

    @property
    def ops(self) -> tuple[str, ...]:
        return tuple(node.primitive.name for node in self.nodes)

    @property
    def lines(self) -> tuple[str, ...]:
        """The one with most ops is first."""
        return tuple(line for line, _ in Counter(n.where for n in self.nodes if n.where).most_common())


def program_of(variant: Variant) -> Any:
    """Its compiled program, or None if it is replayed."""
    return getattr(variant.executable, "program", None)


def _replayed(graph: Graph) -> list[Step]:
    return [
        Step("op", f"{node.primitive.name} on {node.outputs[0].backend or 'the host'}", [node])
        for node in graph.nodes
    ]


def steps_of(variant: Variant) -> list[Step]:
    """The code may have come from an equal graph with other lines, so the nodes are the variant's own."""
    if (program := program_of(variant)) is None:
        return _replayed(variant.graph)
    steps, nodes = [], variant.graph.all_nodes
    for step in program.steps:
        text = _PREFIXES.get(step.kind, "") + step.description
        text += f", in {step.chunks} chunks" if step.chunks > 1 else ""
        steps.append(
            Step(step.kind, text, [nodes[n] for n in step.nodes], step.depth, range(step.start, step.end))
        )
    return steps


def ops_text(ops: Iterable[str]) -> str:
    names = [name if count == 1 else f"{name} x{count}" for name, count in Counter(ops).items()]
    return ", ".join(names[:_MOST_OPS] + ["..."] * (len(names) > _MOST_OPS))


def source_of(where: str) -> str:
    file, _, number = where.rpartition(":")
    return linecache.getline(file, int(number)).strip()


class Text(str):
    """Text that a prompt shows as it is, with no quotes or escapes."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)
