"""Moving work out of a scan: many thin products become one large one, before the loop or after it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from xpgrad.core import primitives as ops
from xpgrad.core.frames import current_frame
from xpgrad.core.graph import Atom, Graph, Node, Var
from xpgrad.core.loop import Loop, scan
from xpgrad.core.values import Value

# A new stack is at most this many times the size of those that the loop already has.
_BUDGET = 4
# With more rows than this, one step's product is already about as efficient as the whole.
_THIN = 64


def _size(atoms: Iterable[Atom]) -> int:
    return sum(math.prod(atom.shape) for atom in atoms)


def _rows(stack: Value, width: int) -> Value:
    return ops.reshaped(stack, (math.prod(stack.shape) // width, width))


def _record(loop: Loop, operands: list[Value]) -> list[Value]:
    """`loop.run` would run a loop at once if no traced operand were left, and give plain arrays."""
    frame = current_frame()
    assert frame is not None and frame.stage is not None
    results: list[Value] = frame.stage.process(scan, operands, loop._asdict())
    return list(results)


class _Motion:
    """Each rewrite does one thing and records the new loop, which is then rewritten in its turn."""

    def __init__(self, loop: Loop, operands: tuple[Value, ...]) -> None:
        self.loop, self.body, self.operands = loop, loop.body, list(operands)
        self.outside = dict(zip(loop.body.inputs, operands))
        self.invariants, self.carry, self.slices = loop.split(loop.body.inputs)
        self.producers = {node.outputs[0]: node for node in loop.body.nodes}
        every = (loop.body.outputs, *(node.inputs for node in loop.body.nodes))
        self.uses = Counter(atom for atoms in every for atom in atoms if type(atom) is Var)
        self.room = _BUDGET * _size([*self.slices, *loop.body.outputs[loop.carried :]])

    def made_by(self, atom: Atom, primitive: Any) -> Node | None:
        node = self.producers.get(atom) if type(atom) is Var else None
        return node if node is not None and node.primitive is primitive else None

    def thin_product(self, atom: Atom) -> Node | None:
        node = self.made_by(atom, ops.matmul)
        return node if node and all(len(x.shape) == 2 and 0 not in x.shape for x in node.inputs) else None

    def beneath_reshapes(self, atom: Atom) -> Atom:
        while node := self.made_by(atom, ops.reshape):
            atom = node.inputs[0]
        return atom

    def without_carry(self, number: int, stacked: list[Atom]) -> tuple[list[Value], list[Value]]:
        """Run the loop with that part of its carry left out. Returns its results and the new stacks."""
        position, body = self.loop.invariants + number, self.body
        inputs, operands = (
            [*each[:position], *each[position + 1 :]] for each in (body.inputs, self.operands)
        )
        outputs = [*body.outputs[:number], *body.outputs[number + 1 :]]
        if not outputs and not stacked and not body.checks:
            return [], []
        stacked = stacked if outputs or stacked else [body.outputs[number]]
        shorter = Graph(inputs, body.nodes, [*outputs, *stacked]).pruned()
        results = _record(self.loop._replace(body=shorter, carried=self.loop.carried - 1), operands)
        return results[: len(outputs)], results[len(outputs) :]

    def settle_constant(self, number: int) -> list[Value] | None:
        """A part of the carry that every step sets to one constant, as masks often are."""
        node = self.made_by(self.body.outputs[number], ops.fill)
        if node is None or type(node.inputs[0]) is Var or self.uses[self.carry[number]]:
            return None
        results, _ = self.without_carry(number, [])
        results.insert(number, ops.fill(*node.inputs, **node.params))
        return results

    def sink_product(self, number: int) -> list[Value] | None:
        """A running total of `x.T @ y`, as the gradient of a weight is."""
        total, new = self.carry[number], self.body.outputs[number]
        adding = self.made_by(new, ops.add)
        if adding is None or adding.inputs[0] is not total or self.uses[total] != 1 or self.uses[new] != 1:
            return None
        product = self.thin_product(term := adding.inputs[1])
        if product is None or self.uses[term] != 1 or term.shape != total.shape:
            return None
        turned = self.made_by(product.inputs[0], ops.permute)
        if turned is None or turned.params["axes"] != (1, 0) or turned.inputs[0].shape[0] > _THIN:
            return None
        factors = [self.beneath_reshapes(atom) for atom in (turned.inputs[0], product.inputs[1])]
        stacks = self.body.outputs[self.loop.carried :]
        needed = [x for x in factors if x not in self.slices]
        if _size(x for x in needed if not any(x is stack for stack in stacks)) > self.room:
            return None
        results, made = self.without_carry(number, needed)
        found = self.outside | dict(zip(needed, made))
        x, y = (_rows(found[factor], width) for factor, width in zip(factors, total.shape))
        results.insert(number, ops.add(self.outside[total], ops.matmul(ops.transposed(x), y)))
        return results

    def hoist_product(self, out: Var) -> list[Value] | None:
        """A slice times an invariant, as a recurrent layer's input times its weight is."""
        product = self.thin_product(out)
        if product is None or out.shape[0] > _THIN or _size([out]) > self.room:
            return None
        x, weight = self.beneath_reshapes(product.inputs[0]), product.inputs[1]
        if type(x) is not Var or x not in self.slices or weight not in self.invariants:
            return None
        whole = ops.matmul(_rows(self.outside[x], weight.shape[0]), self.outside[weight])
        nodes = [node for node in self.body.nodes if node is not product]
        body = Graph([*self.body.inputs, out], nodes, self.body.outputs)
        stack = ops.reshaped(whole, (self.loop.length, *out.shape))
        return _record(self.loop._replace(body=body), [*self.operands, stack])

    def share_stack(self) -> list[Value] | None:
        """A value that is stacked twice."""
        first, outputs = dict[int, int](), self.body.outputs
        for number in range(self.loop.carried, len(outputs)):
            if (earlier := first.setdefault(id(outputs[number]), number)) != number:
                body = self.body.with_outputs([*outputs[:number], *outputs[number + 1 :]])
                results = _record(self.loop._replace(body=body), self.operands)
                return [*results[:number], results[earlier], *results[number:]]
        return None


def with_less_inside(*operands: Value, **params: Any) -> list[Value] | None:
    loop = Loop(**params)
    if loop.stops or loop.length < 2:
        return None
    motion = _Motion(loop, operands)
    if results := motion.share_stack():
        return results
    for number in range(loop.carried):
        if results := motion.settle_constant(number) or motion.sink_product(number):
            return results
    return next(filter(None, map(motion.hoist_product, motion.producers)), None)
