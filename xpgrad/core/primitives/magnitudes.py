"""Squares of absolute values, norms and standard deviations.

`abs(z) ** 2` is smooth at 0, where `abs` is not, so the chain rule alone would give it no curvature there.
"""

from __future__ import annotations

from collections.abc import Callable

from xpgrad.core import primitives as ops
from xpgrad.core.frames import current_frame
from xpgrad.core.values import Value, dtype_of


def noted(size: Value, squared: Callable[[], Value]) -> Value:
    """`size`, whose square is also `squared()`, which has no kink."""
    frame = current_frame()
    if frame is not None and frame.derivatives > 1:
        frame.note("square", size, squared)
    return size


def square(x: Value) -> Value:
    frame = current_frame()
    squared = None if frame is None or frame.notes is None else frame.noted("square", x)
    if squared is None:
        return ops.square(x)
    return ops.where(
        ops.equal(x, 0), ops.convert(ops.reshaped(squared(), x.shape), dtype_of(x)), ops.square(x)
    )


def squared_size(x: Value) -> Value:
    if dtype_of(x).kind == "c":
        return ops.add(ops.square(ops.real(x)), ops.square(ops.imag(x)))
    return square(x)


def absolute(x: Value) -> Value:
    return noted(ops.absolute(x), lambda: squared_size(x))


def hypot(x: Value, y: Value) -> Value:
    return noted(ops.hypot(x, y), lambda: ops.add(square(x), square(y)))
