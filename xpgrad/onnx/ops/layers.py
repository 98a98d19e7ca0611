"""Norms and softmax."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.nn import functional as F
from xpgrad.onnx.ops.shapes import filled_around, part
from xpgrad.onnx.ops.table import Context, axis_of, cast, dtype, op
from xpgrad.onnx.tensors import Unsupported, dtype_for


def _hardmax(x: Any, axis: int) -> Any:
    places = xp.reshape(xp.arange(x.shape[axis]), (-1, *(1,) * (x.ndim - axis - 1)))
    return cast(xp.equal(places, xp.argmax(x, axis=axis, keepdims=True)), dtype(x))


def _along_axis(name: str, function: Callable[[Any, int], Any]) -> None:
    @op(name)
    def along(x: Any, *, axis: int, context: Context) -> Any:
        axis = axis_of(axis, x.ndim)
        if context.step.opset >= 13:
            return function(x, axis)
        # Until then, all the axes from `axis` on counted as one.
        return xp.reshape(
            function(xp.reshape(x, (*x.shape[:axis], math.prod(x.shape[axis:]))), axis), x.shape
        )


_along_axis("Softmax", F.softmax)
_along_axis("LogSoftmax", F.log_softmax)
_along_axis("Hardmax", _hardmax)


@op("BatchNormalization", settings="mean variance", choices={"spatial": (1,)})
def _batch_norm(
    x: Any,
    scale: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    *,
    epsilon: float,
    momentum: float,
    context: Context,
    training_mode: int = 0,
    is_test: int = 1,
    spatial: int = 1,
) -> Any:
    if not training_mode:
        if any(context.step.outputs[1:]):
            raise Unsupported("training in an opset before 14")
        channels = x if x.ndim > 1 else xp.reshape(x, (-1, 1))
        return xp.reshape(F.batch_norm(channels, mean, variance, scale, bias, eps=epsilon), x.shape)
    axes = (0, *range(2, x.ndim))
    seen = xp.mean(x, axis=axes), xp.var(x, axis=axes)
    kept = [
        old * momentum + cast(new, dtype(old)) * (1 - momentum) for old, new in zip((mean, variance), seen)
    ]
    return F.batch_norm(x, *seen, scale, bias, eps=epsilon), *kept


@op("InstanceNormalization")
def _instance_norm(x: Any, scale: Any, bias: Any, *, epsilon: float) -> Any:
    return F.group_norm(x, x.shape[1], scale, bias, epsilon)


@op("LayerNormalization")
def _layer_norm(
    x: Any, scale: Any, bias: Any = None, *, axis: int, epsilon: float, stash_type: int, context: Context
) -> Any:
    axis = axis_of(axis, x.ndim)
    if all(own is None or own.shape == x.shape[axis:] for own in (scale, bias)):
        y = F.layer_norm(x, x.shape[axis:], scale, bias, epsilon)
    else:
        y = xp.add(
            xp.multiply(F.layer_norm(x, x.shape[axis:], eps=epsilon), scale), 0 if bias is None else bias
        )
    if not (context.wants(1) or context.wants(2)):
        return y
    wide, axes = cast(x, dtype_for(stash_type)), tuple(range(axis, x.ndim))
    return (
        y,
        xp.mean(wide, axis=axes, keepdims=True),
        1 / xp.sqrt(xp.var(wide, axis=axes, keepdims=True) + epsilon),
    )


@op("LpNormalization", choices={"p": (1, 2)})
def _normalise(x: Any, *, p: int, axis: int) -> Any:
    norms = xp.linalg.vector_norm(x, axis=axis, keepdims=True, ord=p)
    return xp.divide(x, xp.where(xp.equal(norms, 0), 1, norms))


@op("LRN")
def _local_response(x: Any, *, size: int, alpha: float, beta: float, bias: float) -> Any:
    own, x = dtype(x), cast(x, np.promote_types(dtype(x), np.float32))
    squares = filled_around(xp.square(x), 1, (size - 1) // 2, size // 2, 0)
    total = functools.reduce(xp.add, [part(squares, 1, range(k, k + x.shape[1])) for k in range(size)])
    return cast(x / (total * (alpha / size) + bias) ** beta, own)
