"""Polynomials, as vectors of coefficients with the highest power first."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.core.numpy_rules import linalg
from xpgrad.core.numpy_rules.arguments import (
    array,
    constant,
    converted,
    counting,
    filled,
    flat,
    floating,
    integer,
    is_seen,
    is_traced,
    widened,
)
from xpgrad.core.numpy_rules.calculus import convolve
from xpgrad.core.numpy_rules.shapes import atleast_1d, trim_zeros
from xpgrad.core.numpy_rules.sorting import sort
from xpgrad.core.numpy_rules.table import Rule, register, rule
from xpgrad.errors import ArgumentValueError, ShapeError


def _coefficients(p: Any) -> Any:
    return atleast_1d(constant(p.coeffs) if isinstance(p, np.poly1d) else p)


@rule("polyval")
def polyval(p: Any, x: Any) -> Any:
    # Plain coefficients are read as numbers, so `np.poly1d` objects work on every backend.
    terms = np.asarray(p) if isinstance(p, (np.ndarray, np.poly1d)) and np.ndim(p) == 1 else _coefficients(p)
    x = array(x)
    total = filled(x.shape, 0, x)
    for term in terms:
        total = total * x + term
    return total


@rule("vander")
def vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = widened(array(x), xp.int64)
    if x.ndim != 1:
        raise ShapeError(f"vander takes a vector; the shape is {x.shape}.")
    count = len(x) if N is None else integer(N, "N")
    if count < 0:
        raise ArgumentValueError(f"The number of columns cannot be negative; got {count}.")
    powers = [filled(x.shape, 1, x)]
    while len(powers) < count:
        powers.append(powers[-1] * x)
    return xp.stack(powers if increasing else powers[::-1], axis=1) if count else filled((len(x), 0), 0, x)


def _termwise(combine: Rule) -> Rule:
    def function(a1: Any, a2: Any) -> Any:
        parts = _coefficients(a1), _coefficients(a2)
        size = max(map(len, parts))
        return combine(*[xp.concat([filled((size - len(p),), 0, p), p]) for p in parts])

    return function


register("polyadd", _termwise(xp.add))
register("polysub", _termwise(xp.subtract))


def _without_leading_zeros(p: Any) -> Any:
    """As NumPy does, though a traced zero is kept: it may have a derivative."""
    p = _coefficients(p)
    return p if is_traced(p) else p[len(p) - max(len(trim_zeros(p, "f")), 1) :]


register("polymul", lambda a1, a2: convolve(_without_leading_zeros(a1), _without_leading_zeros(a2)))


@rule("polyder")
def polyder(p: Any, m: int = 1) -> Any:
    if m < 0:
        raise ArgumentValueError("The order of a derivative cannot be negative.")
    p = _coefficients(p)
    for _ in range(int(m)):
        p = p[:-1] * counting(len(p), p)[:0:-1]
    return p


@rule("polyint")
def polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    p, constants = _coefficients(p), flat(0.0 if k is None else k)
    if m < 0 or 1 != len(constants) < m:
        raise ArgumentValueError(
            "polyint needs an order that is not negative, and one constant or that many."
        )
    for step in range(int(m)):
        p = xp.concat([p / (counting(len(p), p)[::-1] + 1), flat(constants[step % len(constants)])])
    return p


@rule("poly")
def poly(seq_of_zeros: Any) -> Any:
    roots = floating(atleast_1d(seq_of_zeros))
    if roots.ndim == 2:
        result = _from_roots(xp.linalg.eigvals(roots))
        return result if roots.dtype.kind == "c" else converted(result.real, roots.dtype) + 0
    if roots.ndim != 1:
        raise ShapeError(f"poly takes a vector of roots or a square matrix; the shape is {roots.shape}.")
    result = _from_roots(roots)
    is_real = roots.dtype.kind == "c" and xp.all(sort(roots) == sort(xp.conj(roots)))
    return result.real + 0 if is_real else result


def _from_roots(roots: Any) -> Any:
    result, zero = filled((1,), 1, roots), filled((1,), 0, roots)
    for root in roots:
        result = xp.concat([result, zero]) - xp.concat([zero, result * root])
    return result


@rule("roots")
def roots(p: Any) -> Any:
    p = floating(_coefficients(p))
    if p.ndim != 1:
        raise ShapeError(f"roots takes a vector of coefficients; the shape is {p.shape}.")
    p = trim_zeros(p, "f")
    if len(p) < 2:
        return filled((0,), 0, p.real)
    shift = constant(np.eye(len(p) - 2, len(p) - 1, dtype=p.dtype), p)
    return linalg.eigvals(xp.concat([(-p[1:] / p[0])[None], shift]))


@rule("polyfit")
def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, count = floating(x), floating(y), int(deg) + 1
    if count < 1:
        raise ArgumentValueError(f"The degree cannot be negative; got {deg}.")
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(y) != len(x):
        raise ShapeError(f"polyfit cannot fit y of shape {y.shape} to x of shape {x.shape}.")
    rcond = len(x) * xp.finfo(x.dtype).eps if rcond is None else rcond
    matrix, per_row = vander(x, count), (slice(None), *[None] * (y.ndim - 1))
    if w is not None:
        if (w := floating(w)).shape != x.shape:
            raise ShapeError(f"Weights of shape {w.shape} do not fit {len(x)} points.")
        matrix, y = matrix * w[:, None], converted(y * w[per_row], y.dtype, "same_kind")
    # Columns of one length are far better conditioned.
    scale = xp.sqrt(xp.sum(matrix * matrix, axis=0))
    matrix = matrix / scale
    solution, residuals, rank, singular = linalg.lstsq(matrix, y, rcond)
    solution = solution / scale[per_row]
    if full:
        return solution, residuals, rank, singular, rcond
    if is_seen(rank != count):
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, 2)
    if not cov:
        return solution
    unscaled = xp.linalg.inv(matrix.mT @ matrix) / (scale[:, None] * scale)
    if cov != "unscaled" and len(x) <= count:
        raise ArgumentValueError("Scaling the covariance needs more points than coefficients.")
    variance = 1 if cov == "unscaled" else residuals / (len(x) - count)
    return solution, (unscaled if y.ndim == 1 else unscaled[..., None]) * variance
