"""From ONNX's messages to a program, noting everything that xpgrad cannot run."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, checker, defs, helper

from xpgrad.onnx import tensors
from xpgrad.onnx.ops import BY_DEFINITION, OPS
from xpgrad.onnx.program import STOPS_GRADIENT, Program, Step
from xpgrad.onnx.tensors import Damaged, Unsupported

_STANDARD = ("", "ai.onnx")
# Attributes that hold a dtype, and those that do not change a result.
_DTYPES = ("to", "dtype", "output_datatype")
_IGNORED = ("consumed_inputs", "output_sequence", "saturate", "round_mode")
_DEEPEST = 50


def opset_of(imports: Iterable[Any], default: int | None = None) -> int:
    version = next((entry.version for entry in imports if entry.domain in _STANDARD), default)
    if version is None or version < 1:
        raise Damaged("it states no opset")
    return int(version)


def _in_order(steps: list[Step]) -> list[Step]:
    """ONNX demands this order, but other runtimes do not, and so some files lack it."""
    makers: dict[str, int] = {}
    for number, step in enumerate(steps):
        for name in filter(None, step.outputs):
            if makers.setdefault(name, number) != number:
                raise Damaged(f"two nodes give {name!r}")
    needs = {n: [makers[name] for name in step.reads if name in makers] for n, step in enumerate(steps)}
    if all(other < number for number, others in needs.items() for other in others):
        return steps
    try:
        return [steps[number] for number in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        raise Damaged(f"{steps[error.args[1][0]]} depends on itself") from None


class Reader:
    """`missing` counts what is unsupported."""

    def __init__(self, path: str = "", functions: Sequence[Any] = ()) -> None:
        self.missing: Counter[str] = Counter()
        self._path, self._depth = path, 0
        self._functions = {(own.domain, own.name, own.overload): own for own in functions}

    def graph(self, graph: Any, opset: int, given: Mapping[str, Any]) -> Program:
        """`given` has the attributes of the function that the graph is in."""
        constants = {}
        stored: list[Any] = [(tensor.name, tensors.as_array, tensor) for tensor in graph.initializer]
        stored += [(own.values.name, tensors.from_sparse, own) for own in graph.sparse_initializer]
        for name, read, tensor in stored:
            try:
                constants[name] = read(tensor, self._path)
            except Unsupported as lack:
                self.missing[str(lack)] += 1
        inputs = [value.name for value in graph.input if value.name not in constants]
        outputs = [value.name for value in graph.output]
        return Program(inputs, self._steps(graph.node, opset, given), outputs, constants)

    def function(self, function: Any, node: Any, opset: int, defaults: Iterable[Any] = ()) -> Program:
        """The body of `function`, with the attributes of the `node` that calls it."""
        if self._depth > _DEEPEST:
            raise Damaged(f"the function {function.name!r} calls itself")
        given = {own.name: own for own in (*defaults, *function.attribute_proto, *node.attribute)}
        self._depth += 1
        steps = self._steps(function.node, opset_of(function.opset_import, opset), given)
        self._depth -= 1
        # A definition leaves out the outputs that the node does not ask for.
        outputs = [name if wanted else "" for name, wanted in zip(function.output, node.output)]
        return Program(list(function.input), steps, outputs, {})

    def _steps(self, nodes: Iterable[Any], opset: int, given: Mapping[str, Any]) -> list[Step]:
        steps = []
        for node in nodes:
            try:
                steps.append(self._step(_bound(node, given), opset, given))
            except Unsupported as lack:
                self.missing[str(lack)] += 1
                for own in node.attribute:
                    if own.type == AttributeProto.GRAPH:
                        self.graph(own.g, opset, given)
        return _in_order(steps)

    def _step(self, node: Any, opset: int, given: Mapping[str, Any]) -> Step:
        step = Step(node.op_type, node.name, list(node.input), list(node.output), {}, opset)
        if function := self._functions.get((node.domain, node.op_type, node.overload)):
            step.op, step.attributes = "Call", {"body": self.function(function, node, opset)}
            return step
        if node.domain not in _STANDARD:
            raise Unsupported(f"{node.domain}.{node.op_type}")
        if node.op_type not in {*OPS, *BY_DEFINITION} or not defs.has(node.op_type, opset):
            raise Unsupported(node.op_type)
        schema = defs.get_schema(node.op_type, opset)
        _check(node, schema, step)
        for own in (*defaults_of(schema), *node.attribute):
            if own.name not in _IGNORED:
                step.attributes[own.name] = self._attribute(own, opset, given)
        if step.op in BY_DEFINITION:
            step.template = node.SerializeToString()
        else:
            OPS[step.op].check(step.attributes, opset)
        if step.op == "Identity" and node.doc_string == STOPS_GRADIENT:
            step.op = "StopGradient"
        return step

    def _attribute(self, attribute: Any, opset: int, given: Mapping[str, Any]) -> Any:
        kind, value = attribute.type, helper.get_attribute_value(attribute)
        if kind == AttributeProto.GRAPH:
            return self.graph(value, opset, given)
        if kind == AttributeProto.TENSOR:
            return tensors.as_array(value, self._path)
        if kind == AttributeProto.SPARSE_TENSOR:
            return tensors.from_sparse(value, self._path)
        if kind == AttributeProto.STRINGS:
            return [text.decode(errors="replace") for text in value]
        value = value.decode(errors="replace") if kind == AttributeProto.STRING else value
        return tensors.dtype_for(value) if attribute.name in _DTYPES else value


def defaults_of(schema: Any) -> list[Any]:
    return [own.default_value for own in schema.attributes.values() if own.default_value.name]


def _bound(node: Any, given: Mapping[str, Any]) -> Any:
    """With each reference to a function's attribute replaced by its value, or dropped if it has none."""
    if not any(own.ref_attr_name for own in node.attribute):
        return node
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for own in node.attribute:
        if (source := given.get(own.ref_attr_name) if own.ref_attr_name else own) is not None:
            bound.attribute.append(source)
            bound.attribute[-1].name = own.name
    return bound


def _check(node: Any, schema: Any, step: Step) -> None:
    """ONNX's checker cannot be given a whole model without its weights, or a subgraph without its scope."""
    kinds = {name: int(own.type) for name, own in schema.attributes.items()}
    for own in node.attribute:
        if kinds.get(own.name) != own.type:
            raise Damaged(f"{step} has an attribute {own.name!r} that the op does not take in that form")
    present = {own.name for own in node.attribute}
    if lacking := [name for name, own in schema.attributes.items() if own.required and name not in present]:
        raise Damaged(f"{step} lacks its attribute {lacking[0]!r}")
    if any(own.type in (own.GRAPH, own.TENSOR, own.SPARSE_TENSOR) for own in node.attribute):
        return
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict.fromkeys(_STANDARD, step.opset)
    try:
        if not schema.deprecated and not node.domain:
            checker.check_node(node, context)
    except checker.ValidationError as error:
        raise Damaged(f"{step} is malformed: {str(error).splitlines()[0]}") from None
