"""Ops that read an array's shape, or rearrange its elements."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.onnx.ops.table import Context, Known, axis_of, cast, dtype, ints, one, op, placed

op("Identity", takes_anything=True)(lambda x: x)
op("Shape", takes_anything=True)(
    lambda x, *, start=0, end=None: Known(np.array(x.shape[start:end], np.int64))
)
op("Size", takes_anything=True)(lambda x: Known(np.array(math.prod(x.shape), np.int64)))
op("Concat")(lambda *xs, axis=1: xp.concat(xs, axis=axis))
op("Transpose")(
    lambda x, *, perm=None: xp.permute_dims(x, tuple(range(x.ndim)[::-1] if perm is None else perm))
)
op("Tile", static="repeats", since=6)(lambda x, repeats: xp.tile(x, tuple(ints(repeats))))
op("Expand", static="shape")(lambda x, shape: xp.broadcast_to(x, np.broadcast_shapes(x.shape, ints(shape))))


@op("Reshape", static="shape")
def _reshape(x: Any, shape: Any, *, allowzero: int = 0) -> Any:
    return xp.reshape(
        x, tuple(size if size or allowzero else x.shape[n] for n, size in enumerate(ints(shape)))
    )


@op("Flatten")
def _flatten(x: Any, *, axis: int) -> Any:
    return xp.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@op("Squeeze", static="axes")
def _squeeze(x: Any, axes: Any = None) -> Any:
    return xp.squeeze(
        x, tuple([n for n, size in enumerate(x.shape) if size == 1] if axes is None else ints(axes))
    )


@op("Unsqueeze", static="axes")
def _unsqueeze(x: Any, axes: Any) -> Any:
    rank, sizes = x.ndim + len(ints(axes)), iter(x.shape)
    added = {axis_of(axis, rank) for axis in ints(axes)}
    return xp.reshape(x, tuple(1 if axis in added else next(sizes) for axis in range(rank)))


def part(x: Any, axis: int, span: range) -> Any:
    """The standard leaves slices that pass an axis's end undefined."""
    stop = span[-1] + (1 if span.step > 0 else -1) if span else 0
    key = slice(span[0], stop if stop >= 0 else None, span.step) if span else slice(0, 0)
    return x[(*(slice(None),) * axis, key, ...)]


@op("Slice", static="starts ends axes steps")
def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    count = len(ints(starts))
    axes, steps = range(count) if axes is None else ints(axes), [1] * count if steps is None else ints(steps)
    for start, end, axis, step in zip(ints(starts), ints(ends), axes, steps, strict=True):
        size = x.shape[axis := axis_of(axis, x.ndim)]
        # Going backwards, a start before the axis means its first element.
        x = part(x, axis, range(size)[max(start, -size) : end : step])
    return x


def pieces(x: Any, axis: int, sizes: list[int]) -> list[Any]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"Parts of {sizes} do not make up an axis of {x.shape[axis]}.")
    return [part(x, axis, range(end - size, end)) for size, end in zip(sizes, itertools.accumulate(sizes))]


@op("Split", static="split")
def _split(
    x: Any, split: Any = None, *, context: Context, axis: int = 0, num_outputs: int | None = None
) -> Any:
    total, count = x.shape[axis := axis_of(axis, x.ndim)], num_outputs or len(context.step.outputs)
    each = -(-total // count)
    sizes = [min(each, max(total - n * each, 0)) for n in range(count)] if split is None else ints(split)
    return tuple(pieces(x, axis, sizes))


def filled_around(x: Any, axis: int, before: int, after: int, value: Any) -> Any:
    """A negative width crops."""
    if before < 0 or after < 0:
        x = filled_around(x, axis, max(before, 0), max(after, 0), value)
        return part(x, axis, range(max(-before, 0), x.shape[axis] - max(-after, 0)))
    if not before and not after:
        return x
    filler = xp.full((), value, dtype=x.dtype) if isinstance(value, (int, float)) else cast(value, dtype(x))
    first, last = (
        [xp.broadcast_to(filler, (*x.shape[:axis], width, *x.shape[axis + 1 :]))] if width > 0 else []
        for width in (before, after)
    )
    return xp.concat([*first, x, *last], axis=axis)


@op("Pad", static="pads axes", settings="value", choices={"mode": ("constant", "reflect", "edge", "wrap")})
def _pad(
    x: Any, pads: Any = None, value: Any = None, axes: Any = None, *, mode: str, paddings: Any = None
) -> Any:
    widths = np.reshape(ints(paddings if pads is None else pads), (2, -1)).tolist()
    value = 0 if value is None else xp.reshape(value, ()) if hasattr(value, "shape") else value
    for axis, before, after in zip(range(x.ndim) if axes is None else ints(axes), *widths, strict=True):
        axis = axis_of(axis, x.ndim)
        if mode == "constant":
            x = filled_around(x, axis, before, after, value)
        elif before or after:
            x = filled_around(x, axis, min(before, 0), min(after, 0), 0)
            sources = np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), mode)  # type: ignore[call-overload]
            x = xp.take(x, placed(sources), axis=axis)
    return x


@op("Trilu", static="k")
def _triangle(x: Any, k: Any = 0, *, upper: int) -> Any:
    return (xp.triu if upper else xp.tril)(x, k=int(one(k)))


@op("DepthToSpace", choices={"mode": ("DCR", "CRD")})
def _depth_to_space(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, c, h, w), b = x.shape, blocksize
    split, order = (
        ((b, b, c // b**2), (3, 4, 1, 5, 2)) if mode == "DCR" else ((c // b**2, b, b), (1, 4, 2, 5, 3))
    )
    return xp.reshape(
        xp.permute_dims(xp.reshape(x, (n, *split, h, w)), (0, *order)), (n, c // b**2, h * b, w * b)
    )


@op("SpaceToDepth", choices={"mode": ("DCR", "CRD")})
def _space_to_depth(x: Any, *, blocksize: int, mode: str = "DCR") -> Any:
    (n, c, h, w), b = x.shape, blocksize
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return xp.reshape(
        xp.permute_dims(xp.reshape(x, (n, c, h // b, b, w // b, b)), order), (n, c * b**2, h // b, w // b)
    )
