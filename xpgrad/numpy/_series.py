"""Evaluating `numpy.polynomial`'s series on handles.

NumPy's recurrences are plain Python on `np`, so the same code runs with `xpgrad.numpy` in its place. Its
arithmetic on whole series is left out: that drops a last coefficient of 0, which may have a derivative.
"""

from __future__ import annotations

import functools
import inspect
import re
import sys
from types import FunctionType, SimpleNamespace
from typing import Any

_EVALUATIONS = re.compile(r"numpy\.polynomial\.\w+\.[a-z]+((val|vander|grid)([23]d)?|der|fit)")


def is_evaluation(function: Any) -> bool:
    return bool(_EVALUATIONS.fullmatch(f"{function.__module__}.{function.__name__}"))


@functools.cache
def _rebound(module: str) -> dict[str, Any]:
    """The globals of one of NumPy's modules, with its functions reading `np` as `xpgrad.numpy`."""
    original = vars(sys.modules[module])
    names: dict[str, Any] = original | {"np": sys.modules["xpgrad.numpy"]}
    if "pu" in names:
        names["pu"] = SimpleNamespace(**_rebound(names["pu"].__name__))
    for name, member in original.items():
        found = inspect.unwrap(member) if callable(member) else member
        if type(found) is FunctionType and found.__globals__ is original:
            names[name] = FunctionType(found.__code__, names, name, found.__defaults__, found.__closure__)
            names[name].__kwdefaults__ = found.__kwdefaults__
    return names


def on_handles(function: Any) -> Any:
    return _rebound(function.__module__)[function.__name__]
