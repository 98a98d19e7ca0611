"""Recurrent layers, each a `scan` of its step, and the single steps as cells."""

from __future__ import annotations

from typing import Any

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.operands import array_value, box, promote, unbox
from xpgrad.core.scan import scan
from xpgrad.core.values import Shape, placement
from xpgrad.errors import ArgumentValueError, ShapeError
from xpgrad.nn import functional as F
from xpgrad.nn.functional.arguments import lengths_beside, one_of, probability, require_shape
from xpgrad.nn.layers.factory import Factory, draw_for_fan
from xpgrad.nn.layers.gates import KINDS, State
from xpgrad.nn.module import Module
from xpgrad.nn.utils.rnn import PackedSequence


def _plain_mode(nonlinearity: str) -> str:
    return f"RNN_{one_of(nonlinearity, 'nonlinearity', 'tanh', 'relu').upper()}"


class _Recurrent(Module):
    mode: str
    hidden_size: int

    def reset_parameters(self) -> None:
        draw_for_fan(self.hidden_size, *self.parameters())

    def _start(self, x: Any, hx: Any, shapes: list[Shape]) -> tuple[Any, State]:
        """The input and the state in the dtype that a step gives. The state defaults to zeros."""
        given = () if hx is None else KINDS[self.mode].parts(hx)
        (value, _, *state), dtype = promote(x, next(self.parameters()), *given, inexact=True)
        for part, shape in zip(state, shapes):
            require_shape(part, shape, f"For an input of shape {tuple(value.shape)}, the state")
        state = state or [ops.zeros(shape, dtype, placement(value)) for shape in shapes]
        return box(value), tuple(map(box, state))


class _Cell(_Recurrent):
    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        new, gates = Factory(device, dtype), KINDS[self.mode].gates * hidden_size
        self.weight_ih, self.weight_hh = new.parameter(gates, input_size), new.parameter(gates, hidden_size)
        self.bias_ih, self.bias_hh = (new.parameter(gates) if bias else None for _ in range(2))
        self.reset_parameters()

    def forward(self, input: Any, hx: Any = None) -> Any:
        kind, shape = KINDS[self.mode], tuple(array_value(input).shape)
        if len(shape) not in (1, 2):
            raise ShapeError(f"{type(self).__name__} takes (N, features) or (features,), not {shape}.")
        x, state = self._start(input, hx, [(*shape[:-1], self.hidden_size)] * kind.states)
        return kind.whole(
            kind.step(F.linear(x, self.weight_ih, self.bias_ih), state, self.weight_hh, self.bias_hh)
        )


