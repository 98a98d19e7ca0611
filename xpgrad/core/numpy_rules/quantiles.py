"""Medians and quantiles, read from a sorted array. The derivative goes to the elements that are read."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.core.handle import is_weak
from xpgrad.core.numpy_rules.arguments import (
    array,
    backend_of,
    converted,
    deliver,
    filled,
    floating,
    is_seen,
    moved,
    one_of,
    shaped,
    spread,
    widened,
)
from xpgrad.core.numpy_rules.reductions import axes_of, merged, result_shape
from xpgrad.core.numpy_rules.sorting import sort
from xpgrad.core.numpy_rules.statistics import weights_along
from xpgrad.core.numpy_rules.table import Rule, register
from xpgrad.errors import ArgumentTypeError, ArgumentValueError

# Hyndman and Fan's alpha and beta.
_PLOTTING_POSITIONS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# These pick one element. Each gives its place, from the count and the quantile.
_PICKS: dict[str, Rule] = {
    "lower": lambda n, q: xp.floor((n - 1) * q),
    "higher": lambda n, q: xp.ceil((n - 1) * q),
    "nearest": lambda n, q: xp.round((n - 1) * q),
    "inverted_cdf": lambda n, q: xp.ceil(n * q - 1),
    "closest_observation": lambda n, q: xp.round(n * q) - 1,
}
_METHODS = ("linear", "midpoint", "averaged_inverted_cdf", *_PLOTTING_POSITIONS, *_PICKS)


def _place(method: str, n: Any, q: Any) -> Any:
    """Where a quantile lies among `n` sorted elements, counting from 0."""
    if method in _PICKS:
        return _PICKS[method](n, q)
    if method == "linear":
        return (n - 1) * q
    if method == "midpoint":
        return (_PICKS["lower"](n, q) + _PICKS["higher"](n, q)) / 2
    if method == "averaged_inverted_cdf":
        return (xp.ceil(n * q - 1) + xp.floor(n * q)) / 2
    alpha, beta = _PLOTTING_POSITIONS[method]
    return n * q + (alpha + q * (1 - alpha - beta)) - 1


def _element(rows: Any, place: Any) -> Any:
    return xp.take_along_axis(rows, converted(place, backend_of(rows).default_dtype("i")), axis=-1)


def _unless_nan(result: Any, rows: Any, skips_nan: bool) -> Any:
    """NaN sorts last, so the last element says whether there is one."""
    if skips_nan or rows.dtype.kind not in "fc":
        return result
    return xp.where(xp.isnan(rows[..., -1:]), rows[..., -1:], result)


def _rows(a: Any, axes: Any) -> Any:
    rows = merged(a, axes)
    return rows if rows.shape[-1] else filled((*rows.shape[:-1], 1), math.nan, floating(rows))


def _count(rows: Any, skips_nan: bool) -> Any:
    if skips_nan:
        return xp.maximum(xp.sum(~xp.isnan(rows), axis=-1, keepdims=True), 1)
    return filled((1,) * rows.ndim, rows.shape[-1], rows, int)


def _median(*, skips_nan: bool) -> Rule:
    def function(
        a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
    ) -> Any:
        a = floating(a)
        rows = sort(_rows(a, axes := axes_of(a, axis)))
        count = _count(rows, skips_nan)
        low, high = _element(rows, (count - 1) // 2), _element(rows, count // 2)
        middle = xp.where(count % 2 == 1, low, low / 2 + high / 2)
        return deliver(shaped(_unless_nan(middle, rows, skips_nan), result_shape(a, axes, keepdims)), out)

    return function


def _weighted_place(rows: Any, weights: Any, q: Any, skips_nan: bool) -> Any:
    weights = xp.where(xp.isnan(rows), 0, weights) if skips_nan else weights
    totals = xp.cumulative_sum(xp.take_along_axis(weights, xp.argsort(rows), axis=-1), axis=-1)
    shares = converted(totals / totals[..., -1:], q.dtype)[..., None, :]
    return converted(xp.sum((shares < q[:, None]) | (shares == 0), axis=-1), q.dtype)


def _quantile(whole: int, *, skips_nan: bool) -> Rule:
    def function(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Any = None,
    ) -> Any:
        a, is_number = array(a), type(q) in (int, float) or is_weak(q)
        if a.dtype.kind == "c":
            raise ArgumentTypeError(f"A quantile takes real numbers, not {a.dtype}.")
        one_of(method, "method", *(_METHODS if weights is None else ["inverted_cdf"]))
        # As a list is, a plain array of quantiles is a setting, and is read on the host.
        given = array([q])[0] if isinstance(q, np.ndarray) else array(q)
        shares = shaped(floating(given) / whole, (given.size,))
        valid, axes = xp.all((shares >= 0) & (shares <= 1)), axes_of(a, axis)
        unsorted = _rows(a, axes)
        if weights is not None:
            weights = merged(spread(floating(weights_along(a, axes, weights)), a.shape), axes)
            valid = valid & xp.all(weights >= 0) & xp.all(xp.sum(weights, axis=-1) > 0)
        if is_seen(~valid):
            raise ArgumentValueError(f"q must lie in [0, {whole}], and weights be positive or 0, not all 0.")
        rows = sort(unsorted)
        count = converted(_count(rows, skips_nan), shares.dtype)
        place = (
            _place(method, count, shares)
            if weights is None
            else _weighted_place(unsorted, weights, shares, skips_nan)
        )
        place = xp.where(place < 0, 0, xp.where(place > count - 1, count - 1, place))
        # A traced q that is out of range becomes an index that is, and raises as one.
        place = xp.where(valid, place, rows.shape[-1] + 1)
        if method in _PICKS or (method == "linear" and whole == 1 and given.dtype.kind in "iu"):
            result = _element(rows, place)
        else:
            rows = floating(rows) if is_number or rows.dtype.kind != "f" else widened(rows, shares)
            result = _between(rows, place, count, valid)
        result = moved(_unless_nan(result, rows, skips_nan), -1, 0)
        return deliver(shaped(result, (*given.shape, *result_shape(a, axes, keepdims))), out)

    return function


def _between(rows: Any, place: Any, count: Any, valid: Any) -> Any:
    # The last interval includes its end, so that the slope in q there is the one-sided one.
    below = xp.where(valid, xp.minimum(xp.floor(place), xp.maximum(count - 2, 0)), place)
    low, high = _element(rows, below), _element(rows, xp.minimum(below + 1, count - 1))
    part = converted(place - below, rows.dtype)
    low = xp.where((part == 1) & xp.isinf(low), high, low)
    return xp.where(part < 0.5, low + (high - low) * part, high - (high - low) * (1 - part))


register("median", _median(skips_nan=False))
register("nanmedian", _median(skips_nan=True))
register("quantile", _quantile(1, skips_nan=False))
register("nanquantile", _quantile(1, skips_nan=True))
register("percentile", _quantile(100, skips_nan=False))
register("nanpercentile", _quantile(100, skips_nan=True))
