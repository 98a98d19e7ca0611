"""New arrays from the parts of others: joining, repeating, inserting and deleting."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.core.numpy_rules.arguments import (
    array,
    constant,
    converted,
    deliver,
    filled,
    flat,
    fresh,
    moved,
    shaped,
    spread,
    static,
    with_axis,
)
from xpgrad.core.numpy_rules.shapes import atleast_1d, atleast_2d, atleast_3d
from xpgrad.core.numpy_rules.table import Rule, register, rule
from xpgrad.core.operands import as_shape
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, IndexingError, ShapeError


def _parts(arrays: Any, dtype: Any, casting: Any) -> list[Any]:
    if not hasattr(arrays, "__getitem__"):
        raise ArgumentTypeError("The arrays to join must be in a sequence, such as a list or a tuple.")
    parts = [converted(array(x), dtype, casting) for x in arrays]
    if casting in ("no", "equiv"):
        parts = [converted(x, xp.result_type(*parts), casting) for x in parts]
    return parts


def _joining(join: Rule) -> Rule:
    def function(
        arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
    ) -> Any:
        return deliver(join(_parts(arrays, dtype, casting), axis=axis), out, casting)

    return function


concatenate = rule("concatenate")(_joining(xp.concat))
register("stack", _joining(xp.stack))


@rule("hstack")
def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    parts = list(map(atleast_1d, _parts(tup, dtype, casting)))
    return xp.concat(parts, axis=int(bool(parts) and parts[0].ndim > 1))


@rule("vstack row_stack")
def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    return xp.concat(list(map(atleast_2d, _parts(tup, dtype, casting))))


register("dstack", lambda tup: concatenate(list(map(atleast_3d, tup)), 2))


@rule("column_stack")
def column_stack(tup: Any) -> Any:
    return concatenate([x if x.ndim > 1 else shaped(x, (x.size, 1)) for x in map(array, tup)], 1)


@rule("append")
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate([arr, values], axis)


def _blocks(nested: Any) -> tuple[Any, int, int]:
    """The lists with handles in them, how deep they go, and the most dimensions among the handles."""
    if isinstance(nested, tuple):
        raise ArgumentTypeError("block arranges lists, not tuples.")
    if not isinstance(nested, list):
        nested = array(nested)
        return nested, 0, nested.ndim
    if not nested:
        raise ArgumentValueError("A list of blocks cannot be empty.")
    parts, depths, ranks = zip(*map(_blocks, nested))
    if len(set(depths)) > 1:
        raise ArgumentValueError("Every block must be inside the same number of lists.")
    return parts, depths[0] + 1, max(ranks)


@rule("block")
def block(arrays: Any) -> Any:
    nested, depth, rank = _blocks(arrays)

    def joined(part: Any, level: int) -> Any:
        if not level:
            return shaped(part, (1,) * (max(depth, rank) - part.ndim) + part.shape)
        return xp.concat([joined(inner, level - 1) for inner in part], axis=-level)

    return joined(nested, depth)


register("tile", lambda A, reps: xp.tile(array(A), as_shape(static(reps))))
register("roll", lambda a, shift, axis=None: _roll(array(a), shift, axis))


def _roll(a: Any, shift: Any, axis: Any) -> Any:
    if type(shift) is type(a) and not shift.ndim and np.ndim(axis) == 0:
        # By a gather, so that the shift may differ from one example or step to the next.
        x, position = with_axis(a, axis)
        size = x.shape[position]
        places = (constant(np.arange(size), x) - converted(shift, constant(0, x).dtype)) % max(size, 1)
        return shaped(xp.take(x, places, axis=position), a.shape)
    shifts = np.atleast_1d(static(shift)).astype(int).tolist()
    return xp.roll(a, sum(shifts) if axis is None else tuple(shifts), axis=axis)


@rule("repeat")
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    (a, axis), counts = with_axis(a, axis), np.asarray(static(repeats))
    if counts.size == 1 and counts.ndim < 2:
        (count,) = as_shape(int(counts.item()))
        before, after = a.shape[: axis + 1], a.shape[axis + 1 :]
        copies = spread(shaped(a, (*before, 1, *after)), (*before, count, *after))
        return shaped(copies, (*before[:-1], before[-1] * count, *after))
    return _chosen(a, axis, lambda places: np.repeat(places, counts.astype(int)))


def _chosen(a: Any, axis: int, choose: Rule) -> Any:
    """The elements along `axis` that NumPy's `choose` keeps of their positions."""
    try:
        places = choose(np.arange(a.shape[axis]))
    except IndexError as error:
        raise IndexingError(f"{error}.") from None
    except ValueError as error:
        raise ArgumentValueError(f"{error}.") from None
    return fresh(xp.take(a, constant(places, a), axis=axis))


@rule("resize")
def resize(a: Any, new_shape: Any) -> Any:
    a, shape = flat(a), as_shape(static(new_shape))
    if not a.size:
        return filled(shape, 0, a)
    return shaped(xp.tile(a, (-(-math.prod(shape) // a.size),))[: math.prod(shape)], shape)


@rule("delete")
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    return _chosen(*with_axis(arr, axis), lambda places: np.delete(places, static(obj)))


@rule("insert")
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    (arr, axis), obj = with_axis(arr, axis), static(obj)
    size, new = arr.shape[axis], converted(array(values), arr.dtype)
    while new.ndim > arr.ndim and len(new) == 1:
        new = new[0]
    where = np.arange(*obj.indices(size)) if isinstance(obj, slice) else np.asarray(obj)
    where = np.flatnonzero(where) if where.dtype == bool else where
    count = where.size
    if count == 1:
        new = shaped(new, (1,) * (arr.ndim - new.ndim) + new.shape)
        # As in indexing, a scalar position takes its values with that axis first.
        new = new if where.ndim else moved(new, 0, axis)
        count = new.shape[axis]
    if where.ndim > 1:
        raise ShapeError("The positions to insert at must be a number or a vector.")
    new = spread(new, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    positions = where if where.size else where.astype(int)
    return _chosen(
        xp.concat([arr, new], axis=axis),
        axis,
        lambda places: np.insert(places[:size], positions, places[size:]),
    )
