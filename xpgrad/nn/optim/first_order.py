"""The optimisers that update each element from its own gradient and history."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.cells import Cell
from xpgrad.core.eager_kernels import SMALLEST, Composite
from xpgrad.core.frames import current_frame
from xpgrad.core.primitives import add, divide, multiply, sqrt, square, subtract
from xpgrad.core.values import Value, dtype_of
from xpgrad.errors import ArgumentValueError
from xpgrad.nn.optim.base import Optimizer, Option, Parameters, from_reals
from xpgrad.nn.optim.groups import Group
from xpgrad.nn.optim.memory import Memory
from xpgrad.nn.optim.numbers import beside, for_cells
from xpgrad.nn.scalars import FLOAT64


def _scaled(array: Value, number: Value) -> Value:
    return multiply(array, beside(number, array))


def _with_state(*operands: Value, rule: Callable[..., Value]) -> list[Value]:
    state: dict[int, Value] = {}
    return [rule(*operands, keep=state.setdefault), *state.values()]


class _History:
    """One parameter's state during an update. Nothing is written until every parameter has succeeded."""

    def __init__(self, memory: Memory, path: str, like: Value, writes: dict[Cell, Value]) -> None:
        self.memory, self.path, self.like, self.writes = memory, path, like, writes

    def count(self) -> Value:
        """The number of this step, from 1, in float64 on the host."""
        cell = self.memory.count(self.path, "step")
        self.writes[cell] = add(cell._read(), 1)
        return ops.convert(self.writes[cell], FLOAT64)

    def last(self, name: str) -> Value:
        return ops.convert(self.memory.array(self.path, name, self.like)._read(), dtype_of(self.like))

    def keep(self, name: str, value: Value) -> Value:
        value = self.writes[self.memory.array(self.path, name, self.like)] = for_cells(value)
        return value

    def average(self, name: str, decay: Value, new: Value) -> Value:
        return self.keep(name, add(_scaled(self.last(name), decay), _scaled(new, subtract(1, decay))))

    def stepped(
        self,
        rule: Callable[..., Value],
        value: Value,
        gradient: Value,
        numbers: list[Value],
        names: list[str],
    ) -> Value:
        """`rule(value, gradient, *numbers, *state, keep=)`, which keeps each part of the state in turn."""
        numbers, state = [beside(number, value) for number in numbers], list(map(self.last, names))
        if type(value) is np.ndarray and value.size >= SMALLEST and {float}.issuperset(map(type, numbers)):
            composite = Composite(_with_state, (("rule", rule),), value.ndim)
            operands = value, gradient, *map(value.dtype.type, numbers), *state
            if current_frame() is None and (results := composite.repaid(value.size * 8, *operands)):
                for name, part in zip(names, results[1:]):
                    self.keep(name, part)
                return results[0]
        return rule(value, gradient, *numbers, *state, keep=lambda n, part: self.keep(names[n], part))


class _FirstOrder(Optimizer):
    weight_decay, maximize = Option(), Option()
    _decays_weights_directly = False

    def _stepped(self, value: Value, gradient: Value, group: Group, history: _History) -> Value:
        raise NotImplementedError

    def _check_against(self, parameters: Parameters) -> None:
        stated = [group.members for group in self.param_groups if group.members is not None]
        unchecked = [members for members in stated if not members.is_checked]
        if unchecked or self._memory.is_waiting:
            everything = parameters.everything()
            self._memory.require_among(everything)
            for members in unchecked:
                members.check(everything)

    def update(self, parameters: Any, gradients: Any) -> Any:
        """Take one step. Modules and cells are updated and returned; a tree of arrays comes back new."""
        self._note_use()
        tree = Parameters(parameters)
        self._check_against(tree)
        writes: dict[Cell, Value] = {}
        new: dict[int, Value] = {}
        for entry, gradient in tree.with_gradients(gradients):
            value = entry.value
            group = next(
                g for g in self.param_groups if g.members is None or g.members.has(entry.path, entry.source)
            )
            if group.choice("maximize"):
                gradient = ops.negative(gradient)
            if group.choice("weight_decay"):
                decay = group.number("weight_decay")
                if self._decays_weights_directly:
                    value = _scaled(value, subtract(1, multiply(group.number("lr"), decay)))
                else:
                    gradient = add(gradient, _scaled(value, decay))
            history = _History(self._memory, entry.path, value, writes)
            value = from_reals(self._stepped(value, gradient, group, history), entry.dtype)
            new[entry.slot] = for_cells(value) if isinstance(entry.source, Cell) else value
        return tree.replaced(new, writes)


