"""A compiled graph as plain data. Running one needs none of the passes that made it."""

from typing import Any, NamedTuple

from xpgrad.backends.base import DType
from xpgrad.compiler.llvm.machine import Code
from xpgrad.compiler.summary import BufferSummary, StepSummary
from xpgrad.core.graph import Node
from xpgrad.core.values import Shape

# What a link asks for: the address of a kernel or a library call, by its number; of the pool's `share`
# or its state; or of the function that lets Python handle signals.
KERNEL, LIBRARY, SHARE, POOL_STATE, POLL = range(5)


class Window(NamedTuple):
    """An array that starts `start` bytes into the `size` bytes at `offset` from a slot's pointer."""

    slot: int
    offset: int
    size: int
    start: int
    shape: Shape
    strides: tuple[int, ...]
    dtype: DType


class LibraryOp(NamedTuple):
    """An operand is a `Window` or a literal. Of `node`, only the primitive, parameters and line count.

    `source` numbers the node in `graph.all_nodes` that it is, or was made from.
    """

    node: Node
    operands: list[Any]
    results: list[Window]
    source: int | None


class Program(NamedTuple):
    """`words` are the runner's, but for the addresses, which `links` place: (word, kind, number).

    A kernel is a function's name in some code, which lives as long as the program does.
    `overwritable` pairs the inputs and outputs that may be one array.
    """

    words: list[int]
    links: list[tuple[int, int, int]]
    kernels: list[tuple[Code, str]]
    library: list[LibraryOp]
    arena_bytes: int
    overwritable: frozenset[tuple[int, int]]
    steps: list[StepSummary]
    buffers: list[BufferSummary]
    from_disk: bool = False
