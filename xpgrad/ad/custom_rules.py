"""Both derivatives of a `custom_vjp` call, from its one rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.ad import tape
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.custom_call import Rules, captured_error, custom_call
from xpgrad.core.graph import Graph
from xpgrad.core.primitive import NOTHING, VALUE_AND_MASK, HigherOrder, Primitive
from xpgrad.core.rules import Elementwise, Rearranging
from xpgrad.core.values import Params, Trace, Tracer, Value, is_inexact, newest_trace, placement, spec_of
from xpgrad.errors import ConversionError, ShapeError, UnsupportedError


def _vjp(
    caller: Trace, args: Sequence[Value], needs: Sequence[Any], *, rules: Rules, body: Graph | None
) -> tuple[list[Value], Callable[[Sequence[Any]], list[Value]]]:
    skipped = len(args) - rules.arity
    if any(needs[:skipped]):
        raise captured_error(rules.name)
    outputs, residuals, backward = rules.forward(args)
    if (newest := newest_trace([*outputs, *residuals])) is not None and newest.id >= caller.id:
        raise captured_error(rules.name)
    if body is not None and list(map(spec_of, outputs)) != list(map(spec_of, body.outputs)):
        raise ShapeError(
            f"The forward rule of {rules.name} must return the shapes and dtypes of the function."
        )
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


def _no_forward_mode(name: str, reason: str) -> UnsupportedError:
    return UnsupportedError(
        f"Forward mode needs the backward rule of {name} to be linear in its gradient argument, and to use "
        f"only xp functions on it; but the rule {reason}. Rewrite it, or use engine='tape' with vjp or grad."
    )


def _is_linear(primitive: Primitive, varying: list[bool]) -> bool:
    if primitive in (ops.multiply, ops.matmul):
        return not all(varying)
    if primitive is ops.divide:
        return not varying[1]
    if primitive is ops.solve:
        return not varying[0]
    if isinstance(primitive, Elementwise) and all(p and p.is_identity for p in primitive.partials):
        return True
    others = ops.subtract, ops.negative, ops.imag, ops.conj, ops.where
    return primitive in others or isinstance(primitive, (Rearranging, HigherOrder))


class _LinearTape(tape.Tape):
    """Refuses a nonlinear op, whose slope at a cotangent of 0 would pass for the whole rule."""

    __slots__ = ("name",)
    unary, binary = Trace.unary, Trace.binary

    def __init__(self, name: str) -> None:
        super().__init__()
        self.name = name

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if not _is_linear(primitive, list(map(self.owns, args))):
            raise _no_forward_mode(self.name, f"applies {primitive.name} to it")
        return super().process(primitive, args, params)


def _is_known_nonzero(value: Value) -> bool:
    """NaN does not count: it is what 0 times an infinite slope gives."""
    if not is_inexact(value):
        return False
    flags = ops.less(0, ops.absolute(ops.stop_gradient(value)))
    return not isinstance(flags, Tracer) and bool((placement(flags) or NUMPY).xp.any(flags))


def _jvp(
    caller: Trace, args: Sequence[Value], tangents: Sequence[Any], *, rules: Rules, body: Graph | None
) -> tuple[list[Value], list[Any]]:
    """The rule is linear in the cotangent, so its own reverse derivative is the forward one."""
    outputs, pullback = _vjp(caller, args, [t is not None for t in tangents], rules=rules, body=body)
    try:
        at_zero, transpose = tape.record(
            lambda cotangents: masks.filled(pullback(cotangents), args),
            list(map(ops.zeros_like, outputs)),
            [VALUE_AND_MASK if is_inexact(x) else NOTHING for x in outputs],
            _LinearTape(rules.name),
        )
    except ConversionError as error:
        raise _no_forward_mode(rules.name, "converts it to a plain value") from error
    if any(map(_is_known_nonzero, at_zero)):
        raise _no_forward_mode(rules.name, "does not give 0 when it is 0")
    return outputs, transpose(tangents, consume=True)


custom_call.vjp_rule = _vjp
custom_call.jvp_rule = _jvp
