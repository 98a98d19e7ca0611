"""Reading and writing elements by condition or by index, and calling a function on parts of an array."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.core.numpy_rules.arguments import (
    array,
    available,
    backend_of,
    boolean,
    converted,
    counting,
    deliver,
    filled,
    flat,
    fresh,
    moved,
    on_axis,
    one_of,
    operand,
    overwrite,
    permuted,
    shaped,
    spread,
    with_axis,
)
from xpgrad.core.numpy_rules.creation import laid_out
from xpgrad.core.numpy_rules.joining import resize
from xpgrad.core.numpy_rules.table import register, rule
from xpgrad.core.operands import as_axis, as_ints, as_shape
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, IndexingError, ShapeError


@rule("nonzero")
def nonzero(a: Any) -> Any:
    return tuple(xp.nonzero(array(a)))


register("flatnonzero", lambda a: nonzero(flat(a))[0])


@rule("argwhere")
def argwhere(a: Any) -> Any:
    a = array(a)
    return xp.stack(nonzero(a), axis=1) if a.ndim else fresh(argwhere(flat(a))[:, :0])


@rule("where")
def where(condition: Any, *choices: Any) -> Any:
    if not choices:
        return nonzero(condition)
    if len(choices) != 2:
        raise ArgumentValueError("where takes both x and y, or neither.")
    return xp.where(array(condition), *map(operand, choices))


@rule("select")
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions, choices = list(map(array, condlist)), list(map(operand, choicelist))
    if len(conditions) != len(choices) or not choices:
        raise ArgumentValueError("select needs one choice for each condition, and at least one.")
    if any(condition.dtype != bool for condition in conditions):
        raise ArgumentTypeError("The conditions of select must be boolean.")
    dtype = available(xp.result_type(*choices, operand(default)), backend_of(conditions[0]))
    result = converted(array(default), dtype)
    for condition, choice in zip(reversed(conditions), reversed(choices)):
        result = xp.where(condition, choice, result)
    return result


@rule("piecewise")
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """Each function sees every element, so that shapes are fixed. What is not chosen is discarded."""
    x, conditions = array(x), boolean(condlist)
    if not conditions.ndim or (conditions.ndim == 1 and x.ndim):
        conditions = conditions[None]
    pieces = list(conditions)
    if len(funclist) == len(pieces) + 1:
        pieces.append(~xp.any(conditions, axis=0))
    if len(funclist) != len(pieces):
        raise ArgumentValueError("piecewise needs one function for each condition, and at most one more.")
    result = xp.zeros_like(x)
    for condition, piece in zip(pieces, funclist):
        if callable(piece):
            with np.errstate(all="ignore"):
                piece = piece(flat(x), *args, **kw)
            piece = shaped(array(piece), x.shape) if np.size(piece) == x.size else piece
        result = xp.where(condition, converted(array(piece), x.dtype), result)
    return result


def _indices(indices: Any, size: int, mode: str) -> Any:
    """Integers, which `mode` has brought into range unless it is "raise"."""
    given = array(indices)
    if given.dtype.kind not in "biu" and given.size:
        raise IndexingError(f"Indices must be integers, not {given.dtype}.")
    given = converted(given, backend_of(given).default_dtype("i"))
    if one_of(mode, "mode", "raise", "wrap", "clip") == "raise" or not size:
        return given
    return given % size if mode == "wrap" else xp.clip(given, 0, size - 1)


def _in_range(indices: Any, size: int) -> Any:
    """`indices`, through a gather that raises for one that is negative or not below `size`."""
    return counting(size, indices)[xp.where(indices < 0, size, indices)]


@rule("take")
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Any:
    a, axis = with_axis(a, axis)
    return deliver(fresh(xp.take(a, _indices(indices, a.shape[axis], mode), axis=axis)), out)


@rule("take_along_axis")
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = with_axis(arr, axis)
    return xp.take_along_axis(arr, array(indices), axis=axis)


@rule("choose")
def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    options = list(map(operand, choices))
    dtype, index = xp.result_type(*options), _indices(a, len(options), mode)
    options = [converted(array(x), available(dtype, backend_of(index))) for x in options]
    shape = xp.broadcast_shapes(index.shape, *[x.shape for x in options])
    index = spread(_in_range(index, len(options)), (1, *shape))
    return deliver(
        fresh(xp.take_along_axis(xp.stack([spread(x, shape) for x in options]), index, axis=0)[0]), out
    )


@rule("compress")
def compress(condition: Any, a: Any, axis: Any = None, out: Any = None) -> Any:
    condition = array(condition)
    if condition.ndim != 1:
        raise ShapeError(f"The condition of compress is a vector; its shape is {condition.shape}.")
    return take(a, nonzero(condition)[0], axis, out)


register("extract", lambda condition, arr: compress(flat(condition), arr))


@rule("copyto")
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = array(dst)
    if isinstance(src, (int, float, complex)) and xp.result_type(target, src) == target.dtype:
        src = xp.where(True, src, filled((), 0, target))
    new = converted(array(src), target.dtype, casting)
    while new.ndim > target.ndim and len(new) == 1:
        new = new[0]
    new = spread(new, target.shape)
    overwrite(dst, new if where is True else xp.where(spread(boolean(where), new.shape), new, target))


@rule("put")
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    elements, values = flat(a), flat(v)
    if values.size:
        places = flat(_indices(ind, elements.size, mode))
        elements[places] = resize(converted(values, elements.dtype), places.size)
        overwrite(a, shaped(elements, a.shape))


@rule("put_along_axis")
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    (x, axis), indices = with_axis(arr, axis), array(indices)
    if indices.ndim != x.ndim:
        raise ShapeError(f"put_along_axis needs indices with {x.ndim} dimensions, not {indices.ndim}.")
    x = fresh(x)
    key = [indices if n == axis else on_axis(counting(size, x), n, x.ndim) for n, size in enumerate(x.shape)]
    x[tuple(key)] = converted(array(values), x.dtype)
    overwrite(arr, shaped(x, arr.shape))


def _put_where(a: Any, mask: Any, values: Any, positions: Callable[[Any], Any]) -> None:
    elements, mask, values = flat(a), flat(boolean(mask)), flat(values)
    if mask.size != elements.size:
        raise ShapeError(f"The mask has {mask.size} elements and the array has {elements.size}.")
    if values.size:
        new = converted(values, elements.dtype)[positions(mask) % values.size]
        overwrite(a, shaped(xp.where(mask, new, elements), a.shape))


register("putmask", lambda a, mask, values: _put_where(a, mask, values, lambda m: counting(m.size, m)))
register("place", lambda arr, mask, vals: _put_where(arr, mask, vals, lambda m: xp.cumulative_sum(m) - 1))


@rule("unravel_index")
def unravel_index(indices: Any, shape: Any, order: str = "C") -> Any:
    sizes, direction = as_shape(shape), -1 if one_of(order, "order", "C", "F") == "C" else 1
    rest, found = _indices(indices, 0, "raise"), []
    if not sizes:
        raise ShapeError("unravel_index needs a shape with at least one dimension.")
    *inner, outer = sizes[::direction]
    for size in inner:
        found.append(rest % max(size, 1))
        rest = rest // max(size, 1)
    return tuple([*found, _in_range(rest, outer if math.prod(sizes) else 0)][::direction])


@rule("ravel_multi_index")
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Any:
    sizes, total = as_shape(dims), 0
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(multi_index) == len(sizes) == len(modes):
        raise ShapeError(f"ravel_multi_index needs one index for each of {len(sizes)} dimensions.")
    steps = list(zip(multi_index, sizes, modes))
    for index, size, how in steps if one_of(order, "order", "C", "F") == "C" else reversed(steps):
        total = total * size + _in_range(_indices(index, size, how), size)
    return total


@rule("apply_along_axis")
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    arr = array(arr)
    axis, rows = as_axis(axis, arr.ndim), moved(arr, axis, -1)
    results = [fresh(array(func1d(rows[place], *args, **kwargs))) for place in np.ndindex(rows.shape[:-1])]
    if not results:
        raise ShapeError(f"apply_along_axis has no slice to work on; the shape is {arr.shape}.")
    stacked = converted(xp.stack(results), results[0].dtype)
    whole, others = shaped(stacked, (*rows.shape[:-1], *results[0].shape)), arr.ndim - 1
    return laid_out(permuted(whole, [*range(axis), *range(others, whole.ndim), *range(axis, others)]), "K")


@rule("apply_over_axes")
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    a = array(a)
    for axis in as_ints(axes, "axes"):
        result = array(func(a, axis := as_axis(axis, a.ndim)))
        if result.ndim not in (a.ndim, a.ndim - 1):
            raise ShapeError("The function must keep its argument's dimensions, or drop one.")
        a = result if result.ndim == a.ndim else xp.expand_dims(result, axis=axis)
    return a
