"""Reverse mode: record each op on an append-only tape, then walk it backwards."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.ad.cotangents import Partial
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.masks import Masked, Piece
from xpgrad.core.primitive import NOTHING, VALUE, VALUE_AND_MASK, Primitive
from xpgrad.core.rules import Elementwise, Linear
from xpgrad.core.values import Params, Spec, Trace, Tracer, Value, check_alive, dtype_of, is_inexact

_add = ops.add.call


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
    `fit` is the operand's `Spec` if that differs from the result's. Any other op adds one entry:
    (slots, parents, pullback, None, None).
    """

    __slots__ = ("entries", "maskless", "next_slot")
    label = "a derivative"
    differentiates = True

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

    def _edge(self, result: Taped, operand: Taped, stated: Any, values: tuple[Value, ...]) -> None:
        partial, select = stated
        same = operand.shape == result.shape and operand.dtype is result.dtype
        fit = None if same else Spec(operand.shape, operand.dtype)
        self.entries.append((result.slot, operand.slot, partial, select(values), fit))

    def unary(self, primitive: Elementwise, x: Taped) -> Value:
        out = primitive.call(x.primal)
        if not primitive.differentiable:
            return out
        result = Taped(self, out, x.dtype if primitive.result is None else dtype_of(out))
        self._edge(result, x, primitive.partials[0], (x.primal, out))
        return result

    def binary(self, primitive: Elementwise, x: Value, y: Value) -> Value:
        x_is_mine = type(x) is Taped and x.trace is self
        y_is_mine = type(y) is Taped and y.trace is self
        a, b = x.primal if x_is_mine else x, y.primal if y_is_mine else y
        out = primitive.call(a, b)
        for_x, for_y = primitive.partials
        if not ((x_is_mine and for_x) or (y_is_mine and for_y)):
            return out
        result, values = Taped(self, out, x.dtype if x_is_mine else y.dtype), (a, b, out)
        if x_is_mine and for_x:
            self._edge(result, x, for_x, values)
        if y_is_mine and for_y:
            self._edge(result, y, for_y, values)
        return result

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        mine = [arg if self.owns(arg) else None for arg in args]
        primals = [arg if taped is None else taped.primal for arg, taped in zip(args, mine)]
        if not primitive.differentiable:
            return primitive(*primals, **params)
        if isinstance(primitive, Elementwise):
            out = primitive(*primals)
            result = Taped(self, out, dtype_of(out))
            for taped, stated in zip(mine, primitive.partials):
                if taped is not None:
                    self._edge(result, taped, stated, (*primals, out))
            return result
        needs = [NOTHING if t is None else VALUE if t.slot in self.maskless else VALUE_AND_MASK for t in mine]
        out, pullback = primitive.vjp(self, primals, needs, params)
        outs = out if primitive.multiple else [out]
        results = [Taped(self, value, dtype_of(value)) if is_inexact(value) else value for value in outs]
        slots = [value.slot if self.owns(value) else None for value in results]
        if not primitive.passes_masks or (isinstance(primitive, Linear) and VALUE_AND_MASK not in needs):
            self.maskless.update(slot for slot in slots if slot is not None)
        parents = [None if t is None else (t.slot, Spec(t.shape, t.dtype), t.backend) for t in mine]
        self.entries.append((slots if primitive.multiple else slots[0], parents, pullback, None, None))
        return results if primitive.multiple else results[0]

    def backward(
        self, seeds: Sequence[tuple[int, Any]], wanted: Sequence[int], *, consume: bool
    ) -> list[Any]:
        """The cotangents (None if zero) of the slots `wanted`. With `consume`, entries are freed on the way."""
        totals: dict[int, Any] = {}
        entries = self.entries if consume else list(self.entries)
        # A NaN that matters shows in the result. One in a discarded element must not warn.
        with np.errstate(all="ignore"):
            for slot, seed in seeds:
                totals[slot] = masks.plus(totals.get(slot), seed)
            current, t = None, None
            while entries:
                slot, parent, rule, kept, fit = entries.pop()
                if kept is None:
                    self._pull(totals, slot, parent, rule)
                    continue
                if slot != current:
                    current, t = slot, totals.pop(slot, None)
                    if type(t) is Partial:
                        t = t.finished()
                if t is None:
                    continue
                term = masks.through(rule, t, kept) if type(t) is Masked else rule(t, *kept)
                if fit is not None:
                    term = self._fitted(term, fit, parent)
                earlier = totals.get(parent)
                if earlier is None:
                    totals[parent] = term
                elif type(earlier) in _SPECIAL or type(term) is Masked:
                    totals[parent] = masks.plus(_finished(earlier), term)
                else:
                    totals[parent] = _add(earlier, term)
            return [_finished(totals.get(slot)) for slot in wanted]

    def _fitted(self, term: Any, fit: Spec, parent: int) -> Any:
        term = masks.project(term, fit.dtype)
        if (term.value if type(term) is Masked else term).shape == fit.shape:
            return term
        return masks.unbroadcast(term, fit.shape, keep_mask=parent not in self.maskless)

    def _pull(
        self, totals: dict[int, Any], slots: Any, parents: Sequence[Any], pullback: Callable[..., Any]
    ) -> None:
        if type(slots) is list:
            t = [None if slot is None else _finished(totals.pop(slot, None)) for slot in slots]
            if all(part is None for part in t):
                return
        elif (t := _finished(totals.pop(slots, None))) is None:
            return
        for parent, term in zip(parents, pullback(t)):
            if parent is None or term is None:
                continue
            slot, spec, backend = parent
            earlier = totals.get(slot)
            if type(term) is not Piece:
                totals[slot] = masks.plus(_finished(earlier), term)
                continue
            if type(earlier) is not Partial:
                earlier = totals[slot] = Partial(earlier, spec, backend, slot not in self.maskless)
            earlier.add(term)


_SPECIAL = (Masked, Partial)


def _finished(total: Any) -> Any:
    return total.finished() if type(total) is Partial else total


def record(
    function: Callable[[list[Value]], Sequence[Value]], primals: Sequence[Value], needs: Sequence[int]
) -> tuple[list[Value], Callable[..., list[Any]]]:
    """Run `function` on a new tape. The pullback gives None for zero, and for the inputs not in `needs`."""
    tape = Tape()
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
