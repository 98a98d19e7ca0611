"""Directions made of ones, and the transpose of a linear map that was written out on all of them.

Unit directions are numbered through the arrays in order. A complex array has its real ones, then its
imaginary ones.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from xpgrad.core import primitives as ops
from xpgrad.core.masks import Masked
from xpgrad.core.values import Value, dtype_of, placement


def direction_count(like: Value) -> int:
    return math.prod(like.shape) * (2 if dtype_of(like).kind == "c" else 1)


def ones_at(numbers: Value, number: Value, like: Value, imaginary_after: int) -> Masked:
    """A tangent of `like`: 1 where `numbers` is `number`, and i where it is `imaginary_after` less."""
    dtype, number = dtype_of(like), ops.convert(number, dtype_of(numbers))
    live = ops.equal(numbers, number)
    unit = ops.convert(live, dtype)
    if dtype.kind == "c":
        imaginary = ops.equal(ops.add(numbers, imaginary_after), number)
        unit = ops.where(imaginary, dtype.type(1j), unit)
        live = ops.logical_or(live, imaginary)
    # The zeros of a direction are not computed ones: they must not turn an infinite slope into NaN.
    return Masked(unit, live, True)


class UnitDirections:
    """One direction for each real number in `domain`. `spans` has those of each array."""

    def __init__(self, domain: Sequence[Value]) -> None:
        self.domain = domain
        ends = list(itertools.accumulate(map(direction_count, domain), initial=0))
        self.spans = list(itertools.starmap(range, itertools.pairwise(ends)))
        self.count = ends[-1]

    def __call__(self, number: Value, among: range) -> list[Any]:
        directions: list[Any] = []
        for like, span in zip(self.domain, self.spans):
            size, backend = math.prod(like.shape), placement(like)
            if max(span.start, among.start) >= min(span.stop, among.stop):
                directions.append(None)
            elif self.count == 1:
                directions.append(ops.spread(dtype_of(like).type(1), tuple(like.shape), backend))
            else:
                positions = ops.reshaped(ops.arange(size, backend), like.shape)
                directions.append(ones_at(positions, ops.subtract(number, span.start), like, size))
        return directions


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
