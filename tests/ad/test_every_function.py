"""Every public function against NumPy: values, derivatives, batching and compilation."""

import enum
import importlib
import inspect
import itertools
import pkgutil

import array_api_strict
import numpy as np
import pytest

import xpgrad as xg
from tests.ad.cases import (
    CASES,
    CREATION,
    DIFFERENTIABLE,
    DTYPES,
    ONLY_ON_HANDLES,
    REFERENCE,
    SHAPED_BY_DATA,
    draw_case,
)
from tests.ad.cases.names import FFT, LINALG, MAIN, STANDARD, lookup
from tests.ad.checks import (
    assert_matches,
    inner,
    is_inexact,
    is_single,
    numeric_grad,
    numeric_jvp,
    parts,
)
from tests.ad.problems import SLOWDOWN, Problem, double, examples, floats, precision, run, single
from tests.helpers import compiled
from xpgrad import ad, core, xp
from xpgrad.core.primitive import PRIMITIVES

ENGINES = ("tape", "forward", "finite_diff")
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
    **dict.fromkeys(["norm_root", "watch"], "tests/core/linalg"),
    **dict.fromkeys(["pick", "put", "put_add"], "tests/core/test_writes_in_place.py"),
    **dict.fromkeys(["sparse_factorise", "sparse_solve"], "tests/sparse"),
}


def like(values, models):
    return [np.asarray(value, model.dtype) for value, model in zip(values, models, strict=True)]


def rounds(name, problem):
    """Whether the function itself rounds to single precision, so that differences need a long step."""
    return name in ("astype", "asarray") and is_single(*problem.outputs)


def check_values(draw, name, backend, dtypes=lambda name: True):
    f, arrays, _ = draw_case(draw, name, dtypes)
    expected = f(REFERENCE, *arrays)
    moved = xg.to(arrays, backend)
    with xg.use_backend(backend if name in CREATION | ONLY_ON_HANDLES else "numpy"):
        found = run(name, f, *moved)
    assert_matches(found, expected, precision(*arrays, *parts(expected)), backend)
    assert_matches(moved, arrays, 0)


def check_derivatives(draw, name, backend, engines=ENGINES, dtypes=floats):
    p = Problem(draw, name, backend, dtypes)
    step = 0.1 if rounds(name, p) else 1e-6
    pushed = like(numeric_jvp(p.reference, p.point, p.direction, step), p.outputs)
    pulled = like(numeric_grad(lambda *x: inner(p.reference(*x), p.weights), *p.point, step=step), p.point)
    point, direction, weights = xg.to((p.point, p.direction, p.weights), backend)
    for engine in engines:
        tolerance = 1e-4 if p.single else 1e-6
        outputs, tangents = xg.jvp(p.function, point, direction, engine=engine)
        assert_matches(outputs, p.outputs, tolerance, backend)
        assert_matches(tangents, pushed, tolerance, backend)
        gradients = xg.vjp(p.function, *point, engine=engine)[1](weights)
        assert_matches(gradients, pulled, tolerance, backend)
        if engine == "tape":
            from_tape = inner(gradients, direction)
        elif engine == "forward":
            bound = 1e-4 if p.single else 1e-11
            assert inner(tangents, weights) == pytest.approx(from_tape, rel=bound, abs=bound)


@pytest.mark.parametrize("name", CASES)
def test_values_are_numpys(name, backend):
    examples(backend, lambda draw: check_values(draw, name, backend), share=1)


@pytest.mark.parametrize("name", [name for name in CASES if name not in CREATION | ONLY_ON_HANDLES])
def test_operands_may_be_reversed_views(name, backend):
    def check(draw):
        f, arrays, _ = draw_case(draw, name)
        expected = f(REFERENCE, *arrays)
        views = [xp.flip(xg.to(np.array(np.flip(x)), backend)) for x in arrays]
        assert_matches(f(xp, *views), expected, precision(*arrays, *parts(expected)), backend)

    examples(backend, check, share=0.6)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_all_engines_agree_with_differences_of_numpy(name, backend):
    # Second derivatives are checked in double precision, and `finite_diff` needs only values of a backend.
    options = ENGINES if backend == "numpy" else ENGINES[:2], floats if backend in SLOWDOWN else single
    examples(backend, lambda draw: check_derivatives(draw, name, backend, *options), share=0.6)


def check_second_order(p, backend):
    """All four pairs of modes against differences of the gradient on NumPy, which is returned."""

    def gradient(problem, engine):
        def loss(*point):
            # Nonlinear, so that the rules of linear ops are differentiated too.
            pairs = zip(problem.function(*point), map(xp.asarray, problem.moved_weights))
            return sum([xp.sum(xp.sin(xp.real(y * w) / 8)) for y, w in pairs], start=xp.zeros(()))

        return xg.grad(loss, tuple(range(len(p.point))), engine=engine)

    expected = numeric_jvp(gradient(p.on("numpy"), "tape"), p.point, p.direction, 1e-6)
    point, direction = xg.to((p.point, p.direction), backend)
    for first in ("tape", "forward"):
        slope = gradient(p, first)
        assert_matches(xg.jvp(slope, point, direction, engine="forward")[1], expected, 1e-6, backend)
        assert_matches(xg.vjp(slope, *point, engine="tape")[1](direction), expected, 1e-6, backend)
    return expected


