"""From a graph to a plan of loop kernels, library calls and native loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.compiler.fusion import Steps
from xpgrad.compiler.kernel import (
    Buffer,
    Carry,
    Contraction,
    Copy,
    Cursor,
    Expr,
    Expressions,
    Index,
    Kernel,
    LibraryCall,
    Plan,
    Repeat,
    Statement,
    Step,
    Strided,
    c_strides,
)
from xpgrad.compiler.materialise import REDUCTIONS, Choice, OpCost, Role, is_on_host, size_of, split_axes
from xpgrad.compiler.patchwork import margins, patchwork, with_patchworks
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Atom, Graph, Node, Var
from xpgrad.core.loop import Loop
from xpgrad.core.primitives.sliding import conv
from xpgrad.core.values import Shape

# One index for each axis of an array.
Point: TypeAlias = tuple[Index, ...]


class _Domain:
    """The loops over an array of `shape`. An axis of size 1 has none."""

    def __init__(self, shape: Shape) -> None:
        self.axes = [axis for axis, size in enumerate(shape) if size != 1]
        self.extents = tuple(shape[axis] for axis in self.axes)
        self.zero = Index(0, (0,) * len(self.axes))
        self.point = tuple(
            Index(0, tuple(int(axis == own) for own in self.axes)) for axis in range(len(shape))
        )

    def loops(self, axes: Sequence[int]) -> Shape:
        return tuple(number for number, axis in enumerate(self.axes) if axis in axes)

    def flat(self, point: Sequence[Index], shape: Sequence[int]) -> Index:
        index = self.zero
        for own, size, stride in zip(point, shape, c_strides(shape)):
            index = index if size == 1 else index.plus(own, stride)
        return index

    def within(self, at: ops.Region, point: Point) -> Point:
        """The point of an array that is `point` of its region `at`."""
        inner = iter(point)
        return tuple(
            self.zero._replace(offset=entry.start).plus(next(inner), entry.step)
            if isinstance(entry, range)
            else self.zero._replace(offset=entry)
            for entry in at
        )

    def gathered(self, value: Expr) -> Index:
        return self.zero._replace(gathers=((value, 1),))


def _broadcast(point: Point, shape: Shape, zero: Index) -> Point:
    return tuple(zero if size == 1 else own for own, size in zip(point[len(point) - len(shape) :], shape))


def _product_points(node: Node) -> tuple[_Domain, list[Point]]:
    """The loops over the result's axes and then the terms, and the point of each operand."""
    domain = _Domain((*node.outputs[0].shape, node.inputs[0].shape[-1]))
    *stack, row, column, term = domain.point
    points = (*stack, row, term), (*stack, term, column)
    return domain, [_broadcast(point, atom.shape, domain.zero) for point, atom in zip(points, node.inputs)]


def _convolution_points(node: Node) -> tuple[_Domain, list[Point]]:
    axes, (image, other), (out,) = node.params["axes"], node.inputs, node.outputs
    gives_features, rank = node.primitive is conv, len(out.shape)
    domain = _Domain((*out.shape, image.shape[2 if gives_features else 0], *other.shape[3:]))
    own, summed, inner = domain.point[3:rank], domain.point[rank], domain.point[rank + 1 :]
    if gives_features:
        (example, group, feature), channel, windows, taps = domain.point[:3], summed, own, inner
    else:
        (group, feature, channel), example, windows, taps = domain.point[:3], summed, inner, own
    met = [
        domain.zero.plus(window, axis.stride).plus(tap, axis.dilation)
        for axis, window, tap in zip(axes, windows, taps)
    ]
    leading = (group, feature, channel) if gives_features else (example, group, feature)
    return domain, [(example, group, channel, *met), (*leading, *inner)]


