"""How a kernel's loops run on a CPU: their order, the vector axis, and the chunks that threads share.

The order of every sum depends on the shapes alone, so results do not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.compiler.kernel import (
    Buffer,
    Expr,
    Expressions,
    Index,
    Kernel,
    Statement,
    c_strides,
)
from xpgrad.compiler.llvm import element_ops
from xpgrad.compiler.llvm.processors import thread_count

# Instructions in the smallest chunk: a few microseconds, well above the cost of handing it over.
_GRAIN = 25_000
# What a vector's trip to another level of the cache is worth, in instructions.
_TRAFFIC = 5
_MOST_CHUNKS = 128
# Up to this many instructions, a loop body takes several vectors at once: to save its own overhead, or to
# hide the latency of a reduction.
_SHORT_BODY, _SHORT_REDUCTION = 12, 24
# A lane adds up this many floats in a row. Longer sums go in such blocks, whose totals are float64.
SUM_BLOCK = 32
# Instructions to find out whether a scatter's row belongs to a chunk.
_OWNING = 8
_INSTRUCTIONS_PER_CYCLE = 2
# A longer loop takes its length when it runs, so that its code serves other shapes.
LARGEST_FIXED = 16


class Scheduled(Kernel):
    """`lanes` elements of axis `vector` go at once.

    Chunk `k` has `span` elements of axis `split`, from `k * span`.

    When `split` is a reduce axis, chunk `k` writes its totals `k` whole results further on. When it is the
    serial axis of a scatter, chunk `k` takes the elements that go to its own `span` rows, in their order.
    """

    __slots__ = ("chunks", "lanes", "order", "span", "split", "vector")
    order: list[int]
    vector: int | None
    lanes: int
    split: int | None
    span: int
    chunks: int

    @property
    def is_general(self) -> bool:
        """Whether its code takes sizes when it runs. Tiny kernels are better with everything fixed."""
        return max(self.extents, default=0) > LARGEST_FIXED

    @property
    def may_repeat(self) -> bool:
        """Whether working out some elements of the vector axis twice changes nothing."""
        if self.vector in self.reduce or any(s.combine and not s.reduces for s in self.statements):
            return False
        # An output may be written over an input.
        written = {s.buffer.size for s in self.statements if not s.buffer.storage.temporary}
        return not written or not any(b.size in written for b in self.reads() if not b.storage.temporary)

    def is_long_sum(self, statement: Statement) -> bool:
        terms = math.prod(self.extents[axis] for axis in self.reduce)
        in_a_row = terms // self.lanes if self.vector in self.reduce else terms
        return in_a_row > SUM_BLOCK and statement.value.dtype.kind == "f" and statement.combine == "add"

    def accumulator(self, statement: Statement) -> DType:
        return np.dtype("float64") if self.is_long_sum(statement) else statement.value.dtype


def axes_of(expressions: Sequence[Expr]) -> dict[Expr, frozenset[int]]:
    """The loop axes on which each expression depends."""
    found: dict[Expr, frozenset[int]] = {}
    for expr in expressions:
        own = [axis for axis, stride in enumerate(expr.index.strides) if stride] if expr.index else []
        found[expr] = frozenset(own).union(*[found[arg] for arg in expr.args])
    return found


def wraps_along(index: Index, axis: int, depends: dict[Expr, frozenset[int]]) -> Expr | None:
    """The wrapped position, if that alone moves the index along `axis`, and by one element at a time."""
    moving = [(value, stride) for value, stride in index.gathers if axis in depends[value]]
    if index.strides[axis] or len(moving) != 1:
        return None
    ((value, stride),) = moving
    is_plain = value.op == "wrapped" and not any(axis in depends[arg] for arg in value.args)
    return value if is_plain and stride == value.index.strides[axis] == 1 else None


def _merged(kernel: Kernel) -> Kernel:
    """Neighbouring loops as one, where every index walks them as one."""
    if len(kernel.extents) < 2:
        return kernel
    strides = {expr.index.strides for expr in kernel.expressions if expr.index}
    strides |= {statement.index.strides for statement in kernel.statements}
    kinds = [(axis in kernel.reduce, axis in kernel.serial) for axis in range(len(kernel.extents))]
    kept, extents, size = [], [], 1
    for axis, extent in enumerate(kernel.extents):
        size, inner = size * extent, axis + 1
        if kinds[inner : inner + 1] != [kinds[axis]] or any(
            s[axis] != s[inner] * kernel.extents[inner] for s in strides
        ):
            kept.append(axis)
            extents.append(size)
            size = 1
    if len(kept) == len(kernel.extents):
        return kernel
    statements = Expressions().rewritten(
        kernel.statements, {}, lambda own: tuple([own[axis] for axis in kept])
    )
    reduce, serial = (
        tuple(new for new, old in enumerate(kept) if old in axes) for axes in (kernel.reduce, kernel.serial)
    )
    return Kernel(tuple(extents), statements, reduce, serial)


class _Estimate(NamedTuple):
    """Instructions per element, and for one pass of the body, with `vector` as the vector axis."""

    per_element: float
    per_pass: int
    vector: int | None
    lanes: int


def _estimate(
    kernel: Kernel, depends: dict[Expr, frozenset[int]], vector: int | None, native_lanes: int
) -> _Estimate:
    extent = 1 if vector is None else kernel.extents[vector]
    lanes = min(extent, native_lanes)

    def access(index: Index) -> int:
        if vector is not None and wraps_along(index, vector, depends):
            return 4
        scattered = vector is not None and (
            index.strides[vector] not in (0, 1) or any(vector in depends[value] for value, _ in index.gathers)
        )
        return 3 * lanes if scattered else 1

    total = 1 + sum(access(statement.index) for statement in kernel.statements if not statement.reduces)
    for expr in depends:
        if depends[expr] and expr.index:
            total += access(expr.index)
        elif depends[expr] and (op := element_ops.find(expr.op, expr.args[-1].dtype, expr.dtype)):
            total += op.cost * (lanes if op.per_lane and vector in depends[expr] else 1)
    per_element = total * math.ceil(extent / lanes) / extent
    terms = math.prod(kernel.extents[axis] for axis in kernel.reduce)
    for statement in kernel.statements:
        if statement.reduces:
            per_element += (7 if vector in kernel.reduce else access(statement.index) / lanes) / terms
    return _Estimate(per_element, total, vector, lanes)


def _choose_vector(kernel: Scheduled, vector_bytes: int) -> float:
    depends = axes_of(kernel.expressions)
    varying = [expr.dtype for expr, axes in depends.items() if axes]
    varying = varying or [kernel.statements[0].value.dtype]
    # Floats set the width where there are any: wider indices beside them simply take two registers.
    floats = [dtype.itemsize for dtype in varying if dtype.kind == "f"]
    native = max(vector_bytes // max(4, *(floats or [dtype.itemsize for dtype in varying])), 1)
    candidates = [None, *(axis for axis in range(len(kernel.extents)) if axis not in kernel.serial)]
    best = min(
        (_estimate(kernel, depends, axis, native) for axis in reversed(candidates)),
        key=lambda e: e.per_element,
    )
    kernel.vector, kernel.lanes = best.vector, best.lanes
    if best.vector is not None and best.per_pass <= (_SHORT_REDUCTION if kernel.reduce else _SHORT_BODY):
        # Sums down columns read each row in pieces, which should fill their cache lines.
        by_columns = (
            bool(kernel.reduce) and best.vector not in kernel.reduce and best.per_pass <= _SHORT_BODY / 2
        )
        fitting = [count for count in (2, 4) if kernel.extents[best.vector] >= count * native * (count - 1)]
        kernel.lanes *= max([1, *fitting[: 1 + by_columns]])
    return best.per_element


def _traffic(kernel: Kernel) -> float:
    elements = math.prod(kernel.extents)
    touched = sum(min(buffer.size, elements) * buffer.dtype.itemsize for buffer in kernel.buffers())
    return _TRAFFIC * touched / 32


def _chunks_for(grains: float) -> int:
    """A few small ones or many larger ones, and an even number, so that two threads have half each."""
    return max(min(int(grains), 8 + int(grains) // 8, _MOST_CHUNKS) // 2 * 2, 1)


def _share_rows(kernel: Scheduled, instructions: float) -> None:
    """Which thread writes a row does not change the result, so this may depend on how many there are."""
    (statement,) = kernel.statements
    ((_, stride),) = statement.index.gathers
    rows = statement.buffer.size // stride
    for_each = instructions / kernel.extents[0]
    count = min(thread_count(), _chunks_for(instructions / _GRAIN), rows, int(for_each // _OWNING))
    if count > 1 and for_each > 3 * _OWNING:
        kernel.split, kernel.span = 0, -(-rows // count)
        kernel.chunks = -(-rows // kernel.span)


def _choose_split(kernel: Scheduled, per_element: float) -> None:
    kernel.split, kernel.span, kernel.chunks = None, 0, 1
    instructions = per_element * math.prod(kernel.extents)
    if instructions < _GRAIN / 8:
        return
    instructions += _traffic(kernel)
    terms = math.prod(kernel.extents[axis] for axis in kernel.reduce)
    is_scatter = bool(kernel.serial) and not kernel.reduce
    if is_scatter and kernel.serial == (0,) and kernel.statements[0].index.gathers:
        # Rows are not met in order, so each is fetched anew.
        fetched = sum(bool(access.index.gathers) for access in kernel.accesses())
        _share_rows(kernel, instructions + _TRAFFIC * fetched * math.prod(kernel.extents) / kernel.lanes * 2)
        if kernel.chunks > 1:
            return
    for axis, extent in enumerate(kernel.extents):
        # Joining the parts of a reduction takes another kernel.
        wanted = _chunks_for(instructions / _GRAIN / (4 if axis in kernel.reduce else 1))
        unit = kernel.lanes if axis == kernel.vector else 1
        passes = extent // unit
        # Each chunk of a reduce axis writes a whole result, which must stay small beside its terms.
        count = min(wanted, passes, terms // 32 if axis in kernel.reduce else passes)
        if is_scatter:  # Threads must not write to neighbouring cache lines all the time.
            count = min(count, math.prod(kernel.extents[axis:]) // 64)
        if axis not in kernel.serial and count > kernel.chunks:
            each = math.ceil(passes / count)
            kernel.split, kernel.span, kernel.chunks = axis, each * unit, math.ceil(passes / each)
            if count >= min(wanted, 8):
                return


def in_parts(kernel: Kernel, number: int, parts: int, dtype: DType) -> Kernel:
    """Give each part of a reduction a result of its own. The kernel returned joins them."""
    statement = kernel.statements[number]
    size = statement.buffer.size
    totals = Buffer(parts * size, dtype)
    kernel.statements[number] = statement._replace(buffer=totals)
    extents = (parts, size) if size > 1 else (parts,)
    total = Expressions().load(totals, Index(0, c_strides(extents)))
    return Kernel(extents, [statement._replace(index=Index(0, (0, 1)[: len(extents)]), value=total)], (0,))


def cycles_in_loops(kernel: Kernel, vector_bytes: int) -> float:
    per_element = _choose_vector(Scheduled(kernel.extents, kernel.statements, kernel.reduce), vector_bytes)
    return per_element * math.prod(kernel.extents) / _INSTRUCTIONS_PER_CYCLE


def schedule_loops(plain: Kernel, vector_bytes: int) -> list[Scheduled]:
    merged = _merged(plain)
    reductions = [statement for statement in merged.statements if statement.reduces]
    reduce = merged.reduce if reductions else ()
    # Taken in another order, a product of large and small factors can overflow where NumPy's does not.
    ordered = any(s.combine == "multiply" and s.value.dtype.kind == "f" for s in reductions)
    kernel = Scheduled(merged.extents, list(merged.statements), reduce, reduce if ordered else merged.serial)
    kernel.order = sorted(range(len(kernel.extents)), key=lambda axis: axis in reduce)
    _choose_split(kernel, _choose_vector(kernel, vector_bytes))
    if kernel.split is None and kernel.extents and 0 not in (*reduce, *kernel.serial):
        # As one chunk, it has the same code as a larger kernel.
        kernel.split = 0 if kernel.extents[0] > LARGEST_FIXED else None
    if kernel.split not in reduce:
        return [kernel]
    steps = [kernel]
    for number, statement in enumerate(kernel.statements):
        if statement.reduces:
            joining = in_parts(kernel, number, kernel.chunks, kernel.accumulator(statement))
            steps += schedule_loops(joining, vector_bytes)
    return steps
