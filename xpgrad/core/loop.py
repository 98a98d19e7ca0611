"""The `scan` primitive, and the one way in which its derivatives and batching rule build new loops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Graph, Var
from xpgrad.core.primitive import HigherOrder
from xpgrad.core.scratch import is_staging
from xpgrad.core.staging import StagingFrame, lifted, var_like
from xpgrad.core.values import ON_HOST, Params, Spec, Tracer, Value, spec_of


class Loop(NamedTuple):
    """The parameters of a scan. `body` maps (*invariants, *carry, *slices) to (*carry, *outputs).

    A loop that `stops` has no slices or outputs. The first part of its carry is a flag, and a step is taken
    only while that is true: any number of them if `length` is None, else at most one.
    """

    body: Graph
    invariants: int
    carried: int
    length: Any
    reverse: bool = False
    stops: bool = False

    def split(self, operands: Sequence[Any]) -> tuple[list[Any], list[Any], list[Any]]:
        end = self.invariants + self.carried
        return list(operands[: self.invariants]), list(operands[self.invariants : end]), list(operands[end:])

    def inside(self, invariants: Sequence[Value]) -> list[Value]:
        """The invariants for a new body made from this one. Work on them is hoisted only if it must run."""
        return lifted(invariants) if self.stops else list(invariants)

    def run(self, operands: Sequence[Value]) -> list[Value]:
        return scan(*operands, **self._asdict())  # type: ignore[no-any-return]


def _run(*operands: Value, **params: Any) -> list[Value]:
    loop = Loop(**params)
    invariants, carry, xs = loop.split(operands)
    if loop.stops:
        for _ in itertools.count() if loop.length is None else range(loop.length):
            if not carry[0]:
                break
            carry = loop.body.run([*invariants, *carry], plain=True)
        return carry
    if ON_HOST.issuperset(map(type, operands)):
        from xpgrad.core.long_loops import run_compiled

        if (results := run_compiled(scan, loop, operands)) is not None:
            return results
    stacks = []
    for var in map(var_like, loop.body.outputs[loop.carried :]):
        backend = var.backend or NUMPY
        dtype, shape = backend.native_dtype(var.dtype), (loop.length, *var.shape)
        stacks.append(backend.run(backend.xp.empty, shape, dtype=dtype, device=backend.device))
    for step in range(loop.length)[:: -1 if loop.reverse else 1]:
        slices = [ops.index.evaluate([x], {"at": ops.along(x.shape, 0, step)}) for x in xs]
        outputs = loop.body.run([*invariants, *carry, *slices], plain=True)
        carry = outputs[: loop.carried]
        for stack, output in zip(stacks, outputs[loop.carried :]):
            stack[step, ...] = output
    return [*carry, *stacks]


def _shapes(*operands: Value, **params: Any) -> list[Spec]:
    loop = Loop(**params)
    specs = [spec_of(atom) for atom in loop.body.outputs]
    return specs[: loop.carried] + [
        Spec((loop.length, *shape), dtype) for shape, dtype in specs[loop.carried :]
    ]


def slice_var(stacked: Value) -> Var:
    whole = var_like(stacked)
    return Var(whole.shape[1:], whole.dtype, whole.backend)


def stage_loop(
    step: Callable[[list[Value], list[Value]], tuple[list[Value], list[Value]]],
    carry: Sequence[Value | Var],
    slices: Sequence[Var],
    *,
    length: int | None,
    reverse: bool = False,
    stops: bool = False,
) -> tuple[Loop, list[Value]]:
    """Record `step(carry, slices) -> (carry, outputs)`. What it closes over comes back as the invariants."""
    with StagingFrame() as frame:
        carried, sliced = ([frame.trace.input(like) for like in group] for group in (carry, slices))
        new_carry, outputs = step(list(carried), list(sliced))
        new_carry = [ops.spread(new, old.shape, old.backend) for new, old in zip(new_carry, carried)]
        body, invariants = frame.trace.graph([*carried, *sliced], [*new_carry, *outputs])
    return Loop(body, len(invariants), len(carried), length, reverse, stops), invariants


def run_while(step: Callable[[list[Value]], list[Value]], carry: Sequence[Value]) -> list[Value]:
    """Repeat `carry = step(carry)` while `carry[0]` is true."""
    loop, captured = stage_loop(lambda own, _: (step(own), []), carry, [], length=None, stops=True)
    return loop.run([*captured, *carry])


def is_decided(flag: Value) -> bool:
    """Whether Python can choose by `flag`, and no graph is being recorded that the choice belongs in."""
    return not isinstance(flag, Tracer) and not is_staging()


def run_if(flag: Value, step: Callable[[list[Value]], list[Value]], carry: Sequence[Value]) -> list[Value]:
    """`step(carry) if flag else carry`."""
    init = [flag, *carry]
    loop, captured = stage_loop(lambda own, _: ([own[0], *step(own[1:])], []), init, [], length=1, stops=True)
    return loop.run([*captured, *init])[1:]


def blank(like: Var) -> Value:
    """Zeros that take no memory."""
    zero = like.dtype.type(0)
    if like.backend is None:
        return zero
    return ops.broadcast_to(ops.fill(zero, shape=(), backend=like.backend), shape=like.shape)


def run_in_blocks(loop: Loop, operands: Sequence[Value]) -> list[Value]:
    """`loop.run`, as a scan over shorter scans. Its reverse keeps the carries of one of each."""
    size = math.isqrt(loop.length)
    if size < 2:
        return loop.run(operands)
    invariants, carry, xs = loop.split(operands)
    count, spare = divmod(loop.length, size)
    # In reverse, too, the blocks run first and the spare steps last.
    main = range(spare, loop.length) if loop.reverse else range(count * size)
    rest = range(spare) if loop.reverse else range(count * size, loop.length)
    blocks = [ops.reshaped(ops.slice_axis(x, 0, main), (count, size, *x.shape[1:])) for x in xs]

    def block(carry: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        results = loop._replace(length=size).run([*lifted(invariants), *carry, *slices])
        return results[: loop.carried], results[loop.carried :]

    carry_vars = loop.split(loop.body.inputs)[1]
    outer, captured = stage_loop(
        block, carry_vars, list(map(slice_var, blocks)), length=count, reverse=loop.reverse
    )
    results = outer.run([*captured, *carry, *blocks])
    carry, ys = (
        results[: loop.carried],
        [ops.reshaped(y, (len(main), *y.shape[2:])) for y in results[loop.carried :]],
    )
    if not spare:
        return [*carry, *ys]
    results = loop._replace(length=spare).run(
        [*invariants, *carry, *(ops.slice_axis(x, 0, rest) for x in xs)]
    )
    pairs = zip(results[loop.carried :], ys) if loop.reverse else zip(ys, results[loop.carried :])
    return [*results[: loop.carried], *(ops.concat(*pair, axis=0) for pair in pairs)]


class _Scan(HigherOrder):
    def locate(self, backends: Sequence[Backend | None], params: Params) -> Any:
        loop = Loop(**params)
        variables = [*loop.split(loop.body.inputs)[1], *loop.body.outputs[loop.carried :]]
        return [var_like(atom).backend for atom in variables]


# `batched_loop` gives it its batching rule, as `ad` does its derivatives.
scan = _Scan("scan", impl=_run, shape=_shapes, batch=NotImplemented, multiple=True)
