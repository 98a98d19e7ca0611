"""Tangents and cotangents that know which of their elements were discarded.

A discarded element is exactly 0 whatever it is later multiplied by, which a computed 0 is not. The
mask travels beside the value and is applied only when two of them are summed or one is handed over.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from xpgrad.backends.base import Backend, DType
from xpgrad.core import primitives as ops
from xpgrad.core.values import BOOL, Shape, Value, dtype_of, placement


class Masked(NamedTuple):
    """`value` where `live`, which broadcasts to it, and 0 elsewhere.

    Unless `clean`, `value` has junk there.
    """

    value: Value
    live: Value
    clean: bool = False


def dense(t: Any) -> Value:
    """The plain value of a tangent that may be masked."""
    if type(t) is not Masked:
        return t
    return t.value if t.clean else ops.where(t.live, t.value, dtype_of(t.value).type(0))


def filled(tangents: Sequence[Any], like: Sequence[Value]) -> list[Value]:
    """Plain values for tangents that may be masked or None."""
    return [ops.zeros_like(x) if t is None else dense(t) for t, x in zip(tangents, like)]


def live_mask(t: Any, like: Value, backend: Backend | None = None) -> Value:
    """The full-size mask of a tangent, which may be None or unmasked, for the value `like`."""
    live = t.live if type(t) is Masked else BOOL.type(t is not None)
    return ops.spread(live, like.shape, backend or placement(like))


def plus(a: Any, b: Any) -> Any:
    if a is None or b is None:
        return b if a is None else a
    if type(a) is not Masked or type(b) is not Masked:
        return ops.add(dense(a), dense(b))
    if a.live is b.live:
        return Masked(ops.add(a.value, b.value), a.live, a.clean and b.clean)
    return Masked(ops.add(dense(a), dense(b)), ops.logical_or(a.live, b.live), True)


def through(partial: Any, t: Masked, kept: Any) -> Masked:
    """An elementwise partial applied to a masked tangent."""
    result = partial(t.value, *kept)
    if type(result) is Masked:
        return Masked(result.value, ops.logical_and(t.live, result.live))
    return t if result is t.value else Masked(result, t.live)


def project(t: Any, dtype: DType) -> Any:
    """`t` as a tangent of `dtype`. A real value's tangent is the real part."""
    if type(t) is Masked:
        return t._replace(value=project(t.value, dtype))
    return ops.convert(t, dtype)


def expand(t: Any, like: Value) -> Any:
    if type(t) is Masked:
        return t._replace(value=expand(t.value, like))
    return t if t.shape == like.shape else ops.spread(t, like.shape, placement(like))


def unbroadcast(t: Any, shape: Shape, *, keep_mask: bool) -> Any:
    """The cotangent of an operand of `shape` that was broadcast."""
    total = ops.sum_to(dense(t), shape)
    if type(t) is Masked and keep_mask:
        return Masked(total, ops.sum_to(live_mask(t, t.value), shape), True)
    return total
