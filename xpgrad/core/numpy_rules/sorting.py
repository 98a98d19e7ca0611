"""Sorting, searching and sets. Every sort is stable, whatever `kind` asks for."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.core.numpy_rules.arguments import (
    array,
    converted,
    filled,
    flat,
    fresh,
    holds,
    moved,
    one_of,
    shaped,
    static,
    with_axis,
)
from xpgrad.core.numpy_rules.table import register, rule
from xpgrad.core.operands import as_axis
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError


def _no_fields(order: Any) -> None:
    if order is not None:
        raise ArgumentValueError("order= names fields, and a handle has none.")


@rule("lexsort")
def lexsort(keys: Any, axis: int = -1) -> Any:
    parts = [
        part
        for key in map(array, keys)
        for part in ((key.imag, key.real) if key.dtype.kind == "c" else (key,))
    ]
    if len({part.shape for part in parts}) != 1:
        raise ShapeError("lexsort needs at least one key, and all of one shape.")
    order = xp.argsort(parts[0], axis=axis)
    for key in parts[1:]:
        refined = xp.argsort(xp.take_along_axis(key, order, axis=axis), axis=axis)
        order = xp.take_along_axis(order, refined, axis=axis)
    return order


@rule("argsort")
def argsort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    _no_fields(order)
    one_of(kind and kind[0].lower(), "The initial of kind", None, "q", "m", "h", "s")
    a, axis = with_axis(a, axis)
    return lexsort([a, xp.isnan(a)], axis) if a.dtype.kind == "c" else xp.argsort(a, axis=axis)


@rule("sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, order: Any = None, *, stable: Any = None) -> Any:
    a = array(a)
    a, axis = with_axis(a, axis if axis is None else as_axis(axis, a.ndim))
    return xp.take_along_axis(a, argsort(a, axis, kind, order), axis=axis)


@rule("sort_complex")
def sort_complex(a: Any) -> Any:
    a = sort(a)
    return a if a.dtype.kind == "c" else converted(a, np.complex64 if a.dtype.char in "bhBH" else complex)


@rule("argpartition")
def argpartition(a: Any, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None) -> Any:
    """A sorted array is partitioned at every place."""
    one_of(kind, "kind", "introselect")
    (a, axis), places = with_axis(a, axis), np.asarray(static(kth))
    if places.dtype.kind not in "iu":
        raise ArgumentTypeError(f"kth must hold integers, not {places.dtype}.")
    if a.size and not np.all((-a.shape[axis] <= places) & (places < a.shape[axis])):
        raise ArgumentValueError(f"kth={places} is out of range for an axis of size {a.shape[axis]}.")
    return argsort(a, axis, order=order)


@rule("partition")
def partition(a: Any, kth: Any, axis: Any = -1, kind: str = "introselect", order: Any = None) -> Any:
    a, axis = with_axis(a, axis)
    return xp.take_along_axis(a, argpartition(a, kth, axis, kind, order), axis=axis)


@rule("searchsorted")
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    return xp.searchsorted(array(a), array(v), side=side, sorter=sorter)


@rule("digitize")
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = array(bins), "left" if right else "right"
    rising = searchsorted(bins, x, side)
    if bins.size < 2:
        return rising
    if not holds(xp.all(bins[1:] >= bins[:-1]) | xp.all(bins[1:] <= bins[:-1]), if_unknown=True):
        raise ArgumentValueError("The bins must only rise or only fall.")
    return fresh(xp.where(bins[0] <= bins[-1], rising, len(bins) - searchsorted(bins[::-1], x, side)))


@rule("isin")
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    one_of(kind, "kind", None, "sort", "table")
    return xp.isin(array(element), array(test_elements), invert=invert)


def _row_labels(rows: Any) -> Any:
    """Integers that are ordered, and equal, as the rows are."""
    columns = moved(shaped(rows, (len(rows), math.prod(rows.shape[1:]))), 1, 0)
    if not columns.size:
        return filled((len(rows),), 0, rows, int)
    order = lexsort(columns[::-1])
    ordered = columns[:, order]
    changes = xp.any(ordered[:, 1:] != ordered[:, :-1], axis=0)
    return xp.cumulative_sum(changes, include_initial=True)[xp.argsort(order)]


@rule("unique")
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    ar = array(ar)
    if axis is not None and (as_axis(axis, ar.ndim) or ar.ndim > 1):
        _, first, inverse, counts = xp.unique_all(_row_labels(moved(ar, axis, 0)))
        values = xp.take(ar, first, axis=axis)
    else:
        values, first, inverse, counts = xp.unique_all(ar)
        if equal_nan and ar.dtype.kind in "fc" and (nans := int(xp.sum(xp.isnan(values)))) > 1:
            last = len(values) - nans
            values, first, inverse = values[: last + 1], first[: last + 1], xp.minimum(inverse, last)
            counts = xp.concat([counts[:last], filled((1,), nans, counts)])
    extras = [
        x for x, flag in zip((first, inverse, counts), (return_index, return_inverse, return_counts)) if flag
    ]
    return (values, *extras) if extras else values


register("unique_all", lambda x: xp.unique_all(array(x)))
register("unique_counts", lambda x: xp.unique_counts(array(x)))
register("unique_inverse", lambda x: xp.unique_inverse(array(x)))
register("unique_values", lambda x: xp.unique_values(array(x)))
register("union1d", lambda ar1, ar2: unique(xp.concat([flat(ar1), flat(ar2)])))


@rule("setdiff1d")
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    values = flat(ar1) if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]


@rule("setxor1d")
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    return sort(xp.concat([setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)]))


@rule("intersect1d")
def intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False) -> Any:
    (left, in_left), (right, in_right) = unique(ar1, True), unique(ar2, True)
    shared = isin(left, right)
    values = xp.concat([left[shared], right[:0]])
    return (values, in_left[shared], in_right[isin(right, left)]) if return_indices else values
