"""Cells keyed by path and name, made when they are first needed."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.cells import Cell, Stateful, write_all
from xpgrad.core.frames import ambient_backend
from xpgrad.core.operands import unbox
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.errors import ShapeError, StructureError
from xpgrad.nn.optim.numbers import Number
from xpgrad.nn.resumable import Commit


def _moved(value: Value, backend: Backend, dtype: DType) -> Value:
    dtype = dtype if dtype in backend.dtypes else backend.default_dtype(dtype.kind)
    host = value if placement(value) in (None, NUMPY) else (placement(value) or NUMPY).to_numpy(value)
    return backend.from_numpy(np.asarray(host, dtype))


class Memory(Stateful):
    """A count of 0 and arrays of zeros mean the same as no entry, so making one changes nothing.

    What is loaded with no cell to go into is still waiting: the next update moves it to its parameter.
    """

    def __init__(self) -> None:
        self.cells = {}
        self._waiting: dict[str, frozenset[str]] = {}
        # New cells take this one's age, so that a transform knows whether they outlive it.
        self._birth = Number(np.int64(0))

    # Under a name that no code has, or `jit` would check every cell twice before each call.
    @property
    def cells(self) -> dict[str, dict[str, Cell]]:
        return vars(self)["by_path"]  # type: ignore[no-any-return]

    @cells.setter
    def cells(self, cells: dict[str, dict[str, Cell]]) -> None:
        vars(self)["by_path"] = cells

    def count(self, path: str, name: str) -> Cell:
        cells = self.cells.setdefault(path, {})
        if name not in cells:
            cells[name] = Number._beside(self._birth, np.int64(0))
        return cells[name]

    def array(self, path: str, name: str, like: Value) -> Cell:
        cells, shape = self.cells.setdefault(path, {}), tuple(like.shape)
        backend, dtype = placement(like) or NUMPY, dtype_of(like)
        if name not in cells:
            zeros = ops.fill.evaluate([dtype.type(0)], {"shape": shape, "backend": backend})
            cells[name] = Cell._beside(self._birth, zeros)
        cell = cells[name]
        if tuple(cell._stored.shape) != shape:
            raise ShapeError(
                f"The state for {path!r} has another shape, {tuple(cell._stored.shape)} and not {shape}. "
                "Use one optimiser for each model."
            )
        if name in self._waiting.get(path, ()):
            if placement(cell._stored) is not backend or dtype_of(cell._stored) != dtype:
                cell._stored = _moved(cell._stored, backend, dtype)
            self._waiting[path] -= {name}
            if not self._waiting[path]:
                del self._waiting[path]
        return cell

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def require_among(self, paths: Collection[str]) -> None:
        """State that was loaded under other paths would be ignored, and the run would start afresh."""
        if lost := [path for path in self._waiting if path not in paths]:
            raise StructureError(
                f"State was loaded for {lost}, which are not among {list(paths)}. Pass the same structure "
                "as before it was saved."
            )

    def state(self) -> dict[str, dict[str, Cell]]:
        return {path: dict(cells) for path, cells in self.cells.items()}

    def prepare(self, state: Mapping[str, Mapping[str, Any]]) -> Commit:
        """Cells that exist are kept, so compiled steps need no new trace."""
        cells: dict[str, dict[str, Cell]] = {path: {} for path in state}
        writes: dict[Cell, Value] = {}
        waiting: dict[str, frozenset[str]] = {}
        faults = []
        for path, name, value in [(p, name, unbox(x)) for p in state for name, x in state[p].items()]:
            old, shape = self.cells.get(path, {}).get(name), tuple(value.shape)
            if old is not None and old.shape != shape:
                faults.append(f"{name} of {path!r} has shape {shape}, not {old.shape}")
                continue
            if dtype_of(value).kind in "iu":
                cell, value = Number._beside(self._birth, 0) if old is None else old, np.int64(int(value))
            elif old is None or name in self._waiting.get(path, ()):
                cell, value = (
                    Cell._beside(self._birth, None),
                    _moved(value, ambient_backend(), dtype_of(value)),
                )
                waiting[path] = waiting.get(path, frozenset()) | {name}
            else:
                cell, value = old, _moved(value, placement(old._stored) or NUMPY, old.dtype)
            cells[path][name], writes[cell] = cell, value
        if faults:
            raise ValueError("; ".join(faults) + ".")

        def commit() -> None:
            write_all(writes)
            self.cells, self._waiting = cells, waiting

        return commit
