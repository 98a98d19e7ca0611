"""How a contraction runs as a tiled product: which operand is packed, and how the work is cut into tasks.

The choice depends on shapes and strides alone. Costs are in cycles of a processor that starts two vector
multiply-adds in each.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

MOST_ROWS, SHORT_TILE = 576, 4
# The length of a task's rows, and of its runs of terms. Its packed panels must stay in the second cache.
_SIDE_BYTES = 1024
# Cycles to copy an element that lies beside the next one wanted, beside one that is wanted soon, or alone.
_COPY, _TRANSPOSE, _GATHER, _SCATTER = 0.2, 0.4, 0.8, 1.5
# To read an element of the left operand for the first time in a task.
_FETCH = 0.15
# The share of a task that threads are expected to wait for the last one.
_IDLE = 0.3
# To hand an element of the result to another thread.
_MIGRATION = 0.5
_TILE_CYCLES, _TASK_CYCLES, _STEP_CYCLES = 30, 500, 4000
# Less work than this is not worth handing to another thread.
_CHUNK_CYCLES = 12_000
_MOST_PARTIAL_ELEMENTS, _MOST_PACKED_BYTES = 1 << 20, 4 << 20

# Extents and strides, outermost first.
Walk: TypeAlias = tuple[tuple[int, int], ...]
# How many parts the rows, the columns and the terms are cut into.
Parts: TypeAlias = tuple[int, int, int]


class Tile(NamedTuple):
    """`rows` by `vectors` registers of totals, which leave room for one row of the right operand."""

    itemsize: int
    lanes: int
    rows: int
    vectors: int

    @classmethod
    def fitting(cls, itemsize: int, vector_bytes: int, registers: int) -> Tile:
        rows, vectors = (8, 2) if vector_bytes == 64 else (6, registers // 8)
        return cls(itemsize, vector_bytes // itemsize, rows, vectors)

    @property
    def element(self) -> str:
        return "float" if self.itemsize == 4 else "double"

    @property
    def name(self) -> str:
        return f"{self.element}{self.rows}x{self.vectors}x{self.lanes}"

    @property
    def width(self) -> int:
        return self.lanes * self.vectors

    @property
    def strip(self) -> int:
        """The columns that are copied together."""
        return min(self.lanes, 32 // self.itemsize)

    @property
    def most_terms(self) -> int:
        return _SIDE_BYTES // self.itemsize

    @property
    def most_columns(self) -> int:
        return self.most_terms


class Walks(NamedTuple):
    left_batch: Walk
    right_batch: Walk
    result_batch: Walk
    left_rows: Walk
    result_rows: Walk
    right_columns: Walk
    result_columns: Walk
    left_terms: Walk
    right_terms: Walk
    panel_columns: Walk = ()


class Packing(IntEnum):
    """What a step does about the right operand's panels."""

    IN_TASKS = 0
    # It writes them as its result, and does nothing else.
    ONLY = 1
    # Its right operand is such a result.
    DONE = 2


class Header(NamedTuple):
    """Each part of the terms writes a whole result, `result_size` further on. Terms go `run` at a time."""

    rows: int
    columns: int
    terms: int
    rows_parts: int
    columns_parts: int
    terms_parts: int
    row_unit: int
    run: int
    panel_length: int
    packing: Packing
    packs_left: bool
    turns_result: bool
    result_size: int
    tasks: int
    tasks_per_chunk: int


class Layout(NamedTuple):
    cycles: float
    header: Header
    walks: Walks

    @property
    def packs_ahead(self) -> bool:
        return self.header.packing == Packing.DONE


def _walk(extents: Sequence[int], strides: Sequence[int], axes: Sequence[int]) -> Walk:
    walk: list[tuple[int, int]] = []
    for axis in axes:
        extent, stride = extents[axis], strides[axis]
        if walk and walk[-1][1] == extent * stride:
            extent *= walk.pop()[0]
        walk.append((extent, stride))
    return tuple(walk)


def size_of(walk: Walk) -> int:
    return math.prod(extent for extent, _ in walk)


