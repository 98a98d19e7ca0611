"""Lists of arrays as one real float64 vector on the host, which is what a gradient check compares."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.values import ON_HOST, Value, concrete, placement, spec_of

Host: TypeAlias = np.ndarray[Any, Any]


def on_host(value: Value) -> Host:
    """Not always a copy."""
    value = concrete(value, np.ndarray)
    return np.asarray(value) if type(value) in ON_HOST else (placement(value) or NUMPY).to_numpy(value)


def largest(array: Host) -> float:
    """The size of the largest finite element."""
    return float(np.max(np.abs(array), initial=0, where=np.isfinite(array)))


def length(array: Host) -> Any:
    """The 2-norm along the last axis, without overflow."""
    scale = np.max(np.abs(array), axis=-1, keepdims=True, initial=0)
    scaled = array / np.where(scale > 0, scale, 1)
    return scale[..., 0] * np.sqrt(np.einsum("...i,...i", scaled, scaled))


def gaps(found: Host, expected: Host) -> Host:
    """Distances, with 0 between NaNs and between equal infinities, and inf from a NaN to a number."""
    same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    distance = np.abs(found - expected)
    return np.where(same, 0, np.where(np.isnan(distance), np.inf, distance))


def flat(array: Host) -> Host:
    """A complex number takes two places."""
    wide = np.ascontiguousarray(array, np.complex128 if array.dtype.kind == "c" else np.float64)
    return wide.reshape(-1).view(np.float64)


def packed(values: Sequence[Value]) -> Host:
    return np.concatenate([np.zeros(0), *(flat(on_host(value)) for value in values)])


class Layout:
    """Where each array's elements lie in the vector, and what users call them."""

    def __init__(self, values: Sequence[Value], names: Sequence[str]) -> None:
        self.specs, self.names = list(map(spec_of, values)), list(names)
        sizes = [math.prod(shape) * (1 + (dtype.kind == "c")) for shape, dtype in self.specs]
        ends = list(itertools.accumulate(sizes, initial=0))
        self.spans, self.size = list(map(slice, ends, ends[1:])), ends[-1]

    def arrays(self, vector: Host, *, wide: bool = False) -> list[Host]:
        """The inverse of `packed`, in the arrays' own dtypes unless `wide`."""
        parts = [
            vector[span].view(np.complex128 if dtype.kind == "c" else np.float64).reshape(shape)
            for span, (shape, dtype) in zip(self.spans, self.specs)
        ]
        return (
            parts if wide else [part.astype(spec.dtype, copy=False) for part, spec in zip(parts, self.specs)]
        )

    def rounded(self, vector: Host) -> Host:
        """The nearest vector that the arrays' dtypes hold."""
        return packed(self.arrays(vector))

    def label(self, position: int) -> str:
        number = next(n for n, span in enumerate(self.spans) if position < span.stop)
        (shape, dtype), offset = self.specs[number], position - self.spans[number].start
        offset, part = divmod(offset, 1 + (dtype.kind == "c"))
        name = f"{self.names[number]}{list(map(int, np.unravel_index(offset, shape))) or ''}"
        return f"{('Re', 'Im')[part]} {name}" if dtype.kind == "c" else name
