"""How a contraction runs as a tiled product: which operand is packed, and how the work is cut into tasks.

The choice depends on shapes and strides alone. Costs are in cycles of a processor that starts two vector
multiply-adds in each.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from xpgrad.compiler.kernel import Buffer, Contraction, Expr, Kernel
from xpgrad.compiler.llvm.block_moves import MOST_AXES, walk_words

MOST_ROWS, SHORT_TILE = 576, 4
# The length of a task's rows, and of its runs of terms. Its packed panels must stay in the second cache.
_SIDE_BYTES = 1024
# Cycles to copy an element that lies beside the next one wanted, beside one that is wanted soon, or alone.
_COPY, _TRANSPOSE, _GATHER, _SCATTER = 0.2, 0.4, 0.8, 1.5
# To read an element of the left operand for the first time in a task.
_FETCH = 0.15
# The share of a task that threads are expected to wait for the last one.
_IDLE = 0.3
_TILE_CYCLES, _TASK_CYCLES = 30, 500
# Less work than this is not worth handing to another thread.
_CHUNK_CYCLES = 12_000
_MOST_PARTIAL_ELEMENTS = 1 << 20

# Extents and strides, outermost first.
Walk: TypeAlias = tuple[tuple[int, int], ...]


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

    most_columns = most_terms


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
    packs_left: int
    turns_result: int
    result_size: int
    tasks: int
    tasks_per_chunk: int


class Layout(NamedTuple):
    cycles: float
    header: Header
    walks: Walks


class Tiled(Kernel):
    """A contraction that is `left @ right`."""

    __slots__ = ("layout", "left", "right", "tile")
    layout: Layout
    left: Expr
    right: Expr
    tile: Tile

    @property
    def chunks(self) -> int:
        return -(-self.layout.header.tasks // self.layout.header.tasks_per_chunk)

    def describe(self) -> str:
        header, batch = self.layout.header, _size(self.layout.walks.result_batch)
        stack = f"{batch} x " * (batch > 1)
        return f"product of {stack}{header.rows} x {header.terms} and {header.terms} x {header.columns}"

    def operands(self) -> list[tuple[Buffer, int]]:
        return [
            (access.buffer, access.index.offset) for access in (self.left, self.right, self.statements[0])
        ]

    def words(self) -> tuple[int, ...]:
        """The header, where each walk starts, and the walks."""
        starts, rest = [], list[int]()
        for walk in self.layout.walks:
            starts.append(len(Header._fields) + len(Walks._fields) + len(rest))
            rest += walk_words(walk)
        return (*self.layout.header, *starts, *rest)


def _walk(extents: Sequence[int], strides: Sequence[int], axes: Sequence[int]) -> Walk:
    walk: list[tuple[int, int]] = []
    for axis in axes:
        extent, stride = extents[axis], strides[axis]
        if walk and walk[-1][1] == extent * stride:
            extent *= walk.pop()[0]
        walk.append((extent, stride))
    return tuple(walk)


def _size(walk: Walk) -> int:
    return math.prod(extent for extent, _ in walk)


def _share_in_runs(walk: Walk, length: int) -> float:
    """The share of aligned groups of `length` positions that lie side by side."""
    if not walk or walk[-1][1] != 1 or (run := walk[-1][0]) < length:
        return 0.0
    return 1 - (length - math.gcd(run, length)) / run


def _packing(tile: Tile, rows: Walk, columns: Walk) -> float:
    copied, transposed = _share_in_runs(columns, tile.strip), _share_in_runs(rows, 16 // tile.itemsize)
    cycles = copied * _COPY + (1 - copied) * (transposed * _TRANSPOSE + (1 - transposed) * _GATHER)
    return cycles * (tile.itemsize / 4) ** 0.5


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


def _layout(tile: Tile, walks: Walks) -> Layout:
    batch, rows, columns, terms = map(
        _size, (walks.result_batch, walks.result_rows, walks.result_columns, walks.left_terms)
    )
    panels, size = -(-columns // tile.width), batch * rows * columns
    along, across = (_share_in_runs(walk, tile.strip) for walk in (walks.result_columns, walks.result_rows))
    is_direct = len(walks.result_columns) == 1 or _share_in_runs(walks.result_columns, tile.width) == 1
    turns = across > along
    storing = (
        across * _TRANSPOSE + (1 - across) * _SCATTER if turns else along * _COPY + (1 - along) * _SCATTER
    )
    storing *= size * (columns % tile.width / columns if is_direct and along else 1)
    row_unit = math.lcm(tile.rows, tile.strip) if turns else tile.rows
    row_units = -(-rows // row_unit)
    swept = batch * panels * max(rows + rows % 2, SHORT_TILE)
    fixed = swept * (terms * tile.vectors / 2 + _TILE_CYCLES / tile.rows * -(-terms // tile.most_terms))
    packing_right = (
        batch * terms * panels * tile.width * _packing(tile, walks.right_terms, walks.right_columns)
    )
    packing_left = batch * terms * rows * (_packing(tile, walks.left_terms, walks.left_rows) + _FETCH)
    for_task, for_panel = (batch * terms * rows * cycles for cycles in _reading(tile, walks))

    def packs(by_columns: int) -> bool:
        return packing_left * by_columns < for_task * by_columns + for_panel * panels

    def estimate(parts: tuple[int, int, int]) -> float:
        by_rows, by_columns, by_terms = parts
        tasks = batch * by_rows * by_columns * by_terms
        total = fixed + packing_right * by_rows
        total += min(packing_left * by_columns, for_task * by_columns + for_panel * panels)
        total += storing * by_terms + (size * by_terms * 0.6 + 3000) * (by_terms > 1)
        total += tasks * (_TASK_CYCLES + terms / by_terms + rows / by_rows)
        return total + (total if tasks == 1 else max(_IDLE * total / tasks, _CHUNK_CYCLES / 2))

    least = -(-row_units // (MOST_ROWS // row_unit)), -(-panels * tile.width // tile.most_columns)
    options = [(a, b, 1) for a in _counts(least[0], row_units) for b in _counts(least[1], panels)]
    most_parts = min(terms // tile.most_terms, _MOST_PARTIAL_ELEMENTS // size)
    options += [(*least, count) for count in _counts(4, most_parts) if count > 1]
    parts = min(options, key=estimate)
    cycles, tasks = estimate(parts), batch * math.prod(parts)
    own_terms = -(-terms // (tile.strip * parts[2])) * tile.strip
    run = -(-own_terms // (-(-own_terms // tile.most_terms) * tile.strip)) * tile.strip
    chunks = max(min(int(cycles // _CHUNK_CYCLES), tasks, 1024), 1)
    header = Header(
        rows, columns, terms, *parts, row_unit, run, packs(parts[1]), turns, size, tasks, -(-tasks // chunks)
    )
    panel_columns = (panels, (run + 1) * tile.width), (tile.width, 1)
    return Layout(cycles, header, walks._replace(panel_columns=panel_columns))


@functools.lru_cache(maxsize=256)
def _best_layout(
    tile: Tile, extents: Sequence[int], reduce: Sequence[int], *strides: Sequence[int]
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
        pairs += [(right, columns), (result, columns), (left, reduce), (right, reduce)]
        options.append((_layout(tile, Walks(*[_walk(extents, *pair) for pair in pairs])), swapped))
    return min(options, key=lambda option: option[0].cycles)


def tiled(kernel: Contraction, vector_bytes: int, registers: int) -> Tiled | None:
    """None if there is no tiled code for it."""
    (statement,) = kernel.statements
    dtype, factors = statement.value.dtype, statement.value.args
    if dtype.kind != "f" or len(kernel.extents) > MOST_AXES:
        return None
    result = Tiled(kernel.extents, [statement], kernel.reduce)
    result.tile = Tile.fitting(dtype.itemsize, vector_bytes, registers)
    strides = [access.index.strides for access in (*factors, statement)]
    result.layout, swapped = _best_layout(result.tile, kernel.extents, kernel.reduce, *strides)
    result.left, result.right = factors[::-1] if swapped else factors
    return result
