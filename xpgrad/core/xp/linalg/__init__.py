"""The standard's linear algebra extension."""

from xpgrad.core.xp.linalg.decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
from xpgrad.core.xp.linalg.norms import matrix_norm, vector_norm
from xpgrad.core.xp.linalg.products import (
    cross,
    diagonal,
    matmul,
    matrix_power,
    outer,
    tensordot,
    trace,
    vecdot,
)
from xpgrad.core.xp.linalg.systems import det, inv, matrix_rank, pinv, slogdet, solve
from xpgrad.core.xp.manipulation import matrix_transpose

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