class SGD(_FirstOrder):
    """Gradient descent, with classical or Nesterov momentum."""

    momentum, dampening, nesterov = Option(), Option(), Option()

    def __init__(
        self,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        param_groups: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        options = {"lr": lr, "momentum": momentum, "dampening": dampening, "weight_decay": weight_decay}
        super().__init__({**options, "nesterov": nesterov, "maximize": maximize}, param_groups)
        if nesterov and (momentum == 0 or dampening != 0):
            raise ArgumentValueError("nesterov=True needs a momentum above 0, and no dampening.")

    def _stepped(self, value: Value, gradient: Value, group: Group, history: _History) -> Value:
        if group.choice("momentum"):
            momentum = group.number("momentum")
            # The first gradient is not dampened.
            share = ops.where(
                ops.equal(history.count(), 1), np.float64(1), subtract(1, group.number("dampening"))
            )
            velocity = add(_scaled(history.last("momentum_buffer"), momentum), _scaled(gradient, share))
            velocity = history.keep("momentum_buffer", velocity)
            gradient = add(gradient, _scaled(velocity, momentum)) if group.choice("nesterov") else velocity
        return subtract(value, _scaled(gradient, group.number("lr")))


def _adam(value: Value, gradient: Value, *rest: Value, keep: Callable[[int, Value], Value]) -> Value:
    first, first_share, second, second_share, eps, rate, correction, mean, power, *peak = rest
    mean = keep(0, add(multiply(mean, first), multiply(gradient, first_share)))
    power = keep(1, add(multiply(power, second), multiply(square(gradient), second_share)))
    if peak:
        power = keep(2, ops.maximum(peak[0], power))
    return subtract(value, multiply(divide(mean, add(divide(sqrt(power), correction), eps)), rate))


class Adam(_FirstOrder):
    """Adam (Kingma and Ba, 2015). `weight_decay` adds that multiple of a parameter to its gradient."""

    betas, eps, amsgrad = Option(), Option(), Option()

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        param_groups: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "amsgrad": amsgrad}
        super().__init__({**options, "maximize": maximize}, param_groups)

    def _stepped(self, value: Value, gradient: Value, group: Group, history: _History) -> Value:
        step, first, second = history.count(), group.number("betas[0]"), group.number("betas[1]")
        names = ["exp_avg", "exp_avg_sq", "max_exp_avg_sq"][: 3 if group.choice("amsgrad") else 2]
        rate = divide(group.number("lr"), subtract(1, ops.power(first, step)))
        numbers = [first, subtract(1, first), second, subtract(1, second), group.number("eps"), rate]
        numbers.append(sqrt(subtract(1, ops.power(second, step))))
        return history.stepped(_adam, value, gradient, numbers, names)


class AdamW(Adam):
    """Adam that shrinks each parameter by `lr * weight_decay` itself (Loshchilov and Hutter, 2019)."""

    _decays_weights_directly = True

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        param_groups: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        super().__init__(lr, betas, eps, weight_decay, amsgrad, maximize=maximize, param_groups=param_groups)


class RMSprop(_FirstOrder):
    """Divides the gradient by its running root mean square, or if `centered` its standard deviation."""

    alpha, eps, momentum, centered = Option(), Option(), Option(), Option()

    def __init__(
        self,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        maximize: bool = False,
        param_groups: Iterable[Mapping[str, Any]] = (),
    ) -> None:
        options = {"lr": lr, "alpha": alpha, "eps": eps, "weight_decay": weight_decay, "momentum": momentum}
        super().__init__({**options, "centered": centered, "maximize": maximize}, param_groups)

    def _stepped(self, value: Value, gradient: Value, group: Group, history: _History) -> Value:
        power = history.average("square_avg", group.number("alpha"), square(gradient))
        if group.choice("centered"):
            power = subtract(power, square(history.average("grad_avg", group.number("alpha"), gradient)))
        change = divide(gradient, add(sqrt(power), beside(group.number("eps"), power)))
        if group.choice("momentum"):
            velocity = add(_scaled(history.last("momentum_buffer"), group.number("momentum")), change)
            change = history.keep("momentum_buffer", velocity)
        return subtract(value, _scaled(change, group.number("lr")))
