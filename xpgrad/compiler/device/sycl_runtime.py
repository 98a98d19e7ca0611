"""Launching SPIR-V through dpctl, in order with dpnp's own work."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import dpctl
import dpctl.memory
import dpctl.program
import dpctl.utils
import dpnp

from xpgrad.backends import memory
from xpgrad.backends.base import Array, Backend, DType
from xpgrad.compiler.device import spirv
from xpgrad.compiler.device.ir import Function
from xpgrad.compiler.device.runtime import Memory, Runtime, Stream
from xpgrad.compiler.device.schedule import Traits
from xpgrad.core.values import Shape

# Without this, a float32 quotient or root may be 3 ulp out. Level Zero's compiler takes it too.
_OPTIONS = "-cl-fp32-correctly-rounded-divide-sqrt"
# dpnp.matmul spends longer in Python than a tiled kernel takes for fewer multiplications than this.
_LIBRARY_PRODUCTS = 1 << 22
_ALIGNMENT = 64


class SyclRuntime(Runtime):
    word = staticmethod(ctypes.c_int64)  # type: ignore[assignment]

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.queue = backend.device.sycl_queue
        self.traits = Traits(self.queue.sycl_device.has_aspect_atomic64, _LIBRARY_PRODUCTS)
        # What no call is using. dpnp has no pool. All programs share these, so the largest need bounds them.
        self.arenas: list[Memory] = []
        self.statuses: list[Memory] = []
        memory.caches.append(
            memory.Cache(backend, lambda: sum(a.nbytes for a in self.arenas), self.arenas.clear)
        )

    def compile(self, functions: Sequence[Function]) -> list[Any]:
        binary = spirv.render(functions)
        try:
            program = dpctl.program.create_program_from_spirv(self.queue, binary, _OPTIONS)
        except dpctl.program.SyclProgramCompilationError:  # A device need not offer exact division.
            program = dpctl.program.create_program_from_spirv(self.queue, binary)
        return [program.get_sycl_kernel(function.name) for function in functions]

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return dpnp.ndarray(shape, dtype, sycl_queue=self.queue)

    def locate(self, array: Array) -> tuple[Memory, int]:
        inner = array.get_array()
        if not inner.flags.c_contiguous:
            inner = self.backend.copy(array).get_array()
        # `usm_data` is the whole allocation, whatever a view's offset.
        return inner.usm_data, inner._element_offset * inner.itemsize

    def view(self, memory: Memory, start: int, shape: Shape, strides: Shape, dtype: DType) -> Array:
        return dpnp.ndarray(shape, dtype, memory, start // dtype.itemsize, strides, sycl_queue=self.queue)

    def matmul(self, x: Array, y: Array, out: Array) -> None:
        # It hands a broadcast's stride of 0 to MKL, which refuses it.
        dpnp.matmul(*[self.backend.copy(a) if 0 in a.strides else a for a in (x, y)], out=out)

    def begin(self, arena_bytes: int) -> Stream:
        try:
            arena = self.arenas.pop()
        except IndexError:
            arena = None
        if arena is None or arena.nbytes < arena_bytes:
            del arena  # First, so that the two are not held together.
            arena = dpctl.memory.MemoryUSMDevice(max(arena_bytes, 1), alignment=_ALIGNMENT, queue=self.queue)
        return _SyclStream(self, arena)


class _SyclStream(Stream):
    """The queue is out of order. Each launch waits for the one before, or for all that dpnp has queued."""

    def __init__(self, runtime: SyclRuntime, arena: Memory) -> None:
        self.arena, self._runtime, self._queue = arena, runtime, runtime.queue
        self._order = dpctl.utils.SequentialOrderManager[runtime.queue]
        self._last: Any = None
        self._check: Any = None
        self._status: Memory = None

    def launch(self, kernel: Any, groups: int, group: tuple[int, int], arguments: list[Any]) -> None:
        after = self._order.submitted_events if self._last is None else [self._last]
        # SYCL's last axis is SPIR-V's first.
        shape = [group[1], group[0]]
        self._last = self._queue.submit_async(kernel, arguments, [group[1], groups * group[0]], shape, after)

    def hand_over(self) -> None:
        if self._last is not None:
            self._order.add_event_pair(self._last, self._last)
            self._last = None

    def status(self) -> Memory:
        try:
            self._status = self._runtime.statuses.pop()
        except IndexError:
            self._status = dpctl.memory.MemoryUSMHost(4, queue=self._queue)
        memoryview(self._status)[:] = bytes(4)
        return self._status

    def mark_check(self) -> None:
        self._check = self._last

    def failed(self) -> bool:
        if self._check is not None:
            self._check.wait()
            self._check = None
        return self._status is not None and any(memoryview(self._status))

    def end(self, used: list[Any]) -> None:
        self.hand_over()
        if pending := self._order.submitted_events:
            release = self._queue._submit_keep_args_alive([*used, self.arena, self._status], pending)
            self._order.add_event_pair([release], [])
        self._runtime.arenas.append(self.arena)
        if self._status is not None and self._check is None:
            self._runtime.statuses.append(self._status)
