"""Making arrays, and changing their dtype."""

from __future__ import annotations

import operator
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import resolve
from xpgrad.core import aliasing
from xpgrad.core import primitives as ops
from xpgrad.core.frames import current_frame
from xpgrad.core.handle import ArrayLike, Handle, is_weak
from xpgrad.core.indexing import fitted
from xpgrad.core.operands import (
    array_value,
    as_dtype,
    as_shape,
    box_new,
    cast,
    from_sequence,
    is_array,
    is_plain_array,
    note_layout,
    place_number,
    promote,
    unbox,
    unshared,
)
from xpgrad.core.values import (
    HOST_SCALARS,
    ON_HOST,
    PYTHON_SCALARS,
    Value,
    concrete,
    dtype_of,
    join,
    placement,
)
from xpgrad.core.xp.dtypes import backend_for
from xpgrad.errors import ArgumentValueError, ExchangeError, ShapeError

# DLPack's device types: the host, and CUDA, ROCm, CUDA managed memory and oneAPI.
_DLPACK_HOST = 1
_DLPACK_LIBRARIES = {2: "cupy", 10: "cupy", 13: "cupy", 14: "dpnp"}


def _supported(dtype: Any, backend: Backend, default_kind: str = "f") -> DType:
    chosen = backend.default_dtype(default_kind) if dtype is None else as_dtype(dtype)
    backend.native_dtype(chosen)
    return chosen


def _reference_to(array: Any) -> Callable[[], Any]:
    """Weak if the library's arrays allow that; dpnp's do not."""
    try:
        return weakref.ref(array)
    except TypeError:
        return lambda: array


def _lifted(source: Any, value: Value) -> Any:
    """A handle on a captured array. A write does not reach that array, so using it afterwards raises."""
    frame = current_frame()
    if frame is None:
        return value
    overwritten, reference, key = frame.shared.overwritten, _reference_to(source), id(source)
    origin = aliasing.Origin(
        contiguous=note_layout(source, frame), on_write=lambda _: overwritten.update({key: reference})
    )
    return Handle(value, origin)


def _exported(obj: Any) -> Any:
    """The NumPy array behind a buffer, or behind a container such as a pandas series. Else `obj` itself."""
    if isinstance(obj, (ArrayLike, int, float, complex, str)) or is_array(obj) or hasattr(obj, "__dlpack__"):
        return obj
    if hasattr(obj, "__array__"):
        return np.asanyarray(obj)
    try:
        return np.asarray(memoryview(obj))
    except TypeError:
        return obj


