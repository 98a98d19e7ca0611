"""Dropout as modules, active in training mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from xpgrad.nn import functional as F
from xpgrad.nn.functional.arguments import probability
from xpgrad.nn.module import Module


class _Dropout(Module):
    _function: ClassVar[Callable[..., Any]]

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = probability(p)
        self.inplace = inplace

    def forward(self, input: Any) -> Any:
        return type(self)._function(input, self.p, self.training, self.inplace)


class Dropout(_Dropout):
    """`functional.dropout` as a module."""

    _function = F.dropout


class Dropout1d(_Dropout):
    """`functional.dropout1d` as a module."""

    _function = F.dropout1d


class Dropout2d(_Dropout):
    """`functional.dropout2d` as a module."""

    _function = F.dropout2d


class Dropout3d(_Dropout):
    """`functional.dropout3d` as a module."""

    _function = F.dropout3d
