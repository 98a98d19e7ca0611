"""`scan`: a loop whose body is traced once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.backends.base import DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core import trees
from xpgrad.core.boundary import Results, argument_value, backend_among
from xpgrad.core.cells import Cell
from xpgrad.core.frames import Frame, ambient_backend
from xpgrad.core.graph import Graph
from xpgrad.core.handle import Handle, is_weak, weak
from xpgrad.core.loop import Loop, slice_var
from xpgrad.core.operands import (
    array_value,
    as_ints,
    host_scalar,
    is_plain_array,
    note_layout,
    promote,
    unbox,
)
from xpgrad.core.staging import Staged, StagingFrame
from xpgrad.core.values import HOST_SCALARS, PYTHON_SCALARS, Value, dtype_of, join, placement, spec_of
from xpgrad.errors import ArgumentValueError, ShapeError, StructureError

_KIND_RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


class _BodyFrame(StagingFrame):
    """Each cell that the body touches is an input: carried if it is written, invariant if not."""

    __slots__ = ("entering", "widened")

    def __init__(self) -> None:
        super().__init__()
        # Under differences only a loop of no steps is staged. Its floats may have been widened, and it
        # computes no values to hold fixed.
        self.widened, self.rerun = self.rerun is not None, None
        self.entering: dict[Cell, Staged] = {}

    def inherit(self, cell: Cell) -> Value:
        if cell._born > self.id:
            return cell._stored
        if cell not in self.entering:
            self.entering[cell] = self.trace.input(super().inherit(cell))
        return self.entering[cell]


def _is_number(leaf: Any) -> bool:
    return type(leaf) in PYTHON_SCALARS or is_weak(leaf)


def _number_as(value: Value, dtype: DType) -> Value:
    """`value` in `dtype`, as a Python scalar would be beside such an array: never in a lesser kind."""
    if _KIND_RANK[dtype_of(value).kind] > _KIND_RANK[dtype.kind]:
        return value
    return host_scalar(value.item(), dtype) if type(value) in HOST_SCALARS else ops.convert(value, dtype)


def _require_same(old: Value, new: Value, what: str) -> Value:
    if spec_of(old) != spec_of(new):
        raise ShapeError(
            f"scan: {what} enters the body as {spec_of(old)} and leaves it as {spec_of(new)}. "
            "Start with the shape and dtype that the body returns."
        )
    return ops.spread(new, new.shape, join([placement(old), placement(new)], "scan"))


def _same_carry(
    frame: _BodyFrame, carry: Sequence[Value], new: Sequence[Value], numbers: Sequence[bool]
) -> list[Value]:
    return [
        _require_same(old, _number_as(value, old.dtype) if number or frame.widened else value, "the carry")
        for old, value, number in zip(carry, new, numbers)
    ]


def _close_body(
    frame: _BodyFrame, carry: list[Staged], slices: list[Staged], new: list[Value], ys: list[Value]
) -> tuple[Graph, list[Value], list[Cell], list[Cell]]:
    """The graph of one step. Cells that it only reads come first, and those it writes join the carry."""
    written = [cell for cell in frame.writes if cell._born < frame.id]
    state = [frame.inherit(cell) for cell in written]
    new_state = [_require_same(old, frame.writes[cell], "a cell") for old, cell in zip(state, written)]
    read = [cell for cell in frame.entering if cell not in frame.writes]
    inputs = [*(frame.entering[cell] for cell in read), *carry, *state, *slices]
    return *frame.trace.graph(inputs, [*new, *new_state, *ys]), read, written


def _stacked(column: Sequence[Value]) -> Value:
    # Differences widen their inputs, so an output may change dtype once they reach it through the carry.
    return ops.stack(promote(*map(Handle, column))[0])


class _Scan:
    """One call. `numbers` marks the parts of the carry that are still Python scalars, as in a Python loop."""

    def __init__(
        self, f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, length: int | None
    ) -> None:
        self.f = f
        carry, self.carry_structure = trees.flatten(init)
        sequences, self.xs_structure = trees.flatten(xs)
        self.leaves = carry + sequences
        self.numbers = list(map(_is_number, carry))
        self.carry, self.xs = (list(map(argument_value, group)) for group in (carry, sequences))
        lengths = {x.shape[0] if x.shape else None for x in self.xs} | ({length} - {None})
        if None in lengths or len(lengths) != 1 or (length or 0) < 0:
            shapes = [tuple(x.shape) for x in self.xs]
            error = ShapeError if shapes else ArgumentValueError
            raise error(
                "scan needs one number of steps, from the first axis of xs or from length=; "
                f"got shapes {shapes} and length={length}."
            )
        self.length: int = lengths.pop()  # type: ignore[assignment]

    def step(
        self, carry: Sequence[Value], slices: Sequence[Value]
    ) -> tuple[list[Value], list[bool], list[Value]]:
        """The new carry, which parts of it are Python scalars, and the outputs."""
        boxed = [weak(value) if number else Handle(value) for value, number in zip(carry, self.numbers)]
        result = self.f(
            self.carry_structure.unflatten(boxed), self.xs_structure.unflatten(map(Handle, slices))
        )
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise StructureError("scan: the body must return a pair (carry, output). The output may be None.")
        new = trees.flatten_like(self.carry_structure, result[0], "scan: the carry that the body returns")
        if any(isinstance(part, (tuple, list, dict)) or part is None for part in new):
            raise StructureError(
                f"scan: the body must return a carry of the structure {trees.show(self.carry_structure)}."
            )
        outputs, self.ys_structure = trees.flatten(result[1])
        backend = ambient_backend()
        values = [ops.spread(y, y.shape, placement(y) or backend) for y in map(array_value, outputs)]
        return list(map(unbox, new)), list(map(_is_number, new)), values

    def _must_retype(self, position: int, new: Value, is_number: bool) -> bool:
        """Whether a scalar in the carry has yet to take the type, or the backend, that the body gives it."""
        old = self.carry[position]
        if self.numbers[position] and not (is_number and spec_of(old) == spec_of(new)):
            return _KIND_RANK[old.dtype.kind] <= _KIND_RANK[dtype_of(new).kind]
        return placement(old) is None and placement(new) not in (None, NUMPY)

    def _retype(self, position: int, new: Value, is_number: bool) -> None:
        old = self.carry[position]
        if self.numbers[position]:
            self.carry[position] = ops.spread(_number_as(old, dtype_of(new)), new.shape, placement(new))
            self.numbers[position] = is_number
        else:
            self.carry[position] = ops.spread(old, (), placement(new))

    def _record(self) -> tuple[Graph, list[Value], list[Cell], list[Cell]]:
        """The body, what it captured, and the cells that it reads and writes."""
        while True:
            with _BodyFrame() as frame:
                carry = [frame.trace.input(value) for value in self.carry]
                slices = [frame.trace.input(slice_var(x)) for x in self.xs]
                new, numbers, ys = self.step(carry, slices)
                unsettled = [part for part in zip(range(len(new)), new, numbers) if self._must_retype(*part)]
                if not unsettled:
                    return _close_body(frame, carry, slices, _same_carry(frame, carry, new, numbers), ys)
            # Outside the frame, or the new initial values would become part of the body.
            for part in unsettled:
                self._retype(*part)

    def staged(self, outer: Frame, reverse: bool) -> list[Value]:
        body, captured, read, written = self._record()
        count = len(self.carry)
        loop = Loop(body, len(captured) + len(read), count + len(written), self.length, reverse)
        results = loop.run(
            [*captured, *map(outer.read, read), *self.carry, *map(outer.read, written), *self.xs]
        )
        for cell, value in zip(written, results[count:]):
            cell._write(value)
        return results[:count] + results[loop.carried :]

    def unrolled(self, reverse: bool) -> list[Value]:
        """A Python loop, for an engine that must see every step's values."""
        rows = []
        for position in range(self.length)[:: -1 if reverse else 1]:
            self.carry, self.numbers, ys = self.step(
                self.carry, [ops.slice_axis(x, 0, position) for x in self.xs]
            )
            rows.append(ys)
        return [*self.carry, *(_stacked(column[:: -1 if reverse else 1]) for column in zip(*rows))]


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` along the first axis of `xs`; return the last carry and the `y`s.

    All three may be trees, and `y` may be None. With `xs=None`, give `length`. The carry keeps its shapes
    and dtypes, except that a Python scalar takes those that the body gives it.
    """
    if length is not None:
        (length,) = as_ints([length], "length")
    call = _Scan(f, init, xs, length)
    with Frame(backend_among(call.leaves)) as frame:
        for leaf in filter(is_plain_array, call.leaves):
            note_layout(leaf, frame)
        unroll = frame.rerun is not None and call.length > 0
        values = call.unrolled(reverse) if unroll else call.staged(frame, reverse)
    results = Results(call.leaves)
    given = [results.give(value) for value in values]
    for position, number in enumerate(call.numbers):
        if number and frame.parent is not None:
            given[position] = weak(values[position])
        elif number:
            given[position] = values[position].item()
    results.commit(frame.writes)
    count = len(call.carry)
    return call.carry_structure.unflatten(given[:count]), call.ys_structure.unflatten(given[count:])
