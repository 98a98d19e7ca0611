"""Numbers on the host that may change between calls of a compiled step, and the dtypes of an update."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.cells import HostCell
from xpgrad.core.custom import custom_jvp
from xpgrad.core.frames import current_frame
from xpgrad.core.handle import Handle, weak
from xpgrad.core.operands import unbox
from xpgrad.core.values import (
    HOST_SCALARS,
    Tracer,
    Value,
    dtype_of,
    has_derivative,
    is_inexact,
    may_have_derivative,
    placement,
)
from xpgrad.errors import UnsupportedError


class Number(HostCell):
    """A rate or a count. It comes back to the host even if a device worked it out."""

    __slots__ = ()

    def _storable(self, value: Value) -> Value:
        if type(value) in HOST_SCALARS or isinstance(value, Tracer):
            return value
        return (placement(value) or NUMPY).to_numpy(value)[()]

    def get(self) -> Any:
        """A Python number, or inside a transform a handle that acts as one."""
        return self._read().item() if current_frame() is None else weak(self._read())


def working_dtype(dtype: DType) -> DType:
    """float16 has neither the range for squared gradients nor the digits for running sums."""
    return np.promote_types(dtype, np.float32)


def beside(number: Value, array: Value) -> Value:
    """A float64 scalar as an operand for `array`. A Python float costs a device no transfer."""
    return ops.convert(number, dtype_of(array)) if isinstance(number, Tracer) else float(number)


def _refuse_derivative(*_: Any) -> Any:
    raise UnsupportedError(
        "An optimiser keeps its state, its options and a module's parameters in cells, which carry no "
        "derivative, so differentiating through it would be wrong. Use SGD without momentum on a tree of "
        "arrays, write the update with xp and carry its state, or use xg.stop_gradient."
    )


_underivable = custom_jvp(lambda x: x)
_underivable.defjvp(_refuse_derivative)


def for_cells(value: Value) -> Value:
    """`value`, which is to go into state. It raises now, or when a loop is differentiated, if it must."""
    if has_derivative(value):
        _refuse_derivative()
    frame = current_frame()
    if frame is not None and frame.derivatives and is_inexact(value) and may_have_derivative(value):
        return unbox(_underivable(Handle(value)))
    return value
