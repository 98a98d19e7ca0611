"""Batch, instance, layer, group and RMS norm."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.cells import without_derivative
from xpgrad.core.eager_kernels import SMALLEST, is_worth_compiling
from xpgrad.core.frames import as_layer, exporter
from xpgrad.core.operands import as_shape, box, unbox
from xpgrad.core.values import Shape, dtype_of
from xpgrad.errors import ArgumentValueError, ShapeError
from xpgrad.nn.functional.arguments import floats, fused, per_axis, require_shape, result_as

# A kernel for an image is tied to its size, so it must save more.
_SMALLEST_IMAGE = 1 << 17


def _mean(x: Any, axes: Shape) -> Any:
    return xp.sum(x, axis=axes, keepdims=True) / max(math.prod(x.shape[axis] for axis in axes), 1)


def _moments(x: Any, axes: Shape) -> tuple[Any, Any, Any]:
    """`x` less its mean, the mean and the variance."""
    mean = _mean(x, axes)
    centred = x - mean
    return centred, mean, _mean(xp.square(centred), axes)


def _inverse_root(variance: Any, eps: float) -> Any:
    return 1 / xp.sqrt(variance + eps)


def _affine(x: Any, weight: Any, bias: Any) -> Any:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _standardised(x: Any, eps: Any, *, axes: Shape) -> Any:
    centred, _, variance = _moments(x, axes)
    return centred * _inverse_root(variance, eps)


def _over_root_mean_square(x: Any, eps: Any, *, axes: Shape) -> Any:
    return x * _inverse_root(_mean(xp.square(x), axes), eps)


def _by_own_moments(x: Any, weight: Any, bias: Any, eps: Any, *, axes: Shape) -> tuple[Any, Any, Any]:
    """The result, the mean and the variance."""
    centred, mean, variance = _moments(x, axes)
    return _rescaled(centred, variance, weight, bias, eps), mean, variance


def _rescaled(centred: Any, variance: Any, weight: Any, bias: Any, eps: Any) -> Any:
    return _affine(centred, _affine(_inverse_root(variance, eps), weight, None), bias)


def _by_channel(x: Any, name: str, **vectors: Any) -> list[Any]:
    """The vectors, shaped to meet axis 1 of `x`."""
    if x.ndim < 2:
        raise ShapeError(f"{name} takes an input of shape (N, C, ...), not {x.shape}.")
    for what, vector in vectors.items():
        require_shape(vector, x.shape[1:2], f"{name}: for an input of shape {x.shape}, {what}")
    shape = (x.shape[1], *(1,) * (x.ndim - 2))
    return [None if vector is None else xp.reshape(vector, shape) for vector in vectors.values()]


def _track(running: Any, seen: Any, momentum: Any) -> None:
    if running is not None:
        seen = box(without_derivative(unbox(xp.mean(xp.reshape(seen, seen.shape[:2]), axis=0))))
        updated = unbox(xp.multiply(running, 1 - momentum) + seen * momentum)
        # A cast by the assignment would tell finite differences that the result has lost precision.
        running[...] = box(ops.convert(updated, dtype_of(unbox(running))))


def _note_norm(
    name: str, result: Any, x: Any, shape: Shape, affine: Any, *rest: Any, epsilon: Any, **options: Any
) -> Any:
    if not exporter() or not isinstance(epsilon, (int, float)):
        return result
    weight, bias = (
        xp.full(shape, n, dtype=x.dtype) if own is None else own for own, n in zip(affine, (1, 0))
    )
    return as_layer(name, result, x, weight, bias, *rest, epsilon=float(epsilon), **options)


def _channel_norm(
    name: str,
    input: Any,
    running: tuple[Any, Any],
    affine: tuple[Any, Any],
    own: bool,
    momentum: Any,
    eps: float,
) -> Any:
    """With `own`, by the input's statistics, which then update the running ones."""
    (x, weight, bias), dtype = floats(input, *affine)
    kept = [None if vector is None else xp.astype(vector, x.dtype) for vector in running]
    weight, bias, mean, variance = _by_channel(
        x, name, weight=weight, bias=bias, running_mean=kept[0], running_var=kept[1]
    )
    if own:
        axes = (0,) * (name == "batch_norm") + tuple(range(2, x.ndim))
        if (count := math.prod(x.shape[axis] for axis in axes)) == 1:
            raise ShapeError(
                f"{name} needs more than one value for each channel in training; the shape is {x.shape}. "
                "Call model.eval(), or drop a last batch of one."
            )
        is_large = is_worth_compiling(x.size, _SMALLEST_IMAGE, (x.shape[0], *x.shape[2:]))
        result, mean, variance = fused(_by_own_moments, x, weight, bias, eps, when=is_large, axes=axes)
        if 0 not in x.shape:
            _track(running[0], mean, momentum)
            _track(running[1], variance * (count / (count - 1)), momentum)
    elif mean is None or variance is None:
        raise ArgumentValueError(f"{name} needs running_mean and running_var outside training.")
    else:
        result = _rescaled(x - mean, variance, weight, bias, eps)
    if not own:
        _note_norm("BatchNormalization", result, x, x.shape[1:2], affine, *kept, epsilon=eps)
    elif name == "instance_norm" and x.ndim > 2:
        _note_norm("InstanceNormalization", result, x, x.shape[1:2], affine, epsilon=eps)
    return result_as(result, dtype)


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Any:
    """Standardise each channel over the batch. In training, the running statistics are updated in place."""
    return _channel_norm(
        "batch_norm", input, (running_mean, running_var), (weight, bias), training, momentum, eps
    )


def instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Any:
    """Standardise each channel of each example."""
    running = running_mean, running_var
    return _channel_norm("instance_norm", input, running, (weight, bias), use_input_stats, momentum, eps)


def group_norm(input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """Standardise each group of channels of each example."""
    (x, *affine), dtype = floats(input, weight, bias)
    weight, bias = _by_channel(x, "group_norm", weight=affine[0], bias=affine[1])
    if x.shape[1] % per_axis(num_groups, 1, "num_groups")[0]:
        raise ShapeError(f"group_norm: {num_groups} groups do not divide {x.shape[1]} channels.")
    groups = xp.reshape(x, (x.shape[0], num_groups, math.prod(x.shape[1:]) // num_groups))
    is_large = is_worth_compiling(x.size, _SMALLEST_IMAGE, x.shape[2:])
    result = fused(_standardised, groups, eps, when=is_large, rows=2, axes=(-1,))
    result = _affine(xp.reshape(result, x.shape), weight, bias)
    _note_norm("GroupNormalization", result, x, x.shape[1:2], affine, epsilon=eps, num_groups=num_groups)
    return result_as(result, dtype)


def _last_axes(x: Any, normalized_shape: Any, name: str, *parameters: Any) -> Shape:
    shape = as_shape(normalized_shape)
    if not shape or tuple(x.shape[-len(shape) :]) != shape:
        raise ShapeError(f"{name}: the input's shape {x.shape} must end in normalized_shape, {shape}.")
    for parameter in parameters:
        require_shape(parameter, shape, f"{name}: a weight or bias")
    return tuple(range(-len(shape), 0))


def _by_row(function: Any, x: Any, axes: Shape, eps: Any) -> Any:
    return fused(function, x, eps, when=x.size >= 2 * SMALLEST, rows=x.ndim - len(axes), axes=axes)


def layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """Standardise over the last axes, which have `normalized_shape`."""
    (x, weight, bias), dtype = floats(input, weight, bias)
    axes = _last_axes(x, normalized_shape, "layer_norm", weight, bias)
    result = _affine(_by_row(_standardised, x, axes, eps), weight, bias)
    _note_norm("LayerNormalization", result, x, x.shape[axes[0] :], (weight, bias), epsilon=eps, axis=axes[0])
    return result_as(result, dtype)


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: float | None = None) -> Any:
    """Divide by the root mean square over the last axes. `eps` defaults to that of the working dtype."""
    (x, weight), dtype = floats(input, weight)
    axes = _last_axes(x, normalized_shape, "rms_norm", weight)
    eps = float(np.finfo(np.promote_types(dtype, np.float32)).eps) if eps is None else eps
    return result_as(_affine(_by_row(_over_root_mean_square, x, axes, eps), weight, None), dtype)
