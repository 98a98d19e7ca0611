"""Modules as text."""

from __future__ import annotations

import inspect
import math
from collections import defaultdict
from typing import TYPE_CHECKING

from xpgrad.core.cells import Cell, Stateful, walk
from xpgrad.nn.cells import Parameter

if TYPE_CHECKING:
    from xpgrad.nn.module import Module

_PLAIN = (bool, int, float, str, type(None))


def _is_plain(value: object) -> bool:
    return isinstance(value, _PLAIN) or (isinstance(value, tuple) and all(map(_is_plain, value)))


def settings(module: Module) -> str:
    """The constructor's arguments that the module keeps under their own names, unless at their defaults."""
    shown = []
    for name, parameter in inspect.signature(type(module).__init__).parameters.items():
        if name in vars(module) and _is_plain(value := vars(module)[name]):
            value = False if value is None and parameter.default is True else value
            parts = value if isinstance(value, tuple) and value else (value,)
            if value != parameter.default and any(part != parameter.default for part in parts):
                shown.append(f"{name}={value!r}")
    return ", ".join(shown)


def outline(module: Module) -> str:
    name, own = type(module).__name__, module.extra_repr()
    lines = [f"({key}): {child!r}" for key, child in module._attached()]
    if not lines:
        return f"{name}({own})"
    return "\n".join([f"{name}(", *filter(None, [own]), *lines]).replace("\n", "\n  ") + "\n)"


def summary(module: Module) -> str:
    kinds: dict[str, str] = {}
    owned: dict[str, list[tuple[str, Cell]]] = defaultdict(list)
    for path, found in walk(module):
        if isinstance(found, Stateful):
            kinds[path] = type(found).__name__
        elif isinstance(found, Cell):
            owner = path
            while owner not in kinds:
                owner = owner.rpartition(".")[0]
            owned[owner].append((path.removeprefix(f"{owner}."), found))
    rows = [("Module", "Type", "Parameters", "Shapes")]
    for path, kind in kinds.items():
        parameters = [(name, cell) for name, cell in owned[path] if isinstance(cell, Parameter)]
        shapes = [f"{name} {cell.shape}" + " frozen" * (not cell.trainable) for name, cell in parameters]
        count = sum(math.prod(cell.shape) for _, cell in parameters)
        rows.append((path or "(root)", kind, f"{count:,}" if parameters else "", ", ".join(shapes)))
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [f"{a:{widths[0]}}  {b:{widths[1]}}  {c:>{widths[2]}}  {d}".rstrip() for a, b, c, d in rows]
    cells = [cell for group in owned.values() for _, cell in group]
    total = sum(math.prod(cell.shape) for cell in cells if isinstance(cell, Parameter))
    trainable = sum(math.prod(cell.shape) for cell in cells if cell.trainable)
    size = sum(math.prod(cell.shape) * cell.dtype.itemsize for cell in cells) / 2**20
    return "\n".join([*lines, f"{total:,} parameters, {trainable:,} trainable; {size:.2f} MiB with buffers"])
