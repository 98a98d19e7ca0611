"""Changing an image's size: interpolation and pixel shuffles."""

from __future__ import annotations

import functools
import math
from typing import Any, TypeAlias

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.operands import array_value, box, unshared
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.errors import ArgumentValueError, ShapeError
from xpgrad.nn.functional.arguments import float_values, one_of, per_axis, take_along
from xpgrad.nn.functional.pooling import adaptive_means
from xpgrad.nn.functional.windows import lined_up

Table: TypeAlias = "np.ndarray[Any, Any]"

_RANKS = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}


def _triangle(distance: Table) -> Table:
    return np.maximum(1 - distance, 0)  # type: ignore[no-any-return]


def _cubic(distance: Table, a: float) -> Table:
    """Keys' kernel."""
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return np.where(distance < 1, near, np.where(distance < 2, far, 0))


def _interpolating(size: int, count: int, step: float, cubic: bool, corners: bool) -> tuple[Table, Table]:
    centres = np.arange(count) * step if corners else (np.arange(count) + 0.5) * step - 0.5
    centres = centres if cubic else np.clip(centres, 0, size - 1)
    taps = np.floor(centres)[:, None] + (np.arange(-1, 3) if cubic else np.arange(2))
    distance = np.abs(taps - centres[:, None])
    return taps, _cubic(distance, -0.75) if cubic else _triangle(distance)


def _averaging(size: int, count: int, step: float, cubic: bool) -> tuple[Table, Table]:
    """The kernel is widened to a step of the result, and what falls outside the image is left out."""
    width = max(step, 1)
    centres, reach = (np.arange(count)[:, None] + 0.5) * step, width * (2 if cubic else 1)
    taps = np.maximum(np.floor(centres - reach + 0.5), 0) + np.arange(2 * math.ceil(reach) + 1)
    distance = np.abs(taps - centres + 0.5) / width
    weights = (_cubic(distance, -0.5) if cubic else _triangle(distance)) * (taps < size)
    return taps, weights / weights.sum(1, keepdims=True)


def _blended(x: Value, axis: int, taps: Table, weights: Table) -> Value:
    ids, after = np.clip(taps, 0, x.shape[axis] - 1).astype(np.int64), len(x.shape) - axis - 1
    terms = (
        ops.multiply(take_along(x, axis, column), lined_up(share, x, after))
        for column, share in zip(ids.T, weights.T)
        if share.any()
    )
    return functools.reduce(ops.add, terms)


def _nearest(x: Value, axis: int, count: int, step: float, exact: bool) -> Value:
    size = x.shape[axis]
    # In single precision, as PyTorch does, since rounding decides which pixel is taken.
    centres = (np.arange(count, dtype=np.float32) + 0.5 * exact) * np.float32(step)
    ids = np.minimum(centres.astype(np.int64), size - 1)
    if count % size or not np.array_equal(ids, np.arange(count) // (count // size)):
        return take_along(x, axis, ids)
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    repeated = ops.spread(
        ops.reshaped(x, (*before, size, 1, *after)), (*before, size, count // size, *after), placement(x)
    )
    return ops.reshaped(repeated, (*before, count, *after))


def _sizes(sizes: Any, size: Any, scale_factor: Any, recompute: bool | None) -> tuple[list[int], list[float]]:
    """The result's sizes, and the distances in the input between its pixels."""
    if (size is None) == (scale_factor is None) or (size is not None and recompute):
        raise ArgumentValueError("interpolate takes either size, or scale_factor and recompute_scale_factor.")
    if size is None:
        if np.size(scale_factor) not in (1, len(sizes)):
            raise ArgumentValueError(f"scale_factor must be one number or {len(sizes)}; got {scale_factor}.")
        factors = np.broadcast_to(np.asarray(scale_factor, float), len(sizes)).tolist()
        size = [math.floor(old * factor) for old, factor in zip(sizes, factors)]
    counts = list(per_axis(size, len(sizes), "The size of the result"))
    if scale_factor is None or recompute:
        return counts, [old / new for old, new in zip(sizes, counts)]
    return counts, [1 / factor for factor in factors]


def interpolate(
    input: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Resize the axes after (N, C).

    `mode` is "nearest", "nearest-exact", "area", "linear", "bilinear", "bicubic" or "trilinear".
    """
    one_of(mode, "mode", "nearest", "nearest-exact", "area", *_RANKS)
    x = array_value(input)
    rank = len(x.shape) - 2
    if rank not in (1, 2, 3) or rank != _RANKS.get(mode, rank) or 0 in x.shape[2:]:
        axes = _RANKS.get(mode, "1 to 3")
        raise ShapeError(f"Mode {mode!r} takes (N, C) and {axes} axes that are not empty, not {x.shape}.")
    if (align_corners is not None and mode not in _RANKS) or (antialias and _RANKS.get(mode) != 2):
        raise ArgumentValueError(f"Mode {mode!r} takes no {'antialias' if antialias else 'align_corners'}.")
    counts, steps = _sizes(x.shape[2:], size, scale_factor, recompute_scale_factor)
    dtype = dtype_of(x)
    if not mode.startswith("nearest"):
        (x,), dtype = float_values(input)
    if mode == "area":
        return box(ops.convert(adaptive_means(x, rank, counts), dtype))
    for axis, count, step in reversed(list(zip(range(2, 2 + rank), counts, steps))):
        old, cubic = x.shape[axis], mode == "bicubic"
        step = (old - 1) / max(count - 1, 1) * (count > 1) if align_corners else step
        if mode.startswith("nearest"):
            x = _nearest(x, axis, count, step, mode == "nearest-exact")
        elif antialias:
            x = _blended(x, axis, *_averaging(old, count, step, cubic)) if count != old else x
        elif count != old or cubic:
            x = _blended(x, axis, *_interpolating(old, count, step, cubic, bool(align_corners)))
    return box(unshared(ops.convert(x, dtype)))


def _shuffled(x: Value, split: tuple[int, ...], order: tuple[int, ...], merged: tuple[int, ...]) -> Any:
    lead = len(x.shape) - 3
    x = ops.permuted(ops.reshaped(x, (*x.shape[:lead], *split)), [*range(lead), *(lead + k for k in order)])
    return box(unshared(ops.reshaped(x, (*x.shape[:lead], *merged))))


def pixel_shuffle(input: Any, upscale_factor: int) -> Any:
    """(..., C * r * r, H, W) as (..., C, H * r, W * r)."""
    x, (r,) = array_value(input), per_axis(upscale_factor, 1, "upscale_factor")
    if len(x.shape) < 3 or x.shape[-3] % r**2:
        raise ShapeError(f"pixel_shuffle needs a multiple of {r**2} channels; the shape is {tuple(x.shape)}.")
    c, h, w = x.shape[-3] // r**2, x.shape[-2], x.shape[-1]
    return _shuffled(x, (c, r, r, h, w), (0, 3, 1, 4, 2), (c, h * r, w * r))


def pixel_unshuffle(input: Any, downscale_factor: int) -> Any:
    """(..., C, H * r, W * r) as (..., C * r * r, H, W)."""
    x, (r,) = array_value(input), per_axis(downscale_factor, 1, "downscale_factor")
    if len(x.shape) < 3 or x.shape[-2] % r or x.shape[-1] % r:
        raise ShapeError(f"pixel_unshuffle needs sides that {r} divides; the shape is {tuple(x.shape)}.")
    c, h, w = x.shape[-3], x.shape[-2] // r, x.shape[-1] // r
    return _shuffled(x, (c, h, r, w, r), (0, 2, 4, 1, 3), (c * r * r, h, w))
