"""The `scan` primitive, and the one way in which its derivatives and batching rule build new loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.batching import Batching
from xpgrad.core.graph import Graph, Var
from xpgrad.core.primitive import HigherOrder
from xpgrad.core.staging import StagingFrame, var_like
from xpgrad.core.values import Params, Spec, Value, spec_of


class Loop(NamedTuple):
    """The parameters of a scan. `body` maps (*invariants, *carry, *slices) to (*carry, *outputs)."""

    body: Graph
    invariants: int
    carried: int
    length: int
    reverse: bool

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        end = self.invariants + self.carried
        return list(operands[: self.invariants]), list(operands[self.invariants : end]), list(operands[end:])

    def run(self, operands: Sequence[Value]) -> list[Value]:
        return scan(*operands, **self._asdict())  # type: ignore[no-any-return]


def _run(*operands: Value, **params: Any) -> list[Value]:
    loop = Loop(**params)
    invariants, carry, xs = loop.split(operands)
    stacks = []
    for var in map(var_like, loop.body.outputs[loop.carried :]):
        backend = var.backend or NUMPY
        dtype, shape = backend.native_dtype(var.dtype), (loop.length, *var.shape)
        stacks.append(backend.run(backend.xp.empty, shape, dtype=dtype, device=backend.device))
    for step in range(loop.length)[:: -1 if loop.reverse else 1]:
        slices = [ops.index.evaluate([x], {"at": ops.along(x.shape, 0, step)}) for x in xs]
        outputs = loop.body.run([*invariants, *carry, *slices], plain=True)
        carry = outputs[: loop.carried]
        for stack, output in zip(stacks, outputs[loop.carried :]):
            stack[step, ...] = output
    return [*carry, *stacks]


def _shapes(*operands: Value, **params: Any) -> list[Spec]:
    loop = Loop(**params)
    specs = [spec_of(atom) for atom in loop.body.outputs]
    return specs[: loop.carried] + [
        Spec((loop.length, *shape), dtype) for shape, dtype in specs[loop.carried :]
    ]


def slice_var(stacked: Value) -> Var:
    whole = var_like(stacked)
    return Var(whole.shape[1:], whole.dtype, whole.backend)


def stage_loop(
    step: Callable[[list[Value], list[Value]], tuple[list[Value], list[Value]]],
    carry: Sequence[Value | Var],
    slices: Sequence[Var],
    *,
    length: int,
    reverse: bool,
) -> tuple[Loop, list[Value]]:
    """Record `step(carry, slices) -> (carry, outputs)`. What it closes over comes back as the invariants."""
    with StagingFrame() as frame:
        carried, sliced = ([frame.trace.input(like) for like in group] for group in (carry, slices))
        new_carry, outputs = step(list(carried), list(sliced))
        new_carry = [ops.spread(new, old.shape, old.backend) for new, old in zip(new_carry, carried)]
        body, invariants = frame.trace.graph([*carried, *sliced], [*new_carry, *outputs])
    return Loop(body, len(invariants), len(carried), length, reverse), invariants


def _batch(args: Sequence[Value], batched: Sequence[bool], outer: Batching, **params: Any) -> Any:
    loop = Loop(**params)
    invariants, init, xs = loop.split(args)
    fixed_flags, carry_flags, xs_flags = loop.split(batched)
    _, carry_vars, slice_vars = loop.split(loop.body.inputs)
    xs = [ops.move_axis(x, 0, 1) if flag else x for x, flag in zip(xs, xs_flags)]
    found: list[bool] = []

    def widened(variables: Sequence[Var], flags: Sequence[bool]) -> list[Var]:
        return [
            Var((outer.size, *var.shape), var.dtype, var.backend or outer.backend) if flag else var
            for var, flag in zip(variables, flags)
        ]

    def step(carry: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        trace = Batching(outer.size, outer.backend)
        outputs = loop.body.run(
            trace.wrap([*invariants, *carry, *slices], [*fixed_flags, *carry_flags, *xs_flags])
        )
        found[:] = map(trace.owns, outputs)
        found[: loop.carried] = [new or old for new, old in zip(found, carry_flags)]
        outputs = [trace.stacked(output) if flag else output for output, flag in zip(outputs, found)]
        if found[: loop.carried] != carry_flags:
            # A carry that has just become batched does not fit yet; this recording will be made again.
            return carry, []
        return outputs[: loop.carried], outputs[loop.carried :]

    while True:
        variables = widened(carry_vars, carry_flags), widened(slice_vars, xs_flags)
        new, captured = stage_loop(step, *variables, length=loop.length, reverse=loop.reverse)
        if found[: loop.carried] == carry_flags:
            break
        init = [outer.stacked(x) if now and not was else x for x, now, was in zip(init, found, carry_flags)]
        carry_flags = found[: loop.carried]
    results = new.run([*captured, *init, *xs])
    stacks = [
        ops.move_axis(y, 1, 0) if flag else y
        for y, flag in zip(results[loop.carried :], found[loop.carried :])
    ]
    return [*results[: loop.carried], *stacks], found


class _Scan(HigherOrder):
    def locate(self, backends: Sequence[Backend | None], params: Params) -> Any:
        loop = Loop(**params)
        variables = [*loop.split(loop.body.inputs)[1], *loop.body.outputs[loop.carried :]]
        return [var_like(atom).backend for atom in variables]


scan = _Scan("scan", impl=_run, shape=_shapes, batch=_batch, multiple=True)
