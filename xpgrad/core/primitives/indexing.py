"""Primitives that read or write part of an array.

A region, `at`, has one int or `range` for each axis. Index arrays address the first axis and have
been through `wrap_index`.
"""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from xpgrad.backends import numpy_loops
from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.eager_kernels import SMALLEST, Composite
from xpgrad.core.primitive import Primitive
from xpgrad.core.rules import Rearranging, Rule, with_batch_axis
from xpgrad.core.values import BOOL, HOST_SCALARS, Shape, Spec, Value, dtype_of, placement
from xpgrad.errors import ConversionError

Region: TypeAlias = tuple[int | range, ...]
P = TypeVar("P", bound=Primitive)

# What NumPy spends on a row that it gathers, besides copying it.
_NANOSECONDS_A_ROW = 6


def region_shape(at: Region) -> Shape:
    return tuple([len(entry) for entry in at if type(entry) is range])


def _as_slice(span: range) -> slice:
    # The standard leaves bounds beyond the axis undefined, so stop next to the last element.
    if not span:
        return slice(0, 0)
    stop = span[-1] + (1 if span.step > 0 else -1)
    return slice(span[0], stop if stop >= 0 else None, span.step)


def as_key(at: Region) -> tuple[int | slice, ...]:
    return tuple([_as_slice(entry) if isinstance(entry, range) else entry for entry in at])


def sliced(x: Value, at: Region) -> Value:
    shape = region_shape(at)
    if math.prod(shape) == math.prod(x.shape) and all(type(e) is int or e.step > 0 for e in at):  # type: ignore[union-attr]
        return ops.reshaped(x, shape)
    return index(x, at=at)


def along(shape: Shape, axis: int, entry: int | range) -> Region:
    return tuple(entry if position == axis else range(size) for position, size in enumerate(shape))


def slice_axis(x: Value, axis: int, entry: int | range) -> Value:
    return sliced(x, along(x.shape, axis, entry))


def flipped(x: Value, axis: int) -> Value:
    return slice_axis(x, axis, range(x.shape[axis])[::-1])


def _variant(primitive: P, impl: Callable[..., Value]) -> P:
    """The same op with another implementation. Rules call their own op, so tangents get it too."""
    variant = copy.copy(primitive)
    variant.impl = impl
    return variant


class Reader(Rearranging):
    """Gives a part of its operand. `copying` is the same op, with a result that shares no memory."""

    # The update that adds to the same part.
    transposed: Update

    def __init__(self, name: str, *, gives_view: bool = False, **record: Any) -> None:
        super().__init__(name, **record)
        self.copying = self
        if gives_view:
            self.copying = _variant(self, self._copy)
            self.copying.batch = functools.partial(_batch_region, self.copying)

    def _copy(self, backend: Backend, x: Value, **params: Any) -> Value:
        part = self.impl(backend, x, **params)
        return part if type(part) in HOST_SCALARS else backend.copy(part)


