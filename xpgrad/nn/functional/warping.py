"""Sampling an image or a volume at computed points."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import xp
from xpgrad.core.operands import as_shape, box, unbox
from xpgrad.core.values import placement
from xpgrad.errors import ShapeError
from xpgrad.nn.functional.activations import hardtanh
from xpgrad.nn.functional.arguments import constant, floats, one_of, result_as


def affine_grid(theta: Any, size: Any, align_corners: bool | None = None) -> Any:
    """The points for `grid_sample` that give an image of shape `size`, under each example's affine map."""
    (matrices,), dtype = floats(theta)
    size = as_shape(size)
    rank = len(size) - 2
    if rank not in (2, 3) or tuple(matrices.shape) != (size[0], rank, rank + 1):
        raise ShapeError(
            "affine_grid takes (N, 2, 3) for a size (N, C, H, W), or (N, 3, 4) for (N, C, D, H, W); got "
            f"{matrices.shape} and {size}."
        )
    lines = [(2 * np.arange(n) + 1 - n) / max(n - bool(align_corners), 1) for n in size[2:]]
    points = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(size[2:])], axis=-1)
    moved = box(constant(points.reshape(-1, rank + 1), unbox(matrices))) @ matrices.mT
    return result_as(xp.reshape(moved, (size[0], *size[2:], rank)), dtype)


def _in_pixels(coordinate: Any, size: int, padding_mode: str, corners: bool) -> Any:
    span, low = (size - 1, 0.0) if corners else (size, -0.5)
    offset = (coordinate + 1) * (span / 2)
    if padding_mode == "reflection" and span:
        offset = offset % (2 * span)
        offset = xp.where(offset < span, offset, 2 * span - offset)
    return offset + low if padding_mode == "zeros" else hardtanh(offset + low, 0, size - 1)


def _neighbours(position: Any, mode: str) -> list[tuple[Any, Any]]:
    """The pixels around each position, and their shares."""
    if mode == "nearest":
        return [(xp.round(position), xp.where(xp.isnan(position), position, 1))]
    below = xp.floor(position)
    return [(below, below + 1 - position), (below + 1, position - below)]


def grid_sample(
    input: Any,
    grid: Any,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Any:
    """(N, C, H, W) at the points (N, rows, columns, 2), which are (x, y) from -1 to 1. Volumes add an axis.

    `mode` is "bilinear" or "nearest", and `padding_mode` is "zeros", "border" or "reflection".
    """
    one_of(mode, "mode", "bilinear", "nearest")
    one_of(padding_mode, "padding_mode", "zeros", "border", "reflection")
    (x, points), dtype = floats(input, grid)
    sizes = x.shape[2:]
    fits = x.ndim == points.ndim and x.ndim in (4, 5) and 0 not in sizes
    if not fits or (points.shape[0], points.shape[-1]) != (x.shape[0], len(sizes)):
        raise ShapeError(
            "grid_sample takes (N, C, H, W) with a grid (N, rows, columns, 2), or one more axis in each and "
            f"3 coordinates; got {x.shape} and {points.shape}."
        )
    flat = xp.reshape(x, (*x.shape[:2], math.prod(sizes)))
    row = xp.reshape(points, (x.shape[0], 1, math.prod(points.shape[1:-1]), len(sizes)))
    positions = [
        _in_pixels(coordinate, size, padding_mode, bool(align_corners))
        for coordinate, size in zip(xp.unstack(row, axis=-1)[::-1], sizes)
    ]
    integer = (placement(unbox(x)) or NUMPY).default_dtype("i")

    def share_of(corner: tuple[tuple[Any, Any], ...]) -> Any:
        ids, flags = 0, []
        for (pixel, _), size in zip(corner, sizes):
            flags.append((pixel >= 0) & (pixel < size))
            ids = ids * size + xp.astype(xp.where(flags[-1], pixel, 0), integer)
        taken = xp.where(functools.reduce(operator.and_, flags), xp.take_along_axis(flat, ids, axis=2), 0)
        return taken * math.prod(share for _, share in corner)

    corners = itertools.product(*(_neighbours(position, mode) for position in positions))
    return result_as(xp.reshape(sum(map(share_of, corners)), (*x.shape[:2], *points.shape[1:-1])), dtype)
