"""A graph as native code: the passes in order, then a program for the runner."""

from __future__ import annotations

import ctypes
import weakref
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any

import numpy as np

from xpgrad.compiler import buffers
from xpgrad.compiler.decompose import FOR_KERNELS
from xpgrad.compiler.kernel import Buffer, LibraryCall, Plan, Repeat, Step, Strided, all_steps
from xpgrad.compiler.llvm import element_ops, library_calls, machine, runner
from xpgrad.compiler.llvm.pool import Pool, pool
from xpgrad.compiler.llvm.render import Rendered, module_text, render
from xpgrad.compiler.llvm.schedule import Generated, schedule
from xpgrad.compiler.lower import lower
from xpgrad.compiler.overwriting import overwritable
from xpgrad.compiler.simplify import simplify
from xpgrad.core.graph import Graph
from xpgrad.errors import IndexingError

# A loop with no limit returns to Python this often, so that Ctrl-C can end it.
_PASSES_BETWEEN_POLLS = 1024


class _Compiled:
    __slots__ = ("__weakref__", "address", "code")

    def __init__(self, code: machine.Code, name: str) -> None:
        self.code = code
        self.address = code.addresses[name]


# By text, for as long as some executable uses them.
_kernels: weakref.WeakValueDictionary[str, _Compiled] = weakref.WeakValueDictionary()
# Scratch memory that no call is using. Executables share it, so it is bounded by the largest need.
_arenas: list[np.ndarray[Any, Any]] = []


def plan_for(graph: Graph, processor: machine.Processor) -> Plan:
    plan = lower(simplify(graph, FOR_KERNELS), element_ops.cost)
    return plan._replace(steps=schedule(buffers.tidy(plan.steps), processor.vector_bytes))


def _compile(functions: Sequence[Rendered]) -> dict[str, _Compiled]:
    """Code for each distinct text. Those not seen before are compiled together."""
    found: dict[str, _Compiled] = {}
    missing: dict[str, Rendered] = {}
    for body, function in {function.body: function for function in functions}.items():
        if (known := _kernels.get(body)) is not None:
            found[body] = known
        else:
            missing[f"kernel{len(missing)}"] = function
    if missing:
        code = machine.Code(module_text(missing), list(missing))
        for name, function in missing.items():
            found[function.body] = _kernels[function.body] = _Compiled(code, name)
    return found


class _Assembler:
    """A plan as the runner's `words`. A place in memory is a slot and a byte offset from its pointer."""

    def __init__(self, plan: Plan) -> None:
        self.offsets, self.arena_bytes = buffers.place(plan.steps)
        self.arena_bytes += runner.SCRATCH_BYTES
        self.arena = runner.FIRST_ARRAY
        self.slots = {
            buffer: number for number, buffer in enumerate([*plan.inputs, *plan.outputs], self.arena + 1)
        }
        self.slot_count = self.arena + 1 + len(self.slots)
        self.rendered = {step: render(step) for step in all_steps(plan.steps) if isinstance(step, Generated)}
        self.compiled = _compile(list(self.rendered.values()))
        self.callbacks: list[Any] = []
        self.holds_resources = False
        self.pool: Pool | None = None
        self.words = [0]
        self.steps(plan.steps)
        self.instruction(runner.END)
        self.words[0] = self.slot_count

    def instruction(self, *words: int) -> None:
        self.words += [len(words) + 1, *words]

    def new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def place(self, buffer: Buffer, element: int = 0) -> tuple[int, int]:
        storage, offset = buffer.storage, element * buffer.dtype.itemsize
        if storage.temporary:
            return self.arena, runner.SCRATCH_BYTES + self.offsets[storage] + offset
        return self.slots[storage], offset

    def steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Generated):
                self.kernel(step)
            elif isinstance(step, LibraryCall):
                self.library(step)
            elif isinstance(step, Repeat):
                self.repeat(step)

    def kernel(self, kernel: Generated) -> None:
        function = self.rendered[kernel]
        address = self.compiled[function.body].address
        operands = [word for operand in function.operands for word in self.place(*operand)]
        operands += function.words
        if kernel.chunks == 1:
            self.instruction(address, *operands)
        else:
            self.pool = pool()
            self.instruction(self.pool.share, self.pool.state, address, kernel.chunks, *operands)

    def library(self, call: LibraryCall) -> None:
        places = [
            self.place(array.buffer) for array in (*call.operands, *call.results) if type(array) is Strided
        ]
        self.holds_resources |= call.node.primitive.holds_resources
        self.call_back(library_calls.callback(call, places))

    def call_back(self, function: Any) -> None:
        self.callbacks.append(function)
        self.instruction(runner.SET, runner.STATUS, runner.STATUS, runner.IN_LIBRARY)
        self.instruction(ctypes.cast(function, ctypes.c_void_p).value or 0)

    def repeat(self, loop: Repeat) -> None:
        remaining, spare = self.new_slot(), self.new_slot()
        # The status is 0 for as long as the plan runs.
        self.instruction(runner.SET, remaining, runner.STATUS, loop.count or _PASSES_BETWEEN_POLLS)
        for cursor in loop.cursors:
            self.slots[cursor.pointer] = self.new_slot()
            self.instruction(runner.SET, self.slots[cursor.pointer], *self.place(cursor.target, cursor.start))
        top = len(self.words)
        if loop.flag is not None:
            self.instruction(runner.SKIP, self.slots[loop.flag], 0)
        exit_word = len(self.words) - 1
        self.steps(loop.body)
        for cursor in loop.cursors:
            if cursor.step:
                self.instruction(
                    runner.SET, self.slots[cursor.pointer], *self.place(cursor.pointer, cursor.step)
                )
        for carry in loop.carries:
            first, second = self.slots[carry.current], self.slots[carry.following]
            for target, source in ((spare, first), (first, second), (second, spare)):
                self.instruction(runner.SET, target, source, 0)
        self.instruction(runner.SET, remaining, remaining, -1)
        self.instruction(runner.JUMP, remaining, top)
        if loop.count is None:
            self.call_back(library_calls.poll)
            self.instruction(runner.SET, remaining, runner.STATUS, _PASSES_BETWEEN_POLLS)
            self.instruction(runner.JUMP, remaining, top)
        if loop.flag is not None:
            self.words[exit_word] = len(self.words)


