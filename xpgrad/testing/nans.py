"""`detect_nans`: follow each NaN from the op that made it, and raise if it reaches the caller."""

from __future__ import annotations

import linecache
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any, NamedTuple

import numpy as np

from xpgrad.ad.forward import Forward
from xpgrad.ad.tape import Tape
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler.jit import Jitted
from xpgrad.core import primitives as ops
from xpgrad.core.boundary import Results
from xpgrad.core.custom_call import custom_call
from xpgrad.core.frames import current_frame
from xpgrad.core.graph import Node
from xpgrad.core.masks import Masked
from xpgrad.core.primitive import HigherOrder, Primitive
from xpgrad.core.rules import Elementwise, Rearranging
from xpgrad.core.staging import Staging
from xpgrad.core.values import Params, Tracer, Value, placement
from xpgrad.errors import NanError, XpgradError
from xpgrad.testing.checking.transcript import is_float
from xpgrad.testing.checking.vectors import Host, on_host
from xpgrad.testing.interception import Method, Observer, observing, results_of

# NumPy's scalars take no weak references, so this many of the latest are held.
_MOST_HELD = 4096
_BACKWARD, _TANGENT = "the backward pass of", "the forward-mode derivative of"


class _Rule(NamedTuple):
    """The derivative rule that is running, for the op `name` that users wrote at `where`."""

    kind: str
    name: str
    where: str
    outer: _Rule | None


class _RuleLine(str):
    """A graph node's line, with the rule that recorded the node, if one did."""

    rule: _Rule | None


class _Origin(NamedTuple):
    """The op that made a NaN; or, unless `is_made`, the first that was given it."""

    serial: int
    name: str
    where: str
    message: str
    is_made: bool


class _Marks(NamedTuple):
    """Which of a value's elements each origin accounts for, and what first made an infinity in it."""

    nans: dict[_Origin, Host]
    infinity: str


_CLEAN = _Marks({}, "")


def _is_finite(value: Value) -> bool:
    if not is_float(value):
        return True
    xp = (placement(value) or NUMPY).xp
    return bool(xp.all(xp.isfinite(value)))


def _plain(value: Any) -> Value:
    while isinstance(value := value.value if type(value) is Masked else value, Tracer):
        value = getattr(value, "primal", None)
    return value


def _name(primitive: Primitive, params: Params) -> str:
    return str(params["rules"].name) if primitive is custom_call else primitive.name


def _source(where: str) -> str:
    path, _, line = where.rpartition(":")
    text = linecache.getline(path, int(line)).strip() if line.isdigit() else ""
    return f", in `{text}`" if text else ""


