"""exp, log and tanh with no branches or tables, for any number of lanes.

Each reduces its argument to a short interval and sums a Taylor series there, long enough that rounding
is the only error. They are right with or without fused multiply-add.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from xpgrad.compiler.llvm.builder import Builder, Reg


class _Format(NamedTuple):
    integer: str
    fraction_bits: int
    bias: int
    exp_terms: int
    log_terms: int
    # Beyond these, exp is 0 or infinite, and tanh rounds to 1.
    exp_limit: float
    tanh_limit: float
    # ln 2 in two parts. The first ends in enough zeros that its product with any exponent is exact.
    ln2_high: float
    ln2_low: float


def _ln2_parts(bits: int) -> tuple[float, float]:
    scale = 200
    # ln 2 is the sum of 1 / (k 2^k), here in fixed point.
    exact = sum((1 << (scale - k)) // k for k in range(1, scale))
    high = exact >> (scale - bits)
    return high / 2**bits, (exact - (high << (scale - bits))) / 2**scale


_FORMATS = {
    "float": _Format("i32", 23, 127, 7, 4, 110.0, 10.0, *_ln2_parts(15)),
    "double": _Format("i64", 52, 1023, 13, 10, 750.0, 20.0, *_ln2_parts(41)),
}


def _polynomial(b: Builder, x: Reg, coefficients: Sequence[float]) -> Reg:
    total = b.like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = b.intrinsic("fmuladd", total, x, coefficient)
    return total


def _reduced_exp(b: Builder, x: Reg) -> tuple[Reg, Reg]:
    """`n` as an integer and `p`, with exp(x) = 2^n (1 + p)."""
    form = _FORMATS[x.element]
    # Adding this rounds to an integer and leaves that integer in the low bits.
    magic = 1.5 * 2**form.fraction_bits
    shifted = b.intrinsic("fmuladd", x, 1 / math.log(2), magic)
    n = b.binary("fsub", shifted, magic)
    r = b.intrinsic("fmuladd", n, -form.ln2_low, b.intrinsic("fmuladd", n, -form.ln2_high, x))
    rest = _polynomial(b, r, [1 / math.factorial(k) for k in range(2, form.exp_terms + 1)])
    magic_bits = ((form.bias + form.fraction_bits) << form.fraction_bits) + (1 << (form.fraction_bits - 1))
    exponent = b.binary("sub", b.cast("bitcast", shifted, form.integer), magic_bits)
    return exponent, b.intrinsic("fmuladd", b.binary("fmul", r, r), rest, r)


def _from_exponent_field(b: Builder, field: Reg, element: str) -> Reg:
    return b.cast("bitcast", b.binary("shl", field, _FORMATS[element].fraction_bits), element)


def _at_most(b: Builder, x: Reg, limit: float) -> Reg:
    return b.select(b.compare("ogt", x, limit), limit, x)


def exp(b: Builder, x: Reg) -> Reg:
    form = _FORMATS[x.element]
    x = _at_most(b, x, form.exp_limit)
    n, p = _reduced_exp(b, b.select(b.compare("olt", x, -form.exp_limit), -form.exp_limit, x))
    # 2^n in two factors, since it may be out of range when the result is not.
    fields = b.binary("add", n, 2 * form.bias)
    half = b.binary("lshr", fields, 1)
    first, second = (
        _from_exponent_field(b, field, x.element) for field in (half, b.binary("sub", fields, half))
    )
    return b.binary("fmul", b.intrinsic("fmuladd", p, first, first), second)


def tanh(b: Builder, x: Reg) -> Reg:
    form = _FORMATS[x.element]
    size = _at_most(b, b.intrinsic("fabs", x), form.tanh_limit)
    n, p = _reduced_exp(b, b.binary("fadd", size, size))
    scale = _from_exponent_field(b, b.binary("add", n, form.bias), x.element)
    # exp(2|x|) - 1, with no cancellation near 0.
    grown = b.intrinsic("fmuladd", p, scale, b.binary("fsub", scale, 1))
    return b.intrinsic("copysign", b.binary("fdiv", grown, b.binary("fadd", grown, 2)), x)


def log(b: Builder, x: Reg) -> Reg:
    form = _FORMATS[x.element]
    bits, one = form.fraction_bits, form.bias << form.fraction_bits
    subnormal = b.compare("olt", x, 2.0 ** (1 - form.bias))
    normal = b.select(subnormal, b.binary("fmul", x, 2.0**bits), x)
    # x = 2^n m with m between sqrt(1/2) and sqrt(2).
    root_half = one - round((2 - math.sqrt(2)) * 2**bits)
    moved = b.binary("add", b.cast("bitcast", normal, form.integer), one - root_half)
    m = b.cast("bitcast", b.binary("add", b.binary("and", moved, (1 << bits) - 1), root_half), x.element)
    # The exponent field becomes a float by way of the fraction of 2^bits.
    field = b.cast(
        "bitcast", b.binary("or", b.binary("lshr", moved, bits), (form.bias + bits) << bits), x.element
    )
    n = b.binary(
        "fsub", field, b.select(subnormal, 2.0**bits + form.bias + bits, b.like(x, 2.0**bits + form.bias))
    )
    # log(m) = 2 atanh(s) with s = f / (2 + f). Since 2s = f - sf, the exact f carries most of it.
    f = b.binary("fsub", m, 1)
    s = b.binary("fdiv", f, b.binary("fadd", f, 2))
    z = b.binary("fmul", s, s)
    series = _polynomial(b, z, [2 / (2 * k + 3) for k in range(form.log_terms)])
    correction = b.binary("fmul", s, b.binary("fsub", b.binary("fmul", z, series), f))
    small = b.binary("fadd", b.intrinsic("fmuladd", n, form.ln2_low, correction), f)
    result = b.intrinsic("fmuladd", n, form.ln2_high, small)
    result = b.select(b.compare("oeq", x, math.inf), x, result)
    return b.select(
        b.compare("ogt", x, 0), result, b.select(b.compare("oeq", x, 0), -math.inf, b.like(x, math.nan))
    )
