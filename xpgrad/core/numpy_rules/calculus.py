"""Differences, integrals, interpolation and convolution of sampled functions."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.handle import Handle
from xpgrad.core.numpy_rules.arguments import (
    along,
    array,
    converted,
    flat,
    floating,
    fresh,
    integer,
    is_seen,
    on_axis,
    one_of,
    operand,
    spread,
    widened,
)
from xpgrad.core.numpy_rules.table import register, rule
from xpgrad.core.operands import as_axes, as_axis, unbox
from xpgrad.core.primitives.convolution import convolution
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError


@rule("diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = array(a)
    if integer(n, "n") < 0:
        raise ArgumentValueError(f"The order of a difference cannot be negative; got {n}.")
    if not n:
        return a
    axis = as_axis(axis, a.ndim)
    if prepend is not None or append is not None:
        parts, edge = (
            [array(x) for x in (prepend, a, append) if x is not None],
            ops.reduced_shape(a.shape, (axis,)),
        )
        a = xp.concat([x if x.ndim else spread(x, edge) for x in parts], axis=axis)
    for _ in range(n):
        later, earlier = along(a, axis, slice(1, None)), along(a, axis, slice(-1))
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@rule("ediff1d")
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    ary = flat(ary)
    parts = (to_begin, ary[1:] - ary[:-1], to_end)
    return xp.concat([converted(flat(x), ary.dtype, "same_kind") for x in parts if x is not None])


def _slopes(f: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    def part(x: Any, start: Any, stop: Any = None) -> Any:
        return along(x, axis, slice(start, stop))

    size = f.shape[axis]
    if size <= edge_order:
        raise ShapeError(f"A gradient of edge order {edge_order} needs more than {size} elements on an axis.")
    if np.ndim(spacing) == 0:
        first = second = penultimate = last = spacing
        inner = (part(f, 2) - part(f, 0, -2)) / (2.0 * spacing)
        quotients = [diff(part(f, *ends), axis=axis) / spacing for ends in ((0, 3), (-3, None))]
    elif spacing.shape == (size,):
        steps = on_axis(diff(floating(spacing)), axis, f.ndim)
        first, second, penultimate, last = (
            part(steps, 0, 1),
            part(steps, 1, 2),
            part(steps, -2, -1),
            part(steps, -1),
        )
        each, before, after = diff(f, axis=axis) / steps, part(steps, 0, -1), part(steps, 1)
        inner = (after * part(each, 0, -1) + before * part(each, 1)) / (before + after)
        quotients = [each, each]
    else:
        raise ShapeError(f"Coordinates of shape {spacing.shape} do not fit an axis of size {size}.")
    start, end = part(quotients[0], 0, 1), part(quotients[1], -1)
    if edge_order == 2:
        # The slope at the end of the parabola through the three nearest points.
        start = start + (start - part(quotients[0], 1, 2)) * (first / (first + second))
        end = end + (end - part(quotients[1], -2, -1)) * (last / (last + penultimate))
    return converted(xp.concat([start, inner, end], axis=axis), f.dtype)


@rule("gradient")
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f, spacings = floating(f), list(map(operand, varargs or (1.0,)))
    axes = as_axes(axis, f.ndim)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ArgumentTypeError(f"gradient takes one spacing, or one for each of {len(axes)} axes.")
    one_of(edge_order, "edge_order", 1, 2)
    slopes = tuple(_slopes(f, n, spacing, edge_order) for n, spacing in zip(axes, spacings))
    return slopes[0] if len(slopes) == 1 else slopes


@rule("trapezoid trapz")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, widths = array(y), operand(dx)
    if x is not None:
        x = array(x)
        widths = on_axis(diff(x), as_axis(axis, y.ndim), y.ndim) if x.ndim == 1 else diff(x, axis=axis)
    own = as_axis(axis, y.ndim)
    return xp.sum(widths * (along(y, own, slice(1, None)) + along(y, own, slice(-1))) / 2.0, axis=axis)


@rule("unwrap")
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    p, period = array(p), operand(period)
    p, axis = widened(p, period), as_axis(axis, p.ndim)
    steps, half = diff(p, axis=axis), period / 2 if p.dtype.kind == "f" else period // 2
    # Whole turns are counted, so that no rounding error gathers in the derivative.
    turns, rest = divmod(steps + half, period)
    turns = xp.where((rest == 0) & (steps > 0) & (half + half == period), turns - 1, turns)
    turns = xp.where(abs(steps) < (period / 2 if discont is None else discont), 0, turns)
    corrections = xp.cumulative_sum(turns, axis=axis, dtype=p.dtype, include_initial=True)
    return p - corrections * period if p.shape[axis] else fresh(p)


def _interpolated(x: Any, knots: Any, heights: Any, left: Any, right: Any, period: Any) -> Any:
    x, knots, heights = (widened(array(v), xp.float64) for v in (x, knots, heights))
    if knots.ndim != 1 or heights.shape != knots.shape or not knots.size:
        raise ShapeError(
            f"interp needs xp and fp of one length, not shapes {knots.shape} and {heights.shape}."
        )
    if period is not None:
        period, left, right = abs(operand(period)), None, None
        if is_seen(period == 0):
            raise ArgumentValueError("The period cannot be 0.")
        x, order = x % period, xp.argsort(knots % period)
        knots, heights = (knots % period)[order], heights[order]
        knots = xp.concat([knots[-1:] - period, knots, knots[:1] + period])
        heights = xp.concat([heights[-1:], heights, heights[:1]])
    above = xp.minimum(xp.maximum(xp.searchsorted(knots, x, side="right"), 1), len(knots) - 1)
    below = xp.maximum(above - 1, 0)
    x0, x1, f0, f1 = knots[below], knots[above], heights[below], heights[above]
    with np.errstate(all="ignore"):
        slope = (f1 - f0) / xp.where(x1 == x0, 1, x1 - x0)
        at_end = x == x1
        nearest, offset = xp.where(at_end, f1, f0), x - xp.where(at_end, x1, x0)
        result = nearest + slope * offset
        # Beside an infinite height a knot keeps its own, and the rest of the interval is infinite.
        result = xp.where(xp.isfinite(slope) | xp.isnan(x), result, xp.where(offset == 0, nearest, f0 + f1))
    for outside, given, end in ((x < knots[0], left, 0), (x > knots[-1], right, -1)):
        result = xp.where(
            outside, heights[end] if given is None else converted(array(given), heights.dtype), result
        )
    return fresh(result)


register(
    "interp",
    lambda x, xp, fp, left=None, right=None, period=None: _interpolated(x, xp, fp, left, right, period),
)


def _convolved(a: Any, v: Any, mode: Any, *, correlates: bool) -> Any:
    a, v = array(a), array(v)
    if a.ndim > 1 or v.ndim > 1 or not a.size or not v.size:
        raise ShapeError(
            f"A convolution takes vectors that are not empty, not shapes {a.shape} and {v.shape}."
        )
    a, v = flat(widened(a, v)), flat(widened(v, a))
    short, long = sorted((a.size, v.size))
    modes = ("valid", "same", "full")
    mode = one_of(modes[mode] if mode in range(3) else mode, "mode", *modes)
    # NumPy correlates with the longer one first and reverses the result, which moves its centre.
    centre = short // 2 if correlates and a.size < v.size else (short - 1) // 2
    start, count = {
        "full": (0, short + long - 1),
        "same": (centre, long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    v = xp.conj(v)[::-1] if correlates else v
    x, y = (unbox(converted(w, xp.int32) if w.dtype == bool else w) for w in (a, v))
    return converted(Handle(convolution(x, y, start=start, count=count)), a.dtype)


@rule("convolve")
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    return _convolved(a, v, mode, correlates=False)


register("correlate", lambda a, v, mode="valid": _convolved(a, v, mode, correlates=True))
