"""What every optimiser has: options in groups, state by path, and the parameters of any tree."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

from xpgrad.advice import Absent
from xpgrad.backends.base import DType
from xpgrad.core import primitives as ops
from xpgrad.core import trees
from xpgrad.core.boundary import Results, argument_value
from xpgrad.core.cells import Cell, Stateful, walk, write_all
from xpgrad.core.operands import cast
from xpgrad.core.parameters import ParameterTree
from xpgrad.core.values import Value, dtype_of, is_inexact, join, placement
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError, UnsupportedError
from xpgrad.nn.optim.groups import make_groups
from xpgrad.nn.optim.memory import Memory
from xpgrad.nn.optim.numbers import working_dtype
from xpgrad.nn.resumable import Commit, Resumable


class Option:
    """An optimiser's attribute. It reads the last group, and sets each group that has none of its own."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, optimizer: Optimizer | None, owner: type | None = None) -> Any:
        return self if optimizer is None else optimizer.param_groups[-1][self.name]

    def __set__(self, optimizer: Optimizer, value: Any) -> None:
        for group in optimizer.param_groups:
            if self.name not in group.own:
                group[self.name] = value


def as_reals(value: Value) -> Value:
    """A complex array is optimised as its two parts, on a new last axis."""
    if dtype_of(value).kind != "c":
        return value
    return ops.stack([ops.real(value), ops.imag(value)], len(value.shape))


def from_reals(value: Value, dtype: DType) -> Value:
    if dtype.kind != "c":
        return ops.convert(value, dtype)
    real, imaginary = (ops.convert(ops.slice_axis(value, len(value.shape) - 1, k), dtype) for k in (0, 1))
    return ops.add(real, ops.multiply(imaginary, 1j))


class Entry(NamedTuple):
    """One parameter. `source` is its cell or array, and `value` is real and at least float32."""

    slot: int
    path: str
    source: Any
    dtype: DType
    shape: tuple[int, ...]
    value: Value

    def gradient(self, given: Any) -> Value:
        """`given` in the form of `value`."""
        gradient = cast(given, working_dtype(self.dtype))
        if tuple(gradient.shape) != self.shape:
            raise ShapeError(
                f"The gradient for {self.path!r} has shape {tuple(gradient.shape)}, not {self.shape}."
            )
        join([placement(self.value), placement(gradient)], f"The update of {self.path!r}")
        return as_reals(gradient)


class Parameters:
    """A module, a cell, an array, or a tree of them."""

    def __init__(self, given: Any) -> None:
        if isinstance(given, Iterator):
            raise ArgumentTypeError("Pass the model itself to update, not model.parameters().")
        self.tree = ParameterTree(given)
        self.paths = self.tree.paths()
        if len(set(self.paths)) < len(self.paths):
            raise ArgumentValueError(
                f"Optimiser state is keyed by path, and two of {self.paths} are equal. Rename one."
            )

    def everything(self) -> dict[str, Any]:
        """By path, frozen parameters too."""
        found = {path: slot.source for path, slot in zip(self.paths, self.tree.slots)}
        seen: set[int] = set()
        for prefix, leaf in zip(trees.paths(self.tree.structure), self.tree.leaves):
            found |= {path: cell for path, cell in walk(leaf, prefix, seen) if isinstance(cell, Cell)}
        return found

    def with_gradients(self, gradients: Any) -> Iterator[tuple[Entry, Value]]:
        """Those that are not frozen and have a gradient."""
        for number, given in enumerate(self.tree.gather(gradients, "The gradient")):
            source, path = self.tree.slots[number].source, self.paths[number]
            if given is None or (isinstance(source, Cell) and not source.trainable):
                continue
            value = argument_value(source)
            if not is_inexact(value):
                raise ArgumentTypeError(
                    f"An optimiser updates floats, but {path!r} is {dtype_of(value)}. Convert it, or give "
                    "None as its gradient."
                )
            reals = as_reals(ops.convert(value, working_dtype(dtype_of(value))))
            entry = Entry(number, path, source, dtype_of(value), tuple(value.shape), reals)
            yield entry, entry.gradient(given)

    def replaced(self, new: Mapping[int, Value], state: Mapping[Cell, Value] | None = None) -> Any:
        """Write `state` and the cells among the slots in `new`. Return the tree with the others in it."""
        results, sources, writes = Results(), [slot.source for slot in self.tree.slots], {**(state or {})}
        for number, value in new.items():
            if isinstance(sources[number], Cell):
                writes[sources[number]] = value
            else:
                sources[number] = results.give(value)
        write_all(writes)
        return self.tree.replaced(sources)


class Optimizer(Stateful, Resumable):
    """The base of the optimisers. Options are attributes, and by group keys of `param_groups[i]`."""

    lr = Option()
    step, zero_grad = (Absent("Write optimiser.update(model, xg.grad(loss)(model)).") for _ in range(2))

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here, since with PyTorch's `Adam(parameters, lr=0.1)` the call of `__init__` itself would fail.
        rate = args[0] if args and cls.__module__.startswith("xpgrad.") else None
        if isinstance(rate, (Iterator, Stateful, list, dict)):
            raise ArgumentTypeError(
                "An optimiser takes no parameters when it is made. Write optimiser = Adam(lr=0.001), then "
                "optimiser.update(model, gradients); groups go in param_groups=."
            )
        return super().__new__(cls)

    def __init__(self, defaults: Mapping[str, Any], param_groups: Iterable[Mapping[str, Any]] = ()) -> None:
        self.param_groups = make_groups(defaults, param_groups)
        self._memory = Memory()

    def update(self, parameters: Any, gradients: Any, /) -> Any:
        """Take one step. Modules and cells are updated and returned; a tree of arrays comes back new."""
        raise UnsupportedError(f"{type(self).__name__} needs an update method.")

    def __repr__(self) -> str:
        options = ", ".join(f"{name}={value!r}" for name, value in dict(self.param_groups[-1]).items())
        stated = [{name: group[name] for name in group.own} for group in self.param_groups[:-1]]
        return f"{type(self).__name__}({options}{f', param_groups={stated}' if stated else ''})"

    def _state(self) -> dict[str, Any]:
        return {"state": self._memory.state(), "param_groups": [group.state() for group in self.param_groups]}

    def _prepare(self, state: Mapping[str, Any]) -> Commit:
        saved = state["param_groups"]
        if len(saved) != len(self.param_groups):
            raise ValueError(f"it has {len(saved)} parameter groups, not {len(self.param_groups)}.")
        commits = [group.prepare(own) for group, own in zip(self.param_groups, saved)]
        commits.append(self._memory.prepare(state["state"]))

        def commit() -> None:
            for part in commits:
                part()

        return commit
