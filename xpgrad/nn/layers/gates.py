"""One step of each recurrent network.

A step takes the input's share of the gates, the state, and the weight and bias of the state's share.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from xpgrad.core import primitives as ops
from xpgrad.core.operands import box, unbox
from xpgrad.errors import ArgumentTypeError
from xpgrad.nn import functional as F

State: TypeAlias = tuple[Any, ...]


def _split(gates: Any, count: int) -> list[Any]:
    value = unbox(gates)
    width, axis = value.shape[-1] // count, len(value.shape) - 1
    return [box(ops.slice_axis(value, axis, range(k * width, (k + 1) * width))) for k in range(count)]


def _plain(activation: Callable[[Any], Any]) -> Callable[..., State]:
    return lambda given, state, weight, bias: (activation(given + F.linear(state[0], weight, bias)),)


def _gru(given: Any, state: State, weight: Any, bias: Any) -> State:
    outer, inner = _split(given, 3), _split(F.linear(state[0], weight, bias), 3)
    reset, update = (F.sigmoid(outer[k] + inner[k]) for k in range(2))
    new = F.tanh(outer[2] + reset * inner[2])
    return (new + update * (state[0] - new),)


def _lstm(given: Any, state: State, weight: Any, bias: Any) -> State:
    entry, forget, new, out = _split(given + F.linear(state[0], weight, bias), 4)
    cell = F.sigmoid(forget) * state[1] + F.sigmoid(entry) * F.tanh(new)
    return F.sigmoid(out) * F.tanh(cell), cell


class Kind(NamedTuple):
    step: Callable[..., State]
    gates: int
    states: int

    def parts(self, hx: Any) -> State:
        """A state as users give it: a pair for an LSTM, else one array."""
        is_pair = isinstance(hx, (tuple, list)) and len(hx) == 2
        if is_pair != (self.states == 2):
            raise ArgumentTypeError(
                "An LSTM's state is a pair (h, c), and that of an RNN or GRU is one array."
            )
        return tuple(hx) if is_pair else (hx,)

    def whole(self, state: State) -> Any:
        return state if self.states == 2 else state[0]


KINDS = {
    "RNN_TANH": Kind(_plain(F.tanh), 1, 1),
    "RNN_RELU": Kind(_plain(F.relu), 1, 1),
    "GRU": Kind(_gru, 3, 1),
    "LSTM": Kind(_lstm, 4, 2),
}
