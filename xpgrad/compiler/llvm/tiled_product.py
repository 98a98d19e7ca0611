"""The one function per dtype that works out every `Tiled` contraction. Shapes reach it as words.

A task is a block of the result, for one matrix of the batch and one part of the terms. For each run of terms
it packs the right operand as panels, which stay in the second cache. A tile of registers then sweeps them
with a few rows of the left operand, which are read where they lie unless that would thrash the cache.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from xpgrad.compiler.llvm import block_moves
from xpgrad.compiler.llvm.block_moves import TABLE_SLACK, leading_runs
from xpgrad.compiler.llvm.builder import Reg, constant
from xpgrad.compiler.llvm.routines import Array, Routine, Word
from xpgrad.compiler.llvm.runner import SCRATCH_BYTES
from xpgrad.compiler.llvm.tiling import MOST_ROWS, SHORT_TILE, Header, Packing, Tile, Walks

_OPERAND_WORDS = 6
_CACHE_LINE = 64


class _Matrix(NamedTuple):
    start: Array
    rows: Array
    columns: Array

    @property
    def transposed(self) -> _Matrix:
        return _Matrix(self.start, self.columns, self.rows)

    def after(self, rows: Word | int, columns: Word | int = 0) -> _Matrix:
        return _Matrix(self.start, self.rows + rows, self.columns + columns)


def _padded(tile: Tile, count: int) -> int:
    """With a spare cache line, rows of this length fall in different sets."""
    return count + _CACHE_LINE // tile.itemsize


def _sweep(tile: Tile, height: int, at_once: int) -> Routine:
    """(left, panels, their length, result, rows, columns, terms, whether to add to the result)."""
    b, element, lanes = Routine(), tile.element, tile.lanes
    left = _Matrix(b.array_parameter(element), b.array_parameter(), b.array_parameter())
    panels, length = b.array_parameter(element), b.word_parameter()
    result = _Matrix(b.array_parameter(element), b.array_parameter(), b.array_parameter())
    row_count, column_count, term_count, adds = (b.word_parameter() for _ in range(4))
    zeros, start = [constant(0, element, lanes)] * (height * tile.vectors), b.word(0).reg
    unrolled = term_count - term_count % at_once
    with b.each(0, row_count, height) as first:
        own, places = left.rows + first, result.rows + first
        rows = [left.start + own[n] for n in range(height)]
        with b.each(0, column_count, tile.width) as column:
            panel, corner = panels + column * length, result.start + result.columns[column]
            # Each panel fetches one row of the next tile.
            ahead = left.start + own[column // tile.width % height + height]

            def steps(count: int, counter: Reg, totals: list[Reg]) -> list[Reg]:
                terms, packed = left.columns + Word(b, counter), panel + Word(b, counter) * tile.width
                for term in range(count):
                    offset, old, totals = terms[term], iter(totals), []
                    right = [
                        (packed + term * tile.width + n * lanes).load(lanes) for n in range(tile.vectors)
                    ]
                    if term == 1:
                        (ahead + offset).prefetch()
                    for row in rows:
                        factor = b.splat((row + offset).load(), lanes)
                        totals += [b.intrinsic("fmuladd", factor, vector, next(old)) for vector in right]
                return totals

            def run(count: int, start: Reg, stop: Word, totals: list[Reg]) -> list[Reg]:
                body = functools.partial(steps, count)
                return b.when(
                    stop > Word(b, start), totals, lambda: b.loop(start, stop.reg, count, totals, body)
                )

            totals = run(at_once, start, unrolled, zeros)
            totals = run(1, unrolled.reg, term_count, totals) if at_once > 1 else totals
            starts = [corner + places[n] for n in range(height)]
            targets = [start + n * lanes for start in starts for n in range(tile.vectors)]
            # Rows past the end repeat the last, so everything is read before anything is written.
            totals = b.when(
                adds > 0,
                totals,
                lambda: [b.binary("fadd", t, at.load(lanes)) for t, at in zip(totals, targets)],
            )
            for total, at in zip(totals, targets):
                at.store(total)
    return b


class _Task:
    def __init__(self, tile: Tile, definitions: set[str]) -> None:
        self.b = b = Routine()
        self.tile, self.definitions = tile, definitions
        slots, operands, self.chunk = b.array_parameter(), b.array_parameter(), b.word_parameter()
        self.memory = b.array_parameter("i8")
        self.words = operands + _OPERAND_WORDS
        self.arrays = [
            Array(b, b.cast("inttoptr", (slots[operands[n]] + operands[n + 1]).reg, "ptr"), tile.element)
            for n in range(0, _OPERAND_WORDS, 2)
        ]
        self._scratch_used = 0

    def setting(self, name: str) -> Word:
        return self.words[Header._fields.index(name)]

    def scratch(self, count: int, element: str = "i64") -> Array:
        start = self.memory + self._scratch_used
        size = count * (8 if element == "i64" else self.tile.itemsize)
        self._scratch_used += size + -size % _CACHE_LINE
        assert self._scratch_used <= SCRATCH_BYTES
        return Array(self.b, start.reg, element)

    def table(self, walk: str, first: Word | int, count: Word | int, most: int) -> Array:
        table, start = (
            self.scratch(most + TABLE_SLACK),
            self.words[len(Header._fields) + Walks._fields.index(walk)],
        )
        self.b.run("tabulate", table, self.words + start, first, count)
        return table

    def fixed_table(self, name: str, count: int, entry: Callable[[int], int]) -> Array:
        name, count = f"@{self.tile.name}.{name}", count + TABLE_SLACK
        entries = ", ".join([f"i64 {entry(n)}" for n in range(count)])
        self.definitions.add(f"{name} = internal constant [{count} x i64] [{entries}], align {_CACHE_LINE}")
        return Array(self.b, Reg(name, "ptr"))

    def part(self, number: Word, axis: str, unit: Word | int) -> tuple[Word, Word, Word, Word]:
        """A task's part of `axis`, its start and its size; and the rest of the task's number."""
        size, parts, unit = self.setting(axis), self.setting(f"{axis}_parts"), self.b.word(unit)
        own, units = number % parts, (size + unit - 1) // unit
        start = own * units // parts * unit
        return own, start, ((own + 1) * units // parts * unit).at_most(size) - start, number // parts

    def choose(self, condition: Reg, first: _Matrix, second: _Matrix) -> _Matrix:
        return _Matrix(*[self.b.choose(condition, *pair) for pair in zip(first, second)])

    def move(self, target: _Matrix, source: _Matrix, rows: Word, columns: Word) -> None:
        self.b.run(f"{self.tile.name}.move", *target, *source, rows, columns)

    def tall_rows(self, rows: Word) -> Word:
        """The rest go in up to two short tiles, so that few rows are worked out for nothing."""
        b, height = self.b, self.tile.rows
        spare = rows % height
        short = b.select(spare <= SHORT_TILE, spare.reg, 0)
        if height + 2 <= 2 * SHORT_TILE:
            has_few = b.binary("and", b.binary("and", spare > 0, spare <= 2), rows > height)
            short = b.select(has_few, (spare + height).reg, short)
        return rows - Word(b, short)

    def write(self, number: Word) -> None:
        b, tile = self.b, self.tile
        width, most_terms, most_columns = tile.width, tile.most_terms, tile.most_columns
        _, first_column, columns, number = self.part(number, "columns", width)
        _, first_row, rows, number = self.part(number, "rows", self.setting("row_unit"))
        part, first_term, terms, matrix = self.part(number, "terms", tile.strip)
        left, right, result_start = (
            array + self.table(f"{name}_batch", matrix, 1, 1)[0]
            for array, name in zip(self.arrays, ("left", "right", "result"))
        )
        left_rows = self.table("left_rows", first_row, rows, MOST_ROWS)
        right_columns = self.table("right_columns", first_column, columns, most_columns)
        result = _Matrix(
            result_start + part * self.setting("result_size"),
            self.table("result_rows", first_row, rows, MOST_ROWS),
            self.table("result_columns", first_column, columns, most_columns),
        )
        run, packs = self.setting("run"), self.setting("packs_left") > 0
        panels = _Matrix(
            self.scratch((most_terms + 1) * most_columns, tile.element),
            self.fixed_table("panel_rows", most_terms, lambda n: n * width),
            self.table("panel_columns", 0, columns.rounded_up(width), most_columns),
        )
        # The left operand is packed like the right, in panels one strip wide.
        strip, distance = tile.strip, _padded(tile, most_terms * tile.strip)
        packed = _Matrix(
            self.scratch((MOST_ROWS // strip + 2) * distance, tile.element),
            self.fixed_table("packed_rows", MOST_ROWS, lambda n: n // strip * distance + n % strip),
            self.fixed_table("packed_terms", most_terms, lambda n: n * strip),
        )
        # The part of the result that tiles cannot write where it lies.
        pitch = _padded(tile, most_columns)
        block = _Matrix(
            self.scratch((MOST_ROWS + tile.rows) * pitch, tile.element),
            self.fixed_table("block_rows", MOST_ROWS, lambda n: n * pitch),
            self.fixed_table("block_columns", most_columns, lambda n: n),
        )
        direct, tall = leading_runs(b, [result.columns], columns, width), self.tall_rows(rows)
        packing, length = self.setting("packing"), self.setting("panel_length")
        multiplies = b.compare("ne", packing.reg, Packing.ONLY.value)
        shared = b.choose(multiplies, right, result_start) + first_column * length
        with b.each(0, terms, run) as done:
            first, count = first_term + done, (terms - done).at_most(run)
            own = b.choose(packing > Packing.IN_TASKS.value, shared + first * width, panels.start)
            with b.given(packing < Packing.DONE.value):
                source = _Matrix(right, self.table("right_terms", first, count, most_terms), right_columns)
                self.move(panels._replace(start=own), source, count, columns.rounded_up(width))
            with b.given(multiplies):
                factor = _Matrix(left, left_rows, self.table("left_terms", first, count, most_terms))
                with b.given(packs):
                    # The rows past the end are packed too, since a tile reads them.
                    self.move(
                        packed.transposed,
                        factor.transposed,
                        count,
                        (rows + (tile.rows - 1)).rounded_up(strip),
                    )
                factor = self.choose(packs, packed, factor)
                with b.each(0, 2) as is_indirect:
                    size = Word(b, b.select(is_indirect > 0, (columns - direct).reg, direct.reg))
                    target, start = (
                        self.choose(is_indirect > 0, block, result),
                        own + is_indirect * direct * length,
                    )
                    with b.given(size > 0):
                        with b.given(tall > 0):
                            b.run(
                                f"{tile.name}.tall", *factor, start, length, *target, tall, size, count, done
                            )
                        with b.given(tall < rows):
                            rest = *factor.after(tall), start, length, *target.after(tall), rows - tall
                            b.run(f"{tile.name}.short", *rest, size, count, done)
        with b.given(b.binary("and", multiplies, direct < columns)):
            target, size, turns = result.after(0, direct), columns - direct, self.setting("turns_result") > 0
            target, block = (self.choose(turns, matrix.transposed, matrix) for matrix in (target, block))
            height = Word(b, b.select(turns, size.reg, rows.reg))
            self.move(target, block, height, size + rows - height)


@functools.cache
def product_text(tile: Tile) -> tuple[str, set[str]]:
    """The function's body, and the definitions that it needs."""
    routines = {
        "tabulate": block_moves.tabulate(),
        f"{tile.name}.move": block_moves.move(tile.element, 16 // tile.itemsize, tile.strip),
        f"{tile.name}.tall": _sweep(tile, tile.rows, 4),
        f"{tile.name}.short": _sweep(tile, SHORT_TILE, 1),
    }
    definitions = {routine.definition(name) for name, routine in routines.items()}
    task = _Task(tile, definitions.union(*[routine.declarations for routine in routines.values()]))
    each = task.setting("tasks_per_chunk")
    first = task.chunk * each
    with task.b.each(first, (first + each).at_most(task.setting("tasks"))) as number:
        task.write(number)
    task.definitions.add(task.b.definition(f"{tile.name}.tasks", is_hot=False))
    call = f"call void @{tile.name}.tasks(ptr %slots, ptr %operands, i64 %chunk, ptr %scratch)"
    return f"{call}\nret void", task.definitions
