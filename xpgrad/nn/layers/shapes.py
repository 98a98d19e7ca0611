"""Layers that only change an array's shape or size."""

from __future__ import annotations

import math
from typing import Any, ClassVar

from xpgrad.core import xp
from xpgrad.core.operands import array_value, as_axis
from xpgrad.errors import ArgumentValueError
from xpgrad.nn import functional as F
from xpgrad.nn.functional.arguments import per_axis
from xpgrad.nn.module import Module


class Identity(Module):
    """Returns its input. It ignores any arguments, so it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    """Merges the axes from `start_dim` to `end_dim`."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Any) -> Any:
        shape = tuple(array_value(input).shape) or (1,)
        first, last = (as_axis(axis, len(shape)) for axis in (self.start_dim, self.end_dim))
        if first > last:
            raise ArgumentValueError(f"start_dim ({first}) comes after end_dim ({last}).")
        return xp.reshape(input, (*shape[:first], math.prod(shape[first : last + 1]), *shape[last + 1 :]))


class Unflatten(Module):
    """Splits the axis `dim`."""

    def __init__(self, dim: int, unflattened_size: Any) -> None:
        self.dim, self.unflattened_size = dim, tuple(unflattened_size)

    def forward(self, input: Any) -> Any:
        axis = as_axis(self.dim, len(shape := array_value(input).shape))
        return xp.reshape(input, (*shape[:axis], *self.unflattened_size, *shape[axis + 1 :]))


class Upsample(Module):
    """`functional.interpolate` as a module."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        self.size, self.scale_factor, self.mode = size, scale_factor, mode
        self.align_corners, self.recompute_scale_factor = align_corners, recompute_scale_factor

    def forward(self, input: Any) -> Any:
        return F.interpolate(
            input, self.size, self.scale_factor, self.mode, self.align_corners, self.recompute_scale_factor
        )


class UpsamplingNearest2d(Upsample):
    """`Upsample` to the nearest pixel."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """`Upsample` bilinearly, with the corners aligned."""

    def __init__(self, size: Any = None, scale_factor: Any = None) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class PixelShuffle(Module):
    """`functional.pixel_shuffle` as a module."""

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor

    def forward(self, input: Any) -> Any:
        return F.pixel_shuffle(input, self.upscale_factor)


class PixelUnshuffle(Module):
    """`functional.pixel_unshuffle` as a module."""

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = downscale_factor

    def forward(self, input: Any) -> Any:
        return F.pixel_unshuffle(input, self.downscale_factor)


class Unfold(Module):
    """`functional.unfold` as a module."""

    def __init__(self, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> None:
        self.kernel_size, self.dilation, self.padding, self.stride = kernel_size, dilation, padding, stride

    def forward(self, input: Any) -> Any:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(Module):
    """`functional.fold` as a module."""

    def __init__(
        self, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
    ) -> None:
        self.output_size, self.kernel_size = output_size, kernel_size
        self.dilation, self.padding, self.stride = dilation, padding, stride

    def forward(self, input: Any) -> Any:
        return F.fold(input, self.output_size, self.kernel_size, self.dilation, self.padding, self.stride)


class _Pad(Module):
    _rank: ClassVar[int]
    _mode = "constant"
    value: float | None = None

    def __init__(self, padding: Any) -> None:
        self.padding = per_axis(padding, 2 * self._rank, "padding", None)

    def forward(self, input: Any) -> Any:
        return F.pad(input, self.padding, self._mode, self.value)


class _ConstantPad(_Pad):
    def __init__(self, padding: Any, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(_Pad):
    """Pads the last axis with zeros."""

    _rank = 1


class ZeroPad2d(_Pad):
    """Pads the last two axes with zeros."""

    _rank = 2


class ZeroPad3d(_Pad):
    """Pads the last three axes with zeros."""

    _rank = 3


class ConstantPad1d(_ConstantPad):
    """Pads the last axis with `value`."""

    _rank = 1


class ConstantPad2d(_ConstantPad):
    """Pads the last two axes with `value`."""

    _rank = 2


class ConstantPad3d(_ConstantPad):
    """Pads the last three axes with `value`."""

    _rank = 3


class ReflectionPad1d(_Pad):
    """Pads the last axis with its mirror image."""

    _rank, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads the last two axes with its mirror image."""

    _rank, _mode = 2, "reflect"


class ReflectionPad3d(_Pad):
    """Pads the last three axes with its mirror image."""

    _rank, _mode = 3, "reflect"


class ReplicationPad1d(_Pad):
    """Pads the last axis with copies of the edge."""

    _rank, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads the last two axes with copies of the edge."""

    _rank, _mode = 2, "replicate"


class ReplicationPad3d(_Pad):
    """Pads the last three axes with copies of the edge."""

    _rank, _mode = 3, "replicate"


class CircularPad1d(_Pad):
    """Pads the last axis by wrapping around."""

    _rank, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads the last two axes by wrapping around."""

    _rank, _mode = 2, "circular"


class CircularPad3d(_Pad):
    """Pads the last three axes by wrapping around."""

    _rank, _mode = 3, "circular"
