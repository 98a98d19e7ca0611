"""Padding and cropping."""

from __future__ import annotations

from typing import Any

from xpgrad.core import primitives as ops
from xpgrad.core.operands import array_value, as_ints, box, cast, unshared
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.errors import ArgumentValueError, ShapeError
from xpgrad.nn.functional.arguments import one_of


def _edge(x: Value, axis: int, width: int, source: Value) -> Value:
    return ops.spread(source, (*x.shape[:axis], width, *x.shape[axis + 1 :]), placement(x))


def filled_around(x: Value, axis: int, before: int, after: int, filler: Value) -> Value:
    """A width below 1 adds nothing."""
    first, last = ([_edge(x, axis, width, filler)] if width > 0 else [] for width in (before, after))
    return ops.concat(*first, x, *last, axis=axis) if first or last else x


def _extended(x: Value, axis: int, before: int, after: int, mode: str) -> Value:
    size = x.shape[axis]
    if not before and not after:
        return x
    if not size or (mode != "replicate" and max(before, after) > size - (mode == "reflect")):
        raise ShapeError(f"pad: an axis of size {size} is too short to {mode}-pad by {max(before, after)}.")
    if mode == "replicate":
        first, last = (ops.slice_axis(x, axis, range(end, end + 1)) for end in (0, size - 1))
        return ops.concat(_edge(x, axis, before, first), x, _edge(x, axis, after, last), axis=axis)
    spans = range(size - before, size), range(after)
    if mode == "reflect":
        spans = range(before, 0, -1), range(size - 2, size - 2 - after, -1)
    return ops.concat(ops.slice_axis(x, axis, spans[0]), x, ops.slice_axis(x, axis, spans[1]), axis=axis)


def _cropped(x: Value, axis: int, before: int, after: int) -> Value:
    start, stop = max(-before, 0), x.shape[axis] - max(-after, 0)
    if start > stop:
        raise ShapeError(f"pad: ({before}, {after}) crops more than an axis of size {x.shape[axis]} has.")
    return ops.slice_axis(x, axis, range(start, stop))


def pad(input: Any, pad: Any, mode: str = "constant", value: Any = None) -> Any:
    """`pad` has the widths before and after each axis, from the last axis backwards. A negative one crops.

    `mode` is "constant", "reflect", "replicate" or "circular".
    """
    x = given = array_value(input)
    widths = as_ints(pad, "pad")
    if len(widths) % 2 or len(widths) > 2 * len(x.shape):
        raise ArgumentValueError(f"pad needs two widths for each of at most {len(x.shape)} axes; got {pad}.")
    if one_of(mode, "mode", "constant", "reflect", "replicate", "circular") != "constant" and value:
        raise ArgumentValueError(f"Padding by {mode!r} takes no value.")
    for axis, before, after in zip(range(len(x.shape))[::-1], widths[::2], widths[1::2]):
        # PyTorch wraps what is left after cropping, but reflects and replicates what was there before.
        if mode in ("constant", "circular"):
            x, before, after = _cropped(x, axis, before, after), max(before, 0), max(after, 0)
        if mode == "constant":
            x = filled_around(x, axis, before, after, cast(0 if value is None else value, dtype_of(x)))
        else:
            x = _cropped(_extended(x, axis, max(before, 0), max(after, 0), mode), axis, before, after)
    return box(unshared(x) if max(widths, default=0) <= 0 or x is given else x)
