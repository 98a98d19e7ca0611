"""One traced path through a function: its code, and what must hold for that code to be right."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends import transfers
from xpgrad.compiler.dependencies import Dependencies
from xpgrad.compiler.effects import Effects
from xpgrad.compiler.executables import Executable, executable_for
from xpgrad.compiler.kinds import Call, is_input
from xpgrad.compiler.reach import Reach
from xpgrad.compiler.simplify import simplify
from xpgrad.compiler.tracing import NeedsPlainArray, RecordingFrame, fingerprint
from xpgrad.core.boundary import Arguments, backend_among, may_overlap
from xpgrad.core.cells import Cell
from xpgrad.core.graph import Graph
from xpgrad.core.handle import Handle, weak
from xpgrad.core.operands import plain, unbox
from xpgrad.core.values import Value
from xpgrad.errors import IndexingError, OutOfMemoryError, TransferError


class CannotCompile(Exception):
    """The message is the reason."""


class GuardFailed(Exception):
    """`path` has the guards' values up to the first that differs; any variant that fits begins so."""

    def __init__(self, path: list[bytes]) -> None:
        self.path = path


def input_value(leaf: Any) -> Value:
    return np.float64(leaf) if type(leaf) is float else unbox(leaf) if type(leaf) is Handle else plain(leaf)


