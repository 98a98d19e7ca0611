"""A scheduled kernel as an LLVM function of the kind that `runner` calls.

Operand `n` is two words, a slot and a byte offset from the pointer in that slot. The text holds no
addresses and no names, so equal kernels have equal text.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.compiler.kernel import Buffer, Expr, Index, Statement, in_order
from xpgrad.compiler.llvm import element_ops
from xpgrad.compiler.llvm.builder import (
    FUNCTION_ATTRIBUTES,
    Builder,
    Reg,
    constant,
    element_type,
    lane_numbers,
    vector_type,
)
from xpgrad.compiler.llvm.runner import BAD_INDEX
from xpgrad.compiler.llvm.schedule import Generated, Scheduled, axes_of
from xpgrad.compiler.llvm.tiled_product import product_text
from xpgrad.compiler.llvm.tiling import Tiled

_CHUNK = Reg("%chunk", "i64")


class Rendered(NamedTuple):
    """`operands` gives each buffer with the element that the function's pointer to it must be at.

    `words` follow the operands. `declarations` are whole declarations or definitions that `body` needs.
    """

    body: str
    declarations: set[str]
    operands: list[tuple[Buffer, int]]
    words: tuple[int, ...] = ()


def _identity(combine: str | None, dtype: DType) -> Any:
    if combine in ("add", "multiply"):
        return int(combine == "multiply")
    if dtype.kind == "f":
        return -math.inf if combine == "maximum" else math.inf
    return np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max


def _stored_type(dtype: DType) -> str:
    return "i8" if dtype.kind == "b" else element_type(dtype)


class _Scope(NamedTuple):
    """The loop counters and values at one depth, and how many lanes the vector axis has there."""

    counters: dict[int, Reg]
    values: dict[Expr, Reg]
    lanes: int


class _Renderer:
    def __init__(self, kernel: Scheduled) -> None:
        self.kernel = kernel
        self.b = Builder()
        expressions = in_order(kernel.statements)
        self.reductions = [statement for statement in kernel.statements if statement.reduces]
        # Each expression is worked out in the outermost loop that has all its counters.
        self.at_depth: list[list[Expr]] = [[] for _ in range(len(kernel.order) + 1)]
        for expr, axes in axes_of(expressions).items():
            self.at_depth[max((kernel.order.index(axis) + 1 for axis in axes), default=0)].append(expr)
        self.origins: dict[Buffer, int] = {}
        loads = [(expr.buffer, expr.index) for expr in expressions if expr.op == "load"]
        for buffer, index in loads + [(statement.buffer, statement.index) for statement in kernel.statements]:
            self.origins.setdefault(buffer, index.offset)
        self.pointers = {buffer: self._operand(number) for number, buffer in enumerate(self.origins)}

    def _word(self, table: str, position: Any, element: str = "i64") -> Reg:
        return self.b.emit(
            f"load {element}, {self.b.emit(f'getelementptr i64, ptr {table}, i64 {position}', 'ptr')}",
            element,
        )

    def _operand(self, number: int) -> Reg:
        base = self._word("%slots", self._word("%operands", 2 * number).name, "ptr")
        return self.b.emit(f"getelementptr i8, {base}, {self._word('%operands', 2 * number + 1)}", "ptr")

    # Memory

    def _position(self, index: Index, origin: int, scope: _Scope) -> tuple[Reg, int, list[tuple[Reg, int]]]:
        """The first lane's position less the gathers that differ by lane; the lane stride; those gathers."""
        b, vector = self.b, self.kernel.vector
        gathers = [(b.cast("sext", scope.values[value], "i64"), stride) for value, stride in index.gathers]
        terms = [
            (scope.counters[axis], index.strides[axis]) for axis in self.kernel.order if index.strides[axis]
        ]
        total = constant(index.offset - origin, "i64")
        for value, stride in [*((v, s) for v, s in gathers if v.lanes == 1), *terms]:
            term = value if stride == 1 else b.binary("mul nsw", value, stride)
            total = term if total.name == "0" else b.binary("add nsw", total, term)
        stride = 0 if vector is None or scope.lanes == 1 else index.strides[vector]
        return total, stride, [(value, step) for value, step in gathers if value.lanes > 1]

    def _addresses(self, buffer: Buffer, index: Index, scope: _Scope) -> tuple[list[Reg], int]:
        """One address and the lanes that lie side by side there; or one address for each lane, and 1."""
        b, element = self.b, _stored_type(buffer.dtype)
        position, stride, gathers = self._position(index, self.origins[buffer], scope)
        first = b.emit(f"getelementptr {element}, {self.pointers[buffer]}, {position}", "ptr")
        if not gathers and stride in (0, 1):
            return [first], scope.lanes if stride else 1
        addresses = []
        for lane in range(scope.lanes):
            offset = constant(lane * stride, "i64")
            for value, step in gathers:
                offset = b.binary("add nsw", b.binary("mul nsw", b.lane(value, lane), step), offset)
            addresses.append(b.emit(f"getelementptr {element}, {first}, {offset}", "ptr"))
        return addresses, 1

    def _load(self, dtype: DType, addresses: Sequence[Reg], lanes: int) -> Reg:
        b, element = self.b, _stored_type(dtype)
        value = b.from_lanes(
            [b.emit(f"load {vector_type(element, lanes)}, {a}, align 1", element, lanes) for a in addresses]
        )
        return b.compare("ne", value, 0) if dtype.kind == "b" else value

    def _store(self, statement: Statement, value: Reg, scope: _Scope) -> None:
        b, dtype = self.b, statement.buffer.dtype
        addresses, lanes = self._addresses(statement.buffer, statement.index, scope)
        if statement.combine and not statement.reduces:
            value = element_ops.apply(
                b, statement.combine, [self._load(dtype, addresses, lanes), value], dtype, dtype
            )
        value = b.splat(b.cast("zext", value, _stored_type(dtype)), lanes * len(addresses))
        for lane, address in enumerate(addresses):
            b.lines.append(
                f"store {value if len(addresses) == 1 else b.lane(value, lane)}, {address}, align 1"
            )

    # Values

    def _value(self, expr: Expr, scope: _Scope) -> Reg:
        b = self.b
        if expr.op == "literal":
            return constant(expr.literal, element_type(expr.dtype))
        if expr.op == "load":
            return self._load(expr.dtype, *self._addresses(expr.buffer, expr.index, scope))
        if expr.op == "position":
            position, stride, _ = self._position(expr.index, 0, scope)
            if stride:
                steps = lane_numbers([lane * stride for lane in range(scope.lanes)], "i64")
                position = b.binary("add", b.splat(position, scope.lanes), steps)
            return b.cast("trunc", position, element_type(expr.dtype))
        return element_ops.apply(
            b, expr.op, [scope.values[arg] for arg in expr.args], expr.args[-1].dtype, expr.dtype
        )

    # Reductions

    def _combine(self, statement: Statement, *values: Reg) -> Reg:
        dtype = self.kernel.accumulator(statement)
        return element_ops.apply(self.b, statement.combine or "", values, dtype, dtype)

    def _start(self, statement: Statement, scope: _Scope) -> Reg:
        dtype = self.kernel.accumulator(statement)
        lanes = self.kernel.lanes if self.kernel.vector in self.kernel.reduce else scope.lanes
        return constant(_identity(statement.combine, dtype), element_type(dtype), lanes)

    def _accumulate(self, statement: Statement, total: Reg, scope: _Scope) -> Reg:
        b, dtype = self.b, self.kernel.accumulator(statement)
        term = b.splat(b.cast("fpext", scope.values[statement.value], total.element), scope.lanes)
        return self._combine(
            statement, total, b.padded(term, total.lanes, _identity(statement.combine, dtype))
        )

    def _finish(self, statement: Statement, total: Reg, scope: _Scope) -> None:
        b, kernel = self.b, self.kernel
        if kernel.vector in kernel.reduce:
            while total.lanes % 2 == 0:
                half = total.lanes // 2
                total = self._combine(
                    statement, b.shuffle(total, range(half)), b.shuffle(total, range(half, 2 * half))
                )
            total, *rest = [b.lane(total, lane) for lane in range(total.lanes)]
            for lane in rest:
                total = self._combine(statement, total, lane)
        self._store(statement, b.cast("fptrunc", total, element_type(statement.buffer.dtype)), scope)

    # Loops

    def _nest(self, depth: int, scope: _Scope, totals: list[Reg]) -> list[Reg]:
        kernel = self.kernel
        for expr in self.at_depth[depth]:
            scope.values[expr] = self._value(expr, scope)
        if depth == len(kernel.order):
            for statement in kernel.statements:
                if not statement.reduces:
                    self._store(statement, scope.values[statement.value], scope)
            return [
                self._accumulate(statement, total, scope) for statement, total in zip(self.reductions, totals)
            ]
        if depth != len(kernel.order) - len(kernel.reduce):
            return self._axis(depth, scope, totals)
        totals = self._axis(depth, scope, [self._start(statement, scope) for statement in self.reductions])
        for statement, total in zip(self.reductions, totals):
            self._finish(statement, total, scope)
        return []

    def _axis(self, depth: int, scope: _Scope, totals: list[Reg]) -> list[Reg]:
        b, kernel, axis = self.b, self.kernel, self.kernel.order[depth]
        step = kernel.lanes if axis == kernel.vector else 1
        left_over = kernel.extents[axis] % step
        start, end = constant(0, "i64"), constant(kernel.extents[axis] - left_over, "i64")

        def body(width: int) -> Callable[[Reg, list[Reg]], list[Reg]]:
            lanes = width if axis == kernel.vector else scope.lanes
            return lambda counter, carried: self._nest(
                depth + 1, _Scope({**scope.counters, axis: counter}, dict(scope.values), lanes), carried
            )

        if axis == kernel.split:
            start = b.binary("mul nsw", _CHUNK, kernel.span)
            last = b.compare("eq", _CHUNK, kernel.chunks - 1)
            totals = b.loop(
                start, b.select(last, end, b.binary("add nsw", start, kernel.span)), step, totals, body(step)
            )
            return b.when(last, totals, lambda: body(left_over)(end, totals)) if left_over else totals
        if kernel.extents[axis] // step == 1:
            totals = body(step)(start, totals)
        else:
            totals = b.loop(start, end, step, totals, body(step))
        return body(left_over)(end, totals) if left_over else totals

    def render(self) -> Rendered:
        b, kernel = self.b, self.kernel
        if kernel.split in kernel.reduce:
            for buffer in (statement.buffer for statement in self.reductions):
                offset = b.binary("mul nsw", _CHUNK, buffer.size // kernel.chunks)
                self.pointers[buffer] = b.emit(
                    f"getelementptr {_stored_type(buffer.dtype)}, {self.pointers[buffer]}, {offset}", "ptr"
                )
        self._nest(0, _Scope({}, {}, 1), [])
        b.lines += [
            "ret void",
            "failed:",
            f"store atomic i64 {BAD_INDEX}, ptr %slots monotonic, align 8",
            "ret void",
        ]
        return Rendered("\n".join(b.lines), b.declarations, list(self.origins.items()))


def render(kernel: Generated) -> Rendered:
    if isinstance(kernel, Tiled):
        return Rendered(*product_text(kernel.tile), kernel.operands(), kernel.words())
    return _Renderer(kernel).render()


def module_text(functions: dict[str, Rendered]) -> str:
    declarations = sorted(set().union(*[function.declarations for function in functions.values()]))
    definitions = [
        f"define void @{name}(ptr %slots, ptr %operands, i64 %chunk, ptr %scratch) {FUNCTION_ATTRIBUTES} "
        f"{{\n{function.body}\n}}"
        for name, function in functions.items()
    ]
    return "\n".join([*declarations, *definitions])
