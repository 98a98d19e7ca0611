"""How a kernel's loops run on a CPU: their order, the vector axis, and the chunks that threads share.

Chunks depend on the shapes alone, so results do not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.compiler.kernel import (
    Buffer,
    Contraction,
    Expr,
    Expressions,
    Index,
    Kernel,
    Repeat,
    Statement,
    Step,
    c_strides,
    in_order,
)
from xpgrad.compiler.llvm import element_ops
from xpgrad.compiler.llvm.tiling import Tiled, tiled

# Instructions in one chunk: about ten microseconds, well above the cost of handing it over.
_GRAIN = 60_000
_MOST_CHUNKS = 128
# Up to this many instructions, a loop body takes two vectors at once to hide their latency.
_SHORT_BODY = 48
# A longer float32 sum is accumulated in float64.
_LONGEST_NARROW_SUM = 64
_INSTRUCTIONS_PER_CYCLE = 2
# Loops are compiled for each shape, so they must be clearly quicker than a tiled product.
_LOOPS_MUST_GAIN = 1.3


class Scheduled(Kernel):
    """`lanes` elements of axis `vector` go at once.

    Chunk `k` has `span` elements of axis `split`, from `k * span`.

    When `split` is a reduce axis, chunk `k` writes its totals `k` whole results further on.
    """

    __slots__ = ("chunks", "lanes", "order", "span", "split", "vector")
    order: list[int]
    vector: int | None
    lanes: int
    split: int | None
    span: int
    chunks: int

    def accumulator(self, statement: Statement) -> DType:
        long = math.prod(self.extents[axis] for axis in self.reduce) > _LONGEST_NARROW_SUM
        dtype = statement.value.dtype
        return np.dtype("float64") if long and dtype.kind == "f" and statement.combine == "add" else dtype


# The steps that become functions. Each has `chunks`, `nodes` and `describe()`.
Generated: TypeAlias = Scheduled | Tiled


def axes_of(expressions: Sequence[Expr]) -> dict[Expr, frozenset[int]]:
    """The loop axes on which each expression depends."""
    found: dict[Expr, frozenset[int]] = {}
    for expr in expressions:
        own = [axis for axis, stride in enumerate(expr.index.strides) if stride] if expr.index else []
        found[expr] = frozenset(own).union(*[found[arg] for arg in expr.args])
    return found


def _merged(kernel: Kernel) -> Kernel:
    """Neighbouring loops as one, where every index walks them as one."""
    if len(kernel.extents) < 2:
        return kernel
    strides = {expr.index.strides for expr in in_order(kernel.statements) if expr.index}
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
    kernel: Kernel, expressions: Sequence[Expr], vector: int | None, native_lanes: int
) -> _Estimate:
    depends = axes_of(expressions)
    extent = 1 if vector is None else kernel.extents[vector]
    lanes = min(extent, native_lanes)

    def access(index: Index) -> int:
        scattered = vector is not None and (
            index.strides[vector] not in (0, 1) or any(vector in depends[value] for value, _ in index.gathers)
        )
        return 3 * lanes if scattered else 1

    total = 1 + sum(access(statement.index) for statement in kernel.statements if not statement.reduces)
    for expr in expressions:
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
    expressions = in_order(kernel.statements)
    varying = [expr.dtype for expr, axes in axes_of(expressions).items() if axes]
    varying = varying or [kernel.statements[0].value.dtype]
    # Floats set the width where there are any: wider indices beside them simply take two registers.
    floats = [dtype.itemsize for dtype in varying if dtype.kind == "f"]
    native = max(vector_bytes // max(4, *(floats or [dtype.itemsize for dtype in varying])), 1)
    candidates = [None, *(axis for axis in range(len(kernel.extents)) if axis not in kernel.serial)]
    best = min(
        (_estimate(kernel, expressions, axis, native) for axis in reversed(candidates)),
        key=lambda e: e.per_element,
    )
    kernel.vector, kernel.lanes = best.vector, best.lanes
    if best.vector is not None and best.per_pass <= _SHORT_BODY and kernel.extents[best.vector] >= 2 * native:
        kernel.lanes *= 2
    return best.per_element


def _choose_split(kernel: Scheduled, instructions: float) -> None:
    kernel.split, kernel.span, kernel.chunks = None, 0, 1
    wanted = min(int(instructions // _GRAIN), _MOST_CHUNKS)
    terms = math.prod(kernel.extents[axis] for axis in kernel.reduce)
    for axis, extent in enumerate(kernel.extents):
        unit = kernel.lanes if axis == kernel.vector else 1
        passes = extent // unit
        # Each chunk of a reduce axis writes a whole result, which must stay small beside its terms.
        count = min(wanted, passes, terms // 32 if axis in kernel.reduce else passes)
        if axis not in kernel.serial and count > kernel.chunks:
            each = math.ceil(passes / count)
            kernel.split, kernel.span, kernel.chunks = axis, each * unit, math.ceil(passes / each)
            if count >= min(wanted, 8):
                return


def _in_parts(kernel: Generated, number: int, parts: int, dtype: DType) -> Kernel:
    """Give each part of a reduction a result of its own. The kernel returned joins them."""
    statement = kernel.statements[number]
    size = statement.buffer.size
    totals = Buffer(parts * size, dtype)
    kernel.statements[number] = statement._replace(buffer=totals)
    extents = (parts, size) if size > 1 else (parts,)
    total = Expressions().load(totals, Index(0, c_strides(extents)))
    return Kernel(extents, [statement._replace(index=Index(0, (0, 1)[: len(extents)]), value=total)], (0,))


def _schedule_contraction(kernel: Contraction, vector_bytes: int, registers: int) -> list[Generated]:
    product = tiled(kernel, vector_bytes, registers)
    if product is None:
        return _schedule_kernel(kernel, vector_bytes)
    work, cycles = math.prod(kernel.extents), product.layout.cycles
    if cycles > work / 8:
        loops = _choose_vector(Scheduled(kernel.extents, kernel.statements, kernel.reduce), vector_bytes)
        if loops * work / _INSTRUCTIONS_PER_CYCLE * _LOOPS_MUST_GAIN < cycles:
            return _schedule_kernel(kernel, vector_bytes)
    if (parts := product.layout.header.terms_parts) == 1:
        return [product]
    return [
        product,
        *_schedule_kernel(_in_parts(product, 0, parts, kernel.statements[0].value.dtype), vector_bytes),
    ]


def _schedule_kernel(plain: Kernel, vector_bytes: int) -> list[Generated]:
    merged = _merged(plain)
    reductions = [statement for statement in merged.statements if statement.reduces]
    reduce = merged.reduce if reductions else ()
    # Taken in another order, a product of large and small factors can overflow where NumPy's does not.
    ordered = any(s.combine == "multiply" and s.value.dtype.kind == "f" for s in reductions)
    kernel = Scheduled(merged.extents, list(merged.statements), reduce, reduce if ordered else merged.serial)
    kernel.order = sorted(range(len(kernel.extents)), key=lambda axis: axis in reduce)
    _choose_split(kernel, _choose_vector(kernel, vector_bytes) * math.prod(kernel.extents))
    if kernel.split not in reduce:
        return [kernel]
    steps: list[Generated] = [kernel]
    for number, statement in enumerate(kernel.statements):
        if statement.reduces:
            joining = _in_parts(kernel, number, kernel.chunks, kernel.accumulator(statement))
            steps += _schedule_kernel(joining, vector_bytes)
    return steps


def schedule(steps: Sequence[Step], vector_bytes: int, registers: int) -> list[Step]:
    scheduled: list[Step] = []
    for step in steps:
        if isinstance(step, Contraction):
            scheduled += _schedule_contraction(step, vector_bytes, registers)
        elif isinstance(step, Kernel):
            scheduled += _schedule_kernel(step, vector_bytes)
        elif isinstance(step, Repeat):
            scheduled.append(step._replace(body=schedule(step.body, vector_bytes, registers)))
        else:
            scheduled.append(step)
    return scheduled
