"""Functions whose results match NumPy's to the bit."""

from __future__ import annotations

from xpgrad.compiler.llvm.builder import Reg, constant
from xpgrad.compiler.llvm.vector_math.lanes import Lanes, where


def _truncated_remainder(x: Lanes, y: Lanes) -> tuple[Lanes, Lanes]:
    """C's fmod, and where its sign is not the divisor's."""
    rest = Lanes(x.b, x.b.binary("frem", x.reg, y.reg))
    return rest, where(y < 0, rest > 0, rest < 0)


def remainder(x: Lanes, y: Lanes) -> Lanes:
    rest, opposed = _truncated_remainder(x, y)
    return where(opposed, rest + y, rest.with_sign_of(y))


def floor_divide(x: Lanes, y: Lanes) -> Lanes:
    """The quotient that goes with `remainder`: 1 // 0.1 is 9."""
    rest, opposed = _truncated_remainder(x, y)
    nearly = (x - rest) / y
    nearly = where(opposed, nearly - 1, nearly)
    below, plain = nearly.intrinsic("floor"), x / y
    whole = where(
        nearly.equals(0), x.like(0).with_sign_of(plain), where(nearly - below > 0.5, below + 1, below)
    )
    return where(y.equals(0), plain, whole)


def nextafter(x: Lanes, y: Lanes) -> Lanes:
    bits = x.bits()
    stepped = (bits + where((x < y) ^ (x < 0), bits.like(1), -1)).as_float()
    stepped = where(x.equals(0), bits.like(1).as_float().with_sign_of(y), stepped)
    return where(x.either_is_nan(y), x + y, where(x.equals(y), y, stepped))


def integer_power(x: Lanes, y: Lanes) -> Lanes:
    """By squaring, once for each bit of the largest exponent. Negative ones have been refused before."""
    b = x.b
    every = b.lane((y | 1).reg, 0)
    for lane in range(1, y.reg.lanes):
        every = b.binary("or", every, b.lane(y.reg, lane))
    b.declarations.add(f"declare {x.element} @llvm.ctlz.{x.element}({x.element}, i1)")
    zeros = b.emit(f"call {x.element} @llvm.ctlz.{x.element}({every}, i1 false)", x.element)

    def step(_: Reg, carried: list[Reg]) -> list[Reg]:
        result, base, exponent = (Lanes(b, reg) for reg in carried)
        result = where((exponent & 1).equals(0), result, result * base)
        return [result.reg, (base * base).reg, (exponent >> 1).reg]

    width = constant(int(x.element[1:]), x.element)
    return Lanes(b, b.loop(zeros, width, 1, [x.like(1).reg, x.reg, y.reg], step)[0])
