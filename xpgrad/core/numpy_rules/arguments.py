"""What rules share: reading NumPy's kinds of argument, rearranging without aliasing, and `out=`.

A rule always runs inside a frame, so `xp` gives it handles, and it can use their operators.
"""

from __future__ import annotations

import math
import operator
import warnings
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import aliasing, xp
from xpgrad.core import primitives as ops
from xpgrad.core.frames import ambient_backend
from xpgrad.core.handle import ArrayLike, Handle, is_weak
from xpgrad.core.operands import as_axis, as_dtype, cast, is_plain_array, plain, unbox
from xpgrad.core.values import HOST_SCALARS, PYTHON_SCALARS, Tracer, concrete, dtype_of, join, placement
from xpgrad.core.xp.manipulation import viewable
from xpgrad.core.xp.methods import assign_result
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ConversionError, ShapeError

_NUMBERS = PYTHON_SCALARS | HOST_SCALARS
_SEQUENCES = list, tuple, range, deque
_WIDEST = frozenset(map(np.dtype, ("float64", "complex128", "int64")))


def arrays_in(x: Any) -> Iterable[Any]:
    """The handles, cells and plain arrays in nested lists and tuples."""
    if isinstance(x, (list, tuple, deque)):
        if not _NUMBERS.issuperset(map(type, x)):
            for item in x:
                yield from arrays_in(item)
    elif isinstance(x, (ArrayLike, np.ndarray)) or is_plain_array(x):
        yield x


def is_traced(x: Any) -> bool:
    return any(isinstance(a, ArrayLike) and isinstance(a._described(), Tracer) for a in arrays_in(x))


def backend_of(x: Any) -> Backend:
    return placement(x._described()) or ambient_backend()


def available(dtype: Any, backend: Backend) -> DType:
    """`dtype`, or where a device has no 64-bit kind, its own default."""
    dtype = as_dtype(dtype)
    return backend.default_dtype(dtype.kind) if dtype in _WIDEST and dtype not in backend.dtypes else dtype


def constant(data: Any, like: Any = None) -> Any:
    """Numbers worked out on the host, as a handle beside `like`."""
    backend, host = ambient_backend() if like is None else backend_of(like), plain(np.asarray(data))
    return Handle(backend.from_numpy(host.astype(available(host.dtype, backend), copy=False)))


def array(x: Any) -> Any:
    """`x` as a handle, as `np.asarray` would read it. Numbers and lists go where new arrays go."""
    if type(x) is Handle and not is_weak(x):
        value = x._described()
        if value.shape or placement(value) is not None or ambient_backend() is NUMPY:
            return x
        return Handle(ops.spread(x._read(), (), ambient_backend()))
    if isinstance(x, _SEQUENCES):
        return _nested(x)
    if type(x) in _NUMBERS:
        return constant(x)
    # Such as a pandas column. Another library's array is refused, since it may hold a derivative of its own.
    is_table = hasattr(x, "__array__") and not hasattr(x, "__dlpack__") and not is_plain_array(x)
    return viewable(np.asarray(x) if is_table else x)


def _nested(data: Any) -> Any:
    if isinstance(data, np.ndarray):
        return constant(data)
    if not isinstance(data, _SEQUENCES):
        return array(data)
    if all(isinstance(part, np.ndarray) for part in arrays_in(data)):
        return constant(data)
    parts = list(map(_nested, data))
    if len(shapes := {part.shape for part in parts}) > 1:
        raise ShapeError(f"The parts of a nested list must have one shape, not {sorted(shapes)}.")
    return xp.stack(parts)


def operand(x: Any) -> Any:
    """As `array`, but a Python number stays one, and takes the dtype of the array that it meets."""
    return x if type(x) in PYTHON_SCALARS or is_weak(x) else array(x)


def static(x: Any) -> Any:
    """An argument that decides a shape, as Python or NumPy data. Under `jit` a traced one is a guard."""
    if isinstance(x, (list, tuple)):
        return type(x)(map(static, x)) if any(True for _ in arrays_in(x)) else x
    if isinstance(x, np.ndarray) or not (isinstance(x, ArrayLike) or is_plain_array(x)):
        return x
    value = unbox(x)
    value = concrete(value, {"b": bool, "f": float, "c": complex}.get(dtype_of(value).kind, int))
    host = (placement(value) or NUMPY).to_numpy(value)
    return host.item() if is_weak(x) else host[()]


def is_seen(condition: Any) -> bool:
    """A fault that needs no guard, since where it is traced the result is NaN, or raises, anyway."""
    return not is_traced(condition) and bool(condition)


def holds(condition: Any, *, if_unknown: bool) -> bool:
    """A condition that Python must know. `jit` guards on it; a batch or loop cannot tell."""
    try:
        return bool(condition)
    except ConversionError:
        return if_unknown


