"""Every elementwise function and cast on every dtype, against NumPy, at the values that break code."""

import contextlib
import inspect
import itertools

import numpy as np
import pytest

import xpgrad as xg
from tests.compiler import plans
from tests.helpers import compiled
from xpgrad import xp
from xpgrad.compiler.kernel import LibraryCall
from xpgrad.core.xp.elementwise import OPERATIONS

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float16", "float32", "float64", "complex64", "complex128"]
# The rest must match to the bit.
ROUNDED = {"exp", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "logistic", "pow", "hypot", "atan2"}
ROUNDED |= {f"{arc}{name}{h}" for arc in ("", "a") for name in ("sin", "cos", "tan") for h in ("", "h")}
# NumPy's choice between 0.0 and -0.0 depends on the processor.
EITHER_ZERO = {"maximum", "minimum"}


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        sizes = [0, 1, 2, 3, 7, 100, info.bits - 1, info.bits, info.bits + 1, info.max // 2 + 1, info.max]
        return np.array([*sizes, *([info.min, *(-n for n in sizes[1:])] if info.min else [])], dtype)
    if dtype.kind == "c":
        return np.array([0, 1, -1, 1j, 0.5 - 2j, -3 + 0.25j, np.inf, np.nan, complex(-0.0, np.inf)], dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.3, 0.5, 1, 1.5, 2, 2.5, 3, 20, 88, 100]
    sizes += [709, 1000, 1 / info.eps - 0.5, 1 / info.eps + 1, info.max, np.inf]
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan], dtype)


def reference(name, *args):
    if name == "logistic":
        return 1 / (1 + np.exp(-args[0]))
    return getattr(np, name)(*args)


def assert_matches(name, found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape), name
    if found.dtype.kind == "c" or (found.dtype.kind == "f" and name in ROUNDED):
        info = np.finfo(found.dtype)
        np.testing.assert_allclose(found, expected, 4 * info.eps, 2 * info.smallest_subnormal, err_msg=name)
    else:
        np.testing.assert_array_equal(found, expected, err_msg=name)
    if found.dtype.kind == "f" and name not in EITHER_ZERO:
        numbers = ~np.isnan(expected)
        np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]), name)


def without_cancellation(found, expected, term):
    """Where a sum is smaller than its `term`, NumPy too is right only to that term's last place."""
    close = np.abs(found - expected) <= np.spacing(np.abs(term))
    return np.where(close & (np.abs(expected) < np.abs(term)), expected, found)


def cases(dtype):
    """Each function that takes `dtype` as it is, with every combination of special values."""
    values = special_values(dtype)
    for function, operation in OPERATIONS.items():
        name, kind = operation.name, values.dtype.kind
        if kind not in operation.domain.kinds or (kind == "b" and name in ("conj", "round")):
            continue  # NumPy gives those two another dtype than the standard does.
        arity = len(inspect.signature(function).parameters)
        args = [grid.ravel() for grid in np.meshgrid(*[values] * arity)]
        if name == "pow" and kind == "i":
            args[1] = np.maximum(args[1], 0)
        if name == "sign" and kind == "c":
            args[0] = values[np.isfinite(values)]
        yield name, function, args


@pytest.mark.parametrize("target", [contextlib.nullcontext, plans.baseline_processor])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_function(dtype, target):
    names, functions, operands = zip(*cases(dtype))
    with target():
        results = compiled(lambda operands: [f(*args) for f, args in zip(functions, operands)])(operands)
    with np.errstate(all="ignore"):
        for name, found, args in zip(names, results, operands, strict=True):
            expected = reference(name, *args)
            if name == "logaddexp":
                found = without_cancellation(found, expected, np.maximum(*args))
            assert_matches(name, found, expected)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "int64", "uint8", "uint64", "float16", "float32", "complex128"]
)
def test_special_values_as_literals(dtype):
    values = special_values(dtype)
    names = ["add", "multiply", "equal"] + ["floor_divide", "bitwise_right_shift"] * (
        values.dtype.kind in "iu"
    )
    pairs = list(itertools.product(names, values[::2]))
    results = compiled(lambda x: [getattr(xp, name)(x, literal) for name, literal in pairs])(values)
    chosen = compiled(lambda x: [xp.where(x == x[0], literal, x) for literal in values])(values)
    with np.errstate(all="ignore"):
        for (name, literal), found in zip(pairs, results, strict=True):
            assert_matches(name, found, reference(name, values, literal))
    for literal, found in zip(values, chosen, strict=True):
        assert_matches("where", found, np.where(values == values[0], literal, values))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16", "uint8", "complex128"])
