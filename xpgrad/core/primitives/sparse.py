"""Products with a sparse matrix, which is its values and their checked rows and columns."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.frames import current_frame
from xpgrad.core.primitive import Primitive, Pullback
from xpgrad.core.primitives.segments import totals
from xpgrad.core.rules import with_batch_axis
from xpgrad.core.values import BOOL, Params, Shape, Spec, Trace, Value, dtype_of, placement


def times(x: Value, y: Value) -> Value:
    return ops.logical_and(x, y) if dtype_of(x) == BOOL else ops.multiply(x, y)


def product(values: Value, rows: Value, cols: Value, dense: Value, height: int) -> Value:
    """The matrix, of `height` rows, times the first axis of `dense`."""
    rest, frame = tuple(dense.shape[1:]), current_frame()
    # Op by op, many columns would cost an array of entries by columns. Compiled code fuses that away.
    is_eager = frame is None or frame.stage is None
    is_for_scipy = placement(dense) is NUMPY and dtype_of(dense).char in "fdFD"
    if is_eager and is_for_scipy and math.prod(rest) > 1 and NUMPY.scipy("sparse"):
        columns = ops.reshaped(dense, (dense.shape[0], math.prod(rest)))
        return ops.reshaped(sparse_product(columns, values, rows, cols, height=height), (height, *rest))
    column = ops.reshaped(values, (*values.shape, *(1,) * len(rest)))
    return totals(times(column, ops.take(dense, cols)), rows, height)


def sampled_product(left: Value, rows: Value, right: Value, cols: Value) -> Value:
    """`left @ right.T`, at the entries alone."""
    terms = ops.multiply(ops.take(left, rows), ops.take(right, cols))
    return ops.reshaped(ops.sum_to(terms, (*rows.shape, 1)), rows.shape)


def block_diagonal(args: Sequence[Value], batched: Sequence[bool], count: int, shape: Shape) -> list[Value]:
    """A batch of matrices as the entries of one."""
    values, *indices = with_batch_axis(args, batched, count)
    blocks = ops.reshaped(ops.arange(count, placement(values)), (count, 1))
    shifted = [ops.add(own, ops.multiply(blocks, size)) for own, size in zip(indices, shape)]
    return [ops.reshaped(part, (count * values.shape[1],)) for part in (values, *shifted)]


def batch_map(
    apply: Callable[..., Value], args: Sequence[Value], batched: Sequence[bool], count: int, height: int
) -> Value:
    """`apply(dense, values, rows, cols, height)` once, on wider operands or with a larger matrix."""
    size, width = args[0].shape[-2:]
    dense = ops.spread(args[0], (count, size, width), placement(args[0]))
    if not any(batched[1:]):
        side_by_side = ops.reshaped(ops.move_axis(dense, 0, 1), (size, count * width))
        return ops.move_axis(
            ops.reshaped(apply(side_by_side, *args[1:], height), (height, count, width)), 1, 0
        )
    entries = block_diagonal(args[1:], batched[1:], count, (height, size))
    result = apply(ops.reshaped(dense, (count * size, width)), *entries, count * height)
    return ops.reshaped(result, (count, height, width))


def _by_scipy(
    backend: Backend, dense: Value, values: Value, rows: Value, cols: Value, *, height: int
) -> Value:
    return backend.scipy("sparse").coo_array((values, (rows, cols)), shape=(height, dense.shape[0])) @ dense


def _batch_product(args: Sequence[Value], batched: Sequence[bool], count: int, *, height: int) -> Value:
    def apply(dense: Value, values: Value, rows: Value, cols: Value, height: int) -> Value:
        return product(values, rows, cols, dense, height)

    return batch_map(apply, args, batched, count, height)


class _Product(Primitive):
    differentiable = True
    linear_in = (0, 1)

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        (dense, values, *indices), (of_dense, of_values, *_) = args, tangents
        with np.errstate(all="ignore"):
            terms = [
                None if of_dense is None else self(masks.dense(of_dense), values, *indices, **params),
                None if of_values is None else self(dense, masks.dense(of_values), *indices, **params),
            ]
            return self(*args, **params), masks.plus(*terms)

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        (_, values, rows, cols), size = args, args[0].shape[0]
        dense = args[0] if needs[1] else None

        def pullback(t: Any) -> list[Any]:
            t = masks.dense(t)
            of_dense = product(values, cols, rows, t, size) if needs[0] else None
            return [of_dense, sampled_product(t, rows, dense, cols) if needs[1] else None, None, None]

        return self(*args, **params), pullback


# Takes (dense, values, rows, cols) on NumPy, where `dense` is a matrix of the values' dtype.
sparse_product = _Product(
    "sparse_product",
    impl=_by_scipy,
    shape=lambda dense, *_, height: Spec((height, dense.shape[1]), dtype_of(dense)),
    batch=_batch_product,
)
