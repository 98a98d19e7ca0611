"""The batching rule of the `scan` primitive."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.batching import Batching
from xpgrad.core.graph import Var
from xpgrad.core.loop import Loop, scan, stage_loop
from xpgrad.core.staging import lifted
from xpgrad.core.values import Value, placement


def _any(flags: Value) -> Value:
    return ops.reshaped(ops.reduce_sum(flags, axes=(0,)), ())


def _rows_where(flags: Value, x: Value, y: Value) -> Value:
    return ops.where(ops.reshaped(flags, (*flags.shape, *(1,) * (len(x.shape) - 1))), x, y)


def _until_all_stop(
    loop: Loop, outer: Batching, invariants: list[Value], batched: list[bool], init: list[Value]
) -> list[Value]:
    """Each example has its own flag.

    One that has stopped does the work of one that has not, and the result is thrown away. So it meets no
    error, and puts no NaN in the derivative of what they share.
    """
    if outer.size == 0:
        return init

    def step(carry: list[Value], _: list[Value]) -> tuple[list[Value], list[Value]]:
        carry = carry[1:]
        active, flags = carry[0], [*batched, *[True] * len(carry)]
        dtype = (placement(active) or NUMPY).default_dtype("i")
        donor = ops.argmax(ops.convert(active, dtype), axis=0, dtype=dtype)
        inputs = [
            _rows_where(active, x, ops.take(ops.stop_gradient(x), donor)) if flag else x
            for x, flag in zip([*lifted(invariants), *carry], flags)
        ]
        trace = Batching(outer.size, outer.backend)
        outputs = map(trace.stacked, loop.body.run(trace.wrap(inputs, flags)))
        carry = [_rows_where(active, new, old) for new, old in zip(outputs, carry)]
        return [_any(carry[0]), *carry], []

    init = [_any(init[0]), *init]
    new, captured = stage_loop(step, init, [], length=loop.length, stops=True)
    return new.run([*captured, *init])[1:]


def batch_loop(args: Sequence[Value], batched: Sequence[bool], outer: Batching, **params: Any) -> Any:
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
            trace.wrap([*loop.inside(invariants), *carry, *slices], [*fixed_flags, *carry_flags, *xs_flags])
        )
        found[:] = map(trace.owns, outputs)
        found[: loop.carried] = [new or old for new, old in zip(found, carry_flags)]
        outputs = [trace.stacked(output) if flag else output for output, flag in zip(outputs, found)]
        if found[: loop.carried] != carry_flags:
            # A carry that has just become batched does not fit yet; this recording will be made again.
            return carry, []
        return outputs[: loop.carried], outputs[loop.carried :]

    while True:
        if loop.stops and carry_flags[0]:
            init = [x if flag else outer.stacked(x) for x, flag in zip(init, carry_flags)]
            return _until_all_stop(loop, outer, invariants, fixed_flags, init), [True] * loop.carried
        variables = widened(carry_vars, carry_flags), widened(slice_vars, xs_flags)
        new, captured = stage_loop(
            step, *variables, length=loop.length, reverse=loop.reverse, stops=loop.stops
        )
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


scan.batch = batch_loop
