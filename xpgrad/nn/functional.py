"""Layers and losses as functions."""

from __future__ import annotations

from typing import Any

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.handle import Handle
from xpgrad.core.operands import array_value, box, promote
from xpgrad.core.random import default_generator
from xpgrad.core.values import dtype_of, placement
from xpgrad.core.xp import elementwise, statistics
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError

__all__ = [
    "cross_entropy",
    "dropout",
    "linear",
    "log_softmax",
    "mse_loss",
    "relu",
    "sigmoid",
    "softmax",
    "tanh",
]


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    x, w = promote(input, weight)[0]
    if len(w.shape) != 2 or tuple(x.shape[-1:]) != tuple(w.shape[-1:]):
        raise ShapeError(
            f"linear: an input of shape {tuple(x.shape)} does not fit a weight of shape {tuple(w.shape)}."
        )
    product = xp.matmul(Handle(x), Handle(ops.transposed(w)))
    return product if bias is None else xp.add(product, bias)


def relu(input: Any) -> Any:
    """The derivative at 0 is 0."""
    return xp.where(xp.less_equal(input, 0), 0, input)


def tanh(input: Any) -> Any:
    return xp.tanh(input)


def sigmoid(input: Any) -> Any:
    return elementwise.logistic(input)


def _shifted(input: Any, dim: int) -> Any:
    """`input` less its largest element, which cancels in the result and so needs no derivative."""
    value = statistics.inexact(input)
    return xp.subtract(Handle(value), xp.max(Handle(ops.stop_gradient(value)), axis=dim, keepdims=True))


def softmax(input: Any, dim: int = -1) -> Any:
    weights = xp.exp(_shifted(input, dim))
    return xp.divide(weights, xp.sum(weights, axis=dim, keepdims=True))


def log_softmax(input: Any, dim: int = -1) -> Any:
    shifted = _shifted(input, dim)
    return xp.subtract(shifted, xp.log(xp.sum(xp.exp(shifted), axis=dim, keepdims=True)))


def _probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ArgumentValueError(f"The dropout probability must lie between 0 and 1; got {p}.")
    return p


def dropout(input: Any, p: float = 0.5, training: bool = True) -> Any:
    """Zero each element with probability `p`, and scale the rest by `1 / (1 - p)`."""
    if _probability(p) == 0 or not training:
        return input
    value = statistics.inexact(input)
    dropped = default_generator._events(tuple(value.shape), p, placement(value) or NUMPY)
    scaled = ops.multiply(value, 1 / (1 - float(p)) if p < 1 else 0.0)
    return box(ops.where(dropped, dtype_of(value).type(0), scaled))


def _reduced(losses: Any, reduction: str, count: Any = None) -> Any:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentValueError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}.")
    if reduction == "mean":
        return xp.mean(losses) if count is None else xp.divide(xp.sum(losses), count)
    return xp.sum(losses) if reduction == "sum" else losses


def mse_loss(input: Any, target: Any, *, reduction: str = "mean") -> Any:
    x, y = promote(input, target, inexact=True)[0]
    if tuple(x.shape) != tuple(y.shape):
        raise ShapeError(
            f"mse_loss: the input has shape {tuple(x.shape)} and the target {tuple(y.shape)}. "
            "Make them equal."
        )
    return _reduced(box(ops.square(ops.subtract(x, y))), reduction)


def cross_entropy(input: Any, target: Any, *, ignore_index: int = -100, reduction: str = "mean") -> Any:
    """Logits of shape (C,) or (N, C, ...) against class numbers, or probabilities of the same shape."""
    logits, labels = array_value(input), array_value(target)
    shape, axis = tuple(logits.shape), 1 if len(logits.shape) > 1 else 0
    soft = dtype_of(labels).kind == "f"
    if soft and tuple(labels.shape) != shape:
        raise ArgumentTypeError(
            f"cross_entropy: class numbers must be integers, and probabilities must have shape {shape}."
        )
    if not soft and (not shape or tuple(labels.shape) != shape[:axis] + shape[axis + 1 :]):
        raise ShapeError(
            f"cross_entropy: targets of shape {tuple(labels.shape)} do not fit logits of shape {shape}."
        )
    logs = log_softmax(Handle(logits), axis)
    if soft:
        return _reduced(xp.negative(xp.sum(xp.multiply(logs, Handle(labels)), axis=axis)), reduction)
    labels = ops.convert(labels, (placement(logits) or NUMPY).default_dtype("i"))
    counted, integer = ops.not_equal(labels, ignore_index), dtype_of(labels).type
    # A negative class is out of range here, not one counted from the end.
    beyond = ops.where(ops.less(labels, 0), ops.subtract(labels, shape[axis]), labels)
    classes = ops.where(counted, beyond, integer(0))
    picked = xp.take_along_axis(
        logs, Handle(ops.reshaped(classes, ops.reduced_shape(shape, (axis,)))), axis=axis
    )
    losses = xp.where(Handle(counted), xp.negative(xp.squeeze(picked, axis)), 0)
    return _reduced(losses, reduction, xp.sum(Handle(counted), dtype=dtype_of(losses)))
