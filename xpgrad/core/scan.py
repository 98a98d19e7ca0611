"""`scan` and `while_loop`: loops whose body is traced once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import (
    batched_loop,  # noqa: F401
    trees,
)
from xpgrad.core import primitives as ops
from xpgrad.core.bodies import KIND_RANK, BodyFrame, as_flag, is_number, number_as, on_course, placed
from xpgrad.core.boundary import Arguments, Results, argument_value, backend_among
from xpgrad.core.cells import Cell
from xpgrad.core.frames import Frame
from xpgrad.core.graph import Graph
from xpgrad.core.handle import Handle, weak
from xpgrad.core.loop import Loop, run_in_blocks, slice_var
from xpgrad.core.operands import (
    array_value,
    as_ints,
    is_plain_array,
    note_layout,
    promote,
    unbox,
)
from xpgrad.core.staging import Staged
from xpgrad.core.values import Tracer, Value, dtype_of, join, placement, spec_of
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError, StructureError


def _require_same(old: Value, new: Value, what: str) -> Value:
    if spec_of(old) != spec_of(new):
        raise ShapeError(
            f"{what} enters the body of the loop as {spec_of(old)} and leaves it as {spec_of(new)}. "
            "Start with the shape and dtype that the body returns."
        )
    return ops.spread(new, new.shape, join([placement(old), placement(new)], "The loop"))


def _same_carry(
    frame: BodyFrame, carry: Sequence[Value], new: Sequence[Value], numbers: Sequence[bool]
) -> list[Value]:
    return [
        _require_same(old, number_as(value, old.dtype) if number or frame.widened else value, "The carry")
        for old, value, number in zip(carry, new, numbers)
    ]


def _close_body(
    frame: BodyFrame, carry: list[Staged], slices: list[Staged], new: list[Value], ys: list[Value]
) -> tuple[Graph, list[Value], list[Cell], list[Cell]]:
    """The graph of one step. Cells that it only reads come first, and those it writes join the carry."""
    written = frame.written()
    state = [frame.inherit(cell) for cell in written]
    new_state = [_require_same(old, frame.writes[cell], "A cell") for old, cell in zip(state, written)]
    read = [cell for cell in frame.entering if cell not in frame.writes]
    inputs = [*(frame.entering[cell] for cell in read), *carry, *state, *slices]
    return *frame.trace.graph(inputs, [*new, *new_state, *ys]), read, written


def _is_wider(new: Value, old: Value) -> bool:
    return dtype_of(new).kind == dtype_of(old).kind in "fc" and dtype_of(old) < dtype_of(new)


def _stacked(column: Sequence[Value]) -> Value:
    # Differences widen their inputs, so an output may change dtype once they reach it through the carry.
    return ops.stack(promote(*map(Handle, column))[0])


class _Scan:
    """One call. `numbers` marks the parts of the carry that are still Python scalars, as in a Python loop."""

    stops = False

    def __init__(
        self, f: Callable[[Any, Any], tuple[Any, Any]], init: Any, xs: Any, length: int | None
    ) -> None:
        self.f = f
        carry, self.carry_structure = trees.flatten(init)
        sequences, self.xs_structure = trees.flatten(xs)
        self.leaves = carry + sequences
        self.numbers = list(map(is_number, carry))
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
                f"The loop's body must return a carry of the structure {trees.show(self.carry_structure)}."
            )
        outputs, self.ys_structure = trees.flatten(result[1])
        values = [placed(array_value(y)) for y in outputs]
        return list(map(unbox, new)), list(map(is_number, new)), values

    def _must_retype(self, position: int, new: Value, stays_number: bool, widened: bool) -> bool:
        """Whether a scalar in the carry has yet to take the type, or the backend, that the body gives it."""
        old = self.carry[position]
        if self.numbers[position] and not (stays_number and spec_of(old) == spec_of(new)):
            return KIND_RANK[dtype_of(old).kind] <= KIND_RANK[dtype_of(new).kind]
        if widened and _is_wider(new, old):
            return True
        return placement(old) is None and placement(new) not in (None, NUMPY)

    def _retype(self, position: int, new: Value, stays_number: bool, widened: bool) -> None:
        old = self.carry[position]
        if self.numbers[position]:
            self.carry[position] = ops.spread(number_as(old, dtype_of(new)), new.shape, placement(new))
            self.numbers[position] = stays_number
        else:
            old = ops.convert(old, dtype_of(new)) if widened and _is_wider(new, old) else old
            self.carry[position] = ops.spread(old, old.shape, placement(new))

    def _record(self) -> tuple[Graph, list[Value], list[Cell], list[Cell]]:
        """The body, what it captured, and the cells that it reads and writes."""
        while True:
            with BodyFrame(runs=self.stops) as frame:
                carry = [frame.trace.input(value) for value in self.carry]
                slices = [frame.trace.input(slice_var(x)) for x in self.xs]
                new, numbers, ys = self.step(carry, slices)
                unsettled = [
                    part
                    for part in zip(range(len(new)), new, numbers)
                    if self._must_retype(*part, frame.widened)
                ]
                if not unsettled:
                    return _close_body(frame, carry, slices, _same_carry(frame, carry, new, numbers), ys)
            # Outside the frame, or the new initial values would become part of the body.
            for part in unsettled:
                self._retype(*part, frame.widened)

    def staged(self, outer: Frame, *, reverse: bool = False, in_blocks: bool = False) -> list[Value]:
        body, captured, read, written = self._record()
        count = len(self.carry)
        loop = Loop(
            body,
            len(captured) + len(read),
            count + len(written),
            None if self.stops else self.length,
            reverse,
            self.stops,
        )
        operands = [*captured, *map(outer.read, read), *self.carry, *map(outer.read, written), *self.xs]
        results = run_in_blocks(loop, operands) if in_blocks else loop.run(operands)
        for cell, value in zip(written, results[count:]):
            outer.write(cell, value)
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

    def results(self, frame: Frame, values: list[Value]) -> tuple[Any, list[Any]]:
        """The carry and the outputs for the caller, once `frame` has ended."""
        results = Results(self.leaves)
        given = [results.give(value) for value in values]
        for position, number in enumerate(self.numbers):
            if number:
                given[position] = values[position].item() if frame.parent is None else weak(values[position])
        results.commit(frame.writes)
        count = len(self.carry)
        return self.carry_structure.unflatten(given[:count]), given[count:]


def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    *,
    length: int | None = None,
    reverse: bool = False,
    checkpoint: bool = False,
) -> tuple[Any, Any]:
    """Run `carry, y = f(carry, x)` along the first axis of `xs`; return the last carry and the `y`s.

    All three may be trees, and `y` may be None. With `xs=None`, give `length`. The carry keeps its shapes
    and dtypes, except that a Python scalar takes those that the body gives it. With `checkpoint`, reverse
    mode keeps about twice the square root of the steps' carries rather than all, and runs the loop once more.
    """
    if length is not None:
        (length,) = as_ints([length], "length")
    call = _Scan(f, init, xs, length)
    with Frame(backend_among(call.leaves)) as frame:
        for leaf in filter(is_plain_array, call.leaves):
            note_layout(leaf, frame)
        unroll = frame.rerun is not None and call.length > 0
        values = (
            call.unrolled(reverse) if unroll else call.staged(frame, reverse=reverse, in_blocks=checkpoint)
        )
    carry, ys = call.results(frame, values)
    return carry, call.ys_structure.unflatten(ys)


class _While(_Scan):
    stops = True


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any) -> Any:
    """Repeat `val = body_fun(val)` while `cond_fun(val)` is true, and return `val`, which may be a tree.

    It keeps its shapes and dtypes, as the carry of `scan` does. The number of steps has no derivative.
    """
    if not callable(cond_fun) or not callable(body_fun):
        raise ArgumentTypeError("while_loop takes a condition function, a body function, then a value.")
    leaves, structure = trees.flatten(init_val)

    def flagged(value: Any) -> tuple[Handle, Any]:
        return Handle(placed(as_flag(cond_fun(value), "while_loop: the condition"))), value

    def step(carry: Any, _: None) -> tuple[Any, None]:
        parts = trees.flatten_like(structure, body_fun(carry[1]), "while_loop: what the body returns")
        return flagged(structure.unflatten(parts)), None

    with Frame(backend_among(leaves)) as frame:
        call = _While(
            step, flagged(Arguments(frame, borrow=frame.parent is None).box_tree(init_val)), None, 1
        )
        # Differences must see every step's values.
        while frame.rerun is not None and not isinstance(call.carry[0], Tracer) and call.carry[0]:
            call.carry, call.numbers, _ = call.step(call.carry, [])
        if frame.rerun is None or isinstance(call.carry[0], Tracer):
            call.carry[0] = on_course(call.carry[0])
            call.carry = call.staged(frame)
    call.leaves = leaves
    return call.results(frame, call.carry)[0][1]
