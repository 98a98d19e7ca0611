"""Making a layer's cells from its `device` and `dtype` arguments."""

from __future__ import annotations

from typing import Any

from xpgrad.backends.selection import resolve
from xpgrad.core import primitives as ops
from xpgrad.core.frames import ambient_backend
from xpgrad.core.operands import as_dtype, as_shape, box_new
from xpgrad.nn import init
from xpgrad.nn.cells import Buffer, Parameter


class Factory:
    """`device` names a backend, as for `xg.to`. The dtype is float32 unless one is given."""

    def __init__(self, device: Any, dtype: Any) -> None:
        self.backend = ambient_backend() if device is None else resolve(device)
        self.dtype = as_dtype("float32" if dtype is None else dtype)

    def _zeros(self, shape: Any, dtype: Any) -> Any:
        return box_new(ops.zeros(as_shape(shape), dtype, self.backend))

    def parameter(self, *shape: int) -> Parameter:
        return Parameter(self._zeros(shape, self.dtype))

    def buffer(self, *shape: int) -> Buffer:
        return Buffer(self._zeros(shape, self.dtype))

    def counter(self) -> Buffer:
        return Buffer(self._zeros((), self.backend.default_dtype("i")))


def draw_for_fan(fan: int, *parameters: Parameter | None) -> None:
    """Uniform within `1 / sqrt(fan)` of 0, which is what most of PyTorch's layers come to."""
    bound = fan**-0.5 if fan else 0.0
    for parameter in parameters:
        if parameter is not None:
            init.uniform_(parameter, -bound, bound)
