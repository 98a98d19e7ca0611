"""The one function per dtype that works out every `Tiled` contraction. Shapes reach it as words.

A task is a block of the result, for one matrix of the batch and one part of the terms. For each run of terms
it packs a panel of the right operand, which stays in the first cache, and sweeps the rows with a tile of
registers. The left operand is read where it lies, unless its layout would thrash the cache.
"""

from __future__ import annotations

import functools

from xpgrad.compiler.llvm import block_moves
from xpgrad.compiler.llvm.block_moves import TABLE_SLACK, are_consecutive
from xpgrad.compiler.llvm.builder import Reg, constant
from xpgrad.compiler.llvm.routines import Array, Routine, Word
from xpgrad.compiler.llvm.runner import SCRATCH_BYTES
from xpgrad.compiler.llvm.tiling import MOST_PANELS, MOST_ROWS, SHORT_TILE, Header, Tile, Walks

_OPERAND_WORDS = 6
_PREFETCH = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"


def _sweep(tile: Tile, height: int) -> Routine:
    """(left, its rows, its terms, term count, panel, result, its rows, row count, whether to add)."""
    b, element, lanes = Routine(), tile.element, tile.lanes
    left, left_rows, terms = b.array_parameter(element), b.array_parameter(), b.array_parameter()
    term_count, panel = b.word_parameter(), b.array_parameter(element)
    result, result_rows = b.array_parameter(element), b.array_parameter()
    row_count, adds = b.word_parameter(), b.word_parameter()
    zeros = [constant(0, element, lanes)] * (height * tile.vectors)
    with b.each(0, row_count, height) as first:
        own, places = left_rows + first, result_rows + first
        rows = [left + own[n] for n in range(height)]
        for n in range(height):
            last = result + places[n] + (tile.width - 1)
            b.lines.append(f"call void @llvm.prefetch.p0({last.reg}, i32 1, i32 3, i32 1)")

        def step(counter: Reg, totals: list[Reg]) -> list[Reg]:
            term = Word(b, counter)
            offset, packed = terms[term], panel + term * tile.width
            right = [(packed + n * lanes).load(lanes) for n in range(tile.vectors)]
            old, new = iter(totals), []
            for row in rows:
                factor = b.splat((row + offset).load(), lanes)
                new += [b.intrinsic("fmuladd", factor, vector, next(old)) for vector in right]
            return new

        totals = b.loop(b.word(0).reg, term_count.reg, 1, zeros, step)
        starts = [result + places[n] for n in range(height)]
        targets = [start + n * lanes for start in starts for n in range(tile.vectors)]
        # Rows past the end repeat the last, so everything is read before anything is written.
        totals = b.when(
            adds > 0, totals, lambda: [b.binary("fadd", t, at.load(lanes)) for t, at in zip(totals, targets)]
        )
        for total, at in zip(totals, targets):
            at.store(total)
    return b