class RNNCell(_Cell):
    """One step of an `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.mode, self.nonlinearity = _plain_mode(nonlinearity), nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)


class GRUCell(_Cell):
    """One step of a `GRU`."""

    mode = "GRU"


class LSTMCell(_Cell):
    """One step of an `LSTM`. Its state is a pair (h, c)."""

    mode = "LSTM"


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        if hidden_size < 1 or num_layers < 1:
            raise ArgumentValueError(
                f"hidden_size and num_layers must be positive; got {hidden_size} and {num_layers}."
            )
        if proj_size and (self.mode != "LSTM" or not 0 < proj_size < hidden_size):
            raise ArgumentValueError(
                f"Only an LSTM takes a proj_size, below its hidden_size; got {proj_size}."
            )
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.bias, self.batch_first, self.dropout = bias, batch_first, probability(dropout)
        self.bidirectional, self.proj_size = bidirectional, proj_size
        new, gates, width = (
            Factory(device, dtype),
            KINDS[self.mode].gates * hidden_size,
            proj_size or hidden_size,
        )
        for layer in range(num_layers):
            below = width * len(self._directions()) if layer else input_size
            shapes: dict[str, Shape] = {"weight_ih": (gates, below), "weight_hh": (gates, width)}
            shapes |= {"bias_ih": (gates,), "bias_hh": (gates,)} if bias else {}
            shapes |= {"weight_hr": (proj_size, hidden_size)} if proj_size else {}
            for direction in self._directions():
                for name, shape in shapes.items():
                    self.register_parameter(f"{name}_l{layer}{direction}", new.parameter(*shape))
        self.reset_parameters()

    def _directions(self) -> tuple[str, ...]:
        return ("", "_reverse") if self.bidirectional else ("",)

    def flatten_parameters(self) -> None:
        """Does nothing. PyTorch's models call it."""

    def _sweep(self, x: Any, state: State, live: Any, suffix: str) -> tuple[State, Any]:
        """One layer in one direction. Past its end, a sequence keeps its state and gives zeros."""
        names = "weight_ih", "bias_ih", "weight_hh", "bias_hh", "weight_hr"
        weight_ih, bias_ih, weight_hh, bias_hh, weight_hr = (
            getattr(self, name + suffix, None) for name in names
        )

        def step(old: State, given: Any) -> tuple[State, Any]:
            new = KINDS[self.mode].step(given[0], old, weight_hh, bias_hh)
            new = new if weight_hr is None else (F.linear(new[0], weight_hr), new[1])
            if live is None:
                return new, new[0]
            return tuple(xp.where(given[1], *pair) for pair in zip(new, old)), xp.where(given[1], new[0], 0)

        return scan(step, state, (F.linear(x, weight_ih, bias_ih), live), reverse=suffix.endswith("reverse"))

    def _run(self, x: Any, start: State, lengths: Any) -> tuple[Any, State]:
        live = None
        if lengths is not None:
            steps, count, _ = (value := unbox(x)).shape
            times = ops.reshaped(ops.arange(steps, placement(value)), (steps, 1, 1))
            live = box(
                ops.less(times, ops.reshaped(lengths_beside(lengths, value, count, steps), (count, 1)))
            )
            x = xp.where(live, x, 0)
        starts, ends = iter(zip(*map(xp.unstack, start))), []
        for layer in range(self.num_layers):
            x = F.dropout(x, self.dropout, layer > 0 and self.training)
            states, outputs = zip(
                *[self._sweep(x, next(starts), live, f"_l{layer}{way}") for way in self._directions()]
            )
            ends += states
            x = xp.concat(outputs, axis=2) if self.bidirectional else outputs[0]
        return x, tuple(map(xp.stack, zip(*ends)))

    def forward(self, input: Any, hx: Any = None, *, lengths: Any = None) -> tuple[Any, Any]:
        """The last layer's outputs, and each layer's last state.

        With `lengths`, or a packed sequence, what lies past each sequence's end is ignored.
        """
        kind, packed = KINDS[self.mode], isinstance(input, PackedSequence)
        if packed and lengths is not None:
            raise ArgumentValueError("A packed sequence has its own lengths.")
        x, lengths = (input.padded, input.lengths) if packed else (box(array_value(input)), lengths)
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size:
            raise ShapeError(
                f"{type(self).__name__} takes 2 or 3 axes, the last of {self.input_size}; not {x.shape}."
            )
        is_single, is_swapped = x.ndim == 2, self.batch_first and x.ndim == 3 and not packed
        batch = x.shape[:1] if is_swapped else x.shape[1:-1]
        widths = [self.proj_size or self.hidden_size, self.hidden_size][: kind.states]
        x, state = self._start(
            x, hx, [(self.num_layers * len(self._directions()), *batch, w) for w in widths]
        )
        if is_single:
            x, state = xp.expand_dims(x, axis=1), tuple(xp.expand_dims(part, axis=1) for part in state)
        x, state = self._run(xp.permute_dims(x, (1, 0, 2)) if is_swapped else x, state, lengths)
        if is_single:
            x, state = xp.squeeze(x, 1), tuple(xp.squeeze(part, 1) for part in state)
        x = xp.permute_dims(x, (1, 0, 2)) if is_swapped else x
        return PackedSequence._of(x, lengths) if packed else x, kind.whole(state)


class RNN(_Layers):
    """Layers of `h = tanh(x @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)`, or with relu."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        self.mode, self.nonlinearity = _plain_mode(nonlinearity), nonlinearity
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        )


class GRU(_Layers):
    """Layers of gated recurrent units. The gates are in the order reset, update, new."""

    mode = "GRU"


class LSTM(_Layers):
    """Layers of long short-term memory, with a state (h, c). The gates are input, forget, cell, output."""

    mode = "LSTM"
