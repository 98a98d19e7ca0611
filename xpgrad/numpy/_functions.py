"""NumPy's functions, wrapped so that inside a transform they take lists of handles and give handles."""

from __future__ import annotations

import functools
import math
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import aliasing
from xpgrad.core.frames import Frame, ambient_backend, current_frame
from xpgrad.core.handle import ArrayLike, Handle
from xpgrad.core.numpy_rules import calls
from xpgrad.core.numpy_rules.arguments import array, arrays_in, available, constant
from xpgrad.core.numpy_rules.creation import laid_out
from xpgrad.core.numpy_rules.table import FUNCTIONS
from xpgrad.core.operands import unbox
from xpgrad.core.values import ON_HOST
from xpgrad.numpy import _series
from xpgrad.numpy._captured import Captured, refuse_write

# These call a function or drain an iterator, which may give handles whatever the arguments are.
_MAY_MEET_HANDLES = {np.apply_along_axis, np.apply_over_axes, np.fromiter, np.piecewise}
# Above this many elements these are made on the device, and under `jit` recorded rather than kept as data.
_FILLS = {np.zeros, np.ones, np.empty}
_MOST_ON_HOST = 1 << 12
_FOUND_BY_NUMPY = {Handle, *ON_HOST}
_FUNCTION_TYPES = (types.FunctionType, types.BuiltinFunctionType, type(np.sum))


def lifted(result: Any, given: list[Any], frame: Frame, *, exact: bool = False) -> Any:
    """Each numeric array in what NumPy returned, as a handle on the transform's backend.

    Unless `exact`, a device that has no 64-bit dtype of a kind takes its own default.
    """
    if type(result) is not np.ndarray:
        is_nested = isinstance(result, (list, tuple))
        return (
            calls.mapped(lambda x: lifted(x, given, frame) if type(x) is np.ndarray else x, result)
            if is_nested
            else result
        )
    native, backend = result.dtype.newbyteorder("="), ambient_backend()
    if native not in NUMPY.dtypes:
        return result

    def lift(plain: Any) -> Any:
        plain = plain.astype(native if exact else available(native, backend), copy=False)
        return unbox(plain) if backend is NUMPY else backend.from_numpy(plain)

    flags = result.flags
    is_view = any(x is result or (result.base is not None and np.may_share_memory(x, result)) for x in given)
    if not is_view and flags.writeable and flags.f_contiguous and not flags.c_contiguous:
        return laid_out(Handle(lift(result)), "F")
    frame.shared.mixed_layouts |= result.ndim > 1 and not flags.c_contiguous
    if is_view:
        handle = aliasing.sharing(Captured(result, lift), lift(result), contiguous=flags.c_contiguous)
    else:
        handle = Handle(lift(result), aliasing.Origin(contiguous=flags.c_contiguous))
    if not flags.writeable:
        aliasing.origin_of(handle).on_write = refuse_write
    return handle


def _on_host(function: Any, args: Any, options: dict[str, Any], given: list[Any], frame: Frame) -> Any:
    """NumPy does the work on constants, so its scalars stay numbers that Python can use anywhere."""
    if frame.shared.overwritten:
        for x in given:
            if type(x) is np.ndarray and x.dtype in NUMPY.dtypes:
                unbox(x)
    result = function(*args, **options)
    if given and _was_out(result, function, args, options):
        return result
    return lifted(result, given, frame, exact=options.get("dtype") not in (None, float, int, complex))


def _was_out(result: Any, function: Any, args: Any, options: dict[str, Any]) -> bool:
    """Whether the result is an array that the caller gave to hold it. That is never the first argument."""
    if isinstance(options.get("out"), (np.ndarray, tuple)) or any(result is x for x in args[1:]):
        return True
    return isinstance(function, np.ufunc) and any(x is not None for x in args[function.nin :])


def _is_large_fill(shape: Any = (), dtype: Any = None, *args: Any, **options: Any) -> bool:
    return np.dtype(dtype) in NUMPY.dtypes and math.prod(np.ravel(shape).tolist()) > _MOST_ON_HOST


