"""Finding the op to blame, by checking each op of a call on its own operands."""

from __future__ import annotations

import bisect
import collections
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.selection import use_backend
from xpgrad.core import primitives as ops
from xpgrad.core.custom_call import custom_call
from xpgrad.core.rules import Rearranging
from xpgrad.core.values import spec_of
from xpgrad.errors import MixedBackendsError, UnsupportedError
from xpgrad.testing.checking import reproducer, transcript
from xpgrad.testing.checking.comparison import Comparison
from xpgrad.testing.checking.order import NoReference
from xpgrad.testing.checking.subject import Disagreement, Lowering, Runner, Subject, lowered
from xpgrad.testing.checking.transcript import Excerpt, Step, is_array_value, is_float
from xpgrad.testing.checking.vectors import Host, on_host
from xpgrad.testing.report import Culprit

# Of the ops that share a line and their shapes, as in a loop, this many are checked one by one.
_MOST_ALIKE = 8
# If those are right, this many more calls of custom rules are tried before the dearer bisection.
_MOST_CUSTOM = 256
# Alone, these do not have the derivative of their values: that comes from the ops around them.
_NOT_SELF_CONTAINED = {"differentiated_as", "a root", "vanishing", "watch", "stop_gradient"}
_ORDINALS = {0: "value", 1: "derivative", 2: "second derivative", 3: "third derivative"}


def _part(order: int) -> str:
    return _ORDINALS.get(order, f"derivative of order {order}")


def _steps(
    subject: Subject, backend: Backend, point: Sequence[Host], engine: Any = None, lowering: Lowering = ()
) -> list[Step]:
    call = subject.call(backend)
    with use_backend(backend), call.frame():
        inputs = list(map(backend.from_numpy, point))
        return transcript.record(lowered(call, engine, lowering), inputs)


def _samples(steps: Sequence[Step]) -> Iterator[Step]:
    seen: collections.Counter[Any] = collections.Counter()
    for step in steps:
        kind = step.name, step.where, tuple(spec_of(arg) for arg in step.args if is_array_value(arg))
        seen[kind] += 1
        if seen[kind] <= _MOST_ALIKE and step.name not in _NOT_SELF_CONTAINED:
            yield step


