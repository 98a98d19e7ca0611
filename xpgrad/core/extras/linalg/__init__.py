"""Linear algebra beyond the standard."""

from xpgrad.core.extras.linalg.functions import expm, expmh, invsqrtmh, logmh, powmh, sqrtmh
from xpgrad.core.extras.linalg.solvers import cho_factor, cho_solve, lstsq, solve_triangular

__all__ = [
    "cho_factor",
    "cho_solve",
    "expm",
    "expmh",
    "invsqrtmh",
    "logmh",
    "lstsq",
    "powmh",
    "solve_triangular",
    "sqrtmh",
]
