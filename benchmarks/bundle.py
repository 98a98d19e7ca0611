"""A bundle-adjustment problem in the camera model of "Bundle Adjustment in the Large"."""

from typing import Any, NamedTuple

import numpy as np


class Scene(NamedTuple):
    cameras: Any
    points: Any
    camera_of: Any
    point_of: Any
    seen: Any


def scene(observations: int = 30_000, cameras: int = 50, points: int = 7_000) -> Scene:
    """A camera is a rotation vector, a translation, a focal length and two distortions."""
    random = np.random.default_rng(0)
    spread, centre = [0.3] * 3 + [0.5] * 3 + [20, 0.01, 0.001], [0] * 5 + [-10, 500, 0, 0]
    return Scene(
        random.normal(centre, spread, (cameras, 9)),
        random.normal(size=(points, 3)),
        random.integers(cameras, size=observations),
        random.integers(points, size=observations),
        random.normal(0, 50, (observations, 2)),
    )


def projected(xp: Any, camera: Any, point: Any) -> Any:
    """For one camera and one point, or for a stack of each."""
    angle = xp.sqrt(xp.sum(camera[..., :3] ** 2, axis=-1, keepdims=True))
    axis, cos, sin = camera[..., :3] / angle, xp.cos(angle), xp.sin(angle)
    along = xp.sum(axis * point, axis=-1, keepdims=True)
    moved = cos * point + sin * xp.linalg.cross(axis, point) + (1 - cos) * along * axis + camera[..., 3:6]
    flat = -moved[..., :2] / moved[..., 2:]
    square = xp.sum(flat**2, axis=-1, keepdims=True)
    return flat * (camera[..., 6:7] * (1 + square * (camera[..., 7:8] + square * camera[..., 8:])))
