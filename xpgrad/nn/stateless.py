"""Calling a module with other arrays in place of its own."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from xpgrad.core.boundary import Arguments, Results, map_arrays
from xpgrad.core.cells import Cell, backend_of_state, walk
from xpgrad.core.frames import Frame
from xpgrad.core.operands import unbox
from xpgrad.core.values import Value
from xpgrad.errors import ArgumentValueError, ShapeError, StructureError
from xpgrad.nn.module import Module
from xpgrad.nn.state import state_cells


def _stand_ins(module: Module, arrays: Mapping[str, Any]) -> dict[Cell, Value]:
    cells = {path: found for path, found in walk(module) if isinstance(found, Cell)} | state_cells(module)
    if unknown := [key for key in arrays if key not in cells]:
        raise StructureError(f"The module has no {unknown}. Its keys are {list(cells)}.")
    first: dict[Cell, str] = {}
    for key, array in arrays.items():
        if (shape := tuple(unbox(array).shape)) != cells[key].shape:
            raise ShapeError(f"{key!r} has shape {shape}, but the module's has {cells[key].shape}.")
        if arrays[other := first.setdefault(cells[key], key)] is not array:
            raise ArgumentValueError(f"{key!r} is tied to {other!r}. Give just one of them.")
    return {cell: unbox(arrays[key]) for cell, key in first.items()}


def functional_call(
    module: Module, arrays: Mapping[str, Any], args: Any = (), kwargs: dict[str, Any] | None = None
) -> Any:
    """`module(*args, **kwargs)`, with `arrays` in place of the cells at those paths.

    Unlike a write to a cell, this keeps their derivatives and batches. Writes to those cells are dropped.
    """
    stand_ins = _stand_ins(module, arrays)
    with Frame(backend_of_state(module)) as frame:
        frame.cells.update(stand_ins)
        args, named = Arguments(frame, borrow=False).box_tree(
            (args if isinstance(args, tuple) else (args,), kwargs or {})
        )
        rebuild = map_arrays(module(*args, **named), lambda value: value)
    results = Results()
    results.commit({cell: value for cell, value in frame.writes.items() if cell not in stand_ins})
    return rebuild(results)
