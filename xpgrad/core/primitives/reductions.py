"""Primitives that work along axes. Reduced axes stay, with size 1, and the dtype does not widen."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends import numpy_loops
from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.masks import Masked
from xpgrad.core.primitive import Primitive
from xpgrad.core.rules import Linear, Reduction
from xpgrad.core.values import (
    BOOL,
    Shape,
    Spec,
    Tracer,
    Value,
    dtype_of,
    is_inexact,
    may_have_derivative,
    placement,
)

# Up to this many factors, each slope is one multiplication and cannot overflow on the way.
_SHORT_PRODUCT = 3
# float32 loses about two digits over this many additions in a row, and soon far more.
_SHORT_SUM = 1024


def reduced_shape(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


def _reduced(x: Value, *, axes: Shape) -> Spec:
    return Spec(reduced_shape(x.shape, axes), dtype_of(x))


def _additions_in_a_row(x: Value, axes: Shape) -> int:
    """NumPy sums pairwise only along the axes that are innermost in memory."""
    by_stride = sorted((abs(x.strides[axis]), axis) for axis, size in enumerate(x.shape) if size > 1)
    outer = itertools.dropwhile(axes.__contains__, (axis for _, axis in by_stride))
    return math.prod(x.shape[axis] for axis in outer if axis in axes)


def _sum(backend: Backend, x: Value, *, axes: Shape) -> Value:
    if dtype_of(x).kind == "b":
        return backend.xp.any(x, axis=axes, keepdims=True)
    if dtype_of(x).type is np.float16:  # In float16, a running total of ones stops at 2048.
        xp = backend.xp
        return xp.astype(xp.sum(x, axis=axes, dtype=xp.float32, keepdims=True), x.dtype)
    if backend is not NUMPY:
        return backend.xp.sum(x, axis=axes, dtype=x.dtype, keepdims=True)
    if x.size > _SHORT_SUM and (len(axes) < x.ndim or not x.flags.c_contiguous):
        if x.size >= numpy_loops.LARGE and (totals := numpy_loops.sum_of_rows(x, axes)) is not None:
            return totals
        if x.dtype.type is np.float32 and _additions_in_a_row(x, axes) > _SHORT_SUM:
            return np.add.reduce(x, axes, np.float64, keepdims=True).astype(np.float32)
    return np.add.reduce(x, axes, x.dtype, keepdims=True)


reduce_sum: Linear = Linear(
    "sum",
    impl=_sum,
    shape=_reduced,
    batch=lambda args, batched, size, *, axes: reduce_sum(args[0], axes=ops.after_batch(axes)),
    transpose=lambda operands, *, axes: [lambda t: ops.spread(t, operands[0].shape, placement(t))],
)


def sum_to(x: Value, shape: Shape) -> Value:
    """The transpose of broadcasting from `shape`."""
    if x.shape == shape:
        return x
    padded = (1,) * (len(x.shape) - len(shape)) + shape
    axes = tuple([axis for axis, size in enumerate(x.shape) if size != padded[axis]])
    return ops.reshaped(reduce_sum(x, axes=axes) if axes else x, shape)


def _among_ties(t: Value, x: Value, out: Value, axes: Shape, beaten: Value) -> Masked:
    # A NaN result ties with nothing, and 0 / 0 passes the NaN on. A float16 count would overflow.
    tied = ops.convert(ops.equal(x, out), np.promote_types(dtype_of(x), np.float32))
    shares = ops.convert(ops.divide(tied, reduce_sum(tied, axes=axes)), dtype_of(x))
    return Masked(ops.multiply(t, shares), ops.logical_not(beaten))


reduce_max: Reduction = Reduction(
    "max",
    impl=lambda backend, x, *, axes: backend.xp.max(x, axis=axes, keepdims=True),
    shape=_reduced,
    batch=lambda args, batched, size, *, axes: reduce_max(args[0], axes=ops.after_batch(axes)),
    slope=lambda t, x, out, axes: _among_ties(t, x, out, axes, ops.less(x, out)),
)

reduce_min: Reduction = Reduction(
    "min",
    impl=lambda backend, x, *, axes: backend.xp.min(x, axis=axes, keepdims=True),
    shape=_reduced,
    batch=lambda args, batched, size, *, axes: reduce_min(args[0], axes=ops.after_batch(axes)),
    slope=lambda t, x, out, axes: _among_ties(t, x, out, axes, ops.less(out, x)),
)


def _shifted(x: Value, axis: int, count: int, filler: int) -> Value:
    shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
    start = ops.spread(dtype_of(x).type(filler), shape, placement(x))
    return ops.concat(start, ops.slice_axis(x, axis, range(x.shape[axis] - count)), axis=axis)


def _product_by_doubling(x: Value, axis: int) -> Value:
    """The running product, in such a way that no derivative of any order divides by an element."""
    reach = 1
    while reach < x.shape[axis]:
        x, reach = ops.multiply(x, _shifted(x, axis, reach, 1)), reach * 2
    return x


def _times_power_of_two(x: Value, exponent: Value) -> Value:
    """In three factors, since the power alone may be out of range."""
    dtype, most = dtype_of(x), np.finfo(dtype_of(x)).maxexp - 2
    third = ops.minimum(ops.maximum(ops.trunc(ops.divide(exponent, 3)), -most), most)
    rest = ops.minimum(ops.maximum(ops.subtract(exponent, ops.multiply(third, 2)), -most), most)
    factor, last = (ops.convert(ops.power(2, part), dtype) for part in (third, rest))
    return ops.multiply(ops.multiply(ops.multiply(x, factor), factor), last)


def _balanced(x: Value) -> tuple[Value, Value]:
    """`x` over powers of two such that the product of any stretch of rows is near 1 or is 0.

    Also, for each element, the total exponent that was taken out of the others.
    """
    wide = np.promote_types(ops.real_dtype(dtype_of(x)), np.float32)
    logs = ops.log2(ops.convert(ops.absolute(ops.stop_gradient(x)), wide))
    totals = ops.round_even(running_sum(ops.where(ops.isfinite(logs), logs, wide.type(0)), axis=0))
    exponents = ops.subtract(totals, _shifted(totals, 0, 1, 0))
    of_others = ops.subtract(ops.slice_axis(totals, 0, x.shape[0] - 1), exponents)
    return _times_power_of_two(x, ops.negative(exponents)), of_others


def _product_before(x: Value) -> Value:
    x = _shifted(x, 0, 1, 1)
    # Doubling fuses and has derivatives. In order is quicker for a long run of plain values.
    return _product_by_doubling(x, 0) if isinstance(x, Tracer) else running_product_values(x, axis=0)


def _product_of_others(t: Value, x: Value, out: Value, axes: Shape) -> Value:
    if 0 in x.shape:
        return ops.multiply(t, x)
    order = [*axes, *(axis for axis in range(len(x.shape)) if axis not in axes)]
    moved = ops.permuted(x, order)
    count = math.prod(moved.shape[: len(axes)])
    rows = ops.reshaped(moved, (count, *moved.shape[len(axes) :]))
    if count > _SHORT_PRODUCT:
        rows, exponents = _balanced(rows)
    others = ops.multiply(_product_before(rows), ops.flipped(_product_before(ops.flipped(rows, 0)), 0))
    if count > _SHORT_PRODUCT:
        others = _times_power_of_two(others, exponents)
    return ops.multiply(t, ops.permuted(ops.reshaped(others, moved.shape), ops.inverse_order(order)))


reduce_prod: Reduction = Reduction(
    "prod",
    impl=lambda backend, x, *, axes: backend.xp.prod(x, axis=axes, dtype=x.dtype, keepdims=True),
    shape=_reduced,
    batch=lambda args, batched, size, *, axes: reduce_prod(args[0], axes=ops.after_batch(axes)),
    slope=_product_of_others,
)


def _running_sum(backend: Backend, x: Value, *, axis: int) -> Value:
    xp = backend.xp
    if dtype_of(x) == BOOL:
        counts = xp.astype(x, backend.native_dtype(backend.default_dtype("i")))
        return xp.cumulative_sum(counts, axis=axis) != 0
    if dtype_of(x).type is np.float16:
        return xp.astype(xp.cumulative_sum(x, axis=axis, dtype=xp.float32), x.dtype)
    return xp.cumulative_sum(x, axis=axis, dtype=x.dtype)


running_sum: Linear = Linear(
    "running_sum",
    impl=_running_sum,
    shape=lambda x, *, axis: Spec(x.shape, dtype_of(x)),
    batch=lambda args, batched, size, *, axis: running_sum(args[0], axis=axis + 1),
    transpose=lambda operands, *, axis: [
        lambda t: ops.flipped(running_sum(ops.flipped(t, axis), axis=axis), axis)
    ],
)


running_product_values: Primitive = Primitive(
    "running_product",
    impl=lambda backend, x, *, axis: backend.xp.cumulative_prod(x, axis=axis, dtype=x.dtype),
    shape=lambda x, *, axis: Spec(x.shape, dtype_of(x)),
    batch=lambda args, batched, size, *, axis: running_product_values(args[0], axis=axis + 1),
)


def running_product(x: Value, axis: int) -> Value:
    """The values are multiplied in order: doubling can overflow in a stretch that no result contains."""
    values = running_product_values(x, axis=axis)
    if may_have_derivative(x) and is_inexact(x):
        return ops.differentiated_as(_product_by_doubling(x, axis), values)
    return values


def _positions(name: str, shape: Callable[[Shape, int], Shape], **options: Any) -> Primitive:
    def impl(backend: Backend, x: Value, *, axis: int, dtype: DType) -> Value:
        found = backend.function(name)(x, axis=axis, **options)
        return backend.xp.astype(found, backend.native_dtype(dtype), copy=False)

    primitive: Primitive = Primitive(
        name,
        impl=impl,
        shape=lambda x, *, axis, dtype: Spec(shape(x.shape, axis), dtype),
        batch=lambda args, batched, size, *, axis, dtype: primitive(args[0], axis=axis + 1, dtype=dtype),
    )
    return primitive


argmax = _positions("argmax", lambda shape, axis: reduced_shape(shape, (axis,)), keepdims=True)
argmin = _positions("argmin", lambda shape, axis: reduced_shape(shape, (axis,)), keepdims=True)
argsort = _positions("argsort", lambda shape, axis: shape, stable=True)
