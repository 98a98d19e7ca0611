"""The code for one element of a loop kernel, or a vector of them: its addresses, loads, value and stores."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from xpgrad.backends.base import DType
from xpgrad.compiler.kernel import Buffer, Expr, Index, Statement, has_arithmetic
from xpgrad.compiler.llvm import element_ops
from xpgrad.compiler.llvm.builder import Builder, Reg, constant, element_type, lane_numbers, vector_type
from xpgrad.compiler.llvm.loop_schedule import LARGEST_FIXED, Scheduled, axes_of, wraps_along

SCRATCH = Reg("%scratch", "ptr")


def stored_type(dtype: DType) -> str:
    return "i8" if dtype.kind == "b" else element_type(dtype)


def _is_round(number: float) -> bool:
    return not math.isfinite(number) or (abs(number) <= 8 and (8 * number).is_integer())


class Scope(NamedTuple):
    """The loop counters and values at one depth, and how many lanes the vector axis has there."""

    counters: dict[int, Reg]
    values: dict[Expr, Reg]
    lanes: int


class Elements:
    """Numbers that may differ between otherwise equal kernels go into `words`, not into the text."""

    def __init__(self, kernel: Scheduled) -> None:
        self.kernel = kernel
        self.b = Builder()
        self.depends = axes_of(kernel.expressions)
        self.origins: dict[Buffer, int] = {}
        for access in kernel.accesses():
            self.origins.setdefault(access.buffer, access.index.offset)
        self.pointers = {buffer: self._operand(number) for number, buffer in enumerate(self.origins)}
        self.words: list[int] = []
        self.preamble, self.b.lines = self.b.lines, []
        self._settings: dict[Hashable, Reg] = {}
        self._sizes = {expr.args[1] for expr in self.depends if expr.op == "wrap_index"}

    def word(self, table: str, position: Any, element: str = "i64") -> Reg:
        address = self.b.emit(f"getelementptr i64, ptr {table}, i64 {position}", "ptr")
        return self.b.emit(f"load {element}, {address}", element)

    def _operand(self, number: int) -> Reg:
        base = self.word("%slots", self.word("%operands", 2 * number).name, "ptr")
        return self.b.emit(f"getelementptr i8, {base}, {self.word('%operands', 2 * number + 1)}", "ptr")

    def setting(self, name: Hashable, value: int) -> Reg:
        """`value`, read from the words as the function starts."""
        if name not in self._settings:
            lines, self.b.lines = self.b.lines, self.preamble
            self._settings[name] = self.word("%operands", 2 * len(self.origins) + len(self.words))
            self.words.append(value)
            self.b.lines = lines
        return self._settings[name]

    def size(self, value: int) -> Reg:
        is_fixed = abs(value) <= LARGEST_FIXED or not self.kernel.is_general
        return constant(value, "i64") if is_fixed else self.setting(value, value)

    def at(self, pointer: Reg, element: str, position: Reg | int) -> Reg:
        offset = position if isinstance(position, Reg) else constant(position, "i64")
        return self.b.emit(f"getelementptr {element}, {pointer}, {offset}", "ptr")

    # Memory

    def _position(self, index: Index, origin: int, scope: Scope) -> tuple[Reg, int, list[tuple[Reg, int]]]:
        """The first lane's position less the gathers that differ by lane; the lane stride; those gathers."""
        b, vector = self.b, self.kernel.vector
        gathers = [(b.cast("sext", scope.values[value], "i64"), stride) for value, stride in index.gathers]
        terms = [
            (scope.counters[axis], index.strides[axis]) for axis in self.kernel.order if index.strides[axis]
        ]
        total = constant(index.offset - origin, "i64")
        for value, stride in [*((v, s) for v, s in gathers if v.lanes == 1), *terms]:
            if value.name != "0":
                term = value if stride == 1 else b.binary("mul nsw", value, self.size(stride))
                total = term if total.name == "0" else b.binary("add nsw", total, term)
        stride = 0 if vector is None or scope.lanes == 1 else index.strides[vector]
        return total, stride, [(value, step) for value, step in gathers if value.lanes > 1]

    def _addresses(self, buffer: Buffer, index: Index, scope: Scope) -> tuple[list[Reg], int]:
        """One address and the lanes that lie side by side there; or one address for each lane, and 1."""
        b, element = self.b, stored_type(buffer.dtype)
        position, stride, gathers = self._position(index, self.origins[buffer], scope)
        first = self.at(self.pointers[buffer], element, position)
        if not gathers and stride in (0, 1):
            return [first], scope.lanes if stride else 1
        addresses = []
        for lane in range(scope.lanes):
            offset = constant(lane * stride, "i64")
            for value, step in gathers:
                offset = b.binary("add nsw", b.binary("mul nsw", b.lane(value, lane), step), offset)
            addresses.append(self.at(first, element, offset))
        return addresses, 1

    def _read(self, element: str, address: Reg, lanes: int) -> Reg:
        return self.b.emit(f"load {vector_type(element, lanes)}, {address}, align 1", element, lanes)

    def _load(self, dtype: DType, addresses: Sequence[Reg], lanes: int) -> Reg:
        value = self.b.from_lanes([self._read(stored_type(dtype), address, lanes) for address in addresses])
        return self.b.compare("ne", value, 0) if dtype.kind == "b" else value

    def _load_across_seam(self, load: Expr, wrapped: Expr, scope: Scope) -> Reg:
        """Lanes lie side by side unless they wrap round. Then the two ends are joined in scratch memory."""
        b, lanes, element = self.b, scope.lanes, stored_type(load.dtype)
        others = tuple(gather for gather in load.index.gathers if gather[0] is not wrapped)
        (row,), _ = self._addresses(load.buffer, load.index._replace(gathers=others), scope)
        first = self._wrap(self._position(wrapped.index, 0, scope)[0], wrapped)
        last_whole = self.size(int(wrapped.literal) - lanes)

        def joined() -> list[Reg]:
            for source, target in ((self.at(row, element, last_whole), 0), (row, lanes)):
                end = self._read(element, source, lanes)
                b.lines.append(f"store {end}, {self.at(SCRATCH, element, target)}, align 1")
            return [self.at(SCRATCH, element, b.binary("sub", first, last_whole))]

        straddles = b.compare("sgt", first, last_whole)
        return self._load(load.dtype, b.when(straddles, [self.at(row, element, first)], joined), lanes)

    def store(self, statement: Statement, value: Reg, scope: Scope) -> None:
        b, dtype = self.b, statement.buffer.dtype
        addresses, lanes = self._addresses(statement.buffer, statement.index, scope)
        if statement.combine and not statement.reduces:
            value = element_ops.apply(
                b, statement.combine, [self._load(dtype, addresses, lanes), value], dtype, dtype
            )
        value = b.splat(b.cast("zext", value, stored_type(dtype)), lanes * len(addresses))
        for lane, address in enumerate(addresses):
            b.lines.append(
                f"store {value if len(addresses) == 1 else b.lane(value, lane)}, {address}, align 1"
            )

    # Values

    def _wrap(self, position: Reg, wrapped: Expr) -> Reg:
        b = self.b
        size = b.splat(self.size(int(wrapped.literal)), position.lanes)
        return b.select(b.compare("slt", position, size), position, b.binary("sub", position, size))

    def _literal(self, expr: Expr) -> Reg:
        b, element, dtype = self.b, element_type(expr.dtype), expr.dtype
        is_float = dtype.kind == "f" and has_arithmetic(dtype)
        if not self.kernel.is_general or not (
            expr in self._sizes or (is_float and not _is_round(float(expr.literal)))
        ):
            return constant(expr.literal, element)
        bits = self.setting(expr, int(expr.literal.view(f"i{dtype.itemsize}")))
        return b.cast("bitcast", b.cast("trunc", bits, f"i{8 * dtype.itemsize}"), element)

    def value(self, expr: Expr, scope: Scope) -> Reg:
        b, vector = self.b, self.kernel.vector
        if expr.op == "literal":
            return self._literal(expr)
        if expr.op == "load":
            if (
                vector is not None
                and scope.lanes > 1
                and (seam := wraps_along(expr.index, vector, self.depends))
            ):
                return self._load_across_seam(expr, seam, scope)
            return self._load(expr.dtype, *self._addresses(expr.buffer, expr.index, scope))
        if expr.index:
            position, stride, gathers = self._position(expr.index, 0, scope)
            offsets = [b.binary("mul", value, step) for value, step in gathers]
            if stride:
                offsets.append(lane_numbers([lane * stride for lane in range(scope.lanes)], "i64"))
            for offset in offsets:
                position = b.binary("add", b.splat(position, scope.lanes), offset)
            if expr.op == "wrapped":
                return self._wrap(position, expr)
            return b.cast("trunc", position, element_type(expr.dtype))
        operands = [scope.values[arg] for arg in expr.args]
        return element_ops.apply(b, expr.op, operands, expr.args[-1].dtype, expr.dtype)
