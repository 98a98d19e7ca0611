"""Limited-memory BFGS, on all the parameters as one vector."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.cells import Cell
from xpgrad.core.operands import together
from xpgrad.core.values import Tracer, Value, concrete, dtype_of
from xpgrad.errors import ArgumentTypeError, NotFiniteError, ShapeError, StructureError
from xpgrad.nn.optim.base import Entry, Optimizer, Option, Parameters, from_reals
from xpgrad.nn.optim.line_search import Trial, WolfeSearch
from xpgrad.nn.optim.numbers import for_cells
from xpgrad.nn.scalars import as_real, whole

# A step along which the loss curves less than this would spoil the estimate of the Hessian.
_LEAST_CURVATURE = 1e-10


def _total(x: Value) -> float:
    return float(concrete(ops.sum_to(x, ()), float))


def _dot(x: Value, y: Value) -> float:
    return _total(ops.multiply(x, y))


def _largest(x: Value) -> float:
    return _total(ops.reduce_max(ops.absolute(x), axes=(0,)))


def _along(x: Value, length: float, direction: Value) -> Value:
    return ops.add(x, ops.multiply(direction, length))


class _Pair(NamedTuple):
    """A step, the change in the gradient over it, and their product."""

    step: Value
    change: Value
    curvature: float


def _direction(gradient: Value, pairs: deque[_Pair]) -> Value:
    """Minus the inverse Hessian's estimate times `gradient`, by the two-loop recursion."""
    direction, weights = ops.negative(gradient), []
    for pair in reversed(pairs):
        weights.append(_dot(pair.step, direction) / pair.curvature)
        direction = _along(direction, -weights[-1], pair.change)
    if pairs:
        direction = ops.multiply(direction, pairs[-1].curvature / _dot(pairs[-1].change, pairs[-1].change))
    for pair, weight in zip(pairs, reversed(weights)):
        direction = _along(direction, weight - _dot(pair.change, direction) / pair.curvature, pair.step)
    return direction


class _Objective:
    """A closure as a function of one real vector. Evaluating it leaves that point in the cells."""

    def __init__(self, parameters: Any, closure: Callable[[Any], Any]) -> None:
        self.tree, self.closure, self.evaluations = Parameters(parameters), closure, 0
        self.first_loss, self.first_found = self._call(parameters)
        self.entries = [entry for entry, _ in self.first_found if math.prod(entry.shape)]

    def _call(self, parameters: Any) -> tuple[float, list[tuple[Entry, Value]]]:
        result = self.closure(parameters)
        self.evaluations += 1
        loss = as_real(result[0]) if isinstance(result, (tuple, list)) and len(result) == 2 else None
        if loss is None:
            raise StructureError("The closure must return (loss, gradients), as xg.value_and_grad(f) does.")
        return float(concrete(for_cells(loss), float)), list(self.tree.with_gradients(result[1]))

    def _vector(self, parts: list[Value]) -> Value:
        dtype = np.result_type(*map(dtype_of, parts))
        rows = [ops.convert(ops.reshaped(part, (math.prod(part.shape),)), dtype) for part in parts]
        return for_cells(ops.concat(*together(rows, "LBFGS"), axis=0))

    def start(self) -> Value:
        return self._vector([entry.value for entry in self.entries])

    def gradient(self, found: list[tuple[Entry, Value]]) -> Value:
        given = {entry.slot: gradient for entry, gradient in found}
        return self._vector(
            [given[e.slot] if e.slot in given else ops.zeros_like(e.value) for e in self.entries]
        )

    def move_to(self, point: Value) -> Any:
        ends = itertools.accumulate((math.prod(entry.value.shape) for entry in self.entries), initial=0)
        parts = [ops.slice_axis(point, 0, range(*span)) for span in itertools.pairwise(ends)]
        return self.tree.replaced(
            {
                entry.slot: from_reals(ops.reshaped(part, entry.value.shape), entry.dtype)
                for entry, part in zip(self.entries, parts)
            }
        )

    def trial(self, point: Value, direction: Value, length: float) -> Trial:
        loss, found = self._call(self.move_to(_along(point, length, direction)))
        gradient = self.gradient(found)
        return Trial(length, loss, _dot(gradient, direction), gradient)


