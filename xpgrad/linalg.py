"""All of `xp.linalg`, and solvers and matrix functions beyond the standard."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from xpgrad.ad.operators import jvp
from xpgrad.core import primitives as ops
from xpgrad.core.extras.linalg import (
    cho_factor,
    cho_solve,
    expm,
    expmh,
    invsqrtmh,
    logmh,
    lstsq,
    powmh,
    solve_triangular,
    sqrtmh,
)
from xpgrad.core.extras.linalg.functions import hermitian_function
from xpgrad.core.operands import box, unbox, unshared
from xpgrad.core.values import Value, dtype_of
from xpgrad.core.xp.creation import ones_like
from xpgrad.core.xp.linalg import (
    cholesky,
    cross,
    det,
    diagonal,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matmul,
    matrix_norm,
    matrix_power,
    matrix_rank,
    matrix_transpose,
    outer,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
    tensordot,
    trace,
    vecdot,
    vector_norm,
)
from xpgrad.errors import ArgumentTypeError, ShapeError

__all__ = [
    "cho_factor",
    "cho_solve",
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "expmh",
    "funmh",
    "inv",
    "invsqrtmh",
    "logmh",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "powmh",
    "qr",
    "slogdet",
    "solve",
    "solve_triangular",
    "sqrtmh",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]


def _derivatives(func: Callable[[Any], Any], points: Any, count: int) -> list[Any]:
    """An elementwise function's values, and its derivatives below order `count`."""
    if count == 1:
        return [func(points)]
    lower, higher = jvp(lambda x: _derivatives(func, x, count - 1), (points,), (ones_like(points),))
    return [*lower, higher[-1]]


def funmh(a: Any, func: Callable[[Any], Any], /) -> Any:
    """`V func(w) V^H` for a Hermitian matrix, with derivatives that are right at repeated eigenvalues.

    `func` acts elementwise on an array of real eigenvalues, and is written with `xp`. It may give complex
    numbers, and may use other values that are being differentiated.
    """
    if not callable(func):
        raise ArgumentTypeError(f"funmh takes a matrix and then a function, not a {type(func).__name__}.")

    def series(points: Value, count: int) -> list[Value]:
        found = list(map(unbox, _derivatives(func, box(unshared(points)), count)))
        if tuple(found[0].shape) != tuple(points.shape):
            raise ShapeError(
                f"The function given to funmh is not elementwise: it turned shape {tuple(points.shape)} "
                f"into {tuple(found[0].shape)}."
            )
        dtype = np.promote_types(dtype_of(points), np.complex64 if dtype_of(found[0]).kind == "c" else bool)
        return [ops.divide(ops.convert(part, dtype), math.factorial(k)) for k, part in enumerate(found)]

    return hermitian_function("funmh", a, series)


# SciPy's functions of a general matrix, and ours for a Hermitian one.
_HERMITIAN = {"funm": "funmh", "sqrtm": "sqrtmh", "logm": "logmh", "fractional_matrix_power": "powmh"}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        hint = f" For a Hermitian matrix use xg.linalg.{_HERMITIAN[name]}." if name in _HERMITIAN else ""
        raise AttributeError(f"module 'xpgrad.linalg' has no attribute {name!r}.{hint}")
