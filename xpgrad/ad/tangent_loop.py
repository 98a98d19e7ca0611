"""A scan over tangents, each of which may be None, a plain value or a `Masked` one.

The scan primitive takes only arrays, so a tangent crosses the edge of the body as none, one or two.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from typing import Any

from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Var
from xpgrad.core.loop import is_decided, stage_loop
from xpgrad.core.masks import Masked
from xpgrad.core.staging import var_like
from xpgrad.core.values import BOOL, Value


class _Form(Enum):
    ZERO = "no array"
    DENSE = "the value"
    MASKED = "the value and its mask"


def _forms(tangents: Sequence[Any]) -> list[_Form]:
    return [_Form.ZERO if t is None else _Form.MASKED if type(t) is Masked else _Form.DENSE for t in tangents]


def _variables(forms: Sequence[_Form], like: Sequence[Var]) -> list[Var]:
    variables = []
    for form, var in zip(forms, like, strict=True):
        if form is not _Form.ZERO:
            variables.append(var)
        if form is _Form.MASKED:
            variables.append(Var(var.shape, BOOL, var.backend))
    return variables


def _widened(tangents: Sequence[Any], forms: Sequence[_Form], like: Sequence[Var]) -> list[Any]:
    """The tangents, with a mask given to those that need one to have their form."""
    widened = []
    for t, form, var in zip(tangents, forms, like, strict=True):
        if form is _Form.MASKED and type(t) is not Masked:
            value = ops.zeros(var.shape, var.dtype, var.backend) if t is None else t
            t = Masked(value, BOOL.type(t is not None), True)
        widened.append(t)
    return widened


def _pack(tangents: Sequence[Any]) -> list[Value]:
    arrays = []
    for t in tangents:
        if t is not None:
            arrays.append(masks.dense(t))
        if type(t) is Masked:
            arrays.append(masks.live_mask(t, arrays[-1]))
    return arrays


def _unpack(arrays: Iterator[Value], forms: Sequence[_Form]) -> list[Any]:
    tangents = []
    for form in forms:
        t = None if form is _Form.ZERO else next(arrays)
        tangents.append(Masked(t, next(arrays), True) if form is _Form.MASKED else t)
    return tangents


def scan_tangents(
    step: Callable[[list[Any], list[Any]], tuple[list[Any], list[Any]]],
    init: Sequence[Any],
    carry_vars: Sequence[Var],
    xs: Sequence[Any],
    slice_vars: Sequence[Var],
    *,
    length: int | None,
    reverse: bool = False,
    stops: bool = False,
) -> tuple[list[Any], list[Any]]:
    """The last carry and the stacked outputs of `step(carry, slices) -> (carry, outputs)`.

    A part of the carry that enters in one form and leaves in another becomes masked, and `step` is
    traced again.
    """
    forms, xs_forms = _forms(init), _forms(xs)
    needed: list[_Form] = []
    output_forms: list[_Form] = []

    def packed_step(carry: list[Value], slices: list[Value]) -> tuple[list[Value], list[Value]]:
        new, outputs = step(_unpack(iter(carry), forms), _unpack(iter(slices), xs_forms))
        needed[:] = [old if old is now else _Form.MASKED for old, now in zip(forms, _forms(new))]
        if needed != forms:
            return carry, []
        output_forms[:] = _forms(outputs)
        return _pack(_widened(new, forms, carry_vars)), _pack(outputs)

    while True:
        variables = _variables(forms, carry_vars), _variables(xs_forms, slice_vars)
        loop, captured = stage_loop(packed_step, *variables, length=length, reverse=reverse, stops=stops)
        if needed == forms:
            break
        forms = list(needed)
    results = iter(loop.run([*captured, *_pack(_widened(init, forms, carry_vars)), *_pack(xs)]))
    return _unpack(results, forms), _unpack(results, output_forms)


def tangents_if(
    flag: Value, step: Callable[[list[Any]], list[Any]], tangents: Sequence[Any], like: Sequence[Var]
) -> list[Any]:
    """`step(tangents) if flag else tangents`."""
    if is_decided(flag):
        return step(list(tangents)) if flag else list(tangents)

    def flagged(carry: list[Any], _: list[Any]) -> tuple[list[Any], list[Any]]:
        return [carry[0], *step(carry[1:])], []

    return scan_tangents(flagged, [flag, *tangents], [var_like(flag), *like], [], [], length=1, stops=True)[
        0
    ][1:]
