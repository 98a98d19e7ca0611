"""What a program means: its own code, run on NumPy with Python loops. Nothing here uses xpgrad."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

import numpy as np

Function = Callable[..., Any]


def _copied(tree: Any) -> Any:
    return tuple(map(_copied, tree)) if isinstance(tree, tuple) else np.array(tree)


class Transforms:
    """Stands in for `xg`. Arrays are copied on the way into and out of a body."""

    @staticmethod
    def scan(step: Function, carry: Any, xs: Any, *, reverse: bool, checkpoint: bool) -> tuple[Any, Any]:
        rows = []
        for x in xs[::-1] if reverse else xs:
            carry, row = _copied(step(*_copied((carry, x))))
            rows.append(row)
        if rows:
            return carry, np.stack(rows[::-1] if reverse else rows)
        row = step(_copied(carry), np.zeros(xs.shape[1:], xs.dtype))[1]
        return _copied(carry), np.zeros((0, *row.shape), row.dtype)

    @staticmethod
    def while_loop(test: Function, step: Function, state: Any) -> Any:
        while test(state):
            state = step(_copied(state))
        return _copied(state)

    @staticmethod
    def cond(flag: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
        return _copied((if_true if flag else if_false)(*_copied(operands)))

    @staticmethod
    def checkpoint(f: Function) -> Function:
        return lambda *arrays: _copied(f(*arrays))

    @staticmethod
    def vmap(f: Function, in_axes: int, out_axes: int) -> Function:
        return lambda x: np.stack([f(_copied(row)) for row in np.moveaxis(x, in_axes, 0)], out_axes)

    @staticmethod
    def segment_sum(values: Any, ids: Any, count: int) -> Any:
        totals = np.zeros((count, *values.shape[1:]), values.dtype)
        np.add.at(totals, ids, values)
        return totals

    einsum = staticmethod(np.einsum)


NAMES = {"np": np, "xp": np, "xg": Transforms}


def on_numpy(f: Function) -> Function:
    """The code of `f`, with NumPy for `xp` and plain loops for `xg`."""
    return np.errstate(all="ignore")(types.FunctionType(f.__code__, f.__globals__ | NAMES))