def asarray(obj: Any, /, *, dtype: Any = None, device: Any = None, copy: bool | None = None) -> Any:
    """An array, or inside a transform a handle.

    A plain NumPy array is host data, as a list is, and goes where new arrays go. A handle, or another
    library's array, stays where it is unless `device` is given.
    """
    wanted = None if dtype is None else as_dtype(dtype)
    if copy is False and (isinstance(obj, (list, tuple, range)) or type(obj) in PYTHON_SCALARS):
        raise ArgumentValueError(
            f"An array cannot share a {type(obj).__name__}'s memory, as copy=False asks."
        )
    if isinstance(obj, (list, tuple, range)):
        return box_new(from_sequence(obj, wanted, None if device is None else backend_for(device)))
    obj = _exported(obj)
    value = unbox(obj) if wanted is None else cast(obj, wanted)
    if not (isinstance(obj, ArrayLike) or is_plain_array(obj)) or is_weak(obj):
        backend = backend_for(device)
        return box_new(place_number(value, backend) if wanted is None else ops.spread(value, (), backend))
    here = placement(value) or NUMPY
    target = backend_for(device, None if isinstance(obj, np.ndarray) else here)
    same = target is here and dtype_of(value) == as_dtype(obj.dtype)
    if copy is False and not same:
        raise ExchangeError("This conversion needs a copy, which copy=False forbids.")
    if target is not here:
        return box_new(target.from_numpy(here.to_numpy(concrete(value, np.ndarray))))
    if same and not copy and type(obj) is Handle and not aliasing.is_scalar(obj):
        return obj
    if same and not copy and is_plain_array(obj):
        return _lifted(obj, value)
    return box_new(unshared(value) if same else value, contiguous=aliasing.results_are_contiguous())


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    """Any library's array as one of ours, on its own device unless `device` is given.

    A handle keeps its derivative.
    """
    if not isinstance(x, ArrayLike) and not is_array(x):
        if not hasattr(x, "__dlpack__"):
            raise ExchangeError(f"A {type(x).__name__} does not export DLPack. Use xp.asarray.")
        kind = x.__dlpack_device__()[0]
        if kind in _DLPACK_LIBRARIES and (device is None or backend_for(device) is not NUMPY):
            x = resolve(_DLPACK_LIBRARIES[kind]).xp.from_dlpack(x)
        elif kind == _DLPACK_HOST:
            x = np.from_dlpack(x)
        elif device is None:
            raise ExchangeError(f"No backend runs on DLPack's device type {int(kind)}. Pass device='cpu'.")
        else:
            x = np.from_dlpack(x, device="cpu", copy=copy)
    return asarray(x, device=NUMPY if device is None and type(x) in ON_HOST else device, copy=copy)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Any:
    """`x` in another dtype. A derivative passes between floating dtypes; complex to real is refused."""
    if device is None and (type(x) in HOST_SCALARS or (type(x) is Handle and aliasing.is_scalar(x))):
        value = cast(x, as_dtype(dtype))
        return Handle(value) if type(x) is Handle else value
    if device is None and isinstance(x, np.ndarray):
        device = NUMPY
    return asarray(x, dtype=dtype, device=device, copy=copy or None)


