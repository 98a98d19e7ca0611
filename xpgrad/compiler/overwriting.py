"""Which of a plan's outputs may be written over an input, as an optimiser's update is over its parameter."""

from __future__ import annotations

import math

from xpgrad.compiler.kernel import Buffer, Index, Kernel, Plan, Step, c_strides
from xpgrad.core import primitives as ops


def _cannot_fail(step: Step) -> bool:
    return isinstance(step, Kernel) and all(e.op != ops.wrap_index.name for e in step.expressions)


def overwritable(plan: Plan) -> frozenset[tuple[int, int]]:
    """Pairs of an input's and an output's number that may be one array.

    One kernel reads each element of the input for the last time and then first writes that of the output.
    Nothing can fail from there on, so a call that raises leaves its inputs as they were.
    """
    inputs = {buffer: number for number, buffer in enumerate(plan.inputs)}
    outputs = {buffer: number for number, buffer in enumerate(plan.outputs)}
    first: dict[Buffer, Step] = {}
    last: dict[Buffer, Step] = {}
    for step in plan.steps:
        for buffer in step.buffers():
            first.setdefault(buffer.storage, step)
            last[buffer.storage] = step
    pairs = set()
    for step in reversed(plan.steps):
        if not _cannot_fail(step):
            break
        assert isinstance(step, Kernel)
        in_step, size = Index(0, c_strides(step.extents)), math.prod(step.extents)
        loads = [expr for expr in step.expressions if expr.op == "load"]
        read = {load.buffer for load in loads} - {load.buffer for load in loads if load.index != in_step}
        sources = [x for x in read if x in inputs and last[x] is step and x.size == size]
        for statement in step.statements:
            target = statement.buffer.storage
            is_whole = statement.index == in_step and statement.combine is None and target.size == size
            if is_whole and target in outputs and first[target] is step:
                pairs |= {(inputs[x], outputs[target]) for x in sources if x.dtype == target.dtype}
    return frozenset(pairs)
