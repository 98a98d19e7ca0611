"""Branches, loops, calls of a model's own functions, and sequences, which are Python's lists."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.core.branches import cond
from xpgrad.core.frames import current_frame
from xpgrad.core.scan import scan, while_loop
from xpgrad.errors import ConversionError, ShapeError, StructureError
from xpgrad.onnx.ops.shapes import pieces
from xpgrad.onnx.ops.table import Context, Known, axis_of, ints, lifted, on_host, one, op
from xpgrad.onnx.program import Program


def _is_recorded(flag: Any) -> bool:
    """Whether a graph is being recorded in which Python should not choose by `flag`."""
    frame = current_frame()
    return type(flag) is not Known and frame is not None and frame.stage is not None


op("Call", takes_anything=True)(lambda *args, body, context: tuple(context.run(body, args)))


@op("If", takes_anything=True)
def _if(flag: Any, *, then_branch: Program, else_branch: Program, context: Context) -> Any:
    def both() -> Any:
        branches = (lambda own=own: lifted(context.run(own, ())) for own in (then_branch, else_branch))
        return tuple(cond(xp.reshape(flag, ()), *branches))

    if _is_recorded(flag):
        try:
            return both()
        except (ShapeError, StructureError):  # The branches' results differ in shape, so it takes a guard.
            pass
    try:
        taken = one(on_host(flag))
    except ConversionError:
        return both()
    return tuple(context.run(then_branch if taken else else_branch, ()))


def _recorded_loop(first: int, limit: Any, flag: Any, state: Any, body: Program, context: Context) -> Any:
    def goes_on(carry: Any) -> Any:
        return (
            carry[1]
            if limit is None
            else xp.logical_and(carry[1], xp.less(carry[0], xp.reshape(lifted(limit), ())))
        )

    def step(carry: Any) -> Any:
        again, *new = lifted(context.run(body, carry))
        return [xp.add(carry[0], 1), carry[1] if flag is None else xp.reshape(again, ()), *new]

    start = xp.asarray(True) if flag is None else xp.reshape(lifted(flag), ())
    return tuple(
        while_loop(goes_on, step, [xp.full((), first, dtype=xp.int64), start, *lifted(list(state))])[2:]
    )


@op("Loop", takes_anything=True)
def _loop(limit: Any = None, flag: Any = None, *state: Any, body: Program, context: Context) -> Any:
    """It is unrolled, unless values decide its length and every pass keeps the same shapes."""
    carried, rows = len(state), []
    most = None if limit is None or _is_recorded(limit) else int(one(on_host(limit)))
    for number in itertools.count() if most is None else range(most):
        varies = any(own is not None and _is_recorded(own) for own in (limit, flag))
        if varies and number <= 1 and len(body.outputs) == 1 + carried and list not in map(type, state):
            try:
                return _recorded_loop(number, limit, flag, state, body, context)
            except (ShapeError, StructureError):
                pass
        if (flag is not None and not one(on_host(flag))) or (
            limit is not None and number >= one(on_host(limit))
        ):
            break
        going = Known(np.array(True)) if flag is None else flag
        again, *results = context.run(body, [Known(np.array(number, np.int64)), going, *state])
        flag, state = None if flag is None else again, tuple(results[:carried])
        rows.append(lifted(results[carried:]))
    if not rows and len(body.outputs) > 1 + carried:
        rows = [
            lifted(
                context.run(body, [Known(np.array(0, np.int64)), Known(np.array(True)), *state])[
                    1 + carried :
                ]
            )
        ]
        return *state, *(xp.stack([y])[:0, ...] for y in rows[0])
    return *state, *map(xp.stack, zip(*rows))


@op("Scan", takes_anything=True, since=9)
def _scan(
    *args: Any,
    body: Program,
    num_scan_inputs: int,
    context: Context,
    scan_input_axes: Any = (),
    scan_input_directions: Any = (),
    scan_output_axes: Any = (),
    scan_output_directions: Any = (),
) -> Any:
    carried, given = len(args) - num_scan_inputs, lifted(list(args))

    def options(arrays: Any, axes: Any, directions: Any) -> Any:
        return zip(arrays, axes or itertools.repeat(0), directions or itertools.repeat(0))

    def step(state: Any, slices: Any) -> Any:
        results = lifted(context.run(body, [*state, *slices]))
        return results[:carried], results[carried:]

    xs = [
        xp.moveaxis(xp.flip(x, axis=axis) if backwards else x, axis, 0)
        for x, axis, backwards in options(given[carried:], scan_input_axes, scan_input_directions)
    ]
    state, stacks = scan(step, given[:carried], xs)
    ys = options(stacks, scan_output_axes, scan_output_directions)
    return *state, *(
        xp.moveaxis(xp.flip(y, axis=0) if backwards else y, 0, axis) for y, axis, backwards in ys
    )


def _place(items: list[Any], position: Any) -> int:
    return axis_of(on_host(position), len(items))


op("SequenceEmpty", takes_anything=True)(lambda *, dtype=None: [])
op("SequenceConstruct", takes_anything=True)(lambda *items: list(items))
op("SequenceLength", takes_anything=True)(lambda items: Known(np.array(len(items), np.int64)))
op("SequenceAt", takes_anything=True)(lambda items, position: items[_place(items, position)])


@op("SequenceInsert", takes_anything=True)
def _insert(items: list[Any], item: Any, position: Any = None) -> Any:
    at = len(items) if position is None else int(one(on_host(position)))
    return [*items[:at], item, *items[at:]]


@op("SequenceErase", takes_anything=True)
def _erase(items: list[Any], position: Any = None) -> Any:
    at = len(items) - 1 if position is None else _place(items, position)
    return items[:at] + items[at + 1 :]


@op("ConcatFromSequence", takes_anything=True)
def _join(items: list[Any], *, axis: int, new_axis: int) -> Any:
    return (xp.stack if new_axis else xp.concat)(lifted(items), axis=axis)


@op("SplitToSequence", takes_anything=True)
def _cut(x: Any, split: Any = None, *, axis: int, keepdims: int) -> Any:
    x, split = lifted(x), on_host(split)
    total = x.shape[axis := axis_of(axis, x.ndim)]
    if split is not None and split.ndim:
        return pieces(x, axis, ints(split))
    each = 1 if split is None else int(split)
    parts = pieces(x, axis, [min(each, total - start) for start in range(0, total, each)])
    return parts if keepdims or split is not None else [xp.squeeze(own, axis) for own in parts]
