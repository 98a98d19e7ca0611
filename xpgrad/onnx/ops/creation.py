"""Constants, ranges and random draws."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.core import xp
from xpgrad.core.random import Generator, default_generator
from xpgrad.onnx.ops import table
from xpgrad.onnx.ops.table import Context, Known, available, ints, one, op


@op("Constant")
def _constant(
    *,
    value: Any = None,
    sparse_value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    forms = (value, None), (sparse_value, None), (value_float, "f4"), (value_floats, "f4")
    return next(
        np.asarray(x, own) for x, own in (*forms, (value_int, "i8"), (value_ints, "i8")) if x is not None
    )


@op("ConstantOfShape", static="shape")
def _constant_of_shape(shape: Any, *, value: Any = None) -> Any:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), ints(shape))


@op("Range", static="start limit delta")
def _range(start: Any, limit: Any, delta: Any, *, stash_type: int = 1) -> Any:
    count = max(math.ceil((one(limit) - one(start)) / one(delta)), 0)
    return (one(start) + np.arange(count) * one(delta)).astype(start.dtype)


@op("EyeLike", takes_anything=True)
def _eye_like(x: Any, *, k: int, dtype: DType | None = None) -> Any:
    return Known(np.eye(*x.shape, k=k, dtype=dtype or table.dtype(x)))  # type: ignore[call-overload]


def _generator(seed: float | None) -> Generator:
    return default_generator if seed is None else Generator(int(np.float64(seed).view(np.uint64)))


@op("RandomUniform RandomUniformLike", takes_anything=True)
def _uniform(
    x: Any = None, *, low: float, high: float, shape: Any = None, dtype: Any = None, seed: Any = None
) -> Any:
    own = available(dtype or table.dtype(x))
    return _generator(seed).uniform(tuple(shape if x is None else x.shape), low=low, high=high, dtype=own)


@op("RandomNormal RandomNormalLike", takes_anything=True)
def _normal(
    x: Any = None, *, mean: float, scale: float, shape: Any = None, dtype: Any = None, seed: Any = None
) -> Any:
    own = available(dtype or table.dtype(x))
    return _generator(seed).normal(tuple(shape if x is None else x.shape), mean=mean, std=scale, dtype=own)


@op("Dropout", static="ratio training_mode", is_random=True)
def _dropout(
    x: Any,
    ratio: Any = None,
    training_mode: Any = None,
    *,
    context: Context,
    seed: Any = None,
    is_test: int = 1,
) -> Any:
    """Before opset 12 a graph cannot ask for training, and every runtime passes `x` through."""
    share = 0.5 if ratio is None else one(ratio)
    if training_mode is None or not one(training_mode) or not share:
        mask_dtype = xp.bool if context.step.opset >= 10 else x.dtype
        return (x, xp.ones(x.shape, dtype=mask_dtype)) if context.wants(1) else x
    kept = _generator(seed).bernoulli(x.shape, p=1 - share)
    return xp.where(kept, xp.divide(x, 1 - share), 0), kept
