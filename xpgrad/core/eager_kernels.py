"""Running a few ops on large NumPy arrays as one compiled call, outside `jit`.

Whether a call is compiled depends on its operands alone, so it gives the same bits every time. The exception
is a composite whose kernel has NumPy's very bits: it waits until its calls have taken as long as a compile.
"""

from __future__ import annotations

import functools
import math
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from xpgrad.core.frames import current_frame
from xpgrad.core.values import HOST_SCALARS, Shape, Spec, Tracer, Value, newest_trace
from xpgrad.errors import ArgumentValueError

# No array with fewer elements is worth a kernel.
SMALLEST = 1 << 14
# From here, one call on NumPy takes about as long as compiling for its shape.
_HUGE = 1 << 22
_BLOCK_SIZES = (SMALLEST, 1 << 16, 1 << 18)
_COMPILE_NANOSECONDS = 20_000_000
_MOST_KERNELS = 256


class Kernel(Protocol):
    # None for a result that is None.
    results: Sequence[Spec | None]

    def __call__(self, operands: Sequence[Value]) -> list[Value]:
        """The results, as new arrays."""


# The hook, which the package points at the compiler. From a function and the form of each of its operands
# it makes a kernel, or gives None.
build_kernel: Callable[[Callable[..., Any], Sequence[Form | None]], Kernel | None] | None = None


class Form(NamedTuple):
    """An operand is a C-ordered array of `shape`, seen with its `axes` in this order if there are any."""

    shape: Shape
    dtype: Any
    axes: Shape = ()


def _unpacked(x: Value) -> tuple[Value, Form | None]:
    if x is None:
        return None, None
    if not x.flags.aligned:
        x = x.copy()
    if not x.flags.c_contiguous:
        order = sorted(range(x.ndim), key=x.strides.__getitem__, reverse=True)
        if (base := x.transpose(order)).flags.c_contiguous:
            return base, Form(base.shape, x.dtype, tuple(map(order.index, range(x.ndim))))
        x = np.ascontiguousarray(x)
    return x, Form(x.shape, x.dtype)


class Gate(threading.local):
    # A kernel may hand an op back to NumPy, which must not pass it to a kernel again.
    in_kernel = False

    def is_open(self) -> bool:
        setting = os.environ.get("XPGRAD_EAGER_KERNELS", "").strip()
        if setting not in ("", "0", "1"):
            raise ArgumentValueError(f"XPGRAD_EAGER_KERNELS must be 0 or 1, not {setting!r}.")
        return setting != "0" and not self.in_kernel


_gate = Gate()
_PLAIN = HOST_SCALARS | {np.ndarray, type(None)}
_nanoseconds_on_numpy: dict[Hashable, float] = {}


@functools.lru_cache(maxsize=_MOST_KERNELS)
def _kernel(function: Callable[..., Any], options: Any, forms: tuple[Form | None, ...]) -> Kernel | None:
    return build_kernel and build_kernel(functools.partial(function, **dict(options)), forms)


class Composite(NamedTuple):
    """`function(*operands, **dict(options))`, which gives a value or a list. Any of those may be None.

    With `rows`, that many first axes of every operand but scalars, and of every result, number independent
    rows. Those run in blocks of a fixed size, so one kernel serves any number of them.
    """

    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...] = ()
    rows: int | None = None

    def in_steps(self, operands: Sequence[Value]) -> list[Value]:
        results = self.function(*operands, **dict(self.options))
        return results if type(results) is list else [results]

    def compiled(self, operands: Sequence[Value]) -> list[Value] | None:
        """The results from a kernel. None if there is none for these operands."""
        if not _PLAIN.issuperset(map(type, operands)) or not _gate.is_open():
            return None
        _gate.in_kernel = True
        try:
            return self._whole(operands) if self.rows is None else self._in_blocks(operands)
        finally:
            _gate.in_kernel = False

    def __call__(self, *operands: Value) -> list[Value] | None:
        """As `compiled`, also for values that carry one tape's derivative."""
        if not is_available(operands):
            return None
        trace = newest_trace(operands)
        return self.compiled(operands) if trace is None else trace.composite(self, operands)

    def repaid(self, nanoseconds: float, *operands: Value) -> list[Value] | None:
        """For a kernel with NumPy's very bits. None until calls that take this long have earned it."""
        if not is_available(operands):
            return None
        if len(_nanoseconds_on_numpy) > _MOST_KERNELS:
            _nanoseconds_on_numpy.clear()
        key = self if self.rows is not None else (self, *(x.shape for x in operands))
        total = _nanoseconds_on_numpy[key] = _nanoseconds_on_numpy.get(key, 0) + nanoseconds
        return self(*operands) if total >= _COMPILE_NANOSECONDS else None

    def _whole(self, operands: Sequence[Value]) -> list[Value] | None:
        arrays, forms = zip(*map(_unpacked, operands))
        kernel = _kernel(self.function, self.options, forms)
        return None if kernel is None else kernel(arrays)

    def _in_blocks(self, operands: Sequence[Value]) -> list[Value] | None:
        whole = next(x for x in operands if x is not None and x.shape)
        leading = whole.shape[: self.rows]
        count = math.prod(leading)
        size = max([_BLOCK_SIZES[0], *(size for size in _BLOCK_SIZES if 2 * size <= whole.size)])
        block = min(max(size * count // whole.size, 1), count)
        flat = [
            np.require(x, None, ["C", "A"]).reshape(count, *x.shape[self.rows :]) if _has_rows(x) else x
            for x in operands
        ]
        forms = tuple([_unpacked(x[:block] if _has_rows(x) else x)[1] for x in flat])
        if (kernel := _kernel(self.function, self.options, forms)) is None:
            return None
        results = [spec and np.empty((*leading, *spec.shape[1:]), spec.dtype) for spec in kernel.results]
        targets = [None if x is None else x.reshape(count, *x.shape[self.rows :]) for x in results]
        # The last block overlaps the one before.
        for start in [*range(0, count - block, block), count - block]:
            span = slice(start, start + block)
            for target, part in zip(targets, kernel([x[span] if _has_rows(x) else x for x in flat])):
                if target is not None:
                    target[span] = part
        return results


def is_available(operands: Sequence[Value]) -> bool:
    """Whether a composite may take these: NumPy's arrays, or values of one tape that hold them."""
    frame, trace = current_frame(), newest_trace(operands)
    if frame is not None and (frame.stage is not None or frame.derivatives > 1):
        return False
    if trace is not None:
        if not (trace.alive and trace.takes_composites):
            return False
        operands = [x.primal if isinstance(x, Tracer) and x.trace is trace else x for x in operands]
    return _PLAIN.issuperset(map(type, operands)) and _gate.is_open()


def _has_rows(x: Value) -> bool:
    return type(x) is np.ndarray and x.ndim > 0


def rounded_up(length: int) -> int:
    """The next length with three significant bits. There are four of those to each doubling."""
    unit = 1 << max(length.bit_length() - 3, 0)
    return -(-length // unit) * unit


def is_worth_compiling(size: int, least: int, lengths: Iterable[int]) -> bool:
    """For a kernel that is tied to `lengths`, which may differ in every call. Few lengths are round."""
    if size < least:
        return False
    return size >= _HUGE or all(n <= 32 or n % 50 == 0 or n == rounded_up(n) for n in lengths)
