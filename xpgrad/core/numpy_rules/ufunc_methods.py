"""A ufunc's options and methods. Each takes the ufunc, its rule, and then NumPy's own arguments."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.handle import ArrayLike, Handle, is_weak
from xpgrad.core.numpy_rules import reductions
from xpgrad.core.numpy_rules.arguments import (
    along,
    array,
    backend_of,
    boolean,
    converted,
    counting,
    deliver,
    filled,
    flat,
    fresh,
    moved,
    operand,
    overwrite,
    shaped,
    spread,
    static,
)
from xpgrad.core.numpy_rules.creation import laid_out
from xpgrad.core.numpy_rules.table import UFUNCS, NoRule, Rule
from xpgrad.core.operands import as_axis, as_dtype, cast, unbox
from xpgrad.core.values import PYTHON_SCALARS
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, AxisError, IndexingError, ShapeError

_REDUCTIONS: dict[Any, Rule] = {
    np.add: reductions.sum,
    np.multiply: reductions.prod,
}
_EXTREMES: dict[Any, Rule] = {np.maximum: reductions.max, np.minimum: reductions.min}
_ASSOCIATIVE = {
    getattr(np, name)
    for name in """add multiply maximum minimum fmax fmin logaddexp logaddexp2 hypot gcd logical_and
    logical_or logical_xor bitwise_and bitwise_or bitwise_xor""".split()  # noqa: SIM905
}
# What to do to the operands first, where a run of them can be applied at once.
_GATHERED_BY = {np.subtract: np.add, np.divide: np.multiply}


def _number_type(x: Any) -> Any:
    """The Python type of a number that has no dtype of its own."""
    return x.__class__ if type(x) in PYTHON_SCALARS or is_weak(x) else None


def _loop(ufunc: Any, inputs: list[Any], dtype: Any, signature: Any, casting: Any) -> tuple[Any, ...]:
    """The dtypes, of inputs and then results, in which NumPy would compute."""
    kinds = [np.dtype(bool) if _number_type(x) is bool else _number_type(x) or x.dtype for x in inputs]
    if dtype is not None:
        signature = (None,) * ufunc.nin + (as_dtype(dtype),) * ufunc.nout
    options = {} if signature is None else {"signature": signature}
    try:
        return tuple(ufunc.resolve_dtypes((*kinds, *[None] * ufunc.nout), casting=casting, **options))
    except TypeError as error:
        raise ArgumentTypeError(f"{ufunc.__name__} cannot take these dtypes: {error}") from None


def _computed(ufunc: Any, rule: Rule, inputs: list[Any], loop: tuple[Any, ...], *, exact: bool) -> list[Any]:
    """The results, in the loop's dtypes. Unless `exact`, one that the device lacks is left to `xp`."""
    arrays = [x for x in inputs if not _number_type(x)]
    known = backend_of(arrays[0]).dtypes if arrays else loop

    def fitted(x: Any, dtype: Any) -> Any:
        if not (exact or dtype in known):
            return x
        if not _number_type(x):
            return converted(x, dtype)
        # An integer stays weak, so that comparing with one beyond the dtype's range is exact.
        return x if arrays and dtype.kind in "iu" and not exact else Handle(cast(x, dtype))

    results = rule(*map(fitted, inputs, loop))
    return list(map(fitted, results if ufunc.nout > 1 else [results], loop[ufunc.nin :]))


def call(
    ufunc: Any,
    rule: Rule,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    signature: Any = None,
    order: Any = "K",
    subok: bool = True,
    **core: Any,
) -> Any:
    operands = list(map(operand, inputs))
    if ufunc is np.vecdot and core.keys() <= {"axis", "keepdims"}:
        rule = _vecdot_along(**core)
    elif core:
        raise NoRule(f"{next(iter(core))}=")
    loop = _loop(ufunc, operands, dtype, signature, casting)
    exact = dtype is not None or signature is not None
    if where is True:
        results = _computed(ufunc, rule, operands, loop, exact=exact)
    else:
        # Every element is computed, and those that `where` leaves out must not warn.
        with np.errstate(all="ignore"):
            results = _computed(ufunc, rule, operands, loop, exact=exact)
    targets = out if isinstance(out, tuple) else (out,) * ufunc.nout
    for number, (result, target) in enumerate(zip(results, targets)):
        if target is ...:
            results[number] = laid_out(result, order)
            continue
        if target is not None and ufunc.signature is None:
            result = spread(converted(result, target.dtype, casting), tuple(target.shape))
        if where is not True:
            # With no `out`, NumPy leaves the other elements unset.
            rest = filled((), 0, result) if target is None else array(target)
            result = fresh(xp.where(boolean(where), result, rest))
        if order not in ("K", None) and result.ndim > 1:
            result = laid_out(result, order)
        results[number] = deliver(result, target, casting)
    return tuple(results) if ufunc.nout > 1 else results[0]


def _vecdot_along(axis: int = -1, keepdims: bool = False) -> Rule:
    def rule(x: Any, y: Any) -> Any:
        result = xp.vecdot(x, y, axis=axis)
        return fresh(xp.expand_dims(result, axis=axis)) if keepdims else result

    return rule


def outer(ufunc: Any, rule: Rule, a: Any, b: Any, **options: Any) -> Any:
    a, b = array(a), array(b)
    return call(ufunc, rule, shaped(a, (*a.shape, *(1,) * b.ndim)), b, **options)


