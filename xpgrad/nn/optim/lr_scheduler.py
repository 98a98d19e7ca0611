"""Learning-rate schedules, with PyTorch's names and rates. `step` may be called inside `jit` or outside."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.callback import host_call
from xpgrad.core.handle import Handle
from xpgrad.core.operands import cast
from xpgrad.core.values import Spec, concrete
from xpgrad.errors import ArgumentTypeError, ArgumentValueError
from xpgrad.nn.functional.arguments import one_of
from xpgrad.nn.optim.base import Optimizer
from xpgrad.nn.optim.numbers import Number
from xpgrad.nn.optim.scheduling import LRScheduler, as_number, groups_of, read_number
from xpgrad.nn.scalars import FLOAT64, as_real, checked, known_true, whole

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]


def _real(name: str, given: Any, below: float = math.inf) -> float:
    return float(concrete(checked(name, given, below), float))


def _fraction(name: str, given: Any, *, may_be_zero: bool = True) -> float:
    if (number := _real(name, given)) > 1 or not (number or may_be_zero):
        least = "at least" if may_be_zero else "above"
        raise ArgumentValueError(f"{name} must be {least} 0 and at most 1; got {given!r}.")
    return number


def _per_group(name: str, given: Any, optimizer: Optimizer) -> list[Any]:
    count = len(groups_of(optimizer))
    if not isinstance(given, (list, tuple)):
        return [given] * count
    if len(given) != count:
        raise ArgumentValueError(
            f"{name} has {len(given)} entries for {count} parameter groups. The last group is that of the "
            "parameters that no other has."
        )
    return list(given)


def _where(condition: Any, x: Any, y: Any) -> Any:
    return Handle(ops.where(cast(condition, np.dtype(bool)), cast(x, FLOAT64), cast(y, FLOAT64)))


def _half_cosine(progress: Any) -> Any:
    """From 1 at 0 to 0 at 1."""
    return (1 + xp.cos(math.pi * progress)) / 2


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(step)`: any pure function of a Python integer, or one per group."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Any) -> None:
        self.lr_lambdas: list[Callable[[int], float]] = _per_group("lr_lambda", lr_lambda, optimizer)
        if not all(map(callable, self.lr_lambdas)):
            raise ArgumentTypeError(f"lr_lambda must be a function of the step; got {lr_lambda!r}.")
        super().__init__(optimizer)

    def _rate(self, t: Any, rate: Any, initial: Any, group: int) -> Any:
        function = self.lr_lambdas[group]

        def factor(steps: list[Any]) -> list[Any]:
            return [np.asarray(checked("The result of lr_lambda", function(int(steps[0]))))]

        # As host code it may branch and use `math`, with no guard.
        (found,) = host_call(cast(t, FLOAT64), function=factor, specs=(Spec((), FLOAT64),), backend=NUMPY)
        return initial * Handle(found)


class StepLR(LRScheduler):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = whole("step_size", step_size, 1), _real("gamma", gamma)
        super().__init__(optimizer)

    def _rate(self, t: Any, rate: Any, initial: Any, group: int) -> Any:
        return _where((t > 0) & (t % self.step_size == 0), rate * self.gamma, rate)


class MultiStepLR(LRScheduler):
    """Multiplies the rate by `gamma` at each of `milestones`."""

    def __init__(self, optimizer: Optimizer, milestones: Sequence[int], gamma: float = 0.1) -> None:
        self.milestones = [whole("A milestone", milestone, 0) for milestone in milestones]
        self.gamma = _real("gamma", gamma)
        super().__init__(optimizer)

    def _rate(self, t: Any, rate: Any, initial: Any, group: int) -> Any:
        for milestone in self.milestones:
            rate = _where(t == milestone, rate * self.gamma, rate)
        return rate


class ExponentialLR(LRScheduler):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        self.gamma = _real("gamma", gamma)
        super().__init__(optimizer)

    def _rate(self, t: Any, rate: Any, initial: Any, group: int) -> Any:
        return _where(t > 0, rate * self.gamma, rate)


class _Factor(LRScheduler):
    """Scales the rate by a factor that changes until `total_iters`, whatever else changes the rate."""

    total_iters: int

    def _factor(self, t: Any) -> Any:
        raise NotImplementedError

    def _rate(self, t: Any, rate: Any, initial: Any, group: int) -> Any:
        change = _where(t > self.total_iters, 1, self._factor(t) / self._factor(t - 1))
        return rate * _where(t == 0, self._factor(t), change)

    def _progress(self, t: Any) -> Any:
        return t / max(self.total_iters, 1)


class ConstantLR(_Factor):
    """`factor` times the rate, for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5) -> None:
        self.factor = _fraction("factor", factor, may_be_zero=False)
        self.total_iters = whole("total_iters", total_iters, 0)
        super().__init__(optimizer)

    def _factor(self, t: Any) -> Any:
        return _where(self._progress(t) < 1, self.factor, 1)


