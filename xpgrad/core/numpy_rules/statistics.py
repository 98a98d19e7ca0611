"""Weighted means, covariances and counts."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.handle import Handle
from xpgrad.core.indexing import checked_indices
from xpgrad.core.numpy_rules.arguments import (
    array,
    backend_of,
    converted,
    filled,
    flat,
    floating,
    fresh,
    holds,
    integer,
    is_seen,
    permuted,
    shaped,
    spread,
    widened,
)
from xpgrad.core.numpy_rules.diagonals import diagonal
from xpgrad.core.numpy_rules.moments import mean
from xpgrad.core.numpy_rules.ranges import linspace
from xpgrad.core.numpy_rules.reductions import axes_of
from xpgrad.core.numpy_rules.table import NoRule, rule
from xpgrad.core.operands import unbox
from xpgrad.core.values import Shape
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError


def weights_along(a: Any, axes: Shape, weights: Any) -> Any:
    """Weights that broadcast against `a`, from ones that have its shape or that of its `axes`."""
    weights = array(weights)
    if weights.shape == a.shape:
        return weights
    if weights.shape != tuple(a.shape[n] for n in axes):
        raise ShapeError(f"Weights of shape {weights.shape} fit neither shape {a.shape} nor its axes {axes}.")
    in_order = permuted(weights, np.argsort(axes).tolist())
    return shaped(in_order, [size if n in axes else 1 for n, size in enumerate(a.shape)])


@rule("average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = array(a)
    axes = axes_of(a, axis)
    if weights is None:
        result = mean(a, axes, keepdims=keepdims)
        total = filled((), a.size / max(result.size, 1), result)
    else:
        weights = widened(weights_along(a, axes, weights), floating(a))
        total = xp.sum(weights, axis=axes, keepdims=keepdims)
        if is_seen(xp.any(total == 0)):
            raise ArgumentValueError("The weights add up to 0, so there is no average.")
        result = xp.sum(a * weights, axis=axes, keepdims=keepdims) / total
    return (result, spread(total, result.shape)) if returned else result


def _variables(m: Any, rowvar: bool, *, lone_row_counts: bool) -> Any:
    m = array(m)
    if m.ndim > 2:
        raise ShapeError(f"A covariance takes at most two dimensions; the shape is {m.shape}.")
    rows = shaped(m, (1,) * (2 - m.ndim) + m.shape)
    return rows if rowvar or (m.ndim < 2 if lone_row_counts else len(rows) == 1) else permuted(rows, (1, 0))


def _sample_weights(weights: Any, data: Any) -> Any:
    weights = converted(array(weights), data.real.dtype)
    if weights.shape != data.shape[1:]:
        raise ShapeError(f"Weights of shape {weights.shape} do not fit {data.shape[1]} observations.")
    if holds(xp.any(weights < 0), if_unknown=False):
        raise ArgumentValueError("Weights cannot be negative.")
    return weights


@rule("cov")
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    if ddof is not None and ddof != int(ddof):
        raise ArgumentValueError(f"ddof must be an integer, not {ddof}.")
    data = _variables(m, rowvar, lone_row_counts=True)
    if y is not None:
        data = xp.concat([data, _variables(y, rowvar, lone_row_counts=False)])
    data = widened(data, xp.float64) if dtype is None else converted(data, dtype)
    ddof = int(not bias) if ddof is None else ddof
    weights = filled(data.shape[1:], 1, data.real)
    if fweights is not None:
        weights = _sample_weights(fweights, data)
        if holds(xp.any(weights != xp.round(weights)), if_unknown=False):
            raise ArgumentTypeError("fweights are counts, and must be whole numbers.")
    if aweights is not None:
        weights = weights * (importance := _sample_weights(aweights, data))
        ddof = ddof * xp.sum(weights * importance) / xp.sum(weights)
    total = xp.sum(weights)
    offsets = data - xp.sum(data * weights, axis=1, keepdims=True) / total
    result = offsets @ permuted(xp.conj(offsets * weights), (1, 0)) / xp.maximum(total - ddof, 0)
    return shaped(result, ()) if len(result) == 1 else result


def _within_one(x: Any) -> Any:
    """Only rounding takes a correlation past 1, so the derivative is left alone."""
    return Handle(ops.differentiated_as(unbox(x), unbox(xp.clip(x, -1, 1))))


@rule("corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    scale = xp.sqrt(diagonal(c).real)
    c = c / scale[:, None] / scale
    return _within_one(c.real) + 1j * _within_one(c.imag) if c.dtype.kind == "c" else _within_one(c)


def _totals(ids: Any, weights: Any, count: int) -> Any:
    places = checked_indices(unbox(ids), count, backend_of(weights))
    return Handle(ops.scatter_add(unbox(filled((count,), 0, weights)), unbox(weights), places))


@rule("bincount")
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    x, count = array(x), integer(minlength, "minlength")
    if x.dtype.kind not in "biu" and x.size:
        raise ArgumentTypeError(f"bincount takes integers, not {x.dtype}.")
    x = converted(x, backend_of(x).default_dtype("i"))
    weights = filled(x.shape, 1, x) if weights is None else widened(array(weights), xp.float64)
    if x.ndim != 1 or weights.shape != x.shape:
        raise ShapeError(f"bincount takes vectors of one length, not shapes {x.shape} and {weights.shape}.")
    if count < 0 or holds(xp.any(x < 0), if_unknown=False):
        raise ArgumentValueError("bincount takes no negative element or length.")
    # A batch or a loop cannot read the length. It takes `minlength`, and an element beyond that raises.
    if x.size and not holds(xp.max(x) < count, if_unknown=count > 0):
        count = int(xp.max(x)) + 1
    return _totals(xp.where(x < 0, count, x), weights, count)


@rule("histogram_bin_edges")
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        raise NoRule(f"bins={bins!r}")
    if np.ndim(bins):
        edges = array(bins)
        if edges.ndim > 1 or holds(xp.any(edges[1:] < edges[:-1]), if_unknown=False):
            raise ArgumentValueError("The edges of bins must be a vector that never falls.")
        return edges
    a = floating(a)
    low, high = map(array, range if range is not None else (xp.min(a), xp.max(a)) if a.size else (0, 1))
    if integer(bins, "bins") < 1 or not holds(low <= high, if_unknown=True):
        raise ArgumentValueError("A histogram needs at least one bin, and a range that does not fall.")
    margin = converted(low == high, a.dtype) / 2
    return linspace(low - margin, high + margin, bins + 1, dtype=a.dtype)


@rule("histogram")
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    edges = histogram_bin_edges(a, bins, range)
    if weights is not None and np.shape(weights) != np.shape(a):
        raise ShapeError("The weights of a histogram must have the shape of its data.")
    a = flat(a)
    weights = filled(a.shape, 1, a, int) if weights is None else flat(weights)
    # The last bin includes its end, and one more at each side takes what falls outside.
    ids = xp.searchsorted(edges, a, side="right") - converted(a == edges[-1], xp.int8)
    counts = fresh(_totals(ids, weights, len(edges) + 1)[1:-1])
    if density:
        counts = counts / widened(edges[1:] - edges[:-1], xp.float64) / xp.sum(counts)
    return counts, edges
