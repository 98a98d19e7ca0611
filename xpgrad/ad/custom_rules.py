"""Both derivatives of a `custom_vjp` call, from its one rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.ad import tape
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.custom_call import Rules, captured_error, custom_call
from xpgrad.core.graph import Graph
from xpgrad.core.primitive import VALUE
from xpgrad.core.values import Trace, Value, is_inexact, newest_trace, placement, spec_of
from xpgrad.errors import ConversionError, UnsupportedError


def _vjp(
    caller: Trace, args: Sequence[Value], needs: Sequence[Any], *, rules: Rules, body: Graph | None
) -> tuple[list[Value], Callable[[Sequence[Any]], list[Value]]]:
    skipped = len(args) - rules.arity
    if any(needs[:skipped]):
        raise captured_error(rules.name)
    outputs, residuals, backward = rules.forward(args)
    if (newest := newest_trace([*outputs, *residuals])) is not None and newest.id >= caller.id:
        raise captured_error(rules.name)
    specs = [(*spec_of(output), placement(output)) for output in outputs]

    def pullback(cotangents: Sequence[Any]) -> list[Value]:
        # Users' rules follow the public convention, which is the conjugate of the tape's.
        given = [
            ops.zeros(*spec) if t is None else ops.conjugate(masks.dense(t))
            for t, spec in zip(cotangents, specs)
        ]
        return [None] * skipped + [
            None if t is None else ops.conjugate(t) for t in backward(residuals, given)
        ]

    return outputs, pullback


def _jvp(
    caller: Trace, args: Sequence[Value], tangents: Sequence[Any], *, rules: Rules, body: Graph | None
) -> tuple[list[Value], list[Any]]:
    """The rule is linear in the cotangent, so its own reverse derivative is the forward one."""
    outputs, pullback = _vjp(caller, args, [t is not None for t in tangents], rules=rules, body=body)

    def linear(cotangents: Sequence[Value]) -> list[Value]:
        return [ops.zeros_like(arg) if t is None else t for t, arg in zip(pullback(cotangents), args)]

    try:
        _, transpose = tape.record(
            linear, list(map(ops.zeros_like, outputs)), [VALUE * is_inexact(x) for x in outputs]
        )
    except ConversionError as error:
        raise UnsupportedError(
            f"Forward mode differentiates the backward rule of {rules.name} by its gradient argument, "
            "so that "
            "argument must go through xp functions alone. Rewrite the rule, "
            "or use engine='tape' with vjp or grad."
        ) from error
    return outputs, transpose(tangents, consume=True)


custom_call.vjp_rule = _vjp
custom_call.jvp_rule = _jvp
