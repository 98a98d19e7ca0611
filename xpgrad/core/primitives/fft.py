"""Fourier transforms of whole axes. Cropping and padding are other ops, with their own derivatives.

`scaling` says what the plain sum is divided by: 1 ("none"), the root of the length, or the length.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.rules import Rule, Smooth
from xpgrad.core.values import Shape, Spec, Value, dtype_of, placement

_FORWARD_NORM = {"none": "backward", "root": "ortho", "length": "forward"}
_INVERSE_NORM = {"none": "forward", "root": "ortho", "length": "backward"}


def complex_dtype(dtype: DType) -> DType:
    return np.promote_types(dtype, np.complex64)


def with_length(shape: Shape, axis: int, length: int) -> Shape:
    return (*shape[:axis], length, *shape[axis + 1 :])


def _transform(name: str, *, impl: Rule, shape: Rule, batch: Rule, push: Rule, pull: Rule) -> Smooth:
    def run(backend: Backend, x: Value, **params: Any) -> Value:
        if 0 in x.shape:  # dpnp would return the operand, in the wrong shape and dtype.
            size, dtype = shape(x, **params)
            return backend.xp.zeros(size, dtype=backend.native_dtype(dtype), device=backend.device)
        return impl(backend, x, **params)

    return Smooth(name, impl=run, shape=shape, batch=batch, push=[push], pull=[pull], linear_in=(0,))


def _packed(backend: Backend, x: Value) -> Value:
    # dpnp hands the strides to MKL as they are, and MKL misreads those of a broadcast.
    return x if backend is NUMPY or backend.is_contiguous(x) else backend.copy(x)


def _complex(backend: Backend, x: Value, *, axes: Shape, inverse: bool, scaling: str) -> Value:
    library, norm = backend.xp.fft, (_INVERSE_NORM if inverse else _FORWARD_NORM)[scaling]
    if len(axes) == 1:
        return (library.ifft if inverse else library.fft)(_packed(backend, x), axis=axes[0], norm=norm)
    return (library.ifftn if inverse else library.fftn)(_packed(backend, x), axes=axes, norm=norm)


def _same_transform(t: Value, *, axes: Shape, inverse: bool, scaling: str) -> Value:
    return complex_fft(t, axes=axes, inverse=inverse, scaling=scaling)


# Its matrix is symmetric, so it is its own transpose.
complex_fft: Smooth = _transform(
    "fft",
    impl=_complex,
    shape=lambda x, **params: Spec(x.shape, dtype_of(x)),
    batch=lambda args, batched, size, *, axes, **rest: complex_fft(*args, axes=ops.after_batch(axes), **rest),
    push=_same_transform,
    pull=_same_transform,
)


def _weighted(spectrum: Value, n: int, axis: int, weight: float) -> Value:
    """Half a spectrum, with `weight` on each frequency that also stands for its mirror image."""
    frequency = ops.arange(n // 2 + 1, placement(spectrum))
    paired = ops.logical_and(ops.less(0, frequency), ops.less(frequency, (n + 1) // 2))
    paired = ops.reshaped(paired, with_length((1,) * len(spectrum.shape), axis, n // 2 + 1))
    return ops.where(paired, ops.multiply(spectrum, weight), spectrum)


def _to_half(backend: Backend, x: Value, *, n: int, axis: int, scaling: str) -> Value:
    return backend.xp.fft.rfft(_packed(backend, x), axis=axis, norm=_FORWARD_NORM[scaling])


def _from_half(backend: Backend, x: Value, *, n: int, axis: int, scaling: str) -> Value:
    xp = backend.xp
    if backend is not NUMPY:
        # NumPy ignores the imaginary parts that a real signal cannot have. For cuFFT they are undefined.
        x = backend.copy(x)
        for unpaired in (0,) if n % 2 else (0, n // 2):
            key = ops.as_key(ops.along(x.shape, axis, range(unpaired, unpaired + 1)))
            x[key] = xp.astype(xp.real(x[key]), x.dtype)
    return xp.fft.irfft(x, n=n, axis=axis, norm=_INVERSE_NORM[scaling])


real_fft: Smooth = _transform(
    "rfft",
    impl=_to_half,
    shape=lambda x, *, n, axis, scaling: Spec(
        with_length(x.shape, axis, n // 2 + 1), complex_dtype(dtype_of(x))
    ),
    batch=lambda args, batched, size, *, axis, **rest: real_fft(*args, axis=axis + 1, **rest),
    push=lambda t, **params: real_fft(t, **params),
    pull=lambda t, *, n, axis, scaling: inverse_real_fft(
        _weighted(ops.conj(t), n, axis, 0.5), n=n, axis=axis, scaling=scaling
    ),
)

inverse_real_fft: Smooth = _transform(
    "irfft",
    impl=_from_half,
    shape=lambda x, *, n, axis, scaling: Spec(with_length(x.shape, axis, n), ops.real_dtype(dtype_of(x))),
    batch=lambda args, batched, size, *, axis, **rest: inverse_real_fft(*args, axis=axis + 1, **rest),
    push=lambda t, **params: inverse_real_fft(t, **params),
    pull=lambda t, *, n, axis, scaling: _weighted(
        ops.conj(real_fft(t, n=n, axis=axis, scaling=scaling)), n, axis, 2.0
    ),
)
