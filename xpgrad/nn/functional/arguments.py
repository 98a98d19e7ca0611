"""What the functions share in reading their arguments and handing back results."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.eager_kernels import Composite
from xpgrad.core.frames import current_frame
from xpgrad.core.handle import Handle
from xpgrad.core.operands import array_value, as_ints, box, is_plain_array, promote, together, unbox
from xpgrad.core.values import Shape, Value, dtype_of, placement
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError

_HALF, _SINGLE = np.dtype("float16"), np.dtype("float32")


def float_values(*operands: Any) -> tuple[list[Value], DType]:
    """Values of one float dtype to work in, and the dtype of the result. None stays None.

    float16 is widened, since sums and exponentials overflow it.
    """
    values, dtype = promote(*[x for x in operands if x is not None], inexact=True)
    given = iter(
        together([ops.convert(x, _SINGLE) for x in values] if dtype == _HALF else values, "This operation")
    )
    return [None if x is None else next(given) for x in operands], dtype


def floats(*operands: Any) -> tuple[list[Any], DType]:
    """As `float_values`, with real arrays that take operators."""
    values, dtype = float_values(*operands)
    if dtype.kind == "c":
        raise ArgumentTypeError(f"This function takes real numbers, not {dtype}.")
    return [None if value is None else box(value) for value in values], dtype


@functools.cache
def _on_values(function: Callable[..., Any]) -> Callable[..., list[Value]]:
    def unboxed(*values: Value, **options: Any) -> list[Value]:
        results = function(*[None if value is None else box(value) for value in values], **options)
        return list(map(unbox, results if type(results) is tuple else [results]))

    return unboxed


def fused(
    function: Callable[..., Any], x: Any, *others: Any, when: bool, rows: int | None = None, **options: Any
) -> Any:
    """`function(x, *others, **options)`, as one kernel where that can be. `x` comes from `floats`.

    So do the others, unless they are None or numbers. `rows` is as in `Composite`.
    """
    if when and all(map(functools.partial(_is_fusable, x, rows), others)):
        number = dtype_of(value := unbox(x)).type
        rest = [o if o is None else number(o) if type(o) in (int, float) else unbox(o) for o in others]
        if results := Composite(_on_values(function), tuple(options.items()), rows)(value, *rest):
            return tuple(map(box, results)) if len(results) > 1 else box(results[0])
    return function(x, *others, **options)


def _is_fusable(x: Any, rows: int | None, other: Any) -> bool:
    if other is None or type(other) in (int, float):
        return True
    return rows is None and type(other) is type(x) and other.dtype == x.dtype


def result_as(x: Any, dtype: DType) -> Any:
    """Undoes any widening, by `floats` or by an option that is one of NumPy's float64 scalars."""
    return x if dtype_of(value := array_value(x)) == dtype else box(ops.convert(value, dtype))


def delivered(result: Any, input: Any, inplace: bool) -> Any:
    """`result`, written over `input` if asked. A transform never changes a captured plain array."""
    if inplace and (type(input) is Handle or (is_plain_array(input) and current_frame() is None)):
        if dtype_of(array_value(input)).kind != dtype_of(array_value(result)).kind:
            raise ArgumentTypeError(
                f"inplace=True cannot write floats over {input.dtype}. Convert the input."
            )
        input[...] = result
        return input
    return result


def constant(array: Any, like: Value) -> Value:
    """A table worked out on the host, where `like` is."""
    backend, array = placement(like) or NUMPY, np.asarray(array)
    kind = array.dtype.kind
    return backend.from_numpy(array.astype(dtype_of(like) if kind == "f" else backend.default_dtype(kind)))


def take_along(x: Value, axis: int, ids: Any) -> Value:
    """`x` at the host's indices `ids`, whose axes take the place of `axis`."""
    taken = ops.take(ops.move_axis(x, axis, 0), constant(ids, x))
    new, rank = np.ndim(ids), len(taken.shape)
    return ops.permuted(taken, [*range(new, new + axis), *range(new), *range(new + axis, rank)])


def integers(x: Any, what: str) -> Value:
    value = array_value(x)
    if dtype_of(value).kind not in "iu":
        raise ArgumentTypeError(f"{what} must be integers, not {dtype_of(value)}.")
    return ops.convert(value, (placement(value) or NUMPY).default_dtype("i"))


def below(ids: Value, size: int) -> Value:
    """`ids`, checked to lie in `range(size)`. A negative one does not count from the end."""
    return ops.wrap_index(ops.where(ops.less(ids, 0), ops.subtract(ids, size), ids), size)


def lengths_beside(lengths: Any, like: Value, count: int, most: int) -> Value:
    """The lengths of `count` sequences, where `like` is. As in PyTorch, they may come from the host."""
    if isinstance(lengths, (list, tuple, int, np.ndarray, np.integer)):
        lengths = np.asarray(lengths)
        if lengths.dtype.kind not in "iu" or np.any((lengths < 0) | (lengths > most)):
            raise ArgumentValueError(f"Lengths must be integers from 0 to {most}; got {lengths}.")
        value = constant(lengths.astype(np.int64), like)
    else:
        value = below(integers(lengths, "Lengths"), most + 1)
    if tuple(value.shape) != (count,) and (value.shape or count != 1):
        raise ShapeError(f"{count} sequences need {count} lengths, not an array of shape {value.shape}.")
    return ops.reshaped(value, (count,))


def per_axis(given: Any, rank: int, name: str, least: int | None = 1) -> Shape:
    """One integer for each of `rank` axes, from one for all or a sequence."""
    numbers = as_ints(given, name)
    if len(numbers) not in (1, rank):
        raise ArgumentValueError(f"{name} must be one integer{f' or {rank}' * (rank > 1)}; got {given!r}.")
    if least is not None and min(numbers) < least:
        raise ArgumentValueError(f"{name} must be at least {least}; got {given!r}.")
    return numbers * (rank // len(numbers))


def one_of(given: Any, name: str, *choices: str) -> str:
    if given not in choices:
        raise ArgumentValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {given!r}.")
    return given  # type: ignore[no-any-return]


def probability(p: float, name: str = "The dropout probability") -> float:
    if not 0 <= p <= 1:
        raise ArgumentValueError(f"{name} must lie between 0 and 1; got {p}.")
    return p


def require_image(x: Value, rank: int, name: str) -> None:
    if len(x.shape) - rank not in (1, 2):
        sizes = ", ".join(["L", "H W", "D H W"][rank - 1].split())
        raise ShapeError(f"{name} takes an input of shape (N, C, {sizes}) or (C, {sizes}), not {x.shape}.")


def require_shape(x: Any, shape: Shape, what: str) -> None:
    if x is not None and tuple(x.shape) != tuple(shape):
        raise ShapeError(f"{what} must have shape {tuple(shape)}, not {tuple(x.shape)}.")
