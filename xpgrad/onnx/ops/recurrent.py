"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.core import xp
from xpgrad.core.scan import scan
from xpgrad.onnx.ops import elementwise  # noqa: F401
from xpgrad.onnx.ops.shapes import pieces
from xpgrad.onnx.ops.table import OPS, op

# The defaults of each activation's alpha and beta, if it has them.
_ACTIVATIONS: dict[str, dict[str, float]] = {
    **{name: {} for name in ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus")},
    "LeakyRelu": {"alpha": 0.01},
    "ThresholdedRelu": {"alpha": 1.0},
    "Elu": {"alpha": 1.0},
    "HardSigmoid": {"alpha": 0.2, "beta": 0.5},
}
# The first opset misspells the default direction of a GRU.
_CHOICES = {"activations": _ACTIVATIONS, "direction": ("forward", "foward", "reverse", "bidirectional")}


def _functions(names: Sequence[str], alphas: Any, betas: Any, clip: float | None) -> list[Callable[..., Any]]:
    given = {"alpha": iter(alphas or ()), "beta": iter(betas or ())}
    plain = [
        functools.partial(OPS[name].function, **{k: next(given[k], v) for k, v in _ACTIVATIONS[name].items()})
        for name in names
    ]
    if clip is None:
        return list(plain)
    return [functools.partial(lambda f, x: f(xp.clip(x, -clip, clip)), f) for f in plain]


def _gates(x: Any, count: int) -> list[Any]:
    return pieces(x, x.ndim - 1, [x.shape[-1] // count] * count)


def _simple(given: Any, state: Any, r: Any, bias: Any, _: Any, f: Any, flag: int) -> Any:
    return (f[0](given + state[0] @ r.mT + bias),)


def _gated(given: Any, state: Any, r: Any, bias: Any, _: Any, f: Any, linear_before_reset: int) -> Any:
    h = state[0]
    (update, reset, new), own = _gates(given, 3), _gates(h @ r.mT + bias, 3)
    update, reset = f[0](update + own[0]), f[0](reset + own[1])
    inner = reset * own[2] if linear_before_reset else (reset * h) @ _gates(r.mT, 3)[2] + _gates(bias, 3)[2]
    return ((1 - update) * f[1](new + inner) + update * h,)


def _long_short(given: Any, state: Any, r: Any, bias: Any, peepholes: Any, f: Any, input_forget: int) -> Any:
    h, c = state
    i, o, forget, new = _gates(given + h @ r.mT + bias, 4)
    if peepholes is not None:
        i, forget = i + _gates(peepholes, 3)[0] * c, forget + _gates(peepholes, 3)[2] * c
    i = f[0](i)
    c = (1 - i if input_forget else f[0](forget)) * c + i * f[1](new)
    # `clip` bounds what the gates are given, not the cell's state.
    last = f[2].args[0] if f[2].args else f[2]
    return f[0](o if peepholes is None else o + _gates(peepholes, 3)[1] * c) * last(c), c


def _sweep(step: Callable[..., Any], start: Any, given: Any, lengths: Any, reverse: bool) -> tuple[Any, Any]:
    """Past its end, a sequence keeps its state and gives zeros."""
    if lengths is None:
        return scan(lambda state, x: (new := step(x, state), new[0]), start, given, reverse=reverse)
    live = xp.less(xp.reshape(xp.arange(given.shape[0]), (-1, 1, 1)), xp.reshape(lengths, (-1, 1)))

    def masked(state: Any, both: Any) -> Any:
        new = step(both[0], state)
        return tuple(xp.where(both[1], *pair) for pair in zip(new, state)), xp.where(both[1], new[0], 0)

    return scan(masked, start, (given, live), reverse=reverse)


def _layer(name: str, cell: Callable[..., Any], usual: Sequence[str], states: int) -> None:
    @op(name, choices=_CHOICES)
    def layer(
        x: Any,
        w: Any,
        r: Any,
        b: Any = None,
        lengths: Any = None,
        h: Any = None,
        c: Any = None,
        peepholes: Any = None,
        *,
        direction: str,
        activation_alpha: Any = None,
        activation_beta: Any = None,
        activations: Any = None,
        clip: float | None = None,
        hidden_size: int | None = None,
        input_forget: int = 0,
        layout: int = 0,
        linear_before_reset: int = 0,
    ) -> Any:
        x, h, c = (
            xp.permute_dims(own, (1, 0, 2)) if layout and own is not None else own for own in (x, h, c)
        )
        f = _functions(activations or [*usual, *usual], activation_alpha, activation_beta, clip)
        sweeps = []
        for way in range(1 + (direction == "bidirectional")):
            biases = (0.0, xp.zeros(w.shape[1], dtype=w.dtype)) if b is None else _gates(b[way, ...], 2)
            given = x @ w[way, ...].mT + biases[0]
            zeros = xp.zeros((x.shape[1], r.shape[2]), dtype=given.dtype)
            start = tuple(zeros if own is None else zeros + own[way, ...] for own in (h, c)[:states])
            fixed = (
                r[way, ...],
                biases[1],
                None if peepholes is None else peepholes[way, ...],
                f[way * len(usual) :],
            )

            def step(given: Any, state: Any, fixed: Any = fixed) -> Any:
                return cell(given, state, *fixed, input_forget or linear_before_reset)

            sweeps.append(_sweep(step, start, given, lengths, way == 1 or direction == "reverse"))
        y = xp.stack([outputs for _, outputs in sweeps], axis=1)
        ends = [xp.stack(own, axis=layout) for own in zip(*[state for state, _ in sweeps])]
        return xp.permute_dims(y, (2, 0, 1, 3)) if layout else y, *ends


_layer("RNN", _simple, ["Tanh"], 1)
_layer("GRU", _gated, ["Sigmoid", "Tanh"], 1)
_layer("LSTM", _long_short, ["Sigmoid", "Tanh", "Tanh"], 2)