@pytest.mark.parametrize("name", sorted({*DIFFERENTIABLE, *STANDARD} - TAKES_NO_FLOAT_ARRAY))
def test_second_derivatives_agree_with_differences_of_the_first(name, backend):
    curvature = check_second_order(Problem(None, name, backend, lambda dtype: dtype == "float64"), backend)
    if name in STANDARD:
        # An example that is empty, or that drops its floats, would check nothing.
        assert any(np.any(part) for part in curvature) == (
            name not in {*PIECEWISE_CONSTANT.split(), *ZERO_ON_REALS}
        )
    if "c" in CASES[name][0]:
        p = Problem(None, name, backend, lambda dtype: dtype == "complex128")
        curvature = check_second_order(p, backend)
        assert name not in ZERO_ON_REALS or np.any(curvature)
    if backend == "numpy":
        examples(backend, lambda draw: check_second_order(Problem(draw, name, backend, double), backend), 0.2)


def check_batching(draw, name, backend):
    f, arrays, source = draw_case(draw, name)
    size = source.size(1)
    axes = [source.pick(0, None, -1) for _ in arrays]
    axes[0] = 0 if set(axes) == {None} else axes[0]

    def variant(x):
        # Close floats keep a matrix regular and an argument in its domain.
        if is_inexact(x):
            return np.asarray(x * source.rng.uniform(0.9, 1, x.shape), x.dtype)
        return source.rng.permutation(x.ravel()).reshape(x.shape)

    examples = [[x if axis is None else variant(x) for x, axis in zip(arrays, axes)] for _ in range(size)]
    stacked = [xs[0] if axis is None else np.stack(xs, axis) for xs, axis in zip(zip(*examples), axes)]
    expected = [np.stack(ys) for ys in zip(*[parts(f(REFERENCE, *example)) for example in examples])]
    found = xg.vmap(lambda *xs: f(xp, *xs), tuple(axes))(*xg.to(stacked, backend))
    assert_matches(found, expected, precision(*arrays, *expected), backend)


@pytest.mark.parametrize("name", [name for name in CASES if name not in CREATION | SHAPED_BY_DATA])
def test_vmap_is_a_python_loop(name, backend):
    examples(backend, lambda draw: check_batching(draw, name, backend), share=0.6)


@pytest.mark.parametrize("name", CASES)
def test_jit_changes_no_value(name, backend):
    def check(draw):
        f, arrays, _ = draw_case(draw, name)
        expected = f(REFERENCE, *arrays)
        with xg.use_backend(backend):
            found = compiled(lambda *xs: f(xp, *xs))(*xg.to(arrays, backend))
        assert_matches(found, expected, precision(*arrays, *parts(expected)), backend)

    examples(backend, check, share=0.3)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_jit_changes_no_derivative(name):
    def check(draw):
        p = Problem(draw, name, "numpy")
        f = p.function

        def both(point, direction, weights):
            return [*xg.jvp(f, point, direction)[1], *xg.vjp(f, *point)[1](weights)]

        inputs = p.point, p.direction, p.weights
        assert_matches(compiled(both)(*inputs), both(*inputs), 1e-4 if p.single else 1e-11)

    examples("numpy", check, share=0.2)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
@pytest.mark.parametrize("device", ["strict:device1", "strict:no_float64"])
def test_results_stay_on_their_device_and_in_single_precision(name, device):
    def check(draw):
        check_values(draw, name, device, single)
        check_derivatives(draw, name, device, ("tape", "forward"), single)

    examples("strict", check, share=0.3)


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
    for prefix, module in [("linalg", xp.linalg), ("linalg", xg.linalg), ("fft", xp.fft)]:
        public |= {f"{prefix}.{name}" for name in module.__all__}
    public |= {"einsum", *(name for name in xg.__all__ if name.startswith("segment_"))}
    # tests/core/special and tests/sparse check that their own functions are covered.
    assert (
        public == {name for name in CASES if not name.startswith(("special.", "sparse."))} - ONLY_ON_HANDLES
    )


def test_every_primitive_is_reached_by_a_case(monkeypatch):
    reached = set()
    for package in (core, ad):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)

    def noting(name, rule):
        return lambda *args, **params: (reached.add(name), rule(*args, **params))[1]

    # Only NumPy has ways round `impl`, so a gradient on another backend shows what a case is made of.
    for name, primitive in PRIMITIVES.items():
        monkeypatch.setattr(primitive, "impl", noting(name, primitive.impl))

    def differentiate(name, dtype):
        f, arrays, _ = draw_case(None, name, lambda other: other == dtype)
        floating = list(map(is_inexact, arrays))

        def differentiated(*arrays):
            def of_floats(*point):
                point = iter(point)
                return f(xp, *[next(point) if flag else xp.asarray(x) for x, flag in zip(arrays, floating)])

            outputs, pullback = xg.vjp(of_floats, *itertools.compress(arrays, floating))
            return outputs, pullback(outputs)

        with xg.use_backend("strict"):
            differentiated(*xg.to(arrays, "strict"))
        run(name, f, *arrays)

    for name, (kinds, _) in CASES.items():
        for kind in set() if name.startswith("special.") else set(kinds) & set("fci"):
            differentiate(name, DTYPES[kind][0])
    # Casts and the derivatives of special functions are made on first use.
    fixed = {name for name in PRIMITIVES if not name.startswith(("to_", "special."))}
    assert sorted(fixed - reached) == sorted(TESTED_ELSEWHERE)
