"""Reverse mode: record each op on an append-only tape, then walk it backwards."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.ad.cotangents import Pieces, Place
from xpgrad.backends.base import DType
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.eager_kernels import Composite
from xpgrad.core.lines import Charging, recorded_line
from xpgrad.core.masks import Masked
from xpgrad.core.primitive import NOTHING, VALUE, VALUE_AND_MASK, Primitive, run_rule
from xpgrad.core.rules import Elementwise, Linear
from xpgrad.core.scratch import is_staging
from xpgrad.core.values import (
    HOST_SCALARS,
    ON_HOST,
    Params,
    Shape,
    Trace,
    Tracer,
    Value,
    check_alive,
    dtype_of,
)

_new = object.__new__


class Taped(Tracer):
    """`slot` numbers the value on its tape. Entries hold slots, never tracers, so there are no cycles."""

    __slots__ = ("slot",)

    def __init__(self, trace: Tape, primal: Value, dtype: Any) -> None:
        self.trace = trace
        self.primal = primal
        self.shape = primal.shape
        self.dtype = dtype
        self.slot = trace.next_slot()


class Tape(Trace):
    """An elementwise op adds one entry per operand: (slot, parent, partial, kept values, fit), where
    `fit` is the operand's shape and dtype, or None if that is the result's and all are NumPy's.
    Any other op adds one entry: (slots, parents, what it keeps, None, the method that walks back over it).
    """

    __slots__ = ("entries", "maskless", "next_slot")
    label = "a derivative"
    differentiates = True
    takes_composites = True
    # Named here so that an observer can stand in for it.
    add_arrays = np.add
    # Set by `composite_rules`, which is written with tapes.
    pull_composite: Callable[..., list[Any]]

    def __init__(self) -> None:
        super().__init__()
        self.entries: list[tuple[Any, ...]] = []
        self.next_slot = itertools.count().__next__
        # Slots with no slope between them and the inputs, for which a mask could change nothing.
        self.maskless: set[int] = set()

    def input(self, primal: Value, *, keep_mask: bool = False) -> Taped:
        taped = Taped(self, primal, dtype_of(primal))
        if not keep_mask:
            self.maskless.add(taped.slot)
        return taped

    def owns(self, value: Value) -> bool:
        return type(value) is Taped and value.trace is self

    # `unary` and `binary` are `process` for NumPy operands that need no broadcasting or conversion. Small
    # eager programs spend their time here, so these avoid every call and loop that they can.

    def unary(self, primitive: Elementwise, x: Taped) -> Value:
        a, partial = x.primal, primitive.partials[0]
        if type(a) not in ON_HOST or partial is None or primitive.result is not None:
            return self.process(primitive, (x,), {})
        result = _new(Taped)
        result.primal = out = primitive.on_numpy(a)
        result.trace, result.shape, result.dtype = self, x.shape, x.dtype
        result.slot = slot = self.next_slot()
        self.entries.append((slot, x.slot, partial, partial.keeps((a, out)), None))
        return result

    def binary(self, primitive: Elementwise, x: Value, y: Value) -> Value:
        for_x, for_y = primitive.partials
        if type(x) is Taped and x.trace is self:
            model, a = x, x.primal
            if type(y) is Taped and y.trace is self:
                b, simple = y.primal, x.shape == y.shape and type(y.primal) in ON_HOST
            else:
                b, for_y, simple = y, None, type(y) in HOST_SCALARS
            simple = simple and type(a) in ON_HOST
        else:
            model, a, b, for_x = y, x, y.primal, None
            simple = type(a) in HOST_SCALARS and type(b) in ON_HOST
        if not simple or (for_x is None and for_y is None):
            if type(a) is type(b) is np.ndarray:
                return self._elementwise(primitive, (x, y), on_numpy=True)
            return self.process(primitive, (x, y), {})
        result = _new(Taped)
        result.primal = out = primitive(a, b) if len(model.shape) == 2 else primitive.on_numpy(a, b)
        result.trace, result.shape, result.dtype = self, model.shape, model.dtype
        result.slot = slot = self.next_slot()
        values = a, b, out
        if for_x is not None:
            self.entries.append((slot, x.slot, for_x, for_x.keeps(values), None))
        if for_y is not None:
            self.entries.append((slot, y.slot, for_y, for_y.keeps(values), None))
        return result

    def _read(self, reader: ops.Reader, args: Sequence[Value], params: Params) -> Value:
        x, indices = args[0], tuple(args[1:])
        result = Taped(self, reader(x.primal, *indices, **params), x.dtype)
        if x.slot in self.maskless:
            self.maskless.add(result.slot)
        place = Place(reader.transposed, x.shape, x.dtype, x.backend, indices, params)
        self.entries.append((result.slot, x.slot, place, None, Tape._unread))
        return result

    def _write(self, update: ops.Update, args: Sequence[Value], params: Params) -> Value:
        (x, x_slot), (part, part_slot) = [(a.primal, a.slot) if self.owns(a) else (a, None) for a in args[:2]]
        indices = tuple(args[2:])
        out = run_rule(self, update, x, part, *indices, **params)
        result = Taped(self, out, dtype_of(out))
        if all(slot is None or slot in self.maskless for slot in (x_slot, part_slot)):
            self.maskless.add(result.slot)
        place = Place(update.original, tuple(part.shape), result.dtype, result.backend, indices, params)
        self.entries.append((result.slot, (x_slot, part_slot), place, None, Tape._unwrite))
        return result

    def _reshape(self, x: Taped, shape: Shape) -> Value:
        result = Taped(self, ops.reshape(x.primal, shape=shape), x.dtype)
        if x.slot in self.maskless:
            self.maskless.add(result.slot)
        self.entries.append((result.slot, x.slot, x.shape, None, Tape._unreshape))
        return result

    def _elementwise(self, primitive: Elementwise, args: Sequence[Value], *, on_numpy: bool = False) -> Value:
        primals, parents, _ = self._split(args)
        result = out = primitive(*primals)
        values = *primals, out
        for x, parent, partial in zip(args, parents, primitive.partials):
            if parent is not None and partial is not None:
                result = Taped(self, out, dtype_of(out)) if result is out else result
                fit = None if on_numpy and x.shape == result.shape else (x.shape, x.dtype)
                self.entries.append((result.slot, parent, partial, partial.keeps(values), fit))
        return result

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        if primitive is ops.reshape:
            return self._reshape(args[0], params["shape"])
        if isinstance(primitive, Elementwise):
            return self._elementwise(primitive, args)
        if type(primitive) is ops.Reader:
            return run_rule(self, self._read, primitive, args, params)
        if type(primitive) is ops.Update:
            return self._write(primitive, args, params)
        primals, parents, needs = self._split(args)
        if not primitive.differentiable:
            return primitive(*primals, **params)
        out, pullback = run_rule(self, primitive.vjp, self, primals, needs, params)
        maskless = not primitive.passes_masks or (
            isinstance(primitive, Linear) and VALUE_AND_MASK not in needs
        )
        results, slots = self._results(out if primitive.multiple else [out], maskless=maskless)
        self.entries.append((slots if primitive.multiple else slots[0], parents, pullback, None, Tape._pull))
        return results if primitive.multiple else results[0]

    def _split(self, args: Sequence[Value]) -> tuple[list[Value], list[Any], list[int]]:
        """Each operand's primal, its slot or None, and what is wanted for it."""
        parents: list[Any] = [None] * len(args)
        primals, needs = list(args), [NOTHING] * len(args)
        for number, arg in enumerate(args):
            if type(arg) is Taped and arg.trace is self:
                primals[number], parents[number] = arg.primal, arg.slot
                needs[number] = VALUE if arg.slot in self.maskless else VALUE_AND_MASK
        return primals, parents, needs

    def _results(self, outs: Sequence[Value], *, maskless: bool) -> tuple[list[Value], list[int | None]]:
        results, slots = [], []
        for out in outs:
            slot = None
            if (dtype := dtype_of(out)).kind in "fc":
                out = Taped(self, out, dtype)
                slot = out.slot
                if maskless:
                    self.maskless.add(slot)
            results.append(out)
            slots.append(slot)
        return results, slots

    def composite(self, composite: Composite, args: Sequence[Value]) -> list[Value] | None:
        primals, parents, needs = self._split(args)
        outs = composite.compiled(primals)
        if outs is None:
            return None
        results, slots = self._results(outs, maskless=False)
        pullback = functools.partial(Tape.pull_composite, composite, primals, tuple(needs))
        self.entries.append((slots, parents, pullback, None, Tape._pull))
        return results

    def backward(
        self, seeds: Sequence[tuple[int, Any]], wanted: Sequence[int], *, consume: bool
    ) -> list[Any]:
        """The cotangents (None if zero) of the slots `wanted`.

        With `consume`, entries are freed on the way.
        """
        totals: list[Any] = [None] * (self.next_slot() + 1)
        entries = self.entries if consume else list(self.entries)
        array, add = np.ndarray, Tape.add_arrays
        # A NaN that matters shows in the result. One in a discarded element must not warn.
        with np.errstate(all="ignore"):
            for slot, seed in seeds:
                totals[slot] = masks.plus(totals[slot], seed)
            current, t = None, None
            while entries:
                slot, parent, partial, kept, fit = entries.pop()
                if kept is None:
                    fit(self, totals, slot, parent, partial)
                    continue
                if slot != current:
                    current, t, totals[slot] = slot, totals[slot], None
                if fit is None and type(t) is array:
                    term = t if partial.is_identity else partial.on_numpy(t, *kept)
                elif t is None:
                    continue
                else:
                    t = _finished(t)
                    term = (
                        masks.through(partial.rule, t, kept) if type(t) is Masked else partial.rule(t, *kept)
                    )
                    term = term if fit is None else self._fitted(term, parent, *fit)
                earlier = totals[parent]
                if earlier is None:
                    totals[parent] = term
                elif type(earlier) is array and type(term) is array:
                    totals[parent] = add(earlier, term)
                else:
                    totals[parent] = masks.plus(_finished(earlier), term)
            return [_finished(totals[slot]) for slot in wanted]

    def _fitted(self, term: Any, parent: int, shape: Shape, dtype: DType) -> Any:
        if type(term) is not Masked:
            return ops.sum_to(term if term.dtype is dtype else ops.convert(term, dtype), shape)
        term = masks.project(term, dtype)
        if term.value.shape == shape:
            return term
        return masks.unbroadcast(term, shape, keep_mask=parent not in self.maskless)

    def _pull(
        self, totals: list[Any], slots: Any, parents: Sequence[Any], pullback: Callable[..., Any]
    ) -> None:
        if type(slots) is list:
            t = [None if slot is None else _taken(totals, slot) for slot in slots]
            if all(part is None for part in t):
                return
        elif (t := _taken(totals, slots)) is None:
            return
        for parent, term in zip(parents, pullback(t)):
            if parent is not None and term is not None:
                _add_to(totals, parent, term)

    def _unreshape(self, totals: list[Any], slot: int, parent: int, shape: Shape) -> None:
        if type(t := _taken(totals, slot)) is Masked:
            term = ops.reshaped(masks.dense(t), shape)
            if parent not in self.maskless:
                term = Masked(term, ops.reshaped(masks.live_mask(t, t.value), shape), True)
            _add_to(totals, parent, term)
        elif t is not None:
            _add_to(totals, parent, ops.reshape(t, shape=shape))

    def _unread(self, totals: list[Any], slot: int, array: int, place: Place) -> None:
        if (t := _taken(totals, slot)) is not None:
            if type(pieces := totals[array]) is not Pieces:
                pieces = totals[array] = Pieces(pieces, place, keep_mask=array not in self.maskless)
            pieces.add(place, t)

    def _unwrite(self, totals: list[Any], slot: int, parents: Sequence[Any], place: Place) -> None:
        pieces, totals[slot] = totals[slot], None
        if pieces is None:
            return
        array, part = parents
        if type(pieces) is not Pieces:
            pieces = Pieces(pieces, place, keep_mask=slot not in self.maskless)
        if part is not None:
            _add_to(totals, part, pieces.part(place))
        if array is not None:
            if place.update.replaces:
                pieces.discard(place, keep_mask=array not in self.maskless)
            earlier = _finished(totals[array])
            totals[array] = pieces if earlier is None else masks.plus(earlier, pieces.finished())


