"""Both modes on any engine: whichever it lacks is built from the one that it has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xpgrad.ad.engine import Arrays, FlatFunction
from xpgrad.ad.engines import ForwardEngine, TapeEngine, handles, values_of
from xpgrad.core import primitives as ops
from xpgrad.core.batching import Batched, Batching
from xpgrad.core.handle import Handle
from xpgrad.core.masks import Masked
from xpgrad.core.values import Value, dtype_of, placement

LinearMap = Callable[[Arrays], Arrays]

# Directions that share one batched call: at most this many, and this many tangent elements in all.
_MOST_DIRECTIONS = 256
_MOST_ELEMENTS = 1 << 22


def _real_size(value: Value) -> int:
    return math.prod(value.shape) * (2 if dtype_of(value).kind == "c" else 1)


def _unit(like: Value, number: Value, *, masked: bool) -> Any:
    """The unit direction `number` for `like`; zero if out of range. Imaginary ones follow the real ones."""
    size, dtype = math.prod(like.shape), dtype_of(like)
    positions = ops.reshaped(ops.arange(size, placement(like)), like.shape)
    live = ops.equal(positions, ops.convert(number, dtype_of(positions)))
    unit = ops.convert(live, dtype)
    if dtype.kind == "c":
        imaginary = ops.equal(ops.add(positions, size), ops.convert(number, dtype_of(positions)))
        unit, live = (
            ops.add(unit, ops.multiply(ops.convert(imaginary, dtype), 1j)),
            ops.logical_or(live, imaginary),
        )
    # The zeros of a unit direction are not computed ones: they must not turn an infinite slope into NaN.
    return Masked(unit, live, True) if masked else Handle(unit)


def _columns(
    apply: LinearMap, domain: Sequence[Value], *, batches: bool, masked: bool = False
) -> list[Value]:
    """For each result of `apply`, its values on all the unit directions of `domain`, stacked."""
    sizes = list(map(_real_size, domain))
    total, backend = sum(sizes), placement(domain[0])
    chunk = max(1, min(_MOST_DIRECTIONS, _MOST_ELEMENTS // total)) if batches else 1
    blocks = []
    for first in range(0, total, chunk):
        count = min(chunk, total - first)
        trace = Batching(count, backend)
        numbers = Batched(trace, ops.arange(count, backend)) if batches else np.int64(0)
        directions, start = [], 0
        for like, size in zip(domain, sizes):
            untouched = masked and not (first < start + size and start < first + count)
            directions.append(
                None if untouched else _unit(like, ops.add(numbers, first - start), masked=masked)
            )
            start += size
        blocks.append(list(map(trace.stacked, values_of(apply(tuple(directions))))))
        trace.alive = False
    return [ops.concat(*parts, axis=0) for parts in zip(*blocks)]


def _transposed(columns: Sequence[Value], domain: Sequence[Value], weights: Arrays) -> Arrays:
    """The adjoint, under the real inner product, of the map that has these columns."""
    products = []
    for column, weight in zip(columns, values_of(weights)):
        terms = ops.convert(ops.multiply(column, ops.conjugate(weight)), ops.real_dtype(dtype_of(column)))
        products.append(ops.sum_to(terms, (terms.shape[0], *(1,) * len(weight.shape))))
    results, start = [], 0
    for like in domain:
        size, dtype, result = math.prod(like.shape), dtype_of(like), ops.zeros_like(like)
        for unit in (1, 1j) if dtype.kind == "c" else (1,):
            for product in products:
                part = ops.convert(
                    ops.reshaped(ops.slice_axis(product, 0, range(start, start + size)), like.shape), dtype
                )
                result = ops.add(result, ops.multiply(part, unit))
            start += size
        results.append(result)
    return handles(results)


def vjp(engine: Any, f: FlatFunction, primals: Arrays, *, once: bool) -> tuple[Arrays, LinearMap]:
    """With `once`, the pullback will be called one time, and may free what it kept as it goes."""
    if hasattr(engine, "vjp"):
        outputs, pullback = engine.vjp(f, primals)
        return outputs, partial(pullback, consume=True) if once and type(engine) is TapeEngine else pullback
    domain = values_of(primals)
    if not any(map(_real_size, domain)):
        return f(*primals), partial(_transposed, [], domain)
    found: list[Arrays] = []

    def push(tangents: Arrays) -> Arrays:
        outputs, pushed = engine.jvp(f, primals, tangents)
        found[:] = [outputs]
        return pushed  # type: ignore[no-any-return]

    apply: LinearMap = push
    if hasattr(engine, "_linearize"):
        outputs, apply = engine._linearize(f, primals)
        found.append(outputs)
    # The whole Jacobian is taken now, while the cells and captured arrays are as the caller left them.
    columns = _columns(
        apply, domain, batches=getattr(engine, "batches", False), masked=type(engine) is ForwardEngine
    )
    return found[0], partial(_transposed, columns, domain)


def jvp(engine: Any, f: FlatFunction, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    if hasattr(engine, "jvp"):
        return engine.jvp(f, primals, tangents)  # type: ignore[no-any-return]
    outputs, pullback = engine.vjp(f, primals)
    domain = values_of(outputs)
    if getattr(engine, "nests", False):
        # A pullback is linear, so its own pullback, at any point, is the pushforward.
        _, push = vjp(
            engine, lambda *weights: pullback(weights), handles(list(map(ops.zeros_like, domain))), once=True
        )
        return outputs, push(tangents)
    columns = _columns(pullback, domain, batches=False) if any(map(_real_size, domain)) else []
    return outputs, _transposed(columns, domain, tangents)
