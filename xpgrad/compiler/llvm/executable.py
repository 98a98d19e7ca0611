"""Running a program: its links, its scratch memory and its outputs."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from xpgrad.backends import memory
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler.llvm import library_calls, machine, runner
from xpgrad.compiler.llvm.c_api import address_of
from xpgrad.compiler.llvm.pool import pool
from xpgrad.compiler.llvm.program import KERNEL, LIBRARY, POLL, POOL_STATE, SHARE, Program
from xpgrad.core.graph import Graph
from xpgrad.errors import IndexingError

_ALIGNMENT = 64
# The C library may hand this much back to the system when it is freed, and then every page faults again.
_WORTH_RECYCLING = 1 << 17

# Scratch memory that no call is using. Executables share it, so it is bounded by the largest need.
_arenas: list[np.ndarray[Any, Any]] = []


memory.caches.append(memory.Cache(NUMPY, lambda: sum(map(len, _arenas)), _arenas.clear))


def _new_arena(size: int) -> np.ndarray[Any, Any]:
    block, attempt = None, functools.partial(np.empty, size + _ALIGNMENT, np.uint8)
    with suppress(MemoryError):
        block = attempt()
    if block is None:
        asked = f"this compiled call asks for {memory.in_units(size)} of temporaries"
        block = memory.tried_again(NUMPY, attempt, asked)
    return block[-block.ctypes.data % _ALIGNMENT :]


class NativeExecutable:
    _timings: np.ndarray[Any, Any]
    is_native = True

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
            LIBRARY: list(map(address_of, self._callbacks)),
            POLL: [address_of(library_calls.poll)],
        }
        if self._pool is not None:
            addresses |= {SHARE: [self._pool.share], POOL_STATE: [self._pool.state]}
        self._words = np.array(program.words, np.int64)
        for word, kind, number in program.links:
            self._words[word] = addresses[kind][number]
        self._arena_bytes = program.arena_bytes
        self._holds_resources = any(op.node.primitive.holds_resources for op in program.library)
        self._header, self._shapes = _header(self._words, graph.outputs)
        self._all_new = np.full(len(graph.outputs), -1, np.int64)
        size = sum([math.prod(atom.shape) * atom.dtype.itemsize for atom in graph.outputs])
        # A function that is called once has no use for the allocator.
        self._calls_before_recycling = 2 if size >= _WORTH_RECYCLING else 0

    def for_graph(self, graph: Graph) -> NativeExecutable:
        return self

    def __call__(self, inputs: list[Any], sources: Any = None, finished: Any = None) -> list[Any]:
        """The outputs, as new arrays unless there are `sources`. They are also put in `finished`."""
        if sources is None:
            sources, finished = self._all_new, [None]
        if self._pool is not None and not self._pool.started:
            self._pool.start()
        if self._calls_before_recycling > 0:
            self._count_towards_recycling()
        try:
            arena = _arenas.pop()
        except IndexError:
            arena = _new_arena(self._arena_bytes)
        if len(arena) < self._arena_bytes:
            del arena  # First, so that the two are never held together.
            arena = _new_arena(self._arena_bytes)
        status = self._run(self._header, arena, inputs, sources, finished)
        _arenas.append(arena)
        if self._holds_resources:
            library_calls.release()
        if status:
            raise _error_for(status)
        outputs: list[Any] = finished[0]
        return outputs

    def overwrite(self, inputs: list[Any], sources: Any, commit: Callable[[list[Any]], None]) -> list[Any]:
        # A pending Ctrl-C strikes as soon as Python runs again, which would be before an assignment.
        finished: list[Any] = [None]
        try:
            commit(outputs := self(inputs, sources, finished))
        except BaseException:
            if finished[0] is not None:
                commit(finished[0])
            raise
        return outputs

    def timed(self) -> tuple[NativeExecutable, np.ndarray[Any, Any]]:
        """A copy that adds each function's nanoseconds to the word where it starts, and 1 to the next."""
        twin, timings = copy.copy(self), np.zeros_like(self._words)
        twin._header = self._header.copy()
        twin._header[runner.TIMINGS], twin._timings = timings.ctypes.data, timings
        return twin, timings

    def _count_towards_recycling(self) -> None:
        self._calls_before_recycling -= 1
        if self._calls_before_recycling <= 0:
            # Under the lock, since a child that is forked during an import could never finish it.
            with machine.lock:
                from xpgrad.compiler.llvm.recycling import allocator

                self._header[runner.ALLOCATOR] = allocator()


def _header(words: np.ndarray[Any, Any], outputs: Sequence[Any]) -> tuple[np.ndarray[Any, Any], Any]:
    """The runner's header, and what must live as long as it does."""
    extents = np.array([extent for atom in outputs for extent in atom.shape], np.int64)
    dtypes = [atom.dtype for atom in outputs]
    header, address = [words.ctypes.data, 0, 0, len(outputs)], extents.ctypes.data
    for atom, dtype in zip(outputs, dtypes):
        header += id(dtype), len(atom.shape), address
        address += extents.itemsize * len(atom.shape)
    return np.array(header, np.int64), (extents, dtypes)


def _error_for(status: int) -> BaseException:
    if status == runner.BAD_INDEX:
        return IndexingError("An index is out of range.")
    return library_calls.take_failure()
