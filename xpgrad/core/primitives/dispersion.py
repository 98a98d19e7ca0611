"""Variance and standard deviation, which are right wherever they are representable, as are their slopes.

They take float32 or wider, reduce over at least one element, and divide the squares by a positive `count`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import Primitive, Pullback
from xpgrad.core.values import Params, Shape, Spec, Trace, Tracer, Value, dtype_of


class _Deviations(NamedTuple):
    """The distances from the mean and their variance, once the data is multiplied by `scale`."""

    distances: Value
    variance: Value
    scale: Value


def _parts(x: Value) -> list[Value]:
    return [ops.real(x), ops.imag(x)] if dtype_of(x).kind == "c" else [x]


def _size(x: Value, axes: Shape) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def _mean(x: Value, axes: Shape) -> Value:
    return ops.divide(ops.reduce_sum(x, axes=axes), _size(x, axes))


def _mean_square(x: Value, axes: Shape, count: float) -> Value:
    squares = functools.reduce(ops.add, map(ops.square, _parts(x)))
    return ops.divide(ops.reduce_sum(squares, axes=axes), count)


def _ordinary(x: np.ndarray[Any, Any], axes: Shape, count: float) -> _Deviations | None:
    """The plain formula, if no square left the range and the spread is more than the mean's rounding."""
    limits, mean = np.finfo(x.dtype), _mean(x, axes)
    distances = x - mean
    variance = _mean_square(distances, axes, count)
    noise = np.square(np.abs(mean) * (limits.eps * _size(x, axes))) * (_size(x, axes) / count)
    if ((variance > noise + limits.tiny / limits.eps) & (variance < limits.max * limits.eps)).all():
        return _Deviations(distances, variance, limits.dtype.type(1))
    return None


def _deviations(x: Value, axes: Shape, count: float) -> _Deviations:
    if type(x) is np.ndarray and (found := _ordinary(x, axes, count)) is not None:
        return found
    dtype, parts = dtype_of(x), _parts(ops.stop_gradient(x))
    number, bound = dtype_of(parts[0]).type, 2.0 ** (np.finfo(dtype).maxexp // 3)
    ends = [(ops.reduce_min(part, axes=axes), ops.reduce_max(part, axes=axes)) for part in parts]
    # The mean of equal numbers may round to another, so constant data is moved to 0.
    shift, *imaginary = [ops.convert(ops.where(ops.equal(*pair), pair[0], number(0)), dtype) for pair in ends]
    shift = ops.add(shift, ops.multiply(imaginary[0], 1j)) if imaginary else shift
    # A power of two changes no digit.
    width = functools.reduce(ops.maximum, [ops.subtract(high, low) for low, high in ends])
    scale = ops.where(ops.less(bound, width), number(bound**-2), number(1))
    scale = ops.where(
        ops.logical_and(ops.less(0, width), ops.less(width, 1 / bound)), number(bound**2), scale
    )
    scaled = ops.multiply(ops.subtract(x, shift), ops.convert(scale, dtype))
    distances = ops.subtract(scaled, _mean(scaled, axes))
    return _Deviations(distances, _mean_square(distances, axes, count), scale)


def _variance(x: Value, *, axes: Shape, count: float) -> Value:
    _, scaled, scale = _deviations(x, axes, count)
    return ops.divide(ops.divide(scaled, scale), scale)


def _variance_slope(x: Value, *, axes: Shape, count: float) -> Value:
    distances, _, scale = _deviations(ops.stop_gradient(x), axes, count)
    slope = ops.divide(ops.multiply(distances, 2 / count), ops.convert(scale, dtype_of(x)))
    if not isinstance(x, Tracer):
        return slope
    # The slope is linear in `x`, so its own derivatives need no scale, which they could overflow.
    return ops.differentiated_as(ops.multiply(ops.subtract(x, _mean(x, axes)), 2 / count), slope)


def _deviation(x: Value, *, axes: Shape, count: float) -> Value:
    _, scaled, scale = _deviations(x, axes, count)
    return ops.divide(ops.sqrt(scaled), scale)


def _deviation_slope(x: Value, *, axes: Shape, count: float) -> Value:
    distances, scaled, _ = _deviations(x, axes, count)
    # Constant data is a kink, where every derivative is 0.
    constant, dtype = ops.equal(scaled, 0), dtype_of(x)
    root = ops.sqrt(ops.where(constant, dtype_of(scaled).type(1), scaled))
    slope = ops.multiply(distances, ops.convert(ops.divide(1 / count, root), dtype))
    return ops.where(constant, dtype.type(0), slope) if isinstance(x, Tracer) else slope


class Dispersion(Primitive):
    """A real reduction of real or complex data. `in_steps` computes it from other primitives."""

    differentiable = True
    passes_masks = True

    def __init__(self, name: str, in_steps: Callable[..., Value], slope: Callable[..., Value]) -> None:
        super().__init__(name, impl=self._impl, shape=self._shape, batch=self._batch)
        self.in_steps = in_steps
        self.slope = slope

    def _impl(self, backend: Any, x: Value, **params: Any) -> Value:
        with np.errstate(all="ignore"):
            return self.in_steps(x, **params)

    def _shape(self, x: Value, *, axes: Shape, count: float) -> Spec:
        return Spec(ops.reduced_shape(x.shape, axes), ops.real_dtype(dtype_of(x)))

    def _batch(
        self, args: Sequence[Value], batched: Sequence[bool], size: int, *, axes: Shape, count: float
    ) -> Value:
        return self(args[0], axes=ops.after_batch(axes), count=count)

    def _sloped(self, t: Any, x: Value, params: Params) -> Any:
        with np.errstate(all="ignore"):
            slope, t = ops.conjugate(self.slope(x, **params)), masks.project(t, dtype_of(x))
            return (
                masks.through(ops.multiply, t, (slope,))
                if type(t) is masks.Masked
                else ops.multiply(t, slope)
            )

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        out = self(*args, **params)
        terms = masks.project(self._sloped(tangents[0], args[0], params), dtype_of(out))
        return out, masks.unbroadcast(terms, out.shape, keep_mask=True)

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        return self(*args, **params), lambda t: [self._sloped(t, args[0], params)]


variance = Dispersion("variance", _variance, _variance_slope)
standard_deviation = Dispersion("standard_deviation", _deviation, _deviation_slope)
