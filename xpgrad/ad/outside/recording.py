"""Follows a function as the tape does, but leaves the derivatives of its ops to another library.

Values are computed on the caller's backend, so branches, writes, cells and errors are as under any engine,
and the library meets only the ops that have a derivative. Users' own rules come between the stretches.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from xpgrad.ad.engine import cannot_nest
from xpgrad.ad.outside.stretch import Stretch, derivative, factorised
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.callback import CallbackHasNoDerivative, host_call
from xpgrad.core.custom_call import custom_call
from xpgrad.core.frames import Frame, current_frame
from xpgrad.core.graph import Atom, Graph, Node, Var
from xpgrad.core.loop import Loop, scan
from xpgrad.core.primitive import NOTHING, VALUE, Primitive, run_rule
from xpgrad.core.rules import Elementwise
from xpgrad.core.staging import var_like
from xpgrad.core.values import (
    HOST_SCALARS,
    PYTHON_SCALARS,
    Params,
    Trace,
    Tracer,
    Value,
    check_alive,
    dtype_of,
    is_inexact,
)
from xpgrad.errors import user_line

if TYPE_CHECKING:
    from xpgrad.ad.outside.bridge import Bridge

Function: TypeAlias = Callable[[list[Value]], Sequence[Value]]
# On values, with None for zero.
Pullback: TypeAlias = Callable[[Sequence[Any]], Sequence[Any]]

# By definition these have the derivative of their first operand, and another value.
_STAND_INS = {"differentiated_as", "nextafter", "vanishing"}
_FACTORISATIONS = {"eig", "eigh", "eigvals", "eigvalsh", "qr", "svd", "svdvals"}


class _Recorded(Tracer):
    __slots__ = ("__weakref__", "var")

    def __init__(self, trace: _Recording, primal: Value) -> None:
        self.trace = trace
        self.primal = primal
        self.shape = primal.shape
        self.dtype = dtype_of(primal)
        self.var = var_like(primal)


def _is_flat(node: Node) -> bool:
    if node.primitive is derivative:
        return node.params["stretch"].is_flat  # type: ignore[no-any-return]
    return node.primitive is not scan and node.primitive.name not in _STAND_INS


class _Ops:
    """A run of ops, and the values that enter it: those with a derivative, and by id the constants."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.made: dict[Var, weakref.ref[_Recorded]] = {}
        self.entering: dict[Var, Value] = {}
        self.constants: dict[int, tuple[Var, Value]] = {}

    def constant(self, value: Value) -> Atom:
        if type(value) in HOST_SCALARS:
            return value
        if id(value) not in self.constants:
            self.constants[id(value)] = var_like(value), value
        return self.constants[id(value)][0]

    def stretch(self, engine: Bridge, outputs: list[Var], *, reverse: bool) -> tuple[Stretch, list[Value]]:
        """The ops that `outputs` need, and the values of their inputs."""
        nodes = Graph((), self.nodes, outputs).pruned(keep_checks=False).nodes
        used = {atom for node in nodes for atom in node.inputs if type(atom) is Var}
        moving = {var: value for var, value in self.entering.items() if var in used}
        inputs = moving | {var: value for var, value in self.constants.values() if var in used}
        graph = Graph(list(inputs), nodes, outputs)
        return Stretch(engine, graph, len(moving), reverse, all(map(_is_flat, nodes))), list(inputs.values())