def fresh(x: Any) -> Any:
    """The same numbers, aliasing nothing. With no dimensions it is a scalar."""
    return Handle(unbox(x))


def converted(x: Any, dtype: Any, casting: Any = "unsafe") -> Any:
    """`x` in `dtype`, or `x` itself if it has that or `dtype` is None."""
    if dtype is float or dtype is complex or dtype is int:
        dtype = available(dtype, backend_of(x))
    if dtype is None or x.dtype == (dtype := as_dtype(dtype)):
        return x
    if not np.can_cast(x.dtype, dtype, casting):
        raise ArgumentTypeError(f"Cannot cast {x.dtype} to {dtype} by the rule {casting!r}.")
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        warnings.warn(
            "Casting complex values to real discards the imaginary part", np.exceptions.ComplexWarning, 2
        )
        x = xp.real(x)
    return Handle(cast(x, dtype))


def widened(x: Any, *others: Any) -> Any:
    """`x` in the dtype that it and `others` promote to."""
    return converted(x, available(xp.result_type(x, *others), backend_of(x)))


def floating(x: Any) -> Any:
    x = array(x)
    return x if x.dtype.kind in "fc" else widened(x, xp.float64)


def boolean(x: Any) -> Any:
    return converted(array(x), bool)


def shaped(x: Any, shape: Sequence[int]) -> Any:
    if math.prod(shape) != x.size:
        raise ShapeError(f"Cannot reshape an array of shape {x.shape} to {tuple(shape)}.")
    return Handle(ops.reshaped(unbox(x), shape))


def flat(x: Any) -> Any:
    x = array(x)
    return shaped(x, (x.size,))


def permuted(x: Any, axes: Sequence[int]) -> Any:
    return Handle(ops.permuted(unbox(x), axes))


def moved(x: Any, source: int, destination: int) -> Any:
    return Handle(ops.move_axis(unbox(x), as_axis(source, x.ndim), as_axis(destination, x.ndim)))


def spread(x: Any, shape: Sequence[int]) -> Any:
    if xp.broadcast_shapes(x.shape, shape) != tuple(shape):
        raise ShapeError(f"Cannot broadcast shape {x.shape} to {tuple(shape)}.")
    return Handle(ops.spread(unbox(x), tuple(shape), backend_of(x)))


def filled(shape: Sequence[int], number: Any, like: Any, dtype: Any = None) -> Any:
    dtype = like.dtype if dtype is None else available(dtype, backend_of(like))
    return Handle(ops.spread(dtype.type(number), tuple(shape), backend_of(like)))


def counting(size: int, like: Any) -> Any:
    return Handle(ops.arange(size, backend_of(like)))


def along(x: Any, axis: int, key: Any) -> Any:
    """`x` indexed on one axis."""
    return x[(*(slice(None),) * axis, key)]


def on_axis(vector: Any, axis: int, rank: int) -> Any:
    """`vector`, ready to broadcast along one axis."""
    return shaped(vector, [vector.size if n == axis else 1 for n in range(rank)])


def with_axis(x: Any, axis: Any) -> tuple[Any, int]:
    """An array and one of its axes. None flattens it, and a 0-d array counts as a vector."""
    x = array(x)
    if axis is None or not x.ndim:
        x = flat(x)
    return x, as_axis(0 if axis is None else axis, x.ndim)


def integer(number: Any, what: str) -> int:
    if not hasattr(number, "__index__"):
        raise ArgumentTypeError(f"{what} must be an integer, not {number!r}.")
    return operator.index(number)


def one_of(given: Any, what: str, *choices: Any) -> Any:
    if given not in choices:
        raise ArgumentValueError(f"{what} must be one of {', '.join(map(repr, choices))}; not {given!r}.")
    return given


def overwrite(target: Any, new: Any) -> None:
    """Put `new`, which has its shape, in a handle, a cell or a plain array."""
    if type(target) is Handle and (is_weak(target) or aliasing.is_scalar(target)):
        raise ArgumentTypeError("A scalar cannot be written to. Make it an array with np.array first.")
    if isinstance(target, ArrayLike):
        assign_result(target, converted(new, target.dtype))
    elif is_plain_array(target):
        value = converted(new, dtype_of(target))._as_plain_operand()
        join([placement(target), placement(unbox(new))], "Assignment")
        target[...] = value
    else:
        raise ArgumentTypeError(f"Only an array can be written to, not {type(target).__name__}.")


def deliver(result: Any, out: Any, casting: str = "unsafe") -> Any:
    """`result`, or `out` once it holds that."""
    if out is None:
        return result
    (out,) = out if isinstance(out, tuple) else (out,)
    if tuple(getattr(out, "shape", result.shape)) != result.shape:
        raise ShapeError(f"out has shape {tuple(out.shape)}, but the result has {result.shape}.")
    overwrite(out, converted(result, getattr(out, "dtype", None), casting))
    return out
