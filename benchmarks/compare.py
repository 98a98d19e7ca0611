"""Decides whether a runner computed the same value and gradients as the reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Relative to an array's largest entry: a different order of summation moves small entries by as much.
TOLERANCE = {"float32": 1e-4, "float64": 1e-9}


def find_mismatch(outputs: Sequence[NDArray[Any]], reference: Sequence[NDArray[Any]]) -> str | None:
    """Describe the first disagreement between two ``[value, *gradients]`` lists, if there is one."""
    if len(outputs) != len(reference):
        return f"{len(outputs) - 1} gradients, expected {len(reference) - 1}"
    for position, (actual, expected) in enumerate(zip(outputs, reference, strict=True)):
        label = f"gradient {position - 1}" if position else "value"
        if actual.shape != expected.shape:
            return f"{label} has shape {actual.shape}, expected {expected.shape}"
        if actual.dtype != expected.dtype:
            return f"{label} is {actual.dtype}, expected {expected.dtype}"
        if not (np.isfinite(actual).all() and np.isfinite(expected).all()):
            return f"{label} or its reference is not finite"
        error = np.max(np.abs(actual - expected))
        allowed = TOLERANCE[expected.dtype.name] * np.max(np.abs(expected))
        if error > allowed:
            return f"{label} is off by {error:.2g}, where {allowed:.2g} is allowed"
    return None
