"""Resize, Upsample and GridSample. A resize is a weighted gather along each axis in turn."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.nn import functional as F
from xpgrad.onnx.ops.table import Context, axis_of, cast, dtype, ints, op, placed
from xpgrad.onnx.tensors import HostArray

_ROUNDINGS: dict[str, Any] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
)


def _sources(transform: str, size: int, count: int, scale: float, region: tuple[float, float]) -> HostArray:
    """Where in an axis of `size` each of `count` results lies."""
    x, length = np.arange(count, dtype=float), scale * size
    if transform == "align_corners":
        return x * (size - 1) / max(count - 1, 1)
    if transform == "tf_crop_and_resize":
        shares = x / (length - 1) if length > 1 else x * 0 + 0.5
        return (region[0] + shares * (region[1] - region[0])) * (size - 1)
    if transform == "pytorch_half_pixel" and count == 1:
        return x
    if transform in ("asymmetric", "tf_half_pixel_for_nn"):
        return (x + 0.5 * (transform != "asymmetric")) / scale
    return (
        (x + 0.5) / scale - 0.5 + (size / 2 * (1 - count / length) if transform.endswith("symmetric") else 0)
    )


def _weights(distance: HostArray, mode: str, a: float) -> HostArray:
    if mode != "cubic":
        return np.asarray(np.maximum(1 - distance, 0))
    near, far = (
        ((a + 2) * distance - a - 3) * distance**2 + 1,
        a * (((distance - 5) * distance + 8) * distance - 4),
    )
    return np.where(distance <= 1, near, np.where(distance < 2, far, 0))


def _given(array: Any) -> bool:
    return array is not None and np.size(array) > 0


@op(
    "Resize",
    static="roi scales sizes",
    choices={
        "mode": ("nearest", "linear", "cubic"),
        "nearest_mode": _ROUNDINGS,
        "coordinate_transformation_mode": _TRANSFORMS,
        "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    },
)
def _resize(
    x: Any,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    mode: str,
    context: Context | None,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "asymmetric",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
    keep_aspect_ratio_policy: str = "stretch",
    nearest_mode: str = "floor",
) -> Any:
    is_old = context is None or context.step.opset < 11
    if context is not None and is_old:
        roi, scales = None, roi
    chosen = [axis_of(axis, x.ndim) for axis in (range(x.ndim) if axes is None else axes)]
    old, own, transform = (
        np.array([x.shape[axis] for axis in chosen]),
        dtype(x),
        coordinate_transformation_mode,
    )
    if not _given(sizes):
        factors = np.asarray(scales, np.float32)
        counts = ints(np.floor(factors * old.astype(np.float32)))
    elif keep_aspect_ratio_policy == "stretch":
        factors, counts = sizes / old, ints(sizes)
    else:
        factors = np.full(
            len(old), (np.min if keep_aspect_ratio_policy == "not_larger" else np.max)(sizes / old)
        )
        counts = ints(np.floor(factors * old + 0.5))
    regions = np.reshape(roi, (2, -1)).T.tolist() if _given(roi) else [(0, 1)] * len(old)
    for axis, size, count, scale, region in zip(
        chosen, ints(old), counts, factors.tolist(), regions, strict=True
    ):
        at, column = _sources(transform, size, count, scale, region), (count, *(1,) * (x.ndim - axis - 1))
        if np.array_equal(at, np.arange(size)):
            continue
        if mode == "nearest":
            # Sums of halves and thirds must not round to the other side of a tie.
            nearest = _ROUNDINGS["ceil" if is_old and scale < 1 else nearest_mode](np.round(at, 9))
            x = xp.take(x, placed(np.clip(nearest, 0, size - 1).astype(np.int64)), axis=axis)
        else:
            x, squeeze = cast(x, np.promote_types(dtype(x), np.float32)), min(scale, 1) if antialias else 1
            reach = math.ceil((2 if mode == "cubic" else 1) / squeeze)
            taps = np.floor(at).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
            weights = _weights(np.abs(taps - at) * squeeze, mode, cubic_coeff_a)
            weights = weights * ((taps >= 0) & (taps < size)) if exclude_outside else weights
            weights = (weights / np.where((total := weights.sum(0)) == 0, 1, total)).astype(dtype(x))
            x = sum(
                xp.take(x, placed(np.clip(tap, 0, size - 1)), axis=axis) * placed(weight.reshape(column))
                for tap, weight in zip(taps, weights)
            )
        if transform == "tf_crop_and_resize":
            x = xp.where(placed(((at < 0) | (at > size - 1)).reshape(column)), extrapolation_value, x)
    return cast(x, own) if own.kind != "f" or own.itemsize < 4 else x


@op("Upsample", static="scales", since=7, choices={"mode": ("nearest", "linear")})
def _upsample(x: Any, scales: Any, *, mode: str) -> Any:
    return _resize(x, None, scales, mode=mode, context=None)


@op(
    "GridSample",
    choices={"mode": ("linear", "bilinear", "nearest"), "padding_mode": ("zeros", "border", "reflection")},
)
def _grid_sample(x: Any, grid: Any, *, align_corners: int, mode: str, padding_mode: str) -> Any:
    return F.grid_sample(
        x, grid, "nearest" if mode == "nearest" else "bilinear", padding_mode, bool(align_corners)
    )
