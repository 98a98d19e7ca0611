"""What a trace assumed about Python objects, in a form that is quick to check before each call.

Every link from the function to a cell or module is recorded, so rebinding any of them is seen; and so
are the attributes of those modules and of object arguments. Modules and cells are held weakly, so a
compiled function keeps no model alive.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from types import MethodType
from typing import Any, NamedTuple

from xpgrad.compiler.reach import Getter, Reach
from xpgrad.compiler.sameness import Sameness, Test
from xpgrad.core.cells import Cell, Stateful


class _Check(NamedTuple):
    """Follow a link from an object found earlier, and test what is there, or that it is the one at `twin`."""

    holder: int
    getter: Getter
    key: Any
    test: Test
    twin: int | None = None


def _holds_no_state(now: Any) -> bool:
    first = (
        next(iter(now.values() if type(now) is dict else now), None)
        if type(now) in (list, dict, tuple)
        else now
    )
    return not isinstance(first, (Stateful, Cell))


def _link_test(node: Any, sameness: Sameness) -> Test:
    """What lies beyond `node` has checks of its own, so a container need only keep its form."""
    kind: Any = type(node)
    if isinstance(node, Stateful):
        return sameness.attributes(node, sameness.identity(node))
    if isinstance(node, (dict, list, tuple)):
        length = len(node)
        return lambda now: type(now) is kind and len(now) == length
    if kind is MethodType or not kind.__weakrefoffset__:
        return lambda now: type(now) is kind
    return sameness.identity(node)


class Dependencies:
    """`roots` are the function, then the arguments that are known by identity.

    `used` is the state it touched.
    """

    def __init__(self, roots: Sequence[object], reach: Reach, used: Collection[object]) -> None:
        of_arguments = Sameness(reach.may_read, contents=True)
        of_state = Sameness(reach.may_read, contents=False)
        # Only the tests are kept. What built them leads back to every object that was reached.
        self._references = of_arguments.references, of_state.references
        self._root_tests = [
            _link_test(root, of_state) if isinstance(root, Stateful) else of_arguments.of(root)
            for root in roots[1:]
        ]
        # Any module may have been used through a method of its own, which leaves no mark.
        holders = [number for number, node in reach.found.items() if isinstance(node, Stateful)]
        relevant = reach.leading_to([*map(id, used), *holders])
        places = {id(root): place for place, root in enumerate(roots)}
        self._checks: list[_Check] = []
        if isinstance(roots[0], Stateful):
            self._checks.append(_Check(0, lambda root, _: root, None, of_state.attributes(roots[0])))
        vacant = [link for link in reach.links if link.is_variable and _is_vacant(link.child)]
        relevant |= reach.leading_to([link.holder for link in vacant])
        for link in reach.links:
            if link.is_variable and _is_vacant(link.child):
                self._checks.append(_Check(places[link.holder], link.getter, link.key, _holds_no_state))
            elif id(link.child) in relevant:
                twin = None if type(link.child) is MethodType else places.get(id(link.child))
                test = _link_test(link.child, of_state) if twin is None else bool
                self._checks.append(_Check(places[link.holder], link.getter, link.key, test, twin))
                places.setdefault(id(link.child), len(roots) + len(self._checks) - 1)

    def is_obsolete(self) -> bool:
        """Whether something that it needs is gone for good."""
        return any(held() is None for group in self._references for held in group)

    def hold(self, roots: list[object]) -> bool:
        if self._root_tests and not all(test(root) for test, root in zip(self._root_tests, roots[1:])):
            return False
        found = roots.copy()
        try:
            for holder, getter, key, test, twin in self._checks:
                found.append(child := getter(found[holder], key))
                if not (test(child) if twin is None else child is found[twin]):
                    return False
        except (AttributeError, LookupError, ValueError, TypeError):
            return False
        return True


def _is_vacant(value: object) -> bool:
    """Whether a variable holds what stands in for a model that has yet to be made."""
    return value is None or (type(value) in (list, dict, tuple) and not value)
