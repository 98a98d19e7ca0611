"""Looking at what the compiler makes of a function, and compiling for other processors."""

import contextlib
import os
from unittest import mock

import numpy as np

from tests.helpers import compiled
from xpgrad.compiler import executables
from xpgrad.compiler.kernel import Kernel, all_steps, in_order
from xpgrad.compiler.llvm import assembler, executable, loop_schedule, machine


@contextlib.contextmanager
def forgetting():
    """No program or kernel in memory is reused inside, and none made inside is reused after."""
    executables.executable_for.cache_clear()
    with mock.patch.object(machine, "kernels", type(machine.kernels)()):
        try:
            yield
        finally:
            executables.executable_for.cache_clear()


@contextlib.contextmanager
def compiling_afresh():
    """`forgetting`, and with no disk cache, which cannot know of a setting that is mocked."""
    with forgetting(), mock.patch.dict(os.environ, XPGRAD_CACHE_SIZE="0"):
        yield


@contextlib.contextmanager
def recorded_plans():
    plans, plan_for = [], assembler.plan_for

    def record(*args):
        plans.append(plan_for(*args))
        return plans[-1]

    with compiling_afresh(), mock.patch.object(assembler, "plan_for", record):
        yield plans


def planned(f, *args):
    """What `jit(f)` returns, and the plan that it ran."""
    with recorded_plans() as plans:
        result = compiled(f)(*args)
    (plan,) = plans
    return result, plan


def steps_of(plan, kind=Kernel):
    return [step for step in all_steps(plan.steps) if isinstance(step, kind)]


@contextlib.contextmanager
def vectors_of(size):
    """Schedule for vectors of `size` bytes. LLVM fits them to the registers that the host has."""
    with compiling_afresh(), mock.patch.object(machine.Processor, "vector_bytes", size):
        yield


@contextlib.contextmanager
def tiny_chunks():
    """Share even small kernels between threads."""
    with compiling_afresh(), mock.patch.object(loop_schedule, "_GRAIN", 20):
        yield


@contextlib.contextmanager
def baseline_processor():
    """The oldest processor of the host's family: on x86-64, SSE2 with no fused multiply-add."""
    triple = machine.host().triple
    baseline = machine.Processor(triple, "x86-64" if triple.startswith("x86_64") else "generic", "")
    with compiling_afresh(), mock.patch.object(machine, "host", lambda: baseline):
        yield


def spoil_scratch_memory():
    for arena in executable._arenas:
        arena[: 5 << 20] = 0xFF


def assert_in_bounds(plan):
    """No kernel reaches outside a buffer, taking each gathered index as 0."""
    for kernel in steps_of(plan):
        loads = [expr for expr in in_order(kernel.statements) if expr.op == "load"]
        for access in (*loads, *kernel.statements):
            reach = np.multiply(access.index.strides, np.subtract(kernel.extents, 1))
            assert access.index.offset + reach[reach < 0].sum() >= 0
            assert access.index.offset + reach[reach > 0].sum() < access.buffer.size