def _with_late_updates(graph: Graph) -> Graph:
    """Each update moved down to its first user, so that other readers of the old array come before it."""
    nodes: list[Node] = []
    waiting: dict[Var, Node] = {}
    for node in graph.nodes:
        nodes += [waiting.pop(atom) for atom in node.inputs if atom in waiting]
        if isinstance(node.primitive, ops.Update):
            waiting[node.outputs[0]] = node
        else:
            nodes.append(node)
    return Graph(graph.inputs, [*nodes, *waiting.values()], graph.outputs)


def _buffer_for(atom: Atom, device: Backend | None, *, temporary: bool = True) -> Buffer:
    return Buffer(size_of(atom), atom.dtype, temporary=temporary, on_host=is_on_host(atom, device))


class _Lowering:
    def __init__(
        self,
        graph: Graph,
        inputs: Sequence[Buffer],
        outputs: Sequence[Buffer],
        cost: OpCost,
        device: Backend | None,
    ) -> None:
        self.graph = graph = _with_late_updates(with_patchworks(graph))
        self.cost, self.device = cost, device
        self.choice = Choice(graph, cost, device)
        self.expressions = Expressions()
        self.steps = Steps(self.expressions)
        self.producers = {node.outputs[0]: node for node in graph.nodes}
        self.buffers = dict(zip(graph.inputs, inputs))
        self.outputs = list(zip(graph.outputs, outputs))
        self.destinations = {
            atom: buffer
            for atom, buffer in reversed(self.outputs)
            if type(atom) is Var and buffer.on_host == is_on_host(atom, device)
        }
        for node in reversed(graph.nodes):
            if node.primitive is ops.reshape and node.outputs[0] in self.destinations:
                self.destinations.setdefault(node.inputs[0], self.destinations[node.outputs[0]])
        self.known: dict[tuple[Var, Point, Index], Expr] = {}
        # The node being lowered, and those worked out for it since the last statement.
        self.node: tuple[Node, ...] = ()
        self.inlined: list[Node] = []

    def run(self, stacked: Sequence[Buffer] = ()) -> list[Step]:
        handlers: dict[Role, Callable[..., None]] = {
            Role.VIEW: self.pointwise,
            Role.POINTWISE: self.pointwise,
            Role.REDUCTION: self.reduction,
            Role.CONTRACTION: self.contraction,
            Role.ASSEMBLY: self.assembly,
            Role.LOOP: self.loop,
            Role.LIBRARY: self.library,
        }
        for node, role in zip(self.graph.nodes, self.choice.roles):
            self.node = (node,)
            if node.primitive.is_check and role is Role.POINTWISE:
                self.check(node)
            if node.primitive is ops.reshape and node.inputs[0] in self.buffers:
                self.buffers[node.outputs[0]] = self.buffers[node.inputs[0]]
            elif node.outputs[0] in self.choice.stored:
                made = [self.destinations.get(var) or _buffer_for(var, self.device) for var in node.outputs]
                if any(buffer.size for buffer in made):
                    handlers[role](node, *made)
                self.buffers.update(zip(node.outputs, made))
        self.node = ()
        for atom, buffer in self.outputs:
            if type(atom) is not Var or self.buffers[atom] is not buffer:
                self.copy(atom, buffer, may_be_dropped=buffer not in stacked)
        return self.steps.steps

    # The value of one element

    def value(self, atom: Atom, point: Point, domain: _Domain) -> Expr:
        if type(atom) is not Var:
            return self.expressions.make("literal", atom.dtype, literal=atom)
        if atom in self.buffers:
            return self.expressions.load(self.buffers[atom], domain.flat(point, atom.shape))
        key = atom, point, domain.zero
        if key not in self.known:
            self.known[key] = self.computed(self.producers[atom], point, domain)
            self.inlined.append(self.producers[atom])
        return self.known[key]

    def computed(self, node: Node, point: Point, domain: _Domain) -> Expr:
        primitive, out = node.primitive, node.outputs[0]
        if primitive is ops.iota:
            return self.expressions.make("position", out.dtype, index=point[0])
        source = node.inputs[0]
        if primitive is ops.reshape:
            groups = split_axes(source.shape, out.shape)
            assert groups is not None, "the operand of a reshape that merges axes has a buffer"
            inner = tuple(
                domain.flat([point[a] for a in group], [out.shape[a] for a in group]) for group in groups
            )
        elif primitive is ops.permute:
            inner = tuple(point[axis] for axis in ops.inverse_order(node.params["axes"]))
        elif primitive is ops.index:
            inner = domain.within(node.params["at"], point)
        elif primitive is ops.roll:
            axis = node.params["axis"]
            wrapped = self.wrapped(point[axis], -node.params["shift"], out.shape[axis], domain)
            inner = (*point[:axis], wrapped, *point[axis + 1 :])
        elif primitive is ops.take:
            return self.taken(source, node.inputs[1], point, domain)
        elif primitive is ops.broadcast_to or primitive is ops.fill:
            inner = _broadcast(point, source.shape, domain.zero)
        else:
            args = [
                self.value(atom, _broadcast(point, atom.shape, domain.zero), domain) for atom in node.inputs
            ]
            return self.expressions.make(primitive.name, out.dtype, tuple(args))
        return self.value(source, inner, domain)

    def wrapped(self, position: Index, shift: int, size: int, domain: _Domain) -> Index:
        if not any(position.strides) and not position.gathers:
            return position._replace(offset=(position.offset + shift) % size)
        if shift % size == 0:
            return position
        moved, limit = position._replace(offset=position.offset + shift % size), np.int64(size)
        return domain.gathered(self.expressions.make("wrapped", limit.dtype, index=moved, literal=limit))

    def taken(self, source: Atom, ids: Atom, point: Point, domain: _Domain) -> Expr:
        rank = len(ids.shape)
        row = domain.gathered(self.value(ids, point[:rank], domain))
        load = self.value(source, (row, *point[rank:]), domain)
        # Where all rows are the same one the index drops out, but its range must still be checked.
        return load if load.index.gathers else self.expressions.load(load.buffer, load.index.plus(row, 0))

    # Steps

    def statement(
        self, buffer: Buffer, index: Index, value: Expr, combine: str | None = None, *, reduces: bool = False
    ) -> Statement:
        nodes, self.inlined = (*self.inlined, *self.node), []
        return Statement(buffer, index, value, combine, reduces, nodes)

    def pointwise(self, node: Node, buffer: Buffer) -> None:
        shape = node.outputs[0].shape
        domain = _Domain(shape)
        value = self.computed(node, domain.point, domain)
        self.steps.fuse(domain.extents, self.statement(buffer, domain.flat(domain.point, shape), value))

    def check(self, node: Node) -> None:
        """Work out every element once. The kernels that use it may need only some, or none."""
        (out,) = node.outputs
        if size_of(out):
            domain = _Domain(out.shape)
            loops, value = domain.loops(domain.axes), self.computed(node, domain.point, domain)
            buffer = Buffer(1, out.dtype, is_check=True)
            statement = self.statement(
                buffer, domain.zero, value, "add" if loops else None, reduces=bool(loops)
            )
            self.steps.append(Kernel(domain.extents, [statement], loops), buffer)

    def copy(self, atom: Atom, buffer: Buffer, *, may_be_dropped: bool = True) -> None:
        if buffer.size == 0:
            return
        domain = _Domain(atom.shape)
        statement = self.statement(
            buffer, domain.flat(domain.point, atom.shape), self.value(atom, domain.point, domain)
        )
        if may_be_dropped and type(atom) is Var and atom in self.buffers:
            self.steps.append(Copy(domain.extents, [statement]), buffer)
        else:
            self.steps.fuse(domain.extents, statement)

    def reduction(self, node: Node, buffer: Buffer) -> None:
        (source,), (out,) = node.inputs, node.outputs
        if size_of(source) == 0:
            domain = _Domain(out.shape)
            value = self.value(out.dtype.type(node.primitive is ops.reduce_prod), (), domain)
        else:
            domain = _Domain(source.shape)
            value = self.value(source, domain.point, domain)
        loops = domain.loops(node.params["axes"])
        combine = REDUCTIONS[node.primitive] if loops else None
        index = domain.flat(domain.point, out.shape)
        self.steps.fuse(
            domain.extents, self.statement(buffer, index, value, combine, reduces=bool(loops)), loops
        )

    def contraction(self, node: Node, buffer: Buffer) -> None:
        (out,) = node.outputs
        if not all(map(size_of, node.inputs)):
            domain = _Domain(out.shape)
            zero = self.value(out.dtype.type(0), (), domain)
            return self.steps.fuse(
                domain.extents, self.statement(buffer, domain.flat(domain.point, out.shape), zero)
            )
        domain, points = (_product_points if node.primitive is ops.matmul else _convolution_points)(node)
        rank = len(out.shape)
        loads = tuple([self.value(atom, point, domain) for atom, point in zip(node.inputs, points)])
        value, index = (
            self.expressions.make("multiply", out.dtype, loads),
            domain.flat(domain.point[:rank], out.shape),
        )
        if loops := domain.loops(range(rank, len(domain.point))):
            statement = self.statement(buffer, index, value, "add", reduces=True)
            kernel = Contraction(domain.extents, [statement], loops)
            kernel.library = self.call(node, buffer) if node.primitive is ops.matmul else None
            self.steps.append(kernel, buffer)
        else:
            self.steps.fuse(domain.extents, self.statement(buffer, index, value))

    def assembly(self, node: Node, buffer: Buffer) -> None:
        shape = node.outputs[0].shape
        if node.primitive is ops.concat:
            axis = node.params["axis"]
            for part, span in zip(node.inputs, ops.concat_spans(node.inputs, axis)):
                self.update(buffer, shape, part, ops.along(shape, axis, span), None, is_first=True)
            return
        if node.primitive is patchwork:
            zero = buffer.dtype.type(0)
            for at in (blank := margins(shape, node.params["regions"])):
                self.update(buffer, shape, zero, at, None)
            for part, at in zip(node.inputs, node.params["regions"]):
                self.update(buffer, shape, part, at, None, is_first=blank != [tuple(map(range, shape))])
            return
        self.copy(node.inputs[0], buffer)
        combine = None if node.primitive in (ops.index_update, ops.scatter_replace) else "add"
        if "at" in node.params:
            self.update(buffer, shape, node.inputs[1], node.params["at"], combine)
        elif size_of(part := node.inputs[1]):
            domain, rank = _Domain(part.shape), len(node.inputs[2].shape)
            row = domain.gathered(self.value(node.inputs[2], domain.point[:rank], domain))
            index = domain.zero.plus(row, c_strides(shape)[0]).plus(
                domain.flat(domain.point[rank:], shape[1:])
            )
            statement = self.statement(buffer, index, self.value(part, domain.point, domain), combine)
            self.steps.append(Kernel(domain.extents, [statement], serial=domain.loops(range(rank))), buffer)

    def update(
        self,
        buffer: Buffer,
        shape: Shape,
        part: Atom,
        at: ops.Region,
        combine: str | None,
        *,
        is_first: bool = False,
    ) -> None:
        """With `is_first`, nothing else writes to that region."""
        if 0 not in (own := ops.region_shape(at)):
            domain = _Domain(own)
            index = domain.flat(domain.within(at, domain.point), shape)
            statement = self.statement(buffer, index, self.value(part, domain.point, domain), combine)
            if is_first:
                self.steps.fuse(domain.extents, statement)
            else:
                self.steps.append(Kernel(domain.extents, [statement]), buffer)

    def strided(self, atom: Var) -> Strided:
        if size_of(atom) == 0:
            return Strided(_buffer_for(atom, self.device), 0, atom.shape, c_strides(atom.shape))
        domain = _Domain(atom.shape)
        load = self.value(atom, domain.point, domain)
        strides = dict(zip(domain.axes, load.index.strides))
        # Libraries judge contiguity by every stride, those of axes of size 1 too.
        every = tuple(strides.get(axis, own) for axis, own in enumerate(c_strides(atom.shape)))
        return Strided(load.buffer, load.index.offset, atom.shape, every)

    def library(self, node: Node, *made: Buffer) -> None:
        self.steps.append(self.call(node, *made), *made)

    def call(self, node: Node, *made: Buffer) -> LibraryCall:
        operands = [self.strided(atom) if type(atom) is Var else atom for atom in node.inputs]
        results = [
            Strided(buffer, 0, var.shape, c_strides(var.shape)) for buffer, var in zip(made, node.outputs)
        ]
        return LibraryCall(node, operands, results)

    def stored(self, atom: Atom) -> Buffer:
        if type(atom) is Var:
            return self.buffers[atom]
        self.copy(atom, buffer := _buffer_for(atom, self.device))
        return buffer

    def loop(self, node: Node, *made: Buffer) -> None:
        loop = Loop(**node.params)
        invariants, init, xs = loop.split(node.inputs)
        cursors: list[Cursor] = []

        def pointer(target: Buffer, var: Atom, *, moves: bool) -> Buffer:
            size = size_of(var)
            start, step = (size * (loop.length - 1), -size) if loop.reverse else (0, size)
            own = Buffer(size, var.dtype, temporary=False, on_host=target.on_host)
            cursors.append(Cursor(own, target, start * moves, step * moves))
            return own

        # Each carry goes back and forth between two buffers, starting so that it ends in the result.
        # A loop that stops may end in either, and is copied out.
        carries = []
        for atom, result in zip(init, made):
            spare = Buffer(result.size, result.dtype, on_host=result.on_host)
            result = Buffer(result.size, result.dtype, on_host=result.on_host) if loop.stops else result
            first, second = (spare, result) if not loop.stops and loop.length % 2 else (result, spare)
            self.copy(atom, first)
            current, following = pointer(first, atom, moves=False), pointer(second, atom, moves=False)
            carries.append(Carry(current, following, result, spare))
        if loop.length == 0:
            return
        fixed_vars, _, slice_vars = loop.split(loop.body.inputs)
        inputs = [pointer(self.stored(atom), var, moves=False) for atom, var in zip(invariants, fixed_vars)]
        inputs += [carry.current for carry in carries]
        inputs += [pointer(self.stored(atom), var, moves=True) for atom, var in zip(xs, slice_vars)]
        outputs = [carry.following for carry in carries]
        stacks = zip(made[loop.carried :], loop.body.outputs[loop.carried :])
        outputs += [pointer(buffer, atom, moves=True) for buffer, atom in stacks]
        body = _Lowering(loop.body, inputs, outputs, self.cost, self.device).run(outputs[loop.carried :])
        if not loop.stops:
            return self.steps.append(Repeat(loop.length, body, cursors, carries), *made)
        steps: list[Step] = [Repeat(loop.length, body, [], carries, carries[0].current, node.where)]
        for carry, buffer, var in zip(carries, made, node.outputs):
            if buffer.size:
                domain = _Domain((buffer.size,))
                index = domain.flat(domain.point, (buffer.size,))
                value = self.expressions.load(carry.current, index)
                steps.append(
                    Kernel(domain.extents, [Statement(pointer(buffer, var, moves=False), index, value)])
                )
        self.steps.append(Repeat(1, steps, cursors, []), *made)


def lower(graph: Graph, cost: OpCost, device: Backend | None = None) -> Plan:
    """With a `device`, the values that are not on it stay on the host, where NumPy works them out."""
    inputs, outputs = (
        [_buffer_for(atom, device, temporary=False) for atom in atoms]
        for atoms in (graph.inputs, graph.outputs)
    )
    return Plan(inputs, outputs, _Lowering(graph, inputs, outputs, cost, device).run())
