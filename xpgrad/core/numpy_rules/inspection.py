"""Questions about shapes, dtypes and memory, and text. None of them reads a traced value."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import aliasing
from xpgrad.core.handle import ArrayLike, Handle, is_weak
from xpgrad.core.numpy_rules.arguments import array
from xpgrad.core.numpy_rules.creation import known_layout
from xpgrad.core.numpy_rules.table import Rule, register, rule
from xpgrad.core.operands import as_axes
from xpgrad.errors import UnsupportedError


def stand_in(x: Any) -> Any:
    """Each handle in `x` as an array with its shape and dtype, and no memory of its own."""
    if isinstance(x, (list, tuple)):
        return type(x)(map(stand_in, x))
    if is_weak(x):
        return x.dtype.type(0).item()
    return np.broadcast_to(np.zeros((), x.dtype), x.shape) if isinstance(x, ArrayLike) else x


def _by_description(function: Rule) -> Rule:
    return lambda *args, **options: function(
        *stand_in(args), **{name: stand_in(x) for name, x in options.items()}
    )


for _name in ("result_type", "can_cast", "common_type", "iscomplexobj", "isrealobj", "einsum_path"):
    register(_name, _by_description(getattr(np, _name)))

register("shape", lambda a: a.shape if isinstance(a, ArrayLike) else np.shape(stand_in(a)))
register("ndim", lambda a: a.ndim if isinstance(a, ArrayLike) else np.ndim(stand_in(a)))
register("iterable", lambda y: not isinstance(y, ArrayLike) or y.ndim > 0)
register("isfortran", lambda a: bool(known_layout(array(a), "isfortran").flags.fnc))


@rule("size")
def size(a: Any, axis: Any = None) -> int:
    shape = np.shape(stand_in(a))
    return math.prod(shape[n] for n in as_axes(axis, len(shape)))


@rule("isscalar")
def isscalar(element: Any) -> bool:
    return type(element) is Handle and aliasing.is_scalar(element)


@rule("may_share_memory")
def may_share_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    if type(a) is type(b) is Handle:
        return aliasing.root_of(a) is aliasing.root_of(b)
    # `np.asarray` of a handle is a view of its value.
    values = [x._described() if isinstance(x, ArrayLike) else x for x in (a, b)]
    return all(isinstance(x, np.ndarray) for x in values) and np.shares_memory(*values)


def _places(x: Any) -> Any:
    """Where each element of a view lies in the array that owns it."""
    if type(link := x._link) is not aliasing.View:
        return np.arange(x.size).reshape(x.shape)
    if isinstance(link.step, aliasing.ReadOnly):
        raise UnsupportedError("shares_memory cannot follow a read-only view. Use np.may_share_memory.")
    return link.step.read(_places(link.parent))


@rule("shares_memory")
def shares_memory(a: Any, b: Any, /, max_work: Any = None) -> bool:
    if type(a) is not type(b) or not may_share_memory(a, b):
        return may_share_memory(a, b)
    return bool(np.isin(_places(a), _places(b)).any())


def _as_text(function: Rule) -> Rule:
    def text(a: Any, *args: Any, **options: Any) -> Any:
        shown = array(a)._shown()
        return shown if isinstance(shown, str) else function(shown, *args, **options)

    return text


for _name in ("array2string", "array_str", "array_repr"):
    register(_name, _as_text(getattr(np, _name)))
