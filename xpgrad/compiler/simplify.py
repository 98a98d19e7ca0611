"""Graph to graph: share equal nodes, fold constants, drop what does nothing or is not used."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.custom_call import custom_call
from xpgrad.core.graph import Graph, Node, Var, literal_key
from xpgrad.core.loop import Loop, scan
from xpgrad.core.primitive import Primitive
from xpgrad.core.rules import Elementwise
from xpgrad.core.staging import Staged, Staging, StagingFrame
from xpgrad.core.values import BOOL, HOST_SCALARS, PYTHON_SCALARS, Params, Value
from xpgrad.errors import XpgradError

# Each gives an equal value from simpler ops, or None to keep the op.
Decompositions: TypeAlias = Mapping[Primitive, Callable[..., Value]]


class _Rewriter(Staging):
    __slots__ = ("decompositions", "line", "made", "producers")

    def __init__(self, decompositions: Decompositions) -> None:
        super().__init__()
        self.decompositions = decompositions
        self.made: dict[Hashable, Any] = {}
        self.producers: dict[Var, Node] = {}
        self.line = ""

    def user_line(self) -> str:
        return self.line

    def replay(self, graph: Graph, args: Sequence[Value]) -> list[Value]:
        values = dict(zip(graph.inputs, args))
        for node in graph.nodes:
            self.line = node.where
            out = self.process(
                node.primitive, [values[a] if type(a) is Var else a for a in node.inputs], node.params
            )
            values.update(zip(node.outputs, out if node.primitive.multiple else [out]))
        return [values[atom] if type(atom) is Var else atom for atom in graph.outputs]

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if primitive is custom_call:
            return self.replay(params["body"], args)
        if (shorter := self._shortcut(primitive, args, params)) is not None:
            return shorter
        if primitive is scan:
            params = {**params, "body": simplify(params["body"], self.decompositions)}
        names = [
            arg.var if type(arg) is Staged else repr(arg) if type(arg) in PYTHON_SCALARS else literal_key(arg)
            for arg in args
        ]
        key = primitive, tuple(names), tuple(params.items())
        if key not in self.made:
            self.made[key] = super().process(primitive, args, params)
            self.producers.update(dict.fromkeys(self.nodes[-1].outputs, self.nodes[-1]))
        return self.made[key]

    def _source(self, value: Value, *primitives: Primitive) -> Node | None:
        node = self.producers.get(value.var) if type(value) is Staged else None
        return node if node is not None and node.primitive in primitives else None

    def _operand(self, node: Node) -> Value:
        return Staged(self, node.inputs[0]) if type(node.inputs[0]) is Var else node.inputs[0]

    def _is_one(self, value: Value) -> bool:
        if node := self._source(value, ops.fill):
            value = node.inputs[0]
        return type(value) in HOST_SCALARS and value.dtype.kind != "c" and bool(value == 1)

    def _shortcut(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Value | None:
        if primitive is ops.stop_gradient:
            return args[0]
        if primitive is ops.differentiated_as and type(args[1]) is Staged and self._covers(args[1], args[0]):
            return args[1]
        if isinstance(primitive, Elementwise) and not any(type(arg) is Staged for arg in args):
            try:
                with np.errstate(all="ignore"):
                    return primitive(*args)
            except XpgradError:
                return None  # It raises when it runs, which a guard may prevent.
        if primitive is ops.multiply or primitive is ops.divide:
            for kept, other in [args, args[::-1]] if primitive is ops.multiply else [args]:
                if self._is_one(other) and type(kept) is Staged and self._covers(kept, other):
                    return kept
        if primitive is ops.reshape:
            if args[0].shape == params["shape"]:
                return args[0]
            if node := self._source(args[0], ops.reshape):
                return self.process(ops.reshape, [self._operand(node)], params)
        if primitive is ops.permute and (node := self._source(args[0], ops.permute)):
            return ops.permuted(self._operand(node), [node.params["axes"][axis] for axis in params["axes"]])
        if primitive in self.decompositions:
            return self.decompositions[primitive](*args, **params)
        return None

    @staticmethod
    def _covers(kept: Staged, other: Value) -> bool:
        """Whether broadcasting with `other` leaves the shape and backend of `kept`."""
        return type(other) is not Staged or (
            other.shape in ((), kept.shape) and other.backend is kept.backend
        )


def _trimmed(node: Node, needed: set[Var]) -> Node:
    """A scan without the outputs, carries and operands that nothing needs."""
    loop = Loop(**node.params)
    _, carry_vars, _ = loop.split(loop.body.inputs)
    keep = [var in needed for var in node.outputs]
    if loop.stops:
        keep[0] = True
    while True:
        body = Graph(
            loop.body.inputs, loop.body.nodes, [a for a, flag in zip(loop.body.outputs, keep) if flag]
        ).pruned()
        read = {
            a for a in (*body.outputs, *(a for inner in body.nodes for a in inner.inputs)) if type(a) is Var
        }
        carried = [flag or var in read for flag, var in zip(keep, carry_vars)]
        if carried == keep[: loop.carried]:
            break
        keep[: loop.carried] = carried
    fixed, _, sliced = loop.split([var in read for var in body.inputs])
    used = [*fixed, *carried, *sliced]
    body = _without_dead_code(
        Graph([var for var, flag in zip(body.inputs, used) if flag], body.nodes, body.outputs)
    )
    outputs = tuple(var for var, flag in zip(node.outputs, keep) if flag)
    if not outputs:
        # The loop runs for its checks alone. Every node has a result, so it stacks a constant.
        body, outputs = Graph(body.inputs, body.nodes, [np.False_]), (Var((loop.length,), BOOL, NUMPY),)
    return node._replace(
        inputs=tuple(atom for atom, flag in zip(node.inputs, used) if flag),
        params=loop._replace(body=body, invariants=sum(fixed), carried=sum(carried))._asdict(),
        outputs=outputs,
    )


def _without_dead_code(graph: Graph) -> Graph:
    needed = {atom for atom in graph.outputs if type(atom) is Var}
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or node.checks:
            kept.append(_trimmed(node, needed) if node.primitive is scan else node)
            needed.update(atom for atom in kept[-1].inputs if type(atom) is Var)
    return Graph(graph.inputs, kept[::-1], graph.outputs)


def simplify(graph: Graph, decompositions: Decompositions | None = None) -> Graph:
    """A graph with the same inputs and the same results. No floating-point expression is reordered."""
    rewriter = _Rewriter(decompositions or {})
    with StagingFrame(trace=rewriter):
        inputs = [rewriter.input(var) for var in graph.inputs]
        simplified, captured = rewriter.graph(inputs, rewriter.replay(graph, inputs))
    # Its values point back at it, and a cycle would wait for the garbage collector.
    rewriter.made.clear()
    assert not captured, "a rewrite made an array outside the graph"
    return _without_dead_code(simplified)
