"""Rearranging and selecting. On a handle, a function gives a view where NumPy's does."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import aliasing, indexing, rules
from xpgrad.core import primitives as ops
from xpgrad.core.cells import Cell, refuse_write
from xpgrad.core.frames import current_frame
from xpgrad.core.handle import Handle, is_weak
from xpgrad.core.operands import (
    array_value,
    as_axes,
    as_axis,
    as_ints,
    as_shape,
    box,
    box_new,
    promote,
    together,
    unbox,
    unshared,
)
from xpgrad.core.primitives.searching import flattened, index_dtype, known_size, search_sorted
from xpgrad.core.values import Shape, Value, dtype_of, placement
from xpgrad.core.xp.creation import asarray
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, IndexingError, ShapeError


def viewable(x: Any) -> Any:
    """`x` as a handle if there is one to be had, else as a plain array."""
    if isinstance(x, Cell):
        if current_frame() is None:
            return (placement(value := x._read()) or NUMPY).read_only(value)
        return Handle(x._read(), aliasing.Origin(contiguous=True, on_write=refuse_write))
    if type(x) is Handle and not is_weak(x):
        return x
    return asarray(x, device=NUMPY if isinstance(x, (np.ndarray, np.generic)) else None)


def _view(x: Any, step: aliasing.Step) -> Any:
    return aliasing.view(x, step) if type(x) is Handle else step.read(x)


def _new(value: Value) -> Any:
    return box_new(value, contiguous=aliasing.results_are_contiguous())


def _resolved(shape: Any, old: Shape) -> Shape:
    sizes, total = list(as_ints(shape, "A shape")), math.prod(old)
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known > 0:
        sizes[sizes.index(-1)] = total // known
    if any(size < 0 for size in sizes) or math.prod(sizes) != total:
        raise ShapeError(f"Cannot reshape an array of shape {old} to {shape}.")
    return tuple(sizes)


def _only_splits(old: Shape, new: Shape) -> bool:
    """Whether each new axis lies within one old axis. NumPy then gives a view, whatever the layout."""
    return set(itertools.accumulate(old, operator.mul)) <= {1, *itertools.accumulate(new, operator.mul)}


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Any:
    """The same elements, in row-major order, in another shape. One size may be -1."""
    x = viewable(x)
    shape = _resolved(shape, tuple(x.shape))
    if copy:
        return box_new(unshared(ops.reshape(unbox(x), shape=shape)))
    if type(x) is Handle:
        is_view = copy is False or (len(shape) > 2 and _only_splits(x.shape, shape))
        return aliasing.reshape(x, shape, must_alias=is_view)
    return (placement(x) or NUMPY).xp.reshape(x, shape, copy=copy)


def permute_dims(x: Any, /, axes: Sequence[int]) -> Any:
    """A view with the axes in the given order."""
    x = viewable(x)
    order = as_axes(axes, x.ndim)
    if len(order) != x.ndim:
        raise ShapeError(f"The axes {axes} are not a permutation of an array's {x.ndim} axes.")
    aliasing.note_mixed_layouts()
    return _view(x, aliasing.Permute(order))


def matrix_transpose(x: Any, /) -> Any:
    """A view with the last two axes swapped."""
    x = viewable(x)
    if x.ndim < 2:
        raise ShapeError(f"A matrix has at least two dimensions; the shape is {tuple(x.shape)}.")
    return permute_dims(x, (*range(x.ndim - 2), -1, -2))


def moveaxis(x: Any, source: Any, destination: Any, /) -> Any:
    """A view with the axes `source` at `destination`, and the others in their order."""
    x = viewable(x)
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ArgumentValueError("moveaxis needs as many destinations as sources.")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for target, axis in sorted(zip(destinations, sources)):
        order.insert(target, axis)
    return permute_dims(x, order)


def expand_dims(x: Any, /, axis: Any = 0) -> Any:
    """A view with new axes of size 1 at these positions of the result."""
    x = viewable(x)
    rank = x.ndim + len(as_ints(axis, "An axis"))
    new, sizes = as_axes(axis, rank), iter(x.shape)
    return reshape(x, [1 if position in new else next(sizes) for position in range(rank)])


def squeeze(x: Any, /, axis: Any = None) -> Any:
    """A view without these axes of size 1; by default, without any."""
    x = viewable(x)
    axes = [n for n, size in enumerate(x.shape) if size == 1] if axis is None else as_axes(axis, x.ndim)
    if any(x.shape[position] != 1 for position in axes):
        raise ShapeError(f"Only axes of size 1 can be squeezed; the shape is {tuple(x.shape)}.")
    return reshape(x, [size for position, size in enumerate(x.shape) if position not in axes])


def broadcast_shapes(*shapes: Any) -> Shape:
    """The shape that arrays of these shapes broadcast to."""
    return rules.broadcast_shapes("broadcast_shapes", (), *map(as_shape, shapes))


def broadcast_to(x: Any, /, shape: Any) -> Any:
    """A read-only view that repeats `x` to fill `shape`."""
    x, shape = viewable(x), as_shape(shape)
    if rules.broadcast_shapes("broadcast_to", tuple(x.shape), shape) != shape:
        raise ShapeError(f"Cannot broadcast shape {tuple(x.shape)} to {shape}.")
    aliasing.note_mixed_layouts()
    return _view(x, aliasing.ReadOnly(lambda value: ops.broadcast_to(value, shape=shape), "broadcast_to"))


def broadcast_arrays(*arrays: Any) -> tuple[Any, ...]:
    """Each array broadcast to the shape of them all."""
    given = list(map(viewable, arrays))
    shape = broadcast_shapes(*[x.shape for x in given])
    return tuple(x if tuple(x.shape) == shape else broadcast_to(x, shape) for x in given)


def flip(x: Any, /, *, axis: Any = None) -> Any:
    """A view reversed along these axes; by default, along all."""
    x = viewable(x)
    axes = as_axes(axis, x.ndim)
    return x[(*(slice(None, None, -1 if n in axes else 1) for n in range(x.ndim)), ...)]


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Any, ...]:
    """The slices of `x` along `axis`."""
    x = viewable(x)
    axis = as_axis(axis, x.ndim)
    rest = (slice(None),) * (x.ndim - axis - 1)
    return tuple(x[(*(slice(None),) * axis, position, *rest)] for position in range(x.shape[axis]))


def _parts(arrays: Sequence[Any], name: str) -> list[Value]:
    if len(arrays) == 0:
        raise ArgumentValueError(f"{name} needs at least one array.")
    frame = current_frame()
    return together(promote(*arrays)[0], name, frame.backend if frame else None)


def concat(arrays: Sequence[Any], /, *, axis: int | None = 0) -> Any:
    """The arrays joined along an axis that they have. With `axis=None` they are flattened first."""
    parts = _parts(arrays, "concat")
    if axis is None:
        parts, axis = [ops.reshaped(part, (math.prod(part.shape),)) for part in parts], 0
    axis = as_axis(axis, len(parts[0].shape))
    if len({(len(part.shape), *part.shape[:axis], *part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ShapeError(f"concat: shapes {[tuple(part.shape) for part in parts]} differ off axis {axis}.")
    return _new(ops.concat(*parts, axis=axis))


def stack(arrays: Sequence[Any], /, *, axis: int = 0) -> Any:
    """Arrays of one shape joined along a new axis."""
    parts = _parts(arrays, "stack")
    if len(shapes := {tuple(part.shape) for part in parts}) > 1:
        raise ShapeError(f"stack needs one shape, but got {sorted(shapes)}.")
    return _new(ops.stack(parts, as_axis(axis, len(parts[0].shape) + 1)))


def roll(x: Any, /, shift: Any, *, axis: Any = None) -> Any:
    """The elements moved along by `shift`, wrapping round. With no axis, in the flattened array."""
    value = original = array_value(x)
    if axis is None:
        value, axis = ops.reshaped(value, (math.prod(value.shape),)), 0
    shifts, axes = as_ints(shift, "A shift"), [as_axis(a, len(value.shape)) for a in as_ints(axis, "An axis")]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ArgumentValueError("roll needs one shift, or one for each axis.")
    for n in range(len(axes) if len(shifts) == 1 else len(shifts)):
        value = ops.roll(value, shift=shifts[n % len(shifts)], axis=axes[n % len(axes)])
    return _new(ops.reshaped(value, original.shape))


def tile(x: Any, repetitions: Any, /) -> Any:
    """The whole of `x` repeated so many times along each axis."""
    value, counts = array_value(x), as_shape(repetitions)
    rank = max(len(counts), len(value.shape))
    counts, sizes = ((1,) * (rank - len(given)) + tuple(given) for given in (counts, value.shape))
    paired = ops.reshaped(value, [n for size in sizes for n in (1, size)])
    repeated = ops.spread(paired, tuple(n for pair in zip(counts, sizes) for n in pair), placement(value))
    return _new(unshared(ops.reshaped(repeated, [count * size for count, size in zip(counts, sizes)])))


def _repeated_evenly(value: Value, count: int, axis: int) -> Value:
    before, size, after = value.shape[:axis], value.shape[axis], value.shape[axis + 1 :]
    column = ops.reshaped(value, (*before, size, 1, *after))
    copies = ops.spread(column, (*before, size, count, *after), placement(value))
    return unshared(ops.reshaped(copies, (*before, size * count, *after)))


def repeat(x: Any, repeats: Any, /, *, axis: int | None = None) -> Any:
    """Each element along `axis` repeated: all the same number of times, or each by its own count."""
    value = array_value(x)
    value = flattened(value) if axis is None or not value.shape else value
    axis, backend = as_axis(0 if axis is None else axis, len(value.shape)), placement(value) or NUMPY
    counts, size = indexing.index_array(repeats, backend), value.shape[axis]
    if dtype_of(counts).kind not in "biu":
        raise ArgumentTypeError(f"repeat takes integer counts, not {dtype_of(counts)}.")
    if tuple(counts.shape) not in ((), (1,), (size,)):
        raise ShapeError(f"repeat needs one count or {size}, not an array of shape {tuple(counts.shape)}.")
    counts = flattened(ops.convert(counts, index_dtype(value)))
    most = np.iinfo(dtype_of(counts)).max // max(size, 1)
    refused = ops.logical_or(ops.less(counts, 0), ops.less(most, counts))
    if known_size(ops.reduce_sum(refused, axes=(0,)), "repeat"):
        raise ArgumentValueError(f"repeat takes no count that is negative or, for this axis, above {most}.")
    total = known_size(ops.reduce_sum(counts, axes=(0,)), "repeat")
    if counts.shape == (1,):
        return box_new(_repeated_evenly(value, total, axis))
    ends = ops.running_sum(counts, axis=0)
    sources = search_sorted(ends, ops.arange(total, backend), right=True, dtype=dtype_of(counts))
    # Behind a guard that is about to fail, `total` is stale and the search may pass the end.
    rows = ops.take(ops.move_axis(value, axis, 0), ops.minimum(sources, size - 1))
    return box_new(unshared(ops.move_axis(rows, 0, axis)) if axis else rows)


def meshgrid(*arrays: Any, indexing: Literal["xy", "ij"] = "xy") -> tuple[Any, ...]:
    """Each vector spread over the grid of them all. With "xy" the first two axes are swapped."""
    if indexing not in ("xy", "ij"):
        raise ArgumentValueError(f"The indexing is 'xy' or 'ij', not {indexing!r}.")
    vectors = [flattened(value) for value in together(list(map(array_value, arrays)), "meshgrid")]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shape = tuple(vectors[axis].shape[0] for axis in axes)
    lines = [ops.reshaped(v, (*v.shape, *(1,) * (len(shape) - axis - 1))) for v, axis in zip(vectors, axes)]
    return tuple(box_new(unshared(ops.spread(line, shape, placement(line)))) for line in lines)


def take(x: Any, indices: Any, /, *, axis: int | None = None) -> Any:
    """The slices at `indices` along `axis`. Negative indices count from the end; one out of range raises."""
    value = array_value(x)
    if axis is None:
        value, axis = ops.reshaped(value, (math.prod(value.shape),)), 0
    indices = Handle(integer_indices(indices, value))
    return box(unshared(indexing.read(value, (*(slice(None),) * as_axis(axis, len(value.shape)), indices))))


def take_along_axis(x: Any, indices: Any, /, *, axis: int = -1) -> Any:
    """The elements at `indices` along `axis`. The other axes of the two arrays broadcast."""
    value = array_value(x)
    rank = len(value.shape)
    axis = as_axis(axis, rank)
    indices = Handle(integer_indices(indices, value))
    if indices.ndim != rank:
        raise ShapeError(f"take_along_axis needs indices with {rank} dimensions, not {indices.ndim}.")
    grids = [
        indices
        if n == axis
        else Handle(ops.reshaped(ops.arange(size, placement(value)), (size, *(1,) * (rank - n - 1))))
        for n, size in enumerate(value.shape)
    ]
    return _new(indexing.read(value, tuple(grids)))


def integer_indices(indices: Any, target: Value) -> Value:
    """The value of `indices`. A list goes to the backend of the array that it addresses."""
    value = indexing.index_array(indices, placement(target) or NUMPY)
    if dtype_of(value).kind not in "iu":
        raise IndexingError(f"Indices must be integers, not {dtype_of(value)}.")
    return value
