"""The trace behind `vmap`. A batched value keeps its batch axis first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import HigherOrder, Primitive, run_rule
from xpgrad.core.values import Params, Trace, Tracer, Value, check_alive, dtype_of, placement


class Batched(Tracer):
    __slots__ = ()

    def __init__(self, trace: Batching, stacked: Value) -> None:
        self.trace = trace
        self.primal = stacked
        self.shape = tuple(stacked.shape[1:])
        self.dtype = dtype_of(stacked)


class Batching(Trace):
    __slots__ = ("backend", "size")
    label = "vmap"
    remedy = "Choose with xp.where or xg.cond, index with arrays, and run host code with xg.callback."

    def __init__(self, size: int, backend: Backend | None) -> None:
        super().__init__()
        self.size = size
        self.backend = backend

    def sample(self, tracer: Tracer) -> Value:
        return ops.slice_axis(tracer.primal, 0, 0) if self.size else None

    def owns(self, value: Value) -> bool:
        return type(value) is Batched and value.trace is self

    def wrap(self, values: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
        return [Batched(self, value) if flag else value for value, flag in zip(values, batched)]

    def stacked(self, value: Value) -> Value:
        """`value` with a batch axis, whether or not it differs between examples."""
        if self.owns(value):
            return value.primal
        return ops.spread(check_alive(value), (self.size, *value.shape), placement(value) or self.backend)

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        batched = [self.owns(arg) for arg in args]
        stacked = [arg.primal if flag else arg for arg, flag in zip(args, batched)]
        # A rule that calls users' functions again needs the trace that their closures belong to.
        context = self if isinstance(primitive, HigherOrder) else self.size
        out = run_rule(self, primitive.batch, stacked, batched, context, **params)
        return self.wrap(*out) if primitive.multiple else Batched(self, out)
