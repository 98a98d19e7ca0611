"""Convolution layers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

from xpgrad.core.operands import as_ints, unbox
from xpgrad.errors import ArgumentValueError
from xpgrad.nn import functional as F
from xpgrad.nn.functional.arguments import one_of, per_axis, require_image
from xpgrad.nn.functional.convolution import padding_widths
from xpgrad.nn.layers.factory import Factory, draw_for_fan
from xpgrad.nn.module import Module


class _Convolution(Module):
    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Any]]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        (groups,) = per_axis(groups, 1, "groups")
        if in_channels % groups or out_channels % groups:
            raise ArgumentValueError(
                f"{groups} groups must divide {in_channels} and {out_channels} channels."
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(kernel_size, self._rank, "kernel_size")
        self.stride = per_axis(stride, self._rank, "stride")
        self.dilation = per_axis(dilation, self._rank, "dilation")
        widths = padding_widths(padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else tuple(before for before, _ in widths)
        self.padding_mode = one_of(padding_mode, "padding_mode", "zeros", "reflect", "replicate", "circular")
        rows, columns = (in_channels, out_channels) if self.transposed else (out_channels, in_channels)
        new = Factory(device, dtype)
        self.weight = new.parameter(rows, columns // groups, *self.kernel_size)
        self.bias = new.parameter(out_channels) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_for_fan(math.prod(self.weight.shape[1:]), self.weight, self.bias)

    def forward(self, input: Any) -> Any:
        padding: Any = self.padding
        if self.padding_mode != "zeros":
            widths = padding_widths(padding, self.kernel_size, self.stride, self.dilation)
            input, padding = F.pad(input, sum(reversed(widths), ()), self.padding_mode), 0
        return type(self)._function(
            input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )


class _TransposedConvolution(_Convolution):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        output_padding: Any = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Any = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.output_padding = per_axis(output_padding, self._rank, "output_padding", 0)
        padding, mode = (
            per_axis(padding, self._rank, "padding", 0),
            one_of(padding_mode, "padding_mode", "zeros"),
        )
        super().__init__(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding,
            dilation,
            groups,
            bias,
            mode,
            device,
            dtype,
        )

    def _padding_for(self, input: Any, output_size: Any) -> list[int]:
        require_image(x := unbox(input), self._rank, type(self).__name__)
        options = zip(
            x.shape[-self._rank :], self.stride, map(int, self.padding), self.dilation, self.kernel_size
        )
        least = [(size - 1) * s - 2 * p + d * (k - 1) + 1 for size, s, p, d, k in options]
        wanted = as_ints(output_size, "output_size")[-self._rank :]
        extra = [size - low for size, low in zip(wanted, least)]
        if len(extra) < self._rank or not all(0 <= more < s for more, s in zip(extra, self.stride)):
            raise ArgumentValueError(f"output_size {wanted} must be {least}, plus less than the stride.")
        return extra

    def forward(self, input: Any, output_size: Any = None) -> Any:
        extra = self.output_padding if output_size is None else self._padding_for(input, output_size)
        return type(self)._function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class Conv1d(_Convolution):
    """`functional.conv1d`, with its weight and bias and a choice of padding."""

    _rank, _function = 1, F.conv1d


class Conv2d(_Convolution):
    """`functional.conv2d`, with its weight and bias and a choice of padding."""

    _rank, _function = 2, F.conv2d


class Conv3d(_Convolution):
    """`functional.conv3d`, with its weight and bias and a choice of padding."""

    _rank, _function = 3, F.conv3d


class ConvTranspose1d(_TransposedConvolution):
    """`functional.conv_transpose1d`, with its weight and bias."""

    _rank, _function = 1, F.conv_transpose1d


class ConvTranspose2d(_TransposedConvolution):
    """`functional.conv_transpose2d`, with its weight and bias."""

    _rank, _function = 2, F.conv_transpose2d


class ConvTranspose3d(_TransposedConvolution):
    """`functional.conv_transpose3d`, with its weight and bias."""

    _rank, _function = 3, F.conv_transpose3d
