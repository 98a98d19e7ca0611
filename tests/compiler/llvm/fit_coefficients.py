"""Writes `vector_math/coefficients.py`: `python -m tests.compiler.llvm.fit_coefficients`.

Each fit is minimax, by Remez's exchange on a grid, weighted so that its error is the result's relative error.
"""

import itertools
import textwrap
from pathlib import Path

import numpy as np
from mpmath import mp, mpf

TARGET = Path(__file__).parents[3] / "xpgrad/compiler/llvm/vector_math/coefficients.py"
HEADER = '''"""Written by tests/compiler/llvm/fit_coefficients.py, which says what each fit approximates.

Polynomials are minimax fits, lowest power first. The comments give the relative error that each adds to its
function, before the coefficients are rounded. A `WIDE` fit is for float32 results worked out in float64.
"""

# fmt: off
'''
GRID = 300


def value_at(coefficients, x):
    return mp.polyval(coefficients[::-1], x)


def grid(low, high, pole):
    """Chebyshev points in x, or in 1 / (x - pole) for a function that varies most near there."""
    if pole is not None:
        return [1 / x + pole for x in grid(1 / (mpf(low) - pole), 1 / (mpf(high) - pole), None)]
    return [low + (high - low) * mp.sin(mp.pi * (k + 0.5) / (2 * GRID)) ** 2 for k in range(GRID)]


def peaks(errors, count):
    """The largest error of each run of one sign."""
    runs = itertools.groupby(range(GRID), lambda k: errors[k] > 0)
    found = [max(run, key=lambda k: abs(errors[k])) for _, run in runs]
    while len(found) > count:
        found.pop(0 if abs(errors[found[0]]) < abs(errors[found[-1]]) else -1)
    assert len(found) == count, "the error does not alternate"
    return found


def minimax(f, weight, low, high, above, below=1, pole=None):
    """A numerator of `above` terms, a denominator of `below` terms that starts with 1, and their error."""
    xs = grid(low, high, pole)
    ys = [f(x) for x in xs]
    weights = [abs(weight(x, y)) for x, y in zip(xs, ys)]
    count, bottom = above + below, [1]
    # Off centre, since a symmetric start can land on a zero of the weight.
    reference = [int(GRID * (k + 0.7) / (count + 0.1)) for k in range(count)]
    for _ in range(40):
        rows = [
            [xs[k] ** power for power in range(above)]
            + [-ys[k] * xs[k] ** power for power in range(1, below)]
            + [(-1) ** turn * value_at(bottom, xs[k]) / weights[k]]
            for turn, k in enumerate(reference)
        ]
        *solution, level = mp.lu_solve(mp.matrix(rows), mp.matrix([ys[k] for k in reference]))
        top, bottom = solution[:above], [1, *solution[above:]]
        errors = [(value_at(top, x) / value_at(bottom, x) - y) * w for x, y, w in zip(xs, ys, weights)]
        if (worst := max(map(abs, errors))) < 1.01 * abs(level):
            return top, bottom, worst
        reference = peaks(errors, count)
    raise ArithmeticError("The exchange did not converge.")


def listed(numbers, indent, single=False):
    words = ", ".join(str(np.float32(float(x))) if single else repr(float(x)) for x in numbers)
    return textwrap.fill(words + ",", 110, initial_indent=indent, subsequent_indent=indent)


def sequence(name, numbers, comment):
    return f"{name} = (  # {comment}\n{listed(numbers, '    ')}\n)"


def for_both(name, problem, single_terms, double_terms):
    lines = [f"{name} = {{"]
    for element, terms in (("float", single_terms), ("double", double_terms)):
        top, _, error = minimax(*problem, terms)
        lines += [
            f'    "{element}": (  # {float(error):.1e}',
            listed(top, " " * 8, element == "float"),
            "    ),",
        ]
    return "\n".join([*lines, "}"])


def polynomial(name, problem, terms):
    top, _, error = minimax(*problem, terms)
    return sequence(name, top, f"{float(error):.1e}")


def rational(name, problem, above, below, pole):
    top, bottom, error = minimax(*problem, above, below, pole)
    parts = [f"    (\n{listed(part, ' ' * 8)}\n    )," for part in (top, bottom)]
    return "\n".join([f"{name} = (  # {float(error):.1e}", *parts, ")"])


def parts(x, *places):
    """`x` as a sum: terms that end at these binary places, and the rest."""
    found = []
    for place in places:
        found.append(mp.floor(x * 2**place) / 2**place)
        x -= found[-1]
    return [*found, x]


def relative(x, y):
    return 1 / y