class Variant:
    """Made by tracing. It can run once it has been compiled."""

    executable: Executable

    def __init__(self, f: Callable[..., Any], call: Call) -> None:
        self.positions = [n for n, leaf in enumerate(call.leaves) if is_input(leaf) or n in call.floats]
        values = [input_value(call.leaves[number]) for number in self.positions]
        self.converts = any(value is not call.leaves[number] for value, number in zip(values, self.positions))
        self._takes_leaves = not self.converts and len(values) == len(call.leaves)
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
                if recording.plain_array_at is None and not recording.needs_effect:
                    raise
            # A failed guard runs the function again, on this rank alone.
            if recording.needs_effect or (recording.guards and any(n.has_effect for n in recording.nodes)):
                raise CannotCompile(
                    "it averages over ranks and also needs an array's value in Python. Choose with "
                    "xp.where or xg.cond, or branch outside the compiled function"
                )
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
        self.guard_origins = recording.guard_origins
        self.only_returns_arrays = self._takes_leaves and not self.path and effects.only_returns_arrays
        effects.values = []
        self._updates = self._cell_updates(list(frame.entering))
        # For each output, the input whose array it may take; None if there are no such.
        self._sources: Value = None
        self._traced_inputs = [
            *self.constants,
            *values,
            *(recording.known[s.var] for s in frame.entering.values()),
        ]

    def _cell_updates(self, cells: list[Cell]) -> list[tuple[int, int]]:
        """The input and output of each cell that might be updated where it lies."""
        if self.path or self.effects.written:  # The call may yet be refused once the code has run.
            return []
        entering = {cell: n for n, cell in enumerate(cells, len(self.graph.inputs) - len(cells))}
        written = [(reference(), position) for reference, position in self.effects.cells]
        return [(entering[cell], n) for cell, n in written if cell is not None and cell in entering]

    def compile(self) -> bool:
        """Returns whether the code was in no cache."""
        shared = executable_for(self.graph)
        self.executable = shared.for_graph(self.graph)
        # Checks become native at a second call, but not on other backends, which have no need to load LLVM.
        self.is_native = self._checks_can_be_native = shared.is_native
        if pairs := [pair for pair in self._updates if pair in self.executable.overwritable]:
            self._sources = np.full(len(self.graph.outputs), -1, np.int64)
            for source, output in pairs:
                self._sources[output] = source
        return shared.graph is self.graph and not shared.from_disk

    @property
    def updates_in_place(self) -> int:
        return 0 if self._sources is None else int(np.count_nonzero(self._sources >= 0))

    def take_traced_inputs(self) -> tuple[list[Value], Any]:
        """The inputs of the call that was traced, and what it returned. The variant keeps neither."""
        taken = self._traced_inputs, self.effects.returned
        self._traced_inputs, self.effects.returned = [], None
        return taken

    def _depend_on(self, frame: RecordingFrame, call: Call) -> None:
        born = [cell for cell in frame.writes if cell._born > frame.id]
        reach = Reach(call.roots)
        dependencies = Dependencies(call.roots, reach, [*frame.entering, *frame.writes])
        # A cell made during the trace is local to each call, unless it outlives it. Then the function
        # has set something up, and the next call will take another path.
        kept = reach.found.keys() | (Reach([self.effects.returned]).found.keys() if born else set())
        lasting = {cell for cell in born if id(cell) in kept}
        # A plain array that Python code changed is state that only running that code can change again.
        self.reusable = not lasting and all(
            checks.run(holder) is not None for holder, checks in frame.plain_arrays.values()
        )
        self.effects.add_switches(frame.switches_set.values())
        self.effects.add_writes(
            {c: value for c, value in frame.writes.items() if c._born < frame.id or c in lasting}
        )
        for holder, value, name in frame.switches_read.values():
            dependencies.add_switch(holder, name, value)
        for cell, staged in frame.entering.items():
            dependencies.add_input(cell, staged.shape, staged.backend)
        self.checks = dependencies.checks.finished()
        needed = [*self.checks.references, *self.effects.references(), *map(weakref.ref, frame.entering)]
        # It gains an item when something that the variant needs is gone for good.
        self.gone: list[object] = [reference for reference in needed if reference() is None]
        alive = {id(held): held for reference in needed if (held := reference()) is not None}
        self._watches = [weakref.ref(held, self.gone.append) for held in alive.values()]

    def inputs(self, call: Call) -> list[Value] | None:
        """The graph's inputs, or None if this variant was traced for another state of things."""
        if self._checks_can_be_native:
            self._checks_can_be_native = False
            self.checks.make_native()
        if self.gone or (stored := self.checks.run(call.roots)) is None:
            return None
        leaves = call.leaves
        if self._takes_leaves:
            return [*self.constants, *leaves, *stored]
        given = [leaves[n] for n in self.positions]
        return [*self.constants, *(map(input_value, given) if self.converts else given), *stored]

    def may_begin(self, path: list[bytes]) -> bool:
        """A trace that set something up may have had guards that a later one lacks."""
        return self.path[: len(path)] == path[: len(self.path)]

    def writes_to_shared_memory(self, call: Call) -> bool:
        pairs = ((n, other) for n, _ in self.effects.written for other in self.positions if other != n)
        return any(may_overlap(call.leaves[n], call.leaves[other]) for n, other in pairs)

    def run(self, inputs: list[Value], call: Call, executable: Executable) -> Any:
        """Make the call with `executable`, which is this variant's or one that times it."""
        # Another thread could read a cell while it changes.
        if self._sources is None or threading.active_count() > 1:
            return self.effects.apply(self.outputs(inputs, executable), call.tree, call.leaves)
        try:
            outputs = executable.overwrite(inputs, self._sources, self.effects.write_cells)
        except Exception as error:
            self.find_cause(error, inputs)
            raise
        return self.effects.finish(outputs, call.tree, call.leaves)

    def outputs(self, inputs: list[Value], executable: Executable) -> list[Value]:
        """The graph's outputs, if the guards hold. It changes nothing."""
        try:
            outputs = executable(inputs)
        except Exception as error:
            self.find_cause(error, inputs)
            raise
        if self.path:
            self._check(outputs[-len(self.path) :])
        return outputs

    def find_cause(self, error: Exception, inputs: Sequence[Value]) -> None:
        """Code behind a failed guard may raise. If none failed, the interpreter says which index is wrong."""
        if isinstance(error, (TransferError, OutOfMemoryError)):
            return
        with np.errstate(all="ignore"), transfers.explicit():
            guards = self.graph.outputs[len(self.graph.outputs) - len(self.path) :]
            self._check(self._only(guard).run(inputs, plain=True)[0] for guard in guards)
            try:
                if isinstance(error, IndexingError):
                    before = itertools.takewhile(lambda node: not node.has_effect, self.graph.nodes)
                    Graph(self.graph.inputs, list(before), []).run(inputs, plain=True)
            except IndexingError as exact:
                raise exact from None

    def _only(self, output: Any) -> Graph:
        return Graph(self.graph.inputs, self.graph.nodes, [output]).pruned(keep_checks=False)

    def _check(self, guards: Any) -> None:
        for number, (guard, expected) in enumerate(zip(guards, self.path)):
            if transfers.is_watched():
                with transfers.charged_to(self.guard_origins[number][1]):
                    found = fingerprint(guard)
            else:
                found = fingerprint(guard)
            if found != expected:
                raise GuardFailed([*self.path[:number], found]) from None
