"""The matrix exponential and its derivatives, by scaling and squaring.

`exponential(a, e1, ..., ek)` is the k-th derivative at `a` along the directions `e`. It is worked out by
running the algorithm on `a + t1 e1 + ... + tk ek`, where the square of each `t` is 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import Primitive, Pullback
from xpgrad.core.rules import align_batched, broadcast_shapes
from xpgrad.core.values import Params, Spec, Trace, Value, dtype_of

# The coefficients of the products of the `t`. The bits of a key say which of them take part.
_Jet: TypeAlias = dict[int, Value]

_DEGREE = 9
_PADE = [math.comb(_DEGREE, k) / math.perm(2 * _DEGREE, k) for k in range(_DEGREE + 1)]
# Up to this norm the approximant is exact in float64 (Higham, SIAM J. Matrix Anal. Appl. 26, 2005).
_LOG2_REACH = 1


def _product(backend: Backend, x: _Jet, y: _Jet) -> _Jet:
    result: _Jet = {}
    for i, left in x.items():
        for j, right in y.items():
            if not i & j:
                term = backend.matmul(left, right)
                result[i | j] = result[i | j] + term if i | j in result else term
    return result


def _combination(weights: Sequence[float], jets: Sequence[_Jet]) -> _Jet:
    result: _Jet = {}
    for weight, jet in zip(weights, jets):
        for key, part in jet.items():
            result[key] = result[key] + weight * part if key in result else weight * part
    return result


def _halvings(backend: Backend, a: Value) -> Value:
    """How often to halve each matrix. The growth of powers of |a| can be far below its norm."""
    xp = backend.xp
    sizes = xp.abs(a)
    peak = xp.max(sizes, axis=(-2, -1), keepdims=True)
    sizes, row, logarithm, rates = sizes / peak, xp.ones_like(sizes[..., :1, :]), 0, []
    for power in range(1, 6):
        row = backend.matmul(row, sizes)
        norm = xp.max(row, axis=-1, keepdims=True)
        row, logarithm = row / norm, logarithm + xp.log2(norm)
        rates.append(logarithm / power)
    count = xp.ceil(xp.maximum(rates[3], rates[4]) + xp.log2(peak)) - _LOG2_REACH
    # NaN stands for a matrix that is nilpotent, or not finite.
    return backend.where(count > 0, count, xp.zeros_like(count))


def _approximant_less_one(backend: Backend, a: _Jet, eye: Value) -> _Jet:
    powers = [{0: eye}, _product(backend, a, a)]
    while len(powers) <= _DEGREE // 2:
        powers.append(_product(backend, powers[-1], powers[1]))
    odd = _product(backend, a, _combination(_PADE[1::2], powers))
    denominator = _combination([1, -1], [_combination(_PADE[::2], powers), odd])
    result: _Jet = {}
    for key in sorted(odd):
        rest = 2 * odd[key]
        for known, part in result.items():
            if known & key == known:
                rest = rest - backend.matmul(denominator[key ^ known], part)
        result[key] = ops.solve.impl(backend, denominator[0], rest)
    return result


def _squared(backend: Backend, jet: _Jet, ones: Value, counts: Value, eye: Value) -> Value:
    """The last coefficient of `(jet + diag(ones)) ** (2 ** counts)`.

    A diagonal element is kept apart from its 1 until it has fallen below a half, so that slow modes
    survive the many squarings that fast ones call for.
    """
    xp = backend.xp
    for step in range(int(xp.max(counts))):
        has_fallen = xp.abs(xp.linalg.diagonal(jet[0])[..., None, :] + ones) < 0.5
        merged = ones * xp.astype(has_fallen, ones.dtype)
        jet, ones = {**jet, 0: jet[0] + eye * merged}, ones - merged
        is_due, beside = counts > step, ones + ones.mT
        jet = {
            key: backend.where(is_due, part + beside * jet[key], jet[key])
            for key, part in _product(backend, jet, jet).items()
        }
    return jet[max(jet)] if len(jet) > 1 else jet[0] + eye * ones


def _exponential(backend: Backend, a: Value, *directions: Value) -> Value:
    xp = backend.xp
    eye = xp.eye(a.shape[-1], dtype=a.dtype, device=backend.device)
    with np.errstate(divide="ignore", invalid="ignore", under="ignore"):
        counts = _halvings(backend, a)
        scale = xp.astype(2.0**-counts, a.dtype)
        jet = {0: a * scale} | {1 << k: e * scale for k, e in enumerate(directions)}
        return _squared(
            backend, _approximant_less_one(backend, jet, eye), xp.ones_like(a[..., :1, :]), counts, eye
        )


class _Exponential(Primitive):
    """`trace(g @ exponential(a, *e))` is symmetric in `g` and the `e`, which gives the transposes."""

    differentiable = True

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        total = None
        for position, t in enumerate(tangents):
            if t is not None:
                total = masks.plus(total, self(*_with_direction(args, position, masks.dense(t))))
        return self(*args), total

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        def pull(g: Value, position: int) -> Value:
            found = self(*_with_direction(args, position, ops.transposed(g)))
            return ops.sum_to(ops.transposed(found), tuple(args[position].shape))

        return self(*args), lambda t: [
            pull(masks.dense(t), k) if need else None for k, need in enumerate(needs)
        ]


def _with_direction(args: Sequence[Value], position: int, direction: Value) -> list[Value]:
    return [*(arg for k, arg in enumerate(args) if k == 0 or k != position), direction]


# Of square matrices that are not empty.
exponential: Primitive = _Exponential(
    "expm",
    impl=_exponential,
    shape=lambda *args: Spec(broadcast_shapes("expm", *[arg.shape for arg in args]), dtype_of(args[0])),
    batch=lambda args, batched, size: exponential(*align_batched(args, batched)),
)