def test_constant_powers(dtype):
    x = special_values(dtype)
    exponents = [0, 1, 2, 3, 4, 5] + [-1, -2] * (x.dtype.kind in "fc")
    x = x[np.isfinite(x) & (x != 0)] if x.dtype.kind == "c" else x
    results = compiled(lambda x: [x**exponent for exponent in exponents])(x)
    with np.errstate(all="ignore"):
        for exponent, found in zip(exponents, results, strict=True):
            assert_matches("pow", found, np.power(x, exponent))


@pytest.mark.parametrize("exponent", [lambda n: n, lambda n: xg.stop_gradient(xp.asarray(1)) - 2])
def test_an_integer_to_a_negative_power_raises(exponent):
    with pytest.raises(ValueError, match="negative"):
        xg.jit(lambda x, n: x ** exponent(n))(np.arange(1, 4), np.array(-1))


def castable(source, target):
    """The special values, less those whose cast C and NumPy leave undefined."""
    x = special_values(source)
    if x.dtype.kind == "f" and np.dtype(target).kind in "iu":
        with np.errstate(over="ignore"):
            x = np.append(x, np.array([127.9, 255.5, 65535, 2.0**31, 2.0**32 - 256, 2.0**63, 1.5e19], source))
        info = np.iinfo(target)
        return x[[np.isfinite(value) and info.min <= int(value) <= info.max for value in x]]
    return x


@pytest.mark.parametrize("processor", [contextlib.nullcontext, plans.baseline_processor])
@pytest.mark.parametrize("source", DTYPES)
def test_every_cast(source, processor):
    targets = DTYPES[-2:] if source.startswith("complex") else DTYPES
    operands = [np.tile(castable(source, target), 3) for target in targets]
    with processor():
        results = compiled(lambda xs: [xp.astype(x, np.dtype(t)) for x, t in zip(xs, targets)])(operands)
    with np.errstate(over="ignore"):
        for x, target, found in zip(operands, targets, results, strict=True):
            assert_matches(f"to {target}", found, x.astype(target))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint64", "bool"])
def test_common_ops_need_no_library_call(dtype):
    def f(x):
        y = xp.where(x < x[0], xp.maximum(x * x, x), x + x)
        return xp.max(y), xp.min(y), xp.sum(xp.tanh(xp.log(xp.exp(xp.astype(y, xp.float32)))))

    _, plan = plans.planned(f, np.ones(9, dtype))
    assert not plans.steps_of(plan, LibraryCall)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "uint64"])
def test_no_function_of_floats_or_unsigned_integers_needs_a_library_call(dtype):
    _, functions, operands = zip(*cases(dtype))
    _, plan = plans.planned(lambda operands: [f(*args) for f, args in zip(functions, operands)], operands)
    assert not plans.steps_of(plan, LibraryCall)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floored_division_of_floats_matches_to_the_bit(dtype):
    rng = np.random.default_rng(0)
    y = (rng.standard_normal(3000) * np.exp2(rng.integers(-20, 20, 3000))).astype(dtype)
    x = np.where(np.arange(3000) % 2, y * rng.integers(-50, 50, 3000), y[::-1]).astype(dtype)
    x = np.append(x, special_values(dtype))
    # LLVM has its own way to divide by a constant power of two.
    divisors = [np.resize(y, x.shape), 1.0, -2.0, 0.25, 0.1, 0.0]
    results = compiled(lambda x: [(x // y, x % y) for y in divisors])(x)
    with np.errstate(all="ignore"):
        for y, (quotient, rest) in zip(divisors, results, strict=True):
            assert_matches("floor_divide", quotient, x // y)
            assert_matches("remainder", rest, x % y)