def _reducible(ufunc: Any, a: Any, dtype: Any, out: Any) -> Any:
    """`a` in the dtype in which NumPy reduces it."""
    a = array(a)
    if dtype is None and out is not None:
        dtype = out[0].dtype
    try:
        return converted(a, ufunc.accumulate(np.zeros(1, a.dtype), dtype=dtype).dtype)
    except (TypeError, ValueError) as error:
        raise ArgumentTypeError(f"{ufunc.__name__} cannot reduce {a.dtype}: {error}") from None


def _folded(ufunc: Any, rule: Rule, rows: Any) -> Any:
    """The rows combined: in halves if their grouping does not matter, else in turn."""
    if ufunc not in _ASSOCIATIVE:
        total, *rest = rows
        for row in rest:
            total = rule(total, row)
        return fresh(total)
    while len(rows) > 1:
        half = len(rows) // 2
        rows = xp.concat([rule(rows[:half], rows[half : 2 * half]), rows[2 * half :]])
    return fresh(rows[0])


def reduce(
    ufunc: Any,
    rule: Rule,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = _reducible(ufunc, a, dtype, out)
    if ufunc in _REDUCTIONS:
        return _REDUCTIONS[ufunc](a, axis, a.dtype, out, keepdims, initial, where)
    if ufunc in _EXTREMES:
        return _EXTREMES[ufunc](a, axis, out, keepdims, initial, where)
    axes = reductions.axes_of(a, axis)
    if len(axes) > 1 and ufunc not in _ASSOCIATIVE:
        raise ArgumentValueError(f"The order matters to {ufunc.__name__}, so it reduces one axis at most.")
    identity = None if ufunc.identity is None else array(np.array(ufunc.identity).astype(a.dtype)[()])
    if where is not True:
        if identity is None:
            raise NoRule("where=")
        a = xp.where(spread(boolean(where), a.shape), a, identity)
    rows = moved(reductions.merged(a, axes), -1, 0)
    start = identity if initial is None else converted(array(initial), a.dtype)
    if start is not None:
        rows = xp.concat([spread(start, (1, *rows.shape[1:])), rows])
    if not len(rows):
        raise ShapeError(f"{ufunc.__name__} of no elements is undefined. Give initial=.")
    return deliver(shaped(_folded(ufunc, rule, rows), reductions.result_shape(a, axes, keepdims)), out)


def accumulate(ufunc: Any, rule: Rule, a: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    a = _reducible(ufunc, a, dtype, out)
    if axis is None and a.ndim > 1:
        raise AxisError("accumulate works along one axis.")
    axis = as_axis(axis or 0, a.ndim)
    if ufunc in _REDUCTIONS:
        return (reductions.cumsum if ufunc is np.add else reductions.cumprod)(a, axis, a.dtype, out)
    rows, reach = moved(a, axis, 0), 1
    if ufunc in _ASSOCIATIVE:
        while reach < len(rows):
            rows, reach = xp.concat([rows[:reach], rule(rows[:-reach], rows[reach:])]), reach * 2
    elif len(rows):
        totals = [rows[0]]
        for row in rows[1:]:
            totals.append(rule(totals[-1], row))
        rows = xp.stack(totals)
    return deliver(moved(rows, 0, axis), out)


def reduceat(
    ufunc: Any, rule: Rule, a: Any, indices: Any, axis: Any = 0, dtype: Any = None, out: Any = None
) -> Any:
    a = _reducible(ufunc, a, dtype, out)
    axis, starts = as_axis(axis, a.ndim), np.asarray(static(indices)).tolist()
    if not all(0 <= start < a.shape[axis] for start in starts):
        raise IndexingError(f"The indices of reduceat must lie in [0, {a.shape[axis]}).")
    spans = [slice(low, max(high, low + 1)) for low, high in zip(starts, [*starts[1:], a.shape[axis]])]
    parts = [reduce(ufunc, rule, along(a, axis, span), axis, a.dtype, keepdims=True) for span in spans]
    return deliver(xp.concat(parts or [along(a, axis, slice(0))], axis=axis), out)


def at(ufunc: Any, rule: Rule, a: Any, indices: Any, b: Any = None) -> None:
    gathered_by = _GATHERED_BY.get(ufunc, ufunc)
    if gathered_by not in _ASSOCIATIVE:
        raise NoRule("indices that may repeat")
    x = array(a)
    places = shaped(counting(math.prod(x.shape), x), x.shape)[indices]
    b = array(b) if isinstance(b, ArrayLike) or not _number_type(b) else xp.where(False, filled((), 0, x), b)
    if (ufunc is np.divide and x.dtype.kind not in "fc") or not np.can_cast(b.dtype, x.dtype, "same_kind"):
        # NumPy would round to the target's dtype after every element.
        raise NoRule(f"{b.dtype} operands for an array of {x.dtype}")
    ids, values, elements = flat(places), flat(spread(converted(b, x.dtype), places.shape)), flat(x)
    if gathered_by is np.add:
        extra = -values if ufunc is np.subtract else values
        elements = Handle(ops.scatter_add(unbox(elements), unbox(extra), unbox(ids)))
    else:
        order, reach = xp.argsort(ids), 1
        ids, values = ids[order], values[order]
        # After this the last of each run of one index holds all of that run, and the last write wins.
        while reach < len(ids):
            both = UFUNCS[gathered_by](values[:-reach], values[reach:])
            later = xp.where(ids[reach:] == ids[:-reach], both, values[reach:])
            values, reach = xp.concat([values[:reach], later]), reach * 2
        elements[ids] = rule(elements[ids], values)
    overwrite(a, shaped(elements, x.shape))


METHODS: dict[str, Rule] = {
    "__call__": call,
    "outer": outer,
    "reduce": reduce,
    "accumulate": accumulate,
    "reduceat": reduceat,
}
