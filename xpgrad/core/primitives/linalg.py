"""Matrix primitives. Operands have at least two axes, and the leading ones broadcast."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.core import primitives as ops
from xpgrad.core.rules import Smooth, align_batched, broadcast_shapes
from xpgrad.core.values import Spec, Value, dtype_of, placement
from xpgrad.errors import SingularMatrixError


def transposed(x: Value) -> Value:
    rank = len(x.shape)
    return ops.permute(x, axes=(*range(rank - 2), rank - 1, rank - 2))


def _product_shape(x: Value, y: Value) -> Spec:
    leading = broadcast_shapes("matmul", x.shape[:-2], y.shape[:-2])
    return Spec((*leading, x.shape[-2], y.shape[-1]), dtype_of(x))


def matrix_product(x: Value, y: Value) -> Value:
    """A stack times one matrix is one product, and so is each of its derivatives."""
    if len(x.shape) > 2 and len(y.shape) == 2:
        rows = ops.reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))
        return ops.reshaped(matmul(rows, y), (*x.shape[:-1], y.shape[-1]))
    return matmul(x, y)


matmul: Smooth = Smooth(
    "matmul",
    impl=lambda backend, x, y: backend.matmul(x, y),
    shape=_product_shape,
    batch=lambda args, batched, size: matrix_product(*align_batched(args, batched)),
    push=[lambda t, y: matmul(t, y), lambda t, x: matmul(x, t)],
    pull=[lambda t, y: matmul(t, transposed(y)), lambda t, x: matmul(transposed(x), t)],
)


def _solve(backend: Backend, x: Value, y: Value) -> Value:
    xp, shape = backend.xp, _product_shape(x, y).shape
    x, y = xp.broadcast_to(x, (*shape[:-2], *x.shape[-2:])), xp.broadcast_to(y, shape)
    try:
        return xp.linalg.solve(x, y)
    except ValueError as error:
        if type(error).__name__ != "LinAlgError":  # Each library has its own.
            raise
        raise SingularMatrixError("The matrix is singular, so the system has no single solution.") from error


solve: Smooth = Smooth(
    "solve",
    impl=_solve,
    shape=_product_shape,
    batch=lambda args, batched, size: solve(*align_batched(args, batched)),
    push=[lambda t, x, out: ops.negative(solve(x, matmul(t, out))), lambda t, x: solve(x, t)],
    pull=[
        lambda t, x, out: ops.negative(matmul(solve(transposed(x), t), transposed(out))),
        lambda t, x: solve(transposed(x), t),
    ],
)


def diagonal_mask(rows: int, columns: int, offset: int, backend: Backend | None) -> Value:
    row = ops.reshaped(ops.add(ops.arange(rows, backend), offset), (rows, 1))
    return ops.equal(row, ops.arange(columns, backend))


def inverse(x: Value) -> Value:
    size = x.shape[-1]
    return solve(x, ops.convert(diagonal_mask(size, size, 0, placement(x)), dtype_of(x)))


def _push_slogdet(t: Value, x: Value, out: Sequence[Value]) -> list[Any]:
    rank = len(x.shape)
    trace = ops.reduce_sum(ops.multiply(t, transposed(inverse(x))), axes=(rank - 2, rank - 1))
    trace = ops.reshaped(trace, x.shape[:-2])
    if dtype_of(x).kind != "c":
        return [None, trace]
    turn = ops.multiply(ops.convert(ops.imag(trace), dtype_of(x)), 1j)
    return [ops.multiply(out[0], turn), ops.real(trace)]


def _pull_slogdet(t: Sequence[Any], x: Value, out: Sequence[Value]) -> Value:
    of_sign, of_log = t
    dtype = dtype_of(x)
    weight = ops.zeros_like(out[0]) if of_log is None else ops.convert(of_log, dtype)
    if of_sign is not None and dtype.kind == "c":
        weight = ops.add(
            weight, ops.multiply(ops.convert(ops.imag(ops.multiply(of_sign, out[0])), dtype), 1j)
        )
    return ops.multiply(ops.reshaped(weight, (*weight.shape, 1, 1)), transposed(inverse(x)))


slogdet: Smooth = Smooth(
    "slogdet",
    multiple=True,
    impl=lambda backend, x: list(backend.xp.linalg.slogdet(x)),
    shape=lambda x: [Spec(x.shape[:-2], dtype_of(x)), Spec(x.shape[:-2], ops.real_dtype(dtype_of(x)))],
    batch=lambda args, batched, size: (slogdet(*args), [True, True]),
    push=[_push_slogdet],
    pull=[_pull_slogdet],
)
