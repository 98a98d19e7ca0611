"""Modules that hold others, or parameters, by position or by name."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping, MutableSequence
from typing import Any, Self

from xpgrad.core.cells import Cell
from xpgrad.core.operands import is_array
from xpgrad.errors import ArgumentTypeError
from xpgrad.nn.cells import Parameter
from xpgrad.nn.module import Module


class _Container(Module):
    """Its entries are attributes, so that their paths are their names. `_names` has their order."""

    _names: tuple[str, ...] = ()
    # A list or mapping would otherwise compare by its entries.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def _admitted(self, name: str, entry: Any) -> Any:
        if isinstance(entry, type) and issubclass(entry, Module):
            raise ArgumentTypeError(f"Entry {name} is the class {entry.__name__}. Call it, to make a layer.")
        if entry is not None and not callable(entry):
            raise ArgumentTypeError(
                f"Entry {name} of a {type(self).__name__} is a {type(entry).__name__}, not a module. "
                "Pass layers one by one: nn.Sequential(*layers)."
            )
        return entry

    def _entries(self) -> list[tuple[str, Any]]:
        return [(name, vars(self)[name]) for name in self._names]

    def _put(self, name: str, entry: Any) -> None:
        self._attach(name, self._admitted(name, entry))
        self._names += (name,) * (name not in self._names)

    def _remove(self, name: str) -> None:
        del vars(self)[name]
        self._names = tuple(other for other in self._names if other != name)

    def add_module(self, name: str, module: Any) -> None:
        self._put(name, module)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Module):
            self._put(name, value)
        else:
            super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self._remove(name) if name in self._names else super().__delattr__(name)

    def __len__(self) -> int:
        return len(self._names)


class _List(_Container, MutableSequence[Any]):
    def _renumber(self, entries: list[Any]) -> None:
        entries = [self._admitted(str(number), entry) for number, entry in enumerate(entries)]
        for name in self._names:
            self._remove(name)
        self.extend(entries)

    def __iter__(self) -> Iterator[Any]:
        return iter([entry for _, entry in self._entries()])

    def __getitem__(self, position: Any) -> Any:
        return self._sliced(position) if isinstance(position, slice) else vars(self)[self._names[position]]

    def _sliced(self, part: slice) -> Any:
        return type(self)(list(self)[part])

    def __setitem__(self, position: Any, entry: Any) -> None:
        self._put(self._names[position], entry)

    def __delitem__(self, position: Any) -> None:
        entries = list(self)
        del entries[position]
        self._renumber(entries)

    def insert(self, index: int, value: Any) -> None:
        entries = list(self)
        entries.insert(index, value)
        self._renumber(entries)

    def append(self, value: Any) -> Self:  # type: ignore[override]
        number = len(self)
        while str(number) in self._names:  # A slice of a Sequential keeps its numbers.
            number += 1
        self._put(str(number), value)
        return self

    def extend(self, values: Iterable[Any]) -> Self:  # type: ignore[override]
        for value in list(values):
            self.append(value)
        return self


class _Dict(_Container, MutableMapping[str, Any]):
    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return vars(self)[name]

    def __setitem__(self, name: str, entry: Any) -> None:
        self._put(name, entry)

    def __delitem__(self, name: str) -> None:
        if name not in self._names:
            raise KeyError(name)
        self._remove(name)


class _OfParameters(_Container):
    def _admitted(self, name: str, entry: Any) -> Any:
        return Parameter(entry) if is_array(entry) and not isinstance(entry, Cell) else entry


class Sequential(_List):
    """Layers applied in order. Their paths are their positions, or the keys of one dict."""

    def __init__(self, *args: Any) -> None:
        is_named = len(args) == 1 and isinstance(args[0], Mapping) and not isinstance(args[0], Module)
        for name, layer in args[0].items() if is_named else enumerate(args):
            self._put(str(name), layer)

    def _sliced(self, part: slice) -> Sequential:
        return Sequential(dict(self._entries()[part]))

    def __add__(self, other: Iterable[Any]) -> Sequential:
        return Sequential(*self, *other)

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


class ModuleList(_List):
    """A list of modules. A plain list in an attribute works as well, and has the same paths."""

    def __init__(self, modules: Iterable[Any] | None = None) -> None:
        self.extend(() if modules is None else modules)

    def __add__(self, other: Iterable[Any]) -> ModuleList:
        return ModuleList([*self, *other])


class ModuleDict(_Dict):
    """Modules by name."""

    def __init__(self, modules: Any = None) -> None:
        self.update(modules or {})


class ParameterList(_OfParameters, _List):
    """A list of parameters. An array becomes one."""

    def __init__(self, values: Iterable[Any] | None = None) -> None:
        self.extend(() if values is None else values)


class ParameterDict(_OfParameters, _Dict):
    """Parameters by name. An array becomes one."""

    def __init__(self, parameters: Any = None) -> None:
        self.update(parameters or {})
