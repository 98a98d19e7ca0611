"""Writing LLVM IR as text, which is several times quicker than building it from objects."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.compiler.kernel import has_arithmetic

# Without the width, LLVM splits 512-bit vectors in two on some processors.
FUNCTION_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512"'
_INTRINSIC_SUFFIX = {"float": "f32", "double": "f64"}


def element_type(dtype: DType) -> str:
    """A dtype with no arithmetic is an integer of its size."""
    if dtype.kind == "f" and has_arithmetic(dtype):
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def vector_type(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Reg(NamedTuple):
    """A register or constant. One lane is a scalar."""

    name: str
    element: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return vector_type(self.element, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def constant(number: Any, element: str, lanes: int = 1) -> Reg:
    if element in _INTRINSIC_SUFFIX:
        exact = float(np.float32(number)) if element == "float" else float(number)
        text = "0x" + struct.pack(">d", exact).hex()
    elif isinstance(number, np.inexact):
        text = str(int.from_bytes(number.tobytes(), "little" if np.little_endian else "big"))
    else:
        text = str(int(number))
    return Reg(text if lanes == 1 else f"splat ({element} {text})", element, lanes)


def lane_numbers(numbers: Sequence[int], element: str = "i32") -> Reg:
    return Reg(f"<{', '.join(f'{element} {number}' for number in numbers)}>", element, len(numbers))


class Builder:
    """The body of one function. A Python number given as an operand takes the type of the first operand."""

    def __init__(self) -> None:
        self.lines = ["entry:"]
        self.declarations: set[str] = set()
        self.block = "entry"
        self._count = 0

    def fresh(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def emit(self, instruction: str, element: str, lanes: int = 1) -> Reg:
        name = "%" + self.fresh()
        self.lines.append(f"{name} = {instruction}")
        return Reg(name, element, lanes)

    def begin(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def like(self, model: Reg, operand: Any) -> Reg:
        return operand if type(operand) is Reg else constant(operand, model.element, model.lanes)

    def binary(self, opcode: str, a: Reg, b: Any) -> Reg:
        return self.emit(f"{opcode} {a}, {self.like(a, b).name}", a.element, a.lanes)

    def compare(self, predicate: str, a: Reg, b: Any) -> Reg:
        opcode = "fcmp" if a.element in _INTRINSIC_SUFFIX else "icmp"
        return self.emit(f"{opcode} {predicate} {a}, {self.like(a, b).name}", "i1", a.lanes)

    def select(self, condition: Reg, a: Any, b: Any) -> Reg:
        model = a if type(a) is Reg else b
        return self.emit(
            f"select {condition}, {self.like(model, a)}, {self.like(model, b)}", model.element, model.lanes
        )

    def cast(self, opcode: str, a: Reg, element: str) -> Reg:
        if a.element == element:
            return a
        return self.emit(f"{opcode} {a} to {vector_type(element, a.lanes)}", element, a.lanes)

    def call(self, function: str, first: Reg, *rest: Any) -> Reg:
        """Call a function whose operands and result have one type."""
        args = [first, *(self.like(first, operand) for operand in rest)]
        self.declarations.add(f"declare {first.type} @{function}({', '.join(arg.type for arg in args)})")
        return self.emit(
            f"call {first.type} @{function}({', '.join(map(str, args))})", first.element, first.lanes
        )

    def intrinsic(self, name: str, first: Reg, *rest: Any) -> Reg:
        width = "" if first.lanes == 1 else f"v{first.lanes}"
        return self.call(f"llvm.{name}.{width}{_INTRINSIC_SUFFIX[first.element]}", first, *rest)

    def lane(self, a: Reg, number: int) -> Reg:
        return a if a.lanes == 1 else self.emit(f"extractelement {a}, i32 {number}", a.element)

    def from_lanes(self, scalars: Sequence[Reg]) -> Reg:
        if len(scalars) == 1:
            return scalars[0]
        vector = Reg("poison", scalars[0].element, len(scalars))
        for number, scalar in enumerate(scalars):
            vector = self.emit(
                f"insertelement {vector}, {scalar}, i32 {number}", vector.element, vector.lanes
            )
        return vector

    def shuffle(self, a: Reg, numbers: Sequence[int], other: Any = None) -> Reg:
        if len(numbers) == 1:
            return self.lane(a, numbers[0])
        second = a._replace(name="poison") if other is None else self.like(a, other)
        return self.emit(f"shufflevector {a}, {second}, {lane_numbers(numbers)}", a.element, len(numbers))

    def splat(self, a: Reg, lanes: int) -> Reg:
        if a.lanes == lanes:
            return a
        if not a.name.startswith("%"):
            return Reg(f"splat ({a})", a.element, lanes)
        first = self.emit(
            f"insertelement {vector_type(a.element, lanes)} poison, {a}, i32 0", a.element, lanes
        )
        return self.shuffle(first, [0] * lanes)

    def padded(self, a: Reg, lanes: int, filler: Any) -> Reg:
        if a.lanes == lanes:
            return a
        if a.lanes == 1:
            return self.emit(
                f"insertelement {constant(filler, a.element, lanes)}, {a}, i32 0", a.element, lanes
            )
        return self.shuffle(a, [min(number, a.lanes) for number in range(lanes)], filler)

    def fail_if(self, bad: Reg) -> None:
        """Leave through the function's `failed` block if any lane is true."""
        if bad.lanes > 1:
            bad = self.compare("ne", self.emit(f"bitcast {bad} to i{bad.lanes}", f"i{bad.lanes}"), 0)
        after = self.fresh()
        self.lines.append(f"br {bad}, label %failed, label %{after}")
        self.begin(after)

    def loop(
        self,
        start: Reg,
        stop: Reg,
        step: int,
        carried: Sequence[Reg],
        body: Callable[[Reg, list[Reg]], list[Reg]],
    ) -> list[Reg]:
        """Run `carried = body(counter, carried)` at least once, until the counter reaches `stop`."""
        head, after, before = self.fresh(), self.fresh(), self.block
        self.lines.append(f"br label %{head}")
        self.begin(head)
        first_line = len(self.lines)
        counter, *current = [self.emit("", reg.element, reg.lanes) for reg in (start, *carried)]
        results = body(counter, list(current))
        following = self.binary("add nuw nsw", counter, step)
        for line, (phi, old, new) in enumerate(
            zip((counter, *current), (start, *carried), (following, *results)), first_line
        ):
            self.lines[line] += f"phi {phi.type} [{old.name}, %{before}], [{new.name}, %{self.block}]"
        self.lines.append(f"br {self.compare('slt', following, stop)}, label %{head}, label %{after}")
        self.begin(after)
        return results

    def when(self, condition: Reg, carried: Sequence[Reg], body: Callable[[], list[Reg]]) -> list[Reg]:
        """`body()` if `condition`, else `carried`."""
        taken, after, before = self.fresh(), self.fresh(), self.block
        self.lines.append(f"br {condition}, label %{taken}, label %{after}")
        self.begin(taken)
        results = body()
        last = self.block
        self.lines.append(f"br label %{after}")
        self.begin(after)
        return [
            self.emit(
                f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{last}]", old.element, old.lanes
            )
            for old, new in zip(carried, results)
        ]


def float_literal(reg: Reg) -> float | None:
    """The number in every lane, if `reg` is a float that `constant` made."""
    found = re.fullmatch(r"(?:splat \(\w+ )?0x(\w{16})\)?", reg.name)
    return struct.unpack(">d", bytes.fromhex(found[1]))[0] if found else None
