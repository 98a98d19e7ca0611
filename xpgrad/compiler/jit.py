"""`jit`: find the variant that fits a call, trace a new one, or run eagerly and say why."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import operator
import sys
import warnings
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

from xpgrad.backends import transfers
from xpgrad.backends.selection import get_backend
from xpgrad.compiler.admission import MOST_VARIANTS, NEW_SHAPES, SHARED_MEMORY, Admission
from xpgrad.compiler.differences import difference
from xpgrad.compiler.effects import Effects
from xpgrad.compiler.executables import executable_for
from xpgrad.compiler.kinds import MISSED, Call, Key, Kind, Tree, describe
from xpgrad.compiler.variant import CannotCompile, GuardFailed, Variant
from xpgrad.core import trees
from xpgrad.core.boundary import Arguments, Results, backend_among
from xpgrad.core.cells import Wrapper
from xpgrad.core.frames import Frame, current_frame
from xpgrad.errors import ArgumentTypeError, EagerFallbackWarning, user_frame

if TYPE_CHECKING:
    from xpgrad.compiler.profiling import Meter

# A Python float argument becomes an input of the graph once it has had this many values.
_FLOAT_VALUES = 3
_TOO_MANY = "too many variants"
_GONE = operator.attrgetter("gone")
_UNTIMED = contextlib.nullcontext()


@dataclasses.dataclass
class Stats:
    """Counts since the function was made. `kernels` counts the generated kernels of its variants."""

    traces: int = 0
    compiles: int = 0
    eager_calls: int = 0
    kernels: int = 0


def _timing(meter: Meter | None, stage: str) -> contextlib.AbstractContextManager[None]:
    return _UNTIMED if meter is None else meter.timing(stage)


class Jitted(Wrapper):
    """A function that runs as compiled code. `stats` counts its traces, compiles and eager calls."""

    def __init__(self, f: Callable[..., Any]) -> None:
        if not callable(f):
            raise ArgumentTypeError(f"jit takes a function, not a {type(f).__name__}.")
        functools.update_wrapper(self, f, updated=())
        self._function = f
        self.stats = Stats()
        self._kinds: dict[Key, Kind] = {}
        # The kind of the last call, which can tell another such call quickly.
        self._latest: Kind | None = None
        self._shortcut: Callable[[Tree], Any] | None = None
        self._variants: list[Variant] = []
        self._refused: dict[Key, str] = {}
        # The key of the last trace, if its variant could not be kept.
        self._used_once: Key | None = None
        self._admission = Admission()
        self._why_traced = self._why_eager = ""
        # What `explain` compiled. It counts when a call first uses it.
        self._compiled_ahead: object = None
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

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if current_frame() is not None:
            return self._function(*args, **kwargs)
        if (shortcut := self._shortcut) is not None and (result := shortcut((args, kwargs))) is not MISSED:
            return result
        return self._dispatch((args, kwargs), None)

    def explain(self, /, *args: Any, **kwargs: Any) -> str:
        """What a call with these arguments would run, and why the function last traced or ran eagerly.

        It makes no such call: arguments, cells, random numbers and `stats` stay as they are.
        """
        from xpgrad.compiler.explaining import explain

        return explain(self, (args, kwargs))

    @property
    def _name(self) -> str:
        return str(getattr(self, "__name__", type(self._function).__name__))

    def _describe(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Call, Key]:
        return describe(self._function, (args, kwargs), self._changing_floats)

    def _dispatch(self, tree: Tree, meter: Meter | None) -> Any:
        kind = self._latest
        if kind is None or kind.backend is not get_backend() or (call := kind.recognise(tree)) is None:
            call, key = self._describe(*tree)
            if (kind := self._kinds.get(key)) is None:
                return self._miss(call, key, [], meter)
            if kind.prepare(call):
                self._latest = kind
        path: list[bytes] = []
        for variant in (variants := kind.variants):
            if (not path or variant.may_begin(path)) and (inputs := variant.inputs(call)) is not None:
                try:
                    result = self._run(variant, inputs, call, meter)
                except GuardFailed as failure:
                    path = failure.path
                    continue
                if variant is not variants[0]:
                    kind.put_first(variant)
                self._shortcut = kind.shortcut_to(variant) if kind is self._latest else None
                return result
        return self._miss(call, kind.key, path, meter)

    def _run(self, variant: Variant, inputs: list[Any], call: Call, meter: Meter | None) -> Any:
        if variant.effects.written and variant.writes_to_shared_memory(call):
            return self._eagerly(call, meter, SHARED_MEMORY)
        return variant.run(inputs, call, variant.executable if meter is None else meter.timed(variant))

    def _miss(self, call: Call, key: Key, path: list[bytes], meter: Meter | None) -> Any:
        """A call that no variant fits. `path` has the values of the guards that are known."""
        if reason := self._obstacle(key):
            return self._eagerly(call, meter, reason, topic="" if key in self._refused else _TOO_MANY)
        if not self._admission.admits(call):
            return self._eagerly(call, meter, NEW_SHAPES, topic=_TOO_MANY)
        if self._note_floats(call):
            return self._dispatch(call.tree, meter)
        self._why_traced = self._difference(call, key, path)
        self._drop_obsolete()
        self.stats.traces += 1
        try:
            with _timing(meter, "tracing"), transfers.explicit():
                variant = Variant(self._function, call)
        except CannotCompile as reason:
            self._refused[key] = str(reason)
        else:
            return self._first_run(variant, call, key, meter)
        return self._eagerly(call, meter, self._refused[key])

    def _difference(self, call: Call, key: Key, path: list[bytes]) -> str:
        """How a call differs from those that have been traced."""
        if not self.stats.traces:
            return "it had not been called before"
        if self._used_once is not None and hash(key) == hash(self._used_once):
            return (
                "the trace before made new cells, or changed a plain array that an argument or a module holds"
            )
        try:
            return difference(call, key, path, [*self._kinds.values()], self._latest)
        except Exception:  # Users' objects may refuse to be compared or shown, and the call must go on.
            return "an argument or some state changed, in a way that cannot be shown"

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
            self._latest = self._shortcut = None
        return bool(changing)

    def _obstacle(self, key: Key) -> str:
        """Why no variant can be made for this key, if none can."""
        if self._refused and key in self._refused:
            return self._refused[key]
        if len(self._variants) + len(self._refused) < MOST_VARIANTS or any(map(_GONE, self._variants)):
            return ""
        return (
            f"it already has {MOST_VARIANTS} variants. Each new shape, branch taken, or value of a Python "
            "argument makes one: pad to a few shapes, use xp.where, or pass changing integers as arrays"
        )

    def _drop_obsolete(self) -> None:
        for kind in (kinds := list(self._kinds.values())):
            kind.variants = [variant for variant in kind.variants if not variant.gone]
        self._kinds = {kind.key: kind for kind in kinds if kind.variants}
        self._variants = [variant for kind in kinds for variant in kind.variants]
        self._latest = self._shortcut = None

    def _first_run(self, variant: Variant, call: Call, key: Key, meter: Meter | None) -> Any:
        with _timing(meter, "compiling"):
            is_new = variant.compile() or executable_for(variant.graph) is self._compiled_ahead
        self._compiled_ahead = None
        self.stats.compiles += is_new
        self.stats.kernels += variant.executable.kernels
        # The result may hold the only references to new modules, until it has been rebuilt.
        inputs, _keep_alive = variant.take_traced_inputs()
        try:
            result = self._run(variant, inputs, call, meter)
        except GuardFailed:
            return self._eagerly(
                call,
                meter,
                "it branches on a value so close to the boundary that compiled code rounds to the other side",
            )
        self._used_once = None if variant.reusable else key
        if variant.reusable:
            self._kinds.setdefault(key, Kind(key, call)).put_first(variant)
            self._variants.append(variant)
        return result

    def _eagerly(self, call: Call, meter: Meter | None, reason: str, *, topic: str = "") -> Any:
        """There is one warning for each topic, which is by default the reason."""
        self.stats.eager_calls += 1
        self._why_eager = reason
        if (topic := topic or reason) not in self._warned:
            self._warned.add(topic)
            caller = user_frame()
            place = (caller.f_code.co_filename, caller.f_lineno) if caller else ("", 0)
            warnings.warn_explicit(
                f"jit({self._name}) runs eagerly because {reason}.", EagerFallbackWarning, *place
            )
        with _timing(meter, "eager"):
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
