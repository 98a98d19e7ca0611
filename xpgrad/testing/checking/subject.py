"""The function under test, and the ways in which one backend, engine and mode runs it."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpgrad.ad import completion
from xpgrad.ad.engine import Arrays, FlatFunction, nests
from xpgrad.ad.engines import TapeEngine, from_engine, handles, values_of
from xpgrad.ad.finite_diff import Differences, FiniteDiffEngine
from xpgrad.ad.flattening import FlatCall
from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import use_backend
from xpgrad.compiler.jit import jit
from xpgrad.core import primitives as ops
from xpgrad.core import trees, xp
from xpgrad.core.operands import array_value
from xpgrad.core.transfer import to
from xpgrad.core.values import PYTHON_SCALARS, Value, dtype_of, is_inexact, placement
from xpgrad.errors import EagerFallbackWarning, UnsupportedError
from xpgrad.testing.checking.vectors import Host, Layout, packed

PULL, PUSH = "pull", "push"
# For each order below the one in hand, the weights and the direction that turn it into one number.
Lowering: TypeAlias = tuple[tuple[list[Host], list[Host]], ...]


class Disagreement(Exception):
    """`order` is that of the derivative, and 0 for the value."""

    def __init__(self, reason: str, error: float | None = None, order: int = 0) -> None:
        super().__init__(reason)
        self.reason, self.error, self.order = reason, error, order


class Subject:
    """`f(*args, **kwargs)`, to be differentiated by the arguments at `argnums`."""

    def __init__(
        self, f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], argnums: Sequence[int]
    ) -> None:
        self.f, self.given, self.argnums = f, (tuple(args), kwargs), argnums
        self._moved: dict[Backend, Any] = {}

    def arguments(self, backend: Backend) -> Any:
        if backend not in self._moved:
            self._moved[backend] = to(self.given, backend)
        return self._moved[backend]

    def call(self, backend: Backend) -> FlatCall:
        with use_backend(backend):
            args, kwargs = self.arguments(backend)
            return FlatCall(self.f, args, kwargs, self.argnums)

    def input_names(self, call: FlatCall) -> list[str]:
        paths = [path.partition(".") for path in call.parameters.paths()]
        return [f"argument {self.argnums[int(position)]}{dot}{rest}" for position, dot, rest in paths]


class Result(NamedTuple):
    """Every leaf of what `f` returned, and the derivatives that were asked for."""

    leaves: list[Value]
    structure: trees.Structure
    derivatives: list[Value]

    def names(self) -> list[str]:
        return [f"result.{path}" if path else "result" for path in trees.paths(self.structure)]


def _beside(hosts: Sequence[Host], like: Sequence[Value]) -> Arrays:
    arrays = [host.astype(dtype_of(own), copy=False) for host, own in zip(hosts, like, strict=True)]
    homes = [placement(own) or NUMPY for own in like]
    return handles([x if home is NUMPY else home.from_numpy(x) for x, home in zip(arrays, homes)])


def _lower(engine: Any, f: FlatFunction, weights: list[Host], direction: list[Host], *xs: Any) -> Arrays:
    """`<weights, f'(xs) direction>`, by the engine's own mode."""
    if hasattr(engine, "vjp"):
        outputs, pullback = engine.vjp(f, xs)
        found, given = from_engine(pullback(_beside(weights, values_of(outputs))), values_of(xs)), direction
    else:
        outputs, tangents = engine.jvp(f, xs, _beside(direction, values_of(xs)))
        found, given = from_engine(tangents, values_of(outputs)), weights
    return (sum(xp.sum(xp.real(xp.conj(a) * b)) for a, b in zip(_beside(given, found), handles(found))),)


def lowered(f: FlatFunction, engine: Any, lowering: Lowering) -> FlatFunction:
    """A function whose first derivative is a higher one of `f`. Differences of differences would be noise."""
    inner = engine if nests(engine) and type(engine) is not FiniteDiffEngine else TapeEngine()
    for weights, direction in lowering:
        f = partial(_lower, inner, f, weights, direction)
    return f


def _require_fit(found: Sequence[Any], like: Sequence[Value]) -> list[Value]:
    for given, own in zip(found, like):
        # A wider one is converted with no loss.
        value = own if given is None else array_value(given)
        if not is_inexact(value) or np.finfo(dtype_of(value)).eps > np.finfo(dtype_of(own)).eps:
            raise Disagreement(f"a derivative has dtype {dtype_of(value)}, not {dtype_of(own)}", order=1)
    return from_engine(found, like)


