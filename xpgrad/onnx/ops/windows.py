"""Convolutions and pooling."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.operands import box, unbox
from xpgrad.core.primitives import sliding
from xpgrad.nn import functional as F
from xpgrad.nn.functional import windows
from xpgrad.nn.functional.arguments import float_values
from xpgrad.nn.functional.convolution import applied
from xpgrad.nn.functional.pooling import maxima, means
from xpgrad.onnx.ops.table import Context, dtype, ints, op

_AUTO_PAD = {"auto_pad": ("NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")}


def _per_axis(given: Any, count: int, default: int, least: int) -> list[int]:
    numbers = ints(given) if given is not None and len(given) else [default] * count
    if len(numbers) != count or min(numbers, default=least) < least:
        raise ValueError(f"{numbers} should be {count} numbers of at least {least}.")
    return numbers


def _shared(total: int, auto_pad: str) -> tuple[int, int]:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return before, total - before


def _axes(
    sizes: Sequence[int],
    taps: Any,
    strides: Any,
    dilations: Any,
    pads: Any,
    auto_pad: str,
    ceil_mode: int = 0,
) -> tuple[sliding.Axes, list[int]]:
    """The windows along each axis, and where its padding ends."""
    rank, axes, ends = len(sizes), [], []
    widths = _per_axis(None if auto_pad == "VALID" else pads, 2 * rank, 0, 0)
    options = (_per_axis(own, rank, 1, 1) for own in (taps, strides, dilations))
    for size, before, after, k, stride, dilation in zip(sizes, widths[:rank], widths[rank:], *options):
        span = (k - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            before, after = _shared(max((-(-size // stride) - 1) * stride + span - size, 0), auto_pad)
        rounds_up = ceil_mode and auto_pad in ("", "NOTSET")
        count = (size + before + after - span + (stride - 1) * rounds_up) // stride + 1
        count -= rounds_up and (count - 1) * stride >= size + before  # It would start in the padding.
        if count < 1:
            raise ValueError(f"A window of {span} does not fit an axis of {size} with its padding.")
        axes.append(sliding.Axis(size, k, count, stride, dilation, before))
        ends.append(size + after)
    return tuple(axes), ends


def _require_channels(x: Any, w: Any, channels: int, group: int) -> None:
    if x.ndim != w.ndim or x.ndim < 3 or x.shape[1] != channels or w.shape[0] % group:
        raise ValueError(f"An input of shape {x.shape} does not fit a weight of {w.shape} in {group} groups.")


@op("Conv", choices=_AUTO_PAD)
def convolve(
    x: Any,
    w: Any,
    b: Any = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Any = None,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    _require_channels(x, w, w.shape[1] * group, group)
    axes, _ = _axes(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    if dtype(x).kind != "f":
        return applied(sliding.conv, [unbox(x), unbox(w), None], group, axes, dtype(x))
    operands, result = float_values(x, w, b)
    return applied(sliding.conv, operands, group, axes, result)


@op("ConvTranspose", choices=_AUTO_PAD)
def _transposed_convolution(
    x: Any,
    w: Any,
    b: Any = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Any = None,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    _require_channels(x, w, w.shape[0], group)
    rank, axes = x.ndim - 2, []
    widths, extra = (
        _per_axis(None if auto_pad == "VALID" else pads, 2 * rank, 0, 0),
        _per_axis(output_padding, rank, 0, 0),
    )
    options = zip(x.shape[2:], w.shape[2:], _per_axis(strides, rank, 1, 1), _per_axis(dilations, rank, 1, 1))
    for n, (count, k, stride, dilation) in enumerate(options):
        full = (count - 1) * stride + (k - 1) * dilation + 1 + extra[n]
        before, size = widths[n], full - widths[n] - widths[n + rank]
        if output_shape or auto_pad.startswith("SAME"):
            size = output_shape[n - rank] if output_shape else count * stride
            before = _shared(max(full - size, 0), auto_pad)[0]
        if size < 1:
            raise ValueError("The padding leaves nothing of the result.")
        axes.append(sliding.Axis(size, k, count, stride, dilation, before))
    operands, result = float_values(x, w, b)
    return applied(sliding.conv_transpose, operands, group, tuple(axes), result)


@functools.lru_cache(maxsize=64)
def _spans(axes: sliding.Axes) -> list[windows.Windows]:
    found = []
    for size, taps, count, stride, dilation, before in axes:
        positions = np.arange(count)[:, None] * stride + np.arange(taps) * dilation - before
        found.append(windows.Windows(positions, (positions >= 0) & (positions < size), stride))
    return found


@op("MaxPool", choices=_AUTO_PAD)
def _max_pool(
    x: Any,
    *,
    kernel_shape: Any,
    auto_pad: str,
    context: Context,
    ceil_mode: int = 0,
    dilations: Any = None,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
) -> Any:
    axes, _ = _axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if not context.wants(1):
        return maxima(unbox(x), _spans(axes), False)
    (y, places), sizes = maxima(unbox(x), _spans(axes), True), x.shape[2:]
    if storage_order:
        by_column = xp.permute_dims(
            xp.reshape(xp.arange(math.prod(sizes)), sizes[::-1]), tuple(range(len(sizes)))[::-1]
        )
        places = xp.reshape(xp.take(xp.reshape(by_column, (-1,)), xp.reshape(places, (-1,))), y.shape)
    starts = xp.arange(math.prod(x.shape[:2])) * math.prod(sizes)
    return y, places + xp.reshape(starts, (*x.shape[:2], *(1,) * len(sizes)))


@op("AveragePool", choices=_AUTO_PAD)
def _average_pool(
    x: Any,
    *,
    kernel_shape: Any,
    auto_pad: str,
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    axes, ends = _axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    counted = [
        own.positions < end if count_include_pad else own.inside for own, end in zip(_spans(axes), ends)
    ]
    (value,), result = float_values(x)
    return box(ops.convert(means(value, _spans(axes), [taps.sum(1) for taps in counted]), result))


@op("LpPool", choices=_AUTO_PAD)
def _norm_pool(
    x: Any,
    *,
    kernel_shape: Any,
    auto_pad: str,
    p: float,
    ceil_mode: int = 0,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    axes, _ = _axes(x.shape[2:], kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    return box(means(unbox(xp.abs(x) ** p), _spans(axes), [1])) ** (1 / p)


op("GlobalAveragePool")(lambda x: xp.mean(x, axis=tuple(range(2, x.ndim)), keepdims=True))
op("GlobalLpPool")(
    lambda x, *, p: xp.linalg.vector_norm(x, axis=tuple(range(2, x.ndim)), keepdims=True, ord=p)
)


@op("GlobalMaxPool")
def _global_max_pool(x: Any) -> Any:
    rows = xp.reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))
    return xp.reshape(F.adaptive_max_pool1d(rows, 1), (*x.shape[:2], *(1,) * (x.ndim - 2)))


@op("Col2Im", static="image_shape block_shape")
def _fold(
    x: Any,
    image_shape: Any,
    block_shape: Any,
    *,
    dilations: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    """A transposed convolution whose kernels each have one tap."""
    axes, _ = _axes(ints(image_shape), block_shape, strides, dilations, pads, "NOTSET")
    taps = math.prod(ints(block_shape))
    columns = xp.reshape(x, (x.shape[0] * (x.shape[1] // taps), taps, *(axis.windows for axis in axes)))
    kernel = xp.reshape(xp.eye(taps, dtype=x.dtype), (taps, 1, *ints(block_shape)))
    image = applied(sliding.conv_transpose, [unbox(columns), unbox(kernel), None], 1, axes, dtype(x))
    return xp.reshape(image, (x.shape[0], x.shape[1] // taps, *ints(image_shape)))
