"""Choosing the CPU code for each step of a plan: loops, a tiled product, or the vendor's BLAS."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeAlias

from xpgrad.compiler.kernel import Buffer, Contraction, Cursor, Kernel, LibraryCall, Repeat, Step
from xpgrad.compiler.llvm.loop_schedule import Scheduled, cycles_in_loops, in_parts, schedule_loops
from xpgrad.compiler.llvm.machine import Processor
from xpgrad.compiler.llvm.tiled import Tiled, tiled
from xpgrad.compiler.llvm.tiling import Tile
from xpgrad.core.graph import Graph, Node
from xpgrad.core.primitives import matmul
from xpgrad.core.primitives.sliding import conv

# Loops are compiled for each kind of shape, so they must be clearly quicker than a tiled product.
_LOOPS_MUST_GAIN = 1.3
# OpenBLAS is about a tenth quicker on huge matrices, but its threads then spin for a while, and slow ours.
# Apple's library has a matrix unit to itself.
_LEAST_FOR_BLAS, _LEAST_FOR_APPLE = 1 << 35, 1 << 24
# A product with no shorter side than this is all but sure to be tiled.
_WIDE = 32

# The steps that become functions. Each has `chunks`, `nodes` and `describe()`.
Generated: TypeAlias = Scheduled | Tiled


class _Scheduler:
    """For a plan, or for the body of `loop`. `before` gets the steps that can run once, ahead of it."""

    def __init__(self, processor: Processor, loop: Repeat | None = None) -> None:
        self.processor, self.vector_bytes = processor, processor.vector_bytes
        self.before: list[Step] = []
        self.cursors: list[Cursor] = []
        self.passes = 1
        self.invariants: dict[Buffer, Cursor] = {}
        if loop is not None and loop.count is not None and loop.count > 1:
            self.passes, carried = loop.count, {pointer for carry in loop.carries for pointer in carry[:2]}
            self.invariants = {c.pointer: c for c in loop.cursors if not c.step and c.pointer not in carried}

    def run(self, steps: Sequence[Step]) -> list[Step]:
        scheduled: list[Step] = []
        for step in steps:
            if isinstance(step, Contraction):
                scheduled += self.contraction(step)
            elif isinstance(step, Kernel):
                scheduled += schedule_loops(step, self.vector_bytes)
            elif isinstance(step, Repeat):
                inner = _Scheduler(self.processor, step)
                body = inner.run(step.body)
                scheduled += [*inner.before, step._replace(body=body, cursors=step.cursors + inner.cursors)]
            else:
                scheduled.append(step)
        return scheduled

    def contraction(self, kernel: Contraction) -> Sequence[Step]:
        if kernel.library and self.blas_is_quicker(kernel.library):
            return [kernel.library]
        factors = kernel.statements[0].value.args
        uses = [self.passes if load.buffer in self.invariants else 1 for load in factors]
        product = tiled(kernel, self.vector_bytes, self.processor.registers, uses)
        if product is None or self.loops_are_quicker(kernel, product.layout.cycles):
            return schedule_loops(kernel, self.vector_bytes)
        steps: list[Step] = [product]
        if product.layout.packs_ahead:
            packed = Buffer(product.packed_size, product.right.dtype)
            if cursor := self.invariants.get(product.right.buffer):
                self.before.append(product.packing(cursor.target, cursor.start, packed))
                self.cursors.append(Cursor(Buffer(packed.size, packed.dtype, temporary=False), packed, 0))
                packed = self.cursors[-1].pointer
            else:
                steps.insert(0, product.packing(product.right.buffer, 0, packed))
            product.read_packed(packed)
        if (parts := product.layout.header.terms_parts) > 1:
            steps += schedule_loops(in_parts(product, 0, parts, product.right.dtype), self.vector_bytes)
        return steps

    def blas_is_quicker(self, call: LibraryCall) -> bool:
        (x, y), is_apple = call.operands, self.processor.triple.startswith("arm64-apple")
        can_read = all(min(factor.strides[-2:]) == 1 < max(factor.strides[-2:]) for factor in (x, y))
        work = x.shape[-2] * x.shape[-1] * y.shape[-1]
        return (
            can_read
            and x.buffer.dtype.kind == "f"
            and work >= (_LEAST_FOR_APPLE if is_apple else _LEAST_FOR_BLAS)
        )

    def loops_are_quicker(self, kernel: Contraction, cycles: float) -> bool:
        is_near_peak = cycles < math.prod(kernel.extents) / 8
        return not is_near_peak and cycles_in_loops(kernel, self.vector_bytes) * _LOOPS_MUST_GAIN < cycles


def schedule(steps: Sequence[Step], processor: Processor) -> list[Step]:
    return _Scheduler(processor).run(steps)


def _is_wide_product(node: Node) -> bool:
    if node.primitive is matmul:
        sides = [*node.inputs[0].shape[-2:], node.inputs[1].shape[-1]]
    elif node.primitive is conv:
        kernel, features = node.inputs[1].shape, node.outputs[0].shape
        sides = [features[0] * math.prod(features[3:]), kernel[1], math.prod(kernel[2:])]
    else:
        return False
    return min(sides) >= _WIDE and math.prod(sides) < _LEAST_FOR_BLAS


def likely_tiles(graph: Graph, processor: Processor) -> set[Tile]:
    """A guess, before the graph is planned. A wrong one costs only time."""
    dtypes = {node.outputs[0].dtype for node in graph.all_nodes if _is_wide_product(node)}
    return {
        Tile.fitting(dtype.itemsize, processor.vector_bytes, processor.registers)
        for dtype in dtypes
        if dtype in ("float32", "float64")
    }
