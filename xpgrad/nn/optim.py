"""Optimisers, for modules and for any tree of arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.boundary import Results, argument_value
from xpgrad.core.cells import Cell, HostCell, Stateful
from xpgrad.core.frames import current_frame
from xpgrad.core.handle import Handle, is_weak, weak
from xpgrad.core.operands import cast
from xpgrad.core.parameters import ParameterTree
from xpgrad.core.values import Value, dtype_of, has_derivative, placement
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError, UnsupportedError

__all__ = ["Adam"]

_FLOAT64 = np.dtype("float64")


def _require(name: str, number: float, below: float = math.inf) -> float:
    if not isinstance(number, (int, float, np.number)) or not 0 <= number < below:
        bound = "" if below == math.inf else f" and below {below}"
        raise ArgumentValueError(f"{name} must be a number that is at least 0{bound}; got {number!r}.")
    return float(number)


def _without_derivative(value: Value, what: str) -> Value:
    if has_derivative(value):
        raise UnsupportedError(
            f"An optimiser keeps its {what} in cells, which carry no derivative, so differentiating through "
            "it would be wrong. Write the update with xp and carry its state, or use xg.stop_gradient."
        )
    return value


class _Optimizer(Stateful):
    """Keeps each parameter's state under its path, so that it survives `xg.to`."""

    def __init__(self, lr: float) -> None:
        self._lr = HostCell(np.float64(_require("lr", lr)))
        self.state: dict[str, dict[str, Cell]] = {}

    @property
    def lr(self) -> Any:
        """The learning rate. Setting it needs no new trace."""
        return float(self._lr._read()) if current_frame() is None else weak(self._lr._read())

    @lr.setter
    def lr(self, rate: Any) -> None:
        if type(rate) is Handle and (is_weak(rate) or not rate.shape):
            self._lr._write(_without_derivative(cast(rate, _FLOAT64), "learning rate"))
        else:
            self._lr._write(np.float64(_require("lr", float(rate) if hasattr(rate, "shape") else rate)))

    def _new_state(self, parameter: Value) -> dict[str, Cell]:
        raise NotImplementedError

    def _step(
        self, parameter: Value, gradient: Value, state: dict[str, Cell]
    ) -> tuple[Value, dict[str, Value]]:
        """The new parameter and state."""
        raise NotImplementedError

    def _zeros(self, like: Value) -> Cell:
        backend = placement(like) or NUMPY
        zeros = ops.fill.evaluate([dtype_of(like).type(0)], {"shape": tuple(like.shape), "backend": backend})
        return Cell._beside(self._lr, zeros)

    def update(self, parameters: Any, gradients: Any) -> Any:
        """Take one step. Modules and cells are updated and returned; a tree of arrays comes back new."""
        self._note_use()
        tree = ParameterTree(parameters)
        writes: dict[Cell, Value] = {}
        updated: list[Any] = []
        results = Results()
        paths = tree.paths()
        if len(set(paths)) < len(paths):
            raise ArgumentValueError(
                f"Optimiser state is keyed by path, and two of {paths} are equal. Rename one."
            )
        for slot, path, given in zip(tree.slots, paths, tree.gather(gradients, "The gradient")):
            updated.append(slot.source)
            if given is None or (isinstance(slot.source, Cell) and not slot.source.trainable):
                continue
            parameter = argument_value(slot.source)
            if dtype_of(parameter).kind != "f":
                raise ArgumentTypeError(
                    f"An optimiser updates real floats, but {path!r} is {dtype_of(parameter)}."
                )
            gradient = cast(given, dtype_of(parameter))
            if tuple(gradient.shape) != tuple(parameter.shape):
                raise ShapeError(
                    f"The gradient for {path!r} has shape {tuple(gradient.shape)}, "
                    f"not {tuple(parameter.shape)}."
                )
            state = self.state.get(path) or self.state.setdefault(path, self._new_state(parameter))
            if any(
                not isinstance(cell, HostCell) and cell.shape != tuple(parameter.shape)
                for cell in state.values()
            ):
                raise ShapeError(
                    f"This optimiser has state of another shape for {path!r}. "
                    "Use one optimiser for each model."
                )
            new, new_state = self._step(parameter, gradient, state)
            writes |= {state[name]: _without_derivative(value, "state") for name, value in new_state.items()}
            if isinstance(slot.source, Cell):
                writes[slot.source] = new
            else:
                updated[-1] = results.give(new)
        for cell, value in writes.items():
            cell._write(value)
        return tree.replaced(updated)


class Adam(_Optimizer):
    """Adam (Kingma and Ba, 2015). `weight_decay` adds that multiple of a parameter to its gradient."""

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(lr)
        self.betas = (_require("betas[0]", betas[0], 1), _require("betas[1]", betas[1], 1))
        self.eps = _require("eps", eps)
        self.weight_decay = _require("weight_decay", weight_decay)

    def _new_state(self, parameter: Value) -> dict[str, Cell]:
        step = HostCell._beside(self._lr, np.int64(0))
        return {"step": step, "exp_avg": self._zeros(parameter), "exp_avg_sq": self._zeros(parameter)}

    def _step(
        self, parameter: Value, gradient: Value, state: dict[str, Cell]
    ) -> tuple[Value, dict[str, Value]]:
        dtype, (first, second) = dtype_of(parameter), map(float, self.betas)
        if self.weight_decay:
            gradient = ops.add(gradient, ops.multiply(parameter, float(self.weight_decay)))

        def blended(name: str, keep: float, new: Value) -> Value:
            return ops.add(
                ops.multiply(ops.convert(state[name]._read(), dtype), keep), ops.multiply(new, 1 - keep)
            )

        step = ops.add(state["step"]._read(), 1)
        mean, square = (
            blended("exp_avg", first, gradient),
            blended("exp_avg_sq", second, ops.square(gradient)),
        )
        # The corrections are host scalars in float64, whatever the device has.
        mean_share, square_share = (
            ops.subtract(1, ops.power(beta, ops.convert(step, _FLOAT64))) for beta in (first, second)
        )
        rate = ops.convert(ops.divide(self._lr._read(), mean_share), dtype)
        spread = ops.add(
            ops.divide(ops.sqrt(square), ops.convert(ops.sqrt(square_share), dtype)), float(self.eps)
        )
        new = ops.subtract(parameter, ops.multiply(rate, ops.divide(mean, spread)))
        return new, {"step": step, "exp_avg": mean, "exp_avg_sq": square}
