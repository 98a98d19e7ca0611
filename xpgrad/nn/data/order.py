"""Which examples each batch has. This is part of the contract: the same in every release."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from xpgrad.core.random import threefry
from xpgrad.errors import ArgumentValueError
from xpgrad.nn.data.mapped import HostArray
from xpgrad.nn.scalars import whole

# Up to this many examples are sorted by random keys. More go through a cipher, which needs no table of them.
_MOST_SORTED = 1 << 16
_ROUNDS = 8
# Epoch `e` draws from this many blocks times `e` onwards.
_BLOCKS_PER_EPOCH = 1 << 40


class Selection(NamedTuple):
    """One batch: its examples, and the length that they are padded to, if that is fixed."""

    ids: HostArray
    width: int | None


def _blocks(seed: int, epoch: int, count: int) -> HostArray:
    counters = np.arange(count, dtype=np.uint64) + np.uint64(epoch * _BLOCKS_PER_EPOCH % 2**64)
    # Once in 2**24 epochs the counters wrap, and the key moves on instead.
    key = np.uint64((seed + epoch * _BLOCKS_PER_EPOCH // 2**64) % 2**64)
    with np.errstate(over="ignore"):
        return threefry(key, counters)  # type: ignore[no-any-return]


def _feistel(size: int, seed: int, epoch: int) -> Callable[[HostArray], HostArray]:
    """A Feistel network on two digits, applied again to what falls outside (Black and Rogaway, 2002)."""
    base = math.isqrt(size - 1) + 1
    tables = (_blocks(seed, epoch, _ROUNDS * base) % np.uint64(base)).astype(np.int64).reshape(_ROUNDS, base)

    def shuffled(positions: HostArray) -> HostArray:
        ids, outside = positions.copy(), np.arange(len(positions))
        while len(outside):
            high, low = np.divmod(ids[outside], base)
            for table in tables:
                high, low = low, (high + table[low]) % base
            ids[outside] = high * base + low
            outside = outside[ids[outside] >= size]
        return ids

    return shuffled


def permutation(size: int, seed: int | None, epoch: int) -> Callable[[HostArray], HostArray]:
    """A function from positions in an epoch to examples. With no seed they are in order."""
    if seed is None:
        return lambda positions: positions
    if size > _MOST_SORTED:
        return _feistel(size, seed, epoch)
    return np.argsort(_blocks(seed, epoch, size), kind="stable").__getitem__


class Batching:
    """Consecutive runs of the epoch's order."""

    widths: list[int] | None = None

    def __init__(self, size: int, batch_size: int, drop_last: bool) -> None:
        self.size, self.batch_size, self.drop_last = size, batch_size, drop_last

    def _count(self, examples: int) -> int:
        return examples // self.batch_size if self.drop_last else -(-examples // self.batch_size)

    def __len__(self) -> int:
        return self._count(self.size)

    def epoch(self, seed: int | None, epoch: int, first: int) -> Iterator[Selection]:
        shuffled = permutation(self.size, seed, epoch)
        for start in range(first * self.batch_size, len(self) * self.batch_size, self.batch_size):
            yield Selection(shuffled(np.arange(start, min(start + self.batch_size, self.size))), None)


def _widths(buckets: Any, lengths: HostArray) -> list[int]:
    if not np.ndim(buckets):
        count, ordered = min(whole("buckets", buckets, 1), len(lengths)), np.sort(lengths)
        return sorted({int(ordered[-(-k * len(lengths) // count) - 1]) for k in range(1, count + 1)})
    widths = sorted({whole("A bucket's length", width, 0) for width in buckets})
    if not widths or (len(lengths) and lengths.max() > widths[-1]):
        raise ArgumentValueError(
            f"The buckets {widths} have no room for the longest sequence, which has {lengths.max(initial=0)} "
            "steps. Add a bucket, or shorten the sequences."
        )
    return widths


class Bucketing(Batching):
    """Each example, in the epoch's order, joins the narrowest bucket that fits. A full bucket is a batch."""

    widths: list[int]

    def __init__(self, lengths: HostArray, buckets: Any, batch_size: int, drop_last: bool) -> None:
        super().__init__(len(lengths), batch_size, drop_last)
        self.widths = _widths(buckets, lengths)
        self._bucket_of = np.searchsorted(self.widths, lengths).astype(np.min_scalar_type(len(self.widths)))
        self._sizes: list[int] = np.bincount(self._bucket_of, minlength=len(self.widths)).tolist()

    def __len__(self) -> int:
        return sum(map(self._count, self._sizes))

    def epoch(self, seed: int | None, epoch: int, first: int) -> Iterator[Selection]:
        if not len(self):
            return
        ids = permutation(self.size, seed, epoch)(np.arange(self.size))
        positions, limits = np.argsort(self._bucket_of[ids], kind="stable"), np.cumsum(self._sizes)
        counts = list(map(self._count, self._sizes))
        buckets = np.repeat(np.arange(len(counts)), counts)
        starts = (limits - self._sizes)[buckets] + self.batch_size * np.concatenate(
            list(map(np.arange, counts))
        )
        ends = np.minimum(starts + self.batch_size, limits[buckets])
        # A batch leaves when its last example arrives.
        for number in np.argsort(positions[ends - 1])[first:]:
            yield Selection(ids[positions[starts[number] : ends[number]]], self.widths[buckets[number]])
