"""The code of one thread of a kernel, in a form that each renderer writes out one instruction at a time.

No instruction is given operands for which C or SPIR-V leaves its result undefined, except a float that is
converted to an integer too small for it. `element_ops` builds NumPy's meanings on top.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.core.values import BOOL

BYTE, WORD = np.dtype("uint8"), np.dtype("int64")
COMPARISONS = ("eq", "ne", "lt", "le")


class Reg:
    """A value that never changes, a constant, or a name for memory. Its operators are for indices only:

    they fold constants, promise not to overflow, and divide only what is not negative.
    """

    __slots__ = ("b", "dtype", "literal", "number")

    def __init__(self, b: Builder, dtype: DType, number: int = -1, literal: Any = None) -> None:
        self.b = b
        self.dtype = dtype
        self.number = number
        self.literal = literal

    def __repr__(self) -> str:
        return f"{self.dtype.str}:{self.number if self.literal is None else self.literal.tobytes()!r}"

    def __add__(self, other: Position) -> Position:
        return self if _is(other, 0) else self.b.op("index_add", self, other)

    def __mul__(self, other: int) -> Position:
        return 0 if other == 0 else self if other == 1 else self.b.op("index_mul", self, other)

    def __floordiv__(self, other: int) -> Position:
        return self if other == 1 else self.b.op("index_div", self, other)

    def __mod__(self, other: int) -> Position:
        return 0 if other == 1 else self.b.op("index_rem", self, other)

    __radd__ = __add__


Position: TypeAlias = Reg | int


def _is(position: Position, number: int) -> bool:
    return type(position) is int and position == number


class Instruction(NamedTuple):
    """`detail` is a function's name or an axis. A "loop" and an "if" have a `body`."""

    op: str
    result: Reg | None
    args: tuple[Reg, ...]
    detail: Any = None
    body: list[Instruction] | None = None


class Function(NamedTuple):
    """`parameters` are pointers to bytes and 64-bit words. A group has `group[0]` by `group[1]` threads.

    Equal functions have one name.
    """

    name: str
    parameters: list[Reg]
    shared: list[tuple[Reg, int]]
    variables: list[Reg]
    body: list[Instruction]
    group: tuple[int, int]


def walk(body: list[Instruction]) -> Iterator[Instruction]:
    for instruction in body:
        yield instruction
        if instruction.body is not None:
            yield from walk(instruction.body)


class Builder:
    """`index` is the dtype of positions. A Python number takes the dtype of the operand beside it."""

    def __init__(self, index: DType, group: tuple[int, int]) -> None:
        self.index = index
        self.group = group
        self._count = 0
        self._parameters: list[Reg] = []
        self._shared: list[tuple[Reg, int]] = []
        self._variables: list[Reg] = []
        self._top: list[Instruction] = []
        self._entry: list[Instruction] = []
        self._block = self._top

    def _new(self, dtype: DType) -> Reg:
        self._count += 1
        return Reg(self, dtype, self._count)

    def _emit(self, op: str, dtype: DType, *args: Reg, detail: Any = None) -> Reg:
        self._block.append(Instruction(op, result := self._new(dtype), args, detail))
        return result

    def _do(self, op: str, *args: Reg) -> None:
        self._block.append(Instruction(op, None, args))

    def finish(self) -> Function:
        parts = self._parameters, self._shared, self._variables, self._entry + self._top, self.group
        return Function("xpgrad_" + hashlib.sha256(repr(parts).encode()).hexdigest()[:24], *parts)

    # Values

    def constant(self, number: Any, dtype: DType) -> Reg:
        return number if type(number) is Reg else Reg(self, dtype, literal=dtype.type(number))

    def _alike(self, args: tuple[Any, ...]) -> list[Reg]:
        dtype = next((arg.dtype for arg in args if type(arg) is Reg), self.index)
        return [self.constant(arg, dtype) for arg in args]

    def op(self, name: str, *args: Any) -> Reg:
        operands = self._alike(args)
        return self._emit(name, BOOL if name in COMPARISONS else operands[0].dtype, *operands)

    def call(self, name: str, *args: Any) -> Reg:
        """A function of C's maths library."""
        operands = self._alike(args)
        return self._emit("call", operands[0].dtype, *operands, detail=name)

    def select(self, condition: Reg, x: Any, y: Any) -> Reg:
        operands = self._alike((x, y))
        return self._emit("select", operands[0].dtype, condition, *operands)

    def convert(self, x: Reg, dtype: DType) -> Reg:
        if x.dtype == dtype:
            return x
        if dtype == BOOL:
            return self.op("ne", x, 0)
        if x.dtype == BOOL:
            return self.select(x, self.constant(1, dtype), 0)
        return self._emit("convert", dtype, x)

    def bitcast(self, x: Reg, dtype: DType) -> Reg:
        return x if x.dtype == dtype else self._emit("bitcast", dtype, x)

    # The grid

    def group_number(self) -> Reg:
        return self._emit("group", self.index)

    def thread(self, axis: int) -> Position:
        return self._emit("thread", self.index, detail=axis) if self.group[axis] > 1 else 0

    def barrier(self) -> None:
        """Every thread of the group must reach it. Afterwards each sees the others' shared writes."""
        self._do("barrier")

    # Memory

    def word(self) -> Reg:
        self._parameters.append(parameter := self._new(WORD))
        return parameter

    def pointer(self, dtype: DType) -> Reg:
        """Two parameters, an allocation and a byte offset into it."""
        self._parameters.append(memory := self._new(BYTE))
        self._entry.append(Instruction("pointer", result := self._new(dtype), (memory, self.word())))
        return result

    def shared(self, dtype: DType, size: int) -> Reg:
        self._shared.append((array := self._new(dtype), size))
        return array

    def load(self, pointer: Reg, at: Position) -> Reg:
        return self._emit("load", pointer.dtype, pointer, self.constant(at, self.index))

    def store(self, pointer: Reg, at: Position, value: Reg) -> None:
        self._do("store", pointer, self.constant(at, self.index), value)

    def atomic_add(self, pointer: Reg, at: Position, value: Reg) -> None:
        """For dtypes of 4 or 8 bytes."""
        self._do("atomic_add", pointer, self.constant(at, self.index), value)

    def variable(self, start: Reg) -> Reg:
        self._variables.append(variable := self._new(start.dtype))
        self.set(variable, start)
        return variable

    def get(self, variable: Reg) -> Reg:
        return self._emit("get", variable.dtype, variable)

    def set(self, variable: Reg, value: Reg) -> None:
        self._do("set", variable, value)

    # Control. A value made inside a block is not used after it.

    @contextmanager
    def _inside(self, op: str, result: Reg | None, *args: Reg) -> Iterator[None]:
        outer, self._block = self._block, []
        outer.append(Instruction(op, result, args, body=self._block))
        yield
        self._block = outer

    @contextmanager
    def loop(self, start: Position, stop: int, step: int = 1) -> Iterator[Position]:
        if type(start) is int and start < stop <= start + step:
            yield start
            return
        counter = self._new(self.index)
        with self._inside("loop", counter, *self._alike((start, stop, step))):
            yield counter

    @contextmanager
    def when(self, *conditions: Reg | None) -> Iterator[None]:
        """A block that runs if all the conditions hold. None always does."""
        present = [condition for condition in conditions if condition is not None]
        while len(present) > 1:
            present.append(self.op("and", present.pop(), present.pop()))
        if not present:
            yield
            return
        with self._inside("if", None, present[0]):
            yield