def _share_in_runs(walk: Walk, length: int) -> float:
    """The share of aligned groups of `length` positions that lie side by side."""
    if not walk or walk[-1][1] != 1 or (run := walk[-1][0]) < length:
        return 0.0
    return 1 - (length - math.gcd(run, length)) / run


def _packing(tile: Tile, rows: Walk, columns: Walk) -> float:
    copied, transposed = _share_in_runs(columns, tile.strip), _share_in_runs(rows, 16 // tile.itemsize)
    cycles = copied * _COPY + (1 - copied) * (transposed * _TRANSPOSE + (1 - transposed) * _GATHER)
    return cycles * math.sqrt(tile.itemsize / 4)


def _reading(tile: Tile, walks: Walks) -> tuple[float, float]:
    """The extra cycles for an element of the left operand, if unpacked: in each task, and for each panel."""
    extent, stride = walks.left_terms[-1] if walks.left_terms else (1, 1)
    if (jump := abs(stride) * tile.itemsize) < 64:
        return _FETCH, 0.0
    # A cache set holds few lines, and strides with many factors of two keep to few sets.
    return 2 * _FETCH, 0.4 if min(extent, tile.most_terms) * math.gcd(jump, 4096) > 1 << 15 else 0.02


def _counts(least: int, most: int) -> Iterator[int]:
    count = least + least % 2 * (least > 1)
    for _ in range(5):
        yield min(count, most)
        if count >= most:
            return
        count *= 2


class _Costs:
    """Of one product, with one choice of the left operand."""

    def __init__(self, tile: Tile, walks: Walks, uses: int) -> None:
        self.tile, self.walks, self.uses = tile, walks, uses
        sizes = map(size_of, (walks.result_batch, walks.result_rows, walks.result_columns, walks.left_terms))
        self.batch, self.rows, self.columns, self.terms = batch, rows, columns, terms = tuple(sizes)
        self.panels, self.size = -(-columns // tile.width), batch * rows * columns
        along, across = (
            _share_in_runs(walk, tile.strip) for walk in (walks.result_columns, walks.result_rows)
        )
        is_direct = len(walks.result_columns) == 1 or _share_in_runs(walks.result_columns, tile.width) == 1
        self.turns = across > along
        quick, cycles = (across, _TRANSPOSE) if self.turns else (along, _COPY)
        indirect = columns % tile.width / columns if is_direct and along else 1
        self.storing = self.size * indirect * (quick * cycles + (1 - quick) * _SCATTER)
        self.row_unit = max(tile.strip if self.turns else 1, math.gcd(tile.rows, SHORT_TILE))
        swept = batch * self.panels * max(rows + rows % 2, SHORT_TILE)
        self.sweeping = swept * (
            terms * tile.vectors / 2 + _TILE_CYCLES / tile.rows * -(-terms // tile.most_terms)
        )
        self.packed = batch * terms * self.panels * tile.width
        self.packing_right = self.packed * _packing(tile, walks.right_terms, walks.right_columns)
        self.packing_left = (
            batch * terms * rows * (_packing(tile, walks.left_terms, walks.left_rows) + _FETCH)
        )
        self.for_task, self.for_panel = (batch * terms * rows * cycles for cycles in _reading(tile, walks))

    def left(self, parts: Parts) -> tuple[float, bool]:
        """The cost of the left operand, and whether tasks pack it."""
        reading = self.for_task * parts[1] + self.for_panel * self.panels
        return min((reading, False), (self.packing_left * parts[1], True))

    def right(self, parts: Parts) -> tuple[float, bool]:
        """The cost of the right operand, and whether it is packed ahead."""
        in_tasks = (self.packing_right + self.packed * _FETCH) * parts[0], False
        if self.batch > 1 or self.packed * self.tile.itemsize > _MOST_PACKED_BYTES * min(self.uses, 16):
            return in_tasks
        ahead = (self.packing_right + 2 * self.packed * _FETCH + _STEP_CYCLES) / self.uses
        return min(in_tasks, (ahead + self.packed * _FETCH / 2 * parts[0], True))

    def total(self, parts: Parts) -> float:
        by_rows, by_columns, by_terms = parts
        tasks = self.batch * by_rows * by_columns * by_terms
        total = self.sweeping + self.left(parts)[0] + self.right(parts)[0] + self.storing * by_terms
        total += (self.size * by_terms * 0.6 + _STEP_CYCLES) * (by_terms > 1)
        total += tasks * (_TASK_CYCLES + self.terms / by_terms + self.rows / by_rows)
        # The loops before and after give each thread whole rows.
        if self.batch == 1 and tasks > 1 and (by_columns if self.turns else by_rows) == 1:
            total += self.size * _MIGRATION
        return total + (total if tasks == 1 else max(_IDLE * total / tasks, _CHUNK_CYCLES / 2))

    def options(self) -> list[Parts]:
        tile, row_units = self.tile, -(-self.rows // self.row_unit)
        least = (
            -(-row_units // (MOST_ROWS // self.row_unit)),
            -(-self.panels * tile.width // tile.most_columns),
        )
        most_rows = max(self.rows // (2 * SHORT_TILE), least[0])
        options = [(a, b, 1) for a in _counts(least[0], most_rows) for b in _counts(least[1], self.panels)]
        most_parts = min(self.terms // tile.most_terms, _MOST_PARTIAL_ELEMENTS // self.size)
        return options + [(*least, count) for count in _counts(4, most_parts) if count > 1]

    def layout(self) -> Layout:
        tile, parts = self.tile, min(self.options(), key=self.total)
        cycles, tasks, ahead = self.total(parts), self.batch * math.prod(parts), self.right(parts)[1]
        own_terms = -(-self.terms // (tile.strip * parts[2])) * tile.strip
        run = -(-own_terms // (-(-own_terms // tile.most_terms) * tile.strip)) * tile.strip
        chunks = max(min(int(cycles // _CHUNK_CYCLES), tasks, 1024), 1)
        # The spare row keeps panels from falling in the same cache sets.
        length = (self.terms if ahead else run) + 1
        header = Header(
            *(self.rows, self.columns, self.terms, *parts, self.row_unit, run, length),
            packing=Packing.DONE if ahead else Packing.IN_TASKS,
            packs_left=self.left(parts)[1],
            turns_result=self.turns,
            result_size=self.size,
            tasks=tasks,
            tasks_per_chunk=-(-tasks // chunks),
        )
        panel_columns = (self.panels, length * tile.width), (tile.width, 1)
        return Layout(cycles, header, self.walks._replace(panel_columns=panel_columns))


def packing_layout(tile: Tile, product: Layout) -> Layout:
    old = product.header
    by_columns, by_terms = -(-old.columns // tile.most_columns), -(-old.terms // 64)
    header = old._replace(rows=1, rows_parts=1, columns_parts=by_columns, terms_parts=by_terms, result_size=0)
    chunks = max(min(old.terms * old.columns // (2 * _CHUNK_CYCLES), 64), 1)
    tasks = by_columns * by_terms
    header = header._replace(packing=Packing.ONLY, tasks=tasks, tasks_per_chunk=-(-tasks // chunks))
    return product._replace(header=header)


@functools.lru_cache(maxsize=256)
def best_layout(
    tile: Tile, extents: Sequence[int], reduce: Sequence[int], uses: Sequence[int], *strides: Sequence[int]
) -> tuple[Layout, bool]:
    """Also whether the second operand is the left one."""
    *factors, result = strides
    kept = [axis for axis in range(len(extents)) if axis not in reduce]
    batch = [axis for axis in kept if factors[0][axis] and factors[1][axis]]
    options = []
    for swapped in (False, True):
        left, right = factors[::-1] if swapped else factors
        rows = [axis for axis in kept if not right[axis]]
        columns = [axis for axis in kept if right[axis] and not left[axis]]
        pairs = [(left, batch), (right, batch), (result, batch), (left, rows), (result, rows)]
        pairs += [(right, columns), (result, columns), (left, list(reduce)), (right, list(reduce))]
        walks = Walks(*[_walk(extents, *pair) for pair in pairs])
        options.append((_Costs(tile, walks, uses[not swapped]).layout(), swapped))
    return min(options, key=lambda option: option[0].cycles)
