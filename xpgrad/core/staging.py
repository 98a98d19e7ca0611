"""Recording ops as a graph, from shapes alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.frames import Frame
from xpgrad.core.graph import Atom, Graph, Node, Var
from xpgrad.core.primitive import HigherOrder, Primitive
from xpgrad.core.rules import Elementwise
from xpgrad.core.values import (
    HOST_SCALARS,
    PYTHON_SCALARS,
    Params,
    Trace,
    Tracer,
    Value,
    check_alive,
    dtype_of,
    placement,
)
from xpgrad.errors import user_line


class Staged(Tracer):
    __slots__ = ("var",)

    def __init__(self, trace: Staging, var: Var) -> None:
        self.trace = trace
        self.var = var
        self.shape = var.shape
        self.dtype = var.dtype

    @property
    def backend(self) -> Backend | None:
        return self.var.backend


def var_like(value: Value) -> Var:
    backend = value.backend if type(value) is Var else placement(value)
    return Var(tuple(value.shape), dtype_of(value), backend)


class Staging(Trace):
    """Values from outside the trace are captured: they become the graph's first inputs."""

    __slots__ = ("captured", "nodes")
    label = "the body of a loop"
    remedy = "Choose between values with xp.where, and index with arrays rather than slices."

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.captured: dict[int, tuple[Value, Var]] = {}

    def user_line(self) -> str:
        return user_line()

    def input(self, like: Value | Var) -> Staged:
        return Staged(self, var_like(like))

    def atom(self, value: Value) -> Atom:
        if type(value) is Staged and value.trace is self:
            return value.var
        if type(value) in HOST_SCALARS:
            return value
        if id(value) not in self.captured:
            self.captured[id(value)] = check_alive(value), var_like(value)
        return self.captured[id(value)][1]

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if isinstance(primitive, Elementwise):
            number = primitive.operand_dtype(args).type
            args = [number(arg) if type(arg) in PYTHON_SCALARS else arg for arg in args]
        inputs = tuple([self.atom(arg) for arg in args])
        specs = primitive.shape(*inputs, **params)
        backend = primitive.locate([atom.backend if type(atom) is Var else None for atom in inputs], params)
        if isinstance(primitive, HigherOrder):
            outputs = tuple([Var(*spec, own) for spec, own in zip(specs, backend)])  # type: ignore[call-arg]
        else:
            specs = specs if primitive.multiple else [specs]
            outputs = tuple(
                [Var(shape, dtype, backend or (NUMPY if shape else None)) for shape, dtype in specs]
            )
        self.nodes.append(Node(primitive, inputs, params, outputs, self.user_line()))
        return [Staged(self, var) for var in outputs] if primitive.multiple else Staged(self, outputs[0])

    def graph(self, inputs: Sequence[Staged], outputs: Sequence[Value]) -> tuple[Graph, list[Value]]:
        """The graph, and the captured values to pass before `inputs`."""
        atoms = [self.atom(value) for value in outputs]
        nodes = Graph((), self.nodes, atoms).pruned().nodes
        used = {atom for atom in (*atoms, *(a for node in nodes for a in node.inputs)) if type(atom) is Var}
        captured = [(value, var) for value, var in self.captured.values() if var in used]
        variables = [*(var for _, var in captured), *(staged.var for staged in inputs)]
        return Graph(variables, nodes, atoms), [value for value, _ in captured]


class StagingFrame(Frame):
    """A frame whose ops are recorded by `trace`."""

    __slots__ = ("trace",)

    def __init__(self, backend: Backend | None = None, trace: Staging | None = None) -> None:
        super().__init__(backend)
        self.stage = self.trace = trace or Staging()
        self.static_shapes = True

    def __exit__(self, *exception: Any) -> None:
        self.trace.alive = False
        super().__exit__(*exception)
