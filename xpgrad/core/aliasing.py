"""Views and writes, with NumPy's meaning.

A view holds its parent and the step from it. A write goes up the steps to the root; a read after
that comes down them again. Where NumPy's answer depends on a memory layout that is not known, the
two arrays are rivals: writing to one makes the other raise.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.frames import current_frame
from xpgrad.core.handle import Handle, Link
from xpgrad.core.values import Shape, Value
from xpgrad.errors import MutationError

Layout = np.ndarray[Any, Any]


class Step(Protocol):
    def read(self, parent: Value) -> Value: ...

    def write(self, parent: Value, new: Value) -> Value:
        """The parent's value once the view holds `new`."""

    def layout(self, parent: Layout) -> Layout | None:
        """NumPy's view of an array that is laid out like the parent."""


class Origin(Link):
    """The link of a handle that owns its elements.

    `contiguous` is True if they are known to be in C order.
    """

    __slots__ = ("contiguous", "last", "on_write", "rivals", "spoiled", "version")

    def __init__(self, *, contiguous: bool = False, on_write: Callable[[Value], None] | None = None) -> None:
        self.contiguous = contiguous
        self.on_write = on_write
        self.version = 0
        self.rivals: list[weakref.ref[Handle]] = []
        self.spoiled = ""
        self.last: Value = None

    def read(self) -> Value:
        raise MutationError(self.spoiled)

    def described(self) -> Value:
        return self.last


class View(Link):
    __slots__ = ("cached", "parent", "root", "step", "version")

    def __init__(self, parent: Handle, step: Step) -> None:
        self.parent = parent
        self.step = step
        self.root = root_of(parent)
        self.cached = step.read(parent._read())
        self.version = origin_of(self.root).version

    def read(self) -> Value:
        version = origin_of(self.root).version
        stale: list[View] = []
        link: Link | None = self
        while type(link) is View and link.version != version:
            stale.append(link)
            link = link.parent._link
        for view in reversed(stale):
            view.cached, view.version = view.step.read(view.parent._read()), version
        return self.cached

    def described(self) -> Value:
        return self.cached


def root_of(handle: Handle) -> Handle:
    return handle._link.root if type(handle._link) is View else handle


def origin_of(root: Handle) -> Origin:
    if root._link is None:
        root._link = Origin(contiguous=results_are_contiguous())
    assert type(root._link) is Origin
    return root._link


def results_are_contiguous() -> bool:
    frame = current_frame()
    return frame is not None and not frame.shared.mixed_layouts


def note_mixed_layouts() -> None:
    """From here on an op's result may follow an operand's layout out of C order, as NumPy's do."""
    if (frame := current_frame()) is not None:
        frame.shared.mixed_layouts = True


def is_scalar(handle: Handle) -> bool:
    return type(handle._link) not in (Origin, View) and not handle._read().shape


def view(parent: Handle, step: Step) -> Handle:
    if is_scalar(parent):
        return Handle(step.read(parent._read()), Origin())
    return Handle(None, View(parent, step))


def spoil(root: Handle, reason: str) -> None:
    origin = origin_of(root)
    if not origin.spoiled:
        origin.spoiled, origin.last, root._value = reason, root._value, None
        origin.version += 1


def store(handle: Handle, value: Value) -> None:
    """Make `value`, of the same shape and dtype, the contents of `handle` and of all that it aliases."""
    root, frame = root_of(handle), current_frame()
    if frame is not None and root._born < frame.id:
        raise MutationError(
            "This array was made outside the running transform or loop body, which cannot write to it. "
            "Pass it in and return the new value, or keep it in an nn.Buffer."
        )
    while type(link := handle._link) is View:
        value, handle = link.step.write(link.parent._read(), value), link.parent
    origin = origin_of(root)
    if origin.spoiled:
        raise MutationError(origin.spoiled)
    if origin.on_write is not None:
        origin.on_write(value)
    root._value = value
    origin.version += 1
    for reference in origin.rivals:
        if (rival := reference()) is not None and rival is not root:
            spoil(rival, _UNKNOWN_RESHAPE)
    origin.rivals[:] = [weakref.ref(root)] if origin.rivals else []


_UNKNOWN_RESHAPE = (
    "This array is linked by a reshape to one that was written to. Whether NumPy would show the write "
    "here depends on a memory layout that is not known. Reshape with copy=True, or write before reshaping."
)


class Permute:
    def __init__(self, axes: Sequence[int]) -> None:
        self.axes = tuple(axes)

    def read(self, parent: Value) -> Value:
        return ops.permute(parent, axes=self.axes)

    def write(self, parent: Value, new: Value) -> Value:
        return ops.permuted(new, ops.inverse_order(self.axes))

    def layout(self, parent: Layout) -> Layout | None:
        return parent.transpose(self.axes)


class Reshape:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    def read(self, parent: Value) -> Value:
        return ops.reshape(parent, shape=self.shape)

    def write(self, parent: Value, new: Value) -> Value:
        return ops.reshaped(new, parent.shape)

    def layout(self, parent: Layout) -> Layout | None:
        try:
            return np.reshape(parent, self.shape, copy=False)
        except ValueError:
            return None


class ReadOnly:
    """A view that follows its parent and cannot be written to."""

    def __init__(self, read: Callable[[Value], Value], what: str) -> None:
        self.read = read
        self.what = what

    def write(self, parent: Value, new: Value) -> Value:
        raise MutationError(
            f"The result of {self.what} is read-only. Copy it first, with xp.asarray(x, copy=True)."
        )

    def layout(self, parent: Layout) -> Layout | None:
        return None


def _without_ones(shape: Shape) -> list[int]:
    return [size for size in shape if size != 1]


def _layout(handle: Handle) -> Layout | None:
    """An array with no memory and the strides that NumPy would give `handle`, if those are known."""
    steps = []
    while type(link := handle._link) is View:
        steps.append(link.step)
        handle = link.parent
    shape = handle.shape
    if not origin_of(handle).contiguous and len(_without_ones(shape)) > 1:
        return None
    strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    layout: Layout | None = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), shape, strides)
    for step in reversed(steps):
        layout = None if layout is None else step.layout(layout)
    return layout


def reshape(handle: Handle, shape: Shape, *, must_alias: bool = False) -> Handle:
    """A view where NumPy gives one, a copy where it gives that, and otherwise a rival."""
    step, old = Reshape(shape), _without_ones(handle.shape)
    if old == _without_ones(shape) or len(old) <= 1 or 0 in old:
        return view(handle, step)
    if root_of(handle) is handle and origin_of(handle).contiguous:
        return view(handle, step)
    layout = _layout(handle)
    if layout is not None and step.layout(layout) is not None:
        return view(handle, step)
    if must_alias:
        if layout is not None:
            raise MutationError("This reshape needs a copy, which copy=False forbids.")
        return view(handle, step)
    return _copied(handle, step, certain=layout is not None)


def ravel(handle: Handle) -> Handle:
    step, layout = Reshape((handle.size,)), _layout(handle)
    if layout is not None and layout.flags.c_contiguous and origin_of(root_of(handle)).contiguous:
        return view(handle, step)
    return _copied(handle, step, certain=layout is not None and not layout.flags.c_contiguous)


def _copied(handle: Handle, step: Reshape, *, certain: bool) -> Handle:
    result = Handle(step.read(handle._read()), Origin(contiguous=certain))
    if not certain:
        root = root_of(handle)
        rivals = origin_of(result).rivals = origin_of(root).rivals
        rivals.extend([weakref.ref(result)] if rivals else [weakref.ref(root), weakref.ref(result)])
    return result
