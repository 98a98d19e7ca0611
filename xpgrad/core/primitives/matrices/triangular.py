"""Triangular systems and the Cholesky factor."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.primitives.matrices.algebra import (
    dagger,
    dot,
    fold_to_lower,
    hermitian_from_lower,
    lower_triangle,
    on_diagonal,
    upper_triangle,
)
from xpgrad.core.primitives.matrices.factorisation import Factorisation, factorised
from xpgrad.core.values import Value, spec_of
from xpgrad.errors import FactorisationError, SingularMatrixError

# Up to this size a triangle goes to the library's general solver.
_BLOCK = 48
_NOT_POSITIVE = (
    "cholesky: the matrix is not positive definite. If it should be, add a small multiple of the identity."
)


def _substitute(backend: Backend, a: Value, b: Value) -> Value:
    """Back substitution by halves. Elimination on an upper triangle swaps no rows and changes nothing."""
    xp, half = backend.xp, a.shape[-1] // 2
    if a.shape[-1] <= _BLOCK:
        return ops.solve.impl(backend, xp.triu(a), b)
    last = _substitute(backend, a[..., half:, half:], b[..., half:, :])
    rest = b[..., :half, :] - backend.matmul(a[..., :half, half:], last)
    return xp.concat([_substitute(backend, a[..., :half, :half], rest), last], axis=-2)


def _solve_triangular(backend: Backend, a: Value, b: Value, *, lower: bool) -> Value:
    xp = backend.xp
    if xp.any(xp.linalg.diagonal(a) == 0):
        raise SingularMatrixError("The triangular matrix has a zero on its diagonal, so it is singular.")
    if len(a.shape) == len(b.shape) == 2 and a.shape[0] > _BLOCK and b.shape[1]:
        own = getattr(backend.scipy("linalg"), "solve_triangular", None)
        if own is not None:
            return own(a, b, lower=lower, check_finite=False)
    if not lower:
        return _substitute(backend, a, b)
    a, b = backend.copy(xp.flip(a, axis=(-2, -1))), backend.copy(xp.flip(b, axis=-2))
    return backend.copy(xp.flip(_substitute(backend, a, b), axis=-2))


# Reads one triangle of its matrix.
solve_triangular = ops.Solver(
    "solve_triangular",
    _solve_triangular,
    read=lambda t, *, lower: lower_triangle(t) if lower else upper_triangle(t),
    transposed=lambda *, lower: {"lower": not lower},
)


def right_divide(b: Value, a: Value, *, lower: bool) -> Value:
    """`b @ inv(a)`."""
    return ops.transposed(solve_triangular(ops.transposed(a), ops.transposed(b), lower=not lower))


def _cholesky(backend: Backend, x: Value) -> list[Value]:
    factor = factorised(backend, "cholesky", x, lower=True, failure=_NOT_POSITIVE)
    # Unless told to, CuPy does not raise.
    if not backend.xp.all(backend.xp.real(backend.xp.linalg.diagonal(factor)) > 0):
        raise FactorisationError(_NOT_POSITIVE)
    return [factor]


def _lower_half(x: Value) -> Value:
    """The lower triangle that adds up to the Hermitian `x` with its own adjoint."""
    return ops.where(on_diagonal(x), ops.multiply(x, 0.5), lower_triangle(x))


def _push_cholesky(t: Value, out: Sequence[Value], x: Value) -> list[Value]:
    (factor,) = out
    left = solve_triangular(factor, hermitian_from_lower(t), lower=True)
    return [dot(factor, _lower_half(right_divide(left, dagger(factor), lower=False)))]


def _cholesky_adjoint(g: Sequence[Any], out: Sequence[Value], x: Value) -> Value:
    factor, upper = out[0], dagger(out[0])
    middle = _lower_half(dot(upper, lower_triangle(masks.dense(g[0]))))
    return fold_to_lower(right_divide(solve_triangular(upper, middle, lower=False), factor, lower=True))


# Reads the lower triangle.
cholesky = Factorisation(
    "cholesky", impl=_cholesky, shape=lambda x: [spec_of(x)], push=_push_cholesky, adjoint=_cholesky_adjoint
)
