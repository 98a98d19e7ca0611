"""The primitive behind a call to a function that has its own derivative rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from xpgrad.backends.base import Backend
from xpgrad.core import primitives as ops
from xpgrad.core.batching import Batching
from xpgrad.core.cells import Cell
from xpgrad.core.frames import Frame
from xpgrad.core.graph import Graph
from xpgrad.core.primitive import HigherOrder
from xpgrad.core.staging import Staging, StagingFrame, var_like
from xpgrad.core.values import Params, Value, newest_trace, spec_of
from xpgrad.errors import ConversionError, UnsupportedError

# From residuals and the results' cotangents to the arguments', with None for zero.
Backward: TypeAlias = Callable[[Sequence[Value], Sequence[Value]], list[Value]]
# From the arguments and their tangents, with None for zero, to the results and theirs.
Push: TypeAlias = Callable[[Sequence[Value], Sequence[Value]], tuple[list[Value], list[Value]]]


class Rules(NamedTuple):
    """A custom function on flat values. Its arguments are the last `arity` operands; the rest it captured.

    It has `forward` for reverse mode, `push` for forward mode, or both.
    """

    name: str
    arity: int
    primal: Callable[[Sequence[Value]], list[Value]]
    forward: Callable[[Sequence[Value]], tuple[list[Value], list[Value], Backward]] | None
    push: Push | None

    def wrapped(self, primal: Any, forward: Any, push: Push) -> Rules:
        return self._replace(primal=primal, forward=self.forward and forward, push=self.push and push)


def captured_error(name: str) -> UnsupportedError:
    return UnsupportedError(
        f"The custom function {name} uses a traced value or a cell that is not among its arguments, "
        "so its rule cannot account for it. Pass it as an argument."
    )


class _Sealed(Frame):
    """For rules that may run after the loop body that called them, when its cells have moved on."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def inherit(self, cell: Cell) -> Value:
        raise captured_error(self.name)

    def write(self, cell: Cell, value: Value) -> None:
        raise captured_error(self.name)


def _recorded(args: Sequence[Value], name: str, primal: Any) -> tuple[Graph, list[Value]]:
    with StagingFrame() as frame, _Sealed(name):
        inputs = [frame.trace.input(arg) for arg in args]
        return frame.trace.graph(inputs, primal(inputs))


def _stage(args: Sequence[Value], rules: Rules, trace: Staging) -> list[Value]:
    try:
        body, captured = _recorded(args, rules.name, rules.primal)
    except ConversionError:
        if not trace.runs_once:
            raise
        from xpgrad.core.callback import as_callback

        # It needs plain arrays, as it would have had outside the branch.
        body, captured = _recorded(args, rules.name, as_callback(rules.primal, args))
    skipped = len(captured)

    def forward(values: Sequence[Value]) -> tuple[list[Value], list[Value], Backward]:
        assert rules.forward is not None
        with _Sealed(rules.name):
            outputs, residuals, backward = rules.forward(values[skipped:])

        def sealed_backward(residuals: Sequence[Value], cotangents: Sequence[Value]) -> list[Value]:
            with _Sealed(rules.name):
                return backward(residuals, cotangents)

        return outputs, residuals, sealed_backward

    def push(values: Sequence[Value], tangents: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        assert rules.push is not None
        with _Sealed(rules.name):
            return rules.push(values[skipped:], tangents)

    return custom_call(*captured, *args, rules=rules.wrapped(body.run, forward, push), body=body)  # type: ignore[no-any-return]


class _CustomCall(HigherOrder):
    """`body` is the function's graph once a loop body has recorded the call, and None before."""

    def __call__(self, *args: Value, **params: Any) -> Any:
        trace, rules = newest_trace(args), params["rules"]
        if trace is None or (isinstance(trace, Staging) and trace.outermost):
            return rules.primal(args)
        if isinstance(trace, Staging) and params["body"] is None:
            return _stage(args, rules, trace)
        return super().__call__(*args, **params)

    def locate(self, backends: Sequence[Backend | None], params: Params) -> Any:
        return [var_like(atom).backend for atom in params["body"].outputs]


def _batch(
    args: Sequence[Value], batched: Sequence[bool], outer: Batching, *, rules: Rules, body: Graph | None
) -> Any:
    def trace_for(values: Sequence[Value]) -> Batching:
        # The running trace if that keeps traces in order, so that closures over it still work.
        newest = newest_trace(values)
        usable = outer.alive and (newest is None or newest.id < outer.id)
        return outer if usable else Batching(outer.size, outer.backend)

    def primal(values: Sequence[Value]) -> list[Value]:
        trace = trace_for(values)
        return list(map(trace.stacked, rules.primal(trace.wrap(values, batched))))

    def forward(values: Sequence[Value]) -> tuple[list[Value], list[Value], Backward]:
        assert rules.forward is not None
        trace = trace_for(values)
        outputs, residuals, backward = rules.forward(trace.wrap(values, batched))
        varying = list(map(trace.owns, residuals))

        def backward_for_all(residuals: Sequence[Value], cotangents: Sequence[Value]) -> list[Value]:
            trace = trace_for([*residuals, *cotangents])
            found = backward(trace.wrap(residuals, varying), trace.wrap(cotangents, [True] * len(cotangents)))
            stacked = [None if t is None else trace.stacked(t) for t in found]
            flags = batched[len(batched) - rules.arity :]
            return [
                t if t is None or flag else ops.sum_to(t, tuple(t.shape[1:]))
                for t, flag in zip(stacked, flags)
            ]

        kept = [value.primal if flag else value for value, flag in zip(residuals, varying)]
        return list(map(trace.stacked, outputs)), kept, backward_for_all

    def push(values: Sequence[Value], tangents: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        assert rules.push is not None
        trace, flags = trace_for([*values, *tangents]), batched[len(batched) - rules.arity :]
        moving = trace.wrap(tangents, [flag and t is not None for flag, t in zip(flags, tangents)])
        outputs, pushed = rules.push(trace.wrap(values, batched), moving)
        return list(map(trace.stacked, outputs)), [None if t is None else trace.stacked(t) for t in pushed]

    outputs = custom_call(*args, rules=rules.wrapped(primal, forward, push), body=None)
    return outputs, [True] * len(outputs)


custom_call: HigherOrder = _CustomCall(
    "custom_call",
    impl=lambda *args, rules, body: body.run(args, plain=True),
    shape=lambda *args, rules, body: [spec_of(atom) for atom in body.outputs],
    batch=_batch,
    multiple=True,
)
