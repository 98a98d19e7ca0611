"""The real and imaginary parts of a complex handle, as views that can be written to."""

from __future__ import annotations

import math

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.parts import Layout
from xpgrad.core.values import Value, dtype_of


def from_parts(real: Value, imag: Value) -> Value:
    """Complex values from two real ones of one dtype. `real + 1j * imag` would let a NaN or an infinity
    into the other part, and lose the sign of a zero, which picks the side of a branch cut."""
    dtype = np.promote_types(dtype_of(real), np.complex64)
    number, zero = dtype.type, dtype_of(imag).type(0)
    finite = ops.isfinite(imag)
    # Each term's other part is -0, which adds nothing even to -0.
    turned = ops.multiply(ops.convert(ops.where(finite, imag, zero), dtype), number(complex(-0.0, 1)))
    infinite = ops.where(ops.less(imag, zero), number(complex(0, -math.inf)), number(complex(0, math.inf)))
    rest = ops.where(ops.equal(imag, imag), infinite, number(complex(0, math.nan)))
    return ops.add(ops.conj(ops.convert(real, dtype)), ops.where(finite, turned, rest))


class RealPart:
    def read(self, parent: Value) -> Value:
        return ops.real(parent)

    def write(self, parent: Value, new: Value) -> Value:
        return from_parts(new, ops.imag(parent))

    def layout(self, parent: Layout) -> Layout | None:
        return None


class ImaginaryPart:
    def read(self, parent: Value) -> Value:
        return ops.imag(parent)

    def write(self, parent: Value, new: Value) -> Value:
        return from_parts(ops.real(parent), new)

    def layout(self, parent: Layout) -> Layout | None:
        return None
