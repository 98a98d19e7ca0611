"""The main functions of `nn.functional`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xpgrad.nn import functional
from xpgrad.testing.op_cases.reference import REFERENCE
from xpgrad.testing.op_cases.source import Source
from xpgrad.testing.op_cases.table import Built, Call, case

Pair = tuple[int, int]


def _layer(call: Call, reference: Callable[..., Any], *args: Any, **options: Any) -> Callable[..., Any]:
    """The call with the arrays first. The reference takes the same arguments."""
    own = getattr(functional, call.name.removeprefix("nn."))
    return lambda xp, *arrays: (reference if xp is REFERENCE else own)(*arrays, *args, **options)


def _pair(s: Source, *options: int) -> Pair:
    """The fixed example has the first two options, so that swapped axes show."""
    return s.pick(*options), s.pick(*options[1:], options[0])


def _padded(x: Any, padding: Pair, value: float = 0.0) -> Any:
    return np.pad(x, [(0, 0), (0, 0), *((width, width) for width in padding)], constant_values=value)


def _taps(x: Any, kernel: Pair, stride: Pair, dilation: Pair = (1, 1)) -> Iterator[tuple[Pair, Any]]:
    """For each place in the kernel, a view of the element there in every window."""
    reaches = [size - apart * (taps - 1) for size, taps, apart in zip(x.shape[2:], kernel, dilation)]
    for i, j in np.ndindex(kernel):
        corner = x[:, :, i * dilation[0] :, j * dilation[1] :]
        yield (i, j), corner[:, :, : reaches[0] : stride[0], : reaches[1] : stride[1]]


def _conv2d(x: Any, w: Any, b: Any, stride: Pair, padding: Pair, dilation: Pair, groups: int) -> Any:
    parts = [
        sum(
            np.einsum("nchw,oc->nohw", tap, own[:, :, i, j])
            for (i, j), tap in _taps(part, w.shape[2:], stride, dilation)
        )
        for part, own in zip(np.split(_padded(x, padding), groups, 1), np.split(w, groups))
    ]
    return np.concatenate(parts, 1) + b[:, None, None]


def _conv_transpose2d(x: Any, w: Any, b: Any, stride: Pair, padding: Pair) -> Any:
    sizes = [(size - 1) * step + taps for size, step, taps in zip(x.shape[2:], stride, w.shape[2:])]
    out = np.zeros((len(x), w.shape[1], *sizes), np.result_type(x, w))
    for (i, j), tap in _taps(out, w.shape[2:], stride):
        tap += np.einsum("nchw,co->nohw", x, w[:, :, i, j])
    rows, columns = (slice(width, size - width) for width, size in zip(padding, sizes))
    return out[:, :, rows, columns] + b[:, None, None]


@case("nn.conv2d", "f")
def _(s: Source, call: Call) -> Built:
    groups = s.pick(1, 2)
    f = _layer(call, _conv2d, _pair(s, 2, 1), _pair(s, 1, 0), _pair(s, 1, 2), groups)
    return f, s.array((s.pick(1, 2), 2, 3, 4)), s.array((2, 2 // groups, *_pair(s, 2, 2, 1))), s.array((2,))


@case("nn.conv_transpose2d", "f")
def _(s: Source, call: Call) -> Built:
    f, channels = _layer(call, _conv_transpose2d, _pair(s, 2, 1), _pair(s, 0, 1)), s.pick(2, 1)
    return (
        f,
        s.array((s.pick(1, 2), 2, 2, 3)),
        s.array((2, channels, *_pair(s, 2, 2, 3))),
        s.array((channels,)),
    )


def _max_pool2d(x: Any, kernel: Pair, stride: Pair, padding: Pair) -> Any:
    return np.max([tap for _, tap in _taps(_padded(x, padding, -np.inf), kernel, stride)], axis=0)


def _avg_pool2d(x: Any, kernel: Pair, stride: Pair, padding: Pair) -> Any:
    return np.mean([tap for _, tap in _taps(_padded(x, padding), kernel, stride)], axis=0)


@case("nn.max_pool2d nn.avg_pool2d", "f")
def _(s: Source, call: Call) -> Built:
    reference = _max_pool2d if call.name == "nn.max_pool2d" else _avg_pool2d
    f = _layer(call, reference, _pair(s, 2, 3), _pair(s, 2, 1), _pair(s, 1, 0))
    return f, s.array((1, s.pick(2, 1), 3, 4))


@case("nn.layer_norm", "f")
def _(s: Source, call: Call) -> Built:
    shape = s.pick((4,), (2, 3))
    axes = tuple(range(-len(shape), 0))

    def f(xp: Any, x: Any, w: Any, b: Any) -> Any:
        if xp is not REFERENCE:
            return functional.layer_norm(x, shape, w, b)
        return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5) * w + b

    return f, s.array((s.size(1), *shape)), s.array(shape), s.array(shape)


def _softmax(x: Any, dim: int) -> Any:
    return np.exp(x) / np.exp(x).sum(dim, keepdims=True)


@case("nn.softmax", "f")
def _(s: Source, call: Call) -> Built:
    x = s.any_array(min_rank=1, least=1)
    return _layer(call, _softmax, s.axis(x.ndim)), x


def _gelu(x: Any, approximate: str) -> Any:
    if approximate == "tanh":
        return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2
    return x * np.vectorize(math.erfc, [x.dtype])(-x / math.sqrt(2)) / 2


@case("nn.gelu", "f")
def _(s: Source, call: Call) -> Built:
    return _layer(call, _gelu, s.pick("none", "tanh")), s.any_array()


def _cross_entropy(x: Any, labels: Any, *, reduction: str, label_smoothing: float) -> Any:
    costs = -np.log(_softmax(x, 1))
    losses = (1 - label_smoothing) * costs[np.arange(len(x)), labels] + label_smoothing * costs.mean(1)
    return losses if reduction == "none" else getattr(np, reduction)(losses)


@case("nn.cross_entropy", "f")
def _(s: Source, call: Call) -> Built:
    count = s.size(1)
    f = _layer(
        call, _cross_entropy, reduction=s.pick("mean", "sum", "none"), label_smoothing=s.pick(0.1, 0.0)
    )
    return f, s.array((count, 3)), s.array((count,), 0, 2, "int64")


def _attention(query: Any, key: Any, value: Any, *, is_causal: bool) -> Any:
    scores = query @ key.mT / math.sqrt(query.shape[-1])
    is_seen = np.tri(*scores.shape[-2:], dtype=np.bool) | (not is_causal)
    return _softmax(np.where(is_seen, scores, -np.inf), -1) @ value


@case("nn.scaled_dot_product_attention", "f")
def _(s: Source, call: Call) -> Built:
    batch, width = s.pick((2,), (), (1, 2)), s.size(1)
    shapes = (s.size(1), width), (3, width), (3, 2)
    return _layer(call, _attention, is_causal=s.pick(True, False)), *(
        s.array((*batch, *own)) for own in shapes
    )
