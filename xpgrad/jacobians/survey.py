"""One evaluation that learns the sizes of a function's results and of what it computes on the way."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from xpgrad.ad.engine import FlatFunction
from xpgrad.ad.engines import on_values
from xpgrad.core.batching import Batched
from xpgrad.core.graph import Graph, Var
from xpgrad.core.primitive import Primitive, run_rule
from xpgrad.core.staging import var_like
from xpgrad.core.values import Params, Trace, Tracer, Value, check_alive, dtype_of, is_inexact


def examples_in(value: Value) -> int:
    """How many arrays `value` stands for, under the enclosing `vmap`s."""
    count = 1
    while isinstance(value, Tracer):
        count *= value.primal.shape[0] if type(value) is Batched else 1
        value = getattr(value, "primal", None)
    return count


def bytes_of(value: Value) -> int:
    return math.prod(value.shape) * dtype_of(value).itemsize * examples_in(value)


def _bytes_within(params: Params) -> tuple[int, int]:
    """What one pass of an op's body computes, and what all its passes hand on to one another."""
    if not isinstance(body := params.get("body"), Graph):
        return 0, 0
    once = sum(bytes_of(var) for node in body.nodes for var in node.outputs)
    nested = sum(_bytes_within(node.params)[0] for node in body.nodes)
    return once + nested, sum(map(bytes_of, body.outputs)) * (params.get("length") or 1)


class _Counted(Tracer):
    __slots__ = ("size",)
    trace: _Counting

    def __init__(self, trace: _Counting, primal: Value) -> None:
        self.trace = trace
        self.primal = primal
        self.shape = primal.shape
        self.dtype = dtype_of(primal)
        self.size = bytes_of(primal)
        trace.live += self.size
        trace.total += self.size
        trace.peak = max(trace.peak, trace.live)

    def __del__(self) -> None:
        self.trace.live -= self.size


class _Counting(Trace):
    """Passes every op and conversion through, and counts the bytes of the values that would have tangents."""

    __slots__ = ("live", "peak", "total")
    label = "a derivative"
    differentiates = True

    def __init__(self) -> None:
        super().__init__()
        self.live = self.peak = self.total = 0

    def mark(self, value: Value) -> Value:
        # A custom function may return what it computed from a closure, in this trace or a newer one.
        is_outer = not isinstance(value, Tracer) or value.trace.id < self.id
        return _Counted(self, value) if is_outer and is_inexact(value) else value

    def unmark(self, value: Value) -> Value:
        return value.primal if type(value) is _Counted and value.trace is self else value

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        out = run_rule(self, primitive, *map(self.unmark, args), **params)
        if not primitive.differentiable:
            return out
        marked = list(map(self.mark, out)) if primitive.multiple else self.mark(out)
        if "body" in params:
            once, handed_on = (size * max(map(examples_in, args)) for size in _bytes_within(params))
            self.peak = max(self.peak, self.live + once)
            self.total += once + handed_on
        return marked

    def concretise(self, tracer: Tracer, kind: type) -> Value:
        return tracer.primal


class Survey(NamedTuple):
    """`peak` is the most bytes of varying values alive at once, and `total` is the bytes of them all."""

    outputs: Sequence[Var]
    examples: int
    peak: int
    total: int

    @property
    def bytes_per_direction(self) -> int:
        # Beside each tangent are its mask and the terms that it is summed from.
        return 3 * self.peak


def survey(f: FlatFunction, primals: Sequence[Value]) -> Survey:
    trace = _Counting()
    try:
        outputs = [trace.unmark(check_alive(out)) for out in on_values(f)(list(map(trace.mark, primals)))]
    finally:
        trace.alive = False
    examples = max(map(examples_in, [*primals, *outputs]), default=1)
    peak = max(trace.peak, sum(map(bytes_of, outputs)))
    return Survey(list(map(var_like, outputs)), examples, peak, max(trace.total, peak))
