"""NumPy's own functions and methods on handles and cells. The rules, in `numpy_rules`, load on first use."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any

from xpgrad.core.handle import ArrayLike
from xpgrad.core.values import Tracer
from xpgrad.core.xp import elementwise

# Each ufunc's rule. Empty until the rules have loaded.
UFUNCS: dict[Any, Callable[..., Any]] = {}

_METHOD_NAMES = """
    all any argmax argmin argpartition argsort astype choose clip compress conj conjugate copy cumprod cumsum
    diagonal dot fill flatten max mean min nonzero partition prod ptp put ravel repeat reshape round
    searchsorted sort squeeze std sum swapaxes take tobytes tofile trace transpose var view
"""
_only_item = ArrayLike.item


@functools.cache
def _calls() -> Any:
    return importlib.import_module("xpgrad.core.numpy_rules.calls")


def _array_ufunc(self: Any, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    # Beside a traced float, NumPy promotes as `xp` does. That is most of what eager derivatives see.
    if not options and method == "__call__" and (rule := UFUNCS.get(ufunc)) is not None:
        value = self._described()
        if isinstance(value, Tracer) and value.dtype.kind == "f":
            return rule(*inputs)
    return _calls().ufunc(ufunc, method, inputs, options)


def _array_function(self: Any, function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
    return _calls().function(function, args, options)


def _method(name: str) -> Callable[..., Any]:
    def method(*args: Any, **options: Any) -> Any:
        return _calls().method(name, args, options)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"As `numpy.ndarray.{name}`."
    return method


def _item(self: Any, *index: Any) -> Any:
    key = index[0] if len(index) == 1 else index
    return _only_item(self[key] if isinstance(key, tuple) and key else self.flat[key] if index else self)


METHODS: dict[str, Any] = {
    **{name: _method(name) for name in _METHOD_NAMES.split()},
    "__array_ufunc__": _array_ufunc,
    "__array_function__": _array_function,
    "__contains__": lambda self, item: bool((self == item).any()),
    "flat": property(_method("flat"), lambda self, source: self.flat.__setitem__(slice(None), source)),
    "real": property(elementwise.real, _method("real")),
    "imag": property(elementwise.imag, _method("imag")),
    "item": _item,
    "itemsize": property(lambda self: self.dtype.itemsize),
    "nbytes": property(lambda self: self.size * self.dtype.itemsize),
}