class LinearLR(_Factor):
    """The rate times a factor that goes in a line from `start_factor` to `end_factor`: a warm-up."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5
    ) -> None:
        self.start_factor = _fraction("start_factor", start_factor, may_be_zero=False)
        self.end_factor = _fraction("end_factor", end_factor)
        self.total_iters = whole("total_iters", total_iters, 0)
        super().__init__(optimizer)

    def _factor(self, t: Any) -> Any:
        return self.start_factor * (1 - self._progress(t)) + self.end_factor * self._progress(t)


class PolynomialLR(_Factor):
    """The rate times `(1 - step / total_iters) ** power`, and 0 afterwards."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0) -> None:
        self.total_iters, self.power = whole("total_iters", total_iters, 0), _real("power", power)
        super().__init__(optimizer)

    def _factor(self, t: Any) -> Any:
        return (1 - self._progress(t)) ** self.power


class CosineAnnealingLR(LRScheduler):
    """Half a cosine down to `eta_min` at step `T_max`. After that it rises again."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = whole("T_max", T_max, 1), _real("eta_min", eta_min)
        super().__init__(optimizer)

    def _rate(self, t: Any, rate: Any, initial: Any, group: int) -> Any:
        now, before = _half_cosine(t / self.T_max), _half_cosine((t - 1) / self.T_max)
        # Just after the bottom there is no height to scale.
        leaving = (t - 1) % (2 * self.T_max) == self.T_max
        scaled = self.eta_min + (rate - self.eta_min) * (now / before)
        return _where(t == 0, rate, _where(leaving, rate + (initial - self.eta_min) * now, scaled))


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines down to `eta_min`. The first lasts `T_0` steps, and each next `T_mult` times as long."""

    def __init__(self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0) -> None:
        self.T_0, self.T_mult = whole("T_0", T_0, 1), whole("T_mult", T_mult, 1)
        self.eta_min = _real("eta_min", eta_min)
        super().__init__(optimizer)

    def _rate(self, t: Any, rate: Any, initial: Any, group: int) -> Any:
        if self.T_mult == 1:
            progress = t % self.T_0 / self.T_0
        else:
            # Half a step on, so that rounding in the logarithm cannot move a restart.
            growth = (t + 0.5) / self.T_0 * (self.T_mult - 1) + 1
            length = self.T_0 * float(self.T_mult) ** xp.floor(xp.log(growth) / math.log(self.T_mult))
            progress = (t - (length - self.T_0) / (self.T_mult - 1)) / length
        return self.eta_min + (initial - self.eta_min) * _half_cosine(progress)


