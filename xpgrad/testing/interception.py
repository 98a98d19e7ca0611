"""Watching every op that runs, at no cost to programs that nobody watches.

No op asks whether it is being watched. While any thread has an `Observer`, the few methods that all ops
pass through are swapped for ones that hand over to it, and afterwards the originals are put back.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any, TypeAlias

from xpgrad.ad import flattening
from xpgrad.ad.forward import Forward
from xpgrad.ad.tape import Tape
from xpgrad.compiler.jit import Jitted
from xpgrad.core import primitives as ops
from xpgrad.core.boundary import Results
from xpgrad.core.custom_call import custom_call
from xpgrad.core.eager_kernels import Gate
from xpgrad.core.graph import Node
from xpgrad.core.loop import Loop, scan
from xpgrad.core.primitive import HigherOrder, Primitive
from xpgrad.core.rules import Binary, Elementwise, Unary
from xpgrad.core.staging import Staging
from xpgrad.core.values import ON_HOST, Params, Value, newest_trace
from xpgrad.errors import user_frame, user_line

Method: TypeAlias = Callable[..., Any]

_WRAPPERS = {"function", "operator", "general", "intercepted", "mapped", "numpy_flag"}


class Observer:
    """Subclasses override `op`, and any `on_` method, which stands in for the `method` that it is given."""

    def __init__(self) -> None:
        # True while an op runs: the ops inside its implementation are not shown.
        self.busy = False
        # The line that recorded the graph node that is running, and the step of the loop that it is in.
        self.recorded_at: str | None = None
        self.step: int | None = None

    def op(self, primitive: Primitive, args: Sequence[Value], params: Params, run: Method) -> Any:
        """One op on plain arrays. `run(*args)` computes it."""
        raise NotImplementedError

    def custom(self, args: Sequence[Value], params: Params, run: Callable[[], list[Value]]) -> list[Value]:
        """A function with its own derivative rule, on plain arrays."""
        return run()

    def where(self) -> str:
        return user_line() if self.recorded_at is None else self.recorded_at

    def entry(self) -> FrameType:
        """The running call from users' code into xpgrad."""
        frame, caller = sys._getframe(), user_frame()
        # The function that is differentiated may be one of xpgrad's, with no line of users' in between.
        while (outer := frame.f_back) and outer is not caller and outer.f_globals is not vars(flattening):
            frame = outer
        return frame

    def called(self) -> str:
        """The name of that function, if it tells users anything."""
        name = self.entry().f_code.co_name
        return name if name.isidentifier() and name[0] != "_" and name not in _WRAPPERS else ""

    @contextmanager
    def having(self, **attributes: Any) -> Iterator[None]:
        earlier = {name: getattr(self, name) for name in attributes}
        vars(self).update(attributes)
        try:
            yield
        finally:
            vars(self).update(earlier)

    def _show(self, primitive: Primitive, args: Sequence[Value], params: Params, run: Method) -> Any:
        self.busy = True
        try:
            return self.op(primitive, args, params, run)
        finally:
            self.busy = False

    def on_call(self, method: Method, primitive: Elementwise, *args: Value) -> Any:
        if not ON_HOST.issuperset(map(type, args)):
            return method(primitive, *args)
        return self._show(primitive, args, {}, lambda *own: method(primitive, *own))

    def on_evaluate(self, method: Method, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if primitive is custom_call:
            return self.custom(args, params, lambda: method(primitive, args, params))
        if primitive is scan and (loop := Loop(**params)).length and not loop.stops:
            return self._unrolled(loop, args)
        if isinstance(primitive, HigherOrder):
            return method(primitive, args, params)
        return self._show(primitive, args, params, lambda *own: method(primitive, own, params))

    def _unrolled(self, loop: Loop, args: Sequence[Value]) -> list[Value]:
        """The loop, with its outputs gathered by ops, so that they can be followed."""
        invariants, carry, xs = loop.split(args)
        rows, order = [], -1 if loop.reverse else 1
        for step in range(loop.length)[::order]:
            with self.having(step=step):
                slices = [ops.index(x, at=ops.along(x.shape, 0, step)) for x in xs]
                outputs = loop.body.run([*invariants, *carry, *slices], plain=True)
            carry = outputs[: loop.carried]
            rows.append(outputs[loop.carried :])
        return [*carry, *(ops.stack(column[::order]) for column in zip(*rows))]

    def on_custom_call(self, method: Method, primitive: Primitive, *args: Value, **params: Any) -> Any:
        if newest_trace(args) is not None:
            return method(primitive, *args, **params)
        return self.custom(args, params, lambda: method(primitive, *args, **params))

    def on_node(self, method: Method, node: Node, args: Sequence[Value], *, plain: bool) -> Any:
        with self.having(recorded_at=node.where):
            return method(node, args, plain=plain)

    def on_staged_line(self, method: Method, trace: Staging) -> str:
        return self.where()

    def on_tape_shortcut(self, method: Method, tape: Tape, primitive: Elementwise, *args: Value) -> Value:
        return tape.process(primitive, args, {})

    def on_reshape(self, method: Method, primitive: Primitive, x: Value, **params: Any) -> Value:
        return Primitive.__call__(primitive, x, **params)

    def on_kernel_gate(self, method: Method, gate: Gate) -> bool:
        """No kernel stands for several ops, so each is seen."""
        return False

    def on_tape_sum(self, method: Method, a: Value, b: Value) -> Value:
        return ops.add(a, b)


def _family(kind: type) -> set[type]:
    return {kind}.union(*map(_family, kind.__subclasses__()))


def _hooks() -> list[tuple[type, str, str]]:
    """Each class, its method, and the observer's method that may stand in for it."""
    return [
        *((kind, "evaluate", "on_evaluate") for kind in _family(Primitive) if "evaluate" in vars(kind)),
        (Unary, "__call__", "on_call"),
        (Binary, "__call__", "on_call"),
        (type(custom_call), "__call__", "on_custom_call"),
        (Gate, "is_open", "on_kernel_gate"),
        (ops.Reshape, "__call__", "on_reshape"),
        (Node, "run", "on_node"),
        (Staging, "process", "on_staged_op"),
        (Staging, "user_line", "on_staged_line"),
        (Tape, "unary", "on_tape_shortcut"),
        (Tape, "binary", "on_tape_shortcut"),
        (Tape, "add_arrays", "on_tape_sum"),
        (Tape, "process", "on_tape_op"),
        (Tape, "backward", "on_backward"),
        (Forward, "process", "on_forward_op"),
        (Results, "own", "on_result"),
        (Results, "commit", "on_commit"),
        (Jitted, "__call__", "on_compiled_call"),
    ]


_observer: ContextVar[Observer | None] = ContextVar("xpgrad_observer", default=None)
_lock = threading.Lock()
_watching: list[Observer] = []
_originals: list[tuple[type, str, Method]] = []


def _handing_over(method: Method, hook: str) -> Method:
    def intercepted(*args: Any, **kwargs: Any) -> Any:
        observer = _observer.get()
        if observer is None or observer.busy or not hasattr(observer, hook):
            return method(*args, **kwargs)
        return getattr(observer, hook)(method, *args, **kwargs)

    return intercepted


@contextmanager
def observing(observer: Observer) -> Iterator[None]:
    """A block in which `observer` sees the ops of this thread or task."""
    with _lock:
        if not _watching:
            for kind, name, hook in _hooks():
                _originals.append((kind, name, vars(kind)[name]))
                setattr(kind, name, _handing_over(vars(kind)[name], hook))
        _watching.append(observer)
    token = _observer.set(observer)
    try:
        yield
    finally:
        _observer.reset(token)
        with _lock:
            _watching.remove(observer)
            while _originals and not _watching:
                setattr(*_originals.pop())


@contextmanager
def unobserved() -> Iterator[None]:
    token = _observer.set(None)
    try:
        yield
    finally:
        _observer.reset(token)


def results_of(primitive: Primitive, out: Any) -> list[Value]:
    return list(out) if primitive.multiple else [out]
