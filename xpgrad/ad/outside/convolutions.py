"""The convolutions of neural networks as one gather and one product. Their `impl`s write through views."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.ad.outside.mirror import Mirror
from xpgrad.core.primitives.sliding import Axes
from xpgrad.core.values import Value


def _sources(axes: Axes, *, transposed: bool) -> np.ndarray[Any, Any]:
    """For each tap and window, the flat place in the image that it meets, or -1.

    With `transposed`, for each tap and place in the image, the window.
    """
    flat = np.zeros((1, 1), np.int64)
    for axis in axes:
        shifts = np.arange(axis.taps)[:, None] * axis.dilation - axis.padding
        if transposed:
            own, rest = np.divmod(np.arange(axis.size) - shifts, axis.stride)
            own, size = np.where(rest == 0, own, -1), axis.windows
        else:
            own, size = np.arange(axis.windows) * axis.stride + shifts, axis.size
        outer, own = flat[:, None, :, None], own[None, :, None, :]
        joined = np.where((outer >= 0) & (own >= 0) & (own < size), outer * size + own, -1)
        flat = joined.reshape(math.prod(joined.shape[:2]), math.prod(joined.shape[2:]))
    return flat


def _merged(xp: Any, x: Value, kept: int) -> Value:
    return xp.reshape(x, (*x.shape[:kept], math.prod(x.shape[kept:])))


def _patches(xp: Any, x: Value, axes: Axes, *, transposed: bool = False) -> Value:
    """By example, group, channel and tap together, and place."""
    sources = _sources(axes, transposed=transposed)
    padded = xp.concat([xp.zeros((*x.shape[:3], 1), dtype=x.dtype), _merged(xp, x, 3)], axis=3)
    taken = xp.take(padded, sources.ravel() + 1, axis=3)
    return xp.reshape(taken, (*x.shape[:2], x.shape[2] * sources.shape[0], sources.shape[1]))


def features(backend: Mirror, image: Value, kernel: Value, *, axes: Axes) -> Value:
    xp = backend.xp
    found = _merged(xp, kernel, 2) @ _patches(xp, image, axes)
    return xp.reshape(found, (*found.shape[:3], *(axis.windows for axis in axes)))


def image(backend: Mirror, features: Value, kernel: Value, *, axes: Axes) -> Value:
    xp = backend.xp
    found = _merged(xp, xp.moveaxis(kernel, 1, 2), 2) @ _patches(xp, features, axes, transposed=True)
    return xp.reshape(found, (*found.shape[:3], *(axis.size for axis in axes)))


def kernel(backend: Mirror, image: Value, features: Value, *, axes: Axes) -> Value:
    xp = backend.xp
    found = xp.sum(_merged(xp, features, 3) @ _patches(xp, image, axes).mT, axis=0)
    return xp.reshape(found, (*found.shape[:2], image.shape[2], *(axis.taps for axis in axes)))
