"""A large sparse derivative that is asked for again outside `jit` is compiled.

The function is staged on every call, with all that it captures as inputs, and code is found by the graph.
Whatever shaped the pattern is guarded. So the result is the one that op-by-op evaluation would give.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from xpgrad.ad.engine import Arrays, Engine
from xpgrad.ad.engines import values_of
from xpgrad.ad.flattening import FlatCall
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.frames import current_frame
from xpgrad.core.graph import Graph
from xpgrad.core.handle import Handle
from xpgrad.jacobians.derivative import Derivative
from xpgrad.jacobians.modes import Modes
from xpgrad.jacobians.sparsity.blocks import sparse_blocks
from xpgrad.jacobians.sparsity.detection import Effort, signature_of
from xpgrad.jacobians.sparsity.matrices import matrix
from xpgrad.jacobians.sparsity.staged import StagedCall, stage

# The elements of the arguments, and of all that the function computes, below which nothing is compiled.
_LEAST_ELEMENTS, _LEAST_WORK = 1000, 500_000
# Indices or Python floats may keep changing. After the first few traces, each has to be earned.
_FREE_TRACES, _CALLS_PER_TRACE, _MOST_TRACES = 2, 32, 16


def _compiled(graph: Graph, engines: Sequence[Engine | None], chunk: int | None) -> Any:
    from xpgrad.compiler.jit import jit

    def derivative(primals: Arrays, others: Arrays, constants: Arrays) -> list[Any]:
        def f(primals: Arrays, others: Arrays) -> Arrays:
            return StagedCall(graph, values_of(constants), values_of(others)).function()(*primals)

        call = FlatCall(f, (primals, others), {}, [0])
        with call.frame():
            wanted = Derivative(call, engines, is_many=False)
            blocks = sparse_blocks(wanted, "auto", chunk, Effort(guards_all=True))
        return [matrix(pattern, [Handle(values)]) for pattern, values in itertools.chain(*blocks)]

    return jit(derivative)


class _Family:
    """The graphs that differ only in their floats."""

    def __init__(self) -> None:
        self.calls = 0
        self.last: Graph | None = None
        self.functions: dict[Graph, Any] = {}

    def function_for(self, graph: Graph, engines: Sequence[Engine | None], chunk: int | None) -> Any:
        self.calls, is_repeat, self.last = self.calls + 1, graph == self.last, graph
        traces = sum(function.stats.traces for function in list(self.functions.values()))
        if traces > min(_FREE_TRACES + self.calls // _CALLS_PER_TRACE, _MOST_TRACES):
            return None
        if is_repeat and graph not in self.functions:
            self.functions[graph] = _compiled(graph, engines, chunk)
        return self.functions.get(graph)


@functools.lru_cache(maxsize=4)
def _family(key: Hashable) -> _Family:
    return _Family()


def compiled_matrices(
    call: FlatCall, engines: Sequence[Engine | None], chunk: int | None
) -> list[Any] | None:
    """The blocks for `sparsity="auto"`, leaving `call` evaluated; or None if this call is not compiled."""
    # Compiled code does not trap floating-point errors.
    if current_frame() is not None or call.backend is not NUMPY or "raise" in np.geterr().values():
        return None
    is_small = sum(math.prod(x.shape) for x in call.primals) < _LEAST_ELEMENTS
    if is_small or not all(Modes.of(engine).follow_rules for engine in engines):
        return None
    with call.frame() as frame:
        # The function may change a large captured array after it has used it.
        frame.shared.fixes_captures = True
        if (found := stage(call)) is None:
            return None
    staged, twin = found
    work = sum(math.prod(var.shape) for node in staged.graph.nodes for var in node.outputs)
    if work < _LEAST_WORK or any(exact is not None for exact in twin.exact):
        return None
    family = _family((signature_of(staged.graph), tuple(map(type, engines)), chunk))
    if (function := family.function_for(staged.graph, engines, chunk)) is None:
        return None
    matrices: list[Any] = function(*map(tuple, (call.primals, staged.others, staged.constants)))
    if call.has_aux or twin.writes:
        with call.frame():
            call.ensure_evaluated()
    else:
        call.structure, call.exact = twin.structure, twin.exact
    return matrices
