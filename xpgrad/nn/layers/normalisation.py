"""Normalisation layers."""

from __future__ import annotations

from typing import Any, ClassVar

from xpgrad.core import xp
from xpgrad.core.operands import array_value, as_shape
from xpgrad.errors import ArgumentValueError, ShapeError
from xpgrad.nn import functional as F
from xpgrad.nn import init
from xpgrad.nn.layers.factory import Factory
from xpgrad.nn.module import Module


class _Affine(Module):
    def _add_parameters(self, new: Factory, shape: tuple[int, ...], weight: bool, bias: bool) -> None:
        self.weight = new.parameter(*shape) if weight else None
        self.bias = new.parameter(*shape) if weight and bias else None
        _Affine.reset_parameters(self)

    def reset_parameters(self) -> None:
        for parameter, start in [(self.weight, 1), (self.bias, 0)]:
            if parameter is not None:
                init.constant_(parameter, start)


class _ChannelNorm(_Affine):
    _ranks: ClassVar[tuple[int, ...]]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        self._add_parameters(new := Factory(device, dtype), (num_features,), affine, bias)
        self.running_mean = new.buffer(num_features) if track_running_stats else None
        self.running_var = new.buffer(num_features) if track_running_stats else None
        self.num_batches_tracked = new.counter() if track_running_stats else None
        self.reset_running_stats()

    def reset_running_stats(self) -> None:
        for buffer, start in [(self.running_mean, 0), (self.running_var, 1), (self.num_batches_tracked, 0)]:
            if buffer is not None:
                init.constant_(buffer, start)

    def reset_parameters(self) -> None:
        self.reset_running_stats()
        super().reset_parameters()

    def _checked_rank(self, input: Any) -> int:
        if len(shape := tuple(array_value(input).shape)) not in self._ranks:
            ranks = " or ".join(map(str, self._ranks))
            raise ShapeError(f"{type(self).__name__} takes {ranks} axes, not the shape {shape}.")
        return len(shape)


class _BatchNorm(_ChannelNorm):
    def forward(self, input: Any) -> Any:
        self._checked_rank(input)
        training, momentum, count = self.training, self.momentum or 0.0, None
        running = self.running_mean, self.running_var
        if training and not self.track_running_stats:
            running = None, None
        elif training and self.num_batches_tracked is not None and self.running_mean is not None:
            count = xp.add(self.num_batches_tracked, 1)
            if self.momentum is None:
                momentum = 1 / xp.astype(count, xp.result_type(self.running_mean.dtype, xp.float32))
        out = F.batch_norm(
            input, *running, self.weight, self.bias, training or running[0] is None, momentum, self.eps
        )
        if count is not None:
            self.num_batches_tracked[...] = count  # type: ignore[index]
        return out


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias)

    def forward(self, input: Any) -> Any:
        if self._checked_rank(input) == self._ranks[0]:
            return xp.squeeze(_InstanceNorm.forward(self, xp.expand_dims(input, axis=0)), 0)
        own = self.training or not self.track_running_stats
        return F.instance_norm(
            input,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            own,
            self.momentum or 0.0,
            self.eps,
        )


class LayerNorm(_Affine):
    """`functional.layer_norm`, with its weight and bias."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        self.elementwise_affine = elementwise_affine
        self._add_parameters(Factory(device, dtype), self.normalized_shape, elementwise_affine, bias)

    def forward(self, input: Any) -> Any:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Affine):
    """`functional.rms_norm`, with its weight."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape(normalized_shape), eps
        self.elementwise_affine = elementwise_affine
        self._add_parameters(Factory(device, dtype), self.normalized_shape, elementwise_affine, False)

    def forward(self, x: Any) -> Any:
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Affine):
    """`functional.group_norm`, with a weight and bias for each channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ArgumentValueError(f"{num_groups} groups do not divide {num_channels} channels.")
        self.num_groups, self.num_channels, self.eps, self.affine = num_groups, num_channels, eps, affine
        self._add_parameters(Factory(device, dtype), (num_channels,), affine, bias)

    def forward(self, input: Any) -> Any:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)


class BatchNorm1d(_BatchNorm):
    """`functional.batch_norm` of (N, C) or (N, C, L). With `momentum=None`, every batch counts equally."""

    _ranks = (2, 3)


class BatchNorm2d(_BatchNorm):
    """`functional.batch_norm` of (N, C, H, W). With `momentum=None`, every batch counts equally."""

    _ranks = (4,)


class BatchNorm3d(_BatchNorm):
    """`functional.batch_norm` of (N, C, D, H, W). With `momentum=None`, every batch counts equally."""

    _ranks = (5,)


class InstanceNorm1d(_InstanceNorm):
    """`functional.instance_norm` of (N, C, L) or (C, L)."""

    _ranks = (2, 3)


class InstanceNorm2d(_InstanceNorm):
    """`functional.instance_norm` of (N, C, H, W) or (C, H, W)."""

    _ranks = (3, 4)


class InstanceNorm3d(_InstanceNorm):
    """`functional.instance_norm` of (N, C, D, H, W) or (C, D, H, W)."""

    _ranks = (4, 5)
