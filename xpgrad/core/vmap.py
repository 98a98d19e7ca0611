"""`vmap`: one function applied to a batch, by each primitive's batching rule."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from xpgrad.core import primitives as ops
from xpgrad.core import trees
from xpgrad.core.batching import Batched, Batching
from xpgrad.core.boundary import Arguments, Results, argument_value, backend_among
from xpgrad.core.cells import Cell
from xpgrad.core.frames import Frame
from xpgrad.core.handle import ArrayLike
from xpgrad.core.operands import array_value, as_axis, is_array
from xpgrad.core.values import PYTHON_SCALARS, Tracer, Value, placement
from xpgrad.errors import ArgumentValueError, MutationError, ShapeError


class _BatchFrame(Frame):
    __slots__ = ("trace",)
    trace: Batching

    def write(self, cell: Cell, value: Value) -> None:
        inner = value
        while isinstance(inner, Tracer) and inner.trace.id >= self.trace.id:
            if inner.trace is self.trace:
                raise MutationError(
                    "This cell is being given a different value for each example of a vmap. Return the "
                    "values instead, and write their mean or sum outside."
                )
            inner = inner.primal
        super().write(cell, value)


def _mapped_inputs(leaves: list[Any], axes: list[int | None], positional: int) -> dict[int, Value]:
    """The leaves that have a batch axis, with it first."""
    mapped = {}
    for number, (leaf, axis) in enumerate(zip(leaves, axes)):
        is_number = type(leaf) in PYTHON_SCALARS and number < positional
        if axis is not None and (is_array(leaf) or isinstance(leaf, Cell) or is_number):
            value = argument_value(leaf)
            if not value.shape:
                raise ShapeError("vmap cannot map over a scalar. Give None for it in in_axes.")
            mapped[number] = ops.move_axis(value, as_axis(axis, len(value.shape)), 0)
    sizes = {value.shape[0] for value in mapped.values()}
    if not sizes:
        raise ArgumentValueError("vmap needs at least one array argument with an axis in in_axes.")
    if len(sizes) > 1:
        raise ShapeError(f"vmap needs one size along the mapped axes, but got {sorted(sizes)}.")
    return mapped


def _unbatched(trace: Batching, value: Value, axis: int | None) -> Value:
    if axis is not None:
        return ops.move_axis(trace.stacked(value), 0, as_axis(axis, len(value.shape) + 1))
    if trace.owns(value):
        raise ArgumentValueError("out_axes is None for a result that differs between examples.")
    return value


def vmap(f: Callable[..., Any], in_axes: Any = 0, out_axes: Any = 0) -> Callable[..., Any]:
    """`f` mapped over an axis of its array arguments, with no Python loop.

    `in_axes` and `out_axes` are an axis, None for "not mapped", or a tree of those. Keyword arguments
    are mapped along axis 0. Modules are shared by all examples, and so is each random draw.
    """

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = trees.flatten((args, kwargs))
        positional = structure.children()[0]
        axes = trees.spread_prefix(in_axes, positional, "in_axes")
        inputs = _mapped_inputs(leaves, axes + [0] * (len(leaves) - len(axes)), positional.num_leaves)
        first = next(iter(inputs.values()))
        with _BatchFrame(backend_among(leaves)) as frame:
            trace = frame.trace = Batching(first.shape[0], placement(first))
            frame.static_shapes = True
            frame.shared.mixed_layouts |= any(axes)
            arguments = Arguments(frame, borrow=frame.parent is None)
            boxed = [
                arguments.box(leaf, Batched(trace, inputs[number]))
                if number in inputs
                else arguments.box_leaf(leaf)
                for number, leaf in enumerate(leaves)
            ]
            call_args, call_kwargs = structure.unflatten(boxed)
            try:
                outputs, out_structure = trees.flatten(f(*call_args, **call_kwargs))
                wanted = trees.spread_prefix(out_axes, out_structure, "out_axes")
                values = {
                    number: _unbatched(trace, array_value(leaf), axis)
                    for number, (leaf, axis) in enumerate(zip(outputs, wanted))
                    if is_array(leaf)
                    or isinstance(leaf, ArrayLike)
                    or (type(leaf) in PYTHON_SCALARS and axis is not None)
                }
            finally:
                trace.alive = False
        results = Results(leaves)
        given = [
            results.give(values[number]) if number in values else leaf for number, leaf in enumerate(outputs)
        ]
        results.commit(frame.writes)
        return out_structure.unflatten(given)

    return mapped
