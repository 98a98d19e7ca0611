"""Reductions, running totals, searching and sorting."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.handle import Handle
from xpgrad.core.operands import (
    array_value,
    as_axes,
    as_axis,
    as_dtype,
    as_ints,
    box,
    cast,
    from_sequence,
    promote,
    unbox,
    unshared,
)
from xpgrad.core.primitives import dispersion, magnitudes
from xpgrad.core.values import BOOL, Shape, Value, dtype_of, placement
from xpgrad.core.xp.manipulation import concat, take_along_axis
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, AxisError, ShapeError


def sorted_axes(value: Value, axis: Any) -> Shape:
    return tuple(sorted(as_axes(axis, len(value.shape))))


def reduce(primitive: Callable[..., Value], value: Value, axes: Shape) -> Value:
    return primitive(value, axes=axes) if axes else unshared(value)


def finish(value: Value, axes: Shape, keepdims: bool) -> Any:
    kept = [size for axis, size in enumerate(value.shape) if keepdims or axis not in axes]
    return box(ops.reshaped(value, kept))


def _accumulated(x: Any, dtype: Any) -> Value:
    """`x` in the dtype of its sum: small integers widen to the default integer's width."""
    value = array_value(x)
    if dtype is not None:
        return cast(Handle(value), as_dtype(dtype))
    own = dtype_of(value)
    if own.kind in "fc":
        return value
    width = builtins.max(own.itemsize, (placement(value) or NUMPY).default_dtype("i").itemsize)
    return ops.convert(value, np.dtype(f"{'u' if own.kind == 'u' else 'i'}{width}"))


def inexact(x: Any) -> Value:
    value = array_value(x)
    return (
        value
        if dtype_of(value).kind in "fc"
        else ops.convert(value, (placement(value) or NUMPY).default_dtype("f"))
    )


