"""The directions and weights along which derivatives are compared."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xpgrad.testing.checking.vectors import Host, Layout, largest, length

# With up to this many real numbers in all, each is moved alone.
MOST_UNIT_DIRECTIONS = 64
_RANDOM_DIRECTIONS = 3
# Arrays are moved together if their gradients' sizes are within this factor, and there are enough groups.
_GROUP_WIDTH = 2.0**12
_MOST_GROUPS = 4
# Never 1, which would hide a rule that ignores its cotangent.
LOSS_WEIGHT = -0.75


class Directions(NamedTuple):
    """`vectors` has one in each row. Those of one group move the same elements."""

    vectors: Host
    labels: list[str]
    groups: Host
    are_units: bool


def signed(rng: np.random.Generator, count: int) -> Host:
    """Random numbers that are not near 0, and that every float dtype holds exactly."""
    whole = rng.integers(-512, 512, count, np.int16)
    return (whole + np.where(whole < 0, np.int16(-512), np.int16(512))) / 1024  # type: ignore[no-any-return]


def balancing(sizes: Host, limit: float) -> Host:
    """Powers of two, within `limit` of 1, that bring things of these sizes to one size."""
    known = (sizes > 0) & np.isfinite(sizes)
    if not known.any():
        return np.ones(sizes.shape)
    logs = np.log2(sizes, out=np.zeros(sizes.shape), where=known)
    middle, most = (logs[known].min() + logs[known].max()) / 2, np.floor(np.log2(limit))
    return np.exp2(np.clip(np.round(np.where(known, middle - logs, 0)), -most, most))


def unit_directions(inputs: Layout) -> Directions:
    labels = list(map(inputs.label, range(inputs.size)))
    return Directions(np.eye(inputs.size), labels, np.arange(inputs.size), True)


def _grouped(sizes: dict[int, float]) -> list[list[int]]:
    groups: list[list[int]] = []
    for number in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if not groups or (sizes[groups[-1][0]] > _GROUP_WIDTH * sizes[number] and len(groups) < _MOST_GROUPS):
            groups.append([])
        groups[-1].append(number)
    return groups


def random_directions(inputs: Layout, point: Host, gradient: Host, *, apart: bool = False) -> Directions:
    """A few directions that move many arrays at once, or with `apart` each alone.

    An array moves the further the smaller its `gradient` is, so that a bias counts as much as a matrix. The
    gradient may be wrong: it only sets the scale. One direction moves each element in proportion to its size.
    """
    rng = np.random.default_rng(0)
    sizes = {
        n: float(length(gradient[span])) for n, span in enumerate(inputs.spans) if span.stop > span.start
    }
    sizes = {n: size if np.isfinite(size) else 0.0 for n, size in sizes.items()}
    groups = [[n] for n in sizes] if apart else _grouped(sizes)
    count = _RANDOM_DIRECTIONS - (len(groups) > 2)
    vectors, labels = np.zeros((len(groups), count, inputs.size)), []
    for rows, group in zip(vectors, groups):
        speeds = balancing(np.array([sizes[n] for n in group]), _GROUP_WIDTH**0.5)
        for n, speed in zip(group, speeds / speeds.max()):
            span = inputs.spans[n]
            for row in rows:
                row[span] = signed(rng, span.stop - span.start) * speed
            if (widest := largest(point[span])) > 0:
                rows[-1, span] *= np.clip(np.nan_to_num(np.abs(point[span]) / widest), 2.0**-60, 1)
        rows[:] = list(map(inputs.rounded, rows))
        names = inputs.names[group[0]] if len(group) == 1 else f"{len(group)} arrays"
        labels += [f"({names}, in a random direction)"] * count
    return Directions(vectors.reshape(-1, inputs.size), labels, np.repeat(range(len(groups)), count), False)


def nudged(inputs: Layout, point: Host) -> Host:
    """A point close by. Elements move towards their array's mean, and so stay inside most domains."""
    rng, moved = np.random.default_rng(1), point.copy()
    for span, spec in zip(inputs.spans, inputs.specs):
        if (finite := point[span][np.isfinite(point[span])]).size:
            reach = max(1e-3, 16 * float(np.finfo(spec.dtype).eps)) * (largest(finite) or 1)
            inwards = np.where(point[span] > finite.mean(), -reach, reach)
            moved[span] += inwards * rng.uniform(0.2, 1, inwards.size)
    return inputs.rounded(moved)
