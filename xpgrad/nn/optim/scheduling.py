"""What all schedules share: the count of steps, setting the rates, and their saved state."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.cells import Cell, Stateful, write_all
from xpgrad.core.handle import Handle
from xpgrad.core.operands import cast
from xpgrad.core.values import Value
from xpgrad.errors import ArgumentTypeError
from xpgrad.nn.optim.base import Optimizer
from xpgrad.nn.optim.numbers import Number
from xpgrad.nn.resumable import Commit, Resumable
from xpgrad.nn.scalars import FLOAT64


def groups_of(optimizer: Optimizer) -> list[Any]:
    if not isinstance(optimizer, Optimizer):
        raise ArgumentTypeError(f"A schedule takes an optimiser first, not a {type(optimizer).__name__}.")
    return optimizer.param_groups


def as_number(value: Value) -> Any:
    """Schedules compute with operators, on host scalars or their handles."""
    return Handle(ops.convert(value, FLOAT64))


def read_number(cell: Number) -> Any:
    return as_number(cell._read())


class LRScheduler(Stateful, Resumable):
    """The base of the schedules. Making one sets the first rate, and each `step` sets the next."""

    # The options of each group that it sets.
    _options: tuple[str, ...] = ("lr",)

    def __init__(self, optimizer: Optimizer) -> None:
        for group in groups_of(optimizer):
            initial = group.initial_lr._read()
            group.initial_lr._write(ops.where(ops.isnan(initial), group.number("lr"), initial))
        self.optimizer = optimizer
        self._counters = {"last_epoch": Number(np.int64(0))}
        self._set_rates()

    @property
    def last_epoch(self) -> Any:
        """How many times `step` has been called."""
        return self._counters["last_epoch"].get()

    def get_last_lr(self) -> list[Any]:
        """The rate of each parameter group."""
        return [group["lr"] for group in self.optimizer.param_groups]

    def step(self) -> None:
        """Move on by one step or epoch, after the optimiser's update."""
        self._count()
        self._set_rates()

    def _count(self) -> None:
        self._note_use()
        self._counters["last_epoch"]._write(ops.add(self._counters["last_epoch"]._read(), 1))

    def _rate(self, t: Any, rate: Any, initial: Any, group: int) -> Any:
        """The rate at step `t`, from the one before it and the one before any schedule. It never branches."""
        raise ArgumentTypeError("LRScheduler is only a base. For a schedule of your own, use LambdaLR.")

    def _set_rates(self) -> None:
        t, groups = read_number(self._counters["last_epoch"]), self.optimizer.param_groups
        with np.errstate(all="ignore"):  # For the side of a `_where` that is not taken.
            rates = [
                self._rate(t, read_number(g.cells["lr"]), read_number(g.initial_lr), n)
                for n, g in enumerate(groups)
            ]
        for group, rate in zip(groups, rates):
            group.set_number("lr", cast(rate, FLOAT64))

    def _state(self) -> dict[str, Any]:
        groups = [
            {
                "initial_lr": group.initial_lr.get(),
                **{name: group.cells[name].get() for name in self._options},
            }
            for group in self.optimizer.param_groups
        ]
        return {**{name: cell.get() for name, cell in self._counters.items()}, "param_groups": groups}

    def _prepare(self, state: Mapping[str, Any]) -> Commit:
        saved, groups = state["param_groups"], self.optimizer.param_groups
        if len(saved) != len(groups):
            raise ValueError(f"it has {len(saved)} parameter groups, not {len(groups)}.")
        writes: dict[Cell, Value] = {
            cell: cell.dtype.type(state[name]) for name, cell in self._counters.items()
        }
        writes |= {group.initial_lr: np.float64(own["initial_lr"]) for group, own in zip(groups, saved)}
        options = [
            (g, name, np.float64(own[name])) for g, own in zip(groups, saved) for name in self._options
        ]

        def commit() -> None:
            write_all(writes)
            for group, name, value in options:
                group.set_number(name, value)

        return commit