class OneCycleLR(LRScheduler):
    """Up to `max_lr` and far down again, with the momentum going the other way (Smith and Topin, 2017)."""

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: Any,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: Any = 0.85,
        max_momentum: Any = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
    ) -> None:
        def each(name: str, given: Any, below: float = math.inf) -> list[float]:
            return [_real(name, number, below) for number in _per_group(name, given, optimizer)]

        if total_steps is None and (epochs is None or steps_per_epoch is None):
            raise ArgumentValueError("OneCycleLR needs total_steps, or epochs and steps_per_epoch.")
        if total_steps is None:
            total_steps = whole("epochs", epochs, 1) * whole("steps_per_epoch", steps_per_epoch, 1)
        self.total_steps = whole("total_steps", total_steps, 1)
        self.anneal_strategy = one_of(anneal_strategy, "anneal_strategy", "cos", "linear")
        if not (_real("div_factor", div_factor) and _real("final_div_factor", final_div_factor)):
            raise ArgumentValueError("div_factor and final_div_factor must be above 0.")
        rising = _fraction("pct_start", pct_start) * self.total_steps
        # The steps at which the phases meet, and each group's rates and momenta there.
        self._corners = [0.0, rising - 1, *[2 * rising - 2] * bool(three_phase), self.total_steps - 1.0]
        self._rates = [
            [
                top / div_factor,
                top,
                *[top / div_factor] * bool(three_phase),
                top / div_factor / final_div_factor,
            ]
            for top in each("max_lr", max_lr)
        ]
        self._momenta = [
            [high, low, high, high]
            for low, high in zip(
                each("base_momentum", base_momentum, 1), each("max_momentum", max_momentum, 1)
            )
        ]
        if cycle_momentum:
            names = [name for name in ("betas[0]", "momentum") if name in optimizer.param_groups[0].cells]
            if not names:
                raise ArgumentValueError("This optimiser has no momentum. Pass cycle_momentum=False.")
            self._options = ("lr", *names)
        super().__init__(optimizer)

    def step(self) -> None:
        """Move on by one step, after the optimiser's update."""
        if known_true(ops.less_equal(self.total_steps, self._counters["last_epoch"]._read())):
            raise ArgumentValueError(
                f"This OneCycleLR has already taken all {self.total_steps} of its steps."
            )
        super().step()

    def _between(self, t: Any, heights: Sequence[float]) -> Any:
        result = None
        for (start, end), (first, last) in reversed(
            list(zip(itertools.pairwise(self._corners), itertools.pairwise(heights)))
        ):
            progress = (t - start) / (end - start) if end != start else t * 0 + 1
            left = _half_cosine(progress) if self.anneal_strategy == "cos" else 1 - progress
            height = last + (first - last) * left
            result = height if result is None else _where(t <= end, height, result)
        return result

    def _rate(self, t: Any, rate: Any, initial: Any, group: int) -> Any:
        return self._between(t, self._rates[group])

    def _set_rates(self) -> None:
        super()._set_rates()
        t = read_number(self._counters["last_epoch"])
        for name in self._options[1:]:
            for group, heights in zip(self.optimizer.param_groups, self._momenta):
                group.set_number(name, cast(self._between(t, heights), FLOAT64))


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has gone more than `patience` steps without improving."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: Any = 0.0,
        eps: float = 1e-8,
    ) -> None:
        self.mode = one_of(mode, "mode", "min", "max")
        self.threshold_mode = one_of(threshold_mode, "threshold_mode", "rel", "abs")
        self.factor, self.threshold = _real("factor", factor, 1), _real("threshold", threshold)
        self.patience, self.cooldown = whole("patience", patience, 0), whole("cooldown", cooldown, 0)
        self.min_lrs = [_real("min_lr", rate) for rate in _per_group("min_lr", min_lr, optimizer)]
        self.eps = _real("eps", eps)
        super().__init__(optimizer)
        self._counters |= {
            "best": Number(np.float64(math.inf if mode == "min" else -math.inf)),
            "num_bad_epochs": Number(np.int64(0)),
            "cooldown_counter": Number(np.int64(0)),
        }

    def _rate(self, t: Any, rate: Any, initial: Any, group: int) -> Any:
        return rate

    def step(self, metrics: Any) -> None:  # type: ignore[override]
        """Note the latest value of the metric."""
        if (value := as_real(metrics)) is None:
            raise ArgumentTypeError(f"The metric must be one real number; got {metrics!r}.")
        self._count()
        cells = [self._counters[name] for name in ("best", "num_bad_epochs", "cooldown_counter")]
        metric, (best, bad, cooling) = as_number(ops.stop_gradient(value)), map(read_number, cells)
        margin, beats = (
            (-self.threshold, operator.lt) if self.mode == "min" else (self.threshold, operator.gt)
        )
        better = beats(metric, best * (1 + margin) if self.threshold_mode == "rel" else best + margin)
        bad = _where(better | (cooling > 0), 0, bad + 1)
        stalled = bad > self.patience
        cooling = _where(stalled, self.cooldown, _where(cooling > 0, cooling - 1, 0))
        for cell, new in zip(cells, (_where(better, metric, best), _where(stalled, 0, bad), cooling)):
            cell._write(cast(new, cell.dtype))
        for group, least in zip(self.optimizer.param_groups, self.min_lrs):
            rate = read_number(group.cells["lr"])
            lower = xp.maximum(rate * self.factor, least)
            group.set_number("lr", cast(_where(stalled & (rate - lower > self.eps), lower, rate), FLOAT64))


class _Combination(LRScheduler):
    """Only its own `step` is called. Its parts keep no position of their own."""

    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        self._schedulers = list(schedulers)
        if not self._schedulers or not all(isinstance(part, LRScheduler) for part in self._schedulers):
            raise ArgumentTypeError(f"{type(self).__name__} takes a list of one or more schedules.")
        optimizer = self._schedulers[0].optimizer if optimizer is None else optimizer
        for part in self._schedulers:
            if part.optimizer is not optimizer:
                raise ArgumentValueError("Schedules that are combined must all have the same optimiser.")
            if isinstance(part, ReduceLROnPlateau) or len(part._options) > 1:
                raise ArgumentValueError(
                    "ReduceLROnPlateau, and OneCycleLR with cycle_momentum, cannot be combined. Call their "
                    "step yourself."
                )
        # Each part set a first rate as it was made.
        for group in optimizer.param_groups:
            group.set_number("lr", group.initial_lr._read())
        super().__init__(optimizer)


class SequentialLR(_Combination):
    """One schedule after another. At each milestone the next starts from the initial rate."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int]
    ) -> None:
        self.milestones = [whole("A milestone", milestone, 0) for milestone in milestones]
        if len(self.milestones) != len(schedulers) - 1 or self.milestones != sorted(self.milestones):
            raise ArgumentValueError(
                f"There must be one milestone between each two schedules, in order; got {milestones}."
            )
        super().__init__(optimizer, schedulers)

    def _rate(self, t: Any, rate: Any, initial: Any, group: int) -> Any:
        result = rate
        for part, start, end in zip(self._schedulers, [0, *self.milestones], [*self.milestones, math.inf]):
            # A user's function sees only the steps that are its own.
            own = _where((start <= t) & (t < end), t - start, 0)
            before = _where((t == start) & (t > 0), initial, rate)
            result = _where(start <= t, part._rate(own, before, initial, group), result)
        return result


class ChainedScheduler(_Combination):
    """Several schedules at once, each acting on the rate that the one before gives."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        super().__init__(optimizer, schedulers)

    def _rate(self, t: Any, rate: Any, initial: Any, group: int) -> Any:
        for part in self._schedulers:
            rate = part._rate(t, rate, initial, group)
        return rate
