"""Primitives that make arrays or rearrange them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import AlwaysStaged
from xpgrad.core.rules import Linear, with_batch_axis
from xpgrad.core.values import ON_HOST, Params, Shape, Spec, Tracer, Value, dtype_of, newest_trace, placement


class Creation(AlwaysStaged):
    """Makes an array on `backend` from host scalars."""

    def locate(self, backends: Sequence[Backend | None], params: Params) -> Any:
        return params["backend"]

    def evaluate(self, args: Sequence[Value], params: Params) -> Value:
        return params["backend"].run(self.impl, *args, **params)


class _Fill(Creation):
    """A graph that is run again may find a batch or a device's scalar where it had a host scalar."""

    def __call__(self, *args: Value, **params: Any) -> Value:
        if placement(args[0]) is params["backend"] and newest_trace(args) is not None:
            return broadcast_to(args[0], shape=params["shape"])
        return super().__call__(*args, **params)


def _never_batched(args: Sequence[Value], batched: Sequence[bool], size: int, **params: Any) -> Value:
    raise AssertionError("host scalars have no batch axis")


def _fill(scalar: Value, *, shape: Shape, backend: Backend) -> Value:
    if type(scalar) not in ON_HOST:
        return backend.copy(backend.xp.broadcast_to(scalar, shape))
    if backend is NUMPY:
        array = np.empty(shape, scalar.dtype)
        array.fill(scalar)
        return array
    dtype = backend.native_dtype(scalar.dtype)
    return backend.xp.full(shape, scalar.item(), dtype=dtype, device=backend.device)


def _iota(*, size: int, dtype: DType, backend: Backend) -> Value:
    return backend.xp.arange(size, dtype=backend.native_dtype(dtype), device=backend.device)


fill = _Fill(
    "fill", impl=_fill, shape=lambda x, *, shape, backend: Spec(shape, dtype_of(x)), batch=_never_batched
)
iota = Creation(
    "iota", impl=_iota, shape=lambda *, size, dtype, backend: Spec((size,), dtype), batch=_never_batched
)


def zeros(shape: Shape, dtype: DType, backend: Backend | None) -> Value:
    return spread(dtype.type(0), shape, backend)


def zeros_like(x: Value) -> Value:
    return zeros(x.shape, dtype_of(x), placement(x))


def arange(size: int, backend: Backend | None) -> Value:
    backend = backend or NUMPY
    return iota(size=size, dtype=backend.default_dtype("i"), backend=backend)


def spread(x: Value, shape: Shape, backend: Backend | None) -> Value:
    """`x` broadcast to `shape`. A host scalar goes to `backend`."""
    backend = backend or NUMPY
    if x.shape == () and backend is not NUMPY and placement(x) is None:
        return fill(x, shape=shape, backend=backend)
    if x.shape == shape:
        return x
    if newest_trace([x]) is None and x.shape == ():
        return fill(x[()], shape=shape, backend=backend) if backend is NUMPY else broadcast_to(x, shape=shape)
    return broadcast_to(x, shape=shape)


def reshaped(x: Value, shape: Sequence[int]) -> Value:
    shape = tuple(shape)
    return x if x.shape == shape else reshape(x, shape=shape)


def permuted(x: Value, axes: Sequence[int]) -> Value:
    axes = tuple(axes)
    return x if axes == tuple(range(len(axes))) else permute(x, axes=axes)


def inverse_order(axes: Sequence[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)


def move_axis(x: Value, source: int, destination: int) -> Value:
    axes = [axis for axis in range(len(x.shape)) if axis != source]
    axes.insert(destination, source)
    return permuted(x, axes)


def after_batch(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(axis + 1 for axis in axes)


class Reshape(Linear):
    """Other ops are wrapped in so many reshapes that they take a shorter way."""

    def __call__(self, *args: Value, **params: Any) -> Value:
        if type(x := args[0]) is np.ndarray:
            return x.reshape(params["shape"])
        if isinstance(x, Tracer) and x.trace.alive:
            return x.trace.process(self, args, params)
        return super().__call__(x, **params)


reshape: Linear = Reshape(
    "reshape",
    impl=lambda backend, x, *, shape: backend.xp.reshape(x, shape),
    shape=lambda x, *, shape: Spec(shape, dtype_of(x)),
    batch=lambda args, batched, size, *, shape: reshaped(args[0], (size, *shape)),
    transpose=lambda operands, *, shape: [lambda t: reshaped(t, operands[0].shape)],
)

permute: Linear = Linear(
    "permute",
    impl=lambda backend, x, *, axes: (
        x.transpose(axes) if backend is NUMPY else backend.xp.permute_dims(x, axes)
    ),
    shape=lambda x, *, axes: Spec(tuple(x.shape[axis] for axis in axes), dtype_of(x)),
    batch=lambda args, batched, size, *, axes: permute(args[0], axes=(0, *after_batch(axes))),
    transpose=lambda operands, *, axes: [lambda t: permuted(t, inverse_order(axes))],
)


def _broadcast(backend: Backend, x: Value, *, shape: Shape) -> Value:
    if type(x) is np.ndarray and x.size == 1 and x.ndim <= len(shape):  # A tenth of the time of NumPy's own.
        view = np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
        view.setflags(write=False)
        return view
    return backend.xp.broadcast_to(x, shape)


def _batch_broadcast(args: Sequence[Value], batched: Sequence[bool], size: int, *, shape: Shape) -> Value:
    own = args[0].shape[1:]
    return broadcast_to(
        reshaped(args[0], (size, *(1,) * (len(shape) - len(own)), *own)), shape=(size, *shape)
    )


broadcast_to: Linear = Linear(
    "broadcast_to",
    impl=_broadcast,
    shape=lambda x, *, shape: Spec(shape, dtype_of(x)),
    batch=_batch_broadcast,
    transpose=lambda operands, *, shape: [lambda t: ops.sum_to(t, operands[0].shape)],
)


def _concat_shape(*parts: Value, axis: int) -> Spec:
    shape = parts[0].shape
    return Spec(
        (*shape[:axis], sum(part.shape[axis] for part in parts), *shape[axis + 1 :]), dtype_of(parts[0])
    )


def concat_spans(parts: Sequence[Value], axis: int) -> list[range]:
    ends = itertools.accumulate((part.shape[axis] for part in parts), initial=0)
    return list(itertools.starmap(range, itertools.pairwise(ends)))


concat: Linear = Linear(
    "concat",
    arity=None,
    impl=lambda backend, *parts, axis: backend.xp.concat(parts, axis=axis),
    shape=_concat_shape,
    batch=lambda args, batched, size, *, axis: concat(*with_batch_axis(args, batched, size), axis=axis + 1),
    transpose=lambda operands, *, axis: [
        lambda t, span=span: ops.slice_axis(t, axis, span) for span in concat_spans(operands, axis)
    ],
)


def stack(parts: Sequence[Value], axis: int = 0) -> Value:
    shape = (*parts[0].shape[:axis], 1, *parts[0].shape[axis:])
    return concat(*[reshaped(part, shape) for part in parts], axis=axis)


roll: Linear = Linear(
    "roll",
    impl=lambda backend, x, *, shift, axis: backend.xp.roll(x, shift, axis=axis),
    shape=lambda x, *, shift, axis: Spec(x.shape, dtype_of(x)),
    batch=lambda args, batched, size, *, shift, axis: roll(args[0], shift=shift, axis=axis + 1),
    transpose=lambda operands, *, shift, axis: [lambda t: roll(t, shift=-shift, axis=axis)],
)
