"""An ONNX graph being written. Every size in it is a constant, so sketches at two batch sizes line up."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import defs, helper, numpy_helper

from xpgrad.backends.base import DType
from xpgrad.onnx.program import STOPS_GRADIENT
from xpgrad.onnx.tensors import CODES, Unsupported


class Tensor(NamedTuple):
    """A size that varies with the batch is a name, or None."""

    name: str
    dtype: DType
    shape: tuple[Any, ...]


class Line(NamedTuple):
    """A node. An attribute may be a `Sketch` or an array. `where` is the user's line."""

    op: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    where: str


@dataclass
class Sketch:
    opset: int
    inputs: list[Tensor] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)
    where: str = ""
    numbers: Iterator[int] = field(default_factory=itertools.count)

    def inner(self) -> Sketch:
        return Sketch(self.opset, where=self.where, numbers=self.numbers)

    def name(self, hint: str) -> str:
        return f"/{hint}_{next(self.numbers)}"

    def add_many(self, op: str, inputs: Sequence[str], count: int, **attributes: Any) -> list[str]:
        if op != "StopGradient":
            if not defs.has(op, self.opset):
                raise Unsupported(f"{op}, which opset {self.opset} lacks")
            if unknown := attributes.keys() - defs.get_schema(op, self.opset).attributes.keys():
                raise Unsupported(f"{op} with {min(unknown)}, which opset {self.opset} lacks")
        outputs = [self.name(op) for _ in range(count)]
        self.lines.append(Line(op, list(inputs), outputs, attributes, self.where))
        return outputs

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.add_many(op, inputs, 1, **attributes)[0]

    def constant(self, value: Any, dtype: Any = None) -> str:
        return self.add("Constant", value=np.asarray(value, dtype))

    def sizes(self, *numbers: int) -> str:
        return self.constant(numbers, np.int64)

    def positions(self, count: int) -> str:
        return self.add("Range", *[self.constant(number, np.int64) for number in (0, count, 1)])

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        return self.add("Reshape", x, self.sizes(*shape), **({"allowzero": 1} if 0 in shape else {}))

    def cast(self, x: str, dtype: Any) -> str:
        return self.add("Cast", x, to=CODES[np.dtype(dtype)])

    def prune(self) -> set[str]:
        """Drops the lines that no output needs. Gives every name that the rest read."""
        needed, kept = {tensor.name for tensor in self.outputs}, []
        for line in reversed(self.lines):
            if not needed.isdisjoint(line.outputs):
                kept.append(line)
                needed.update(
                    line.inputs, *[own.prune() for own in line.attributes.values() if type(own) is Sketch]
                )
        self.lines = kept[::-1]
        return needed

    def to_proto(self, name: str) -> Any:
        inputs, outputs = (
            [helper.make_tensor_value_info(own.name, CODES[own.dtype], own.shape) for own in tensors]
            for tensors in (self.inputs, self.outputs)
        )
        return helper.make_graph(list(map(_node, self.lines)), name, inputs, outputs)


def _node(line: Line) -> Any:
    if line.op == "StopGradient":
        return helper.make_node("Identity", line.inputs, line.outputs, doc_string=STOPS_GRADIENT)
    attributes = {
        name: own.to_proto(name)
        if type(own) is Sketch
        else numpy_helper.from_array(own)
        if type(own) is np.ndarray
        else own
        for name, own in line.attributes.items()
    }
    return helper.make_node(line.op, line.inputs, line.outputs, **attributes)
