"""`check_grads`: every engine on every backend, eager and compiled, against float64 finite differences."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from xpgrad.ad.engine import Engine
from xpgrad.ad.finite_diff import FiniteDiffEngine
from xpgrad.ad.operators import positions
from xpgrad.ad.registry import BUILT_IN, resolve_engine
from xpgrad.backends import registry
from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import get_backend, resolve
from xpgrad.core import trees
from xpgrad.core.boundary import backend_among
from xpgrad.core.frames import current_frame
from xpgrad.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    BackendUnavailableError,
    MixedBackendsError,
    UnsupportedError,
)
from xpgrad.testing.checking.comparison import Comparison
from xpgrad.testing.checking.culprit import Search
from xpgrad.testing.checking.order import NoReference, OnlyWhenNarrow, Unstable
from xpgrad.testing.checking.subject import Disagreement, Runner, Subject
from xpgrad.testing.interception import unobserved
from xpgrad.testing.report import (
    COMPILED,
    EAGER,
    FAILED,
    MODES,
    NOT_RUN,
    PASSED,
    UNSUPPORTED,
    VALUES,
    Culprit,
    GradientCheckError,
    Outcome,
    Report,
)

# A status, an error, a reason and a culprit.
_Verdict = tuple[str, float | None, str, Culprit | None]


def _raised(error: Exception) -> _Verdict:
    status = UNSUPPORTED if isinstance(error, (MixedBackendsError, UnsupportedError)) else FAILED
    return status, None, f"{type(error).__name__}: {error}", None


class _Judge:
    """Turns what a comparison finds into a verdict, with the op to blame."""

    def __init__(self, subject: Subject, order: int, rtol: float | None, atol: float | None) -> None:
        try:
            self.whole = Comparison(subject, NUMPY, order, rtol, atol, plainly=not order)
        except MixedBackendsError:  # `f` has captured another backend's arrays.
            home = backend_among(trees.flatten(subject.given)[0]) or get_backend()
            self.whole = Comparison(subject, home, order, rtol, atol, plainly=not order)
        self.search = Search(self.whole)
        self._culprits: dict[tuple[Backend, int], Culprit] = {}

    def verdict(self, cell: Runner) -> _Verdict:
        try:
            error, notes, rough = self.whole.compare(cell)
        except NoReference as missing:
            return NOT_RUN, None, f"no reference: {missing.reason}{self._kink(missing.rough)}", None
        except Disagreement as found:
            return self._explained(cell, found)
        except Exception as raised:  # Whatever one cell raises, the others are still checked.
            status, _, reason, _ = _raised(raised)
            if status == FAILED and self._misleads_differences(cell):
                return NOT_RUN, None, f"its steps do not suit f at this point: {reason}", None
            return (
                status,
                None,
                reason,
                self._culprit(cell, self.whole.order, errors=True) if status == FAILED else None,
            )
        return PASSED, error, "; ".join(notes) + self._kink(rough), None

    def _kink(self, rough: bool) -> str:
        if not rough:
            return ""
        if kink := self.search.kink():
            return f". The first op that is not smooth here is {kink}"
        return ". No single op has one, so f may only be too sensitive or too noisy for finite differences"

    def _explained(self, cell: Runner, found: Disagreement) -> _Verdict:
        if found.order and self._misleads_differences(cell):
            return NOT_RUN, None, f"its steps do not suit f at this point: {found.reason}", None
        # A forward rule gives values too, so their faults may show only under a derivative.
        culprit = self._culprit(cell, found.order or min(self.whole.order, 1))
        if culprit is None and isinstance(found, OnlyWhenNarrow) and self._is_rounding(cell, found):
            return (
                PASSED,
                found.error,
                "right in float64, and op by op; rounding or f's dtype makes the difference",
                None,
            )
        reason = found.reason
        if (
            culprit is None
            and found.order
            and not isinstance(found, Unstable)
            and (kink := self.search.kink())
        ):
            reason += f". No rule is wrong, but the chain rule does not hold at the kink of {kink}"
        return FAILED, found.error, reason, culprit

    def _misleads_differences(self, cell: Runner) -> bool:
        """Whether it is `finite_diff`, and fails beside the reference too, which takes far more care."""
        if type(cell.engine) is not FiniteDiffEngine:
            return False
        if cell.backend is self.whole.home and not cell.compiled:
            return True
        try:
            self.whole.compare(self.whole.runner(cell.engine))
        except Exception:
            return True
        return False

    def _is_rounding(self, cell: Runner, found: Disagreement) -> bool:
        """Whether the gap comes with the dtype: a kink that it falls beside, an underflow, a use of finfo."""
        if found.error is None or not np.isfinite(found.error) or not self.whole.tolerance.allows_noise:
            return False
        # A backend or an engine that is wrong in one dtype is so alone.
        for name in "tape", "forward":
            try:
                self.whole.compare(self.whole.runner(resolve_engine(name)))
            except OnlyWhenNarrow as own:
                if own.error is not None and found.error <= 10 * own.error:
                    return self._passes_when_wide(cell)
            except Exception:
                continue
        return False

    def _passes_when_wide(self, cell: Runner) -> bool:
        try:
            self.whole.compare(cell.widened)
        except Exception:
            return False
        return True

    def _culprit(self, cell: Runner, order: int, *, errors: bool = False) -> Culprit | None:
        key = cell.backend, id(cell.engine)
        if key not in self._culprits:  # What is wrong eagerly is not the compiler's fault.
            with suppress(Exception):  # The verdict stands, with or without a culprit.
                if found := self.search.culprit(cell, order, errors=errors):
                    self._culprits[key] = found
        return self._culprits.get(key)


def _as_list(given: Any, default: Sequence[Any]) -> list[Any]:
    if given is None:
        return list(default)
    return list(given) if isinstance(given, (list, tuple, set, frozenset)) else [given]


def _distinct(names: Sequence[str]) -> list[str]:
    return [
        f"{name} #{names[:n].count(name) + 1}" if name in names[:n] else name for n, name in enumerate(names)
    ]


def _backends(given: Any, home: Backend) -> Iterator[tuple[str, Backend | str]]:
    """Each backend's label, and the backend or the reason why it is not run."""
    if given is None:
        for name in registry.backend_names():
            try:
                yield name, home if name == home.name else resolve(name)
            except BackendUnavailableError as error:
                yield name, error.message
        return
    asked = {str(name).strip().lower(): resolve(name) for name in _as_list(given, ())}
    yield from asked.items()
    names = {backend.name for backend in asked.values()}
    yield from ((name, "not asked for") for name in registry.backend_names() if name not in names)


