"""The trace and frame in which `jit` records a function."""

from __future__ import annotations

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler.checks import Checks
from xpgrad.compiler.sameness import Sameness
from xpgrad.core import primitives as ops
from xpgrad.core.cells import Cell, Stateful
from xpgrad.core.staging import Staged, Staging, StagingFrame
from xpgrad.core.values import BOOL, Tracer, Value, caller_remedy, check_alive, placement
from xpgrad.errors import user_line


class NeedsPlainArray(BaseException):
    """Ends a trace. It is no `Exception`, so that users' handlers do not catch it and take another path."""


def fingerprint(value: Value) -> bytes:
    """A guard's value, to the bit."""
    return (placement(value) or NUMPY).to_numpy(value).tobytes()


class Recording(Staging):
    """Knows its inputs' values, so that Python can branch on any value at the price of a guard."""

    __slots__ = ("guard_origins", "guards", "needs_effect", "plain_array_at", "remedy_for_caller")
    label = "jit"
    outermost = True

    def __init__(self) -> None:
        super().__init__()
        self.guards: list[tuple[Value, bytes]] = []
        # For each guard, the type that Python asked for and the user's line.
        self.guard_origins: list[tuple[type, str]] = []
        self.plain_array_at: str | None = None
        self.remedy_for_caller = ""
        self.needs_effect = False

    def known_input(self, value: Value) -> Staged:
        staged = self.input(value)
        self.known[staged.var] = value
        return staged

    def sample(self, tracer: Tracer) -> Value:
        return self.evaluate(self.atom(tracer))

    def refuse_effect(self) -> None:
        self.needs_effect = True
        raise NeedsPlainArray

    def guards_hold(self) -> list[Value]:
        flags = []
        for tracer, _ in self.guards:
            seen = self.known[self.atom(tracer)]
            differs = ops.logical_and(ops.not_equal(tracer, seen), ops.equal(tracer, tracer))
            flags.append(ops.logical_not(ops.sum_to(differs, ())))
        return flags

    def concretise(self, tracer: Tracer, kind: type) -> Value:
        if (fixed := self.constant(tracer)) is not None:
            return fixed
        if kind is np.ndarray:
            self.plain_array_at, self.remedy_for_caller = user_line(), caller_remedy()
            raise NeedsPlainArray
        # Guard on no more than Python sees.
        if kind is bool:
            tracer = ops.convert(tracer, BOOL)
        elif kind is int and tracer.dtype.kind == "f":
            tracer = ops.trunc(tracer)
        value = self.evaluate(self.atom(tracer))
        self.guards.append((tracer, fingerprint(value)))
        self.guard_origins.append((kind, user_line()))
        return value


class RecordingFrame(StagingFrame):
    """Each cell that the function reads becomes an input of the graph."""

    __slots__ = ("entering", "plain_arrays", "recording", "switches_read", "switches_set")

    def __init__(self, backend: Backend | None) -> None:
        self.recording = Recording()
        super().__init__(backend, self.recording)
        self.shared.fixes_captures = True
        self.entering: dict[Cell, Staged] = {}
        # By id, each object that may hold plain arrays, with checks that those are as they first were.
        self.plain_arrays: dict[int, tuple[object, Checks]] = {}
        # (holder, value, attribute): the value that the call began with, and the last that it set.
        self.switches_read: dict[tuple[int, str], tuple[object, object, str]] = {}
        self.switches_set: dict[tuple[int, str], tuple[object, object, str]] = {}

    def inherit(self, cell: Cell) -> Value:
        if cell._born > self.id:
            return cell._stored
        if cell not in self.entering:
            self.entering[cell] = self.recording.known_input(check_alive(cell._stored))
        return self.entering[cell]

    def note_plain_arrays(self, holder: object) -> None:
        if id(holder) not in self.plain_arrays:
            is_state, checks = isinstance(holder, Stateful), Checks()
            sameness = Sameness(checks, lambda _: True, contents=not is_state, only_arrays=True)
            (sameness.attributes if is_state else sameness.of)(holder, 0)
            self.plain_arrays[id(holder)] = holder, checks

    def watch(self, holder: object, attribute: str, *, written: bool = False) -> None:
        if not attribute:
            self.note_plain_arrays(holder)
            return
        key, entry = (id(holder), attribute), (holder, getattr(holder, attribute), attribute)
        if written:
            self.switches_set[key] = entry
        elif key not in self.switches_set:
            self.switches_read.setdefault(key, entry)
