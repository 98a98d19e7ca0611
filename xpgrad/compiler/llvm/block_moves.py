"""Routines that address a matrix by tables of offsets, so that one code serves every shape and layout.

Element (i, j) lies at `rows[i] + columns[j]`. A table comes from a *walk*: pairs of an extent and a stride,
innermost first, the last of which never runs out.
"""

from __future__ import annotations

from collections.abc import Sequence

from xpgrad.compiler.llvm.builder import Reg, lane_numbers
from xpgrad.compiler.llvm.routines import Array, Routine, Word

MOST_AXES = 32
# A table has room for this many entries after its last, which repeat it.
TABLE_SLACK = 32
_ENTRIES_AT_ONCE = 4
_ROWS_AHEAD = 4


def walk_words(axes: Sequence[tuple[int, int]]) -> list[int]:
    """The walk over `axes`, which are extents and strides, outermost first."""
    return [word for axis in (*reversed(axes or [(1, 0)]), (1 << 62, 0)) for word in axis]


def tabulate() -> Routine:
    """(table, walk, first, count): the offsets of `count` positions."""
    b = Routine()
    table, walk, first, count = (
        b.array_parameter(),
        b.array_parameter(),
        b.word_parameter(),
        b.word_parameter(),
    )
    digits, (axis, rest, offset, done) = b.variables(MOST_AXES + 1), (b.variables() for _ in range(4))
    axis[0], rest[0], offset[0], done[0] = 0, first, 0, 0
    with b.forever() as end:
        number, left = axis[0], rest[0]
        extent = walk[number * 2]
        digits[number], rest[0], axis[0] = (digit := left % extent), left // extent, number + 1
        offset[0] += digit * walk[number * 2 + 1]
        b.leave_unless(extent < 1 << 62, end)
    run_length, stride = walk[0], walk[1]
    steps = b.binary(
        "mul", b.splat(stride.reg, _ENTRIES_AT_ONCE), lane_numbers(range(_ENTRIES_AT_ONCE), "i64")
    )
    with b.forever() as end:
        start, origin, digit = done[0], offset[0], digits[0]
        run = (run_length - digit).at_most(count - start)
        with b.each(0, run, _ENTRIES_AT_ONCE) as step:
            offsets = b.binary("add", b.splat((origin + step * stride).reg, _ENTRIES_AT_ONCE), steps)
            (table + (start + step)).store(offsets)
        done[0] = filled = start + run
        b.leave_unless(filled < count, end)
        offset[0], digits[0], axis[0] = origin - digit * stride, 0, 1
        with b.forever() as carried:
            number = axis[0]
            extent, own_stride = walk[number * 2], walk[number * 2 + 1]
            digits[number] = digit = digits[number] + 1
            offset[0] += own_stride
            b.leave_unless(extent <= digit, carried)
            offset[0] -= extent * own_stride
            digits[number], axis[0] = 0, number + 1
    (table + count).store(b.splat(table[count - 1].reg, TABLE_SLACK))
    return b


def are_consecutive(b: Routine, table: Array, count: int) -> Reg:
    expected = b.binary("add", b.splat(table[0].reg, count), lane_numbers(range(count), "i64"))
    same = b.compare("eq", table.load(count), expected)
    return b.compare("eq", b.emit(f"bitcast {same} to i{count}", f"i{count}"), -1)


def leading_runs(b: Routine, tables: Sequence[Array], count: Word, width: int) -> Word:
    """How many entries from the start are, in every table, groups of `width` consecutive offsets."""
    found = b.variables()
    found[0] = 0
    with b.forever() as end:
        first = found[0]
        b.leave_unless(first + width <= count, end)
        for table in tables:
            b.leave_unless(are_consecutive(b, table + first, width), end)
        found[0] = first + width
    return found[0]


def _transposed(b: Routine, columns: Sequence[Array], row: Word, side: int) -> list[Reg]:
    """`side` neighbouring elements of each column, as rows. Shuffles are quick within 128 bits."""
    parts = [(column + row).load(side) for column in columns]
    width = len(columns)
    if width > side:
        parts = [b.shuffle(parts[n], range(width), parts[n + side]) for n in range(side)]
    half = side // 2
    for _ in range(side.bit_length() - 1):
        parts = [
            b.shuffle(
                parts[n],
                [k // side * side + start + k % side // 2 + k % 2 * width for k in range(width)],
                parts[n + half],
            )
            for n in range(half)
            for start in (0, half)
        ]
    return parts


def move(element: str, side: int, width: int) -> Routine:
    """(target, its rows, its columns, source, its rows, its columns, row count, column count): a copy.

    It goes in strips of `width` columns, and is quick where the target's lie side by side. `side` elements
    fill 128 bits.
    """
    b = Routine()
    target, to_rows, to_columns = b.array_parameter(element), b.array_parameter(), b.array_parameter()
    source, rows, columns = b.array_parameter(element), b.array_parameter(), b.array_parameter()
    row_count, column_count, next_row = b.word_parameter(), b.word_parameter(), b.variables()
    # Whole rows at a time are kinder to the cache, as far as both sides allow.
    plain = leading_runs(b, [to_columns, columns], column_count, width)
    with b.given(plain > 0), b.each(0, row_count) as row:
        to, of = target + to_rows[row], source + rows[row]
        ahead = source + rows[row + _ROWS_AHEAD]
        with b.each(0, plain, width) as column:
            offset = columns[column]
            (ahead + offset).prefetch()
            (to + to_columns[column]).store((of + offset).load(width))
    with b.given(plain < column_count), b.each(plain, column_count, width) as first, b.cases() as done:
        is_whole = b.binary(
            "and", first + width <= column_count, are_consecutive(b, to_columns + first, width)
        )
        stop = (first + width).at_most(column_count)
        with b.given(b.binary("xor", is_whole, 1), then=done), b.each(first, stop) as column:
            to, of = target + to_columns[column], source + columns[column]
            with b.each(0, row_count) as row:
                (to + to_rows[row]).store((of + rows[row]).load())
        to = target + to_columns[first]
        with b.given(are_consecutive(b, columns + first, width), then=done):
            of = source + columns[first]
            with b.each(0, row_count) as row:
                (to + to_rows[row]).store((of + rows[row]).load(width))
        own = columns + first
        starts = [source + own[n] for n in range(width)]
        next_row[0] = 0
        with b.forever() as end:
            row = next_row[0]
            b.leave_unless(row < row_count, end)
            offset, places = rows[row], to_rows + row
            with b.cases() as moved:
                is_run = b.binary("and", row + side <= row_count, are_consecutive(b, rows + row, side))
                with b.given(is_run, then=moved):
                    # In the rows of one cache line, every column of the next strip is fetched.
                    turn = own + (row // side * (width // 4 or 1) % width + width)
                    for n in range(width // 4 or 1):
                        (source + turn[n] + offset).prefetch()
                    for n, values in enumerate(_transposed(b, starts, offset, side)):
                        (to + places[n]).store(values)
                    next_row[0] = row + side
                (to + places[0]).store(b.from_lanes([(start + offset).load() for start in starts]))
                next_row[0] = row + 1
    return b
