"""`jit`: find the variant that fits a call, trace a new one, or run eagerly and say why."""

from __future__ import annotations

import copy
import dataclasses
import functools
import sys
import warnings
from collections.abc import Callable, Hashable
from enum import Enum
from types import MethodType
from typing import Any

import numpy as np

from xpgrad.backends.selection import get_backend
from xpgrad.compiler.effects import Effects
from xpgrad.compiler.variant import Call, CannotCompile, GuardFailed, Variant, is_input
from xpgrad.core import trees
from xpgrad.core.boundary import Arguments, Results, backend_among, may_overlap
from xpgrad.core.cells import Cell, Wrapper
from xpgrad.core.frames import Frame, current_frame
from xpgrad.core.operands import refuse_foreign_array, unbox
from xpgrad.core.values import placement, spec_of
from xpgrad.errors import ArgumentTypeError, EagerFallbackWarning, user_frame

MOST_VARIANTS = 64
# A Python float argument becomes an input of the graph once it has had this many values.
_FLOAT_VALUES = 3


@dataclasses.dataclass
class Stats:
    """Counts since the function was made. `kernels` counts the generated kernels of its variants."""

    traces: int = 0
    compiles: int = 0
    eager_calls: int = 0
    kernels: int = 0


def _signature(leaf: Any, roots: list[object]) -> object:
    """What a trace may assume about an argument. One that is known only by identity joins `roots`."""
    kind: Any = type(leaf)
    if kind in (float, complex):
        return repr(leaf)
    if is_input(leaf):
        value = leaf if isinstance(leaf, np.ndarray) else unbox(leaf)
        backend = placement(value)
        return kind, spec_of(value), backend, backend and backend.is_contiguous(value)
    if isinstance(leaf, np.ndarray):
        return kind, leaf.shape, leaf.dtype, leaf.tobytes()
    refuse_foreign_array(leaf)
    if kind is slice and all(type(part) in (int, type(None)) for part in (leaf.start, leaf.stop, leaf.step)):
        return kind, repr(leaf)
    if kind is MethodType:
        roots += [leaf.__self__, leaf.__func__]
        return kind
    has_state = isinstance(leaf, (Cell, slice)) or (hasattr(leaf, "__dict__") and not isinstance(leaf, Enum))
    if has_state or kind.__hash__ in (None, object.__hash__):
        roots.append(leaf)
        return kind
    return kind, leaf


