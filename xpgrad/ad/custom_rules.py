"""Both derivatives of a custom call, from whichever rule it has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.ad.transposition import transpose
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.custom_call import Rules, captured_error, custom_call
from xpgrad.core.graph import Graph
from xpgrad.core.values import Trace, Tracer, Value, newest_trace, placement, spec_of
from xpgrad.errors import ShapeError, UnsupportedError


def _check(
    caller: Trace, rules: Rules, body: Graph | None, outputs: list[Value], others: list[Value]
) -> None:
    if (newest := newest_trace([*outputs, *others])) is not None and newest.id >= caller.id:
        raise captured_error(rules.name)
    if body is not None and list(map(spec_of, outputs)) != list(map(spec_of, body.outputs)):
        raise ShapeError(f"The rule of {rules.name} must return the shapes and dtypes of the function.")


def _count_captured(rules: Rules, moving: Sequence[Any]) -> int:
    skipped = len(moving) - rules.arity
    if any(moving[:skipped]):
        raise captured_error(rules.name)
    return skipped


def _depends_on(trace: Trace, value: Value) -> bool:
    while isinstance(value, Tracer) and value.trace is not trace:
        value = getattr(value, "primal", None)
    return isinstance(value, Tracer)


def _refusal(mode: str, rule: str, engine: str) -> Callable[[str], Exception]:
    return lambda reason: UnsupportedError(
        f"{mode} mode needs the {rule}; but the rule {reason}. Rewrite it, or use engine={engine}."
    )


def _vjp_by_transposing(
    caller: Trace, args: Sequence[Value], needs: Sequence[Any], rules: Rules, body: Graph | None
) -> tuple[list[Value], Callable[[Sequence[Any]], list[Value]]]:
    moving = [n for n, need in enumerate(needs) if need]
    skipped, results = len(args) - rules.arity, list[list[Value]]()

    def push(tangents: Sequence[Any]) -> list[Value]:
        assert rules.push is not None
        given = dict(zip(moving, tangents))
        outputs, pushed = rules.push(args, [given.get(n) for n in range(skipped, len(args))])
        _check(caller, rules, body, outputs, [])
        if any(_depends_on(caller, t) for t in pushed):
            raise captured_error(rules.name)
        results[:] = results or [outputs]
        return pushed

    refusal = _refusal("Reverse", f"rule of {rules.name} to be linear in its tangents", "'forward'")
    pull = transpose(push, [args[n] for n in moving], refusal)

    def pullback(cotangents: Sequence[Any]) -> list[Value]:
        found = dict(zip(moving, pull(cotangents)))
        return [found.get(n) for n in range(len(args))]

    return results[0], pullback


def _vjp(
    caller: Trace, args: Sequence[Value], needs: Sequence[Any], *, rules: Rules, body: Graph | None
) -> tuple[list[Value], Callable[[Sequence[Any]], list[Value]]]:
    skipped = _count_captured(rules, needs)
    if rules.forward is None:
        return _vjp_by_transposing(caller, args, needs, rules, body)
    outputs, residuals, backward = rules.forward(args)
    _check(caller, rules, body, outputs, residuals)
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
    moving = [t is not None for t in tangents]
    if rules.push is not None:
        outputs, pushed = rules.push(args, list(map(masks.dense, tangents[_count_captured(rules, moving) :])))
        _check(caller, rules, body, outputs, pushed)
        return outputs, pushed
    outputs, pullback = _vjp(caller, args, moving, rules=rules, body=body)
    refusal = _refusal("Forward", f"backward rule of {rules.name} to be linear in its gradient", "'tape'")

    def pull(cotangents: Sequence[Any]) -> list[Value]:
        return [t if flag else None for t, flag in zip(pullback(cotangents), moving)]

    return outputs, transpose(pull, outputs, refusal)(tangents)


custom_call.vjp_rule = _vjp
custom_call.jvp_rule = _jvp
