"""The error of the vector functions in units in the last place. Run as a module, it prints their table."""

import contextlib

import numpy as np
import scipy.special
from mpmath import mp, mpf

import xpgrad as xg
from tests.compiler import plans
from tests.helpers import compiled
from xpgrad import xp
from xpgrad.nn import functional as F

# For each operand, where the function's pieces meet and where its results leave the range.
INTERVALS = {
    "exp": [(-1, 1), (-105, 90), (-746, 710)],
    "exp2": [(-1, 1), (-151, 129), (-1076, 1025)],
    "exp10": [(-1, 1), (-46, 39), (-325, 309)],
    "expm1": [(-1, 1), (-40, 90), (700, 711)],
    "sinh": [(-2, 2), (-90, 90), (700, 711)],
    "cosh": [(-2, 2), (-90, 90), (700, 711)],
    "tanh": [(-0.6, 0.6), (-2, 2), (-21, 21)],
    "sech_squared": [(-2, 2), (-55, 55), (350, 375)],
    "logistic": [(-2, 2), (-88, 40), (-709, -680)],
    "log": [(0.5, 2), (0, 20)],
    "log2": [(0.5, 2), (0, 20)],
    "log10": [(0.5, 2), (0, 20)],
    "log1p": [(-1, 1), (0, 20)],
    "asinh": [(-1, 1), (-20, 20)],
    "acosh": [(1, 1.1), (1, 20)],
    "atanh": [(-1, 1), (0, 0.3)],
    "sin": [(-4, 4), (-100, 100), (0, 5e6)],
    "cos": [(-4, 4), (-100, 100), (0, 5e6)],
    "tan": [(-4, 4), (-100, 100), (0, 5e6)],
    "asin": [(-1, 1), (0.45, 0.6)],
    "acos": [(-1, 1), (0.45, 0.6)],
    "atan": [(-1, 1), (-5, 5)],
    "atan2": [(-1, 1)],
    "pow": [(0, 2), (-20, 20)],
    "hypot": [(-1, 1)],
    "cbrt": [(-9, 9)],
    "erf": [(-1, 1), (-6, 6)],
    "erfc": [(0.3, 1.5), (-6, 6), (0, 28)],
    "ndtr": [(-2, -0.4), (-9, 9), (-39, 0)],
    "gammaln": [(0, 2.5), (2, 6), (0, 200)],
}
# NumPy has none of these, so their long double reference is missing too.
BY_MPMATH = {
    "exp10": lambda x: mp.power(10, x),
    "erf": mp.erf,
    "erfc": mp.erfc,
    "ndtr": mp.ncdf,
    "gammaln": lambda x: mp.loggamma(x).real,
}
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > 60


def arity(name):
    return 2 if name in ("atan2", "pow", "hypot") else 1


def is_slow(name, dtype):
    return dtype == "float64" and name in BY_MPMATH


def function(name):
    if name == "sech_squared":
        return xg.grad(lambda x: xp.sum(xp.tanh(x)))
    if name == "logistic":
        return F.sigmoid
    return getattr(xp if hasattr(xp, name) else xp.special, name)


def logistic(x):
    return 1 / (1 + np.exp(-x))


def reference(name):
    if name == "sech_squared":
        return lambda x: np.cosh(x) ** -2
    if name == "logistic":
        return logistic
    return getattr(scipy.special if name in BY_MPMATH else np, name)


def operands(name, dtype, count):
    """About `count` points, in equal parts: random bits, sizes around 1, and the function's intervals."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    each = count // (len(INTERVALS[name]) + 2)

    def operand():
        patterns = np.frombuffer(rng.bytes(each * info.dtype.itemsize), dtype)
        sizes = np.exp2(rng.uniform(-64, 64, each)) * rng.choice([-1, 1], each)
        spread = [rng.uniform(*ends, each) for ends in INTERVALS[name]]
        return np.concatenate([patterns, sizes, *spread], dtype=dtype)

    args = [operand() for _ in range(arity(name))]
    if name == "pow":
        # Results over the whole range, also from bases near 1, whose logarithm's error is most magnified.
        near_one = 1 + np.exp2(rng.uniform(-info.nmant, -1, each)) * rng.uniform(-1, 1, each)
        x = np.concatenate([np.abs(args[0][: 3 * each]), near_one], dtype=dtype)
        with np.errstate(all="ignore"):
            y = (rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 1, len(x)) / np.log2(x)).astype(
                dtype
            )
        args = [np.append(args[0], x), np.append(args[1], y)]
    if name in ("atan2", "hypot"):
        with np.errstate(all="ignore"):
            args[1][:each] = args[0][:each] * rng.uniform(-3, 3, each)
    if name == "logistic":  # Further left it is 0, as in eager code.
        args[0] = args[0][~(args[0] <= -np.log(info.max))]
    if name == "gammaln":  # The rest is the C library's.
        args[0] = np.abs(args[0])
    return args


def exact_values(name, args):
    """In a wider type than that of `args`."""
    with np.errstate(all="ignore"):
        if args[0].dtype == np.float32:
            return reference(name)(*[x.astype(np.float64) for x in args])
        if name not in BY_MPMATH:
            return reference(name)(*[x.astype(np.longdouble) for x in args])
        values = reference(name)(*args).astype(np.longdouble)
        # SciPy is right at zeros and poles, and where a result has reached its limit.
        size = np.abs(args[0])
        settled = (size == 0) | ~(size < 1) & ~np.isfinite(values) | (size > 400) & (np.abs(values) <= 2)
    with mp.workdps(30):
        for k in np.flatnonzero(~settled):
            fraction, exponent = mp.frexp(BY_MPMATH[name](mpf(args[0][k])))
            high = float(fraction)
            values[k] = np.ldexp(np.longdouble(high) + float(fraction - high), exponent)
    return values


def sample(name, dtype, count):
    args = operands(name, dtype, count)
    return args, exact_values(name, args)


def errors(found, exact):
    """Infinite where a NaN or a sign is wrong. An infinity counts as the number after the largest."""
    info = np.finfo(found.dtype)
    with np.errstate(all="ignore"):
        beyond = np.ldexp(exact.dtype.type(1), info.maxexp)
        wide, clipped = (np.clip(x.astype(exact.dtype), -beyond, beyond) for x in (found, exact))
        place = np.frexp(np.maximum(np.abs(clipped), info.tiny))[1] - info.nmant - 1
        distance = np.ldexp(np.abs(wide - clipped), -place)
    wrong = (
        np.isnan(found) | (np.signbit(found) != np.signbit(exact)) | (np.isinf(exact) & np.isfinite(found))
    )
    return np.where(np.isnan(exact), np.where(np.isnan(found), 0, np.inf), np.where(wrong, np.inf, distance))


def worst_error(name, args, exact):
    """The error, and the operands that give it."""
    found = errors(compiled(function(name))(*args), exact)
    return float(found.max()), [x[found.argmax()] for x in args]


def main():
    print("| Function | float32 | no FMA | float64 | no FMA |\n|---|---|---|---|---|")
    for name in INTERVALS:
        row = []
        for dtype in ("float32", "float64"):
            count = 20_000 if is_slow(name, dtype) else 2_000_000
            for target in (contextlib.nullcontext, plans.baseline_processor):
                with target():
                    row.append(f"{worst_error(name, *sample(name, dtype, count))[0]:.2f}")
        print(f"| `{name}` | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
