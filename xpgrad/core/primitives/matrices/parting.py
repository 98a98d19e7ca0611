"""Second derivatives of symmetric functions of a spectrum in which values repeat.

They hold a term `(g[i] - g[j]) / (w[i] - w[j])`, where `g` is the gradient of the caller's function. At
`w[i] == w[j]` no rule can know it, so such values are moved a little apart. They move by as much up as down,
which changes a symmetric function only by rounding, and its derivatives in the second half of their digits.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.primitives.matrices.algebra import (
    column_sums,
    epsilon,
    from_row,
    gaps,
    over,
    pairs,
    repeated,
    under_diagonal,
)
from xpgrad.core.primitives.matrices.orders import orders_wanted, vanishing
from xpgrad.core.values import Value, dtype_of


def parted(values: Value, x: Value, in_basis: Callable[[], Value], *, falling: bool = False) -> Value:
    """The `values` of `x`. `in_basis()` is `x` in the fixed basis in which it is diagonal at this point."""
    dtype = dtype_of(values)
    if values.shape[-1] < 2 or 0 in x.shape or ops.real_dtype(dtype) != np.float64 or orders_wanted(x) != 2:
        return values
    fixed = ops.stop_gradient(values)
    together = pairs(repeated(fixed))
    after = ops.convert(ops.logical_and(together, under_diagonal(together)), dtype)
    places = from_row(column_sums(ops.subtract(ops.transposed(after), after)))
    step = ops.multiply(ops.absolute(fixed), math.sqrt(epsilon(values)) * (-0.5 if falling else 0.5))
    shift = ops.multiply(places, ops.convert(step, dtype))
    moved = ops.add(fixed, shift)
    coupling = vanishing(in_basis())
    is_idle = ops.logical_or(ops.logical_not(together), repeated(moved))
    repulsion = over(ops.multiply(coupling, ops.transposed(coupling)), gaps(moved), is_idle)
    return ops.add(values, ops.add(shift, ops.convert(from_row(column_sums(repulsion)), dtype)))