def _require_valid(f: Any, order: Any, modes: list[str], **tolerances: Any) -> None:
    if not callable(f):
        raise ArgumentTypeError(
            f"check_grads takes a function and then its arguments, not a {type(f).__name__}."
        )
    if not isinstance(order, numbers.Integral) or isinstance(order, bool) or order < 0:
        raise ArgumentValueError(f"order must be 1 or more, or 0 for values alone; not {order!r}.")
    for name, tolerance in tolerances.items():
        if tolerance is not None and not (
            isinstance(tolerance, numbers.Real) and 0 <= float(tolerance) < np.inf
        ):
            raise ArgumentValueError(f"{name} must be a finite number, 0 or more; not {tolerance!r}.")
    if unknown := [mode for mode in modes if mode not in MODES]:
        raise ArgumentValueError(f"A mode is 'eager' or 'compiled', not {unknown[0]!r}.")
    if current_frame() is not None:
        raise UnsupportedError(
            "check_grads needs plain arrays. Call it outside grad, jit and other transforms."
        )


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
    modes: Sequence[str] | None = None,
    raises: bool = True,
) -> Report:
    """Compare `f`'s values, and its derivatives up to `order`, across backends, engines and modes.

    The modes are "eager" and "compiled". The arguments are copied to each backend; cells and the generator
    are left as they were. Returns a `Report`, which names the op to blame for any failure. If it does not
    pass, raises `GradientCheckError`, an `AssertionError` whose `.report` is that report, unless
    `raises=False`. What was asked for by name must run. By default everything is tried, and what cannot run
    is listed. With `order=0` only values are compared.
    """
    chosen_modes = _as_list(modes, MODES)
    _require_valid(f, order, chosen_modes, rtol=rtol, atol=atol)
    chosen_modes = [mode for mode in MODES if mode in chosen_modes]
    chosen: list[Any] = (
        [resolve_engine(engine) for engine in _as_list(engines, BUILT_IN)] if order else [None]
    )
    names = (
        _distinct([str(getattr(engine, "name", type(engine).__name__)) for engine in chosen])
        if order
        else [VALUES]
    )
    for backend in _as_list(backends, ()):
        resolve(backend)
    subject = Subject(f, args, dict(kwargs or {}), positions(argnums, len(args)) if order else ())
    outcomes = []
    with unobserved(), np.errstate(all="ignore"):
        subject.call(NUMPY)  # Arguments that cannot be differentiated are the caller's mistake.
        judge: _Judge | None = None
        try:
            judge = _Judge(subject, int(order), rtol, atol)
        except Disagreement as found:
            broken: _Verdict = FAILED, None, found.reason, None
        except Exception as error:
            if raises:
                raise
            broken = _raised(error)
        home = judge.whole.home if judge else NUMPY
        for label, backend in _backends(backends, home):
            for mode in chosen_modes:
                for engine, name in zip(chosen, names):
                    required = (
                        isinstance(backend, Backend)
                        and (backends is not None or backend is home)
                        and (engines is not None or name in ("tape", VALUES))
                        and (modes is not None or mode == EAGER)
                    )
                    verdict: _Verdict
                    if isinstance(backend, str):
                        verdict = NOT_RUN, None, backend, None
                    elif mode == COMPILED and type(engine) is FiniteDiffEngine and not required:
                        verdict = NOT_RUN, None, "", None
                    else:
                        cell = Runner(subject, backend, engine, compiled=mode == COMPILED)
                        verdict = judge.verdict(cell) if judge else broken
                    outcomes.append(Outcome(label, name, mode, *verdict, required=required))
    report = Report(tuple(outcomes), str(getattr(f, "__name__", type(f).__name__)))
    if raises and not report.passed:
        raise GradientCheckError(report)
    return report
