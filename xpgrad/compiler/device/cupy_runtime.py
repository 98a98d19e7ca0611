"""Launching CUDA or HIP C through CuPy, on the current stream.

CuPy's pool keeps a list of free blocks for each stream, so memory may go back to it as soon as the work
that uses it has been queued, and the next call gets the same arena.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np

from xpgrad.backends import transfers
from xpgrad.backends.base import Array, Backend, DType
from xpgrad.compiler.device import cuda
from xpgrad.compiler.device.ir import BYTE, Function
from xpgrad.compiler.device.runtime import Memory, Runtime, Stream
from xpgrad.compiler.device.schedule import Traits
from xpgrad.core.values import Shape


class CuPyRuntime(Runtime):
    traits = Traits(has_wide_atomics=True, library_products=0)
    word = staticmethod(np.int64)  # type: ignore[assignment]

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.statuses: list[Any] = []

    def compile(self, functions: Sequence[Function]) -> list[Any]:
        options = cuda.HIP_OPTIONS if cupy.cuda.runtime.is_hip else cuda.CUDA_OPTIONS
        module = cupy.RawModule(code=cuda.render(functions), options=options)
        return [module.get_function(function.name) for function in functions]

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return cupy.empty(shape, dtype)

    def locate(self, array: Array) -> tuple[Memory, int]:
        return cupy.ascontiguousarray(array), 0

    def view(self, memory: Memory, start: int, shape: Shape, strides: Shape, dtype: DType) -> Array:
        return cupy.ndarray(shape, dtype, memory.data + start, strides)

    def matmul(self, x: Array, y: Array, out: Array) -> None:
        cupy.matmul(x, y, out=out)

    def begin(self, arena_bytes: int) -> Stream:
        return _CuPyStream(self, cupy.empty(max(arena_bytes, 1), BYTE))


class _CuPyStream(Stream):
    def __init__(self, runtime: CuPyRuntime, arena: Memory) -> None:
        self.arena, self._runtime = arena, runtime
        self._check: Any = None
        self._status: Any = None

    def launch(self, kernel: Any, groups: int, group: tuple[int, int], arguments: list[Any]) -> None:
        kernel((groups,), group, tuple(arguments))

    def status(self) -> Memory:
        # Every device that CuPy supports reaches pinned memory by the host's address.
        try:
            self._status = self._runtime.statuses.pop()
        except IndexError:
            self._status = cupy.cuda.alloc_pinned_memory(4)
        ctypes.c_int32.from_address(self._status.ptr).value = 0
        return np.uint64(self._status.ptr)

    def mark_check(self) -> None:
        self._check = cupy.cuda.Event(disable_timing=True)
        self._check.record()

    def _wait_for_check(self) -> None:
        if self._check is not None:
            with transfers.noted():
                self._check.synchronize()
            self._check = None

    def failed(self) -> bool:
        self._wait_for_check()
        return self._status is not None and bool(ctypes.c_int32.from_address(self._status.ptr).value)

    def end(self, used: list[Any]) -> None:
        self._runtime.backend.memory_stats()  # This is when the most is live, and CuPy keeps no peak.
        self._wait_for_check()  # If the call was cut short, a kernel may yet write to the status.
        if self._status is not None:
            self._runtime.statuses.append(self._status)
