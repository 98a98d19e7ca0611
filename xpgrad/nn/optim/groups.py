"""Parameter groups: which parameters each has, and its options."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from xpgrad.core.cells import Cell, Stateful, unwrapped, walk
from xpgrad.core.frames import current_frame
from xpgrad.core.values import Tracer, Value
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, UnknownOptionError
from xpgrad.nn.cells import Parameter
from xpgrad.nn.optim.numbers import Number, for_cells
from xpgrad.nn.resumable import Commit
from xpgrad.nn.scalars import checked, whole

# Each of these is a cell, so that it can change with no new trace. The others choose what is computed.
_NUMBERS = ("lr", "eps", "weight_decay", "momentum", "dampening", "alpha")
_TOLERANCES = ("tolerance_grad", "tolerance_change")
_COUNTS = ("max_iter", "max_eval", "history_size")
# At 0 these cost nothing.
_OPTIONAL = ("weight_decay", "momentum")


def _numbers_in(name: str, given: Any) -> dict[str, Any]:
    if name != "betas":
        return {name: given} if name in _NUMBERS + _TOLERANCES else {}
    if not isinstance(given, Iterable) or len(pair := list(given)) != 2:
        raise ArgumentValueError(f"betas must be a pair of numbers; got {given!r}.")
    return {"betas[0]": pair[0], "betas[1]": pair[1]}


def _choice(name: str, given: Any) -> Any:
    if name in _COUNTS:
        return whole(name, given, 1)
    if name == "line_search_fn":
        if given not in (None, "strong_wolfe"):
            raise ArgumentValueError(f"line_search_fn must be None or 'strong_wolfe'; got {given!r}.")
        return given
    if given not in (True, False):
        raise ArgumentValueError(f"{name} must be True or False; got {given!r}.")
    return bool(given)


def _matches(path: str, pattern: str) -> bool:
    return path == pattern or fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*")


class Members(Stateful):
    """Patterns, tests, and cells. The first update turns the cells into paths, which survive a move."""

    def __init__(self, given: Any) -> None:
        self.patterns: list[str] = []
        self.tests: list[Callable[[str, Any], bool]] = []
        self.cells: list[Cell] = []
        self.paths: frozenset[str] = frozenset()
        self.is_checked = False
        self._add(given)

    def _add(self, given: Any) -> None:
        if isinstance(given, str):
            self.patterns.append(given)
        elif isinstance(given, Cell):
            self.cells.append(given)
        elif isinstance(unwrapped(given), Stateful):
            self.cells += [found for _, found in walk(given) if isinstance(found, Parameter)]
        elif callable(given):
            self.tests.append(given)
        elif isinstance(given, Iterable) and not hasattr(given, "shape") and not isinstance(given, Mapping):
            for part in given:
                self._add(part)
        else:
            raise ArgumentTypeError(
                "A group's 'params' are paths or patterns such as '*.bias', modules, parameters, or a "
                f"function of (path, parameter); not a {type(given).__name__}."
            )

    def check(self, everything: Mapping[str, Any]) -> None:
        """A misspelt pattern would otherwise leave its parameters to another group."""
        paths = {id(source): path for path, source in everything.items()}
        for pattern in self.patterns:
            if not any(_matches(path, pattern) for path in everything):
                raise ArgumentValueError(
                    f"The pattern {pattern!r} of a parameter group matches none of {list(everything)}."
                )
        if any(id(cell) not in paths for cell in self.cells):
            raise ArgumentValueError(
                "A parameter group names a parameter that is not among those being updated. If the model "
                "was copied, move both with xg.to((model, optimiser), backend), or name them by path."
            )
        self.paths = frozenset(paths[id(cell)] for cell in self.cells)
        self.cells, self.is_checked = [], True

    def has(self, path: str, source: Any) -> bool:
        return (
            path in self.paths
            or any(_matches(path, pattern) for pattern in self.patterns)
            or any(test(path, source) for test in self.tests)
        )


class Group(Stateful, Mapping[str, Any]):
    """Options, read and set by key. `own` are those that it does not take from its optimiser."""

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __init__(self, options: Mapping[str, Any], own: Iterable[str], members: Members | None) -> None:
        self.names, self.own, self.members = tuple(options), tuple(own), members
        self.cells = {
            key: Number(np.float64(0)) for name, given in options.items() for key in _numbers_in(name, given)
        }
        # The rate before any schedule, once there is one.
        self.initial_lr = Number(np.float64(math.nan))
        for name, given in options.items():
            self[name] = given

    def number(self, name: str) -> Value:
        return self.cells[name]._read()

    def choice(self, name: str) -> Any:
        """An option that is no number, or whether a number is in use. Compiled code depends on it."""
        if (frame := current_frame()) is not None:
            frame.watch(self, f"chosen_{name}")
        return vars(self)[f"chosen_{name}"]

    def _choose(self, name: str, choice: Any) -> None:
        vars(self)[f"chosen_{name}"] = choice
        if (frame := current_frame()) is not None:
            frame.watch(self, f"chosen_{name}", written=True)

    def set_number(self, name: str, value: Value) -> None:
        self.cells[name]._write(for_cells(value))
        if name in _OPTIONAL:
            self._choose(name, isinstance(value, Tracer) or bool(value != 0))

    def _require(self, name: str) -> None:
        if name not in self.names:
            raise UnknownOptionError(f"There is no option {name!r}. Use one of {list(self.names)}.")

    def __getitem__(self, name: str) -> Any:
        self._require(name)
        if name == "betas":
            return self.cells["betas[0]"].get(), self.cells["betas[1]"].get()
        return self.cells[name].get() if name in self.cells else self.choice(name)

    def __setitem__(self, name: str, given: Any) -> None:
        self._require(name)
        below = 1 if name in ("betas", "alpha") else math.inf
        values = {key: checked(key, number, below) for key, number in _numbers_in(name, given).items()}
        for key, value in values.items():
            self.set_number(key, value)
        if not values:
            self._choose(name, _choice(name, given))

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __repr__(self) -> str:
        return repr(dict(self))

    def _patterns(self) -> list[str]:
        return [] if self.members is None else sorted(self.members.patterns)

    def state(self) -> dict[str, Any]:
        return {**dict(self), "initial_lr": self.initial_lr.get(), "params": self._patterns()}

    def prepare(self, state: Mapping[str, Any]) -> Commit:
        if list(state["params"]) != self._patterns():
            raise ValueError(f"a group had the patterns {state['params']}, and now has {self._patterns()}.")
        # Not checked for range: a schedule's rounding may leave a rate just below 0.
        values = {k: np.float64(float(x)) for name in self for k, x in _numbers_in(name, state[name]).items()}
        choices = {name: _choice(name, state[name]) for name in self if not _numbers_in(name, state[name])}
        initial = np.float64(float(state["initial_lr"]))

        def commit() -> None:
            self.initial_lr._write(initial)
            for key, value in values.items():
                self.set_number(key, value)
            for name, choice in choices.items():
                self._choose(name, choice)

        return commit


def make_groups(defaults: Mapping[str, Any], stated: Iterable[Mapping[str, Any]]) -> list[Group]:
    """The groups that the user stated, then one for the remaining parameters."""
    groups = []
    for given in [stated] if isinstance(stated, Mapping) else stated:
        if not isinstance(given, Mapping) or "params" not in given:
            raise ArgumentTypeError("A parameter group is a dict such as {'params': '*.bias', 'lr': 0.1}.")
        own = {name: value for name, value in given.items() if name != "params"}
        if unknown := [name for name in own if name not in defaults]:
            raise ArgumentValueError(f"A parameter group has {unknown}; the options are {list(defaults)}.")
        groups.append(Group({**defaults, **own}, own, Members(given["params"])))
    return [*groups, Group(defaults, (), None)]