class Jitted(Wrapper):
    """A function that runs as compiled code. `stats` counts its traces, compiles and eager calls."""

    def __init__(self, f: Callable[..., Any]) -> None:
        if not callable(f):
            raise ArgumentTypeError(f"jit takes a function, not a {type(f).__name__}.")
        functools.update_wrapper(self, f, updated=())
        self._function = f
        self.stats = Stats()
        self._variants: dict[Hashable, list[Variant]] = {}
        self._refused: dict[Hashable, str] = {}
        self._warned: set[str] = set()
        self._floats_seen: dict[tuple[trees.Structure, int], set[str]] = {}
        self._changing_floats: dict[trees.Structure, frozenset[int]] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __deepcopy__(self, memo: dict[int, Any]) -> Jitted:
        return Jitted(copy.deepcopy(self._function, memo))

    def __reduce__(self) -> str | tuple[Any, ...]:
        # A decorated function has taken its own function's name, so it goes by that name.
        name = getattr(self, "__qualname__", "")
        is_named = getattr(sys.modules.get(self.__module__), name, None) is self
        return name if is_named else (Jitted, (self._function,))

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, Hashable]:
        leaves, structure = trees.flatten(tree := (args, kwargs))
        roots: list[object] = [self._function]
        key: list[object] = [structure, get_backend()]
        for leaf in leaves:
            if type(leaf) is np.ndarray and (dtype := leaf.dtype).kind in "fiubc":
                key.append((leaf.shape, dtype, leaf.flags.c_contiguous))
            else:
                key.append(_signature(leaf, roots))
        floats: Any = ()
        if self._changing_floats:
            floats = [
                number for number in self._changing_floats.get(structure, ()) if type(leaves[number]) is float
            ]
            for number in floats:
                key[2 + number] = float
        return Call(tree, leaves, structure, roots, floats), tuple(key)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current_frame() is not None:
            return self._function(*args, **kwargs)
        call, key = self._describe(args, kwargs)
        path: list[bytes] = []
        for variant in self._variants.get(key, ()):
            # A trace that set something up may have had guards that a later one lacks.
            if (not path or variant.path[: len(path)] == path[: len(variant.path)]) and (
                inputs := variant.inputs(call)
            ) is not None:
                try:
                    return self._run(variant, inputs, call)
                except GuardFailed as failure:
                    path = failure.path
        if self._note_floats(call):
            return self(*args, **kwargs)
        return self._trace(call, key)

    def _run(self, variant: Variant, inputs: list[Any], call: Call) -> Any:
        for written, _ in variant.effects.written:
            others = (call.leaves[number] for number in variant.positions if number != written)
            if any(may_overlap(call.leaves[written], other) for other in others):
                return self._eagerly(call, "it writes to an argument that shares memory with another")
        return variant.effects.apply(variant.run(inputs), call.tree, call.leaves)

    def _note_floats(self, call: Call) -> bool:
        """Whether some float argument has now changed often enough to become an input."""
        changing = set()
        for number, leaf in enumerate(call.leaves):
            if type(leaf) is float and number not in call.floats:
                seen = self._floats_seen.setdefault((call.structure, number), set())
                seen.add(repr(leaf))
                if len(seen) >= _FLOAT_VALUES:
                    changing.add(number)
        if changing:
            self._changing_floats[call.structure] = (
                self._changing_floats.get(call.structure, frozenset()) | changing
            )
        return bool(changing)

    def _has_room(self) -> bool:
        live = {
            key: [v for v in variants if not v.is_obsolete()]
            for key, variants in list(self._variants.items())
        }
        self._variants = {key: variants for key, variants in live.items() if variants}
        return sum(map(len, live.values())) + len(self._refused) < MOST_VARIANTS

    def _trace(self, call: Call, key: Hashable) -> Any:
        if key in self._refused:
            return self._eagerly(call, self._refused[key])
        if not self._has_room():
            return self._eagerly(
                call,
                f"it already has {MOST_VARIANTS} variants. Each new shape, branch taken, "
                "or value of a Python "
                "argument makes one: pad to a few shapes, use xp.where, or pass changing integers as arrays",
            )
        self.stats.traces += 1
        try:
            variant = Variant(self._function, call)
        except CannotCompile as reason:
            self._refused[key] = str(reason)
        else:
            return self._first_run(variant, call, key)
        return self._eagerly(call, self._refused[key])

    def _first_run(self, variant: Variant, call: Call, key: Hashable) -> Any:
        self.stats.compiles += variant.executable.graph is variant.graph
        self.stats.kernels += variant.executable.kernels
        # The result may hold the only references to new modules, until it has been rebuilt.
        inputs, _keep_alive = variant.take_traced_inputs()
        try:
            result = self._run(variant, inputs, call)
        except GuardFailed:
            return self._eagerly(
                call,
                "it branches on a value so close to the boundary that compiled code rounds to the other side",
            )
        if variant.reusable:
            self._variants[key] = [*self._variants.get(key, ()), variant]
        return result

    def _eagerly(self, call: Call, reason: str) -> Any:
        self.stats.eager_calls += 1
        if reason not in self._warned:
            self._warned.add(reason)
            name = getattr(self, "__name__", type(self._function).__name__)
            caller = user_frame()
            place = (caller.f_code.co_filename, caller.f_lineno) if caller else ("", 0)
            warnings.warn_explicit(
                f"jit({name}) runs eagerly because {reason}.", EagerFallbackWarning, *place
            )
        return self._op_by_op(call)

    def _op_by_op(self, call: Call) -> Any:
        with Frame(backend_among(call.leaves)) as frame:
            arguments, boxes = Arguments(frame, borrow=True), dict[int, Any]()
            for leaf in call.leaves:
                if id(leaf) not in boxes:
                    boxes[id(leaf)] = arguments.box_leaf(leaf)
            effects = Effects(self._function, call.structure, [boxes[id(leaf)] for leaf in call.leaves])
            effects.add_writes(frame.writes)
        return effects.apply(list(map(Results(call.leaves).own, effects.values)), call.tree, call.leaves)


def jit(f: Callable[..., Any]) -> Jitted:
    """`f`, traced once for each kind of call and then run as compiled code.

    It behaves as `f`, writes to arguments and cells included, except that Python side effects run only
    while tracing, and captured plain values are fixed then.
    """
    return Jitted(f)
