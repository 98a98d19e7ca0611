"""Diagonals and triangles."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from xpgrad.core import aliasing, xp
from xpgrad.core import primitives as ops
from xpgrad.core.handle import Handle
from xpgrad.core.numpy_rules import reductions
from xpgrad.core.numpy_rules.arguments import (
    array,
    constant,
    converted,
    filled,
    flat,
    integer,
    overwrite,
    permuted,
    shaped,
    spread,
)
from xpgrad.core.numpy_rules.joining import resize
from xpgrad.core.numpy_rules.table import Rule, register, rule
from xpgrad.core.operands import as_axes, unbox
from xpgrad.core.values import Value
from xpgrad.errors import ShapeError


def _stretch(rows: int, columns: int, offset: int) -> range:
    """Where a diagonal lies in a flattened matrix."""
    count = min(rows + min(offset, 0), columns - max(offset, 0))
    start = offset if offset >= 0 else -offset * columns
    return range(start, start + (count - 1) * (columns + 1) + 1, columns + 1) if count > 0 else range(0)


def _diagonal(value: Value, offset: int, axes: tuple[int, ...]) -> Value:
    x = Handle(value)
    x = permuted(x, [*(n for n in range(x.ndim) if n not in axes), *axes])
    *leading, rows, columns = x.shape
    matrices = unbox(shaped(x, (*leading, rows * columns)))
    return ops.slice_axis(matrices, len(leading), _stretch(rows, columns, offset))


@rule("diagonal")
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    a = array(a)
    if a.ndim < 2:
        raise ShapeError(f"A diagonal needs at least two dimensions; the shape is {a.shape}.")
    read = functools.partial(
        _diagonal, offset=integer(offset, "offset"), axes=as_axes((axis1, axis2), a.ndim)
    )
    return aliasing.view(a, aliasing.ReadOnly(read, "diagonal"))


@rule("trace")
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None) -> Any:
    return reductions.sum(diagonal(a, offset, axis1, axis2), -1, dtype, out)


register("linalg.diagonal", lambda x, *, offset=0: diagonal(x, offset, -2, -1))
register("linalg.trace", lambda x, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))


@rule("diagflat")
def diagflat(v: Any, k: int = 0) -> Any:
    v, k = flat(v), integer(k, "k")
    size = v.size + abs(k)
    elements, places = filled((size * size,), 0, v), _stretch(size, size, k)
    elements[places.start : places.stop : places.step] = v
    return shaped(elements, (size, size))


@rule("diag")
def diag(v: Any, k: int = 0) -> Any:
    v = array(v)
    if v.ndim not in (1, 2):
        raise ShapeError(f"diag takes a vector or a matrix; the shape is {v.shape}.")
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


@rule("fill_diagonal")
def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    x, val = array(a), array(val)
    if x.ndim < 2 or (x.ndim > 2 and len(set(x.shape)) > 1):
        raise ShapeError(f"fill_diagonal takes a matrix, or more axes of one size; the shape is {x.shape}.")
    step = sum(x.shape[1] ** n for n in range(x.ndim))
    places = slice(None, x.shape[1] ** 2 if x.ndim == 2 and not wrap else None, step)
    if val.size:
        elements = flat(x)
        elements[places] = resize(converted(val, x.dtype), len(range(x.size)[places]))
        overwrite(a, shaped(elements, x.shape))


def _triangle(triangle: Rule) -> Rule:
    def function(m: Any, k: int = 0) -> Any:
        m = array(m)
        return triangle(spread(m, m.shape * 2) if m.ndim == 1 else m, k=k)

    return function


register("tril", _triangle(xp.tril))
register("triu", _triangle(xp.triu))


def _from_shape(indices: Rule) -> Rule:
    def function(arr: Any, *args: Any, **options: Any) -> Any:
        arr = array(arr)
        return tuple(constant(x, arr) for x in indices(np.broadcast_to(0, arr.shape), *args, **options))

    return function


for _name in ("diag_indices_from", "tril_indices_from", "triu_indices_from"):
    register(_name, _from_shape(getattr(np, _name)))
