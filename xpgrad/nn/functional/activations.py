"""Activations. At a kink each takes PyTorch's slope."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.eager_kernels import SMALLEST, is_worth_compiling
from xpgrad.core.frames import as_layer, current_frame
from xpgrad.core.operands import array_value, as_axis, box, is_plain_array, unbox
from xpgrad.core.values import dtype_of
from xpgrad.core.xp.elementwise import logistic
from xpgrad.errors import ArgumentValueError, ShapeError
from xpgrad.nn.functional.arguments import delivered, floats, fused, one_of, result_as

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772848170429916717, 1.0507009873554804934193349852946


def held(x: Any) -> Any:
    """`x` with no derivative, for a shift or scale that cancels in the result."""
    return box(ops.stop_gradient(unbox(x)))


def _selected(result: Any, input: Any, inplace: bool) -> Any:
    """For a function that only picks elements and constants. A float input keeps its dtype."""
    dtype = dtype_of(array_value(input))
    return delivered(result_as(result, dtype) if dtype.kind == "f" else result, input, inplace)


def _by_element(function: Callable[..., Any], input: Any, *numbers: Any) -> Any:
    (x,), dtype = floats(input)
    return result_as(fused(function, x, *numbers, when=x.size >= SMALLEST, rows=x.ndim), dtype)


def relu(input: Any, inplace: bool = False) -> Any:
    """`max(x, 0)`. The derivative at 0 is 0."""
    if is_plain_array(input) and current_frame() is None:  # Several times faster, with no slope to get right.
        return delivered(xp.maximum(input, 0), input, inplace)
    return delivered(as_layer("Relu", xp.where(xp.less_equal(input, 0), 0, input), input), input, inplace)


def threshold(input: Any, threshold: float, value: float, inplace: bool = False) -> Any:
    """`x` above the threshold, else `value`."""
    return _selected(xp.where(xp.less_equal(input, threshold), value, input), input, inplace)


def hardtanh(input: Any, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> Any:
    """`x` clipped. The derivative at either bound is 0."""
    if min_val > max_val:
        raise ArgumentValueError(f"min_val ({min_val}) must not exceed max_val ({max_val}).")
    capped = xp.where(xp.greater_equal(input, max_val), max_val, input)
    return _selected(xp.where(xp.less_equal(input, min_val), min_val, capped), input, inplace)


def relu6(input: Any, inplace: bool = False) -> Any:
    """`x` clipped to lie between 0 and 6."""
    return hardtanh(input, 0, 6, inplace)


def leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Any:
    """`x` above 0, else `negative_slope * x`."""
    (x,), dtype = floats(input)
    return delivered(result_as(xp.where(x > 0, x, xp.multiply(x, negative_slope)), dtype), input, inplace)


def prelu(input: Any, weight: Any) -> Any:
    """`leaky_relu` with one learnt slope, or one for each channel."""
    (x, slope), dtype = floats(input, weight)
    count, channels = math.prod(slope.shape), x.shape[1] if x.ndim > 1 else 1
    if slope.ndim > 1 or count not in (1, channels):
        raise ShapeError(f"prelu: {channels} channels need 1 or {channels} slopes, not shape {slope.shape}.")
    return result_as(leaky_relu(x, xp.reshape(slope, (count, *(1,) * (x.ndim - 2)) * (count > 1))), dtype)


def _elu(x: Any, height: Any, width: Any, scale: Any = None) -> Any:
    positive = x > 0
    bent = xp.where(positive, x, xp.expm1(xp.where(positive, 0, x) / width) * height)
    return bent if scale is None else bent * scale


def elu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Any:
    """`x` above 0, else `alpha * (exp(x) - 1)`."""
    return delivered(_by_element(_elu, input, alpha, 1), input, inplace)


def celu(input: Any, alpha: float = 1.0, inplace: bool = False) -> Any:
    """`x` above 0, else `alpha * (exp(x / alpha) - 1)`."""
    if alpha == 0:
        raise ArgumentValueError("celu divides by alpha, which must not be 0.")
    return delivered(_by_element(_elu, input, alpha, alpha), input, inplace)


def selu(input: Any, inplace: bool = False) -> Any:
    """The scaled `elu` that keeps a mean of 0 and a variance of 1."""
    return delivered(_by_element(_elu, input, _SELU_ALPHA, 1, _SELU_SCALE), input, inplace)


def tanh(input: Any) -> Any:
    """The hyperbolic tangent."""
    return xp.tanh(input)


def sigmoid(input: Any) -> Any:
    """`1 / (1 + exp(-x))`."""
    (x,), dtype = floats(input)
    return result_as(logistic(x), dtype)


def _logsigmoid(x: Any) -> Any:
    return -xp.logaddexp(-x, 0)


def logsigmoid(input: Any) -> Any:
    """`log(sigmoid(x))`, without overflow."""
    return _by_element(_logsigmoid, input)


def _gelu(x: Any) -> Any:
    return x * xp.special.ndtr(x)


def _gelu_by_tanh(x: Any) -> Any:
    # (1 + tanh(u)) / 2 is logistic(2 u), which does not cancel for negative u.
    scale = 2 * math.sqrt(2 / math.pi)
    return x * logistic(x * (xp.square(x) * (0.044715 * scale) + scale))


def gelu(input: Any, approximate: str = "none") -> Any:
    """`x` times the normal distribution function, or times its "tanh" approximation."""
    is_exact = one_of(approximate, "approximate", "none", "tanh") == "none"
    result = _by_element(_gelu if is_exact else _gelu_by_tanh, input)
    return as_layer("Gelu", result, input, approximate=approximate)


def _silu(x: Any) -> Any:
    return x * logistic(x)


def silu(input: Any, inplace: bool = False) -> Any:
    """`x * sigmoid(x)`."""
    return delivered(_by_element(_silu, input), input, inplace)


def _softplus(x: Any, beta: Any, threshold: Any) -> Any:
    scaled = x * beta
    return xp.where(scaled > threshold, x, xp.logaddexp(scaled, 0) / beta)


def softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    """`log(1 + exp(beta * x)) / beta`, and `x` where `beta * x` is above the threshold."""
    return _by_element(_softplus, input, beta, threshold)


def _mish(x: Any) -> Any:
    return x * xp.tanh(xp.logaddexp(x, 0))


def mish(input: Any, inplace: bool = False) -> Any:
    """`x * tanh(softplus(x))`."""
    return delivered(_by_element(_mish, input), input, inplace)


def _hardsigmoid(x: Any) -> Any:
    return (hardtanh(x, -3, 3) + 3) / 6


def hardsigmoid(input: Any, inplace: bool = False) -> Any:
    """`x / 6 + 1 / 2`, clipped to lie between 0 and 1."""
    return delivered(_by_element(_hardsigmoid, input), input, inplace)


def _hardswish(x: Any) -> Any:
    return x * _hardsigmoid(x)


def hardswish(input: Any, inplace: bool = False) -> Any:
    """`x * hardsigmoid(x)`."""
    return delivered(_by_element(_hardswish, input), input, inplace)


def softsign(input: Any) -> Any:
    """`x / (1 + |x|)`."""
    (x,), dtype = floats(input)
    return result_as(x / (xp.abs(x) + 1), dtype)


def tanhshrink(input: Any) -> Any:
    """`x - tanh(x)`."""
    (x,), dtype = floats(input)
    return result_as(x - xp.tanh(x), dtype)


def hardshrink(input: Any, lambd: float = 0.5) -> Any:
    """0 within `lambd` of 0, else `x`."""
    (x,), dtype = floats(input)
    return result_as(xp.where(xp.abs(x) <= lambd, 0, x), dtype)


def softshrink(input: Any, lambd: float = 0.5) -> Any:
    """`x` moved towards 0 by `lambd`, and no further."""
    if lambd < 0:
        raise ArgumentValueError(f"lambd must be at least 0; got {lambd}.")
    (x,), dtype = floats(input)
    return result_as(xp.where(xp.abs(x) <= lambd, 0, x - xp.sign(x) * lambd), dtype)


def glu(input: Any, dim: int = -1) -> Any:
    """The first half of an axis times the sigmoid of the second."""
    x = array_value(input)
    axis = as_axis(dim, len(x.shape))
    half, odd = divmod(x.shape[axis], 2)
    if odd:
        raise ShapeError(f"glu halves axis {dim}, but its size is {x.shape[axis]}.")
    first, second = (box(ops.slice_axis(x, axis, range(start, start + half))) for start in (0, half))
    return first * sigmoid(second)


def _along_axis(function: Callable[..., Any], input: Any, dim: int | None, dtype: Any) -> Any:
    (x,), dtype = floats(input if dtype is None else xp.astype(input, dtype))
    if dim is None and x.ndim > 2:
        raise ArgumentValueError("Pass dim: with more than two axes, libraries differ in which they assume.")
    if not x.ndim:
        return result_as(function(x, axis=None), dtype)
    axis = as_axis(-1 if dim is None else dim, x.ndim)
    is_large = is_worth_compiling(x.size, 2 * SMALLEST, x.shape[axis:])
    result = fused(function, x, when=is_large, rows=axis, axis=axis - x.ndim)
    return result_as(
        as_layer("Softmax" if function is _softmax else "LogSoftmax", result, x, axis=axis), dtype
    )


def _shifted(x: Any, axis: int | None) -> Any:
    return x if 0 in x.shape else x - xp.max(held(x), axis=axis, keepdims=True)


def _softmax(x: Any, *, axis: int | None) -> Any:
    weights = xp.exp(_shifted(x, axis))
    return weights / xp.sum(weights, axis=axis, keepdims=True)


def softmax(input: Any, dim: int | None = None, *, dtype: Any = None) -> Any:
    """`exp(x) / sum(exp(x))` along `dim`, which may be left out for a vector or the rows of a matrix."""
    return _along_axis(_softmax, input, dim, dtype)


def softmin(input: Any, dim: int | None = None, *, dtype: Any = None) -> Any:
    """`softmax(-x)`."""
    return softmax(xp.multiply(input, -1.0), dim, dtype=dtype)


def _log_softmax(x: Any, *, axis: int | None) -> Any:
    shifted = _shifted(x, axis)
    return shifted if 0 in x.shape else shifted - xp.log(xp.sum(xp.exp(shifted), axis=axis, keepdims=True))


def log_softmax(input: Any, dim: int | None = None, *, dtype: Any = None) -> Any:
    """`log(softmax(x))`, without overflow."""
    return _along_axis(_log_softmax, input, dim, dtype)
