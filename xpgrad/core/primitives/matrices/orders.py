"""Rules that are exact to as many orders as will be taken.

A rule often solves a linear equation that is diagonal at the point and not next to it. Holding the
diagonal fixed, each substitution of the rest, which is zero but has derivatives, gains one order.
"""

from __future__ import annotations

from xpgrad.core import primitives as ops
from xpgrad.core.frames import current_frame
from xpgrad.core.rules import Unary, same
from xpgrad.core.staging import Staging
from xpgrad.core.values import Tracer, Value


def orders_wanted(x: Value) -> int:
    """How many times, at most, what is computed from `x` will be differentiated."""
    count = 0
    while isinstance(x, Tracer) and not isinstance(x.trace, Staging):
        count, x = count + x.trace.differentiates, x.primal
    if not isinstance(x, Tracer) or x.trace.outermost:
        return count
    # A loop body is recorded first, and then differentiated by the operators around the loop.
    frame = current_frame()
    while frame is not None and frame.id > x.trace.id:
        frame = frame.parent
    return count + (0 if frame is None else frame.derivatives)


class _Vanishing(Unary):
    def __call__(self, x: Value) -> Value:
        # Compiled code need not work `x` out.
        is_final = isinstance(x, Tracer) and x.trace.outermost
        return ops.zeros_like(x) if is_final else super().__call__(x)


# Zero, with the derivatives of its operand.
vanishing: Unary = _Vanishing("vanishing", same, impl=lambda backend, x: backend.xp.zeros_like(x))
