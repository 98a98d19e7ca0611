"""Decides whether a runner computed the same arrays as the reference."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Relative to an array's largest entry: a different order of summation moves small entries by as much.
TOLERANCE = {"float32": 1e-4, "float64": 1e-9}
# Rounding puts a few of a large network's ReLUs on the other side of zero, so that PyTorch's and JAX's own
# updates differ by up to 0.9% in norm. Arrays whose names start with this are compared in norm.
CHANGE = "change in"
CHANGE_TOLERANCE = 0.03


def find_mismatch(outputs: Mapping[str, NDArray[Any]], reference: Mapping[str, NDArray[Any]]) -> str | None:
    """Describe the first disagreement, if there is one."""
    if unpaired := sorted(set(outputs) ^ set(reference)):
        return f"{unpaired[0]} is on one side only"
    for name, actual in outputs.items():
        expected = reference[name]
        if actual.shape != expected.shape:
            return f"{name} has shape {actual.shape}, expected {expected.shape}"
        if actual.dtype != expected.dtype:
            return f"{name} is {actual.dtype}, expected {expected.dtype}"
        if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
            return f"{name} or its reference is not finite"
        if name.startswith(CHANGE):
            # Not ``linalg.norm``: BLAS's threads would still be spinning when the timing starts.
            error = np.sqrt(np.sum((actual - expected) ** 2))
            allowed = CHANGE_TOLERANCE * np.sqrt(np.sum(expected**2))
        else:
            error = np.max(np.abs(actual - expected))
            allowed = TOLERANCE[expected.dtype.name] * np.max(np.abs(expected))
        if error > allowed:
            return f"{name} is off by {error:.2g}, where {allowed:.2g} is allowed"
    return None
