"""Means, variances and standard deviations, over all elements or those that are chosen."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.handle import Handle
from xpgrad.core.numpy_rules.arguments import (
    array,
    boolean,
    converted,
    deliver,
    filled,
    floating,
    fresh,
    spread,
)
from xpgrad.core.numpy_rules.reductions import axes_of, not_nan, selected, sum
from xpgrad.core.numpy_rules.table import Rule, register, rule
from xpgrad.core.operands import unbox
from xpgrad.core.primitives import magnitudes
from xpgrad.core.values import Shape
from xpgrad.errors import ArgumentValueError


def _averaged(a: Any, axes: Shape, where: Any, keepdims: bool, ddof: Any = 0) -> Any:
    # A float16 total, or count, overflows long before the mean does.
    wide = converted(a, np.promote_types(a.dtype, np.float32)) if a.dtype.kind == "f" else floating(a)
    if where is True:
        count = filled((), math.prod(a.shape[n] for n in axes), wide, wide.real.dtype)
    else:
        count = sum(spread(boolean(where), a.shape), axes, wide.real.dtype, keepdims=keepdims)
    count = xp.maximum(count - converted(array(ddof), count.dtype), 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        return converted(sum(wide, axes, keepdims=keepdims, where=where) / count, a.dtype)


@rule("mean")
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    a = floating(a) if dtype is None else converted(array(a), dtype)
    if where is True and a.dtype.kind in "fc":
        return deliver(xp.mean(a, axis=axes_of(a, axis), keepdims=keepdims), out)
    return deliver(_averaged(a, axes_of(a, axis), where, keepdims), out)


def _spread(*, root: bool, skips_nan: bool = False) -> Rule:
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        where: Any = True,
        mean: Any = None,
        correction: Any = None,
    ) -> Any:
        if correction is not None and ddof != 0:
            raise ArgumentValueError("ddof and correction are one option. Give only one of them.")
        a, ddof = floating(a), ddof if correction is None else correction
        a = a if dtype is None else converted(a, np.promote_types(a.dtype, dtype))
        axes, where = axes_of(a, axis), not_nan(a, where) if skips_nan else where
        if where is True and mean is None and isinstance(ddof, (int, float)):
            result = (xp.std if root else xp.var)(a, axis=axes, correction=ddof, keepdims=keepdims)
            return deliver(converted(result, dtype), out)
        offsets = selected(a - (_averaged(a, axes, where, True) if mean is None else mean), where, 0)
        squares = offsets.real**2 + offsets.imag**2 if offsets.dtype.kind == "c" else offsets**2
        result = _averaged(squares, axes, where, keepdims, ddof)
        if skips_nan:
            enough = sum(spread(where, a.shape), axes, keepdims=keepdims) > ddof
            result = fresh(xp.where(enough, result, math.nan))
        if root:
            variance = unbox(result)
            result = Handle(magnitudes.noted(ops.norm_root(variance), lambda: variance))
        return deliver(converted(result, dtype), out)

    return function


register("var", _spread(root=False))
register("std", _spread(root=True))
register("nanvar", _spread(root=False, skips_nan=True))
register("nanstd", _spread(root=True, skips_nan=True))


@rule("nanmean")
def nanmean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    a = array(a)
    return mean(a, axis, dtype, out, keepdims, where=not_nan(a, where))
