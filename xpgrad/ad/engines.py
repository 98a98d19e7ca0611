"""The tape and forward engines, behind the protocol."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.ad import forward, tape
from xpgrad.ad.engine import Arrays, FlatFunction
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.handle import Handle
from xpgrad.core.operands import unbox
from xpgrad.core.primitive import VALUE
from xpgrad.core.values import Value, placement, spec_of


def handles(values: Sequence[Value]) -> Arrays:
    return tuple(map(Handle, values))


def values_of(arrays: Sequence[Any]) -> list[Value]:
    return list(map(unbox, arrays))


def on_values(f: FlatFunction) -> Callable[[Sequence[Value]], list[Value]]:
    return lambda values: values_of(f(*handles(values)))


class TapeEngine:
    name = "tape"
    nests = True
    batches = True

    def vjp(self, f: FlatFunction, primals: Arrays) -> tuple[Arrays, Callable[..., Arrays]]:
        values = values_of(primals)
        specs = [(*spec_of(value), placement(value)) for value in values]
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
        given = [t if type(t) is masks.Masked or t is None else unbox(t) for t in tangents]
        outputs, found = forward.push(on_values(f), values_of(primals), given)
        return handles(outputs), handles(
            [ops.zeros_like(x) if t is None else masks.dense(t) for x, t in zip(outputs, found)]
        )
