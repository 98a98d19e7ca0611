"""Errors that depend on values. They are an op, so compiled code raises them too."""

from __future__ import annotations

from xpgrad.backends.base import Backend
from xpgrad.core import primitives as ops
from xpgrad.core.primitives.matrices.alerts import Passing
from xpgrad.core.values import Value, dtype_of
from xpgrad.errors import ArgumentValueError


def _refuse(backend: Backend, x: Value, faults: Value, *, message: str) -> Value:
    if backend.xp.any(faults):
        raise ArgumentValueError(message)
    return x


# `unless(x, faults, message=)` is `x`, or an error if any of `faults` holds.
unless = Passing("unless", _refuse)


def magnitude(x: Value) -> Value:
    return ops.absolute(ops.stop_gradient(x))


def largest_finite(sizes: Value) -> Value:
    zero = dtype_of(sizes).type(0)
    if 0 in sizes.shape:
        return zero
    finite, axes = ops.where(ops.isfinite(sizes), sizes, zero), tuple(range(len(sizes.shape)))
    return ops.reshaped(ops.reduce_max(finite, axes=axes), ()) if axes else finite
