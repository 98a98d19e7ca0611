"""Plain arrays that share their memory with a handle, as `c` does with `np.asarray(c)`."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.operands import COPY_LIMIT_BYTES
from xpgrad.core.values import Tracer, Value, dtype_of, placement
from xpgrad.errors import MutationError


def refuse_write(value: Value) -> None:
    raise MutationError("This array is read-only. Copy it first, with np.array(x).")


class Captured:
    """An `aliasing.Source`. A large array is borrowed, so it is neither compared nor written to."""

    def __init__(self, array: np.ndarray[Any, Any], lift: Callable[[Any], Value]) -> None:
        self._array: Any = array
        self._lift = lift
        self._seen = bytearray(array.tobytes()) if array.nbytes <= COPY_LIMIT_BYTES else None
        while isinstance(array.base, np.ndarray):
            array = array.base
        self._owner = weakref.ref(array)

    def news(self) -> Value:
        # Every read asks, and a bytearray compares with contiguous memory in place.
        if self._seen is None or self._seen == np.ascontiguousarray(self._array).data:
            return None
        self._seen[:] = self._array.tobytes()
        return self._lift(self._array)

    def takes(self, value: Value) -> bool:
        if isinstance(value, Tracer):
            value = value.trace.constant(value) if value.trace.outermost else None
        if value is not None and self._seen is not None and dtype_of(value) == self._array.dtype:
            self._array[...] = (placement(value) or NUMPY).to_numpy(value)
            self._seen[:] = self._array.tobytes()
            return True
        # The handle can go its own way if nothing else is left that could read the array.
        self._array = self._seen = None
        if self._owner() is not None:
            raise MutationError(
                "This is a view of a plain array, which cannot hold a traced value, and is left alone if it "
                "is above 1 MiB. Write into a copy: np.array(c) in place of np.asarray(c)."
            )
        return False
