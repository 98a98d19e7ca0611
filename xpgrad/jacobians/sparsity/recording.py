"""The program that takes directions to derivatives, recorded as the function runs.

It is the derivative that is recorded, so custom rules and `stop_gradient` need no thought, and most
primitives appear only as the linear ops that their rules are made of.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from enum import Enum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpgrad.ad import forward, tape
from xpgrad.ad.engine import FlatFunction
from xpgrad.ad.engines import on_values
from xpgrad.ad.while_rules import counted, most
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.boundary import Arguments
from xpgrad.core.custom_call import custom_call
from xpgrad.core.graph import Atom, Graph, Node, Var
from xpgrad.core.handle import Handle
from xpgrad.core.loop import Loop, scan
from xpgrad.core.operands import COPY_LIMIT_BYTES
from xpgrad.core.primitive import VALUE, Primitive, run_rule
from xpgrad.core.staging import var_like
from xpgrad.core.values import (
    HOST_SCALARS,
    PYTHON_SCALARS,
    Params,
    Trace,
    Tracer,
    Value,
    check_alive,
    concrete,
    dtype_of,
    is_inexact,
    placement,
)
from xpgrad.errors import ConversionError

# Gives the flat function whose array arguments are boxed by a kind of `Arguments`.
Boxable: TypeAlias = Callable[[Callable[..., Arguments]], FlatFunction]
# The ops whose rules look at the zeros of a constant.
_PRODUCTS = ("matmul", "multiply", "conv", "conv_transpose")

# A `while_loop` that carries more floats than this is not left to link each of them to every other.
_MOST_FILLED = 1000


class Kind(Enum):
    PUSHFORWARD = auto()
    PULLBACK = auto()
    # The function itself, for an engine that looks at nothing but values.
    VALUES = auto()


class Program(NamedTuple):
    """`graph` takes `constants` and then the directions. A variable that nothing defines may hold anything.

    Its first `results` outputs are the derivatives. The rest left the program as plain arrays.
    """

    graph: Graph
    constants: list[Value]
    results: int


class _Seen(Tracer):
    """A value that varies with the arguments. It `moves` if it may depend on a direction."""

    __slots__ = ("moves", "var")

    def __init__(self, trace: _Recorder, primal: Value, *, moves: bool) -> None:
        self.trace = trace
        self.primal = primal
        self.shape = primal.shape
        self.dtype = dtype_of(primal)
        self.var = Var(tuple(primal.shape), self.dtype, None)
        self.moves = moves


class _Recorder(Trace):
    """Passes every op and conversion through."""

    __slots__ = ("constants", "escaped", "follows_tests", "has_large_loop", "large", "nodes", "trusts_zeros")
    label = "sparsity detection"

    def __init__(self, *, follows_tests: bool) -> None:
        super().__init__()
        # A test of the arguments chooses the path. One of a direction, as in a solver, may hide a link.
        self.follows_tests = follows_tests
        self.nodes: list[Node] = []
        self.constants: dict[Var, Value] = {}
        self.escaped: list[Var] = []
        self.large: dict[int, Value] = {}
        # Once plain code has seen a value, a constant may have been made from it, and be 0 only here.
        self.trusts_zeros = True
        self.has_large_loop = False

    def owns(self, value: Value) -> bool:
        return type(value) is _Seen and value.trace is self

    def mark(self, value: Value, *, moves: bool = False) -> Value:
        is_outer = not isinstance(value, Tracer) or value.trace.id < self.id
        return _Seen(self, value, moves=moves) if is_outer else value

    def _constant(self, value: Value) -> Var:
        size = math.prod(value.shape) * dtype_of(value).itemsize
        if size > COPY_LIMIT_BYTES and not isinstance(value, Tracer):
            # It may be borrowed, and the function may go on to change it.
            backend, earlier = placement(value) or NUMPY, self.large.get(id(value))
            if earlier is None or not _is_same(earlier, value):
                self.large[id(value)] = backend.copy(value)
            value = self.large[id(value)]
        self.constants[var := var_like(value)] = value
        return var

    def atom(self, value: Value, *, zeros_matter: bool = False) -> Atom:
        if self.owns(value):
            return value.var
        value = np.asarray(value)[()] if type(value) in PYTHON_SCALARS else value
        if type(value) in HOST_SCALARS:
            return value
        return (
            self._constant(value)
            if (zeros_matter and self.trusts_zeros) or not is_inexact(value)
            else var_like(value)
        )

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if primitive is custom_call:
            # Every derivative that is taken of it has already applied its rules.
            return params["rules"].primal(args)
        if primitive is most and self.has_large_loop:
            # With a plain count the way back is a scan, which is followed step by step.
            with suppress(ConversionError):
                return [concrete(args[0], int)]
        self.has_large_loop |= (is_large_loop := _is_large_while_loop(primitive, params))
        plain = [arg.primal if self.owns(arg) else arg for arg in args]
        moves = any(self.owns(arg) and arg.moves for arg in args)
        out = run_rule(self, primitive, *plain, **params)
        results = [
            _Seen(self, value, moves=moves and (self.follows_tests or is_inexact(value)))
            for value in (out if primitive.multiple else [out])
        ]
        if moves or not all(map(is_inexact, results)):
            zeros_matter = moves and (primitive.name in _PRODUCTS or "body" in params)
            inputs = [self.atom(arg, zeros_matter=zeros_matter) for arg in args]
            if moves and primitive.name in ("take", "scatter_add") and self.owns(args[-1]):
                # Indices that were computed from values, as they are at this point.
                inputs.append(self.atom(plain[-1]))
            if moves and is_large_loop:
                inputs.append(self.atom(run_rule(self, counted, Loop(**params), plain)[2]))
            self.nodes.append(Node(primitive, tuple(inputs), params, tuple(r.var for r in results), ""))
        return results if primitive.multiple else results[0]

    def concretise(self, tracer: Any, kind: type) -> Value:
        self.trusts_zeros &= kind in (bool, int)
        if tracer.moves and (self.follows_tests or kind not in (bool, int)):
            self.escaped.append(tracer.var)
        return tracer.primal


def _is_large_while_loop(primitive: Primitive, params: Params) -> bool:
    if primitive is not scan or params["length"] is not None:
        return False
    return sum(math.prod(x.shape) for x in params["body"].outputs if is_inexact(x)) > _MOST_FILLED


def _is_same(a: Value, b: Value) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype and bool((placement(a) or NUMPY).xp.all(a == b))


def record(boxable: Boxable, primals: Sequence[Value], kind: Kind) -> Program:
    trace = _Recorder(follows_tests=kind is not Kind.VALUES)

    class VaryingArguments(Arguments):
        """The floats among the other arguments are inputs too, so their values are no part of the pattern."""

        def box(self, source: Any, value: Value, *, alone: bool = False) -> Handle:
            return super().box(source, trace.mark(value) if is_inexact(value) else value, alone=alone)

    def directions_for(values: Sequence[Value]) -> list[Value]:
        ones = [ops.spread(dtype_of(x).type(1), tuple(x.shape), placement(x)) for x in values]
        return [trace.mark(one, moves=True) for one in ones]

    f = on_values(boxable(VaryingArguments))
    point = [trace.mark(x, moves=kind is Kind.VALUES) for x in primals]
    try:
        with np.errstate(all="ignore"):
            if kind is Kind.VALUES:
                directions, results = point, f(point)
            elif kind is Kind.PUSHFORWARD:
                directions = directions_for(primals)
                outputs, tangents = forward.push(f, point, directions)
                results = masks.filled(tangents, outputs)
            else:
                outputs, pull = tape.record(f, point, [VALUE] * len(point))
                directions = directions_for(outputs)
                results = masks.filled(pull(directions, consume=True), primals)
        atoms = [trace.atom(check_alive(result)) for result in results]
    finally:
        trace.alive = False
    graph = Graph([*trace.constants, *(x.var for x in directions)], trace.nodes, [*atoms, *trace.escaped])
    return Program(graph.pruned(keep_checks=False), list(trace.constants.values()), len(atoms))