class Search:
    """The searches within one call. They share its steps, and each step's reference."""

    def __init__(self, whole: Comparison) -> None:
        self.whole = whole
        self._kink: str | None = None
        self._shrunk: dict[int, reproducer.Part] = {}
        self._steps: dict[tuple[Backend, int], list[Step]] = {}
        self._comparisons: dict[tuple[int, int], tuple[Step, Comparison]] = {}

    def steps(self, backend: Backend, order: int) -> list[Step]:
        point = self.whole.at_order(order).point if order else self.whole.point
        if (backend, id(point)) not in self._steps:
            self._steps[backend, id(point)] = _steps(
                self.whole.subject, backend, self.whole.inputs.arrays(point)
            )
        return self._steps[backend, id(point)]

    def _comparison(self, excerpt: Excerpt, backend: Backend, order: int) -> Comparison:
        rtol, atol = self.whole.tolerance.rtol, None
        try:
            return Comparison(excerpt, self.whole.home, order, rtol, atol, plainly=False)
        except MixedBackendsError:  # A custom rule has made or captured the backend's arrays.
            return Comparison(excerpt, backend, order, rtol, atol, plainly=False)

    def _of_step(self, step: Step, backend: Backend, order: int) -> Comparison:
        if (id(step), order) not in self._comparisons:
            excerpt = transcript.alone(step, derivatives=order > 0)
            self._comparisons[id(step), order] = step, self._comparison(excerpt, backend, order)
        return self._comparisons[id(step), order][1]

    def _fault(self, comparison: Comparison, cell: Runner, *, errors: bool) -> Disagreement | None:
        """With `errors`, raising counts as a fault."""
        try:
            comparison.compare(Runner(comparison.subject, cell.backend, cell.engine, compiled=cell.compiled))
        except Disagreement as found:
            return found
        except NoReference:
            return None
        except Exception as error:
            if errors and not isinstance(error, (MixedBackendsError, UnsupportedError)):
                return Disagreement(f"{type(error).__name__}: {error}", order=comparison.order)
        return None

    def _fault_in(self, step: Step, cell: Runner, order: int, *, errors: bool = False) -> Disagreement | None:
        order = order if step.primitive.differentiable and any(step.moving) else 0
        if not order and cell.backend is self.whole.home and not cell.compiled:
            return None
        try:
            comparison = self._of_step(step, cell.backend, order)
        except Exception:  # The op cannot stand alone, or its shrunken operands do not suit it.
            return None
        return self._fault(comparison, cell, errors=errors)

    def culprit(self, cell: Runner, order: int, *, errors: bool = False) -> Culprit | None:
        steps = self.steps(cell.backend, order)
        sampled = {id(step): step for step in _samples(steps)}
        custom = [step for step in steps if step.primitive is custom_call and id(step) not in sampled]
        custom = [step for step in custom if step.name not in _NOT_SELF_CONTAINED][:_MOST_CUSTOM]
        for step in (*sampled.values(), *custom):
            if found := self._fault_in(step, cell, order, errors=errors):
                return self._described(step, found, cell, order)
        return None if errors else self._in_combination(steps, cell, order)

    def _described(self, step: Step, found: Disagreement, cell: Runner, order: int) -> Culprit:
        order = found.order or (order if step.primitive.differentiable and any(step.moving) else 0)

        def is_faulty(own: Step) -> bool:
            return self._fault_in(own, cell, order) is not None

        if id(step) not in self._shrunk or not is_faulty(self._shrunk[id(step)].step):
            self._shrunk[id(step)] = reproducer.shrunk(step, is_faulty)
        small = self._shrunk[id(step)].step
        element, part = found.reason, _part(found.order)
        if small is not step and (own := self._fault_in(small, cell, order)):
            element = f"with its operands cut to {self._shrunk[id(step)]}, {own.reason}"
        with suppress(Exception):
            element += self._cause(small, cell, found.order)
        element += f". It runs{step.within}" if step.within else ""
        part = f"compiled {part}" if cell.compiled else part
        return Culprit(step.name, step.where, part, element, reproducer.script(small, cell, order))

    def _cause(self, step: Step, cell: Runner, order: int) -> str:
        """A rule may be right, and an op that it uses wrong."""
        if not order:
            return ""
        comparison = self._of_step(step, cell.backend, order)
        first = comparison.at_order(1)
        weights = first.outputs.arrays(first.reference.weights[0], wide=True)
        direction = first.inputs.arrays(np.ones(first.inputs.size), wide=True)
        point = first.inputs.arrays(first.point)
        for inner in _samples(
            _steps(comparison.subject, cell.backend, point, cell.engine, ((weights, direction),))
        ):
            if inner.name != step.name and (found := self._fault_in(inner, cell, order - 1)):
                return f". Its rule uses {inner.name}, whose {_part(found.order)} is wrong"
        return ""

    def _in_combination(self, steps: list[Step], cell: Runner, order: int) -> Culprit | None:
        """The op with which a stretch from the start first goes wrong, as when ops are fused wrongly."""

        def fault(count: int) -> Disagreement | None:
            with suppress(Exception):
                excerpt = transcript.first_steps(steps, count, derivatives=order > 0)
                return self._fault(self._comparison(excerpt, cell.backend, order), cell, errors=False)
            return None

        if not steps or any(step.name == "a root" for step in steps) or self.kink() or not fault(len(steps)):
            return None
        count = bisect.bisect_left(range(len(steps)), True, 1, key=lambda count: fault(count) is not None)
        step, found = steps[count - 1], fault(count)
        if own := self._fault_in(step, cell, order):
            return self._described(step, own, cell, order)
        if found is None:
            return None
        part = f"compiled {_part(found.order)}" if cell.compiled else _part(found.order)
        element = f"it is right alone, and wrong together with the ops before it: {found.reason}"
        return Culprit(step.name, step.where, part, element)

    def kink(self) -> str:
        """The first op that is not smooth at its operands, with its line; else nothing."""
        if self._kink is None:
            self._kink = self._find_kink()
        return self._kink

    def _find_kink(self) -> str:
        candidates = [step for step in _samples(self.steps(self.whole.home, 0)) if any(step.moving)]
        # One whose result is not finite has often been discarded.
        candidates.sort(
            key=lambda step: not all(np.isfinite(on_host(x)).all() for x in step.outputs if is_float(x))
        )
        for step in candidates:
            with suppress(Exception):
                if self._is_rough(step):
                    return f"{step.name}{step.within} at {step.where}"
        return ""

    def _is_rough(self, step: Step) -> bool:
        if step.primitive in (ops.less, ops.less_equal, ops.equal, ops.not_equal):
            return step.args[0] is not step.args[1] and bool(np.any(np.equal(*map(on_host, step.args))))
        if step.primitive is ops.argsort:
            axis = step.params.get("axis", -1)
            return not np.diff(np.sort(on_host(step.args[0]), axis), axis=axis).all()
        if isinstance(step.primitive, Rearranging) or not any(map(is_float, step.outputs)):
            return False
        order = self._of_step(step, self.whole.home, 1).at_order(1)
        return bool(order.notes) or bool(order.reference.rough.any())
