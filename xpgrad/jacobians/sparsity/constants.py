"""The indices, conditions and zeros that shape a pattern, worked out on the host when a rule asks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Node
from xpgrad.core.rules import Elementwise, Rearranging, Reduction
from xpgrad.core.values import BOOL, Tracer, Value, concrete, is_inexact, placement
from xpgrad.errors import ConversionError, XpgradError
from xpgrad.jacobians.sparsity.sets import Ints

VIEWS = ("reshape", "permute", "broadcast_to", "index")
_POSITIONS = (ops.argsort, ops.argmax, ops.argmin)


class Among(NamedTuple):
    """Integers that depend on values. Each is `first + stride * k` for some `k` below `choices`."""

    first: Ints
    stride: int
    choices: int

    def fits(self, size: int) -> bool:
        ends = self.first, self.first + self.stride * (self.choices - 1)
        return all(bool(np.all((end >= 0) & (end < size))) for end in ends)


def on_host(value: Value, *, guard: bool) -> Ints | None:
    """A copy of the integers or booleans in `value`; of floats, which are not 0. None if it can vary.

    With `guard`, an input of `jit` is read, and it traces again when what was read changes.
    """
    if guard:
        try:
            value = concrete(ops.convert(value, BOOL) if is_inexact(value) else value, int)
        except ConversionError:
            return None
    if isinstance(value, Tracer) and (value := value.trace.constant(value)) is None:
        return None
    return (placement(value) or NUMPY).to_numpy(ops.convert(value, BOOL) if is_inexact(value) else value)


class Known:
    """What `on_host` would give for a value, or an `Among`. It is `per_step` if a loop changes it."""

    __slots__ = ("_compute", "_found", "_operands", "per_step")

    def __init__(
        self, compute: Callable[..., Any], operands: Sequence[Known] = (), *, per_step: bool = False
    ) -> None:
        """With no `operands`, `compute` takes `guard`."""
        self._compute, self._operands = compute, operands
        self._found: dict[bool, Any] = {}
        self.per_step: bool = per_step or any(operand.per_step for operand in operands)

    def value(self, *, guard: bool) -> Any:
        # A loop's counter is a chain as long as the loop, so this cannot recurse.
        pending = [self]
        while pending:
            known = pending[-1]
            if waiting := [operand for operand in known._operands if guard not in operand._found]:
                pending += waiting
                continue
            if guard not in pending.pop()._found:
                args = [operand._found[guard] for operand in known._operands] or [guard]
                known._found[guard] = None if any(arg is None for arg in args) else known._compute(*args)
        return self._found[guard]


def _shifted(node: Node, among: Among, other: Any, *, is_first: bool) -> Among | None:
    primitive, (first, stride, count) = node.primitive, among
    if primitive is ops.add:
        return Among(first + other, stride, count)
    if primitive is ops.subtract:
        return Among(first - other, stride, count) if is_first else Among(other - first, -stride, count)
    if primitive is ops.multiply and not np.ndim(other):
        return Among(first * other, stride * int(other), count)
    return among if primitive is ops.wrap_index and is_first and among.fits(int(other)) else None


def _computed(node: Node, args: Sequence[Any]) -> Any:
    primitive = getattr(node.primitive, "original", node.primitive)
    uncertain = [type(arg) is Among for arg in args]
    if uncertain == [True] and primitive.name in VIEWS:
        return args[0]._replace(first=np.asarray(primitive.evaluate([args[0].first], node.params)))
    if uncertain in ([True, False], [False, True]):
        return _shifted(node, *args[:: 1 if uncertain[0] else -1], is_first=uncertain[0])
    if any(uncertain):
        return None
    if is_inexact(node.outputs[0]) and primitive.name not in VIEWS:
        return np.asarray(args[0] != 0)
    params = {**node.params, "backend": NUMPY} if "backend" in node.params else node.params
    try:
        with np.errstate(all="ignore"):
            return np.asarray(primitive.evaluate(args, params))
    except (XpgradError, IndexError):
        return None  # An index out of range, in a branch that does not run.


def known_result(node: Node, operands: Sequence[Any]) -> Known | None:
    """The result of an op that no direction reaches, if it can be worked out."""
    primitive = node.primitive
    if primitive in _POSITIONS:
        count = node.inputs[0].shape[node.params["axis"]]
        return Known(lambda _: Among(np.zeros(node.outputs[0].shape, np.int64), 1, count))
    is_simple = isinstance(primitive, (Elementwise, Rearranging, Reduction, ops.Creation))
    if not (is_simple or primitive is ops.last_writer) or not all(type(x) is Known for x in operands):
        return None
    # Of a float only its zeros are known, and they outlast only views and conversions.
    takes_floats, gives_float = any(map(is_inexact, node.inputs)), is_inexact(node.outputs[0])
    if (takes_floats or gives_float) and not (
        primitive.name in VIEWS or (gives_float and primitive.name.startswith("to_"))
    ):
        return None
    return Known(lambda *args: _computed(node, args if operands else ()), operands)
