"""Max and average pooling, with fixed or adaptive windows, over one to three axes."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.eager_kernels import SMALLEST, Composite
from xpgrad.core.frames import as_layer, exporter
from xpgrad.core.operands import array_value, box, unshared
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.errors import ArgumentTypeError, ArgumentValueError
from xpgrad.nn.functional import windows
from xpgrad.nn.functional.arguments import constant, float_values, per_axis, require_image
from xpgrad.nn.functional.windows import Windows

F = TypeVar("F", bound=Callable[..., Any])


def _named(name: str, function: F) -> F:
    function.__name__ = function.__qualname__ = name
    return function


def _regular(
    x: Value, rank: int, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool
) -> list[Windows]:
    require_image(x, rank, "Pooling")
    taps, widths = per_axis(size, rank, "kernel_size"), per_axis(padding, rank, "padding", 0)
    if any(width > k // 2 for width, k in zip(widths, taps)):
        raise ArgumentValueError(f"The padding {widths} must be at most half of the kernel size {taps}.")
    steps = taps if stride is None or np.size(stride) == 0 else per_axis(stride, rank, "stride")
    options = zip(x.shape[-rank:], taps, steps, widths, per_axis(dilation, rank, "dilation"))
    return [windows.regular(*option, bool(ceil)) for option in options]


def _adaptive(x: Value, rank: int, output_size: Any) -> list[Windows]:
    require_image(x, rank, "Pooling")
    sizes = x.shape[-rank:]
    if isinstance(output_size, (list, tuple)) and len(output_size) == rank:
        output_size = [size if count is None else count for size, count in zip(sizes, output_size)]
    return list(map(windows.adaptive, sizes, per_axis(output_size, rank, "output_size")))


def _window_maxima(x: Value, *, spans: Sequence[Windows], return_indices: bool) -> list[Value]:
    arrays, first = [x], len(x.shape) - len(spans)
    if return_indices:
        places = ops.reshaped(ops.arange(math.prod(x.shape[first:]), placement(x)), x.shape[first:])
        arrays.append(ops.spread(places, x.shape, placement(x)))
    # The last axis first, so that of tied elements the first in C order wins.
    for axis, own in reversed(list(enumerate(spans, first))):
        arrays = windows.max_along(arrays, axis, own)
    return arrays


def _note_pool(name: str, result: Any, x: Value, spans: Sequence[Windows], **options: int) -> Any:
    """ONNX pools floats that have a batch axis, in even windows that do not lie wholly in the padding."""
    if not exporter() or len(x.shape) != len(spans) + 2 or dtype_of(x).kind != "f":
        return result
    if all(own.positions.shape == (1, size) and own.inside.all() for own, size in zip(spans, x.shape[2:])):
        return as_layer(f"Global{name}", result, x)
    taps = tuple(own.positions.shape[1] for own in spans)
    before = [-int(own.positions[0, 0]) for own in spans]
    after = [max(int(own.positions[-1, -1]) + 1 - size, 0) for own, size in zip(spans, x.shape[2:])]
    if not all(own.stride for own in spans) or any(max(pair) >= k for *pair, k in zip(before, after, taps)):
        return result
    if name == "MaxPool":
        options["dilations"] = tuple(int(np.diff(own.positions[0, :2]).sum()) or 1 for own in spans)  # type: ignore[assignment]
    strides = tuple(own.stride for own in spans)
    return as_layer(name, result, x, kernel_shape=taps, strides=strides, pads=(*before, *after), **options)


def maxima(x: Value, spans: Sequence[Windows], return_indices: bool) -> Any:
    if dtype_of(x).kind not in "fiu":
        raise ArgumentTypeError(f"Max pooling takes real numbers, not {dtype_of(x)}.")
    composite = Composite(_window_maxima, (("spans", tuple(spans)), ("return_indices", bool(return_indices))))
    size = math.prod(x.shape)
    arrays = (size >= SMALLEST and composite.repaid(size * 10, x)) or composite.in_steps([x])
    results = tuple(box(unshared(array)) for array in arrays)
    return results if return_indices else _note_pool("MaxPool", results[0], x, spans)


def means(x: Value, spans: Sequence[Windows], counts: Sequence[Any]) -> Value:
    """Window sums over the outer product of `counts`, which has a number or a vector for each axis."""
    total = x
    for axis, own in enumerate(spans, len(x.shape) - len(spans)):
        total = windows.sum_along(total, axis, own)
    if all(np.ptp(count) == 0 for count in counts):
        result = ops.divide(total, math.prod(int(np.max(count)) for count in counts))
    else:
        result = ops.divide(total, constant(functools.reduce(np.multiply.outer, counts, 1.0), x))
    if exporter() and len(counts) == len(spans):
        if all(np.all(count == own.inside.sum(1)) for count, own in zip(counts, spans)):
            _note_pool("AveragePool", result, x, spans)
        elif all(np.all(count == own.inside.shape[1]) for count, own in zip(counts, spans)):
            _note_pool("AveragePool", result, x, spans, count_include_pad=1)
    return result


def adaptive_means(x: Value, rank: int, output_size: Any) -> Value:
    spans = _adaptive(x, rank, output_size)
    if all(len(own.positions) == 1 for own in spans):
        total = ops.reduce_sum(x, axes=tuple(range(len(x.shape))[-rank:]))
        return _note_pool("AveragePool", ops.divide(total, math.prod(x.shape[-rank:])), x, spans)
    return means(x, spans, [own.inside.sum(1) for own in spans])


def _max_pool(rank: int) -> Callable[..., Any]:
    def pool(
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        dilation: Any = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Any:
        """The largest element of each window. Of tied ones, the first gets the whole derivative."""
        x = array_value(input)
        return maxima(x, _regular(x, rank, kernel_size, stride, padding, dilation, ceil_mode), return_indices)

    return _named(f"max_pool{rank}d", pool)


def _avg_pool(rank: int) -> Callable[..., Any]:
    def pool(
        input: Any,
        kernel_size: Any,
        stride: Any = None,
        padding: Any = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Any:
        """The mean of each window, or its sum over `divisor_override`."""
        (x,), dtype = float_values(input)
        spans = _regular(x, rank, kernel_size, stride, padding, 1, ceil_mode)
        if divisor_override == 0:
            raise ArgumentValueError("divisor_override must not be 0.")
        ends = np.add(x.shape[-rank:], per_axis(padding, rank, "padding", 0))
        counted = [own.positions < end if count_include_pad else own.inside for own, end in zip(spans, ends)]
        counts = [taps.sum(1) for taps in counted] if divisor_override is None else [divisor_override]
        return box(ops.convert(means(x, spans, counts), dtype))

    return _named(f"avg_pool{rank}d", pool)


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    def pool(input: Any, output_size: Any, return_indices: bool = False) -> Any:
        """Max pooling to `output_size`, in which None keeps an axis."""
        x = array_value(input)
        return maxima(x, _adaptive(x, rank, output_size), return_indices)

    return _named(f"adaptive_max_pool{rank}d", pool)


def _adaptive_avg_pool(rank: int) -> Callable[..., Any]:
    def pool(input: Any, output_size: Any) -> Any:
        """Average pooling to `output_size`, in which None keeps an axis."""
        (x,), dtype = float_values(input)
        return box(ops.convert(adaptive_means(x, rank, output_size), dtype))

    return _named(f"adaptive_avg_pool{rank}d", pool)


max_pool1d, max_pool2d, max_pool3d = map(_max_pool, (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = map(_avg_pool, (1, 2, 3))
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = map(_adaptive_max_pool, (1, 2, 3))
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = map(_adaptive_avg_pool, (1, 2, 3))
