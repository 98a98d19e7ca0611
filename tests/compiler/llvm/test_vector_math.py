"""The generated transcendentals: their error, their exact results, and their code on other processors."""

import contextlib
import math
from fractions import Fraction

import numpy as np
import pytest
from llvmlite import binding
from mpmath import mp, mpf

from tests.compiler import plans
from tests.compiler.llvm import accuracy
from tests.compiler.llvm.test_element_ops import special_values
from tests.compiler.llvm.test_machine import PROCESSORS
from tests.helpers import compiled
from xpgrad import xp
from xpgrad.compiler.llvm.render import module_text, render
from xpgrad.compiler.llvm.vector_math.trigonometry import REDUCTION_LIMIT

MOST_ULPS = dict.fromkeys(accuracy.INTERVALS, 4) | dict.fromkeys(["exp", "log", "pow", "cbrt"], 1.5)

every_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
every_target = pytest.mark.parametrize("target", [contextlib.nullcontext, plans.baseline_processor])


def skip_without_a_reference(dtype):
    if dtype == "float64" and not accuracy.HAS_LONG_DOUBLE:
        pytest.skip("long double is no wider than float64 here")


def assert_within(most, found, exact, *args):
    errors = accuracy.errors(found, exact)
    assert errors.max() <= most, [x[errors.argmax()] for x in args]


def all_functions(operands):
    return {name: accuracy.function(name)(*args) for name, args in operands.items()}


@every_dtype
@pytest.mark.parametrize("name", MOST_ULPS)
def test_error_over_the_whole_range(name, dtype):
    skip_without_a_reference(dtype)
    args, exact = accuracy.sample(name, dtype, 600 if accuracy.is_slow(name, dtype) else 40_000)
    for target in (contextlib.nullcontext, plans.baseline_processor):
        with target():
            assert_within(MOST_ULPS[name], compiled(accuracy.function(name))(*args), exact, *args)


@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_the_commonest_densely_in_float32(name):
    x = np.arange(0, 2**32, 1021).astype(np.uint32).view(np.float32)
    exact = accuracy.exact_values(name, [x])
    for target in (contextlib.nullcontext, plans.baseline_processor):
        with target():
            assert_within(MOST_ULPS[name], compiled(getattr(xp, name))(x), exact, x)


@every_target
@pytest.mark.parametrize("name", ["exp", "log", "tanh"])
def test_float64_against_fifty_digits(name, target):
    (x,) = accuracy.operands(name, "float64", 2000)
    x = x[(x > 0) & (x < math.inf) if name == "log" else (x > -746) & (x < 709.7)]
    with target():
        found = compiled(getattr(xp, name))(x)
    with mp.workdps(50):
        for argument, result in zip(x, found):
            exact = getattr(mp, name)(mpf(argument))
            assert abs(mpf(result) - exact) / np.spacing(abs(float(exact))) <= MOST_ULPS[name], argument


def nearest_to_quarter_turns(dtype):
    """In each binade, floats that are very near multiples of pi / 2, from continued fractions."""
    bits, found = np.finfo(dtype).nmant, []
    with mp.workdps(60):
        half_pi = Fraction(int(mp.pi * 2**150), 2**151)
    for exponent in range(int(math.log2(REDUCTION_LIMIT)) + 2):
        unit = Fraction(2) ** (exponent - bits)
        for shorter in range(6):
            turns = (half_pi / unit).limit_denominator(max(int(2**exponent * 1.27) >> shorter, 1)).denominator
            found += [float(half_pi * turns * k) for k in range(1, 2 << shorter)]
    return np.array(found + [float(half_pi * k) for k in range(1, 2000)], dtype)


@every_target
@every_dtype
def test_circular_functions_near_their_zeros_and_poles(dtype, target):
    skip_without_a_reference(dtype)
    x = nearest_to_quarter_turns(dtype)
    with target():
        results = compiled(all_functions)({name: [x] for name in ("sin", "cos", "tan")})
    for name, found in results.items():
        assert_within(4, found, accuracy.exact_values(name, [x]), x)


@every_target
@every_dtype
def test_special_functions_at_special_values(dtype, target):
    skip_without_a_reference(dtype)
    x = special_values(dtype)
    with target():
        results = compiled(all_functions)({name: [x] for name in ["exp2", "cbrt", *accuracy.BY_MPMATH]})
    for name, found in results.items():
        assert_within(4, found, accuracy.exact_values(name, [x]), x)


