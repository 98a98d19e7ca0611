"""Functions of a matrix."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.extras.linalg.differences import EXTRA_TERMS, divided_differences
from xpgrad.core.operands import cast, unshared
from xpgrad.core.primitives.matrices.alerts import refused
from xpgrad.core.primitives.matrices.algebra import (
    as_row,
    dagger,
    dot,
    plus_dagger,
    resolution,
    times,
    unless,
)
from xpgrad.core.primitives.matrices.eigen import eigh
from xpgrad.core.primitives.matrices.exponential import exponential
from xpgrad.core.primitives.matrices.orders import orders_wanted, vanishing
from xpgrad.core.rules import same
from xpgrad.core.values import Value, dtype_of
from xpgrad.core.xp.linalg.arguments import floating, square
from xpgrad.errors import ShapeError

# From eigenvalues and a count, that many Taylor coefficients at each.
Series: TypeAlias = Callable[[Value, int], list[Value]]


def expm(a: Any, /) -> Any:
    """The exponential of each square matrix."""
    value, give = floating(a)
    return give(unshared(value) if 0 in square("expm", value).shape else exponential(value))


def _chained(table: Value, change: Value, order: int) -> Value:
    """The sum over the inner indices of `table[i, j, ..., l] * change[i, j] * ... * change[k, l]`."""
    stack, size = tuple(change.shape[:-2]), change.shape[-1]
    for link in range(order):
        shape = (*stack, *(1,) * link, size, size, *(1,) * (order - 1 - link))
        table = ops.multiply(table, ops.reshaped(change, shape))
    inner = tuple(range(len(stack) + 1, len(stack) + order))
    return ops.reshaped(ops.reduce_sum(table, axes=inner), change.shape) if inner else table


def hermitian_function(name: str, a: Any, series: Series, domain: Callable[[Value], Value] = same) -> Any:
    """`V f(w) V^H`, with the derivatives of its Taylor series in the fixed basis `V`.

    No eigenvector is differentiated, so nothing is divided by a difference of eigenvalues alone.
    """
    value, give = floating(a)
    if 0 in square(name, value).shape:
        return give(unshared(value))
    matrix, orders = plus_dagger(ops.multiply(value, 0.5)), orders_wanted(value)
    points, vectors = eigh(ops.stop_gradient(matrix))
    points = domain(points)
    # Higher coefficients may be infinite where the function is not.
    with np.errstate(all="ignore" if orders else None):
        coefficients = series(points, orders + EXTRA_TERMS + 1 if orders else 1)
    dtype = np.result_type(dtype_of(vectors), dtype_of(coefficients[0]))
    vectors = ops.convert(vectors, dtype)
    result = dot(times(vectors, as_row(coefficients[0])), dagger(vectors))
    if not orders:
        return give(result)
    with np.errstate(all="ignore"):
        change, total = dot(dagger(vectors), vanishing(ops.convert(matrix, dtype)), vectors), None
        for order, table in enumerate(divided_differences(points, coefficients, orders), 1):
            total = masks.plus(total, _chained(ops.convert(table, dtype), change, order))
        return give(ops.add(result, vanishing(dot(vectors, total, dagger(vectors)))))


def _positive(name: str) -> Callable[[Value], Value]:
    message = f"{name}: the matrix is not positive definite. Add a small multiple of the identity."
    return lambda points: refused(points, ops.less_equal(points, 0), message)


def _power_domain(name: str, exponent: Value) -> Callable[[Value], Value]:
    def domain(points: Value) -> Value:
        power = ops.stop_gradient(exponent)
        is_root, is_inverse = ops.not_equal(power, ops.floor(power)), ops.less(power, 0)
        is_negative = ops.less(
            points, ops.where(is_inverse, dtype_of(points).type(0), ops.negative(resolution(points)))
        )
        points = refused(
            points,
            ops.logical_or(
                ops.logical_and(is_root, is_negative), ops.logical_and(is_inverse, ops.equal(points, 0))
            ),
            f"{name}: the matrix has an eigenvalue that is negative or zero, where this power is not a real "
            "number. Add a small multiple of the identity.",
        )
        # Rounding may leave a zero eigenvalue on either side. This keeps the order.
        lowest = ops.reduce_min(ops.absolute(points), axes=(len(points.shape) - 1,))
        return ops.where(is_root, ops.maximum(points, lowest), points)

    return domain


def _power(name: str, a: Any, exponent: Any) -> Any:
    value = floating(a)[0]
    power = cast(exponent, ops.real_dtype(dtype_of(value)))
    if power.shape:
        raise ShapeError(f"{name} takes one exponent, not shape {tuple(power.shape)}. Use xg.vmap.")

    def series(points: Value, count: int) -> list[Value]:
        coefficients, binomial = [ops.power(points, power)], power
        for k in range(1, count):
            # A polynomial's series ends, even where a negative power of its point is infinite.
            has_ended = ops.logical_and(ops.equal(binomial, 0), ops.equal(points, 0))
            coefficients.append(
                ops.multiply(binomial, ops.power(unless(has_ended, points, 1), ops.subtract(power, k)))
            )
            binomial = ops.divide(ops.multiply(binomial, ops.subtract(power, k)), k + 1)
        return coefficients

    return hermitian_function(name, a, series, _power_domain(name, power))


def powmh(a: Any, p: Any, /) -> Any:
    """A Hermitian matrix to the real power `p`. Unless `p` is whole, no eigenvalue may be negative."""
    return _power("powmh", a, p)


def sqrtmh(a: Any, /) -> Any:
    """The positive square root of a Hermitian positive semidefinite matrix."""
    return _power("sqrtmh", a, 0.5)


def invsqrtmh(a: Any, /) -> Any:
    """The inverse of the positive square root of a Hermitian positive definite matrix."""
    return _power("invsqrtmh", a, -0.5)


def logmh(a: Any, /) -> Any:
    """The logarithm of a Hermitian positive definite matrix."""

    def series(points: Value, count: int) -> list[Value]:
        return [
            ops.log(points),
            *(ops.divide(ops.power(points, -k), k if k % 2 else -k) for k in range(1, count)),
        ]

    return hermitian_function("logmh", a, series, _positive("logmh"))


def expmh(a: Any, /) -> Any:
    """The exponential of a Hermitian matrix."""

    def series(points: Value, count: int) -> list[Value]:
        values = ops.exp(points)
        return [ops.divide(values, math.factorial(k)) for k in range(count)]

    return hermitian_function("expmh", a, series)
