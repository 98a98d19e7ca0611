"""One traced path through a function: its code, and what must hold for that code to be right."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpgrad.compiler.dependencies import Dependencies
from xpgrad.compiler.effects import Effects
from xpgrad.compiler.executables import executable_for
from xpgrad.compiler.reach import Reach
from xpgrad.compiler.simplify import simplify
from xpgrad.compiler.tracing import NeedsPlainArray, RecordingFrame, fingerprint
from xpgrad.core import trees
from xpgrad.core.boundary import Arguments, backend_among
from xpgrad.core.cells import Cell
from xpgrad.core.graph import Graph
from xpgrad.core.handle import Handle, weak
from xpgrad.core.operands import is_array, plain, unbox
from xpgrad.core.values import Value, placement
from xpgrad.errors import IndexingError


@dataclass(slots=True)
class Call:
    """`roots` are the function and the arguments known by identity; `floats` place changing floats."""

    tree: tuple[tuple[Any, ...], dict[str, Any]]
    leaves: list[Any]
    structure: trees.Structure
    roots: list[object]
    floats: Collection[int]


class CannotCompile(Exception):
    """The message is the reason."""


class GuardFailed(Exception):
    """`path` has the guards' values up to the first that differs; any variant that fits begins so."""

    def __init__(self, path: list[bytes]) -> None:
        self.path = path


def is_input(leaf: Any) -> bool:
    return is_array(leaf) and (not isinstance(leaf, np.ndarray) or leaf.dtype.kind in "biufc")


def input_value(leaf: Any) -> Value:
    return np.float64(leaf) if type(leaf) is float else unbox(leaf) if type(leaf) is Handle else plain(leaf)


def _holders(values: Sequence[Value], number: int) -> int:
    return sys.getrefcount(values[number])


_HELD_TWICE = _holders([np.empty(0)] * 2, 0)


def _is_only_its_cells(inputs: Sequence[Value], number: int) -> bool:
    """Whether only `inputs` and a cell hold this array. A view, such as one from `.value`, holds it too."""
    if _holders(inputs, number) != _HELD_TWICE or type(array := inputs[number]) is not np.ndarray:
        return False
    return array.flags.owndata and array.flags.carray


