"""Products with a weight, look-ups in one, and distances."""

from __future__ import annotations

import math
from typing import Any

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.cells import without_derivative
from xpgrad.core.extras.segments import segment_sum
from xpgrad.core.operands import array_value, box
from xpgrad.core.values import dtype_of, placement
from xpgrad.errors import ArgumentValueError, ShapeError
from xpgrad.nn.functional.arguments import below, float_values, floats, integers, result_as


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """`input @ weight.T + bias`."""
    (x, w, b), dtype = float_values(input, weight, bias)
    if len(w.shape) not in (1, 2) or tuple(x.shape[-1:]) != tuple(w.shape[-1:]):
        raise ShapeError(
            f"linear: an input of shape {tuple(x.shape)} does not fit a weight of shape {tuple(w.shape)}."
        )
    rows = ops.reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    matrix = ops.reshaped(w, (math.prod(w.shape[:-1]), w.shape[-1]))
    product = ops.reshaped(ops.matmul(rows, ops.transposed(matrix)), (*x.shape[:-1], *w.shape[:-1]))
    return box(ops.convert(product if b is None else ops.add(product, b), dtype))


def bilinear(input1: Any, input2: Any, weight: Any, bias: Any = None) -> Any:
    """`input1 @ weight[k] @ input2 + bias[k]` for each `k`."""
    (x, y, w), dtype = floats(input1, input2, weight)
    if w.ndim != 3 or x.shape[:-1] != y.shape[:-1] or (*x.shape[-1:], *y.shape[-1:]) != w.shape[1:]:
        raise ShapeError(f"bilinear: inputs {x.shape} and {y.shape} do not fit a weight of shape {w.shape}.")
    partly = linear(y, xp.reshape(w, (w.shape[0] * w.shape[1], w.shape[2])))
    out = xp.sum(xp.reshape(partly, (*y.shape[:-1], *w.shape[:2])) * xp.expand_dims(x, axis=-2), axis=-1)
    return result_as(out, dtype) if bias is None else xp.add(result_as(out, dtype), bias)


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is not None and not -rows <= padding_idx < rows:
        raise ArgumentValueError(f"padding_idx is {padding_idx}, but there are {rows} embeddings.")
    return None if padding_idx is None else padding_idx % rows


def embedding(
    input: Any,
    weight: Any,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    """The rows of `weight` at `input`. The row `padding_idx` gets no gradient, and gradients are dense.

    With `max_norm`, the rows that are used are first shortened in `weight` itself.
    """
    table = array_value(weight)
    if len(table.shape) != 2:
        raise ShapeError(f"embedding: the weight must be a matrix, not of shape {tuple(table.shape)}.")
    ids, dtype = below(integers(input, "Embedding indices"), table.shape[0]), dtype_of(table)
    ids = ops.spread(ids, ids.shape, placement(ids) or placement(table))
    column = ops.reshaped(ids, (*ids.shape, 1))
    if max_norm is not None:
        shortened = ops.stop_gradient(ops.take(table, ids))
        norms = xp.linalg.vector_norm(box(shortened), axis=-1, ord=norm_type, keepdims=True)
        shortened = array_value(box(shortened) * xp.where(norms > max_norm, max_norm / (norms + 1e-7), 1))
        table = ops.differentiated_as(table, ops.scatter_set(ops.stop_gradient(table), shortened, ids))
        weight[...] = box(table)
    rows = ops.take(table, ids)
    if scale_grad_by_freq:
        flat = box(ops.reshaped(ids, (math.prod(ids.shape),)))
        counts = array_value(segment_sum(xp.ones_like(flat), flat, table.shape[0]))
        rows = ops.differentiated_as(ops.divide(rows, ops.convert(ops.take(counts, column), dtype)), rows)
    if padding_idx is not None:
        is_padding = ops.equal(column, padding_row(padding_idx, table.shape[0]))
        rows = ops.where(is_padding, without_derivative(rows), rows)
    return box(rows)


def one_hot(tensor: Any, num_classes: int = -1) -> Any:
    """Integers with a new last axis that is 1 at each class number. By default the largest sets its size."""
    ids = integers(tensor, "Class numbers")
    size = int(xp.max(box(ids))) + 1 if num_classes == -1 else num_classes
    hits = ops.equal(ops.reshaped(below(ids, size), (*ids.shape, 1)), ops.arange(size, placement(ids)))
    return box(ops.convert(hits, dtype_of(ids)))


def normalize(input: Any, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Any:
    """`input` over its `p`-norm along `dim`, or over `eps` if that is larger."""
    (x,), dtype = floats(input)
    norms = xp.linalg.vector_norm(x, axis=tuple(dim) if isinstance(dim, list) else dim, ord=p, keepdims=True)
    return result_as(x / xp.where(norms < eps, eps, norms), dtype)


def cosine_similarity(x1: Any, x2: Any, dim: int = 1, eps: float = 1e-8) -> Any:
    """The cosine of the angle between vectors along `dim`."""
    (x, y), dtype = floats(x1, x2)
    x, y = xp.broadcast_arrays(x, y)
    return result_as(xp.sum(normalize(x, 2, dim, eps) * normalize(y, 2, dim, eps), axis=dim), dtype)


def pairwise_distance(x1: Any, x2: Any, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Any:
    """The `p`-norm of `x1 - x2 + eps` along the last axis."""
    (x, y), dtype = floats(x1, x2)
    return result_as(xp.linalg.vector_norm(xp.subtract(x, y) + eps, axis=-1, ord=p, keepdims=keepdim), dtype)
