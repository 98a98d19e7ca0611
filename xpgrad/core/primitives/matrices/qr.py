"""The QR factorisation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.primitives.matrices.alerts import warned
from xpgrad.core.primitives.matrices.algebra import (
    as_column,
    as_row,
    beside,
    columns,
    dagger,
    diagonal_of,
    dot,
    epsilon,
    identity,
    imaginary_part,
    is_complex,
    minus_dagger,
    on_diagonal,
    only,
    padded,
    rows,
    under_diagonal,
    upper_triangle,
)
from xpgrad.core.primitives.matrices.factorisation import Factorisation, factorised
from xpgrad.core.primitives.matrices.svd import singular_values
from xpgrad.core.primitives.matrices.triangular import right_divide
from xpgrad.core.values import Spec, Value, dtype_of, placement

_DEPENDENT = (
    "A leading column of the matrix given to qr depends on those before it, so the factors have no "
    "derivative from there on, and second derivatives of earlier columns may be wrong too. Factorise the "
    "independent columns alone, or use pinv, xg.linalg.lstsq or svd."
)


def _shapes(x: Value, *, complete: bool) -> list[Spec]:
    *stack, height, width = x.shape
    inner = height if complete else min(height, width)
    return [Spec((*stack, height, inner), dtype_of(x)), Spec((*stack, inner, width), dtype_of(x))]


def _pivots(r: Value, height: int) -> tuple[Value, Value]:
    """The leading square of `r`, made regular, and the columns in which that changes the derivative."""
    size = r.shape[-2]
    square = columns(r, 0, size)
    sizes = ops.absolute(ops.stop_gradient(square))
    scale = ops.reduce_max(sizes, axes=(len(r.shape) - 2,))
    lost = ops.less_equal(as_row(diagonal_of(sizes)), ops.multiply(scale, 8 * math.sqrt(height) * epsilon(r)))
    regular = ops.where(ops.logical_and(on_diagonal(square), lost), dtype_of(r).type(1), square)
    # The last column of a real square Q follows from the others.
    return regular, columns(lost, 0, size - (height == size and not is_complex(r)))


def _householder_gauge(q: Value) -> Value:
    """The `m` for which the complete factor, a product of reflections, leaves the columns `[m; I]` alone.

    Where a reflection was skipped the extra columns jump, only their span has a derivative, and it is 0.
    """
    size = q.shape[-1]
    top = rows(q, 0, size)
    system = dagger(ops.subtract(identity(top), top))
    smallest = as_column(columns(singular_values(ops.stop_gradient(system)), size - 1))
    regular = ops.less(epsilon(q) ** 0.5, smallest)
    return only(regular, ops.solve(ops.where(regular, system, identity(top)), dagger(rows(q, size))))


def _skew_from_lower(x: Value) -> Value:
    skew = minus_dagger(only(under_diagonal(x), x))
    return ops.where(on_diagonal(x), imaginary_part(x), skew) if is_complex(x) else skew


def _push(t: Value, out: Sequence[Value], x: Value, *, complete: bool) -> list[Value]:
    height, size = x.shape[-2], min(x.shape[-2:])
    q, r = columns(out[0], 0, size), rows(out[1], 0, size)
    pivots, lost = _pivots(r, height)
    moved = right_divide(warned(columns(t, 0, size), lost, _DEPENDENT), pivots, lower=False)
    within = dot(dagger(q), moved)
    turn = _skew_from_lower(within)
    dq = dot(q, turn) if height == size else ops.add(moved, dot(q, ops.subtract(turn, within)))
    dr = upper_triangle(ops.subtract(dot(dagger(q), t), dot(turn, r)))
    if not complete:
        return [dq, dr]
    extra, gauge = columns(out[0], size), _householder_gauge(q)
    across = dot(dagger(extra), moved)
    spin = ops.add(dot(dagger(gauge), turn, gauge), minus_dagger(dot(across, gauge)))
    d_extra = ops.negative(ops.add(dot(q, dagger(across)), dot(extra, spin)))
    zeros = ops.zeros((*dr.shape[:-2], height - size, size), dtype_of(dr), placement(dr))
    return [beside(dq, d_extra), ops.concat(dr, zeros, axis=len(dr.shape) - 2)]


def _adjoint(g: Sequence[Any], out: Sequence[Value], x: Value, *, complete: bool) -> Value:
    height, size = x.shape[-2], min(x.shape[-2:])
    q, r = columns(out[0], 0, size), rows(out[1], 0, size)
    of_q, of_r = masks.filled(g, out)
    gq, gr = columns(of_q, 0, size), upper_triangle(rows(of_r, 0, size))
    within = dot(dagger(q), gq)
    of_turn = ops.subtract(within, dot(gr, dagger(r)))
    outside = None if height == size else ops.subtract(gq, dot(q, within))
    if complete and g[0] is not None:
        extra, of_extra, gauge = columns(out[0], size), columns(of_q, size), _householder_gauge(q)
        of_spin = dot(dagger(extra), of_extra)
        of_turn = ops.subtract(of_turn, dot(gauge, of_spin, dagger(gauge)))
        of_across = ops.add(dot(dagger(of_extra), q), dot(minus_dagger(of_spin), dagger(gauge)))
        outside = ops.subtract(outside, dot(extra, of_across))
    of_within = only(under_diagonal(of_turn), minus_dagger(of_turn))
    if is_complex(x):
        of_within = ops.where(on_diagonal(of_turn), imaginary_part(of_turn), of_within)
    pivots, lost = _pivots(r, height)
    of_moved = masks.plus(outside, dot(q, of_within))
    leading = right_divide(warned(of_moved, lost, _DEPENDENT), dagger(pivots), lower=True)
    return ops.add(dot(q, gr), padded(leading, x.shape[-1]))


# `complete` is for tall matrices alone.
qr = Factorisation(
    "qr",
    impl=lambda backend, x, *, complete: factorised(
        backend, "qr", x, mode="complete" if complete else "reduced"
    ),
    shape=_shapes,
    push=_push,
    adjoint=_adjoint,
)
