"""Finding elements: by truth, by rank and by membership."""

from __future__ import annotations

import functools
import math
from typing import Any, Literal, NamedTuple

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import indexing
from xpgrad.core import primitives as ops
from xpgrad.core.frames import ambient_backend
from xpgrad.core.handle import Handle
from xpgrad.core.operands import (
    array_value,
    box,
    box_new,
    from_sequence,
    host_scalar,
    promote,
    together,
    unbox,
)
from xpgrad.core.primitives.searching import flattened, index_dtype, positions_of, search_sorted
from xpgrad.core.values import BOOL, Spec, Tracer, Value, dtype_of, is_inexact, join, placement
from xpgrad.core.xp import integers
from xpgrad.core.xp.manipulation import integer_indices
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError

# Up to this many candidates, comparing with each one beats sorting them.
_FEW = 8


class UniqueAllResult(NamedTuple):
    values: Any
    indices: Any
    inverse_indices: Any
    counts: Any


class UniqueCountsResult(NamedTuple):
    values: Any
    counts: Any


class UniqueInverseResult(NamedTuple):
    values: Any
    inverse_indices: Any


def nonzero(x: Any, /) -> tuple[Any, ...]:
    """The indices of the elements that are not 0, one array for each axis, in row-major order."""
    value = array_value(x)
    if not value.shape:
        raise ShapeError("nonzero needs at least one dimension. Reshape a 0-d array to (1,).")
    rest, indices = positions_of(ops.convert(value, BOOL), "nonzero"), []
    for size in reversed(value.shape[1:]):
        indices.append(ops.remainder(rest, max(size, 1)))
        rest = ops.floor_divide(rest, max(size, 1))
    return tuple(map(box_new, [rest, *reversed(indices)]))


def _sortable(value: Value) -> Value:
    return ops.convert(value, np.dtype("uint8")) if dtype_of(value) == BOOL else value


def _comparable(x1: Any, x2: Any, what: str) -> list[Value]:
    """Two arrays of one real or complex dtype and one backend, that compare as `x1` and `x2` do."""
    backend = join([placement(unbox(x)) for x in (x1, x2) if hasattr(x, "shape")], what)
    x1, x2 = (
        Handle(from_sequence(x, None, backend)) if isinstance(x, (list, tuple, range)) else x
        for x in (x1, x2)
    )
    if not integers.have_no_common_dtype(x1, x2):
        values = together(promote(x1, x2)[0], what, backend or ambient_backend())
        return [_sortable(ops.stop_gradient(value)) for value in values]
    # No dtype holds both, so compare their ranks: by sign, then by their bits.
    values = together([_wide_integer(x1), _wide_integer(x2)], what, backend)
    signs = ops.concat(*[flattened(ops.less_equal(0, value)) for value in values], axis=0)
    bits = ops.concat(*[flattened(ops.convert(value, np.dtype("uint64"))) for value in values], axis=0)
    return _split(_Runs(signs, bits).labels(), values)


def _wide_integer(x: Any) -> Value:
    return host_scalar(x, np.dtype("uint64" if x > 0 else "int64")) if isinstance(x, int) else unbox(x)


def _split(joined: Value, like: list[Value]) -> list[Value]:
    spans = ops.concat_spans([Spec((math.prod(part.shape),), BOOL) for part in like], 0)
    return [ops.reshaped(ops.slice_axis(joined, 0, span), part.shape) for span, part in zip(spans, like)]


def searchsorted(x1: Any, x2: Any, /, *, side: Literal["left", "right"] = "left", sorter: Any = None) -> Any:
    """Where each element of `x2` would go in the ascending vector `x1`. NaN sorts last."""
    if side not in ("left", "right"):
        raise ArgumentValueError(f"The side is 'left' or 'right', not {side!r}.")
    table, values = _comparable(x1, x2, "searchsorted")
    if dtype_of(table).kind == "c":
        raise ArgumentTypeError(f"searchsorted takes real numbers, not {dtype_of(table)}.")
    if len(table.shape) != 1:
        raise ShapeError(f"searchsorted searches a vector, not an array of shape {tuple(table.shape)}.")
    if sorter is not None:
        order = integer_indices(sorter, table)
        if order.shape != table.shape:
            raise ShapeError(f"The sorter has shape {tuple(order.shape)}, not {tuple(table.shape)}.")
        table = ops.take(table, indexing.checked_indices(order, table.shape[0], placement(table) or NUMPY))
    return box(search_sorted(table, values, right=side == "right", dtype=index_dtype(table)))


def _keys(flat: Value) -> list[Value]:
    """Real vectors to sort by, the major one first. As in NumPy, a NaN in either complex part sorts last."""
    flat = ops.stop_gradient(flat)
    if dtype_of(flat).kind != "c":
        return [flat]
    return [ops.isnan(flat), ops.real(flat), ops.imag(flat)]


