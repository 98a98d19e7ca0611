"""The user's function as a graph, for the two faster ways that need one. Nothing depends on success."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xpgrad.ad.engine import Arrays, FlatFunction
from xpgrad.ad.engines import handles, values_of
from xpgrad.ad.flattening import FlatCall
from xpgrad.core.boundary import Arguments
from xpgrad.core.callback import host_call
from xpgrad.core.custom_call import custom_call
from xpgrad.core.frames import Frame
from xpgrad.core.graph import Graph
from xpgrad.core.handle import Handle
from xpgrad.core.primitive import Primitive
from xpgrad.core.primitives import Creation
from xpgrad.core.staging import Staged, Staging, StagingFrame
from xpgrad.core.values import Params, Tracer, Value, is_inexact, newest_trace, tick

_MOST_NODES = 2000


class _Abandoned(BaseException):
    """It is no `Exception`, so that users' handlers do not catch it and take another path."""


def _holds_python(primitive: Primitive, params: Params) -> bool:
    nodes = params["body"].nodes if params.get("body") else ()
    return primitive in (custom_call, host_call) or any(_holds_python(n.primitive, n.params) for n in nodes)


class _Attempt(Staging):
    __slots__ = ()
    label = "a sparse derivative"

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if isinstance(primitive, Creation) and newest_trace(args) is None:
            # The function may keep what it makes for later calls, as it can when it runs op by op.
            return primitive.evaluate(args, params)
        if len(self.nodes) >= _MOST_NODES or _holds_python(primitive, params):
            raise _Abandoned
        return super().process(primitive, args, params)

    def concretise(self, tracer: Tracer, kind: type) -> Value:
        if (fixed := self.constant(tracer)) is None:
            raise _Abandoned
        return fixed


class StagedCall(NamedTuple):
    """`graph` takes `constants`, the floats in the `other` arguments, and then the primals."""

    graph: Graph
    constants: Sequence[Value]
    others: Sequence[Value]

    def function(self, boxing: Callable[..., Arguments] = Arguments) -> FlatFunction:
        def f(*arrays: Any) -> Arrays:
            arguments = boxing(Frame(), borrow=False)
            others = [arguments.box(None, value) for value in self.others]
            return handles(self.graph.run([*self.constants, *values_of([*others, *arrays])]))

        return f


def stage(call: FlatCall) -> tuple[StagedCall, FlatCall] | None:
    """The graph, and a copy of `call` that has seen the function's results. None if Python needs values."""
    trace, others = _Attempt(), dict[Staged, Value]()

    class StagedArguments(Arguments):
        def box(self, source: Any, value: Value, *, alone: bool = False) -> Handle:
            if is_inexact(value) and not (type(value) is Staged and value.trace is trace):
                others[(staged := trace.input(value))] = value
                value = staged
            return super().box(source, value, alone=alone)

    twin = copy.copy(call)
    twin.primals, twin.writes, twin.since = list(map(trace.input, call.primals)), None, tick()
    try:
        with StagingFrame(call.backend, trace):
            outputs = values_of(twin(*handles(twin.primals), boxing=StagedArguments))
            graph, constants = trace.graph([*others, *twin.primals], outputs)
    except (_Abandoned, Exception):
        # A fault of the function's own comes up again when it is run with values.
        return None
    return StagedCall(graph, constants, list(others.values())), twin
