"""Checking the numbers that configure training, whether they are plain or traced."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.handle import ArrayLike
from xpgrad.core.operands import is_array, unbox
from xpgrad.core.values import Tracer, Value, concrete, dtype_of, placement
from xpgrad.errors import ArgumentValueError, ConversionError

FLOAT64 = np.dtype("float64")


def known_true(flag: Value) -> bool:
    """For a check that raises: a guard under `jit`, and False in a loop's body, where it cannot be made."""
    try:
        return bool(concrete(flag, bool))
    except ConversionError:
        return False


def as_real(given: Any) -> Value | None:
    """One real number in any form, as a float64 value; None if it is anything else."""
    if not isinstance(given, ArrayLike) and isinstance(given, numbers.Real):
        return np.float64(given)
    if not (isinstance(given, ArrayLike) or is_array(given)):
        return None
    value = unbox(given)
    if math.prod(value.shape) != 1 or dtype_of(value).kind == "c":
        return None
    if isinstance(value, Tracer):
        return ops.convert(ops.reshaped(value, ()), FLOAT64)
    return np.float64((placement(value) or NUMPY).to_numpy(value).item())


def checked(name: str, given: Any, below: float | None = math.inf) -> Value:
    """A number from 0 up to `below`, as a float64 value. With None it may be infinite."""
    if (value := as_real(given)) is not None:
        fits = ops.less_equal(0.0, value)
        if not known_true(
            ops.logical_not(fits if below is None else ops.logical_and(fits, ops.less(value, below)))
        ):
            return value
    bound = "" if below in (None, math.inf) else f" and below {below}"
    raise ArgumentValueError(f"{name} must be a number that is at least 0{bound}; got {given!r}.")


def whole(name: str, given: Any, least: int) -> int:
    value = as_real(given)
    if value is None or not (number := float(concrete(value, float))).is_integer() or number < least:
        raise ArgumentValueError(f"{name} must be a whole number that is at least {least}; got {given!r}.")
    return int(number)
