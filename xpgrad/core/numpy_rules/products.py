"""Products of vectors, matrices and tensors."""

from __future__ import annotations

import functools
import math
import warnings
from typing import Any

from xpgrad.core import xp
from xpgrad.core.numpy_rules.arguments import array, converted, deliver, flat, moved, shaped
from xpgrad.core.numpy_rules.creation import laid_out
from xpgrad.core.numpy_rules.table import register, rule
from xpgrad.errors import ArgumentValueError, ShapeError


@rule("dot")
def dot(a: Any, b: Any, out: Any = None) -> Any:
    a, b = array(a), array(b)
    if not a.ndim or not b.ndim:
        return deliver(a * b, out, "no")
    return deliver(xp.matmul(a, b) if b.ndim <= 2 else xp.tensordot(a, b, axes=((-1,), (-2,))), out, "no")


@rule("inner")
def inner(a: Any, b: Any, /) -> Any:
    a, b = array(a), array(b)
    return xp.tensordot(a, b, axes=((-1,), (-1,))) if a.ndim and b.ndim else a * b


register("vdot", lambda a, b: xp.vecdot(flat(a), flat(b)))
register("outer", lambda a, b, out=None: deliver(flat(a)[:, None] * flat(b), out, "same_kind"))
register("tensordot linalg.tensordot", lambda a, b, axes=2: xp.tensordot(array(a), array(b), axes=axes))


@rule("kron")
def kron(a: Any, b: Any) -> Any:
    a, b = array(a), array(b)
    left, right = ((1,) * (max(a.ndim, b.ndim) - x.ndim) + x.shape for x in (a, b))
    product = shaped(a, [n for size in left for n in (size, 1)]) * shaped(
        b, [n for size in right for n in (1, size)]
    )
    return shaped(product, [m * n for m, n in zip(left, right)])


@rule("cross")
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = list(moved(array(a), axisa, 0)), list(moved(array(b), axisb, 0))
    if not {len(u), len(v)} <= {2, 3}:
        raise ShapeError(f"A cross product takes vectors of 2 or 3 elements, not {len(u)} and {len(v)}.")
    if 2 in (len(u), len(v)):
        warnings.warn("NumPy has deprecated the cross product of 2-vectors.", DeprecationWarning, 2)
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = (w if len(w) == 3 else [*w, xp.zeros_like(w[0])] for w in (u, v))
    return xp.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis=axisc)


@rule("einsum")
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: Any = "K",
    casting: Any = "safe",
) -> Any:
    """The order of the contractions is always optimised, unless `optimize` gives one."""
    from xpgrad.core.extras.einsum import einsum as contract

    # Arrays follow a string of subscripts, or alternate with lists of them.
    arrays = range(1, len(operands)) if isinstance(operands[0], str) else range(0, len(operands) - 1, 2)
    given = [converted(array(x), dtype, casting) if n in arrays else x for n, x in enumerate(operands)]
    result = contract(*given, optimize=optimize or True)
    return deliver(result if order == "K" else laid_out(result, order), out, casting)


@rule("linalg.multi_dot")
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    factors = list(map(array, arrays))
    if len(factors) < 2:
        raise ArgumentValueError("multi_dot needs at least two arrays.")
    if len(factors) == 2:
        return dot(factors[0], factors[1], out)
    first, *middle, last = factors
    if any(x.ndim != 2 for x in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise ShapeError("multi_dot takes matrices, and at each end a matrix or a vector.")
    sizes = [math.prod(first.shape[:-1]), *(len(x) for x in factors[1:]), math.prod(last.shape[1:])]

    @functools.cache
    def cheapest(i: int, j: int) -> tuple[int, int]:
        """The least cost of the product of factors `i` to `j - 1`, and where it splits."""
        splits = (
            (cheapest(i, k)[0] + cheapest(k, j)[0] + sizes[i] * sizes[k] * sizes[j], k)
            for k in range(i + 1, j)
        )
        return min(splits, default=(0, i))

    def product(i: int, j: int) -> Any:
        return factors[i] if j == i + 1 else product(i, k := cheapest(i, j)[1]) @ product(k, j)

    return deliver(product(0, len(factors)), out, "no")
