"""From a graph to launches, library calls and loops. CUDA, HIP and SYCL all get the same ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.compiler import buffers
from xpgrad.compiler.decompose import FOR_KERNELS
from xpgrad.compiler.device import element_ops
from xpgrad.compiler.device.element_ops import HALF, SINGLE
from xpgrad.compiler.device.grid import Launch
from xpgrad.compiler.device.loops import independent
from xpgrad.compiler.device.reductions import reduction
from xpgrad.compiler.device.tiles import contraction
from xpgrad.compiler.kernel import Buffer, Contraction, Kernel, Plan, Repeat, Statement
from xpgrad.compiler.lower import lower
from xpgrad.compiler.simplify import Decompositions, simplify
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Graph
from xpgrad.core.primitive import Primitive
from xpgrad.core.primitives import dispersion, sliding
from xpgrad.core.values import Value, dtype_of

# Up to this many rows are scattered in order, with no atomics.
_FEW_ROWS = 64


class Traits(NamedTuple):
    """What the schedule may know of a device.

    A product of `library_products` multiplications or more repays the library's cost for a call.
    """

    has_wide_atomics: bool
    library_products: int


class HostCopy(NamedTuple):
    """Fills a host buffer from a literal or from another buffer."""

    statement: Statement

    def buffers(self) -> set[Buffer]:
        return {self.statement.buffer, self.statement.value.buffer} - {None}


def _widening(primitive: Primitive, arity: int, wider: Callable[[DType], DType]) -> Callable[..., Value]:
    """The op in a wider dtype, where its first `arity` operands need one."""

    def decomposed(*args: Value, **params: Any) -> Value:
        if (wide := wider(own := dtype_of(args[0]))) == own:
            return FOR_KERNELS[primitive](*args, **params) if primitive in FOR_KERNELS else None
        widened = [ops.convert(arg, wide) for arg in args[:arity]]
        return ops.convert(primitive(*widened, *args[arity:], **params), own)

    return decomposed


def _to_accumulate(dtype: DType) -> DType:
    return SINGLE if dtype == HALF else dtype


def _for_atomics(dtype: DType) -> DType:
    return np.dtype("int32") if dtype.kind in "biu" and dtype.itemsize < 4 else _to_accumulate(dtype)


_OF_ONE = ops.reduce_sum, ops.reduce_prod, ops.reduce_max, ops.reduce_min, ops.running_sum
_OF_TWO = ops.matmul, ops.index_add, sliding.conv, sliding.conv_kernel, sliding.conv_transpose
_FOR_DEVICES: Decompositions = {
    **FOR_KERNELS,
    **{
        op: _widening(op, 1, _to_accumulate)
        for op in (*_OF_ONE, dispersion.variance, dispersion.standard_deviation)
    },
    **{op: _widening(op, 2, _to_accumulate) for op in (*_OF_TWO, ops.logaddexp)},
    **{op: _widening(op, 2, _for_atomics) for op in (ops.scatter_add, ops.scatter_add.in_place)},
    ops.index_add.in_place: _widening(ops.index_add, 2, _to_accumulate),
}


def _scatter(kernel: Kernel, traits: Traits) -> Launch:
    (statement,) = kernel.statements
    # Rows are outermost, as they are in what is scattered.
    guide, rows = statement.index, math.prod(kernel.extents[axis] for axis in kernel.serial)
    if statement.combine is None:  # It takes no row twice.
        return independent(kernel, guide)
    if rows <= _FEW_ROWS or (statement.value.dtype.itemsize == 8 and not traits.has_wide_atomics):
        return independent(kernel, guide, kernel.serial)
    return independent(kernel, guide, atomic=True)


def _launches(kernel: Kernel, traits: Traits) -> Sequence[Any]:
    first = kernel.statements[0]
    if isinstance(kernel, Contraction):
        is_for_library = (
            first.value.dtype.kind == "f" and math.prod(kernel.extents) >= traits.library_products
        )
        return [kernel.library] if kernel.library and is_for_library else contraction(kernel)
    if first.buffer.is_check:
        return [
            independent(Kernel(kernel.extents, [first._replace(combine=None, reduces=False)]), first.index)
        ]
    if any(statement.reduces for statement in kernel.statements):
        return reduction(kernel)
    return [_scatter(kernel, traits) if kernel.serial else independent(kernel, first.index)]


def _scheduled(steps: Sequence[Any], traits: Traits) -> list[Any]:
    scheduled: list[Any] = []
    for step in steps:
        if isinstance(step, Repeat):
            scheduled.append(step._replace(body=_scheduled(step.body, traits)))
        elif isinstance(step, Kernel):
            copies = [HostCopy(s) for s in step.statements if s.buffer.on_host]
            step.statements = [s for s in step.statements if not s.buffer.on_host]
            scheduled += [*(_launches(step, traits) if step.statements else []), *copies]
        else:
            scheduled.append(step)
    return scheduled


def plan_for(graph: Graph, device: Backend, traits: Traits) -> Plan:
    plan = lower(simplify(graph, _FOR_DEVICES), element_ops.cost, device)
    steps, inputs = _scheduled(buffers.tidy(plan.steps), traits), set(plan.inputs)

    def checks_only_inputs(step: Any) -> bool:
        return type(step) is Launch and step.checks and len(step.buffers() - inputs) == 1

    # The host waits for the last check, so the sooner that runs, the more the device has left to do.
    return plan._replace(steps=sorted(steps, key=lambda step: not checks_only_inputs(step)))
