"""Columns that share no row can share a forward pass, and rows that share no column a reverse one."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from xpgrad.jacobians.sparsity.sets import Ints
from xpgrad.sparse.pattern import Pattern

# Using both modes evaluates the function once more, and using symmetry needs a check. In passes:
_COST_OF_SPLITTING = 2


class Colouring(NamedTuple):
    """A colour for each column and each row, or -1; and for each entry, where its value is found.

    An entry is in the forward pass of its column's colour, or if `in_reverse` in the reverse pass of its
    row's. One that is `mirrored` takes the value that its transpose has there.
    """

    of_columns: Ints
    of_rows: Ints
    in_reverse: Ints
    mirrored: Ints

    @property
    def passes(self) -> int:
        return count_of(self.of_columns) + count_of(self.of_rows)

    def transposed(self) -> Colouring:
        return Colouring(self.of_rows, self.of_columns, ~self.in_reverse, self.mirrored)


def count_of(colours: Ints) -> int:
    return int(colours.max(initial=-1)) + 1


def _most_repeats(indices: Ints) -> int:
    return int(np.bincount(indices).max(initial=0))


def _greedy(rows: Ints, cols: Ints, width: int) -> Ints:
    """Each column in turn takes the first colour that none of its rows has yet."""
    counts, colours = np.bincount(cols, minlength=width), np.full(width, -1)
    occupied = np.flatnonzero(counts)
    if _most_repeats(rows) == len(occupied):
        colours[occupied] = np.arange(len(occupied))
        return colours
    by_column = rows[np.argsort(cols, kind="stable")].tolist()
    # For each row, its colours as the bits of an integer.
    used, chosen = [0] * (int(rows.max()) + 1), []
    for start, end in itertools.pairwise([0, *np.cumsum(counts[occupied]).tolist()]):
        own, taken = by_column[start:end], 0
        for row in own:
            taken |= used[row]
        bit = ~taken & (taken + 1)
        for row in own:
            used[row] |= bit
        chosen.append(bit.bit_length() - 1)
    colours[occupied] = chosen
    return colours


class _Entries(NamedTuple):
    """A pattern or its transpose, whose columns are to be coloured."""

    rows: Ints
    cols: Ints
    height: int
    width: int

    def _colours(self, chosen: Ints) -> Ints:
        return _greedy(self.rows[chosen], self.cols[chosen], self.width)

    def apart_from(self, dense: Ints) -> Colouring:
        """The `dense` rows go to the other mode."""
        apart = dense[self.rows]
        of_rows = _greedy(self.cols[apart], self.rows[apart], self.height)
        return Colouring(self._colours(~apart), of_rows, apart, np.zeros_like(apart))

    def passes_apart_from(self, dense: Ints) -> int:
        apart = dense[self.rows]
        return _most_repeats(self.rows[~apart]) + _most_repeats(self.cols[apart])

    def mirroring(self, dense: Ints) -> Colouring:
        """The columns of the `dense` rows have colours of their own, and those rows are read from them."""
        in_column, in_row = dense[self.cols], dense[self.rows]
        first, rest = self._colours(in_column), self._colours(~in_column & ~in_row)
        colours = np.where(rest < 0, first, rest + count_of(first))
        return Colouring(colours, np.full(self.height, -1), np.zeros_like(in_row), in_row & ~in_column)

    def passes_mirroring(self, dense: Ints) -> int:
        in_column = dense[self.cols]
        return _most_repeats(self.rows[in_column]) + _most_repeats(self.rows[~in_column & ~dense[self.rows]])

    def ways(
        self, *, has_other_mode: bool, symmetric: bool
    ) -> Iterator[tuple[int, int, Callable[[], Colouring]]]:
        """Each way to colour, after the least that it may cost and what it costs beside its passes."""
        counts = np.bincount(self.rows, minlength=self.height)
        most = int(counts.max(initial=0))
        yield most, 0, partial(self.apart_from, counts > most)
        # Rows are told apart by the power of two that their counts reach.
        limits = np.unique(np.ceil(np.log2(counts[counts > 0])))[:-1]
        for allowed, passes, colour in (
            (symmetric, self.passes_mirroring, self.mirroring),
            (has_other_mode, self.passes_apart_from, self.apart_from),
        ):
            if allowed and len(limits) and most > 2 + _COST_OF_SPLITTING:
                least, limit = min((passes(counts > 2**limit), limit) for limit in limits)
                yield least + _COST_OF_SPLITTING, _COST_OF_SPLITTING, partial(colour, counts > 2**limit)


def colour(pattern: Pattern, *, forward: bool, reverse: bool, symmetric: bool) -> Colouring:
    """The cheapest colouring found for the modes that there are. Ties go to forward mode."""
    (height, width), ways = pattern.shape, []
    for allowed, other, flips, entries in (
        (forward, reverse, False, _Entries(pattern.rows, pattern.cols, height, width)),
        (reverse, forward, True, _Entries(pattern.cols, pattern.rows, width, height)),
    ):
        if allowed and not (symmetric and flips and forward):
            ways += [(*way, flips) for way in entries.ways(has_other_mode=other, symmetric=symmetric)]
    tried: list[tuple[int, Colouring]] = []
    for least, extra, make, flips in sorted(ways, key=lambda way: way[0]):
        if all(least < cost for cost, _ in tried):
            colouring = make()
            tried.append((colouring.passes + extra, colouring.transposed() if flips else colouring))
    return min(tried, key=lambda entry: entry[0])[1]