class _Detector(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.rule: _Rule | None = None
        # Forward-mode rules that have yet to compute their op's own value, which they do first.
        self.awaiting: list[tuple[Primitive, _Rule]] = []
        self.origins = 0
        # Outside transforms, a call that is made of several ops, and the NaNs in the result of its latest.
        self.unfinished: tuple[FrameType, _Marks] | None = None
        # A scalar changes between NumPy's two forms with no op.
        self._latest_scalar = _CLEAN
        self._marks: dict[int, _Marks] = {}
        self._held: OrderedDict[int, Value] = OrderedDict()

    # What is known of each value

    def _mark(self, value: Value, marks: _Marks) -> None:
        key = id(value)
        if key not in self._marks:
            try:
                weakref.finalize(value, self._marks.pop, key, None).atexit = False
            except TypeError:
                self._held[key] = value
                if len(self._held) > _MOST_HELD:
                    self._marks.pop(self._held.popitem(last=False)[0], None)
        self._marks[key] = marks
        if marks.nans and not value.shape:
            self._latest_scalar = marks

    def _known(self, value: Value, name: str, how: str, *, is_made: bool = False) -> _Marks:
        """Its marks. NaNs that no op accounts for get an origin that says `how` they came."""
        if _is_finite(value):
            return _CLEAN
        nans = np.isnan(on_host(value))
        marks = self._marks.get(id(value), _CLEAN if nans.shape or not nans else self._latest_scalar)
        marks = marks._replace(nans={o: own for o, mask in marks.nans.items() if (own := mask & nans).any()})
        if (new := _unexplained(nans, marks.nans)).any():
            marks.nans[self._origin(name, how, new, is_made=is_made)] = new
            self._mark(value, marks)
        return marks

    def _place(self, name: str, rule: _Rule | None) -> tuple[str, str, str]:
        """The op that users wrote, its line, and a description."""
        own_line = self.where()
        if rule is None:
            return name, own_line, f"{name} at {own_line}"
        described = []
        while rule is not None:
            described.append(f"{rule.kind} {rule.name}")
            written, rule = rule, rule.outer
        return written.name, written.where, f"{', within '.join(described)} at {written.where}"

    def _origin(self, name: str, how: str, nans: Host, *, is_made: bool = True, rule: Any = ...) -> _Origin:
        rule = self.rule if rule is ... else rule
        op, where, described = self._place(name, rule)
        index = [int(n) for n in np.argwhere(nans)[0]]
        count = (
            f" It is element {index}, the first of {int(nans.sum())} among {nans.size}."
            if nans.size > 1
            else ""
        )
        step = "" if self.step is None else f", at step {self.step} of a scan"
        start = "A NaN was made by" if is_made else "No op made the NaN: it was already in an array given to"
        self.origins += 1
        return _Origin(
            self.origins, op, where, f"{start} {described}{_source(where)}{step}.{how}{count}", is_made
        )

    def _raise_for(self, marks: _Marks) -> None:
        if marks.nans:
            first = min(marks.nans, key=lambda origin: (not origin.is_made, origin.serial))
            raise NanError(first.message, first.where, first.name)

    # Ops

    def _rule_for(self, primitive: Primitive) -> _Rule | None:
        """The rule that an op which runs now is part of."""
        rule = self.rule
        for waiting in [entry for entry in self.awaiting if entry[0] is primitive][::-1]:
            if waiting[1] is rule:
                self.awaiting.remove(waiting)
                rule = waiting[1].outer
        return rule

    def numpy_flag(self, earlier: Any, kind: str, flags: int) -> None:
        """NumPy's own operators, on plain arrays, are no ops."""
        if kind != "invalid value":
            earlier(kind, flags)
        elif not self.busy and current_frame() is None:
            where = self.where()
            name = self.called() or "NumPy"
            raise NanError(
                f"A NaN was made by {name} at {where}{_source(where)}, on plain arrays.", where, name
            )

    def finish(self) -> None:
        unfinished, self.unfinished = self.unfinished, None
        if unfinished:
            self._raise_for(unfinished[1])

    def op(self, primitive: Primitive, args: Sequence[Value], params: Params, run: Method) -> Any:
        if self.unfinished and self.unfinished[0] is not self.entry():
            self.finish()
        self.unfinished = None
        rule, name = self._rule_for(primitive), primitive.name
        given = [self._known(arg, name, "") for arg in args]
        is_silenced = np.geterr()["invalid"] == "ignore"
        try:
            out = run(*args)
        except XpgradError as error:
            for origin in {origin for marks in given for origin in marks.nans}:
                error.add_note(origin.message)
            raise
        for value in results_of(primitive, out):
            if _is_finite(value):
                continue
            array = on_host(value)
            nans = _carried(primitive, args, params, given, np.isnan(array))
            infinity = next((marks.infinity for marks in given if marks.infinity), "")
            if not infinity and any(is_float(arg) and np.isinf(on_host(arg)).any() for arg in args):
                infinity = f"an array given to {self._place(name, rule)[2]}"
            if (new := _unexplained(np.isnan(array), nans)).any():
                how = _how(primitive, args, new, rule is not None)
                how += f" The infinity came from {infinity}." if infinity else ""
                nans[self._origin(name, how, new, rule=rule)] = new
            is_infinite = np.isinf(array).any()
            if is_infinite and not infinity:
                infinity = self._place(name, rule)[2]
            self._mark(value, _Marks(nans, infinity if is_infinite else ""))
            if current_frame() is None:
                made = _Marks({origin: mask for origin, mask in nans.items() if origin.is_made}, "")
                # The caller gets it now, unless a function that expects NaNs has more ops to run.
                if not is_silenced or self.called() in ("", name.rpartition(".")[2]):
                    self._raise_for(made)
                self.unfinished = self.entry(), made
        return out

    def _adopt(self, values: Sequence[Any], name: str) -> None:
        """Host code in a custom function or its rule makes NaNs with no op."""
        with self.having(busy=True):
            for value in map(_plain, values):
                self._known(value, name, " It came from code that xpgrad does not run.", is_made=True)

    def custom(self, args: Sequence[Value], params: Params, run: Method) -> list[Value]:
        outputs: list[Value] = run()
        self._adopt_unless_passed_on(args, outputs, _name(custom_call, params))
        return outputs

    def _adopt_unless_passed_on(self, given: Sequence[Any], made: Sequence[Any], name: str) -> None:
        with self.having(busy=True):
            origins = [origin for value in map(_plain, given) for origin in self._known(value, name, "").nans]
            for value in map(_plain, made):
                if origins and not _is_finite(value) and id(value) not in self._marks:
                    self._mark(value, _Marks(dict.fromkeys(origins, np.isnan(on_host(value))), ""))
        self._adopt(made, name)

    # Derivatives

    def _rule(self, kind: str, primitive: Primitive, params: Params) -> _Rule:
        return _Rule(kind, _name(primitive, params), self.where(), self.rule)

    def on_tape_op(
        self, method: Method, tape: Tape, primitive: Primitive, args: Sequence[Value], params: Params
    ) -> Any:
        rule, count = self._rule(_BACKWARD, primitive, params), len(tape.entries)
        out = method(tape, primitive, args, params)
        if primitive is custom_call:
            self._adopt_unless_passed_on(args, out, rule.name)
            slots, parents, pullback, *rest = tape.entries[-1]
            tape.entries[-1] = (slots, parents, partial(self._pull_custom, pullback, rule.name), *rest)
        if len(tape.entries) > count:
            # The tape meets this entry just before the op's own. A loop's ops say where they are themselves.
            is_loop = isinstance(primitive, HigherOrder) and primitive is not custom_call
            tape.entries.append((None, None, rule.outer if is_loop else rule, None, self._enter))
        return out

    def _enter(self, tape: Tape, totals: Any, slot: None, parents: None, rule: _Rule | None) -> None:
        self.rule = rule

    def _pull_custom(self, pullback: Method, name: str, cotangents: Sequence[Any]) -> Any:
        found = pullback(cotangents)
        self._adopt_unless_passed_on(cotangents, found, name)
        return found

    def on_backward(self, method: Method, *args: Any, **options: Any) -> Any:
        with self.having(rule=self.rule):
            return method(*args, **options)

    def on_forward_op(
        self, method: Method, trace: Forward, primitive: Primitive, args: Sequence[Value], params: Params
    ) -> Any:
        is_loop = isinstance(primitive, HigherOrder) and primitive is not custom_call
        if is_loop or isinstance(primitive, Rearranging) or not primitive.differentiable:
            return method(trace, primitive, args, params)
        rule = self._rule(_TANGENT, primitive, params)
        with self.having(rule=rule, awaiting=[*self.awaiting, (primitive, rule)]):
            out = method(trace, primitive, args, params)
            if primitive is custom_call:
                given, made = ([*values, *trace.split(values)[1]] for values in (args, out))
                self._adopt_unless_passed_on(given, made, rule.name)
        return out

    # Graphs

    def on_staged_op(self, method: Method, trace: Staging, primitive: Primitive, *rest: Any) -> Any:
        line = _RuleLine(self.where())
        line.rule = self._rule_for(primitive)
        with self.having(recorded_at=line):
            return method(trace, primitive, *rest)

    def on_node(self, method: Method, node: Node, args: Sequence[Value], *, plain: bool) -> Any:
        with self.having(recorded_at=node.where[:], rule=getattr(node.where, "rule", None)):
            return method(node, args, plain=plain)

    def on_compiled_call(self, method: Method, jitted: Jitted, /, *args: Any, **kwargs: Any) -> Any:
        if current_frame() is not None:
            return method(jitted, *args, **kwargs)
        return jitted._op_by_op(jitted._describe(args, kwargs)[0])

    # The way out

    def on_result(self, method: Method, results: Results, value: Value) -> Value:
        self._check_leaving([value])
        return method(results, value)

    def on_commit(self, method: Method, results: Results, writes: Mapping[Any, Value] | None) -> None:
        self._check_leaving(list((writes or {}).values()))
        method(results, writes)

    def _check_leaving(self, values: Sequence[Value]) -> None:
        if current_frame() is None:
            with self.having(busy=True):
                for value in values:
                    self._raise_for(self._known(_plain(value), "the function", ""))


def _unexplained(nans: Host, masks: Mapping[_Origin, Host]) -> Host:
    for mask in masks.values():
        nans = nans & ~mask
    return np.asarray(nans)


def _carried(
    primitive: Primitive, args: Sequence[Value], params: Params, given: Sequence[_Marks], nans: Host
) -> dict[_Origin, Host]:
    """Which of the result's NaNs come from each origin."""
    carried = {}
    for origin in {origin for marks in given for origin in marks.nans}:
        masks = [
            marks.nans.get(origin, np.zeros(np.shape(on_host(arg)), bool)) for marks, arg in zip(given, args)
        ]
        if primitive is ops.where:
            reached = np.where(on_host(args[0]), masks[1], masks[2])
        elif isinstance(primitive, Elementwise):
            reached = np.any(np.broadcast_arrays(*masks), axis=0)
        elif isinstance(primitive, Rearranging):
            count, moving = len(args[: primitive.arity]), getattr(primitive, "original", primitive)
            reached = moving(*map(np.asarray, masks[:count]), *map(on_host, args[count:]), **params)
        else:
            reached = nans
        if (mask := np.asarray(reached & nans)).any():
            carried[origin] = mask
    return carried


def _how(primitive: Primitive, args: Sequence[Value], nans: Host, in_rule: bool) -> str:
    if not isinstance(primitive, Elementwise):
        return f" The rule's {primitive.name} gave it." if in_rule else ""
    index = tuple(np.argwhere(nans)[0])
    operands = ", ".join(f"{np.broadcast_to(on_host(arg), nans.shape)[index]:.6g}" for arg in args)
    return f" {'The rule' if in_rule else 'It'} computed {primitive.name}({operands})."


@contextmanager
def detect_nans() -> Iterator[None]:
    """A block in which a NaN that reaches the caller raises `FloatingPointError`, naming the op that made it.

    Values, gradients, tangents and cell writes are all watched. Inside a transform, a NaN that is discarded
    on the way, as by `where`, raises nothing. Compiled functions run op by op. It also works as a decorator.
    """
    detector = _Detector()
    # "call" also tells the block from code that has asked to ignore NaNs.
    with observing(detector), np.errstate(invalid="call", call=partial(detector.numpy_flag, np.geterrcall())):
        yield
    detector.finish()