class LBFGS(Optimizer):
    """L-BFGS. Each `update` runs up to `max_iter` iterations, and evaluates the loss itself."""

    max_iter, max_eval, history_size, line_search_fn = Option(), Option(), Option(), Option()
    tolerance_grad, tolerance_change = Option(), Option()

    def __init__(
        self,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        super().__init__(
            {
                "lr": lr,
                "max_iter": max_iter,
                "max_eval": whole("max_iter", max_iter, 1) * 5 // 4 if max_eval is None else max_eval,
                "tolerance_grad": tolerance_grad,
                "tolerance_change": tolerance_change,
                "history_size": history_size,
                "line_search_fn": line_search_fn,
            }
        )

    def update(self, parameters: Any, closure: Callable[[Any], Any]) -> Any:
        """Minimise for a while. `closure(parameters)` returns the loss and its gradients.

        Modules and cells are updated and returned; a tree of arrays comes back new.
        """
        if not callable(closure):
            raise ArgumentTypeError(
                "LBFGS evaluates the loss many times, so it takes a function rather than gradients: "
                "optimiser.update(model, xg.value_and_grad(loss))."
            )
        self._leave_jit()
        objective = _Objective(parameters, closure)
        if not objective.entries:
            return parameters
        start = objective.start()
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                return objective.move_to(self._minimise(objective, start))
        except BaseException:
            objective.move_to(start)
            raise

    def _leave_jit(self) -> None:
        """Every iteration branches on new numbers, so a trace would never be used twice."""
        rate = self.param_groups[-1].number("lr")
        if isinstance(rate, Tracer) and rate.trace.outermost:
            try:
                rate.trace.concretise(rate, np.ndarray)
            finally:
                rate.trace.remedy_for_caller = "LBFGS does so: compile its closure instead."  # type: ignore[attr-defined]

    def _vector_cell(self, name: str, like: Value) -> Cell:
        try:
            return self._memory.array("all", name, like)
        except ShapeError:
            raise ShapeError(
                "This LBFGS has a history for another number of parameters. Make a new one."
            ) from None

    def _recall(self, like: Value) -> tuple[deque[_Pair], Value, Value]:
        """The history, the last step and the gradient before it."""

        def read(name: str) -> Value:
            return ops.convert(self._vector_cell(name, like)._read(), dtype_of(like))

        pairs: deque[_Pair] = deque(maxlen=self.history_size)
        for number in range(int(self._memory.count("all", "pairs")._read())):
            step, change = read(f"step_{number}"), read(f"change_{number}")
            pairs.append(_Pair(step, change, _dot(step, change)))
        return pairs, read("last_step"), read("last_gradient")

    def _remember(self, pairs: deque[_Pair], step: Value, gradient: Value, iterations: int) -> None:
        vectors = {"last_step": step, "last_gradient": gradient}
        for number, pair in enumerate(pairs):
            vectors |= {f"step_{number}": pair.step, f"change_{number}": pair.change}
        for name, vector in vectors.items():
            self._vector_cell(name, vector)._write(vector)
        self._memory.count("all", "pairs")._write(np.int64(len(pairs)))
        self._memory.count("all", "iterations")._write(np.int64(iterations))

    def _minimise(self, objective: _Objective, point: Value) -> Value:
        rate, flat, still = float(self.lr), float(self.tolerance_grad), float(self.tolerance_change)
        loss, gradient = objective.first_loss, objective.gradient(objective.first_found)
        if not math.isfinite(loss) or not math.isfinite(_largest(gradient)):
            raise NotFiniteError("LBFGS cannot start where the loss or its gradient is not finite.")
        if _largest(gradient) <= flat:
            return point
        pairs, step, last_gradient = self._recall(point)
        iterations = int(self._memory.count("all", "iterations")._read())
        for remaining in reversed(range(self.max_iter)):
            change = ops.subtract(gradient, last_gradient)
            if (curvature := _dot(step, change)) > _LEAST_CURVATURE:
                pairs.append(_Pair(step, change, curvature))
            direction, last_gradient, last_loss = _direction(gradient, pairs), gradient, loss
            length = rate if iterations else rate * min(1.0, 1 / _total(ops.absolute(gradient)))
            iterations += 1
            here = Trial(0.0, loss, _dot(gradient, direction), gradient)
            if here.slope > -still:
                step = ops.multiply(direction, length)
                break
            there = self._advance(objective, point, direction, here, length, evaluates=remaining > 0)
            step, loss, gradient = ops.multiply(direction, there.length), there.loss, there.gradient
            point = ops.add(point, step)
            if objective.evaluations >= self.max_eval or abs(loss - last_loss) < still:
                break
            if _largest(gradient) <= flat or _largest(step) <= still:
                break
        self._remember(pairs, step, last_gradient, iterations)
        return point

    def _advance(
        self,
        objective: _Objective,
        point: Value,
        direction: Value,
        here: Trial,
        length: float,
        evaluates: bool,
    ) -> Trial:
        if self.line_search_fn is not None:
            budget = self.max_eval - objective.evaluations
            search = WolfeSearch(
                lambda t: objective.trial(point, direction, t), here, _largest(direction), budget
            )
            return search.run(length)
        there = objective.trial(point, direction, length) if evaluates else here._replace(length=length)
        if not there.is_finite:
            raise NotFiniteError(
                "LBFGS stepped to where the loss or its gradient is not finite, and has left the parameters "
                "as they were. Use line_search_fn='strong_wolfe', or a lower lr."
            )
        return there
