"""`x[key]` and `x[key] = value`, with NumPy's rules, in terms of regions and gathers."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import aliasing
from xpgrad.core import primitives as ops
from xpgrad.core.handle import Handle, is_weak
from xpgrad.core.operands import cast, from_sequence, unbox
from xpgrad.core.parts import Block, Layout, offset_of, spanned
from xpgrad.core.primitives.searching import positions_of
from xpgrad.core.rules import broadcast_shapes
from xpgrad.core.values import BOOL, ON_HOST, Shape, Value, check_alive, dtype_of, join, placement
from xpgrad.errors import ArgumentTypeError, IndexingError, ShapeError, XpgradError

# A gather of at most one element in this many costs less element by element than by rows.
_SPARSE_READ = 64


class Basic:
    """Integers, slices and new axes: a region, reshaped to `shape`."""

    is_indirect = False

    def __init__(self, at: ops.Region, shape: Shape) -> None:
        self.at = at
        self.shape = shape
        self.block: Block | None = Block(at, (), shape)

    def read(self, parent: Value) -> Value:
        return ops.reshaped(ops.sliced(parent, self.at), self.shape)

    def write(self, parent: Value, new: Value) -> Value:
        if self.at == tuple(map(range, parent.shape)):
            return ops.reshaped(new, parent.shape)
        return ops.index_update(parent, ops.reshaped(new, ops.region_shape(self.at)), at=self.at)

    def layout(self, parent: Layout) -> Layout | None:
        return aliasing.Reshape(self.shape).layout(parent[(*ops.as_key(self.at), ...)])

    def positions(self, parent: Layout) -> None:
        return None


class Gather:
    """Index arrays on `axes` of a basic selection. Their common shape goes to `position` in the result."""

    block: Block | None = None

    def __init__(self, basic: Basic, axes: list[int], indices: list[Value], position: int) -> None:
        self.basic, self.indices = basic, indices
        try:
            lead = broadcast_shapes("Indexing", *[tuple(index.shape) for index in indices])
        except ShapeError as error:
            raise IndexingError(error.message) from None
        others = [axis for axis in range(len(basic.shape)) if axis not in axes]
        rest = tuple(basic.shape[axis] for axis in others)
        self.order = [*axes, *others]
        self.rows = (math.prod(basic.shape[axis] for axis in axes), *rest)
        self.ids = indices[0]
        for axis, index in zip(axes[1:], indices[1:]):
            self.ids = ops.add(ops.multiply(self.ids, basic.shape[axis]), index)
        trailing = list(range(len(lead), len(lead) + len(rest)))
        self.placed = [*trailing[:position], *range(len(lead)), *trailing[position:]]
        self.shape = (*rest[:position], *lead, *rest[position:])
        self.is_indirect = axes != [0] and math.prod(self.shape) * _SPARSE_READ <= math.prod(basic.shape)

    def _as_rows(self, parent: Value) -> Value:
        return ops.reshaped(ops.permuted(self.basic.read(parent), self.order), self.rows)

    def read(self, parent: Value) -> Value:
        return ops.permuted(ops.take(self._as_rows(parent), self.ids), self.placed)

    def write(self, parent: Value, new: Value) -> Value:
        rows = ops.scatter_set(
            self._as_rows(parent), ops.permuted(new, ops.inverse_order(self.placed)), self.ids
        )
        moved = ops.reshaped(rows, [self.basic.shape[axis] for axis in self.order])
        return self.basic.write(parent, ops.permuted(moved, ops.inverse_order(self.order)))

    def layout(self, parent: Layout) -> Layout | None:
        return None

    def positions(self, parent: Layout) -> np.ndarray[Any, Any] | None:
        inner = self.basic.layout(parent)
        if inner is None or not all(type(index) in ON_HOST for index in self.indices):
            return None
        first = offset_of(inner) + sum(i * inner.strides[axis] for axis, i in zip(self.order, self.indices))
        return spanned(first, inner, self.order[len(self.indices) :]).transpose(self.placed)


def checked_indices(index: Value, size: int, backend: Backend) -> Value:
    """Integer indices into an axis of `size`, made non-negative. One that is out of range raises."""
    dtype, wanted = dtype_of(index), backend.default_dtype("i")
    if dtype.kind not in "iu":
        raise IndexingError(f"An index array must hold integers or booleans, not {dtype}.")
    if size == 0 and 0 not in index.shape:
        raise ops.out_of_range(None, size)
    if dtype.kind == "u" and dtype.itemsize >= wanted.itemsize:
        index = ops.minimum(index, size)  # Or a huge index would become a negative one.
    return ops.wrap_index(ops.convert(index, wanted), wanted.type(size))


def index_array(item: Any, backend: Backend) -> Value:
    """The value of an array of indices. A list is made on `backend`, and an empty one holds integers."""
    if not isinstance(item, (list, tuple, range)):
        return unbox(item)
    value = from_sequence(item, None, backend)
    return ops.convert(value, backend.default_dtype("i")) if 0 in value.shape else value


def _item(item: Any, backend: Backend) -> Any:
    """None, Ellipsis, a slice, an int, or the value of an index array."""
    if item is None or item is Ellipsis or type(item) in (int, slice):
        return item
    if isinstance(item, (float, complex, str)):
        raise IndexingError(f"Index with integers, slices, None, ... or arrays, not {item!r}.")
    value = index_array(item, backend)
    if type(value) in ON_HOST and not value.shape and value.dtype.kind in "iu":
        return int(value)
    join([backend, placement(value)], "Indexing")
    return value


def _is_index_array(item: Any) -> bool:
    return hasattr(item, "shape")


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return len(item.shape) if _is_index_array(item) and dtype_of(item) == BOOL else 1


def _span(item: slice, size: int) -> range:
    try:
        span = range(size)[item]
    except XpgradError:
        raise
    except ValueError:
        raise IndexingError("A slice's step cannot be 0.") from None
    except TypeError:
        raise ArgumentTypeError(f"A slice's bounds and step are integers or None; got {item}.") from None
    return span if len(span) > 1 else range(span.start, span.start + 1) if span else range(0)


def selection(items: list[Any], shape: Shape, backend: Backend) -> Basic | Gather:
    spare = len(shape) - sum(map(_axes_taken, items))
    ellipses = sum(item is Ellipsis for item in items)
    if spare < 0 or ellipses > 1:
        raise IndexingError(f"Too many indices for an array of shape {shape}.")
    at: list[int | range] = []
    sizes: list[int] = []
    advanced: list[int] = []
    axes, indices, position = [], [], 0
    for number, item in enumerate(items if ellipses else [*items, Ellipsis]):
        axis = len(at)
        if type(item) is int or _is_index_array(item):
            position = position if advanced else len(sizes)
            advanced.append(number)
        if item is None:
            sizes.append(1)
        elif item is Ellipsis:
            at += map(range, shape[axis : axis + spare])
            sizes += shape[axis : axis + spare]
        elif type(item) is slice:
            at.append(span := _span(item, shape[axis]))
            sizes.append(len(span))
        elif type(item) is int:
            if not -shape[axis] <= item < shape[axis]:
                raise ops.out_of_range(item, shape[axis])
            at.append(item % shape[axis])
        else:
            covered = shape[axis : axis + _axes_taken(item)]
            if dtype_of(item) != BOOL:
                indices.append(checked_indices(item, shape[axis], backend))
            elif all(own in (0, size) for own, size in zip(item.shape, covered)):
                indices.append(positions_of(ops.spread(item, item.shape, backend), "indexing with a mask"))
            else:
                raise IndexingError(
                    f"A mask of shape {tuple(item.shape)} does not fit axes of shape {covered}."
                )
            at += map(range, covered)
            axes.append(len(sizes))
            sizes.append(math.prod(covered))
    basic = Basic(tuple(at), tuple(sizes))
    if not indices:
        return basic
    adjacent = advanced[-1] - advanced[0] == len(advanced) - 1
    return Gather(basic, axes, indices, position if adjacent else 0)


def _parse(key: Any, value: Value) -> tuple[tuple[Any, ...], list[Any], Backend]:
    backend = placement(value) or NUMPY
    given = key if isinstance(key, tuple) else (key,)
    return given, [_item(item, backend) for item in given], backend


def read(value: Value, key: Any) -> Value:
    _, items, backend = _parse(key, value)
    return selection(items, tuple(value.shape), backend).read(value)


def _is_not_a_scalar(item: Any) -> bool:
    return isinstance(item, np.ndarray) or (type(item) is Handle and not aliasing.is_scalar(item))


def _element(key: Any, shape: Shape) -> Basic | Gather | None:
    """The selection of one element by Python integers, which is what loops ask for most."""
    numbers = key if type(key) is tuple else (key,)
    if len(numbers) != len(shape) or not shape:
        return None
    at = []
    for number, size in zip(numbers, shape):
        if type(number) is not int or not -size <= number < size:
            return None
        at.append(number % size)
    return Basic(tuple(at), ())


def getitem(handle: Handle, key: Any) -> Handle:
    like = check_alive(handle._described())
    if (step := _element(key, like.shape)) is not None:
        return Handle(aliasing.select(handle, step))
    given, items, backend = _parse(key, like)
    step = selection(items, tuple(like.shape), backend)
    if not step.shape and not any(item is Ellipsis for item in items):
        return Handle(aliasing.select(handle, step))
    # An integer scalar indexes as an int does; a 0-d array does not.
    copies = any(map(_is_not_a_scalar, given)) or any(
        _is_index_array(item) and (item.shape or dtype_of(item) == BOOL) for item in items
    )
    if not copies:
        return aliasing.view(handle, step)
    if isinstance(step, Gather) and step.order != sorted(step.order):
        aliasing.note_mixed_layouts()
    return Handle(
        aliasing.select(handle, step), aliasing.Origin(contiguous=aliasing.results_are_contiguous())
    )


def fitted(new: Value, shape: Shape, backend: Backend | None) -> Value:
    """`new` as the right-hand side of an assignment to `shape`."""
    own = tuple(new.shape)
    while len(own) > len(shape) and own[0] == 1:
        own = own[1:]
    if len(own) > len(shape) or any(a not in (1, b) for a, b in zip(reversed(own), reversed(shape))):
        raise ShapeError(f"Cannot write an array of shape {tuple(new.shape)} to a place of shape {shape}.")
    return ops.spread(ops.reshaped(new, own), shape, join([backend, placement(new)], "Assignment"))


def _masked_write(items: list[Any], shape: Shape, new: Value, backend: Backend) -> tuple[Value, Value] | None:
    """The condition and row for `where`, if one row goes to all the places of a mask, however many."""
    mask = items[0] if len(items) == 1 and _is_index_array(items[0]) else None
    if mask is None or dtype_of(mask) != BOOL or tuple(mask.shape) != shape[: len(mask.shape)]:
        return None
    rest = shape[len(mask.shape) :]
    if len(new.shape) > len(rest):
        return None
    column = ops.reshaped(mask, (*mask.shape, *(1,) * len(rest))) if mask.shape else mask
    return column, fitted(new, rest, backend)


def written(value: Value, key: Any, source: Any) -> Value:
    """`value` after `value[key] = source`."""
    _, items, backend = _parse(key, value)
    shape, new = tuple(value.shape), cast(source, dtype_of(value))
    if masked := _masked_write(items, shape, new, backend):
        return ops.where(*masked, value)
    step = selection(items, shape, backend)
    return step.write(value, fitted(new, step.shape, backend))


def setitem(handle: Handle, key: Any, source: Any) -> None:
    aliasing.refuse_shuffle(handle, source)
    # NumPy refuses its own scalars too, but to the standard they are 0-d arrays, and SciPy writes to them.
    if is_weak(handle):
        raise ArgumentTypeError("A number cannot be assigned into. Make it an array with xp.asarray first.")
    like = check_alive(handle._described())
    shape, new, backend = tuple(like.shape), cast(source, dtype_of(like)), placement(like) or NUMPY
    if (step := _element(key, shape)) is None:
        items = _parse(key, like)[1]
        if masked := _masked_write(items, shape, new, backend):
            return aliasing.store(handle, ops.where(*masked, unbox(handle)))
        step = selection(items, shape, backend)
    aliasing.store(handle, fitted(new, step.shape, backend), step)
