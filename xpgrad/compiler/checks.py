"""Assumptions about Python objects, as a table that Python or native code can run, and `explain` can read.

Place 0 is the object that is checked. Each row fills the next place with `getter(found[holder], key)`, or
with what is at `holder` if it has no getter, and then requires `test(found, expected)` if it has a test.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any, Self

from xpgrad.compiler.assumptions import CHANGED, Row, Test, is_referent, is_twin, referent
from xpgrad.compiler.reach import Getter, ancestor, closed_over, global_variable, own_attribute

# The getters that native code follows as several plain steps.
_STEPS: dict[Getter, Callable[[Any], list[tuple[Getter, Any]]]] = {
    closed_over: lambda n: [(getattr, "__closure__"), (operator.getitem, n), (getattr, "cell_contents")],
    global_variable: lambda name: [(getattr, "__globals__"), (operator.getitem, name)],
    own_attribute: lambda name: [(getattr, "__dict__"), (operator.getitem, name)],
    ancestor: lambda n: [(getattr, "__mro__"), (operator.getitem, n)],
}


class Checks:
    """`run(subject)` gives what is at the places `taken`, or None if a check fails.

    `references` are the objects that the checks hold weakly: once one is gone, they cannot pass.
    `names` are what users call some of the places.
    """

    def __init__(self) -> None:
        self.rows: list[Row] = []
        self.taken: list[int] = []
        self.references: list[weakref.ref[Any]] = []
        self.names: dict[int, str] = {}
        self._followed: dict[tuple[int, Getter, type, Any], int] = {}
        self._identified: set[int] = set()

    def follow(self, holder: int, getter: Getter, key: Any) -> int:
        """The place of `getter(found[holder], key)`."""
        if getter in _STEPS:
            for step in _STEPS[getter](key):
                holder = self.follow(holder, *step)
            return holder
        route = holder, getter, type(key), id(key) if getter is referent else key
        if route not in self._followed:
            self.rows.append((holder, getter, key, None, None))
            self._followed[route] = len(self.rows)
        return self._followed[route]

    def require(self, place: int, test: Test, expected: Any) -> None:
        if place and place == len(self.rows) and self.rows[-1][3] is None:
            self.rows[-1] = (*self.rows[-1][:3], test, expected)
        else:
            self.rows.append((place, None, None, test, expected))

    def require_identity(self, place: int, value: object) -> None:
        if place in self._identified:
            return
        self._identified.add(place)
        try:
            self.references.append(reference := weakref.ref(value))
        except TypeError:
            self.require(place, operator.is_, value)
        else:
            self.require(place, is_referent, reference)

    def count_tests(self, first_row: int) -> int:
        return sum(row[3] is not None for row in self.rows[first_row:])

    def drop_from(self, place: int) -> None:
        """Forget every test of `place`, which was the last when it was found, and all since."""
        del self.rows[place:]
        if place:
            self.rows[-1] = (*self.rows[-1][:3], None, None)
        while self._followed and next(reversed(self._followed.values())) > place:
            self._followed.popitem()

    def finished(self) -> Self:
        self._followed.clear()
        self._identified.clear()
        return self

    def make_native(self) -> None:
        from xpgrad.compiler.llvm import machine

        # Under the lock, since a child that is forked during an import could never finish it.
        with machine.lock:
            from xpgrad.compiler.llvm.checker import native_checks

            self.run = native_checks(self.rows, self.taken)  # type: ignore[method-assign, assignment]

    def run(self, subject: object) -> list[Any] | None:
        holds, found = self.walk(subject)
        return [found[place] for place in self.taken] if holds else None

    def walk(self, subject: object) -> tuple[bool, list[Any]]:
        """Whether all hold, and what is at each place, up to the one that fails or cannot be reached."""
        found = [subject]
        try:
            for holder, getter, key, test, expected in self.rows:
                found.append(now := found[holder] if getter is None else getter(found[holder], key))
                if test is not None and not test(now, found[expected] if test is is_twin else expected):
                    return False, found
        except CHANGED:
            return False, found
        return True, found
