"""Sets of input elements, each known by a label, so that moving an array about moves only its labels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from xpgrad.errors import TooLargeError
from xpgrad.jacobians.memory import require_room

Ints: TypeAlias = "np.ndarray[Any, Any]"

# A member of a set takes this many bytes while sets are merged, and later while they are coloured.
_WORKING_BYTES = 48
# Beyond this many members, it pays to look for groups that are alike before merging each.
_WORTH_COMPARING = 1 << 20


def distinct(keys: Ints) -> Ints:
    keys = np.sort(keys, axis=None)
    return keys[np.concatenate([[True], keys[1:] != keys[:-1]])] if keys.size else keys


def _appended(buffer: Ints, used: int, new: Ints) -> Ints:
    if used + len(new) > len(buffer):
        buffer = np.concatenate([buffer[:used], np.empty(used + len(new), buffer.dtype)])
    buffer[used : used + len(new)] = new
    return buffer


class Sets:
    """Label 0 is the empty set, and label `k + 1` holds element `k` alone."""

    def __init__(self, elements: int, most: float) -> None:
        self.elements, self._most = elements, most
        self._count = elements + 1
        self._members = np.arange(elements, dtype=np.int32 if elements < 2**31 else np.int64)
        self._starts = np.concatenate([[0], np.arange(elements + 1)])

    def require_room(self, entries: int) -> None:
        what = f"A sparsity pattern with {entries:,} entries"
        if entries > self._most:
            raise TooLargeError(f"{what} is larger than was allowed.")
        require_room(
            entries * _WORKING_BYTES,
            None,
            what,
            "Something in the function makes many results depend on many arguments, such as a sum, a solve "
            "or a loop of unknown length. Give the pattern if you know a smaller one, or use xg.jvp and "
            "xg.vjp.",
        )

    def sizes(self, labels: Ints) -> Ints:
        return self._starts[labels + 1] - self._starts[labels]  # type: ignore[no-any-return]

    def members(self, labels: Ints) -> tuple[Ints, Ints]:
        """For a vector of labels, the size of each set, and their sorted members end to end."""
        sizes = self.sizes(labels)
        ends = np.cumsum(sizes)
        total = int(ends[-1]) if len(ends) else 0
        self.require_room(total + int(self._starts[self._count]) // 8)
        return sizes, self._members[np.repeat(self._starts[labels] - ends + sizes, sizes) + np.arange(total)]

    def _added(self, sizes: Ints, members: Ints) -> Ints:
        first, used = self._count, int(self._starts[self._count])
        self._members = _appended(self._members, used, members)
        self._starts = _appended(self._starts, first + 1, used + np.cumsum(sizes))
        self._count += len(sizes)
        return np.arange(first, self._count)

    def _unions(self, labels: Ints, firsts: Ints) -> Ints:
        """The union of each run of `labels`; the runs begin at `firsts`, and none is empty."""
        sizes, members = self.members(labels)
        owners = np.repeat(np.arange(len(firsts)) * self.elements, np.add.reduceat(sizes, firsts))
        owners, members = np.divmod(distinct(owners + members), self.elements)
        totals = np.bincount(owners, minlength=len(firsts))
        # A set that holds all the others is the union, which keeps long chains of ops from growing the store.
        largest, result = np.divmod(np.maximum.reduceat(sizes * self._count + labels, firsts), self._count)
        is_new = totals > largest
        result[is_new] = self._added(totals[is_new], members[is_new[owners]])
        return result

    def union(self, a: Ints, b: Ints) -> Ints:
        """Element by element, with broadcasting."""
        if a is b:
            return a
        low, result = np.minimum(a, b), np.array(np.maximum(a, b))
        if (differ := (low != 0) & (low != result)).any():
            keys, count = low[differ] * self._count + result[differ], self._count
            pairs, positions = np.unique(keys, return_inverse=True) if len(keys) > 1 else (keys, 0)
            labels = np.stack(np.divmod(pairs, count), axis=1).ravel()
            result[differ] = self._unions(labels, np.arange(0, len(labels), 2))[positions]
        return result

    def grouped(self, groups: Ints, labels: Ints, count: int) -> Ints:
        """For each of `count` groups, the union of the `labels` that `groups` puts in it."""
        groups, labels = np.divmod(distinct((groups * self._count + labels)[labels != 0]), self._count)
        result = np.zeros(count, np.int64)
        if len(groups):
            firsts = np.flatnonzero(np.concatenate([[True], groups[1:] != groups[:-1]]))
            result[groups[firsts]] = labels if len(firsts) == len(labels) else self._unions(labels, firsts)
        return result

    def along(self, labels: Ints, axes: Sequence[int]) -> Ints:
        """The union over `axes`, which stay with size 1."""
        shape = [1 if axis in axes else size for axis, size in enumerate(labels.shape)]
        last = range(labels.ndim - len(axes), labels.ndim)
        width = math.prod(labels.shape[axis] for axis in axes)
        rows = np.moveaxis(labels, axes, last).reshape(math.prod(shape), width)
        positions: Any = slice(None)
        if len(rows) > 1 and self.sizes(rows).sum() > max(_WORTH_COMPARING, 32 * rows.size):
            rows, positions = np.unique(rows, axis=0, return_inverse=True)
        return np.reshape(self.grouped(np.arange(len(rows))[:, None], rows, len(rows))[positions], shape)

    def are_same(self, a: Ints, b: Ints) -> bool:
        sizes = self.sizes(a)
        return np.array_equal(sizes, self.sizes(b)) and np.array_equal(sizes, self.sizes(self.union(a, b)))
