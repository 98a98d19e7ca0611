"""Scaled dot-product attention, in blocks when the scores would be large."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.eager_kernels import Composite, is_available, rounded_up
from xpgrad.core.frames import exporter
from xpgrad.core.handle import Handle
from xpgrad.core.operands import array_value, box, unbox
from xpgrad.core.rules import broadcast_shapes
from xpgrad.core.scan import scan
from xpgrad.core.values import BOOL, Value, dtype_of, placement
from xpgrad.errors import ArgumentTypeError, ShapeError
from xpgrad.nn.functional.arguments import float_values, probability, take_along
from xpgrad.nn.functional.dropouts import dropout
from xpgrad.nn.functional.padding import filled_around

# The most scores that exist at once: what a processor's cache holds, or what keeps a device busy.
_BLOCK_ON_HOST, _BLOCK_ON_DEVICE = 1 << 20, 1 << 24
_FEWEST_COMPILED = 1 << 17


def _weights(query: Value, key: Value, masks: Sequence[Value], dropout_p: float) -> tuple[Value, Value]:
    """Softmax's numerators after dropout, and its denominators. A row with nothing to attend to gives 0."""
    scores = ops.matmul(query, ops.transposed(key))
    number, last = dtype_of(scores).type, (len(scores.shape) - 1,)
    for mask in masks:
        if dtype_of(mask).kind == "i":
            mask = ops.less_equal(ops.arange(key.shape[-2], placement(mask)), mask)
        is_flag = dtype_of(mask) == BOOL
        scores = (
            ops.where(mask, scores, number(-math.inf))
            if is_flag
            else ops.add(scores, ops.convert(mask, dtype_of(scores)))
        )
    if key.shape[-2]:
        top = ops.reduce_max(ops.stop_gradient(scores), axes=last)
        scores = ops.subtract(scores, ops.where(ops.equal(top, -math.inf), number(0), top))
    weights = ops.exp(scores)
    totals = ops.reduce_sum(weights, axes=last)
    if dropout_p:
        weights = unbox(dropout(Handle(weights), dropout_p))
    return weights, ops.where(ops.equal(totals, 0), number(1), totals)


def _attended(operands: Sequence[Value], dropout_p: float) -> Value:
    key, value, query, *masks = operands
    weights, totals = _weights(query, key, masks, dropout_p)
    return ops.divide(ops.matmul(weights, value), totals)


