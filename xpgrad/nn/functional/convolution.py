"""Convolutions and their transposes, over one to three axes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from xpgrad.backends.base import DType
from xpgrad.core import primitives as ops
from xpgrad.core.operands import box
from xpgrad.core.primitives import sliding
from xpgrad.core.values import Shape, Value
from xpgrad.errors import ArgumentValueError, ShapeError
from xpgrad.nn.functional.arguments import float_values, one_of, per_axis, require_image, require_shape


def padding_widths(padding: Any, taps: Shape, stride: Shape, dilation: Shape) -> list[tuple[int, int]]:
    """The widths before and after each axis."""
    if not isinstance(padding, str):
        return [(width, width) for width in per_axis(padding, len(taps), "padding", 0)]
    if one_of(padding, "padding", "same", "valid") == "same" and max(stride) > 1:
        raise ArgumentValueError("padding='same' needs a stride of 1. Give the widths instead.")
    totals = [(k - 1) * d * (padding == "same") for k, d in zip(taps, dilation)]
    return [(total // 2, total - total // 2) for total in totals]


def _check(name: str, rank: int, shape: Shape, weight: Shape, groups: int, *, transposed: bool) -> None:
    if len(weight) != rank + 2 or 0 in weight[2:]:
        raise ShapeError(f"{name} takes a weight with {rank + 2} axes and some taps, not {weight}.")
    if weight[0] % per_axis(groups, 1, "groups")[0]:
        raise ShapeError(f"{name}: {groups} groups do not divide a weight of shape {weight}.")
    channels = weight[0] if transposed else weight[1] * groups
    if shape[-rank - 1] != channels:
        raise ShapeError(
            f"{name}: a weight of shape {weight} takes {channels} channels, but the input of shape "
            f"{shape} has {shape[-rank - 1]}. Channels come before the spatial axes."
        )


def applied(op: Any, operands: list[Value], groups: int, axes: sliding.Axes, dtype: DType) -> Any:
    x, w, bias = operands
    rank = len(axes)
    examples, image = tuple(x.shape[: -rank - 1]), tuple(x.shape[-rank - 1 :])
    grouped = ops.reshape(x, shape=(*(examples or (1,)), groups, image[0] // groups, *image[1:]))
    out = op(grouped, ops.reshape(w, shape=(groups, w.shape[0] // groups, *w.shape[1:])), axes=axes)
    channels = groups * out.shape[2]
    out = ops.reshape(out, shape=(*examples, channels, *out.shape[3:]))
    if bias is not None:
        require_shape(bias, (channels,), "The bias")
        out = ops.add(out, ops.reshaped(bias, (channels, *(1,) * rank)))
    return box(ops.convert(out, dtype))


def _is_key(option: Any) -> bool:
    """Whether it is hashable, and equal to nothing that would be refused."""
    return type(option) in (int, str) or (type(option) is tuple and {int}.issuperset(map(type, option)))


@functools.lru_cache(maxsize=256)
def _axes(
    rank: int, shape: Shape, weight: Shape, groups: int, stride: Any, padding: Any, dilation: Any
) -> sliding.Axes:
    name = f"conv{rank}d"
    _check(name, rank, shape, weight, groups, transposed=False)
    stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
    sizes, taps = shape[-rank:], weight[2:]
    widths = padding_widths(padding, taps, stride, dilation)
    axes = tuple(
        sliding.Axis(size, k, (size + before + after - d * (k - 1) - 1) // s + 1, s, d, before)
        for size, k, s, d, (before, after) in zip(sizes, taps, stride, dilation, widths)
    )
    if any(axis.windows < 1 for axis in axes):
        raise ShapeError(
            f"{name}: a kernel of {taps} with dilation {dilation} is larger than the input of {sizes} "
            "with its padding."
        )
    return axes


def _convolution(rank: int) -> Callable[..., Any]:
    def conv(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Any:
        """Cross-correlate (N, C, ...) or (C, ...) with a weight of shape (out, C / groups, *taps).

        `padding` gives widths of zeros, or is "same" or "valid".
        """
        (x, w, b), dtype = float_values(input, weight, bias)
        require_image(x, rank, conv.__name__)
        options = groups, stride, padding, dilation
        find = _axes if all(map(_is_key, options)) else _axes.__wrapped__
        axes = find(rank, tuple(x.shape), tuple(w.shape), *options)
        return applied(sliding.conv, [x, w, b], groups, axes, dtype)

    conv.__name__ = conv.__qualname__ = f"conv{rank}d"
    return conv


def _transposed_convolution(rank: int) -> Callable[..., Any]:
    def conv(
        input: Any,
        weight: Any,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        dilation: Any = 1,
    ) -> Any:
        """The transpose of a convolution, with a weight of shape (C, out / groups, *taps)."""
        (x, w, b), dtype = float_values(input, weight, bias)
        require_image(x, rank, conv.__name__)
        _check(conv.__name__, rank, tuple(x.shape), tuple(w.shape), groups, transposed=True)
        stride, dilation = per_axis(stride, rank, "stride"), per_axis(dilation, rank, "dilation")
        padding, extra = (
            per_axis(padding, rank, "padding", 0),
            per_axis(output_padding, rank, "output_padding", 0),
        )
        if any(more >= max(s, d) for more, s, d in zip(extra, stride, dilation)):
            raise ArgumentValueError(f"output_padding {extra} must be less than the stride or the dilation.")
        axes = tuple(
            sliding.Axis((size - 1) * s - 2 * p + d * (k - 1) + more + 1, k, size, s, d, p)
            for size, k, s, d, p, more in zip(x.shape[-rank:], w.shape[2:], stride, dilation, padding, extra)
        )
        if any(axis.size < 1 for axis in axes):
            raise ShapeError(f"{conv.__name__}: the padding {padding} leaves nothing of the result.")
        return applied(sliding.conv_transpose, [x, w, b], groups, axes, dtype)

    conv.__name__ = conv.__qualname__ = f"conv_transpose{rank}d"
    return conv


conv1d, conv2d, conv3d = map(_convolution, (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = map(_transposed_convolution, (1, 2, 3))
