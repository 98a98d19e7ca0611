"""Views: reshaping, transposing, flipping, broadcasting and splitting."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from xpgrad.core import aliasing, xp
from xpgrad.core import primitives as ops
from xpgrad.core.handle import Handle
from xpgrad.core.numpy_rules.arguments import along, array, counting, flat, integer, one_of, static
from xpgrad.core.numpy_rules.creation import known_layout, order_code
from xpgrad.core.numpy_rules.reductions import axes_of
from xpgrad.core.numpy_rules.table import NoRule, Rule, register, rule
from xpgrad.core.operands import as_axes, as_axis, as_ints, as_shape, box_new, unbox
from xpgrad.core.values import Value
from xpgrad.errors import ArgumentValueError, AxisError, ShapeError


@rule("transpose")
def transpose(a: Any, axes: Any = None) -> Any:
    a = array(a)
    return xp.permute_dims(a, range(a.ndim)[::-1] if axes is None else as_ints(static(axes), "axes"))


def _in_reading_order(a: Any, order: str) -> Any:
    """A view of `a` whose C order is `order`."""
    if order == "C" or sum(size > 1 for size in a.shape) < 2:
        return a
    if order == "F":
        return transpose(a)
    layout = known_layout(a, f"Order {order!r}")
    if order == "A":
        return transpose(a) if layout.flags.f_contiguous else a
    return transpose(a, sorted(range(a.ndim), key=lambda axis: -abs(layout.strides[axis])))


@rule("reshape")
def reshape(a: Any, /, shape: Any = None, order: Any = "C", *, newshape: Any = None, copy: Any = None) -> Any:
    a, shape = array(a), newshape if shape is None else shape
    order = one_of(order_code(order, "C"), "order", "C", "F", "A")
    if order == "A":
        order = "C" if _in_reading_order(a, order) is a else "F"
    if order == "C":
        return xp.reshape(a, shape, copy=copy)
    return transpose(xp.reshape(transpose(a), as_ints(shape, "A shape")[::-1], copy=copy))


@rule("ravel")
def ravel(a: Any, order: Any = "C") -> Any:
    """Unlike `reshape`, it copies whatever is not contiguous."""
    a = _in_reading_order(array(a), order_code(order, "C"))
    return box_new(unbox(flat(a))) if aliasing.is_scalar(a) else aliasing.ravel(a)


def flatten(a: Any, order: Any = "C") -> Any:
    return box_new(unbox(flat(_in_reading_order(array(a), order_code(order, "C")))))


register("expand_dims", lambda a, axis: xp.expand_dims(array(a), axis=axis))
register("moveaxis", lambda a, source, destination: xp.moveaxis(array(a), source, destination))
register("matrix_transpose linalg.matrix_transpose", lambda x: xp.matrix_transpose(array(x)))
register("broadcast_to", lambda array, shape, subok=False: _broadcast(array, shape))
register("broadcast_arrays", lambda *args, subok=False: tuple(xp.broadcast_arrays(*map(array, args))))
register("unstack", lambda x, *, axis=0: xp.unstack(array(x), axis=axis))


@rule("squeeze")
def squeeze(a: Any, axis: Any = None) -> Any:
    a = array(a)
    ones = tuple(n for n, size in enumerate(a.shape) if size == 1)
    return xp.squeeze(a, ones if axis is None else axes_of(a, axis))


def _broadcast(a: Any, shape: Any) -> Any:
    return xp.broadcast_to(array(a), as_shape(shape))


@rule("swapaxes")
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    a = array(a)
    order, first, second = list(range(a.ndim)), as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    order[first], order[second] = second, first
    return xp.permute_dims(a, order)


@rule("rollaxis")
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    a = array(a)
    axis = as_axis(axis, a.ndim)
    if not -a.ndim <= start <= a.ndim:
        raise AxisError(f"start={start} is out of range for an array with {a.ndim} dimensions.")
    start += a.ndim * (start < 0)
    return xp.moveaxis(a, axis, start - (axis < start))


@rule("flip")
def flip(m: Any, axis: Any = None) -> Any:
    return xp.flip(array(m), axis=axis)


register("flipud", lambda m: flip(m, 0))
register("fliplr", lambda m: flip(m, 1))


@rule("rot90")
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    m = array(m)
    if len(axes) != 2:
        raise ArgumentValueError(f"rot90 turns in the plane of two axes, not {axes}.")
    (first, second), turns = as_axes(axes, m.ndim), integer(k, "k") % 4
    flipped = flip(m, [(), (second,), (first, second), (first,)][turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


def _at_least(*keys: Any) -> Rule:
    """`keys[n]` is the index that gives an array with `n` dimensions enough."""

    def function(*arys: Any) -> Any:
        results = tuple(x[keys[x.ndim]] if x.ndim < len(keys) else x for x in map(array, arys))
        return results[0] if len(results) == 1 else results

    return function


atleast_1d = rule("atleast_1d")(_at_least(None))
atleast_2d = rule("atleast_2d")(_at_least((None, None), None))
atleast_3d = rule("atleast_3d")(_at_least((None, None, None), (None, ..., None), (..., None)))


@rule("array_split")
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary, cuts = array(ary), static(indices_or_sections)
    axis = as_axis(axis, ary.ndim)
    if np.ndim(cuts) == 0:
        if int(cuts) <= 0:
            raise ArgumentValueError("The number of sections must be positive.")
        each, longer = divmod(ary.shape[axis], int(cuts))
        cuts = [n * each + min(n, longer) for n in range(1, int(cuts))]
    return [along(ary, axis, slice(*ends)) for ends in itertools.pairwise([0, *cuts, None])]


@rule("split")
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    ary, cuts = array(ary), static(indices_or_sections)
    size = ary.shape[as_axis(axis, ary.ndim)]
    if np.ndim(cuts) == 0 and cuts > 0 and size % cuts:
        raise ShapeError(f"An axis of size {size} does not split into {cuts} equal parts. Use array_split.")
    return array_split(ary, cuts, axis)


def _split_along(axis: int, least: int) -> Rule:
    def function(ary: Any, indices_or_sections: Any) -> Any:
        ary = array(ary)
        if ary.ndim < least:
            raise ShapeError(f"This split needs at least {least} dimensions; the shape is {ary.shape}.")
        return split(ary, indices_or_sections, min(axis, ary.ndim - 1))

    return function


register("vsplit", _split_along(0, 2))
register("hsplit", _split_along(1, 1))
register("dsplit", _split_along(2, 3))


def _windows(value: Value, axes: list[int], widths: tuple[int, ...]) -> Value:
    x = Handle(value)
    for axis, width in zip(axes, widths):
        if not 0 <= width <= x.shape[axis]:
            raise ShapeError(f"A window of {width} does not fit an axis of size {x.shape[axis]}.")
        places = counting(x.shape[axis] - width + 1, x)[:, None] + counting(width, x)
        x = Handle(ops.move_axis(unbox(xp.take(x, places, axis=axis)), axis + 1, x.ndim))
    return unbox(x)


@rule("lib.stride_tricks.sliding_window_view")
def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Any:
    if writeable:
        raise NoRule("writeable=True")
    x, widths = array(x), as_ints(window_shape, "window_shape")
    axes = [as_axis(n, x.ndim) for n in (range(x.ndim) if axis is None else as_ints(axis, "An axis"))]
    if len(axes) != len(widths):
        raise ArgumentValueError(f"window_shape needs one size for each of {len(axes)} axes, not {widths}.")
    read = functools.partial(_windows, axes=axes, widths=widths)
    return aliasing.view(x, aliasing.ReadOnly(read, "sliding_window_view"))


@rule("trim_zeros")
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    x, trim = array(filt), one_of(trim.lower(), "trim", "fb", "bf", "f", "b")
    used = np.nonzero(np.atleast_1d(static(x != 0)))
    for n in as_axes(axis, x.ndim):
        low, high = (used[n].min(), used[n].max() + 1) if used[n].size else (0, 0)
        x = along(x, n, slice(low if "f" in trim else 0, high if "b" in trim or not high else None))
    return x
