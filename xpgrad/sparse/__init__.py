"""Sparse matrices whose values have derivatives. The names and call shapes are SciPy's."""

from xpgrad.sparse.construct import coo_array, csc_array, csr_array, diags, eye, from_scipy, kron
from xpgrad.sparse.matrix import Matrix
from xpgrad.sparse.solvers import Factorization, solve, splu

__all__ = [
    "Factorization",
    "Matrix",
    "coo_array",
    "csc_array",
    "csr_array",
    "diags",
    "eye",
    "from_scipy",
    "kron",
    "solve",
    "splu",
]
