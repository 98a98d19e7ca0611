"""From a plan to the actions that run it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

from xpgrad.compiler import buffers
from xpgrad.compiler.device import call, schedule
from xpgrad.compiler.device.elements import STATUS
from xpgrad.compiler.device.grid import Launch
from xpgrad.compiler.device.runtime import Runtime
from xpgrad.compiler.kernel import Buffer, LibraryCall, Repeat, Strided, all_steps
from xpgrad.compiler.summary import BufferSummary, StepSummary, numbered, numbers_of
from xpgrad.core.graph import Graph

ARENA, HOST_ARENA, STATUS_SLOT, FIRST_ARRAY = range(4)


class Program:
    """The slots from `FIRST_ARRAY` on hold the inputs, then the outputs, then the loops' pointers."""

    def __init__(self, graph: Graph, runtime: Runtime) -> None:
        self.plan = plan = schedule.plan_for(numbered(graph, count()), runtime.backend, runtime.traits)
        every: list[Any] = list(all_steps(plan.steps))
        launches = [step for step in every if type(step) is Launch]
        self._runtime = runtime
        self.kernels = runtime.kernels([launch.function for launch in launches])
        self.checks = any(launch.checks for launch in launches)
        on_device, self.arena_bytes = buffers.place(plan.steps)
        on_host, self.host_bytes = buffers.place(plan.steps, on_host=True)
        self._offsets = on_device | on_host
        self._slots = {
            buffer: n for n, buffer in enumerate([STATUS, *plan.inputs, *plan.outputs], STATUS_SLOT)
        }
        self.buffers = [BufferSummary(own.dtype.name, own.size, offset) for own, offset in on_device.items()]
        self.steps: list[StepSummary] = []
        self.actions = self._actions(plan.steps, 0, lambda number, action: action)
        self.slot_count = STATUS_SLOT + len(self._slots)

    def wrapped(self, wrap: Callable[[int, call.Action], call.Action]) -> list[call.Action]:
        """The actions, with each that is not a loop passed through `wrap`, with its number in `steps`."""
        twin = object.__new__(Program)
        vars(twin).update(vars(self), steps=[])
        return twin._actions(self.plan.steps, 0, wrap)

    def _place(self, buffer: Buffer, byte: int = 0) -> tuple[int, int]:
        storage = buffer.storage
        if storage.temporary:
            return HOST_ARENA if storage.on_host else ARENA, self._offsets[storage] + byte
        return self._slots[storage], byte

    def _window(self, array: Strided) -> call.Window:
        buffer, unit = array.buffer, array.buffer.dtype.itemsize
        strides = tuple([stride * unit for stride in array.strides])
        place = self._place(buffer, array.offset * unit)
        return call.Window(*place, array.shape, strides, buffer.dtype, buffer.on_host)

    def _whole(self, buffer: Buffer) -> call.Window:
        return self._window(Strided(buffer, 0, (buffer.size,), (1,)))

    def _actions(
        self, steps: Sequence[Any], depth: int, wrap: Callable[..., call.Action]
    ) -> list[call.Action]:
        actions = []
        for step in steps:
            number = len(self.steps)
            if type(step) is Repeat:
                self.steps.append(StepSummary("loop", step.describe(), depth, number, number + 1, ()))
                actions.append(self._repeat(step, depth, wrap))
            else:
                kind, description, nodes, action = self._action(step)
                self.steps.append(
                    StepSummary(kind, description, depth, number, number + 1, numbers_of(nodes))
                )
                actions.append(wrap(number, action))
        return actions

    def _action(self, step: Any) -> tuple[str, str, Sequence[Any], call.Action]:
        if type(step) is Launch:
            places = [(*self._place(buffer, offset), size) for buffer, offset, size in step.arguments]
            function = step.function
            action = call.launch(
                self._runtime, self.kernels[function.name], step.groups, function.group, places
            )
            return "kernel", step.description, step.nodes, call.checking(action) if step.checks else action
        if type(step) is LibraryCall:
            operands = [self._window(x) if type(x) is Strided else x for x in step.operands]
            node, results = step.node, list(map(self._window, step.results))
            action = call.library(node, int(node.where) if node.where else None, operands, results)
            return "host" if results[0].on_host else "library", node.primitive.name, [node], action
        target, value = step.statement.buffer, step.statement.value
        source = value.literal if value.op == "literal" else self._whole(value.buffer)
        return "host", "copy", (), call.host_copy(self._whole(target), source)

    def _repeat(self, loop: Repeat, depth: int, wrap: Callable[..., call.Action]) -> call.Action:
        pointers = []
        for pointer, target, start, step in loop.cursors:
            slot, unit = (
                self._slots.setdefault(pointer, STATUS_SLOT + len(self._slots)),
                target.dtype.itemsize,
            )
            pointers.append(call.Pointer(slot, *self._place(target, start * unit), step * unit))
        swaps = [(self._slots[carry.current], self._slots[carry.following]) for carry in loop.carries]
        flag = None if loop.flag is None else self._window(Strided(loop.flag, 0, (), ()))
        body = self._actions(loop.body, depth + 1, wrap)
        return call.repeat(loop.count, body, pointers, swaps, flag, int(loop.where) if loop.where else None)