def odd(f, limit):
    """f(x) = x + x z P(z), with z = x^2."""
    return lambda z: (f(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, lambda z, y: z / (1 + z * y), 0, limit**2


def scaled_erfc(x):
    return mp.erfc(x) * mp.exp(x * x)


def stirling_remainder(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def fits():
    # A little wide, since the multiple that a reduction takes off comes from a rounded product.
    half_ln2, quarter_pi = 1.001 * mp.ln2 / 2, 1.001 * mp.pi / 4
    # exp(r) = 1 + r + r^2 P(r)
    exp = lambda r: (mp.expm1(r) - r) / r**2, lambda r, y: r**2 / mp.exp(r), -half_ln2, half_ln2
    yield for_both("EXP", exp, 5, 10)
    # 2^r = 1 + r P(r)
    exp2 = lambda r: (2**r - 1) / r, lambda r, y: r / 2**r, -0.5, 0.5
    yield for_both("EXP2", exp2, 6, 11)
    yield polynomial("WIDE_EXP2", exp2, 7)
    yield for_both("TANH", odd(mp.tanh, half_ln2 / 2), 2, 6)
    yield for_both("SINH", odd(mp.sinh, 1), 4, 7)
    atanh = odd(mp.atanh, 3 - mp.sqrt(8))
    yield for_both("ATANH", atanh, 3, 7)
    yield polynomial("WIDE_ATANH", atanh, 4)
    yield for_both("SIN", odd(mp.sin, quarter_pi), 3, 6)
    # cos(x) = 1 - z / 2 + z^2 P(z)
    cos = lambda z: (mp.cos(mp.sqrt(z)) - 1 + z / 2) / z**2, lambda z, y: z**2 / mp.cos(mp.sqrt(z))
    yield for_both("COS", (*cos, 0, quarter_pi**2), 3, 6)
    yield for_both("TAN", odd(mp.tan, quarter_pi), 7, 15)
    yield for_both("ASIN", odd(mp.asin, 0.5), 5, 12)
    yield for_both("ATAN", odd(mp.atan, 0.5), 5, 12)
    yield for_both("CBRT", (mp.cbrt, relative, mp.sqrt(0.5), mp.sqrt(2)), 3, 5)
    # erf(x) = x + x P(z)
    erf = lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z, y: 1 / (1 + y), 0, 0.75**2
    yield polynomial("ERF", erf, 11)
    # erf(x) = x R(z)
    yield rational("WIDE_ERF", (lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z), relative, 0, 16), 7, 7, -16)
    # erfc(x) = exp(-x^2) / (sqrt(pi) (x + R(x)))
    erfc = lambda x: 1 / (mp.sqrt(mp.pi) * scaled_erfc(x)) - x, lambda x, y: 1 / (x + y), 0.45, 27.5
    yield rational("ERFC", erfc, 9, 10, -3)
    # ndtr(-x) = exp(-x^2 / 2) / (sqrt(2 pi) (x + R(x)))
    ndtr = lambda x: mp.npdf(x) / mp.ncdf(-x) - x, lambda x, y: 1 / (x + y), 0.65, 39
    yield rational("NDTR", ndtr, 9, 10, -4)
    # erfc(x) = exp(-x^2) R(x)
    yield rational("WIDE_ERFC", (scaled_erfc, relative, 0, 10.5), 5, 6, -3)
    # log(gamma(x)) = (x - 1)(x - 2) / (c + (x - 1) R(x)), where c is the denominator's limit at 1.
    c = 1 / mp.euler
    middle = lambda x: (x - 2) / mp.loggamma(x) - c / (x - 1), lambda x, y: 1 / (c + (x - 1) * y)
    yield f"GAMMALN_AT_ONE = {float(c)!r}"
    yield rational("GAMMALN", (*middle, 0.5, 3), 9, 10, 0)
    # What Stirling's formula leaves out is P(z) / x, with z = 1 / x^2.
    stirling = lambda z: stirling_remainder(z**-0.5) * z**-0.5, lambda z, y: z**0.5 / mp.loggamma(z**-0.5)
    yield polynomial("STIRLING", (*stirling, 0, mpf(1) / 9), 10)


def constants():
    yield "# Sums whose first terms are so short that products with an exponent or a quadrant are exact."
    for name, x in (("LN2", mp.ln2), ("LOG10_2", mp.log10(2))):
        single, double = (tuple(map(float, parts(x, place))) for place in (15, 35))
        yield f'{name} = {{\n    "float": {single},\n    "double": {double},\n}}'
    yield sequence("HALF_PI", parts(mp.pi / 2, 26, 53, 80), "to 2^-26, 2^-53 and 2^-80")
    yield sequence("LOG_ROOT_PI", parts(mp.log(mp.pi) / 2, 35), "to 2^-35")
    yield sequence("LOG_ROOT_TWO_PI", parts(mp.log(2 * mp.pi) / 2, 35), "to 2^-35")
    logs = [part for j in range(91, 182) for part in parts(mp.log(mpf(128) / j), 35)]
    yield sequence("LOG_TABLE", logs, "log(128 / j) in two parts, for j from 91 to 181")
    powers = [part for j in range(64) for part in parts(2 ** (mpf(j) / 64), 52)]
    yield sequence("EXP2_TABLE", powers, "2^(j / 64) in two parts")


if __name__ == "__main__":
    with mp.workdps(80):
        TARGET.write_text(HEADER + "\n".join([*fits(), "", *constants()]) + "\n")
