"""Every public function against NumPy: values, derivatives, batching and compilation."""

import enum
import importlib
import inspect
import pkgutil
from pathlib import Path

import array_api_strict
import numpy as np
import pytest
from hypothesis import settings

import xpgrad as xg
from tests.ad import problems
from tests.ad.problems import ENGINES, Problem, for_calls
from tests.ad.standard_names import FFT, LINALG, MAIN, STANDARD, lookup
from tests.helpers import run_python
from xpgrad import ad, core, jacobians, xp
from xpgrad.core.primitive import PRIMITIVES
from xpgrad.errors import UnsupportedError
from xpgrad.testing.op_cases import CASES

# These take or give no array data; tests/core/test_ops.py has them.
INSPECTION = {
    "__array_namespace_info__",
    "broadcast_shapes",
    "can_cast",
    "finfo",
    "iinfo",
    "isdtype",
    "result_type",
}
ON_INTEGERS = {name for name in STANDARD if name.startswith("bitwise_")}
CREATION = {name for name, case in CASES.items() if case.creates}
DIFFERENTIABLE = [name for name, case in CASES.items() if case.differentiable]
TAKES_NO_FLOAT_ARRAY = INSPECTION | CREATION | ON_INTEGERS
PIECEWISE_CONSTANT = """all any argmax argmin argsort ceil count_nonzero empty_like equal floor floor_divide
greater greater_equal isfinite isin isinf isnan less less_equal linalg.matrix_rank logical_and logical_not
logical_or logical_xor nonzero not_equal ones_like round searchsorted signbit trunc zeros_like"""
ZERO_ON_REALS = {"imag", "sign"}
# Primitives that no function with a case is made of, and where their tests are.
TESTED_ELSEWHERE = {
    "scan": "tests/core/test_scan.py",
    "most": "tests/core/test_control_flow.py",
    "callback": "tests/core/test_callback.py",
    "custom_call": "tests/core/test_custom.py",
    "convolution": "tests/numpy",
    "unless": "tests/jacobians",
    **dict.fromkeys(["norm_root", "watch"], "tests/core/linalg"),
    **dict.fromkeys(["pick", "put", "put_add"], "tests/core/test_writes_in_place.py"),
    **dict.fromkeys(["sparse_factorise", "sparse_solve"], "tests/sparse"),
}
DOUBLE, SINGLE = ["float64", "complex128"], ["float32", "complex64"]
# Of the profile's number of examples. A device gets few, since each of its ops costs more.
SHARES = {"numpy": 0.55, "strict": 0.15, "dpnp": 0.1, "cupy": 0.1}
# Without a GPU, other files show CuPy as skipped; here that would be a thousand times.
BACKENDS = [name for name in SHARES if name != "cupy" or "cupy" in xg.available_backends()]
# Off NumPy a special function is a formula of hundreds of ops, and a quantile is an iteration of those.
# The quick profile gives a device one that is built in each way; tests/core/special has more.
ON_DEVICES = {"erf", "log_ndtr", "logsumexp", "xlogy", "softmax", "log_softmax", "expit", "j0"}
FORMULAS = {name for name in CASES if name.startswith("special.") and name[8:] not in ON_DEVICES}
QUANTILES = {f"special.{name}" for name in ("betaincinv", "betainccinv", "gammainccinv", "chdtri", "fdtri")}
QUANTILES |= {"special.gammaincinv", "special.stdtrit"}
IS_QUICK = settings().max_examples < 100


def is_affordable(name, backend):
    return not IS_QUICK or name not in {"numpy": (), "strict": QUANTILES}.get(backend, FORMULAS)


def on_each_backend(names):
    pairs = [(name, backend) for backend in BACKENDS for name in names if is_affordable(name, backend)]
    return pytest.mark.parametrize("name, backend", pairs, indirect=["backend"])


def share_of(name, backend):
    return SHARES[backend] / (3 if name in FORMULAS else 1)


def is_thorough(call):
    """Whether a call gets the dearer checks too. The fixed one does, and a third of the others."""
    return call.source.pick(True, False, False)


def is_refused(name, backend):
    """Whether the op needs what the backend lacks, in which case it must say so."""
    if CASES[name].needs is None or backend in ("numpy", "cupy"):
        return False
    call = CASES[name].example()
    with pytest.raises(UnsupportedError, match="has no"):
        call.function(*xg.to(call.arrays, backend))
    return True


@on_each_backend(CASES)
@pytest.mark.sweep(one_in=3)
def test_values_are_numpys_for_views_and_under_vmap_and_jit(name, backend):
    case = CASES[name]

    def check(call):
        problems.assert_value(call, backend)
        thorough = is_thorough(call)
        if thorough:
            problems.assert_jit_changes_nothing(call, backend)
        if (thorough or backend == "numpy") and not case.creates and not case.on_handles_only:
            problems.assert_takes_reversed_views(call, backend)
        if (thorough or backend == "numpy") and case.batches:
            problems.assert_vmap_is_a_loop(call, backend)

    if not is_refused(name, backend):
        for_calls(name, None, share_of(name, backend), check)


@on_each_backend(DIFFERENTIABLE)
@pytest.mark.sweep(one_in=3)
def test_engines_agree_with_differences_of_numpy_and_the_modes_are_adjoint(name, backend):
    # Of a backend, `finite_diff` needs only values, and an engine that is turned to its other mode only
    # batches or second derivatives. Those are checked in double precision, so here a device gets single.
    both_ways = {"numpy": ENGINES, "strict": () if name in FORMULAS else ENGINES[:2]}.get(backend, ())

    def check(call):
        problems.assert_first_order(Problem(call), backend, both_ways if is_thorough(call) else ())

    if not is_refused(name, backend):
        dtypes = DOUBLE + SINGLE if backend == "numpy" else SINGLE
        for_calls(name, dtypes, 0.65 * share_of(name, backend), check)