class _Recording(Trace):
    """One that `unrolls` runs when the numbers are known, and makes only flat stretches."""

    __slots__ = ("engine", "open", "unrolls")
    label = "a derivative"
    differentiates = True

    def __init__(self, engine: Bridge, unrolls: bool) -> None:
        super().__init__()
        self.engine, self.unrolls = engine, unrolls
        self.open = _Ops()

    def owns(self, value: Value) -> bool:
        return type(value) is _Recorded and value.trace is self

    def primal(self, value: Value) -> Value:
        return value.primal if self.owns(value) else value

    def run(self, function: Function, inputs: list[Value]) -> list[Value]:
        # The library reads every constant later, so even a large one must be copied as it is now.
        shared = (current_frame() or Frame()).shared
        before, shared.fixes_captures = shared.fixes_captures, True
        try:
            return list(map(check_alive, function(inputs)))
        finally:
            self.alive, shared.fixes_captures = False, before

    def custom(self, args: Sequence[Value], params: Params) -> list[Value]:
        raise NotImplementedError

    def stand_in(self, x: _Recorded, out: Value) -> Value:
        raise NotImplementedError

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        return run_rule(self, self._process, primitive, args, params)

    def _process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if isinstance(primitive, Elementwise):
            number = primitive.operand_dtype(args).type
            args = [
                number(arg) if type(arg) in PYTHON_SCALARS else arg if partial else self.primal(arg)
                for arg, partial in zip(args, primitive.partials)
            ]
        elif isinstance(primitive, ops.Update):
            primitive = primitive.original  # A stretch may hold the array as it was.
        primals = list(map(self.primal, args))
        if not primitive.differentiable or not any(map(self.owns, args)):
            return primitive(*primals, **params)
        if primitive is host_call:
            raise CallbackHasNoDerivative
        if primitive is custom_call:
            return self.custom(args, params)
        if primitive is derivative:
            stretch = params["stretch"]
            if stretch.engine.inner is not self.engine.inner or not self.engine.nests:
                raise cannot_nest(stretch.engine)
            if self.unrolls and not stretch.is_flat:
                return stretch.run(args, self.engine.unrolled)
        if primitive is scan and self.unrolls:
            return _unrolled(Loop(**params), args)
        out = primitive(*primals, **params)
        if primitive.name in _STAND_INS and self.unrolls:
            return self.stand_in(args[0], out)
        outs = out if primitive.multiple else [out]
        if primitive.name in _FACTORISATIONS:
            found = self._add(factorised, [*args, *map(ops.stop_gradient, outs)], outs, _of(primitive, args))
        else:
            found = self._add(primitive, args, outs, params)
        return found if primitive.multiple else found[0]

    def _add(self, primitive: Primitive, args: Sequence[Value], outs: Sequence[Value], params: Params) -> Any:
        recent = self.open
        for arg in filter(self.owns, args):
            if arg.var not in recent.made:
                recent.entering[arg.var] = arg.primal
        inputs = tuple(arg.var if self.owns(arg) else recent.constant(arg) for arg in args)
        results = [_Recorded(self, out) for out in outs]
        recent.made.update((result.var, weakref.ref(result)) for result in results)
        recent.nodes.append(Node(primitive, inputs, params, tuple(x.var for x in results), user_line()))
        return [result if is_inexact(result) else result.primal for result in results]


def _of(primitive: Primitive, args: Sequence[Value]) -> Params:
    return {"name": primitive.name, "count": len(args)}


def _unrolled(loop: Loop, operands: Sequence[Value]) -> list[Value]:
    invariants, carry, xs = loop.split(operands)
    if loop.stops:
        steps = 0
        while steps != loop.length and carry[0]:
            carry, steps = loop.body.run([*invariants, *carry]), steps + 1
        return carry
    order, rows = -1 if loop.reverse else 1, []
    for step in range(loop.length)[::order]:
        results = loop.body.run([*invariants, *carry, *(ops.slice_axis(x, 0, step) for x in xs)])
        carry = results[: loop.carried]
        rows.append(results[loop.carried :])
    stacks = []
    for number, var in enumerate(map(var_like, loop.body.outputs[loop.carried :])):
        column = [ops.spread(row[number], var.shape, var.backend) for row in rows[::order]]
        stacks.append(ops.stack(column) if column else ops.zeros((0, *var.shape), var.dtype, var.backend))
    return [*carry, *stacks]


class _Forward(_Recording):
    __slots__ = ("tangents",)

    def __init__(self, engine: Bridge, unrolls: bool) -> None:
        super().__init__(engine, unrolls)
        self.tangents: dict[Var, Value] = {}

    def moving(self, primal: Value, tangent: Any) -> Value:
        if tangent is None:
            return primal
        result = _Recorded(self, primal)
        self.tangents[result.var] = masks.dense(tangent)
        return result

    def tangents_of(self, values: Sequence[Value], *, is_last: bool = False) -> list[Any]:
        """Ends the stretch if it made any of `values`. All of it that is still held may be needed later."""
        variables = [value.var if self.owns(value) else None for value in values]
        if wanted := [var for var in dict.fromkeys(variables) if var in self.open.made]:
            recent, self.open = self.open, _Ops()
            outputs = wanted if is_last else [var for var, held in recent.made.items() if held() is not None]
            outputs = list(filter(is_inexact, outputs))
            stretch, point = recent.stretch(self.engine, outputs, reverse=False)
            directions = [self.tangents[var] for var in stretch.graph.inputs[: stretch.moving]]
            self.tangents.update(zip(outputs, derivative(*point, *directions, stretch=stretch)))
        return [None if var is None else self.tangents[var] for var in variables]

    def custom(self, args: Sequence[Value], params: Params) -> list[Value]:
        found = custom_call.jvp(self, list(map(self.primal, args)), self.tangents_of(args), params)
        return list(map(self.moving, *found))

    def stand_in(self, x: _Recorded, out: Value) -> Value:
        return self.moving(out, masks.expand(self.tangents_of([x])[0], out))


