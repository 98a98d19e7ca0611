"""Evenly spaced points, and grids of them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.handle import Handle
from xpgrad.core.numpy_rules.arguments import (
    array,
    available,
    backend_of,
    constant,
    converted,
    counting,
    flat,
    integer,
    is_seen,
    is_traced,
    moved,
    on_axis,
    one_of,
    operand,
    shaped,
    spread,
    static,
    widened,
)
from xpgrad.core.numpy_rules.creation import require_default_device
from xpgrad.core.numpy_rules.table import rule
from xpgrad.core.operands import unbox
from xpgrad.errors import ArgumentValueError, ShapeError


@rule("arange")
def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Any:
    start, stop = (0, start) if stop is None else (0 if start is None else start, stop)
    bounds = start, stop, 1 if step is None else step
    if not is_traced(bounds):
        return constant(np.arange(*static(bounds), dtype=dtype, device=device))
    first, last, stride = map(array, bounds)
    # Only the count is read, so `jit` guards on no more than that.
    count = max(int(xp.ceil((last - first) / stride)), 0)
    result = widened(counting(count, first), first, last, stride) * stride + first
    require_default_device(device, result)
    return converted(result, dtype)


def _working(*operands: Any) -> list[Any]:
    """Arrays of the one floating dtype that NumPy works in."""
    given = list(map(operand, operands))
    dtype = xp.result_type(*given, 1.0)
    return [converted(x, available(dtype, backend_of(x))) for x in map(array, given)]


@rule("linspace")
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    count = integer(num, "num")
    if count < 0:
        raise ArgumentValueError(f"The number of points cannot be negative; got {count}.")
    first, last = _working(start, stop)
    require_default_device(device, first)
    span, intervals = last - first, count - bool(endpoint)
    step = span / intervals if intervals > 0 else math.nan
    numbers = on_axis(converted(counting(count, span), span.dtype), 0, span.ndim + 1)
    points = numbers * (step if intervals > 0 else span) + first
    if endpoint and count > 1:
        points = xp.concat([points[:-1], spread(last, (1, *span.shape))])
    if dtype is not None and np.dtype(dtype).kind in "iu":
        points = xp.floor(points)
    points = converted(moved(points, 0, axis), dtype)
    return (points, step) if retstep else points


@rule("logspace")
def logspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    base, powers = operand(base), linspace(start, stop, num, endpoint)
    missing = getattr(base, "ndim", 0) - (powers.ndim - 1)
    powers = shaped(powers, (len(powers), *(1,) * max(missing, 0), *powers.shape[1:]))
    return converted(moved(base**powers, 0, axis), dtype)


@rule("geomspace")
def geomspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Any:
    first, last = _working(
        array(start), array(stop), array(0.0 if dtype is None else np.dtype(dtype).type(0))
    )[:2]
    if is_seen(xp.any((first == 0) | (last == 0))):
        raise ArgumentValueError("A geometric sequence cannot include zero.")
    turn = xp.sign(Handle(ops.stop_gradient(unbox(first))))
    points = turn * logspace(xp.log10(first / turn), xp.log10(last / turn), num, endpoint)
    points[:1] = first
    if endpoint and len(points) > 1:
        points[-1] = last
    return converted(moved(points, 0, axis), dtype)


@rule("meshgrid")
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    axes = list(range(len(xi)))
    if one_of(indexing, "indexing", "xy", "ij") == "xy" and len(xi) > 1:
        axes[:2] = 1, 0
    vectors = list(map(array, xi))
    if not copy:
        views = [
            xp.reshape(x, [-1 if n == axis else 1 for n in range(len(xi))]) for x, axis in zip(vectors, axes)
        ]
        return tuple(views if sparse else xp.broadcast_arrays(*views))
    grids = [on_axis(flat(x), axis, len(xi)) for x, axis in zip(vectors, axes)]
    shape = xp.broadcast_shapes(*[grid.shape for grid in grids])
    return tuple(grids if sparse else [spread(grid, shape) for grid in grids])


@rule("ix_")
def ix_(*args: Any) -> Any:
    vectors = list(map(array, args))
    if any(x.ndim != 1 for x in vectors):
        raise ShapeError("ix_ takes vectors.")
    vectors = [xp.nonzero(x)[0] if x.dtype == bool else x if x.size else counting(0, x) for x in vectors]
    return tuple(on_axis(x, axis, len(vectors)) for axis, x in enumerate(vectors))
