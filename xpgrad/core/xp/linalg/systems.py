"""Linear systems, inverses, powers, determinants and rank."""

from __future__ import annotations

from typing import Any, NamedTuple

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.handle import Handle
from xpgrad.core.operands import array_value, box, promote, unshared
from xpgrad.core.primitives.matrices.algebra import dagger, dot, identity, last_axes
from xpgrad.core.primitives.matrices.determinant import determinant
from xpgrad.core.primitives.matrices.pseudoinverse import truncated
from xpgrad.core.primitives.matrices.svd import above, singular_values
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.core.xp.linalg.arguments import (
    as_cutoff,
    as_integer,
    floating,
    matrices,
    right_hand_side,
    square,
    widened,
)
from xpgrad.core.xp.linalg.products import product


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def solve(x1: Any, x2: Any, /) -> Any:
    """The solution of `x1 @ x = x2`. `x2` is a vector only if it has one axis."""
    a, b = promote(x1, x2, inexact=True)[0]
    columns, give = right_hand_side("solve", square("solve", a), b)
    return give(ops.solve(widened(a), columns))


def inv(x: Any, /) -> Any:
    """The inverse of each matrix."""
    a, give = floating(x)
    return give(unshared(a) if 0 in square("inv", a).shape else ops.inverse(a))


def _for_each(a: Value, number: float) -> Value:
    return ops.spread(dtype_of(a).type(number), tuple(a.shape[:-2]), placement(a))


def det(x: Any, /) -> Any:
    """The determinant of each matrix. Its derivatives are right at singular ones too."""
    a, give = floating(x)
    return give(_for_each(a, 1) if 0 in square("det", a).shape else determinant(a))


def slogdet(x: Any, /) -> SlogdetResult:
    """The sign or phase of each determinant, and the logarithm of its size."""
    a, give = floating(x)
    if 0 in square("slogdet", a).shape:
        return SlogdetResult(give(_for_each(a, 1)), give(_for_each(ops.absolute(a), 0)))
    return SlogdetResult(*map(give, ops.slogdet(a)))


def pinv(x: Any, /, *, rtol: Any = None) -> Any:
    """The pseudoinverse. Singular values up to `rtol` times the largest count as zero.

    `rtol` defaults to the longer side times the machine epsilon. Derivatives hold the rank constant.
    """
    a, give = floating(x)
    cutoff = as_cutoff(rtol, matrices("pinv", a))
    if 0 in a.shape:
        return give(unshared(ops.transposed(a)))
    factors = truncated(a, cutoff)
    return give(dot(factors.v, factors.divide(dagger(factors.u))))


def count_kept(kept: Value) -> Value:
    counts = ops.convert(kept, (placement(kept) or NUMPY).default_dtype("i"))
    return ops.reshaped(ops.reduce_sum(counts, axes=last_axes(kept, 1)), kept.shape[:-1])


def matrix_rank(x: Any, /, *, rtol: Any = None) -> Any:
    """How many singular values exceed `rtol` times the largest. The default is as in `pinv`."""
    a = ops.stop_gradient(matrices("matrix_rank", floating(x)[0]))
    cutoff = as_cutoff(rtol, a)
    if 0 in a.shape:
        return box(ops.zeros(tuple(a.shape[:-2]), (placement(a) or NUMPY).default_dtype("i"), placement(a)))
    return box(count_kept(above(singular_values(a), cutoff)))


def matrix_power(x: Any, n: int, /) -> Any:
    """Each matrix to the integer power `n`. A negative one is a power of the inverse."""
    base, n = square("matrix_power", array_value(x)), as_integer(n, "The power")
    if n == 0:
        return box(unshared(ops.spread(identity(base), tuple(base.shape), placement(base))))
    if n < 0:
        base, n = array_value(inv(Handle(base))), -n
    result = base
    for digit in f"{n:b}"[1:]:
        result = product(result, result)
        result = product(result, base) if digit == "1" else result
    return box(unshared(result) if n == 1 else result)
