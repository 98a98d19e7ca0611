"""A straight-line program of primitives, and its interpreter."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from xpgrad.backends.base import Backend, DType
from xpgrad.core.frames import current_frame
from xpgrad.core.lines import Charging
from xpgrad.core.primitive import Primitive
from xpgrad.core.values import Params, Shape, Value
from xpgrad.errors import XpgradError


class Var:
    """The name of a value in a graph. `backend` is None for a host scalar."""

    __slots__ = ("backend", "dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType, backend: Backend | None) -> None:
        self.shape = shape
        self.dtype = dtype
        self.backend = backend


# A `Var`, or a literal: a NumPy scalar.
Atom: TypeAlias = Any


class Node(NamedTuple):
    primitive: Primitive
    inputs: tuple[Atom, ...]
    params: Params
    outputs: tuple[Var, ...]
    where: str

    @property
    def checks(self) -> bool:
        return self.primitive.is_check or ("body" in self.params and self.params["body"].checks)

    @property
    def has_effect(self) -> bool:
        return self.primitive.has_effect or ("body" in self.params and self.params["body"].has_effect)

    def run(self, args: Sequence[Value], *, plain: bool) -> Sequence[Value]:
        try:
            out = (
                self.primitive.evaluate(args, self.params) if plain else self.primitive(*args, **self.params)
            )
        except XpgradError as error:
            if "body" not in self.params:
                error.where = self.where or error.where
            raise
        return out if self.primitive.multiple else (out,)


def literal_key(literal: Any) -> Hashable:
    """Tells 0.0 from -0.0, and finds a NaN equal to itself."""
    return literal.dtype, literal.tobytes()


class Graph:
    """Immutable. Two graphs are equal if they compute the same thing; users' lines do not count."""

    def __init__(self, inputs: Sequence[Var], nodes: Sequence[Node], outputs: Sequence[Atom]) -> None:
        self.inputs = tuple(inputs)
        self.nodes = tuple(nodes)
        self.outputs = tuple(outputs)

    @cached_property
    def _key(self) -> Hashable:
        numbers = {var: number for number, var in enumerate(self.inputs)}

        def names(atoms: Sequence[Atom]) -> Hashable:
            return tuple([numbers[atom] if type(atom) is Var else literal_key(atom) for atom in atoms])

        lines = []
        for node in self.nodes:
            lines.append((node.primitive, names(node.inputs), tuple(node.params.items())))
            for var in node.outputs:
                numbers[var] = len(numbers)
        signature = tuple((var.shape, var.dtype, var.backend) for var in self.inputs)
        return signature, tuple(lines), names(self.outputs)

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._hash == other._hash and self._key == other._key

    @cached_property
    def all_nodes(self) -> list[Node]:
        """Each node, followed by those of its body. Equal graphs number them alike."""
        found = []
        for node in self.nodes:
            found.append(node)
            if "body" in node.params:
                found += node.params["body"].all_nodes
        return found

    @cached_property
    def _dying(self) -> list[list[Var]]:
        """For each node, the variables that nothing after it reads."""
        needed = {atom for atom in self.outputs if type(atom) is Var}
        dying = []
        for node in reversed(self.nodes):
            last = {atom for atom in (*node.inputs, *node.outputs) if type(atom) is Var} - needed
            needed |= last
            dying.append(list(last))
        return dying[::-1]

    def run(self, args: Sequence[Value], *, plain: bool = False) -> list[Value]:
        """Apply the nodes to `args`: through any running transforms, or with `plain` straight to arrays."""
        if plain or (frame := current_frame()) is None or frame.stage is None:
            return self._run(args, plain, None)
        with Charging() as charging:
            return self._run(args, plain, charging)

    def _run(self, args: Sequence[Value], plain: bool, charging: Charging | None) -> list[Value]:
        values = dict(zip(self.inputs, args, strict=True))
        for node, dying in zip(self.nodes, self._dying):
            if charging is not None:
                charging.line = node.where
            operands = [values[atom] if type(atom) is Var else atom for atom in node.inputs]
            values.update(zip(node.outputs, node.run(operands, plain=plain)))
            for var in dying:
                del values[var]
        return [values[atom] if type(atom) is Var else atom for atom in self.outputs]

    def with_outputs(self, outputs: Sequence[Atom]) -> Graph:
        return Graph(self.inputs, self.nodes, outputs)

    @cached_property
    def checks(self) -> bool:
        return any(node.checks for node in self.nodes)

    @cached_property
    def has_effect(self) -> bool:
        return any(node.has_effect for node in self.nodes)

    def pruned(self, *, keep_checks: bool = True) -> Graph:
        """Without the nodes that no output, and no check, depends on."""
        needed = {atom for atom in self.outputs if type(atom) is Var}
        kept = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs) or (keep_checks and node.checks):
                kept.append(node)
                needed.update(atom for atom in node.inputs if type(atom) is Var)
        return Graph(self.inputs, kept[::-1], self.outputs)
