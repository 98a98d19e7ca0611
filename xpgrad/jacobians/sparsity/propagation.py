"""Following each direction through a recorded program, and through the loops in it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.core.custom_call import custom_call
from xpgrad.core.graph import Atom, Graph, Node, Var
from xpgrad.core.loop import Loop, scan
from xpgrad.core.values import is_inexact
from xpgrad.jacobians.sparsity.constants import Known, known_result
from xpgrad.jacobians.sparsity.context import Context, has_labels, labels_of, union_of_all
from xpgrad.jacobians.sparsity.recording import Program
from xpgrad.jacobians.sparsity.rules import rule_for
from xpgrad.jacobians.sparsity.sets import Ints

# A loop whose sets have grown for so many passes is taken to link everything, which is quick to say.
_MOST_SURPLUS = 32


def _literal(atom: Atom) -> Known | None:
    # A float is left out, so that a pattern serves every step size and time.
    return None if is_inexact(atom) else Known(lambda _: np.asarray(atom))


def _through_graph(sets: Context, graph: Graph, inputs: Sequence[Any]) -> list[Any]:
    found = dict(zip(graph.inputs, inputs, strict=True))

    def operands(atoms: Sequence[Atom]) -> list[Any]:
        return [found.get(atom) if type(atom) is Var else _literal(atom) for atom in atoms]

    for node, dying in zip(graph.nodes, graph._dying):
        found.update(zip(node.outputs, _through_node(sets, node, operands(node.inputs))))
        for var in dying:
            found.pop(var, None)
    return operands(graph.outputs)


def _through_node(sets: Context, node: Node, operands: Sequence[Any]) -> list[Any]:
    if node.primitive is custom_call:
        return _through_graph(sets, node.params["body"], operands)
    is_reached = any(map(has_labels, operands))
    if not is_reached or not any(map(is_inexact, node.outputs)):
        sets.was_tested |= is_reached
        return [known_result(node, operands)] * len(node.outputs)
    if node.primitive is scan:
        loop = Loop(**node.params)
        return (_any_passes if loop.stops else _every_step)(sets, loop, operands)
    labels = rule_for(node)(sets, node, operands) if any(0 not in x.shape for x in node.outputs) else None
    return [_fitted(labels, var) for var in node.outputs]


def _fitted(labels: Any, var: Var) -> Ints | None:
    if not isinstance(labels, (np.ndarray, np.integer)) or not is_inexact(var) or 0 in var.shape:
        return None
    return np.asarray(labels) if labels.shape == var.shape else np.broadcast_to(labels, var.shape)


def _are_same(sets: Context, old: Sequence[Any], new: Sequence[Any]) -> bool:
    return all(
        sets.are_same(a, b) if has_labels(a) and has_labels(b) else not has_labels(a) and not has_labels(b)
        for a, b in zip(old, new)
    )


def _changing(operand: Any) -> Any:
    is_steady = type(operand) is Known and not operand.per_step
    return Known(lambda value: value, [operand], per_step=True) if is_steady else operand


def _slice(stacked: Any, step: int) -> Any:
    if type(stacked) is Known:
        return Known(lambda x: x[step, ...] if type(x) is np.ndarray else None, [stacked], per_step=True)
    return None if stacked is None else stacked[step, ...]


def _every_step(sets: Context, loop: Loop, operands: Sequence[Any]) -> list[Any]:
    invariants, carry, xs = loop.split(operands)
    length, order = loop.length, -1 if loop.reverse else 1
    stacks: list[Any] = [None] * (len(loop.body.outputs) - loop.carried)
    for done, step in enumerate(range(length)[::order]):
        reads = sets.per_step_reads
        inputs = [*invariants, *map(_changing, carry), *(_slice(x, step) for x in xs)]
        outputs = _through_graph(sets, loop.body, inputs)
        # If this step changed nothing, and nothing in it was particular to it, so it is with the rest.
        settled = reads == sets.per_step_reads and not any(map(has_labels, xs))
        settled = settled and _are_same(sets, carry, outputs[: loop.carried])
        carry = outputs[: loop.carried]
        for number, labels in enumerate(outputs[loop.carried :]):
            if has_labels(labels):
                if stacks[number] is None:
                    stacks[number] = np.zeros((length, *labels.shape), np.int64)
                stacks[number][::order][done : None if settled else done + 1] = labels
        if settled:
            carry = [x if has_labels(x) else None for x in carry]
            break
    return [*carry, *stacks]


def _joined(sets: Context, old: Sequence[Any], new: Sequence[Any]) -> list[Any]:
    return [
        sets.union(a, b) if has_labels(a) and has_labels(b) else next(filter(has_labels, (a, b)), None)
        for a, b in zip(old, new)
    ]


def _flag(sets: Context, carry: Sequence[Any]) -> bool | None:
    found = sets.read(carry[0])
    return bool(found) if type(found) is np.ndarray else None


def _known_passes(
    sets: Context, loop: Loop, invariants: list[Any], carry: list[Any]
) -> tuple[list[Any], int]:
    """The carry after the passes that a counter says the loop takes, and their number."""
    passes = 0
    while loop.length is None and _flag(sets, carry):
        before, carry, passes = carry, _through_graph(sets, loop.body, [*invariants, *carry]), passes + 1
        if _are_same(sets, before, carry):
            break
    return carry, passes


def _any_passes(sets: Context, loop: Loop, operands: Sequence[Any]) -> list[Any]:
    """A loop that may stop after any number of passes, none included.

    A large one has one more operand, the number that it takes at this point. If its sets keep growing, as
    a stencil's do, they would fill the matrix, so that number counts as part of the path.
    """
    invariants, carry, count = loop.split(operands)
    carry, known = _known_passes(sets, loop, invariants, carry)
    most = 0 if loop.length is None and _flag(sets, carry) is False else loop.length
    state, passes = [x if has_labels(x) else None for x in carry], 0
    while most is None or passes < most:
        before, state = state, _joined(sets, state, _through_graph(sets, loop.body, [*invariants, *state]))
        if _are_same(sets, before, state):
            break
        passes += 1
        # After a pass for each array of its carry, an elementwise loop has settled.
        surplus = passes - sum(map(has_labels, state))
        # A solver that tests a direction takes another number of passes for each.
        if count and surplus > 0 and not sets.was_tested:
            now = sets.read(count.pop(), guard=True)
            most = None if now is None else int(now) - known
        if most is None and surplus > _MOST_SURPLUS:
            whole = union_of_all(sets, [*invariants, *state])
            return [_fitted(whole, var) for var in loop.split(loop.body.inputs)[1]]
    return state


def entries(program: Program, constant: Callable[[int, bool], Any], most: float) -> tuple[Ints, Ints]:
    """The elements of the results and of the directions that may be linked, sorted by the first.

    `constant(number, guard)` reads one of the program's constants.
    """
    graph, count = program.graph, len(program.constants)
    sizes = [math.prod(var.shape) for var in graph.inputs[count:]]
    sets = Context(sum(sizes), most)
    inputs: list[Any] = [Known(lambda guard, n=n: constant(n, guard)) for n in range(count)]
    for var, size, end in zip(graph.inputs[count:], sizes, itertools.accumulate(sizes)):
        inputs.append(np.arange(end - size + 1, end + 1).reshape(var.shape) if size else None)
    found = list(map(labels_of, _through_graph(sets, graph, inputs), graph.outputs))
    labels = np.concatenate([np.zeros(0, np.int64), *(part.ravel() for part in found[: program.results])])
    escaped = zip(found[program.results :], graph.outputs[program.results :])
    if any(labels.any() if is_inexact(var) else sets.was_tested for labels, var in escaped):
        # A direction went through plain code, and may have come back anywhere.
        sets.require_room(len(labels) * sets.elements)
        return np.divmod(np.arange(len(labels) * sets.elements), sets.elements)
    counts, members = sets.members(labels)
    return np.repeat(np.arange(len(labels)), counts), members.astype(np.int64)