def exact_cases(dtype):
    """Names, each with rows of operands and the result."""
    info, pi = np.finfo(dtype), math.pi
    twos = range(info.minexp - info.nmant, info.maxexp)
    tens = range(-info.precision * 3, info.precision * 3 + 1)
    whole = [(b, k) for b in range(-40, 41) for k in range(54) if abs(b) ** k <= 2 ** (info.nmant + 1)]
    return {
        "exp2": [(k, 2.0**k) for k in twos],
        "log2": [(2.0**k, k) for k in twos],
        "exp10": [(k, float(f"1e{k}")) for k in tens if k != 23],  # 1e23 is a tie.
        "log10": [(float(f"1e{k}"), k) for k in tens],
        "pow": [(b, k, b**k) for b, k in whole]
        + [(2, k, 2.0**k) for k in twos]
        + [(10, k, float(f"1e{k}")) for k in tens if k != 23]
        + [(k**4, 0.75, k**3) for k in range(64)],
        "cbrt": [(k**3 / 8, k / 2) for k in range(-255, 256)],
        "hypot": [(3 * 2.0**k, 4 * 2.0**k, 5 * 2.0**k) for k in twos[:-3]],
        "atan2": [(1, 1, pi / 4), (1, 0, pi / 2), (0, -1, pi), (-3, -3, -3 * pi / 4)],
        "atan": [(1, pi / 4), (math.inf, pi / 2)],
        "asin": [(1, pi / 2)],
        "acos": [(1, 0), (0, pi / 2), (-1, pi)],
        "sin": [(pi / 2, 1), (1e-20, 1e-20)],
        "cos": [(0, 1), (1e-9, 1), (pi, -1)],
        "cosh": [(0, 1)],
        "tanh": [(x, 1) for x in range(20, 400)] + [(1e-20, 1e-20), (info.smallest_subnormal,) * 2],
        "sech_squared": [(0, 1), (math.inf, 0)],
        "logistic": [(0, 0.5), (40, 1), (-710, 0)],
        "erf": [(6, 1), (-6, -1)],
        "erfc": [(0, 1), (-6, 2)],
        "ndtr": [(0, 0.5), (9, 1)],
        "gammaln": [(1, 0), (2, 0)],
    }


@every_target
@every_dtype
def test_results_that_must_be_exact(dtype, target):
    columns = {name: np.array(rows, dtype).T.copy() for name, rows in exact_cases(dtype).items()}
    with target():
        results = compiled(all_functions)({name: list(table[:-1]) for name, table in columns.items()})
    for name, table in columns.items():
        np.testing.assert_array_equal(results[name], table[-1], name)


@every_target
@every_dtype
def test_bounded_functions_stay_in_bounds(dtype, target):
    x = np.linspace(-22, 22, 200_000, dtype=dtype)
    bounds = dict.fromkeys(["sin", "cos", "tanh", "erf"], (-1, 1)) | dict.fromkeys(
        ["logistic", "ndtr"], (0, 1)
    )
    with target():
        results = compiled(all_functions)({name: [x] for name in bounds})
    for name, (low, high) in bounds.items():
        assert low <= results[name].min() and results[name].max() <= high, name


@every_target
@every_dtype
def test_constant_exponents(dtype, target):
    skip_without_a_reference(dtype)
    exponents = [-32, -12, -3, -2, -1.5, -0.5, 1.5, 2.5, 5, 6, 31.5, 0.3]
    x = np.concatenate([*accuracy.operands("cbrt", dtype, 6000), special_values(dtype), [10]], dtype=dtype)
    with target():
        results = compiled(lambda x: [x**y for y in exponents])(x)
    for y, found in zip(exponents, results, strict=True):
        assert_within(1, found, accuracy.exact_values("pow", [x, np.full_like(x, y)]), x)
    assert results[exponents.index(-2)][-1] == x.dtype.type(0.01)


@every_dtype
@pytest.mark.parametrize("length", [1, 3])
def test_a_result_depends_on_neither_its_neighbours_nor_the_lane_count(dtype, length):
    x = np.random.default_rng(0).uniform(0.1, 1, 16).astype(dtype)
    x[length:] = np.resize([1e30, -2.5, np.nan, np.inf], 16 - length)
    f = compiled(lambda x: all_functions({name: [x] * accuracy.arity(name) for name in MOST_ULPS}))
    few, many = f(x[:length]), f(x)
    for name in MOST_ULPS:
        np.testing.assert_array_equal(few[name], many[name][:length], name)


def test_a_long_kernel_calls_what_a_short_one_inlines():
    def f(x):
        return [xp.tanh(x + k) for k in range(24)]

    x = np.linspace(-25, 2, 64)
    results, plan = plans.planned(f, x)
    text = module_text({f"kernel{n}": render(kernel) for n, kernel in enumerate(plans.steps_of(plan))})
    assert text.count("define internal") >= 1 and text.count("fdiv") < 24
    for k, found in enumerate(results):
        np.testing.assert_array_equal(found, compiled(xp.tanh)(x + k))


@pytest.mark.parametrize("name", ["neon", "avx512"])
def test_every_function_builds_for_other_processors(name):
    processor, _ = PROCESSORS[name]
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()

    def f(x):
        return all_functions({name: [x] * accuracy.arity(name) for name in MOST_ULPS}), x**-1.5, x // x[0]

    with plans.vectors_of(processor.vector_bytes):
        _, plan = plans.planned(lambda xs: [f(x) for x in xs], [np.ones(16, "float32"), np.ones(8)])
    kernels = {f"kernel{number}": render(kernel) for number, kernel in enumerate(plans.steps_of(plan))}
    module = binding.parse_assembly(module_text(kernels))
    module.verify()
    assert processor.target_machine().emit_object(module)
