"""`np.linalg`, where its signatures or its results differ from the standard's."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.core.numpy_rules.arguments import (
    array,
    floating,
    fresh,
    holds,
    moved,
    one_of,
    permuted,
    shaped,
)
from xpgrad.core.numpy_rules.reductions import axes_of
from xpgrad.core.numpy_rules.table import NoRule, register, rule
from xpgrad.core.operands import as_axes
from xpgrad.errors import ArgumentValueError, ShapeError

_UNSET: Any = object()


def _as_in_the_standard(name: str, *args: Any, **options: Any) -> Any:
    return getattr(xp.linalg, name)(*map(array, args), **options)


for _name in ("cross", "matmul", "matrix_norm", "outer", "svdvals", "vecdot", "vector_norm"):
    register(f"linalg.{_name}", functools.partial(_as_in_the_standard, _name))

register("linalg.det", lambda a: xp.linalg.det(floating(a)))
register("linalg.inv", lambda a: xp.linalg.inv(floating(a)))
register("linalg.slogdet", lambda a: xp.linalg.slogdet(floating(a)))
register("linalg.solve", lambda a, b: xp.linalg.solve(floating(a), floating(b)))
register("linalg.matrix_power", lambda a, n: xp.linalg.matrix_power(array(a), n))


def _as_lower(a: Any, side: Any) -> Any:
    """`a` with the triangle that is to be read below the diagonal."""
    a = floating(a)
    if one_of(str(side).upper(), "UPLO", "L", "U") == "L" or a.ndim < 2:
        return a
    return xp.conj(moved(a, -1, -2))


def _hermitian(a: Any) -> Any:
    """The matrix that the lower triangle stands for. The upper is never read, so it has no derivative."""
    a = floating(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"Expected square matrices; the shape is {a.shape}.")
    below = xp.tril(a, k=-1)
    return below + _as_lower(below, "U") + xp.triu(xp.tril(a.real))


register("linalg.cholesky", lambda a, *, upper=False: xp.linalg.cholesky(floating(a), upper=upper))
register("linalg.eigh", lambda a, UPLO="L": xp.linalg.eigh(_as_lower(a, UPLO)))
register("linalg.eigvalsh", lambda a, UPLO="L": xp.linalg.eigvalsh(_as_lower(a, UPLO)))


def _is_real(a: Any, eigenvalues: Any) -> bool:
    """NumPy's result is real if all of it can be. In a batch or a loop, ours stays complex."""
    return a.dtype.kind == "f" and holds(xp.all(eigenvalues.imag == 0), if_unknown=False)


@rule("linalg.eig")
def eig(a: Any) -> Any:
    result = xp.linalg.eig(a := floating(a))
    return type(result)(*[fresh(x.real) for x in result]) if _is_real(a, result[0]) else result


@rule("linalg.eigvals")
def eigvals(a: Any) -> Any:
    result = xp.linalg.eigvals(a := floating(a))
    return fresh(result.real) if _is_real(a, result) else result


@rule("linalg.qr")
def qr(a: Any, mode: str = "reduced") -> Any:
    if one_of(mode, "mode", "reduced", "complete", "r", "raw") == "raw":
        raise NoRule("mode='raw'")
    result = xp.linalg.qr(floating(a), mode="reduced" if mode == "r" else mode)
    return result[1] if mode == "r" else result


@rule("linalg.svd")
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False) -> Any:
    a = _hermitian(a) if hermitian else floating(a)
    return xp.linalg.svd(a, full_matrices=full_matrices) if compute_uv else xp.linalg.svdvals(a)


@rule("linalg.pinv")
def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> Any:
    if rcond is not None and rtol is not _UNSET:
        raise ArgumentValueError("rcond and rtol are one option. Give only one of them.")
    rtol = rtol if rtol is not _UNSET else 1e-15 if rcond is None else rcond
    return xp.linalg.pinv(_hermitian(a) if hermitian else floating(a), rtol=rtol)


@rule("linalg.matrix_rank")
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise ArgumentValueError("Give tol or rtol, not both.")
    a = floating(A)
    if a.ndim < 2:
        return xp.sum(xp.any(a != 0))
    a = _hermitian(a) if hermitian else a
    if tol is None:
        return xp.linalg.matrix_rank(a, rtol=rtol)
    return xp.sum(xp.linalg.svdvals(a) > array(tol)[..., None], axis=-1)


@rule("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = floating(x)
    if axis is None and ord is None:
        return xp.linalg.vector_norm(x, keepdims=keepdims)
    axes = axes_of(x, axis)
    if len(axes) == 1:
        if isinstance(ord, str):
            raise ArgumentValueError(f"Order {ord!r} is for matrices, not vectors.")
        return xp.linalg.vector_norm(x, axis=axes[0], keepdims=keepdims, ord=2 if ord is None else ord)
    if len(axes) != 2:
        raise ShapeError(f"A norm of order {ord!r} is over one axis or two, not {len(axes)}.")
    matrices = permuted(x, [*(n for n in range(x.ndim) if n not in axes), *axes])
    result = xp.linalg.matrix_norm(matrices, ord="fro" if ord in (None, "f") else ord)
    return (
        shaped(result, [1 if n in axes else size for n, size in enumerate(x.shape)]) if keepdims else result
    )


@rule("linalg.cond")
def cond(x: Any, p: Any = None) -> Any:
    x = floating(x)
    if p not in (None, 2, -2):
        return norm(x, p, (-2, -1)) * norm(xp.linalg.inv(x), p, (-2, -1))
    values = xp.linalg.svdvals(x)
    largest, smallest = values[..., 0], values[..., -1]
    with np.errstate(all="ignore"):
        return fresh(xp.where(largest == 0, math.inf, smallest / largest if p == -2 else largest / smallest))


@rule("linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    from xpgrad.core.extras import linalg

    a = floating(a)
    if a.ndim != 2:
        raise ShapeError(f"lstsq takes one matrix; the shape is {a.shape}.")
    solution, residuals, rank, values = linalg.lstsq(a, floating(b), rcond=rcond)
    if residuals.size and not holds(rank == a.shape[1], if_unknown=True):
        residuals = residuals[:0]
    return solution, residuals, rank, values


@rule("linalg.tensorinv")
def tensorinv(a: Any, ind: int = 2) -> Any:
    if ind <= 0:
        raise ArgumentValueError(f"ind must be positive, not {ind}.")
    a = floating(a)
    rows, columns = a.shape[:ind], a.shape[ind:]
    return shaped(xp.linalg.inv(shaped(a, (math.prod(rows), math.prod(columns)))), columns + rows)


@rule("linalg.tensorsolve")
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = floating(a), floating(b)
    last = () if axes is None else as_axes(axes, a.ndim)
    a = permuted(a, [*(n for n in range(a.ndim) if n not in last), *last])
    return shaped(xp.linalg.solve(shaped(a, (b.size, b.size)), shaped(b, (b.size,))), a.shape[b.ndim :])