def push(
    engine: Bridge, function: Function, primals: Sequence[Value], tangents: Sequence[Any], *, unrolls: bool
) -> tuple[list[Value], list[Value]]:
    """The results of `function`, and their tangents."""
    trace = _Forward(engine, unrolls)
    outputs = trace.run(function, list(map(trace.moving, primals, tangents)))
    values = list(map(trace.primal, outputs))
    return values, masks.filled(trace.tangents_of(outputs, is_last=True), values)


def _conjugated(t: Any) -> Any:
    return None if t is None else ops.conjugate(masks.dense(t))


class _Reverse(_Recording):
    """Each of `steps` is a run of ops, or (operands, results, pullback) for a stated derivative."""

    __slots__ = ("steps",)

    def __init__(self, engine: Bridge, unrolls: bool) -> None:
        super().__init__(engine, unrolls)
        self.steps: list[Any] = [self.open]

    def _stated(self, args: Sequence[Value], outs: Sequence[Value], pullback: Pullback) -> list[Value]:
        results = [_Recorded(self, out) if is_inexact(out) else out for out in outs]
        self.open = _Ops()
        self.steps += [(self.variables(args), self.variables(results), pullback), self.open]
        return results

    def variables(self, values: Sequence[Value]) -> list[Any]:
        return [value.var if self.owns(value) else None for value in values]

    def custom(self, args: Sequence[Value], params: Params) -> list[Value]:
        needs = [VALUE if self.owns(arg) else NOTHING for arg in args]
        outs, transpose = custom_call.vjp(self, list(map(self.primal, args)), needs, params)
        return self._stated(
            args, outs, lambda g: list(map(_conjugated, transpose(list(map(_conjugated, g)))))
        )

    def stand_in(self, x: _Recorded, out: Value) -> Value:
        shape = tuple(x.shape)
        return self._stated([x], [out], lambda g: [ops.sum_to(g[0], shape)])[0]

    def backward(self, seeds: Sequence[tuple[Any, Any]]) -> dict[Var, Value]:
        totals: dict[Var, Value] = {}

        def add(terms: Any) -> None:
            for var, term in terms:
                if var is not None and term is not None:
                    term = ops.spread(term, var.shape, var.backend)
                    totals[var] = masks.plus(totals.get(var), term)

        add(seeds)
        for step in reversed(self.steps):
            if type(step) is not _Ops:
                operands, results, pullback = step
                if any(var in totals for var in results):
                    add(zip(operands, pullback([totals.pop(var, None) for var in results])))
            elif outputs := [var for var in step.made if var in totals]:
                stretch, point = step.stretch(self.engine, outputs, reverse=True)
                add(zip(stretch.graph.inputs, derivative(*point, *map(totals.pop, outputs), stretch=stretch)))
        return totals


def record(
    engine: Bridge, function: Function, primals: Sequence[Value], *, unrolls: bool
) -> tuple[list[Value], Callable[[Sequence[Value]], list[Value]]]:
    """The results of `function`, and the adjoint of its derivative."""
    trace = _Reverse(engine, unrolls)
    inputs: list[Value] = [_Recorded(trace, x) for x in primals]
    outputs = trace.run(function, list(inputs))
    ends = trace.variables(outputs)

    def pullback(cotangents: Sequence[Value]) -> list[Value]:
        totals = trace.backward(list(zip(ends, cotangents)))
        return masks.filled([totals.get(x.var) for x in inputs], primals)

    return list(map(trace.primal, outputs)), pullback
