"""Bend a point cloud onto another whose points are in no known order: non-rigid registration.

Each step asks a k-d tree for the nearest targets, inside the compiled gradient. A stiffness term keeps
neighbours moving together. Run with `python examples/register_points.py`; it needs SciPy.
"""

import numpy as np
from scipy.spatial import KDTree

import xpgrad as xg
from xpgrad import xp
from xpgrad.nn import optim

STIFFNESS = 1e-3


def sheet(side):
    u, v = np.indices((side, side)).reshape(2, -1) / (side - 1)
    return np.stack([u, v, np.zeros_like(u)], axis=1)


def bent(points):
    u, v, _ = points.T
    return points + np.stack([0.01 + 0 * u, 0.01 * u, 0.1 + 0.1 * np.sin(3 * u) * v], axis=1)


def stiffness(shifts, neighbours):
    near = shifts[neighbours]
    edges = (near[:, 0, :] - near[:, k, :] for k in (1, 2, 3))
    return xp.sum(sum(xp.linalg.vector_norm(edge, axis=1) for edge in edges))


def energy(shifts, source, neighbours, targets, query):
    moved = source + shifts
    _, nearest = xg.callback(query, xg.stop_gradient(moved))
    return xp.sum((moved - targets[nearest]) ** 2) / 2 + STIFFNESS * stiffness(shifts, neighbours)


def register(source, targets, steps=200):
    """`source` moved onto `targets`."""
    query, optimiser = KDTree(targets).query, optim.Adam(lr=0.01)
    _, neighbours = KDTree(source).query(source, k=4)  # Each point is its own first neighbour.

    @xg.jit
    def step(shifts, targets):
        return optimiser.update(shifts, xg.grad(energy)(shifts, source, neighbours, targets, query))

    shifts = np.zeros_like(source)
    for number in range(steps):
        optimiser.lr = 0.01 * (1 - number / steps)
        shifts = step(shifts, targets)
    return source + shifts


if __name__ == "__main__":
    source = sheet(12)
    truth = bent(source)
    registered = register(source, np.random.default_rng(0).permutation(truth))
    for name, points in (("before", source), ("after", registered)):
        print(
            f"{name}: mean distance from the true match {np.linalg.norm(points - truth, axis=1).mean():.4f}"
        )