class _Task:
    def __init__(self, tile: Tile, definitions: set[str]) -> None:
        self.b = b = Routine()
        self.tile, self.definitions = tile, definitions
        slots, operands = (Array(b, Reg(name, "ptr")) for name in ("%slots", "%operands"))
        self.words = operands + _OPERAND_WORDS
        self.arrays = [
            Array(b, b.cast("inttoptr", (slots[operands[n]] + operands[n + 1]).reg, "ptr"), tile.element)
            for n in range(0, _OPERAND_WORDS, 2)
        ]
        self._scratch_used = 0

    def setting(self, name: str) -> Word:
        return self.words[Header._fields.index(name)]

    def scratch(self, count: int, element: str = "i64") -> Array:
        start = Array(self.b, Reg("%scratch", "ptr"), "i8") + self._scratch_used
        self._scratch_used += -(-count * (8 if element == "i64" else self.tile.itemsize) // 64) * 64
        assert self._scratch_used <= SCRATCH_BYTES
        return Array(self.b, start.reg, element)

    def table(self, walk: str, first: Word, count: Word | int, most: int) -> Array:
        table, start = (
            self.scratch(most + TABLE_SLACK),
            self.words[len(Header._fields) + Walks._fields.index(walk)],
        )
        self.b.run("tabulate", table, self.words + start, first, count)
        return table

    def multiples(self, step: int) -> Array:
        count, name = max(MOST_ROWS, self.tile.most_terms) + TABLE_SLACK, f"@{self.tile.name}.multiples{step}"
        entries = ", ".join(f"i64 {n * step}" for n in range(count))
        self.definitions.add(f"{name} = internal constant [{count} x i64] [{entries}], align 64")
        return Array(self.b, Reg(name, "ptr"))

    def part(self, number: Word, axis: str, unit: Word | int) -> tuple[Word, Word, Word, Word]:
        """A task's part of `axis`, its start and its size; and the rest of the task's number."""
        size, parts, unit = self.setting(axis), self.setting(f"{axis}_parts"), self.b.word(unit)
        own, units = number % parts, (size + unit - 1) // unit
        start = own * units // parts * unit
        return own, start, ((own + 1) * units // parts * unit).at_most(size) - start, number // parts

    def sweep(
        self, left: Array, rows: Array, terms: Array, count: Word, panel: Array, *rest: Array | Word
    ) -> None:
        """Whole tiles, then up to two short ones, so that few rows are worked out for nothing."""
        b, height = self.b, self.tile.rows
        result, result_rows, row_count, adds = rest
        assert isinstance(row_count, Word)
        spare = row_count % height
        short = b.select(spare <= SHORT_TILE, spare.reg, 0)
        if height + 2 <= 2 * SHORT_TILE:
            has_few = b.binary("and", b.binary("and", spare > 0, spare <= 2), row_count > height)
            short = b.select(has_few, (spare + height).reg, short)
        tall = row_count - Word(b, short)
        with b.given(tall > 0):
            b.run(f"{self.tile.name}.tall", left, rows, terms, count, panel, result, result_rows, tall, adds)
        with b.given(tall < row_count):
            others = result, result_rows + tall, Word(b, short), adds
            b.run(f"{self.tile.name}.short", left, rows + tall, terms, count, panel, *others)

    def write(self, number: Word) -> None:
        b, tile, move = self.b, self.tile, f"{self.tile.name}.move"
        width, most_terms, most_columns = tile.width, tile.most_terms, MOST_PANELS * tile.width
        _, first_column, columns, number = self.part(number, "columns", width)
        _, first_row, rows, number = self.part(number, "rows", self.setting("row_unit"))
        part, first_term, terms, matrix = self.part(number, "terms", tile.strip)
        left, right, result = (
            array + self.table(f"{name}_batch", matrix, 1, 1)[0]
            for array, name in zip(self.arrays, ("left", "right", "result"))
        )
        result += part * self.setting("result_size")
        left_rows, result_rows = (
            self.table(w, first_row, rows, MOST_ROWS) for w in ("left_rows", "result_rows")
        )
        right_columns, result_columns = (
            self.table(walk, first_column, columns, most_columns)
            for walk in ("right_columns", "result_columns")
        )
        # A packed row has a spare cache line, so that rows fall in different sets.
        pitch = most_terms + 64 // tile.itemsize
        in_order, panel_rows, packed_rows = map(self.multiples, (1, width, pitch))
        panel, packed, block = (
            self.scratch(count, tile.element)
            for count in (
                most_terms * width,
                (MOST_ROWS + tile.rows) * pitch,
                (MOST_ROWS + tile.rows) * most_columns,
            )
        )
        run, packs = self.setting("run"), self.setting("packs_left") > 0
        with b.each(0, terms, run) as done:
            count = (terms - done).at_most(run)
            left_terms, right_terms = (
                self.table(walk, first_term + done, count, most_terms)
                for walk in ("left_terms", "right_terms")
            )
            with b.given(packs):
                whole_strips = count.rounded_up(tile.strip)
                # The rows past the end are packed too, since a tile reads them.
                b.run(
                    move,
                    packed,
                    packed_rows,
                    in_order,
                    left,
                    left_rows,
                    left_terms,
                    rows + tile.rows,
                    whole_strips,
                )
            operand = [
                b.choose(packs, *pair)
                for pair in ((packed, left), (packed_rows, left_rows), (in_order, left_terms))
            ]
            with b.each(0, columns, width) as column:
                b.run(
                    move,
                    panel,
                    panel_rows,
                    in_order,
                    right,
                    right_terms,
                    right_columns + column,
                    count,
                    width,
                )
                places, own_block = result_columns + column, block + column * (MOST_ROWS + tile.rows)
                is_direct = are_consecutive(b, places, width)
                target = b.choose(is_direct, result + places[0], own_block)
                self.sweep(
                    *operand, count, panel, target, b.choose(is_direct, result_rows, panel_rows), rows, done
                )
                with b.given(b.binary("and", b.binary("xor", is_direct, 1), terms <= done + count)):
                    size = (columns - column).at_most(width)
                    b.run(move, result, places, result_rows, own_block, in_order, panel_rows, size, rows)


@functools.cache
def product_text(tile: Tile) -> tuple[str, set[str]]:
    """The function's body, and the definitions that it needs."""
    routines = {
        "tabulate": block_moves.tabulate(),
        f"{tile.name}.move": block_moves.move(tile.element, 16 // tile.itemsize, tile.strip),
        f"{tile.name}.tall": _sweep(tile, tile.rows),
        f"{tile.name}.short": _sweep(tile, SHORT_TILE),
    }
    definitions = {_PREFETCH, *(routine.definition(name) for name, routine in routines.items())}
    task = _Task(tile, definitions.union(*[routine.declarations for routine in routines.values()]))
    each = task.setting("tasks_per_chunk")
    first = Word(task.b, Reg("%chunk", "i64")) * each
    with task.b.each(first, (first + each).at_most(task.setting("tasks"))) as number:
        task.write(number)
    return task.b.body(), task.definitions
