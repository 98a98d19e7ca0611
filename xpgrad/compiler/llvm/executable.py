"""Running a program: its links, its scratch memory and its outputs."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any

import numpy as np

from xpgrad.compiler.llvm import library_calls, machine, runner
from xpgrad.compiler.llvm.pool import pool
from xpgrad.compiler.llvm.program import KERNEL, LIBRARY, POLL, POOL_STATE, SHARE, Program
from xpgrad.core.graph import Graph
from xpgrad.errors import IndexingError

_ALIGNMENT = 64

# Scratch memory that no call is using. Executables share it, so it is bounded by the largest need.
_arenas: list[np.ndarray[Any, Any]] = []


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _new_arena(size: int) -> np.ndarray[Any, Any]:
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :]


class NativeExecutable:
    def __init__(self, graph: Graph, program: Program) -> None:
        self.graph, self.program = graph, program
        self.from_disk = program.from_disk
        self.overwritable = program.overwritable
        self.kernels = len(program.kernels)
        with machine.lock:
            self._run = runner.native_run()
            self._pool = pool() if any(kind == SHARE for _, kind, _ in program.links) else None
        # The words hold only their addresses.
        self._callbacks = list(map(library_calls.callback, program.library))
        addresses = {
            KERNEL: [code.addresses[name] for code, name in program.kernels],
            LIBRARY: list(map(_address, self._callbacks)),
            POLL: [_address(library_calls.poll)],
        }
        if self._pool is not None:
            addresses |= {SHARE: [self._pool.share], POOL_STATE: [self._pool.state]}
        self._words = np.array(program.words, np.int64)
        for word, kind, number in program.links:
            self._words[word] = addresses[kind][number]
        self._address = self._words.ctypes.data
        self._arena_bytes = program.arena_bytes
        self._holds_resources = any(op.node.primitive.holds_resources for op in program.library)
        self._outputs = [(atom.shape, atom.dtype) for atom in graph.outputs]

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
