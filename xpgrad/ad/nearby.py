"""Marks what `finite_diff` computes next to the point, so that a leak raises as under any other engine."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.core.primitive import Primitive, run_rule
from xpgrad.core.values import Params, Trace, Tracer, Value, check_alive, dtype_of, is_inexact


class _Moved(Tracer):
    __slots__ = ()

    def __init__(self, trace: _Nearby, primal: Value) -> None:
        self.trace = trace
        self.primal = primal
        self.shape = primal.shape
        self.dtype = dtype_of(primal)


class _Nearby(Trace):
    """Passes every op and conversion through."""

    __slots__ = ()
    label = "a derivative"
    differentiates = True

    def mark(self, value: Value) -> Value:
        # A custom function may return what it computed from a closure, in this trace or a newer one.
        is_outer = not isinstance(value, Tracer) or value.trace.id < self.id
        return _Moved(self, value) if is_outer and is_inexact(value) else value

    def unmark(self, value: Value) -> Value:
        return value.primal if type(value) is _Moved and value.trace is self else value

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        out = run_rule(self, primitive, *map(self.unmark, args), **params)
        if not primitive.differentiable:
            return out
        return list(map(self.mark, out)) if primitive.multiple else self.mark(out)

    def concretise(self, tracer: Tracer, kind: type) -> Value:
        return tracer.primal


def evaluate_nearby(function: Callable[[list[Value]], list[Value]], point: Sequence[Value]) -> list[Value]:
    trace = _Nearby()
    try:
        return [trace.unmark(check_alive(out)) for out in function(list(map(trace.mark, point)))]
    finally:
        trace.alive = False
