"""A kernel's expressions and stores at one point of its loops, and the arguments that they need."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.compiler.device import element_ops
from xpgrad.compiler.device.ir import BYTE, Builder, Position, Reg
from xpgrad.compiler.kernel import Buffer, Expr, Index, Statement, in_order
from xpgrad.core import primitives as ops
from xpgrad.core.values import BOOL

# A coordinate for each loop axis. One that is missing is 0.
Point: TypeAlias = dict[int, Position]
# One register, or the bits of a complex number's two parts, which kernels only move.
Element: TypeAlias = tuple[Reg, ...]

# The word that a kernel sets when an index is out of range. The host can read it where it lies.
STATUS = Buffer(1, np.dtype("int32"), temporary=False)


class Argument(NamedTuple):
    """A pointer `offset` bytes into a device buffer, or the `size` bytes there of a host buffer."""

    buffer: Buffer
    offset: int
    size: int = 0


def _parts(dtype: DType) -> tuple[DType, int]:
    """How a dtype lies in memory: as so many of which."""
    if dtype.kind == "c":
        return np.dtype(f"u{dtype.itemsize // 2}"), 2
    return (BYTE if dtype == BOOL else dtype), 1


class Elements:
    def __init__(self, b: Builder) -> None:
        self.b = b
        self.arguments: list[Argument] = []
        # A pointer starts at its first access, so that kernels on different slices are one kernel.
        self._pointers: dict[Buffer, tuple[Reg, int]] = {}
        self._scalars: dict[tuple[Buffer, int], list[Reg]] = {}

    def pointer(self, buffer: Buffer, index: Index) -> tuple[Reg, int]:
        """A pointer into `buffer`, and how far from it `index` starts."""
        if buffer not in self._pointers:
            self._pointers[buffer] = self.b.pointer(_parts(buffer.dtype)[0]), index.offset
            self.arguments.append(Argument(buffer, index.offset * buffer.dtype.itemsize))
        pointer, start = self._pointers[buffer]
        return pointer, index.offset - start

    def distance(self, index: Index, point: Point, known: dict[Expr, Element]) -> Position:
        """`index` at `point`, without its offset."""
        total: Position = 0
        for value, stride in index.gathers:
            total = total + self.b.convert(known[value][0], self.b.index) * stride
        for axis, coordinate in point.items():
            total = total + coordinate * index.strides[axis]
        return total

    def _scalar(self, buffer: Buffer, index: Index) -> list[Reg]:
        """A host value, which travels with the launch."""
        assert not index.gathers and not any(index.strides), "only a scalar of the host meets a device"
        b, (stored, count) = self.b, _parts(buffer.dtype)
        if (key := (buffer, index.offset)) not in self._scalars:
            self._scalars[key] = [b.word() for _ in range(count)]
            start = index.offset * buffer.dtype.itemsize
            self.arguments += [
                Argument(buffer, start + part * stored.itemsize, stored.itemsize) for part in range(count)
            ]
        return [b.bitcast(b.convert(w, element_ops.unsigned(stored)), stored) for w in self._scalars[key]]

    def _literal(self, literal: Any) -> Element:
        if literal.dtype.kind != "c":
            return (self.b.constant(literal, literal.dtype),)
        stored = _parts(literal.dtype)[0]
        return tuple(self.b.constant(bits, stored) for bits in np.frombuffer(literal.tobytes(), stored))

    def load(self, buffer: Buffer, index: Index, distance: Position) -> Element:
        if not buffer.size:  # Only a bad index leads here.
            return self._literal(buffer.dtype.type(0))
        if buffer.on_host:
            found = self._scalar(buffer, index)
        else:
            (pointer, start), count = self.pointer(buffer, index), _parts(buffer.dtype)[1]
            found = [self.b.load(pointer, (distance + start) * count + part) for part in range(count)]
        return (self.b.convert(found[0], BOOL),) if buffer.dtype == BOOL else tuple(found)

    def _value(self, expr: Expr, point: Point, known: dict[Expr, Element]) -> Element:
        b = self.b
        if expr.op == "literal":
            return self._literal(expr.literal)
        if expr.op == "load":
            return self.load(expr.buffer, expr.index, self.distance(expr.index, point, known))
        if expr.op in ("position", "wrapped"):
            at = b.constant(self.distance(expr.index, point, known) + expr.index.offset, b.index)
            if expr.op == "wrapped":
                at = b.select(b.op("lt", at, expr.literal), at, at + -int(expr.literal))
            return (element_ops.apply(b, f"to_{expr.dtype}", [at], expr.dtype),)
        if expr.dtype.kind == "c":
            (condition,), chosen, other = (known[arg] for arg in expr.args)
            return tuple(b.select(condition, x, y) for x, y in zip(chosen, other))
        return (element_ops.apply(b, expr.op, [known[arg][0] for arg in expr.args], expr.dtype),)

    def evaluate(self, statements: list[Statement], point: Point) -> dict[Expr, Element]:
        known: dict[Expr, Element] = {}
        for expr in in_order(statements):
            known[expr] = self._value(expr, point, known)
        return known

    def store(self, buffer: Buffer, index: Index, distance: Position, value: Element) -> None:
        if buffer.size:
            pointer, start = self.pointer(buffer, index)
            for part, own in enumerate(value):
                self.b.store(
                    pointer, (distance + start) * len(value) + part, self.b.convert(own, pointer.dtype)
                )

    def perform(self, s: Statement, point: Point, known: dict[Expr, Element], *, atomic: bool) -> None:
        """A statement that does not reduce. With `atomic`, other threads may add to the same element."""
        b, value = self.b, known[s.value]
        if s.buffer.is_check:
            assert s.value.op == ops.wrap_index.name
            _, exists = element_ops.wrapped_index(b, *[known[arg][0] for arg in s.value.args])
            with b.when(b.op("not", exists)):
                self.store(STATUS, Index(0, ()), 0, (b.constant(1, STATUS.dtype),))
            return
        distance = self.distance(s.index, point, known)
        if s.combine and atomic and s.buffer.size:
            pointer, start = self.pointer(s.buffer, s.index)
            b.atomic_add(pointer, distance + start, value[0])
            return
        if s.combine:
            (old,) = self.load(s.buffer, s.index, distance)
            value = (element_ops.apply(b, s.combine, [old, value[0]], old.dtype),)
        self.store(s.buffer, s.index, distance, value)
