"""Discrete Fourier transforms."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.operands import (
    array_value,
    as_axis,
    as_dtype,
    as_ints,
    box,
    box_new,
    cast,
    unbox,
    unshared,
)
from xpgrad.core.primitives.fft import complex_dtype, complex_fft, inverse_real_fft, real_fft, with_length
from xpgrad.core.values import HOST_SCALARS, Value, dtype_of, placement
from xpgrad.core.xp.dtypes import backend_for
from xpgrad.core.xp.statistics import inexact
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, AxisError, ShapeError

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

# For each norm, what the forward and the inverse transform divide by.
_SCALINGS = {
    None: ("none", "length"),
    "backward": ("none", "length"),
    "ortho": ("root", "root"),
    "forward": ("length", "none"),
}


def _scaling(norm: Any, *, inverse: bool) -> str:
    if not (norm is None or isinstance(norm, str)) or norm not in _SCALINGS:
        raise ArgumentValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}.")
    return _SCALINGS[norm][inverse]


def _complex_input(x: Any) -> Value:
    value = inexact(x)
    return ops.convert(value, complex_dtype(dtype_of(value)))


def _real_input(x: Any, name: str) -> Value:
    value = inexact(x)
    if dtype_of(value).kind == "c":
        raise ArgumentTypeError(f"{name} takes real numbers, not {dtype_of(value)}. Use fft or fftn.")
    return ops.convert(value, np.promote_types(dtype_of(value), np.float32))


def _length(n: Any, default: int = 0) -> int:
    (length,) = [default] if n is None else as_ints([n], "The length of a transform")
    if length < 1:
        raise ArgumentValueError(f"A Fourier transform needs at least 1 point, not {length}.")
    return length


def _resized(value: Value, axis: int, length: int) -> Value:
    """`value` cropped, or padded with zeros, at the end of `axis`."""
    missing = length - value.shape[axis]
    if missing <= 0:
        return ops.slice_axis(value, axis, range(length)) if missing else value
    padding = ops.zeros(with_length(tuple(value.shape), axis, missing), dtype_of(value), placement(value))
    return ops.concat(value, padding, axis=axis)


def _each_axis(value: Value, axes: Any) -> list[int]:
    """Unlike a reduction's axes these may repeat, as in NumPy."""
    rank = len(value.shape)
    return [as_axis(axis, rank) for axis in (range(rank) if axes is None else as_ints(axes, "axes"))]


