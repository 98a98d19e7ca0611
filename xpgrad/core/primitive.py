"""The record of one primitive operation, and the dispatch of a call to it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from xpgrad.backends import memory
from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.frames import Frame, current_frame
from xpgrad.core.values import HOST_SCALARS, ON_HOST, Params, Trace, Value, join, newest_trace, placement
from xpgrad.errors import UnsupportedError, XpgradError

# What a reverse pass wants for an operand.
NOTHING, VALUE, VALUE_AND_MASK = 0, 1, 2

Pullback: TypeAlias = Callable[[Any], Sequence[Any]]

PRIMITIVES: dict[str, Primitive] = {}


def run_rule(trace: Trace, rule: Callable[..., Any], /, *args: Any, **params: Any) -> Any:
    """Call a rule of `trace`, outside any loop body that began after it.

    A body may apply an op to captured values alone. The arrays that its rule makes must not be recorded
    in that body, since they end up inside a value of the older trace.
    """
    frame = current_frame()
    if frame is None or frame.stage is None or frame.stage.id < trace.id:
        return rule(*args, **params)
    outer: Frame | None = frame
    while outer is not None and outer.stage is not None and outer.stage.id > trace.id:
        outer = outer.parent
    stage, frame.stage = frame.stage, None if outer is None else outer.stage
    try:
        return rule(*args, **params)
    finally:
        frame.stage = stage


class Primitive:
    """An implementation, a shape rule, a batching rule and, in subclasses, a derivative.

    impl(backend, *arrays, **params) computes on one backend's arrays.
    shape(*operands, **params) gives a `Spec` from the operands' `.shape` and `.dtype`.
    batch(args, batched, size, **params) takes and returns values whose batch axis is the first.

    With `multiple`, each of these gives a list, and `batch` also says which results are batched.
    """

    differentiable = False
    # Whether what was discarded from the result says what is discarded from the operands.
    passes_masks = False
    # The operands in any one of which it is linear, where its family does not say.
    linear_in: tuple[int, ...] = ()
    # Whether it runs for the error that it may raise, even if its result is not used.
    is_check = False
    # Whether a result keeps something else alive, so that compiled code must hold it until the call ends.
    holds_resources = False
    # Whether other processes see it run, so that a call must run it exactly once.
    has_effect = False
    # Whether it writes to an operand, so that it cannot be tried again.
    changes_operand = False

    def __init__(
        self,
        name: str,
        *,
        impl: Callable[..., Any],
        shape: Callable[..., Any],
        batch: Callable[..., Any],
        multiple: bool = False,
    ) -> None:
        self.name = name
        self.impl = impl
        self.shape = shape
        self.batch = batch
        self.multiple = multiple
        PRIMITIVES[name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Value, **params: Any) -> Any:
        if ON_HOST.issuperset(map(type, args)) or (trace := newest_trace(args)) is None:
            return self.evaluate(args, params)
        if not trace.alive:
            raise trace.leak()
        return trace.process(self, args, params)

    def locate(self, backends: Sequence[Backend | None], params: Params) -> Any:
        """The result's backend (a list, with `multiple`), from the operands'."""
        return join(backends, self.name)

    def evaluate(self, args: Sequence[Value], params: Params) -> Any:
        """Run on plain arrays."""
        on_host = ON_HOST.issuperset(map(type, args))
        backend = NUMPY if on_host else join(map(placement, args), self.name) or NUMPY
        try:
            if backend is NUMPY:
                return self.impl(backend, *args, **params)
            return self._on_device(backend, args, params)
        except XpgradError:
            raise
        except (TypeError, NotImplementedError, AttributeError) as error:
            raise UnsupportedError(f"Backend '{backend}' could not run {self.name}: {error}") from error

    def _on_device(self, backend: Backend, args: Sequence[Value], params: Params) -> Any:
        def attempt() -> Any:
            return backend.run(self.impl, backend, *self.place_scalars(backend, args), **params)

        try:
            return attempt()
        except Exception as error:
            if isinstance(error, XpgradError) or not backend.is_out_of_memory(error):
                raise
        specs = self.shape(*args, **params)
        size = sum(
            math.prod(shape) * dtype.itemsize for shape, dtype in (specs if self.multiple else [specs])
        )
        asked = f"{self.name} asks for {memory.in_units(size)} for its result"
        if self.changes_operand:
            raise memory.exhausted(backend, asked)
        return memory.tried_again(backend, attempt, asked)

    def place_scalars(self, backend: Backend, args: Sequence[Value]) -> Sequence[Value]:
        return [backend.from_numpy(arg) if type(arg) in HOST_SCALARS else arg for arg in args]

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        """The result and its tangent. A tangent is a value, a `Masked` one, or None for zero."""
        raise NotImplementedError

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        """The result, and a function from its cotangent to the operands' that keeps only what it uses.

        Complex cotangents are plain transposes here. The tape conjugates at its two ends.
        """
        raise NotImplementedError


class AlwaysStaged(Primitive):
    """While staging it is recorded even with no traced operand, where another op would become a constant."""

    def __call__(self, *args: Value, **params: Any) -> Any:
        frame = current_frame()
        if frame is not None and frame.stage is not None and newest_trace(args) is None:
            return frame.stage.process(self, args, params)
        return super().__call__(*args, **params)


class HigherOrder(Primitive):
    """A primitive that holds a graph or rules. `ad` gives it `jvp_rule` and `vjp_rule`."""

    differentiable = True
    passes_masks = True
    jvp_rule: Callable[..., tuple[Any, Any]]
    vjp_rule: Callable[..., tuple[Any, Pullback]]

    def evaluate(self, args: Sequence[Value], params: Params) -> Any:
        return self.impl(*args, **params)

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        return self.jvp_rule(trace, args, tangents, **params)

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        return self.vjp_rule(trace, args, needs, **params)
