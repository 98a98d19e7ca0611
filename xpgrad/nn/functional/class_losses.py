"""Losses against class numbers, and against sequences of them."""

from __future__ import annotations

import math
from typing import Any

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.operands import array_value, box, unbox
from xpgrad.core.scan import scan
from xpgrad.core.values import dtype_of, placement
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from xpgrad.nn.functional.activations import log_softmax, relu
from xpgrad.nn.functional.arguments import below, floats, integers, lengths_beside, probability, require_shape
from xpgrad.nn.functional.losses import like, reduced
from xpgrad.nn.functional.padding import pad


def _class_axis(x: Any, name: str) -> int:
    if not x.ndim:
        raise ShapeError(f"{name} takes scores of shape (C,) or (N, C, ...), not a scalar.")
    return min(x.ndim - 1, 1)


def _class_weights(x: Any, axis: int, weight: Any) -> Any:
    if weight is not None:
        require_shape(weight := like(x, weight), (x.shape[axis],), "The weight, with one entry a class,")
    return weight


def _times_class_weights(x: Any, axis: int, weight: Any) -> Any:
    return x if weight is None else x * xp.reshape(weight, (-1, *(1,) * (x.ndim - axis - 1)))


def _classes(x: Any, axis: int, target: Any, ignore_index: int | None, name: str) -> tuple[Any, Any]:
    """The class numbers with a class axis of size 1 and 0 for each that is ignored, and which are not."""
    labels = integers(target, f"{name}: class numbers")
    if tuple(labels.shape) != (*x.shape[:axis], *x.shape[axis + 1 :]):
        raise ShapeError(
            f"{name}: targets of shape {tuple(labels.shape)} do not fit scores of shape {x.shape}."
        )
    labels = ops.spread(labels, labels.shape, placement(labels) or placement(unbox(x)))
    counted = ops.equal(labels, labels) if ignore_index is None else ops.not_equal(labels, ignore_index)
    classes = below(ops.where(counted, labels, dtype_of(labels).type(0)), x.shape[axis])
    return box(ops.reshaped(classes, ops.reduced_shape(tuple(x.shape), (axis,)))), box(counted)


def _negative_likelihood(
    logs: Any, target: Any, weight: Any, ignore_index: int, smoothing: float, name: str
) -> tuple[Any, Any]:
    """The losses, and the total weight that their mean is over."""
    axis = _class_axis(logs, name)
    weight = _class_weights(logs, axis, weight)
    classes, counted = _classes(logs, axis, target, ignore_index, name)
    picked, shares = xp.take_along_axis(logs, classes, axis=axis), like(logs, counted)
    if weight is not None:
        own = box(ops.take(unbox(weight), unbox(classes)))
        picked, shares = picked * own, shares * xp.squeeze(own, axis)
    picked = xp.squeeze(picked, axis)
    if smoothing:
        picked = (
            picked * (1 - smoothing)
            + xp.mean(_times_class_weights(logs, axis, weight), axis=axis) * smoothing
        )
    return xp.where(counted, -picked, 0), xp.sum(shares)


def nll_loss(
    input: Any, target: Any, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean"
) -> Any:
    """Log-probabilities of shape (C,) or (N, C, ...) against class numbers."""
    (logs,), dtype = floats(input)
    losses, count = _negative_likelihood(logs, target, weight, ignore_index, 0, "nll_loss")
    return reduced(losses, reduction, dtype, count)


