"""`check_grads`: every engine on every backend, against float64 finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from xpgrad.ad.engine import BUILT_IN, Engine, resolve_engine
from xpgrad.ad.engines import handles
from xpgrad.ad.flattening import FlatCall
from xpgrad.ad.operators import positions
from xpgrad.backends import registry
from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import resolve, use_backend
from xpgrad.core import trees
from xpgrad.core.boundary import backend_among
from xpgrad.core.transfer import to
from xpgrad.errors import ArgumentValueError, BackendUnavailableError, MixedBackendsError, UnsupportedError
from xpgrad.testing.probes import Host, Probes, Reference, to_host
from xpgrad.testing.report import FAILED, NOT_RUN, PASSED, GradientCheckError, Outcome, Report

# By the size in bytes of the narrowest float involved.
_RELATIVE_TOLERANCE = {8: 1e-6, 4: 3e-4, 2: 3e-2}
# A derivative is held to its own size, but not to less than this share of the largest.
_SMALLEST_SHARE = 1e-2
# The reference says nothing once its error is this share of what it measures.
_USELESS_ERROR = 1e-2
# The error that it has even for a constant, relative to the value.
_REFERENCE_NOISE = 1e-9


class _Disagreement(Exception):
    def __init__(self, reason: str, error: float | None = None) -> None:
        self.reason = reason
        self.error = error


class _Check:
    """The reference for one function at one point."""

    def __init__(self, call: FlatCall, order: int, rtol: float | None, atol: float | None) -> None:
        self.values = _values(call)
        primals = to_host(handles(call.primals))
        paths = [path.partition(".") for path in call.parameters.paths()]
        names = [f"argument {call.argnums[int(position)]}{dot}{rest}" for position, dot, rest in paths]
        self.probes = Probes(primals, self.values, names)
        if not self.probes.directions or not any(value.size for value in self.values):
            raise ArgumentValueError(
                "There is nothing to check: no floating-point elements go in, or none come out."
            )
        self.references = [self.probes.reference(call, level) for level in range(1, order + 1)]
        narrowest = max(
            (np.finfo(array.dtype) for array in (*primals, *self.values)), key=lambda info: info.eps
        )
        self.epsilon = float(narrowest.eps)
        self.rtol = _RELATIVE_TOLERANCE[narrowest.bits // 8] if rtol is None else rtol
        self.atol = atol
        self.input_size = max(1.0, *(float(np.max(np.abs(primal), initial=0)) for primal in primals))

    def compare_values(self, call: FlatCall) -> None:
        for found, expected in zip(_values(call), self.values, strict=True):
            if (found.shape, found.dtype) != (expected.shape, expected.dtype):
                raise _Disagreement(
                    f"the value is {found.dtype}{list(found.shape)}, "
                    f"not {expected.dtype}{list(expected.shape)}"
                )
            largest = float(np.max(np.abs(expected), initial=0, where=np.isfinite(expected)))
            # A result that is a small difference of larger terms is only as exact as they are.
            slack = (
                self.rtol * _SMALLEST_SHARE * max(largest, *self.references[0].sizes)
                if self.atol is None
                else self.atol
            )
            if not np.allclose(found, expected, self.rtol, slack, equal_nan=True):
                raise _Disagreement(
                    f"the value differs from the reference by {np.max(np.abs(found - expected)):.3g}"
                )

    def compare_derivatives(self, engine: Engine, call: FlatCall) -> float:
        return max(
            self._compare(self.probes.measure(engine, call, order), reference, order)
            for order, reference in enumerate(self.references, 1)
        )

    def _compare(self, found: Host, reference: Reference, order: int) -> float:
        labels = [f"order {order}, {direction.label}" for direction in self.probes.directions]
        largest = float(np.max(reference.sizes, initial=0, where=np.isfinite(reference.sizes)))
        scales = np.maximum(reference.sizes, _SMALLEST_SHARE * largest)
        size = reference.value_size
        if largest <= 10 * np.max(reference.errors):
            # The function is flat, and may be 0 by cancellation; only its input hints at what cancelled.
            size = max(size, self.input_size)
        rounding = 4 * self.epsilon * size if self.atol is None else self.atol
        for label, scale, error in zip(labels, scales, reference.errors):
            if not error <= _USELESS_ERROR * scale + rounding + _REFERENCE_NOISE * size:
                raise _Disagreement(
                    f"{label}: finite differences give no usable reference; f is not finite, "
                    "or not smooth, here"
                )
        gaps = np.abs(found - reference.probes)
        excess = np.nan_to_num(gaps - (self.rtol * scales + rounding + 10 * reference.errors), nan=np.inf)
        error, worst = float(np.max(gaps)) / (largest or 1), int(np.argmax(excess))
        if excess[worst] > 0:
            expected = reference.probes[worst]
            raise _Disagreement(
                f"{labels[worst]}: got {found[worst]:.8g}, finite differences give {expected:.8g}", error
            )
        return error


def _values(call: FlatCall) -> list[Host]:
    with call.frame():
        return to_host(call(*handles(call.primals)))


def _as_list(given: Any, default: Sequence[Any]) -> list[Any]:
    if given is None:
        return list(default)
    return list(given) if isinstance(given, (list, tuple, set, frozenset)) else [given]


def _outcome(
    check: _Check, make_call: Callable[[], FlatCall], engine: Engine, names: tuple[str, str], *, asked: bool
) -> Outcome:
    try:
        call = make_call()
        check.compare_values(call)
        return Outcome(*names, PASSED, check.compare_derivatives(engine, call))
    except _Disagreement as found:
        return Outcome(*names, FAILED, found.error, found.reason)
    except Exception as error:  # Whatever one backend raises, the others are still checked.
        cannot_run = isinstance(error, (MixedBackendsError, UnsupportedError)) and not asked
        return Outcome(*names, NOT_RUN if cannot_run else FAILED, None, f"{type(error).__name__}: {error}")


def check_grads(
    f: Callable[..., Any],
    *args: Any,
    argnums: int | Sequence[int] = 0,
    kwargs: dict[str, Any] | None = None,
    backends: Sequence[str | Backend] | None = None,
    engines: Sequence[str | Engine] | None = None,
    order: int = 1,
    rtol: float | None = None,
    atol: float | None = None,
) -> Report:
    """Compare `f`'s values, and its derivatives up to `order`, across backends and engines.

    The arguments are copied to each backend; cells and the generator are left as they were. Returns a
    `Report`, or raises `GradientCheckError`, an `AssertionError` whose `.report` is that report. What
    was asked for by name must run. By default everything is tried, and what cannot run is listed.
    """
    if not isinstance(order, int) or order < 1:
        raise ArgumentValueError(f"order must be 1 or more, not {order!r}.")
    chosen = [resolve_engine(engine) for engine in _as_list(engines, BUILT_IN)]
    wanted = [resolve(backend) for backend in _as_list(backends, ())]
    numbers = positions(argnums, len(args))

    def call_on(backend: Backend) -> FlatCall:
        moved_args, moved_kwargs = to((args, kwargs or {}), backend)
        return FlatCall(f, moved_args, moved_kwargs, numbers)

    def check_on(backend: Backend) -> _Check:
        with use_backend(backend):
            return _Check(call_on(backend), order, rtol, atol)

    try:
        home, check = NUMPY, check_on(NUMPY)
    except MixedBackendsError:  # `f` has captured another backend's arrays.
        home = backend_among(trees.flatten((args, kwargs))[0]) or NUMPY
        check = check_on(home)

    outcomes = []
    given = _as_list(backends, registry.backend_names())
    for number, name in enumerate(given):
        label = str(name).strip().lower()
        labels = [(label, getattr(engine, "name", type(engine).__name__)) for engine in chosen]
        try:
            backend = wanted[number] if wanted else home if name == home.name else resolve(name)
        except BackendUnavailableError as error:
            outcomes += [Outcome(*names, NOT_RUN, None, error.message) for names in labels]
            continue
        for engine, names in zip(chosen, labels):
            asked = (backends is not None or backend is home) and (
                engines is not None or names[1] != "forward"
            )
            with use_backend(backend):
                outcomes.append(_outcome(check, partial(call_on, backend), engine, names, asked=asked))
    report = Report(tuple(outcomes))
    if not report.passed:
        raise GradientCheckError(report)
    return report
