"""Solving `apply(x) = b` for a linear map of real vectors that is known only as a function."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.batching import Batching
from xpgrad.core.bodies import on_course
from xpgrad.core.loop import run_while
from xpgrad.core.primitives.matrices.alerts import alert
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.errors import SingularMatrixError

MOST_DENSE = 2048
_COLUMNS_AT_ONCE = 256


def _dense(apply: Callable[[Value], Value], b: Value) -> Value:
    size, backend, blocks = b.shape[0], placement(b), []
    for first in range(0, size, _COLUMNS_AT_ONCE):
        trace = Batching(min(_COLUMNS_AT_ONCE, size - first), backend)
        units = ops.convert(ops.diagonal_mask(trace.size, size, first, backend), dtype_of(b))
        blocks.append(trace.stacked(apply(*trace.wrap([units], [True]))))
        trace.alive = False
    matrix = ops.transposed(ops.concat(*blocks, axis=0))
    return ops.reshaped(ops.solve(matrix, ops.reshaped(b, (size, 1))), (size,))


def _dot(a: Value, b: Value) -> Value:
    return ops.sum_to(ops.multiply(a, b), ())


def _over(a: Value, b: Value) -> Value:
    return ops.where(ops.equal(b, 0), dtype_of(a).type(0), ops.divide(a, b))


def _plus(x: Value, scale: Value, y: Value) -> Value:
    return ops.add(x, ops.multiply(scale, y))


def _iterative(apply: Callable[[Value], Value], b: Value) -> Value:
    """BiCGSTAB (van der Vorst, 1992), on `b` scaled to a largest element of 1."""
    size, dtype = b.shape[0], dtype_of(b)
    scale = ops.reshaped(ops.reduce_max(ops.absolute(b), axes=(0,)), ())
    b, epsilon = _over(b, scale), float(np.finfo(dtype).eps)
    # A fixed shadow residual with no zeros: `b` itself breaks down when it is sparse.
    shadow = ops.add(ops.cos(ops.square(ops.convert(ops.arange(size, placement(b)), dtype))), b)
    goal = ops.multiply(_dot(b, b), (8 * epsilon) ** 2)

    def step(carry: list[Value]) -> list[Value]:
        _, count, x, r, p = carry
        rho, v = _dot(shadow, r), apply(p)
        alpha = _over(rho, _dot(shadow, v))
        s = _plus(r, ops.negative(alpha), v)
        t = apply(s)
        omega = _over(_dot(t, s), _dot(t, t))
        x, r = _plus(_plus(x, alpha, p), omega, s), _plus(s, ops.negative(omega), t)
        beta = ops.multiply(_over(_dot(shadow, r), rho), _over(alpha, omega))
        more = ops.logical_and(ops.less(goal, _dot(r, r)), ops.less(count, 4 * size))
        return [more, ops.add(count, 1), x, r, _plus(r, beta, _plus(p, ops.negative(omega), v))]

    with np.errstate(all="ignore"):
        x = run_while(step, [on_course(ops.less(0, goal)), np.int32(0), ops.zeros_like(b), b, b])[2]
        miss = ops.subtract(apply(x), b)
        close = ops.less_equal(_dot(miss, miss), ops.multiply(_dot(b, b), epsilon))
    message = (
        f"The derivative of a root with more than {MOST_DENSE} unknowns is found by iteration, which did not "
        "converge. The Jacobian may be singular; if it is not, give a tangent_solve that suits it."
    )
    failed = ops.logical_and(ops.logical_not(close), ops.isfinite(scale))
    x = alert(x, failed, message=message, fatal=SingularMatrixError)
    return ops.multiply(x, scale)


def solve_linear(apply: Callable[[Value], Value], b: Value) -> Value:
    return b if not b.shape[0] else (_dense if b.shape[0] <= MOST_DENSE else _iterative)(apply, b)
