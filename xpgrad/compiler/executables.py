"""Choosing how a graph runs, and keeping what was compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Protocol

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.graph import Graph, Var
from xpgrad.core.values import Value, placement

_MOST_CACHED = 128


class Executable(Protocol):
    kernels: int
    # Whether its code was read from the disk cache, so that nothing was compiled.
    from_disk: bool
    # The graph that it was built from, and not merely an equal one.
    graph: Graph
    # The inputs and outputs that may be one array, by their numbers.
    overwritable: frozenset[tuple[int, int]]

    def __call__(self, inputs: list[Value]) -> list[Value]:
        """The graph's outputs, as arrays that nothing else holds."""

    def overwrite(
        self, inputs: list[Value], sources: Value, commit: Callable[[list[Value]], None]
    ) -> list[Value]:
        """A call in which output `n` may take the array of input `sources[n]`, if only a cell holds that.

        Once any input has changed `commit` runs, even on Ctrl-C, and maybe twice.
        """


class Replay(Executable):
    """The graph, op by op, through each array's own backend."""

    kernels = 0
    from_disk = False
    overwritable = frozenset()

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def __call__(self, inputs: list[Value]) -> list[Value]:
        with np.errstate(all="ignore"):
            return [(placement(out) or NUMPY).copy(out) for out in self.graph.run(inputs, plain=True)]

    def overwrite(
        self, inputs: list[Value], sources: Value, commit: Callable[[list[Value]], None]
    ) -> list[Value]:
        commit(outputs := self(inputs))
        return outputs


def _is_on_host(graph: Graph) -> bool:
    atoms = [*graph.outputs, *(atom for node in graph.nodes for atom in (*node.inputs, *node.outputs))]
    on_host = all(atom.backend in (None, NUMPY) for atom in (*atoms, *graph.inputs) if type(atom) is Var)
    return on_host and all(_is_on_host(node.params["body"]) for node in graph.nodes if "body" in node.params)


@functools.lru_cache(maxsize=_MOST_CACHED)
def executable_for(graph: Graph) -> Executable:
    """Code for a simplified graph. Equal graphs share it."""
    if not _is_on_host(graph):
        return Replay(graph)
    from xpgrad.compiler.llvm.executable import NativeExecutable
    from xpgrad.compiler.llvm.programs import program_for

    return NativeExecutable(graph, program_for(graph))
