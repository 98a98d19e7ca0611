"""Drawing shapes, axes and arrays."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

Shape = tuple[int, ...]
# Gives a whole number below its argument.
Chooser = Callable[[int], int]


def first_choice(count: int) -> int:
    return 0


class Source:
    """Choices list the most telling option first, since that is the fixed example and where shrinking ends.

    Floats come from a seeded generator, so no kink or tie lies next to them.
    """

    def __init__(self, choose: Chooser, dtypes: Sequence[str]) -> None:
        self.choose = choose
        self.dtypes = dtypes
        self.dtype: str = self.pick(*dtypes)
        self.rng = np.random.default_rng(choose(100))

    def pick(self, *options: Any) -> Any:
        return options[self.choose(len(options)) if len(options) > 1 else 0]

    def flag(self) -> bool:
        return bool(self.choose(2))

    def size(self, least: int = 0) -> int:
        return int(self.pick(*[size for size in (2, 3, 1, 0) if size >= least]))

    def shape(self, min_rank: int = 0, max_rank: int = 3, least: int = 0) -> Shape:
        rank = self.pick(*[rank for rank in (2, 1, 0, 3) if min_rank <= rank <= max_rank])
        return tuple(self.size(least) for _ in range(rank))

    def broadcastable(self, shape: Shape) -> Shape:
        return tuple(self.pick(size, 1) for size in shape[self.pick(*range(len(shape) + 1)) :])

    def axis(self, rank: int) -> int:
        return int(self.pick(*range(-1, -rank - 1, -1), *range(rank)))

    def axes(self, rank: int) -> Any:
        some = tuple(self.pick(axis, axis - rank) for axis in self.order(rank) if self.flag())
        return self.pick(self.axis(rank), None, some) if rank else self.pick(None, ())

    def order(self, rank: int) -> Shape:
        return tuple(self.pick(*itertools.permutations(range(rank)[::-1])))

    def array(self, shape: Shape, low: float = -2.0, high: float = 2.0, dtype: Any = None) -> Any:
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind in "iu":
            least = max(math.ceil(low), 0) if dtype.kind == "u" else math.ceil(low)
            return np.asarray(self.rng.integers(least, math.floor(high) + 1, shape), dtype)
        values: Any = self.rng.uniform(low, high, shape)
        if dtype.kind == "c":
            # Off the real axis, where the branch cuts are.
            values = values + 1j * self.rng.uniform(0.2, 1, shape) * self.rng.choice([-1, 1], shape)
        return np.asarray(values, dtype)

    def any_array(self, min_rank: int = 0, max_rank: int = 3, least: int = 0) -> Any:
        return self.array(self.shape(min_rank, max_rank, least))

    def indices(self, shape: Shape, size: int) -> Any:
        return self.array(shape, -size, size - 1, "int64")

    def matrices(self) -> Any:
        size = self.size(1)
        scale = self.pick(4, -4) * np.eye(size)
        return (self.array((*self.shape(max_rank=1), size, size), -1, 1) + scale).astype(self.dtype)
