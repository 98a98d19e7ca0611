"""From what users pass to values, and back."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.backends import registry
from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.aliasing import Origin
from xpgrad.core.frames import Frame, ambient_backend, current_frame
from xpgrad.core.handle import ArrayLike, Handle, is_weak
from xpgrad.core.values import (
    HOST_SCALARS,
    ON_HOST,
    PYTHON_SCALARS,
    Shape,
    Trace,
    Tracer,
    Value,
    check_alive,
    dtype_of,
    join,
    placement,
    to_numpy_dtype,
)
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, AxisError, MutationError, ShapeError

# Outside `jit`, a captured array above this size is borrowed rather than copied.
COPY_LIMIT_BYTES = 1 << 20

_KIND_SAMPLES = {"b": False, "i": 0, "u": 0, "f": 0.0, "c": 0j}


def is_plain_array(x: object) -> bool:
    kind = type(x)
    return kind is np.ndarray or (kind not in PYTHON_SCALARS and registry.owner(kind) is not None)


def is_array(x: object) -> bool:
    """True for handles, NumPy scalars and any backend's arrays; not for cells or Python scalars."""
    return type(x) is Handle or type(x) in HOST_SCALARS or is_plain_array(x)


def refuse_foreign_array(x: object) -> None:
    """Another library's array would otherwise pass for a constant."""
    if hasattr(type(x), "__dlpack__") and not isinstance(x, ArrayLike) and not is_plain_array(x):
        raise ArgumentTypeError(
            f"{type(x).__module__}.{type(x).__name__} is not an array of any registered backend. "
            "Convert it with np.from_dlpack, or add its library with xg.register_backend."
        )


def plain(array: Any) -> Value:
    """A backend's array as a value: NumPy's come in forms that the others do not."""
    if not isinstance(array, np.ndarray):
        return array
    if type(array) is not np.ndarray:
        if type(array) is not np.memmap:
            raise ArgumentTypeError(
                f"{type(array).__name__} has its own arithmetic, which xpgrad would ignore. Convert it with "
                "np.asarray if that is what you mean."
            )
        array = np.asarray(array)
    if array.dtype not in NUMPY.dtypes:
        native = array.dtype.newbyteorder("=")
        if native not in NUMPY.dtypes:
            raise ArgumentTypeError(
                f"Arrays of dtype {array.dtype} are not supported. Convert to a numeric dtype."
            )
        array = array.astype(native)
    return array


def note_layout(array: Value, frame: Frame) -> bool:
    """Whether a plain array that enters a transform is in C order."""
    contiguous = (placement(array) or NUMPY).is_contiguous(array)
    frame.shared.mixed_layouts |= len(array.shape) > 1 and not contiguous
    return contiguous


def snapshot(array: Value, frame: Frame) -> Value:
    """A plain array as it is now, in case it is changed while a rule or a graph still holds it."""
    shared, backend = frame.shared, placement(array) or NUMPY
    for reference in shared.overwritten.values():
        source = reference()
        if source is not None and placement(source) is backend and backend.may_overlap(source, array):
            raise MutationError(
                "This plain array was lifted with xp.asarray and the handle written to. A transform never "
                "changes such an array, so it is out of date. Use the handle, or lift with copy=True."
            )
    note_layout(array, frame)
    if not shared.fixes_captures and math.prod(array.shape) * dtype_of(array).itemsize > COPY_LIMIT_BYTES:
        return array
    if not shared.fixes_captures or backend is not NUMPY:
        return backend.copy(array)
    # One constant however often it is used, as long as it has not changed.
    earlier = shared.snapshots.get(id(array))
    if earlier is None or (earlier.shape, earlier.dtype, earlier.tobytes()) != (
        array.shape,
        array.dtype,
        array.tobytes(),
    ):
        earlier = shared.snapshots[id(array)] = backend.copy(array)
    return earlier


def host_scalar(number: Any, dtype: DType | None = None) -> Value:
    try:
        return (np.result_type(type(number)) if dtype is None else dtype).type(number)
    except OverflowError:
        raise ArgumentValueError(f"The number {number} does not fit in {dtype or 'int64'}.") from None


def python_scalar(x: Any) -> Any:
    """Subclasses of Python's numbers, such as enums, as the number itself. Anything else unchanged."""
    if type(x) not in ON_HOST and issubclass(type(x), (int, float, complex)):
        return int(x) if isinstance(x, int) else float(x) if isinstance(x, float) else complex(x)
    return x