class Runner:
    """One cell. With `wide`, the arguments that are differentiated are in float64."""

    def __init__(
        self, subject: Subject, backend: Backend, engine: Any, *, compiled: bool = False, wide: bool = False
    ) -> None:
        self.subject, self.backend, self.engine = subject, backend, engine
        self.compiled, self.wide = compiled, wide
        self._programs: dict[tuple[str, int], tuple[Lowering, Callable[..., Result]]] = {}

    @property
    def sweeps(self) -> list[str]:
        return [sweep for sweep, method in ((PULL, "vjp"), (PUSH, "jvp")) if hasattr(self.engine, method)]

    @cached_property
    def widened(self) -> Runner:
        return Runner(self.subject, self.backend, self.engine, compiled=self.compiled, wide=True)

    def _task(self, sweep: str, lowering: Lowering, arguments: Any, point: Any, vector: Any) -> Any:
        args, kwargs = arguments
        call = FlatCall(self.subject.f, args, kwargs, self.subject.argnums)
        f, derivatives = lowered(call, self.engine, lowering), []
        with call.frame(), np.errstate(all="ignore"):
            primals = call.primals = values_of(point)
            if sweep == PULL:
                outputs, pullback = completion.vjp(self.engine, f, handles(primals), once=True)
                weights = [
                    ops.convert(w, dtype_of(out)) for w, out in zip(values_of(vector), values_of(outputs))
                ]
                derivatives = _require_fit(pullback(handles(weights)), primals)
            elif sweep == PUSH:
                outputs, tangents = self.engine.jvp(f, handles(primals), handles(values_of(vector)))
                derivatives = _require_fit(tangents, values_of(outputs))
            else:
                outputs = f(*handles(primals))
            call.ensure_evaluated()
            floats = iter(values_of(outputs))
            leaves = [] if lowering else [next(floats) if x is None else x for x in call.exact]
        self._require_placed([*leaves, *derivatives])
        self._structure = call.structure
        return handles(leaves), handles(derivatives)

    def _require_placed(self, values: Sequence[Value]) -> None:
        for value in values:
            if placement(value) not in (None, self.backend):
                raise Disagreement(f"a result is on the device '{placement(value)}', not '{self.backend}'")

    def _program(self, sweep: str, lowering: Lowering) -> Callable[..., Any]:
        if not self.compiled:
            return partial(self._task, sweep, lowering)
        known = self._programs.get((sweep, len(lowering)))
        if known is None or known[0] is not lowering:
            # Only the function is captured: jit looks through all that it can reach.
            task = partial(self._task, sweep, lowering)
            known = self._programs[sweep, len(lowering)] = lowering, jit(lambda *args: task(*args))
        return partial(_without_fallback, known[1])

    def _placed(self, arrays: Sequence[Host]) -> list[Value]:
        return list(arrays) if self.backend is NUMPY else list(map(self.backend.from_numpy, arrays))

    def run(
        self, point: Sequence[Host], sweep: str = "", vector: Sequence[Host] = (), lowering: Lowering = ()
    ) -> Result:
        """The values at `point`, and the pullback or the pushforward of `vector`."""
        boxed = list if self.compiled else handles
        with use_backend(self.backend):
            arguments = self.subject.arguments(self.backend)
            program = self._program(sweep, lowering)
            leaves, derivatives = program(arguments, boxed(self._placed(point)), boxed(self._placed(vector)))
        return Result(values_of(leaves), self._structure, values_of(derivatives))

    def run_plainly(self) -> Result:
        """The values from the backend's own arrays, for which a library may take another path."""
        args, kwargs = to(self.subject.given, self.backend)
        with use_backend(self.backend), np.errstate(all="ignore"):
            leaves, structure = trees.flatten(self.subject.f(*args, **kwargs))
            values = [np.asarray(x)[()] if type(x) in PYTHON_SCALARS else array_value(x) for x in leaves]
        self._require_placed(values)
        return Result(values, structure, [])


def _without_fallback(program: Callable[..., Any], *args: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("error", EagerFallbackWarning)
        try:
            return program(*args)
        except EagerFallbackWarning as warning:
            raise UnsupportedError(
                f"jit runs it eagerly{str(warning).partition('runs eagerly')[2]}", ""
            ) from None


class Sampler:
    """The function next to one point, in float64 if it allows that, and with no custom rule."""

    def __init__(
        self, subject: Subject, backend: Backend, inputs: Layout, point: Host, engine: Any, lowering: Lowering
    ) -> None:
        self.runner, self.inputs = Runner(subject, backend, engine), inputs
        self.call = subject.call(backend)
        self.refusal: Exception | None = None
        self.wide = backend.default_dtype("f") == np.float64
        f = lowered(self.call, engine, lowering)
        try:
            self._start(f, point)
        except Exception:
            if not self.wide or all(np.finfo(spec.dtype).bits == 64 for spec in inputs.specs):
                raise
            self.wide = False
            self._start(f, point)

    def _start(self, f: FlatFunction, point: Host) -> None:
        with use_backend(self.runner.backend), self.call.frame():
            self.differences = Differences(f, handles(self._placed(point)))
        self.outputs = self.differences.outputs
        self.centre = self.exactly(point)
        self.epsilon = self.differences.replay.epsilon

    def _placed(self, point: Host) -> list[Value]:
        return self.runner._placed(self.inputs.arrays(point, wide=self.wide))

    def exactly(self, point: Host) -> Host:
        with use_backend(self.runner.backend), self.call.frame():
            return packed(self.differences.near(self._placed(point)))

    def __call__(self, point: Host) -> Host:
        """NaN where the function refuses the point, as a factorisation may."""
        try:
            return self.exactly(point)
        except Exception as error:
            self.refusal = error
            return np.full_like(self.centre, np.nan)
