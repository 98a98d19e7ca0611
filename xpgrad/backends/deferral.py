"""Make an array class's operators step aside for operands that ask them to."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

_ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
_BITWISE = ["and", "or", "xor", "lshift", "rshift"]
_COMPARISONS = ["lt", "le", "gt", "ge", "eq", "ne"]


class TakesOperators:
    """An operand whose reflected operators must be used, whatever array is on its left."""

    __slots__ = ()

    def _as_plain_operand(self) -> Any:
        """The plain array to write into another plain array. Raises if that would lose something."""
        raise NotImplementedError


def _deferring(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def operator(self: Any, other: Any, /, *rest: Any) -> Any:
        return NotImplemented if isinstance(other, TakesOperators) else method(self, other, *rest)

    return operator


def _unwrapping(method: Callable[..., Any]) -> Callable[..., Any]:
    # Deferring `a += h` would rebind `a` and silently leave its aliases unchanged.
    @functools.wraps(method)
    def write(self: Any, /, *operands: Any) -> Any:
        return method(self, *map(_plain, operands))

    return write


def _plain(operand: Any) -> Any:
    if type(operand) is tuple:
        return tuple(map(_plain, operand))
    return operand._as_plain_operand() if isinstance(operand, TakesOperators) else operand


def defer_operators(array_type: type) -> None:
    """Change what `array_type` does with a `TakesOperators` operand, and nothing else."""
    binary = _ARITHMETIC + _BITWISE
    for name in binary + _COMPARISONS:
        setattr(array_type, f"__{name}__", _deferring(getattr(array_type, f"__{name}__")))
    if hasattr(array_type, "__divmod__"):
        array_type.__divmod__ = _deferring(array_type.__divmod__)
    for name in [f"i{name}" for name in binary] + ["setitem", "getitem"]:
        if hasattr(array_type, f"__{name}__"):
            setattr(array_type, f"__{name}__", _unwrapping(getattr(array_type, f"__{name}__")))
