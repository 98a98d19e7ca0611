"""An image's patches as the columns of a matrix, and back."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.extras.segments import segment_sum
from xpgrad.core.operands import array_value, box
from xpgrad.core.values import Shape, dtype_of
from xpgrad.errors import ShapeError
from xpgrad.nn.functional.arguments import constant, per_axis, require_image, take_along
from xpgrad.nn.functional.padding import filled_around


def _pixels(sizes: Shape, kernel_size: Any, dilation: Any, padding: Any, stride: Any) -> np.ndarray[Any, Any]:
    """The number of the pixel at each tap of each patch. The padding is one past the last pixel."""
    taps, gaps = per_axis(kernel_size, 2, "kernel_size"), per_axis(dilation, 2, "dilation")
    options = zip(sizes, taps, gaps, per_axis(padding, 2, "padding", 0), per_axis(stride, 2, "stride"))
    rows, columns = (
        np.add.outer(np.arange(k) * d, np.arange(-p, size + p - d * (k - 1), s))
        for size, k, d, p, s in options
    )
    if not rows.size or not columns.size:
        raise ShapeError(
            f"A kernel of {taps} with dilation {gaps} is larger than the padded image of {sizes}."
        )
    rows, columns = rows[:, None, :, None], columns[None, :, None, :]
    inside = (rows >= 0) & (rows < sizes[0]) & (columns >= 0) & (columns < sizes[1])
    return np.where(inside, rows * sizes[1] + columns, math.prod(sizes)).reshape(math.prod(taps), -1)


def unfold(input: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> Any:
    """(N, C, H, W) or (C, H, W) as (N, C * taps, patches) or (C * taps, patches)."""
    require_image(x := array_value(input), 2, "unfold")
    *batch, channels, height, width = x.shape
    pixels, axis = _pixels((height, width), kernel_size, dilation, padding, stride), len(batch) + 1
    flat = filled_around(ops.reshaped(x, (*x.shape[:axis], height * width)), axis, 0, 1, dtype_of(x).type(0))
    return box(
        ops.reshaped(take_along(flat, axis, pixels), (*batch, channels * len(pixels), pixels.shape[1]))
    )


def fold(
    input: Any, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Any:
    """The transpose of `unfold`: an image of `output_size`, in which patches that overlap are summed."""
    x, sizes = array_value(input), per_axis(output_size, 2, "output_size")
    pixels = _pixels(sizes, kernel_size, dilation, padding, stride)
    taps, patches = pixels.shape
    if len(x.shape) not in (2, 3) or x.shape[-2] % taps or x.shape[-1] != patches:
        raise ShapeError(f"With these options fold takes (N, C * {taps}, {patches}), not {tuple(x.shape)}.")
    planes, count = (*x.shape[:-2], x.shape[-2] // taps), math.prod(sizes)
    rows = ops.transposed(ops.reshaped(x, (math.prod(planes), pixels.size)))
    sums = array_value(segment_sum(box(rows), box(constant(pixels.ravel(), x)), count + 1))
    return box(ops.reshaped(ops.transposed(ops.slice_axis(sums, 0, range(count))), (*planes, *sizes)))
