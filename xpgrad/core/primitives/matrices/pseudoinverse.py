"""The pseudoinverse, in factors."""

from __future__ import annotations

from typing import NamedTuple

from xpgrad.core import primitives as ops
from xpgrad.core.primitives.matrices.algebra import as_column, as_row, dagger, dot, only, over
from xpgrad.core.primitives.matrices.orders import orders_wanted, vanishing
from xpgrad.core.primitives.matrices.svd import above, svd
from xpgrad.core.values import Value


class Truncated(NamedTuple):
    """The thin SVD of `x`, and which of its singular values are kept."""

    x: Value
    values: Value
    u: Value
    v: Value
    kept: Value

    def divide(self, b: Value) -> Value:
        """`inv(U^H x V) @ b` among the kept values, and 0 among the others."""
        divisor = as_column(ops.stop_gradient(self.values))
        dropped, orders = as_column(ops.logical_not(self.kept)), orders_wanted(self.x)
        found = over(b, divisor, dropped)
        if orders:
            change = only(as_row(self.kept), vanishing(dot(dagger(self.u), dot(self.x, self.v))))
            for _ in range(orders):
                found = over(ops.subtract(b, dot(change, found)), divisor, dropped)
        return found


def truncated(x: Value, cutoff: Value) -> Truncated:
    """`cutoff` is relative to the largest singular value. Its shape is that of the stack, and then 1."""
    values, u, v = svd(x, cutoff, full=False)
    return Truncated(x, values, u, v, above(values, cutoff))
