"""Elementwise functions that are not ufuncs."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.core.numpy_rules import ufunc_methods
from xpgrad.core.numpy_rules.arguments import (
    array,
    available,
    backend_of,
    converted,
    deliver,
    floating,
    fresh,
    integer,
    is_traced,
    operand,
    widened,
)
from xpgrad.core.numpy_rules.table import Rule, register, rule
from xpgrad.core.operands import box, unbox
from xpgrad.core.xp import complex_parts
from xpgrad.errors import ArgumentTypeError, ArgumentValueError

# sin(y) / y in powers of y squared, highest first. Below |y| = 1 it is exact, and so are its derivatives.
_SINC_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in reversed(range(12))]

register("real", lambda val: xp.real(array(val)))
register("imag", lambda val: xp.imag(array(val)))
register("isreal", lambda x: xp.imag(array(x)) == 0)
register("iscomplex", lambda x: xp.imag(array(x)) != 0)
register("fix", lambda x, out=None: deliver(xp.trunc(array(x)), out, "same_kind"))
register("i0", lambda x: xp.special.i0(floating(x)))


def _is_infinite(limit: float) -> Rule:
    def function(x: Any, out: Any = None) -> Any:
        x = array(x)
        if x.dtype.kind == "c":
            raise ArgumentTypeError("A complex infinity has no sign.")
        return deliver(x == limit, out)

    return function


register("isposinf", _is_infinite(math.inf))
register("isneginf", _is_infinite(-math.inf))


@rule("clip")
def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
    **options: Any,
) -> Any:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ArgumentValueError("Give the bounds as a_min and a_max, or as min and max; not both.")
    a = array(a)
    low, high = (
        x if x is None else operand(x) for x in (a_min if min is None else min, a_max if max is None else max)
    )
    result = xp.clip(widened(a, *[x for x in (low, high) if x is not None]), low, high)
    if out is None and not options:
        return result
    return ufunc_methods.call(np.positive, fresh, result, out=out, **options)


def _from_parts(real: Any, imag: Any) -> Any:
    return box(complex_parts.from_parts(unbox(real), unbox(imag)))


@rule("round around")
def round(a: Any, decimals: int = 0, out: Any = None) -> Any:
    a, decimals = array(a), integer(decimals, "decimals")
    if not decimals or (a.dtype.kind in "iu" and decimals > 0):
        return deliver(xp.round(a), out)
    if a.dtype.kind == "c":
        return deliver(_from_parts(round(a.real, decimals), round(a.imag, decimals)), out)
    x, scale = floating(a), 10.0 ** abs(decimals)
    return deliver(
        converted(xp.round(x * scale) / scale if decimals > 0 else xp.round(x / scale) * scale, a.dtype), out
    )


@rule("angle")
def angle(z: Any, deg: bool = False) -> Any:
    z = array(z)
    radians = np.arctan2(z.imag, z.real)
    return radians * (180 / math.pi) if deg else radians


@rule("sinc")
def sinc(x: Any) -> Any:
    y = floating(x) * math.pi
    small = xp.abs(y) < 1
    square, series = xp.where(small, y, 0) ** 2, 0.0
    for coefficient in _SINC_SERIES:
        series = series * square + coefficient
    large = xp.where(small, 1, y)
    return fresh(xp.where(small, series, xp.sin(large) / large))


@rule("nan_to_num")
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    def cleaned(part: Any) -> Any:
        largest = float(xp.finfo(part.dtype).max)
        result = part
        for place, new, default in (
            (xp.isnan(part), nan, 0.0),
            (part == math.inf, posinf, largest),
            (part == -math.inf, neginf, -largest),
        ):
            result = xp.where(
                place, converted(array(new), part.dtype) if new is not None else default, result
            )
        return result

    given = result = array(x)
    if given.dtype.kind in "fc":
        result = (
            cleaned(given)
            if given.dtype.kind == "f"
            else _from_parts(cleaned(given.real), cleaned(given.imag))
        )
    return fresh(result) if copy or not given.ndim else deliver(result, x)


@rule("real_if_close")
def real_if_close(a: Any, tol: float = 100) -> Any:
    a = array(a)
    if a.dtype.kind != "c":
        return a
    return a.real if xp.all(xp.abs(a.imag) < (tol * xp.finfo(a.dtype).eps if tol > 1 else tol)) else a


@rule("isclose")
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    x, y = operand(a), operand(b)
    y = y + 0.0 if isinstance(y, (int, float, complex)) else floating(y)
    with np.errstate(invalid="ignore"):
        close = (xp.abs(x - y) <= operand(atol) + operand(rtol) * abs(y)) & xp.isfinite(y) | (x == y)
    return close | (xp.isnan(x) & xp.isnan(y)) if equal_nan else close


def _everywhere(truths: Any) -> Any:
    """A Python bool, as NumPy gives, unless reading it would need a guard or is impossible."""
    verdict = xp.all(truths)
    return verdict if is_traced(verdict) else bool(verdict)


register("allclose", lambda *args, **options: _everywhere(isclose(*args, **options)))


@rule("array_equal")
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    if a1 is None or a2 is None:
        return False
    x, y = array(a1), array(a2)
    if x.shape != y.shape:
        return False
    return _everywhere((x == y) | (xp.isnan(x) & xp.isnan(y)) if equal_nan else x == y)


@rule("array_equiv")
def array_equiv(a1: Any, a2: Any) -> Any:
    x, y = array(a1), array(a2)
    fits = all(m == n or 1 in (m, n) for m, n in zip(x.shape[::-1], y.shape[::-1]))
    return fits and _everywhere(x == y)


def _complex_where_needed(function: Rule, outside: Rule) -> Rule:
    """`np.emath`, whose dtype depends on the values."""

    def promoted(x: Any) -> Any:
        x = floating(x)
        if x.dtype.kind == "f" and xp.any(outside(x)):
            x = converted(x, available(np.result_type(x.dtype, np.complex64), backend_of(x)))
        return function(x)

    return promoted


for _name in ("sqrt", "log", "log2", "log10"):
    register(f"emath.{_name}", _complex_where_needed(getattr(xp, _name), lambda x: x < 0))
for _name in ("cos", "sin", "tanh"):
    register(f"emath.arc{_name}", _complex_where_needed(getattr(xp, f"a{_name}"), lambda x: abs(x) > 1))
