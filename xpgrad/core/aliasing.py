"""Views and writes, with NumPy's meaning.

A view holds its parent and the step from it. A write goes up the steps to the root; a read after
that comes down them again. Where NumPy's answer depends on a memory layout that is not known, the
two arrays are rivals: writing to one makes the other raise.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Sequence
from opcode import opname
from typing import Any, Literal, Protocol

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import parts
from xpgrad.core import primitives as ops
from xpgrad.core.frames import current_frame
from xpgrad.core.handle import Handle, Link
from xpgrad.core.parts import Block, Layout, Part, Points
from xpgrad.core.scratch import Scratch, is_staging
from xpgrad.core.values import Shape, Trace, Tracer, Value, check_alive, dtype_of, placement
from xpgrad.errors import MutationError, user_frame

# A part is reached directly if it is at most one in this many of its array's elements.
_SMALL_PART = 4


class Step(Protocol):
    def read(self, parent: Value) -> Value: ...

    def write(self, parent: Value, new: Value) -> Value:
        """The parent's value once the view holds `new`."""

    def layout(self, parent: Layout) -> Layout | None:
        """NumPy's view of an array that is laid out like the parent."""


class Selection(Step, Protocol):
    """What a key selects. `block` is the same where it is one, and `is_indirect` says that reading
    rearranges the whole array first."""

    shape: Shape
    block: Block | None
    is_indirect: bool

    def positions(self, parent: Layout) -> np.ndarray[Any, Any] | None:
        """Each element's position, for a selection that has no layout. None if they are not known."""


class Source(Protocol):
    """Memory outside the transform that a handle shares."""

    def news(self) -> Value:
        """Its contents if they have changed since it was last asked or written to, else None."""

    def takes(self, value: Value) -> bool:
        """Write `value` to it. False if nobody else can see it any more."""


class Origin(Link):
    """The link of a handle that owns its elements.

    `contiguous` is True if they are known to be in C order. From a write to a small part until the
    whole is next read, the value is in `scratch` and not in the handle. While there is a `source`, the
    value is in `last`.
    """

    __slots__ = ("contiguous", "last", "on_write", "rivals", "scratch", "source", "spoiled", "version")

    def __init__(self, *, contiguous: bool = False, on_write: Callable[[Value], None] | None = None) -> None:
        self.contiguous = contiguous
        self.on_write = on_write
        self.version = 0
        self.rivals: list[weakref.ref[Handle]] = []
        self.scratch: Scratch | None = None
        self.source: Source | None = None
        self.spoiled = ""
        self.last: Value = None

    def read(self, handle: Handle) -> Value:
        if self.source is not None:
            if (news := self.source.news()) is not None:
                self.last, self.version = news, self.version + 1
            return self.last
        if self.scratch is None:
            raise MutationError(self.spoiled)
        handle._value, self.scratch = self.scratch.value, None
        return handle._value

    def described(self) -> Value:
        return self.last if self.scratch is None else self.scratch.value


class _Outline(Tracer):
    """Describes a view that has not been read yet."""

    __slots__ = ("_backend",)
    trace = Trace()

    def __init__(self, shape: Shape, like: Value) -> None:
        self.shape, self.dtype, self._backend = shape, dtype_of(like), placement(like)

    @property
    def backend(self) -> Backend | None:
        return self._backend


class View(Link):
    __slots__ = ("cached", "layout", "parent", "root", "step", "version")

    def __init__(self, parent: Handle, step: Step) -> None:
        self.parent = parent
        self.step = step
        self.root = root_of(parent)
        self.layout: Layout | Literal[False] | None = False  # Worked out on first use.
        origin = origin_of(self.root)
        if origin.scratch is not None and (layout := self.positions()) is not None:
            # Reading now would cost as much as the view is large, though it may only be written to.
            self.cached, self.version = _Outline(layout.shape, check_alive(origin.scratch.value)), -1
        else:
            self.cached, self.version = step.read(parent._read()), origin.version

    def positions(self) -> Layout | None:
        unknown: list[View] = []
        link: Link | None = self
        while type(link) is View and link.layout is False:
            unknown.append(link)
            link = link.parent._link
        layout: Any = link.layout if type(link) is View else parts.whole_layout(self.root.shape)
        for view in reversed(unknown):
            layout = view.layout = None if layout is None else view.step.layout(layout)
        return layout  # type: ignore[no-any-return]

    def read(self, handle: Handle) -> Value:
        origin = origin_of(self.root)
        if origin.source is not None:
            origin.read(self.root)
        version = origin.version
        if self.version != version and origin.scratch is not None and (part := _small_part(handle, None)):
            self.cached, self.version = part.read(origin.scratch), version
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
    return type(handle._link) not in (Origin, View) and not handle._described().shape


def view(parent: Handle, step: Step) -> Handle:
    if is_scalar(parent):
        return Handle(step.read(parent._read()), Origin())
    return Handle(None, View(parent, step))


