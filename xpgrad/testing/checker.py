"""`check_grads`: every engine on every backend, against float64 finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xpgrad.ad.engine import BUILT_IN, Engine, resolve_engine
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
from xpgrad.testing.comparison import Comparison, Disagreement
from xpgrad.testing.report import FAILED, NOT_RUN, PASSED, GradientCheckError, Outcome, Report


def _as_list(given: Any, default: Sequence[Any]) -> list[Any]:
    if given is None:
        return list(default)
    return list(given) if isinstance(given, (list, tuple, set, frozenset)) else [given]


def _outcome(
    check: Comparison,
    make_call: Callable[[], FlatCall],
    engine: Engine,
    names: tuple[str, str],
    *,
    asked: bool,
) -> Outcome:
    try:
        return Outcome(*names, PASSED, check.compare(engine, make_call()))
    except Disagreement as found:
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

    def check_on(backend: Backend) -> Comparison:
        with use_backend(backend):
            return Comparison(call_on(backend), order, rtol, atol)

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
