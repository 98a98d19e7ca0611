"""Forward mode: each value carries its tangent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.core.primitive import Primitive, run_rule
from xpgrad.core.values import Params, Trace, Tracer, Value, check_alive, dtype_of


class Dual(Tracer):
    __slots__ = ("tangent",)

    def __init__(self, trace: Forward, primal: Value, tangent: Any) -> None:
        self.trace = trace
        self.primal = primal
        self.shape = primal.shape
        self.dtype = dtype_of(primal)
        self.tangent = tangent


class Forward(Trace):
    __slots__ = ()
    label = "a derivative"
    differentiates = True

    def join(self, primals: Sequence[Value], tangents: Sequence[Any]) -> list[Value]:
        return [x if t is None else Dual(self, x, t) for x, t in zip(primals, tangents)]

    def split(self, values: Sequence[Value]) -> tuple[list[Value], list[Any]]:
        mine = [type(value) is Dual and value.trace is self for value in values]
        primals = [value.primal if own else value for value, own in zip(values, mine)]
        return primals, [value.tangent if own else None for value, own in zip(values, mine)]

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        primals, tangents = self.split(args)
        if not primitive.differentiable:
            return primitive(*primals, **params)
        out, tangent = run_rule(self, primitive.jvp, self, primals, tangents, params)
        return self.join(out, tangent) if primitive.multiple else self.join([out], [tangent])[0]


def push(
    function: Callable[[list[Value]], Sequence[Value]], primals: Sequence[Value], tangents: Sequence[Any]
) -> tuple[list[Value], list[Any]]:
    """The results of `function` and their tangents. A tangent may be masked, or None for zero."""
    trace = Forward()
    try:
        return trace.split(list(map(check_alive, function(trace.join(primals, tangents)))))
    finally:
        trace.alive = False