def sum(x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The total over these axes; by default, over all. Small integers widen."""
    value = _accumulated(x, dtype)
    axes = sorted_axes(value, axis)
    return finish(reduce(ops.reduce_sum, value, axes), axes, keepdims)


def prod(x: Any, /, *, axis: Any = None, dtype: Any = None, keepdims: bool = False) -> Any:
    """The product over these axes; by default, over all. Its derivatives are exact at zeros."""
    value = _accumulated(x, dtype)
    axes = sorted_axes(value, axis)
    return finish(reduce(ops.reduce_prod, value, axes), axes, keepdims)


def _ordered(x: Any, name: str) -> Value:
    value = array_value(x)
    if dtype_of(value).kind == "c":
        raise ArgumentTypeError(f"{name} takes real numbers, not {dtype_of(value)}.")
    return ops.convert(value, np.dtype("uint8")) if dtype_of(value) == BOOL else value


def _require_elements(value: Value, axes: Shape, name: str) -> None:
    if builtins.any(value.shape[axis] == 0 for axis in axes):
        raise ShapeError(f"{name} of no elements is undefined; the shape is {tuple(value.shape)}.")


def _extreme(primitive: Any, x: Any, axis: Any, keepdims: bool) -> Any:
    original = array_value(x)
    value = _ordered(Handle(original), primitive.name)
    axes = sorted_axes(value, axis)
    _require_elements(value, axes, primitive.name)
    return finish(ops.convert(reduce(primitive, value, axes), dtype_of(original)), axes, keepdims)


def max(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Any:
    """The largest element over these axes. Ties share the derivative equally."""
    return _extreme(ops.reduce_max, x, axis, keepdims)


def min(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Any:
    """The smallest element over these axes. Ties share the derivative equally."""
    return _extreme(ops.reduce_min, x, axis, keepdims)


def any(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether some element over these axes is not 0."""
    value = ops.convert(array_value(x), BOOL)
    axes = sorted_axes(value, axis)
    return finish(reduce(ops.reduce_sum, value, axes), axes, keepdims)


def all(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether no element over these axes is 0."""
    value = ops.logical_not(ops.convert(array_value(x), BOOL))
    axes = sorted_axes(value, axis)
    return finish(ops.logical_not(reduce(ops.reduce_sum, value, axes)), axes, keepdims)


def count_nonzero(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Any:
    """How many elements over these axes are not 0."""
    return sum(Handle(ops.convert(array_value(x), BOOL)), axis=axis, keepdims=keepdims)


def _average(value: Value, axes: Shape) -> Value:
    count = math.prod(value.shape[axis] for axis in axes)
    dtype = dtype_of(value)
    # A float16 total, or count, overflows long before the mean does.
    wide = ops.convert(value, np.promote_types(dtype, np.float32))
    return ops.convert(ops.divide(reduce(ops.reduce_sum, wide, axes), dtype_of(wide).type(count)), dtype)


def mean(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Any:
    """The average over these axes; by default, over all. Of no elements it is NaN."""
    value = inexact(x)
    axes = sorted_axes(value, axis)
    return finish(_average(value, axes), axes, keepdims)


def _spread(primitive: dispersion.Dispersion, x: Any, axis: Any, correction: Any, keepdims: bool) -> Any:
    value = inexact(x)
    axes, dtype = sorted_axes(value, axis), dtype_of(value)
    size = math.prod(value.shape[axis] for axis in axes)
    count = size - float(correction)
    wide = ops.convert(value, np.promote_types(dtype, np.float32))
    if size == 0 or not count > 0:
        result = ops.multiply(reduce(ops.reduce_sum, wide, axes), math.nan)
    elif axes:
        result = primitive(wide, axes=axes, count=count)
    else:
        result = ops.reshaped(
            primitive(ops.reshaped(wide, (1, *wide.shape)), axes=(0,), count=count), wide.shape
        )
    return finish(ops.convert(result, ops.real_dtype(dtype)), axes, keepdims)


def var(x: Any, /, *, axis: Any = None, correction: float = 0.0, keepdims: bool = False) -> Any:
    """The squared distances from the mean, summed and divided by the count less `correction`."""
    return _spread(dispersion.variance, x, axis, correction, keepdims)


def std(x: Any, /, *, axis: Any = None, correction: float = 0.0, keepdims: bool = False) -> Any:
    """The root of `var`, even where `var` is out of range. On constant data its derivative is 0."""
    result = _spread(dispersion.standard_deviation, x, axis, correction, keepdims)
    if type(result) is Handle:
        value = inexact(x)
        magnitudes.noted(
            result._read(),
            lambda: unbox(var(box(value), axis=axis, correction=correction, keepdims=keepdims)),
        )
    return result


def _running(
    total: Callable[[Value, int], Value], first: int, x: Any, axis: Any, dtype: Any, initial: bool
) -> Any:
    value = _accumulated(x, dtype)
    value = value if value.shape else ops.reshaped(value, (1,))
    if axis is None and len(value.shape) != 1:
        raise AxisError(f"Give an axis for an array of shape {tuple(value.shape)}.")
    axis = as_axis(axis or 0, len(value.shape))
    result = total(value, axis)
    if initial:
        start = ops.spread(
            dtype_of(value).type(first), ops.reduced_shape(value.shape, (axis,)), placement(value)
        )
        result = ops.concat(start, result, axis=axis)
    return box(unshared(result) if result is value else result)


def cumulative_sum(x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Any:
    """The running total along `axis`, starting with 0 if `include_initial`."""
    return _running(lambda value, axis: ops.running_sum(value, axis=axis), 0, x, axis, dtype, include_initial)


def cumulative_prod(x: Any, /, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Any:
    """The running product along `axis`, starting with 1 if `include_initial`."""
    return _running(ops.running_product, 1, x, axis, dtype, include_initial)


def diff(x: Any, /, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Any:
    """The `n`-th differences of neighbours along `axis`. A number to prepend or append is broadcast."""
    value, (order,) = array_value(x), as_ints(n, "The order n")
    if order < 0:
        raise ArgumentValueError(f"The order of a difference cannot be negative; got {order}.")
    axis = as_axis(axis, len(value.shape))
    if prepend is not None or append is not None:
        given = [part for part in (prepend, Handle(value), append) if part is not None]
        backend, edge = placement(value), ops.reduced_shape(value.shape, (axis,))
        given = [
            Handle(from_sequence(p, None, backend)) if isinstance(p, (list, tuple)) else p for p in given
        ]
        parts = [part if part.shape else ops.spread(part, edge, backend) for part in promote(*given)[0]]
        value = unbox(concat(list(map(Handle, parts)), axis=axis))
    result = value
    for _ in range(builtins.min(order, value.shape[axis])):
        places = range(result.shape[axis])
        later, earlier = ops.slice_axis(result, axis, places[1:]), ops.slice_axis(result, axis, places[:-1])
        result = (ops.not_equal if dtype_of(value) == BOOL else ops.subtract)(later, earlier)
    return box(unshared(result) if result is value else result)


def _position(primitive: Any, x: Any, axis: Any, keepdims: bool) -> Any:
    value = _ordered(x, primitive.name)
    shape, axes = (
        tuple(value.shape),
        sorted_axes(value, axis if axis is None else as_axis(axis, len(value.shape))),
    )
    _require_elements(value, axes, primitive.name)
    flat = ops.reshaped(value, (math.prod(shape),)) if axis is None else value
    found = primitive(
        flat, axis=0 if axis is None else axes[0], dtype=(placement(value) or NUMPY).default_dtype("i")
    )
    return finish(ops.reshaped(found, ops.reduced_shape(shape, axes)), axes, keepdims)


def argmax(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Any:
    """The index of the first largest element, or of the first NaN."""
    return _position(ops.argmax, x, axis, keepdims)


def argmin(x: Any, /, *, axis: Any = None, keepdims: bool = False) -> Any:
    """The index of the first smallest element, or of the first NaN."""
    return _position(ops.argmin, x, axis, keepdims)


def argsort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """The indices that sort `x` along `axis`. The order is always stable, and NaN is largest."""
    value = _ordered(x, "argsort")
    axis, dtype = as_axis(axis, len(value.shape)), (placement(value) or NUMPY).default_dtype("i")
    if not descending:
        return box(ops.argsort(value, axis=axis, dtype=dtype))
    backwards = ops.flipped(ops.argsort(ops.flipped(value, axis), axis=axis, dtype=dtype), axis)
    return box(ops.subtract(value.shape[axis] - 1, backwards))


def sort(x: Any, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Any:
    """`x` in order along `axis`. NaN is largest. Ties keep their order, each with its own derivative."""
    return take_along_axis(x, argsort(x, axis=axis, descending=descending), axis=axis)
