"""The loops of a scheduled kernel, and the totals that they carry."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.compiler.kernel import Expr, Statement, in_order
from xpgrad.compiler.llvm import element_ops
from xpgrad.compiler.llvm.builder import Reg, constant, element_type
from xpgrad.compiler.llvm.elements import SCRATCH, Elements, Scope, stored_type
from xpgrad.compiler.llvm.loop_schedule import LARGEST_FIXED, SUM_BLOCK, Scheduled
from xpgrad.compiler.llvm.runner import BAD_INDEX

_CHUNK, _ZERO = Reg("%chunk", "i64"), constant(0, "i64")
# A scatter's chunk picks out its own elements from this many at a time.
_PICKED_AT_ONCE = 1024

# From a loop's counter and the totals so far to the new totals.
Body: TypeAlias = Callable[[Reg, list[Reg]], list[Reg]]


def _identity(combine: str | None, dtype: DType) -> Any:
    if combine in ("add", "multiply"):
        return int(combine == "multiply")
    if dtype.kind == "f":
        return -math.inf if combine == "maximum" else math.inf
    return np.iinfo(dtype).min if combine == "maximum" else np.iinfo(dtype).max


class LoopNest(Elements):
    def __init__(self, kernel: Scheduled) -> None:
        super().__init__(kernel)
        self.reductions = [statement for statement in kernel.statements if statement.reduces]
        # Each expression is worked out in the outermost loop that has all its counters.
        self.at_depth: list[list[Expr]] = [[] for _ in range(len(kernel.order) + 1)]
        for expr, axes in self.depends.items():
            self.at_depth[max((kernel.order.index(axis) + 1 for axis in axes), default=0)].append(expr)

    # Reductions

    def _combine(self, statement: Statement, *values: Reg) -> Reg:
        dtype = statement.value.dtype
        return element_ops.apply(self.b, statement.combine or "", values, dtype, dtype)

    def _start(self, statement: Statement, dtype: DType, scope: Scope) -> Reg:
        lanes = self.kernel.lanes if self.kernel.vector in self.kernel.reduce else scope.lanes
        return constant(_identity(statement.combine, dtype), element_type(dtype), lanes)

    def _accumulate(self, statement: Statement, total: Reg, scope: Scope) -> Reg:
        b, value = self.b, statement.value
        term = b.splat(b.cast("fpext", scope.values[value], total.element), scope.lanes)
        return self._combine(
            statement, total, b.padded(term, total.lanes, _identity(statement.combine, value.dtype))
        )

    def _as_block(self, scope: Scope, totals: list[Reg], run: Callable[[list[Reg]], list[Reg]]) -> list[Reg]:
        """`run(totals)`, but long sums start afresh in their own dtype and are added on afterwards."""
        b, pairs = self.b, list(zip(self.reductions, map(self.kernel.is_long_sum, self.reductions), totals))
        results = run([self._start(s, s.value.dtype, scope) if long else total for s, long, total in pairs])
        return [
            b.binary("fadd", total, b.cast("fpext", result, total.element)) if long else result
            for (_, long, total), result in zip(pairs, results)
        ]

    def _finish(self, statement: Statement, total: Reg, scope: Scope) -> None:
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
        self.store(statement, b.cast("fptrunc", total, element_type(statement.buffer.dtype)), scope)

    # Loops

    def _at_most(self, value: Reg, limit: Any) -> Reg:
        return self.b.select(self.b.compare("slt", value, limit), value, limit)

    def _nest(self, depth: int, scope: Scope, totals: list[Reg]) -> list[Reg]:
        kernel = self.kernel
        for expr in self.at_depth[depth]:
            scope.values[expr] = self.value(expr, scope)
        if depth == len(kernel.order):
            for statement in kernel.statements:
                if not statement.reduces:
                    self.store(statement, scope.values[statement.value], scope)
            return [
                self._accumulate(statement, total, scope) for statement, total in zip(self.reductions, totals)
            ]
        if depth != len(kernel.order) - len(kernel.reduce):
            return self._axis(depth, scope, totals)
        totals = self._axis(
            depth, scope, [self._start(s, kernel.accumulator(s), scope) for s in self.reductions]
        )
        for statement, total in zip(self.reductions, totals):
            self._finish(statement, total, scope)
        return []

    def _body(self, depth: int, scope: Scope, lanes: int, last: Reg | None = None) -> Body:
        """One pass of the loop at `depth`. A counter beyond `last` steps back to it."""

        def body(counter: Reg, totals: list[Reg]) -> list[Reg]:
            counters = {
                **scope.counters,
                self.kernel.order[depth]: self._at_most(counter, last) if last else counter,
            }
            return self._nest(depth + 1, Scope(counters, dict(scope.values), lanes), totals)

        return body

    def _loop(
        self, depth: int, scope: Scope, start: Reg, stop: Reg, step: int, totals: list[Reg], body: Body
    ) -> list[Reg]:
        b, kernel = self.b, self.kernel
        if depth + 1 < len(kernel.order) or not any(map(kernel.is_long_sum, self.reductions)):
            return b.loop(start, stop, step, totals, body)
        if kernel.extents[kernel.order[depth]] // step <= SUM_BLOCK:
            return self._as_block(scope, totals, lambda own: b.loop(start, stop, step, own, body))

        def block(first: Reg, totals: list[Reg]) -> list[Reg]:
            last = self._at_most(b.binary("add nsw", first, SUM_BLOCK * step), stop)
            return self._as_block(scope, totals, lambda own: b.loop(first, last, step, own, body))

        return b.loop(start, stop, SUM_BLOCK * step, totals, block)

    def _axis(self, depth: int, scope: Scope, totals: list[Reg]) -> list[Reg]:
        b, kernel, axis = self.b, self.kernel, self.kernel.order[depth]
        extent, is_vector = kernel.extents[axis], axis == kernel.vector
        step, lanes = (kernel.lanes, kernel.lanes) if is_vector else (1, scope.lanes)
        is_fixed = extent <= max(LARGEST_FIXED, step) or not kernel.is_general
        # The last vector overlaps the one before, where it may, rather than having code of its own.
        overlaps = is_vector and kernel.may_repeat and (extent % step > 0 or not is_fixed)
        left_over = 0 if overlaps else extent % step

        def number(name: str, value: int) -> Reg:
            return constant(value, "i64") if is_fixed else self.setting((name, axis), value)

        end = number("end", extent - left_over)
        body = self._body(depth, scope, lanes, number("last vector", extent - step) if overlaps else None)
        rest = self._body(depth, scope, left_over)
        if axis == kernel.split and axis in kernel.serial:
            return self._own_rows(scope, end, body)
        if axis == kernel.split:
            span = self.setting("span", kernel.span)
            start = b.binary("mul nsw", _CHUNK, span)
            is_last = b.compare("eq", _CHUNK, self.setting("last chunk", kernel.chunks - 1))
            stop = b.select(is_last, end, b.binary("add nsw", start, span))
            totals = self._loop(depth, scope, start, stop, step, totals, body)
            return b.when(is_last, totals, lambda: rest(end, totals)) if left_over else totals
        if is_fixed and extent - left_over == step:
            totals = body(_ZERO, totals)
        else:
            totals = self._loop(depth, scope, _ZERO, end, step, totals, body)
        return rest(end, totals) if left_over else totals

    def _own_rows(self, scope: Scope, end: Reg, body: Body) -> list[Reg]:
        """A scatter's outermost loop. It lists the chunk's elements first: a branch would be a guess."""
        b, span = self.b, self.setting("span", self.kernel.span)
        (statement,) = self.kernel.statements
        ((row, _),) = statement.index.gathers
        lowest = b.binary("mul nsw", _CHUNK, span)
        # The start of the scratch memory is for loads that wrap round.
        listed = self.at(SCRATCH, "i64", _PICKED_AT_ONCE)

        def pick(counter: Reg, count: list[Reg]) -> list[Reg]:
            inner = Scope({0: counter}, dict(scope.values), 1)
            for expr in in_order([statement._replace(value=row)]):
                if expr not in inner.values:
                    inner.values[expr] = self.value(expr, inner)
            b.lines.append(f"store {counter}, {self.at(listed, 'i64', count[0])}")
            place = b.binary("sub", b.cast("sext", inner.values[row], "i64"), lowest)
            return [b.binary("add", count[0], b.cast("zext", b.compare("ult", place, span), "i64"))]

        def block(first: Reg, _: list[Reg]) -> list[Reg]:
            last = self._at_most(b.binary("add nsw", first, _PICKED_AT_ONCE), end)
            (count,) = b.loop(first, last, 1, [_ZERO], pick)
            return b.when(
                b.compare("sgt", count, 0),
                [],
                lambda: b.loop(_ZERO, count, 1, [], lambda n, _: body(self.word(listed.name, n.name), [])),
            )

        return b.loop(_ZERO, end, _PICKED_AT_ONCE, [], block)

    def text(self) -> str:
        b, kernel = self.b, self.kernel
        if kernel.split in kernel.reduce:
            for buffer in (statement.buffer for statement in self.reductions):
                offset = b.binary("mul nsw", _CHUNK, self.size(buffer.size // kernel.chunks))
                self.pointers[buffer] = self.at(self.pointers[buffer], stored_type(buffer.dtype), offset)
        self._nest(0, Scope({}, {}, 1), [])
        failing = f"store atomic i64 {BAD_INDEX}, ptr %slots monotonic, align 8"
        return "\n".join([*self.preamble, *b.lines, "ret void", "failed:", failing, "ret void"])