def _in_blocks(attend: Callable[[Sequence[Value]], Value], operands: Sequence[Value]) -> Value:
    """Scan over the first axis of the scores that can be split, and within each step over the next.

    A scan's derivative works each step out again, so no scores are kept for it either.
    """
    # The rows of the keys and values are not the queries'.
    shapes = [(*x.shape[:-2], 1) if n < 2 else tuple(x.shape[:-1]) for n, x in enumerate(operands)]
    rows, keys = broadcast_shapes("attention", *shapes), operands[0].shape[-2]
    most = _BLOCK_ON_HOST if placement(operands[0]) is NUMPY else _BLOCK_ON_DEVICE
    # An exported graph is the same at every size.
    if math.prod(rows) * keys <= most or math.prod(rows) == 1 or exporter():
        return attend(operands)
    axis = next(axis for axis, size in enumerate(rows) if size > 1)
    step = max(most // (math.prod(rows[axis + 1 :]) * keys), 1)
    steps, varying = rows[axis] // step, [n for n, shape in enumerate(shapes) if shape[axis] > 1]

    def part(pieces: Sequence[Value]) -> Value:
        replaced = dict(zip(varying, pieces))
        return _in_blocks(attend, [replaced.get(n, x) for n, x in enumerate(operands)])

    def cut(span: range) -> list[Value]:
        return [ops.slice_axis(operands[n], axis, span) for n in varying]

    stacks = [
        Handle(ops.reshaped(x, (steps, *x.shape[:axis], step, *x.shape[axis + 1 :])))
        for x in cut(range(steps * step))
    ]
    out = unbox(scan(lambda _, pieces: (None, Handle(part(list(map(unbox, pieces))))), None, stacks)[1])
    out = ops.reshaped(out, (*rows[:axis], steps * step, *out.shape[axis + 2 :]))
    rest = range(steps * step, rows[axis])
    return ops.concat(out, part(cut(rest)), axis=axis) if rest else out


def _without_dropout(*operands: Value) -> Value:
    return _in_blocks(functools.partial(_attended, dropout_p=0), operands)


def _lengthened(x: Value, axis: int, length: int) -> Value:
    return filled_around(x, len(x.shape) + axis, 0, length - x.shape[axis], dtype_of(x).type(0))


def _on_kernel(operands: Sequence[Value]) -> Value:
    """The result, or None. Keys and queries are padded to round numbers, so that few shapes are compiled."""
    key, value, query, *masks = operands
    count, keys = query.shape[-2], key.shape[-2]
    if not is_available(operands):
        return None
    if (length := rounded_up(keys)) > keys:
        key, value = (_lengthened(x, -2, length) for x in (key, value))
        masks = [_lengthened(mask, -1, length) if mask.shape[-1] > 1 else mask for mask in masks]
        masks.append((np.arange(length) < keys).reshape(*(1,) * (len(key.shape) - 1), length))
    if (length := rounded_up(count)) > count:
        # A repeated query meets no NaN that a real one does not.
        again = np.minimum(np.arange(length), count - 1)
        query, *masks = (
            take_along(x, len(x.shape) - 2, again) if x.shape[-2] > 1 else x for x in (query, *masks)
        )
    results = Composite(_without_dropout)(key, value, query, *masks)
    return results and ops.slice_axis(results[0], len(query.shape) - 2, range(count))


def mask_value(mask: Any, name: str) -> Value:
    value = array_value(mask)
    if dtype_of(value).kind not in "bf":
        raise ArgumentTypeError(
            f"{name} must be boolean, or floats to add to the scores; not {dtype_of(value)}."
        )
    return value


def attention(
    query: Value,
    key: Value,
    value: Value,
    masks: Sequence[Value],
    *,
    dropout_p: float,
    is_causal: bool,
    scale: float | None = None,
    need_weights: bool = False,
) -> tuple[Value, Value | None]:
    """Each mask is boolean, true where a key takes part, or is added to the scores."""
    shapes = [tuple(x.shape) for x in (query, key, value)]
    if min(map(len, shapes)) < 2 or shapes[0][-1] != shapes[1][-1] or shapes[1][-2] != shapes[2][-2]:
        raise ShapeError(
            f"Attention takes (..., L, E), (..., S, E) and (..., S, V), not the shapes {shapes}."
        )
    scores = (*broadcast_shapes("attention", *(shape[:-2] for shape in shapes)), shapes[0][-2], shapes[1][-2])
    for mask in masks:
        if broadcast_shapes("The attention mask", tuple(mask.shape), scores) != scores:
            raise ShapeError(f"A mask of shape {tuple(mask.shape)} does not fit scores of shape {scores}.")
    if is_causal:
        # The last key that each query sees. Only a block's worth of the mask is ever made from it.
        masks = [*masks, ops.reshaped(ops.arange(scores[-2], placement(query)), (scores[-2], 1))]
    query = ops.multiply(query, max(query.shape[-1], 1) ** -0.5 if scale is None else float(scale))
    operands = [
        ops.reshaped(x, (*(1,) * (len(scores) - len(x.shape)), *x.shape)) for x in (key, value, query, *masks)
    ]
    if need_weights:
        weights = ops.divide(*_weights(operands[2], operands[0], operands[3:], dropout_p))
        return ops.matmul(weights, operands[1]), weights
    if not dropout_p and math.prod(scores) >= _FEWEST_COMPILED and (out := _on_kernel(operands)) is not None:
        return out, None
    return _in_blocks(functools.partial(_attended, dropout_p=dropout_p), operands), None


def _shared_by_heads(x: Value, heads: int) -> Value:
    if len(x.shape) < 3 or not x.shape[-3] or heads % x.shape[-3]:
        raise ShapeError(f"enable_gqa: {heads} query heads cannot share an array of shape {tuple(x.shape)}.")
    return unbox(xp.repeat(Handle(x), heads // x.shape[-3], axis=-3))


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """`softmax(query @ key.mT * scale + mask) @ value`, without all the scores in memory at once.

    A boolean mask is true where a key takes part. `scale` defaults to `1 / sqrt(E)`. With `enable_gqa`,
    neighbouring query heads (axis -3) share a key and value head.
    """
    (q, k, v), dtype = float_values(query, key, value)
    if dtype.kind == "c":
        raise ArgumentTypeError(f"Attention takes real numbers, not {dtype}.")
    if enable_gqa:
        k, v = (_shared_by_heads(x, q.shape[-3] if len(q.shape) > 2 else 1) for x in (k, v))
    masks = [] if attn_mask is None else [mask_value(attn_mask, "attn_mask")]
    out, _ = attention(q, k, v, masks, dropout_p=probability(dropout_p), is_causal=is_causal, scale=scale)
    return box(ops.convert(out, dtype))
