"""Sums and maxima over windows along one axis. Pooling over several axes is one after the other."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.operands import box, unbox
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.errors import ShapeError
from xpgrad.nn.functional.arguments import constant, take_along
from xpgrad.nn.functional.padding import filled_around

# Up to this many taps, a slice for each is quicker than a gather, and fuses under `jit`.
_FEW_TAPS = 8


@dataclass(frozen=True, eq=False)
class Windows:
    """Tap `k` of window `o` is at `positions[o, k]`, if `inside[o, k]`. `stride` is 0 if they are uneven."""

    positions: np.ndarray[Any, Any]
    inside: np.ndarray[Any, Any]
    stride: int

    @property
    def nearest(self) -> np.ndarray[Any, Any]:
        """`positions`, with the window's nearest real tap in place of each that is outside."""
        low = np.min(self.positions, 1, keepdims=True, where=self.inside, initial=self.positions.max())
        high = np.max(self.positions, 1, keepdims=True, where=self.inside, initial=0)
        return np.clip(self.positions, low, high)  # type: ignore[no-any-return]


@functools.lru_cache(maxsize=64)
def regular(size: int, taps: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> Windows:
    reach = size + 2 * padding - dilation * (taps - 1) - 1
    count = (reach + (stride - 1) * ceil_mode) // stride + 1
    count -= ceil_mode and (count - 1) * stride >= size + padding  # It would start in the padding.
    positions = np.arange(max(count, 0))[:, None] * stride + np.arange(taps) * dilation - padding
    inside = (positions >= 0) & (positions < size)
    if count < 1 or not inside.any(1).all():
        raise ShapeError(f"A window of {taps} with dilation {dilation} does not fit an axis of size {size}.")
    return Windows(positions, inside, stride)


@functools.lru_cache(maxsize=64)
def adaptive(size: int, count: int) -> Windows:
    if not size:
        raise ShapeError("An axis of size 0 cannot be pooled.")
    numbers = np.arange(count)[:, None]
    starts, stops = numbers * size // count, -(-(numbers + 1) * size // count)
    positions = starts + np.arange((stops - starts).max())
    return Windows(positions, positions < stops, 0 if size % count else size // count)


def _is_sliced(windows: Windows) -> bool:
    return windows.stride > 0 and windows.positions.shape[1] <= _FEW_TAPS


def _slices(x: Value, axis: int, windows: Windows, filler: float) -> list[Value]:
    """One array for each tap."""
    first, last = windows.positions[0].tolist(), windows.positions[-1].tolist()
    before, after = -first[0], last[-1] + 1 - x.shape[axis]
    x = filled_around(x, axis, before, after, dtype_of(x).type(filler))
    spans = [range(start + before, stop + before + 1, windows.stride) for start, stop in zip(first, last)]
    return [ops.slice_axis(x, axis, span) for span in spans]


def _gathered(x: Value, axis: int, windows: Windows) -> Value:
    """`x` with a window's number and its tap in place of `axis`."""
    positions = windows.positions
    if windows.inside.all() and np.array_equal(positions.ravel(), np.arange(x.shape[axis])):
        return ops.reshaped(x, (*x.shape[:axis], *positions.shape, *x.shape[axis + 1 :]))
    return take_along(x, axis, windows.nearest)


def lined_up(table: Any, x: Value, after: int) -> Value:
    """A host table where `x` is, followed by `after` axes of size 1."""
    return constant(np.reshape(table, (*np.shape(table), *(1,) * after)), x)


def _without_taps(x: Value, axis: int) -> Value:
    return ops.reshaped(x, (*x.shape[: axis + 1], *x.shape[axis + 2 :]))


def sum_along(x: Value, axis: int, windows: Windows) -> Value:
    if _is_sliced(windows):
        return functools.reduce(ops.add, _slices(x, axis, windows, 0))
    taps = _gathered(x, axis, windows)
    if not windows.inside.all():
        taps = ops.where(lined_up(windows.inside, x, len(x.shape) - axis - 1), taps, dtype_of(x).type(0))
    return _without_taps(ops.reduce_sum(taps, axes=(axis + 1,)), axis)


def max_along(arrays: list[Value], axis: int, windows: Windows) -> list[Value]:
    """Each array's element where the first has its first maximum, or a NaN. The others are discarded."""
    x, dtype = arrays[0], dtype_of(arrays[0])
    if not _is_sliced(windows):
        groups = [_gathered(array, axis, windows) for array in arrays]
        winners = box(ops.argmax(groups[0], axis=axis + 1, dtype=(placement(x) or NUMPY).default_dtype("i")))
        return [
            _without_taps(unbox(xp.take_along_axis(box(g), winners, axis=axis + 1)), axis) for g in groups
        ]
    lowest = -math.inf if dtype.kind == "f" else np.iinfo(dtype).min
    best, *others = zip(
        *[_slices(array, axis, windows, 0 if n else lowest) for n, array in enumerate(arrays)]
    )
    for number, tap in enumerate(others, 1):
        wins = ops.less(best[0], tap[0])
        if dtype.kind == "f":
            wins = ops.logical_or(wins, ops.isnan(tap[0]))
        # The first real tap beats the padding even if it is as low.
        if (is_first := windows.inside[:, number] & ~windows.inside[:, number - 1]).any():
            wins = ops.logical_or(wins, lined_up(is_first, x, len(x.shape) - axis - 1))
        best = tuple(ops.where(wins, new, old) for new, old in zip(tap, best))
    return list(best)
