"""The logistic family, and sums of exponentials."""

from __future__ import annotations

import math
from math import inf, nan
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.core import primitives as ops
from xpgrad.core.operands import as_axes, box, promote, together
from xpgrad.core.rules import Binary, broadcast_shapes, same
from xpgrad.core.values import Shape, Value, dtype_of, placement
from xpgrad.core.xp.special.elementary import log_of_ratio
from xpgrad.core.xp.special.jets import Jet
from xpgrad.core.xp.special.records import replaced, special


@special(lambda t, x: ops.divide(t, ops.multiply(x, ops.subtract(1, x))))
def logit(p: Jet) -> Jet:
    central = p.xp.log1p((2 * p.value - 1) / (1 - p.value))
    return p.constant(p.xp.where(abs(p - 0.5) < 0.25, central, log_of_ratio(p, 1 - p).value))


def softplus(x: Value) -> Value:
    return ops.logaddexp(x, dtype_of(x).type(0))


def log_expit(x: Value) -> Value:
    return ops.negative(softplus(ops.negative(x)))


def _below_peak(backend: Backend, x: Value, peak: Value) -> Value:
    difference = x - peak
    found = backend.where(x == peak, backend.xp.zeros_like(difference), difference)
    return found[()] if type(found) is np.ndarray and not found.shape else found


# x - peak, with 0 where the two are the same infinity. The peak counts as a constant.
_gap = Binary("special.gap", same, None, impl=_below_peak)


def _widened(*operands: Any) -> tuple[list[Value], DType]:
    """Floats of one dtype on one backend, wide enough to count in, and the result's dtype."""
    values, dtype = promote(*operands, inexact=True)
    working = np.promote_types(dtype, np.float32)
    return together([ops.convert(value, working) for value in values], "logsumexp"), dtype


def _is_complex(x: Value) -> bool:
    return dtype_of(x).kind == "c"


def _peak(x: Value, axes: Shape) -> Value:
    x = ops.stop_gradient(x)
    peak = ops.real(x) if _is_complex(x) else x
    return ops.convert(ops.reduce_max(peak, axes=axes) if axes else peak, dtype_of(x))


def _total(x: Value, axes: Shape) -> Value:
    return ops.reduce_sum(x, axes=axes) if axes else x


def _log_total(shifted: Value, axes: Shape) -> Value:
    """log(sum(exp(shifted))). The largest term's 1 is left out of the sum, where it would swamp the rest."""
    if _is_complex(shifted):
        return ops.log(_total(ops.exp(shifted), axes))
    tied = ops.convert(ops.equal(shifted, 0), dtype_of(shifted))
    rest = _total(ops.subtract(ops.exp(shifted), tied), axes)
    return ops.log1p(ops.add(rest, ops.subtract(_total(tied, axes), 1)))


def _weighted_total(a: Value, b: Value, axes: Shape) -> tuple[Value, Value]:
    """sum(b exp(a)) as a number and the log of its scale. A weight of 0 removes its term, whatever it is."""
    dtype, unweighted = dtype_of(a), ops.equal(b, 0)
    peak = _peak(replaced(a, unweighted, -inf), axes)
    gap = _gap(a, peak)
    fits = ops.less(ops.real(gap) if _is_complex(gap) else gap, math.log(np.finfo(dtype).max) - 1e-3)
    lost = ops.logical_and(unweighted, ops.logical_not(fits))
    # Such a term is 0, but its slope in the weight is too large to represent.
    steep = ops.differentiated_as(ops.multiply(b, inf), ops.zeros_like(b))
    terms = ops.where(lost, steep, ops.multiply(b, ops.exp(replaced(gap, lost, 0))))
    total = _total(terms, axes)
    if not _is_complex(a):
        opposed = ops.less(ops.absolute(total), ops.multiply(_total(ops.absolute(terms), axes), 1 - 1e-5))
        total = replaced(total, ops.logical_and(opposed, ops.equal(peak, inf)), nan)
    return total, peak


def _log_and_sign(a: Value, b: Value, axes: Shape, *, signed: bool) -> tuple[Value, Value]:
    if 0 in a.shape:
        total = _total(a, axes)
        peak = ops.zeros_like(total)
    else:
        total, peak = _weighted_total(a, b, axes)
    # Where every term is 0, their weights give the sum no sign.
    void = ops.equal(peak, -inf)
    size = ops.convert(ops.absolute(total), dtype_of(a))
    result = ops.add(ops.log(size if signed else ops.where(void, size, total)), peak)
    return result, ops.direction(replaced(total, void, 0))


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """`log(sum(b * exp(a)))` over `axis`, without overflow.

    With `return_sign`, the log of the sum's size and the sum's sign. Infinite terms that tie share the
    derivative equally.
    """
    values, dtype = _widened(*([a] if b is None else [a, b]))
    shape = broadcast_shapes("logsumexp", *[value.shape for value in values]) or (1,)
    backend, axes = placement(values[0]), as_axes(axis, len(shape))
    x, *weights = [ops.spread(value, shape, backend) for value in values]
    with np.errstate(all="ignore"):
        if weights or return_sign or 0 in shape:
            weight = weights[0] if weights else ops.spread(dtype_of(x).type(1), shape, backend)
            result, sign = _log_and_sign(x, weight, axes, signed=return_sign)
        else:
            peak = _peak(x, axes)
            result = ops.add(_log_total(_gap(x, peak), axes), peak)

    def finished(value: Value, dtype: DType) -> Any:
        kept = [size for position, size in enumerate(shape) if position not in axes]
        return box(ops.convert(value if keepdims else ops.reshaped(value, kept), dtype))

    if return_sign:
        return finished(result, ops.real_dtype(dtype)), finished(sign, dtype)
    return finished(result, dtype)


def softmax(x: Any, axis: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` over `axis`, which by default is all axes, without overflow."""
    (value,), dtype = _widened(x)
    axes = as_axes(axis, len(value.shape))
    with np.errstate(all="ignore"):
        weights = ops.exp(value if 0 in value.shape else ops.subtract(value, _peak(value, axes)))
        return box(ops.convert(ops.divide(weights, _total(weights, axes)), dtype))


def log_softmax(x: Any, axis: Any = None) -> Any:
    """`x - logsumexp(x)` over `axis`, which by default is all axes. It is accurate close to 0."""
    (value,), dtype = _widened(x)
    axes = as_axes(axis, len(value.shape))
    if 0 in value.shape:
        return box(ops.convert(ops.negative(value), dtype))
    with np.errstate(all="ignore"):
        peak = _peak(value, axes)
        shifted = ops.subtract(value, replaced(peak, ops.isinf(peak), 0))
        return box(ops.convert(ops.subtract(shifted, _log_total(shifted, axes)), dtype))
