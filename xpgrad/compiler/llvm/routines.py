"""Writing LLVM functions whose loop bounds and addresses are known only when they run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from xpgrad.compiler.llvm.builder import FUNCTION_ATTRIBUTES, Builder, Reg, constant, vector_type


class Word:
    """A 64-bit integer. Arithmetic on it writes instructions."""

    __slots__ = ("b", "reg")

    def __init__(self, b: Routine, reg: Reg) -> None:
        self.b = b
        self.reg = reg

    def _binary(self, opcode: str, other: Word | int) -> Word:
        return Word(self.b, self.b.binary(opcode, self.reg, self.b.word(other).reg))

    def __add__(self, other: Word | int) -> Word:
        return self._binary("add", other)

    def __sub__(self, other: Word | int) -> Word:
        return self._binary("sub", other)

    def __mul__(self, other: Word | int) -> Word:
        return self._binary("mul", other)

    def __floordiv__(self, other: Word | int) -> Word:
        return self._binary("udiv", other)

    def __mod__(self, other: Word | int) -> Word:
        return self._binary("urem", other)

    def __lt__(self, other: Word | int) -> Reg:
        return self.b.compare("slt", self.reg, self.b.word(other).reg)

    def __le__(self, other: Word | int) -> Reg:
        return self.b.compare("sle", self.reg, self.b.word(other).reg)

    def __gt__(self, other: Word | int) -> Reg:
        return self.b.compare("sgt", self.reg, self.b.word(other).reg)

    def at_most(self, limit: Word | int) -> Word:
        return Word(self.b, self.b.select(self < limit, self.reg, self.b.word(limit).reg))

    def rounded_up(self, unit: int) -> Word:
        return (self + (unit - 1)) // unit * unit


class Array:
    """A pointer to elements. Adding to it moves it; indexing one of i64 reads or writes a `Word`."""

    __slots__ = ("b", "element", "reg")

    def __init__(self, b: Routine, reg: Reg, element: str = "i64") -> None:
        self.b = b
        self.reg = reg
        self.element = element

    def __add__(self, count: Word | int) -> Array:
        if type(count) is int and count == 0:
            return self
        moved = self.b.emit(f"getelementptr {self.element}, {self.reg}, {self.b.word(count).reg}", "ptr")
        return Array(self.b, moved, self.element)

    def load(self, lanes: int = 1) -> Reg:
        return self.b.emit(
            f"load {vector_type(self.element, lanes)}, {self.reg}, align 1", self.element, lanes
        )

    def store(self, value: Reg) -> None:
        self.b.lines.append(f"store {value}, {self.reg}, align 1")

    def prefetch(self) -> None:
        self.b.declarations.add("declare void @llvm.prefetch.p0(ptr, i32, i32, i32)")
        self.b.lines.append(f"call void @llvm.prefetch.p0({self.reg}, i32 0, i32 3, i32 1)")

    def __getitem__(self, position: Word | int) -> Word:
        return Word(self.b, (self + position).load())

    def __setitem__(self, position: Word | int, value: Word | int) -> None:
        (self + position).store(self.b.word(value).reg)


class Routine(Builder):
    """A function with structured control flow. State that changes lives in `variables`."""

    def __init__(self) -> None:
        super().__init__()
        self._parameters: list[Reg] = []

    def word(self, value: Word | int) -> Word:
        return value if isinstance(value, Word) else Word(self, constant(value, "i64"))

    def _parameter(self, element: str) -> Reg:
        self._parameters.append(Reg("%" + self.fresh(), element))
        return self._parameters[-1]

    def word_parameter(self) -> Word:
        return Word(self, self._parameter("i64"))

    def array_parameter(self, element: str = "i64") -> Array:
        return Array(self, self._parameter("ptr"), element)

    def variables(self, count: int = 1) -> Array:
        name = "%" + self.fresh()
        self.lines.insert(1, f"{name} = alloca [{count} x i64], align 8")
        return Array(self, Reg(name, "ptr"))

    def choose(self, condition: Reg, first: Array, second: Array) -> Array:
        return Array(self, self.select(condition, first.reg, second.reg), first.element)

    def _branch(self, condition: Reg, otherwise: str) -> None:
        taken = self.fresh()
        self.lines.append(f"br {condition}, label %{taken}, label %{otherwise}")
        self.begin(taken)

    def _go_to(self, block: str, then_begin: str) -> None:
        self.lines.append(f"br label %{block}")
        self.begin(then_begin)

    @contextmanager
    def given(self, condition: Reg, *, then: str | None = None) -> Iterator[None]:
        """Runs if `condition`, and goes on after itself, or after the `cases` that gave `then`."""
        after = self.fresh()
        self._branch(condition, after)
        yield
        self._go_to(then or after, after)

    @contextmanager
    def cases(self) -> Iterator[str]:
        end = self.fresh()
        yield end
        self._go_to(end, end)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """Repeats until `leave_unless` is given the label."""
        head, after = self.fresh(), self.fresh()
        self._go_to(head, head)
        yield after
        self._go_to(head, after)

    def leave_unless(self, condition: Reg, label: str) -> None:
        self._branch(condition, label)

    @contextmanager
    def each(self, start: Word | int, stop: Word | int, step: Word | int = 1) -> Iterator[Word]:
        """`for counter in range(start, stop, step)`, where that is not empty."""
        head, after, before = self.fresh(), self.fresh(), self.block
        counter, following = (Reg("%" + self.fresh(), "i64") for _ in range(2))
        latch = self.fresh()
        self._go_to(head, head)
        first = self.word(start).reg.name
        self.lines.append(f"{counter.name} = phi i64 [{first}, %{before}], [{following.name}, %{latch}]")
        yield Word(self, counter)
        self._go_to(latch, latch)
        self.lines.append(f"{following.name} = add nsw {counter}, {self.word(step).reg.name}")
        self.lines.append(f"br {Word(self, following) < stop}, label %{head}, label %{after}")
        self.begin(after)

    def run(self, name: str, *arguments: Word | Array | int) -> None:
        regs = [(self.word(each) if isinstance(each, int) else each).reg for each in arguments]
        self.lines.append(f"call void @{name}({', '.join(map(str, regs))})")

    def definition(self, name: str, *, is_hot: bool = True) -> str:
        """One that is not hot compiles in half the time."""
        attributes = FUNCTION_ATTRIBUTES + " noinline optnone" * (not is_hot)
        parameters, body = ", ".join(map(str, self._parameters)), "\n".join([*self.lines, "ret void"])
        return f"define internal void @{name}({parameters}) {attributes} {{\n{body}\n}}"
