"""Layers."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from xpgrad.core.operands import as_shape
from xpgrad.core.random import default_generator
from xpgrad.errors import ArgumentTypeError
from xpgrad.nn import functional
from xpgrad.nn.module import Module, Parameter


class Linear(Module):
    """`x @ weight.T + bias`, both drawn uniformly within `1 / sqrt(in_features)` of 0."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True, *, dtype: Any = None) -> None:
        self.in_features, self.out_features = as_shape((in_features, out_features))
        bound = in_features**-0.5 if in_features else 0.0

        def drawn(*shape: int) -> Parameter:
            chosen = "float32" if dtype is None else dtype
            return Parameter(default_generator.uniform(shape, low=-bound, high=bound, dtype=chosen))

        self.weight = drawn(out_features, in_features)
        self.bias = drawn(out_features) if bias else None

    def forward(self, input: Any) -> Any:
        return functional.linear(input, self.weight, self.bias)


class ReLU(Module):
    def forward(self, input: Any) -> Any:
        return functional.relu(input)


class Tanh(Module):
    def forward(self, input: Any) -> Any:
        return functional.tanh(input)


class Sigmoid(Module):
    def forward(self, input: Any) -> Any:
        return functional.sigmoid(input)


class Dropout(Module):
    def __init__(self, p: float = 0.5) -> None:
        self.p = functional._probability(p)

    def forward(self, input: Any) -> Any:
        return functional.dropout(input, self.p, self.training)


class Sequential(Module):
    """Layers applied in order. Their paths are their positions: "0.weight", "2.bias"."""

    def __init__(self, *layers: Any) -> None:
        for position, layer in enumerate(layers):
            if not callable(layer):
                raise ArgumentTypeError(
                    f"Layer {position} is a {type(layer).__name__}. Pass layers one by one: "
                    "nn.Sequential(*layers)."
                )
            setattr(self, str(position), layer)

    def __iter__(self) -> Iterator[Any]:
        return iter([layer for name, layer in vars(self).items() if name.isdigit()])

    def __len__(self) -> int:
        return len([*iter(self)])

    def __getitem__(self, position: int | slice) -> Any:
        chosen = list(self)[position]
        return Sequential(*chosen) if isinstance(position, slice) else chosen

    def __setitem__(self, position: int, layer: Any) -> None:
        setattr(self, str(range(len(self))[position]), layer)

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input
