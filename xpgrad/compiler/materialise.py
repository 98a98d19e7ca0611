"""Which values get a buffer. Every other is worked out inside each kernel that uses it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from enum import Enum, auto
from typing import TypeAlias

from xpgrad.backends.base import Backend
from xpgrad.compiler.convolutions import is_contraction
from xpgrad.compiler.kernel import has_arithmetic
from xpgrad.compiler.patchwork import patchwork
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Atom, Graph, Node, Var
from xpgrad.core.loop import scan
from xpgrad.core.rules import Elementwise
from xpgrad.core.values import Shape

# A target's cost, in instructions, of an elementwise op on a dtype; None if it has no code for it.
OpCost: TypeAlias = Callable[..., int | None]

REDUCTIONS = {
    ops.reduce_sum: "add",
    ops.reduce_prod: "multiply",
    ops.reduce_max: "maximum",
    ops.reduce_min: "minimum",
}
_VIEWS = {ops.reshape, ops.permute, ops.broadcast_to, ops.index}

# The repeated work, per element, that is worth a buffer: one that stays in cache, and one that does not.
_CACHE_BYTES = 1 << 20
_WORTH_A_SMALL_BUFFER, _WORTH_A_LARGE_BUFFER = 6, 16
_MOST_INLINED = 64
_MOST_VISITS = 16


class Role(Enum):
    VIEW = auto()
    POINTWISE = auto()
    REDUCTION = auto()
    CONTRACTION = auto()
    ASSEMBLY = auto()
    LOOP = auto()
    LIBRARY = auto()


def is_on_host(atom: Atom, device: Backend | None) -> bool:
    """Whether a plan for `device` leaves this value to NumPy. A plan for the host itself has no device."""
    return device is not None and (type(atom) is not Var or atom.backend is not device)


def role_of(node: Node, cost: OpCost, device: Backend | None = None) -> Role:
    primitive = node.primitive
    if device is not None:
        atoms = (*node.inputs, *node.outputs) if primitive is scan else node.outputs
        if all(is_on_host(atom, device) for atom in atoms):
            return Role.LIBRARY
    if primitive in _VIEWS:
        return Role.VIEW
    if isinstance(primitive, Elementwise):
        known = cost(primitive.name, node.inputs[-1].dtype, node.outputs[0].dtype) is not None
        return Role.POINTWISE if known else Role.LIBRARY
    if primitive in (ops.fill, ops.iota, ops.take, ops.roll):
        return Role.POINTWISE
    if primitive in (ops.concat, patchwork, ops.index_update, ops.scatter_replace):
        return Role.ASSEMBLY
    if primitive is scan:
        return Role.LOOP
    if primitive in REDUCTIONS and has_arithmetic(node.outputs[0].dtype):
        return Role.REDUCTION
    if primitive in (ops.index_add, ops.scatter_add) and has_arithmetic(node.outputs[0].dtype):
        return Role.ASSEMBLY
    return Role.CONTRACTION if is_contraction(node) else Role.LIBRARY


def size_of(atom: Atom) -> int:
    return math.prod(atom.shape)


def split_axes(old: Shape, new: Shape) -> list[list[int]] | None:
    """For each old axis, the new ones that it splits into. None if a reshape merges axes."""
    groups, axis = [], 0
    for size in old:
        group, reached = [], 1
        while reached < size:
            group.append(axis)
            reached, axis = reached * new[axis], axis + 1
        if reached != size:
            return None
        groups.append(group)
    return groups


def _variables(node: Node) -> list[Var]:
    return list({atom: None for atom in node.inputs if type(atom) is Var})


class Choice:
    """`stored` holds the variables that have a buffer."""

    def __init__(self, graph: Graph, cost: OpCost, device: Backend | None = None) -> None:
        self.roles = [role_of(node, cost, device) for node in graph.nodes]
        self.stored: set[Var] = {*graph.inputs, *(atom for atom in graph.outputs if type(atom) is Var)}
        self._cost = cost
        self._nodes = list(zip(graph.nodes, self.roles))
        self._store_what_must_be()
        self._store_what_is_reused()
        self._bound_expressions()
        self._store_parts_of_updated_arrays()

    def _store_what_must_be(self) -> None:
        viewed: dict[Var, Atom] = {}

        def store_beneath_views(atom: Atom) -> None:
            while (
                type(atom) is Var and atom in viewed and atom not in self.stored and type(viewed[atom]) is Var
            ):
                atom = viewed[atom]
            if type(atom) is Var:
                self.stored.add(atom)

        for node, role in self._nodes:
            if role not in (Role.VIEW, Role.POINTWISE) or size_of(node.outputs[0]) == 0:
                self.stored.update(node.outputs)
            elif role is Role.VIEW:
                viewed[node.outputs[0]] = node.inputs[0]
                if (
                    node.primitive is ops.reshape
                    and split_axes(node.inputs[0].shape, node.params["shape"]) is None
                ):
                    self.stored.update(_variables(node))
            if role is Role.LOOP:
                self.stored.update(_variables(node))
            elif role in (Role.LIBRARY, Role.CONTRACTION):
                for atom in node.inputs:
                    store_beneath_views(atom)
            elif node.primitive is ops.take:
                store_beneath_views(node.inputs[0])

    def _own_cost(self, node: Node) -> int:
        if isinstance(node.primitive, Elementwise):
            return self._cost(node.primitive.name, node.inputs[-1].dtype, node.outputs[0].dtype) or 0
        return 2 if node.primitive is ops.take else int(node.primitive is ops.roll)

    def _store_what_is_reused(self) -> None:
        # What one element costs to work out again: operands that are broadcast will be stored first.
        cost: dict[Var, int] = defaultdict(lambda: 1)
        for node, _ in self._nodes:
            out = node.outputs[0]
            if out not in self.stored:
                full_size = [var for var in _variables(node) if size_of(var) >= size_of(out)]
                cost[out] = min(self._own_cost(node) + sum(cost[var] for var in full_size), _MOST_INLINED)
        # The elements that each visit wants. Users in one kernel that want the same ones share a visit.
        visits: dict[Var, dict[Hashable, int]] = defaultdict(dict)
        for node, role in reversed(self._nodes):
            out = node.outputs[0]
            size, own = size_of(out), visits.pop(out, {})
            if role is Role.POINTWISE and out not in self.stored and self._own_cost(node):
                is_small = size * out.dtype.itemsize <= _CACHE_BYTES
                worth = _WORTH_A_SMALL_BUFFER if is_small else _WORTH_A_LARGE_BUFFER
                # Reading it back would cost one, too.
                if (cost[out] - 1) * (sum(own.values()) - size) > worth * size:
                    self.stored.add(out)
            if out in self.stored:
                own = {out: size}
            for var in _variables(node):
                if role not in (Role.VIEW, Role.POINTWISE):
                    visits[var][out, var] = size_of(var)
                elif size_of(var) == 1 < size:
                    visits[var].update(dict.fromkeys(own, 1))  # It is worked out once, before the loops.
                elif len(own) > _MOST_VISITS:
                    visits[var][out, var] = sum(own.values())
                elif isinstance(node.primitive, Elementwise):
                    visits[var].update(own)
                else:
                    visits[var].update({(out, number): count for number, count in enumerate(own.values())})

    def _bound_expressions(self) -> None:
        inlined: dict[Var, int] = {}
        for node, _ in self._nodes:
            if (out := node.outputs[0]) not in self.stored:
                count = 1 + sum(inlined.get(var, 0) for var in _variables(node))
                if count > _MOST_INLINED:
                    self.stored.add(out)
                else:
                    inlined[out] = count

    def _store_parts_of_updated_arrays(self) -> None:
        """Reading a part after its array's update would force a copy of the whole, so it is read before."""
        updated: set[Var] = set()
        reads: dict[Var, set[Var]] = {}
        for node, _ in self._nodes:
            if isinstance(node.primitive, ops.Update):
                updated.add(node.inputs[0])
            sources: set[Var] = set()
            for var in _variables(node):
                if any(size_of(whole) > size_of(var) for whole in reads.get(var, set()) & updated):
                    self.stored.add(var)
                sources |= {var} if var in self.stored else reads[var]
            if node.outputs[0] not in self.stored:
                reads[node.outputs[0]] = sources
