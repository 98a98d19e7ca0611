"""Telling calls apart by their arguments."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping
from enum import Enum
from types import MethodType
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import get_backend
from xpgrad.compiler.assumptions import ArraySpec, apply, has_length, has_spec, has_type, is_same_atom
from xpgrad.compiler.checks import Checks
from xpgrad.core import trees
from xpgrad.core.cells import Cell
from xpgrad.core.operands import is_array, refuse_foreign_array, unbox
from xpgrad.core.values import HOST_SCALARS, PYTHON_SCALARS, placement, spec_of

if TYPE_CHECKING:
    from xpgrad.compiler.variant import Variant

# A call's positional and keyword arguments.
Tree: TypeAlias = tuple[tuple[Any, ...], dict[str, Any]]
# The structure of a call's tree, the selected backend, and then the signature of each leaf.
Key: TypeAlias = tuple[Any, ...]
MISSED = object()


class Call:
    """`roots` are the function and the arguments known by identity; `floats` place changing floats."""

    __slots__ = ("floats", "leaves", "roots", "structure", "tree")

    def __init__(
        self,
        tree: Tree,
        leaves: list[Any],
        structure: trees.Structure,
        roots: list[Any],
        floats: Collection[int],
    ) -> None:
        self.tree = tree
        self.leaves = leaves
        self.structure = structure
        self.roots = roots
        self.floats = floats


def is_input(leaf: Any) -> bool:
    return is_array(leaf) and (not isinstance(leaf, np.ndarray) or leaf.dtype.kind in "biufc")


def signature(leaf: Any, roots: list[object]) -> object:
    """What a trace may assume about an argument. One that is known only by identity joins `roots`."""
    kind: Any = type(leaf)
    if kind is np.ndarray and leaf.dtype.kind in "fiubc":
        return leaf.shape, leaf.dtype, leaf.flags.c_contiguous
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


def describe(
    f: Callable[..., Any], tree: Tree, changing_floats: Mapping[trees.Structure, Collection[int]]
) -> tuple[Call, Key]:
    leaves, structure = trees.flatten(tree)
    roots: list[object] = [f]
    signatures = [signature(leaf, roots) for leaf in leaves]
    floats: Any = ()
    if changing_floats:
        floats = [number for number in changing_floats.get(structure, ()) if type(leaves[number]) is float]
        for number in floats:
            signatures[number] = float
    return Call(tree, leaves, structure, roots, floats), (structure, get_backend(), *signatures)


def _has_signature(leaf: Any, seen: object) -> bool:
    return bool(signature(leaf, []) == seen)


class Kind:
    """The calls that have one key, and the variants traced for them, the last used first."""

    def __init__(self, key: Key, call: Call) -> None:
        self.key = key
        self.structure, self.backend = key[:2]
        self.variants: list[Variant] = []
        self._function, self._floats = call.roots[0], call.floats
        self._checks = Checks()
        self._root_leaves: list[int] = []
        self._can_recognise: bool | None = None

    def put_first(self, variant: Variant) -> None:
        self.variants = [variant, *(other for other in self.variants if other is not variant)]

    def prepare(self, call: Call) -> bool:
        """Make further calls quicker, now that a second has come. Returns whether `recognise` works."""
        if self._can_recognise is None:
            is_native = any(variant.is_native for variant in self.variants)
            can_recognise = is_native and MethodType not in map(type, call.leaves)
            if can_recognise:
                checks, places = Checks(), list[int]()
                for number, part in enumerate(call.tree):
                    _require_structure(checks, part, checks.follow(0, operator.getitem, number), places)
                roots = [n for n, place in enumerate(places) if self._require_leaf(checks, call, n, place)]
                checks.taken += places
                self._checks, self._root_leaves = checks.finished(), roots
                checks.make_native()
            self._can_recognise = can_recognise
        return self._can_recognise

    def _require_leaf(self, checks: Checks, call: Call, number: int, place: int) -> bool:
        """Returns whether the leaf is a root."""
        leaf, seen = call.leaves[number], self.key[2 + number]
        if type(leaf) is np.ndarray and is_input(leaf) and leaf.flags.c_contiguous:
            checks.require(place, has_spec, ArraySpec(leaf.shape, leaf.dtype, NUMPY, in_c_order=True))
        elif number in call.floats or type(leaf) in HOST_SCALARS:
            checks.require(place, has_type, type(leaf))
        elif type(leaf) in PYTHON_SCALARS or type(leaf) is str:
            checks.require(place, is_same_atom, leaf)
        else:
            checks.require(place, has_type, type(leaf))
            # An object that is known by identity has its type for a signature, but so may a slice.
            if seen is not type(leaf) or type(leaf) is slice:
                checks.require(place, _has_signature, seen)
            return seen is type(leaf)
        return False

    def recognise(self, tree: Tree) -> Call | None:
        """The call, if it is of this kind. That is quicker than working out its key."""
        if (leaves := self._checks.run(tree)) is None:
            return None
        roots = [self._function]
        for number in self._root_leaves:
            roots.append(leaves[number])
        return Call(tree, leaves, self.structure, roots, self._floats)

    def shortcut_to(self, variant: Variant) -> Callable[[Tree], Any] | None:
        """A whole call in one Python frame, if it only returns arrays. It gives `MISSED` for any other."""
        if self._root_leaves or not variant.only_returns_arrays:
            return None
        backend, roots, constants = self.backend, [self._function], variant.constants
        leaves_of, stored_in = self._checks.run, variant.checks.run
        run, rebuild = variant.executable.__call__, variant.effects.result.structure.unflatten

        def call(tree: Tree) -> Any:
            if (leaves := leaves_of(tree)) is None or (stored := stored_in(roots)) is None:
                return MISSED
            if get_backend() is not backend:
                return MISSED
            inputs = constants + leaves + stored if constants or stored else leaves
            try:
                outputs = run(inputs)
            except Exception as error:
                variant.find_cause(error, inputs)
                raise
            return rebuild(outputs)

        return call


def _require_structure(checks: Checks, node: Any, place: int, leaves: list[int]) -> None:
    """Adds the place of each leaf of `node` to `leaves`."""
    keys: Collection[Any]
    if node is None:
        checks.require(place, is_same_atom, None)
        return
    if type(node) in (list, tuple) or (type(node) is dict and all(type(key) is str for key in node)):
        checks.require(place, has_type, type(node))
        checks.require(place, has_length, len(node))
        keys = node if type(node) is dict else range(len(node))
        if type(node) is dict and len(node) > 1:
            checks.require(checks.follow(place, apply, tuple), operator.eq, tuple(node))
        for key in keys:
            _require_structure(checks, node[key], checks.follow(place, operator.getitem, key), leaves)
        return
    found, structure = trees.flatten(node)
    if structure.is_leaf():
        leaves.append(place)
        return
    flattened = checks.follow(place, apply, trees.flatten)
    checks.require(checks.follow(flattened, operator.getitem, 1), operator.eq, structure)
    inner = checks.follow(flattened, operator.getitem, 0)
    leaves += [checks.follow(inner, operator.getitem, number) for number in range(len(found))]
