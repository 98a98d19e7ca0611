"""Checks of an engine. Every expected value is a closed form, so no other engine is trusted."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

import xpgrad as xg
from xpgrad.ad.engine import Engine, nests
from xpgrad.ad.registry import resolve_engine
from xpgrad.backends.base import Backend
from xpgrad.core import xp
from xpgrad.errors import EagerFallbackWarning, UnsupportedError
from xpgrad.nn import Buffer, Linear
from xpgrad.testing.conformance.subject import Subject, bound, require

X, T = np.array([0.3, -0.7, 1.1]), np.array([1.0, 2.0, -0.5])
A = np.array([[2.0, 0.5, -1.0], [0.25, 3.0, 0.75], [1.0, -0.5, 4.0]])


def _wave(x: Any) -> Any:
    return xp.sum(x * xp.sin(x))


def _wave_slope(x: Any) -> Any:
    return np.sin(x) + x * np.cos(x)


def _both_modes(s: Subject, f: Callable[[Any], Any], slope: Any, what: str, x: Any = X) -> None:
    """`f` is real and scalar, and `slope` is its gradient at `x`."""
    direction = (T * (1 - 0.5j) if x.dtype.kind == "c" else T).astype(x.dtype)
    s.same(xg.grad(f, engine=s.engine)(s.array(x)), slope.astype(x.dtype), f"The gradient of {what}")
    _, found = xg.jvp(f, (s.array(x),), (s.array(direction),), engine=s.engine)
    s.same(found, np.vdot(slope, direction).real.astype(x.real.dtype), f"The jvp of {what}")


def value_and_gradient(s: Subject) -> None:
    found = xg.value_and_grad(_wave, engine=s.engine)(s.array(X))
    s.same(found, (np.sum(X * np.sin(X)), _wave_slope(X)), "value_and_grad of sum(x sin x)")
    _both_modes(s, _wave, _wave_slope(X), "sum(x sin x)")


def trees_and_unused_arguments(s: Subject) -> None:
    def f(p: Any, unused: Any) -> Any:
        return xp.sum(p["x"] * p["more"][0]), {"twice": 2 * p["x"]}

    point = {"x": s.array(X), "more": [s.array(T)]}
    found, aux = xg.grad(f, (0, 1), has_aux=True, engine=s.engine)(point, s.array(A))
    s.same(found, ({"x": T, "more": [X]}, np.zeros_like(A)), "The gradient of a tree")
    s.same(aux, {"twice": 2 * X}, "The auxiliary result")


def one_array_as_two_arguments(s: Subject) -> None:
    x = s.array(X)
    found = xg.grad(lambda a, b: xp.sum(a * xp.sin(b)), (0, 1), engine=s.engine)(x, x)
    s.same(found, (np.sin(X), X * np.cos(X)), "The gradients of one array given twice")


def several_results_and_reused_pullback(s: Subject) -> None:
    def f(x: Any) -> Any:
        y = xp.sin(x)
        return y, y, x, xp.ones_like(x)

    _, pullback = xg.vjp(f, s.array(X), engine=s.engine)
    for w in (T, X):
        (found,) = pullback(tuple(s.array(k * w) for k in (1, 2, 4, 8)))
        s.same(found, 3 * w * np.cos(X) + 4 * w, "The pullback of four results")
    _, pushed = xg.jvp(f, (s.array(X),), (s.array(T),), engine=s.engine)
    s.same(pushed, (T * np.cos(X), T * np.cos(X), T, np.zeros(3)), "The jvp of four results")


def jacobian(s: Subject) -> None:
    a = s.array(A)
    for rows, chunk in ((3, None), (3, 2), (2, None)):

        def f(x: Any, rows: int = rows) -> Any:
            return (a @ xp.sin(x))[:rows]

        found = xg.jacobian(f, engine=s.engine, chunk_size=chunk)(s.array(X))
        s.same(found, (A * np.cos(X))[:rows], "The Jacobian of a @ sin(x)")


def single_precision(s: Subject) -> None:
    _both_modes(s, _wave, _wave_slope(X), "sum(x sin x) in float32", X.astype(np.float32))


def complex_convention(s: Subject) -> None:
    z, c = X + 1j * T, 2 - 3j
    _both_modes(
        s, lambda z: xp.sum(xp.abs(z) ** 2 + xp.real(c * z)), 2 * z + np.conj(c), "|z|^2 + Re(c z)", z
    )
    _, pullback = xg.vjp(lambda z: c * z, s.array(z), engine=s.engine)
    s.same(pullback(s.array(z))[0], np.conj(c) * z, "The pullback of c z")


def empty_arrays(s: Subject) -> None:
    found = xg.grad(lambda e, x: xp.sum(e) + _wave(x), (0, 1), engine=s.engine)(s.array(X[:0]), s.array(X))
    s.same(found, (X[:0], _wave_slope(X)), "The gradient beside an empty array")


def indexing_and_mutation(s: Subject) -> None:
    def f(x: Any) -> Any:
        x[0] = x[1] * x[2]
        return xp.sum(x[xp.asarray([0, 0, 2])])

    _both_modes(s, f, np.array([0, 2 * X[2], 2 * X[1] + 1]), "a function that writes to its argument")
    x = s.array(X)
    xg.grad(f, engine=s.engine)(x)
    s.same(x, X, "The caller's array")


def python_branches(s: Subject) -> None:
    for x, sign in ((X, 1), (-X, -1)):
        _both_modes(s, lambda x: _wave(x) if x[0] > 0 else -_wave(x), sign * _wave_slope(x), "a branch", x)


def modules_cells_and_random_numbers(s: Subject) -> None:
    layer, calls, stream = Linear(3, 1), Buffer(s.array(0.0)), xg.random.Generator(7)
    dtype = layer.weight.dtype

    def f(module: Any) -> Any:
        calls.value = calls.value + 1
        return xp.sum(module(stream.uniform((1, 3), dtype=dtype)))

    found, again = xg.grad(f, engine=s.engine)(layer), xg.random.Generator(7)
    drawn = s.backend.to_numpy(again.uniform((1, 3), dtype=dtype))
    s.same(found, {"weight": drawn, "bias": np.ones(1, dtype)}, "The gradient of a module")
    s.same(calls.value, 1.0, "A count of calls")
    s.same(stream.bits((2,)), s.backend.to_numpy(again.bits((2,))), "The next random bits")


def control_flow(s: Subject) -> None:
    def f(x: Any) -> Any:
        product, _ = xg.scan(lambda carry, item: (carry * item, None), x[0], x)
        _, cube = xg.while_loop(lambda c: c[0] < 2, lambda c: (c[0] + 1, c[1] * x[1]), (0, x[1]))
        return product + cube + xg.cond(x[0] > 0, xg.checkpoint(_wave), xp.sum, x)

    slope = X[0] * np.prod(X) / X * [2, 1, 1] + [0, 3 * X[1] ** 2, 0] + _wave_slope(X)
    _both_modes(s, f, slope, "scan, while_loop, cond and checkpoint")


def under_jit(s: Subject) -> None:
    gradient = xg.jit(xg.grad(_wave, engine=s.engine))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", EagerFallbackWarning)
        for x in (X, T):
            s.same(gradient(s.array(x)), _wave_slope(x), "The compiled gradient")


def under_vmap(s: Subject) -> None:
    s.same(xg.vmap(xg.grad(_wave, engine=s.engine))(s.array(A)), _wave_slope(A), "The mapped gradient")


def errors_reach_the_caller(s: Subject) -> None:
    class Planted(Exception):
        pass

    def f(x: Any) -> Any:
        raise Planted

    with suppress(Planted):
        xg.grad(f, engine=s.engine)(s.array(X))
        require(False, "An error in the function did not reach the caller.")
    s.same(xg.grad(_wave, engine=s.engine)(s.array(X)), _wave_slope(X), "The gradient after an error")


def second_derivatives(s: Subject) -> None:
    expected = np.diag(2 * np.cos(X) - X * np.sin(X))
    for outer, inner in ((s.engine, "tape"), (s.engine, "forward"), (s.engine, s.engine), ("tape", s.engine)):
        # Only an engine that nests must work inside itself, and none need work inside another.
        may_refuse = inner is s.engine and not (outer is s.engine and nests(resolve_engine(s.engine)))
        with suppress(*[UnsupportedError] * may_refuse):
            found = xg.hessian(_wave, engine=(outer, inner))(s.array(X))
            s.same(found, expected, f"The Hessian by {outer!r} over {inner!r}", order=2)


def nested_derivatives_stay_apart(s: Subject) -> None:
    for inner in ["tape", *[s.engine] * nests(resolve_engine(s.engine))]:

        def f(x: Any, inner: Any = inner) -> Any:
            return xp.sum(x * xg.grad(lambda y: xp.sum(x * y * y), engine=inner)(x))

        s.same(xg.grad(f, engine=s.engine)(s.array(X)), 6 * X**2, "d/dx (x d/dy (x y^2) at y = x)", order=2)


def stop_gradient_and_callback(s: Subject) -> None:
    def f(x: Any) -> Any:
        fixed = xg.stop_gradient(x)
        return xp.sum(x * (fixed + xg.callback(np.cumsum, fixed)))

    _both_modes(s, f, X + np.cumsum(X), "stop_gradient and callback")


def custom_rules(s: Subject) -> None:
    # Each rule differs from the function's own derivative, so that ignoring it shows.
    pushed, pulled = xg.custom_jvp(lambda x: x), xg.custom_vjp(lambda x: x)
    pushed.defjvps(lambda t, out, x: 3 * x * t)
    pulled.defvjp(lambda x: (x, x), lambda x, g: (5 * x * g,))
    _both_modes(s, lambda x: _wave(pushed(x)), 3 * X * _wave_slope(X), "custom_jvp")
    _both_modes(s, lambda x: _wave(pulled(x)), 5 * X * _wave_slope(X), "custom_vjp")


_OF_ALL = [
    value_and_gradient,
    trees_and_unused_arguments,
    one_array_as_two_arguments,
    several_results_and_reused_pullback,
    jacobian,
    single_precision,
    complex_convention,
    empty_arrays,
    indexing_and_mutation,
    python_branches,
    modules_cells_and_random_numbers,
    control_flow,
    under_jit,
    under_vmap,
    errors_reach_the_caller,
    second_derivatives,
    nested_derivatives_stay_apart,
]
_OF_EXACT = [stop_gradient_and_callback, custom_rules]


def engine_checks(
    engine: str | Engine, *, backend: str | Backend = "numpy", exact: bool = True
) -> list[Callable[[], None]]:
    """The checks that `engine` must pass on `backend`: functions of no arguments that raise if it fails.

    `exact=False` is for an engine that works from nearby values. It is held to fewer digits, and need not
    honour `stop_gradient` or custom rules.
    """
    return bound(_OF_ALL + _OF_EXACT * exact, backend, engine=engine, exact=exact)
