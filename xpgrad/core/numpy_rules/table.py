"""Which rule stands for which NumPy function."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from xpgrad.core.xp.numpy_protocols import UFUNCS
from xpgrad.errors import UnsupportedError

__all__ = ["FUNCTIONS", "UFUNCS", "NoRule", "Rule", "register", "rule"]

Rule: TypeAlias = Callable[..., Any]
_R = TypeVar("_R", bound=Rule)

FUNCTIONS: dict[Any, Rule] = {}


class NoRule(UnsupportedError):
    """Raised by a rule, before it writes anything, with the option that it does not cover."""


def register(names: str, function: Rule) -> None:
    """Names are paths from `numpy`, such as "linalg.norm". One that this NumPy lacks is passed over."""
    if "<locals>" in getattr(function, "__qualname__", ""):  # Python names it when an argument is wrong.
        function.__qualname__ = " or ".join(names.split())
    for name in names.split():
        found = functools.reduce(lambda holder, part: getattr(holder, part, None), name.split("."), np)  # type: ignore[arg-type,return-value]
        if found is not None:
            (UFUNCS if isinstance(found, np.ufunc) else FUNCTIONS)[found] = function


def rule(names: str) -> Callable[[_R], _R]:
    def registered(function: _R) -> _R:
        register(names, function)
        return function

    return registered
