"""`np.pad`, one axis after another, so that corners are padded from what the earlier axes added."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.core import xp
from xpgrad.core.numpy_rules.arguments import (
    along,
    array,
    constant,
    converted,
    one_of,
    spread,
    static,
)
from xpgrad.core.numpy_rules.ranges import linspace
from xpgrad.core.numpy_rules.table import rule
from xpgrad.core.operands import as_axis
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError

_STATISTICS = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
# The one option that each mode takes.
_OPTIONS = {
    "constant": "constant_values",
    "linear_ramp": "end_values",
    **dict.fromkeys(_STATISTICS, "stat_length"),
    **dict.fromkeys(("reflect", "symmetric"), "reflect_type"),
    **dict.fromkeys(("edge", "wrap", "empty"), ""),
}


def _counts(given: Any, rank: int, what: str) -> list[list[int]]:
    """Two counts for each axis."""
    counts = np.asarray(static(given))
    if counts.dtype.kind not in "iu":
        raise ArgumentTypeError(f"{what} must hold integers.")
    if xp.broadcast_shapes(counts.shape, (rank, 2)) != (rank, 2) or np.any(counts < 0):
        raise ArgumentValueError(f"{what} must be counts, none negative, that broadcast to ({rank}, 2).")
    return list(np.broadcast_to(counts, (rank, 2)).tolist())


def _block(x: Any, axis: int, width: int, value: Any) -> Any:
    return spread(value, [width if n == axis else size for n, size in enumerate(x.shape)])


def _statistic(x: Any, axis: int, mode: str, span: slice) -> Any:
    part = along(x, axis, span)
    if not part.shape[axis] and mode in ("maximum", "minimum"):
        raise ArgumentValueError("A stat_length of 0 leaves nothing to pad with.")
    found = _STATISTICS[mode](part, axis=axis, keepdims=True)  # type: ignore[operator]
    return converted(xp.round(found) if x.dtype.kind in "iu" else found, x.dtype)


def _odd_reflection(x: Any, axis: int, before: int, after: int, *, with_edge: bool) -> Any:
    skip = int(not with_edge)
    period = x.shape[axis] - skip
    while before or after:
        # Whole periods at a time, each turned about the end that has been reached.
        size = x.shape[axis]
        reach = (size - skip) // period * period
        low, high = min(before, reach), min(after, reach)
        start = 2 * along(x, axis, slice(1)) - xp.flip(along(x, axis, slice(skip, skip + low)), axis=axis)
        end = 2 * along(x, axis, slice(-1, None)) - xp.flip(
            along(x, axis, slice(size - skip - high, size - skip)), axis=axis
        )
        x, before, after = xp.concat([start, x, end], axis=axis), before - low, after - high
    return x


def _padded(x: Any, axis: int, widths: list[int], mode: Any, option: Any) -> Any:
    size = x.shape[axis]
    if mode in ("constant", "empty"):
        start, end = (
            _block(x, axis, width, converted(value, x.dtype)) for width, value in zip(widths, option)
        )
    elif not size:
        raise ShapeError(f"Only a constant can pad axis {axis}, which is empty.")
    elif mode in _STATISTICS:
        spans = slice(option[0]), slice(max(size - option[1], 0), None)
        start, end = (
            _block(x, axis, width, _statistic(x, axis, mode, span)) for width, span in zip(widths, spans)
        )
    elif mode == "linear_ramp":
        start, end = (
            linspace(value, along(x, axis, edge), width, endpoint=False, dtype=x.dtype, axis=axis)
            for width, value, edge in zip(widths, option, (0, -1))
        )
        end = xp.flip(end, axis=axis)
    elif option == "odd" and size > 1:
        return _odd_reflection(x, axis, *widths, with_edge=mode == "symmetric")
    else:
        places = np.pad(np.arange(size), widths, mode)
        start, end = (
            xp.take(x, constant(part, x), axis=axis)
            for part in np.split(places, [widths[0], widths[0] + size])[::2]
        )
    return xp.concat([start, x, end], axis=axis)


def _padded_by(function: Any, x: Any, widths: list[list[int]], options: dict[str, Any]) -> Any:
    x = _pad(x, widths, "constant", {})
    for axis, pair in enumerate(widths):
        lines = xp.moveaxis(x, axis, -1)
        for place in np.ndindex(lines.shape[:-1]):
            function(lines[(*place, ...)], tuple(pair), axis, options)
    return x


def _pad(x: Any, widths: list[list[int]], mode: Any, options: dict[str, Any]) -> Any:
    name = _OPTIONS[one_of(mode, "mode", *_OPTIONS)]
    if unknown := options.keys() - {name}:
        raise ArgumentValueError(f"Mode {mode!r} does not take {', '.join(sorted(unknown))}.")
    given: Any = options.get(name)
    if mode in _STATISTICS:
        settings: Any = [[size, size] for size in x.shape] if given is None else _counts(given, x.ndim, name)
    elif mode in ("constant", "linear_ramp", "empty"):
        settings = spread(array(0 if given is None else given), (x.ndim, 2))
    else:
        settings = [one_of(given or "even", "reflect_type", "even", "odd")] * x.ndim
    for axis, (pair, option) in enumerate(zip(widths, settings)):
        x = _padded(x, axis, pair, mode, option) if any(pair) else x
    return xp.asarray(x, copy=True)


def _widths(pad_width: Any, rank: int) -> list[list[int]]:
    if not isinstance(pad_width, dict):
        return _counts(pad_width, rank, "pad_width")
    widths = [[0, 0]] * rank
    for axis, width in pad_width.items():
        (widths[as_axis(axis, rank)],) = _counts(width, 1, "pad_width")
    return widths


def _padding(given: Any, pad_width: Any, mode: Any, options: dict[str, Any]) -> Any:
    x = array(given)
    widths = _widths(pad_width, x.ndim)
    return _padded_by(mode, x, widths, options) if callable(mode) else _pad(x, widths, mode, options)


@rule("pad")
def pad(array: Any, pad_width: Any, mode: Any = "constant", **kwargs: Any) -> Any:
    return _padding(array, pad_width, mode, kwargs)