def _new_arena(size: int) -> np.ndarray[Any, Any]:
    memory = np.empty(size + buffers.ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % buffers.ALIGNMENT :]


class NativeExecutable:
    def __init__(self, graph: Graph) -> None:
        with machine.lock:
            assembled = _Assembler(plan := plan_for(graph, machine.host()))
            self._run = runner.native_run()
        self.graph = graph
        self.overwritable = overwritable(plan)
        self.kernels = len(assembled.compiled)
        self._program = np.array(assembled.words, np.int64)
        self._address = self._program.ctypes.data
        self._arena_bytes, self._pool = assembled.arena_bytes, assembled.pool
        self._holds_resources = assembled.holds_resources
        self._outputs = [(atom.shape, atom.dtype) for atom in graph.outputs]
        # The program holds only their addresses.
        self._kept_alive = assembled.compiled, assembled.callbacks

    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs, as new arrays."""
        outputs = [np.empty(shape, dtype) for shape, dtype in self._outputs]
        self._fill(inputs, outputs, [])
        return outputs

    def overwrite(
        self, inputs: Sequence[Any], targets: dict[int, Any], commit: Callable[[list[Any]], None]
    ) -> list[Any]:
        outputs = [targets[n] if n in targets else np.empty(*spec) for n, spec in enumerate(self._outputs)]
        status: list[int] = []
        try:
            self._fill(inputs, outputs, status)
        finally:
            if status == [0]:
                commit(outputs)
        return outputs

    def _fill(self, inputs: Sequence[Any], outputs: list[Any], status: list[int]) -> None:
        if self._pool is not None and not self._pool.started:
            self._pool.start()
        try:
            arena = _arenas.pop()
        except IndexError:
            arena = _new_arena(self._arena_bytes)
        if len(arena) < self._arena_bytes:
            del arena  # First, so that the two are never held together.
            arena = _new_arena(self._arena_bytes)
        arrays = (arena, *[np.asarray(x, None, "C") for x in inputs], *outputs)
        # A pending Ctrl-C strikes as soon as Python runs again, which would be before an assignment.
        status += starmap(self._run, [(self._address, arrays, len(arrays))])
        _arenas.append(arena)
        if self._holds_resources:
            library_calls.release()
        if status[0]:
            raise _error_for(status[0])


def _error_for(status: int) -> BaseException:
    if status == runner.BAD_INDEX:
        return IndexingError("An index is out of range.")
    return library_calls.take_failure()
