"""Losses between numbers, and between embeddings. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

import math
from typing import Any

from xpgrad.backends.base import DType
from xpgrad.core import xp
from xpgrad.core.cells import without_derivative
from xpgrad.core.operands import box, cast, unbox
from xpgrad.core.values import dtype_of
from xpgrad.errors import ArgumentValueError, ShapeError
from xpgrad.nn.functional.activations import logsigmoid
from xpgrad.nn.functional.arguments import floats, one_of, require_shape, result_as
from xpgrad.nn.functional.dense import pairwise_distance


def reduced(losses: Any, reduction: str, dtype: DType, count: Any = None) -> Any:
    """A mean is over `count`, if that is given."""
    if one_of(reduction, "reduction", "mean", "sum", "none") == "mean":
        losses = xp.mean(losses) if count is None else xp.divide(xp.sum(losses), count)
    return result_as(xp.sum(losses) if reduction == "sum" else losses, dtype)


def like(x: Any, other: Any) -> Any:
    """Labels or weights in the dtype of `x`, which they must not widen."""
    return box(cast(other, dtype_of(unbox(x))))


def _with_target(input: Any, target: Any) -> tuple[Any, Any, DType]:
    if dtype_of(unbox(target)).kind in "iub":
        (x,), dtype = floats(input)
        return x, like(x, target), dtype
    (x, y), dtype = floats(input, target)
    return x, y, dtype


def _pair(name: str, input: Any, target: Any) -> tuple[Any, Any, DType]:
    x, y, dtype = _with_target(input, target)
    if tuple(x.shape) != tuple(y.shape):
        raise ShapeError(
            f"{name}: the input has shape {tuple(x.shape)} and the target {tuple(y.shape)}. Make them equal."
        )
    return x, y, dtype


def _weighted(losses: Any, weight: Any) -> Any:
    if weight is None:
        return losses
    product = xp.multiply(losses, like(losses, weight))
    require_shape(product, losses.shape, "The weighted loss")
    return product


def _weighted_mean(losses: Any, weight: Any, reduction: str, dtype: DType) -> Any:
    if weight is None:
        return reduced(losses, reduction, dtype)
    require_shape(weight := like(losses, weight), losses.shape, "The weight")
    return reduced(losses * weight, reduction, dtype, xp.sum(weight))


def _hinge(x: Any) -> Any:
    """`max(x, 0)`, with a slope of 1 at 0."""
    return xp.where(x < 0, 0, x)


def l1_loss(input: Any, target: Any, *, reduction: str = "mean", weight: Any = None) -> Any:
    """`|input - target|`."""
    x, y, dtype = _pair("l1_loss", input, target)
    return _weighted_mean(xp.abs(x - y), weight, reduction, dtype)


def mse_loss(input: Any, target: Any, *, reduction: str = "mean", weight: Any = None) -> Any:
    """`(input - target) ** 2`."""
    x, y, dtype = _pair("mse_loss", input, target)
    return _weighted_mean(xp.square(x - y), weight, reduction, dtype)


def _huber(gap: Any, delta: float) -> Any:
    near = xp.abs(gap) < delta
    return xp.where(near, xp.square(xp.where(near, gap, 0)) / 2, (xp.abs(gap) - delta / 2) * delta)


def huber_loss(
    input: Any, target: Any, reduction: str = "mean", delta: float = 1.0, weight: Any = None
) -> Any:
    """Half the squared difference up to `delta`, and a straight line beyond."""
    if delta <= 0:
        raise ArgumentValueError(f"delta must be positive; got {delta}.")
    x, y, dtype = _pair("huber_loss", input, target)
    return reduced(_weighted(_huber(x - y, delta), weight), reduction, dtype)


def smooth_l1_loss(input: Any, target: Any, *, reduction: str = "mean", beta: float = 1.0) -> Any:
    """`huber_loss` with `delta=beta`, over `beta`."""
    if beta < 0:
        raise ArgumentValueError(f"beta must be at least 0; got {beta}.")
    x, y, dtype = _pair("smooth_l1_loss", input, target)
    return reduced(_huber(x - y, beta) / beta if beta else xp.abs(x - y), reduction, dtype)


def _floored(log: Any, x: Any, zero_at: int) -> Any:
    logs = log(xp.where(x == zero_at, 1, x))
    return xp.where((x == zero_at) | (logs < -100), -100, logs)


def binary_cross_entropy(input: Any, target: Any, weight: Any = None, *, reduction: str = "mean") -> Any:
    """Probabilities against labels between 0 and 1. Each logarithm is at least -100."""
    x, y, dtype = _pair("binary_cross_entropy", input, target)
    losses = (y - 1) * _floored(xp.log1p, -x, -1) - y * _floored(xp.log, x, 0)
    return reduced(_weighted(losses, weight), reduction, dtype)


def binary_cross_entropy_with_logits(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None
) -> Any:
    """`binary_cross_entropy` of the sigmoid, without overflow. `pos_weight` scales the positive term."""
    x, y, dtype = _pair("binary_cross_entropy_with_logits", input, target)
    losses = (y - 1) * logsigmoid(-x) - _weighted(y, pos_weight) * logsigmoid(x)
    return reduced(_weighted(losses, weight), reduction, dtype)


def soft_margin_loss(input: Any, target: Any, *, reduction: str = "mean") -> Any:
    """`log(1 + exp(-target * input))`, for targets of 1 and -1."""
    x, y, dtype = _pair("soft_margin_loss", input, target)
    return reduced(-logsigmoid(x * y), reduction, dtype)


def multilabel_soft_margin_loss(
    input: Any, target: Any, weight: Any = None, *, reduction: str = "mean"
) -> Any:
    """`binary_cross_entropy_with_logits`, averaged over the last axis."""
    x, y, dtype = _pair("multilabel_soft_margin_loss", input, target)
    losses = binary_cross_entropy_with_logits(x, y, weight, reduction="none")
    return reduced(xp.mean(losses, axis=-1), reduction, dtype)


def kl_div(input: Any, target: Any, *, reduction: str = "mean", log_target: bool = False) -> Any:
    """`target * (log(target) - input)`. The divergence itself is `reduction="batchmean"`."""
    x, y, dtype = _with_target(input, target)
    # A class that the target rules out contributes 0, whatever the input gives it.
    absent = y == (-math.inf if log_target else 0)
    logs = xp.where(absent, 0, y) if log_target else xp.log(xp.where(absent, 1, y))
    losses = (xp.exp(y) if log_target else y) * xp.where(absent, 0, logs - x)
    if one_of(reduction, "reduction", "batchmean", "mean", "sum", "none") == "batchmean":
        return reduced(losses, "mean", dtype, x.shape[0] if x.ndim else 1)
    return reduced(losses, reduction, dtype)


def poisson_nll_loss(
    input: Any,
    target: Any,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Any:
    """Poisson's negative log-likelihood. `full` adds Stirling's term for `log(target!)`."""
    x, y, dtype = _pair("poisson_nll_loss", input, target)
    losses = xp.exp(x) - y * x if log_input else x - y * xp.log(x + eps)
    if full:
        count = xp.where(y > 1, y, 1)
        losses = losses + xp.where(y > 1, count * xp.log(count) - count + xp.log(count * math.tau) / 2, 0)
    return reduced(losses, reduction, dtype)


def gaussian_nll_loss(
    input: Any, target: Any, var: Any, full: bool = False, eps: float = 1e-6, reduction: str = "mean"
) -> Any:
    """The normal negative log-likelihood. `var` is raised to `eps`, which its derivative ignores."""
    (x, y, variance), dtype = floats(input, target, var)
    if variance.ndim and tuple(variance.shape) == tuple(x.shape[:-1]):
        variance = xp.expand_dims(variance, axis=-1)
    require_shape(xp.broadcast_arrays(x, y, variance)[0], x.shape, "gaussian_nll_loss: the loss")
    raised = xp.where(variance < 0, math.nan, xp.where(variance < eps, eps - variance, 0))
    variance = variance + box(without_derivative(unbox(raised)))
    losses = (xp.log(variance) + xp.square(x - y) / variance + math.log(math.tau) * full) / 2
    return reduced(losses, reduction, dtype)


def margin_ranking_loss(
    input1: Any, input2: Any, target: Any, margin: float = 0.0, *, reduction: str = "mean"
) -> Any:
    """`max(0, margin - target * (input1 - input2))`."""
    (x, y), dtype = floats(input1, input2)
    signs = like(x, target)
    if not x.ndim == y.ndim == signs.ndim:
        raise ShapeError(f"margin_ranking_loss: {x.shape}, {y.shape} and {signs.shape} differ in rank.")
    return reduced(_hinge(margin - signs * (x - y)), reduction, dtype)


def hinge_embedding_loss(input: Any, target: Any, margin: float = 1.0, *, reduction: str = "mean") -> Any:
    """`input` where the target is 1, and `max(0, margin - input)` where it is -1."""
    x, y, dtype = _pair("hinge_embedding_loss", input, target)
    return reduced(xp.where(y != 1, _hinge(margin - x), 0) + xp.where(y != -1, x, 0), reduction, dtype)


def cosine_embedding_loss(
    input1: Any, input2: Any, target: Any, margin: float = 0.0, *, reduction: str = "mean"
) -> Any:
    """`1 - cos` where the target is 1, and `max(0, cos - margin)` where it is -1."""
    (x, y), dtype = floats(input1, input2)
    signs = like(x, target)
    if signs.ndim > 1 or not x.ndim == y.ndim == signs.ndim + 1:
        raise ShapeError(
            f"cosine_embedding_loss takes (N, D), (N, D), (N,); not {x.shape}, {y.shape}, {signs.shape}."
        )
    squares = [xp.sum(xp.square(z), axis=-1) + 1e-12 for z in (x, y)]
    cosine = xp.sum(x * y, axis=-1) / xp.sqrt(squares[0] * squares[1])
    losses = xp.where(signs == 1, 1 - cosine, 0) + xp.where(signs == -1, _hinge(cosine - margin), 0)
    return reduced(losses, reduction, dtype)


def triplet_margin_loss(
    anchor: Any,
    positive: Any,
    negative: Any,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    *,
    reduction: str = "mean",
) -> Any:
    """`max(0, margin + d(anchor, positive) - d(anchor, negative))`. With `swap`, the nearer `negative`."""
    (anchor, positive, negative), dtype = floats(anchor, positive, negative)
    if not anchor.ndim == positive.ndim == negative.ndim:
        raise ShapeError(
            f"triplet_margin_loss: {anchor.shape}, {positive.shape} and {negative.shape} differ in rank."
        )
    far = pairwise_distance(anchor, negative, p, eps)
    if swap:
        far = xp.minimum(far, pairwise_distance(positive, negative, p, eps))
    return reduced(_hinge(margin + pairwise_distance(anchor, positive, p, eps) - far), reduction, dtype)
