"""What a trace assumed about Python objects, in a form that is quick to check before each call.

Every link from the function to a cell or module is recorded, so rebinding any of them is seen; and so
are the attributes of those modules and of object arguments. Modules and cells are held weakly, so a
compiled function keeps no model alive.
"""

from __future__ import annotations

import operator
import weakref
from collections.abc import Collection, Sequence
from types import MethodType
from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.compiler.assumptions import ArraySpec, has_length, has_spec, has_type, is_twin, referent
from xpgrad.compiler.checks import Checks
from xpgrad.compiler.reach import Reach, closed_over
from xpgrad.compiler.sameness import Sameness
from xpgrad.core.cells import Cell, Stateful
from xpgrad.core.values import HOST_SCALARS


def holds_no_state(now: Any, _: None) -> bool:
    first = (
        next(iter(now.values() if type(now) is dict else now), None)
        if type(now) in (list, dict, tuple)
        else now
    )
    return not isinstance(first, (Stateful, Cell))


def keeps_switch(holder: object, seen: tuple[str, object]) -> bool:
    """One that has gone was made during the trace, or is caught by the other checks."""
    return bool(getattr(holder, seen[0], seen[1]) == seen[1])


class Dependencies:
    """Builds `checks` of the list `roots`: the function, then the arguments that are known by identity.

    `used` is the state that it touched.
    """

    def __init__(self, roots: Sequence[object], reach: Reach, used: Collection[object]) -> None:
        self.checks = checks = Checks()
        self._of_state = Sameness(checks, reach.may_read, contents=False)
        of_arguments = Sameness(checks, reach.may_read, contents=True)
        # By id, where the checks first find each object.
        self._places: dict[int, int] = {}
        for number, root in enumerate(roots):
            place = checks.follow(0, operator.getitem, number)
            if self._places.setdefault(id(root), place) != place:
                checks.require(place, is_twin, self._places[id(root)])
            elif isinstance(root, Stateful):
                self._require_form(root, place)
            elif number:
                of_arguments.of(root, place)
        # Any module may have been used through a method of its own, which leaves no mark.
        holders = [number for number, node in reach.found.items() if isinstance(node, Stateful)]
        vacant = [link.holder for link in reach.links if link.is_variable and _is_vacant(link.child)]
        relevant = reach.leading_to([*map(id, used), *holders, *vacant])
        for link in reach.links:
            is_vacant = link.is_variable and _is_vacant(link.child)
            if not is_vacant and id(link.child) not in relevant:
                continue
            place = checks.follow(self._places[link.holder], link.getter, link.key)
            if link.is_variable:
                names = reach.found[link.holder].__code__.co_freevars  # type: ignore[attr-defined]
                checks.names[place] = names[link.key] if link.getter is closed_over else link.key
            if is_vacant:
                checks.require(place, holds_no_state, None)
            elif (first := self._places.setdefault(id(link.child), place)) == place or (
                type(link.child) is MethodType
            ):
                self._require_form(link.child, place)
            else:
                checks.require(place, is_twin, first)

    def _require_form(self, node: Any, place: int) -> None:
        """What lies beyond `node` has checks of its own, so a container need only keep its form."""
        kind: Any = type(node)
        if isinstance(node, Stateful):
            self.checks.require_identity(place, node)
            self._of_state.attributes(node, place)
        elif isinstance(node, (dict, list, tuple)):
            self.checks.require(place, has_type, kind)
            self.checks.require(place, has_length, len(node))
        elif kind is MethodType or not kind.__weakrefoffset__:
            self.checks.require(place, has_type, kind)
        else:
            self.checks.require_identity(place, node)

    def _place_of(self, holder: object) -> int:
        if id(holder) in self._places:
            return self._places[id(holder)]
        place = self.checks.follow(0, referent, weakref.ref(holder))
        self.checks.names[place] = f"<{type(holder).__name__}>"
        return place

    def add_switch(self, holder: object, name: str, value: object) -> None:
        if id(holder) in self._places:
            self.checks.require(self.checks.follow(self._place_of(holder), getattr, name), operator.eq, value)
        else:
            self.checks.require(self._place_of(holder), keeps_switch, (name, value))

    def add_input(self, cell: Cell, shape: tuple[int, ...], backend: Backend | None) -> None:
        """The checks give the cell's array, which must be of the same kind."""
        place, stored = self.checks.follow(self._place_of(cell), getattr, "_stored"), cell._stored
        if type(stored) in HOST_SCALARS:
            self.checks.require(place, has_type, type(stored))
        else:
            self.checks.require(place, has_spec, ArraySpec(shape, stored.dtype, backend))
        self.checks.taken.append(place)


def _is_vacant(value: object) -> bool:
    """Whether a variable holds what stands in for a model that has yet to be made."""
    return value is None or (type(value) in (list, dict, tuple) and not value)