def _taken(totals: list[Any], slot: int) -> Any:
    total, totals[slot] = totals[slot], None
    return total.finished() if type(total) is Pieces else total


def _add_to(totals: list[Any], slot: int, term: Any) -> None:
    totals[slot] = term if totals[slot] is None else masks.plus(_finished(totals[slot]), term)


def _finished(total: Any) -> Any:
    return total.finished() if type(total) is Pieces else total


class _StagedTape(Tape):
    """For a graph, in which an op's derivative gets the op's own line."""

    __slots__ = ("_charging",)

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        count, result = len(self.entries), super().process(primitive, args, params)
        if len(self.entries) > count:
            self.entries.append((None, None, recorded_line(), None, _StagedTape._reach_line))
        return result

    def backward(self, *args: Any, **options: Any) -> list[Any]:
        with Charging() as self._charging:
            return super().backward(*args, **options)

    def _reach_line(self, totals: list[Any], slot: None, parents: None, line: str) -> None:
        self._charging.line = line


def record(
    function: Callable[[list[Value]], Sequence[Value]],
    primals: Sequence[Value],
    needs: Sequence[int],
    tape: Tape | None = None,
) -> tuple[list[Value], Callable[..., list[Any]]]:
    """Run `function` on a new tape. The pullback gives None for zero, and for the inputs not in `needs`."""
    tape = tape or (_StagedTape() if is_staging() else Tape())
    inputs = [
        tape.input(x, keep_mask=need == VALUE_AND_MASK) if need else x for x, need in zip(primals, needs)
    ]
    wanted = [x.slot if need else -1 for x, need in zip(inputs, needs)]
    try:
        outputs = list(map(check_alive, function(inputs)))
    finally:
        tape.alive = False
    slots = [out.slot if tape.owns(out) else None for out in outputs]

    def pullback(cotangents: Sequence[Any], *, consume: bool = False) -> list[Any]:
        seeds = [(slot, t) for slot, t in zip(slots, cotangents) if slot is not None and t is not None]
        return tape.backward(seeds, wanted, consume=consume)

    return [out.primal if tape.owns(out) else out for out in outputs], pullback
