"""The pattern of a function's Jacobian on the path that it takes now, found once for each such path.

Each call records the program again, which costs about one pass. A kept pattern is used only if the program
is the same, and so is every constant that was read to find it. So none can be stale.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpgrad.ad.finite_diff import FiniteDiffEngine
from xpgrad.core.custom_call import Rules
from xpgrad.core.graph import Atom, Graph, Var
from xpgrad.core.values import Value, is_inexact
from xpgrad.errors import ConversionError, UnsupportedError
from xpgrad.jacobians.modes import Modes
from xpgrad.jacobians.sparsity import propagation
from xpgrad.jacobians.sparsity.constants import on_host
from xpgrad.jacobians.sparsity.patterns import pattern_from, united
from xpgrad.jacobians.sparsity.recording import Boxable, Kind, Program, record
from xpgrad.sparse.pattern import Pattern

# The newest pattern is kept whatever its size.
_MOST_PATTERNS, _MOST_ENTRIES = 16, 1 << 24


class Effort(NamedTuple):
    """Under `jit` only indices are read at the price of a guard, or with `guards_all` masks and zeros too.

    Detection gives up with `TooLargeError` when one op has more entries than `most`.
    """

    guards_all: bool = False
    most: float = math.inf


class _Found(NamedTuple):
    signature: Hashable
    reads: dict[tuple[int, bool], Any]
    pattern: Pattern


_kept: list[_Found] = []
_lock = threading.Lock()


def signature_of(graph: Graph) -> Hashable:
    """All that the rules see of a graph. Floats and Python functions are not among it."""
    numbers = {var: number for number, var in enumerate(graph.inputs)}

    def names(atoms: Sequence[Atom]) -> Hashable:
        return tuple(
            (numbers.get(a), a.shape, a.dtype)
            if type(a) is Var
            else None
            if is_inexact(a)
            else (a.item(), a.dtype)
            for a in atoms
        )

    lines = []
    for node in graph.nodes:
        params = [
            (name, signature_of(value) if type(value) is Graph else value)
            for name, value in node.params.items()
            if not (callable(value) or isinstance(value, (float, Rules)))
        ]
        inputs = names(node.inputs)
        numbers.update({var: len(numbers) + k for k, var in enumerate(node.outputs)})
        lines.append((node.primitive.name, inputs, tuple(params), names(node.outputs)))
    return names(graph.inputs), tuple(lines), names(graph.outputs)


def _keep(found: _Found) -> None:
    with _lock:
        _kept[:] = [found, *(other for other in _kept if other is not found)][:_MOST_PATTERNS]
        while len(_kept) > 1 and sum(other.pattern.count for other in _kept) > _MOST_ENTRIES:
            _kept.pop()


def _pattern(program: Program, kind: Kind, effort: Effort) -> Pattern:
    signature = kind, len(program.constants), program.results, signature_of(program.graph)
    reads: dict[tuple[int, bool], Any] = {}

    def constant(number: int, guard: bool) -> Any:
        if (number, guard) not in reads:
            value = program.constants[number]
            reads[number, guard] = on_host(
                value, guard=effort.guards_all or (guard and not is_inexact(value))
            )
        return reads[number, guard]

    def is_as_before(read: tuple[int, bool], before: Any) -> bool:
        now = constant(*read)
        return now is before if now is None or before is None else np.array_equal(now, before)

    for found in list(_kept):
        if found.signature == signature and all(is_as_before(*entry) for entry in found.reads.items()):
            break
    else:
        graph = program.graph
        ends = graph.outputs[: program.results], graph.inputs[len(program.constants) :]
        height, width = (sum(math.prod(x.shape) for x in end) for end in ends)
        rows, cols = propagation.entries(program, constant, effort.most)
        if kind is Kind.PULLBACK:
            found = _Found(signature, reads, pattern_from((width, height), cols, rows))
        else:
            found = _Found(signature, reads, Pattern((height, width), rows, cols, is_sorted=True))
    _keep(found)
    return found.pattern


def _by_rules(boxable: Boxable, primals: Sequence[Value], effort: Effort) -> Pattern:
    try:
        program, kind = record(boxable, primals, Kind.PUSHFORWARD), Kind.PUSHFORWARD
    except UnsupportedError:
        program, kind = record(boxable, primals, Kind.PULLBACK), Kind.PULLBACK
    return _pattern(program, kind, effort)


def detect(boxable: Boxable, primals: Sequence[Value], modes: Modes, effort: Effort) -> Pattern:
    """A row for each element of the results, and a column for each of `primals`."""
    if modes.follow_rules:
        return _by_rules(boxable, primals, effort)
    by_values = _pattern(record(boxable, primals, Kind.VALUES), Kind.VALUES, effort)
    if type(modes.forward) is FiniteDiffEngine:
        return by_values
    # Another's engine may go by custom rules or by values.
    try:
        return united(by_values, _by_rules(boxable, primals, effort))
    except (UnsupportedError, ConversionError):
        return by_values
