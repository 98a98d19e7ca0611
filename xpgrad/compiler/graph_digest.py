"""Naming a graph in a way that holds in any process."""

from __future__ import annotations

import hashlib
import marshal
import sys
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.graph import Graph, Var
from xpgrad.core.primitive import PRIMITIVES

_PLAIN = frozenset([type(None), bool, int, float, complex, str, bytes])
# Later versions of `marshal` write equal data differently, by which objects it shares.
_CANONICAL = 2


class NoStableName(Exception):
    """Something is known only by its identity in this process."""


def _is_own_class(kind: type) -> bool:
    is_named = getattr(sys.modules.get(kind.__module__), kind.__name__, None) is kind
    return is_named and kind.__module__.partition(".")[0] in ("xpgrad", "builtins")


def as_data(value: Any) -> Any:
    """A parameter or a literal as Python's own numbers, strings and tuples. Unequal ones stay unequal."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is tuple:
        return ("tuple", *(value if _PLAIN.issuperset(map(type, value)) else map(as_data, value)))
    if kind is range:
        return "range", value.start, value.stop, value.step
    if value is NUMPY:
        return ("numpy",)
    if isinstance(value, np.dtype) and value.kind in "biufc":
        return "dtype", value.str
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        return "scalar", value.dtype.str, value.tobytes()
    if isinstance(value, tuple) and not hasattr(value, "__dict__"):
        return "record", as_data(kind), *map(as_data, value)
    if kind is type and _is_own_class(value):
        return "class", value.__module__, value.__name__
    raise NoStableName


def from_data(data: Any) -> Any:
    """The inverse of `as_data`, but for records and classes."""
    match data:
        case ("tuple", *parts):
            return tuple(map(from_data, parts))
        case ("range", *bounds):
            return range(*bounds)
        case ("numpy",):
            return NUMPY
        case ("dtype", name):
            return np.dtype(name)
        case ("scalar", name, content):
            return np.frombuffer(content, name)[0]
        case tuple():
            raise NoStableName
    return data


class _Naming:
    def __init__(self) -> None:
        self.functions: dict[Any, int] = {}
        self.kinds: dict[Any, int] = {}

    def kind(self, var: Var) -> int:
        return self.kinds.setdefault((var.shape, var.dtype, var.backend), len(self.kinds))

    def parameter(self, primitive: str, name: str, value: Any) -> Any:
        if type(value) is Graph:
            return name, ("graph", self.graph(value))
        # Compiled code only calls it, and takes it from the graph at hand. Equal calls may have been merged.
        if (primitive, name) == ("callback", "function"):
            return name, ("function", self.functions.setdefault(value, len(self.functions)))
        return name, as_data(value)

    def graph(self, graph: Graph) -> list[Any]:
        numbers = {var: number for number, var in enumerate(graph.inputs)}
        count = len(graph.inputs)
        lines: list[Any] = [list(map(self.kind, graph.inputs))]
        for primitive, inputs, params, outputs, _ in graph.nodes:
            if PRIMITIVES.get(name := primitive.name) is not primitive:
                raise NoStableName
            lines += name, [numbers[atom] if type(atom) is Var else as_data(atom) for atom in inputs]
            lines.append([self.parameter(name, *item) for item in params.items()] if params else None)
            for var in outputs:
                numbers[var], count = count, count + 1
                lines.append(self.kind(var))
        return [*lines, [numbers[atom] if type(atom) is Var else as_data(atom) for atom in graph.outputs]]


def graph_digest(graph: Graph) -> str:
    """Equal for two graphs only if one program serves both. Raises `NoStableName` if that cannot be told."""
    naming = _Naming()
    data = naming.graph(graph), as_data(tuple(naming.kinds))
    return hashlib.sha256(marshal.dumps(data, _CANONICAL)).hexdigest()
