"""The getters and tests that a table of `checks` is made of."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.compiler.reach import Getter
from xpgrad.core.values import Shape, placement

Test = Callable[[Any, Any], Any]
# (holder, getter, key, test, expected)
Row = tuple[int, Getter | None, Any, Test | None, Any]

# A getter or a test that raises one of these has found that something has changed.
CHANGED = (AttributeError, LookupError, ValueError, TypeError)


class ArraySpec(NamedTuple):
    shape: Shape
    dtype: DType
    backend: Backend | None
    in_c_order: bool = False


def apply(holder: object, function: Callable[[Any], Any]) -> Any:
    return function(holder)


def referent(_: object, reference: weakref.ref[Any]) -> Any:
    return reference()


def has_type(now: object, kind: type) -> bool:
    return type(now) is kind


def has_length(now: Any, length: int) -> bool:
    return len(now) == length


def is_referent(now: object, reference: weakref.ref[Any]) -> bool:
    return now is reference() and now is not None


def is_same_atom(now: object, atom: object) -> bool:
    """The text tells -0.0 from 0.0, and finds NaN equal to itself."""
    if now is atom or type(now) is not type(atom):
        return now is atom
    return now == atom if type(atom) in (int, str, bytes) else repr(now) == repr(atom)


def has_spec(now: Any, spec: ArraySpec) -> bool:
    if spec.in_c_order and not (type(now) is np.ndarray and now.flags.c_contiguous):
        return False
    return placement(now) is spec.backend and now.shape == spec.shape and bool(now.dtype == spec.dtype)


def is_twin(now: object, twin: object) -> bool:
    """A row with this test expects a place, and is tested against what is there."""
    return now is twin
