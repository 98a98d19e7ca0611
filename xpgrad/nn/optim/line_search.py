"""A step length that meets the strong Wolfe conditions.

This is Algorithms 3.5 and 3.6 of Nocedal and Wright, "Numerical Optimization" (2006), with PyTorch's
constants and safeguards, so that it tries the same points. A loss that is not finite counts as too far.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from xpgrad.core.values import Value

_DECREASE, _CURVATURE = 1e-4, 0.9
# Two trials in a row may not both fall within this share of the bracket from one of its ends.
_MARGIN = 0.1
# The search ends once its bracket spans less than this in every parameter.
_NARROWEST = 1e-9


class Trial(NamedTuple):
    length: float
    loss: float
    slope: float
    gradient: Value

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.loss) and math.isfinite(self.slope)


def _cubic_minimum(a: Trial, b: Trial, least: float, most: float) -> float:
    """Where the cubic through two trials is lowest, held within bounds; else the middle of those."""
    if a.length > b.length:
        a, b = b, a
    try:
        bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length)
        root = math.sqrt(bend * bend - a.slope * b.slope)
        length = b.length - (b.length - a.length) * ((b.slope + root - bend) / (b.slope - a.slope + 2 * root))
    except (ValueError, ZeroDivisionError):
        length = math.nan
    return (least + most) / 2 if math.isnan(length) else min(max(length, least), most)


class WolfeSearch:
    """`evaluate(length)` may be called `budget` times after the first. `reach` is the direction's size."""

    def __init__(self, evaluate: Callable[[float], Trial], start: Trial, reach: float, budget: int) -> None:
        self.evaluate, self.start, self.reach, self.budget = evaluate, start, reach, budget

    def _falls_enough(self, trial: Trial) -> bool:
        return trial.is_finite and trial.loss <= self.start.loss + _DECREASE * trial.length * self.start.slope

    def _is_flat_enough(self, trial: Trial) -> bool:
        return abs(trial.slope) <= -_CURVATURE * self.start.slope

    def run(self, length: float) -> Trial:
        last, trial = self.start, self.evaluate(length)
        for spent in range(self.budget):
            if not self._falls_enough(trial) or (spent > 1 and trial.loss >= last.loss):
                return self._zoom(last, trial, self.budget - spent)
            if self._is_flat_enough(trial):
                return trial
            if trial.slope >= 0:
                return self._zoom(last, trial, self.budget - spent)
            least = trial.length + 0.01 * (trial.length - last.length)
            last, trial = trial, self.evaluate(_cubic_minimum(last, trial, least, 10 * trial.length))
        return self._zoom(self.start, trial, 0)

    def _zoom(self, best: Trial, other: Trial, budget: int) -> Trial:
        if other.is_finite and other.loss < best.loss:
            best, other = other, best
        was_near_an_end = False
        for _ in range(budget):
            least, most = sorted((best.length, other.length))
            if (most - least) * self.reach < _NARROWEST:
                break
            length, margin = _cubic_minimum(best, other, least, most), _MARGIN * (most - least)
            is_near_an_end = min(most - length, length - least) < margin
            if is_near_an_end and (was_near_an_end or not least < length < most):
                length = most - margin if most - length < length - least else least + margin
                is_near_an_end = False
            was_near_an_end, trial = is_near_an_end, self.evaluate(length)
            if not self._falls_enough(trial) or trial.loss >= best.loss:
                best, other = (trial, best) if trial.is_finite and trial.loss < best.loss else (best, trial)
            elif self._is_flat_enough(trial):
                return trial
            else:
                best, other = trial, best if trial.slope * (other.length - best.length) >= 0 else other
        return best
