"""Choosing how a graph runs, and keeping what was compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Protocol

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
    # Whether it is the host's own machine code.
    is_native: bool

    def for_graph(self, graph: Graph) -> Executable:
        """What a variant with an equal graph runs. It is this, unless it has to name that graph's lines."""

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
    is_native = False

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def for_graph(self, graph: Graph) -> Executable:
        return self

    def __call__(self, inputs: list[Value]) -> list[Value]:
        with np.errstate(all="ignore"):
            return [(placement(out) or NUMPY).copy(out) for out in self.graph.run(inputs, plain=True)]

    def overwrite(
        self, inputs: list[Value], sources: Value, commit: Callable[[list[Value]], None]
    ) -> list[Value]:
        commit(outputs := self(inputs))
        return outputs


def _devices(graph: Graph) -> set[Any]:
    """Every backend but NumPy that holds one of its values."""
    atoms = [*graph.inputs, *(atom for node in graph.all_nodes for atom in (*node.inputs, *node.outputs))]
    return {atom.backend for atom in atoms if type(atom) is Var} - {None, NUMPY}


@functools.lru_cache(maxsize=_MOST_CACHED)
def executable_for(graph: Graph) -> Executable:
    """Code for a simplified graph. Equal graphs share it."""
    if not (devices := _devices(graph)):
        from xpgrad.compiler.llvm.executable import NativeExecutable
        from xpgrad.compiler.llvm.programs import program_for

        return NativeExecutable(graph, program_for(graph))
    if (device := devices.pop()).kernel_language is None or devices:
        return Replay(graph)
    from xpgrad.compiler.device.executable import DeviceExecutable

    return DeviceExecutable(graph, device)
