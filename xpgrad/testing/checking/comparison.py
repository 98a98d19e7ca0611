"""One function at one point: its values, and then each order of derivative in turn."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from xpgrad.ad.engines import ForwardEngine, TapeEngine
from xpgrad.backends.base import Backend
from xpgrad.core.values import is_inexact
from xpgrad.testing.checking import probes
from xpgrad.testing.checking.order import NoReference, Order
from xpgrad.testing.checking.subject import Lowering, Runner, Subject
from xpgrad.testing.checking.tolerance import Tolerance
from xpgrad.testing.checking.values import ValueCheck
from xpgrad.testing.checking.vectors import Layout, packed

NO_FLOATS = "no floating-point elements go in, or none come out. To compare values alone, give order=0"


class Agreement(NamedTuple):
    error: float
    notes: list[str]
    rough: bool = False


class Comparison:
    """One function at one point, with the reference on `home`."""

    def __init__(
        self,
        subject: Subject,
        home: Backend,
        order: int,
        rtol: float | None,
        atol: float | None,
        *,
        plainly: bool,
    ) -> None:
        self.subject, self.home = subject, home
        call = subject.call(home)
        self.inputs, self.point = Layout(call.primals, subject.input_names(call)), packed(call.primals)
        self.values = ValueCheck(subject, home, self.inputs.arrays(self.point), rtol, atol, plainly=plainly)
        self.tolerance: Tolerance = self.values.tolerance
        result = self.values.expected
        floats = [(leaf, name) for leaf, name in zip(result.leaves, result.names()) if is_inexact(leaf)]
        self.outputs = Layout([leaf for leaf, _ in floats], [name for _, name in floats])
        self.asked_order = order
        self.order = order if self.inputs.size and self.outputs.size else 0
        self._orders: list[Order] = []

    def runner(self, engine: Any, *, wide: bool = False) -> Runner:
        return Runner(self.subject, self.home, engine, wide=wide)

    def at_order(self, number: int) -> Order:
        while len(self._orders) < number:
            self._orders.append(self._next_order())
        return self._orders[number - 1]

    def _next_order(self) -> Order:
        engine, point = TapeEngine(), self.point
        lowering: Lowering = ()
        if self._orders:
            below = self._orders[-1]
            engine, point, reference = self._trusted_engine(below), below.point, below.reference
            direction = reference.mixtures[0] @ reference.directions.vectors
            if not reference.directions.are_units:
                direction = probes.signed(np.random.default_rng(below.number), self.inputs.size)
            pair = (
                below.outputs.arrays(reference.lowering_weights(), wide=True),
                self.inputs.arrays(direction, wide=True),
            )
            lowering = (*below.lowering, pair)
        order = Order(self, lowering, engine, point)
        reference = order.reference
        if not reference.columns.any() and not reference.directions.are_units:
            # One kink spoils every random direction.
            nearby = Order(self, lowering, engine, probes.nudged(self.inputs, point))
            if nearby.reference.columns.any() and np.isfinite(reference.sampler.centre).all():
                nearby.notes.append(f"{order.why_rough()}, so derivatives were compared at a point close by")
                return nearby
        return order

    def _trusted_engine(self, below: Order) -> Any:
        """One that is right at the order below, for differences to start from."""
        for engine in TapeEngine(), ForwardEngine():
            with suppress(Exception):
                runner = self.runner(engine)
                below.compare(runner, runner.sweeps[0])
                return engine
        raise NoReference(f"order {below.number + 1} needs tape or forward to pass order {below.number}")

    def compare(self, runner: Runner) -> Agreement:
        """Raises `Disagreement`, or `NoReference` once all that can be compared has been."""
        if not self.order:
            error = self.values.check(runner)
            if not self.values.vector.size:
                raise NoReference("the result has no elements")
            if self.asked_order:
                raise NoReference(NO_FLOATS)
            return Agreement(error, [])
        errors, notes, rough = [], [], False
        for order in map(self.at_order, range(1, self.order + 1)):
            if order.number == 1 and (order.reference.rough.any() or order.point is not self.point):
                self.values.check(runner)
            errors += [order.compare(runner, sweep) for sweep in runner.sweeps]
            notes += order.caveats()
            rough |= bool(order.notes) or bool(order.reference.rough.any())
        if max(errors) > 100 * self.tolerance.relative and not notes:
            notes.append("the error is no more than rounding costs this function")
        return Agreement(max(errors), list(dict.fromkeys(notes)), rough)
