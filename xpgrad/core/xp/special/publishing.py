"""From functions on values to functions that users call."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.core import primitives as ops
from xpgrad.core.operands import box, promote
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.core.xp.special import gamma_function
from xpgrad.core.xp.special.records import replaced
from xpgrad.errors import ArgumentTypeError, ArgumentValueError

# What `scipy.special.<ufunc>(handle)` calls, by the ufunc's `__name__`.
UFUNC_RULES: dict[str, Callable[..., Any]] = {}


def _floats(name: str, *operands: Any, takes_complex: bool = False) -> tuple[list[Value], DType]:
    """Values of one dtype, at least single precision, and the result's dtype."""
    values, dtype = promote(*operands, inexact=True)
    if dtype.kind == "c" and not takes_complex:
        raise ArgumentTypeError(f"special.{name} takes real numbers, not {dtype}.")
    return [ops.convert(v, np.dtype("float32")) for v in values] if dtype.itemsize == 2 else values, dtype


def _is_integer(x: Any) -> bool:
    return hasattr(x, "dtype") and promote(x)[1].kind in "biu"


def _like(order: Any, x: Any) -> Any:
    """An integer order in the dtype of the argument, which it would otherwise widen."""
    if not _is_integer(order) or not hasattr(x, "dtype"):
        return order
    return box(ops.convert(promote(order)[0][0], ops.real_dtype(promote(x, inexact=True)[1])))


def ufunc(
    signature: str, on_values: Callable[..., Value], doc: str, *, takes_complex: bool = False
) -> Callable[..., Any]:
    """`signature` is the name and then the parameters, of which `n` is an integer order."""
    name, *parameters = signature.split()

    def function(*args: Any) -> Any:
        if len(args) != len(parameters):
            raise ArgumentTypeError(
                f"special.{name} takes the arguments ({', '.join(parameters)}), but was given {len(args)}. "
                "It has no `out`: assign the result instead."
            )
        if parameters[0] == "n":
            args = _like(*args), args[1]
        values, dtype = _floats(name, *args, takes_complex=takes_complex)
        with np.errstate(all="ignore"):
            return box(ops.convert(on_values(*values), dtype))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    vars(function)["__signature__"] = inspect.Signature(
        [inspect.Parameter(parameter, inspect.Parameter.POSITIONAL_ONLY) for parameter in parameters]
    )
    UFUNC_RULES[name] = function
    return function


_polygamma = ufunc("polygamma n x", gamma_function.polygamma, "")
_hurwitz_zeta = ufunc("zeta x q", gamma_function.zeta, "")
_riemann_zeta = ufunc("zeta x", gamma_function.riemann_zeta, "")
# SciPy's `zeta` is a Python function that calls these two.
UFUNC_RULES.update(_zeta=_hurwitz_zeta, _riemann_zeta=_riemann_zeta)
del UFUNC_RULES["zeta"]


def polygamma(n: Any, x: Any) -> Any:
    """The `n`-th derivative of digamma at `x`. `n` holds integers, and has no derivative."""
    return _polygamma(n, x)


def zeta(x: Any, q: Any = None) -> Any:
    """The sum of `(k + q) ** -x` over k = 0, 1, ...; without `q`, Riemann's function for all real `x`."""
    return _riemann_zeta(x) if q is None else _hurwitz_zeta(x, q)


def multigammaln(a: Any, d: Any) -> Any:
    """The log of the multivariate gamma function in `d` dimensions. It is NaN unless `a > (d - 1) / 2`."""
    is_number = isinstance(d, (int, float)) or getattr(d, "shape", None) == ()
    if not is_number or not 1 <= d < math.inf or d != int(d):
        raise ArgumentValueError(f"The dimension d of multigammaln must be one positive integer, not {d!r}.")
    count, ((value,), dtype) = int(d), _floats("multigammaln", a)
    with np.errstate(all="ignore"):
        value = ops.add(
            value, replaced(ops.zeros_like(value), ops.less_equal(value, (count - 1) / 2), math.nan)
        )
        halves = ops.multiply(ops.convert(ops.arange(count, placement(value)), dtype_of(value)), 0.5)
        terms = gamma_function.gammaln(ops.subtract(ops.reshaped(value, (*value.shape, 1)), halves))
        total = ops.reshaped(ops.reduce_sum(terms, axes=(len(value.shape),)), value.shape)
        return box(ops.convert(ops.add(total, count * (count - 1) / 4 * math.log(math.pi)), dtype))
