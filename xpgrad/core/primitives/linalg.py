"""Matrix primitives. Operands have at least two axes, and the leading ones broadcast."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import Primitive, Pullback
from xpgrad.core.rules import Rule, Smooth, align_batched, broadcast_shapes, same
from xpgrad.core.values import Params, Spec, Trace, Value, dtype_of, placement, spec_of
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


def is_linalg_error(error: Exception) -> bool:
    return type(error).__name__ == "LinAlgError"  # Each library has its own.


def _unless_singular(function: Callable[..., Value], *operands: Value) -> Value:
    try:
        return function(*operands)
    except ValueError as error:
        if not is_linalg_error(error):
            raise
        raise SingularMatrixError(
            "The matrix is singular, so the system has no single solution. Use pinv or xg.linalg.lstsq."
        ) from error


def _solve(backend: Backend, x: Value, y: Value) -> Value:
    xp, shape = backend.xp, _product_shape(x, y).shape
    if 0 in shape:
        return xp.empty(shape, dtype=x.dtype, device=backend.device)
    if len(shape) > 2:
        x, y = xp.broadcast_to(x, (*shape[:-2], *x.shape[-2:])), xp.broadcast_to(y, shape)
    return _unless_singular(xp.linalg.solve, x, y)


def _side_by_side(stack: Value) -> Value:
    """The columns of a stack of matrices, as one matrix."""
    moved = ops.move_axis(stack, len(stack.shape) - 2, 0)
    return ops.reshaped(moved, (moved.shape[0], math.prod(moved.shape[1:])))


class Solver(Primitive):
    """`inv(x) @ y`. `read` zeroes what is not read of `x`; `transposed` gives its transpose's params."""

    differentiable = True
    linear_in = (1,)

    def __init__(self, name: str, impl: Rule, *, read: Rule = same, transposed: Rule = dict) -> None:
        super().__init__(
            name,
            impl=impl,
            shape=lambda x, y, **params: _product_shape(x, y),
            batch=lambda args, batched, size, **params: self(*align_batched(args, batched), **params),
        )
        self.read = read
        self.transposed = transposed

    def __call__(self, *args: Value, **params: Any) -> Value:
        x, y = args
        if len(y.shape) == 2 or math.prod(x.shape[:-2]) != 1:
            return super().__call__(x, y, **params)
        # One matrix is factorised once, however many right-hand sides share it.
        found = super().__call__(ops.reshaped(x, x.shape[-2:]), _side_by_side(y), **params)
        stack = _product_shape(x, y).shape[:-2]
        return ops.move_axis(ops.reshaped(found, (y.shape[-2], *stack, y.shape[-1])), 0, len(stack))

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        out = self(*args, **params)
        of_x, of_y = map(masks.dense, tangents)
        with np.errstate(all="ignore"):
            moved = None if of_x is None else ops.negative(matmul(self.read(of_x, **params), out))
            return out, self(args[0], masks.plus(moved, of_y), **params)

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        x, shape, out = args[0], tuple(args[1].shape), self(*args, **params)

        def pullback(t: Any) -> list[Any]:
            back, of_x = self(transposed(x), masks.dense(t), **self.transposed(**params)), None
            if needs[0]:
                of_x = ops.sum_to(matmul(ops.negative(back), transposed(out)), tuple(x.shape))
                of_x = self.read(of_x, **params)
            return [of_x, ops.sum_to(back, shape) if needs[1] else None]

        return out, pullback


solve = Solver("solve", _solve)


def diagonal_mask(rows: int, columns: int, offset: int, backend: Backend | None) -> Value:
    row = ops.reshaped(ops.add(ops.arange(rows, backend), offset), (rows, 1))
    return ops.equal(row, ops.arange(columns, backend))


inverse: Smooth = Smooth(
    "inverse",
    impl=lambda backend, x: _unless_singular(backend.xp.linalg.inv, x),
    shape=spec_of,
    batch=lambda args, batched, size: inverse(*args),
    push=[lambda t, out: ops.negative(matmul(matmul(out, t), out))],
    pull=[lambda t, out: ops.negative(matmul(matmul(transposed(out), t), transposed(out)))],
)


def _log_slope(x: Value, sign: Value) -> Value:
    """`inv(x).T`, and NaN for a singular matrix, which must not spoil the rest of its stack."""
    dtype, size = dtype_of(x), x.shape[-1]
    is_singular = ops.reshaped(ops.equal(sign, 0), (*sign.shape, 1, 1))
    regular = ops.where(is_singular, ops.convert(diagonal_mask(size, size, 0, placement(x)), dtype), x)
    return ops.where(is_singular, dtype.type(math.nan), transposed(inverse(regular)))


def _push_slogdet(t: Value, x: Value, out: Sequence[Value]) -> list[Any]:
    rank = len(x.shape)
    trace = ops.reduce_sum(ops.multiply(t, _log_slope(x, out[0])), axes=(rank - 2, rank - 1))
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
    return ops.multiply(ops.reshaped(weight, (*weight.shape, 1, 1)), _log_slope(x, out[0]))


class _Slogdet(Smooth):
    """A matrix whose results were discarded contributes exactly 0, even if it is singular."""

    passes_masks = True

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        out, pull = super().vjp(trace, args, needs, params)

        def pullback(t: Sequence[Any]) -> list[Any]:
            of_log, of_sign = t[1], t[0] if dtype_of(out[0]).kind == "c" else None
            live = ops.logical_or(masks.live_mask(of_sign, out[0]), masks.live_mask(of_log, out[1]))
            return [masks.Masked(pull(t)[0], ops.reshaped(live, (*live.shape, 1, 1)))]

        return out, pullback


slogdet: Smooth = _Slogdet(
    "slogdet",
    multiple=True,
    impl=lambda backend, x: list(backend.xp.linalg.slogdet(x)),
    shape=lambda x: [Spec(x.shape[:-2], dtype_of(x)), Spec(x.shape[:-2], ops.real_dtype(dtype_of(x)))],
    batch=lambda args, batched, size: (slogdet(*args), [True, True]),
    push=[_push_slogdet],
    pull=[_pull_slogdet],
)
