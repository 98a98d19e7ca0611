"""Running a device program: its memory, its outputs, and what happens when memory runs out."""

from __future__ import annotations

import copy
import functools
import importlib
from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from xpgrad.backends import memory
from xpgrad.backends.base import Backend
from xpgrad.compiler.device.call import Action, Call
from xpgrad.compiler.device.program import Program
from xpgrad.compiler.device.runtime import Runtime
from xpgrad.core.graph import Graph
from xpgrad.core.values import ON_HOST, Value

_RUNTIMES = {"cuda": ("cupy_runtime", "CuPyRuntime"), "spirv": ("sycl_runtime", "SyclRuntime")}


@functools.cache
def runtime_for(backend: Backend) -> Runtime:
    module, name = _RUNTIMES[str(backend.kernel_language)]
    runtime: Runtime = getattr(importlib.import_module(f"xpgrad.compiler.device.{module}"), name)(backend)
    return runtime


def _bytes_of(array: Any) -> tuple[Any, int]:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8), 0


class DeviceExecutable:
    """Outputs are always new arrays, so a call that fails has changed nothing."""

    from_disk = is_native = False
    overwritable: frozenset[tuple[int, int]] = frozenset()

    def __init__(self, graph: Graph, backend: Backend) -> None:
        self.graph, self._backend, self._runtime = graph, backend, runtime_for(backend)
        self.program: Program = backend.run(Program, graph, self._runtime)
        self.kernels = len(self.program.kernels)
        self._actions = self.program.actions
        plan = self.program.plan
        self._inputs_on_host = [buffer.on_host for buffer in plan.inputs]
        self._outputs = [(a.shape, a.dtype, buffer.on_host) for a, buffer in zip(graph.outputs, plan.outputs)]

    def for_graph(self, graph: Graph) -> DeviceExecutable:
        """The same code, whose errors name the lines of an equal graph."""
        twin = copy.copy(self)
        twin.graph = graph
        return twin

    def __call__(self, inputs: list[Value]) -> list[Value]:
        attempt = functools.partial(self._backend.run, self._run, inputs)
        try:
            return attempt()  # type: ignore[no-any-return]
        except Exception as error:
            if not self._backend.is_out_of_memory(error):
                raise
        results = sum(own.size * own.dtype.itemsize for own in self.program.plan.outputs if not own.on_host)
        asked = (
            f"this compiled call asks for {memory.in_units(self.program.arena_bytes)} of temporaries and "
            f"{memory.in_units(results)} of results, besides what library calls need"
        )
        if self.graph.has_effect:
            raise memory.exhausted(self._backend, asked)
        return memory.tried_again(self._backend, attempt, asked)  # type: ignore[no-any-return]

    def overwrite(
        self, inputs: list[Value], sources: Value, commit: Callable[[list[Value]], None]
    ) -> list[Value]:
        commit(outputs := self(inputs))
        return outputs

    def _run(self, inputs: list[Value]) -> list[Value]:
        runtime, program = self._runtime, self.program
        stream, slots = runtime.begin(program.arena_bytes), list[Any]()
        try:
            outputs = [
                np.empty(shape, dtype) if on_host else runtime.empty(shape, dtype)
                for shape, dtype, on_host in self._outputs
            ]
            status = stream.status() if program.checks else None
            slots += (stream.arena, 0), (np.empty(program.host_bytes, np.uint8), 0), (status, 0)
            for x, on_host in zip(inputs, self._inputs_on_host):
                if type(x) in ON_HOST and not on_host:
                    x = self._backend.from_numpy(x)
                slots.append(_bytes_of(x) if on_host else runtime.locate(x))
            for x, (_, _, on_host) in zip(outputs, self._outputs):
                slots.append(_bytes_of(x) if on_host else runtime.locate(x))
            slots += [None] * (program.slot_count - len(slots))
            call = Call(runtime, stream, slots, self.graph)
            with np.errstate(all="ignore"):
                try:
                    for action in self._actions:
                        action(call)
                except Exception:
                    call.raise_if_failed()  # A library may have been given what a bad index led to.
                    raise
            call.raise_if_failed()
        finally:
            stream.end(slots)
        return outputs

    def timed(self) -> tuple[DeviceExecutable, list[list[Any]]]:
        """A copy that waits for the device after each step; and for each step, its calls and seconds."""
        twin, timings = copy.copy(self), [[0, 0.0] for _ in self.program.steps]

        def wrap(number: int, action: Action) -> Action:
            def run(call: Call) -> None:
                start = perf_counter()
                action(call)
                self._backend.synchronize()
                timings[number][0] += 1
                timings[number][1] += perf_counter() - start

            return run

        twin._actions = self.program.wrapped(wrap)
        return twin, timings
