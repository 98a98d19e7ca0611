"""Running an op that has no kernel from inside a plan: the native loop calls back into NumPy."""

from __future__ import annotations

import ctypes
import threading
from typing import Any

import numpy as np

from xpgrad.compiler.llvm.program import LibraryOp, Window
from xpgrad.compiler.llvm.runner import STATUS
from xpgrad.core import primitives as ops

_Words = ctypes.POINTER(ctypes.c_int64)
_CALLBACK = ctypes.CFUNCTYPE(None, _Words, ctypes.c_void_p, ctypes.c_int64)

# The exception that stopped this thread's plan. It cannot travel through native frames.
_failure = threading.local()
# The latest results of this thread's calls that hold resources.
_held = threading.local()


def release() -> None:
    vars(_held).clear()


def take_failure() -> BaseException:
    """Why a library call stopped the plan. Only an interrupt can escape being recorded."""
    error: BaseException = vars(_failure).pop("error", KeyboardInterrupt())
    return error


def _poll(slots: Any, _operands: int, _chunk: int) -> None:
    """Lets Python handle signals."""
    slots[STATUS] = 0


poll = _CALLBACK(_poll)


class _Array:
    """An array over memory that the plan owns. The address seldom changes, so the last array is kept."""

    def __init__(self, window: Window) -> None:
        self.slot, self.offset, self.bytes, self.start, self.shape, self.strides, self.dtype = window
        self._last: tuple[int, Any] = (-1, None)

    def at(self, slots: Any) -> Any:
        address, (known, array) = slots[self.slot] + self.offset, self._last
        if address != known:
            if 0 in self.shape:
                return np.empty(self.shape, self.dtype)
            memory: Any = (ctypes.c_char * self.bytes).from_address(address)
            array = np.ndarray(self.shape, self.dtype, memory, self.start, self.strides)
            self._last = address, array
        return array


def callback(call: LibraryOp) -> Any:
    """A kernel for `call`.

    The plan sets the status first and this clears it, so even an interrupt that strikes outside the
    `try` stops the plan rather than skipping the op.
    """
    node = call.node
    operands = [_Array(x) if type(x) is Window else x for x in call.operands]
    results = list(map(_Array, call.results))

    def run(slots: Any, _operands: int, _chunk: int) -> None:
        try:
            args: list[Any] = [x.at(slots) if type(x) is _Array else x for x in operands]
            with np.errstate(all="ignore"):
                if node.primitive is ops.matmul:
                    np.matmul(args[0], args[1], out=results[0].at(slots))
                else:
                    made = node.run(args, plain=True)
                    for window, result in zip(results, made):
                        window.at(slots)[...] = result
                    if node.primitive.holds_resources:
                        vars(_held)[str(id(call))] = made
            slots[STATUS] = 0
        except BaseException as error:
            _failure.error = error

    return _CALLBACK(run)
