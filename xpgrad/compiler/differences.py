"""Saying in users' terms why no variant fits a call."""

from __future__ import annotations

import inspect
import operator
import reprlib
import textwrap
from collections.abc import Sequence
from types import MethodType
from typing import Any

import numpy as np

from xpgrad.compiler import assumptions
from xpgrad.compiler.checks import Checks
from xpgrad.compiler.dependencies import holds_no_state, keeps_switch
from xpgrad.compiler.kinds import Call, Key, Kind, signature
from xpgrad.compiler.reach import class_of
from xpgrad.compiler.sameness import attribute_if_any, has_contents
from xpgrad.compiler.variant import Variant
from xpgrad.core import trees
from xpgrad.core.values import Spec, placement, spec_of

_MOST_LISTED = 4
_PUBLIC_NAMES = {"_training": "training", "_requires_grad": "requires_grad", "_stored": "value"}
_short = reprlib.Repr()
_short.maxstring = _short.maxother = 60


def argument_names(call: Call) -> list[str]:
    """What the function calls each leaf of the call."""
    try:
        parameters = list(inspect.signature(call.roots[0]).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    named = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind is p.VAR_POSITIONAL), "args")
    names = []
    for is_keyword, first, *inner in call.structure.paths():
        if not is_keyword:
            first = named[first] if first < len(named) else f"{rest}[{first - len(named)}]"
        names.append(first + "".join(f"[{_short.repr(key)}]" for key in inner))
    return names


def traits(seen: Any) -> dict[str, str]:
    """A leaf's signature, by topic."""
    if seen is float:
        return {"type": "float", "value": "any, since it keeps changing"}
    if isinstance(seen, str):
        return {"type": "complex" if "j" in seen else "float", "value": seen}
    if isinstance(seen, type):
        return {"type": seen.__name__}
    if isinstance(seen[0], tuple):
        seen = np.ndarray, Spec(*seen[:2]), "numpy", seen[2]
    kind, *parts = seen
    if len(parts) == 1:
        return {"type": kind.__name__, "value": parts[0] if kind is slice else _short.repr(parts[0])}
    if isinstance(parts[0], Spec):
        (shape, dtype), order = parts[0], "contiguous" if parts[2] else "strided"
        known = {"backend": str(parts[1] or "the host"), "layout": order}
    else:
        shape, dtype, known = parts[0], parts[1], {"contents": _short.repr(parts[2])}
    return {"type": kind.__name__, "shape": str(shape), "dtype": str(dtype), **known}


def _leaf_change(name: str, old: Any, new: Any) -> str:
    before, after = traits(old), traits(new)
    topics = [topic for topic in after if topic in before and before[topic] != after[topic]]
    if "type" in topics and "backend" not in topics:
        topics = ["type"]
    changes = [f"{topic} from {before[topic]} to {after[topic]}" for topic in topics]
    return f"argument {name} changed {' and '.join(changes) or 'value'}"


def _key_change(call: Call, old: Key, new: Key) -> str:
    if old[0] != new[0]:
        before, after = (textwrap.shorten(trees.show(key[0]), 200) for key in (old, new))
        return f"the structure of (args, kwargs) changed from {before} to {after}"
    changes = [f"the selected backend changed from {old[1]} to {new[1]}"] if old[1] is not new[1] else []
    changes += [
        _leaf_change(*entry) for entry in zip(argument_names(call), old[2:], new[2:]) if entry[1] != entry[2]
    ]
    unlisted = len(changes) - _MOST_LISTED
    return "; ".join(changes[:_MOST_LISTED]) + (f"; and {unlisted} more" if unlisted > 0 else "")


def _root_names(call: Call) -> list[str]:
    names = [str(getattr(call.roots[0], "__name__", type(call.roots[0]).__name__))]
    for name, leaf in zip(argument_names(call), call.leaves):
        signature(leaf, roots := list[object]())
        names += [f"{name}.__self__", f"{name}.__func__"] if type(leaf) is MethodType else [name] * len(roots)
    return names


