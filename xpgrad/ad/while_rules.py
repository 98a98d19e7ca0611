"""Reverse mode through a loop that decides for itself when to stop.

The steps are counted first. Where the count is known it is a scan of that length. In a graph it is not, so
the way back keeps a fixed number of states and works the others out again, by halving.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.ad.tangent_loop import scan_tangents, tangents_if
from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Graph, Var
from xpgrad.core.loop import Loop, run_while
from xpgrad.core.primitive import Primitive
from xpgrad.core.staging import Staged, StagingFrame, lifted, var_like
from xpgrad.core.values import Tracer, Value, dtype_of, placement, spec_of

# Enough for 2^31 steps. Up to this many are worked out again only once.
_KEPT_STATES = 32


def _batch_most(args: Sequence[Value], batched: Sequence[bool], size: int) -> Any:
    (counts,) = args
    some = ops.concat(counts, ops.zeros((1,), dtype_of(counts), placement(counts)), axis=0)
    return most(ops.reshaped(ops.reduce_max(some, axes=(0,)), ())), [False]


# The largest of a count over the examples of every `vmap` around it.
most: Primitive = Primitive(
    "most",
    impl=lambda backend, count: [count],
    shape=lambda count: [spec_of(count)],
    batch=_batch_most,
    multiple=True,
)


def backend_of(loop: Loop) -> Backend:
    return next((var.backend for var in loop.body.inputs if var.backend is not None), NUMPY)


def counted(loop: Loop, args: Sequence[Value]) -> tuple[list[Value], Loop, Value]:
    """The loop's results; and a body and a count that give the same, alike for all examples of a `vmap`."""
    invariants, init, _ = loop.split(args)

    def step(carry: list[Value]) -> list[Value]:
        return [*loop.body.run([*lifted(invariants), *carry[:-1]]), ops.add(carry[-1], 1)]

    backend = backend_of(loop)
    *outputs, count = run_while(step, [*init, ops.zeros((), backend.default_dtype("i"), backend)])
    body = loop.body
    if isinstance(count, Tracer) and not (type(count) is Staged and count.trace.outermost):
        # An example that has finished must stand still while the others go on.
        with StagingFrame() as frame:
            inputs = list(map(frame.trace.input, body.inputs))
            body, _ = frame.trace.graph(inputs, loop._replace(length=1).run(inputs))
        (count,) = most(count)
    return outputs, loop._replace(body=body, stops=False), count


def _advanced(body: Graph, invariants: Sequence[Value], state: list[Value], steps: Value) -> list[Value]:
    def step(carry: list[Value]) -> list[Value]:
        left = ops.subtract(carry[1], 1)
        return [ops.less(0, left), left, *body.run([*lifted(invariants), *carry[2:]])]

    return run_while(step, [ops.less(0, steps), steps, *state])[2:]


def walk_back(
    loop: Loop,
    args: Sequence[Value],
    count: Value,
    pull: Callable[[list[Value], list[Any]], list[Any]],
    tangents: list[Any],
    like: Sequence[Var],
) -> list[Any]:
    """Apply `tangents = pull(state, tangents)` to the state before each of `count` steps, last first."""
    invariants, init, _ = loop.split(args)
    backend = backend_of(loop)
    zero = ops.zeros((), dtype_of(count), backend)
    # A stack of states, each with its position among the steps. `target` is the step to undo next.
    stacks = [ops.spread(x, (_KEPT_STATES, *x.shape), placement(x) or backend) for x in (zero, *init)]
    control = [ops.less(0, count), zero, ops.subtract(count, 1), *stacks]

    def step(carry: list[Any], _: list[Any]) -> tuple[list[Any], list[Any]]:
        _, top, target, *stacks = carry[: len(control)]
        position, *state = (ops.take(stack, top) for stack in stacks)
        left = ops.subtract(target, position)
        fits = ops.less(ops.add(left, top), _KEPT_STATES)
        stride = ops.where(fits, ops.minimum(left, 1), ops.subtract(left, ops.floor_divide(left, 2)))
        state, position = _advanced(loop.body, invariants, state, stride), ops.add(position, stride)
        top = ops.wrap_index(ops.add(top, ops.minimum(stride, 1)), dtype_of(top).type(_KEPT_STATES))
        stacks = [ops.scatter_replace(stack, new, top) for stack, new in zip(stacks, (position, *state))]
        arrived = ops.equal(position, target)
        pulled = tangents_if(arrived, lambda own: pull(state, own), carry[len(control) :], like)
        top, target = (ops.subtract(x, ops.convert(arrived, dtype_of(x))) for x in (top, target))
        return [ops.less_equal(0, target), top, target, *stacks, *pulled], []

    variables = [*map(var_like, control), *like]
    found, _ = scan_tangents(step, [*control, *tangents], variables, [], [], length=None, stops=True)
    return found[len(control) :]