@on_each_backend(sorted({*DIFFERENTIABLE, *STANDARD} - TAKES_NO_FLOAT_ARRAY))
@pytest.mark.sweep(one_in=6)
def test_second_derivatives_agree_with_differences_of_the_first(name, backend):
    if is_refused(name, backend):
        return
    has_slope = problems.assert_second_order(Problem(CASES[name].example("float64")), backend)
    # An example that is empty, or that drops its floats, would check nothing.
    assert has_slope == (name not in {*PIECEWISE_CONSTANT.split(), *ZERO_ON_REALS, "special.gammasgn"})
    if "complex128" in CASES[name].dtypes:
        has_slope = problems.assert_second_order(Problem(CASES[name].example("complex128")), backend)
        assert has_slope or name not in ZERO_ON_REALS


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_differentiate_again(name):
    for_calls(
        name,
        DOUBLE,
        0.25 * share_of(name, "numpy"),
        lambda call: problems.assert_hessian_products(Problem(call)),
    )


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_jit_changes_no_derivative(name):
    for_calls(
        name,
        DOUBLE + SINGLE,
        0.25 * share_of(name, "numpy"),
        lambda call: problems.assert_jit_changes_no_derivative(Problem(call)),
    )


@pytest.mark.parametrize("name", [name for name in DIFFERENTIABLE if is_affordable(name, "a device")])
@pytest.mark.parametrize("device", ["strict:device1", "strict:no_float64"])
@pytest.mark.sweep(one_in=2)
def test_results_stay_on_their_device_and_in_single_precision(name, device):
    def check(call):
        problems.assert_value(call, device)
        problems.assert_first_order(Problem(call), device)

    if not is_refused(name, device):
        for_calls(name, SINGLE, 0.05, check)


def test_the_standard_has_this_many_names():
    assert array_api_strict.__array_api_version__ == xp.__array_api_version__ == "2025.12"
    assert (len(MAIN), len(LINALG), len(FFT)) == (135, 25, 14)


@pytest.mark.parametrize("name", STANDARD)
def test_each_name_of_the_standard_has_its_signature(name):
    own, wanted = (inspect.signature(lookup(module, name)).parameters for module in (xp, array_api_strict))
    assert lookup(xp, name).__doc__
    assert [(p.name, p.kind) for p in own.values()] == [(p.name, p.kind) for p in wanted.values()]
    for parameter in wanted.values():
        if parameter.default is not parameter.empty:
            # array-api-strict has a marker of its own in place of some defaults of None.
            default = None if isinstance(parameter.default, enum.Enum) else parameter.default
            assert own[parameter.name].default == default


@pytest.mark.parametrize("name", sorted(ON_INTEGERS))
def test_the_functions_left_out_of_the_derivative_checks_refuse_floats(name):
    function = lookup(xp, name)
    with pytest.raises(TypeError, match="takes integers"):
        function(*[np.ones(2)] * len(inspect.signature(function).parameters))


def test_every_public_function_has_a_case():
    public = {name for name in xp.__all__ if callable(getattr(xp, name))} - INSPECTION
    modules = [("linalg", xp.linalg), ("linalg", xg.linalg), ("fft", xp.fft), ("special", xg.special)]
    for prefix, module in [*modules, ("sparse", xg.sparse)]:
        public |= {
            f"{prefix}.{name}" for name in module.__all__ if not inspect.isclass(getattr(module, name))
        }
    public |= {"einsum", "getitem", "setitem", *(name for name in xg.__all__ if name.startswith("segment_"))}
    # The rest are a sparse matrix's operators and methods, and the main layers.
    assert public == {name for name in CASES if name in public or not name.startswith(("sparse.", "nn."))}


def unreached_primitives():
    reached = set()
    for package in (core, ad, jacobians):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)

    def noting(name, rule):
        return lambda *args, **params: (reached.add(name), rule(*args, **params))[1]

    # Only NumPy has ways round `impl`, so a gradient on another backend shows what a case is made of.
    for name, primitive in PRIMITIVES.items():
        primitive.impl = noting(name, primitive.impl)

    def differentiate(call):
        with xg.use_backend("strict"):
            arrays = xg.to(call.arrays, "strict")
            outputs, pullback = xg.vjp(Problem(call).function("strict"), *[arrays[n] for n in call.argnums])
            pullback(outputs)
            xg.vjp(lambda: call.function(*map(xp.asarray, arrays)))
        call.value(*call.arrays)

    for name, case in CASES.items():
        if not name.startswith("special.") and case.needs is None:
            for dtype in {"float64", "complex128", "int64"}.intersection(case.dtypes):
                differentiate(case.example(dtype))
    # Casts and the derivatives of special functions are made on first use.
    fixed = {name for name in PRIMITIVES if not name.startswith(("to_", "special."))}
    return sorted(fixed - reached)


def test_every_primitive_is_reached_by_a_case():
    # In a new process, since other tests add primitives to the registry and fill caches that skip `impl`.
    code = f"""
        import sys
        sys.path.insert(0, {str(Path(__file__).parents[2])!r})
        from tests.ad.test_every_function import unreached_primitives
        print(*unreached_primitives())
    """
    assert run_python(code).split() == sorted(TESTED_ELSEWHERE)
