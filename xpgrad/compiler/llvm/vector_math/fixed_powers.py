"""Powers whose exponent is a small constant multiple of a half, by multiplying in extra precision."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeAlias, TypeVar

from xpgrad.compiler.llvm.vector_math.lanes import Formula, Lanes, mul_add, where
from xpgrad.compiler.llvm.vector_math.linking import mended_by_c

EXPONENTS = frozenset(halves / 2 for halves in range(-64, 65) if halves)

T = TypeVar("T")
# A float64 as its first 26 bits and the rest, which together hold about 75.
_Long: TypeAlias = tuple[Lanes, Lanes]


def _by_squaring(base: T, count: int, times: Callable[[T, T], T]) -> T:
    result = base
    for bit in f"{count:b}"[1:]:
        result = times(result, result)
        if bit == "1":
            result = times(result, base)
    return result


def _single_power(x: Lanes, exponent: float) -> Lanes:
    base, count = x.widened(), abs(exponent)
    if count % 1:
        # A power drops the signs of -0 and -inf, which a root would not.
        base, count = where(x.equals(-math.inf), math.inf, x + 0).widened().sqrt(), 2 * count
    result = _by_squaring(base, int(count), Lanes.__mul__)
    return (result if exponent > 0 else 1 / result).narrowed()


def _long_product(x: _Long, y: _Long) -> _Long:
    exact = x[0] * y[0]
    high = exact.leading(26)
    return high, (exact - high) + mul_add(x[0], y[1], x[1] * (y[0] + y[1]))


def _long_root(x: Lanes) -> _Long:
    root = x.sqrt()
    high = root.leading(26)
    return high, mul_add(high, -high, x) / (root + high)


def _reciprocal(x: _Long) -> Lanes:
    rough = 1 / (x[0] + x[1])
    high = rough.leading(26)
    return mul_add(rough, mul_add(-high, x[1], mul_add(-high, x[0], 1)), high)


def _double_power(x: Lanes, exponent: float) -> Lanes:
    count, size = abs(exponent), abs(x)
    if count % 1:
        long = _by_squaring(_long_root(x), int(2 * count), _long_product)
    else:
        high = x.leading(26)
        long = _by_squaring((high, x - high), int(count), _long_product)
    result = long[0] + long[1] if exponent > 0 else _reciprocal(long)
    zero, at_zero = x.equals(0), x.like(0 if exponent > 0 else math.inf)
    result = where(zero, at_zero.with_sign_of(x) if count % 2 == 1 else at_zero, result)
    # Near the ends of the range, the second parts would lose their bits or become NaN.
    edge = 2.0 ** (900 // max(count, 1))
    return mended_by_c("pow", x, (size > edge) | ((size < 1 / edge) & ~zero), result, exponent)


@functools.cache
def formula(exponent: float) -> Formula:
    def power(x: Lanes) -> Lanes:
        return (_single_power if x.is_single else _double_power)(x, exponent)

    power.__name__ = f"power.{exponent}"
    return power
