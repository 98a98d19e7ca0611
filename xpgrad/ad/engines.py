"""The tape and forward engines, behind the protocol."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.ad import forward, tape
from xpgrad.ad.engine import Arrays, FlatFunction
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.numpy_loops import keep_freed_memory
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.handle import Handle
from xpgrad.core.operands import cast, unbox
from xpgrad.core.primitive import VALUE
from xpgrad.core.scratch import is_staging
from xpgrad.core.values import Trace, Value, dtype_of, join, placement
from xpgrad.errors import ShapeError


def handles(values: Sequence[Value]) -> Arrays:
    return tuple(map(Handle, values))


def values_of(arrays: Sequence[Any]) -> list[Value]:
    return list(map(unbox, arrays))


def on_values(f: FlatFunction) -> Callable[[Sequence[Value]], list[Value]]:
    return lambda values: values_of(f(*handles(values)))


def matching(given: Any, like: Value, what: str) -> Value:
    """`given` as a tangent or cotangent of `like`, with its dtype and backend. None is zero."""
    if given is None:
        return ops.zeros_like(like)
    value = given._value if type(given) is Handle and Trace.direct else None
    if type(value) is type(like) is np.ndarray and value.shape == like.shape and value.dtype is like.dtype:
        return value
    value = cast(given, dtype_of(like))
    if tuple(value.shape) != tuple(like.shape):
        raise ShapeError(
            f"{what} has shape {tuple(value.shape)}, but belongs to an array of shape {tuple(like.shape)}."
        )
    return ops.spread(value, tuple(like.shape), join([placement(like) or NUMPY, placement(value)], what))


def from_engine(found: Sequence[Any], like: Sequence[Value]) -> list[Value]:
    if len(found) != len(like):
        raise ShapeError(f"The engine returned {len(found)} derivatives for {len(like)} arrays.")
    return [matching(given, own, "A derivative from the engine") for given, own in zip(found, like)]


class TapeEngine:
    name = "tape"
    nests = True
    batches = True

    def vjp(self, f: FlatFunction, primals: Arrays) -> tuple[Arrays, Callable[..., Arrays]]:
        values = values_of(primals)
        specs = [(tuple(value.shape), dtype_of(value), placement(value)) for value in values]
        if not is_staging():
            keep_freed_memory()
        outputs, pullback = tape.record(on_values(f), values, [VALUE] * len(values))

        def conjugated(cotangents: Arrays, *, consume: bool = False) -> Arrays:
            # Rules transpose without conjugating. Doing so at both ends makes the gradient of |z|^2 be 2z.
            found = pullback(list(map(ops.conjugate, values_of(cotangents))), consume=consume)
            return handles(
                [
                    ops.zeros(*spec) if t is None else ops.conjugate(masks.dense(t))
                    for t, spec in zip(found, specs)
                ]
            )

        return handles(outputs), conjugated


class ForwardEngine:
    name = "forward"
    nests = True
    batches = True

    def jvp(self, f: FlatFunction, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        outputs, found = forward.push(on_values(f), values_of(primals), values_of(tangents))
        return handles(outputs), handles(masks.filled(found, outputs))