def full(shape: Any, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """An array that holds `fill_value` everywhere. The value may be an array, and carry a derivative."""
    value = unbox(fill_value) if dtype is None else cast(fill_value, as_dtype(dtype))
    backend = backend_for(device, placement(value))
    if dtype is None and dtype_of(value) not in backend.dtypes:
        value = ops.convert(value, backend.default_dtype(dtype_of(value).kind))
    result = fitted(value, as_shape(shape), backend)
    return box_new(result if type(value) in HOST_SCALARS else unshared(result))


def zeros(shape: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """An array of zeros, of the default float unless `dtype` is given."""
    return full(shape, 0, dtype=_supported(dtype, backend_for(device)), device=device)


def ones(shape: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """An array of ones, of the default float unless `dtype` is given."""
    return full(shape, 1, dtype=_supported(dtype, backend_for(device)), device=device)


def empty(shape: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """Zeros, so that an element never written cannot differ between backends."""
    return zeros(shape, dtype=dtype, device=device)


def full_like(x: Any, /, fill_value: Any, *, dtype: Any = None, device: Any = None) -> Any:
    """`full` with the shape of `x`, and by default its dtype and device."""
    like = x._described() if isinstance(x, ArrayLike) else x if is_plain_array(x) else array_value(x)
    dtype = like.dtype if dtype is None else dtype
    result = full(tuple(like.shape), fill_value, dtype=dtype, device=backend_for(device, placement(like)))
    return (
        box_new(result._read(), contiguous=aliasing.results_are_contiguous())
        if type(result) is Handle
        else result
    )


def zeros_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Any:
    """`zeros` with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 0, dtype=dtype, device=device)


def ones_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Any:
    """`ones` with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 1, dtype=dtype, device=device)


def empty_like(x: Any, /, *, dtype: Any = None, device: Any = None) -> Any:
    """The same as `zeros_like`."""
    return full_like(x, 0, dtype=dtype, device=device)


def _number(x: Any) -> Any:
    if is_plain_array(x):
        x = Handle(unbox(x))
    return x.item() if isinstance(x, ArrayLike) else x


def arange(start: Any, /, stop: Any = None, step: Any = 1, *, dtype: Any = None, device: Any = None) -> Any:
    """Numbers from `start` up to but not including `stop`. The bounds cannot carry derivatives."""
    start, stop, step = map(_number, (0, start, step) if stop is None else (start, stop, step))
    bounds, backend = (start, stop, step), backend_for(device)
    if step == 0 or not all(isinstance(bound, int) or np.isfinite(bound) for bound in bounds):
        raise ArgumentValueError(f"arange needs finite bounds and a step other than 0; got {bounds}.")
    if not all(isinstance(bound, (int, np.integer)) for bound in bounds):
        return box_new(backend.from_numpy(np.arange(*bounds, dtype=_supported(dtype, backend))))
    numbers, wanted = range(*bounds), _supported(dtype, backend, "i")
    if max(map(abs, map(int, bounds))) > np.iinfo(backend.default_dtype("i")).max:
        return box_new(from_sequence(numbers, wanted, backend))
    counts = ops.arange(len(numbers), backend)
    if (start, step) != (0, 1):
        counts = ops.add(ops.multiply(counts, numbers.step), numbers.start)
    return box_new(ops.convert(counts, wanted))


def linspace(
    start: Any, stop: Any, /, num: int, *, dtype: Any = None, device: Any = None, endpoint: bool = True
) -> Any:
    """`num` evenly spaced numbers. The ends may be arrays, and carry derivatives."""
    (count,) = as_shape(num)
    if type(start) in PYTHON_SCALARS and type(stop) in PYTHON_SCALARS:
        points, backend = np.linspace(start, stop, count, endpoint=endpoint), backend_for(device)
        points = np.floor(points) if dtype is not None and as_dtype(dtype).kind in "iu" else points
        return box_new(
            backend.from_numpy(cast(Handle(points), _supported(dtype, backend, points.dtype.kind)))
        )
    (first, last), working = promote(start, stop, inexact=True)
    backend = backend_for(device, join(map(placement, (first, last)), "linspace"))
    rank, intervals = max(len(first.shape), len(last.shape)), max(count - bool(endpoint), 1)
    numbers = ops.reshaped(ops.arange(count, backend), (count, *(1,) * rank))
    step = ops.divide(ops.subtract(last, first), intervals)
    values = ops.add(ops.multiply(ops.convert(numbers, working), step), first)
    values = ops.where(ops.equal(numbers, intervals), last, values)
    wanted = _supported(working if dtype is None else dtype, backend)
    return box_new(cast(Handle(ops.floor(values) if wanted.kind in "iu" else values), wanted))


def _offset(k: int, rows: int, columns: int) -> int:
    """A diagonal's number, brought back to the edge of the matrix so that it fits any integer dtype."""
    return max(-rows, min(operator.index(k), columns))


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: Any = None, device: Any = None
) -> Any:
    """A matrix with ones on its `k`-th diagonal and zeros elsewhere."""
    rows, columns = as_shape((n_rows, n_rows if n_cols is None else n_cols))
    backend = backend_for(device)
    return box_new(
        ops.convert(
            ops.diagonal_mask(rows, columns, _offset(k, rows, columns), backend), _supported(dtype, backend)
        )
    )


def _triangle(x: Any, k: int, *, lower: bool) -> Any:
    value = array_value(x)
    if len(value.shape) < 2:
        raise ShapeError(f"A triangle needs at least two dimensions; the shape is {tuple(value.shape)}.")
    backend, (rows, columns) = placement(value), value.shape[-2:]
    edge = ops.reshaped(ops.add(ops.arange(rows, backend), _offset(k, rows, columns)), (rows, 1))
    column = ops.arange(columns, backend)
    kept = ops.less_equal(column, edge) if lower else ops.less_equal(edge, column)
    return box_new(
        ops.where(kept, value, dtype_of(value).type(0)), contiguous=aliasing.results_are_contiguous()
    )


def tril(x: Any, /, *, k: int = 0) -> Any:
    """Each matrix with what lies above its `k`-th diagonal discarded for zeros."""
    return _triangle(x, k, lower=True)


def triu(x: Any, /, *, k: int = 0) -> Any:
    """Each matrix with what lies below its `k`-th diagonal discarded for zeros."""
    return _triangle(x, k, lower=False)
