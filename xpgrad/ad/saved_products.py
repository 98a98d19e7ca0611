"""The values that a scan keeps for its reverse, beside the carry, because they are dear to work out again."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from xpgrad.ad.tape import Taped
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Graph, Node, Var
from xpgrad.core.loop import Loop
from xpgrad.core.values import Value

# What is kept is at most this many times the size of the carry.
_BUDGET = 4
# A shorter sum is as quickly worked out as fetched.
_FEWEST_TERMS = 16


def _terms(node: Node) -> int:
    if node.primitive is ops.matmul:
        return int(node.inputs[0].shape[-1])
    return math.prod(node.inputs[1].shape[2:]) if node.primitive.name == "conv" else 0


def worth_saving(loop: Loop) -> list[Var]:
    """Products, each with whatever is then added to it. No rule for those ops keeps its own result."""
    users: dict[Var, list[Node]] = defaultdict(list)
    for node in loop.body.nodes:
        for atom in node.inputs:
            if type(atom) is Var:
                users[atom].append(node)
    room = _BUDGET * sum(math.prod(var.shape) for var in loop.split(loop.body.inputs)[1])
    saved: list[Var] = []
    for node in loop.body.nodes:
        if _terms(node) >= _FEWEST_TERMS:
            var, size = node.outputs[0], math.prod(node.outputs[0].shape)
            while len(users[var]) == 1 and (user := users[var][0]).primitive in (ops.add, ops.reshape):
                if math.prod(user.outputs[0].shape) != size:
                    break
                var = user.outputs[0]
            # One that nothing in the step reads is not needed for the step's derivative.
            if users[var] and var not in saved and size <= room:
                saved.append(var)
                room -= size
    return saved


def run_recalling(body: Graph, saved: dict[Var, Value], args: Sequence[Value]) -> list[Value]:
    """`body.run` on a tape that is being staged. The ops behind `saved` lose their users, and are dropped."""
    values = dict(zip(body.inputs, args))
    for node in body.nodes:
        operands = [values[atom] if type(atom) is Var else atom for atom in node.inputs]
        values.update(zip(node.outputs, node.run(operands, plain=False)))
        if (var := node.outputs[0]) in saved:
            if type(value := values[var]) is Taped and value.trace.id > saved[var].trace.id:
                value.primal = saved[var]
            else:
                values[var] = saved[var]
    return [values[atom] if type(atom) is Var else atom for atom in body.outputs]