def sharing(source: Source, value: Value, *, contiguous: bool) -> Handle:
    """A handle on `source`, which now holds `value`."""
    origin = Origin(contiguous=contiguous)
    origin.source, origin.last = source, value
    return Handle(None, origin)


class _OnFirstRead:
    """The step to a view of a whole array."""

    action: Callable[[Value], Value] | None = None

    def read(self, parent: Value) -> Value:
        action, self.action = self.action, None
        return parent if action is None else action(parent)

    def write(self, parent: Value, new: Value) -> Value:
        return new

    def layout(self, parent: Layout) -> Layout:
        return parent


def on_first_read(handle: Handle, action: Callable[[Value], Value]) -> Handle:
    """An alias whose value goes through `action`, which must keep its numbers, when it is first used."""
    step = _OnFirstRead()
    link = View(handle, step)
    step.action, link.version = action, -1
    return Handle(None, link)


def spoil(root: Handle, reason: str) -> None:
    origin = origin_of(root)
    if not origin.spoiled:
        origin.last = root._read()
        origin.spoiled, origin.source, root._value = reason, None, None
        origin.version += 1


def positions(handle: Handle) -> Layout | None:
    """Where the elements of `handle` are in its root, if strides can say so."""
    link = handle._link
    return link.positions() if type(link) is View else parts.whole_layout(handle.shape)


def _small_part(handle: Handle, selection: Selection | None) -> Part | None:
    """Where `handle`, or a selection from it, is in its root. None unless that saves going through it all."""
    root = root_of(handle)
    like = root._described()
    whole, size = tuple(like.shape), handle.size if selection is None else math.prod(selection.shape)
    if not 0 < size * _SMALL_PART <= math.prod(whole):
        return None
    if root is handle and selection is not None and selection.block is not None:
        return selection.block
    layout = positions(handle)
    if layout is None:
        return None
    strided = layout if selection is None else selection.layout(layout)
    if strided is not None and (block := parts.block_of(strided, whole)):
        return block
    if placement(like) is not NUMPY or is_staging():
        return None
    if strided is not None:
        return Points(parts.spanned(parts.offset_of(strided), strided, range(strided.ndim)), whole)
    ids = None if selection is None else selection.positions(layout)
    return None if ids is None else Points(ids, whole)


def select(handle: Handle, selection: Selection) -> Value:
    """The value of a selection from `handle`, as it is now."""
    root = root_of(handle)
    scratch = root._link.scratch if type(root._link) is Origin else None
    # Without a scratch, the gain is in the derivative: it has no array as large as the root to pass through.
    if (scratch is not None or selection.is_indirect) and (part := _small_part(handle, selection)):
        return part.read(scratch or Scratch(root._read()))
    return selection.read(check_alive(handle._read()))


def store(handle: Handle, value: Value, selection: Selection | None = None) -> None:
    """Make `value` the contents of `handle`, or of a selection from it, and of all that it aliases.

    It has the shape and dtype of its place.
    """
    root, frame = root_of(handle), current_frame()
    if frame is not None and root._born < frame.id:
        raise MutationError(
            "This array was made outside the running transform or loop body, which cannot write to it. "
            "Pass it in and return the new value, or keep it in an nn.Buffer."
        )
    origin = origin_of(root)
    part = _small_part(handle, selection) if origin.source is None else None
    if part is None:
        value = value if selection is None else selection.write(handle._read(), value)
        while type(link := handle._link) is View:
            value, handle = link.step.write(link.parent._read(), value), link.parent
    if origin.spoiled:
        raise MutationError(origin.spoiled)
    if origin.on_write is not None:
        origin.on_write(value)
    if origin.source is not None and origin.source.takes(value):
        origin.last = value
    elif part is None:
        root._value, origin.scratch, origin.source = value, None, None
    else:
        scratch = origin.scratch or Scratch(root._value)
        part.write(scratch, value)
        root._value, origin.scratch = None, scratch
    origin.version += 1
    for reference in origin.rivals:
        if (rival := reference()) is not None and rival is not root:
            spoil(rival, _UNKNOWN_RESHAPE)
    origin.rivals[:] = [weakref.ref(root)] if origin.rivals else []


def refuse_shuffle(handle: Handle, source: Any) -> None:
    """NumPy's generators shuffle what is not an ndarray by swapping its rows, which are views: one is lost.

    Their code is compiled, so the caller's frame stands at a call and not at an assignment.
    """
    if type(source) is not Handle or type(source._link) is not View or source._link.parent is not handle:
        return
    caller = user_frame()
    if caller is None or "shuffle" not in caller.f_code.co_names:
        return
    if not opname[caller.f_code.co_code[caller.f_lasti]].startswith("STORE"):
        raise MutationError(
            "NumPy's shuffle would lose rows of a handle. Write x[:] = x[rng.permutation(len(x))]."
        )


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
    root = root_of(handle)
    return positions(handle) if origin_of(root).contiguous or len(_without_ones(root.shape)) <= 1 else None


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
