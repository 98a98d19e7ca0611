"""Direct convolution along the last axis: `count` terms of the full one, from `start`.

Operands have one dtype and the same leading axes. Nothing is padded, so an infinity spreads no further than
in NumPy. The stretch always covers the terms where the operands overlap fully; its transposes then do too.
"""

from __future__ import annotations

import math

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.rules import Smooth, with_batch_axis
from xpgrad.core.values import Spec, Value, dtype_of


def _by_rows(x: Value, y: Value, start: int, count: int) -> Value:
    result = np.empty((*x.shape[:-1], count), x.dtype)
    overlapping = count == x.shape[-1] - y.shape[-1] + 1
    for row in np.ndindex(x.shape[:-1]):
        terms = np.convolve(x[row], y[row], "valid" if overlapping else "full")
        result[row] = terms if overlapping else terms[start : start + count]
    return result


def _convolve(backend: Backend, x: Value, y: Value, *, start: int, count: int) -> Value:
    if x.shape[-1] < y.shape[-1]:
        x, y = y, x
    xp, length, taps = backend.xp, x.shape[-1], y.shape[-1]
    # NumPy's own would work out every term of two long operands, however few are wanted.
    is_wasteful = length - taps + 1 < count < taps // 64
    if backend is NUMPY and math.prod(x.shape[:-1]) <= min(taps, count) and not is_wasteful:
        return _by_rows(x, y, start, count)
    result = xp.zeros((*x.shape[:-1], count), dtype=x.dtype, device=backend.device)
    if taps <= count:
        for tap in range(taps):
            low, high = max(start - tap, 0), min(start + count - tap, length)
            result[..., low + tap - start : high + tap - start] += x[..., low:high] * y[..., tap : tap + 1]
        return result
    backwards = xp.flip(y, axis=-1)
    for term in range(count):
        first = start + term - taps + 1
        low, high = max(first, 0), min(first + taps, length)
        products = x[..., low:high] * backwards[..., low - first : high - first]
        result[..., term] = xp.sum(products, axis=-1, dtype=x.dtype)
    return result


def _transposed(t: Value, other: Value, start: int, size: int) -> Value:
    backwards = ops.flipped(other, len(other.shape) - 1)
    return convolution(t, backwards, start=other.shape[-1] - 1 - start, count=size)


convolution: Smooth = Smooth(
    "convolution",
    impl=_convolve,
    linear_in=(0, 1),
    shape=lambda x, y, *, start, count: Spec((*x.shape[:-1], count), dtype_of(x)),
    batch=lambda args, batched, size, **params: convolution(*with_batch_axis(args, batched, size), **params),
    push=[
        lambda t, y, **params: convolution(t, y, **params),
        lambda t, x, **params: convolution(x, t, **params),
    ],
    pull=[
        lambda t, x, y, *, start, count: _transposed(t, y, start, x.shape[-1]),
        lambda t, x, y, *, start, count: _transposed(t, x, start, y.shape[-1]),
    ],
)
