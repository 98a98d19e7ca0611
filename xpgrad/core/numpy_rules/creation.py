"""Making arrays from others, copying and converting."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.core import aliasing, xp
from xpgrad.core.handle import Handle
from xpgrad.core.numpy_rules.arguments import (
    array,
    backend_of,
    constant,
    converted,
    fresh,
    one_of,
    permuted,
    static,
)
from xpgrad.core.numpy_rules.table import NoRule, Rule, register, rule
from xpgrad.core.operands import as_dtype, box_new, unbox
from xpgrad.errors import ArgumentValueError, MutationError


def order_code(order: Any, default: str) -> str:
    return str(one_of(default if order is None else str(order).upper(), "order", "C", "F", "A", "K"))


def layout_of(x: Any) -> Any:
    """An array with no memory and the strides that NumPy would give `x`, or None if they are not known."""
    return np.empty((), np.uint8) if not x.ndim else aliasing._layout(x)


def known_layout(x: Any, what: str) -> Any:
    layout = layout_of(x)
    if layout is None:
        raise MutationError(
            f"{what} depends on a memory layout that is not known. Settle it with np.ascontiguousarray, "
            "or ask for order 'C' or 'F'."
        )
    return layout


def laid_out(x: Any, order: Any) -> Any:
    """A copy of `x`. Its order decides which reshapes of it are views."""
    order = order_code(order, "K")
    if order in "AK":
        layout = layout_of(x)
        if layout is None or not (layout.flags.c_contiguous or layout.flags.f_contiguous or order == "A"):
            return box_new(unbox(x), contiguous=aliasing.results_are_contiguous())
        order = "F" if layout.flags.f_contiguous and not layout.flags.c_contiguous else "C"
    if order == "C" or x.ndim < 2:
        return box_new(unbox(x))
    backwards = range(x.ndim)[::-1]
    return xp.permute_dims(box_new(unbox(permuted(x, backwards))), backwards)


def _is_in_order(x: Any, order: str) -> bool:
    if order in "AK":
        return True
    layout = layout_of(x)
    return layout is not None and bool(layout.flags[order])


def _copy_or_view(x: Any, order: str) -> Any:
    """NumPy copies only what is out of order. With the layout unknown, a write to either spoils the other."""
    axes = range(x.ndim)[:: 1 if order == "C" else -1]
    elements = aliasing.ravel(xp.permute_dims(x, axes) if order == "F" else x)
    result = xp.reshape(elements, tuple(x.shape[axis] for axis in axes))
    return xp.permute_dims(result, axes) if order == "F" else result


def require_default_device(device: Any, x: Any) -> None:
    if device is not None and not (isinstance(device, str) and device == "cpu") and device != x.device:
        raise ArgumentValueError("Move data between devices with xg.to, outside transforms.")


@rule("array")
def new_array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = 0,
    like: Any = None,
) -> Any:
    if ndmax:
        raise NoRule("ndmax=")
    given, order = array(object), order_code(order, "K")
    result = converted(given, dtype)
    if copy or result is not given or aliasing.is_scalar(given) or not _is_in_order(given, order):
        if copy is False:
            raise ArgumentValueError("This conversion needs a copy, which copy=False forbids.")
        is_certain = copy or result is not given or layout_of(given) is not None
        result = laid_out(result, order) if is_certain else _copy_or_view(given, order)
    return result if result.ndim >= ndmin else result[(None,) * (ndmin - result.ndim)]


@rule("asarray asanyarray")
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None, like: Any = None
) -> Any:
    result = new_array(a, dtype, copy=copy, order=order)
    require_default_device(device, result)
    return result


def _contiguous(order: str) -> Rule:
    return lambda a, dtype=None, *, like=None: new_array(a, dtype, copy=None, order=order, ndmin=1)


register("ascontiguousarray", _contiguous("C"))
register("asfortranarray", _contiguous("F"))


@rule("asarray_chkfinite")
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Any:
    result = asarray(a, dtype, order)
    if not xp.all(xp.isfinite(result)):
        raise ArgumentValueError("The array must not contain infinities or NaN.")
    return result


@rule("require")
def require(a: Any, dtype: Any = None, requirements: Any = None, *, like: Any = None) -> Any:
    codes = {flag[0].upper() for flag in requirements or ()}
    if codes & {"O", "W"}:
        raise NoRule("a requirement to own or write its memory")
    return asarray(a, dtype, "C" if "C" in codes else "F" if "F" in codes else None)


@rule("copy")
def copy(a: Any, order: Any = "K", subok: bool = False) -> Any:
    return laid_out(array(a), order)


def copy_method(a: Any, order: Any = "C") -> Any:
    a = array(a)
    return fresh(a) if aliasing.is_scalar(a) else laid_out(a, order)


def astype_method(
    a: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", subok: bool = True, copy: bool = True
) -> Any:
    a = array(a)
    result = converted(a, float if dtype is None else dtype, casting)
    if aliasing.is_scalar(a):
        return fresh(result)
    if result is a:
        return new_array(a, copy=bool(copy) or None, order=order)
    return laid_out(result, order)


@rule("astype")
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    require_default_device(device, array(x))
    return astype_method(x, dtype, copy=copy)


@rule("full")
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
) -> Any:
    fill = converted(array(fill_value), dtype)
    require_default_device(device, fill)
    one_of(order_code(order, "C"), "order", "C", "F")
    return laid_out(xp.full(static(shape), fill), order or "C")


@rule("full_like")
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    # Only its description is read, so a captured array may be on any backend.
    model = a if isinstance(a, np.ndarray) else array(a)
    fill = fill_value if isinstance(fill_value, (int, float)) else array(fill_value)
    dtype = as_dtype(model.dtype if dtype is None else dtype)
    fill = converted(fill, dtype) if type(fill) is Handle else np.asarray(fill).astype(dtype)[()]
    backend = backend_of(model) if type(model) is Handle else None
    result = xp.full(model.shape if shape is None else static(shape), fill, dtype=dtype, device=backend)
    require_default_device(device, result)
    if order_code(order, "K") in "AK" and model.ndim > 1:
        layout = model if isinstance(model, np.ndarray) else layout_of(model)
        if layout is None or not layout.flags.forc:
            return box_new(unbox(result), contiguous=aliasing.results_are_contiguous())
        order = "C" if layout.flags.c_contiguous else "F"
    return laid_out(result, order)


def _full_of(number: int) -> Rule:
    def function(
        shape: Any, dtype: Any = None, order: Any = "C", *, device: Any = None, like: Any = None
    ) -> Any:
        result = (xp.ones if number else xp.zeros)(static(shape), dtype=None if dtype is float else dtype)
        require_default_device(device, result)
        return laid_out(result, one_of(order_code(order, "C"), "order", "C", "F"))

    return function


# `empty` gives zeros, so that an element never written cannot differ between backends.
register("zeros empty", _full_of(0))
register("ones", _full_of(1))
register("zeros_like empty_like", lambda a, *args, **options: full_like(a, 0, *args, **options))
register("ones_like", lambda a, *args, **options: full_like(a, 1, *args, **options))


def _from_sizes(make: Rule) -> Rule:
    """A function whose arguments all decide a shape, so that NumPy itself can run it."""

    def function(*args: Any, **options: Any) -> Any:
        made = make(*static(args), **{name: static(x) for name, x in options.items()})
        return tuple(map(constant, made)) if isinstance(made, tuple) else laid_out(constant(made), "C")

    return function


for _name in ("identity", "tri", "indices", "triu_indices", "tril_indices", "diag_indices"):
    register(_name, _from_sizes(getattr(np, _name)))


@rule("eye")
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", **options: Any) -> Any:
    return laid_out(_from_sizes(np.eye)(N, M, k, dtype, **options), order)


@rule("fromiter")
def fromiter(iter: Any, dtype: Any, count: int = -1, *, like: Any = None) -> Any:
    items = list(iter) if count < 0 else [item for _, item in zip(range(count), iter)]
    if len(items) < count:
        raise ArgumentValueError(f"The iterator gave {len(items)} items, not {count}.")
    return new_array(items, dtype)
