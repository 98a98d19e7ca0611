"""NumPy's own functions on handles and cells, through `__array_ufunc__` and `__array_function__`."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.core import trees
from xpgrad.core.handle import ArrayLike
from xpgrad.core.xp import creation, elementwise, linalg, manipulation, statistics
from xpgrad.errors import ConversionError

Rule = Callable[..., Any]

_UFUNCS: dict[Any, Rule] = {
    getattr(np, operation.name): function
    for function, operation in elementwise.OPERATIONS.items()
    if isinstance(getattr(np, operation.name, None), np.ufunc)
} | {np.matmul: linalg.matmul}


def _dot(a: Any, b: Any) -> Any:
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return elementwise.multiply(a, b)
    return linalg.tensordot(a, b, axes=((-1,), (-min(2, np.ndim(b)),)))


def _accumulation(function: Rule) -> Rule:
    return lambda a, axis=None, dtype=None, *, keepdims=False: function(
        a, axis=axis, dtype=dtype, keepdims=keepdims
    )


def _reduction(function: Rule) -> Rule:
    return lambda a, axis=None, *, keepdims=False: function(a, axis=axis, keepdims=keepdims)


def _spread(function: Rule) -> Rule:
    return lambda a, axis=None, *, ddof=0, keepdims=False: function(
        a, axis=axis, correction=ddof, keepdims=keepdims
    )


def _like(function: Rule) -> Rule:
    return lambda a, dtype=None: function(a, dtype=dtype)


_FUNCTIONS: dict[Any, Rule] = {
    **{getattr(np, name): _accumulation(getattr(statistics, name)) for name in ("sum", "prod")},
    **{getattr(np, name): _spread(getattr(statistics, name)) for name in ("var", "std")},
    **{
        getattr(np, name): _reduction(getattr(statistics, name))
        for name in ("mean", "max", "min", "any", "all", "argmax", "argmin")
    },
    **{
        getattr(np, name): _like(getattr(creation, name))
        for name in ("zeros_like", "ones_like", "empty_like")
    },
    np.shape: lambda a: a.shape,
    np.ndim: lambda a: a.ndim,
    np.size: lambda a: a.size,
    np.dot: _dot,
    np.real: elementwise.real,
    np.imag: elementwise.imag,
    np.where: elementwise.where,
    np.clip: lambda a, a_min=None, a_max=None: elementwise.clip(a, a_min, a_max),
    np.reshape: lambda a, shape: manipulation.reshape(a, shape),
    np.squeeze: lambda a, axis=None: manipulation.squeeze(a, axis),
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.concatenate: lambda arrays, axis=0: manipulation.concat(arrays, axis=axis),
    np.stack: lambda arrays, axis=0: manipulation.stack(arrays, axis=axis),
}


def _on_plain_arrays(name: str, call: Rule, args: Any, kwargs: Any) -> Any:
    """With no rule, a call still works on handles that can become plain arrays."""
    leaves, structure = trees.flatten((args, kwargs))
    try:
        leaves = [leaf._as_plain_operand() if isinstance(leaf, ArrayLike) else leaf for leaf in leaves]
    except ConversionError as error:
        raise ConversionError(
            f"xpgrad has no rule for {name} with these arguments. {error.message}"
        ) from None
    args, kwargs = structure.unflatten(leaves)
    return call(*args, **kwargs)


def ufunc(assign: Callable[[Any, Any], Any], function: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
    rule = _UFUNCS.get(function) if method == "__call__" and kwargs.keys() <= {"out"} else None
    if rule is None:
        name = function.__name__ if method == "__call__" else f"{function.__name__}.{method}"
        if method == "at" and isinstance(inputs[0], ArrayLike):
            # `at` writes even to a read-only array, which would change a value that others hold.
            raise ConversionError(f"xpgrad has no rule for {name}. Use xg.segment_sum.")
        return _on_plain_arrays(name, getattr(function, method), inputs, kwargs)
    result = rule(*inputs)
    if "out" not in kwargs:
        return result
    (target,) = kwargs["out"]
    if isinstance(target, ArrayLike):
        return assign(target, result)
    np.copyto(target, np.asarray(result), casting="same_kind")
    return target


def function(called: Any, args: Any, kwargs: Any) -> Any:
    if (rule := _FUNCTIONS.get(called)) is not None:
        try:
            inspect.signature(rule).bind(*args, **kwargs)
        except TypeError:
            pass
        else:
            return rule(*args, **kwargs)
    return _on_plain_arrays(f"{called.__module__}.{called.__name__}", called, args, kwargs)