def _in_branch(value: Value) -> Value:
    frame = current_frame()
    return value if frame is None or frame.branch is None else frame.branch.lift(value)


def unbox(x: Any) -> Value:
    """The value of a handle, cell, array, scalar or nested list."""
    if type(x) is Handle and (value := x._value) is not None and Trace.direct:
        if isinstance(value, Tracer) and not value.trace.alive:
            raise value.trace.leak()
        return value
    if isinstance(x, ArrayLike):
        return check_alive(x._read()) if Trace.direct else _in_branch(check_alive(x._read()))
    if type(x) in HOST_SCALARS:
        return x
    if is_plain_array(x):
        frame = current_frame()
        return plain(x) if frame is None else _in_branch(snapshot(plain(x), frame))
    if isinstance(x, (int, float, complex)):
        return host_scalar(python_scalar(x))
    if isinstance(x, (list, tuple, range)):
        return from_sequence(x, None, None)
    refuse_foreign_array(x)
    raise ArgumentTypeError(f"Expected an array or a number, got {type(x).__name__}.")


def _holds_arrays(x: Any) -> bool:
    if isinstance(x, (list, tuple)):
        return any(type(item) not in PYTHON_SCALARS and _holds_arrays(item) for item in x)
    return isinstance(x, ArrayLike) or is_plain_array(x)


def from_sequence(data: Any, dtype: DType | None, backend: Backend | None) -> Value:
    if _holds_arrays(data):
        parts = [
            part if not isinstance(part, (list, tuple)) else box(from_sequence(part, dtype, backend))
            for part in data
        ]
        values = promote(*parts)[0] if dtype is None else [cast(part, dtype) for part in parts]
        values = together(values, "asarray", backend)
        if len({tuple(value.shape) for value in values}) > 1:
            raise ShapeError("The parts of a nested list must have one shape.")
        return ops.stack(values)
    backend = backend or ambient_backend()
    try:
        array = plain(np.asarray(data, dtype=dtype))
    except (ValueError, OverflowError) as error:
        raise ArgumentValueError(f"Cannot make an array from this {type(data).__name__}: {error}") from error
    if dtype is None and array.dtype not in backend.dtypes and array.dtype.kind in "fci":
        array = array.astype(backend.default_dtype(array.dtype.kind))
    return backend.from_numpy(array)


def array_value(x: Any) -> Value:
    """As `unbox`, with Python scalars as 0-d arrays on the ambient backend."""
    value = unbox(x)
    if type(x) in PYTHON_SCALARS or is_weak(x):
        return place_number(value, ambient_backend())
    return value


def place_number(scalar: Value, backend: Backend) -> Value:
    dtype = dtype_of(scalar)
    return ops.spread(
        ops.convert(scalar, dtype if dtype in backend.dtypes else backend.default_dtype(dtype.kind)),
        (),
        backend,
    )


def together(values: Sequence[Value], what: str, fallback: Backend | None = None) -> list[Value]:
    """`values` on their one backend, host scalars included."""
    backend = join(map(placement, values), what) or fallback
    return [value if value.shape else ops.spread(value, (), backend) for value in values]


def cast(x: Any, dtype: DType) -> Value:
    """The value of `x` in `dtype`, as assignment or `astype` would make it."""
    if type(x) in PYTHON_SCALARS and (type(x) is not complex or dtype.kind in "cb"):
        return host_scalar(x, dtype)
    value = unbox(x)
    source = dtype_of(value)
    if source.kind == "c" and dtype.kind not in "cb":
        raise ArgumentTypeError(f"Converting {source} to {dtype} would drop the imaginary part. Use xp.real.")
    if (
        source != dtype
        and type(x) is Handle
        and not is_weak(x)
        and source.kind in "fc"
        and dtype.kind in "fc"
    ):
        frame = current_frame()
        if frame is not None and frame.rerun is not None:
            frame.rerun.narrowed(dtype)
    return ops.convert(value, dtype)


