"""The transpose of a user's linear rule, which turns a rule for one mode into one for the other."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from xpgrad.ad import sweeps, tape
from xpgrad.ad.unit_directions import UnitDirections, adjoint, direction_count
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.callback import CallbackHasNoDerivative, host_call
from xpgrad.core.graph import Var
from xpgrad.core.loop import Loop, scan
from xpgrad.core.primitive import NOTHING, VALUE_AND_MASK, HigherOrder, Primitive
from xpgrad.core.rules import Elementwise, Rearranging
from xpgrad.core.values import Params, Trace, Tracer, Value, dtype_of, is_inexact, placement
from xpgrad.errors import ConversionError

# On values, with None for zero.
LinearMap: TypeAlias = Callable[[Sequence[Any]], list[Any]]

# The largest matrix that is written out for a rule that cannot be seen into.
_MOST_ENTRIES = 1 << 26
_AT_ONCE = 256

_JOINTLY_LINEAR = {ops.subtract, ops.negative, ops.imag, ops.conj, ops.where}
_LINEAR_IN = {ops.multiply: (0, 1), ops.matmul: (0, 1), ops.divide: (0,)}


def _is_linear(primitive: Primitive, varying: list[bool]) -> bool:
    if isinstance(primitive, Elementwise) and all(p and p.is_identity for p in primitive.partials):
        return True
    if primitive in _JOINTLY_LINEAR or isinstance(primitive, (Rearranging, HigherOrder)):
        return True
    return sum(varying) == 1 and varying.index(True) in _LINEAR_IN.get(primitive, primitive.linear_in)


def _reached(loop: Loop, varying: list[bool], require_linear: Callable[..., None]) -> list[bool]:
    """Which results of `loop` depend on the `varying` operands. Each op on the way must be linear."""
    invariants, carry, xs = loop.split(varying)
    while True:
        reached = set(itertools.compress(loop.body.inputs, [*invariants, *carry, *xs]))
        for node in loop.body.nodes:
            flags = [type(atom) is Var and atom in reached for atom in node.inputs]
            if node.primitive is scan:
                found = _reached(Loop(**node.params), flags, require_linear)
                reached.update(itertools.compress(node.outputs, found))
            elif any(flags) and node.primitive is not ops.stop_gradient:
                require_linear(node.primitive, flags)
                reached.update(node.outputs)
        results = [type(atom) is Var and atom in reached for atom in loop.body.outputs]
        before, carry = carry, [old or new for old, new in zip(carry, results)]
        if carry == before:
            return [*carry, *results[loop.carried :]]


class _LinearTape(tape.Tape):
    """Refuses a nonlinear op, whose slope at 0 would pass for the whole rule."""

    __slots__ = ("refusal",)
    unary, binary = Trace.unary, Trace.binary
    takes_composites = False

    def __init__(self, refusal: Callable[[str], Exception]) -> None:
        super().__init__()
        self.refusal = refusal

    def _require_linear(self, primitive: Primitive, varying: list[bool]) -> None:
        if primitive is not host_call and not _is_linear(primitive, varying):
            raise self.refusal(f"applies {primitive.name} to it")

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if primitive is ops.stop_gradient:
            raise ConversionError("The rule hides its argument, as it would from host code.")
        varying = list(map(self.owns, args))
        if primitive is not scan:
            self._require_linear(primitive, varying)
            return super().process(primitive, args, params)
        # One loop may carry both values and tangents, and the rule may do anything with the values.
        reached = _reached(Loop(**params), varying, self._require_linear)
        results = super().process(primitive, args, params)
        return [x.primal if self.owns(x) and not flag else x for x, flag in zip(results, reached)]


def _is_known_to_hold(flags: Value) -> bool:
    return not isinstance(flags, Tracer) and bool((placement(flags) or NUMPY).xp.any(flags))


def _size(value: Value) -> Value:
    return ops.absolute(ops.stop_gradient(value))


def _require_matching(
    apply: LinearMap, like: Sequence[Value], columns: Sequence[Value], refusal: Any
) -> None:
    """Compare the rule on one large mixed direction with what its columns give."""
    weights = 1e3 * np.cos(np.arange(sum(map(direction_count, like))) + 2.0)
    direction, start = [], 0
    for x in like:
        parts = weights[start : start + direction_count(x)].reshape(
            2 if dtype_of(x).kind == "c" else 1, *x.shape
        )
        own = parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]
        direction.append((placement(x) or NUMPY).from_numpy(np.asarray(own, dtype_of(x))))
        start += direction_count(x)
    for found, column in zip(apply(direction), columns):
        scales = weights.astype(dtype_of(column)).reshape(-1, *(1,) * len(found.shape))
        terms = ops.multiply(column, (placement(column) or NUMPY).from_numpy(scales))
        gap = _size(ops.subtract(ops.sum_to(terms, tuple(found.shape)), found))
        if _is_known_to_hold(ops.less(ops.multiply(ops.sum_to(_size(terms), tuple(found.shape)), 1e-3), gap)):
            raise refusal("is not")


def _written_out(apply: LinearMap, like: Sequence[Value], refusal: Any, *, batches: bool) -> LinearMap:
    """For host code: its matrix, from one call for each element."""
    floats = [x for x in like if is_inexact(x)]

    def spread(parts: Sequence[Any]) -> list[Any]:
        own = iter(parts)
        return [next(own) if is_inexact(x) else None for x in like]

    images = apply(spread(list(map(ops.zeros_like, floats))))
    kept = [image is not None for image in images]
    images = [image for image in images if image is not None]
    entries = sum(map(direction_count, floats)) * sum(math.prod(image.shape) for image in images)
    if entries > _MOST_ENTRIES:
        raise refusal(
            f"runs host code on it, and its matrix of {entries:,} entries is too large to write out"
        )

    def on_floats(parts: Sequence[Any]) -> list[Value]:
        return [image for image in apply(spread(masks.filled(parts, floats))) if image is not None]

    if entries == 0:
        return lambda weights: [None] * len(like)
    columns = sweeps.sweep(sweeps.LinearMap(on_floats, floats, batches), UnitDirections(floats), _AT_ONCE)
    _require_matching(on_floats, floats, columns, refusal)

    def transposed(weights: Sequence[Any]) -> list[Any]:
        # `adjoint` conjugates, and the tape's convention does not.
        given = masks.filled([w for w, flag in zip(weights, kept) if flag], images)
        return spread(list(map(ops.conjugate, adjoint(columns, floats, list(map(ops.conjugate, given))))))

    return transposed


def transpose(apply: LinearMap, like: Sequence[Value], refusal: Callable[[str], Exception]) -> LinearMap:
    """The transpose of `apply`, which takes values shaped as `like`. `refusal(reason)` says it has none."""
    needs = [VALUE_AND_MASK if is_inexact(x) else NOTHING for x in like]
    kept: list[bool] = []

    def present(inputs: list[Value]) -> list[Value]:
        images = apply([x if need else None for x, need in zip(inputs, needs)])
        kept[:] = [image is not None for image in images]
        return [image for image in images if image is not None]

    try:
        at_zero, pull = tape.record(present, list(map(ops.zeros_like, like)), needs, _LinearTape(refusal))
    except (ConversionError, ValueError) as error:
        cause = error if isinstance(error, ConversionError) else error.__cause__
        if not isinstance(cause, ConversionError):
            raise
        batches = isinstance(cause, CallbackHasNoDerivative)
    else:
        # NaN does not count: it is what 0 times an infinite slope gives.
        if any(_is_known_to_hold(ops.less(0, _size(image))) for image in at_zero):
            raise refusal("does not give 0 when it is 0")
        return lambda weights: pull([w for w, flag in zip(weights, kept) if flag])
    return _written_out(apply, like, refusal, batches=batches)
