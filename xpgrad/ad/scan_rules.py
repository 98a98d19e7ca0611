"""The derivatives of a scan, each another scan.

The reverse one stacks the carry and a few products, and works the rest of each step out again on the way
back. Masks travel through both, so what a loop discards still contributes exactly 0.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from xpgrad.ad import forward, tape, while_rules
from xpgrad.ad.saved_products import run_recalling, worth_saving
from xpgrad.ad.tangent_loop import scan_tangents, tangents_if
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Graph, Var
from xpgrad.core.loop import Loop, is_decided, scan
from xpgrad.core.primitive import NOTHING, VALUE, VALUE_AND_MASK, Pullback
from xpgrad.core.scratch import is_staging
from xpgrad.core.staging import lifted, var_like
from xpgrad.core.values import Trace, Tracer, Value, is_inexact


def _cut(items: Sequence[Any], position: int) -> tuple[list[Any], list[Any]]:
    return list(items[:position]), list(items[position:])


def _halves(items: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    return _cut(items, len(items) // 2)


def _jvp(
    caller: Trace, args: Sequence[Value], tangents: Sequence[Any], **params: Any
) -> tuple[list[Value], list[Any]]:
    """The same loop, with the tangents after the values in its carry, slices and outputs."""
    loop = Loop(**params)
    invariants, init, xs = loop.split(args)
    d_invariants, d_init, d_xs = loop.split(tangents)
    if loop.stops and loop.length == 1 and is_decided(init[0]):
        return forward.push(loop.body.run, args, tangents) if init[0] else (init, d_init)
    _, carry_vars, slice_vars = loop.split(loop.body.inputs)

    def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
        (carry, d_carry), (slices, d_slices) = _halves(carry), _halves(slices)
        results = forward.push(
            loop.body.run, [*loop.inside(invariants), *carry, *slices], [*d_invariants, *d_carry, *d_slices]
        )
        (carry, ys), (d_carry, d_ys) = (_cut(group, loop.carried) for group in results)
        return carry + d_carry, ys + d_ys

    results = scan_tangents(
        step,
        init + d_init,
        carry_vars * 2,
        xs + d_xs,
        slice_vars * 2,
        length=loop.length,
        reverse=loop.reverse,
        stops=loop.stops,
    )
    (last, d_last), (ys, d_ys) = map(_halves, results)
    return last + ys, d_last + d_ys


def _dependents(body: Graph, needs: Sequence[int]) -> list[bool]:
    """Which outputs may depend on the inputs that need a derivative."""
    reached = {var for var, need in zip(body.inputs, needs) if need}

    def is_reached(atom: Any) -> bool:
        return type(atom) is Var and atom in reached

    for node in body.nodes:
        if node.primitive.differentiable and any(map(is_reached, node.inputs)):
            reached.update(filter(is_inexact, node.outputs))
    return list(map(is_reached, body.outputs))


def _body_needs(loop: Loop, needs: Sequence[int]) -> list[int]:
    """`needs` for one step: a part of the carry may come to need a derivative after some steps."""
    for_invariants, for_carry, for_xs = loop.split(needs)
    while True:
        reached = _dependents(loop.body, [*for_invariants, *for_carry, *for_xs])
        grown = [VALUE_AND_MASK if old or new else NOTHING for old, new in zip(for_carry, reached)]
        if grown == for_carry:
            return [*for_invariants, *for_carry, *for_xs]
        for_carry = grown


def _vjp(
    caller: Trace, args: Sequence[Value], needs: Sequence[int], **params: Any
) -> tuple[list[Value], Pullback]:
    """The loop run backwards. It carries the invariants' running totals and the carry's cotangent."""
    loop = Loop(**params)
    invariants, init, xs = loop.split(args)
    invariant_vars, carry_vars, slice_vars = loop.split(loop.body.inputs)
    body_needs, like = _body_needs(loop, needs), [*invariant_vars, *carry_vars]
    for_invariants, for_carry, _ = loop.split(body_needs)
    history: list[Value] = []
    saved: list[Var] = []
    if loop.length is None:
        outputs, loop, count = while_rules.counted(loop, args)
        if not isinstance(count, Tracer):
            loop = loop._replace(length=int(count))
    if loop.stops:
        outputs = loop.run(args)
    elif loop.length is not None:
        saved = worth_saving(loop)
        saving = loop.body.with_outputs([*loop.body.outputs, *saved, *loop.split(loop.body.inputs)[1]])
        outputs, history = _cut(loop._replace(body=saving).run(args), len(loop.body.outputs))
    body, may_not_run = loop.body, params["stops"]

    def step(carry: list[Any], slices: list[Any]) -> tuple[list[Any], list[Any]]:
        totals, d_carry = _cut(carry, loop.invariants)
        recalled, slices = _cut(slices, len(saved))
        inputs, d_ys = _cut(slices, loop.carried + len(xs))
        run = functools.partial(run_recalling, body, dict(zip(saved, recalled))) if saved else body.run
        inputs = [*invariants, *inputs]
        _, pull = tape.record(run, lifted(inputs) if may_not_run and is_staging() else inputs, body_needs)
        terms, d_carry, d_slices = loop.split(pull([*d_carry, *d_ys], consume=True))
        return [*map(masks.plus, totals, terms), *d_carry], d_slices

    def pullback(cotangents: Sequence[Any]) -> list[Any]:
        d_last, d_ys = _cut(cotangents, loop.carried)
        # A total that needs no mask starts as plain zeros, and so never gets one.
        totals = [ops.zeros_like(x) if need == VALUE else None for x, need in zip(invariants, for_invariants)]
        start = [*totals, *(t if need else None for t, need in zip(d_last, for_carry))]
        if loop.stops:
            return tangents_if(init[0], lambda carry: step(carry, init)[0], start, like)
        if loop.length is None:
            return while_rules.walk_back(
                loop, args, count, lambda state, carry: step(carry, state)[0], start, like
            )
        carried, d_xs = scan_tangents(
            step,
            start,
            like,
            [*history, *xs, *d_ys],
            [*saved, *carry_vars, *slice_vars, *map(var_like, body.outputs[loop.carried :])],
            length=loop.length,
            reverse=not loop.reverse,
        )
        return [*carried, *d_xs]

    return outputs, pullback


scan.jvp_rule = _jvp
scan.vjp_rule = _vjp
