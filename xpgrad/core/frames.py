"""The running transforms of this thread or task, innermost first."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Any, Protocol, Self

from xpgrad.backends import registry
from xpgrad.backends.base import Backend, DType
from xpgrad.backends.selection import get_backend
from xpgrad.core.values import Trace, Value, tick
from xpgrad.errors import ConversionError

if TYPE_CHECKING:
    from xpgrad.core.cells import Cell
    from xpgrad.core.staging import Staging

_MOST_NOTES = 16


class Rerun(Protocol):
    """An engine that learns a derivative by running the function again at nearby points."""

    def hold(self, value: Value) -> Value:
        """The value to use for one that carries no derivative."""

    def narrowed(self, dtype: DType) -> None:
        """Note that a computed value was rounded to `dtype`."""


class Shared:
    """What one outermost transform and everything inside it share."""

    __slots__ = ("exporter", "fixes_captures", "mixed_layouts", "overwritten", "snapshots")

    def __init__(self) -> None:
        # Whether NumPy could have laid out some op's result in other than C order.
        self.mixed_layouts = False
        # Whether captured arrays of any size are copied, because the graph outlives the call.
        self.fixes_captures = False
        # While a function is traced for ONNX, what wants to hear of its layers.
        self.exporter: Any = None
        self.snapshots: dict[int, Value] = {}
        # Weak references to the plain arrays whose lifted handles were written to.
        self.overwritten: dict[int, Any] = {}


class Frame:
    """A `with` block in which arrays are handles and cell writes are held back."""

    __slots__ = (
        "_token",
        "backend",
        "branch",
        "cells",
        "derivatives",
        "id",
        "notes",
        "parent",
        "rerun",
        "shared",
        "stage",
        "static_shapes",
        "writes",
    )

    def __init__(self, backend: Backend | None = None) -> None:
        self.id = tick()
        self.parent = parent = current_frame()
        self.cells: dict[Cell, Value] = {}
        self.writes: dict[Cell, Value] = {}
        self.notes: dict[tuple[str, int], tuple[Value, Any]] | None = None
        if parent is None:
            registry.load_imported()
        self.shared: Shared = parent.shared if parent else Shared()
        self.backend: Backend | None = backend or (parent.backend if parent else None)
        self.stage: Staging | None = parent.stage if parent else None
        self.branch: Staging | None = parent.branch if parent else None
        self.static_shapes: bool = parent.static_shapes if parent else False
        # How many derivative operators enclose this frame.
        self.derivatives: int = parent.derivatives if parent else 0
        self.rerun: Rerun | None = parent.rerun if parent else None

    def __enter__(self) -> Self:
        self._token = _current.set(self)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        _current.reset(self._token)
        del self._token
        self.notes = None
        if kind is ValueError and error is not None and isinstance(error.__cause__, ConversionError):
            # NumPy hides the reason behind "setting an array element with a sequence".
            raise error.__cause__.with_traceback(trace) from None

    def read(self, cell: Cell) -> Value:
        return self.cells[cell] if cell in self.cells else self.inherit(cell)

    def inherit(self, cell: Cell) -> Value:
        """The value that `cell` had when this frame began."""
        return cell._stored if self.parent is None else self.parent.read(cell)

    def write(self, cell: Cell, value: Value) -> None:
        self.cells[cell] = self.writes[cell] = value

    def note(self, topic: str, value: Value, fact: Any) -> None:
        """Keep a fact about a value for a later op. Only the latest few stay, as each holds on to arrays."""
        notes = self.notes = self.notes or {}
        notes[topic, id(value)] = value, fact
        if len(notes) > _MOST_NOTES:
            del notes[next(iter(notes))]

    def noted(self, topic: str, value: Value) -> Any:
        return (self.notes or {}).get((topic, id(value)), (None, None))[1]

    def watch(self, holder: object, attribute: str, *, written: bool = False) -> None:
        """Note that the function read, or set, a plain attribute that changes what it does."""
        if self.parent is not None:
            self.parent.watch(holder, attribute, written=written)


class _Released:
    def __init__(self, outer: Rerun) -> None:
        self.narrowed = outer.narrowed

    def hold(self, value: Value) -> Value:
        return value


class RuleFrame(Frame):
    """For a custom rule. Differences hold nothing in it fixed, or a wrong second derivative would agree."""

    __slots__ = ()

    def __init__(self, backend: Backend | None = None) -> None:
        super().__init__(backend)
        if self.rerun is not None:
            self.rerun = _Released(self.rerun)


_current: ContextVar[Frame | None] = ContextVar("xpgrad_frame", default=None)
_module_backend: ContextVar[Backend | None] = ContextVar("xpgrad_module_backend", default=None)
current_frame = _current.get


@contextmanager
def within(frame: Frame | None) -> Iterator[None]:
    """A block that runs in an enclosing frame; with None, outside all transforms."""
    token = _current.set(frame)
    try:
        yield
    finally:
        _current.reset(token)


def outside_transforms() -> AbstractContextManager[None]:
    return within(None)


_open_branches: set[Frame] = set()
_branch_lock = threading.Lock()


@contextmanager
def lifting(frame: Frame) -> Iterator[None]:
    """A block in which the frame's stage records even the ops that use nothing but older values."""
    frame.branch = frame.stage
    with _branch_lock:
        _open_branches.add(frame)
        Trace.direct = False
    try:
        yield
    finally:
        with _branch_lock:
            _open_branches.remove(frame)
            Trace.direct = not _open_branches


class following:
    """A `with` block in which new arrays go to a module's backend."""

    __slots__ = ("_backend", "_token")

    def __init__(self, backend: Backend | None) -> None:
        self._backend = backend

    def __enter__(self) -> None:
        self._token = _module_backend.set(self._backend or _module_backend.get())

    def __exit__(self, *_: object) -> None:
        _module_backend.reset(self._token)


def exporter() -> Any:
    return None if (frame := current_frame()) is None else frame.shared.exporter


def as_layer(name: str, result: Any, *operands: Any, **attributes: Any) -> Any:
    """`result`, which an export may write as ONNX's op of this name rather than as its primitives."""
    if (frame := current_frame()) is not None and frame.shared.exporter is not None:
        frame.shared.exporter.note_layer(name, result, operands, attributes)
    return result


def ambient_backend() -> Backend:
    """Where a creation function puts its result."""
    frame = current_frame()
    return _module_backend.get() or (frame.backend if frame else None) or get_backend()
