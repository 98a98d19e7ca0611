"""Recording a function for export, from shapes alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler.simplify import simplify
from xpgrad.core import primitives as ops
from xpgrad.core import trees
from xpgrad.core.boundary import Arguments, backend_among
from xpgrad.core.cells import Cell
from xpgrad.core.graph import Graph, Node, Var
from xpgrad.core.operands import is_array, unbox
from xpgrad.core.staging import Staged, Staging, StagingFrame, var_like
from xpgrad.core.values import PYTHON_SCALARS, Spec, Tracer, Value, placement
from xpgrad.errors import ExportError
from xpgrad.onnx.decompositions import FOR_EXPORT, layer

# The opset in which each came, if that is after the oldest that is written.
_SINCE = {"LayerNormalization": 17, "Gelu": 20, "GroupNormalization": 21}


class _Exporting(Staging):
    __slots__ = ()
    label = "a function that is being exported"

    def concretise(self, tracer: Tracer, kind: type) -> Value:
        if (fixed := self.constant(tracer)) is not None:
            return fixed
        raise ExportError(
            f"The function turns an array into a Python {kind.__name__}, as a branch or a mask does, and the "
            "file would keep today's value for good. Choose with xp.where or xg.cond, and loop with "
            "xg.while_loop."
        )


class _Frame(StagingFrame):
    __slots__ = ("entering", "layers", "opset")

    def __init__(self, leaves: Sequence[Any], opset: int) -> None:
        super().__init__(backend_among(leaves), _Exporting())
        self.shared.fixes_captures = True
        self.shared.exporter = self
        self.opset = opset
        self.entering: dict[Cell, Staged] = {}
        # Each with the number of nodes before it.
        self.layers: dict[Var, tuple[int, Node]] = {}

    def inherit(self, cell: Cell) -> Value:
        if cell._born > self.id:
            return cell._stored
        if cell not in self.entering:
            self.entering[cell] = self.trace.input(cell._stored)
        return self.entering[cell]

    def _own(self, x: Any) -> Value:
        """The value beneath any derivatives, or None if it belongs to a loop's body or a batch."""
        value = x if isinstance(x, Tracer) else unbox(x)
        while isinstance(value, Tracer) and value.trace.differentiates:
            value = value.primal
        return None if isinstance(value, Tracer) and value.trace is not self.trace else value

    def note_layer(self, name: str, result: Any, operands: Sequence[Any], attributes: dict[str, Any]) -> None:
        made, *values = map(self._own, (result, *operands))
        is_usable = type(made) is Staged and self.opset >= _SINCE.get(name, 0)
        if is_usable and all(x is not None and x is not made and x.dtype == made.dtype for x in values):
            params = {
                "spec": Spec(made.shape, made.dtype),
                "op": name,
                "attributes": tuple(attributes.items()),
            }
            node = Node(
                layer, tuple(map(self.trace.atom, values)), params, (made.var,), self.trace.user_line()
            )
            self.layers[made.var] = len(self.trace.nodes), node

    def put_in_layers(self) -> None:
        nodes = self.trace.nodes
        kept = [(n + 0.5, node) for n, node in enumerate(nodes) if node.outputs[0] not in self.layers]
        nodes[:] = [node for _, node in sorted([*kept, *self.layers.values()], key=lambda pair: pair[0])]


def _keeping_stops(graph: Graph) -> Graph:
    """Simplifying would drop each `stop_gradient`, which a loaded model should honour."""
    nodes = []
    for node in graph.nodes:
        if node.primitive is ops.stop_gradient:
            spec = Spec(node.outputs[0].shape, node.outputs[0].dtype)
            node = node._replace(
                primitive=layer, params={"spec": spec, "op": "StopGradient", "attributes": ()}
            )
        elif "body" in node.params:
            node = node._replace(params={**node.params, "body": _keeping_stops(node.params["body"])})
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs)


class Traced(NamedTuple):
    """The graph's inputs are `constants`, then the array arguments, then `cells`."""

    graph: Graph
    constants: list[Any]
    cells: list[Cell]
    written: list[Cell]
    output_paths: list[str]


def trace(
    f: Callable[..., Any], leaves: list[Any], structure: trees.Structure, specs: dict[int, Var], opset: int
) -> Traced:
    """`specs` stand for the leaves at their positions."""
    with _Frame([*leaves, f], opset) as frame:
        staging, boxed, arguments = frame.trace, list(leaves), Arguments(frame, borrow=True)
        inputs = [staging.input(var_like(var)) for var in specs.values()]
        for number, staged in zip(specs, inputs):
            boxed[number] = arguments.box(leaves[number], staged, alone=True)
        results, result_structure = trees.flatten(f(*structure.unflatten(boxed)))
        for result in results:
            if not (is_array(result) or isinstance(result, Cell) or type(result) in PYTHON_SCALARS):
                raise ExportError(
                    f"An ONNX graph gives only arrays, and this gives a {type(result).__name__}."
                )
        if not results:
            raise ExportError("The function returns no array, so there is nothing to export.")
        if any(unbox(boxed[number]) is not staged for number, staged in zip(specs, inputs)):
            raise ExportError("The function writes to an argument, which a graph cannot. Write to a copy.")
        outputs = list(map(unbox, results))
        frame.put_in_layers()
        graph, constants = staging.graph([*inputs, *frame.entering.values()], outputs)
    written = [cell for cell in frame.writes if cell._born < frame.id]
    hosted = [(placement(x) or NUMPY).to_numpy(x) for x in constants]
    paths = trees.paths(result_structure)
    return Traced(simplify(_keeping_stops(graph), FOR_EXPORT), hosted, list(frame.entering), written, paths)
