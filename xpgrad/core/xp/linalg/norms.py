"""Norms of vectors and matrices."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.handle import Handle
from xpgrad.core.operands import box
from xpgrad.core.primitives import magnitudes
from xpgrad.core.primitives.matrices.algebra import columns, epsilon, is_complex, last_axes, only, repeated
from xpgrad.core.primitives.matrices.length import length
from xpgrad.core.primitives.matrices.orders import orders_wanted
from xpgrad.core.primitives.matrices.pseudoinverse import truncated
from xpgrad.core.primitives.matrices.svd import above, singular_values
from xpgrad.core.values import BOOL, Shape, Value, dtype_of, placement
from xpgrad.core.xp import statistics
from xpgrad.core.xp.linalg.arguments import as_cutoff, matrices, widened
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError


def _euclidean(value: Value, axes: Shape) -> Value:
    shape, dtype = ops.reduced_shape(value.shape, axes), ops.real_dtype(dtype_of(value))
    if 0 in value.shape:
        return ops.zeros(shape, dtype, placement(value))
    # As two real numbers, a complex zero among other elements is no kink.
    if is_complex(value):
        value, axes = ops.stack([ops.real(value), ops.imag(value)]), (0, *ops.after_batch(axes))
    if not axes:
        return ops.absolute(value)
    return ops.convert(ops.reshaped(length(widened(value), axes=axes), shape), dtype)


def _smooth_when_squared(norm: Any, value: Value, axes: Shape) -> Any:
    if type(norm) is Handle:
        magnitudes.noted(
            norm._read(), lambda: statistics.reduce(ops.reduce_sum, magnitudes.squared_size(value), axes)
        )
    return norm


def _scale(sizes: Value, axes: Shape, order: float) -> Value:
    """What to divide by so that powers stay in range. It is 1 where they do, which costs no rounding."""
    number, limits = dtype_of(sizes).type, np.finfo(dtype_of(sizes))
    if 0 in sizes.shape:
        return number(1)
    leading = statistics.reduce(
        ops.reduce_max if order > 0 else ops.reduce_min, ops.stop_gradient(sizes), axes
    )
    bound = float(limits.max) ** (0.5 / max(abs(order), 1))
    small = ops.logical_and(ops.less(0, leading), ops.less(leading, 1 / bound))
    large = ops.logical_and(ops.less(bound, leading), ops.isfinite(leading))
    return ops.where(ops.logical_or(small, large), leading, number(1))


def _power_norm(value: Value, axes: Shape, order: float) -> Value:
    if order == 2:
        return _euclidean(value, axes)
    sizes = ops.absolute(value)
    number, scale = dtype_of(sizes).type, _scale(sizes, axes, order)
    # Selecting the zeros keeps their infinite slopes out: the derivative at a kink is 0.
    powers = ops.power(ops.divide(sizes, scale), number(order))
    powers = ops.where(ops.equal(sizes, 0), number(0 if order > 0 else math.inf), powers)
    norm = ops.power(statistics.reduce(ops.reduce_sum, powers, axes), number(1 / order))
    return ops.multiply(ops.where(ops.equal(norm, 0), number(0), norm), scale)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Any:
    """The norm of order `ord` over `axis`. It is in range whenever the answer is; its slope at 0 is 0."""
    if not isinstance(ord, numbers.Real):
        raise ArgumentTypeError(f"The order of a vector norm is a real number, not {ord!r}.")
    value = statistics.inexact(x)
    axes = statistics.sorted_axes(value, axis)
    if math.isfinite(ord) and ord not in (0, 1):
        result = statistics.finish(_power_norm(value, axes, float(ord)), axes, keepdims)
        return _smooth_when_squared(result, value, axes) if ord == 2 else result
    sizes = ops.absolute(value)
    # The largest of no sizes is 0, as their sum is.
    if ord == -math.inf or (ord == math.inf and 0 not in value.shape):
        return (statistics.max if ord > 0 else statistics.min)(box(sizes), axis=axes, keepdims=keepdims)
    terms = sizes if ord else ops.convert(ops.convert(sizes, BOOL), dtype_of(sizes))
    return statistics.finish(statistics.reduce(ops.reduce_sum, terms, axes), axes, keepdims)


def _is_matrix_order(order: Any) -> bool:
    if isinstance(order, numbers.Real):
        return abs(float(order)) in (1, 2, math.inf)
    return isinstance(order, str) and order in ("fro", "nuc")


def _total(values: Value) -> Value:
    return ops.reduce_sum(values, axes=last_axes(values, 1))


def _singular_norm(x: Value, order: Any) -> Value:
    """The nuclear norm, or the largest or smallest singular value. Ties share, and zeros have slope 0."""
    count, rank_cutoff = min(x.shape[-2:]), as_cutoff(None, x)
    if order == -2 or not orders_wanted(x):
        values, group = singular_values(x), None
    else:
        # One group, within which nothing is divided by a difference.
        cutoff = rank_cutoff if order == "nuc" else as_cutoff(1 - epsilon(x) ** 0.75, x)
        _, values, _, _, group = truncated(x, cutoff)
    exact = _total(values) if order == "nuc" else columns(values, 0, 1) if order == 2 else columns(values, -1)
    if not orders_wanted(x):
        return exact
    if group is None:
        ties = ops.reshaped(columns(repeated(values), count - 1), values.shape)
        group = ops.logical_and(ties, above(values, rank_cutoff))
    smooth = _total(only(group, values))
    if order != "nuc":
        smooth = ops.divide(smooth, ops.maximum(_total(ops.convert(group, dtype_of(values))), 1))
    return ops.differentiated_as(smooth, exact)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    """Each matrix's norm: "fro", "nuc", or the operator norm 1, 2 or inf. A negative one takes the least."""
    value = matrices("matrix_norm", statistics.inexact(x))
    axes, dtype = last_axes(value, 2), ops.real_dtype(dtype_of(value))
    shape = ops.reduced_shape(value.shape, axes)
    if not _is_matrix_order(ord):
        raise ArgumentValueError(
            f"The order of a matrix norm is 'fro', 'nuc', 1, 2, inf or the negative of one; not {ord!r}."
        )
    compared = {-1: value.shape[-1:], -2: value.shape[-2:], -math.inf: value.shape[-2:-1]}.get(ord, ())
    if 0 in compared:
        raise ShapeError(f"The norm {ord} is the least of no numbers for shape {tuple(value.shape)}.")
    if ord == "fro" or 0 in value.shape:
        norm = _euclidean(value, axes)
    elif ord in ("nuc", 2, -2):
        norm = ops.convert(ops.reshaped(_singular_norm(widened(value), ord), shape), dtype)
    else:
        summed, kept = axes if abs(ord) == 1 else axes[::-1]
        sums = ops.reduce_sum(ops.absolute(value), axes=(summed,))
        norm = (ops.reduce_max if ord > 0 else ops.reduce_min)(sums, axes=(kept,))
    result = statistics.finish(norm, axes, keepdims)
    return _smooth_when_squared(result, value, axes) if ord == "fro" else result
