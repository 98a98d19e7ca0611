"""A linear map between tuples of arrays, written out on unit directions so that it can be transposed.

Directions are numbered through the arrays in order. A complex array has its real ones, then its
imaginary ones.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.batching import Batched, Batching
from xpgrad.core.masks import Masked
from xpgrad.core.values import Value, dtype_of, placement

# Directions that share one batched call: at most this many, and this many tangent elements in all.
_MOST_DIRECTIONS = 256
_MOST_ELEMENTS = 1 << 22


def direction_count(like: Value) -> int:
    return math.prod(like.shape) * (2 if dtype_of(like).kind == "c" else 1)


def _unit(like: Value, number: Value) -> Masked:
    """The direction `number` of `like`; zero if it has no such direction."""
    size, dtype = math.prod(like.shape), dtype_of(like)
    positions = ops.reshaped(ops.arange(size, placement(like)), like.shape)
    number = ops.convert(number, dtype_of(positions))
    live = ops.equal(positions, number)
    unit = ops.convert(live, dtype)
    if dtype.kind == "c":
        imaginary = ops.equal(ops.add(positions, size), number)
        unit = ops.where(imaginary, dtype.type(1j), unit)
        live = ops.logical_or(live, imaginary)
    # The zeros of a unit direction are not computed ones: they must not turn an infinite slope into NaN.
    return Masked(unit, live, True)


def columns_of(
    apply: Callable[[list[Any]], Sequence[Value]], domain: Sequence[Value], *, batches: bool
) -> list[Value]:
    """For each result of `apply`, its values on all the directions of `domain`, stacked.

    For each array of `domain`, `apply` gets a `Masked` tangent, or None if that is all zero.
    """
    counts = list(map(direction_count, domain))
    total = sum(counts)
    if not total:
        return []
    backend = placement(domain[0])
    chunk = max(1, min(_MOST_DIRECTIONS, _MOST_ELEMENTS // total)) if batches else 1
    blocks = []
    for first in range(0, total, chunk):
        trace = Batching(min(chunk, total - first), backend)
        offsets = Batched(trace, ops.arange(trace.size, backend)) if batches else np.int64(0)
        directions, start = [], 0
        for like, count in zip(domain, counts):
            moves = start < first + trace.size and first < start + count
            directions.append(_unit(like, ops.add(offsets, first - start)) if moves else None)
            start += count
        blocks.append(list(map(trace.stacked, apply(directions))))
        trace.alive = False
    return [ops.concat(*parts, axis=0) for parts in zip(*blocks)]


def adjoint(columns: Sequence[Value], domain: Sequence[Value], weights: Sequence[Value]) -> list[Value]:
    """The adjoint, under the real inner product, of the map that has these columns, applied to `weights`."""
    products = []
    for column, weight in zip(columns, weights):
        terms = ops.convert(ops.multiply(column, ops.conjugate(weight)), ops.real_dtype(dtype_of(column)))
        products.append(ops.sum_to(terms, (terms.shape[0], *(1,) * len(weight.shape))))

    def components(like: Value, start: int) -> Value:
        span, total = range(start, start + math.prod(like.shape)), ops.zeros_like(like)
        for product in products:
            part = ops.reshaped(ops.slice_axis(product, 0, span), like.shape)
            total = ops.add(total, ops.convert(part, dtype_of(like)))
        return total

    results, start = [], 0
    for like in domain:
        result = components(like, start)
        if dtype_of(like).kind == "c":
            result = ops.add(result, ops.multiply(components(like, start + math.prod(like.shape)), 1j))
        results.append(result)
        start += direction_count(like)
    return results
