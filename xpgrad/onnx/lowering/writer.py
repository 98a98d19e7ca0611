"""Writing a graph node by node: directly where ONNX has the same op, or else by a rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.graph import Atom, Graph, Node, Var
from xpgrad.onnx.sketch import Sketch
from xpgrad.onnx.tensors import Unsupported

_SAME_NAME = "abs acos acosh add asin asinh atan atanh ceil cos cosh equal exp floor less log pow round sign"
_SAME_NAME += " sin sinh sqrt tan tanh det"
_DIRECT = {
    **{name: name.capitalize() for name in _SAME_NAME.split()},
    **{"subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "maximum": "Max"},
    **{"minimum": "Min", "less_equal": "LessOrEqual", "isnan": "IsNaN", "logistic": "Sigmoid"},
    **{"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"},
    **{"bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor"},
    **{"bitwise_invert": "BitwiseNot", "special.erf": "Erf", "where": "Where", "matmul": "MatMul"},
}
_ON_BOOLEANS = {"add": "Or", "multiply": "And", "maximum": "Or", "minimum": "And"}
_THROUGH_INTEGERS = {
    "where",
    "sum",
    "prod",
    "max",
    "min",
    "running_sum",
    "index_add",
    "scatter_add",
    "matmul",
}
# These only move data, which ONNX does for every dtype.
_MOVES = {"reshape", "permute", "broadcast_to", "fill", "index", "concat", "roll", "take", "scan"}
_NO_END = int(np.iinfo(np.int64).min)

Rule = Callable[..., Any]
_RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    """A rule takes the writer, the node, its operands' names and its parameters."""

    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


class Writer:
    """`missing` has what ONNX has no op for, with a line of the user's that needs it."""

    def __init__(self, sketch: Sketch, missing: dict[str, str]) -> None:
        self.s, self.missing = sketch, missing
        # For each reshaped value, the one that it was at first, and that one's shape.
        self._sources: dict[str, tuple[str, tuple[int, ...]]] = {}

    def write(self, graph: Graph, inputs: Sequence[str]) -> list[str]:
        names = dict(zip(graph.inputs, inputs, strict=True))

        def name(atom: Atom) -> str:
            return names[atom] if type(atom) is Var else self.s.constant(atom)

        for node in graph.nodes:
            self.s.where = node.where or self.s.where
            try:
                results = self._node(node, list(map(name, node.inputs)))
            except Unsupported as lack:
                self.missing.setdefault(str(lack), self.s.where)
                results = [""] * len(node.outputs)
            names.update(zip(node.outputs, [results] if type(results) is str else results))
        return list(map(name, graph.outputs))

    def _node(self, node: Node, args: list[str]) -> Any:
        name, dtype = node.primitive.name, node.outputs[0].dtype
        if name not in _MOVES and any(atom.dtype.kind == "c" for atom in (*node.inputs, *node.outputs)):
            raise Unsupported("complex arithmetic")
        if name.startswith("to_"):
            return self.s.cast(args[0], dtype)
        if dtype.kind == "b" and name in _ON_BOOLEANS:
            return self.s.add(_ON_BOOLEANS[name], *args)
        if dtype.kind == "b" and name in _THROUGH_INTEGERS:
            given = [
                self.s.cast(x, "int32") if own.dtype.kind == "b" else x for x, own in zip(args, node.inputs)
            ]
            wide = node._replace(outputs=(Var(node.outputs[0].shape, np.dtype("int32"), None),))
            return self.s.cast(self._node(wide, args[:1] + given[1:] if name == "where" else given), bool)
        if name in _DIRECT:
            return self.s.add(_DIRECT[name], *args)
        if name not in _RULES:
            raise Unsupported(name)
        return _RULES[name](self, node, *args, **node.params)

    def reshaped(self, x: str, old: Sequence[int], new: Sequence[int]) -> str:
        source = self._sources.get(x, (x, tuple(old)))
        if source[1] == tuple(new):
            return source[0]
        self._sources[result := self.s.reshape(source[0], new)] = source
        return result

    def sliced(self, x: str, shape: Sequence[int], at: ops.Region) -> str:
        """An integer keeps its axis."""
        spans = [range(entry, entry + 1) if isinstance(entry, int) else entry for entry in at]
        cuts = [
            (
                span[0],
                span[-1] + 1 if span.step > 0 else span[-1] - 1 if span[-1] else _NO_END,
                axis,
                span.step,
            )
            if span
            else (0, 0, axis, 1)
            for axis, (span, size) in enumerate(zip(spans, shape))
            if span != range(size)
        ]
        return self.s.add("Slice", x, *[self.s.sizes(*column) for column in zip(*cuts)]) if cuts else x

    def padded(self, x: str, before: Sequence[int], after: Sequence[int]) -> str:
        return self.s.add("Pad", x, self.s.sizes(*before, *after)) if any(before) or any(after) else x