def _floats_alike(operands: Sequence[Any]) -> tuple[list[Value], DType] | None:
    """`promote` for handles of one float dtype and Python's real numbers, which is what it mostly gets."""
    dtype = None
    for x in operands:
        if type(x) is Handle and x._value is not None and (dtype is None or dtype is x._value.dtype):
            dtype = x._value.dtype
        elif type(x) is not float and type(x) is not int:
            return None
    if not isinstance(dtype, np.dtype) or dtype.kind != "f":
        return None
    return [unbox(x) if type(x) is Handle else host_scalar(x, dtype) for x in operands], dtype


def promote(*operands: Any, inexact: bool = False) -> tuple[list[Value], DType]:
    """Values of one dtype, by NumPy's rules. With `inexact`, integers become the default float."""
    if (alike := _floats_alike(operands)) is not None:
        return alike
    values, kinds = [], []
    for operand in map(python_scalar, operands):
        if type(operand) in PYTHON_SCALARS:
            values.append(operand)
            kinds.append(operand)
        else:
            values.append(unbox(operand))
            own = dtype_of(values[-1])
            kinds.append(_KIND_SAMPLES[own.kind] if is_weak(operand) else own)
    dtype = np.result_type(*kinds)
    if inexact and dtype.kind not in "fc":
        dtype = np.dtype("float64")
    if dtype.itemsize >= 8 and not any(kind is dtype for kind in kinds) and dtype.kind in "fci":
        backend = join(map(placement, values), "This operation")
        if backend is not None and dtype not in backend.dtypes:
            dtype = backend.default_dtype(dtype.kind)
    return [
        host_scalar(v, dtype) if type(v) in PYTHON_SCALARS else ops.convert(v, dtype) for v in values
    ], dtype


def box(value: Value) -> Any:
    """An op's result as users see it: a handle inside a transform, a plain array outside."""
    if current_frame() is not None or isinstance(value, Tracer):
        return Handle(value)
    return value[()] if type(value) is np.ndarray and not value.shape else value


def box_new(value: Value, *, contiguous: bool = True) -> Any:
    """As `box`, for a result that is an array even when it is 0-d."""
    if current_frame() is not None or isinstance(value, Tracer):
        return Handle(value, Origin(contiguous=contiguous))
    return np.asarray(value) if type(value) in HOST_SCALARS else value


def unshared(value: Value) -> Value:
    """`value`, copied if users would otherwise get an alias of it. Handles need no copy."""
    if current_frame() is not None or isinstance(value, Tracer):
        return value
    return (placement(value) or NUMPY).copy(value)


def as_dtype(dtype: Any) -> DType:
    """NumPy's name for any backend's dtype."""
    if not isinstance(dtype, (np.dtype, type, str)) and (found := to_numpy_dtype(dtype)) is not None:
        return found
    try:
        found = np.dtype(dtype)
    except TypeError:
        found = None
    if found is None or found.newbyteorder("=") not in NUMPY.dtypes:
        raise ArgumentTypeError(f"{dtype!r} is not a numeric dtype. Use one such as xp.float32.")
    return NUMPY.dtypes[found.newbyteorder("=")]  # type: ignore[no-any-return]


def as_ints(numbers: Any, what: str) -> tuple[int, ...]:
    if type(numbers) is int:
        return (numbers,)
    many = isinstance(numbers, (tuple, list, range)) or len(getattr(numbers, "shape", ())) == 1
    items = list(numbers) if many else [numbers]
    if not all(hasattr(item, "__index__") for item in items):
        raise ArgumentTypeError(f"{what} must be an integer or a tuple of integers, not {numbers!r}.")
    return tuple(map(operator.index, items))


def as_shape(shape: Any) -> Shape:
    sizes = as_ints(shape, "A shape")
    if any(size < 0 for size in sizes):
        raise ShapeError(f"A shape has no negative sizes; got {sizes}.")
    return sizes


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """Distinct non-negative axes, in the order given. None is all of them."""
    if axes is None:
        return tuple(range(rank))
    given = as_ints(axes, "An axis")
    for axis in given:
        if not -rank <= axis < rank:
            raise AxisError(f"Axis {axis} is out of range for an array with {rank} dimensions.")
    if len({axis % rank for axis in given}) < len(given):
        raise AxisError(f"The axes {given} name one axis twice.")
    return tuple(axis % rank for axis in given)


def as_axis(axis: Any, rank: int) -> int:
    if not hasattr(axis, "__index__"):
        raise ArgumentTypeError(f"The axis must be one integer, not {axis!r}.")
    return as_axes(axis, rank)[0]