class _Runs:
    """The stable order of some keys, and which places in it begin a run of equal ones."""

    def __init__(self, *keys: Value) -> None:
        *majors, minor = keys = tuple(map(_sortable, keys))
        dtype, places = index_dtype(minor), range(minor.shape[0])
        self.order = ops.argsort(minor, axis=0, dtype=dtype)
        for key in reversed(majors):
            self.order = ops.take(self.order, ops.argsort(ops.take(key, self.order), axis=0, dtype=dtype))
        ordered = [ops.take(key, self.order) for key in keys]
        changes = [
            ops.not_equal(ops.slice_axis(key, 0, places[1:]), ops.slice_axis(key, 0, places[:-1]))
            for key in ordered
        ]
        first = ops.spread(np.True_, (len(places[:1]),), placement(minor))
        self.begins = ops.concat(first, functools.reduce(ops.logical_or, changes), axis=0)

    def labels(self) -> Value:
        """The number of each element's run, in the elements' own order."""
        runs = ops.subtract(ops.running_sum(ops.convert(self.begins, dtype_of(self.order)), axis=0), 1)
        return ops.scatter_add(ops.zeros_like(runs), runs, self.order)


def _contains(candidates: Value, values: Value) -> Value:
    """Whether each of `values` equals some element of the vector `candidates`."""
    size, dtype = candidates.shape[0], index_dtype(candidates)
    if size <= _FEW:
        matches = ops.equal(ops.reshaped(values, (*values.shape, 1)), candidates)
        return ops.reshaped(ops.reduce_sum(matches, axes=(len(values.shape),)), values.shape)
    if dtype_of(values).kind == "c":
        labels = _Runs(*_keys(ops.concat(candidates, flattened(values), axis=0))).labels()
        candidates, values = _split(labels, [candidates, values])
    table = ops.take(candidates, ops.argsort(candidates, axis=0, dtype=dtype))
    places = ops.minimum(search_sorted(table, values, right=False, dtype=dtype), size - 1)
    return ops.equal(ops.take(table, places), values)


def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Any:
    """Whether each element of `x1` equals some element of `x2`. NaN equals nothing."""
    values, candidates = _comparable(x1, x2, "isin")
    found = _contains(flattened(candidates), values)
    return box_new(ops.logical_not(found) if invert else found)


class _Unique:
    """The distinct elements of an array, in ascending order. Each NaN is distinct."""

    def __init__(self, x: Any, what: str) -> None:
        value = array_value(x)
        self.shape, self.flat = tuple(value.shape), flattened(value)
        self.runs = _Runs(*_keys(self.flat))
        self.starts = positions_of(self.runs.begins, what)
        self.first = ops.take(self.runs.order, self.starts)

    def values(self) -> Any:
        values = ops.take(ops.stop_gradient(self.flat), self.first)
        if not (isinstance(self.flat, Tracer) and is_inexact(self.flat)):
            return box_new(values)
        # Equal elements share the derivative, which is that of their mean. The totals have room for
        # every element, because behind a guard that is about to fail there may be more runs than `starts`.
        labels, dtype = self.runs.labels(), dtype_of(self.flat)
        wide, ones = np.promote_types(dtype, np.float32), ops.add(ops.zeros_like(labels), 1)
        sizes = ops.take(ops.scatter_add(ops.zeros_like(labels), ones, labels), labels)
        shares = ops.divide(ops.convert(self.flat, wide), ops.convert(sizes, wide))
        means = ops.scatter_add(ops.zeros_like(shares), shares, labels)
        means = ops.slice_axis(means, 0, range(values.shape[0]))
        return box_new(ops.differentiated_as(ops.convert(means, dtype), values))

    def inverse(self) -> Any:
        return box_new(ops.reshaped(self.runs.labels(), self.shape))

    def counts(self) -> Any:
        end = ops.spread(dtype_of(self.starts).type(math.prod(self.shape)), (1,), placement(self.starts))
        ends = ops.slice_axis(ops.concat(self.starts, end, axis=0), 0, range(1, self.starts.shape[0] + 1))
        return box_new(ops.subtract(ends, self.starts))


def unique_all(x: Any, /) -> UniqueAllResult:
    """`unique_values`, where each first occurs, the indices that rebuild `x`, and how often each occurs."""
    unique = _Unique(x, "unique_all")
    return UniqueAllResult(unique.values(), box_new(unique.first), unique.inverse(), unique.counts())


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """`unique_values`, and how often each occurs."""
    unique = _Unique(x, "unique_counts")
    return UniqueCountsResult(unique.values(), unique.counts())


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """`unique_values`, and the indices into them that rebuild `x`."""
    unique = _Unique(x, "unique_inverse")
    return UniqueInverseResult(unique.values(), unique.inverse())


def unique_values(x: Any, /) -> Any:
    """The distinct elements, ascending. Each NaN is distinct, and equal elements share the derivative."""
    return _Unique(x, "unique_values").values()
