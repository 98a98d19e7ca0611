"""A user's function of trees and modules, as the flat function of arrays that an engine sees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.ad.engine import Arrays, Engine, cannot_nest, nests
from xpgrad.ad.engines import handles, values_of
from xpgrad.backends.base import Backend
from xpgrad.core import primitives as ops
from xpgrad.core import trees
from xpgrad.core.boundary import Arguments, Results, argument_value, backend_among, map_arrays
from xpgrad.core.cells import Cell
from xpgrad.core.frames import Frame, ambient_backend, current_frame
from xpgrad.core.handle import ArrayLike, is_weak
from xpgrad.core.operands import (
    array_value,
    is_array,
    is_plain_array,
    place_number,
    python_scalar,
    refuse_foreign_array,
    snapshot,
)
from xpgrad.core.parameters import ParameterTree
from xpgrad.core.values import (
    PYTHON_SCALARS,
    Tracer,
    Value,
    check_alive,
    dtype_of,
    is_inexact,
    peel,
    placement,
    tick,
)
from xpgrad.errors import ArgumentTypeError, StructureError


def _is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, (ArrayLike, int, float, complex)) or is_array(leaf)


def derivative_frame(engine: Engine | None, backend: Backend | None = None) -> Frame:
    """A frame that counts one more derivative. The enclosing ones would take an opaque engine's for 0."""
    frame = Frame(backend)
    if frame.derivatives and engine is not None and not nests(engine):
        raise cannot_nest(engine)
    frame.derivatives += 1
    return frame


class FlatCall:
    """`f(*args, **kwargs)` as a function of the floating-point arrays in `args[n]` for `n` in `argnums`.

    It returns the floating-point results. The other results, the auxiliary ones and the cell writes
    are kept from one evaluation at the original point. With `borrow`, plain arguments are not copied.
    """

    def __init__(
        self,
        f: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        argnums: Sequence[int],
        *,
        has_aux: bool = False,
        borrow: bool = True,
        check: Callable[[Any], None] | None = None,
    ) -> None:
        if not callable(f):
            raise ArgumentTypeError(f"Expected a function to differentiate, got {type(f).__name__}.")
        self.f, self.args, self.kwargs, self.argnums = f, args, kwargs, argnums
        self.has_aux, self.check = has_aux, check
        self.borrow = borrow and current_frame() is None
        self.parameters = ParameterTree(tuple(args[number] for number in argnums))
        self.leaves = trees.flatten((args, kwargs))[0]
        self.backend = backend_among([*self.parameters.leaves, *self.leaves])
        self.primals = [self._primal(number) for number in range(len(self.parameters.slots))]
        self.writes: dict[Cell, Value] | None = None
        self.since = tick()
        # The captured arrays that an evaluation lifted and wrote to. They are as new for the next.
        self._overwrote: set[int] = set()

    def _primal(self, number: int) -> Value:
        source = self.parameters.slots[number].source
        if type(source) is np.ndarray and source.dtype.kind in "fc":
            return argument_value(source)
        source = python_scalar(source)
        refuse_foreign_array(source)
        value = argument_value(source) if _is_numeric(source) else None
        if value is None or not is_inexact(value):
            position, _, path = self.parameters.paths()[number].partition(".")
            place = f"argument {self.argnums[int(position)]}" + (f" (at {path!r})" if path else "")
            found = f"a {type(source).__name__}" if value is None else f"of dtype {dtype_of(value)}"
            raise ArgumentTypeError(
                f"Cannot differentiate with respect to {place}: it is {found}, and only floating-point and "
                "complex values have derivatives. Convert it to a float (3.0, or xp.astype(x, xp.float64)), "
                "or leave it out of argnums."
            )
        if placement(value) is None and (type(source) in PYTHON_SCALARS or is_weak(source) or self.backend):
            return place_number(value, self.backend or ambient_backend())
        return value

    def frame(self, engine: Engine | None = None) -> Frame:
        """The frame for an engine to run in."""
        return derivative_frame(engine, self.backend)

    def snapshot(self, frame: Frame) -> None:
        """Copy the plain arrays among the primals, for a derivative that is taken after the call returns."""
        for number, slot in enumerate(self.parameters.slots):
            if frame.parent is None and is_plain_array(slot.source):
                self.primals[number] = snapshot(self.primals[number], frame)

    def __call__(self, *arrays: Any, boxing: Callable[..., Arguments] = Arguments) -> Arrays:
        values, check = values_of(arrays), self.check
        if check is not None and any(
            x.dtype is not y.dtype and dtype_of(x).kind != dtype_of(y).kind
            for x, y in zip(values, self.primals)
        ):
            # An engine that takes complex steps makes a real loss complex, so that is checked at the point.
            self.ensure_evaluated()
            check = None
        with Frame() as frame:
            arguments = boxing(frame, borrow=self.borrow)
            entries = []
            for slot, value in zip(self.parameters.slots, values, strict=True):
                if isinstance(slot.source, Cell):
                    frame.cells[slot.source] = value
                entries.append(None if isinstance(slot.source, Cell) else arguments.box(slot.source, value))
            chosen = dict(zip(self.argnums, self.parameters.replaced(entries)))
            args = [chosen[n] if n in chosen else arguments.box_tree(arg) for n, arg in enumerate(self.args)]
            kwargs = {name: arguments.box_tree(arg) for name, arg in self.kwargs.items()}
            result = self._afresh(frame.shared.overwritten, args, kwargs)
            if self.has_aux and not (isinstance(result, (tuple, list)) and len(result) == 2):
                raise StructureError("With has_aux=True the function must return a pair (loss, aux).")
            result, aux = result if self.has_aux else (result, None)
            if check is not None:
                check(result)
            leaves, structure = trees.flatten(result)
            outputs = list(map(array_value, leaves))
            if self.writes is None and all(map(self._is_at, values, self.primals)):
                self.structure = structure
                self.exact = [None if is_inexact(out) else self._outside(out) for out in outputs]
                self.aux = map_arrays(aux, self._outside)
                self.writes = {cell: self._outside(value) for cell, value in frame.writes.items()}
        return handles(list(filter(is_inexact, outputs)))

    def _afresh(self, overwritten: dict[int, Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        while self._overwrote:
            overwritten.pop(self._overwrote.pop(), None)
        before = set(overwritten)
        try:
            return self.f(*args, **kwargs)
        finally:
            self._overwrote.update(overwritten.keys() - before)

    def _is_at(self, value: Value, primal: Value) -> bool:
        while isinstance(value, Tracer) and value.trace.id > self.since and value.trace.differentiates:
            value = value.primal
        return value is primal

    def _outside(self, value: Value) -> Value:
        return peel(check_alive(value), self.since)

    def ensure_evaluated(self) -> None:
        """For an engine that never ran the function on the very arrays that it was given."""
        if self.writes is None:
            self(*handles(self.primals))

    def outputs(self, inexact: Sequence[Value], results: Results, *, tangents: bool = False) -> Any:
        """The function's result, or a tangent for it, from its floating-point parts."""
        parts = iter(inexact)
        values = [next(parts) if x is None else ops.zeros_like(x) if tangents else x for x in self.exact]
        return self.structure.unflatten(map(results.give, values))