def cross_entropy(
    input: Any,
    target: Any,
    weight: Any = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Any:
    """Logits of shape (C,) or (N, C, ...) against class numbers, or probabilities of the same shape."""
    (x,), dtype = floats(input)
    axis, smoothing = _class_axis(x, "cross_entropy"), probability(label_smoothing, "label_smoothing")
    logs, labels = log_softmax(x, axis), array_value(target)
    if dtype_of(labels).kind != "f":
        losses, count = _negative_likelihood(
            logs, box(labels), weight, ignore_index, smoothing, "cross_entropy"
        )
        return reduced(losses, reduction, dtype, count)
    if tuple(labels.shape) != tuple(x.shape):
        raise ArgumentTypeError(
            f"cross_entropy: class numbers must be integers, and probabilities must have shape {x.shape}."
        )
    shares = like(x, box(labels))
    shares = shares * (1 - smoothing) + smoothing / x.shape[axis] if smoothing else shares
    terms = _times_class_weights(logs * shares, axis, _class_weights(x, axis, weight))
    return reduced(-xp.sum(terms, axis=axis), reduction, dtype)


def multi_margin_loss(
    input: Any, target: Any, p: int = 1, margin: float = 1.0, weight: Any = None, *, reduction: str = "mean"
) -> Any:
    """The mean over classes of `max(0, margin - input[target] + input[other]) ** p`."""
    (x,), dtype = floats(input)
    if p not in (1, 2) or x.ndim > 2:
        raise ArgumentValueError(
            f"multi_margin_loss takes (C,) or (N, C), and p of 1 or 2; got {x.shape} and {p}."
        )
    axis = _class_axis(x, "multi_margin_loss")
    classes, _ = _classes(x, axis, target, None, "multi_margin_loss")
    is_own = classes == box(ops.arange(x.shape[axis], placement(unbox(x))))
    terms = xp.where(is_own, 0, relu(margin - xp.take_along_axis(x, classes, axis=axis) + x) ** p)
    if (weight := _class_weights(x, axis, weight)) is not None:
        terms = terms * box(ops.take(unbox(weight), unbox(classes)))
    return reduced(xp.mean(terms, axis=axis), reduction, dtype)


def _padded_targets(targets: Any, lengths: Any, blank: int) -> Any:
    """One row for each sequence, with blanks after its end."""
    longest = targets.shape[1] if targets.ndim == 2 else int(xp.max(lengths))
    places = box(ops.arange(longest, placement(unbox(targets))))
    inside = places < xp.expand_dims(lengths, axis=1)
    if targets.ndim == 1:
        starts = xp.expand_dims(xp.cumulative_sum(lengths) - lengths, axis=1)
        targets = box(
            ops.take(unbox(targets), below(unbox(xp.where(inside, starts + places, 0)), targets.shape[0]))
        )
    return xp.where(inside, targets, blank)


def _path_likelihoods(logs: Any, labels: Any, steps: Any, lengths: Any, blank: int) -> Any:
    """Graves' forward recursion over the labels with a blank around each."""
    count, width = labels.shape[0], 2 * labels.shape[1] + 1
    pairs = xp.stack([xp.full_like(labels, blank), labels], axis=2)
    states = pad(xp.reshape(pairs, (count, width - 1)), (0, 1), value=blank)
    may_skip = states != pad(pad(states, (2, 0), value=blank), (0, -2))
    checked = box(below(unbox(states), logs.shape[2]))
    emitted = xp.take_along_axis(logs, xp.expand_dims(checked, axis=0), axis=2)
    backend = placement(unbox(logs))
    running = xp.reshape(box(ops.arange(logs.shape[0], backend)), (-1, 1, 1)) < xp.reshape(steps, (count, 1))

    def step(before: Any, given: Any) -> tuple[Any, None]:
        wide = pad(before, (2, 0), value=-math.inf)
        reached = xp.logaddexp(before, wide[:, 1:-1])
        reached = xp.logaddexp(reached, xp.where(may_skip, wide[:, :-2], -math.inf))
        return xp.where(given[1], reached + given[0], before), None

    start = box(ops.zeros((count, 1), dtype_of(unbox(logs)), backend))
    last = scan(step, pad(start, (0, width - 1), value=-math.inf), (emitted, running))[0]
    ends = xp.stack([2 * lengths, 2 * lengths + 1], axis=1)
    return xp.logaddexp(
        *xp.unstack(xp.take_along_axis(pad(last, (1, 0), value=-math.inf), ends, axis=1), axis=1)
    )


def ctc_loss(
    log_probs: Any,
    targets: Any,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Any:
    """Connectionist temporal classification of (T, N, C) or (T, C), against padded or joined targets."""
    (logs,), dtype = floats(log_probs)
    labels, single = box(integers(targets, "ctc_loss: targets")), logs.ndim == 2
    if single:
        logs, labels = xp.expand_dims(logs, axis=1), xp.reshape(labels, (1, math.prod(labels.shape)))
    if logs.ndim != 3 or not (labels.ndim == 1 or labels.shape[:-1] == logs.shape[1:2]):
        raise ShapeError(
            f"ctc_loss takes (T, N, C) with (N, S) or (sum,), not {logs.shape} with {labels.shape}."
        )
    steps = box(lengths_beside(input_lengths, unbox(logs), logs.shape[1], logs.shape[0]))
    lengths = box(lengths_beside(target_lengths, unbox(logs), logs.shape[1], labels.shape[-1]))
    losses = -_path_likelihoods(logs, _padded_targets(labels, lengths, blank), steps, lengths, blank)
    if zero_infinity:
        losses = xp.where(losses == math.inf, 0, losses)
    if reduction == "mean":
        losses = losses / like(losses, xp.maximum(lengths, 1))
    return reduced(xp.reshape(losses, ()) if single else losses, reduction, dtype)
