"""Reductions, running totals and products of arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.core.extras.einsum import einsum
from xpgrad.onnx.ops.shapes import part
from xpgrad.onnx.ops.table import axis_of, cast, dtype, ints, one, op, placed


def _reduction(name: str, function: Callable[..., Any]) -> None:
    @op(name, static="axes")
    def reduce(x: Any, axes: Any = None, *, keepdims: int, noop_with_empty_axes: int = 0) -> Any:
        chosen = () if axes is None else tuple(ints(axes))
        chosen = chosen or (() if noop_with_empty_axes else tuple(range(x.ndim)))
        return cast(function(x, axis=chosen, keepdims=bool(keepdims)), dtype(x))


def _real(x: Any) -> Any:
    return x if dtype(x).kind == "f" else cast(x, np.dtype("float64"))


def _extreme(is_max: bool) -> Callable[..., Any]:
    def reduce(x: Any, **options: Any) -> Any:
        if (own := dtype(x)).kind == "b":
            return (xp.any if is_max else xp.all)(x, **options)
        if 0 not in x.shape:
            return (xp.max if is_max else xp.min)(x, **options)
        limits = (math.inf, -math.inf) if own.kind == "f" else (np.iinfo(own).max, np.iinfo(own).min)
        return xp.full(xp.sum(x, **options).shape, limits[is_max], dtype=x.dtype)

    return reduce


def _log_sum_exp(x: Any, **options: Any) -> Any:
    if 0 in x.shape:
        return xp.log(xp.sum(_real(x), **options))
    return xp.special.logsumexp(_real(x), **options) if options["axis"] else x


_reduction("ReduceSum", xp.sum)
_reduction("ReduceProd", xp.prod)
_reduction("ReduceMax", _extreme(True))
_reduction("ReduceMin", _extreme(False))
_reduction("ReduceMean", lambda x, **options: xp.mean(_real(x), **options))
_reduction("ReduceL1", lambda x, **options: xp.sum(xp.abs(x), **options))
_reduction("ReduceL2", lambda x, **options: xp.linalg.vector_norm(_real(x), **options))
_reduction("ReduceSumSquare", lambda x, **options: xp.sum(xp.square(x), **options))
_reduction("ReduceLogSum", lambda x, **options: xp.log(xp.sum(_real(x), **options)))
_reduction("ReduceLogSumExp", _log_sum_exp)


def _position(name: str, find: Callable[..., Any]) -> None:
    @op(name)
    def position(x: Any, *, axis: int, keepdims: int, select_last_index: int = 0) -> Any:
        found = find(xp.flip(x, axis=axis) if select_last_index else x, axis=axis, keepdims=bool(keepdims))
        return cast(xp.subtract(x.shape[axis] - 1, found) if select_last_index else found, np.dtype("int64"))


def _running(name: str, total: Callable[..., Any]) -> None:
    @op(name, static="axis")
    def running(x: Any, axis: Any, *, exclusive: int, reverse: int) -> Any:
        axis = axis_of(axis, x.ndim)
        y = total(
            xp.flip(x, axis=axis) if reverse else x, axis=axis, dtype=x.dtype, include_initial=bool(exclusive)
        )
        y = part(y, axis, range(x.shape[axis]))
        return xp.flip(y, axis=axis) if reverse else y


_position("ArgMax", xp.argmax)
_position("ArgMin", xp.argmin)
_running("CumSum", xp.cumulative_sum)
_running("CumProd", xp.cumulative_prod)
op("MatMul")(lambda a, b: xp.matmul(a, b))
op("Det")(lambda x: xp.linalg.det(x))
op("Einsum")(lambda *xs, equation: cast(einsum(equation.replace(" ", ""), *xs), dtype(xs[0])))


@op("Gemm")
def _gemm(
    a: Any, b: Any, c: Any = None, *, alpha: float, beta: float, transA: int, transB: int, broadcast: int = 0
) -> Any:
    y = xp.matmul(a.mT if transA else a, b.mT if transB else b)
    product = dtype(y)
    y = y if alpha == 1 else xp.multiply(y, alpha)
    y = y if c is None or not beta else xp.add(y, c if beta == 1 else xp.multiply(c, beta))
    return y if product.kind == "f" else cast(y, product)


@op("DFT", static="length axis")
def _fourier(x: Any, length: Any = None, axis: Any = None, *, inverse: int, onesided: int) -> Any:
    """The last axis holds a real part and, if it has two, an imaginary one."""
    axis, is_real = axis_of(-2 if axis is None else axis, x.ndim), x.shape[-1] == 1
    wide = cast(x, np.promote_types(dtype(x), np.float32))
    z = cast(wide[..., 0], np.promote_types(dtype(x), np.complex64))
    z = z if is_real else z + cast(wide[..., 1], dtype(z)) * 1j
    count = None if length is None else int(one(length))
    if inverse and onesided:
        return cast(xp.fft.irfft(z, n=count, axis=axis)[..., None], dtype(x))
    y = (xp.fft.ifft if inverse else xp.fft.fft)(z, n=count, axis=axis)
    y = part(y, axis, range(y.shape[axis] // 2 + 1)) if onesided else y
    return cast(xp.stack([xp.real(y), xp.imag(y)], axis=-1), dtype(x))


@op("STFT", static="step length", settings="window")
def _short_time_fourier(x: Any, step: Any, window: Any = None, length: Any = None, *, onesided: int) -> Any:
    size = int(one(length)) if length is not None else x.shape[1] if window is None else window.shape[0]
    places = np.arange(0, x.shape[1] - size + 1, int(one(step)))[:, None] + np.arange(size)
    frames = xp.reshape(xp.take(x, placed(places.ravel()), axis=1), (x.shape[0], *places.shape, x.shape[2]))
    return _fourier(frames if window is None else frames * window[:, None], inverse=0, onesided=onesided)
