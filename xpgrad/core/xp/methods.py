"""The operators and attributes of handles and cells, written in `xp`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.core import aliasing, indexing
from xpgrad.core import primitives as ops
from xpgrad.core.cells import Cell, is_augmented_assignment
from xpgrad.core.frames import current_frame
from xpgrad.core.handle import ArrayLike, Handle, is_weak, weak
from xpgrad.core.operands import box, cast, is_array, unbox, unshared
from xpgrad.core.rules import Elementwise
from xpgrad.core.values import PYTHON_SCALARS, Tracer, dtype_of, placement
from xpgrad.core.xp import elementwise as ew
from xpgrad.core.xp import linalg, manipulation, numpy_protocols
from xpgrad.core.xp.elementwise import FLOAT32, FLOAT64
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError

Method = Callable[..., Any]

_ARITHMETIC: dict[str, Any] = {
    "add": ew.add,
    "sub": ew.subtract,
    "mul": ew.multiply,
    "truediv": ew.divide,
    "floordiv": ew.floor_divide,
    "mod": ew.remainder,
    "pow": ew.pow,
    "and": ew.bitwise_and,
    "or": ew.bitwise_or,
    "xor": ew.bitwise_xor,
    "lshift": ew.bitwise_left_shift,
    "rshift": ew.bitwise_right_shift,
    "matmul": linalg.matmul,
}
_COMPARISONS = {
    "lt": ew.less,
    "le": ew.less_equal,
    "gt": ew.greater,
    "ge": ew.greater_equal,
    "eq": ew.equal,
    "ne": ew.not_equal,
}
_UNARY = {"neg": ew.negative, "pos": ew.positive, "abs": ew.abs, "invert": ew.bitwise_invert}
_REVISIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")


def _is_operand(x: Any) -> bool:
    return isinstance(x, (ArrayLike, int, float, complex, list, tuple)) or is_array(x)


def _repeats(count: Any, sequence: Any) -> bool:
    """Whether `count * sequence` is Python's repetition, as it is for NumPy's integer scalars."""
    return (
        type(count) is Handle
        and isinstance(sequence, (list, tuple))
        and count.dtype.kind in "iu"
        and aliasing.is_scalar(count)
    )


def _apply(function: Any, *operands: Any) -> Any:
    if not all(map(_is_operand, operands)):
        return NotImplemented
    if function is ew.multiply and any(map(_repeats, operands, reversed(operands))):
        return NotImplemented
    # Arithmetic among Python scalars gives a Python scalar.
    if all(type(x) in PYTHON_SCALARS or is_weak(x) for x in operands) and function in ew.OPERATIONS:
        return weak(ew.OPERATIONS[function].compute(*operands))
    return function(*operands)


def _divmod(x: Any, y: Any) -> Any:
    quotient = _apply(ew.floor_divide, x, y)
    return quotient if quotient is NotImplemented else (quotient, _apply(ew.remainder, x, y))


def _operator(function: Any, *, reflected: bool = False) -> Method:
    def general(self: Any, other: Any) -> Any:
        return _apply(function, other, self) if reflected else _apply(function, self, other)

    operation = ew.OPERATIONS.get(function)
    if (
        operation is None
        or "f" not in operation.domain.kinds
        or not isinstance(operation.on_values, Elementwise)
    ):
        return general
    primitive = operation.on_values

    def operator(self: Any, other: Any) -> Any:
        # Floats of one dtype and one trace need no promotion, and are most of what eager derivatives see.
        if type(self) is Handle and isinstance(x := self._value, Tracer):
            trace, dtype, kind = x.trace, x.dtype, type(other)
            if (dtype is FLOAT64 or dtype is FLOAT32) and trace.alive and trace.direct:
                if kind is Handle:
                    y = other._value
                    if type(y) is type(x) and y.trace is trace and y.dtype is dtype:
                        return Handle(
                            trace.binary(primitive, y, x) if reflected else trace.binary(primitive, x, y)
                        )
                elif kind is float or kind is int:
                    y = dtype.type(other)
                    return Handle(
                        trace.binary(primitive, y, x) if reflected else trace.binary(primitive, x, y)
                    )
        return general(self, other)

    return operator


def assign_result(target: Any, result: Any) -> Any:
    """Put the result of an in-place operator, or of `out=`, in its target."""
    value = unbox(result)
    if tuple(value.shape) != target.shape:
        raise ShapeError(
            f"Cannot write a result of shape {tuple(value.shape)} in place to shape {target.shape}."
        )
    if not np.can_cast(dtype_of(value), target.dtype, "same_kind"):
        raise ArgumentTypeError(
            f"Cannot write a {dtype_of(value)} result in place to an array of {target.dtype}."
        )
    value = ops.spread(cast(result, target.dtype), target.shape, placement(target._read()))
    if isinstance(target, Cell):
        target._write(value)
    else:
        aliasing.store(target, value)
    return target


def _in_place(plain_operator: Method) -> Method:
    def operator(self: Any, other: Any) -> Any:
        result = plain_operator(self, other)
        if result is NotImplemented or (type(self) is Handle and aliasing.is_scalar(self)):
            return result
        return assign_result(self, result)

    return operator


def _getitem(self: Any, key: Any) -> Any:
    if type(self) is Handle:
        return indexing.getitem(self, key)
    is_stored_back = isinstance(self, Cell) and is_augmented_assignment(sys._getframe(1))
    if not isinstance(self, Cell) or current_frame() is not None:
        return indexing.getitem(Handle(self._read()) if is_stored_back else manipulation.viewable(self), key)
    part = indexing.read(whole := self._read(), key)
    # What NumPy gives as a view is read-only, since a write to it would never reach the cell.
    backend = placement(part) if part.shape and not is_stored_back else None
    if backend is not None and backend.may_overlap(part, whole):
        return box(backend.read_only(part))
    return box(unshared(part))


def _setitem(self: Any, key: Any, source: Any) -> None:
    if isinstance(self, Cell):
        self._write(unshared(indexing.written(self._read(), key, source)))
    else:
        indexing.setitem(self, key, source)


def _reversed_axes(self: Any) -> Any:
    return manipulation.permute_dims(self, range(self.ndim)[::-1])


def _namespace(self: Any, /, *, api_version: str | None = None) -> Any:
    if api_version is not None and api_version not in _REVISIONS:
        raise ArgumentValueError(f"xp serves the revisions {', '.join(_REVISIONS)}, not {api_version!r}.")
    return sys.modules["xpgrad.core.xp"]


def install() -> None:
    members: dict[str, Any] = {
        "__getitem__": _getitem,
        "__setitem__": _setitem,
        "__array_namespace__": _namespace,
        "__divmod__": _divmod,
        "__rdivmod__": lambda self, other: _divmod(other, self),
        "T": property(_reversed_axes),
        "mT": property(manipulation.matrix_transpose),
        "real": property(ew.real),
        "imag": property(ew.imag),
        **numpy_protocols.METHODS,
    }
    for name, function in _ARITHMETIC.items():
        members[f"__{name}__"] = _operator(function)
        members[f"__r{name}__"] = _operator(function, reflected=True)
        members[f"__i{name}__"] = _in_place(members[f"__{name}__"])
    members |= {f"__{name}__": _operator(function) for name, function in _COMPARISONS.items()}
    members |= {
        f"__{name}__": lambda self, function=function: _apply(function, self)
        for name, function in _UNARY.items()
    }
    for name, member in members.items():
        setattr(ArrayLike, name, member)
    for name in ("__copy__", "__deepcopy__"):
        setattr(Handle, name, lambda self, *memo: self.copy())
