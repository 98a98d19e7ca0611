"""Triangular, Cholesky and least-squares solutions."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.operands import box, promote
from xpgrad.core.primitives.magnitudes import squared_size
from xpgrad.core.primitives.matrices import triangular
from xpgrad.core.primitives.matrices.algebra import (
    column_sums,
    dagger,
    dot,
    epsilon,
    from_row,
    on_diagonal,
    unless,
)
from xpgrad.core.primitives.matrices.orders import orders_wanted
from xpgrad.core.primitives.matrices.pseudoinverse import truncated
from xpgrad.core.primitives.matrices.svd import singular_values
from xpgrad.core.values import BOOL, dtype_of, placement
from xpgrad.core.xp.linalg import cholesky
from xpgrad.core.xp.linalg.arguments import as_cutoff, giver, matrices, right_hand_side, square, widened
from xpgrad.core.xp.linalg.systems import count_kept
from xpgrad.errors import ArgumentTypeError, ArgumentValueError


class LstsqResult(NamedTuple):
    x: Any
    residuals: Any
    rank: Any
    s: Any


def solve_triangular(
    a: Any,
    b: Any,
    *,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:
    """The solution of `a @ x = b`, from the upper or `lower` triangle of `a`.

    `trans` is 0 or "N"; 1 or "T" to solve with the transpose; 2 or "C" with the conjugate transpose.
    `overwrite_b` and `check_finite` are SciPy's, and change nothing.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ArgumentValueError(f"trans is 0, 1, 2, 'N', 'T' or 'C', not {trans!r}.")
    matrix, right = promote(a, b, inexact=True)[0]
    columns, give = right_hand_side("solve_triangular", square("solve_triangular", matrix), right)
    matrix = widened(unless(on_diagonal(matrix), matrix, 1) if unit_diagonal else matrix)
    if trans not in (0, "N"):
        matrix, lower = ops.transposed(matrix) if trans in (1, "T") else dagger(matrix), not lower
    return give(triangular.solve_triangular(matrix, columns, lower=bool(lower)))


def cho_factor(
    a: Any, *, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Any, bool]:
    """`(c, lower)` for `cho_solve`: the Cholesky factor, from the upper or `lower` triangle of `a`.

    `overwrite_a` and `check_finite` are SciPy's, and change nothing.
    """
    return cholesky(a, upper=not lower), bool(lower)


def cho_solve(
    c_and_lower: tuple[Any, bool], b: Any, *, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    """The solution of `a @ x = b`, from the Cholesky factor of `a` and whether it is the lower one.

    `overwrite_b` and `check_finite` are SciPy's, and change nothing.
    """
    if not isinstance(c_and_lower, (tuple, list)) or len(c_and_lower) != 2 or np.ndim(c_and_lower[1]):
        raise ArgumentTypeError("cho_solve takes a pair first, as in cho_solve((cholesky(a), True), b).")
    factor, right = promote(c_and_lower[0], b, inexact=True)[0]
    columns, give = right_hand_side("cho_solve", square("cho_solve", factor), right)
    lower = widened(factor if c_and_lower[1] else dagger(factor))
    half = triangular.solve_triangular(lower, columns, lower=True)
    return give(triangular.solve_triangular(dagger(lower), half, lower=False))


def lstsq(a: Any, b: Any, *, rcond: Any = None) -> LstsqResult:
    """The shortest `x` that minimises `|a @ x - b|`, the squared residuals, the rank and the singular values.

    Singular values up to `rcond` times the largest count as zero, and derivatives hold the rank constant.
    The residuals are empty unless `a` is tall. Unlike NumPy's they are not emptied by a low rank, so that
    no shape depends on a value.
    """
    (matrix, right), dtype = promote(a, b, inexact=True)
    columns, give = right_hand_side("lstsq", matrices("lstsq", matrix), right)
    matrix, real = widened(matrix), ops.real_dtype(dtype_of(columns))
    (*stack, height, width), backend = matrix.shape, placement(matrix)
    cutoff = as_cutoff(epsilon(matrix) if isinstance(rcond, (int, float)) and rcond < 0 else rcond, matrix)
    if 0 in matrix.shape:
        solution, values = (
            dot(dagger(matrix), columns),
            ops.zeros((*stack, min(height, width)), real, backend),
        )
        kept = ops.convert(values, BOOL)
    else:
        factors = truncated(matrix, cutoff)
        solution, kept = dot(factors.v, factors.divide(dot(dagger(factors.u), columns))), factors.kept
        # Beyond first order, values that share a group need a factorisation that tells them apart.
        values = factors.values if orders_wanted(matrix) < 2 else singular_values(matrix)
    if height > width:
        residuals = from_row(column_sums(squared_size(ops.subtract(dot(matrix, solution), columns))))
    else:
        residuals = ops.zeros((*solution.shape[:-2], 0), real, backend)
    rank = ops.convert(count_kept(kept), np.dtype("int32"))
    return LstsqResult(give(solution), giver(dtype)(residuals), box(rank), giver(dtype)(values))
