"""Limiting a gradient, which may be any tree of arrays."""

from __future__ import annotations

from typing import Any

from xpgrad.core import primitives as ops
from xpgrad.core import trees, xp
from xpgrad.core.boundary import Results
from xpgrad.core.cells import Stateful
from xpgrad.core.frames import ambient_backend
from xpgrad.core.operands import array_value, box, box_new, unbox
from xpgrad.core.values import Value, concrete, dtype_of, is_inexact
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, NotFiniteError
from xpgrad.nn.optim.base import as_reals, from_reals
from xpgrad.nn.optim.numbers import beside, working_dtype
from xpgrad.nn.scalars import checked


def gradient_values(gradients: Any) -> tuple[list[Value], trees.Structure]:
    leaves, structure = trees.flatten(gradients)
    if any(isinstance(leaf, Stateful) or hasattr(leaf, "__next__") for leaf in leaves):
        raise ArgumentTypeError("Pass the gradients that xg.grad returned, not the model or its parameters.")
    values = list(map(array_value, leaves))
    for number, value in enumerate(values):
        if not is_inexact(value):
            path = trees.paths(structure)[number]
            raise ArgumentTypeError(f"A gradient holds floats, but {path!r} is {dtype_of(value)}.")
    return values, structure


def widened(value: Value) -> Value:
    return ops.convert(value, working_dtype(dtype_of(value)))


def clip_grad_norm(
    gradients: Any, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False
) -> tuple[Any, Any]:
    """`gradients` scaled together so that their norm is at most `max_norm`, and the norm that they had."""
    limit, order = checked("max_norm", max_norm, None), float(norm_type)
    if not order > 0:
        raise ArgumentValueError(f"norm_type must be above 0, or inf; got {norm_type!r}.")
    values, structure = gradient_values(gradients)
    if not values:
        return gradients, box_new(ops.zeros((), working_dtype(xp.float32), ambient_backend()))
    norms = [xp.linalg.vector_norm(box(widened(value)), ord=order) for value in values]
    total = unbox(xp.linalg.vector_norm(xp.stack(norms), ord=order))
    if error_if_nonfinite and not concrete(ops.isfinite(total), bool):
        raise NotFiniteError(f"The norm of order {norm_type} of the gradients is not finite.")
    scale = ops.minimum(ops.divide(beside(limit, total), ops.add(total, 1e-6)), 1.0)

    def scaled(value: Value) -> Value:
        wide = widened(value)
        return ops.convert(ops.multiply(wide, ops.convert(scale, dtype_of(wide))), dtype_of(value))

    results = Results()
    return structure.unflatten([results.give(scaled(value)) for value in values]), box(total)


def clip_grad_value(gradients: Any, clip_value: float) -> Any:
    """`gradients` with each element, or each part of a complex one, within `clip_value` of 0."""
    limit = checked("clip_value", clip_value, None)
    values, structure = gradient_values(gradients)

    def clipped(value: Value) -> Value:
        parts = as_reals(widened(value))
        low, high = beside(ops.negative(limit), parts), beside(limit, parts)
        return from_reals(ops.minimum(ops.maximum(parts, low), high), dtype_of(value))

    results = Results()
    return structure.unflatten([results.give(clipped(value)) for value in values])
