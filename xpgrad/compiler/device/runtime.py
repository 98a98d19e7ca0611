"""What running a plan needs from a device's library."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, TypeAlias

from xpgrad.backends.base import Array, Backend, DType
from xpgrad.compiler.device.ir import Function
from xpgrad.compiler.device.schedule import Traits
from xpgrad.core.values import Shape

# An allocation, in whatever form a launch takes it.
Memory: TypeAlias = Any

_MOST_KERNELS = 4096


class Runtime:
    """One device. Its methods are called with that device current."""

    traits: Traits

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._kernels: OrderedDict[str, Any] = OrderedDict()
        self._lock = threading.Lock()

    def kernels(self, functions: Sequence[Function]) -> dict[str, Any]:
        """Something to launch for each function, by name. Those not met lately are compiled together."""
        distinct = {function.name: function for function in functions}
        with self._lock:
            if new := [function for name, function in distinct.items() if name not in self._kernels]:
                self._kernels.update(zip([function.name for function in new], self.compile(new)))
            found = {name: self._kernels[name] for name in distinct}
            for name in found:
                self._kernels.move_to_end(name)
            while len(self._kernels) > _MOST_KERNELS:
                self._kernels.popitem(last=False)
        return found

    def compile(self, functions: Sequence[Function]) -> list[Any]:
        raise NotImplementedError

    def word(self, number: int) -> Any:
        """A signed 64-bit argument."""
        raise NotImplementedError

    def empty(self, shape: Shape, dtype: DType) -> Array:
        raise NotImplementedError

    def locate(self, array: Array) -> tuple[Memory, int]:
        """Memory that holds the elements in C order, and the byte at which they start."""
        raise NotImplementedError

    def view(self, memory: Memory, start: int, shape: Shape, strides: Shape, dtype: DType) -> Array:
        """`start` and `strides` count bytes."""
        raise NotImplementedError

    def matmul(self, x: Array, y: Array, out: Array) -> None:
        self.backend.xp.matmul(x, y, out=out)

    def begin(self, arena_bytes: int) -> Stream:
        raise NotImplementedError


class Stream:
    """The work of one call, in order: after what the library has queued, and before what it queues next."""

    arena: Memory

    def launch(self, kernel: Any, groups: int, group: tuple[int, int], arguments: list[Any]) -> None:
        raise NotImplementedError

    def hand_over(self) -> None:
        """Call this before the library is given anything to do."""

    def status(self) -> Memory:
        """A zero word that kernels may set, and that the host can read with no copy."""
        raise NotImplementedError

    def mark_check(self) -> None:
        """The last launch may have set the status."""
        raise NotImplementedError

    def failed(self) -> bool:
        """Whether the status is set. It waits for the last check, and for nothing after it."""
        raise NotImplementedError

    def end(self, used: list[Any]) -> None:
        """The call has queued all that it will. `used` must last until the device has done that."""
