"""`numpy.random`, with the same draws. Inside a transform, arrays of floats come as handles.

Integers stay plain, so that they can index a captured array on any backend.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from xpgrad.core.frames import current_frame
from xpgrad.core.handle import ArrayLike
from xpgrad.core.numpy_rules.arguments import constant, overwrite
from xpgrad.numpy._functions import lifted


def _drawn(function: Any, *args: Any, **options: Any) -> Any:
    result, frame = function(*args, **options), current_frame()
    if frame is None or type(result) is not np.ndarray or result.dtype.kind != "f":
        return result
    was_out = any(result is x for x in (*args, *options.values()))
    return result if was_out else lifted(result, [], frame)


def _shuffle(source: Any, x: Any, axis: int = 0) -> None:
    """NumPy's own would swap a handle's rows through views."""
    overwrite(x, np.take(x, constant(source.permutation(x.shape[axis]), x), axis))


def shuffle(x: Any) -> None:
    """`numpy.random.shuffle`, which also takes a handle."""
    return _shuffle(np.random, x) if isinstance(x, ArrayLike) else np.random.shuffle(x)


class Generator(np.random.Generator):
    """What `default_rng` gives inside a transform."""

    def __getattribute__(self, name: str) -> Any:
        found = super().__getattribute__(name)
        if name.startswith("_") or name == "shuffle" or not callable(found):
            return found
        # A plain twin draws, since NumPy's methods call each other.
        return functools.partial(_drawn, getattr(np.random.Generator(self.bit_generator), name))

    def shuffle(self, x: Any, axis: int = 0) -> None:
        return _shuffle(self, x, axis) if isinstance(x, ArrayLike) else super().shuffle(x, axis)


def default_rng(seed: Any = None) -> np.random.Generator:
    """`numpy.random.default_rng`."""
    generator = np.random.default_rng(seed)
    return generator if current_frame() is None or generator is seed else Generator(generator.bit_generator)


def counterpart(found: Any, name: str) -> Any:
    """What `xpgrad.numpy.random` has under `name`, where NumPy's module has `found`."""
    if name in ("default_rng", "shuffle"):
        return globals()[name]
    is_draw = callable(found) and not isinstance(found, type)
    return functools.update_wrapper(functools.partial(_drawn, found), found) if is_draw else found
