"""A long `scan` on NumPy as native code, outside `jit`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.custom_call import custom_call
from xpgrad.core.eager_kernels import Composite
from xpgrad.core.graph import Atom, Graph, Node, Var
from xpgrad.core.primitive import Primitive
from xpgrad.core.values import Value
from xpgrad.errors import XpgradError

if TYPE_CHECKING:
    from xpgrad.core.loop import Loop

# In the time that NumPy takes over one element: what it takes to start an op, and what is worth compiling,
# for the whole loop and for each op of its body.
_OVERHEAD, _LEAST_WORK, _LEAST_WORK_AN_OP = 3000, 1 << 22, 1 << 18
# Steps run so many at a time, so that a new length needs no new code.
_STRETCHES = (512, 64, 8, 1)


def _is_long(loop: Loop) -> bool:
    nodes = loop.body.nodes
    work = loop.length * sum(_OVERHEAD + math.prod(node.outputs[0].shape) for node in nodes)
    return bool(work >= max(_LEAST_WORK, _LEAST_WORK_AN_OP * len(nodes)))


def _with_numbers_as_inputs(body: Graph) -> tuple[Graph, list[Value]]:
    """A body that is the same whatever floats it closed over, and those floats: its first inputs."""
    numbers: dict[Var, Value] = {}
    nodes: list[Node] = []

    def lifted(atom: Atom) -> Atom:
        if type(atom) is Var or atom.dtype.kind != "f" or atom in (0, 1):
            return atom
        numbers[var := Var((), atom.dtype, None)] = atom
        return var

    def inline(graph: Graph, args: Sequence[Atom]) -> list[Atom]:
        names = dict(zip(graph.inputs, args))
        for node in graph.nodes:
            inputs = [names[atom] if type(atom) is Var else atom for atom in node.inputs]
            if node.primitive is custom_call:  # Its rules are new objects in every trace.
                outputs = inline(node.params["body"], inputs)
            else:
                inputs = inputs if node.primitive is ops.power else list(map(lifted, inputs))
                outputs = [Var(var.shape, var.dtype, var.backend) for var in node.outputs]
                nodes.append(Node(node.primitive, tuple(inputs), node.params, tuple(outputs), node.where))
            names.update(zip(node.outputs, outputs))
        return [names[atom] if type(atom) is Var else atom for atom in graph.outputs]

    outputs = inline(body, body.inputs)
    return Graph([*numbers, *body.inputs], nodes, outputs), list(numbers.values())


@functools.lru_cache(maxsize=64)
def _first_seen(body: Graph) -> Graph:
    """One object for equal graphs, which would otherwise be compared for every stretch."""
    return body


def run_compiled(scan: Primitive, loop: Loop, operands: Sequence[Value]) -> list[Value] | None:
    """The results of a loop that does not stop. None if it is to run op by op."""
    if not _is_long(loop):
        return None
    invariants, carry, xs = loop.split(operands)
    body, numbers = _with_numbers_as_inputs(loop.body)
    loop = loop._replace(body=_first_seen(body), invariants=len(numbers) + len(invariants))
    stacks: list[Value] = []
    done = 0
    while done < loop.length:
        steps = next(steps for steps in _STRETCHES if steps <= loop.length - done)
        first = loop.length - done - steps if loop.reverse else done
        span, stretch = slice(first, first + steps), loop._replace(length=steps)
        try:
            results = Composite(scan, tuple(stretch._asdict().items())).compiled(
                [*numbers, *invariants, *carry, *(x[span] for x in xs)]
            )
        except XpgradError:
            return None  # Op by op, it is raised again with its details and the user's line.
        if results is None:
            return None
        carry, parts = results[: loop.carried], results[loop.carried :]
        if steps == loop.length:
            stacks = parts
        else:
            stacks = stacks or [np.empty((loop.length, *part.shape[1:]), part.dtype) for part in parts]
            for stack, part in zip(stacks, parts):
                stack[span] = part
        done += steps
    return [*(x if x.shape else x[()] for x in carry), *stacks]