def _lengths_and_axes(value: Value, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """A length, or None for the default, with each axis."""
    if s is None:
        return [(None, axis) for axis in _each_axis(value, axes)]
    lengths = list(s if isinstance(s, (tuple, list)) else as_ints(s, "s"))
    chosen = _each_axis(value, range(-len(lengths), 0) if axes is None else axes)
    if len(lengths) != len(chosen):
        raise ShapeError(f"s has {len(lengths)} lengths and axes has {len(chosen)}. Give one for each axis.")
    return [(value.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, chosen)]


def _along_axes(value: Value, steps: Sequence[tuple[int, int]], *, inverse: bool, scaling: str) -> Value:
    """Complex transforms of each (length, axis) in turn. Those of different axes are done as one."""
    axes = tuple(sorted({axis for _, axis in steps}))
    if len(axes) < len(steps):
        for step in steps:
            value = _along_axes(value, [step], inverse=inverse, scaling=scaling)
        return value
    for length, axis in steps:
        value = _resized(value, axis, length)
    return complex_fft(value, axes=axes, inverse=inverse, scaling=scaling) if axes else value


def _with_defaults(value: Value, steps: Sequence[tuple[Any, int]]) -> list[tuple[int, int]]:
    return [(_length(n, value.shape[axis]), axis) for n, axis in steps]


def _complex_transform(value: Value, steps: Sequence[tuple[Any, int]], norm: Any, *, inverse: bool) -> Any:
    scaling = _scaling(norm, inverse=inverse)
    result = _along_axes(value, _with_defaults(value, steps)[::-1], inverse=inverse, scaling=scaling)
    return box(result if steps else unshared(result))


def _from_real(value: Value, steps: Sequence[tuple[Any, int]], scaling: str) -> Value:
    if not steps:
        raise AxisError("A real Fourier transform needs at least one axis.")
    *others, (n, axis) = _with_defaults(value, steps)
    half = real_fft(_resized(value, axis, n), n=n, axis=axis, scaling=scaling)
    return _along_axes(half, others[::-1], inverse=False, scaling=scaling)


def _to_real(value: Value, steps: Sequence[tuple[Any, int]], scaling: str) -> Value:
    if not steps:
        raise AxisError("A real Fourier transform needs at least one axis.")
    n, axis = steps[-1]
    n = _length(n, 2 * (value.shape[axis] - 1))
    half = _along_axes(value, _with_defaults(value, steps[:-1]), inverse=True, scaling=scaling)
    return inverse_real_fft(_resized(half, axis, n // 2 + 1), n=n, axis=axis, scaling=scaling)


def _one_axis(value: Value, n: Any, axis: Any) -> list[tuple[Any, int]]:
    return [(n, as_axis(axis, len(value.shape)))]


def fft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Any:
    """The transform along `axis`, which is first cropped or padded with zeros to `n` points."""
    value = _complex_input(x)
    return _complex_transform(value, _one_axis(value, n, axis), norm, inverse=False)


def ifft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Any:
    """The inverse of `fft`."""
    value = _complex_input(x)
    return _complex_transform(value, _one_axis(value, n, axis), norm, inverse=True)


def fftn(x: Any, /, *, s: Any = None, axes: Any = None, norm: str | None = "backward") -> Any:
    """`fft` along each of `axes`, with the lengths `s`. A length of -1 is that of the axis."""
    value = _complex_input(x)
    return _complex_transform(value, _lengths_and_axes(value, s, axes), norm, inverse=False)


def ifftn(x: Any, /, *, s: Any = None, axes: Any = None, norm: str | None = "backward") -> Any:
    """The inverse of `fftn`."""
    value = _complex_input(x)
    return _complex_transform(value, _lengths_and_axes(value, s, axes), norm, inverse=True)


def rfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Any:
    """The `n // 2 + 1` non-negative frequencies of a real signal."""
    value = _real_input(x, "rfft")
    return box(_from_real(value, _one_axis(value, n, axis), _scaling(norm, inverse=False)))


def irfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Any:
    """The real signal of `n` points whose `rfft` is `x`. An odd `n` must be given.

    The imaginary parts at frequency 0, and at `n / 2` for an even `n`, are ignored.
    """
    value = _complex_input(x)
    return box(_to_real(value, _one_axis(value, n, axis), _scaling(norm, inverse=True)))


def rfftn(x: Any, /, *, s: Any = None, axes: Any = None, norm: str | None = "backward") -> Any:
    """`rfft` along the last of `axes`, then `fft` along the others."""
    value = _real_input(x, "rfftn")
    return box(_from_real(value, _lengths_and_axes(value, s, axes), _scaling(norm, inverse=False)))


def irfftn(x: Any, /, *, s: Any = None, axes: Any = None, norm: str | None = "backward") -> Any:
    """The inverse of `rfftn`. `s` has the lengths of the result."""
    value = _complex_input(x)
    return box(_to_real(value, _lengths_and_axes(value, s, axes), _scaling(norm, inverse=True)))


def hfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Any:
    """The real spectrum, of `n` points, of the Hermitian signal whose first half is `x`."""
    value = ops.conj(_complex_input(x))
    return box(_to_real(value, _one_axis(value, n, axis), _scaling(norm, inverse=False)))


def ihfft(x: Any, /, *, n: int | None = None, axis: int = -1, norm: str | None = "backward") -> Any:
    """The inverse of `hfft`."""
    value = _real_input(x, "ihfft")
    return box(ops.conj(_from_real(value, _one_axis(value, n, axis), _scaling(norm, inverse=True))))


def _frequencies(n: int, d: Any, dtype: Any, device: Any, *, signed: bool) -> Any:
    backend, length = backend_for(device, placement(unbox(d))), _length(n)
    widest = backend.default_dtype("f")
    wanted = widest if dtype is None else as_dtype(dtype)
    if wanted.kind != "f":
        raise ArgumentTypeError(f"Frequencies have a real floating-point dtype, not {wanted}.")
    backend.native_dtype(wanted)
    spacing = cast(d, widest)
    if type(spacing) in HOST_SCALARS and spacing == 0:
        raise ArgumentValueError("The sample spacing d cannot be 0.")
    cycles = ops.arange(length if signed else length // 2 + 1, backend)
    if signed:
        cycles = ops.where(ops.less(cycles, (length + 1) // 2), cycles, ops.subtract(cycles, length))
    step = ops.divide(1, ops.multiply(spacing, length))
    return box_new(ops.convert(ops.multiply(ops.convert(cycles, widest), step), wanted))


def fftfreq(n: int, /, *, d: Any = 1.0, dtype: Any = None, device: Any = None) -> Any:
    """The frequencies of `fft` for `n` samples that are `d` apart. `d` may carry a derivative."""
    return _frequencies(n, d, dtype, device, signed=True)


def rfftfreq(n: int, /, *, d: Any = 1.0, dtype: Any = None, device: Any = None) -> Any:
    """The frequencies of `rfft` for `n` samples that are `d` apart. `d` may carry a derivative."""
    return _frequencies(n, d, dtype, device, signed=False)


def _shifted(x: Any, axes: Any, direction: int) -> Any:
    result = value = array_value(x)
    for axis in _each_axis(value, axes):
        if value.shape[axis] > 1 and 0 not in value.shape:
            result = ops.roll(result, shift=direction * (value.shape[axis] // 2), axis=axis)
    return box(unshared(value) if result is value else result)


def fftshift(x: Any, /, *, axes: Any = None) -> Any:
    """`x` with frequency 0 moved to the middle of each of `axes`."""
    return _shifted(x, axes, 1)


def ifftshift(x: Any, /, *, axes: Any = None) -> Any:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)
