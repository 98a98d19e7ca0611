"""PyTorch's initialisers. Each fills a cell or an array from the default generator, and returns it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import xp
from xpgrad.core.frames import following
from xpgrad.core.operands import is_plain_array, unbox
from xpgrad.core.random import default_generator
from xpgrad.core.values import Shape, dtype_of, placement
from xpgrad.errors import ArgumentValueError, MutationError, ShapeError
from xpgrad.nn.functional.arguments import one_of

__all__ = [
    "calculate_gain",
    "constant_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

# A draw needs several times its own size, so a large array is drawn in pieces of this many elements.
_PIECE = 1 << 20
_WORTH_COMPILING = 4 * _PIECE
_GAINS = {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4, "sigmoid": 1, "linear": 1} | {
    f"{kind}{rank}d": 1 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)
}

M = TypeVar("M")
_skipping = ContextVar("xpgrad_skipping_draws", default=False)


def _require_writable(tensor: Any) -> None:
    if is_plain_array(tensor) and not (placement(tensor) or NUMPY).is_writable(tensor):
        raise MutationError(
            "This array is read-only, as a part of a parameter is. Fill a copy and assign it: "
            "weight[:n] = nn.init.normal_(xp.empty_like(weight[:n]))."
        )


def _fill(tensor: Any, make: Callable[[Shape, DType], Any]) -> Any:
    _require_writable(tensor)
    value = unbox(tensor)
    with following(placement(value)):
        tensor[...] = make(tuple(value.shape), dtype_of(value))
    return tensor


def _draw(tensor: Any, draw: Callable[[int, DType], Any]) -> Any:
    def make(shape: Shape, dtype: DType) -> Any:
        if dtype.kind == "c":
            real, imaginary = xp.unstack(make((2, *shape), np.finfo(dtype).dtype))
            return real + imaginary * 1j
        size, working = math.prod(shape), np.promote_types(dtype, np.float32)
        piece: Callable[[], Any] = functools.partial(draw, _PIECE, working)
        if size >= _WORTH_COMPILING:
            from xpgrad.compiler.jit import jit

            piece = jit(piece)
        pieces = [piece() for _ in range(size // _PIECE)]
        return xp.reshape(xp.concat([*pieces, draw(size % _PIECE, working)]), shape)

    return tensor if _skipping.get() else _fill(tensor, make)


def skip_init(module_cls: Callable[..., M], *args: Any, **kwargs: Any) -> M:
    """`module_cls(*args, **kwargs)` with zeros for what `nn.init` would draw, to load weights into."""
    token = _skipping.set(True)
    try:
        return module_cls(*args, **kwargs)
    finally:
        _skipping.reset(token)


def constant_(tensor: Any, val: float) -> Any:
    """`val` everywhere."""
    _require_writable(tensor)
    tensor[...] = val
    return tensor


def zeros_(tensor: Any) -> Any:
    """0 everywhere."""
    return constant_(tensor, 0)


def ones_(tensor: Any) -> Any:
    """1 everywhere."""
    return constant_(tensor, 1)


def eye_(tensor: Any) -> Any:
    """The identity matrix."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_ fills a matrix, not an array of shape {tensor.shape}.")
    return _fill(tensor, lambda shape, dtype: xp.eye(*shape, dtype=dtype))


def uniform_(tensor: Any, a: float = 0.0, b: float = 1.0) -> Any:
    """Uniform between `a` and `b`."""
    return _draw(tensor, lambda size, dtype: default_generator.uniform(size, low=a, high=b, dtype=dtype))


def normal_(tensor: Any, mean: float = 0.0, std: float = 1.0) -> Any:
    """Normal. The two parts of a complex number share the variance."""
    std /= math.sqrt(2) if dtype_of(unbox(tensor)).kind == "c" else 1
    return _draw(tensor, lambda size, dtype: default_generator.normal(size, mean=mean, std=std, dtype=dtype))


def trunc_normal_(tensor: Any, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0) -> Any:
    """Normal, given that it lies between `a` and `b`."""
    # Drawn in the lower tail, where probabilities do not round to 1.
    scale = -std if a + b > 2 * mean else std
    low, high = (math.erfc((mean - bound) / scale / math.sqrt(2)) / 2 for bound in (a, b))
    if not a < b or low == high:
        raise ArgumentValueError(f"No draw with mean {mean} and deviation {std} lies between {a} and {b}.")

    def draw(size: int, dtype: DType) -> Any:
        standard = xp.special.ndtri(default_generator.uniform(size, low=low, high=high))
        return xp.clip(xp.astype(standard * scale + mean, dtype), a, b)

    return _draw(tensor, draw)


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's deviation that suits a nonlinearity. `param` is the slope of "leaky_relu"."""
    if one_of(nonlinearity, "nonlinearity", "leaky_relu", *_GAINS) == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return _GAINS[nonlinearity]


def _deviation(tensor: Any, gain: float, mode: str) -> float:
    if tensor.ndim < 2:
        raise ShapeError(f"A fan-in needs at least two axes; the shape is {tensor.shape}.")
    out, into = (size * math.prod(tensor.shape[2:]) for size in tensor.shape[:2])
    return gain / math.sqrt({"fan_in": into, "fan_out": out, "both": (into + out) / 2}[mode] or 1)


def _kaiming(tensor: Any, a: float, mode: str, nonlinearity: str) -> float:
    return _deviation(tensor, calculate_gain(nonlinearity, a), one_of(mode, "mode", "fan_in", "fan_out"))


def _uniform_with(tensor: Any, deviation: float) -> Any:
    return uniform_(tensor, -math.sqrt(3) * deviation, math.sqrt(3) * deviation)


def xavier_uniform_(tensor: Any, gain: float = 1.0) -> Any:
    """Uniform, with a variance of `2 * gain ** 2 / (fan_in + fan_out)`."""
    return _uniform_with(tensor, _deviation(tensor, gain, "both"))


def xavier_normal_(tensor: Any, gain: float = 1.0) -> Any:
    """Normal, with a variance of `2 * gain ** 2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0, _deviation(tensor, gain, "both"))


def kaiming_uniform_(
    tensor: Any, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Any:
    """Uniform, with a variance of `calculate_gain(nonlinearity, a) ** 2 / fan`."""
    return _uniform_with(tensor, _kaiming(tensor, a, mode, nonlinearity))


def kaiming_normal_(tensor: Any, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu") -> Any:
    """Normal, with a variance of `calculate_gain(nonlinearity, a) ** 2 / fan`."""
    return normal_(tensor, 0, _kaiming(tensor, a, mode, nonlinearity))


def orthogonal_(tensor: Any, gain: float = 1.0) -> Any:
    """`gain` times a random matrix with orthonormal rows or columns. The later axes count as one."""
    if tensor.ndim < 2:
        raise ShapeError(f"orthogonal_ needs at least two axes; the shape is {tensor.shape}.")

    def make(shape: Shape, dtype: DType) -> Any:
        rows, columns = shape[0], math.prod(shape[1:])
        q, r = xp.linalg.qr(default_generator.normal((max(rows, columns), min(rows, columns))))
        q = q * (xp.sign(xp.linalg.diagonal(r)) * gain)
        return xp.reshape(q.mT if rows < columns else q, shape)

    return tensor if _skipping.get() else _fill(tensor, make)
