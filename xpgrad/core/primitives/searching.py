"""Searching sorted arrays, and the counts that decide a result's shape."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import Primitive
from xpgrad.core.rules import with_batch_axis
from xpgrad.core.values import Spec, Value, concrete, dtype_of, placement
from xpgrad.errors import ConversionError


def flattened(x: Value) -> Value:
    return ops.reshaped(x, (math.prod(x.shape),))


def index_dtype(x: Value) -> DType:
    return (placement(x) or NUMPY).default_dtype("i")


def known_size(count: Value, what: str) -> int:
    """A computed integer that a shape depends on. Under `jit` this records a guard."""
    try:
        return int(concrete(ops.reshaped(count, ()), int))
    except ConversionError:
        raise ConversionError(
            f"The shape of the result of {what} depends on the data, so it would differ between the examples "
            "of vmap or the steps of a loop. Keep a fixed shape, and choose values with xp.where."
        ) from None


def positions_of(mask: Value, what: str) -> Value:
    """Where the flattened `mask` is true."""
    flat, dtype = flattened(mask), index_dtype(mask)
    count = known_size(ops.reduce_sum(ops.convert(flat, dtype), axes=(0,)), what)
    return ops.true_positions(flat, count=count, dtype=dtype)


def _sorts_before(x: Value, y: Value) -> Value:
    if dtype_of(x).kind != "f":
        return ops.less(x, y)
    return ops.logical_or(ops.less(x, y), ops.logical_and(ops.isnan(y), ops.logical_not(ops.isnan(x))))


def _bisect_rows(rows: Value, values: Value, right: bool, dtype: DType) -> Value:
    """A binary search for each of `values[k]` in `rows[k]`, all at once."""
    (size, length), backend = rows.shape, placement(rows)
    starts = ops.multiply(ops.arange(size, backend), length)
    starts, table = ops.reshaped(starts, (size, *(1,) * (len(values.shape) - 1))), flattened(rows)
    found = ops.zeros(values.shape, dtype, backend)
    for bit in reversed(range(length.bit_length())):
        further = ops.minimum(ops.add(found, 1 << bit), length)
        passed = ops.take(table, ops.add(starts, ops.subtract(further, 1)))
        fits = ops.logical_not(_sorts_before(values, passed)) if right else _sorts_before(passed, values)
        found = ops.where(fits, further, found)
    return found


def _batch_search(
    args: Sequence[Value], batched: Sequence[bool], size: int, *, right: bool, dtype: DType
) -> Value:
    if not batched[0]:
        return search_sorted(*args, right=right, dtype=dtype)
    rows, values = with_batch_axis([ops.stop_gradient(arg) for arg in args], batched, size)
    return _bisect_rows(rows, values, right, dtype)


def _search(backend: Backend, table: Value, values: Value, *, right: bool, dtype: DType) -> Value:
    xp, native = backend.xp, backend.native_dtype(dtype)
    if 0 in table.shape or 0 in values.shape:
        return xp.zeros(values.shape, dtype=native, device=backend.device)
    found = xp.searchsorted(table, xp.reshape(values, (-1,)), side="right" if right else "left")
    return xp.reshape(xp.astype(found, native, copy=False), values.shape)


# Where `values` would go in a sorted vector of the same real dtype. NaN sorts last.
search_sorted: Primitive = Primitive(
    "search_sorted",
    impl=_search,
    shape=lambda table, values, *, right, dtype: Spec(values.shape, dtype),
    batch=_batch_search,
)
