"""What formulas share within a module: functions, tables, and the C library."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from xpgrad.compiler.llvm.builder import Builder, Reg, constant, vector_type
from xpgrad.compiler.llvm.vector_math.lanes import Formula, Lanes

# A kernel with more lines than this calls even the short formulas, which bounds its compile time.
_MOST_LINES_TO_INLINE = 400


@functools.cache
def _function(formula: Formula, element: str, lanes: int, arity: int) -> tuple[str, frozenset[str]]:
    """The name of `formula` as a function, and the text that defines it."""
    b, name = Builder(), f"@xpgrad.{formula.__name__}.{lanes}.{element}"
    parameters = [Reg(f"%x{number}", element, lanes) for number in range(arity)]
    result = formula(*[Lanes(b, parameter) for parameter in parameters]).reg
    # The width must match the kernels', since it decides which registers carry a vector.
    head = (
        f"define internal fastcc {result.type} {name}({', '.join(map(str, parameters))}) nounwind "
        '"min-legal-vector-width"="512" {'
    )
    return name, frozenset({*b.declarations, "\n".join([head, *b.lines, f"ret {result}", "}"])})


def called(formula: Formula) -> Callable[..., Reg]:
    """Emits a call, so that a module compiles `formula` once."""

    def emit(b: Builder, *args: Reg) -> Reg:
        _, element, lanes = args[0]
        name, definitions = _function(formula, element, lanes, len(args))
        b.declarations |= definitions
        return b.emit(f"call fastcc {args[0].type} {name}({', '.join(map(str, args))})", element, lanes)

    return emit


def inlined(formula: Formula) -> Callable[..., Reg]:
    """Emits `formula` in place, where its constants stay in registers, unless the kernel is long."""

    def emit(b: Builder, *args: Reg) -> Reg:
        if len(b.lines) > _MOST_LINES_TO_INLINE:
            return called(formula)(b, *args)
        return formula(*[Lanes(b, arg) for arg in args]).reg

    return emit


def pair_from_table(name: str, table: Sequence[float], row: Lanes) -> tuple[Lanes, Lanes]:
    """Doubles `2 * row` and the next. Every lane must be in range, whatever the argument was."""
    b = row.b
    entries = ", ".join(str(constant(entry, "double")) for entry in table)
    b.declarations.add(f"@xpgrad.{name} = internal constant [{len(table)} x double] [{entries}], align 16")
    pair, pairs = vector_type("double", 2), []
    for lane in range(row.reg.lanes):
        address = b.emit(f"getelementptr {pair}, ptr @xpgrad.{name}, {b.lane(row.reg, lane)}", "ptr")
        pairs.append(b.emit(f"load {pair}, {address}", "double", 2))
    first, second = (Lanes(b, b.from_lanes([b.lane(both, n) for both in pairs])) for n in (0, 1))
    return first, second


def mended_by_c(symbol: str, x: Lanes, rare: Lanes, result: Lanes, *constants: float) -> Lanes:
    """`result`, but in `rare` lanes the C library's float64 function of `x` and `constants`."""
    b, lanes = x.b, x.reg.lanes

    def from_c(argument: Reg) -> Reg:
        return b.cast("fptrunc", b.call(symbol, b.cast("fpext", argument, "double"), *constants), x.element)

    def one_lane(lane: Reg, carried: list[Reg]) -> list[Reg]:
        value = from_c(b.emit(f"extractelement {x.reg}, {lane}", x.element))
        return [b.emit(f"insertelement {carried[0]}, {value}, {lane}", x.element, lanes)]

    def mend() -> list[Reg]:
        if lanes == 1:
            return [from_c(x.reg)]
        (values,) = b.loop(constant(0, "i64"), constant(lanes, "i64"), 1, [x.reg], one_lane)
        return [b.select(rare.reg, values, result.reg)]

    return Lanes(b, b.when(rare.any(), [result.reg], mend)[0])