def _call(function: Any, args: Any, options: dict[str, Any], frame: Frame) -> Any:
    given = list(arrays_in((*args, *options.values())))
    if not all(isinstance(x, np.ndarray) for x in given):
        if _series.is_evaluation(function):
            return calls.run(_series.on_handles(function), args, options)
        return calls.function(function, args, options)
    if function in _FILLS:
        if _is_large_fill(*args, **options):
            return FUNCTIONS[function](*args, **options)
        # Zeros, so that an element never written cannot differ between backends.
        function = np.zeros if function is np.empty else function
    elif function is np.empty_like:
        function = np.zeros_like
    elif function is np.fromfunction:
        return _from_function(*args, **options)
    elif function in _MAY_MEET_HANDLES and _is_numeric(function, args, options, given):
        args = [lifted(x, [x], frame) if type(x) is np.ndarray else x for x in args]
        return calls.function(function, args, options)
    return _on_host(function, args, options, given, frame)


def _is_numeric(function: Any, args: Any, options: dict[str, Any], given: list[Any]) -> bool:
    if function is np.fromiter:
        return np.dtype(args[1] if len(args) > 1 else options.get("dtype")) in NUMPY.dtypes
    return all(x.dtype in NUMPY.dtypes for x in given)


def _from_function(function: Any, shape: Any, *, dtype: Any = float, like: Any = None, **options: Any) -> Any:
    return function(*map(constant, np.indices(shape, dtype)), **options)


def _wrapped_function(function: Any) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        frame = current_frame()
        return function(*args, **options) if frame is None else _call(function, args, options, frame)

    return call


def _ufunc_method(name: str) -> Callable[..., Any]:
    def method(self: Ufunc, *args: Any, **options: Any) -> Any:
        ufunc, frame = self.__wrapped__, current_frame()
        called = ufunc if name == "__call__" else getattr(ufunc, name)
        if frame is None or (args and type(args[0]) is Handle and type(args[-1]) in _FOUND_BY_NUMPY):
            return called(*args, **options)
        given = list(arrays_in((*args, *options.values())))
        if all(isinstance(x, np.ndarray) for x in given):
            return _on_host(called, args, options, given, frame)
        # NumPy finds a handle among the operands, but not one in a list, nor another library's array.
        operands = range(ufunc.nin) if name in ("__call__", "outer") else (2,) if name == "at" else (0,)
        return called(*[_findable(x) if n in operands else x for n, x in enumerate(args)], **options)

    return method


def _findable(x: Any) -> Any:
    return x if isinstance(x, (ArrayLike, np.ndarray)) or not any(True for _ in arrays_in(x)) else array(x)


class Ufunc:
    """Stands for a ufunc, and passes for one with `isinstance`."""

    def __init__(self, ufunc: Any) -> None:
        self.__wrapped__ = ufunc
        self.__doc__ = ufunc.__doc__

    __call__ = _ufunc_method("__call__")
    accumulate = _ufunc_method("accumulate")
    at = _ufunc_method("at")
    outer = _ufunc_method("outer")
    reduce = _ufunc_method("reduce")
    reduceat = _ufunc_method("reduceat")

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return np.ufunc

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)

    def __eq__(self, other: object) -> bool:
        return self.__wrapped__ is (other.__wrapped__ if type(other) is Ufunc else other)

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _wrapped_ufunc, (self.__wrapped__,)


@functools.cache
def _wrapped_ufunc(ufunc: Any) -> Ufunc:
    return Ufunc(ufunc)


def wrapped(found: Any, module: str, name: str) -> Any:
    """What `module` has under `name`, where NumPy's has `found`."""
    if isinstance(found, np.ufunc):
        return _wrapped_ufunc(found)
    if not isinstance(found, _FUNCTION_TYPES):
        return found
    function = _wrapped_function(found)
    # Where pickle will look for it.
    function.__module__, function.__qualname__ = module, name
    return function
