"""The derivatives of a scan, each another scan.

The reverse one stacks only the carry, and works each step out again on the way back. Masks travel
through both as extra carries and outputs, so what a loop discards still contributes exactly 0.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import Any

from xpgrad.ad import forward, tape
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Graph, Var
from xpgrad.core.loop import Loop, scan, slice_var, stage_loop
from xpgrad.core.masks import Masked
from xpgrad.core.primitive import NOTHING, VALUE_AND_MASK
from xpgrad.core.staging import var_like
from xpgrad.core.values import BOOL, Trace, Value, is_inexact


class _Form(Enum):
    """How a tangent crosses the edge of a loop body: as no array, as one, or as one and its mask."""

    ZERO = 0
    DENSE = 1
    MASKED = 2

    @classmethod
    def of(cls, t: Any) -> _Form:
        return cls.ZERO if t is None else cls.MASKED if type(t) is Masked else cls.DENSE

    def widened(self, other: _Form) -> _Form:
        return self if self is other else _Form.MASKED


def _pack(tangents: Sequence[Any], forms: Sequence[_Form], like: Sequence[Value | Var]) -> list[Value]:
    values = []
    for t, form, var in zip(tangents, forms, map(var_like, like)):
        if form is not _Form.ZERO:
            values.append(ops.zeros(var.shape, var.dtype, var.backend) if t is None else masks.dense(t))
        if form is _Form.MASKED:
            values.append(masks.live_mask(t, values[-1], var.backend))
    return values


def _unpack(values: Iterator[Value], forms: Sequence[_Form]) -> list[Any]:
    return [
        None
        if form is _Form.ZERO
        else next(values)
        if form is _Form.DENSE
        else Masked(next(values), next(values), True)
        for form in forms
    ]


def _forms(tangents: Sequence[Any]) -> list[_Form]:
    return list(map(_Form.of, tangents))


# (carry, slices, carried tangents, sliced tangents) -> (carry, outputs, carried tangents, output tangents)
_Step = Callable[
    [list[Value], list[Value], list[Any], list[Any]], tuple[list[Value], list[Value], list[Any], list[Any]]
]


def _scan_with_tangents(
    step: _Step,
    carry: Sequence[Value],
    carry_vars: Sequence[Var],
    xs: Sequence[Value],
    slice_vars: Sequence[Var],
    carried: Sequence[Any],
    carried_like: Sequence[Var],
    stacked: Sequence[Any],
    *,
    length: int,
    reverse: bool,
) -> tuple[list[Value], list[Value], list[Any], list[Any]]:
    """A scan over values and tangents, traced until the forms of the carried tangents stop widening."""
    forms, stacked_forms = _forms(carried), _forms(stacked)
    stacked_like = [t.value if type(t) is Masked else t for t in stacked if t is not None]
    packed_xs = _pack(
        [t for t in stacked if t is not None], [f for f in stacked_forms if f is not _Form.ZERO], stacked_like
    )
    found: list[_Form] = []
    output_forms: list[_Form] = []
    output_count = 0

    def packed_step(state: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        nonlocal found, output_forms, output_count
        tangents = _unpack(iter(state[len(carry) :]), forms), _unpack(iter(slices[len(xs) :]), stacked_forms)
        new, outputs, new_tangents, output_tangents = step(state[: len(carry)], slices[: len(xs)], *tangents)
        found = [form.widened(_Form.of(t)) for form, t in zip(forms, new_tangents)]
        if found != forms:
            return state, []
        output_forms, output_count = _forms(output_tangents), len(outputs)
        like = [_NO_ARRAY if t is None else t.value if type(t) is Masked else t for t in output_tangents]
        return [*new, *_pack(new_tangents, forms, carried_like)], [
            *outputs,
            *_pack(output_tangents, output_forms, like),
        ]

    while True:
        variables = (
            [*carry_vars, *_packed_vars(forms, carried_like)],
            [*slice_vars, *map(slice_var, packed_xs)],
        )
        loop, captured = stage_loop(packed_step, *variables, length=length, reverse=reverse)
        if found == forms:
            break
        forms = found
    results = iter(loop.run([*captured, *carry, *_pack(carried, forms, carried_like), *xs, *packed_xs]))
    last, last_tangents = [next(results) for _ in carry], _unpack(results, forms)
    return last, [next(results) for _ in range(output_count)], last_tangents, _unpack(results, output_forms)


_NO_ARRAY = BOOL.type(False)


def _packed_vars(forms: Sequence[_Form], like: Sequence[Var]) -> list[Var]:
    return [
        Var(var.shape, dtype, var.backend)
        for form, var in zip(forms, like)
        for dtype in (var.dtype, BOOL)[: form.value]
    ]


def _jvp(
    caller: Trace, args: Sequence[Value], tangents: Sequence[Any], **params: Any
) -> tuple[list[Value], list[Any]]:
    loop = Loop(**params)
    invariants, init, xs = loop.split(args)
    fixed, carried, stacked = loop.split(tangents)
    _, carry_vars, slice_vars = loop.split(loop.body.inputs)

    def step(carry: list[Value], slices: list[Value], of_carry: list[Any], of_slices: list[Any]) -> Any:
        outs, found = forward.push(
            loop.body.run, [*invariants, *carry, *slices], [*fixed, *of_carry, *of_slices]
        )
        return outs[: loop.carried], outs[loop.carried :], found[: loop.carried], found[loop.carried :]

    last, ys, of_last, of_ys = _scan_with_tangents(
        step,
        init,
        carry_vars,
        xs,
        slice_vars,
        carried,
        carry_vars,
        stacked,
        length=loop.length,
        reverse=loop.reverse,
    )
    return [*last, *ys], [*of_last, *of_ys]


def _dependents(body: Graph, varying: Sequence[bool]) -> list[bool]:
    """Which outputs may carry a derivative, given which inputs do."""
    reached = {var for var, flag in zip(body.inputs, varying) if flag}
    for node in body.nodes:
        if node.primitive.differentiable and any(
            type(atom) is Var and atom in reached for atom in node.inputs
        ):
            reached.update(filter(is_inexact, node.outputs))
    return [type(atom) is Var and atom in reached for atom in body.outputs]


def _vjp(
    caller: Trace, args: Sequence[Value], needs: Sequence[int], **params: Any
) -> tuple[list[Value], Any]:
    loop = Loop(**params)
    invariants, _, xs = loop.split(args)
    fixed_needs, init_needs, xs_needs = loop.split(needs)
    fixed_vars, carry_vars, slice_vars = loop.split(loop.body.inputs)
    varying = [bool(need) for need in init_needs]
    while True:
        reached = _dependents(loop.body, [*fixed_needs, *varying, *xs_needs])
        if (grown := [old or new for old, new in zip(varying, reached)]) == varying:
            break
        varying = grown
    body_needs = [*fixed_needs, *(VALUE_AND_MASK if flag else NOTHING for flag in varying), *xs_needs]

    saving = Graph(loop.body.inputs, loop.body.nodes, [*loop.body.outputs, *carry_vars])
    results = loop._replace(body=saving).run(args)
    outputs, history = results[: len(loop.body.outputs)], results[len(loop.body.outputs) :]

    def step(_: list[Value], slices: list[Value], totals: list[Any], of_ys: list[Any]) -> Any:
        _, pullback = tape.record(loop.body.run, [*invariants, *slices], body_needs)
        of_fixed, of_carry, of_slices = loop.split(
            pullback([*totals[loop.invariants :], *of_ys], consume=True)
        )
        of_fixed = [t if need == VALUE_AND_MASK else masks.dense(t) for t, need in zip(of_fixed, fixed_needs)]
        return [], [], [*map(masks.plus, totals[: loop.invariants], of_fixed), *of_carry], of_slices

    def pullback(cotangents: Sequence[Any]) -> list[Any]:
        # A total that needs no mask starts as plain zeros, so that it does not carry one.
        totals = [
            ops.zeros_like(x) if need and need != VALUE_AND_MASK else None
            for x, need in zip(invariants, fixed_needs)
        ]
        of_last = [t if flag else None for t, flag in zip(cotangents, varying)]
        _, _, carried, of_xs = _scan_with_tangents(
            step,
            [],
            [],
            [*history, *xs],
            [*carry_vars, *slice_vars],
            [*totals, *of_last],
            [*fixed_vars, *carry_vars],
            cotangents[loop.carried :],
            length=loop.length,
            reverse=not loop.reverse,
        )
        return [*carried, *of_xs]

    return outputs, pullback


scan.jvp_rule = _jvp
scan.vjp_rule = _vjp
