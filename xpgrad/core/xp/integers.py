"""Integers that no one dtype holds: uint64 beside a signed type, or a Python int beside a small array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.core import primitives as ops
from xpgrad.core.handle import ArrayLike, Handle, is_weak
from xpgrad.core.operands import is_array, unbox
from xpgrad.core.values import Value, dtype_of, placement


def _is_integer_array(x: Any) -> bool:
    return (isinstance(x, ArrayLike) or is_array(x)) and not is_weak(x) and dtype_of(x).kind in "iu"


def is_beyond(number: Any, array: Any) -> bool:
    """Whether `number` is a Python integer that the integer dtype of `array` cannot hold."""
    if type(number) is not int or not _is_integer_array(array):
        return False
    limits = np.iinfo(dtype_of(array))
    return not limits.min <= number <= limits.max


def have_no_common_dtype(x1: Any, x2: Any) -> bool:
    """Whether both are integers, and promotion would refuse or round one of them."""
    if _is_integer_array(x1) and _is_integer_array(x2):
        return np.promote_types(dtype_of(x1), dtype_of(x2)).kind == "f"
    return is_beyond(x1, x2) or is_beyond(x2, x1)


def compare_exactly(compare: Callable[..., Value], x1: Any, x2: Any) -> Value:
    """`compare` for integers that have no common dtype."""
    if type(x1) is int or type(x2) is int:
        # Every element is on the same side of the number as 0 is.
        array = unbox(x2 if type(x1) is int else x1)
        signs = [np.int8((x > 0) - (x < 0) if type(x) is int else 0) for x in (x1, x2)]
        return ops.spread(compare(*signs), array.shape, placement(array))
    values = [unbox(x1), unbox(x2)]
    signed = [dtype_of(value).kind == "i" for value in values]
    if_negative = compare(*[np.int8(-flag) for flag in signed])
    as_unsigned = compare(*[ops.convert(value, np.dtype("uint64")) for value in values])
    return ops.where(ops.less(values[signed.index(True)], 0), if_negative, as_unsigned)


def nearest_in(bound: Any, dtype: DType) -> Any:
    """An integer bound as the nearest value of the integer `dtype`. Any other bound unchanged."""
    if dtype.kind not in "iu" or not _is_integer_array(bound):
        return bound
    value, own, wanted = unbox(bound), np.iinfo(dtype_of(bound)), np.iinfo(dtype)
    value = ops.maximum(value, wanted.min) if own.min < wanted.min else value
    value = ops.minimum(value, wanted.max) if own.max > wanted.max else value
    return Handle(ops.convert(value, dtype))
