"""One gradient from several batches."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core import trees
from xpgrad.core.boundary import Results
from xpgrad.core.cells import Cell, Stateful, write_all
from xpgrad.core.values import Tracer, Value, dtype_of, join, placement
from xpgrad.errors import ArgumentValueError, StructureError
from xpgrad.nn.optim.clipping import gradient_values, widened
from xpgrad.nn.optim.memory import Memory
from xpgrad.nn.optim.numbers import Number, beside, for_cells
from xpgrad.nn.resumable import Commit, Resumable
from xpgrad.nn.scalars import checked, known_true


class Accumulator(Stateful, Resumable):
    """The weighted mean of the gradients of several batches: `add` each, then `take` it."""

    def __init__(self) -> None:
        self._sums = Memory()
        self._weight = Number(np.float64(0))
        # The gradient's tree, with each leaf's path in its place.
        self._layout: Any = None

    def add(self, gradients: Any, weight: float = 1.0) -> None:
        """Add one batch's gradients. For batches of unequal size, give the size as `weight`."""
        self._note_use()
        share = for_cells(checked("weight", weight))
        values, structure = gradient_values(gradients)
        paths, known = trees.paths(structure), trees.flatten(self._layout)
        if len(set(paths)) < len(paths):
            raise ArgumentValueError(f"Sums are keyed by path, and two of {paths} are equal. Rename one.")
        if set(paths) != set(known[0]) and self._holds_some():
            raise StructureError(
                f"This gradient has {paths}, but those so far have {known[0]}. Call take() before the "
                "parameters change."
            )
        writes: dict[Cell, Value] = {self._weight: ops.add(self._weight._read(), share)}
        for path, value in zip(paths, map(widened, values)):
            cell = self._sums.array(path, "sum", value)
            total = ops.convert(cell._read(), dtype_of(value))
            join([placement(total), placement(value)], "Accumulator.add")
            writes[cell] = ops.add(total, ops.multiply(for_cells(value), beside(share, value)))
        if structure != known[1]:
            self._layout = structure.unflatten(paths)
        write_all(writes)

    def _holds_some(self) -> bool:
        """With no guard: only a call that is traced can change the layout, and the next skips this check."""
        weight = self._weight._read()
        while isinstance(weight, Tracer):
            weight = weight.trace.sample(weight)
        return bool(weight)

    def take(self) -> Any:
        """The mean of what was added, in at least float32. The accumulator is then empty."""
        self._note_use()
        weight = self._weight._read()
        if known_true(ops.equal(weight, 0.0)):
            raise ArgumentValueError("There is no gradient to take: call add first.")
        paths, structure = trees.flatten(self._layout)
        results, means = Results(), []
        for cell in (self._sums.cells[path]["sum"] for path in paths):
            total = cell._read()
            means.append(results.give(ops.divide(total, beside(weight, total))))
            cell._write(ops.zeros_like(total))
        self._weight._write(np.float64(0))
        return structure.unflatten(means)

    def _state(self) -> dict[str, Any]:
        return {"weight": self._weight.get(), "layout": self._layout, "state": self._sums.state()}

    def _prepare(self, state: Mapping[str, Any]) -> Commit:
        weight, (paths, structure) = checked("weight", state["weight"]), trees.flatten(state["layout"])
        if missing := [path for path in paths if "sum" not in state["state"].get(path, ())]:
            raise ValueError(f"it has no sums for {missing}.")
        load_sums = self._sums.prepare(state["state"])

        def commit() -> None:
            load_sums()
            self._weight._write(weight)
            # A file keeps a dataclass as a dict.
            if trees.flatten(self._layout)[0] != paths:
                self._layout = structure.unflatten(paths)

        return commit
