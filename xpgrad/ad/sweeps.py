"""A linear map applied to many directions, a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.batching import Batched, Batching
from xpgrad.core.frames import current_frame
from xpgrad.core.loop import Loop, slice_var
from xpgrad.core.scratch import Scratch
from xpgrad.core.staging import Staging
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.errors import ArgumentTypeError, ConversionError


class Directions(Protocol):
    domain: Sequence[Value]
    count: int

    def __call__(self, number: Value, among: range) -> list[Any]:
        """For each array of `domain`, its tangent in the direction `number`, which is one of `among`."""


class LinearMap(NamedTuple):
    """`apply` takes a tangent for each array of `domain`. One may be masked, or None for zero."""

    apply: Callable[[list[Any]], list[Value]]
    domain: Sequence[Value]
    batches: bool


def chunks_form_a_loop() -> bool:
    """In a graph they do, except under differences, which must see every value."""
    frame = current_frame()
    return frame is not None and frame.stage is not None and frame.rerun is None


class _Sweep:
    def __init__(self, linear: LinearMap, directions: Directions, chunk: int, *, last: bool) -> None:
        self.linear, self.directions, self.last = linear, directions, last
        self.backend: Backend = placement(directions.domain[0]) or NUMPY
        self.count = directions.count
        self.chunks = -(-self.count // chunk)
        # Equal chunks leave the least over for a loop's last pass to waste.
        self.chunk = -(-self.count // self.chunks)

    def _results(self, first: Value, size: int, among: range) -> list[Value]:
        trace = Batching(size, self.backend)
        try:
            number = first if size == 1 else Batched(trace, ops.add(ops.arange(size, self.backend), first))
            return list(map(trace.stacked, self.linear.apply(self.directions(number, among))))
        finally:
            trace.alive = False

    def _placed(self, stacked: Value) -> Value:
        return ops.move_axis(stacked, 0, len(stacked.shape) - 1) if self.last else stacked

    def _block(self, span: range) -> list[Value]:
        first = self.backend.default_dtype("i").type(span.start)
        return list(map(self._placed, self._results(first, len(span), span)))

    def in_python(self) -> list[Value]:
        if self.chunks == 1:
            return self._block(range(self.count))
        wholes: list[Scratch] = []
        for first in range(0, self.count, self.chunk):
            self._write(wholes, range(first, min(first + self.chunk, self.count)))
        return [whole.value for whole in wholes]

    def _write(self, wholes: list[Scratch], span: range) -> None:
        for number, part in enumerate(self._block(span)):
            axis = len(part.shape) - 1 if self.last else 0
            shape = (*part.shape[:axis], self.count, *part.shape[axis + 1 :])
            if number == len(wholes):
                wholes.append(Scratch(ops.zeros(shape, dtype_of(part), placement(part)), owned=True))
            wholes[number].update(ops.index_update, part, at=ops.along(shape, axis, span))

    def as_loop(self) -> list[Value]:
        """The trace has no frame, so what is the same for all chunks stays outside the body."""
        firsts, trace = ops.multiply(ops.arange(self.chunks, self.backend), self.chunk), Staging()
        try:
            first = trace.input(slice_var(firsts))
            body, captured = trace.graph([first], self._results(first, self.chunk, range(self.count)))
        finally:
            trace.alive = False
        stacks = Loop(body, len(captured), 0, self.chunks, False).run([*captured, firsts])
        merged = [ops.reshaped(stack, (self.chunks * self.chunk, *stack.shape[2:])) for stack in stacks]
        return [self._placed(ops.slice_axis(whole, 0, range(self.count))) for whole in merged]

    def run(self) -> list[Value]:
        if self.chunks > 1 and chunks_form_a_loop():
            # Python may need a value that the body would hide: a loop's result, or a nearby point's.
            with suppress(ConversionError, ArgumentTypeError):
                return self.as_loop()
        return self.in_python()


def sweep(linear: LinearMap, directions: Directions, chunk: int, *, last: bool = False) -> list[Value]:
    """Each result of the map on all the directions, of which there is at least one, and `chunk` at once.

    They are stacked along a new first axis, or with `last` along a new last one.
    """
    if linear.batches and min(chunk, directions.count) > 1:
        # A user's rule may hand its tangent to code that takes only plain arrays.
        with suppress(ConversionError):
            return _Sweep(linear, directions, chunk, last=last).run()
    return _Sweep(linear, directions, 1, last=last).run()
