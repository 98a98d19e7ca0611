"""Registers with Python's operators, so that a formula reads as the maths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from xpgrad.compiler.llvm.builder import Builder, Reg


class Format(NamedTuple):
    integer: str
    width: int
    fraction_bits: int
    bias: int


_FORMATS = {"float": Format("i32", 32, 23, 127), "double": Format("i64", 64, 52, 1023)}
_FLOAT_OF = {form.integer: element for element, form in _FORMATS.items()}

Operand: TypeAlias = "Lanes | float"
Formula: TypeAlias = Callable[..., "Lanes"]
# The coefficients of a numerator and a denominator.
Ratio: TypeAlias = tuple[Sequence[float], Sequence[float]]


def _operator(for_floats: str, for_integers: str) -> Callable[[Lanes, Operand], Lanes]:
    def apply(x: Lanes, y: Operand) -> Lanes:
        opcode = for_floats if x.element in _FORMATS else for_integers
        return Lanes(x.b, x.b.binary(opcode, x.reg, x.like(y).reg))

    return apply


def _comparison(for_floats: str, for_integers: str) -> Callable[[Lanes, Operand], Lanes]:
    def apply(x: Lanes, y: Operand) -> Lanes:
        predicate = for_floats if x.element in _FORMATS else for_integers
        return Lanes(x.b, x.b.compare(predicate, x.reg, x.like(y).reg))

    return apply


class Lanes:
    """Each operator emits one instruction. Comparisons with NaN are false, and `>>` shifts zeros in."""

    __slots__ = ("b", "element", "reg")

    def __init__(self, b: Builder, reg: Reg) -> None:
        self.b, self.reg, self.element = b, reg, reg.element

    __add__ = __radd__ = _operator("fadd", "add")
    __sub__ = _operator("fsub", "sub")
    __mul__ = __rmul__ = _operator("fmul", "mul")
    __truediv__ = _operator("fdiv", "")
    __and__ = _operator("", "and")
    __or__ = _operator("", "or")
    __xor__ = _operator("", "xor")
    __lshift__ = _operator("", "shl")
    __rshift__ = _operator("", "lshr")
    __lt__ = _comparison("olt", "slt")
    __le__ = _comparison("ole", "sle")
    __gt__ = _comparison("ogt", "sgt")
    __ge__ = _comparison("oge", "sge")
    equals = _comparison("oeq", "eq")
    either_is_nan = _comparison("uno", "")

    def __rsub__(self, other: float) -> Lanes:
        return self.like(other) - self

    def __rtruediv__(self, other: float) -> Lanes:
        return self.like(other) / self

    def __neg__(self) -> Lanes:
        return Lanes(self.b, self.b.emit(f"fneg {self.reg}", self.element, self.reg.lanes))

    def __invert__(self) -> Lanes:
        return self ^ -1

    def __abs__(self) -> Lanes:
        return self.intrinsic("fabs")

    def like(self, operand: Operand) -> Lanes:
        return operand if isinstance(operand, Lanes) else Lanes(self.b, self.b.like(self.reg, operand))

    def intrinsic(self, name: str, *rest: Operand) -> Lanes:
        return Lanes(self.b, self.b.intrinsic(name, self.reg, *[self.like(x).reg for x in rest]))

    def cast(self, opcode: str, element: str) -> Lanes:
        return Lanes(self.b, self.b.cast(opcode, self.reg, element))

    @property
    def form(self) -> Format:
        return _FORMATS[self.element]

    @property
    def is_single(self) -> bool:
        return self.element == "float"

    def bits(self) -> Lanes:
        return self.cast("bitcast", self.form.integer)

    def as_float(self) -> Lanes:
        return self.cast("bitcast", _FLOAT_OF[self.element])

    def widened(self) -> Lanes:
        return self.cast("fpext", "double")

    def narrowed(self, element: str = "float") -> Lanes:
        return self.cast("fptrunc", element)

    def sqrt(self) -> Lanes:
        return self.intrinsic("sqrt")

    def with_sign_of(self, other: Lanes) -> Lanes:
        return self.intrinsic("copysign", other)

    def negated_by(self, sign: Lanes) -> Lanes:
        """Negated where the integer `sign` is negative."""
        return (self.bits() ^ (sign & -(1 << (self.form.width - 1)))).as_float()

    def has_sign_bit(self) -> Lanes:
        return self.bits() < 0

    def at_most(self, limit: float) -> Lanes:
        """NaN stays NaN, here and in `at_least` and `within`."""
        return where(self > limit, limit, self)

    def at_least(self, limit: float) -> Lanes:
        return where(self < limit, limit, self)

    def within(self, limit: float) -> Lanes:
        return self.at_most(limit).at_least(-limit)

    def leading(self, count: int) -> Lanes:
        """The first `count` significant bits. Products of such parts are exact."""
        return (self.bits() & -(1 << (self.form.fraction_bits + 1 - count))).as_float()

    def any(self) -> Reg:
        b, lanes = self.b, self.reg.lanes
        return b.compare("ne", b.emit(f"bitcast {self.reg} to i{lanes}", f"i{lanes}"), 0)


def where(condition: Lanes, x: Operand, y: Operand) -> Lanes:
    model = x if isinstance(x, Lanes) else y
    assert isinstance(model, Lanes), "one side must give the type"
    return Lanes(model.b, model.b.select(condition.reg, model.like(x).reg, model.like(y).reg))


def mul_add(x: Lanes, y: Operand, z: Operand) -> Lanes:
    """`x * y + z`, rounded once where the processor can, else twice."""
    return x.intrinsic("fmuladd", y, z)


def exact_sum(larger: Lanes, smaller: Lanes) -> tuple[Lanes, Lanes]:
    """The rounded sum, and what it lost."""
    total = larger + smaller
    return total, (larger - total) + smaller


def polynomial(x: Lanes, coefficients: Sequence[float]) -> Lanes:
    """By Estrin's scheme, whose steps wait on each other far less than Horner's."""
    terms: list[Operand] = list(coefficients)
    while True:
        pairs = [mul_add(x, high, low) for low, high in zip(terms[::2], terms[1::2])]
        if len(terms) == 2:
            return pairs[0]
        terms, x = [*pairs, *terms[2 * len(pairs) :]], x * x


def odd_series(x: Lanes, square: Lanes, coefficients: Sequence[float]) -> Lanes:
    """x + x^3 P(x^2). It may lose the sign of a zero."""
    return mul_add(x * square, polynomial(square, coefficients), x)


def rational(x: Lanes, coefficients: Ratio) -> Lanes:
    """The first steps are Horner's, which round less often at the size of the result."""
    top, bottom = (mul_add(x, mul_add(x, polynomial(x, c[2:]), c[1]), c[0]) for c in coefficients)
    return top / bottom


def nearest_integer(x: Lanes, scale: float = 1, offset: int = 0) -> tuple[Lanes, Lanes]:
    """The integer `n` nearest a small `x * scale`, and an integer register that ends in `n + offset`."""
    # A float of this size has no fraction, so the sum is rounded.
    magic = 1.5 * 2**x.form.fraction_bits + offset
    shifted = x + magic if scale == 1 else mul_add(x, scale, magic)
    return shifted - magic, shifted.bits()


def power_of_two(field: Lanes) -> Lanes:
    """The float whose exponent field is the end of the integer `field`."""
    return (field << _FORMATS[_FLOAT_OF[field.element]].fraction_bits).as_float()
