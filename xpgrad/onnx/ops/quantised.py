"""Quantising to whole bytes or more, and arithmetic on the results."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.core import xp
from xpgrad.onnx.ops.shapes import part
from xpgrad.onnx.ops.table import axis_of, cast, dtype, op
from xpgrad.onnx.ops.windows import convolve
from xpgrad.onnx.tensors import dtype_for

_SUMS, _SINGLE = np.dtype("int32"), np.dtype("float32")


def _lined_up(table: Any, x: Any, axis: int, block_size: int) -> Any:
    """A scale or zero point for each element of `x`."""
    if table.size == 1:
        return xp.reshape(table, ())
    axis = axis_of(axis, x.ndim)
    if block_size:
        return part(xp.repeat(table, block_size, axis=axis), axis, range(x.shape[axis]))
    return xp.reshape(table, (-1, *(1,) * (x.ndim - axis - 1)))


def _saturated(x: Any, zero: Any, to: DType) -> Any:
    x = xp.round(cast(x, _SINGLE))
    return cast(
        xp.clip(x if zero is None else x + cast(zero, _SINGLE), np.iinfo(to).min, np.iinfo(to).max), to
    )


def _centred(x: Any, zero: Any, axis: int = 0, block_size: int = 0) -> Any:
    return (
        cast(x, _SUMS) if zero is None else cast(x, _SUMS) - cast(_lined_up(zero, x, axis, block_size), _SUMS)
    )


@op("QuantizeLinear", settings="scale")
def _quantise(
    x: Any,
    scale: Any,
    zero: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
) -> Any:
    to = dtype(zero) if zero is not None else dtype_for(output_dtype or "UINT8")
    working = dtype_for(precision) if precision else dtype(scale)
    ratio = cast(x, working) / cast(_lined_up(scale, x, axis, block_size), working)
    return _saturated(ratio, None if zero is None else _lined_up(zero, x, axis, block_size), to)


@op("DequantizeLinear", settings="scale")
def _dequantise(
    x: Any, scale: Any, zero: Any = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Any:
    y = cast(_centred(x, zero, axis, block_size), _SINGLE) * cast(
        _lined_up(scale, x, axis, block_size), _SINGLE
    )
    return cast(y, dtype_for(output_dtype) if output_dtype else dtype(scale))


@op("MatMulInteger")
def _integer_product(a: Any, b: Any, a_zero: Any = None, b_zero: Any = None) -> Any:
    def centred(x: Any, zero: Any, axis: int) -> Any:
        return (
            cast(x, _SUMS) - cast(zero, _SUMS)
            if zero is not None and zero.ndim > 1
            else _centred(x, zero, axis)
        )

    return xp.matmul(centred(a, a_zero, -2), centred(b, b_zero, -1))


@op("QLinearMatMul", settings="a_scale b_scale scale")
def _quantised_product(
    a: Any, a_scale: Any, a_zero: Any, b: Any, b_scale: Any, b_zero: Any, scale: Any, zero: Any
) -> Any:
    a_scale = a_scale if a_scale.ndim > 1 else _lined_up(a_scale, a, -2, 0)
    factor = cast(a_scale, _SINGLE) * cast(b_scale, _SINGLE) / cast(scale, _SINGLE)
    return _saturated(cast(_integer_product(a, b, a_zero, b_zero), _SINGLE) * factor, zero, dtype(zero))


@op("ConvInteger")
def _integer_convolution(
    x: Any,
    w: Any,
    x_zero: Any = None,
    w_zero: Any = None,
    *,
    auto_pad: str,
    group: int,
    dilations: Any = None,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Any:
    options = {"dilations": dilations, "pads": pads, "strides": strides}
    return convolve(_centred(x, x_zero), _centred(w, w_zero), auto_pad=auto_pad, group=group, **options)
