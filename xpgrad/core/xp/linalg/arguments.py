"""Checks and conversions that the functions of matrices share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.core import primitives as ops
from xpgrad.core.operands import as_ints, box, cast
from xpgrad.core.primitives.matrices.algebra import as_column, epsilon
from xpgrad.core.rules import broadcast_shapes
from xpgrad.core.values import Value, dtype_of, join, placement
from xpgrad.core.xp import statistics
from xpgrad.errors import ShapeError

_HALF, _SINGLE = np.dtype("float16"), np.dtype("float32")

# Makes a value a result.
Give: TypeAlias = Callable[[Value], Any]


def misfit(name: str, *values: Value) -> ShapeError:
    shapes = " and ".join(str(tuple(value.shape)) for value in values)
    return ShapeError(f"{name}: shapes {shapes} do not fit.")


def matrices(name: str, value: Value) -> Value:
    if len(value.shape) < 2:
        raise ShapeError(f"{name} takes a matrix or a stack of them, not shape {tuple(value.shape)}.")
    return value


def square(name: str, value: Value) -> Value:
    if len(value.shape) < 2 or value.shape[-1] != value.shape[-2]:
        raise ShapeError(f"{name} takes square matrices, not shape {tuple(value.shape)}.")
    return value


def as_integer(number: Any, what: str) -> int:
    return as_ints([number], what)[0]


def widened(value: Value) -> Value:
    """No library factorises in float16."""
    return ops.convert(value, _SINGLE) if dtype_of(value) == _HALF else value


def giver(dtype: DType) -> Give:
    """For results that were computed from the `widened` form of arguments of `dtype`."""
    if dtype != _HALF:
        return box
    return lambda value: box(ops.convert(value, _HALF) if dtype_of(value) == _SINGLE else value)


def floating(x: Any) -> tuple[Value, Give]:
    """An argument in a dtype that can be factorised."""
    value = statistics.inexact(x)
    return widened(value), giver(dtype_of(value))


def as_cutoff(rtol: Any, matrix: Value) -> Value:
    """A tolerance for each matrix's singular values, relative to the largest, with a last axis of size 1."""
    stack, dtype = tuple(matrix.shape[:-2]), ops.real_dtype(dtype_of(matrix))
    rtol = ops.stop_gradient(cast(max(matrix.shape[-2:]) * epsilon(matrix) if rtol is None else rtol, dtype))
    sizes = zip(reversed(rtol.shape), reversed(stack))
    if len(rtol.shape) > len(stack) or any(own not in (1, size) for own, size in sizes):
        raise ShapeError(f"A tolerance of shape {tuple(rtol.shape)} does not fit a stack of shape {stack}.")
    backend = join(map(placement, (matrix, rtol)), "A function of a matrix and a tolerance")
    return as_column(ops.spread(rtol, stack, backend))


def right_hand_side(name: str, matrix: Value, b: Value) -> tuple[Value, Give]:
    """`b` as columns, and what gives a solution the form that `b` had. Only one axis means a vector."""
    columns = as_column(b) if len(b.shape) == 1 else b
    if not b.shape or matrix.shape[-2] != columns.shape[-2]:
        raise misfit(name, matrix, b)
    broadcast_shapes(name, tuple(matrix.shape[:-2]), tuple(columns.shape[:-2]))
    give = giver(dtype_of(b))
    return widened(columns), lambda x: give(ops.reshaped(x, x.shape[:-1]) if len(b.shape) == 1 else x)
