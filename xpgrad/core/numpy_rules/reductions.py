"""Sums, extremes and running totals, and their forms that skip NaN."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.core.numpy_rules.arguments import (
    array,
    boolean,
    converted,
    deliver,
    flat,
    fresh,
    holds,
    permuted,
    shaped,
    spread,
    with_axis,
)
from xpgrad.core.numpy_rules.table import Rule, register, rule
from xpgrad.core.operands import as_axes
from xpgrad.core.values import Shape
from xpgrad.errors import ArgumentValueError


def axes_of(a: Any, axis: Any) -> Shape:
    # NumPy lets a 0-d array be reduced along the axis that it lacks.
    return () if not a.ndim and axis in (0, -1) else as_axes(axis, a.ndim)


def result_shape(a: Any, axes: Shape, keepdims: bool) -> list[int]:
    return [1 if n in axes else size for n, size in enumerate(a.shape) if keepdims or n not in axes]


def merged(a: Any, axes: Shape) -> Any:
    """`a` with `axes` made into one, the last."""
    others = [n for n in range(a.ndim) if n not in axes]
    size = math.prod(a.shape[n] for n in axes)
    return shaped(permuted(a, [*others, *axes]), [*result_shape(a, axes, False), size])


def selected(a: Any, where: Any, otherwise: Any) -> Any:
    return a if where is True else xp.where(spread(boolean(where), a.shape), a, a.dtype.type(otherwise))


def not_nan(a: Any, where: Any = True) -> Any:
    return ~xp.isnan(a) if where is True else ~xp.isnan(a) & boolean(where)


def _total(total: Rule, combine: Rule, identity: int) -> Rule:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = converted(array(a), dtype)
        if a.dtype == bool and dtype is not None:
            result = (xp.all if identity else xp.any)(
                selected(a, where, identity), axis=axes_of(a, axis), keepdims=keepdims
            )
        else:
            result = total(
                selected(a, where, identity), axis=axes_of(a, axis), dtype=dtype, keepdims=keepdims
            )
        if initial is not None:
            result = combine(result, converted(array(initial), result.dtype))
        return deliver(result, out)

    return function


sum = rule("sum")(_total(xp.sum, xp.add, 0))
prod = rule("prod")(_total(xp.prod, xp.multiply, 1))


def _limit(dtype: Any, *, highest: bool) -> Any:
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if highest else np.iinfo(dtype).min
    return highest if dtype.kind == "b" else math.inf if highest else -math.inf


def _extreme(extreme: Rule, *, largest: bool) -> Rule:
    def function(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = array(a)
        axes, beaten = axes_of(a, axis), _limit(a.dtype, highest=not largest)
        shape = result_shape(a, axes, keepdims)
        if initial is not None:
            rows = merged(selected(a, where, beaten), axes)
            start = spread(converted(array(initial), a.dtype), (*rows.shape[:-1], 1))
            a, axes = xp.concat([rows, start], axis=-1), (rows.ndim - 1,)
        elif where is not True:
            raise ArgumentValueError("An extreme has no identity, so where= needs initial=.")
        if a.dtype.kind != "c":
            return deliver(
                extreme(a, axis=axes, keepdims=keepdims)
                if initial is None
                else shaped(extreme(a, axis=axes), shape),
                out,
            )
        rows = merged(a, axes)
        best = (argmax if largest else argmin)(rows, -1, keepdims=True)
        return deliver(shaped(xp.take_along_axis(rows, best, axis=-1), shape), out)

    return function


max = rule("max amax")(_extreme(xp.max, largest=True))
min = rule("min amin")(_extreme(xp.min, largest=False))


@rule("ptp")
def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    return deliver(max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims), out)


def _truth(test: Rule, identity: bool) -> Rule:
    def function(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
    ) -> Any:
        a = selected(boolean(a), where, identity)
        return deliver(test(a, axis=axes_of(a, axis), keepdims=keepdims), out)

    return function


register("all", _truth(xp.all, True))
register("any", _truth(xp.any, False))


@rule("count_nonzero")
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum(boolean(a), axis, keepdims=keepdims)


def _position(*, largest: bool, skips_nan: bool = False) -> Rule:
    position, extreme = (xp.argmax, xp.max) if largest else (xp.argmin, xp.min)
    beaten = -math.inf if largest else math.inf

    def function(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        a = array(a)
        axis = axis if a.ndim or axis not in (0, -1) else None
        if skips_nan and a.dtype.kind in "fc":
            _refuse_all_nan(a, axis)
            a = xp.where(xp.isnan(a), beaten, a)
        if a.dtype.kind == "c":
            # NumPy orders complex numbers by their real parts, and then by their imaginary parts.
            tied = a.real == extreme(a.real, axis=axis, keepdims=True)
            a = xp.where(xp.isnan(a), math.nan, xp.where(tied, a.imag, beaten))
        return deliver(position(a, axis=axis, keepdims=keepdims), out)

    return function


def _refuse_all_nan(a: Any, axis: Any) -> None:
    if holds(xp.any(xp.all(xp.isnan(a), axis=axis)), if_unknown=False):
        raise ArgumentValueError("A slice holds nothing but NaN, so it has no position to give.")


argmax = rule("argmax")(_position(largest=True))
argmin = rule("argmin")(_position(largest=False))
register("nanargmax", _position(largest=True, skips_nan=True))
register("nanargmin", _position(largest=False, skips_nan=True))


def _nan_extreme(extreme: Rule, *, largest: bool) -> Rule:
    def function(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = array(a)
        if a.dtype.kind not in "fc":
            return extreme(a, axis, out, keepdims, initial, where)
        beaten = _limit(a.dtype, highest=not largest)
        result = extreme(selected(a, not_nan(a), beaten), axis, None, keepdims, initial, where)
        if initial is None:
            result = xp.where(xp.all(xp.isnan(a), axis=axes_of(a, axis), keepdims=keepdims), math.nan, result)
        return deliver(fresh(result), out)

    return function


register("nanmax", _nan_extreme(max, largest=True))
register("nanmin", _nan_extreme(min, largest=False))


def _running(total: Rule) -> Rule:
    def function(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
        a, axis = with_axis(a, axis)
        return deliver(total(converted(a, dtype), axis=axis, dtype=dtype), out)

    return function


def _standard_running(total: Rule) -> Rule:
    def function(x: Any, /, *, out: Any = None, **options: Any) -> Any:
        x = array(x)
        return deliver(total(x if x.ndim else flat(x), **options), out)

    return function


cumsum = rule("cumsum")(_running(xp.cumulative_sum))
cumprod = rule("cumprod")(_running(xp.cumulative_prod))
register("cumulative_sum", _standard_running(xp.cumulative_sum))
register("cumulative_prod", _standard_running(xp.cumulative_prod))


def _with_nan_as(identity: int, total: Rule) -> Rule:
    def function(a: Any, *args: Any, **options: Any) -> Any:
        a = array(a)
        return total(selected(a, not_nan(a), identity), *args, **options)

    return function


register("nansum", _with_nan_as(0, sum))
register("nanprod", _with_nan_as(1, prod))
register("nancumsum", _with_nan_as(0, cumsum))
register("nancumprod", _with_nan_as(1, cumprod))