class Variant:
    def __init__(self, f: Callable[..., Any], call: Call) -> None:
        self.positions = [n for n, leaf in enumerate(call.leaves) if is_input(leaf) or n in call.floats]
        values = [input_value(call.leaves[number]) for number in self.positions]
        self.converts = any(value is not call.leaves[number] for value, number in zip(values, self.positions))
        with RecordingFrame(backend_among(call.leaves)) as frame:
            recording, arguments, boxed = frame.recording, Arguments(frame, borrow=True), list(call.leaves)
            inputs = list(map(recording.known_input, values))
            for root in call.roots[1:]:
                frame.note_plain_arrays(root)
            for number, staged in zip(self.positions, inputs):
                # Whether arguments overlap is asked on each call, so here none does.
                boxed[number] = (
                    weak(staged)
                    if number in call.floats
                    else arguments.box(boxed[number], staged, alone=True)
                )
            try:
                self.effects = effects = Effects(f, call.structure, boxed)
            except (NeedsPlainArray, Exception):
                if recording.plain_array_at is None:
                    raise
            if recording.plain_array_at is not None:
                raise CannotCompile(
                    f"it turns a traced array into a plain one (at {recording.plain_array_at}). "
                    + (
                        recording.remedy_for_caller[:-1]
                        or "Use xp functions, or run that code with xg.callback"
                    )
                )
            self._depend_on(frame, call)
            outputs = [*effects.values, *(tracer for tracer, _ in recording.guards)]
            graph, self.constants = recording.graph([*inputs, *frame.entering.values()], outputs)
        self.path = [expected for _, expected in recording.guards]
        self.graph = simplify(graph)
        self.executable = executable_for(self.graph)
        effects.values = []
        self._in_place = self._updates_in_place(list(frame.entering))
        self._traced_inputs = [
            *self.constants,
            *values,
            *(recording.known[s.var] for s in frame.entering.values()),
        ]

    def _updates_in_place(self, cells: list[Cell]) -> list[tuple[int, int]]:
        """The input and output of each cell that the code can update where it lies."""
        if self.path or self.effects.written:  # The call may yet be refused once the code has run.
            return []
        entering = {cell: n for n, cell in enumerate(cells, len(self.graph.inputs) - len(cells))}
        written = [(reference(), position) for reference, position in self.effects.cells]
        pairs = [(entering[cell], n) for cell, n in written if cell is not None and cell in entering]
        return [pair for pair in pairs if pair in self.executable.overwritable]

    def take_traced_inputs(self) -> tuple[list[Value], Any]:
        """The inputs of the call that was traced, and what it returned. The variant keeps neither."""
        taken = self._traced_inputs, self.effects.returned
        self._traced_inputs, self.effects.returned = [], None
        return taken

    def _depend_on(self, frame: RecordingFrame, call: Call) -> None:
        born = [cell for cell in frame.writes if cell._born > frame.id]
        reach = Reach(call.roots)
        self.dependencies = Dependencies(call.roots, reach, [*frame.entering, *frame.writes])
        # A cell made during the trace is local to each call, unless it outlives it. Then the function
        # has set something up, and the next call will take another path.
        kept = reach.found.keys() | (Reach([self.effects.returned]).found.keys() if born else set())
        lasting = {cell for cell in born if id(cell) in kept}
        # A plain array that Python code changed is state that only running that code can change again.
        self.reusable = not lasting and all(same(holder) for holder, same in frame.plain_arrays.values())
        self.effects.add_switches(frame.switches_set.values())
        self.effects.add_writes(
            {c: value for c, value in frame.writes.items() if c._born < frame.id or c in lasting}
        )
        self.switches = [
            (weakref.ref(holder), name, value) for holder, value, name in frame.switches_read.values()
        ]
        self.cells = [
            (weakref.ref(cell), staged.shape, cell._stored.dtype, staged.backend)
            for cell, staged in frame.entering.items()
        ]
        self.references = [*self.effects.references(), *(entry[0] for entry in self.cells)]

    def is_obsolete(self) -> bool:
        return any(reference() is None for reference in self.references) or self.dependencies.is_obsolete()

    def inputs(self, call: Call) -> list[Value] | None:
        """The graph's inputs, or None if this variant was traced for another state of things."""
        if not self.dependencies.hold(call.roots):
            return None
        leaves = call.leaves
        given = (
            [input_value(leaves[n]) for n in self.positions]
            if self.converts
            else [leaves[n] for n in self.positions]
        )
        if not self.references and not self.switches:
            return self.constants + given
        for holder, name, value in self.switches:
            # One that has gone was made during the trace, or is caught by the other checks.
            if getattr(holder(), name, value) != value:
                return None
        for reference, shape, dtype, backend in self.cells:
            if (cell := reference()) is None:
                return None
            given.append(stored := cell._stored)
            if placement(stored) is not backend or stored.shape != shape or stored.dtype != dtype:
                return None
        return None if any(reference() is None for reference in self.references) else self.constants + given

    def run(self, inputs: Sequence[Value]) -> list[Value]:
        try:
            # Another thread could read a cell while it changes.
            if self._in_place and threading.active_count() == 1:
                targets = {out: inputs[n] for n, out in self._in_place if _is_only_its_cells(inputs, n)}
                outputs = self.executable.overwrite(inputs, targets, self.effects.write_cells)
            else:
                outputs = self.executable(inputs)
        except Exception as error:
            # Code behind a failed guard may raise. If none failed, the interpreter says which index is
            # wrong, and where.
            with np.errstate(all="ignore"):
                guards = self.graph.outputs[len(self.graph.outputs) - len(self.path) :]
                self._check(self._only(guard).run(inputs, plain=True)[0] for guard in guards)
                try:
                    if isinstance(error, IndexingError):
                        self.graph.run(inputs, plain=True)
                except IndexingError as exact:
                    raise exact from None
            raise
        if self.path:
            self._check(outputs[-len(self.path) :])
        return outputs

    def _only(self, output: Any) -> Graph:
        return Graph(self.graph.inputs, self.graph.nodes, [output]).pruned(keep_checks=False)

    def _check(self, guards: Any) -> None:
        for number, (found, expected) in enumerate(zip(map(fingerprint, guards), self.path)):
            if found != expected:
                raise GuardFailed([*self.path[:number], found]) from None
