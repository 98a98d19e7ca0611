"""Recording ops as a graph, from shapes alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.frames import Frame, current_frame, within
from xpgrad.core.graph import Atom, Graph, Node, Var
from xpgrad.core.lines import recorded_line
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
from xpgrad.errors import UnsupportedError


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

    __slots__ = ("_indexed", "_producers", "_varying", "captured", "known", "nodes")
    label = "the body of a loop"
    runs_once = False
    remedy = "Choose with xp.where or xg.cond, index with arrays, and run host code with xg.callback."

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.captured: dict[int, tuple[Value, Var]] = {}
        # The values that have been worked out while tracing.
        self.known: dict[Var, Value] = {}
        self._producers: dict[Var, int] = {}
        self._varying: set[Var] = set()
        self._indexed = 0

    def user_line(self) -> str:
        return recorded_line()

    def input(self, like: Value | Var) -> Staged:
        self._varying.add(var := var_like(like))
        return Staged(self, var)

    def atom(self, value: Value) -> Atom:
        if type(value) is Staged and value.trace is self:
            return value.var
        if type(value) in HOST_SCALARS:
            return value
        return self._captured(value)

    def lift(self, value: Value) -> Value:
        """An older value as one of this trace's, so that ops on it are recorded."""
        is_older = not isinstance(value, Tracer) or value.trace.id < self.id
        return Staged(self, self._captured(value)) if is_older else value

    def _captured(self, value: Value) -> Var:
        if id(value) not in self.captured:
            self.captured[id(value)] = check_alive(value), (var := var_like(value))
            if isinstance(value, Tracer) and not _is_fixed(value):
                self._varying.add(var)
        return self.captured[id(value)][1]

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if not PYTHON_SCALARS.isdisjoint(map(type, args)) and isinstance(primitive, Elementwise):
            number = primitive.operand_dtype(args).type
            args = [number(arg) if type(arg) in PYTHON_SCALARS else arg for arg in args]
        inputs = tuple(
            [arg.var if type(arg) is Staged and arg.trace is self else self.atom(arg) for arg in args]
        )
        specs = primitive.shape(*inputs, **params)
        backend = primitive.locate([atom.backend if type(atom) is Var else None for atom in inputs], params)
        if isinstance(primitive, HigherOrder):
            outputs = tuple([Var(*spec, own) for spec, own in zip(specs, backend)])  # type: ignore[call-arg]
        elif primitive.multiple:
            outputs = tuple(
                [Var(shape, dtype, backend or (NUMPY if shape else None)) for shape, dtype in specs]
            )
        else:
            shape, dtype = specs
            outputs = (Var(shape, dtype, backend or (NUMPY if shape else None)),)
        self.nodes.append(Node(primitive, inputs, params, outputs, self.user_line()))
        return [Staged(self, var) for var in outputs] if primitive.multiple else Staged(self, outputs[0])

    def _index(self) -> None:
        for number in range(self._indexed, len(self.nodes)):
            node = self.nodes[number]
            self._producers.update(dict.fromkeys(node.outputs, number))
            if node.has_effect or any(type(atom) is Var and atom in self._varying for atom in node.inputs):
                self._varying.update(node.outputs)
        self._indexed = len(self.nodes)

    def is_fixed(self, var: Var) -> bool:
        self._index()
        return var not in self._varying

    def constant(self, tracer: Tracer) -> Value:
        return self.evaluate(var) if self.is_fixed(var := self.atom(tracer)) else None

    def evaluate(self, wanted: Var) -> Value:
        """The plain value of `wanted`. The inputs that it depends on must be known."""
        with np.errstate(all="ignore"), within(None):
            return self.run_for(wanted, self.known, plain=True)

    def run_for(self, wanted: Var, known: dict[Var, Value], *, plain: bool) -> Value:
        """Run the nodes that `wanted` needs, adding to `known`."""
        self._index()
        needed: set[int] = set()
        pending, outside = [wanted], None
        while pending:
            var = pending.pop()
            if var in known:
                continue
            if var not in self._producers:
                outside = outside or {own: value for value, own in self.captured.values()}
                value = outside[var]
                known[var] = value.trace.constant(value) if plain and isinstance(value, Tracer) else value
            elif (number := self._producers[var]) not in needed:
                needed.add(number)
                pending += [atom for atom in self.nodes[number].inputs if type(atom) is Var]
        for node in map(self.nodes.__getitem__, sorted(needed)):
            if node.has_effect:
                self.refuse_effect()
            args = [known[atom] if type(atom) is Var else atom for atom in node.inputs]
            known.update(zip(node.outputs, node.run(args, plain=plain)))
        return known[wanted]

    def refuse_effect(self) -> None:
        """A value is wanted early that would take an op which must run only once."""
        raise UnsupportedError("A value that other ranks share cannot be worked out while this is traced.")

    def guards_hold(self) -> list[Value]:
        """Flags that are all true where the guards so far hold."""
        return []

    def graph(self, inputs: Sequence[Staged], outputs: Sequence[Value]) -> tuple[Graph, list[Value]]:
        """The graph, and the captured values to pass before `inputs`."""
        atoms = [self.atom(value) for value in outputs]
        nodes = Graph((), self.nodes, atoms).pruned().nodes
        used = {atom for atom in (*atoms, *(a for node in nodes for a in node.inputs)) if type(atom) is Var}
        captured = [(value, var) for value, var in self.captured.values() if var in used]
        variables = [*(var for _, var in captured), *(staged.var for staged in inputs)]
        return Graph(variables, nodes, atoms), [value for value, _ in captured]


def _is_fixed(tracer: Tracer) -> bool:
    return type(tracer) is Staged and isinstance(tracer.trace, Staging) and tracer.trace.is_fixed(tracer.var)


def lifted(values: Sequence[Value]) -> list[Value]:
    """For a body that may not run: nothing that uses these may be worked out before it."""
    frame = current_frame()
    assert frame is not None and frame.stage is not None
    return list(map(frame.stage.lift, values))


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
