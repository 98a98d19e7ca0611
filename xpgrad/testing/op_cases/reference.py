"""The namespace in which a case gives its expected result."""

from typing import Any

import numpy as np


class Reference:
    """NumPy, with the few functions that it lacks or spells otherwise."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    empty, empty_like = staticmethod(np.zeros), staticmethod(np.zeros_like)

    def argsort(self, x: Any, axis: int, descending: bool) -> Any:
        return np.argsort(-x.astype(float) if descending else x, axis=axis, stable=True)

    def sort(self, x: Any, axis: int, descending: bool) -> Any:
        return np.flip(np.sort(x, axis), axis) if descending else np.sort(x, axis)

    def from_dlpack(self, x: Any, copy: bool | None) -> Any:
        return np.array(x)

    # NumPy sorts the distinct values only when it is also asked for their indices.
    def unique_values(self, x: Any) -> Any:
        return np.unique_all(x).values

    def unique_counts(self, x: Any) -> Any:
        return np.unique_all(x)[::3]


REFERENCE = Reference()
