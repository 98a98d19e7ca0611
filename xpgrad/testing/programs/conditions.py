"""What must hold for a line of a program to have one right answer.

A line states its conditions in a comment, `# needs ...`. They are tested, on NumPy, in every step of a loop.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

NEEDS = "  # needs "
# float32 holds every whole number up to this.
WHOLE = 2**24
# How far a smooth program stays from a kink.
MARGIN = 0.01


class Unfit(Exception):
    """A condition does not hold."""


def largest(x: Any) -> float:
    """The largest finite magnitude."""
    sizes = np.abs(x, dtype=np.float64)
    peak = float(sizes.max(initial=0))
    return peak if peak < np.inf else float(sizes.max(initial=0, where=np.isfinite(sizes)))


def _below(x: Any, bound: float) -> bool:
    return largest(x) <= bound


def _finite(x: Any) -> bool:
    return bool(np.isfinite(x).all())


def _apart(x: Any, y: Any) -> bool:
    return bool((np.abs(x - y) > MARGIN).all())


def _untied(x: Any, axis: int) -> bool:
    return _apart(np.diff(np.sort(x, axis), axis=axis), 0)


def _require(*conditions: bool) -> None:
    if not all(conditions):
        raise Unfit


NAMES = {"below": _below, "finite": _finite, "apart": _apart, "untied": _untied, "require": _require}


def tested(lines: Iterable[str]) -> str:
    """Source in which each line is preceded by the test of its conditions."""
    return re.sub(rf"^( *)(.*){NEEDS}(.*)$", r"\1require(\3)\n\1\2", "\n".join(lines), flags=re.MULTILINE)


def without_conditions(line: str) -> str:
    return line.partition(NEEDS)[0]