def _name(checks: Checks, place: int, roots: Sequence[str]) -> str:
    """An expression for what is at `place`."""
    path = ""
    while place not in checks.names:
        holder, getter, key, *_ = checks.rows[place - 1]
        if holder == 0:
            return roots[key] + path
        is_in_vars = checks.rows[holder - 1][1:3] == (getattr, "__dict__")
        if getter in (getattr, attribute_if_any) or (getter is operator.getitem and is_in_vars):
            path = ("" if key == "__dict__" else f".{_PUBLIC_NAMES.get(key, key)}") + path
        elif getter is operator.getitem:
            path = f"[{_short.repr(key)}]{path}"
        elif getter is class_of:
            path = f".__class__{path}"
        place = holder
    return checks.names[place] + path


def _array(value: Any) -> str:
    return f"{spec_of(value)} on {placement(value) or 'the host'}"


def _change(now: Any, test: Any, expected: Any) -> str:
    if test is assumptions.has_type:
        return f"changed type from {expected.__name__} to {type(now).__name__}"
    if test is assumptions.has_length:
        return f"changed its number of items or attributes from {expected} to {len(now)}"
    if test is assumptions.has_spec:
        return f"changed from {Spec(*expected[:2])} on {expected.backend or 'the host'} to {_array(now)}"
    if test is keeps_switch:
        name, value = expected
        return f"changed {_PUBLIC_NAMES.get(name, name)} from {value!r} to {getattr(now, name)!r}"
    if test in (assumptions.is_same_atom, operator.eq):
        return f"changed from {_short.repr(expected)} to {_short.repr(now)}"
    if test is has_contents:
        return "changed its contents"
    return "now holds a module or a cell" if test is holds_no_state else "is another object"


def _state_change(call: Call, variant: Variant) -> str:
    holds, found = variant.checks.walk(call.roots)
    if holds:
        return "a module or cell that it used no longer exists"
    place, roots = len(found) - 1, _root_names(call)
    test, expected = variant.checks.rows[place - 1][3:]
    try:
        if test is not None and not test(
            found[place], found[expected] if test is assumptions.is_twin else expected
        ):
            return f"{_name(variant.checks, place, roots)} {_change(found[place], test, expected)}"
    except assumptions.CHANGED:
        return f"{_name(variant.checks, place, roots)} is another kind of object"
    return f"{_name(variant.checks, min(place + 1, len(variant.checks.rows)), roots)} no longer exists"


def guard_text(variant: Variant, number: int, value: bytes) -> tuple[str, str]:
    """A description of a guard, and `value` as one of its values."""
    kind, where = variant.guard_origins[number]
    atom = variant.graph.outputs[number - len(variant.path)]
    numbers = np.frombuffer(value, atom.dtype).tolist()
    return f"{kind.__name__}(...) at {where}", _short.repr(numbers[0] if len(numbers) == 1 else numbers)


def _guard_change(variant: Variant, path: list[bytes]) -> str:
    number = len(path) - 1
    guard, before = guard_text(variant, number, variant.path[number])
    return f"the guard {guard} changed from {before} to {guard_text(variant, number, path[number])[1]}"


def _distance(old: Key, new: Key) -> float:
    return sum(map(operator.ne, old[1:], new[1:])) if old[0] == new[0] else float("inf")


def difference(call: Call, key: Key, path: list[bytes], kinds: Sequence[Kind], latest: Kind | None) -> str:
    """What sets a call apart from the nearest one that was traced. `path` is from a guard that failed."""
    kinds = [kind for kind in (latest, *reversed(kinds)) if kind is not None and kind.variants]
    if not kinds:
        return "no earlier trace succeeded"
    nearest = min(kinds, key=lambda kind: _distance(kind.key, key))
    if nearest.key != key:
        return _key_change(call, nearest.key, key)
    for variant in nearest.variants:
        is_on_path = path and len(variant.path) >= len(path) and variant.may_begin(path[:-1])
        if is_on_path and variant.inputs(call) is not None:
            return _guard_change(variant, path)
    return _state_change(call, nearest.variants[0])