class Update(Rearranging):
    """Gives its first operand with the part that `reader` reads replaced, or added to.

    `in_place` is the same op for a first operand that nothing else holds. `batch` takes the op first.
    `nanoseconds` is NumPy's time for each element, where a kernel with the same bits is much quicker.
    """

    def __init__(
        self,
        name: str,
        *,
        change: Callable[..., None],
        reader: Reader,
        replaces: bool,
        batch: Rule,
        nanoseconds: float = 0,
    ) -> None:
        def impl(backend: Backend, x: Value, *rest: Value, owned: bool = False, **params: Any) -> Value:
            # A kernel copies the whole array.
            is_slow = nanoseconds and backend is NUMPY and rest[0].size >= max(SMALLEST, x.size // 4)
            if is_slow and (results := Composite(self).repaid(rest[0].size * nanoseconds, x, *rest)):
                return results[0]
            x = x if owned else backend.copy(x)
            change(backend, x, *rest, **params)
            return x

        def batch_in_place(args: Sequence[Value], batched: Sequence[bool], size: int, **params: Any) -> Value:
            return batch(self.in_place if batched[0] else self, args, batched, size, **params)

        super().__init__(
            name,
            arity=2,
            impl=impl,
            shape=lambda x, *rest, **params: Spec(x.shape, dtype_of(x)),
            batch=functools.partial(batch, self),
        )
        self.reader = reader
        self.replaces = replaces
        if not replaces:
            reader.transposed = reader.copying.transposed = self
        self.original = self
        self.in_place: Update = _variant(self, functools.partial(impl, owned=True))
        self.in_place.batch, self.in_place.changes_operand = batch_in_place, True


def _batch_region(
    primitive: Primitive, args: Sequence[Value], batched: Sequence[bool], size: int, at: Region
) -> Value:
    return primitive(*with_batch_axis(args, batched, size), at=(range(size), *at))


def _assign(backend: Backend, x: Value, new: Value, *, at: Region) -> None:
    x[as_key(at)] = new


def _increase(backend: Backend, x: Value, extra: Value, *, at: Region) -> None:
    if dtype_of(x) == BOOL:
        x[as_key(at)] |= extra
    elif backend is NUMPY and extra.size >= numpy_loops.LARGE:
        numpy_loops.increase(x[as_key(at)], extra)
    else:
        x[as_key(at)] += extra


index: Reader = Reader(
    "index",
    gives_view=True,
    impl=lambda backend, x, *, at: x[as_key(at)],
    shape=lambda x, *, at: Spec(region_shape(at), dtype_of(x)),
    batch=lambda args, batched, size, *, at: _batch_region(index, args, batched, size, at),
)
index_update = Update("index_update", change=_assign, reader=index, replaces=True, batch=_batch_region)
index_add: Update = Update("index_add", change=_increase, reader=index, replaces=False, batch=_batch_region)


# Single elements, given by one plain NumPy vector of coordinates for each of the last axes. `put` takes
# no element twice.


def _batch_put(primitive: Primitive, args: Sequence[Value], batched: Sequence[bool], size: int) -> Value:
    return primitive(*with_batch_axis(args[:2], batched[:2], size), *args[2:])


def _put_add(backend: Backend, x: Value, extra: Value, *coordinates: Value) -> None:
    key: Any = ..., *coordinates
    np.add.at(x, key, extra)


pick: Reader = Reader(
    "pick",
    impl=lambda backend, x, *coordinates: x[..., *coordinates],
    shape=lambda x, *coordinates: Spec((*x.shape[: -len(coordinates)], *coordinates[0].shape), dtype_of(x)),
    batch=lambda args, batched, size: pick(*args),
)
put = Update(
    "put",
    change=lambda backend, x, new, *coordinates: x.__setitem__((..., *coordinates), new),
    reader=pick,
    replaces=True,
    batch=_batch_put,
)
put_add: Update = Update(
    "put_add",
    change=_put_add,
    reader=pick,
    replaces=False,
    batch=_batch_put,
)


def _per_example(ids: Value, size: int, stride: int, backend: Backend | None) -> Value:
    """Batched `ids` as indices into `size` blocks of `stride` rows laid end to end."""
    starts = ops.multiply(ops.arange(size, backend), stride)
    return ops.add(ids, ops.reshaped(starts, (size, *(1,) * (len(ids.shape) - 1))))


def _merged(x: Value) -> Value:
    return ops.reshaped(x, (x.shape[0] * x.shape[1], *x.shape[2:]))


def _take(backend: Backend, x: Value, ids: Value) -> Value:
    xp, shape = backend.xp, (*ids.shape, *x.shape[1:])
    if 0 in shape:
        return xp.empty(shape, dtype=x.dtype, device=backend.device)
    is_slow = backend is NUMPY and ids.size >= SMALLEST
    if is_slow and (rows := Composite(take).repaid(ids.size * _NANOSECONDS_A_ROW, x, ids)):
        return rows[0]
    return xp.reshape(xp.take(x, xp.reshape(ids, (-1,)), axis=0), shape)


def _batch_take(args: Sequence[Value], batched: Sequence[bool], size: int) -> Value:
    if not batched[0]:
        return take(*args)
    x, ids = with_batch_axis(args, batched, size)
    return take(_merged(x), _per_example(ids, size, x.shape[1], placement(x)))


take: Reader = Reader(
    "take",
    impl=_take,
    shape=lambda x, ids: Spec((*ids.shape, *x.shape[1:]), dtype_of(x)),
    batch=_batch_take,
)


def _scatter_add(backend: Backend, x: Value, extra: Value, ids: Value) -> None:
    xp, count = backend.xp, math.prod(ids.shape)
    ids, extra = xp.reshape(ids, (count,)), xp.reshape(extra, (count, *x.shape[1:]))
    if dtype_of(x) == BOOL:
        hits = xp.zeros(x.shape, dtype=backend.native_dtype(np.dtype("int32")), device=backend.device)
        backend.scatter_add(hits, ids, xp.astype(extra, hits.dtype))
        x |= hits != 0
    elif dtype_of(x).type is np.float16 and count > 1:
        totals = xp.astype(x, xp.float32)
        backend.scatter_add(totals, ids, xp.astype(extra, xp.float32))
        x[...] = xp.astype(totals, x.dtype)
    else:
        backend.scatter_add(x, ids, extra)


def _batch_scatter(primitive: Update, args: Sequence[Value], batched: Sequence[bool], size: int) -> Value:
    x, extra, ids = with_batch_axis(args, batched, size)
    ids = _per_example(ids, size, x.shape[1], placement(x))
    return ops.reshaped(primitive.original(_merged(x), extra, ids), x.shape)


scatter_add: Update = Update(
    "scatter_add", change=_scatter_add, reader=take, replaces=False, batch=_batch_scatter, nanoseconds=8
)


def _scatter_replace(backend: Backend, x: Value, new: Value, ids: Value) -> None:
    xp, count = backend.xp, math.prod(ids.shape)
    backend.replace_rows(x, xp.reshape(ids, (count,)), xp.reshape(new, (count, *x.shape[1:])))


# It takes no row twice.
scatter_replace = Update(
    "scatter_replace", change=_scatter_replace, reader=take, replaces=True, batch=_batch_scatter
)


def _batch_last_writer(args: Sequence[Value], batched: Sequence[bool], size: int, *, rows: int) -> Value:
    (ids,), backend = args, placement(args[0])
    writers = last_writer(_merged(_per_example(ids, size, rows, backend)), rows=size * rows)
    return ops.maximum(_per_example(ops.reshaped(writers, (size, rows)), size, -ids.shape[1], backend), -1)


last_writer: Primitive = Primitive(
    "last_writer",
    impl=lambda backend, ids, *, rows: backend.last_writer(ids, rows),
    shape=lambda ids, *, rows: Spec((rows,), dtype_of(ids)),
    batch=_batch_last_writer,
)


def scatter_set(x: Value, new: Value, ids: Value) -> Value:
    """`x` with rows `ids` replaced. Where an index repeats the last wins, and alone gets a derivative."""
    count = math.prod(ids.shape)
    if count == 0:
        return x
    ids = ops.spread(ids, ids.shape, placement(x))
    if count == 1:
        return scatter_replace(x, new, ids)
    writers = last_writer(ops.reshaped(ids, (count,)), rows=x.shape[0])
    rows = take(ops.reshaped(new, (count, *x.shape[1:])), ops.maximum(writers, 0))
    written = ops.reshaped(ops.less_equal(0, writers), (x.shape[0], *(1,) * (len(x.shape) - 1)))
    return ops.where(written, rows, x)


def _true_positions(backend: Backend, mask: Value, *, count: int, dtype: DType) -> Value:
    # Behind a guard that is about to fail, `count` is stale. The shape must hold all the same.
    xp, native = backend.xp, backend.native_dtype(dtype)
    found = xp.astype(xp.nonzero(mask)[0], native)
    if found.shape[0] == count:
        return found
    return xp.zeros((count,), dtype=native, device=backend.device)


def _refuse_batched_mask(*args: Any, **params: Any) -> Value:
    raise ConversionError("A mask that differs between examples selects no fixed shape. Use xp.where.")


true_positions = Primitive(
    "true_positions",
    impl=_true_positions,
    shape=lambda mask, *, count, dtype: Spec((count,), dtype),
    batch=_refuse_batched_mask,
)
