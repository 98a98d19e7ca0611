"""Dropout, drawn from the default generator."""

from __future__ import annotations

from typing import Any

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.operands import box
from xpgrad.core.random import default_generator
from xpgrad.core.values import dtype_of, placement
from xpgrad.core.xp.statistics import inexact
from xpgrad.nn.functional.arguments import delivered, probability, require_image


def _dropped(input: Any, p: float, training: bool, inplace: bool, rank: int) -> Any:
    """The last `rank` axes share each draw."""
    if probability(p) == 0 or not training:
        return input
    value = inexact(input)
    if rank:
        require_image(value, rank, f"dropout{rank}d")
    shape = (*value.shape[: len(value.shape) - rank], *(1,) * rank)
    dropped = default_generator._events(shape, p, placement(value) or NUMPY)
    scaled = ops.multiply(value, 1 / (1 - float(p)) if p < 1 else 0.0)
    return delivered(box(ops.where(dropped, dtype_of(value).type(0), scaled)), input, inplace)


def dropout(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """Zero each element with probability `p`, and scale the rest by `1 / (1 - p)`."""
    return _dropped(input, p, training, inplace, 0)


def dropout1d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """Dropout of whole channels of (N, C, L) or (C, L)."""
    return _dropped(input, p, training, inplace, 1)


def dropout2d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """Dropout of whole channels of (N, C, H, W). As in PyTorch, fewer axes start with N and C."""
    rank = min(max(len(inexact(input).shape) - 2, 0), 2)
    return _dropped(input, p, training, inplace, rank)


def dropout3d(input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """Dropout of whole channels of (N, C, D, H, W) or (C, D, H, W)."""
    return _dropped(input, p, training, inplace, 3)
